"""The events that a running update reports to its caller."""

from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol


class Progress(NamedTuple):
    """The argument of a `progress` callback."""

    stage: Literal["reading", "repairing", "fitting", "training"]
    tokens: int
    """Tokens processed in this stage. Training counts every epoch."""
    total: int | None
    """The final value of `tokens`, or None while reading."""


class Epoch(NamedTuple):
    """The second argument of a function in `callbacks`."""

    number: int
    """Starts at 1."""
    total_loss: float
    predictions: int

    @property
    def loss(self) -> float | None:
        return self.total_loss / self.predictions if self.predictions else None


ProgressCallback = Callable[[Progress], object]


def ignore_progress(progress: Progress) -> None:
    """Do nothing. This is the default `ProgressCallback`."""


class TrainingCallback(Protocol):
    """Called while no job is running. It may read and save the model, but not modify it."""

    def on_training_begin(self) -> None: ...

    def on_epoch_end(self, epoch: Epoch) -> None: ...
