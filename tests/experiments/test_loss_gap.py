from itertools import product

import numpy as np
import pytest
from scipy.special import log_expit
from scipy.stats import binom

from experiments.negative_sampling import loss_gap
from experiments.negative_sampling.formulas import (
    compute_exact_moments,
    compute_influences,
    compute_leading_moments,
    compute_linear_term,
    compute_loss_gap,
    compute_noise_losses,
)

PROBABILITIES = np.array([0.6, 0.3, 0.1])
INPUTS, OUTPUTS = np.random.default_rng(0).normal(size=(2, 3, 4))
WINDOW = 2
NEGATIVE = 3
PSI = log_expit(-INPUTS @ OUTPUTS.T)
LOSSES = compute_noise_losses(INPUTS, OUTPUTS, WINDOW, NEGATIVE)


def enumerate_texts(n):
    texts = np.array(list(product(range(len(PROBABILITIES)), repeat=n)), np.int32)
    return texts, PROBABILITIES[texts].prod(axis=1)


@pytest.mark.parametrize("exponent", [1.0, 0.75])
def test_loss_gap_equals_batch_minus_incremental_loss(exponent):
    text = np.array([0, 0, 2, 0, 1, 1, 2, 1], np.int32)

    def compute_loss(word, counted_tokens):
        noise = np.bincount(counted_tokens, minlength=3) ** exponent
        return -2 * WINDOW * NEGATIVE * np.average(PSI[word], weights=noise)

    batch = np.mean([compute_loss(word, text) for word in text])
    incremental = np.mean([compute_loss(word, text[: i + 1]) for i, word in enumerate(text)])
    assert compute_loss_gap(text, LOSSES, exponent) == pytest.approx(batch - incremental)


@pytest.mark.parametrize("n", range(1, 8))
def test_exact_moments_equal_enumeration(n):
    texts, text_probabilities = enumerate_texts(n)
    gaps = np.array([compute_loss_gap(text, LOSSES, 1.0) for text in texts])
    assert compute_exact_moments(PROBABILITIES, LOSSES, n) == pytest.approx(
        (text_probabilities @ gaps, text_probabilities @ gaps**2)
    )

    harmonic = sum(1 / i for i in range(1, n + 1))
    covariance = np.diag(PROBABILITIES) - np.outer(PROBABILITIES, PROBABILITIES)
    documented_mean = 2 * WINDOW * NEGATIVE * (harmonic - 1) / n * (covariance * PSI).sum()
    assert documented_mean == pytest.approx(text_probabilities @ gaps)


def test_leading_moments_converge_to_exact_moments():
    exact = compute_exact_moments(PROBABILITIES, LOSSES, 10**6)
    assert compute_leading_moments(PROBABILITIES, LOSSES, 1.0, 10**6) == pytest.approx(
        exact, rel=0.01
    )


def test_leading_mean_matches_excess_loss_of_late_token():
    probabilities = np.array([0.8, 0.2])
    losses = LOSSES[:2, :2]
    i = 20_000
    previous_counts = np.arange(i)
    excess_loss = 0
    for word in range(2):
        counts = np.column_stack([previous_counts, i - 1 - previous_counts]) + np.eye(2)[word]
        token_losses = counts**0.75 @ losses[word] / (counts**0.75).sum(axis=1)
        limit = np.average(losses[word], weights=probabilities**0.75)
        excess_loss += probabilities[word] * (
            binom.pmf(previous_counts, i - 1, probabilities[0]) @ token_losses - limit
        )
    # The mean is K(1 - H)/n, which is -K/4 at n = 2.
    assert -4 * compute_leading_moments(probabilities, losses, 0.75, 2)[0] == pytest.approx(
        i * excess_loss, rel=1e-3
    )


def test_leading_second_moment_matches_long_texts():
    texts = np.random.default_rng(1).choice(3, (2000, 2000), p=PROBABILITIES).astype(np.int32)
    (_, second), _ = loss_gap.estimate_moments(texts, PROBABILITIES, LOSSES, 0.75)
    assert second == pytest.approx(
        compute_leading_moments(PROBABILITIES, LOSSES, 0.75, 2000)[1], rel=0.12
    )


def test_linear_term_has_zero_mean_and_reduces_variance():
    influences = compute_influences(PROBABILITIES, LOSSES, 0.75)
    texts, text_probabilities = enumerate_texts(5)
    assert text_probabilities @ compute_linear_term(1 + influences[texts]) == pytest.approx(0)

    texts = np.random.default_rng(2).choice(3, (50, 5000), p=PROBABILITIES).astype(np.int32)
    gaps = np.array([compute_loss_gap(text, LOSSES, 0.75) for text in texts])
    assert np.std(gaps - compute_linear_term(influences[texts])) < np.std(gaps) / 4


def test_curves_of_bursty_text_match_formula_only_for_independent_samples():
    rng = np.random.default_rng(3)
    tokens = rng.choice(3, 500, p=PROBABILITIES).repeat(20).astype(np.int32)
    curves = loss_gap.compute_curves(tokens, LOSSES, [100, 300], 100_000, rng)
    for moment in loss_gap.MOMENTS:
        formula, independent, _ = curves[1, moment].values()
        assert (abs(independent.values - formula.values) < 4 * independent.standard_errors).all()
    formula, _, real = curves[1, "E[ΔL²]"].values()
    assert (real.values > 5 * formula.values).all()


def test_train_noise_losses_indexes_losses_by_token_rank(make_topic_corpus, write_corpus_file):
    lines = make_topic_corpus("ab", 500)
    tokens, losses = loss_gap.train_noise_losses(write_corpus_file(lines), word_count=40)
    assert (np.diff(np.bincount(tokens)) <= 0).all()
    topic = np.empty(40, "U1")
    topic[tokens] = [word[0] for line in lines for word in line]
    is_same_topic = topic[:, None] == topic
    assert losses[is_same_topic].mean() > 2 * losses[~is_same_topic].mean()


def test_main_prints_tables_and_saves_figure(
    make_topic_corpus, write_corpus_file, tmp_path, capsys
):
    corpus = write_corpus_file(make_topic_corpus("abcd", 300))
    figure = tmp_path / "gap.svg"
    sizes = ["--words", "30", "--longest", "100", "--budget", "2000"]
    loss_gap.main([str(corpus), "--figure", str(figure), *sizes])
    assert capsys.readouterr().out.count("slope") == 4
    assert "real order" in figure.read_text(encoding="utf-8")
