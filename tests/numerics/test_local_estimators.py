import numpy as np
import pytest
from scipy import ndimage

from napari_refpr.numerics.hot_pixels import detect_isolated_spikes, detect_residual_outliers
from napari_refpr.numerics.local_means import compute_complex_local_mean, compute_masked_local_mean
from napari_refpr.numerics.surface_fit import evaluate_surface, fit_background_surface


def test_only_isolated_bright_pixels_are_spikes():
    frames = np.ones((2, 16, 16))
    frames[0, 0, 3] = frames[1, 8, 9] = 100
    frames[1, 3, 3:5] = 100
    assert np.argwhere(detect_isolated_spikes(frames)).tolist() == [[0, 0, 3], [1, 8, 9]]


def test_isolated_residuals_are_outliers_and_correlated_residuals_are_not(rng):
    predicted = np.full((64, 64), 1e4)
    frame = rng.poisson(predicted).astype(float)
    frame[10, 20] = 0
    frame[30, 5] = 3e4
    frame[:, -1] = frame[:, -2] = frame[:, -3] = 1.2e4
    assert np.argwhere(detect_residual_outliers(frame, predicted)).tolist() == [[10, 20], [30, 5]]


def test_masked_local_mean_ignores_nan():
    image = np.full((16, 20), 3.0)
    image[4:6, 7] = np.nan
    np.testing.assert_allclose(compute_masked_local_mean(image, 2), 3, rtol=1e-5)


def test_complex_local_mean_matches_direct_normalized_convolution(rng):
    image = rng.random((40, 50)) + 1j * rng.random((40, 50))
    weight_sum = ndimage.gaussian_filter(np.ones(image.shape), 3, mode="constant")
    expected = ndimage.gaussian_filter(image, 3, mode="constant") / weight_sum
    np.testing.assert_allclose(compute_complex_local_mean(image, 3), expected, atol=2e-3)


def test_surface_fit_ignores_foreground():
    y, x = np.meshgrid(np.linspace(-1, 1, 48), np.linspace(-1, 1, 64), indexing="ij")
    background = 2 + 0.5 * y - 0.3 * x * y + x**2
    foreground = 5 * (np.hypot(y - 0.2, x) < 0.4)
    surface = fit_background_surface(background + foreground, y[:, 0], x[0], degree=2)
    assert evaluate_surface(surface, y[:, 0], x[0]) == pytest.approx(background, abs=1e-3)
