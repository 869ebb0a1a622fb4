import shlex
from pathlib import Path

import numpy as np
import pytest
import tifffile
from cell_phantoms import SHAPE, compute_cell_mass_pg, make_cell_phase, make_reconstruction

import napari_refpr as rp
from napari_refpr.cli import main

SERIES = np.stack([make_cell_phase((40, 30, 14, peak_rad), (60, 90, 20, 1)) for peak_rad in (2, 3)])


@pytest.fixture(autouse=True)
def _save_reconstruction(working_directory):
    rp.save(make_reconstruction(SERIES, axes="TYX"), "phase.ome.tif")


def run_mass(arguments):
    return main(["mass", *shlex.split(arguments)])


def read_columns(path):
    return np.genfromtxt(path, delimiter=",", names=True, encoding="utf-8-sig")


def test_table_plot_and_labels_are_written_and_the_labels_can_be_measured_again():
    assert run_mass("phase.ome.tif -o a.csv --time-step-s 30 --plot plot.svg --save-labels labels.ome.tif") == 0
    table = read_columns("a.csv")
    expected_masses_pg = [compute_cell_mass_pg(*cell) for cell in [(14, 2), (20, 1), (14, 3), (20, 1)]]
    np.testing.assert_allclose(table["dry_mass_pg"], expected_masses_pg, rtol=2e-3)
    assert table["time_s"].tolist() == [0, 0, 30, 30]
    assert "Dry mass (pg)" in Path("plot.svg").read_text("utf-8")
    assert run_mass("phase.ome.tif -o b.csv --time-step-s 30 --labels labels.ome.tif") == 0
    assert Path("a.csv").read_bytes() == Path("b.csv").read_bytes()


def test_labels_of_another_program_apply_to_every_frame():
    tifffile.imwrite("masks.tif", np.full(SHAPE, 300, np.uint16))
    assert run_mass("phase.ome.tif -o a.csv --labels masks.tif") == 0
    assert read_columns("a.csv")["label"].tolist() == [300, 300]


def test_no_cells_is_exit_status_3(capsys):
    assert run_mass("phase.ome.tif -o a.csv --min-peak-rad 5 --plot plot.png") == 3
    assert "No cells" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("masks.tif -o a.csv", "must be an output of `refpr reconstruct`; got masks.tif"),
        ("phase.ome.tif -o a.txt", ".csv"),
        ("phase.ome.tif -o a.csv --labels masks.tif", "got (9, 9)"),
        ("phase.ome.tif -o a.csv --labels masks.tif --split-ratio 0", "--split-ratio is for segmentation"),
    ],
)
def test_invalid_input_is_reported_and_nothing_is_written(arguments, message, capsys):
    tifffile.imwrite("masks.tif", np.ones((9, 9), np.uint8))
    assert run_mass(arguments) == 2
    assert message in capsys.readouterr().err
    assert not list(Path().glob("a.*"))
