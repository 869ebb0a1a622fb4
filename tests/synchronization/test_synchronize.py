import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from synthetic_data import compute_angular_error_deg

import napari_refpr as rp


def make_corrupted_offsets(count, inlier_fraction, seed=0):
    rng = np.random.default_rng(seed)
    angles = rng.uniform(0, 2 * np.pi, count)
    outliers = rng.uniform(0, 2 * np.pi, (count, count))
    upper_triangle = np.triu(
        np.where(rng.random(outliers.shape) < inlier_fraction, angles[:, None] - angles, outliers), 1
    )
    return angles, upper_triangle - upper_triangle.T


def compute_correlation(estimate, angles):
    return abs(np.exp(1j * (estimate - angles)).mean())


@given(st.integers(1, 40), st.sampled_from([1, 2, 32]), st.booleans())
def test_exact_offsets_give_true_angles(count, k_max, refine):
    angles, offsets = make_corrupted_offsets(count, 1)
    estimate = rp.synchronize(offsets, k_max=k_max, refine=refine)
    assert estimate[0] == 0
    assert compute_angular_error_deg(estimate, angles).max() < (0.05 if refine or k_max == 1 else 90 / k_max)


def test_single_frequency_equals_leading_eigenvector():
    offsets = make_corrupted_offsets(60, 0.4)[1]
    leading_eigenvector = np.linalg.eigh(np.exp(1j * offsets) - np.eye(60))[1][:, -1]
    assert compute_angular_error_deg(rp.synchronize(offsets, k_max=1), np.angle(leading_eigenvector)).max() < 0.05


@pytest.mark.parametrize("seed", range(3))
def test_more_frequencies_and_refinement_improve_accuracy(seed):
    angles, offsets = make_corrupted_offsets(100, 0.11, seed)
    classical, initial, refined = (
        compute_correlation(rp.synchronize(offsets, **settings), angles)
        for settings in ({"k_max": 1}, {"k_max": 128, "refine": False}, {"k_max": 128})
    )
    assert classical < initial <= refined
    assert refined > 0.98


@pytest.mark.parametrize("seed", range(2))
def test_cycle_consistency_recovers_angles_from_7_percent_inliers(seed):
    angles, offsets = make_corrupted_offsets(100, 0.07, seed)
    assert compute_correlation(rp.synchronize(offsets, k_max=128), angles) > 0.95


@pytest.mark.parametrize("seed", [2, 6, 7])
def test_greedy_estimator_recovers_angles_where_eigenvectors_fail(seed):
    angles, offsets = make_corrupted_offsets(100, 0.07, seed)
    assert compute_correlation(rp.synchronize(offsets, k_max=128), angles) > 0.85


def test_chain_measured_in_one_direction(rng):
    angles = rng.uniform(0, 2 * np.pi, 50)
    offsets = np.where(np.eye(50, k=1), angles[:, None] - angles, np.nan)
    assert compute_angular_error_deg(rp.synchronize(offsets), angles).max() < 0.1


def test_large_sparse_graph(rng):
    angles = rng.uniform(0, 2 * np.pi, 1500)
    rows, columns = np.divmod(rng.choice(1500**2, 20_000, replace=False), 1500)
    offsets = np.where(rng.random(20_000) < 0.7, angles[rows] - angles[columns], rng.uniform(0, 7, 20_000))
    estimate = rp.synchronize(sparse.coo_array((offsets, (rows, columns)), (1500, 1500)), k_max=16)
    assert np.quantile(compute_angular_error_deg(estimate, angles), 0.9) < 1


def test_weights_override_outlier_majority():
    angles, inliers = make_corrupted_offsets(30, 1)
    _, outliers = make_corrupted_offsets(30, 1, seed=1)
    is_inlier = abs(np.subtract.outer(range(30), range(30))) < 4
    estimate = rp.synchronize(np.where(is_inlier, inliers, outliers), weights=np.where(is_inlier, 1, 1e-4))
    assert compute_angular_error_deg(estimate, angles).max() < 1


def test_disconnected_graph_error_lists_components():
    offsets = np.full((5, 5), np.nan)
    offsets[0, 1] = offsets[2, 3] = offsets[3, 4] = 1
    with pytest.raises(rp.InputError, match="2 connected components: 0, 1; 2, 3, 4"):
        rp.synchronize(offsets)


@pytest.mark.parametrize(
    ("offsets", "settings", "message"),
    [
        (np.zeros((3, 4)), {}, "square"),
        (np.full((3, 3), np.inf), {}, "finite"),
        (np.zeros((3, 3)), {"weights": -np.ones((3, 3))}, "non-negative"),
        (np.zeros((3, 3)), {"k_max": 0}, "k_max.* 0"),
    ],
)
def test_invalid_input_raises_input_error(offsets, settings, message):
    with pytest.raises(rp.InputError, match=message):
        rp.synchronize(offsets, **settings)
