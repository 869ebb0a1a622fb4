"""Import and export of references as images."""

import numpy as np
import pytest
from PIL import Image

import napari_refpr as rp

from .example_results import RESULTS, assert_deep_equal, make_ramp

BINARY = (make_ramp(6, 8) > 0.4).astype(np.float32)
GRAY = 0.25 + make_ramp(6, 8, max_value=0.5)

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.bmp"])
@pytest.mark.parametrize(("image", "bits"), [(BINARY, 1), (BINARY, 8), (GRAY, 8)], ids=["1 bit", "binary", "gray"])
def test_export_round_trips_values_and_pixel_size(image, bits, name):
    rp.export_reference(rp.Reference(image, pixel_size_um=(5, 8)), name, bits=bits)
    with Image.open(name) as exported_image:
        assert exported_image.mode == {1: "1", 8: "L"}[bits]
        assert tuple(map(float, exported_image.info["dpi"])) == pytest.approx((25_400 / 8, 25_400 / 5), rel=1e-4)
    reloaded = rp.load_reference(name)
    np.testing.assert_allclose(reloaded.image, image, atol=0.5 / 255)
    assert reloaded.pixel_size_um == pytest.approx((5, 8), rel=1e-4)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize(("levels", "bits"), [(BINARY, 1), (GRAY, 8)], ids=["1 bit", "gray"])
def test_phase_export_reloads_as_phase(levels, bits, name):
    rp.export_reference(reference := rp.Reference(np.exp(1j * np.pi * levels)), name, bits=bits)
    np.testing.assert_allclose(rp.load_reference(name).image, reference.image, atol=np.pi / 2 / 255)


@pytest.mark.parametrize(("name", "size"), [("a.png", None), ("a.bmp", None), ("a.tif", None), ("a.png", (1e-4, 1e-4))])
def test_missing_or_subnanometer_pixel_size_round_trips(name, size):
    rp.export_reference(rp.Reference(BINARY, pixel_size_um=size), name)
    assert rp.load_reference(name).pixel_size_um == size


@pytest.mark.parametrize(
    ("reference", "name", "bits", "message"),
    [
        (rp.Reference(GRAY), "a.png", 1, "gray levels"),
        (rp.Reference(GRAY), "a.png", 4, "`bits` must be 1 or 8; got 4"),
        (rp.Reference(2 * BINARY), "a.png", 8, "from 0 to 1"),
        (rp.Reference(GRAY * 1j), "a.png", 8, "pure phase"),
        (rp.Reference(np.exp(-1j * GRAY)), "a.png", 8, "pure phase"),
        (rp.Reference(np.exp(1j * GRAY)), "a.bmp", 8, "BMP"),
        (rp.make_reference((8, 8), placement="adjacent"), "a.bmp", 8, "position"),
    ],
)
def test_lossy_export_raises_input_error(reference, name, bits, message):
    with pytest.raises(rp.InputError, match=message):
        rp.export_reference(reference, name, bits=bits)


def test_external_image_is_transmittance_by_default():
    Image.fromarray((102 * BINARY).astype(np.uint8)).save("a.png")
    np.testing.assert_allclose(rp.load_reference("a.png").image, 0.4 * BINARY)
    phase = rp.load_reference("a.png", modulation="phase")
    np.testing.assert_allclose(np.angle(phase.image), 0.4 * np.pi * BINARY, atol=1e-6)


@pytest.mark.parametrize("values", [0.5 * BINARY[None, None], BINARY.astype(np.uint8)], ids=["floats", "0 and 1"])
def test_npy_array_loads_unscaled(values):
    np.save("a.npy", values)
    np.testing.assert_array_equal(rp.load_reference("a.npy").image, values.squeeze())


@pytest.mark.parametrize("result_name", ["measurement", "calibration"])
def test_reference_loads_from_measurement_or_calibration(result_name):
    rp.save(RESULTS[result_name], "a.ome.tif")
    assert_deep_equal(rp.load_reference("a.ome.tif"), RESULTS[result_name].reference)


@pytest.mark.parametrize(("file_name", "bits"), [("mask.png", 1), ("mask.tif", 8)])
@pytest.mark.parametrize(
    "settings", [{"placement": "adjacent"}, {"placement": "adjacent", "modulation": "phase"}, {"kind": "slit"}]
)
def test_exported_reference_keeps_its_window(tmp_path, settings, file_name, bits):
    reference = rp.make_reference((8, 12), **settings)
    rp.export_reference(reference, tmp_path / file_name, bits=bits)
    reloaded = rp.load_reference(tmp_path / file_name)
    assert reloaded.window == (0, 0, 8, 12)
    np.testing.assert_allclose(reloaded.image, reference.image, atol=1e-6)
