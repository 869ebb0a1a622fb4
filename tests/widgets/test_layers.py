"""Every kind of image layer is a valid input, and changes to the layers during a job do not break it."""

from copy import deepcopy

import dask.array
import numpy as np
import pytest
import tifffile
import zarr
from napari.layers.utils.stack_utils import stack_to_images
from synthetic_data import make_smooth_images

import napari_refpr as rp

IMAGE = make_smooth_images(24, 30)
RGB_IMAGE = np.dstack(make_smooth_images(3, 24, 30))


@pytest.mark.parametrize(
    ("data", "options", "expected"),
    [
        (RGB_IMAGE, {"rgb": True}, RGB_IMAGE @ [0.2125, 0.7154, 0.0721]),
        ([IMAGE, IMAGE[::2, ::2]], {"multiscale": True}, IMAGE),
        (dask.array.from_array(IMAGE, 10), {}, IMAGE),
        (zarr.array(IMAGE), {}, IMAGE),
        (IMAGE, {"scale": (3, 0.5), "translate": (-7, 40), "units": "um"}, IMAGE),
        (IMAGE, {"rotate": 30, "scale": (2, 1)}, IMAGE),
    ],
    ids=["rgb", "multiscale", "dask", "zarr", "anisotropic", "rotated"],
)
def test_result_has_the_scale_and_orientation_of_its_source(window, data, options, expected):
    source = window.viewer.add_image(data, **options)
    window.simulate_and_reconstruct()
    result = window.find_layer("result")
    np.testing.assert_allclose(result.data[-1], expected, atol=1e-3)
    step = np.subtract(result.data_to_world((0, 5, 9)), result.data_to_world((0, 0, 0)))[1:]
    np.testing.assert_allclose(step, np.subtract(source.data_to_world((5, 9)), source.data_to_world((0, 0))))


def test_transposed_view_uses_the_displayed_planes(window):
    window.viewer.add_image(stack := make_smooth_images(12, 3, 16))
    window.viewer.dims.order = (1, 0, 2)
    _, reconstruct = window.simulate_and_reconstruct()
    assert reconstruct.result.image.shape == (3, 12, 16)
    np.testing.assert_allclose(np.asarray(window.find_layer("result").data[-1]), stack, atol=1e-3)
    assert window.viewer.dims.displayed == (1, 3)


def test_running_again_replaces_only_the_result_of_the_same_input(window):
    window.viewer.add_image(IMAGE, name="first")
    window.simulate_and_reconstruct()
    names = [layer.name for layer in window.layers]
    window.simulate_and_reconstruct()
    assert [layer.name for layer in window.layers] == names
    window.viewer.add_image(1 - IMAGE, name="second")
    window.simulate_and_reconstruct()
    np.testing.assert_allclose(window.find_layer("result: first").data, IMAGE, atol=1e-3)
    np.testing.assert_allclose(window.find_layer("result: second").data[-1], 1 - IMAGE, atol=1e-3)


def test_image_edited_in_place_does_not_replace_the_earlier_result(window):
    layer = window.viewer.add_image(IMAGE.copy())
    window.simulate_and_reconstruct()
    layer.data[:] = 1 - IMAGE
    window.simulate_and_reconstruct()
    results = [layer.data for layer in window.layers if layer.name.startswith("result")]
    np.testing.assert_allclose([results[0][...], results[1][-1]], [IMAGE, 1 - IMAGE], atol=1e-3)


def test_editing_or_splitting_a_layer_invalidates_its_metadata(window, cells):
    rp.save(rp.make_reference(cells.shape), "reference.ome.tif")
    simulate = window.open_widget("Simulate")
    for name in ("cells.tif", "reference.ome.tif"):
        window.open_file(simulate, name)
    stack, reference = window.layers["cells"], window.layers["reference"]
    plane_layer = window.viewer.add_layer(stack_to_images(stack, 0)[2])
    reference.data = 0.3 * reference.data
    simulate.target.image_selector.select_layer(plane_layer)
    window.click_button(simulate, "Simulate")
    expected = rp.simulate(cells[2], rp.Reference(reference.data)).counts
    np.testing.assert_allclose(simulate.result.frames.measurement.counts, expected)
    np.testing.assert_allclose(window.run_copied_script(simulate)["measurement"].counts, expected)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (IMAGE, {"photometric": "miniswhite"}),
        (np.uint8(255 * IMAGE), {"colormap": np.ones((3, 256), np.uint16)}),
        (make_smooth_images(24, 30, 7), {"photometric": "minisblack", "planarconfig": "contig"}),
    ],
    ids=["zero is white", "palette", "seven samples"],
)
def test_file_that_napari_misreads_shows_an_error(window, data, options):
    tifffile.imwrite("a.tif", data, metadata=None, **options)
    window.viewer.open("a.tif")
    window.click_button(window.open_widget("Simulate"), "Simulate")
    assert "Open button" in window.errors.pop()


def test_channels_that_were_split_on_opening(window):
    stack = make_smooth_images(5, 2, 24, 30)
    tifffile.imwrite("a.ome.tif", stack, metadata={"axes": "ZCYX", "PhysicalSizeX": 0.5})
    window.viewer.open("a.ome.tif", channel_axis=1)
    result = window.simulate_and_reconstruct()[1].result
    np.testing.assert_allclose(result.image, stack[:, 1], atol=1e-3)
    assert result.grid.pixel_size_um == (0.5, 0.5)


def test_deleting_the_source_and_clicking_twice(window):
    window.viewer.add_image(IMAGE, name="cells")
    simulate = window.open_widget("Simulate")
    window.find_button(simulate, "Simulate").click()
    window.find_button(simulate, "Simulate").click()
    window.layers.clear()
    window.wait_for_jobs()
    assert [layer.name for layer in window.layers] == ["reference: cells", "frames: cells", "captions"]


@pytest.fixture
def running_widget(window):
    window.viewer.add_image(IMAGE, name="cells")
    reconstruct = window.open_widget("Reconstruct")
    window.click_button(window.open_widget("Simulate"), "Simulate")
    reconstruct.solver_form.set_value("layers", 100_000)
    window.click_button(reconstruct, "Reconstruct", wait=False)
    window.wait_until(lambda: reconstruct.live_run and reconstruct.live_run.iteration_count > 2)
    return reconstruct


@pytest.mark.parametrize("action", ["delete the result", "close the dock", "close the viewer"])
def test_run_stops_when_its_layer_dock_or_viewer_closes(window, running_widget, action):
    if action == "delete the result":
        window.layers.remove(window.find_layer("result"))
    elif action == "close the dock":
        window.viewer.window.remove_dock_widget(running_widget)
    else:
        window.widgets.clear()
        window.viewer.close()
    window.wait_until(lambda: not running_widget.runner.is_busy)
    assert action == "close the dock" or not any(layer.name.startswith("result") for layer in window.layers)


def test_renaming_and_a_second_widgets_job_do_not_disturb_a_run(window, running_widget):
    (result := window.find_layer("result")).name = "<b>mine</b>"
    window.click_button(reference := window.open_widget("Reference"), "Make", wait=False)
    window.wait_until(lambda: reference.result is not None)
    window.click_button(running_widget, "Pause")
    assert len(result.data) == running_widget.live_run.iteration_count + 1
    assert result.name == "<b>mine</b>"


@pytest.mark.parametrize(
    ("image", "photons", "message"), [(IMAGE * np.nan, None, "NaN"), (IMAGE, "lots", "got 'lots'")]
)
def test_invalid_input_shows_an_error_message(window, image, photons, message):
    window.viewer.add_image(image, contrast_limits=(0, 1))
    simulate = window.open_widget("Simulate")
    simulate.instrument.simulation_form.set_value("photons", photons)
    window.click_button(simulate, "Simulate")
    assert message in window.errors.pop()
    assert len(window.layers) == 1


def test_export_never_overwrites_the_file_of_an_open_image(window, cells):
    window.viewer.open("cells.tif")
    _, reconstruct = window.simulate_and_reconstruct()
    window.set_dialog_path("cells.tif")
    window.click_button(reconstruct, "Export/Image…")
    assert "never overwritten" in window.errors.pop()
    np.testing.assert_array_equal(tifffile.imread("cells.tif"), cells)


def test_closing_the_viewer_stops_learning(window, qtbot):
    window.viewer.add_image(IMAGE)
    reference = window.open_widget("Reference")
    reference.learning_form.set_values({"layers": 2, "steps": 100_000})
    window.click_button(reference, "Learn", wait=False)
    window.wait_until(lambda: reference.learning_job.checkpoints)
    window.widgets.clear()
    window.viewer.close()
    qtbot.waitUntil(lambda: not reference.runner.is_busy, timeout=30_000)  # its event loop deletes the window


def test_duplicated_frames_belong_to_the_user_and_are_reconstructed(window):
    window.viewer.add_image(IMAGE)
    reconstruct = window.open_widget("Reconstruct")
    window.click_button(window.open_widget("Simulate"), "Simulate")
    data, state, _ = window.find_layer("frames").as_layer_data_tuple()
    duplicate = window.viewer.add_image(data, name="duplicate", metadata=deepcopy(state["metadata"]))
    window.click_button(reconstruct, "Reconstruct")
    assert duplicate.visible
    np.testing.assert_allclose(reconstruct.result.image, IMAGE, atol=1e-3)
