"""Long sequences of updates: quality, latency, bounded memory, noise tables and decay."""

import resource
from statistics import median

import numpy as np

from benchmarks.context import MODES, WORKER_COUNT, read_lines, read_token_lists
from benchmarks.measurement import MAXRSS_UNIT_BYTES, score_vectors, time_call, warm_up_kernels
from benchmarks.trainers import get_gensim_options
from growvec import Word2Vec

_SMALL_UPDATE_TOKENS = 1000
_WARMUP_UPDATE_COUNT = 10
_ITEM_COUNT = 1_000_000
_ITEM_LIFETIME_TOKENS = 10_000_000
_SWAPPED_WORD_COUNT = 100
_SWAPPED_YEAR_COUNT = 3


def score_incremental_training(context):
    """Train an empty model on the corpus in order, as 1, 20 and 1,000 equal updates."""
    lines = read_lines(context.prepare_wikipedia())
    for mode in context.modes:
        for update_count in (1, 20, context.scale_count(1000)):
            model = Word2Vec(workers=WORKER_COUNT, **MODES[mode])
            for path in context.write_parts(lines, update_count):
                model.update(path)
            yield {
                "mode": mode,
                "update_count": update_count,
                "word_count": len(model.wv),
                **score_vectors(model.wv, context),
            }


def compare_small_updates(context):
    """Time 1,000-token updates, also in gensim and with ten times the vocabulary."""
    corpus = context.prepare_wikipedia()
    update_count = context.scale_count(500, minimum=2 * _WARMUP_UPDATE_COUNT)
    tokens = context.prepare_shard(2).read_text("utf8").split()
    tokens = np.array(tokens[: _SMALL_UPDATE_TOKENS * update_count], object)
    updates = tokens.reshape(update_count, -1, 100).tolist()
    for mode in context.modes:
        model = Word2Vec(corpus, epochs=1, workers=WORKER_COUNT, **MODES[mode])
        large_model = Word2Vec(corpus, epochs=1, workers=WORKER_COUNT, **MODES[mode])
        extra_tokens = np.arange(9 * len(model.wv)).repeat(5)
        large_model.update(np.random.default_rng(0).permutation(extra_tokens))
        model.epochs = large_model.epochs = 5
        word_count = len(model.wv)
        durations = [
            (time_call(model.update, lines), time_call(large_model.update, lines))
            for lines in updates
        ]
        seconds, large_seconds = np.median(durations[_WARMUP_UPDATE_COUNT:], axis=0)
        gensim_seconds = _time_gensim_updates(corpus, mode, updates[:5])
        yield {
            "mode": mode,
            "word_count": word_count,
            "seconds": seconds,
            "gensim_seconds": gensim_seconds,
            "speedup": gensim_seconds / seconds,
            "large_vocabulary_ratio": large_seconds / seconds,
        }


def measure_endless_stream(context):
    """Report this process's peak memory and rate on a stream whose vocabulary keeps changing."""
    model = Word2Vec(max_final_vocab=20_000, epochs=1, workers=WORKER_COUNT)
    rng = np.random.default_rng(0)
    batch_tokens = 50 * context.scale_count(5000)
    token_count = 0
    for _ in range(10):
        durations = []
        evicted_count = 0
        for _ in range(40):
            report = model.update(_generate_batch(token_count, batch_tokens, rng))
            token_count += batch_tokens
            durations.append(report.seconds)
            evicted_count += report.evicted_words
        peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * MAXRSS_UNIT_BYTES
        yield {
            "token_count": token_count,
            "evicted_count": evicted_count,
            "peak_megabytes": peak_bytes / 1e6,
            "tokens_per_second": batch_tokens / median(durations),
        }


def compare_noise_tables(context):
    corpus = context.prepare_wikipedia()
    for mode in context.select_modes("sg-ns", "cbow-ns"):
        for noise in ("alias", "reservoir"):
            options = MODES[mode] | {"noise": noise, "workers": WORKER_COUNT}
            warm_up_kernels(**options)
            model = Word2Vec(**options)
            seconds = model.update(corpus).seconds
            scores = score_vectors(model.wv, context)
            yield {"mode": mode, "noise": noise, "seconds": seconds, **scores}


def compare_half_lives(context):
    """Swap pairs of frequent words in the last years of speeches.

    A word has adapted when its vector is nearer to its partner's old vector than to its own.
    """
    paths = context.prepare_speeches()
    swapped_years = [read_token_lists(path) for path in paths[-_SWAPPED_YEAR_COUNT:]]
    held_out_count = context.scale_count(2000)
    held_out = swapped_years[-1][:held_out_count]
    del swapped_years[-1][:held_out_count]
    words = None
    for half_life in (0, 2_000_000, 500_000):
        model = Word2Vec(half_life=half_life, workers=WORKER_COUNT)
        for path in paths[:-_SWAPPED_YEAR_COUNT]:
            model.update(path)
        neighbors = model.wv.most_similar("blue", topn=4, ignore_missing=True)
        if words is None:
            ranks = np.random.default_rng(0).choice(range(300, 2000), _SWAPPED_WORD_COUNT, False)
            frequent_words = model.wv.get_frequent_keys()
            words = [frequent_words[rank] for rank in ranks]
        old_vectors = np.array([model.wv.get_vector(word, norm=True) for word in words])
        directions = old_vectors[::-1] - old_vectors
        record = {"half_life": half_life}
        for year, lines in enumerate(swapped_years, 1):
            model.update(swap_words(lines, words))
            record[f"adapted_year_{year}"] = (np.vecdot(model.wv[words], directions) > 0).mean()
        record["loss"] = model.loss(swap_words(held_out, words))
        record["neighbors_of_blue"] = [word for word, _ in neighbors]
        yield record


def swap_words(lines, words):
    """Exchange each `words[i]` with `words[-1 - i]` in the token lists."""
    partners = dict(zip(words, reversed(words), strict=True))
    return [[partners.get(word, word) for word in line] for line in lines]


def _time_gensim_updates(corpus, mode, updates):
    """Return the median seconds. They do not depend on the weights, so the model is untrained."""
    from gensim.models import Word2Vec  # Imported here to keep it out of the endless suite's peak.

    model = Word2Vec(**get_gensim_options(mode))
    model.build_vocab(corpus_file=str(corpus))

    def update_model(lines):
        model.build_vocab(lines, update=True)
        model.train(lines, total_examples=len(lines), epochs=model.epochs)

    return median(time_call(update_model, lines) for lines in updates)


def _generate_batch(position, token_count, rng):
    """Draw Zipf-distributed items. Each rank gets a new item ID once per lifetime, staggered."""
    ranks = np.exp(rng.uniform(np.log(10), np.log(_ITEM_COUNT), token_count)).astype(np.int64)
    generations = (position + ranks * 7919 % _ITEM_LIFETIME_TOKENS) // _ITEM_LIFETIME_TOKENS
    return (generations * _ITEM_COUNT + ranks).reshape(-1, 50)
