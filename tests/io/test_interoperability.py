"""Saved results as other programs' readers and validators see them."""

from dataclasses import replace
from pathlib import Path

import dask.array
import numpy as np
import pytest
import tifffile
import yaozarrs
import zarr
from napari_builtins.io import magic_imread
from PIL import Image, ImageSequence

import napari_refpr as rp
from napari_refpr.schema.images import Grid

from .example_results import OFF_AXIS, RESULTS, assert_deep_equal

RESULT_NAMES = ["stack", "reference beside", "measurement", "reconstruction", "field", "average"]

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.mark.parametrize("result_name", RESULT_NAMES)
def test_ome_zarr_is_valid_and_opens_in_napari(result_name):
    rp.save(RESULTS[result_name], "a.ome.zarr")
    yaozarrs.validate_zarr_store("a.ome.zarr")
    actual = np.asarray(magic_imread(["a.ome.zarr"]))
    expected = rp.read_images("a.ome.zarr")[0].data
    np.testing.assert_allclose(
        np.sort(actual, None), np.sort(abs(expected) if expected.dtype.kind == "c" else expected, None), rtol=1e-6
    )


def test_ome_zarr_has_channel_names_and_ranges():
    rp.save(stack := RESULTS["stack"], "a.zarr")
    channels = zarr.open_group("a.zarr").attrs["ome"]["omero"]["channels"]
    assert [(channel["label"], channel["color"]) for channel in channels] == [("DAPI", "00FF00"), ('α <"&">', "FF00FF")]
    assert channels[1]["window"]["end"] == stack.data[1, 1].max()


@pytest.mark.parametrize("result_name", ["stack", "measurement", "average"])
def test_tiff_has_resolution_tags_and_no_64_bit_page(result_name):
    rp.save(RESULTS[result_name], "a.tif")
    height_um, width_um = rp.read_images("a.tif")[0].pixel_size_um
    with Image.open("a.tif") as image:
        assert image.info["dpi"] == pytest.approx((25_400 / width_um, 25_400 / height_um))
        assert max(page.tag_v2[258][0] for page in ImageSequence.Iterator(image)) <= 32


@pytest.mark.parametrize("convert_array", [np.asarray, dask.array.from_array])
@pytest.mark.parametrize(
    "values",
    [
        np.array([np.pi, -1e-30 / 3, np.nan, -np.inf], ">f8"),
        np.array([-(2**63), 2**63 - 1, 2**31, -7]),
        np.array([2**64 - 1, 2**63, 2**32, 7], np.uint64),
    ],
    ids=["float64", "int64", "uint64"],
)
def test_64_bit_values_round_trip_exactly_through_32_bit_pages(values, convert_array):
    rp.save(rp.ImageStack(convert_array(values.reshape(2, 2)), Grid()), "a.tif")
    assert tifffile.imread("a.tif").itemsize == 4
    for lazy in (False, True):
        np.testing.assert_array_equal(np.asarray(rp.load("a.tif", lazy=lazy).data).ravel(), values)


@pytest.mark.parametrize("name", ["a.ome.tif", "a.ome.zarr"])
def test_any_channel_name_round_trips(name):
    stack = rp.ImageStack(np.ones((2, 4, 4), np.uint8), Grid(axes="CYX", channel_names=("a\x00\x01\uffff", "]]>\n😀")))
    rp.save(stack, name)
    assert_deep_equal(rp.load(name), stack)


def test_hologram_field_takes_two_float32_planes():
    y, x = np.mgrid[:128, :128] / 128
    field = ((1 + x) * np.exp(1j * (1 + 30 * y**4))).astype(np.complex64)
    result = replace(RESULTS["field"], image=np.stack([field, 1j * field]), hologram=OFF_AXIS)
    rp.save(result, "a.ome.tif")
    assert Path("a.ome.tif").stat().st_size < 1.05 * result.image.nbytes
    assert_deep_equal(loaded := rp.load("a.ome.tif"), result)
    np.testing.assert_array_equal([loaded.phase, tifffile.imread("a.ome.tif")], [result.phase] * 2)


def test_shared_array_is_stored_once():
    rp.save(RESULTS["average"], "a.ome.tif")
    with tifffile.TiffFile("a.ome.tif") as tiff:
        assert [series.name for series in tiff.series if series.name.endswith("labels")] == ["labels"]


def test_chunk_deleted_after_lazy_load_raises_input_error():
    rp.save(RESULTS["stack"], "a.zarr")
    stack = rp.load("a.zarr", lazy=True)
    next(path for path in Path("a.zarr/0/c").rglob("*") if path.is_file()).unlink()
    with pytest.raises(rp.InputError):
        stack.data.compute()
