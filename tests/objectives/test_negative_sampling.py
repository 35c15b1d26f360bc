import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from growvec import GrowvecError, Word2Vec
from growvec.kernels.sampling import get_negative_offset, sample_negatives
from growvec.kernels.windows import Windows
from growvec.objectives.negative_sampling import (
    AliasSampler,
    ReservoirSampler,
    add_reservoir_weights,
)
from growvec.settings import Settings

RNG = np.random.default_rng(0)


def compute_probabilities(targets, word_count):
    thresholds = (targets.alias_table >> 32) / 2**31
    columns = np.bincount(np.arange(len(thresholds)), thresholds, word_count)[:word_count]
    return (
        columns + np.bincount(targets.alias_table & 0xFFFFFFFF, 1 - thresholds, word_count)
    ) / len(thresholds)


def build_alias_targets(counts, exponent):
    sampler = AliasSampler(Settings(ns_exponent=exponent))
    sampler.set_counts(np.array(counts), RNG)
    return sampler.get_targets()


@given(st.lists(st.integers(1, 10**10), min_size=1, max_size=50), st.floats(-0.5, 1))
def test_alias_table_matches_powered_counts(counts, exponent):
    expected = np.array(counts, float) ** exponent
    actual = compute_probabilities(build_alias_targets(counts, exponent), len(counts))
    np.testing.assert_allclose(actual, expected / expected.sum(), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [({"ns_exponent": exponent}, 1e-6) for exponent in (-0.5, 0, 0.75, 1)]
    + [
        ({"noise": "reservoir", "ns_exponent": exponent, **extra_options}, 0.012)
        for exponent in (0.75, 1)
        for extra_options in ({}, {"table_size": 8000}, {"batch_size": 1, "table_size": 8000})
    ],
)
def test_noise_distribution_tracks_growth_eviction_decay_and_removal(options, tolerance, tmp_path):
    def make_corpus(*words):
        return [[word] * 4000 * (1 + n % 4) for n, word in enumerate(words)]

    model = Word2Vec(vector_size=4, epochs=1, max_final_vocab=8, workers=1, **options)
    for step in (
        lambda model: model.update(make_corpus(*"abcd")),
        lambda model: model.update(make_corpus(*"dcbefg")),
        lambda model: model.update(make_corpus(*"xyzdxyzd")).evicted[0],
        lambda model: model.update(make_corpus(*"dx")),
        lambda model: setattr(model, "half_life", 50_000),
        lambda model: model.update(make_corpus(*"yz")),
        lambda model: model.remove("d"),
    ):
        step(model)
        model.save(tmp_path / "m.gv")
        model = Word2Vec.load(tmp_path / "m.gv")
        expected = model._state.vocabulary.counts ** float(options["ns_exponent"])
        actual = compute_probabilities(model._state.objective.get_targets(), len(expected))
        np.testing.assert_allclose(actual, expected / expected.sum(), atol=tolerance)


def test_full_reservoir_assigns_distinct_slots():
    sampler = ReservoirSampler(Settings(noise="reservoir", ns_exponent=1, table_size=1000))
    for word, count in enumerate((1000, 9000)):
        add_reservoir_weights(
            sampler.reservoir, np.array([word]), np.array([0]), np.array([count]), RNG
        )
    assert np.bincount(sampler.get_targets().alias_table).tolist() == [100, 900]


def test_saved_reservoir_is_sorted(make_topic_corpus):
    model = Word2Vec(make_topic_corpus(), batch_size=1, vector_size=4)
    assert (np.diff(model._state.get_arrays()["noise_table"]) >= 0).all()


def test_sample_negatives_matches_table_and_reuses_each_set_twice():
    targets = build_alias_targets([10, 20, 30, 40], 1.0)
    window_count = 100_000
    noise = sample_negatives(targets, Windows(None, range(window_count), 0), 3)
    offsets = np.array(
        [get_negative_offset(targets, window_index) for window_index in range(window_count)]
    )
    samples = noise[offsets[:, None] + np.arange(targets.negative)]
    assert np.bincount(samples.ravel()) / window_count == pytest.approx([0.5, 1, 1.5, 2], abs=0.03)
    assert set(np.unique(offsets, return_counts=True)[1][20:-20]) == {2}


def test_sample_negatives_is_stratified():
    noise = sample_negatives(build_alias_targets([7] * 100, 1.0), Windows(None, range(1000), 0), 3)
    assert (noise // 20 == np.arange(len(noise)) % 5).all()


def test_loss_raises_before_noise_table_is_filled(make_topic_corpus):
    class EarlyLossCallback:
        def on_train_begin(self, model):
            model.loss(make_topic_corpus())

    with pytest.raises(GrowvecError, match="no noise words"):
        Word2Vec(
            make_topic_corpus(), batch_size=100, vector_size=4, callbacks=[EarlyLossCallback()]
        )
