"""Saving and loading results and settings."""

import errno
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, is_dataclass, replace
from pathlib import Path

import dask.array
import numpy as np
import pytest
import tifffile
import zarr
from hypothesis import given
from hypothesis import strategies as st
from synthetic_data import make_smooth_images

import napari_refpr as rp
from napari_refpr.io import records
from napari_refpr.io.files import require_writable
from napari_refpr.io.images import is_grayscale_or_rgb, read_grid
from napari_refpr.io.layouts import LAYOUTS
from napari_refpr.io.ome_tiff import write_rgb_image
from napari_refpr.schema.images import Grid
from napari_refpr.schema.instrument import Instrument

from .example_results import assert_deep_equal
from .write_released import CURRENT_RESULTS as RESULTS

TARGET = rp.ImageStack(1000 * make_smooth_images(2, 12, 15), Grid(axes="ZYX", pixel_size_um=(0.2, 0.1), z_step_um=0.5))
REFERENCE = rp.make_reference((12, 15))
CAMERA = {"preset": "16-bit sCMOS", "exposures": (8, 1), "dead_fraction": 0.01, "defect_seed": 7}
FILE_NAMES = ["a.ome.tif", "a.ome.zarr"]

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_layout_covers_every_field(layout):
    data_class = layout.data_class
    expected = {field.name for field in fields(data_class)} if is_dataclass(data_class) else {*data_class.model_fields}
    if data_class is rp.Measurement:
        expected |= {f"instrument.{field.name}" for field in fields(Instrument)}
        expected -= {"instrument", "instrument.frame_shape"}  # the frame shape is that of the counts
    assert sorted(layout.get_attribute_paths().values()) == sorted(expected)


@pytest.mark.parametrize("name", FILE_NAMES)
@pytest.mark.parametrize("result_name", RESULTS)
def test_every_result_type_round_trips(result_name, name):
    rp.save(RESULTS[result_name], name)
    assert_deep_equal(rp.load(name), RESULTS[result_name])
    assert_deep_equal(rp.load(name, lazy=True), RESULTS[result_name])
    (main_stack,) = rp.read_images(name)
    assert len(main_stack.axes) == main_stack.data.ndim
    assert read_grid(name) == main_stack.grid


@pytest.mark.parametrize("name", FILE_NAMES)
def test_lazily_loaded_average_has_summary(name):
    rp.save(RESULTS["average"], name)
    average = rp.load(name, lazy=True)
    assert all(isinstance(class_average.image, np.ndarray) for class_average in average.classes)
    assert average.summary() == RESULTS["average"].summary()


@pytest.mark.parametrize("name", FILE_NAMES)
@pytest.mark.parametrize(
    "settings",
    [{"detector": CAMERA}, {"specimen": "phase"}, {"hologram": "off-axis"}, {"hologram": "in-line"}],
    ids=str,
)
def test_simulation_and_reconstruction_round_trip(settings, name):
    target = rp.ImageStack(
        make_smooth_images(2, 32, 32), Grid(axes="TYX" if "hologram" in settings else "CYX", pixel_size_um=(1, 1))
    )
    reference = None if "hologram" in settings else rp.make_reference((32, 32))
    measurement = rp.simulate(target, reference, photons=1e3, seed=0, **settings)
    for result in (measurement, rp.reconstruct(measurement, layers=2, keep_layers=True, uncertainty=True)):
        rp.save(result, name, overwrite=True)
        assert_deep_equal(rp.load(name), result)


@given(
    st.permutations("TZCQE").flatmap(lambda axes: st.integers(0, 4).map(lambda rank: "".join(axes[:rank]))),
    st.lists(st.integers(1, 4), min_size=6, max_size=6),
    st.sampled_from(["bool", "int8", "uint32", "uint64", "float16", ">f4", "complex64", "complex128"]),
)
def test_stack_round_trips_any_axes_and_dtype(tmp_path_factory, axes, lengths, dtype):
    data = np.random.default_rng(0).integers(0, 100, lengths[: len(axes) + 2]).astype(dtype)
    stack = rp.ImageStack(data, RESULTS["stack"].grid.replace(axes=axes + "YX"))
    for name in FILE_NAMES:
        rp.save(stack, path := tmp_path_factory.mktemp("any") / name)
        assert_deep_equal(rp.load(path), stack)
        assert_deep_equal(rp.load(path, lazy=True), stack)


@given(
    st.lists(st.integers(1, 4), max_size=4),
    st.tuples(st.integers(2, 6), st.integers(2, 6)),
    st.sampled_from(["uint8", "uint16", "int32", "int64", "float32", "float64"]),
    st.sampled_from(["a.ome.tif", "a.zarr"]),
)
def test_counts_round_trip_any_shape_and_dtype(tmp_path_factory, stack_shape, half_shape, dtype, name):
    shape = (2 * half_shape[0], 2 * half_shape[1])
    counts = np.random.default_rng(0).integers(0, 200, (*stack_shape, 2 * shape[0], 2 * shape[1])).astype(dtype)
    measurement = rp.Measurement(counts, rp.make_reference(shape), photons=5)
    rp.save(measurement, path := tmp_path_factory.mktemp("any") / name)
    assert_deep_equal(rp.load(path), measurement)
    np.testing.assert_array_equal(rp.load(path, lazy=True).counts.compute(), counts)


def test_ome_tiff_has_standard_axes_and_calibration():
    rp.save(result := RESULTS["reconstruction"], "a.ome.tif")
    with tifffile.TiffFile("a.ome.tif") as tiff:
        pixels = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"][0]["Pixels"]
        assert tiff.series[0].axes == "ZCYX"
        np.testing.assert_array_equal(tiff.asarray(), result.image)
    assert [pixels[f"PhysicalSize{axis}"] for axis in "ZYX"] == [0.5, 0.2, 0.1]
    assert [channel["Name"] for channel in pixels["Channel"]] == list(result.grid.channel_names)
    assert [pixels["Plane"][-1][f"Position{axis}"] for axis in "ZYX"] == pytest.approx([1.5, -1.8, 3.2])


def test_ome_zarr_has_ngff_axis_order():
    rp.save(stack := RESULTS["stack"], "a.zarr")
    del zarr.open_group("a.zarr").attrs["napari-refpr"]
    (actual,) = rp.read_images("a.zarr")
    assert (actual.axes, actual.pixel_size_um, actual.grid.z_step_um) == ("CZYX", (0.2, 0.1), 0.5)
    assert actual.grid.corner_um == pytest.approx(stack.grid.corner_um)
    np.testing.assert_array_equal(actual.data, stack.data.swapaxes(0, 1))


def test_unnamed_axis_does_not_inherit_step():
    rp.save(rp.ImageStack(np.zeros((2, 3, 8, 8)), Grid(axes="QQYX", z_step_um=3, time_step_s=2)), "a.ome.tif")
    with tifffile.TiffFile("a.ome.tif") as tiff:
        assert not {"PhysicalSizeZ", "TimeIncrement"} & set(
            tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]
        )


@pytest.mark.parametrize("sample_count", [3, 4])
def test_rgb_image_keeps_samples_and_calibration(sample_count):
    image = np.random.default_rng(0).integers(0, 256, (2, 5, 6, sample_count), np.uint8)
    write_rgb_image(Path("a.ome.tif"), image, grid := TARGET.grid.replace(position_um=(1, -2, 3)))
    np.testing.assert_array_equal(tifffile.imread("a.ome.tif"), image)
    assert read_grid("a.ome.tif") == grid
    assert is_grayscale_or_rgb("a.ome.tif")


def test_phase_is_stored_in_radians():
    rp.save(result := RESULTS["phase"], "a.ome.tif")
    np.testing.assert_allclose(tifffile.imread("a.ome.tif"), result.image / 100 * 3, rtol=1e-6)


@pytest.mark.parametrize(
    "modify_data", [lambda data: data[..., 1:], lambda data: data / np.float32(7)], ids=["cropped", "float"]
)
def test_externally_modified_file_is_read_without_record(modify_data):
    rp.save(RESULTS["stack"], "a.ome.tif")
    with tifffile.TiffFile("a.ome.tif") as tiff:
        description = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Description"]
        data = modify_data(tiff.asarray())
    tifffile.imwrite("b.ome.tif", data, photometric="minisblack", metadata={"Description": description})
    np.testing.assert_array_equal(rp.read_images("b.ome.tif")[0].data, data)
    with pytest.raises(rp.InputError, match="not saved by napari-refpr"):
        rp.load("b.ome.tif")


def test_zarr_with_missing_chunk_raises_input_error():
    rp.save(RESULTS["stack"], "a.zarr")
    next(path for path in Path("a.zarr/0/c").rglob("*") if path.is_file()).unlink()
    with pytest.raises(rp.InputError, match="planes missing"):
        rp.load("a.zarr")


@pytest.mark.parametrize("name", [*FILE_NAMES, "a.json"])
def test_provenance_accepts_numpy_values_paths_and_settings(name):
    provenance = {"custom": {"gain": np.float32(2), "centre": np.arange(2), "file": Path("b"), "grid": rp.Bench()}}
    if name == "a.json":
        rp.save_settings(provenance, name)
    else:
        rp.save(replace(REFERENCE, provenance=provenance), name)
    assert rp.load_settings(name) == {"custom": {"gain": 2, "centre": [0, 1], "file": "b", "grid": dict(rp.Bench())}}


@pytest.mark.parametrize(
    ("result", "name", "message"),
    [
        (replace(REFERENCE, provenance={"note": object()}), "a.tif", "must be numbers.*got object"),
        (np.ones((8, 8)), "a.tif", "must be a Reference.*got ndarray"),
        (rp.ImageStack(np.ones((0, 8, 8)), Grid()), "a.tif", "at least one"),
        (REFERENCE, "a.png", "must end in"),
        (REFERENCE, "absent/a.tif", "no directory"),
        (REFERENCE, "a" * 300 + ".tif", "cannot be written"),
    ],
    ids=["provenance", "array", "empty", "suffix", "directory", "long name"],
)
def test_invalid_save_raises_input_error_and_writes_nothing(result, name, message):
    with pytest.raises(rp.InputError, match=message):
        rp.save(result, name)
    assert not list(Path().iterdir())


def test_input_is_never_overwritten():
    rp.save(REFERENCE, "a.zarr")
    for output in ("a.zarr", "a.zarr/0"):
        with pytest.raises(rp.InputError, match="is an input"):
            require_writable(output, True, [None, "a.zarr"])


@pytest.mark.parametrize("name", FILE_NAMES)
def test_lazy_result_is_streamed_to_file(name):
    lazy = rp.ImageStack(dask.array.from_array(TARGET.data), TARGET.grid)
    rp.save(rp.reconstruct(rp.simulate(lazy, REFERENCE)), name)
    np.testing.assert_allclose(rp.load(name).image, TARGET.data, atol=0.1)
    assert list(Path().iterdir()) == [Path(name)]


def test_newer_format_version_raises_input_error(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(records, "FORMAT_VERSION", 99)
        rp.save(REFERENCE, "a.ome.tif")
    with pytest.raises(rp.InputError, match="format version 99"):
        rp.load("a.ome.tif")


def test_existing_file_requires_overwrite():
    rp.save(REFERENCE, "a.ome.tif")
    with pytest.raises(rp.InputError, match="exists"):
        rp.save(TARGET, "a.ome.tif")
    assert_deep_equal(rp.load("a.ome.tif"), REFERENCE)
    rp.save(TARGET, "a.ome.tif", overwrite=True)
    assert_deep_equal(rp.load("a.ome.tif"), TARGET)


@pytest.mark.parametrize("name", FILE_NAMES)
@pytest.mark.parametrize(
    ("error", "expected_error"),
    [(OSError(errno.ENOSPC, "No space left"), rp.InputError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_full_disk_or_interrupt_preserves_existing_file(name, error, expected_error):
    def raise_error(block):
        raise error

    rp.save(REFERENCE, name)
    failing_array = dask.array.zeros((3, 8, 8)).map_blocks(raise_error, meta=np.empty(0))
    with pytest.raises(expected_error):
        rp.save(rp.ImageStack(failing_array, Grid()), name, overwrite=True)
    assert_deep_equal(rp.load(name), REFERENCE)
    assert list(Path().iterdir()) == [Path(name)]


def test_task_finishing_after_failed_write_leaves_no_files():
    started = threading.Event()
    failed = threading.Event()

    def compute_block(block, block_id=None):
        if block_id[0]:
            started.wait(60)
            raise KeyboardInterrupt
        started.set()
        failed.wait(60)
        return block

    planes = dask.array.ones((2, 256, 256), chunks=(1, -1, -1)).map_blocks(compute_block, meta=np.empty(0))
    with ThreadPoolExecutor(2) as pool, dask.config.set(pool=pool):
        with pytest.raises(KeyboardInterrupt):
            rp.save(rp.ImageStack(planes, Grid()), "a.zarr")
        failed.set()
    assert not list(Path().iterdir())


def test_process_exit_during_write_preserves_existing_file():
    rp.save(REFERENCE, "a.ome.tif")
    script = (
        "import os, numpy, napari_refpr as rp\n"
        "os.fsync = lambda file: os._exit(9)\n"
        "rp.save(rp.Reference(numpy.ones((9, 9))), 'a.ome.tif', overwrite=True)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    assert_deep_equal(rp.load("a.ome.tif"), REFERENCE)


def test_saved_settings_reproduce_simulation():
    measurement = rp.simulate(TARGET, REFERENCE, photons=100, detector=CAMERA)
    rp.save_settings(measurement.provenance, "a.json")
    assert_deep_equal(rp.simulate(TARGET, REFERENCE, **rp.load_settings("a.json")["simulation"]), measurement)
