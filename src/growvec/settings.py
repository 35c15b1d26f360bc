"""A model's options, validated once. The command line's options are generated from `Settings`."""

from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any, Literal, Self, get_args

from growvec.concurrency import count_usable_cpus
from growvec.errors import SettingsError
from growvec.tokens import Tokenizer

Optimizer = Literal["rowwise", "adagrad", "sgd"]
Noise = Literal["alias", "reservoir"]
TreePolicy = Literal["graft", "rebuild", "fixed"]
DEFAULT_LEEWAY = 0.2
"""The maximum cosine distance that updates move a pretrained vector."""

_INTEGER_RANGES = {
    "vector_size": (1, 1 << 13),
    "window": (1, 1 << 30),
    "min_count": (0, 1 << 62),
    "max_final_vocab": (1, 1 << 30),
    "half_life": (0, 1 << 62),
    "batch_size": (1, 1 << 62),
    "table_size": (1, 1 << 31),
    "negative": (0, 1 << 12),
    "epochs": (1, 1 << 30),
    "seed": (0, (1 << 64) - 1),
    "workers": (1, 1 << 12),
}
_FLOAT_RANGES = {
    "ns_exponent": (-10, 10),
    "sample": (0, 1e18),
    "replay_memory": (0, 1e6),
    "replay_ratio": (0, 100),
    "rate": (1e-30, 10),
    "alpha": (1e-30, 10),
    "min_alpha": (0, 10),
}
_BOOLEAN_FIELDS = ("sg", "hs", "cbow_mean", "shrink_windows")
_CHOICES = {
    "optimizer": get_args(Optimizer),
    "noise": get_args(Noise),
    "tokenizer": get_args(Tokenizer),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of `Word2Vec`. An invalid value or combination raises `SettingsError`."""

    vector_size: int = 100
    """Dimensions of a vector."""
    window: int = 5
    """The maximum distance between a context word and the center word."""
    shrink_windows: bool = True
    """Vary the effective window size from 1 to `window`, so that near words weigh more."""
    min_count: int = 5
    """A word enters the vocabulary once it has been seen this often, over all updates."""
    max_final_vocab: int | None = None
    """The maximum vocabulary size. Beyond it, the least frequent words are evicted."""
    half_life: int = 0
    """The weight of a text halves after this many more tokens; 0 disables decay."""
    sg: bool = True
    """Skip-gram, or else CBOW."""
    cbow_mean: bool = True
    """CBOW takes the mean of the context's vectors, or else their sum."""
    hs: bool = False
    """Hierarchical softmax instead of negative sampling."""
    negative: int | None = None
    """Negative samples for each prediction: 5 by default."""
    ns_exponent: float = 0.75
    """Negative samples are drawn in proportion to their count to this power."""
    noise: Noise | None = None
    """The table for negative sampling: alias by default, or reservoir if `batch_size` is set."""
    table_size: int = 10_000_000
    """Slots in the reservoir table."""
    sample: float = 1e-3
    """Words more frequent than about this are subsampled; 0 disables subsampling."""
    epochs: int = 5
    """Passes over the text, in updates too."""
    batch_size: int | None = None
    """Run an update's first epoch in corpus order, with counts this many tokens ahead of it."""
    optimizer: Optimizer | None = None
    """The optimizer: rowwise by default, or sgd if `alpha` is set."""
    rate: float | None = None
    """The learning rate of rowwise (0.15 by default; 0.2 for CBOW) or of adagrad (0.1)."""
    alpha: float | None = None
    """The learning rate at which sgd starts each update: 0.025 by default."""
    min_alpha: float | None = None
    """The learning rate at which sgd ends each update: 0.0001 by default."""
    replay_memory: float = 2.0
    """The capacity of the replay buffer, as a multiple of the weights' size; 0 disables it."""
    replay_ratio: float | None = None
    """Old windows replayed for each new one: 0.5 by default; 1 for CBOW without hs."""
    tokenizer: Tokenizer | None = None
    """How text is split: words if the first source is text, whitespace if token lists."""
    seed: int = 1
    """With one worker, the same seed gives a bit-identical model."""
    workers: int | None = None
    """Threads: by default, every core that this process may use, up to its CPU quota."""

    @classmethod
    def from_options(cls, options: dict[str, Any]) -> Self:
        names = [field.name for field in fields(cls)]
        for name in options.keys() - names:
            hint = "".join(f"; did you mean {n!r}?" for n in get_close_matches(name, names, 1))
            raise SettingsError(f"there is no option {name!r}{hint}")
        return cls(**options)

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                object.__setattr__(self, field.name, _validate_field(field.name, value))
        defaults = self._resolve_objective_defaults() | self._resolve_optimizer_defaults()
        for name, value in defaults.items():
            if getattr(self, name) is None:
                object.__setattr__(self, name, value)

    def _resolve_objective_defaults(self) -> dict[str, Any]:
        if self.hs and self.negative:
            raise SettingsError("hs replaces negative sampling: set hs or negative, not both")
        if not self.hs and self.negative == 0:
            raise SettingsError(
                "negative=0 leaves nothing to train; for hierarchical softmax, set hs"
            )
        if self.hs:
            if self.noise:
                raise SettingsError("hs draws no negative samples: set hs or noise, not both")
            return {"negative": 0, "replay_ratio": 0.5}
        noise = self.noise or ("reservoir" if self.batch_size else "alias")
        if noise == "alias" and self.batch_size:
            raise SettingsError(
                f"batch_size={self.batch_size} needs noise=reservoir, got noise={noise}"
            )
        if noise == "reservoir" and not 0 <= self.ns_exponent <= 1:
            raise SettingsError(
                "noise=reservoir, and so batch_size, needs ns_exponent from 0 to 1, "
                f"got {self.ns_exponent}"
            )
        # CBOW needs more replay to compensate for the collocations that the privacy filter drops.
        return {"negative": 5, "noise": noise, "replay_ratio": 0.5 if self.sg else 1.0}

    def _resolve_optimizer_defaults(self) -> dict[str, Any]:
        optimizer = self.optimizer or ("rowwise" if self.alpha is None else "sgd")
        if optimizer != "sgd":
            if self.alpha is not None or self.min_alpha is not None:
                raise SettingsError(
                    f"alpha and min_alpha apply only to optimizer sgd; {optimizer} takes rate"
                )
            rate = 0.1 if optimizer == "adagrad" else 0.15 if self.sg else 0.2
            return {"optimizer": optimizer, "rate": rate}
        if self.rate is not None:
            raise SettingsError(
                "rate applies only to optimizers rowwise and adagrad; sgd takes alpha"
            )
        alpha = self.alpha or 0.025
        if self.min_alpha is not None and self.min_alpha > alpha:
            raise SettingsError(f"min_alpha ({self.min_alpha}) is above alpha ({alpha})")
        return {"optimizer": optimizer, "alpha": alpha, "min_alpha": min(alpha, 0.0001)}

    def apply_overrides(self, **options: Any) -> Self:
        """Return a copy with those `options` that are not None."""
        overrides = {name: value for name, value in options.items() if value is not None}
        return replace(self, **overrides) if overrides else self

    @property
    def mode(self) -> str:
        objective = "hierarchical softmax" if self.hs else "negative sampling"
        return f"{'skip-gram' if self.sg else 'CBOW'}, {objective}"

    @property
    def thread_count(self) -> int:
        return self.workers or count_usable_cpus()


def _validate_field(name: str, value: Any) -> Any:
    """Return `value` as a built-in type, which JSON can serialize."""
    if name in _BOOLEAN_FIELDS:
        if value not in (False, True):
            raise SettingsError(f"{name} must be True or False, not {value!r}")
        return bool(value)
    if name in _CHOICES:
        if value not in _CHOICES[name]:
            raise SettingsError(f"{name} must be one of {', '.join(_CHOICES[name])}, not {value!r}")
        return value
    is_integer = name in _INTEGER_RANGES
    minimum, maximum = _INTEGER_RANGES[name] if is_integer else _FLOAT_RANGES[name]
    is_number = isinstance(value, Integral if is_integer else Real) and not isinstance(value, bool)
    if not is_number or not minimum <= value <= maximum:
        kind = "an integer" if is_integer else "a number"
        raise SettingsError(f"{name} must be {kind} from {minimum} to {maximum}, not {value!r}")
    return int(value) if is_integer else float(value)
