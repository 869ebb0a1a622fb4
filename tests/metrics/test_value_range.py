import dask.array
import numpy as np
import pytest
from synthetic_data import compute_diffraction_pattern, compute_psnr, make_cell_phantom, make_smooth_images

import napari_refpr as rp
from napari_refpr.metrics.value_range import estimate_value_map
from napari_refpr.reporting.instrument import describe_value_map
from napari_refpr.schema.images import Grid, as_stack

IMAGE = (100 + 900 * make_smooth_images(3, 48, 48)).round().astype(np.uint16)


def estimate_map(images):
    return estimate_value_map(as_stack(images, "The image"), "The image")


@pytest.mark.parametrize("as_array", [np.asarray, lambda image: dask.array.from_array(image, (2, 20, 20))])
def test_hot_pixels_do_not_set_the_range(as_array):
    hot_image = IMAGE.copy()
    hot_image[0, 5, 5] = hot_image[2, 0, 47] = 65_535
    value_map = estimate_map(as_array(hot_image))
    assert (value_map.low, value_map.high, value_map.outlier_count) == (100, 1000, 2)
    assert "2 isolated outliers" in describe_value_map(value_map)


def test_small_bright_object_sets_the_range():
    image = IMAGE[0] + 20_000 * make_cell_phantom(48, [(20, 20)], 2.5)
    assert (estimate_map(image).high, estimate_map(image).outlier_count) == (image.max(), 0)


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (0.2 + 0.5 * make_smooth_images(8, 8), (0, 1)),
        (make_smooth_images(8, 8) * 4 - 3, (-3, 1)),
        (np.full((8, 8), 7), (7, 8)),
    ],
)
def test_range_without_outliers(image, expected):
    assert (estimate_map(image).low, estimate_map(image).high) == expected


@pytest.mark.parametrize("axes", ["ZCYX", "CZYX"])
@pytest.mark.parametrize("as_array", [np.asarray, dask.array.from_array])
def test_dim_and_bright_channels_reach_the_same_psnr(axes, as_array):
    scales = np.reshape([20, 50_000], (2, 1, 1) if axes == "ZCYX" else (2, 1, 1, 1))
    normalized = np.array(
        [[make_smooth_images(32, 32, seed=2 * row + column) for column in range(2)] for row in range(2)]
    )
    stack = rp.ImageStack(as_array(scales * normalized), Grid(axes=axes))
    result = rp.reconstruct(rp.simulate(stack, rp.make_reference((32, 32)), photons=1e4, seed=0))
    assert result.value_map.high == (20, 50_000)
    assert compute_psnr(result.image / scales, normalized).min() > 42
    assert compute_psnr(result.amplitude, normalized).min() > 42


UNIT_IMAGE = make_smooth_images(16, 16)
REFERENCE = rp.make_reference((16, 16))


@pytest.mark.parametrize(
    "image",
    [UNIT_IMAGE * 4095 / 65535, UNIT_IMAGE * 16383 / 65535, 0.8 + 0.201 * UNIT_IMAGE, 0.5 * UNIT_IMAGE - 0.01],
    ids=["12-bit", "14-bit", "above one", "below zero"],
)
def test_ambiguous_floats_require_units_or_a_value_range(image):
    with pytest.raises(rp.InputError, match=r"`units`.*`value_range`"):
        rp.simulate(image, REFERENCE)
    with pytest.raises(rp.InputError, match="`units`"):
        rp.learn_reference(image, steps=1)
    assert rp.learn_reference(image, units="arbitrary", layers=1, steps=1).image.shape == (16, 16)
    for settings, transmittance in (
        ({"units": "arbitrary"}, UNIT_IMAGE),
        ({"units": "transmittance"}, image.clip(0, 1)),
        ({"value_range": (-1, 3)}, (image + 1) / 4),
    ):
        expected = compute_diffraction_pattern(transmittance + REFERENCE.image)
        np.testing.assert_allclose(rp.simulate(image, REFERENCE, **settings).counts, expected, 1e-3, 1e-4)


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (np.full((16, 16), 0.1), (0, 1)),
        (0.01 * make_smooth_images(48, 48) + np.pad([[0.9]], (20, 27)), (0, 1)),
        (0.8 + (0.2 + 2e-7) * UNIT_IMAGE, (0, 1)),
        (UNIT_IMAGE - 0.02, (-0.02, 0.98)),
        (0.06 * UNIT_IMAGE - 0.01, (-0.01, 0.05)),
        (0.8 + 0.6 * UNIT_IMAGE, (0.8, 1.4)),
    ],
    ids=["constant", "point emitter", "rounding error", "full span", "dim and signed", "far above one"],
)
def test_unambiguous_floats_need_no_units(image, expected):
    assert (estimate_map(image).low, estimate_map(image).high) == pytest.approx(expected, abs=1e-6)


def test_units_are_decided_for_all_channels_together():
    channels = np.stack([UNIT_IMAGE, 0.1 * UNIT_IMAGE])
    assert estimate_map(rp.ImageStack(channels, Grid(axes="CYX"))).high == (1, 1)
    assert estimate_map(rp.ImageStack(5 * channels, Grid(axes="CYX"))).high == pytest.approx((5, 0.5))


def test_radians_are_simulated_as_phase_delays():
    phase = 2.5 * UNIT_IMAGE
    measurement = rp.simulate(phase, REFERENCE, units="radians")
    expected = compute_diffraction_pattern(np.exp(1j * phase) + REFERENCE.image)
    np.testing.assert_allclose(measurement.counts, expected, 1e-3, 1e-4)
    repeated = rp.simulate(phase, REFERENCE, **measurement.provenance["simulation"])
    np.testing.assert_array_equal(repeated.counts, measurement.counts)


@pytest.mark.parametrize(
    ("scale", "settings", "message"),
    [
        (255, {"units": "transmittance"}, "must lie within 0 to 1"),
        (4095, {"units": "radians"}, "span at most 1,000 rad"),
        (1, {"units": "transmittance", "specimen": "phase"}, "`units` must suit"),
        (1, {"units": "transmittance", "value_range": (0, 2)}, "`value_range` does not apply"),
    ],
)
def test_contradictory_units_raise_input_error(scale, settings, message):
    with pytest.raises(rp.InputError, match=message):
        rp.simulate(scale * UNIT_IMAGE, REFERENCE, **settings)
