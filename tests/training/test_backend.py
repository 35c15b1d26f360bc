"""The contract of `Backend`. Add a new backend to the `backend` fixture.

A backend may batch its windows in any way. So exact comparisons use windows that share no row, on
which every order of updates gives the same result.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from growvec import Word2Vec
from growvec.arrays import allocate_aligned, compute_row_layout
from growvec.kernels.parameters import CBOW_MEAN, CBOW_SUM, SKIP_GRAM, Weights
from growvec.kernels.sampling import NO_TARGET, Targets, build_alias_table
from growvec.kernels.windows import Windows
from growvec.objectives.hierarchical_softmax import HierarchicalSoftmax
from growvec.objectives.huffman import build_huffman_tree
from growvec.settings import Settings
from growvec.training.backend import CpuBackend, LossSum, sum_losses

import reference

ARCHITECTURES = {"skip-gram": SKIP_GRAM, "mean": CBOW_MEAN, "sum": CBOW_SUM}
VECTOR_SIZE = 20
WINDOW_COUNT = 40
WINDOW_WIDTH = 5
ROW_COUNT = WINDOW_COUNT * WINDOW_WIDTH
RATE = 0.05

WORDS = np.arange(ROW_COUNT, dtype=np.int32)
SPANS = (WORDS[::WINDOW_WIDTH, None] + [0, 2, WINDOW_WIDTH]).astype(np.int32)
TARGET_ROWS = WORDS.reshape(WINDOW_COUNT, WINDOW_WIDTH)[:, :3]
LABELS = np.array([1, 0, 0], np.int32)
DISJOINT_WINDOWS = Windows(WORDS, SPANS, WINDOW_WIDTH, target_codes=2 * TARGET_ROWS + LABELS)


@pytest.fixture(params=[CpuBackend])
def backend(request):
    return request.param()


def upload_random_weights(
    backend, architecture="skip-gram", optimizer="rowwise", targets=None, thread_count=1
):
    """Return the host's weights, and reference layers with the same values."""
    rng = np.random.default_rng(0)
    column_count = compute_row_layout(optimizer, VECTOR_SIZE).column_count
    layers = [allocate_aligned(ROW_COUNT, column_count) for _ in range(2)]
    for layer in layers:
        layer[:, :VECTOR_SIZE] = rng.normal(scale=0.3, size=(ROW_COUNT, VECTOR_SIZE))
    expected = [
        reference.ReferenceLayer(layer[:, :VECTOR_SIZE], optimizer, RATE, 1.0) for layer in layers
    ]
    weights = Weights(*layers, ARCHITECTURES[architecture], targets or Targets(len(LABELS)))
    settings = Settings(
        vector_size=VECTOR_SIZE, optimizer=optimizer, sg=architecture == "skip-gram"
    )
    backend.upload_weights(weights, settings, token_count=ROW_COUNT, thread_count=thread_count)
    return weights, expected


def train_reference(layers, architecture, target_rows=TARGET_ROWS, labels=LABELS):
    """Train on the first windows, one for each item of `target_rows`, and return the loss."""
    signs = 2 * labels[None] - 1
    blocks = [[[([index], rows, signs)]] for index, rows in enumerate(target_rows)]
    return reference.train_windows(*layers, architecture, WORDS, SPANS, blocks)


def select_windows(windows, indices):
    return windows._replace(
        spans=windows.spans[indices], target_codes=windows.target_codes[indices]
    )


def assert_weights_match(backend, weights, expected):
    backend.download_weights()
    for layer, expected_layer in zip((weights.inputs, weights.outputs), expected, strict=True):
        np.testing.assert_allclose(layer[:, :VECTOR_SIZE], expected_layer.vectors, atol=2e-4)


def create_single_negative_targets(row):
    counts = np.zeros(ROW_COUNT)
    counts[row] = 1
    return Targets(max_count=2, negative=1, alias_table=build_alias_table(counts))


@pytest.mark.parametrize("optimizer", ["sgd", "rowwise", "adagrad"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_train_windows_matches_reference(backend, architecture, optimizer):
    weights, expected = upload_random_weights(backend, architecture, optimizer)
    for _ in range(2):  # The second call starts from the first one's accumulators.
        loss = backend.train_windows(DISJOINT_WINDOWS, RATE, seed=1, compute_loss=True)
        assert loss.total == pytest.approx(train_reference(expected, architecture), rel=1e-4)
        assert_weights_match(backend, weights, expected)
    predictions_per_window = WINDOW_WIDTH - 1 if architecture == "skip-gram" else 1
    assert loss.prediction_count == WINDOW_COUNT * predictions_per_window


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_train_windows_follows_tree_path(backend, architecture):
    counts = 1 + 10_000 // np.arange(1, ROW_COUNT + 1)
    tree = HierarchicalSoftmax()
    tree.set_tree(build_huffman_tree(counts, []), counts)
    weights, expected = upload_random_weights(backend, architecture, targets=tree.get_targets())
    backend.train_windows(Windows(WORDS, SPANS[:1], WINDOW_WIDTH), RATE, seed=1)
    rows, labels = reference.trace_path(tree.get_targets().parents, 2)
    train_reference(expected, architecture, [rows], labels)
    assert_weights_match(backend, weights, expected)


def test_train_windows_samples_negatives_from_uploaded_targets(backend):
    weights, expected = upload_random_weights(backend, targets=create_single_negative_targets(50))
    for negative_row in (50, 60):
        backend.train_windows(Windows(WORDS, SPANS[:1], WINDOW_WIDTH), RATE, seed=1)
        train_reference(expected, "skip-gram", [np.array([2, negative_row])], np.array([1, 0]))
        backend.upload_targets(create_single_negative_targets(60))
    assert_weights_match(backend, weights, expected)


def test_train_windows_skips_missing_targets(backend):
    weights, expected = upload_random_weights(backend)
    codes = DISJOINT_WINDOWS.target_codes.copy()
    codes[:, -1] = NO_TARGET
    backend.train_windows(DISJOINT_WINDOWS._replace(target_codes=codes), RATE, seed=1)
    train_reference(expected, "skip-gram", TARGET_ROWS[:, :-1], LABELS[:-1])
    assert_weights_match(backend, weights, expected)


def test_train_windows_from_several_threads_matches_reference(backend):
    weights, expected = upload_random_weights(backend, thread_count=4)

    def train_part(indices):
        windows = select_windows(DISJOINT_WINDOWS, indices)
        return backend.train_windows(windows, RATE, seed=1, compute_loss=True)

    with ThreadPoolExecutor(4) as pool:
        loss = sum_losses(pool.map(train_part, np.split(np.arange(WINDOW_COUNT), 8)))
    assert loss.total == pytest.approx(train_reference(expected, "skip-gram"), rel=1e-4)
    assert_weights_match(backend, weights, expected)


def test_train_windows_at_zero_rate_changes_nothing(backend):
    weights, expected = upload_random_weights(backend)
    initial_layers = np.stack([weights.inputs, weights.outputs])
    loss = backend.train_windows(DISJOINT_WINDOWS, 0, seed=1, compute_loss=True)
    backend.download_weights()
    np.testing.assert_array_equal([weights.inputs, weights.outputs], initial_layers)
    assert loss.total == pytest.approx(train_reference(expected, "skip-gram"), rel=1e-4)


def test_train_windows_with_zero_rate_scales_freezes_input_vectors(backend):
    weights, expected = upload_random_weights(backend)
    initial_vectors = weights.inputs[:, :VECTOR_SIZE].copy()
    windows = DISJOINT_WINDOWS._replace(input_rate_scales=np.zeros(ROW_COUNT, np.float32))
    backend.train_windows(windows, RATE, seed=1)
    train_reference(expected, "skip-gram")
    expected[0].vectors[:] = initial_vectors
    assert_weights_match(backend, weights, expected)
    np.testing.assert_array_equal(weights.inputs[:, :VECTOR_SIZE], initial_vectors)


def test_train_windows_without_windows_returns_empty_loss(backend):
    upload_random_weights(backend)
    windows = select_windows(DISJOINT_WINDOWS, slice(0))
    assert backend.train_windows(windows, RATE, seed=1, compute_loss=True) == LossSum()


class CopyingBackend(CpuBackend):
    """Trains a private copy of the weights, like a device that has its own memory."""

    def upload_weights(self, weights, *args):
        self.host_layers = weights.inputs, weights.outputs
        self.device_layers = [allocate_aligned(*layer.shape) for layer in self.host_layers]
        for device_layer, host_layer in zip(self.device_layers, self.host_layers, strict=True):
            device_layer[:] = host_layer
        inputs, outputs = self.device_layers
        super().upload_weights(weights._replace(inputs=inputs, outputs=outputs), *args)

    def download_weights(self):
        for device_layer, host_layer in zip(self.device_layers, self.host_layers, strict=True):
            host_layer[:] = device_layer


@pytest.mark.parametrize(
    "scenario", ["graft", "rebuild", "online_counts", "pretrained", "interrupt", "checkpoint"]
)
def test_update_with_separate_device_memory_matches_cpu(
    scenario, make_topic_corpus, serialize_model, monkeypatch, tmp_path
):
    old_corpus = make_topic_corpus(count=500)
    new_corpus = make_topic_corpus("ax", 1000, seed=1)
    options = {"vector_size": VECTOR_SIZE, "sample": 0, "workers": 1, "epochs": 2}
    if scenario == "online_counts":
        options |= {"batch_size": 500, "table_size": 1000}
    else:
        options |= {"hs": scenario in ("graft", "rebuild")}

    def interrupt_training(progress):
        if progress.stage == "training" and progress.tokens > progress.total / 2:
            raise KeyboardInterrupt

    def run_scenario(backend_type):
        """Return the saved model and its loss after each epoch and at the end."""
        monkeypatch.setattr("growvec.model.create_backend", lambda settings: backend_type())
        snapshots = []

        def record_snapshot(model, epoch=None):
            snapshots.append((serialize_model(model), model.loss(old_corpus)))

        model = Word2Vec(old_corpus, **options)
        update_options = {"callbacks": [record_snapshot]}
        if scenario == "rebuild":
            update_options |= {"tree": "rebuild", "history": old_corpus}
        if scenario == "pretrained":
            model = Word2Vec.from_vectors(model.wv, **options)
        if scenario == "checkpoint":
            update_options = {"checkpoint": tmp_path / "checkpoint", "checkpoint_seconds": 0}
        if scenario in ("interrupt", "checkpoint"):
            with pytest.raises(KeyboardInterrupt):
                model.update(new_corpus, progress=interrupt_training, **update_options)
        if scenario == "checkpoint":
            model = Word2Vec(old_corpus, **options)
        model.update(new_corpus, **update_options)
        record_snapshot(model)
        return snapshots

    assert run_scenario(CopyingBackend) == run_scenario(CpuBackend)
