"""The `ModelComponent` protocol."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from growvec.vocabulary.admission import VocabularyDelta


class ModelComponent(Protocol):
    """A saved part of a model that depends on the vocabulary. See `ModelState.components`.

    A component is constructed from the arrays that `get_arrays` returned, whose keys are declared
    in `storage/schema.py`. In a subclass, the other methods do nothing by default.
    """

    def get_arrays(self) -> dict[str, NDArray[Any]]: ...

    def apply_delta(self, delta: VocabularyDelta) -> None:
        """Apply a change of the vocabulary. The added words already have initial vectors."""
        return

    def apply_decay(self, factor: float, rng: np.random.Generator) -> None:
        """Multiply the weight of all text so far by `factor`."""
        return

    def remove_rows(self, keep_mask: NDArray[np.bool_]) -> None:
        """Keep the vocabulary rows that `keep_mask` selects, and renumber them consecutively."""
        return
