"""A float64 NumPy implementation of word2vec, which specifies what the kernels must compute."""

import heapq
from dataclasses import dataclass

import numpy as np


def compute_loss(x, y, signs):
    """Return the negative log-likelihood. A sign of ±n means n predictions of label 1 or 0."""
    return (np.abs(signs) * np.logaddexp(0, -np.sign(signs) * (x @ y.T))).sum()


def compute_errors(x, y, signs):
    return np.maximum(signs, 0) - np.abs(signs) / (1 + np.exp(-x @ y.T))


def compute_gradients(x, y, signs):
    """Return the gradients of the log-likelihood with respect to `x` and `y`."""
    errors = compute_errors(x, y, signs)
    return errors @ y, errors.T @ x


def pool_contexts(contexts, architecture):
    if architecture == "skip-gram":
        return contexts
    return (np.mean if architecture == "mean" else np.sum)(contexts, axis=0, keepdims=True)


@dataclass
class ReferenceLayer:
    vectors: np.ndarray
    optimizer: str
    rate: float
    converged_rate_scale: float

    def __post_init__(self):
        self.vectors = self.vectors.astype(np.float64)
        self.accumulators = np.zeros_like(self.vectors)

    def apply_gradients(self, rows, gradients, mean_squares):
        """Update a row once for each of its occurrences in `rows`."""
        for row, gradient, mean_square in zip(rows, gradients, mean_squares, strict=True):
            self.accumulators[row] += gradient**2 if self.optimizer == "adagrad" else mean_square
            total = self.accumulators[row]
            rate = self.rate * (30 + self.converged_rate_scale * total) / (30 + total)
            if self.optimizer == "sgd":
                step = rate / np.maximum(1, rate * mean_square * len(gradient) / 4)
            else:
                step = rate / np.sqrt(total + (0.01 if self.optimizer == "rowwise" else 1e-8))
            self.vectors[row] += step * gradient


def list_inputs(spans, windows, architecture):
    """Return, for each input, the positions that it pools and the windows that contain it."""
    inputs = {}
    for k, (start, center, stop) in enumerate(spans[windows]):
        positions = [position for position in range(start, stop) if position != center]
        if architecture == "skip-gram":
            for position in positions:
                inputs.setdefault(position, ([position], []))[1].append(k)
        else:
            inputs[k] = positions, [k]
    return list(inputs.values())


def train_windows(inputs, outputs, architecture, words, spans, blocks):
    """Train on the windows in `blocks`, and return their summed loss.

    A block is a list of batches, after which `inputs` is updated. A batch is a list of groups,
    after which `outputs` is updated. A group is (windows, output rows, each window's signs).
    """
    total_loss = 0.0
    for block in blocks:
        input_gradients = {}
        for batch in block:
            output_updates = []
            for windows, rows, window_signs in batch:
                group_inputs = list_inputs(spans, windows, architecture)
                contexts = [inputs.vectors[words[positions]] for positions, _ in group_inputs]
                x = np.vstack([pool_contexts(vectors, architecture) for vectors in contexts])
                signs = np.array([window_signs[indices].sum(axis=0) for _, indices in group_inputs])
                y = outputs.vectors[rows]
                total_loss += compute_loss(x, y, signs)
                dx, dy = compute_gradients(x, y, signs)
                mean_squares = compute_errors(x, y, signs).T ** 2 @ np.mean(x**2, axis=1)
                output_updates.append((rows, dy, mean_squares))
                for (positions, _), gradient in zip(group_inputs, dx, strict=True):
                    for position in positions:
                        input_gradients[position] = input_gradients.get(position, 0) + gradient
            for update in output_updates:
                outputs.apply_gradients(*update)
        for position, gradient in sorted(input_gradients.items()):
            inputs.apply_gradients([words[position]], [gradient], [np.mean(gradient**2)])
    return total_loss


def trace_path(parents, word):
    """Return the rows and labels from the leaf of `word` to the root."""
    codes = []
    code = parents[2 * word]
    while code >= 0:
        codes.append(code)
        code = parents[code | 1]
    return np.divmod(np.array(codes, int), 2)


def compute_huffman_cost(counts):
    """Return Σ count · depth in a Huffman tree."""
    heap = sorted(counts)
    cost = 0
    while len(heap) > 1:
        merged_count = heapq.heappop(heap) + heapq.heappop(heap)
        heapq.heappush(heap, merged_count)
        cost += merged_count
    return cost
