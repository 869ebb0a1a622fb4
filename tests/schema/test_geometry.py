import pytest

import napari_refpr as rp
from napari_refpr.reporting.instrument import describe_geometry
from napari_refpr.schema.geometry import compute_dose_j_per_cm2


def test_default_distance_gives_nyquist_sampling():
    geometry = rp.Geometry(wavelength_nm=500, pitch_um=5)
    assert geometry.get_distance_mm((200, 200), (10, 10)) == pytest.approx(40)  # 2 · 2 mm · 5 µm / 0.5 µm
    assert geometry.compute_frame_shape((200, 200), (10, 10)) == (400, 400)
    assert "numerical aperture 0.025; resolution 20 µm" in describe_geometry(geometry, (200, 200), (10, 10))


def test_reported_resolution_is_limited_by_the_objective():
    assert "resolution 0.38 µm" in describe_geometry(rp.Geometry(magnification=60), (256, 256), (0.107, 0.107))


@pytest.mark.parametrize(
    ("keywords", "side", "pixel_um", "message"),
    [
        ({}, 256, 0.107, "magnification of at least 8.3"),
        ({"distance_mm": 5}, 256, 5, "undersampled.*at least 31.3 mm"),
        ({"distance_mm": 500}, 256, 5, "`sensor_px` is 2,048: use a distance of 31.3 mm"),
        ({}, 2000, 5, "use a smaller region"),
    ],
)
def test_infeasible_geometry_raises_input_error_with_a_remedy(keywords, side, pixel_um, message):
    with pytest.raises(rp.InputError, match=message):
        describe_geometry(rp.Geometry(**keywords), (side, side), (pixel_um, pixel_um))


def test_dose_converts_to_joules_per_cm2():
    photon_joules = 2.4797 * 1.60218e-19  # 500 nm in eV
    assert compute_dose_j_per_cm2(1e4, 500, (2, 5)) == pytest.approx(1e4 * photon_joules / 1e-7, rel=1e-4)
