"""Hierarchical softmax: the tree policies compared with retraining, and the mean code length."""

import copy

from benchmarks.context import MODES, WORKER_COUNT, read_lines, select_first_lines
from benchmarks.measurement import time_call
from growvec import Word2Vec

_UPDATE_BYTES = (10**4, 10**5, 10**6, 1_900_000, 10**7, 10**8)
"""The fourth size is 1% of the 32M-token corpus."""


def compare_tree_policies(context):
    """Update a 300-dimensional model of 32M tokens with more Wikipedia under each policy.

    For updates of up to 1% of the old corpus, its own training serves as the retraining baseline.
    """
    old_corpus = context.prepare_wikipedia(0, 4)
    new_text = context.prepare_wikipedia(4, 7)
    held_out = context.prepare_held_out_wikipedia()
    for mode in context.select_modes("sg-hs", "cbow-hs"):
        options = MODES[mode] | {"vector_size": 300, "workers": WORKER_COUNT}
        _warm_up_policies(context, old_corpus, new_text, options)
        base_model = Word2Vec(**options)
        retraining_seconds = time_call(base_model.update, old_corpus)
        retraining_loss = base_model.loss(held_out)
        for full_size in _UPDATE_BYTES:
            byte_count = context.scale_count(full_size)
            update = _write_prefix(context, new_text, byte_count)
            if 100 * byte_count > 1.05 * old_corpus.stat().st_size:
                retrained = Word2Vec(**options)
                retraining_seconds = time_call(retrained.update, [old_corpus, update])
                retraining_loss = retrained.loss(held_out)
            for policy in ("graft", "rebuild", "fixed"):
                model = copy.deepcopy(base_model)
                history = old_corpus if policy == "rebuild" else None
                report = model.update(update, tree=policy, history=history)
                yield {
                    "mode": mode,
                    "update_bytes": byte_count,
                    "policy": policy,
                    "retraining_seconds": retraining_seconds,
                    "speedup": retraining_seconds / report.seconds,
                    "loss_excess": model.loss(held_out) / retraining_loss - 1,
                    "changed_codes": report.changed_codes,
                }


def measure_code_length(context):
    """Report the grafted tree's mean code length relative to Huffman's, over many updates."""
    corpus = context.prepare_wikipedia()
    speeches = context.prepare_speeches()
    lines = read_lines(corpus)
    first_lines = select_first_lines(lines, context.scale_count(100_000))
    first_update = [line.decode().split() for line in first_lines]
    sequences = {
        "speeches": speeches,
        "wikipedia, then speeches": [corpus, *speeches],
        "wikipedia in parts": [first_update, *context.write_parts(lines[len(first_lines) :], 100)],
    }
    for name, updates in sequences.items():
        # The tree depends on the counts alone, so use the cheapest training.
        model = Word2Vec(hs=True, sg=False, vector_size=1, epochs=1, replay_memory=0)
        reports = map(model.update, updates)
        excesses = [report.code_length / report.huffman_length - 1 for report in reports]
        yield {
            "text": name,
            "update_count": len(updates),
            "final_excess": excesses[-1],
            "max_excess": max(excesses),
        }


def _warm_up_policies(context, old_corpus, new_text, options):
    """Compile the kernels of every policy, so that later timings exclude that."""
    prefix = _write_prefix(context, old_corpus, 10**5)
    model = Word2Vec(prefix, **options)
    for policy in ("rebuild", "graft"):
        copy.deepcopy(model).update(prefix, tree=policy, history=prefix)
    model.update(_write_prefix(context, new_text, 10**5))


def _write_prefix(context, source, byte_count):
    with source.open("rb") as file:
        whole_tokens = file.read(byte_count).rpartition(b" ")[0]
    return context.write_lines("prefix", [whole_tokens, b"\n"])
