"""The parser's features: ten words' vectors, four children's relations and one distance.

Part-of-speech tags are excluded, because they carry much of the information being evaluated.
"""

from collections import Counter

import numpy as np

from experiments.hierarchical_softmax.transitions import CONTEXT_SIZE

CHILD_COUNT = 4
WORD_COUNT = 2 * CONTEXT_SIZE + CHILD_COUNT
DISTANCE_BINS = (1, 2, 3, 4, 6, 10)
MIN_FALLBACK_COUNT = 20


def extract_features(states, active):
    """Return a row of integers for each sentence: tokens, relations and the distance bin."""
    stack = [states.peek_stack(active, depth) for depth in range(CONTEXT_SIZE)]
    buffer = [states.peek_buffer(active, offset) for offset in range(CONTEXT_SIZE)]
    sides = (states.leftmost_children, states.rightmost_children)
    children = [side[head] for head in stack[:2] for side in sides]
    relations = [states.relations[child] for child in children]
    distance = np.digitize(np.where(stack[1], stack[0] - stack[1], 0), DISTANCE_BINS)
    return np.column_stack([*stack, *buffer, *children, *relations, distance])


def encode_features(features, token_vectors, relation_count):
    """Return the network's input. It is a hundred times larger, so encode one batch at a time."""
    tokens, relations, distance = np.split(features, [WORD_COUNT, WORD_COUNT + CHILD_COUNT], axis=1)
    parts = (
        token_vectors[tokens],
        np.eye(relation_count, dtype=np.float32)[relations],
        np.eye(len(DISTANCE_BINS) + 1, dtype=np.float32)[distance],
    )
    return np.hstack([part.reshape(len(features), -1) for part in parts])


class Lexicon:
    """Fixed vectors for all forms, centered and normalized so that their scale has no effect.

    Word2vec corpora contain no punctuation or clitics. Each out-of-vocabulary form that occurs at
    least `MIN_FALLBACK_COUNT` times in `sentences` gets a random vector, and the others share one.
    """

    def __init__(self, wv, sentences, rng):
        counts = Counter(word.form for sentence in sentences for word in sentence)
        known_vectors = [wv[form] for form in counts if form in wv]
        if not known_vectors:
            raise ValueError("no word of the treebank has a vector")
        self.wv = wv
        self.mean_vector = np.mean(known_vectors, axis=0)
        missing_forms = [
            form for form, count in counts.items() if count >= MIN_FALLBACK_COUNT and form not in wv
        ]
        random_vectors = rng.standard_normal((1 + len(missing_forms), len(self.mean_vector)))
        self.unknown_vector = random_vectors[0]
        self.fallback_vectors = dict(zip(missing_forms, random_vectors[1:], strict=True))

    def embed_tokens(self, sentences):
        """Return a row for each token, after a row of zeros for token 0."""
        rows = [self._get_vector(word.form) for sentence in sentences for word in sentence]
        vectors = np.array([np.zeros_like(self.mean_vector), *rows], np.float32)
        norms = np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors / np.where(norms, norms, 1)

    def _get_vector(self, form):
        if form in self.wv:
            return self.wv[form] - self.mean_vector
        return self.fallback_vectors.get(form, self.unknown_vector)
