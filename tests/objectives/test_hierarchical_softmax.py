import math
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from growvec import Word2Vec
from growvec.objectives import huffman
from growvec.objectives.huffman import build_huffman_tree, find_bursts

import reference

COUNTS = st.lists(st.integers(1, 10**6), min_size=1, max_size=30)
OPTIONS = {"hs": True, "vector_size": 4, "epochs": 1, "min_count": 1, "workers": 1}


def trace_paths(parents):
    return [reference.trace_path(parents, word) for word in range((len(parents) + 1) // 2)]


def get_codes(model):
    """Return each word's path, as rows and labels from the root down."""
    paths = trace_paths(model._state.objective.parents)
    steps = [tuple(zip(rows[::-1], labels[::-1], strict=True)) for rows, labels in paths]
    return dict(zip(model._state.vocabulary.words, steps, strict=True))


def make_single_word_lines(counts):
    """Return one-word lines, which have these counts but produce no windows."""
    return [[word] for word, count in counts.items() for _ in range(count)]


@given(COUNTS)
def test_initial_tree_has_huffman_cost(counts):
    lengths = [len(rows) for rows, _ in trace_paths(build_huffman_tree(np.array(counts), []))]
    assert np.dot(counts, lengths) == reference.compute_huffman_cost(counts)


def test_small_corpus_pairs_words_by_frequency():
    counts = np.array([40, 47, 41, 46, 42, 45, 43, 44])
    parents = Word2Vec([np.repeat(np.arange(8), counts)], hs=True)._state.objective.parents
    assert (parents[0:15:4] >> 1 == parents[2:15:4] >> 1).all()  # Rows are in order of frequency.


@pytest.mark.usefixtures("topic_ordered_tree")
def test_initial_tree_groups_words_of_one_passage():
    text = np.concatenate([np.tile([0, 3], 1024), np.tile([1, 2], 1024)]).astype(np.int32)
    bursts = [find_bursts([text], 4)]
    parent = [rows[0] for rows, _ in trace_paths(build_huffman_tree(np.full(4, 1024), bursts))]
    assert parent[0] == parent[3] != parent[1] == parent[2]


@pytest.mark.usefixtures("topic_ordered_tree")
def test_initial_tree_from_parts_independent_of_workers(monkeypatch):
    monkeypatch.setattr(huffman, "_READ_BATCH_SIZE", 512)
    monkeypatch.setattr(huffman, "_MIN_PART_LENGTH", 1024)
    lines = [["a"], ["d"]] * 1024 + [["b"], ["c"]] * 1024
    for workers in (1, 3):
        codes = get_codes(Word2Vec(lines, **OPTIONS | {"workers": workers}))
        assert codes["a"][0] == codes["d"][0] != codes["b"][0] == codes["c"][0]


TEXTS = st.dictionaries(st.integers(0, 25), st.integers(0, 8).map(lambda n: 2**n), max_size=12)
STEPS = st.tuples(
    TEXTS, st.sampled_from(["graft"] * 4 + ["fixed", "rebuild", "remove"]), st.booleans()
)


@given(st.lists(STEPS, max_size=7), st.sampled_from([None, 1, 2, 9]), st.sampled_from([0, 300]))
def test_codes_stay_prefix_free_and_probabilities_sum_to_one(steps, max_size, half_life):
    model = Word2Vec(max_final_vocab=max_size, half_life=half_life, **OPTIONS)
    for counts, action, reload in steps:
        before = get_codes(model)
        report = None
        text = [[word for (word,) in make_single_word_lines(counts)]]
        if action == "remove":
            model.remove([word for word in counts if word in model.wv])
        elif action == "rebuild" and before:
            old_corpus = make_single_word_lines({word: model.wv.get_count(word) for word in before})
            report = model.update(text, tree=action, history=old_corpus)
        else:
            report = model.update(text, tree=action)
        if reload:
            model.__setstate__(model.__getstate__())
        if not len(model.wv):
            continue

        codes = get_codes(model)
        state = model._state
        labels = sorted("".join(str(label) for _, label in code) for code in codes.values())
        assert not any(b.startswith(a) for a, b in pairwise(labels))
        scores = state.outputs.rows[:, :4] @ np.array([3.0, -2.0, 1.0, 5.0])
        probabilities = [
            math.prod(1 / (1 + math.exp((1 - 2 * label) * scores[row])) for row, label in code)
            for code in codes.values()
        ]
        assert sum(probabilities) == pytest.approx(1)
        assert state.objective.get_targets().max_count == max(map(len, labels))
        if report:
            weights = state.vocabulary.counts
            length = np.dot(weights, [*map(len, codes.values())]) / weights.sum()
            assert report.code_length == pytest.approx(length)
            if action == "fixed" and before:
                assert (codes, report.changed_codes) == (before, 0)


def test_report_counts_changed_codes():
    model = Word2Vec(make_single_word_lines({n: 2000 // n for n in range(1, 200)}), **OPTIONS)
    before = get_codes(model)
    report = model.update(
        make_single_word_lines({150: 300, **{f"new{n}": 10 * n for n in range(1, 9)}})
    )
    after = get_codes(model)
    counts = model.wv.counts
    assert 8 < report.changed_codes == sum(after[word] != before[word] for word in before) < 150
    assert report.affected_nodes > report.new_words == 8
    assert report.huffman_length == pytest.approx(
        reference.compute_huffman_cost(counts) / counts.sum()
    )
    assert "changed codes" in str(report)


def test_graft_shortens_code_of_newly_frequent_word():
    model = Word2Vec(
        make_single_word_lines({n: 2000 // n for n in range(1, 1000)} | {"late": 1}), **OPTIONS
    )
    assert len(get_codes(model)["late"]) > 10
    for _ in range(20):
        report = model.update(make_single_word_lines({"late": 1000}))
    assert len(get_codes(model)["late"]) <= 2
    assert report.code_length < 1.1 * report.huffman_length


def test_graft_bounds_depth_with_increasing_counts():
    model = Word2Vec(make_single_word_lines({"first": 1}), **OPTIONS)
    for word in range(150):
        model.update(make_single_word_lines({word: 1}))
        model.update(make_single_word_lines({word: 10 + 2 * word}))
    total = model.wv.counts.sum()
    for word, code in get_codes(model).items():
        assert len(code) <= 2.2 * math.log2(total / model.wv.get_count(word)) + 2


def test_graft_stays_near_huffman_length():
    rng = np.random.default_rng(0)
    model = Word2Vec(**OPTIONS | {"min_count": 5})
    for _ in range(60):
        report = model.update(np.exp(rng.uniform(2, 11, (50, 100))).astype(int))  # Zipf's law
    assert report.code_length < 1.03 * report.huffman_length
