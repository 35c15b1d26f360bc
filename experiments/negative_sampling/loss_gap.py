"""The gap between the batch and incremental losses as the text grows (Kaji and Kobayashi).

Prints and plots the measured and predicted first two moments of the gap.
"""

import argparse
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from safetensors.numpy import load_file

from experiments.negative_sampling import formulas
from growvec import Word2Vec

EXPONENTS = (1.0, 0.75)
MOMENTS = ("E[ΔL]", "E[ΔL²]")
MAX_TEXT_COUNT = 10_000
PLOT_STYLES = {"independent": ("tab:blue", "o"), "real order": ("tab:orange", "s")}


class MomentCurve(NamedTuple):
    """One moment as a function of the text's length."""

    values: np.ndarray
    standard_errors: np.ndarray


def train_noise_losses(corpus_path, word_count):
    """Return the tokens of the `word_count` most frequent words as ranks, and their loss matrix."""
    model = Word2Vec(corpus_path, tokenizer="whitespace", workers=1, replay_memory=0)
    with tempfile.TemporaryDirectory() as directory:
        model.save(Path(directory, "model.gv"))  # Only the file exposes the output vectors.
        arrays = load_file(Path(directory, "model.gv"))
    rows = np.argsort(-arrays["counts"], kind="stable")[:word_count]
    words = arrays["words"].tobytes().split(b"\xfe")
    word_ranks = {words[row]: rank for rank, row in enumerate(rows)}
    with corpus_path.open("rb") as lines:
        ranks = (word_ranks[word] for line in lines for word in line.split() if word in word_ranks)
        tokens = np.fromiter(ranks, np.int32)
    inputs, outputs = (arrays[layer][rows, : model.vector_size] for layer in ("inputs", "outputs"))
    return tokens, formulas.compute_noise_losses(inputs, outputs, model.window, model.negative)


def sample_independent_texts(tokens, text_count, length, rng):
    return rng.choice(tokens, (text_count, length))


def sample_passages(tokens, text_count, length, rng):
    """Wrap around the end of the corpus, so that each position has exactly the distribution μ."""
    starts = rng.integers(len(tokens), size=(text_count, 1))
    return tokens.take(starts + np.arange(length), mode="wrap")


TEXT_SAMPLERS = {"independent": sample_independent_texts, "real order": sample_passages}


def estimate_moments(texts, probabilities, losses, exponent):
    """Return estimates of E[ΔL] and E[ΔL²], and their standard errors."""
    gaps = np.array([formulas.compute_loss_gap(text, losses, exponent) for text in texts])
    # The standard deviation of ΔL, of order 1/√n, would hide a mean of order log n / n. The linear
    # term accounts for most of it and has mean 0, so it serves as a control variate.
    influences = formulas.compute_influences(probabilities, losses, exponent)
    samples = np.array([gaps - formulas.compute_linear_term(influences[texts]), gaps**2])
    return samples.mean(axis=1), samples.std(axis=1, ddof=1) / np.sqrt(len(texts))


def predict_moments(probabilities, losses, exponent, length):
    if exponent == 1:
        return formulas.compute_exact_moments(probabilities, losses, length)
    return formulas.compute_leading_moments(probabilities, losses, exponent, length)


def compute_curves(tokens, losses, lengths, token_budget, rng):
    """Return {(exponent, moment): {source: curve}}."""
    probabilities = np.bincount(tokens) / len(tokens)
    curves = {}
    for exponent in EXPONENTS:
        predictions = (predict_moments(probabilities, losses, exponent, n) for n in lengths)
        points = {"formula": [(moments, (0, 0)) for moments in predictions]}
        for source, sample_texts in TEXT_SAMPLERS.items():
            points[source] = []
            for length in lengths:
                text_count = min(token_budget // length, MAX_TEXT_COUNT)
                texts = sample_texts(tokens, text_count, length, rng)
                points[source].append(estimate_moments(texts, probabilities, losses, exponent))
        for index, moment in enumerate(MOMENTS):
            curves[exponent, moment] = {
                source: MomentCurve(*np.array(points[source])[:, :, index].T) for source in points
            }
    return curves


def fit_slope(lengths, values):
    """Fit a line on log-log axes to the upper half of `lengths`."""
    start = (len(lengths) - 1) // 2
    return np.polyfit(np.log(lengths[start:]), np.log(np.abs(values[start:])), 1)[0]


def print_tables(lengths, all_curves):
    for (exponent, moment), curves in all_curves.items():
        print(f"\n{moment}, exponent {exponent:g}")
        print("n", *curves, sep=" | ")
        for index, n in enumerate(lengths):
            points = ((values[index], errors[index]) for values, errors in curves.values())
            print(n, *(f"{v:.3g} ± {e:.2g}" if e else f"{v:.3g}" for v, e in points), sep=" | ")
        slopes = (f"{fit_slope(lengths, curve.values):.2f}" for curve in curves.values())
        print("slope", *slopes, sep=" | ")


def plot_moments(lengths, all_curves, path):
    """Plot one row of axes for each moment and one column for each exponent."""
    figure = Figure(figsize=(8, 6), layout="constrained")
    grid = figure.subplots(len(MOMENTS), len(EXPONENTS), sharex=True, sharey="row")
    for axes, ((exponent, moment), curves) in zip(grid.T.flat, all_curves.items(), strict=True):
        label = "exact formula" if exponent == 1 else "leading term"
        axes.loglog(lengths, np.abs(curves["formula"].values), color="black", lw=1, label=label)
        for source, (color, marker) in PLOT_STYLES.items():
            values, errors = curves[source]
            style = {"color": color, "marker": marker, "markersize": 5, "linestyle": "none"}
            axes.errorbar(lengths, np.abs(values), 2 * errors, label=source, **style)
            # A logarithmic axis does not show the sign.
            is_opposite = values * curves["formula"].values < 0
            if is_opposite.any():
                hollow = {"markerfacecolor": "white", "zorder": 3, "label": "opposite sign"}
                axes.plot(lengths[is_opposite], np.abs(values[is_opposite]), **hollow, **style)
        axes.set(title=f"|{moment}|, \N{GREEK SMALL LETTER ALPHA} = {exponent:g}")
        axes.minorticks_off()
        axes.grid(alpha=0.3)
        axes.legend(frameon=False, loc="lower left")
    figure.supxlabel("tokens, n", fontsize="medium")
    with rc_context({"svg.fonttype": "none"}):  # Text elements are smaller than glyph outlines.
        figure.savefig(path)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="whitespace-separated plain text")
    parser.add_argument("--figure", type=Path, default=Path("theory.svg"))
    parser.add_argument("--words", type=int, default=1000, help="keep the most frequent WORDS")
    parser.add_argument("--longest", type=int, default=100_000, help="the maximum text length, n")
    parser.add_argument("--budget", type=int, default=10_000_000, help="tokens for each point")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args(argv)
    if not 10 < arguments.longest <= arguments.budget // 2:
        parser.error("--longest must be above 10 and at most half of --budget")
    tokens, losses = train_noise_losses(arguments.corpus, arguments.words)
    if len(tokens) < arguments.longest:
        parser.error(f"--longest exceeds the corpus's {len(tokens):,} tokens of retained words")
    print(f"{len(tokens):,} tokens of {len(losses):,} words")
    lengths = np.unique(np.geomspace(10, arguments.longest, 9).round().astype(int))
    rng = np.random.default_rng(arguments.seed)
    curves = compute_curves(tokens, losses, lengths, arguments.budget, rng)
    print_tables(lengths, curves)
    plot_moments(lengths, curves, arguments.figure)


if __name__ == "__main__":
    main()
