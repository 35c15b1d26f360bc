"""The tuned constants that change the trained vectors, and the pure functions that use them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from growvec.settings import Settings

DRIFT_HORIZON_TOKENS = 200_000
"""Over fewer tokens, ordinary topic variation would be measured as drift."""
MIN_DRIFT_DISTANCE = 0.06
MAX_DRIFT_DISTANCE = 0.11
"""Total variation distances. More Wikipedia measures 0.02-0.06 against Wikipedia; biomedicine,
software proposals and political speeches measure about 0.2."""


@dataclass(frozen=True)
class Hyperparameters:
    """The constants of an update, for one architecture and objective.

    The first two were tuned to bring the held-out loss of both old and new text nearest to
    retraining's. The shrink exponents were tuned to bring a model that grew in many updates
    nearest to the scores of a single run.
    """

    replay_rate_scale: float
    """The fraction of the learning rate that replayed windows use."""
    min_converged_rate_scale: float
    """The fraction of their step that converged rows take on text from a new domain."""
    shrink_exponents: tuple[float, float, float] | None
    """For input vectors, output vectors and accumulators. With a tree, shrinking lowered scores."""
    context_mean_scale: float
    """The fraction of its contexts' mean that a new word starts with. Skip-gram's own steps would
    be slow to correct the entire mean."""
    min_replay_fraction: float = 0.25
    """The fraction of `replay_ratio` at zero drift. More would overfit the replay buffer."""
    shrink_drift_discount: float = 0.7
    """Text from a new domain restores less of what shrinking removes, so it shrinks less."""
    half_weight_frequency: float = 3e-5
    """The frequency at which a context word has half the weight of a rare one."""
    max_context_weight: float = 100.0
    """The total weight of a new word's contexts after which their mean hardly changes."""
    repair_window_factor: int = 32
    """A tree node with W tokens under it is repaired with this many times √W windows, up to W."""


@dataclass(frozen=True)
class PretrainedHyperparameters:
    """The constants for fine-tuning pretrained vectors, which are the same in every mode."""

    min_context_window: int = 10
    """Context statistics use at least this window, which is less noisy than a training window."""
    half_confidence_uses: int = 50
    """The number of uses at which the text gets half of its full adaptation weight."""
    min_adaptation_weight: float = 0.1
    """A vector with a lower weight is frozen, so an index of the vectors needs no update for it."""
    new_word_leeway: float = 0.03
    """The cosine distance that a new word may move from a projection that has full confidence."""
    max_context_weight: float = 1e5
    """The most context weight that one update sums for a word. float32 could not add far more."""
    max_regression_samples: int = 20_000
    full_weight_count: int = 1000
    full_weight_uses: int = 200
    """A regression sample has full weight from that count, and from this many uses in the text."""
    ridge_penalty: float = 1.0
    """In samples. With few, the projection falls back on the direction of the mean context."""
    context_direction_weight: float = 0.5
    full_confidence_fraction: float = 0.5
    """Confidence is 1 if pretrained words supply this fraction of the usual context weight."""
    target_element_rms: float = 0.3
    """The root mean square of the elements of vectors that the optimizers train well."""
    refit_growth_factor: float = 1.1
    """The projection is refitted when the text has grown by this factor, to amortize its cost."""


PRETRAINED = PretrainedHyperparameters()
_HYPERPARAMETERS_BY_SG_AND_HS = {
    (True, False): Hyperparameters(0.27, 0.018, (0.15, 0.4, 0.5), 0.3),
    (True, True): Hyperparameters(0.27, 0.04, None, 0.3),
    (False, False): Hyperparameters(0.35, 0.2, (0.4, 0.4, 1.0), 1),
    (False, True): Hyperparameters(0.5, 0.28, None, 1),
}


def get_hyperparameters(settings: Settings) -> Hyperparameters:
    return _HYPERPARAMETERS_BY_SG_AND_HS[settings.sg, settings.hs]


def compute_drift(total_variation_distance: float) -> float:
    """Map the distance between recent text and all text to a drift from 0 to 1."""
    bounds = (MIN_DRIFT_DISTANCE, MAX_DRIFT_DISTANCE)
    return float(np.interp(total_variation_distance, bounds, (0, 1)))


class ReplaySchedule(NamedTuple):
    ratio: float
    """Replayed windows for each new window."""
    rate_scale: float
    """The fraction of the learning rate that replayed windows use."""
    converged_rate_scale: float
    """The fraction of their step that converged rows take on the new text."""


def compute_replay_schedule(
    settings: Settings, drift: float, growth_ratio: float
) -> ReplaySchedule:
    """Balance old text against new text that is `growth_ratio` times as long.

    Retraining would weigh the two texts by their lengths. Replay at that ratio would cost as
    much as retraining, so the balance comes from slowing converged rows on the new text instead.
    Text without drift has the same optimum as the old and needs little replay, and text that is
    far longer than the old should dominate it.
    """
    hyperparameters = get_hyperparameters(settings)
    replay_fraction = max(drift, hyperparameters.min_replay_fraction)
    ratio = min((settings.replay_ratio or 0) * replay_fraction, 1 / growth_ratio)
    # E consecutive epochs repeat nearly one gradient g. AdaGrad sums E·g² for them, not (E·g)².
    # CBOW's vectors gain more from the longer step than they lose by the noise.
    zero_drift_scale = settings.epochs**-0.5 if settings.sg else 1.0
    scale = zero_drift_scale ** (1 - drift) * hyperparameters.min_converged_rate_scale**drift
    converged_rate_scale = min(max(scale, growth_ratio**2 / 2), 1.0)
    return ReplaySchedule(ratio, hyperparameters.replay_rate_scale, converged_rate_scale)
