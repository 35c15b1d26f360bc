"""Update the last rows of matrices that have more than 2³¹ elements each.

The other rows are zero and never written, so they use no memory. An index that overflowed would
crash or write to them.
"""

import argparse
import os
import resource
from unittest.mock import patch

os.environ["NUMPY_MADVISE_HUGEPAGE"] = "0"  # Each noise word's row would occupy 2 MB.

import numpy as np

from growvec import Word2Vec
from growvec.arrays import compute_row_layout

_OLD_WORD_COUNT = (1 << 31) // compute_row_layout("adagrad", 100).column_count + 1000


def check_large_indices(hs):
    options = {"min_count": 1, "sample": 0, "replay_ratio": 0, "epochs": 1, "workers": 2}
    # With this exponent the noise words are the new ones, which are the only ones with vectors.
    model = Word2Vec(optimizer="adagrad", hs=hs, ns_exponent=2, **options)
    state = model._state

    def add_zero_rows(delta, *_):
        state.inputs.resize(delta.word_count)
        state.outputs.resize(delta.word_count)

    with patch.object(state.weights, "add_rows", add_zero_rows):
        model.update(np.arange(_OLD_WORD_COUNT)[:, None])  # One-word lines have no windows.

    rng = np.random.default_rng(0)
    topics = rng.integers(4, size=(150_000, 1))
    lines = _OLD_WORD_COUNT + 20 * topics + rng.integers(20, size=(len(topics), 10))
    assert model.update(lines).new_words == 80
    assert state.inputs.rows[:_OLD_WORD_COUNT].size > 1 << 31
    assert not state.inputs.rows[:_OLD_WORD_COUNT].any()
    for word in range(_OLD_WORD_COUNT, _OLD_WORD_COUNT + 80, 20):
        neighbors = model.wv.most_similar(word, topn=5)
        assert all(word <= neighbor < word + 20 for neighbor, _ in neighbors)
    print(f"{model}: {state.inputs.rows.size:,} elements in each matrix")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hs", action="store_true")
    check_large_indices(parser.parse_args().hs)
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB")
