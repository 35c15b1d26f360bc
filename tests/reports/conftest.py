import copy

import numpy as np
import pytest

from growvec import Word2Vec

WORD_COUNT = 600
TOPIC_COUNT = 30
LINE_COUNT = 12_000


def generate_lines(seed, count=LINE_COUNT, swaps=()):
    """Word n has topic n mod 30 and a Zipf frequency. 20% of tokens come from a random topic."""
    rng = np.random.default_rng(seed)
    words_per_topic = WORD_COUNT // TOPIC_COUNT
    weights = 1 / np.arange(2, words_per_topic + 2)
    ranks = rng.choice(words_per_topic, (count, 12), p=weights / weights.sum())
    noise_topics = rng.integers(TOPIC_COUNT, size=(count, 12))
    line_topics = rng.integers(TOPIC_COUNT, size=(count, 1))
    word_ids = ranks * TOPIC_COUNT + np.where(
        rng.random((count, 12)) < 0.2, noise_topics, line_topics
    )
    replacements = dict(zip(swaps, reversed(swaps), strict=True))
    return [[replacements.get(f"w{n}", f"w{n}") for n in line] for line in word_ids.tolist()]


@pytest.fixture(scope="session")
def make_zipf_corpus():
    return generate_lines


@pytest.fixture(scope="session")
def base_model():
    return Word2Vec(generate_lines(0), vector_size=16, workers=1, seed=2)


@pytest.fixture(scope="session")
def update_model_copy(base_model):
    def update_copy(text, model=base_model):
        model = copy.deepcopy(model)
        model.update(text)
        return model

    return update_copy
