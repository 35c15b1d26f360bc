"""Start-up, file and query times, compared with gensim on the same words and vectors."""

import gc
import os
import sys
import time
from functools import partial
from statistics import median

import gensim

from benchmarks.context import WORKER_COUNT
from benchmarks.measurement import time_command
from growvec import KeyedVectors, Word2Vec

_QUERY_COUNT = 1000
_REPEAT_COUNT = 3
_REPEAT_BUDGET_SECONDS = 2
"""An operation is not repeated once its runs total more than this."""


def compare_file_and_query_times(context):
    """Time each operation on a model of all shards. Files are read from the page cache."""
    path = context.work_directory / "trained.gv"
    Word2Vec(context.prepare_shards(), epochs=1, workers=WORKER_COUNT).save(path)
    model = Word2Vec.load(path)
    for name, gensim_call, growvec_call in _iter_operations(model, context.work_directory):
        gensim_seconds = _measure_median_seconds(gensim_call)
        seconds = _measure_median_seconds(growvec_call)
        yield {
            "operation": name,
            "word_count": len(model.wv),
            "seconds": seconds,
            "gensim_seconds": gensim_seconds,
            "speedup": gensim_seconds / seconds,
        }


def compare_analogy_evaluation(context):
    """Compare CPU seconds: one gensim call, and the median of three on new KeyedVectors."""
    questions = context.get_evaluation_path("analogy")
    wv = Word2Vec(context.prepare_wikipedia(), min_count=3, workers=WORKER_COUNT).wv
    words = wv.get_frequent_keys()  # gensim's restrict_vocab selects the first rows.
    gensim_wv = gensim.models.KeyedVectors(wv.vector_size)
    gensim_wv.add_vectors(words, wv[words])
    for word_count in (10_000, 30_000, 100_000):
        gensim_seconds, expected = _time_analogies(gensim_wv, questions, word_count)
        durations = []
        for _ in range(_REPEAT_COUNT):
            uncached_wv = KeyedVectors(wv.index_to_key, wv.counts, wv.vectors)
            seconds, actual = _time_analogies(uncached_wv, questions, word_count)
            durations.append(seconds)
        yield {
            "word_count": min(word_count, len(wv)),
            "question_count": len(actual["correct"]) + len(actual["incorrect"]),
            "cpu_seconds": median(durations),
            "gensim_cpu_seconds": gensim_seconds,
            "speedup": gensim_seconds / median(durations),
            "mismatch_count": len(set(actual["correct"]) ^ set(expected["correct"])),
        }


def _time_analogies(wv, questions, word_count):
    """Return the CPU seconds and the section that lists all questions."""
    start_time = time.process_time()
    _, sections = wv.evaluate_word_analogies(questions, restrict_vocab=word_count)
    return time.process_time() - start_time, sections[-1]


def _measure_median_seconds(operation):
    durations = []
    while len(durations) < _REPEAT_COUNT and sum(durations) <= _REPEAT_BUDGET_SECONDS:
        gc.collect()
        start_time = time.perf_counter()
        result = operation()
        durations.append(time.perf_counter() - start_time)
        del result  # Deallocation is excluded from the timing.
    os.sync()  # gensim does not flush its files, and the next operation would wait for them.
    return median(durations)


def _convert_to_gensim(model):
    """Build a gensim model with the same words, counts and vectors, without training."""
    wv = model.wv
    converted = gensim.models.Word2Vec(vector_size=model.vector_size, min_count=1)
    converted.build_vocab_from_freq(dict(zip(wv, wv.counts.tolist(), strict=True)))
    converted.wv.vectors[:] = converted.syn1neg[:] = wv[converted.wv.index_to_key]
    return converted


def _iter_operations(model, directory):
    """Yield each operation's name, gensim call and growvec call. Later ones read earlier files."""
    gensim_model = _convert_to_gensim(model)
    gensim_wv = gensim_model.wv
    path = directory / "model.gv"
    gensim_path = str(directory / "gensim.model")
    yield "save model", partial(gensim_model.save, gensim_path), partial(model.save, path)
    load_gensim = partial(gensim.models.Word2Vec.load, gensim_path)
    yield "load model", load_gensim, partial(Word2Vec.load, path)
    gensim_path = str(directory / "gensim.kv")
    gensim_wv.save(gensim_path)
    load_gensim = partial(gensim.models.KeyedVectors.load, gensim_path)
    yield "map vectors", load_gensim, partial(KeyedVectors.load, path, mmap="r")

    export_path = directory / "growvec.vectors"
    gensim_path = str(directory / "gensim.vectors")
    for file_format, binary in (("binary", True), ("text", False)):
        yield (
            f"export {file_format}",
            partial(gensim_wv.save_word2vec_format, gensim_path, binary=binary),
            partial(model.wv.save_word2vec_format, export_path, binary=binary),
        )
        yield (
            f"import {file_format}",
            partial(gensim.models.KeyedVectors.load_word2vec_format, gensim_path, binary=binary),
            partial(KeyedVectors.load_word2vec_format, gensim_path),
        )

    words = model.wv.index_to_key[:_QUERY_COUNT]
    import_gensim = partial(time_command, sys.executable, "-c", "import gensim")
    run_command = partial(time_command, sys.executable, "-m", "growvec")
    yield "growvec --help", import_gensim, partial(run_command, "--help")
    yield "growvec similar", import_gensim, partial(run_command, "similar", path, words[-1])

    def query_each_word(wv):
        return [wv.most_similar(word) for word in words]

    query_gensim = partial(query_each_word, gensim_wv)
    yield "batch query", query_gensim, partial(model.wv.most_similar_batch, words)
    yield "single queries", query_gensim, partial(query_each_word, model.wv)
