"""From an image through Simulate and Reconstruct to a file. The display, the export and the script must agree."""

import re
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from synthetic_data import compute_diffraction_pattern, compute_psnr, make_smooth_images

import napari_refpr as rp
from napari_refpr.solver import history
from napari_refpr.widgets.common.layers.panels import get_visible_panels
from napari_refpr.widgets.reconstruct.extra_views import ExtraView


def test_one_click_reconstructs_the_current_plane_of_a_tiff(window, cells):
    window.viewer.open("cells.tif")
    window.viewer.dims.set_point(0, 3)
    reconstruct = window.open_widget("Reconstruct")
    window.click_button(window.open_widget("Simulate"), "Reconstruct ›")
    layer = window.find_layer("result")
    np.testing.assert_allclose(layer.data[-1, 0], cells[3], atol=0.5)
    assert window.viewer.dims.axis_labels == ("iteration", "z", "y", "x")
    assert window.viewer.dims.point[:2] == (len(layer.data) - 1, 3)
    assert reconstruct.status.value.startswith("Converged")
    assert "PSNR" in reconstruct.status.value


def test_two_channel_z_stack_keeps_values_scale_and_axes(window):
    stack = np.uint16(make_smooth_images(3, 2, 24, 30) * np.reshape([4000, 40], (2, 1, 1)) + 100)
    metadata = {"axes": "ZCYX", "unit": "um", "spacing": 0.7}
    tifffile.imwrite("a.tif", stack, imagej=True, resolution=(4, 4), metadata=metadata)
    window.viewer.open("a.tif")
    _, reconstruct = window.simulate_and_reconstruct()
    layer = window.find_layer("result")
    np.testing.assert_allclose(layer.scale[1:], (0.7, 1, 0.25, 0.25))
    assert [str(unit) for unit in layer.units[-2:]] == ["micrometer"] * 2
    window.export_file(reconstruct, "Image", "result.ome.tif")
    layer.save("by napari.ome.tif", plugin="napari-refpr")
    repeated = window.run_copied_script(reconstruct)["result"]
    for saved in (*rp.read_images("result.ome.tif"), *rp.read_images("by napari.ome.tif")):
        np.testing.assert_allclose(saved.data, stack, atol=0.5)
        np.testing.assert_allclose(saved.data, layer.data[-1], atol=1e-3)
        assert (saved.axes, saved.pixel_size_um, saved.grid.z_step_um) == ("ZCYX", (0.25, 0.25), pytest.approx(0.7))
        assert saved.grid == repeated.grid


def test_panels_are_captioned_and_disjoint_with_equal_contrast(window, cells):
    source = window.viewer.add_image(cells[0], contrast_limits=(500, 2000), colormap="green", scale=(2, 2), units="um")
    _, reconstruct = window.simulate_and_reconstruct(photons=100)
    panels = get_visible_panels(window.viewer)
    assert [caption.viewer_text for caption in panels] == ["Truth", "Result", "Reference", "Frame (log, not to scale)"]
    boxes = [layers[0].extent.world[:, -2:] for layers in panels.values()]
    for (first_min, first_max), (second_min, second_max) in combinations(boxes, 2):
        assert not ((first_min < second_max).all() and (second_min < first_max).all())
    result = window.find_layer("result")
    assert (result.contrast_limits, result.colormap.name) == (source.contrast_limits, "green")
    assert window.viewer.canvas.overlays.scale_bar.visible
    svg = Path(window.export_file(reconstruct, "Figure", "figure.svg")).read_text("utf-8")
    assert len(re.findall(r"<!-- \d+ \S+m -->", svg)) == 3  # the frame has no scale bar in µm
    assert "<!-- Frame (log) -->" in svg
    result.visible = False
    assert "Result" not in window.layers["captions"].features["caption"].tolist()


@pytest.mark.parametrize("use_napari_reader", [True, False])
@pytest.mark.parametrize("detector", [{}, {"preset": "16-bit sCMOS", "exposures": (20, 1)}])
def test_reopened_frames_are_reconstructed(window, cells, use_napari_reader, detector):
    frames = rp.simulate(cells, rp.make_reference(cells.shape), photons=1e3, seed=0, detector=detector)
    rp.save(frames, "frames.ome.tif")
    reconstruct = window.open_widget("Reconstruct")
    if use_napari_reader:
        window.viewer.open("frames.ome.tif")
    else:
        window.open_file(reconstruct, "frames.ome.tif")
    window.click_button(reconstruct, "Reconstruct")
    displayed = np.reshape(window.find_layer("result").data[-1], cells.shape)
    np.testing.assert_allclose(displayed, rp.reconstruct(frames).image, atol=0.1)


def test_region_is_shown_beside_the_image(window, cells):
    source = window.viewer.add_image(cells[0], scale=(2, 2), translate=(10, 10))
    shapes = window.viewer.add_shapes([[[17, 19], [41, 59]]])
    window.open_widget("Simulate").target.region_selector.select_layer(shapes)
    window.simulate_and_reconstruct()
    np.testing.assert_allclose(window.find_layer("result").data[-1], cells[0, 4:16, 5:25], atol=0.5)
    for (layer,) in get_visible_panels(window.viewer).values():
        assert layer.extent.world[0, -1] > source.extent.world[1, -1]


def test_changed_settings_are_simulated_before_they_are_reconstructed(window, cells):
    window.viewer.add_image(cells[0], name="cells")
    simulate, reconstruct = window.simulate_and_reconstruct(photons=100)
    simulate.instrument.simulation_form.set_value("photons", 1e4)
    window.click_button(simulate, "Reconstruct ›")
    assert reconstruct.result.provenance["simulation"]["photons"] == 1e4
    results = {layer.name: layer for layer in window.layers if layer.name.startswith("result")}
    assert list(results) == ["result: 100 photons, cells", "result: 10000 photons, cells"]
    assert [layer.ndim for layer in results.values()] == [2, 3]


@pytest.mark.parametrize("budget_bytes", [10**9, 60_000], ids=["whole", "a plane at a time"])
def test_export_and_script_match_the_display_after_step_resume_and_extend(window, cells, monkeypatch, budget_bytes):
    monkeypatch.setattr(history, "MAX_BUDGET_BYTES", budget_bytes)
    window.viewer.add_image(cells, name="cells")
    simulate, reconstruct = window.open_widget("Simulate"), window.open_widget("Reconstruct")
    simulate.target.current_plane_only.value = False
    window.click_button(simulate, "Simulate")
    reconstruct.solver_form.set_value("layers", 4)
    plane = window.viewer.dims.current_step[-3]
    for button, iteration_count in (("Step", 1), ("Step", 2), ("Resume", 4), ("+20", 24)):
        window.click_button(reconstruct, button)
        window.viewer.dims.set_point(0, 0)
        saved = rp.load(window.export_file(reconstruct, "Image", f"{iteration_count}.ome.tif"))
        assert window.viewer.dims.point[0] == iteration_count == len(window.find_layer("result").data) - 1
        for result in (saved, window.run_copied_script(reconstruct)["result"]):
            np.testing.assert_allclose(result.image[plane], window.find_layer("result").data[-1, plane], atol=0.05)


def test_pause_and_cancel(window, cells):
    window.viewer.add_image(cells[0])
    reconstruct = window.open_widget("Reconstruct")
    window.click_button(window.open_widget("Simulate"), "Simulate")
    reconstruct.solver_form.set_value("layers", 100_000)
    window.click_button(reconstruct, "Reconstruct", wait=False)
    window.wait_until(lambda: reconstruct.live_run and reconstruct.live_run.iteration_count > 3)
    window.click_button(reconstruct, "Pause")
    assert reconstruct.status.value.startswith("Paused")
    window.click_button(reconstruct, "Cancel")
    assert not any(layer.name.startswith("result") for layer in window.layers)


def test_plot_cursor_and_slider_are_synchronized(window, cells):
    window.viewer.add_image(cells[0])
    _, reconstruct = window.simulate_and_reconstruct()
    window.wait_until(lambda: reconstruct.plot_view.plot and len(reconstruct.plot_view.plot.panels) == 2)
    assert reconstruct.plot_view.plot.markers
    window.viewer.dims.set_point(0, 4)
    assert reconstruct.plot_view.cursor_x == 4
    reconstruct.plot_view.position_clicked.emit(7.2)
    assert window.viewer.dims.point[0] == 7


def test_result_releases_its_iteration_axis_to_a_new_stack(window, cells):
    window.viewer.add_image(cells[0])
    _, reconstruct = window.simulate_and_reconstruct()
    window.viewer.add_image(cells)
    window.viewer.dims.set_point(0, 0)
    np.testing.assert_allclose(window.find_layer("result").data, cells[0], atol=0.5)
    reconstruct.plot_view.position_clicked.emit(2)
    window.viewer.dims.set_point(-3, 4)
    assert reconstruct.views.current_iteration == 2


def test_error_change_and_predicted_frame(window):
    window.viewer.add_image(target := make_smooth_images(24, 30))
    _, reconstruct = window.simulate_and_reconstruct()
    images = np.asarray(window.find_layer("result").data)
    predicted = np.log10(compute_diffraction_pattern(images[3] + rp.make_reference(target.shape).image) + 1e-4)
    views = {
        ExtraView.ERROR: images[3] - target,
        ExtraView.CHANGE: images[3] - images[2],
        ExtraView.PREDICTED_FRAME: predicted,
    }
    for view, expected in views.items():
        reconstruct.extra_view.value = view
        np.testing.assert_allclose(window.find_layer(view.value).data[3], expected, atol=1e-3)


def test_displayed_uncertainty_is_saved_and_scripted(window, cells):
    window.viewer.open("cells.tif")
    _, reconstruct = window.simulate_and_reconstruct(photons=200)
    reconstruct.extra_view.value = ExtraView.UNCERTAINTY
    window.wait_for_jobs()
    saved = rp.load(window.export_file(reconstruct, "Image", "a.ome.tif"))
    for result in (saved, window.run_copied_script(reconstruct)["result"]):
        np.testing.assert_allclose(result.image, window.find_layer("result").data[-1], atol=0.01)
        np.testing.assert_allclose(result.uncertainty, window.find_layer("uncertainty").data[-1], rtol=1e-3)


def test_iterations_export_as_an_animation(window, cells):
    window.viewer.add_image(cells[0])
    _, reconstruct = window.simulate_and_reconstruct(photons=100)
    window.export_file(reconstruct, "Animation", "0.5um")
    with Image.open("0.5um.gif") as animation:
        assert animation.size == (30, 24)
        assert animation.n_frames > 5


@pytest.mark.parametrize("use_napari_reader", [True, False])
def test_reopened_result_has_status_plot_slider_and_export(window, cells, use_napari_reader):
    window.viewer.add_image(cells)
    _, reconstruct = window.simulate_and_reconstruct(photons=100)
    iterates = np.asarray(window.find_layer("result").data)
    window.export_file(reconstruct, "Image with every iteration", "a.ome.tif")
    window.layers.clear()
    if use_napari_reader:
        window.viewer.open("a.ome.tif")
        window.click_button(reconstruct, "Reconstruct")
    else:
        window.open_file(reconstruct, "a.ome.tif")
    np.testing.assert_allclose(window.find_layer("result").data, iterates, atol=0.01)
    assert "converged" in reconstruct.status.value
    window.wait_until(lambda: reconstruct.plot_view.plot)
    np.testing.assert_allclose(
        rp.load(window.export_file(reconstruct, "Image", "b.ome.tif")).image, iterates[-1], atol=0.01
    )


def test_phase_specimen_is_one_panel_in_radians(window):
    window.viewer.add_image(target := make_smooth_images(24, 30))
    _, reconstruct = window.simulate_and_reconstruct(specimen="phase", max_phase=2)
    assert compute_psnr(window.find_layer("phase").data[-1], 2 * target) > 60
    assert window.find_layer("phase").contrast_limits == pytest.approx([0, 2])
    assert not any("amplitude" in layer.name for layer in window.layers)
    assert "mrad" in reconstruct.status.value


def test_stack_over_the_history_budget_is_solved_one_plane_at_a_time(window, cells, monkeypatch):
    monkeypatch.setattr(history, "MAX_BUDGET_BYTES", 60_000)
    window.viewer.add_image(cells)
    _, reconstruct = window.simulate_and_reconstruct()
    window.viewer.dims.set_point(1, 4)
    window.wait_for_jobs()
    assert reconstruct.live_run.solver.measurement.plane_count == 1
    np.testing.assert_allclose(window.find_layer("result").data[-1, 4], cells[4], atol=0.5)
    np.testing.assert_allclose(rp.load(window.export_file(reconstruct, "Image", "all.ome.tif")).image, cells, atol=0.5)
