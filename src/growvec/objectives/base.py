"""The interface of an objective. It changes only its own structure, never the weights."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from growvec.corpus.store import EncodedCorpus
from growvec.kernels.sampling import ReservoirTable, Targets
from growvec.kernels.tree import TreeArrays
from growvec.objectives.tree_rebuild import RebuiltTree
from growvec.settings import TreePolicy
from growvec.vocabulary.admission import VocabularyDelta
from growvec.vocabulary.hash_table import Integers

PositionGetter = Callable[[], NDArray[np.float64]]


class GraftedTree(NamedTuple):
    links: TreeArrays
    edited_nodes: Integers


class OutputRowChanges(NamedTuple):
    """What the caller must do to the output weights after the objective has changed."""

    reset_rows: Integers = np.empty(0, np.int64)
    source_rows: Integers | None = None
    """If set, new row i is old row `source_rows[i]`, or zero where that is -1."""
    grafted: GraftedTree | None = None
    """If set, its edited nodes need retraining from the replay buffer."""
    rebuilt: RebuiltTree | None = None
    """If set, its changed paths need retraining from the old corpus."""
    changed_code_count: int = 0
    affected_node_count: int = 0


class Objective(Protocol):
    """In every method, `counts` is the vocabulary's counts after the change."""

    reservoir: ReservoirTable | None
    """The table to which online counts add weight, if the objective has one."""

    def get_arrays(self) -> dict[str, NDArray[Any]]: ...

    def get_targets(self) -> Targets: ...

    def initialize_structure(
        self, counts: Integers, get_word_positions: PositionGetter, rng: Generator
    ) -> None:
        """Build the structure without a corpus. Similar words have nearby positions on a line."""

    def update_structure(
        self,
        counts: Integers,
        delta: VocabularyDelta,
        corpus: EncodedCorpus,
        rng: Generator,
        *,
        policy: TreePolicy = "graft",
        thread_count: int = 1,
        initial_counts: Integers | None = None,
    ) -> OutputRowChanges:
        """Apply `delta`. With `initial_counts`, the caller adds the difference to `reservoir`."""

    def set_counts(self, counts: Integers, rng: Generator) -> None:
        """Replace the counts of the existing words, as after decay."""

    def remove_rows(
        self, keep_mask: NDArray[np.bool_], counts: Integers, rng: Generator
    ) -> OutputRowChanges: ...

    def compute_report_fields(self, counts: Integers, changes: OutputRowChanges) -> dict[str, Any]:
        """Return the objective's fields of `Report`. This may refresh a saved, cached value."""
