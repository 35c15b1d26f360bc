"""Rebuild a Huffman tree, preserving as many paths as possible (Peng et al., 2017).

Huffman's algorithm determines only the depth of each word. All trees with those depths have the
same cost, so this one is built from the root down, and a word of unchanged depth keeps its slot.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from growvec.kernels.sampling import NO_PARENT, NO_TARGET
from growvec.objectives.huffman import compute_code_lengths
from growvec.vocabulary.hash_table import Integers

Paths = NDArray[np.int32]
"""For each word, its branches (2 · node + label) from the root down, padded with NO_TARGET."""

_NONE = -1
_CODE_BITS = 62


class RebuiltTree(NamedTuple):
    parents: NDArray[np.int32]
    source_nodes: Integers
    """For each node, the old node whose vector it inherits, or -1 (eq. 4)."""
    recoded_words: Integers
    """The old words whose codes changed. The paths below are theirs, with the new nodes' rows."""
    entered_paths: Paths
    """The new path, from the node where it diverges from the old one (eq. 7)."""
    exited_paths: Paths
    """The inherited nodes of the old path, from that same node on (eq. 8)."""

    @property
    def affected_nodes(self) -> Integers:
        """The nodes that start from zero or that either equation updates."""
        branches = np.concatenate([self.entered_paths, self.exited_paths], axis=None)
        new_nodes = np.flatnonzero(self.source_nodes == _NONE)
        return np.union1d(branches[branches != NO_TARGET] >> 1, new_nodes)


def rebuild_tree(
    old_parents: NDArray[np.int32], counts: Integers, added_rows: Integers
) -> RebuiltTree:
    """Build a tree for `counts`. Any of `added_rows` in the old tree belonged to evicted words."""
    old_paths = compute_paths(old_parents, len(counts))
    old_paths[added_rows] = NO_TARGET
    is_old = np.isin(np.arange(len(counts)), added_rows, invert=True)
    old_depths = np.where(is_old, np.count_nonzero(old_paths != NO_TARGET, axis=1), len(counts))
    order = np.lexsort((-old_depths, counts))  # Among equal counts, the deepest words stay deepest.
    depths = np.empty_like(counts)
    depths[order] = compute_code_lengths(counts[order])
    parents, matching_nodes = _build_levels(old_parents, old_paths, depths, depths == old_depths)
    return _compare_trees(old_paths, parents, matching_nodes, is_old)


def compute_paths(parents: NDArray[np.int32], word_count: int) -> Paths:
    """Return all paths. The last column, and any row beyond the tree's words, is only padding."""
    ancestors = [parents[::2]]
    padded_parents = np.append(parents, NO_PARENT)
    while (ancestors[-1] != NO_PARENT).any():
        ancestors.append(padded_parents[ancestors[-1] | 1])
    branches = np.stack(ancestors, axis=1)
    paths = np.full((word_count, len(ancestors)), NO_TARGET, np.int32)
    lengths = np.count_nonzero(branches != NO_TARGET, axis=1, keepdims=True)
    reversed_columns = (lengths - 1 - np.arange(len(ancestors))).clip(-1)
    paths[: len(branches)] = np.take_along_axis(branches, reversed_columns, axis=1)
    return paths


def _compare_trees(
    old: Paths, parents: NDArray[np.int32], matching_nodes: Integers, is_old: NDArray[np.bool_]
) -> RebuiltTree:
    """`matching_nodes` has, for each new node, the old node with the same code prefix, or -1."""
    new = compute_paths(parents, len(old))
    width = max(old.shape[1], new.shape[1])
    old, new = _pad_paths(old, width), _pad_paths(new, width)
    is_different = (_get_labels(old) != _get_labels(new)) & is_old[:, None]
    words = np.flatnonzero(is_different.any(axis=1))
    is_changed = np.logical_or.accumulate(is_different, axis=1)
    is_shared = (new != NO_TARGET) & (old != NO_TARGET)
    is_shared[:, 1:] &= ~is_changed[:, :-1]  # The node where the paths diverge is still shared.
    shared_nodes = new[is_shared] >> 1
    source_nodes = np.full(len(matching_nodes), _NONE)
    source_nodes[shared_nodes] = matching_nodes[shared_nodes]

    old_to_new_nodes = np.full(int(old.max(initial=0)) // 2 + 2, _NONE, np.int32)
    old_to_new_nodes[source_nodes[source_nodes != _NONE]] = np.flatnonzero(source_nodes != _NONE)
    nodes = old_to_new_nodes[old[words] >> 1]
    entered = np.where(is_changed[words], new[words], NO_TARGET)
    exited = np.where(is_changed[words] & (nodes != _NONE), 2 * nodes | old[words] & 1, NO_TARGET)
    return RebuiltTree(parents, source_nodes, words, entered, exited)


def _pad_paths(paths: Paths, width: int) -> Paths:
    return np.pad(paths, ((0, 0), (0, width - paths.shape[1])), constant_values=NO_TARGET)


def _get_labels(paths: Paths) -> Paths:
    return np.where(paths == NO_TARGET, NO_TARGET, paths & 1)


def _build_levels(
    old_parents: NDArray[np.int32], old_paths: Paths, depths: Integers, is_stable: NDArray[np.bool_]
) -> tuple[NDArray[np.int32], Integers]:
    """Return the new tree's parents and matching old nodes, built one level at a time.

    Each slot of a level gets a word or a node. A word whose depth has changed needs a slot, and
    takes one whose old subtree has the fewest stable words, which are those of unchanged depth.
    """
    non_root = np.flatnonzero(old_parents != NO_PARENT)
    children = np.full(len(old_parents) + 2, _NONE)
    children[old_parents[non_root]] = non_root
    stable_counts = np.bincount(old_paths[is_stable].ravel() + 1, minlength=len(children) + 1)[1:]
    bits = _get_labels(old_paths[:, :_CODE_BITS]).clip(0)
    old_codes = bits @ (1 << (_CODE_BITS - 1 - np.arange(bits.shape[1])))

    parents = np.empty(2 * len(depths) - 1, np.int32)
    matching_nodes = np.empty(len(depths) - 1, np.int64)
    node_count = 0
    # For each slot of the level: its parent branch, the old vertex there, and its code.
    branches = np.array([NO_PARENT])
    old_vertices = np.array([old_parents.argmin()])
    slot_codes = np.array([0])
    for depth in range(depths.max() + 1):
        was_node = (old_vertices != _NONE) & (old_vertices & 1 == 1)
        slot_words = np.where((old_vertices != _NONE) & ~was_node, old_vertices >> 1, _NONE)
        slot_words[~is_stable[slot_words]] = _NONE
        moved_words = np.setdiff1d(np.flatnonzero(depths == depth), slot_words)
        costs = np.where(was_node, stable_counts[old_vertices - 1] + stable_counts[old_vertices], 0)
        _assign_leaf_slots(moved_words, old_codes, slot_words, slot_codes, costs, depth)

        is_node = slot_words == _NONE
        rows = node_count + np.arange(np.count_nonzero(is_node))
        node_count += len(rows)
        parents[2 * slot_words[~is_node]] = branches[~is_node]
        parents[2 * rows + 1] = branches[is_node]
        matching_nodes[rows] = np.where(was_node, old_vertices >> 1, _NONE)[is_node]
        branches = (2 * rows[:, None] + [0, 1]).ravel()
        old_vertices = children[np.add.outer(2 * matching_nodes[rows], [0, 1]).ravel()]
        slot_codes = (slot_codes[is_node, None] + [0, (1 << _CODE_BITS) >> (depth + 1)]).ravel()
    return parents, matching_nodes


def _assign_leaf_slots(
    words: Integers,
    old_codes: Integers,
    slot_words: Integers,
    slot_codes: Integers,
    costs: Integers,
    depth: int,
) -> None:
    """Assign `words` to the cheapest free slots, preserving the longest prefix of each old code."""
    if not len(words):
        return
    max_cost = np.sort(costs[slot_words == _NONE])[len(words) - 1]
    for is_allowed in (costs < max_cost, costs == max_cost):
        for prefix_length in range(min(depth, _CODE_BITS), -1, -1):
            slots = np.flatnonzero(is_allowed & (slot_words == _NONE))
            if not (len(words) and len(slots)):
                break
            shift = _CODE_BITS - prefix_length
            indices, matches = _match_keys(old_codes[words] >> shift, slot_codes[slots] >> shift)
            slot_words[slots[matches]] = words[indices]
            words = np.delete(words, indices)


def _match_keys(keys: Integers, sorted_keys: Integers) -> tuple[Integers, Integers]:
    """Return the indices, into each array, of a maximum one-to-one matching of equal keys."""
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    duplicate_ranks = np.arange(len(keys)) - np.searchsorted(keys, keys)
    matches = np.searchsorted(sorted_keys, keys) + duplicate_ranks
    is_matched = matches < np.searchsorted(sorted_keys, keys, side="right")
    return order[is_matched], matches[is_matched]
