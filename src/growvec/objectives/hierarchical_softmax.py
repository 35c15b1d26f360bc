"""Hierarchical softmax, and the policies that update its tree.

Word w is vertex 2w, the node with output row n is vertex 2n + 1, and its branches are 2n + label.

- `graft` inserts new words and rotates subtrees. A node keeps its output row and its labels.
- `rebuild` replaces the tree by the method of Peng, Li, Song and Liu (2017).
- `fixed` leaves the structure unchanged, as their T-Reserved baseline does.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from growvec.arrays import GrowableArray, allocate_aligned, round_up
from growvec.corpus.store import EncodedCorpus
from growvec.kernels import tree
from growvec.kernels.sampling import NO_PARENT, PATH_CODES, Targets
from growvec.objectives import huffman
from growvec.objectives.base import GraftedTree, Objective, OutputRowChanges, PositionGetter
from growvec.objectives.tree_rebuild import rebuild_tree
from growvec.settings import TreePolicy
from growvec.storage.schema import Arrays
from growvec.vocabulary.admission import VocabularyDelta
from growvec.vocabulary.hash_table import Integers

_REFRESH_WORDS_PER_TOKEN = 2
"""The Huffman code length is recomputed after one new token per this many words."""
_MAX_CODE_LENGTH_RATIO = 1.02
_LOOSE_TOLERANCE, _STRICT_TOLERANCE = 2.0, 1.1
"""A rotation invalidates two nodes' weights. So only large imbalances are corrected until the mean
code length exceeds Huffman's by `_MAX_CODE_LENGTH_RATIO`."""


class HierarchicalSoftmax(Objective):
    reservoir = None

    def __init__(self, arrays: Arrays | None = None) -> None:
        self._header = np.zeros(len(tree.HEADER_FIELDS), np.int64)
        self._paths = np.empty((0, 0), np.int32)
        self._paths_version = 0
        if arrays:
            self.set_tree(arrays["tree_parents"], arrays["counts"])
            self._huffman_cache = np.array(arrays["tree_huffman"])
        else:
            self.set_tree(np.empty(0, np.int32), np.empty(0, np.int64))

    @property
    def word_count(self) -> int:
        return len(self.links.parents) // 2

    @property
    def parents(self) -> NDArray[np.int32]:
        return self.links.parents[:-1]  # There is one node fewer than words.

    def get_arrays(self) -> dict[str, NDArray[Any]]:
        return {"tree_parents": self.parents, "tree_huffman": self._huffman_cache}

    def get_targets(self) -> Targets:
        return Targets(
            self._get_root_statistic(tree.HEIGHT),
            parents=self.links.parents,
            paths=self._paths,
            version=self._paths_version,
        )

    def set_tree(self, parents: NDArray[np.int32], counts: Integers) -> None:
        indices = np.empty(0, np.int32)
        statistics = np.empty((0, len(tree.STATISTICS_COLUMNS)), np.int64)
        self._columns = [GrowableArray(rows) for rows in (indices, indices, statistics, indices)]
        self._resize_tree(len(counts))
        self._huffman_cache = np.zeros(2)
        """The total count when the mean Huffman code length was last computed, and that length."""
        self._reset_edits()
        if len(counts):
            non_root = np.flatnonzero(parents != NO_PARENT)
            self.parents[:] = parents
            self.links.children[parents[non_root]] = non_root
            self._header[tree.ROOT] = np.argmin(parents)
            self.links.subtree_statistics[::2, tree.WEIGHT] = counts
            self.links.subtree_statistics[::2, tree.LEAF_COUNT] = 1
            if len(counts) > 1:
                tree.compute_subtree_statistics(self.links, np.empty(len(counts) - 1, np.int32))
            self._invalidate_paths()

    def initialize_structure(
        self, counts: Integers, get_word_positions: PositionGetter, rng: Generator
    ) -> None:
        self.set_tree(huffman.build_tree_by_position(get_word_positions(), counts), counts)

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
        self._reset_edits()
        if delta.is_first_update:
            if len(counts):
                self._build_initial_tree(counts, corpus, thread_count)
            return OutputRowChanges()
        if policy == "rebuild":
            return self._rebuild_tree(counts, delta)
        tree.update_leaf_weights(self.links, counts, delta.updated_rows)
        return self._graft_words(counts, delta) if policy == "graft" else OutputRowChanges()

    def _build_initial_tree(
        self, counts: Integers, corpus: EncodedCorpus, thread_count: int
    ) -> None:
        bursts = corpus.map_shards(
            partial(huffman.find_corpus_bursts, word_count=len(counts), thread_count=thread_count)
        )
        self.set_tree(huffman.build_huffman_tree(counts, bursts), counts)

    def _rebuild_tree(self, counts: Integers, delta: VocabularyDelta) -> OutputRowChanges:
        rebuilt = rebuild_tree(self.parents, counts, delta.added_rows)
        self.set_tree(rebuilt.parents, counts)
        return OutputRowChanges(
            source_rows=np.append(rebuilt.source_nodes, len(counts) - 1),  # The last is unused.
            rebuilt=rebuilt,
            changed_code_count=len(rebuilt.recoded_words),
            affected_node_count=len(rebuilt.affected_nodes),
        )

    def _graft_words(self, counts: Integers, delta: VocabularyDelta) -> OutputRowChanges:
        """Insert the new words, then rebalance around them and around the updated words."""
        self._resize_tree(len(counts))
        new_nodes = np.empty_like(delta.added_rows)
        tree.insert_leaves(
            self.links, counts, delta.added_rows, delta.previous_word_count, new_nodes
        )

        length, huffman_length = self.compute_code_lengths(counts)
        is_unbalanced = length > _MAX_CODE_LENGTH_RATIO * huffman_length
        tolerance = _STRICT_TOLERANCE if is_unbalanced else _LOOSE_TOLERANCE
        vertices = np.concatenate([2 * delta.updated_rows, self._get_edited_vertices()])
        tree.rebalance_tree(self.links, vertices, tolerance)

        edited_vertices = self._get_edited_vertices()
        if len(edited_vertices):
            self._invalidate_paths()
        edited_nodes = edited_vertices.compress(edited_vertices & 1) >> 1
        return OutputRowChanges(
            reset_rows=new_nodes,
            grafted=GraftedTree(self.links, edited_nodes),
            changed_code_count=tree.count_recoded_words(self.links) - len(delta.added_rows),
            affected_node_count=len(edited_nodes),
        )

    def set_counts(self, counts: Integers, rng: Generator) -> None:
        tree.update_leaf_weights(self.links, counts, np.arange(len(counts)))

    def remove_rows(
        self, keep_mask: NDArray[np.bool_], counts: Integers, rng: Generator
    ) -> OutputRowChanges:
        if not keep_mask.any():
            self.set_tree(self.parents[:0], counts)
            return OutputRowChanges(source_rows=np.empty(0, np.int64))
        removed_words = np.flatnonzero(~keep_mask)
        freed_nodes = np.empty_like(removed_words)
        tree.prune_leaves(self.links, removed_words, freed_nodes)
        node_mask = np.ones(len(keep_mask) - 1, bool)
        node_mask[freed_nodes] = False
        parents = np.empty(2 * len(counts) - 1, np.int32)
        parents[::2] = self.parents[::2][keep_mask]
        parents[1::2] = self.parents[1::2][node_mask]
        new_rows = np.cumsum(node_mask) - 1
        non_root = parents != NO_PARENT
        parents[non_root] = 2 * new_rows[parents[non_root] >> 1] | parents[non_root] & 1
        self.set_tree(parents, counts)
        return OutputRowChanges(source_rows=np.append(np.flatnonzero(node_mask), -1))

    def compute_report_fields(self, counts: Integers, changes: OutputRowChanges) -> dict[str, Any]:
        if not self.word_count:
            return {}
        length, huffman_length = self.compute_code_lengths(counts)
        return {
            "changed_codes": changes.changed_code_count,
            "affected_nodes": changes.affected_node_count,
            "code_length": length,
            "huffman_length": huffman_length,
        }

    def compute_code_lengths(self, counts: Integers) -> tuple[float, float]:
        """Return the mean code length per token, in this tree and in a Huffman tree."""
        total = self._get_root_statistic(tree.WEIGHT)
        cached_total = self._huffman_cache[0]
        is_stale = abs(total - cached_total) * _REFRESH_WORDS_PER_TOKEN >= self.word_count
        if is_stale or not cached_total:
            sorted_counts = np.sort(counts)
            lengths = huffman.compute_code_lengths(sorted_counts).astype(float)
            self._huffman_cache[:] = total, sorted_counts @ lengths / total
        return self._get_root_statistic(tree.PATH_COST) / total, float(self._huffman_cache[1])

    def _resize_tree(self, word_count: int) -> None:
        for column in self._columns:
            column.resize(2 * word_count)
        parents, children, statistics, edited_vertices = (column.rows for column in self._columns)
        self.links = tree.TreeArrays(parents, children, statistics, edited_vertices, self._header)

    def _reset_edits(self) -> None:
        self._header[tree.VERSION] += 1
        self._header[tree.EDIT_COUNT] = 0

    def _get_edited_vertices(self) -> Integers:
        return self.links.edited_vertices[: self._header[tree.EDIT_COUNT]].astype(np.int64)

    def _get_root_statistic(self, column: int) -> int:
        root = self._header[tree.ROOT]
        return int(self.links.subtree_statistics[root, column]) if self.word_count else 0

    def _invalidate_paths(self) -> None:
        """Make the kernel recompute each word's cached path on its next use."""
        self._paths_version += 1
        width = PATH_CODES + self._get_root_statistic(tree.HEIGHT)
        if self.word_count > len(self._paths) or width > self._paths.shape[1]:
            self._paths = allocate_aligned(2 * self.word_count, round_up(width, 16), dtype=np.int32)
