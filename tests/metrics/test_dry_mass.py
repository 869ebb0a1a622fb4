import numpy as np
import pytest

from napari_refpr.metrics.dry_mass import compute_max_equivalent_diameter_px, measure_dry_mass

LABELS = np.repeat([0, 1, 3, 3], 25).reshape(10, 10)


def test_dry_mass_is_optical_volume_over_refractive_increment():
    optical_path_um = np.reshape([0.09, 0.18], (2, 1, 1)) * np.ones((10, 10))
    masses_pg = measure_dry_mass(optical_path_um, LABELS, (0.5, 0.2))
    assert list(masses_pg) == [1, 3]
    np.testing.assert_allclose(masses_pg[3], [2.5, 5])  # 5 µm² at 0.5 and 1 pg/µm²


@pytest.mark.parametrize("labels", [LABELS, np.stack([LABELS] * 3)])
def test_equivalent_diameter_is_per_plane(labels):
    assert compute_max_equivalent_diameter_px(labels) == pytest.approx(7.979, abs=1e-3)  # a disc of 50 px²
