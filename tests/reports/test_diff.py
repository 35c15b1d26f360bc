import copy

import numpy as np
import pytest

from growvec import GrowvecError, KeyedVectors, Word2Vec, diff

SWAPPED = [f"w{n}" for n in range(0, 580, 29)]  # Each from its own topic, at every frequency.


@pytest.fixture(params=["snapshots", "text", "independent", "exports"])
def run_diff(request, base_model, make_zipf_corpus, update_model_copy):
    def drop_counts(model):
        return KeyedVectors(model.wv.index_to_key, None, model.wv.vectors)

    def diff_with_swaps(swaps):
        if request.param == "text":
            return diff(base_model, text=make_zipf_corpus(1, 12_000 // 5, swaps), workers=1)
        if request.param == "snapshots":
            return diff(base_model, update_model_copy(make_zipf_corpus(1, swaps=swaps)))
        independent = Word2Vec(make_zipf_corpus(1, swaps=swaps), vector_size=16, workers=1, seed=2)
        return (
            diff(base_model, independent)
            if request.param == "independent"
            else diff(*map(drop_counts, (base_model, independent)))
        )

    return diff_with_swaps


def test_diff_ranks_swapped_words_first(run_diff):
    result = run_diff(SWAPPED)
    top = result.moved[: len(SWAPPED)]
    assert (
        len([change for change in top if change.word in SWAPPED and change.status == "moved"]) >= 18
    )
    assert result.above_noise <= len(SWAPPED) + 2


def test_diff_without_swaps_has_few_false_positives(run_diff):
    result = run_diff([])
    assert len(result.scores) > 400
    assert result.above_noise <= 2


def get_topic(word):
    return int(word[1:]) % 30


def test_diff_with_text_reports_counts_and_neighbors_without_changing_model(
    base_model, make_zipf_corpus, serialize_model
):
    text = make_zipf_corpus(1, 3000, ["w0", "w1"])
    before = serialize_model(base_model)
    (change,) = diff(base_model, text=text, words="w0", workers=1).followed
    assert ({*map(get_topic, change.before)}, {*map(get_topic, change.after)}) == ({0}, {1})
    assert change.count_before == base_model.wv.get_count("w0")
    assert change.uses == sum(line.count("w0") for line in text)
    assert serialize_model(base_model) == before


@pytest.mark.parametrize("as_text", [False, True])
def test_diff_reports_words_without_new_uses_as_unused(
    base_model, make_zipf_corpus, update_model_copy, as_text
):
    renamed = {"w3": "novel", "w4": "w34"}
    text = [[renamed.get(word, word) for word in line] for line in make_zipf_corpus(1, 6000)] + [
        ["w4"]
    ]
    result = (
        diff(base_model, text=text, words="w3")
        if as_text
        else diff(base_model, update_model_copy(text), words="w3")
    )
    assert (result.unused, result.followed[0].status, result.left) == (["w3"], "unused", [])
    assert "w4" in result.rare
    assert {"w3", "w4"}.isdisjoint(word for word, _, _ in result.scores)
    (arrived,) = result.arrived
    assert (arrived.word, {*map(get_topic, arrived.neighbours)}) == ("novel", {3})


def test_diff_handles_removed_words_and_decayed_counts(
    base_model, make_zipf_corpus, update_model_copy
):
    unused_words = ["w5", "w6", "w7"]
    text = [
        [word for word in line if word not in unused_words]
        for line in make_zipf_corpus(1, swaps=["w0", "w1"])
    ]
    new = update_model_copy(text).wv
    remaining_words = [word for word in new if word != "w599"]
    counts = np.array(
        [new.get_count(word) - base_model.wv.get_count(word) * 3 // 4 for word in remaining_words]
    )
    result = diff(base_model, KeyedVectors(remaining_words, counts, new[remaining_words]))
    assert ([entry.word for entry in result.left], sorted(result.unused)) == (
        ["w599"],
        unused_words,
    )
    assert {change.word for change in result.moved[:2]} == {"w0", "w1"}


def test_diff_aligns_rotated_copy(base_model):
    rotation, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(16, 16)).astype(np.float32))
    result = diff(
        base_model,
        KeyedVectors(
            base_model.wv.index_to_key, base_model.wv.counts, base_model.wv.vectors @ rotation
        ),
    )
    assert (result.trained_apart, result.above_noise, result.unused) == (True, 0, [])
    assert max(change.path[1].distance for change in result.moved) < 1e-4


def test_diff_accepts_different_vector_sizes(base_model, make_zipf_corpus):
    wider = np.pad(
        Word2Vec(make_zipf_corpus(1, swaps=["w0", "w1"]), vector_size=16).wv[base_model.wv],
        [(0, 0), (0, 4)],
    )
    result = diff(base_model, KeyedVectors(base_model.wv.index_to_key, None, wider))
    assert {change.word for change in result.moved[:2]} == {"w0", "w1"}


def test_trajectory_locates_change_and_addition(base_model, make_zipf_corpus, update_model_copy):
    middle = update_model_copy(make_zipf_corpus(1, 3000))
    last = update_model_copy(
        make_zipf_corpus(2, swaps=["w0", "w1"]) + [["novel", "w2"]] * 5, middle
    )
    result = diff(base_model, middle, last, words=["w0", "novel"])
    start, steady, moved = (point.distance for point in result.followed[0].path)
    assert not result.trained_apart
    assert start < 1e-6 < steady < 0.1 < moved
    assert [point and point.count for point in result.followed[1].path] == [None, None, 5]


def test_diff_of_identical_models_has_only_unused_words(base_model):
    result = diff(base_model, base_model)
    assert (result.moved, result.noise_line, len(result.unused)) == ([], None, 600)


def test_diff_rejects_single_model(base_model):
    with pytest.raises(GrowvecError, match="two models"):
        diff(base_model)


@pytest.mark.parametrize("count_flags", [(False, False), (False, True), (True, False)])
def test_diff_without_counts_has_no_noise_threshold(
    base_model, make_zipf_corpus, update_model_copy, count_flags
):
    inputs = (
        KeyedVectors(wv.index_to_key, wv.counts if has_counts else None, wv.vectors)
        for wv, has_counts in zip(
            (base_model.wv, update_model_copy(make_zipf_corpus(1, swaps=SWAPPED)).wv),
            count_flags,
            strict=True,
        )
    )
    result = diff(*inputs)
    assert (result.noise_line, result.above_noise, result.trained_apart) == (None, 0, False)
    assert {(change.status, change.uses) for change in result.moved} == {("ranked", None)}
    assert len({change.word for change in result.moved[: len(SWAPPED)]} & set(SWAPPED)) >= 18


def test_diff_without_new_counts_reports_unchanged_words_as_unused(base_model, make_zipf_corpus):
    start = Word2Vec.from_vectors(base_model.wv)
    model = copy.deepcopy(start)
    unused_words = ["w3", "w4"]
    model.train(
        [[word for word in line if word not in unused_words] for line in make_zipf_corpus(1, 6000)]
    )
    rounded = KeyedVectors(base_model.wv.index_to_key, None, base_model.wv.vectors.round(6))
    for before in start, rounded:
        result = diff(before, model)
        assert (sorted(result.unused), result.noise_line) == (unused_words, None)
        assert {word for word, _, _ in result.scores} == set(base_model.wv) - {
            *unused_words,
            *result.rare,
        }
