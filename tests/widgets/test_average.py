from pathlib import Path

import numpy as np
import pytest
import tifffile
from synthetic_data import compute_angular_error_deg, compute_psnr, make_asymmetric_particle, make_posed_tiles

import napari_refpr as rp


def test_average_exclude_show_and_export(window):
    angles = np.arange(24.0)
    window.viewer.add_image(
        make_posed_tiles(make_asymmetric_particle(), angles),
        name="tiles",
        scale=(1, 0.1, 0.1),
        units=("pixel", "um", "um"),
    )
    average = window.open_widget("Average")
    window.click_button(average, "Average")
    np.testing.assert_allclose(window.find_layer("average").data, make_asymmetric_particle(), atol=0.15)
    for view in ("Table of particles", "Angles as arrows", "Variance", "Aligned tiles, best first"):
        window.click_button(average, f"Show/{view}")
        assert all(layer.scale[-1] == 0.1 for layer in window.layers if layer.name != "captions")
    average.step_slider.slider.value = 5
    np.testing.assert_allclose(window.find_layer("aligned tile").data, make_asymmetric_particle(), atol=0.2)
    average.table.selectRow(23)
    worst = average.table.tile_indices[23]
    assert window.viewer.dims.point[-3] == worst
    window.click_button(average, "Exclude")
    poses = rp.read_poses(window.export_file(average, "Table of particles", "poses.csv"))
    assert compute_angular_error_deg(poses.angles, angles).max() < 0.3
    assert np.flatnonzero(~poses.kept).tolist() == [worst]
    for result in (
        window.run_copied_script(average)["average"],
        rp.load(window.export_file(average, "Averages", "a.ome.tif")),
    ):
        np.testing.assert_array_equal(result.kept, poses.kept)
        np.testing.assert_allclose(result.image, window.find_layer("average").data, atol=1e-4)
        assert result.grid.pixel_size_um == (0.1, 0.1)


def test_tiles_around_points_on_a_scaled_image(window):
    angles = np.arange(6.0)
    window.viewer.add_image(
        np.hstack(make_posed_tiles(make_asymmetric_particle((33, 33)), angles)), scale=(0.5, 0.5), translate=(9, 4)
    )
    average = window.open_widget("Average")
    window.viewer.add_points([(9 + 8, 4 + 8 + 16.5 * tile) for tile in range(6)])
    average.picking_form.set_value("tile_size", 33)
    window.click_button(average, "Average")
    assert compute_angular_error_deg(average.result.average.angles, angles).max() < 0.5
    assert abs(average.result.average.shifts).max() < 0.1
    other = np.pad(np.hstack(make_posed_tiles(make_asymmetric_particle((33, 33), seed=1), angles)), 10)
    average.other_image_selector.select_layer(
        window.viewer.add_image(other, name="other", scale=(0.5, 0.5), translate=(4, -1))
    )
    window.click_button(average, "Apply")
    assert compute_psnr(window.find_layer("average: other").data, make_asymmetric_particle((33, 33), seed=1)) > 25
    np.testing.assert_allclose(
        window.run_copied_script(average)["average"].image, average.result.average.image, atol=1e-4
    )


def test_all_channels_of_the_two_channel_sample_are_averaged(window):
    window.viewer.open_sample("napari-refpr", "mixed-pores")
    average = window.open_widget("Average")
    average.picking_form.set_value("diameter", 32)
    average.averaging_form.set_value("classes", "1")
    window.click_button(average, "Pick")
    window.click_button(average, "Average")
    assert average.result.average.channel_count == 2


def test_from_an_unpicked_two_channel_field_to_a_figure(window):
    window.viewer.open(rp.sample_path("mixed-pores.tif"))
    average = window.open_widget("Average")
    average.picking_form.set_value("diameter", 32)
    window.click_button(average, "Pick")
    window.click_button(average, "Average")
    result = average.result.average
    assert [(class_average.symmetry, class_average.channel_count) for class_average in result.classes] == [
        (8, 2),
        (9, 2),
    ]
    average.gallery.itemClicked.emit(average.gallery.item(1))
    members = set(np.flatnonzero(result.labels == 1))
    assert set(average.table.get_selected_tiles()) == members == set(window.find_layer("picks").selected_data)
    average.table.selectRow(result.count)
    window.click_button(average, "Exclude")
    saved = rp.load(window.export_file(average, "Averages", "a.ome.tif"))
    for repeated in (saved, window.run_copied_script(average)["average"]):
        assert repeated.classes[1].count == len(members) - 1
        np.testing.assert_allclose(repeated.classes[1].image[1], window.find_layer("class 1, c1").data, atol=1e-3)
    figure = Path(window.export_file(average, "Figure", "figure.svg")).read_text("utf-8")
    assert [text for text in ("9-fold", "resolution", "50 nm", f"n = {result.count}") if text not in figure] == []
    window.layers.clear()
    window.open_file(average, "a.ome.tif")
    assert average.status.value == saved.summary()
    assert average.gallery.count() == 3


def test_fields_are_pooled_at_a_typed_pixel_size(window):
    field = rp.sample("pore-field").data
    window.viewer.add_image(field[:290], name="upper")
    window.viewer.add_image(field[290:], name="lower")
    average = window.open_widget("Average")
    average.picking_form.set_values({"diameter": 30, "pixel_size_nm": 5})
    average.pooled_list.item(0).setCheckState(average.pooled_list.item(0).checkState().Checked)
    window.click_button(average, "Pick")
    window.click_button(average, "Average")
    for result in (average.result.average, window.run_copied_script(average)["average"]):
        assert result.count > 85
        assert result.ring_diameter_px * result.grid.pixel_size_um[0] == pytest.approx(0.107, rel=0.02)


def test_localizations_are_rendered_at_the_typed_pixel_size(window):
    Path("locs.csv").write_text('"id","x [nm]","y [nm]"\n1,1005,2005\n2,1005,2005\n3,1205,2105\n')
    average = window.open_widget("Average")
    average.picking_form.set_value("pixel_size_nm", 10)
    window.open_file(average, "locs.csv")
    layer = window.layers["locs"]
    assert (layer.data[0, 0], layer.data[10, 20]) == (2, 1)
    np.testing.assert_allclose(layer.data_to_world((0, 0)), (2.005, 1.005))


def test_reconstruction_is_repeated_without_the_prior_for_averaging(window):
    window.viewer.open_sample("napari-refpr", "particle")
    average = window.open_widget("Average")
    simulate, reconstruct = window.simulate_and_reconstruct(copies=24, photons=30, seed=0)
    window.click_button(reconstruct, "Average ›")
    window.click_button(average, "Average")
    frames = simulate.result.frames.measurement
    assert np.median(compute_angular_error_deg(average.result.average.angles, frames.provenance["angles"])) < 1
    expected = rp.reconstruct(frames, prior=False).image
    np.testing.assert_allclose(average.result.tiles.data, expected, atol=0.01)
    np.testing.assert_allclose(window.run_copied_script(average)["tiles"].data, expected, atol=0.01)
    average.step_slider.slider.value = 0
    assert reconstruct.views.current_iteration == reconstruct.views.iteration_count


def make_particle_row(count=6):
    return np.pad(np.hstack(make_posed_tiles(make_asymmetric_particle(), np.arange(float(count)))), 8)


def test_threshold_slider_selects_the_picks_of_that_threshold(window, rng):
    field = make_particle_row() * np.linspace(1, 2, 256) + rng.normal(0, 0.2, (56, 256))
    window.viewer.add_image(field)
    average = window.open_widget("Average")
    average.picking_form.set_value("diameter", 26)
    window.click_button(average, "Pick")
    np.testing.assert_allclose(window.find_layer("picks").data, rp.pick_particles(field, 26))
    average.threshold_slider.slider.value = 92
    expected = rp.pick_particles(field, 26, average.picking_form.get_value("threshold"))
    assert 0 < len(expected) < 6
    np.testing.assert_allclose(window.find_layer("picks").data, expected)


def test_table_selects_the_same_particle_after_a_point_is_deleted(window):
    window.viewer.add_image(make_particle_row())
    average = window.open_widget("Average")
    centers = [(27.5, 27.5 + 40 * tile) for tile in range(6)]
    points = window.viewer.add_points(centers)
    average.picking_form.set_value("tile_size", 40)
    window.click_button(average, "Average")
    points.data = np.vstack([points.data[1:], (5, 5)])
    average.table.selectRow(average.table.tile_indices.tolist().index(3))
    np.testing.assert_array_equal(points.data[list(points.selected_data)], [centers[3]])


def test_synchronization_montage_and_iterations_are_shown(window):
    angles = np.arange(9.0)
    tiles = make_posed_tiles(make_asymmetric_particle(), angles)
    window.viewer.add_image(tiles)
    average = window.open_widget("Average")
    window.click_button(average, "Average")
    window.click_button(average, "Show/Synchronization")
    sorted_angles = np.sort(angles % (2 * np.pi))
    offsets = np.radians(window.find_layer("offsets").data)
    assert np.cos(offsets - sorted_angles[:, None] + sorted_angles).min() > 0.999
    np.testing.assert_allclose(window.find_layer("many frequencies").data, make_asymmetric_particle(), atol=0.2)
    window.click_button(average, "Show/Montage of each class")
    np.testing.assert_allclose(window.find_layer("montage").data, np.tile(make_asymmetric_particle(), (3, 3)), atol=0.3)
    window.click_button(average, "Show/Iterations as a stack")
    np.testing.assert_allclose(window.find_layer("iterations").data[0], tiles.mean(0), atol=0.01)


def test_pooled_rgb_fields_are_picked_on_the_alignment_channel(window, rng):
    for name, count in (("first", 5), ("second", 4)):
        green = make_particle_row(count).clip(0)
        colors = np.stack([np.zeros_like(green), green, np.zeros_like(green)], -1) + 0.05 * rng.random(
            (*green.shape, 3)
        )
        window.viewer.add_image(colors / 10, name=name, rgb=True)
    average = window.open_widget("Average")
    average.picking_form.set_value("diameter", 26)
    average.averaging_form.set_value("channel", 1)
    average.pooled_list.item(0).setCheckState(average.pooled_list.item(0).checkState().Checked)
    window.click_button(average, "Pick")
    window.click_button(average, "Average")
    result = average.result.average
    assert (result.channel_count, result.sources.names) == (3, ("second",) * 4 + ("first",) * 5)
    np.testing.assert_allclose(window.run_copied_script(average)["average"].image, result.image, atol=1e-4)


def test_rgb_file_opens_as_channels_and_keeps_its_pixel_size(window, rng):
    colors = rng.integers(0, 255, (40, 40, 3), np.uint8)
    tifffile.imwrite("rgb.tif", colors, photometric="rgb", resolution=(1e6, 1e6), resolutionunit="centimeter")
    average = window.open_widget("Average")
    window.open_file(average, "rgb.tif")
    np.testing.assert_array_equal(window.find_layer("green").data, colors[..., 1])
    average.picking_form.set_values({"diameter": 10, "pixel_size_nm": 5})
    window.click_button(average, "Pick")
    assert "states a pixel size of 10 nm" in window.errors.pop()


def test_localizations_are_aligned_exported_and_paired_with_a_second_table(window, rng):
    angles = np.arange(12.0)
    centers = 400 * np.arange(12) * (1 + 1j)
    for name, sites in (
        ("first", np.array([-40 - 20j, -20j, 40 - 20j, 0 + 60j, 30 + 20j])),
        ("second", np.array([45])),
    ):
        positions = np.repeat(centers[:, None] + (sites - 6 - 4j) * np.exp(1j * angles)[:, None], 30, axis=1).ravel()
        noisy = np.column_stack([positions.real, positions.imag]) + rng.normal(0, 4, (len(positions), 2))
        np.savetxt(f"{name}.txt", np.column_stack([np.repeat(np.arange(12), 30 * len(sites)), noisy]))
    average = window.open_widget("Average")
    average.table_options.columns.value = "group=0, x=1, y=2"
    average.table_options.unit.value = "nm"
    for name in ("second", "first"):
        window.open_file(average, f"{name}.txt")
    window.click_button(average, "Average")
    aligned = np.loadtxt(window.export_file(average, "Aligned localizations", "aligned.csv"), delimiter=",", skiprows=1)
    assert np.std(aligned[:, :2].reshape(-1, 5, 30, 2).mean(2), axis=0).max() < 3
    average.other_image_selector.select_layer(window.layers["second"])
    window.click_button(average, "Apply")
    image = average.result.average.image
    peak = np.unravel_index(image.argmax(), image.shape) - (np.array(image.shape) - 1) / 2
    np.testing.assert_allclose(5 * peak, (-4, 39), atol=6)
