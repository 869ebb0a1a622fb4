"""Raw frames of a bench, and holograms."""

import threading
from pathlib import Path

import numpy as np
import pytest
from synthetic_data import compute_diffraction_pattern, compute_psnr, make_smooth_images

import napari_refpr as rp
from napari_refpr.numerics.phase_unwrapping import compute_unwrapped_phase
from napari_refpr.widgets.common.layers.panels import get_visible_panels
from napari_refpr.widgets.reconstruct.extra_views import ExtraView


def test_raw_frame_with_a_painted_beam_stop(window, rng):
    target, reference = 0.2 + 0.6 * make_smooth_images(48, 48), rp.make_reference((48, 48))
    stop = np.hypot(*(np.indices((96, 96)) - 48)) < 1.5
    reconstruct = window.open_widget("Reconstruct")
    reconstruct.raw_frames.reference_selector.select_layer(window.viewer.add_image(reference.image))
    window.viewer.add_image(
        3 * rng.poisson(1e4 * compute_diffraction_pattern(target + reference.image)) * ~stop, name="raw"
    )
    reconstruct.raw_frames.frame_selectors["mask"].select_layer(window.viewer.add_labels(stop.astype(int)))
    reconstruct.raw_frames.form.set_value("pixel_size_um", 0.8)
    window.click_button(reconstruct, "Reconstruct")
    layer = window.find_layer("result")
    assert compute_psnr(layer.data[-1], target) > 38
    assert (layer.scale[-1], str(layer.units[-1])) == (0.8, "micrometer")
    assert {"Reference as designed", "As measured"} < {caption.name for caption in get_visible_panels(window.viewer)}
    np.testing.assert_allclose(window.run_copied_script(reconstruct)["result"].image, layer.data[-1], atol=1e-3)


def test_saved_calibration_applies_to_later_frames(window):
    target, design = 0.2 + 0.6 * make_smooth_images(2, 48, 48), rp.make_reference((48, 48))
    bench = rp.simulate(target, design, photons=1e4, seed=0, bench={"brightness": 0.8, "mask_shift": 0.3})
    reconstruct = window.open_widget("Reconstruct")
    reconstruct.raw_frames.reference_selector.select_layer(window.viewer.add_image(design.image))
    for name in ("blank", "flat"):
        reconstruct.raw_frames.frame_selectors[name].select_layer(window.viewer.add_image(getattr(bench, name)))
    window.viewer.add_image(bench.counts[0], name="monday")
    window.click_button(reconstruct, "Reconstruct")
    assert window.viewer.dims.axis_labels[:2] == ("iteration", "plane")
    window.export_file(reconstruct, "Calibration", "bench.ome.tif")
    window.layers.clear()
    window.viewer.add_image(bench.counts[1], name="tuesday")
    reconstruct.open_file(Path("bench.ome.tif"), reconstruct.raw_frames.reference_selector)
    window.wait_for_jobs()
    window.click_button(reconstruct, "Reconstruct")
    assert compute_psnr(window.find_layer("result: tuesday").data[-1], target[1]) > 36


@pytest.fixture
def reconstruct_sample(window):
    def run_reconstruction(sample):
        window.viewer.open_sample("napari-refpr", sample)
        reconstruct = window.open_widget("Reconstruct")
        reconstruct.hologram.form.set_value("wavelength_nm", 532)
        window.click_button(reconstruct, "Reconstruct")
        return reconstruct

    return run_reconstruction


def assert_exports_match_display(window, reconstruct):
    """Return the script's result."""
    displayed = window.find_layer("phase").data[-1]
    for result in (
        rp.load(window.export_file(reconstruct, "Image", "a.ome.tif")),
        window.run_copied_script(reconstruct)["result"],
    ):
        np.testing.assert_allclose(result.phase, displayed, atol=1e-3)
    return result


def test_phase_is_never_unwrapped_on_the_gui_thread(reconstruct_sample, monkeypatch):
    threads = set()

    def record_thread(*arguments, **keywords):
        threads.add(threading.current_thread())
        return compute_unwrapped_phase(*arguments, **keywords)

    monkeypatch.setattr("napari_refpr.results.reconstruction.compute_unwrapped_phase", record_thread)
    reconstruct_sample("in-line")
    assert threads
    assert threading.main_thread() not in threads


def test_focus_is_estimated_and_the_refocused_field_is_exported(window, reconstruct_sample):
    reconstruct = reconstruct_sample("in-line")
    assert "mm" in reconstruct.status.value
    assert assert_exports_match_display(window, reconstruct).hologram.distance_mm == pytest.approx(1, rel=0.03)
    reconstruct.hologram.focus_slider.setValue(1.1)
    window.wait_until(lambda: reconstruct.result and reconstruct.result.hologram.distance_mm == pytest.approx(1.1))
    reconstruct.hologram.focus_slider.setValue(1.2)
    window.wait_until(lambda: reconstruct.result.hologram.distance_mm == pytest.approx(1.2))
    assert reconstruct.live_run.iteration_count == 0
    assert assert_exports_match_display(window, reconstruct).hologram.distance_mm == pytest.approx(1.2)
    assert sum(layer.name.startswith("phase") for layer in window.layers) == 1


def test_sideband_can_be_moved(window, reconstruct_sample):
    reconstruct = reconstruct_sample("off-axis")
    before = reconstruct.result.hologram
    circle = window.find_layer("sideband")
    center = circle.data[0].mean(0)
    circle.data = [center + 0.5 * (circle.data[0] - center)]
    window.wait_for_jobs()
    after = assert_exports_match_display(window, reconstruct).hologram
    assert after.pupil == pytest.approx(before.pupil / 2, rel=0.01)
    assert after.carrier == pytest.approx(before.carrier, abs=1e-3)


def test_optical_path(window, reconstruct_sample):
    reconstruct = reconstruct_sample("off-axis")
    layer = window.find_layer("phase")
    assert layer.colorbar.visible
    assert layer.scale[-1] == pytest.approx(0.2)
    phase = layer.data[-1]
    reconstruct.extra_view.value = ExtraView.OPTICAL_PATH
    np.testing.assert_allclose(window.find_layer("optical path").data[-1], phase * 532 / (2 * np.pi), rtol=1e-4)


def test_image_without_fringes_is_rejected(window):
    window.viewer.open_sample("napari-refpr", "cell")
    window.click_button(window.open_widget("Reconstruct"), "Reconstruct")
    assert "does not look like a hologram" in window.errors.pop()


def test_simulated_hologram_is_scored_against_the_ground_truth(window):
    window.viewer.add_image(rp.sample("cell").data[::2, ::2])
    window.open_widget("Simulate").instrument.hologram_kind.value = "off-axis"
    _, reconstruct = window.simulate_and_reconstruct(photons=1e3, specimen="phase")
    assert "off-axis" in reconstruct.status.value
    assert float(reconstruct.status.value.partition("PSNR ")[2].split()[0]) > 28
    assert_exports_match_display(window, reconstruct)


def test_distance_stays_with_its_hologram(window, reconstruct_sample):
    reconstruct = reconstruct_sample("in-line")
    section, first_layer = reconstruct.hologram, reconstruct.frames_selector.layer
    window.wait_until(lambda: section.focus_plot.plot)
    section.focus_plot.position_clicked.emit(2.5)
    window.wait_until(lambda: reconstruct.result and reconstruct.result.hologram.distance_mm == pytest.approx(2.5))
    (second_layer,) = window.viewer.open_sample("napari-refpr", "off-axis")
    reconstruct.frames_selector.select_layer(second_layer)
    assert section.form.get_settings().distance_mm is None
    reconstruct.frames_selector.select_layer(first_layer)
    assert section.form.get_settings().distance_mm == pytest.approx(2.5)


def test_dark_frame_and_background_mask_reach_result_and_script(window):
    frame = np.asarray(rp.sample("off-axis").data, np.float32)
    reconstruct = window.open_widget("Reconstruct")
    reconstruct.hologram.dark_selector.select_layer(window.viewer.add_image(np.full(frame.shape, 500.0), name="dark"))
    mask = np.zeros(frame.shape, int)
    mask[:20] = 1
    reconstruct.hologram.mask_selector.select_layer(window.viewer.add_labels(mask))
    reconstruct.frames_selector.select_layer(window.viewer.add_image(frame + 500, name="hologram"))
    window.click_button(reconstruct, "Reconstruct")
    assert "Iteration 0" not in reconstruct.status.value
    measurement = reconstruct.live_run.measurement
    np.testing.assert_allclose(measurement.counts, frame, atol=0.1)
    np.testing.assert_array_equal(measurement.instrument.background_mask, mask)
    reconstruct.extra_view.value = ExtraView.WRAPPED_PHASE
    np.testing.assert_allclose(window.find_layer("wrapped").data[-1], np.angle(reconstruct.result.image), atol=1e-5)
    assert_exports_match_display(window, reconstruct)
