"""Whether `diff` finds words whose uses were swapped, and nothing when none were.

A corpus's shuffled lines are split into an old and a new half, which differ only by chance. Then
pairs of words are swapped in the new half. With n swapped words, those should rank in the top n.
"""

import copy
import random
from collections import Counter
from itertools import chain

from benchmarks.context import WORKER_COUNT, read_lines, select_first_lines
from benchmarks.suites.streams import swap_words
from growvec import Word2Vec, diff

_MIN_OCCURRENCES = 50


def score_swap_detection(context):
    corpora = {"wikipedia": [context.prepare_wikipedia()], "speeches": context.prepare_speeches()}
    swapped_count = 2 * context.scale_count(50)
    for name, paths in corpora.items():
        rng = random.Random(1)
        lines = [line for path in paths for line in read_lines(path)]
        rng.shuffle(lines)
        lines = select_first_lines(lines[::-1], context.scale_count(8_000_000))
        token_lists = [line.decode().split() for line in lines]
        model = Word2Vec(token_lists[::2], workers=WORKER_COUNT)
        new_text = token_lists[1::2]
        methods = {
            "snapshots": (_diff_snapshots, new_text),
            "text": (_diff_text, new_text[: len(new_text) // 5]),
        }
        for method, (compute_diff, text) in methods.items():
            counts = _count_detections(compute_diff, model, text, swapped_count, rng)
            yield {"corpus": name, "method": method, **counts}


def _diff_snapshots(model, text):
    updated = copy.deepcopy(model)
    updated.update(text)
    return diff(model, updated, topn=0)


def _diff_text(model, text):
    return diff(model, text=text, topn=0, workers=WORKER_COUNT)


def _count_detections(compute_diff, model, text, swapped_count, rng):
    counts = Counter(chain.from_iterable(text))
    wv = model.wv
    candidates = [word for word in wv if min(counts[word], wv.get_count(word)) >= _MIN_OCCURRENCES]
    words = rng.sample(candidates, swapped_count)
    result = compute_diff(model, swap_words(text, words))
    is_swapped = [word in words for word, _, _ in result.scores]
    above_threshold = is_swapped[: result.above_noise]
    control = compute_diff(model, text)
    return {
        "swapped_count": swapped_count,
        "top_ranked_count": is_swapped[:swapped_count].count(True),
        "true_positives": above_threshold.count(True),
        "false_positives": above_threshold.count(False),
        "control_false_positives": control.above_noise,
        "control_word_count": len(control.scores),
    }
