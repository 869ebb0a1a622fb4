import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio

import napari_refpr as rp


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.float32])
@pytest.mark.parametrize("data_range", [None, 255])
def test_psnr_matches_scikit_image_for_each_plane(dtype, data_range, rng):
    truth = rng.integers(10, 250, (3, 8, 9)).astype(dtype)
    estimates = rng.integers(0, 256, (2, 3, 8, 9)).astype(dtype)
    peak = data_range or np.ptp(truth.astype(float))
    expected = [
        [peak_signal_noise_ratio(truth[plane], images[plane], data_range=peak) for plane in range(3)]
        for images in estimates
    ]
    np.testing.assert_allclose(rp.compute_psnr(estimates, truth, data_range), expected, rtol=1e-5)


def test_complex_error_is_relative_to_largest_magnitude():
    assert rp.compute_psnr(np.full((4, 4), 2j + 0.2), np.full((4, 4), 2j)) == pytest.approx(20)


@pytest.mark.parametrize(
    ("estimate", "truth", "message"),
    [
        (np.ones((4, 4)), np.ones((4, 4)), "data_range"),
        (np.eye(4), np.eye(5), "one shape"),
        (np.ones((2, 4, 4)), np.ones((3, 4, 4)), "one shape"),
        (np.eye(4), np.eye(4) * np.nan, "NaN"),
    ],
)
def test_invalid_arguments_raise_input_error(estimate, truth, message):
    with pytest.raises(rp.InputError, match=message):
        rp.compute_psnr(estimate, truth)
