"""Throughput of the training stage, by setting and by worker count."""

import multiprocessing
from statistics import median

import numpy as np

from benchmarks.context import MODES, WORKER_COUNT, read_lines, select_first_lines
from benchmarks.measurement import measure_training_rate, time_call
from benchmarks.trainers import get_gensim_options

# The corpus of each setting, and the options that both trainers receive.
_SETTINGS = {
    "default": ("wikipedia", {}),
    "size-50": ("wikipedia", {"vector_size": 50}),
    "size-200": ("wikipedia", {"vector_size": 200}),
    "size-300": ("wikipedia", {"vector_size": 300}),
    "window-2": ("wikipedia", {"window": 2}),
    "window-15": ("wikipedia", {"window": 15}),
    "negative-1": ("wikipedia", {"negative": 1}),
    "negative-20": ("wikipedia", {"negative": 20}),
    "3-token-lines": ("short-lines", {}),
    "large-vocabulary": ("large-vocabulary", {}),
}
_SCALING_REPEAT_COUNT = 2


def compare_settings(context):
    """Compare one epoch with gensim's under each setting.

    min_count is 1, so neither trainer skips rare words. gensim reads only a prefix of the corpus,
    whose rows fit the cache better, so its rate is overestimated.
    """
    corpora = _write_corpora(context)
    with multiprocessing.get_context("spawn").Pool(1) as gensim_process:
        for mode in context.modes:
            for setting, (corpus_name, setting_options) in _SETTINGS.items():
                if MODES[mode]["hs"] and "negative" in setting_options:
                    continue
                corpus, prefix = corpora[corpus_name]
                options = setting_options | {"min_count": 1, "epochs": 1}
                measure_training_rate(prefix, mode, **options)  # Compiles the kernels.
                rate = measure_training_rate(corpus, mode, **options)
                gensim_rate = gensim_process.apply(_measure_gensim_rate, (prefix, mode, options))
                yield {
                    "mode": mode,
                    "setting": setting,
                    "tokens_per_second": rate,
                    "gensim_tokens_per_second": gensim_rate,
                    "speedup": rate / gensim_rate,
                }


def measure_worker_scaling(context):
    """Compare worker threads with as many one-worker processes, which share no memory.

    Each speedup is the median of ratios that are measured within one repeat.
    """
    corpus = context.prepare_wikipedia()
    spawn = multiprocessing.get_context("spawn")
    with spawn.Manager() as manager, spawn.Pool(WORKER_COUNT) as pool:

        def measure_total_rate(mode, process_count, workers):
            arguments = (manager.Barrier(process_count), corpus, mode, workers)
            tasks = [
                pool.apply_async(_measure_rate_after_barrier, arguments)
                for _ in range(process_count)
            ]
            return sum(task.get() for task in tasks)

        for mode in context.modes:
            measure_total_rate(mode, WORKER_COUNT, 2)  # Loads the kernels in every process.
            base_rates = []
            thread_speedups = []
            process_speedups = []
            for _ in range(_SCALING_REPEAT_COUNT):
                base_rate = measure_total_rate(mode, 1, 1)
                base_rates.append(base_rate)
                thread_speedups.append(measure_total_rate(mode, 1, WORKER_COUNT) / base_rate)
                process_speedups.append(measure_total_rate(mode, WORKER_COUNT, 1) / base_rate)
            yield {
                "mode": mode,
                "one_worker_tokens_per_second": median(base_rates),
                "thread_speedup": median(thread_speedups),
                "process_speedup": median(process_speedups),
            }


def _write_corpora(context):
    """Return the path of each corpus and of gensim's prefix of it, by name."""
    token_count = context.scale_count(2_000_000, minimum=100_000)
    wikipedia = select_first_lines(read_lines(context.prepare_wikipedia()), token_count)
    corpora = {
        "wikipedia": wikipedia,
        "short-lines": _wrap_tokens(b"".join(wikipedia).split(), 3),
        "large-vocabulary": _wrap_tokens(_generate_tokens(word_count=token_count), 100),
    }
    prefix_token_count = context.scale_count(200_000, minimum=50_000)
    paths = {}
    for name, lines in corpora.items():
        prefix = select_first_lines(lines, prefix_token_count)
        paths[name] = context.write_lines(name, lines), context.write_lines(f"{name}-head", prefix)
    return paths


def _wrap_tokens(tokens, line_length):
    starts = range(0, len(tokens), line_length)
    return [b" ".join(tokens[start : start + line_length]) + b"\n" for start in starts]


def _generate_tokens(word_count):
    """Shuffle one occurrence of each word with `word_count` Zipf-distributed tokens."""
    rng = np.random.default_rng(0)
    zipf_ranks = (word_count ** rng.random(word_count)).astype(int) - 1
    ranks = rng.permutation(np.concatenate([np.arange(word_count), zipf_ranks]))
    return [b"w%d" % rank for rank in ranks.tolist()]


def _measure_gensim_rate(corpus, mode, options):
    from gensim.models import Word2Vec

    empty_corpus = corpus.with_name("empty")
    empty_corpus.touch()
    model = Word2Vec(**get_gensim_options(mode) | options)
    model.build_vocab(corpus_file=str(corpus))
    token_count = model.corpus_total_words
    # Each call first copies the vocabulary. A long corpus would amortize that, so subtract it.
    setup_seconds, total_seconds = (
        time_call(model.train, corpus_file=str(path), total_words=token_count, epochs=1)
        for path in (empty_corpus, corpus)
    )
    return token_count / (total_seconds - setup_seconds)


def _measure_rate_after_barrier(barrier, corpus, mode, workers):
    barrier.wait()
    return measure_training_rate(corpus, mode, workers, epochs=1)
