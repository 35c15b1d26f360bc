"""Updates with text of another domain, compared with retraining and with gensim's update."""

import random
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.context import MODES, WORKER_COUNT, read_lines
from benchmarks.measurement import score_vectors, time_call
from benchmarks.trainers import TrainingJob, load_gensim_model, run_gensim, run_growvec
from growvec import Word2Vec


class Domain(NamedTuple):
    name: str
    update_files: list[Path]
    held_out: Path
    retraining_corpus: Path
    """The old and new training lines, shuffled together."""


def compare_updates_with_retraining(context):
    """Report held-out losses relative to retraining.

    `cost_ratio` is the time of the updates over that of a first training on the new text alone.
    """
    corpus = context.prepare_wikipedia()
    old_held_out = context.prepare_held_out_wikipedia()
    domains = _prepare_domains(context)
    base_path = context.work_directory / "base.gv"
    for mode in context.modes:
        options = MODES[mode] | {"workers": WORKER_COUNT}
        Word2Vec(corpus, **options).save(base_path)
        for domain in domains:
            model = Word2Vec.load(base_path)
            seconds = sum(time_call(model.update, path) for path in domain.update_files)
            new_text_seconds = time_call(Word2Vec, domain.update_files, **options)
            retrained = Word2Vec(domain.retraining_corpus, **options)
            retrained_scores = score_vectors(retrained.wv, context)
            yield {
                "mode": mode,
                "domain": domain.name,
                "old_loss_excess": _compute_loss_excess(model, retrained, old_held_out),
                "new_loss_excess": _compute_loss_excess(model, retrained, domain.held_out),
                **score_vectors(model.wv, context),
                **{f"retrained_{name}": score for name, score in retrained_scores.items()},
                "seconds": seconds,
                "cost_ratio": seconds / new_text_seconds,
            }


def score_gensim_updates(context):
    corpus = context.prepare_wikipedia()
    domains = _prepare_domains(context)
    base_path = context.work_directory / "gensim.model"
    for mode in context.modes:
        run_gensim(TrainingJob(corpus, mode), base_path)
        base_scores = score_vectors(load_gensim_model(base_path).wv, context)
        yield {"mode": mode, "domain": None, **base_scores}
        for domain in domains:
            model = load_gensim_model(base_path)
            for path in map(str, domain.update_files):
                model.build_vocab(corpus_file=path, update=True)
                token_count = model.corpus_total_words
                model.train(corpus_file=path, total_words=token_count, epochs=model.epochs)
            yield {"mode": mode, "domain": domain.name, **score_vectors(model.wv, context)}


def measure_replay_buffer_cost(context):
    """Measure how much filling and saving the replay buffer slows the fastest mode.

    The buffer is filled in a separate pass, so its cost does not depend on the epoch count. It is
    timed on one-epoch runs, which have less noise, and divided by the time of a default run.
    """
    job = TrainingJob(context.prepare_wikipedia(), "cbow-ns")
    short_job = job._replace(epochs=1)
    output = context.work_directory / "model.gv"
    no_replay = ("--replay-memory", 0)
    extra_seconds = median(
        run_growvec(short_job, output) - run_growvec(short_job, output, *no_replay)
        for _ in range(3)
    )
    overhead = extra_seconds / run_growvec(job, output, *no_replay)
    yield {"mode": job.mode, "extra_seconds": extra_seconds, "overhead": overhead}


def _compute_loss_excess(model, baseline, held_out):
    return model.loss(held_out) / baseline.loss(held_out) - 1


def _prepare_domains(context):
    return [
        _prepare_domain(context, "biomed", [context.prepare_domain("biomed")]),
        _prepare_domain(context, "python-peps", [context.prepare_domain("python-peps")]),
        _prepare_domain(context, "un-debates", context.prepare_speeches()),
    ]


def _prepare_domain(context, name, sources):
    all_lines = read_lines(context.prepare_wikipedia())
    all_held_out_lines = []
    update_files = []
    for index, source in enumerate(sources):
        training_lines, held_out_lines = context.split_held_out(read_lines(source))
        update_files.append(context.write_lines(f"{name}-{index}", training_lines))
        all_lines += training_lines
        all_held_out_lines += held_out_lines
    random.Random(0).shuffle(all_lines)
    held_out = context.write_lines(f"{name}-held-out", all_held_out_lines)
    return Domain(name, update_files, held_out, context.write_lines(name, all_lines))
