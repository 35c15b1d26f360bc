"""The initial tree: Huffman code lengths, with related words as siblings.

All trees that put the words at these depths have the same cost, so the choice of siblings is free.
A node is easier to train when the words in each of its subtrees are related, so the vertices of
each level are paired by the passage of the corpus in which their words are most frequent.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from growvec.arrays import round_up
from growvec.concurrency import OrderedThreadPool
from growvec.corpus.store import LocalEncodedCorpus
from growvec.kernels.sampling import NO_PARENT
from growvec.kernels.tree import PEAK_COUNT, PEAK_PASSAGE, compute_huffman_depths, track_bursts
from growvec.vocabulary.hash_table import Integers

Bursts = NDArray[np.float64]
"""For each word, the columns of `track_bursts`."""

_MIN_TOPIC_TOKENS = 1 << 18
"""A shorter corpus has too few passages to show topics, so words are paired by frequency. That gave
a lower held-out loss on texts of 60,000 to 250,000 tokens."""
_READ_BATCH_SIZE = 1 << 18
_MIN_PART_LENGTH = 1 << 22
_PART_TOKENS_PER_WORD = 32
_MAX_THREADS = 6
"""Each buffers the bursts of up to two parts, at 32 bytes per word."""


def compute_code_lengths(sorted_counts: Integers) -> Integers:
    """Return the nonincreasing Huffman code lengths of the ascending `sorted_counts`."""
    weights = np.concatenate([sorted_counts, np.zeros(len(sorted_counts) - 1, np.int64)])
    depths = np.empty_like(weights)
    compute_huffman_depths(weights, depths)
    return depths[: len(sorted_counts)]


def build_huffman_tree(counts: Integers, bursts: Iterable[Bursts]) -> NDArray[np.int32]:
    """Return each vertex's parent branch. Nodes nearer the root get lower rows."""
    if counts.sum() < _MIN_TOPIC_TOKENS:
        return build_tree_by_position(-np.log(counts), counts)
    return build_tree_by_position(merge_bursts(bursts, len(counts))[:, PEAK_PASSAGE], counts)


def build_tree_by_position(
    word_positions: NDArray[np.float64], counts: Integers
) -> NDArray[np.int32]:
    """Build a Huffman tree in which siblings have nearby `word_positions`."""
    order = np.argsort(counts, kind="stable")
    depths = np.empty_like(counts)
    depths[order] = compute_code_lengths(counts[order])

    positions = np.zeros(2 * len(counts) - 1)
    positions[::2] = word_positions
    parents = np.full(len(positions), NO_PARENT, np.int32)
    nodes = np.empty(0, np.int64)
    first_node_row = len(counts) - 1
    for depth in range(depths.max(), 0, -1):
        level = np.concatenate([2 * np.flatnonzero(depths == depth), nodes])
        level = level[np.argsort(positions[level], kind="stable")]
        first_node_row -= len(level) // 2
        parents[level] = 2 * first_node_row + np.arange(len(level))
        nodes = parents[level[1::2]]
        positions[nodes] = positions[level].reshape(-1, 2).mean(axis=1)
    return parents


def find_corpus_bursts(corpus: LocalEncodedCorpus, word_count: int, thread_count: int) -> Bursts:
    """Process parts whose bounds depend on neither `thread_count` nor the corpus's storage."""
    length = round_up(max(_MIN_PART_LENGTH, _PART_TOKENS_PER_WORD * word_count), _READ_BATCH_SIZE)

    def find_part_bursts(offset: int) -> Bursts:
        starts = range(offset, min(offset + length, corpus.length), _READ_BATCH_SIZE)
        batches = (corpus.read_rows(start, start + _READ_BATCH_SIZE) for start in starts)
        return find_bursts(batches, word_count)

    with OrderedThreadPool(min(thread_count, _MAX_THREADS)) as pool:
        return merge_bursts(pool.map(find_part_bursts, range(0, corpus.length, length)), word_count)


def find_bursts(batches: Iterable[NDArray[np.int32]], word_count: int) -> Bursts:
    bursts = np.zeros((word_count, PEAK_PASSAGE + 1))
    offset = 0
    for rows in batches:
        track_bursts(rows, offset, bursts)
        offset += len(rows)
    return bursts


def merge_bursts(parts: Iterable[Bursts], word_count: int) -> Bursts:
    """Return each word's peak count and its passage, given the bursts of consecutive parts."""
    merged = np.zeros((word_count, PEAK_PASSAGE + 1))
    offset = 0.0
    for bursts in parts:
        is_higher = bursts[:, PEAK_COUNT] > merged[:, PEAK_COUNT]
        np.copyto(merged[:, PEAK_COUNT], bursts[:, PEAK_COUNT], where=is_higher)
        np.copyto(merged[:, PEAK_PASSAGE], offset + bursts[:, PEAK_PASSAGE], where=is_higher)
        offset += bursts[:, PEAK_PASSAGE].max() + 1
    return merged
