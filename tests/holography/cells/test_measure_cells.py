import csv
import tracemalloc
from dataclasses import replace

import dask
import dask.array
import numpy as np
import pytest
from cell_phantoms import SHAPE, compute_cell_mass_pg, make_cell_phase, make_reconstruction

import napari_refpr as rp
from napari_refpr.schema.convergence import ConvergenceStatus
from napari_refpr.schema.optics import Hologram

PEAKS_RAD = [2, 2.2, 2.4]
SERIES = np.stack([make_cell_phase((30 + 15 * frame, 30, 14, PEAKS_RAD[frame]), (45, 90, 20, 1)) for frame in range(3)])
"""The left cell passes the right one in raster order."""


def test_table_has_the_analytic_mass_area_and_position_of_each_tracked_cell():
    table = rp.measure_cells(make_reconstruction(SERIES, axes="TYX", time_step_s=60, origin=(10, 20)))
    table = {name: column[np.lexsort((table["frame"], table["x_um"].round()))] for name, column in table.items()}
    assert table["frame"].tolist() == [0, 1, 2] * 2
    assert table["time_s"].tolist() == [0, 60, 120] * 2
    assert table["label"].tolist() == [1] * 3 + [2] * 3
    expected_masses_pg = [compute_cell_mass_pg(14, peak) for peak in PEAKS_RAD] + [compute_cell_mass_pg(20, 1)] * 3
    np.testing.assert_allclose(table["dry_mass_pg"], expected_masses_pg, rtol=2e-3)
    np.testing.assert_allclose(table["y_um"], [20, 27.5, 35, 27.5, 27.5, 27.5], atol=1e-6)
    np.testing.assert_allclose(table["x_um"], [12.5] * 3 + [27.5] * 3, atol=1e-6)
    np.testing.assert_allclose(table["area_um2"], np.pi * np.repeat([14, 20], 3) ** 2 / 8, rtol=0.03)
    assert not table["touches_border"].any()


def test_given_labels_keep_their_values_and_apply_to_every_frame():
    labels = np.full(SHAPE, -1)
    labels[20:70, 65:115], labels[:, :50] = 4_000_000_000, 7
    result = make_reconstruction(SERIES)
    table = rp.measure_cells(result, labels, refractive_increment_ml_per_g=0.2, time_step_s=2)
    assert table["label"].tolist() == [7, 4_000_000_000] * 3
    assert table["touches_border"].tolist() == [True, False] * 3
    assert table["time_s"].tolist() == [0, 0, 2, 2, 4, 4]
    np.testing.assert_allclose(table["dry_mass_pg"][1::2], 0.9 * compute_cell_mass_pg(20, 1), rtol=2e-3)
    assert "The border cuts 1 cell" in table.summary()


@pytest.mark.parametrize("convert", [np.asarray, np.float32, dask.array.from_array, rp.calibrated])
def test_measuring_the_segmentation_equals_the_default(convert):
    result = make_reconstruction(SERIES)
    np.testing.assert_equal(rp.measure_cells(result, convert(rp.segment_cells(result))), rp.measure_cells(result))


def test_each_index_of_another_axis_is_tracked_separately():
    table = rp.measure_cells(make_reconstruction(np.stack([SERIES] * 2), axes="ZTYX", time_step_s=1))
    assert table["label"].tolist() == [1, 2] * 3 + [3, 4] * 3
    assert table["time_s"][::2].tolist() == [0, 1, 2] * 2


def test_frame_without_signal_has_no_cells_and_no_mass():
    result = make_reconstruction(SERIES)
    result.statuses[1] = ConvergenceStatus.NO_SIGNAL
    table = rp.measure_cells(result)
    assert sorted(zip(table["frame"], table["label"], strict=True)) == [(0, 1), (0, 2), (2, 1), (2, 2)]
    assert np.isnan(rp.measure_cells(result, SERIES > 0)["dry_mass_pg"]).tolist() == [False, True, False]


def test_frame_without_cells_gives_empty_columns():
    table = rp.measure_cells(make_reconstruction(np.zeros(SHAPE)))
    assert {len(column) for column in table.values()} == {0}
    assert table.summary() == "No cells."


def test_lazy_series_is_computed_once_and_never_held_in_memory():
    computed_frames = []

    def compute_frame(block_id):
        computed_frames.append(block_id[0])
        return make_cell_phase((50, 50, 10, 2), shape=(256, 256))[None]

    phase = dask.array.map_blocks(compute_frame, chunks=((1,) * 32, 256, 256), meta=np.empty((0, 0, 0), np.float32))
    result = make_reconstruction(phase)
    with dask.config.set(scheduler="synchronous"):
        rp.segment_cells(make_reconstruction(phase[:1]))  # imports are not part of the peak
        computed_frames.clear()
        tracemalloc.start()
        labels = rp.segment_cells(result)
        table = rp.measure_cells(result, labels)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert computed_frames == [*range(32)] * 2
    assert peak_bytes < 0.75 * phase.nbytes
    assert table["label"].tolist() == [1] * 32
    np.testing.assert_allclose(table["dry_mass_pg"], compute_cell_mass_pg(10, 2), rtol=5e-3)


def test_csv_has_the_tables_numbers_including_negative_ones(working_directory):
    table = rp.measure_cells(make_reconstruction(-SERIES[0], position_um=(0, -100, 0)), SERIES[0] > 0)
    rp.write_cells(table, "cells.csv")
    (row,) = csv.DictReader((working_directory / "cells.csv").read_text("utf-8-sig").splitlines())
    assert float(row["dry_mass_pg"]) == table["dry_mass_pg"][0] < 0
    assert float(row["y_um"]) == table["y_um"][0] < 0


def test_plot_has_a_curve_for_each_cell_in_a_readable_time_unit():
    table = rp.measure_cells(make_reconstruction(SERIES), time_step_s=5400)
    plot = table.plot()
    first_curve, _ = plot.panels[0].curves
    assert (plot.label, list(first_curve.x)) == ("Time (h)", [0, 1.5, 3])
    np.testing.assert_allclose(first_curve.y, [compute_cell_mass_pg(14, peak) for peak in PEAKS_RAD], rtol=2e-3)


@pytest.mark.parametrize(
    ("changes", "arguments", "message"),
    [
        ({}, {"labels": np.ones((9, 9), int)}, r"`labels` must have the shape .* got \(9, 9\)"),
        ({}, {"labels": np.full(SHAPE, 0.5)}, "`labels` must be integers; got 0.5"),
        ({}, {"refractive_increment_ml_per_g": 0}, "`refractive_increment_ml_per_g` must be greater than 0"),
        ({"hologram": Hologram(kind="off-axis")}, {}, "`wavelength_nm`=None"),
        ({"grid": rp.calibrated(SERIES).grid}, {}, "`pitch_um`=None"),
        ({"hologram": Hologram(kind="fresnel")}, {}, "got a fresnel hologram"),
        ({"hologram": Hologram(kind="in-line", wavelength_nm=400, pitch_um=2, distance_mm=1)}, {}, "wider than 20 px"),
    ],
)
def test_invalid_input_raises_input_error(changes, arguments, message):
    with pytest.raises(rp.InputError, match=message):
        rp.measure_cells(replace(make_reconstruction(SERIES), **changes), **arguments)


@pytest.mark.parametrize("function", [rp.segment_cells, rp.measure_cells])
def test_array_is_not_a_reconstruction(function):
    with pytest.raises(rp.InputError, match="`reconstruction` must be the result of reconstruct; got ndarray"):
        function(SERIES)
