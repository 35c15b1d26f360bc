"""Run random options and update sequences, with every memory access of every kernel checked."""

import argparse
import logging
import random
import tempfile
from dataclasses import asdict
from pathlib import Path

import address_checks
import numpy as np

from growvec import GrowvecError, Word2Vec
from growvec.kernels.cpu.loop import train_windows
from growvec.kernels.cpu.workspace import create_workspace
from growvec.kernels.parameters import StepParameters
from growvec.storage.model_file import ModelFile
from growvec.storage.schema import FORMAT_VERSION
from growvec.storage.tensor_file import write_tensor_file
from growvec.training.jobs import build_windows


def generate_options(rng, sizes, architectures):
    options = {
        "vector_size": rng.choice(sizes),
        "sg": rng.choice(architectures) == "sg",
        "cbow_mean": rng.choice([True, False]),
        "hs": rng.choice([True, False]),
        "window": rng.choice([1, 2, 5, 33, 1 << 30]),
        "shrink_windows": rng.choice([True, False]),
        "min_count": rng.choice([0, 1, 2, 5]),
        "max_final_vocab": rng.choice([None, None, 1, 2, 7, 150]),
        "half_life": rng.choice([0, 0, 1, 300]),
        "sample": rng.choice([0, 0, 1e-3, 1e-9, 3]),
        "epochs": rng.choice([1, 2]),
        "optimizer": rng.choice(["rowwise", "adagrad", "sgd"]),
        "replay_memory": rng.choice([0, 0.01, 2, 100]),
        "replay_ratio": rng.choice([0, 0.5, 5]),
        "workers": rng.choice([1, 1, 3]),
        "seed": rng.getrandbits(64),
    }
    if rng.random() < 0.2:
        options["alpha" if options["optimizer"] == "sgd" else "rate"] = 10
    if rng.random() < 0.3:
        options["batch_size"] = rng.choice([1, 7, 1000])
    if not options["hs"]:
        options["negative"] = rng.choice([1, 5, 6, 13])
        options["table_size"] = rng.choice([1, 10, 1000])
        options["ns_exponent"] = rng.choice([0, 0.75, 1])
        if "batch_size" not in options:
            options["noise"] = rng.choice(["alias", "reservoir"])
            if options["noise"] == "alias":
                options["ns_exponent"] = rng.choice([-10, 0, 0.75, 10])
    return options


def generate_corpus(rng):
    """Return between zero tokens and enough for several jobs, with uniform or skewed counts."""
    word_count = rng.choice([1, 2, 3, 20, 400])
    first_word = rng.choice([0, 0, 10, 1000])
    token_count = rng.choice([0, 1, 2, 30, 30, 300, 300, 9000])
    max_line_length = rng.choice([1, 2, 12] if token_count > 300 else [1, 2, 12, 300])
    weights = rng.choice([np.ones(word_count), 0.6 ** np.arange(word_count)])
    words = range(first_word, first_word + word_count)
    lines = []
    while token_count > 0:
        lines.append(rng.choices(words, weights, k=rng.randint(1, max_line_length)))
        token_count -= len(lines[-1])
    return lines


def inflate_counts(model):
    """Multiply the counts by 2³³."""
    (settings, arrays), *file_state = model.__getstate__()
    if max(arrays["counts"].sum(), arrays["clock"][0]) < 1 << 20:
        inflated = {key: arrays[key] << 33 for key in ("counts", "debts", "clock")}
        model.__setstate__((ModelFile(settings, arrays | inflated), *file_state))


def update_corrupted_model(model, rng, lines, path):
    """Corrupt one array but keep a valid checksum. The file must be rejected or be harmless."""
    (settings, arrays), *_ = model.__getstate__()
    key = rng.choice([key for key in sorted(arrays) if arrays[key].size])
    array = np.array(arrays[key])
    if rng.random() < 0.2:
        array = array[rng.choice([slice(1, None), slice(None, None, -1), slice(0)])]
    else:
        values = [0, 1, -1, len(model.wv), 2 * len(model.wv), 2**31 - 1, 1 << 61, -(1 << 61)]
        array.put(rng.randrange(array.size), np.array(rng.choice(values)).astype(array.dtype))
    description = {"format_version": FORMAT_VERSION, "settings": asdict(settings)}
    write_tensor_file(path, arrays | {key: array}, "growvec", description)
    corrupted_model = Word2Vec.load(path)
    with np.errstate(all="ignore"):
        corrupted_model.update(lines)


def run_trial(seed, sizes, architectures, path):
    rng = random.Random(seed)
    model = Word2Vec(**generate_options(rng, sizes, architectures))
    all_lines = []
    for _ in range(rng.randint(1, 7)):
        action = rng.random()
        lines = generate_corpus(rng)
        try:
            if action < 0.1 and len(model.wv):
                model.remove(rng.sample(list(model.wv), rng.randint(1, len(model.wv))))
            elif action < 0.2:
                inflate_counts(model)
            elif action < 0.3:
                update_corrupted_model(model, rng, lines, path)
            elif action < 0.35:
                assert not np.isnan(model.loss(lines))
            else:
                tree = rng.choice(["graft", "graft", "rebuild", "fixed"]) if model.hs else "graft"
                history = all_lines if tree == "rebuild" or rng.random() < 0.2 else None
                model.update(lines, history=history or None, tree=tree, freeze=rng.random() < 0.15)
                all_lines += lines
        except GrowvecError as error:
            # After any other error, such as a mismatched history, the model must remain usable.
            if "diverged" in str(error):
                return
        model.save(path, force=True)
        loaded = Word2Vec.load(path)
        assert np.abs(loaded.wv.vectors).max(initial=0) < 1e15
        model = rng.choice([model, loaded])


def verify_address_checks(size, architecture):
    """Overrun the output rows, which Numba cannot detect because they are accessed by address."""
    state = Word2Vec([range(50)], min_count=1, vector_size=size, sg=architecture == "sg")._state
    step = StepParameters(state.settings.optimizer, 0.1, size)
    weights = state.get_weights()
    sampling = state.get_sampling(subsample=False)
    windows = build_windows(np.arange(50, dtype=np.int32), 0, 0, 50, sampling, 1)
    workspace = create_workspace(step, windows.max_width, weights.targets.max_count)
    truncated_weights = weights._replace(outputs=weights.outputs[:-1])
    try:
        train_windows(truncated_weights, step, windows, 1, False, workspace)
    except IndexError as error:
        assert "out-of-bounds accesses" in str(error)
    else:
        raise AssertionError("the address checks missed an access past the last output row")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1, 3, 15, 16, 17, 100])
    parser.add_argument("--architectures", nargs="+", default=["sg", "cbow"])
    arguments = parser.parse_args()
    logging.disable()
    verify_address_checks(arguments.sizes[0], arguments.architectures[0])
    with tempfile.TemporaryDirectory() as directory:
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.trials):
            try:
                run_trial(seed, arguments.sizes, arguments.architectures, Path(directory, "m.gv"))
            except BaseException as error:
                error.add_note(f"Reproduce with --first-seed {seed} --trials 1")
                raise
    access_count = address_checks.table[address_checks.ACCESS_COUNT]
    print(f"{arguments.trials:,} trials, {access_count:,} raw accesses, none out of bounds")
