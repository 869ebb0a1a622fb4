import numpy as np
import pytest
from synthetic_data import compute_psnr, make_smooth_images

import napari_refpr as rp

OPTICS = {"wavelength_nm": 633, "pitch_um": 5}


def make_point_hologram(x_offset_um, distance_mm, side=256):
    """Return the interference of a paraxial spherical wave with a plane reference wave."""
    y, x = 5 * (np.indices((side, side)) - side // 2)
    wave = np.exp(1j * np.pi * (y**2 + (x - x_offset_um) ** 2) / (633 * distance_mm))
    return abs(1 + 0.1 * wave) ** 2


def test_point_is_focused_at_its_position():
    field = rp.reconstruct_direct(make_point_hologram(2000, 60), distance_mm=60, **OPTICS)
    row, column = np.unravel_index(abs(field.data).argmax(), field.data.shape)
    assert row == 128
    assert abs(column - 128) * field.pixel_size_um[1] == pytest.approx(2000, abs=field.pixel_size_um[1])


def test_refocus_adds_to_distance():
    hologram = make_point_hologram(2000, 60)
    peaks = [
        abs(rp.reconstruct_direct(hologram, distance_mm=50, refocus_mm=offset, **OPTICS).data).max()
        for offset in (0, 10, 20)
    ]
    assert peaks[1] > 2 * max(peaks[0], peaks[2])


def test_sideband_is_half_of_field():
    hologram = make_point_hologram(2000, 60)
    full_field = rp.reconstruct_direct(hologram, sideband="all", **OPTICS).data
    right = rp.reconstruct_direct(hologram, sideband="right", **OPTICS).data
    np.testing.assert_array_equal(right, full_field[:, 128:])


def test_pinhole_gives_complex_target_in_one_transform():
    target = (0.3 + 0.6 * make_smooth_images(20, 24)) * np.exp(1j * make_smooth_images(20, 24, seed=1))
    measurement = rp.simulate(target, rp.make_reference(target.shape, kind="pinhole"))
    assert compute_psnr(rp.reconstruct_direct(measurement).data, target) > 60


def test_overlapping_reference_is_rejected():
    with pytest.raises(rp.InputError, match="beside"):
        rp.reconstruct_direct(rp.simulate(make_smooth_images(8, 8), rp.make_reference((8, 8))))


def test_negative_total_distance_is_rejected():
    with pytest.raises(rp.InputError, match="must be positive; got -10 mm"):
        rp.reconstruct_direct(make_point_hologram(2000, 60), distance_mm=50, refocus_mm=-60)


def test_refocusing_far_field_measurement_is_rejected():
    measurement = rp.simulate(make_smooth_images(8, 8), rp.make_reference((8, 8), kind="pinhole"))
    with pytest.raises(rp.InputError, match="got far field optics"):
        rp.refocused(measurement, 1)
    with pytest.raises(rp.InputError, match="`refocus_mm` must be 0"):
        rp.reconstruct_direct(measurement, refocus_mm=1)
