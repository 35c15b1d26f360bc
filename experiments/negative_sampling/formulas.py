"""ΔL, the batch loss minus the incremental loss of SGNS on a text, and its first two moments.

With window c, k negatives and ψ(w, v) = log σ(-t_w·c_v), the noise words of token i add
-2ck Σ_v q(v) ψ(w_i, v) to the loss. The batch loss uses q = q_n ∝ counts^α from all n tokens, and
the incremental loss uses q_i from the first i. The terms of the true contexts cancel, which leaves

    ΔL = (2ck / n) Σ_i Σ_v (q_i(v) - q_n(v)) ψ(w_i, v).

`losses[w, v]`, written ℓ(w, v), is -2ck ψ(w, v): the loss of token w if every noise word is v.
The moments assume n words drawn independently from μ (`probabilities`). H = Σ 1/i and G = Σ 1/i²,
for i up to n, and α is `exponent`.
"""

import numpy as np
from numba import njit


def compute_noise_losses(inputs, outputs, window, negative):
    return 2 * window * negative * np.logaddexp(0, inputs.astype(float) @ outputs.T)


@njit
def compute_loss_gap(text, losses, exponent):
    counts = np.zeros(len(losses))
    weights = np.zeros(len(losses))
    total_weight = incremental_loss = batch_loss = 0.0
    for word in text:
        counts[word] += 1
        weight = counts[word] ** exponent
        total_weight += weight - weights[word]
        weights[word] = weight
        incremental_loss += losses[word] @ weights / total_weight
    for word in np.flatnonzero(counts):
        batch_loss += counts[word] * (losses[word] @ weights) / total_weight
    return (batch_loss - incremental_loss) / len(text)


def compute_exact_moments(probabilities, losses, n):
    """Return E[ΔL] and E[ΔL²] for α = 1.

    Here q_i is a mean over the first i tokens, so nΔL = Σ_ij a_ij ℓ(w_i, w_j) with
    a_ij = 1/n - [j ≤ i]/i. Split ℓ(w, v) = r(w) + s(v) + e(w, v), where s has mean 0, and so has e
    in each argument. Each row of a sums to 0, which removes r. With b_j = Σ_i a_ij and
    d(w) = e(w, w),

        nΔL = Σ_j (b_j s(w_j) + a_jj d(w_j)) + Σ_{i≠j} a_ij e(w_i, w_j).

    Only d has a nonzero mean, and Σ a_jj = 1 - H. The only correlated terms are e(w_i, w_j) and
    e(w_j, w_i), so the variance needs only these sums:

        Σ b_j² = n - H            Σ b_j a_jj = (H² + G)/2 - H      Σ a_jj² = G - (2H - 1)/n
        Σ_ij a_ij² = H - 1        Σ_ij a_ij a_ji = G - 1
    """
    reciprocals = 1 / np.arange(1, n + 1)
    h = reciprocals.sum()
    g = reciprocals @ reciprocals
    centered = losses - (losses @ probabilities)[:, None]
    s = probabilities @ centered
    e = centered - s
    d = e.diagonal()
    diagonal_squares = g - (2 * h - 1) / n
    mean = (1 - h) * (probabilities @ d)
    variance = (
        (n - h) * (probabilities @ s**2)
        + (h**2 + g - 2 * h) * (probabilities @ (s * d))
        + diagonal_squares * (probabilities @ (d - probabilities @ d) ** 2)
        + (h - 1 - diagonal_squares) * (probabilities @ e**2 @ probabilities)
        + (g - 1 - diagonal_squares) * (probabilities @ (e * e.T) @ probabilities)
    )
    return mean / n, (variance + mean**2) / n**2


def compute_leading_moments(probabilities, losses, exponent, n):
    """Return the leading terms of E[ΔL] and E[ΔL²] for any α, valid once all counts are large.

    Let q ∝ μ^α, and let φ(v) be Σ_w μ_w ℓ(w, v) minus its mean under q. After i tokens the counts
    are iμ_v(1 + x_v), where Cov(x_u, x_v) = (δ_uv/μ_v - 1)/i. Expand q_i ∝ q(1 + x)^α to second
    order in x. The expected loss of token i then exceeds its loss under q by K/i, with

        K = α Σ_w q_w (ℓ(w, w) - Σ_v q_v ℓ(w, v))        because the counts include token i
          + Σ_v (q_v/μ_v) φ(v) (α(α - 1)/2 - α² q_v)     because q_i is not linear in the counts.

    In the batch loss every token's excess is K/n, so E[ΔL] ≈ K(1 - H)/n. The early tokens, where
    the expansion fails, add an error of order 1/n, which is smaller only by a factor of log n.

    The variance is that of `compute_linear_term`, whose weights have Σ b_j² = n - H ≈ n.
    """
    q, phi = _compute_noise_and_excess_loss(probabilities, losses, exponent)
    self_count_term = exponent * q @ (losses.diagonal() - losses @ q)
    curvature_term = (q / probabilities * phi) @ (exponent * (exponent - 1) / 2 - exponent**2 * q)
    harmonic_number = (1 / np.arange(1, n + 1)).sum()
    variance = probabilities @ compute_influences(probabilities, losses, exponent) ** 2 / n
    return (self_count_term + curvature_term) * (1 - harmonic_number) / n, variance


def compute_influences(probabilities, losses, exponent):
    """Return α(q_v/μ_v)φ(v). Its mean over the counted tokens is the first-order excess loss."""
    q, phi = _compute_noise_and_excess_loss(probabilities, losses, exponent)
    return exponent * q / probabilities * phi


def compute_linear_term(influences):
    """Return the first-order term of ΔL for each text, given a row of its tokens' influences.

    Token j has weight b_j = 1 - Σ_{i≥j} 1/i. The weights sum to 0, so this term has mean 0 whenever
    all positions have the same distribution, whether or not they are independent.
    """
    n = influences.shape[-1]
    return influences @ (1 - np.cumsum(1 / np.arange(n, 0, -1))[::-1]) / n


def _compute_noise_and_excess_loss(probabilities, losses, exponent):
    """Return q and φ, as defined in `compute_leading_moments`."""
    noise = probabilities**exponent / (probabilities**exponent).sum()
    mean_losses = probabilities @ losses
    return noise, mean_losses - noise @ mean_losses
