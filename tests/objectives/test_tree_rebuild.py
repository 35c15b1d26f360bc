"""Peng et al.'s method. The example is of the kind in their Figure 1.

    old   ___0___           new   ___0___
         /       \\               /       \\
      __1__       a           __1__       a      Left branches have the label 0.
     /     \\                 /     \\
    2       b               2       c            b: 01 → 0001
   / \\                     / \\                   c: 000 → 01
  c   d                   3   d                  e is new
                         / \\
                        e   b
"""

from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from growvec import GrowvecError, Word2Vec
from growvec.objectives.huffman import build_huffman_tree
from growvec.objectives.tree_rebuild import rebuild_tree
from growvec.training import tree_repair
from growvec.training.executor import LocalExecutor

import reference

OPTIONS = {"hs": True, "vector_size": 20, "sample": 0, "workers": 1}
OLD_PARENTS = np.array([1, -1, 3, 0, 4, 2, 5], np.int32)  # a, node 0, b, node 1, c, node 2, d


def get_codes(parents):
    words = range((len(parents) + 1) // 2)
    return ["".join(map(str, reference.trace_path(parents, word)[1][::-1])) for word in words]


def decode_paths(paths):
    return [[divmod(code, 2) for code in path if code >= 0] for path in paths.tolist()]


def test_rebuild_tree_matches_worked_example():
    rebuilt = rebuild_tree(OLD_PARENTS, np.array([40, 5, 20, 9, 2]), added_rows=np.array([4]))
    assert get_codes(OLD_PARENTS) == ["1", "01", "000", "001"]
    assert get_codes(rebuilt.parents) == ["1", "0001", "01", "001", "0000"]
    assert rebuilt.source_nodes.tolist() == [0, 1, 2, -1]  # Eq. 4; d's codes share node 2.
    assert rebuilt.recoded_words.tolist() == [1, 2]  # Eq. 6: a, d and node 0 are unchanged.
    assert decode_paths(rebuilt.entered_paths) == [[(1, 0), (2, 0), (3, 1)], [(1, 1)]]  # Eq. 7
    assert decode_paths(rebuilt.exited_paths) == [[(1, 1)], [(1, 0), (2, 0)]]  # Eq. 8
    assert rebuilt.affected_nodes.tolist() == [1, 2, 3]


@pytest.mark.parametrize("sg", [True, False])
@pytest.mark.parametrize(
    ("line", "expected_steps"),
    [  # With x = a's vector, each node moves by η x times this.
        ("aa", [0, 0, 0, 0]),
        ("ab", [0, -1, -0.75, 0.5]),  # (0 - σ) - (1 - σ); 0 - σ(ln 3); 1 - σ(0)
        ("ac", [0, 1, 0.75, 0]),  # (1 - σ) - (0 - σ); -(0 - σ(ln 3))
        ("ad", [0, 0, 0, 0]),
    ],
)
def test_repair_applies_equations_6_to_8(sg, line, expected_steps, monkeypatch):
    def make_corpus(counts):
        return [[word] for word, count in zip("abcde", counts, strict=False) for _ in range(count)]

    rate = 1e-3
    old = make_corpus([30, 5, 3, 2])
    options = {"alpha": rate, "min_alpha": rate, "epochs": 1, "min_count": 1, "cbow_mean": False}
    model = Word2Vec(old, sg=sg, **OPTIONS | options | {"vector_size": 2})
    state = model._state
    state.objective.set_tree(OLD_PARENTS, state.vocabulary.counts)
    state.vectors[:] = 0
    state.vectors[0] = [1, 0]
    state.outputs.rows[:3, :2] = before = np.array([[0.5, 9], [-0.7, 2], [np.log(3), 3]])
    monkeypatch.setattr(LocalExecutor, "run_pass", lambda *_: None)
    history = old.copy()
    for word in line:
        history.remove([word])

    model.update(make_corpus([10, 0, 17, 7, 2]), tree="rebuild", history=[*history, list(line)])

    actual_steps = (state.outputs.rows[:4, :2] - [*before, [0, 0]]) / rate
    assert actual_steps == pytest.approx(np.outer(expected_steps, [1, 0]), abs=0.03)
    assert state.vectors[:4].tolist() == [[1, 0], [0, 0], [0, 0], [0, 0]]  # Eq. 3, and frozen.
    assert state.vectors[4].any()


COUNTS = st.lists(st.integers(1, 50), min_size=1, max_size=25)


@given(COUNTS, st.lists(st.integers(0, 50), max_size=30))
def test_rebuild_tree_is_optimal_and_inherits_shared_prefixes(counts, increments):
    old = build_huffman_tree(np.array(counts), [])
    new_counts = np.array([*counts, *[1] * (len(increments) - len(counts))])
    new_counts[: len(increments)] += np.array(increments, int)
    rebuilt = rebuild_tree(old, new_counts, np.arange(len(counts), len(new_counts)))
    before, after = get_codes(old), get_codes(rebuilt.parents)
    assert np.dot(new_counts, [*map(len, after)]) == reference.compute_huffman_cost(new_counts)
    assert rebuilt.recoded_words.tolist() == [
        w for w, code in enumerate(before) if after[w] != code
    ]
    expected_sources = {}
    for word, code in enumerate(before):
        rows = [reference.trace_path(parents, word)[0][::-1] for parents in (rebuilt.parents, old)]
        for depth, (new_row, old_row) in enumerate(zip(*rows, strict=False)):
            if code[:depth] == after[word][:depth]:
                expected_sources[new_row] = old_row
    assert expected_sources == {
        new: row for new, row in enumerate(rebuilt.source_nodes) if row >= 0
    }
    if not any(increments) and len(new_counts) == len(counts):
        assert after == before


@given(st.lists(st.tuples(st.integers(1, 9), st.integers(0, 9)), min_size=2, max_size=6))
def test_rebuild_tree_minimizes_recoded_words(words):
    def generate_trees(size):
        if size == 1:
            yield [""]
        for left in range(1, size):
            for first in generate_trees(left):
                for second in generate_trees(size - left):
                    yield ["0" + code for code in first] + ["1" + code for code in second]

    counts, increments = np.array(words).T
    old = build_huffman_tree(counts, [])
    rebuilt = rebuild_tree(old, counts + increments, np.array([], int))
    before = get_codes(old)
    depths = [*map(len, get_codes(rebuilt.parents))]
    min_recoded_count = min(
        sum(map(str.__ne__, codes, before))
        for tree in generate_trees(len(words))
        if sorted(map(len, tree)) == sorted(depths)
        for codes in permutations(tree)
        if [*map(len, codes)] == depths
    )
    assert len(rebuilt.recoded_words) == min_recoded_count


@pytest.mark.parametrize("optimizer", ["rowwise", "adagrad", "sgd"])
def test_repair_does_not_increase_max_norm(optimizer, make_topic_corpus, monkeypatch):
    def compute_max_norm():
        return np.linalg.norm(model._state.outputs.rows[:, :20], axis=1).max()

    old = make_topic_corpus(count=20_000)
    model = Word2Vec(old, optimizer=optimizer, epochs=1, **OPTIONS)
    before = compute_max_norm()
    monkeypatch.setattr(LocalExecutor, "run_pass", lambda *_: None)
    assert (
        model.update(make_topic_corpus("a", 10_000), tree="rebuild", history=old).changed_codes > 20
    )
    assert compute_max_norm() < 1.001 * before


@pytest.mark.parametrize("sg", [True, False])
@pytest.mark.parametrize("workers", [1, 2])
def test_repair_from_history_reduces_loss(sg, workers, make_topic_corpus, monkeypatch):
    old, new = make_topic_corpus(count=6000), make_topic_corpus("ax", 1500)

    def compute_loss():
        model = Word2Vec(old, sg=sg, replay_ratio=0, **OPTIONS | {"workers": workers})
        with monkeypatch.context() as patch:
            patch.setattr(LocalExecutor, "run_pass", lambda *_: None)
            report = model.update(new, tree="rebuild", history=old)
        assert report.code_length == pytest.approx(report.huffman_length)
        return model.loss(make_topic_corpus(seed=9))

    repaired_loss = compute_loss()
    monkeypatch.setattr(tree_repair, "repair_from_history", lambda *_: None)
    assert repaired_loss < compute_loss() - 0.05


@pytest.mark.parametrize(
    ("hs", "options", "message"),
    [
        (True, {"tree": "rebuild"}, "pass that as history"),
        (True, {"tree": "rebuild", "history": [["a1", "b1"] * 50]}, "not the text that the model"),
        (True, {"tree": "prune"}, "tree must be one of graft, rebuild, fixed"),
        (False, {"tree": "fixed"}, "needs hierarchical softmax"),
    ],
)
def test_invalid_tree_policy_leaves_model_unchanged(
    hs, options, message, make_topic_corpus, serialize_model
):
    model = Word2Vec(make_topic_corpus(), **OPTIONS | {"hs": hs})
    before = serialize_model(model)
    with pytest.raises(GrowvecError, match=message):
        model.update(make_topic_corpus("x"), **options)
    assert serialize_model(model) == before


def test_fixed_policy_defers_new_words(make_topic_corpus):
    model = Word2Vec(make_topic_corpus(), **OPTIONS)
    assert model.update([["a1", "late"]] * 9, tree="fixed").new_words == 0
    model.update([["a1", "late"]])
    assert model.wv.get_count("late") == 10


def test_rebuild_with_empty_corpus_leaves_model_unchanged(make_topic_corpus, serialize_model):
    old, new = make_topic_corpus("ab", 500), make_topic_corpus("bcd", 900)
    model = Word2Vec(old, hs=True, vector_size=16, workers=1)
    model.update(new)
    before = serialize_model(model)
    model.update([], tree="rebuild", history=old + new)
    assert serialize_model(model) == before


@pytest.mark.parametrize("options", [{"half_life": 5000}, {"max_final_vocab": 50}])
def test_history_is_validated_after_decay_or_eviction(options, make_topic_corpus):
    old, new = make_topic_corpus("ab", 500), make_topic_corpus("bcd", 900)
    model = Word2Vec(old, hs=True, vector_size=16, workers=1, **options)
    model.update(new)
    model.half_life = 0
    for wrong_history in (old, make_topic_corpus("a", 1400)):
        with pytest.raises(GrowvecError, match="not the text that the model was trained on"):
            model.update(new, tree="rebuild", history=wrong_history + new[:1])
    assert model.update(new, tree="rebuild", history=old + new).tokens
