import numpy as np
import pytest

from napari_refpr.metrics.image_quality import (
    MAX_PSNR_DB,
    compute_normalized_psnr,
    compute_normalized_ssim,
    compute_phase_error_mrad,
)
from napari_refpr.schema.value_map import ValueMap

VALUE_MAP = ValueMap(low=100, high=300)
TRUTH = np.linspace(120, 280, 64).reshape(8, 8)


def test_psnr_uses_the_value_range_as_the_peak():
    estimates = TRUTH + np.reshape([20, 2, 0], (3, 1, 1))
    assert compute_normalized_psnr(estimates, TRUTH, VALUE_MAP) == pytest.approx([20, 40, MAX_PSNR_DB], abs=1e-3)


def test_phase_error_scales_with_max_phase():
    assert compute_phase_error_mrad(40, ValueMap(specimen="phase", max_phase=2)) == pytest.approx(20)


def test_ssim_of_uniform_images_is_the_luminance_term():
    ssim = compute_normalized_ssim(np.full((8, 8), 200.0), np.full((8, 8), 300.0), VALUE_MAP)
    assert ssim == pytest.approx(2 * 0.5 / (1 + 0.5**2), abs=1e-3)
