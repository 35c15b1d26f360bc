import gensim
import numpy as np
import pytest

from growvec import KeyedVectors


@pytest.fixture
def make_growvec_and_gensim_vectors():
    """Return a factory that loads the same vectors into growvec and gensim."""

    def make_vectors(words, vectors, reverse_rows=True):
        counts = 10 * np.arange(len(words), 0, -1)
        gensim_wv = gensim.models.KeyedVectors(vectors.shape[1])
        gensim_wv.add_vectors(words, vectors)
        step = -1 if reverse_rows else 1  # After updates, index order is not frequency order.
        return KeyedVectors(words[::step], counts[::step], vectors[::step]), gensim_wv

    return make_vectors


@pytest.fixture
def write_file(tmp_path):
    def write_content(content, name="file"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_content
