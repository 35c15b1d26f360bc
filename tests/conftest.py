import gc
import signal

import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
# A shell starts a background job with Ctrl-C ignored, and its children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Numba allocates heavily while it compiles, which is most of a first test run.
gc.set_threshold(100_000)

MODES = {
    "sg-ns": {"sg": True, "hs": False},
    "sg-hs": {"sg": True, "hs": True},
    "cbow-ns": {"sg": False, "hs": False},
    "cbow-hs": {"sg": False, "hs": True},
}


@pytest.fixture(params=MODES)
def mode(request):
    return MODES[request.param]


@pytest.fixture
def make_topic_corpus():
    """Generate lines of one topic each. A topic's words are its letter followed by a number."""

    def generate_lines(letters="abcd", count=2000, words=20, seed=0):
        rng = np.random.default_rng(seed)
        line_letters = rng.choice(list(letters), count)
        return [[f"{letter}{n}" for n in rng.integers(words, size=10)] for letter in line_letters]

    return generate_lines


@pytest.fixture
def write_corpus_file(tmp_path):
    def write_lines(lines, name="corpus.txt"):
        path = tmp_path / name
        path.write_text("".join(" ".join(line) + "\n" for line in lines), encoding="utf-8")
        return path

    return write_lines


@pytest.fixture
def serialize_model(tmp_path):
    def save_and_read(model):
        model.save(tmp_path / "snapshot.gv")
        return (tmp_path / "snapshot.gv").read_bytes()

    return save_and_read


@pytest.fixture(autouse=True)
def fixed_timestamp(monkeypatch):
    """A model file records the time of each update, and tests compare files byte for byte."""
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1700000000")


@pytest.fixture
def topic_ordered_tree(monkeypatch):
    """Order the tree by topic for a small corpus too."""
    monkeypatch.setattr("growvec.objectives.huffman._MIN_TOPIC_TOKENS", 0)
