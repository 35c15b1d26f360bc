import math

import numpy as np
import pytest

from growvec import Word2Vec
from growvec.errors import TrainingError
from growvec.training.backend import CpuBackend, use_backend
from growvec.training.jobs import build_windows
from growvec.training.passes import has_diverged

OPTIONS = {"vector_size": 20, "sample": 0, "workers": 1}


def train_on_tokens(state, tokens, rate):
    """Return the mean loss of one pass, without the divergence checks of `update`."""
    windows = build_windows(tokens, 0, 0, len(tokens), state.get_sampling(subsample=False), 1)
    backend = CpuBackend()
    with use_backend(backend, state):
        return backend.train_windows(windows, rate, 1, compute_loss=True).mean


def train_at_rate(state, rate):
    tokens = np.random.default_rng(0).integers(len(state.vocabulary), size=2000, dtype=np.int32)
    return train_on_tokens(state, tokens, rate)


@pytest.mark.parametrize("optimizer", ["rowwise", "adagrad"])
def test_step_is_bounded_by_the_rate_for_a_huge_gradient(optimizer):
    state = Word2Vec([["a", "b"]], min_count=1, optimizer=optimizer, **OPTIONS)._state
    state.vectors[:] = 1
    state.outputs.rows[:, :20] = 1e5
    train_on_tokens(state, np.arange(2, dtype=np.int32), 0.1)
    np.testing.assert_allclose(state.vectors, 0.9, rtol=1e-3)


def test_training_is_stable_with_maximum_negatives(make_topic_corpus):
    model = Word2Vec(
        make_topic_corpus(count=300), negative=4096, epochs=2, **OPTIONS | {"vector_size": 100}
    )
    # A uniform prediction over the 80 words would lose about ln(4096) + 1.
    assert model.loss(make_topic_corpus(count=20, seed=9)) < 2 * (math.log(4096) + 1)


def test_has_diverged_at_an_excessive_rate(mode, make_topic_corpus):
    state = Word2Vec(make_topic_corpus(count=100), epochs=1, **OPTIONS | mode)._state
    assert not has_diverged(train_at_rate(state, 0.15), state)
    assert has_diverged(train_at_rate(state, 10), state)


def test_has_diverged_accepts_an_overfitted_model_on_contradictory_text(mode):
    model = Word2Vec([["a", "b"], ["c", "d"]] * 100, epochs=50, **OPTIONS | mode)
    loss = model.loss([["a", "c"], ["b", "d"], ["a", "d"], ["b", "c"]])
    assert loss > 2 * model.loss([["a", "b"], ["c", "d"]]) + 1
    assert not has_diverged(loss, model._state)


@pytest.mark.parametrize(("loss", "expected"), [(None, False), (math.nan, True), (math.inf, True)])
def test_has_diverged_without_a_finite_loss(loss, expected):
    assert has_diverged(loss, Word2Vec()._state) is expected


@pytest.mark.parametrize("has_callback", [False, True])
def test_diverged_model_is_never_saved(mode, has_callback, make_topic_corpus, tmp_path):
    path = tmp_path / "m.gv"
    model = Word2Vec(rate=10, workers=1, **mode)
    callbacks = [lambda model, epoch: model.save(path)] if has_callback else []
    with pytest.raises(TrainingError, match="diverged"):
        model.update(make_topic_corpus(words=500), callbacks=callbacks)
    with pytest.raises(TrainingError, match="diverged"):
        model.save(path)
    assert not path.exists()


@pytest.mark.parametrize("fraction", [0.5, 1])
def test_interrupted_diverged_model_is_never_saved(mode, fraction, make_topic_corpus, tmp_path):
    def interrupt_training(progress):
        if progress.stage == "training" and progress.tokens >= fraction * progress.total:
            raise KeyboardInterrupt

    model = Word2Vec(rate=10, workers=1, **mode)
    with pytest.raises(KeyboardInterrupt, match="diverged"):
        model.update(make_topic_corpus(count=500), progress=interrupt_training)
    with pytest.raises(TrainingError, match="diverged"):
        model.save(tmp_path / "m.gv")


def test_train_on_contradictory_text_is_not_a_first_training():
    model = Word2Vec([["a", "b"], ["c", "d"]] * 5, epochs=500, negative=1, **OPTIONS)
    model.train([["a", "c"], ["b", "d"]] * 5, epochs=1, compute_loss=True)
    untrained_loss = (1 + model.negative) * math.log(2)
    assert model.get_latest_training_loss() / 20 > 2 * untrained_loss
