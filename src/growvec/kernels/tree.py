"""The binary tree of hierarchical softmax: construction, statistics, insertion and rotation.

Word w is vertex 2w and inner node n is vertex 2n + 1. Node n has the branches 2n and 2n + 1, so
a branch is a target code (2 · row + label), and `branch | 1` is its parent vertex.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from growvec.kernels.jit import compile_inline, compile_kernel
from growvec.kernels.primitives import (
    as_unsigned,
    generate_random_bits,
    get_address,
    prefetch_for_write,
    sample_uniform,
)
from growvec.kernels.sampling import NO_PARENT
from growvec.kernels.windows import LINE_END

WEIGHT, PATH_COST, LEAF_COUNT, HEIGHT, EDIT_VERSION = STATISTICS_COLUMNS = range(5)
"""For a subtree: Σ count, Σ count · depth, the number of words, the longest path, and the latest
tree version in which its codes changed."""
ROOT, VERSION, EDIT_COUNT = HEADER_FIELDS = range(3)
DECAYED_COUNT, LAST_POSITION, PEAK_COUNT, PEAK_PASSAGE = range(4)

_ROTATION_MARGIN = 4
"""A weight difference of at most this many tokens is sampling noise, and causes no rotation."""
_PASSAGE_TOKENS = 1024
_PREFETCH_DISTANCE = 16


class TreeArrays(NamedTuple):
    parents: NDArray[np.int32]
    """The branch above each vertex."""
    children: NDArray[np.int32]
    """The vertex below each branch."""
    subtree_statistics: NDArray[np.int64]
    edited_vertices: NDArray[np.int32]
    """The first EDIT_COUNT elements are the vertices whose EDIT_VERSION is the current VERSION."""
    header: NDArray[np.int64]


@compile_inline
def _get_weight(tree: TreeArrays, vertex: int) -> int:
    return tree.subtree_statistics[vertex, WEIGHT]


@compile_inline
def _attach_child(tree: TreeArrays, vertex: int, branch: int) -> None:
    tree.parents[vertex] = branch
    if branch == NO_PARENT:
        tree.header[ROOT] = vertex
    else:
        tree.children[branch] = vertex


@compile_inline
def _is_edited(tree: TreeArrays, vertex: int) -> bool:
    return tree.subtree_statistics[vertex, EDIT_VERSION] == tree.header[VERSION]


@compile_inline
def _record_edit(tree: TreeArrays, vertex: int) -> None:
    if not _is_edited(tree, vertex):
        tree.subtree_statistics[vertex, EDIT_VERSION] = tree.header[VERSION]
        tree.edited_vertices[tree.header[EDIT_COUNT]] = vertex
        tree.header[EDIT_COUNT] += 1


@compile_inline
def _update_statistics(tree: TreeArrays, vertex: int) -> None:
    parent = tree.subtree_statistics[vertex]
    left = tree.subtree_statistics[tree.children[vertex - 1]]
    right = tree.subtree_statistics[tree.children[vertex]]
    parent[WEIGHT] = left[WEIGHT] + right[WEIGHT]
    parent[PATH_COST] = left[PATH_COST] + right[PATH_COST] + parent[WEIGHT]
    parent[LEAF_COUNT] = left[LEAF_COUNT] + right[LEAF_COUNT]
    parent[HEIGHT] = 1 + max(left[HEIGHT], right[HEIGHT])


@compile_inline
def _update_ancestors(tree: TreeArrays, vertex: int) -> None:
    while tree.parents[vertex] != NO_PARENT:
        vertex = tree.parents[vertex] | 1
        _update_statistics(tree, vertex)


@compile_inline
def _set_leaf_weight(tree: TreeArrays, word: int, count: int) -> None:
    tree.subtree_statistics[2 * word, WEIGHT] = count
    tree.subtree_statistics[2 * word, LEAF_COUNT] = 1
    _update_ancestors(tree, 2 * word)


@compile_kernel
def update_leaf_weights(
    tree: TreeArrays, counts: NDArray[np.int64], words: NDArray[np.int64]
) -> None:
    for word in words:
        _set_leaf_weight(tree, word, counts[word])


@compile_kernel
def compute_subtree_statistics(tree: TreeArrays, order: NDArray[np.int32]) -> None:
    """Derive the nodes' statistics from the leaves'. `order` receives the nodes breadth-first."""
    order[0] = tree.header[ROOT]
    queued_count = 1
    for i in range(len(order)):
        for branch in range(order[i] - 1, order[i] + 1):
            if tree.children[branch] & 1:
                order[queued_count] = tree.children[branch]
                queued_count += 1
    for i in range(len(order) - 1, -1, -1):
        _update_statistics(tree, order[i])


@compile_kernel
def count_recoded_words(tree: TreeArrays) -> int:
    """Count the words that are under an edited vertex."""
    word_count = 0
    for vertex in tree.edited_vertices[: tree.header[EDIT_COUNT]]:
        branch = tree.parents[vertex]
        while branch != NO_PARENT and not _is_edited(tree, branch | 1):
            branch = tree.parents[branch | 1]
        if branch == NO_PARENT:
            word_count += tree.subtree_statistics[vertex, LEAF_COUNT]
    return word_count


@compile_kernel
def sample_descendants(
    tree: TreeArrays,
    nodes: NDArray[np.int64],
    seed: int,
    words: NDArray[np.int32],
    codes: NDArray[np.int32],
) -> None:
    """Sample a word under each node by count, and write the node's branch toward it to `codes`."""
    for i, node in enumerate(nodes):
        vertex = 2 * node + 1
        u = np.float64(sample_uniform(generate_random_bits(seed, i)))
        rank = np.int64(u * _get_weight(tree, vertex))
        while vertex & 1:
            left_weight = _get_weight(tree, tree.children[vertex - 1])
            branch = vertex - (rank < left_weight)
            if vertex == 2 * node + 1:
                codes[i] = branch
            vertex = tree.children[branch]
            rank -= left_weight * (rank >= left_weight)
        words[i] = vertex >> 1


@compile_inline
def _find_insertion_point(tree: TreeArrays, count: Any) -> int:
    """Descend the lighter branches to find the cheapest sibling for a new word.

    As the sibling of a vertex of weight W at depth d, the word has depth d + 1 and everything under
    the vertex moves down one level, which lengthens the corpus's code by W + count · (d + 1). W at
    least halves with each level, so the best sibling weighs about as much as the word. The new
    node's zero vector, which splits their probability evenly, is then a good initial value.
    """
    best_vertex = vertex = tree.header[ROOT]
    min_cost = _get_weight(tree, vertex)
    depth = 0
    while vertex & 1:
        left, right = tree.children[vertex - 1], tree.children[vertex]
        vertex = left if _get_weight(tree, left) < _get_weight(tree, right) else right
        depth += 1
        cost = _get_weight(tree, vertex) + count * depth
        if cost < min_cost:
            best_vertex, min_cost = vertex, cost
    return best_vertex


@compile_inline
def _detach_leaf(tree: TreeArrays, word: int) -> int:
    """Replace the parent node of `word` with the word's sibling. Return the freed node."""
    branch = tree.parents[2 * word]
    sibling = tree.children[branch ^ 1]
    _attach_child(tree, sibling, tree.parents[branch | 1])
    _update_ancestors(tree, sibling)
    _record_edit(tree, sibling)
    return branch >> 1


@compile_kernel
def prune_leaves(tree: TreeArrays, words: NDArray[np.int64], nodes: NDArray[np.int64]) -> None:
    """Remove `words`, and write the freed nodes to `nodes`. At least one word must remain."""
    for i, word in enumerate(words):
        nodes[i] = _detach_leaf(tree, word)


@compile_kernel
def insert_leaves(
    tree: TreeArrays,
    counts: NDArray[np.int64],
    words: NDArray[np.int64],
    first_unused_row: int,
    nodes: NDArray[np.int64],
) -> None:
    """Insert `words` and write their parents to `nodes`. A reused row loses its old leaf first."""
    for i, word in enumerate(words):
        nodes[i] = word - 1
        if tree.header[ROOT] != 2 * word:
            node = nodes[i] = _detach_leaf(tree, word) if word < first_unused_row else word - 1
            sibling = _find_insertion_point(tree, counts[word])
            _attach_child(tree, 2 * node + 1, tree.parents[sibling])
            _attach_child(tree, sibling, 2 * node)
            _attach_child(tree, 2 * word, 2 * node + 1)
            _record_edit(tree, 2 * node + 1)
        _record_edit(tree, 2 * word)
        _set_leaf_weight(tree, word, counts[word])


@compile_inline
def _rotate_subtree(tree: TreeArrays, top: int, tolerance: float) -> bool:
    """Promote a grandchild that outweighs its uncle, which shortens the code by the difference.

            top                 middle
           /   \\               /      \\
       middle   uncle   →   heavy     top
       /    \\                        /   \\
    heavy   light                light   uncle

    Each node keeps its row, and its labels approximately keep their meaning.
    """
    for branch in (top - 1, top):
        middle, uncle = tree.children[branch], tree.children[branch ^ 1]
        if middle & 1:
            left, right = tree.children[middle - 1], tree.children[middle]
            light_branch = middle - (_get_weight(tree, left) < _get_weight(tree, right))
            heavy = tree.children[light_branch ^ 1]
            if _get_weight(tree, heavy) > tolerance * _get_weight(tree, uncle) + _ROTATION_MARGIN:
                _attach_child(tree, middle, tree.parents[top])
                _attach_child(tree, tree.children[light_branch], branch)
                _attach_child(tree, top, light_branch)
                _record_edit(tree, top)
                _record_edit(tree, middle)
                return True
    return False


@compile_kernel
def rebalance_tree(tree: TreeArrays, vertices: NDArray[np.int64], tolerance: float) -> None:
    """Rotate above `vertices` until no grandchild outweighs `tolerance` times its uncle.

    With a tolerance of 2, the weights up a path then grow as W″ ≥ W′ + W / 2, by a factor of
    1.37 per level, so a word's depth is at most about 2.2 · log₂(total / count). Each rotation
    shortens the code, so the loop terminates.
    """
    for vertex in vertices:
        while True:
            if vertex & 1:
                while _rotate_subtree(tree, vertex, tolerance):
                    pass
                _update_statistics(tree, vertex)
            if tree.parents[vertex] == NO_PARENT:
                break
            vertex = np.int64(tree.parents[vertex] | 1)


@compile_kernel
def compute_huffman_depths(weights: NDArray[np.int64], depths: NDArray[np.int64]) -> None:
    """Compute the Huffman depth of each of the ascending counts in the first half of `weights`.

    The second half receives the nodes. Their weights also ascend, so two queues replace a heap.
    """
    word_count = (len(weights) + 1) // 2
    next_word, next_node = 0, word_count
    for node in range(word_count, len(weights)):
        for _ in range(2):
            is_word = next_word < word_count and (
                next_node == node or weights[next_word] <= weights[next_node]
            )
            child = next_word if is_word else next_node
            next_word += is_word
            next_node += not is_word
            weights[node] += weights[child]
            depths[child] = node
    depths[-1] = 0
    for vertex in range(len(weights) - 2, -1, -1):  # Replace each parent index by a depth.
        depths[vertex] = depths[depths[vertex]] + 1


@compile_kernel
def track_bursts(tokens: NDArray[np.int32], origin: int, bursts: NDArray[np.float64]) -> None:
    """Find the passage where each word is densest, as a cheap topic key for ordering the leaves.

    Each occurrence adds 1 to DECAYED_COUNT, which halves over the length of a passage. PEAK_PASSAGE
    is the index of the passage in which it reached PEAK_COUNT. The resolution is no finer than a
    passage, so that the tree does not record word order.
    """
    for i, word in enumerate(tokens):
        future_word = tokens[as_unsigned(min(i + _PREFETCH_DISTANCE, len(tokens) - 1))]
        prefetch_for_write(get_address(bursts) + bursts.strides[0] * future_word)
        if word != LINE_END:
            burst = bursts[as_unsigned(word)]
            position = origin + i
            decay_length = _PASSAGE_TOKENS + position - burst[LAST_POSITION]
            count = 1 + burst[DECAYED_COUNT] * _PASSAGE_TOKENS / decay_length
            burst[DECAYED_COUNT], burst[LAST_POSITION] = count, position
            if count > burst[PEAK_COUNT]:
                burst[PEAK_COUNT], burst[PEAK_PASSAGE] = count, position // _PASSAGE_TOKENS
