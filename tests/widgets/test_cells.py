from pathlib import Path

import dask.array
import numpy as np
import pytest
from cell_phantoms import compute_cell_mass_pg, make_cell_phase, make_reconstruction
from matplotlib.colors import to_rgba

import napari_refpr as rp
from napari_refpr.io.color import CURVE_COLORS

PEAKS_RAD = [2, 2.4, 2.8]
SERIES = np.stack([make_cell_phase((30, 30, 14, peak_rad), (60, 90, 20, 1)) for peak_rad in PEAKS_RAD])


def open_series(window, path):
    rp.save(make_reconstruction(SERIES, axes="TYX", time_step_s=10), path)
    widget = window.open_widget("Reconstruct")
    window.open_file(widget, path)
    return widget


def read_displayed_masses(widget):
    return {label: float(mass) for label, _, mass in widget.cells.frame_table.rows}


def test_table_and_plot_follow_the_slider_and_equal_the_exports(window):
    widget = open_series(window, "phase.ome.tif")
    window.click_button(widget, "Dry mass")
    window.wait_until(lambda: widget.cells.plot_view.plot)
    widget.cells.plot_view.position_clicked.emit(18)
    assert window.viewer.dims.point[-3] == widget.cells.plot_view.cursor_x == 20
    expected_masses_pg = {1: compute_cell_mass_pg(14, 2.8), 2: compute_cell_mass_pg(20, 1)}
    assert read_displayed_masses(widget) == pytest.approx(expected_masses_pg, rel=2e-3)

    exported = np.genfromtxt(window.export_file(widget, "Dry masses", "cells.csv"), delimiter=",", skip_header=1)
    np.testing.assert_array_equal(exported[:, 5], window.run_copied_script(widget)["table"]["dry_mass_pg"])
    np.testing.assert_array_equal(exported[::2, 5], widget.cells.plot_view.plot.panels[0].curves[0].y)
    assert "cell 2" in Path(window.export_file(widget, "Growth curves", "growth.svg")).read_text("utf-8")


def test_edited_labels_of_a_lazy_series_clear_the_table_and_are_measured_again(window):
    widget = open_series(window, "phase.ome.zarr")
    window.click_button(widget, "Segment")
    layer = window.find_layer("cells")
    np.testing.assert_array_equal(layer.extent.world, window.find_layer("phase").extent.world[:, -3:])
    window.click_button(widget, "Dry mass")
    layer.fill((1, 60, 90), 9)
    assert widget.cells.table is None
    assert "labels have changed" in widget.status.value
    window.click_button(widget, "Dry mass")
    assert widget.cells.table["label"].tolist() == [1, 2, 1, 9, 1, 2]
    np.testing.assert_equal(window.run_copied_script(widget)["table"], widget.cells.table)


def test_new_labels_layer_has_no_iteration_axis_and_is_measured(window):
    (hologram,) = window.viewer.open_sample("napari-refpr", "time-lapse")
    hologram.data = hologram.data[:2, :96, :96]
    widget = window.open_widget("Reconstruct")
    widget.hologram.form.set_values({"wavelength_nm": 532, "distance_mm": 0})
    window.click_button(widget, "Reconstruct")
    phase_layer = window.find_layer("phase")
    window.viewer._new_labels()  # the layer list's button
    layer = window.layers[-1]
    assert (layer.data.shape, phase_layer.ndim) == ((2, 96, 96), 4)
    np.testing.assert_array_equal(layer.extent.world, phase_layer.extent.world[:, -3:])
    layer.brush_size = 50
    layer.paint((0, 42, 44), 5)
    window.viewer.dims.set_point(-3, 0)
    window.click_button(widget, "Dry mass")
    volume_um3 = np.pi * (18 * 0.4) ** 2 / 2 * (4 * 18 / 30) * 0.532 / (2 * np.pi)
    assert read_displayed_masses(widget) == {5: pytest.approx(volume_um3 / 0.18, rel=0.03)}


def test_scrubbing_a_lazy_series_shows_direct_reconstructions_and_keeps_the_table(window):
    holograms = rp.sample("time-lapse").data[::6, :96, :96]
    window.viewer.add_image(dask.array.from_array(holograms, (1, -1, -1)))
    widget = window.open_widget("Reconstruct")
    widget.hologram.form.set_values({"wavelength_nm": 532, "pitch_um": 0.4, "distance_mm": 0})
    window.viewer.dims.set_point(-3, 0)
    window.click_button(widget, "Reconstruct")
    window.click_button(widget, "Dry mass")
    layer = window.find_layer("cells")
    assert to_rgba(CURVE_COLORS[0]) == pytest.approx(layer.get_color(1))

    window.viewer.dims.set_point(-3, 2)
    assert not widget.runner.is_busy
    assert "direct reconstruction" in widget.status.value
    direct = rp.reconstruct(widget.live_run.measurement, method="direct")
    np.testing.assert_allclose(window.find_layer("phase").data[-1, 2], direct.phase[2], atol=1e-4)

    window.wait_until(lambda: widget.result and widget.live_run.single_plane == 2)
    assert widget.cells.table["frame"].tolist() == [0, 1, 2]
    assert list(read_displayed_masses(widget)) == [1]
    window.click_button(widget, "+20")
    assert (widget.cells.table, widget.cells.labels_selector.layer, layer.visible) == (None, None, False)
