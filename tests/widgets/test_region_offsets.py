"""Layer transforms: world position = translate + scale · index."""

import numpy as np
import pytest
from synthetic_data import make_smooth_images

import napari_refpr as rp


def compute_vertical_extent(layer):
    """The world positions of the outer edges of the first and the last row."""
    top = layer.translate[-2] - layer.scale[-2] / 2
    return top, top + layer.scale[-2] * layer.data.shape[-2]


def test_opened_region_is_translated_by_its_index_times_the_step(window):
    stack = rp.calibrated(make_smooth_images(6, 20, 30), axes="ZYX", pixel_size_um=(0.5, 0.25), z_step_um=3)
    rp.save(stack[2:, 4:, 12:], "region.ome.tif")
    window.open_file(window.open_widget("Simulate"), "region.ome.tif")
    assert window.layers["region"].data_to_world((0, 0, 0)) == pytest.approx((6, 2, 3))


def test_region_of_a_transformed_layer_keeps_its_plane_position_and_pixel_size(window):
    stack = make_smooth_images(5, 24, 30)
    window.viewer.add_image(stack, scale=(3000, 500, 250), translate=(1000, 7000, -2000), units="nm")
    # Rows 3.5 to 15.5 and columns 5.5 to 21.5, in a layer with another transform.
    shapes = window.viewer.add_shapes([[[875, -162.5], [1475, 237.5]]], scale=(10, 10), translate=(0, 1000), units="nm")
    window.viewer.dims.set_point(0, 10_000)
    simulate = window.open_widget("Simulate")
    simulate.target.region_selector.select_layer(shapes)
    window.click_button(simulate, "Simulate")
    region, frames = window.find_layer("region"), window.find_layer("frames")
    np.testing.assert_array_equal(np.asarray(region.data)[0], stack[3, 4:16, 6:22])
    assert region.translate[0] == frames.translate[0] == 10_000
    assert region.scale == pytest.approx((3000, 500, 250))
    assert simulate.result.frames.measurement.grid.pixel_size_um == pytest.approx((0.5, 0.25))
    # The frame has twice as many rows as the reference beside it, and the same top and bottom edges.
    assert compute_vertical_extent(frames) == pytest.approx(compute_vertical_extent(window.find_layer("reference")))


def test_entered_pixel_size_rescales_translations_and_keeps_points_on_their_pixels(window):
    image = window.viewer.add_image(make_smooth_images(16, 16), translate=(10, 20))
    points = window.viewer.add_points([(3, 5)], translate=(10, 20))
    simulate = window.open_widget("Simulate")
    simulate.instrument.simulation_form.set_value("pixel_size_um", 0.5)
    window.click_button(simulate, "Simulate")
    assert image.data_to_world((3, 5)) == pytest.approx((6.5, 12.5))
    assert points.data_to_world((3, 5)) == pytest.approx((6.5, 12.5))


def test_saved_layer_translation_is_converted_to_micrometres(window):
    window.viewer.add_image(make_smooth_images(8, 9), scale=(500, 250), translate=(7000, -2000), units="nm").save(
        "layer.ome.tif"
    )
    (saved,) = rp.read_images("layer.ome.tif")
    assert saved.pixel_size_um == pytest.approx((0.5, 0.25))
    assert saved.grid.position_um == pytest.approx((0, 7, -2))


def test_fresnel_result_has_its_own_pixel_size_in_the_unit_of_the_hologram_layer(window):
    window.viewer.add_image(1 + make_smooth_images(32, 32), scale=(0.005, 0.005), units="mm")
    reconstruct = window.open_widget("Reconstruct")
    reconstruct.solver_form.set_value("layers", 1)
    reconstruct.hologram.form.set_values({"kind": "fresnel", "wavelength_nm": 500, "distance_mm": 40})
    window.click_button(reconstruct, "Reconstruct")
    # λz / (N · pitch) = 0.5 µm · 40 mm / 160 µm
    assert window.find_layer("amplitude").scale[-2:] == pytest.approx((0.125, 0.125))
