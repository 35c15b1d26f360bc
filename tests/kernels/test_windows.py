import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from growvec.kernels.windows import LINE_END, Windows, WindowSampling, find_windows


def list_windows(tokens, sampling, origin=0, start=0, stop=None):
    """Return (center, words) for each window."""
    tokens = np.array(tokens, np.int32)
    out = Windows(np.empty(len(tokens), np.int32), np.empty((len(tokens), 3), np.int32), 0)
    stop = len(tokens) if stop is None else stop
    _, window_count, _ = find_windows(tokens, origin, start, stop, sampling, 7, out)
    return [
        (out.words[center], out.words[first:end].tolist())
        for first, center, end in out.spans[:window_count]
    ]


@given(st.lists(st.lists(st.integers(0, 9), max_size=12), max_size=8), st.integers(1, 15))
def test_find_windows_never_crosses_line_end(lines, window):
    tokens = [token for line in lines for token in [*line, LINE_END]]
    expected = [
        (center, line[max(i - window, 0) : i + window + 1])
        for line in lines
        for i, center in enumerate(line)
        if len(line) > 1
    ]
    sampling = WindowSampling(np.ones(10, np.int64), 1.0, window, False)
    assert list_windows(tokens, sampling) == expected


def test_find_windows_is_independent_of_range_boundaries():
    tokens = np.random.default_rng(0).integers(10, size=1000)
    sampling = WindowSampling(np.arange(1, 11), 1.0, 3, False)
    first = list_windows(tokens[:550], sampling, stop=500)
    second = list_windows(tokens[450:], sampling, origin=450, start=50)
    assert first + second == list_windows(tokens, sampling)


def test_find_windows_subsamples_at_word2vec_rate():
    windows = list_windows([0, 1] * 50_000, WindowSampling(np.array([100, 1]), 4.0, 2, True))
    kept_fractions = np.bincount([center for center, _ in windows]) / 50_000
    assert kept_fractions == pytest.approx([0.04**0.5 + 0.04, 1], abs=0.01)


def test_find_windows_shrinks_window_sizes_uniformly():
    windows = list_windows([0] * 40_000, WindowSampling(np.array([1]), 1.0, 4, True))
    size_fractions = np.bincount([len(words) // 2 for _, words in windows]) / len(windows)
    assert size_fractions == pytest.approx([0, 0.25, 0.25, 0.25, 0.25], abs=0.01)
