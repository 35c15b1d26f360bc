import numpy as np
import pytest

from growvec import Settings
from growvec.arrays import compute_row_layout
from growvec.distributed.aggregation import ReplicatedLayer, compute_curvature_weights

VECTOR_SIZE = 20
SETTINGS = Settings(optimizer="rowwise", vector_size=VECTOR_SIZE)
RATE = 0.15
REPLICA_COUNT = 4
ISOTROPIC_CURVATURE = np.eye(VECTOR_SIZE, dtype=np.float32) / VECTOR_SIZE


def simulate_round(edit_rows, curvature=ISOTROPIC_CURVATURE, accumulator=1.0):
    """Edit each replica's copy of 1,500 rows. Return the merged delta and the merged indices."""
    initial = np.zeros((1500, compute_row_layout("rowwise", VECTOR_SIZE).column_count), np.float32)
    initial[:, :VECTOR_SIZE] = 1
    initial[:, VECTOR_SIZE] = accumulator
    layers = [
        ReplicatedLayer(initial.copy(), SETTINGS, index, REPLICA_COUNT)
        for index in range(REPLICA_COUNT)
    ]
    for layer in layers:
        layer.begin_round([])
        edit_rows(layer.rows, layer.replica_index)
    updates_by_owner = zip(*(layer.collect_updates() for layer in layers), strict=True)
    merged_rows = [
        owner.merge_updates(updates, curvature, RATE, compute_curvature_weights)
        for owner, updates in zip(layers, updates_by_owner, strict=True)
    ]
    for layer in layers:
        layer.begin_round(merged_rows)
        np.testing.assert_array_equal(layer.rows, layers[0].rows)
    return layers[0].rows - initial, np.concatenate([rows.indices for rows in merged_rows])


def create_uniform_edit(accumulator_increment):
    def edit_rows(rows, replica_index):
        rows[:, :VECTOR_SIZE] += 0.5
        rows[:, VECTOR_SIZE] += accumulator_increment

    return edit_rows


def test_merge_sends_only_changed_rows_and_preserves_single_update():
    def edit_rows(rows, replica_index):
        rows[7 * replica_index, : VECTOR_SIZE + 1] += 100

    delta, merged_indices = simulate_round(edit_rows)
    assert sorted(merged_indices) == [0, 7, 14, 21]
    np.testing.assert_allclose(delta[merged_indices, : VECTOR_SIZE + 1], 100, rtol=1e-5)
    assert np.count_nonzero(delta) == REPLICA_COUNT * (VECTOR_SIZE + 1)


@pytest.mark.parametrize(("increment", "factor"), [(2**-10, REPLICA_COUNT), (2**12, 1)])
def test_merge_sums_slow_rows_averages_fast_rows_and_sums_accumulators(increment, factor):
    delta, _ = simulate_round(create_uniform_edit(increment))
    np.testing.assert_allclose(delta[:, :VECTOR_SIZE], 0.5 * factor, rtol=0.01)
    np.testing.assert_allclose(delta[:, VECTOR_SIZE], REPLICA_COUNT * increment)


def test_merge_averages_along_high_curvature_and_sums_along_low_curvature():
    curvature = np.diag(np.arange(VECTOR_SIZE) == 3).astype(np.float32)
    delta, _ = simulate_round(create_uniform_edit(16), curvature, accumulator=100)
    assert delta[0, 3] == pytest.approx(0.5, rel=0.01)
    assert (np.delete(delta[0, :VECTOR_SIZE], 3) > 0.8 * 0.5 * REPLICA_COUNT).all()


def test_merge_averages_rows_whose_accumulator_increment_is_rounded_away():
    delta, _ = simulate_round(create_uniform_edit(0.01), accumulator=1e8)
    np.testing.assert_allclose(delta[:, :VECTOR_SIZE], 0.5, rtol=0.01)
