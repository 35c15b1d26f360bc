"""The arrays of a model file: their specifications, validation and migration.

The kernels do no bounds checking, so every saved index is validated before it reaches one.
Each validator raises `ValueError` with the cause.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from growvec.settings import Settings
from growvec.storage.update_log import RECORD_FIELD_COUNT, TIME_LIMIT
from growvec.tokens import TERMINATOR

Arrays = Mapping[str, NDArray[Any]]
Dimensions = Mapping[str, int]
"""The sizes that an `ArraySpec` refers to by name."""
ArrayGroup = Literal["common", "tree", "noise", "pretrained"]

FORMAT_VERSION = 2
NO_FINGERPRINT = -1
DRIFT_TRACKED_ROWS = 1024
"""Drift detection has a bin for each of this many first rows, which are the most frequent words of
the first corpus, and one bin for all other rows."""

_COUNT_LIMIT = 1 << 62
_MAX_TREE_DEPTH = 1 << 10
_LOW_32_BITS = 0xFFFFFFFF


class ArraySpec(NamedTuple):
    key: str
    dtype: type[np.generic]
    shape: tuple[int | str | None, ...]
    """Each axis is a length, the name of a dimension, or None for any length."""
    bounds: tuple[int, float | str] | None = None
    """The half-open range of the values. Its end may be the name of a dimension."""
    since_version: int = 1
    group: ArrayGroup = "common"
    """A model has the common arrays, those of its objective, and optionally the pretrained ones."""
    is_private: bool = False
    """Whether the array reveals the training text, so that an exported model has zeros instead."""

    def create_zeros(self, dimensions: Dimensions) -> NDArray[Any]:
        """An axis of any length is empty."""
        return np.zeros([length or 0 for length in self.resolve_shape(dimensions)], self.dtype)

    def resolve_shape(self, dimensions: Dimensions) -> tuple[int | None, ...]:
        return tuple(dimensions[axis] if isinstance(axis, str) else axis for axis in self.shape)


_COUNT_BOUNDS = (0, _COUNT_LIMIT)
_ROW_BOUNDS = (0, "word_count")
_TOTAL_BOUNDS = (0, np.inf)

ARRAY_SPECS = (
    # Vocabulary
    ArraySpec("words", np.uint8, (None,)),
    ArraySpec("counts", np.int64, ("word_count",), (1, _COUNT_LIMIT)),
    ArraySpec("debts", np.int64, ("word_count",), _COUNT_BOUNDS),
    ArraySpec("removed", np.int64, (None,), is_private=True),
    ArraySpec("clock", np.int64, (3,), _COUNT_BOUNDS),
    ArraySpec("candidates", np.int64, (None, 2), is_private=True),
    ArraySpec("candidate_fingerprints", np.int64, (None, 2), since_version=2, is_private=True),
    ArraySpec("custom_tokenizer", np.uint8, (1,), since_version=2),
    # Weights
    ArraySpec("inputs", np.float32, ("word_count", "row_length")),
    ArraySpec("outputs", np.float32, ("word_count", "row_length")),
    # Objective
    ArraySpec("tree_parents", np.int32, ("vertex_count",), group="tree"),
    ArraySpec("tree_huffman", np.float64, (2,), _TOTAL_BOUNDS, group="tree"),
    ArraySpec("noise_table", np.int64, (None,), group="noise"),
    ArraySpec("noise_total", np.float64, (1,), _TOTAL_BOUNDS, group="noise"),
    # Replay buffer
    ArraySpec("replay_starts", np.int64, (None,), is_private=True),
    ArraySpec("replay_contexts", np.int32, (None,), _ROW_BOUNDS, is_private=True),
    ArraySpec("replay_loose", np.int64, (None,), is_private=True),
    ArraySpec("replay_gaps", np.int64, (None,), (0, "gap_count"), since_version=2, is_private=True),
    ArraySpec("replay_chance", np.float64, (1,), is_private=True),
    # Drift detector
    ArraySpec("novelty", np.float64, (DRIFT_TRACKED_ROWS + 1,), _TOTAL_BOUNDS, is_private=True),
    # Update log
    ArraySpec("updates", np.int64, (None, RECORD_FIELD_COUNT), _COUNT_BOUNDS, is_private=True),
    ArraySpec("fingerprints", np.int64, (None, 2), is_private=True),
    ArraySpec("retrained_tokens", np.int64, (1,), _COUNT_BOUNDS, since_version=2),
    # Pending training
    ArraySpec("pending_rows", np.int64, (None,), _ROW_BOUNDS, since_version=2, is_private=True),
    ArraySpec("pending_update", np.int64, (5,), since_version=2, is_private=True),
    ArraySpec("pending_drift", np.float64, (1,), since_version=2, is_private=True),
    # Anchor table
    ArraySpec("imported_facts", np.float64, ("metadata_count",), group="pretrained"),
    ArraySpec("imported_slots", np.int32, ("word_count",), (0, "slot_count"), group="pretrained"),
    ArraySpec("imported_homes", np.float32, ("anchor_count", "vector_size"), group="pretrained"),
    ArraySpec("imported_usage", np.float32, ("anchor_count", "usage_width"), group="pretrained"),
    ArraySpec(
        "imported_placing",
        np.float32,
        ("projection_rows", "projection_columns"),
        group="pretrained",
    ),
)
_PRETRAINED_SPECS = [spec for spec in ARRAY_SPECS if spec.group == "pretrained"]


class PretrainedMetadata(NamedTuple):
    """The elements of `imported_facts`."""

    input_scale: float
    """The factor that scales the pretrained vectors to the norm that the optimizers expect."""
    leeway: float
    """The maximum cosine distance between a word's vector and its pretrained vector."""
    is_cased: float
    token_count: float = 0
    fitted_token_count: float = 0
    """The value of `token_count` when the context projection was last fitted."""
    total_use_count: float = 0


def _get_dimensions(arrays: Arrays) -> Dimensions:
    word_count = len(arrays["counts"])
    return {
        "word_count": word_count,
        "row_length": arrays["inputs"].shape[1],
        "vertex_count": max(2 * word_count - 1, 0),
        "gap_count": word_count + 1,
    }


def _get_pretrained_dimensions(word_count: int, vector_size: int, anchor_count: int) -> Dimensions:
    return {
        "metadata_count": len(PretrainedMetadata._fields),
        "word_count": word_count,
        "vector_size": vector_size,
        "anchor_count": anchor_count,
        "slot_count": anchor_count + 1,  # Slot 0 means that the word has no anchor.
        "usage_width": vector_size + 2,  # The context sum, its total weight and the use count.
        "projection_rows": 2 * vector_size + 2,
        "projection_columns": vector_size + 1,
    }


def _select_required_specs(settings: Settings) -> list[ArraySpec]:
    groups = ("common", "tree" if settings.hs else "noise")
    return [spec for spec in ARRAY_SPECS if spec.group in groups]


def has_pretrained_arrays(arrays: Arrays) -> bool:
    return "imported_facts" in arrays


def create_pretrained_arrays(
    word_count: int, vector_size: int, metadata: PretrainedMetadata, mean_norm: float
) -> dict[str, NDArray[Any]]:
    """Return the arrays of an empty anchor table."""
    dimensions = _get_pretrained_dimensions(word_count, vector_size, anchor_count=0)
    arrays = {spec.key: spec.create_zeros(dimensions) for spec in _PRETRAINED_SPECS}
    arrays["imported_facts"][:] = metadata
    arrays["imported_placing"][-1, -1] = mean_norm
    return arrays


def create_pending_arrays(token_count: int = 0) -> Arrays:
    """Return the arrays of a model with no unfinished update and `token_count` untrained tokens."""
    return {
        "pending_rows": np.empty(0, np.int64),
        "pending_update": np.array([NO_FINGERPRINT, NO_FINGERPRINT, token_count, 0, 0], np.int64),
        "pending_drift": np.zeros(1),
    }


def detect_format_version(arrays: Arrays) -> int:
    """Infer the version from the keys, because a `ModelFile` has no version number."""
    return FORMAT_VERSION if "candidate_fingerprints" in arrays else 1


def migrate_arrays(version: int, arrays: Arrays) -> Arrays:
    """Add default values for the arrays that format `version` does not have."""
    if version != 1:
        return arrays
    new_specs = [spec for spec in ARRAY_SPECS if spec.since_version > version]
    defaults = {spec.key: spec.create_zeros({}) for spec in new_specs}
    # `build_vocab` logs its tokens (column 1) with no planned positions (column 4).
    untrained_token_count = sum(row[1] for row in arrays["updates"][-1:].tolist() if not row[4])
    return {**defaults, **create_pending_arrays(untrained_token_count), **arrays}


def strip_private_arrays(arrays: Arrays) -> Arrays:
    """Return the arrays of a trainable model that has no record of any particular text."""
    stripped = dict(arrays)
    stripped |= {spec.key: spec.create_zeros({}) for spec in ARRAY_SPECS if spec.is_private}
    stripped |= create_pending_arrays()
    stripped["replay_starts"] = np.zeros(1, np.int64)
    stripped["replay_chance"] = np.ones(1)
    if has_pretrained_arrays(arrays):
        stripped |= _strip_pretrained_arrays(arrays)
    return stripped


def _strip_pretrained_arrays(arrays: Arrays) -> Arrays:
    """Zero the context sums, and the projection fitted to them, which the next update refits."""
    usage = np.zeros_like(arrays["imported_usage"])
    usage[:, -1] = arrays["imported_usage"][:, -1]  # The use counts.
    projection = np.zeros_like(arrays["imported_placing"])
    projection[-1, -1] = arrays["imported_placing"][-1, -1]  # The mean vector norm.
    metadata = PretrainedMetadata(*arrays["imported_facts"].tolist())
    return {
        "imported_usage": usage,
        "imported_placing": projection,
        "imported_facts": np.array(metadata._replace(fitted_token_count=0), np.float64),
    }


def validate_shapes(settings: Settings, arrays: Arrays) -> None:
    """Validate what queries rely on, without reading the weights or the replay buffer."""
    dimensions = _get_dimensions(arrays)
    specs = _select_required_specs(settings)
    _validate_layouts(specs, arrays, dimensions)
    _require_condition(
        dimensions["row_length"] > settings.vector_size,
        f"the rows of inputs are too short for vector_size={settings.vector_size}",
    )
    packed_words = arrays["words"].tobytes()
    _require_condition(
        packed_words.count(TERMINATOR) == dimensions["word_count"],
        "words and counts differ in length",
    )
    _require_condition(packed_words[-1:] in (b"", TERMINATOR), "the last word is truncated")
    _validate_bounds([s for s in specs if s.key in ("counts", "updates")], arrays, dimensions)
    _validate_range("the sum of counts", arrays["counts"].sum(dtype=float), 0, _COUNT_LIMIT)
    _validate_range("a time in updates", arrays["updates"][:, 0], 0, TIME_LIMIT)
    _validate_range("a time in fingerprints", arrays["fingerprints"][:, 1], 0, TIME_LIMIT)


def validate_training_arrays(settings: Settings, arrays: Arrays, row_length: int) -> None:
    """Validate what training relies on in addition to `validate_shapes`."""
    actual_length = arrays["inputs"].shape[1]
    _require_condition(
        actual_length == row_length,
        f"the rows of inputs have length {actual_length}, expected {row_length}",
    )
    validate_values(settings, arrays)


def validate_values(settings: Settings, arrays: Arrays) -> None:
    """Validate the counts, the indices and any pretrained arrays, on both load and save."""
    dimensions = _get_dimensions(arrays)
    word_count = dimensions["word_count"]
    _require_condition(
        word_count <= (settings.max_final_vocab or word_count),
        f"it has {word_count} words, but max_final_vocab={settings.max_final_vocab}",
    )
    _validate_bounds(_select_required_specs(settings), arrays, dimensions)
    for key in ("candidates", "candidate_fingerprints"):
        _validate_range(f"a count in {key}", arrays[key][:, 1], 1, _COUNT_LIMIT + 1)
    _validate_pending_training(arrays)
    _validate_replay_buffer(arrays, word_count)
    if has_pretrained_arrays(arrays):
        _validate_pretrained_arrays(arrays, settings.vector_size)
    if not word_count:
        return
    if settings.hs:
        _validate_tree(arrays["tree_parents"])
    else:
        _validate_noise_table(arrays["noise_table"], settings, word_count)


def _require_condition(condition: object, cause: str) -> None:
    if not condition:
        raise ValueError(cause)


def _validate_layouts(specs: Iterable[ArraySpec], arrays: Arrays, dimensions: Dimensions) -> None:
    for spec in specs:
        array = arrays[spec.key]
        shape = spec.resolve_shape(dimensions)
        has_expected_shape = array.ndim == len(shape) and all(
            expected in (None, actual) for expected, actual in zip(shape, array.shape, strict=True)
        )
        if array.dtype != spec.dtype or not has_expected_shape:
            raise ValueError(
                f"{spec.key} has the wrong shape or type: "
                f"expected {np.dtype(spec.dtype)} {shape}, got {array.dtype} {array.shape}"
            )


def _validate_bounds(specs: Iterable[ArraySpec], arrays: Arrays, dimensions: Dimensions) -> None:
    for spec in specs:
        if spec.bounds:
            start, stop = spec.bounds
            stop = dimensions[stop] if isinstance(stop, str) else stop
            _validate_range(f"a value in {spec.key}", arrays[spec.key], start, stop)


def _validate_range(subject: str, values: NDArray[Any], start: int, stop: float) -> None:
    if values.size and not (start <= values.min() and values.max() < stop):
        raise ValueError(f"{subject} is out of range [{start}, {stop})")


def _validate_pending_training(arrays: Arrays) -> None:
    _validate_range("a count in pending_update", arrays["pending_update"][2:], 0, _COUNT_LIMIT)
    _require_condition(
        arrays["pending_update"][0] == NO_FINGERPRINT or len(arrays["updates"]),
        "pending_update has a fingerprint, but updates is empty",
    )
    _require_condition(0 <= arrays["pending_drift"][0] <= 1, "pending_drift is out of range [0, 1]")


def _validate_replay_buffer(arrays: Arrays, word_count: int) -> None:
    offsets = arrays["replay_starts"]
    _require_condition(
        0 < len(offsets) <= word_count + 1
        and (offsets[0], offsets[-1]) == (0, len(arrays["replay_contexts"]))
        and (offsets[:-1] <= offsets[1:]).all(),
        "replay_starts is not a sorted list of offsets into replay_contexts",
    )
    pending_pairs = arrays["replay_loose"]
    _validate_range("a center in replay_loose", pending_pairs >> 32, 0, word_count)
    _validate_range("a context in replay_loose", pending_pairs & _LOW_32_BITS, 0, word_count)
    _require_condition(0 < arrays["replay_chance"][0] <= 1, "replay_chance is out of range (0, 1]")


def _validate_noise_table(table: NDArray[np.int64], settings: Settings, word_count: int) -> None:
    is_alias = settings.noise == "alias"
    max_length = word_count if is_alias else settings.table_size
    _require_condition(
        0 < len(table) <= max_length,
        f"noise_table has length {len(table)}, expected 1 to {max_length}",
    )
    rows = table & _LOW_32_BITS if is_alias else table
    _validate_range("a row in noise_table", rows, 0, word_count)


def _validate_tree(parents: NDArray[np.int32]) -> None:
    """Require one root, one child per branch, and a path from every vertex to the root."""
    _require_condition(
        np.array_equal(np.sort(parents), np.arange(-1, len(parents) - 1)),
        "tree_parents is not a full binary tree",
    )
    ancestors = np.append(parents | 1, -1)
    for _ in range(_MAX_TREE_DEPTH.bit_length()):  # Each step doubles the distance.
        ancestors = ancestors[ancestors]
    _require_condition((ancestors == -1).all(), "tree_parents has a cycle")


def _validate_pretrained_arrays(arrays: Arrays, vector_size: int) -> None:
    anchor_count = len(arrays["imported_homes"])
    dimensions = _get_pretrained_dimensions(len(arrays["counts"]), vector_size, anchor_count)
    _validate_layouts(_PRETRAINED_SPECS, arrays, dimensions)
    _validate_bounds(_PRETRAINED_SPECS, arrays, dimensions)
    for spec in _PRETRAINED_SPECS:
        _require_condition(np.isfinite(arrays[spec.key]).all(), f"{spec.key} is not finite")
    input_scale = PretrainedMetadata(*arrays["imported_facts"].tolist()).input_scale
    _require_condition(input_scale > 0, f"the input scale must be positive, got {input_scale}")
