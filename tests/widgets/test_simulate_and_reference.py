from pathlib import Path

import numpy as np
import pytest
import tifffile
from qtpy.QtWidgets import QCheckBox, QComboBox, QLabel, QLineEdit
from synthetic_data import compute_psnr, make_smooth_images

import napari_refpr as rp
from napari_refpr.io.samples import SAMPLE_NAMES
from napari_refpr.planning import tolerances
from napari_refpr.widgets.common.controls.layout import Section


@pytest.mark.parametrize("name", ["Reference", "Simulate", "Reconstruct", "Average"])
def test_widget_has_tooltips_and_fits_a_small_screen(window, name):
    widget = window.open_widget(name)
    controls = [child for kind in (QCheckBox, QComboBox, QLineEdit) for child in widget.findChildren(kind)]
    controls += [button.native for button in widget.buttons]
    for control in controls:
        assert control.toolTip() or control.parent().toolTip() or control.parent().inherits("QAbstractSpinBox")
    assert widget.widget().sizeHint().height() < 680
    for section in widget.findChildren(Section):
        section.expand_section()
    assert widget.widget().minimumSizeHint().width() < widget.minimumWidth() + 30


@pytest.mark.parametrize("name", SAMPLE_NAMES)
def test_samples_open_with_a_layer_for_each_channel(window, name):
    sample, layers = rp.sample(name), window.viewer.open_sample("napari-refpr", name)
    assert len({layer.colormap.name for layer in layers}) == sample.channel_count
    for index, layer in enumerate(layers):
        np.testing.assert_array_equal(layer.data, sample.channel(index).data)
        np.testing.assert_allclose(layer.scale[-2:], sample.pixel_size_um)


def test_stopped_learning_keeps_the_best_reference_for_simulate(window, cells):
    window.viewer.add_image(cells, name="cells")
    reference, simulate = window.open_widget("Reference"), window.open_widget("Simulate")
    reference.learning_form.set_values({"layers": 3, "steps": 400})
    window.click_button(reference, "Learn", wait=False)
    window.wait_until(lambda: len(reference.learning_job.checkpoints) > 2)
    window.click_button(reference, "Stop")
    assert "kept the best so far" in reference.status.value
    reference.checkpoint_slider.slider.value = 1
    np.testing.assert_array_equal(
        window.find_layer("reference in training").data, reference.learning_job.checkpoints[1]
    )
    reference.solver_form.set_value("layers", 3)
    window.click_button(reference, "Compare")
    default, learned = reference.table.rows
    assert learned[1] > default[1]
    assert "at 10,000 photons" in reference.status.value
    assert "dB after 3 iterations, which" in reference.status.value
    window.click_button(reference, "Simulate ›")
    assert not any("in training" in layer.name for layer in window.layers)
    window.click_button(simulate, "Simulate")
    np.testing.assert_array_equal(
        simulate.result.frames.measurement.reference.schedule, reference.result.reference.schedule
    )


def test_phase_reference_learned_from_crops_of_a_directory_is_compared_on_crops(window, cells):
    Path("images").mkdir()
    for index, plane in enumerate(cells):
        tifffile.imwrite(f"images/{'abcde'[index]}.tif", plane)
    window.viewer.add_image(cells[0])
    reference = window.open_widget("Reference")
    reference.directory_edit.value = "images"
    reference.learning_form.set_values({"layers": 2, "steps": 4, "crop": 12, "specimen": "phase"})
    window.click_button(reference, "Learn")
    learned = window.run_copied_script(reference)["reference"]
    np.testing.assert_allclose(learned.image, window.find_layer("2 iterations").data, atol=1e-4)
    window.click_button(reference, "Compare")
    expected = rp.compare_references(cells[0], {"learned": learned}, specimen="phase", photons=1e4, seed=0)
    assert len(expected.scores["learned"]) == 4
    assert reference.table.rows[1][1:] == pytest.approx(expected.rows()[0][1:], abs=0.11)


def test_mask_is_exported_as_shown_and_at_its_size(window, cells):
    window.viewer.open("cells.tif")
    reference = window.open_widget("Reference")
    reference.construction_form.set_value("feature", 2)
    window.click_button(reference, "Make")
    assert "6 × 7.5 µm" in reference.status.value
    for mask in (
        rp.load_reference(window.export_file(reference, "1-bit mask", "mask.png")),
        window.run_copied_script(reference)["reference"],
    ):
        np.testing.assert_array_equal(mask.image, window.find_layer("feature 2").data)
        assert mask.pixel_size_um == (0.25, 0.25)


def test_reference_of_another_size_suggests_resizing(window, cells):
    window.viewer.add_image(cells[0])
    reference, simulate = window.open_widget("Reference"), window.open_widget("Simulate")
    window.set_dialog_path(rp.sample_path("reference-64.ome.tif"))
    window.click_button(reference, "Load…")
    window.click_button(simulate, "Simulate")
    assert "Resize to fit" in window.errors.pop()
    simulate.reference.resize_checkbox.value = True
    window.click_button(simulate, "Simulate")
    assert simulate.result.frames.measurement.reference.image.shape == (24, 30)


def test_saturation_is_forecast_and_settings_round_trip(window, cells):
    window.viewer.add_image(cells[0])
    simulate = window.open_widget("Simulate")
    instrument = simulate.instrument
    instrument.simulation_form.set_value("photons", 1e4)
    instrument.detector_preset.value = "16-bit sCMOS"
    instrument.bench_preset.value = "typical"
    window.wait_until(lambda: "will saturate" in simulate.saturation_label.value)
    window.click_button(simulate, "Use suggested exposures")
    window.wait_until(lambda: "No pixel" in simulate.saturation_label.value)
    settings = instrument.get_settings()
    assert settings.bench == rp.Bench(preset="typical")
    window.set_dialog_path("settings.json")
    window.click_button(simulate, "Settings/Save…")
    instrument.detector_preset.value = instrument.bench_preset.value = "ideal"
    window.click_button(simulate, "Settings/Load…")
    assert instrument.get_settings() == settings


def test_controls_without_effect_are_disabled_with_the_reason(window, cells):
    window.viewer.add_image(cells[0])
    simulate, reconstruct = window.simulate_and_reconstruct()
    raw_reference = reconstruct.raw_frames.reference_selector.control
    assert not raw_reference.enabled
    assert "carry their own" in raw_reference.tooltip
    assert "phase specimen" in simulate.instrument.simulation_form.controls["max_phase"].tooltip
    simulate.instrument.hologram_kind.value = "in-line"
    assert not simulate.reference.selector.control.enabled
    assert not window.find_button(simulate, "Tolerances").isEnabled()


def test_dose_slider_shows_the_dose(window):
    window.viewer.add_image(target := make_smooth_images(32, 32))
    simulate = window.open_widget("Simulate")
    simulate.dose_form.set_value("doses", (10, 1e4))
    simulate.dose_form.set_value("draws", 1)
    window.click_button(simulate, "Sweep doses")
    assert "2 times the camera pixels" in simulate.status.value
    scores = {}
    for step in range(4):
        simulate.dose_slider.slider.value = step
        scores[simulate.dose_slider.label.value] = compute_psnr(window.find_layer("by dose").data, target)
    assert scores["10 photons\ndefault"] < 30 < 40 < scores["10,000 photons\nadjacent default"]
    np.testing.assert_allclose(
        window.run_copied_script(simulate)["plan"].psnr_db.ravel(), list(scores.values()), atol=0.01
    )


def test_tolerance_table_is_shown_exported_and_scripted(window, monkeypatch):
    monkeypatch.setattr(tolerances, "IMPERFECTIONS", {"brightness": tolerances.IMPERFECTIONS["brightness"]})
    window.viewer.add_image(make_smooth_images(32, 32))
    simulate = window.open_widget("Simulate")
    window.click_button(simulate, "Tolerances")
    assert simulate.table.control.data.to_list() == [list(row) for row in simulate.table.rows]
    assert simulate.table.rows == window.run_copied_script(simulate)["table"].rows()
    assert ",".join(simulate.table.rows[0]) in Path(window.export_file(simulate, "Table", "t.csv")).read_text("utf-8")


def test_set_up_button_shows_the_bench_diagram(window):
    simulate = window.open_widget("Simulate")
    window.click_button(simulate, "Set-up")
    (diagram,) = [label for label in simulate.findChildren(QLabel) if label.isWindow()]
    assert diagram.pixmap().width() > 700
    diagram.close()


def test_placement_applies_to_making_and_learning(window, cells):
    window.viewer.add_image(cells)
    reference = window.open_widget("Reference")
    reference.construction_form.set_value("placement", "adjacent")
    reference.learning_form.set_values({"layers": 2, "steps": 1})
    for button in ("Make", "Learn"):
        window.click_button(reference, button)
        assert reference.result.reference.window == (0, 0, 24, 30)
        assert window.run_copied_script(reference)["reference"].image.shape == (24, 60)


def test_input_units_resolve_an_ambiguous_image(window):
    window.viewer.add_image(0.06 * make_smooth_images(16, 16))
    simulate = window.open_widget("Simulate")
    window.click_button(simulate, "Simulate")
    assert "may or may not be transmittances" in window.errors.pop()
    for units, message in (
        ("transmittance", "Range 0 to 1 mapped to transmittance"),
        ("arbitrary", "Range 0 to 0.06 mapped to transmittance"),
        ("radians", "Range 0 to 0.06 mapped to phase 0 to 0.06 rad"),
    ):
        simulate.instrument.simulation_form.set_value("units", units)
        window.click_button(simulate, "Simulate")
        assert message in simulate.status.value
        scripted = window.run_copied_script(simulate)["measurement"]
        np.testing.assert_array_equal(scripted.counts, simulate.result.frames.measurement.counts)
