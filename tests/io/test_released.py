"""Compatibility with the files of released format versions, which are never regenerated."""

import numpy as np
import pytest
from synthetic_data import compute_psnr

import napari_refpr as rp
from napari_refpr.io import ome_tiff
from napari_refpr.io.layouts import FORMAT_VERSION
from napari_refpr.io.migrations import migrate_record
from napari_refpr.io.records import from_record
from napari_refpr.io.tiff import open_tiff

from .example_results import POSES, PROVENANCE, RESULTS, assert_deep_equal
from .write_released import CURRENT_FILES, RELEASED_DIRECTORY


@pytest.mark.parametrize("suffix", [".ome.tif", ".ome.zarr"])
def test_format_1_files_load_completely(suffix):
    """The files contain a target of 8 × 10 px with the values 100 to 179."""
    target = 100 + np.arange(80).reshape(8, 10)
    reference = rp.load(RELEASED_DIRECTORY / "1" / "reference.ome.tif")
    measurement = rp.load(RELEASED_DIRECTORY / "1" / "measurement.ome.tif")
    result = rp.load(RELEASED_DIRECTORY / "1" / f"reconstruction{suffix}")
    average = rp.load(RELEASED_DIRECTORY / "1" / "average.ome.tif")
    assert reference.schedule.shape == (3, 3)
    np.testing.assert_array_equal(measurement.reference.image, reference.image)
    assert (measurement.photons, measurement.instrument.detector.exposures) == (1e4, (30, 1))
    assert measurement.is_ideal
    assert result.is_ideal
    assert compute_psnr(rp.reconstruct(measurement).image / 79, target / 79) > 35
    assert compute_psnr(result.image / 79, target / 79) > 35
    assert result.grid.pixel_size_um == average.grid.pixel_size_um == (0.5, 0.5)
    np.testing.assert_allclose(np.exp(1j * average.angles), [1, 1j, -1, -1j] * 2, atol=0.02)
    np.testing.assert_array_equal(average.labels == 0, average.kept)
    np.testing.assert_allclose(rp.read_poses(RELEASED_DIRECTORY / "1" / "poses.csv").angles, average.angles, atol=1e-6)
    assert rp.load_settings(RELEASED_DIRECTORY / "1" / "settings.json") == measurement.provenance


def load_with_migration(result_name, monkeypatch, **fields):
    """Load a file of format 1 as if it had been saved with ``fields``."""
    monkeypatch.setattr(ome_tiff, "migrate_record", dict)
    with open_tiff(RELEASED_DIRECTORY / "1" / f"{result_name}.ome.tif") as tiff:
        record = ome_tiff.read_record(tiff)
        record["content"]["fields"] |= {name: {"value": value} for name, value in fields.items()}
        return from_record(migrate_record(record), ome_tiff.read_arrays(tiff, record, lazy=False))


def test_format_1_provenance_migrates_to_fields(monkeypatch):
    simulation = {"geometry": {"pitch_um": 3.45}, "amplitude_noise": "signal-dependent"}
    measurement = load_with_migration("measurement", monkeypatch, provenance={"simulation": simulation})
    assert (measurement.optics.pitch_um, measurement.instrument.noise_model) == (3.45, "signal-dependent")
    assert not load_with_migration("measurement", monkeypatch, provenance={"calibration": {}}).is_ideal
    learned = {"learned": {"settings": {"specimen": "phase", "max_phase": 2}}}
    assert load_with_migration("reference", monkeypatch, provenance=learned).training_value_map.max_phase == 2
    assert load_with_migration("average", monkeypatch, provenance={"given_poses": True}).aligned_by == "given poses"
    assert load_with_migration("average", monkeypatch, significant=False).aligned_by == "nothing"


@pytest.mark.parametrize("name", [*(f"{result_name}.ome.tif" for result_name in RESULTS), "phase.ome.zarr"])
def test_format_2_files_load_completely(name):
    assert_deep_equal(rp.load(RELEASED_DIRECTORY / "2" / name.replace(" ", "-")), RESULTS[name.partition(".")[0]])


def test_format_2_tables_and_settings_load():
    assert rp.load_settings(RELEASED_DIRECTORY / "2" / "settings.json") == PROVENANCE
    for name, values in vars(rp.read_poses(RELEASED_DIRECTORY / "2" / "poses.csv")).items():
        np.testing.assert_allclose(values, getattr(POSES, name), atol=1e-5)


def test_current_format_files_load_completely():
    directory = RELEASED_DIRECTORY / str(FORMAT_VERSION)
    assert rp.load_settings(directory / "settings.json") == PROVENANCE
    for path in directory.glob("*.ome.*"):
        assert_deep_equal(rp.load(path), CURRENT_FILES[path.name])
