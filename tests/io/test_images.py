"""Reading single-file images: TIFF, MRC, PNG, BMP and .npy."""

import struct
import zlib
from itertools import permutations
from pathlib import Path

import mrcfile
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import napari_refpr as rp
from napari_refpr.io.images import with_default_pixel_size

STACK = np.random.default_rng(0).integers(0, 4096, (5, 18, 23), np.uint16)
PLANE = (STACK[0] // 16).astype(np.uint8)
RGB = np.moveaxis(STACK[:3] // 16, 0, -1).astype(np.uint8)
LUMINANCE = np.rint(RGB @ [0.2125, 0.7154, 0.0721])

pytestmark = pytest.mark.usefixtures("working_directory")


def read_single_stack(path):
    """Read the only series, and assert that a lazy read gives the same values."""
    [stack] = rp.read_images(path)
    [lazy_stack] = rp.read_images(path, lazy=True)
    np.testing.assert_array_equal(np.asarray(lazy_stack.data), stack.data)
    assert len(stack.axes) == stack.data.ndim
    return stack


def round_trip_tiff(data, name="a.tif", **options):
    tifffile.imwrite(name, data, **options)
    return read_single_stack(name)


@given(
    st.lists(st.integers(2, 5), max_size=3),
    st.tuples(st.integers(5, 20), st.integers(5, 20)),
    st.sampled_from(["uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "float64", "bool"]),
    st.sampled_from([None, "zlib", "lzw", "zstd", "packbits"]),
    st.booleans(),
)
def test_tiff_round_trips_any_shape_dtype_and_compression(
    tmp_path_factory, stack_shape, shape, dtype, compression, bigtiff
):
    data = np.random.default_rng(0).integers(-100, 100, (*stack_shape, *shape)).clip(0 if dtype == "bool" else None)
    options = {"compression": compression, "bigtiff": bigtiff, "byteorder": "<>"[bigtiff], "photometric": "minisblack"}
    stack = round_trip_tiff(data.astype(dtype), tmp_path_factory.mktemp("any") / "a.tif", **options)
    np.testing.assert_array_equal(stack.data, data.astype(dtype))


@pytest.mark.parametrize("plane_count", [3, 4])
def test_planar_stack_of_3_or_4_planes_is_not_rgb(plane_count):
    stack = round_trip_tiff(STACK[:plane_count], photometric="rgb", planarconfig="separate")
    np.testing.assert_array_equal(stack.data, STACK[:plane_count])


@pytest.mark.parametrize(
    ("data", "options", "expected"),
    [
        (RGB, {"photometric": "rgb"}, LUMINANCE),
        (np.moveaxis(RGB, -1, 0), {"photometric": "rgb", "planarconfig": "separate"}, LUMINANCE),
        (np.dstack([RGB, PLANE]), {"photometric": "rgb", "extrasamples": ["unassalpha"]}, LUMINANCE),
        (np.dstack([PLANE, ~PLANE]), {"photometric": "minisblack", "extrasamples": ["unassalpha"]}, PLANE),
        (PLANE, {"photometric": "miniswhite"}, 255 - PLANE),
        (PLANE, {"colormap": np.tile(257 * np.arange(255, -1, -1, np.uint16), (3, 1))}, 255 - PLANE),
        (STACK[0], {"bitspersample": 12}, STACK[0]),
        (STACK[0] + 32768, {"tile": (16, 16)}, STACK[0] + 32768),
    ],
    ids=["rgb", "planar rgb", "rgba", "gray and alpha", "zero is white", "palette", "12-bit", "offset"],
)
def test_photometric_interpretations_convert_to_grayscale(data, options, expected):
    np.testing.assert_array_equal(round_trip_tiff(data, metadata=None, **options).data, expected)


def test_imagej_palette_does_not_change_values():
    palette = np.random.default_rng(0).integers(0, 65536, (3, 256), np.uint16)
    np.testing.assert_array_equal(round_trip_tiff(PLANE, imagej=True, colormap=palette).data, PLANE)


@pytest.mark.parametrize(
    ("unit", "micrometers_per_unit"),
    [
        ("um", 1),
        ("UM", 1),
        ("Microns", 1),
        ("\\u00B5m", 1),
        ("\\u03BCm", 1),
        ("\\u00C5", 1e-4),
        ("nm", 1e-3),
        ("mm", 1e3),
    ],
)
def test_imagej_calibration_is_converted_to_micrometers(unit, micrometers_per_unit):
    stack = round_trip_tiff(STACK, imagej=True, resolution=(4, 2), metadata={"axes": "ZYX", "unit": unit, "spacing": 3})
    assert stack.axes == "ZYX"
    assert stack.pixel_size_um == pytest.approx((micrometers_per_unit / 2, micrometers_per_unit / 4))
    assert stack.grid.z_step_um == pytest.approx(3 * micrometers_per_unit)


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({}, None),
        ({"resolution": (72, 72), "resolutionunit": "inch"}, None),
        ({"resolution": (118.11, 118.11), "resolutionunit": "centimeter"}, None),
        ({"resolution": (2, 2), "imagej": True, "metadata": {"unit": "pixel"}}, None),
        ({"resolution": (20_000, 20_000), "resolutionunit": "centimeter"}, 0.5),
        ({"ome": True, "metadata": {"PhysicalSizeX": 65, "PhysicalSizeXUnit": "nm"}}, 0.065),
        ({"extratags": [(51123, "s", 0, '{"PixelSizeUm": 0.16}')]}, 0.16),
    ],
    ids=["none", "72 dpi", "300 dpi in cm", "pixels", "centimeters", "OME", "Micro-Manager"],
)
def test_pixel_size_is_read_and_print_resolution_is_ignored(options, size):
    assert round_trip_tiff(PLANE, **options).pixel_size_um == (size and pytest.approx((size, size)))


@pytest.mark.parametrize("unit", ["nm-1", "-", "a.u.", "1/nm", "7", "Hz"])
def test_non_length_unit_gives_no_pixel_size(unit):
    assert round_trip_tiff(PLANE, imagej=True, resolution=(2, 2), metadata={"unit": unit}).pixel_size_um is None


def test_pixel_size_has_no_rounding_error():
    stack = round_trip_tiff(PLANE, imagej=True, resolution=(1 / 3.45,) * 2, metadata={"unit": "um"})
    assert stack.pixel_size_um == (3.45, 3.45)


def test_micro_manager_resolution_is_per_centimeter():
    options = {"resolution": (1e4 / 0.65,) * 2, "resolutionunit": "centimeter", "metadata": None}
    stack = round_trip_tiff(PLANE, description="ImageJ=1.51s\nunit=um\n", **options)
    assert stack.pixel_size_um == pytest.approx((0.65, 0.65))


def test_imagej_inverting_lookup_table_does_not_change_values():
    stack = round_trip_tiff(PLANE, photometric="miniswhite", description="ImageJ=1.54f\n", metadata=None)
    np.testing.assert_array_equal(stack.data, PLANE)


@pytest.mark.parametrize("size", [{}, {"PhysicalSizeX": "unknown"}, {"TimeIncrement": 2}])
def test_ome_without_pixel_size_falls_back_to_resolution_tags(size):
    metadata = {"axes": "CYX", "Channel": {"Name": ["DAPI", "GFP"]}, **size}
    stack = round_trip_tiff(
        STACK[:2], "a.ome.tif", metadata=metadata, resolution=(2e4, 2e4), resolutionunit="centimeter"
    )
    assert stack.grid.channel_names == ("DAPI", "GFP")
    assert stack.pixel_size_um == pytest.approx((0.5, 0.5))


def test_metamorph_stack_is_read():
    """An STK file has one page followed by the other planes, and its tags count entries rather than values."""
    tags = [(33628, 4, 4, (0, 0, 1, 0)), (33629, 5, 15, (1, 2, 2451545, 0, 2451545, 0) * 5)]
    tifffile.imwrite("a.stk", STACK[0], metadata=None, extratags=tags)
    with tifffile.TiffFile("a.stk", mode="r+", is_stk=False) as tiff:
        for code, count in ((33628, 2), (33629, 5)):
            tiff.filehandle.seek(tiff.pages[0].tags[code].offset + 4)
            tiff.filehandle.write(struct.pack("<I", count))
        tiff.filehandle.seek(0, 2)
        tiff.filehandle.write(STACK[1:].tobytes())
    np.testing.assert_array_equal(read_single_stack("a.stk").data, STACK)


def test_pyramid_is_read_at_full_resolution():
    with tifffile.TiffWriter("a.ome.tif") as tiff:
        tiff.write(STACK, subifds=1, metadata={"axes": "TYX"})
        tiff.write(STACK[:, ::2, ::2], subfiletype=1)
    np.testing.assert_array_equal(read_single_stack("a.ome.tif").data, STACK)


def test_all_series_are_returned():
    with tifffile.TiffWriter("a.ome.tif") as tiff:
        tiff.write(STACK, metadata={"axes": "ZYX", "PhysicalSizeX": 1})
        tiff.write(PLANE, metadata={"PhysicalSizeX": 2})
    actual = [(stack.data.shape, stack.pixel_size_um) for stack in rp.read_images("a.ome.tif")]
    assert actual == [(STACK.shape, (1, 1)), (PLANE.shape, (2, 2))]


def test_appended_planes_form_one_stack():
    for plane in STACK:
        tifffile.imwrite("a.tif", plane, append=True)
    np.testing.assert_array_equal(read_single_stack("a.tif").data, STACK)


@pytest.mark.parametrize("name", ["a.png", "a.BMP"])
def test_png_and_bmp_convert_to_grayscale(name):
    Image.fromarray(RGB).save(name)
    np.testing.assert_array_equal(read_single_stack(name).data, LUMINANCE)


def test_mrc_and_npy_round_trip():
    mrcfile.write("a.mrcs", STACK, voxel_size=20)
    np.save("a.npy", STACK)
    np.testing.assert_array_equal([read_single_stack("a.mrcs").data, read_single_stack("a.npy").data], [STACK] * 2)
    assert read_single_stack("a.mrcs").pixel_size_um == pytest.approx((0.002, 0.002))


def round_trip_mrc(data, patches=(), name="a.mrc", **header):
    with mrcfile.new(name, data) as mrc:
        mrc.voxel_size = (10, 20, 30)
        for field, value in header.items():
            mrc.header[field] = value
    with Path(name).open("r+b") as file:
        for offset, patch_bytes in dict(patches).items():
            file.seek(offset)
            file.write(patch_bytes)
    return read_single_stack(name)


@pytest.mark.parametrize(
    ("patches", "header", "dtype"),
    [
        ({152: struct.pack("<2i", 1146047817, 0)}, {}, "u1"),
        ({152: struct.pack("<2i", 1146047817, 1)}, {}, "i1"),
        ({}, {"dmin": 0, "dmax": 255}, "u1"),
        ({}, {}, "i1"),
        ({208: bytes(8)}, {}, "i1"),
    ],
    ids=["IMOD unsigned", "IMOD signed", "unsigned by its range", "standard", "no stamps"],
)
def test_mrc_byte_signedness_is_detected(patches, header, dtype):
    np.testing.assert_array_equal(round_trip_mrc(PLANE.view("i1"), patches, **header).data, PLANE.view(dtype))


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_mrc_axes_are_transposed_to_zyx(order):
    maps, mapr, mapc = (3 - axis for axis in order)
    stack = round_trip_mrc(STACK.transpose(order).astype(">f4"), maps=maps, mapr=mapr, mapc=mapc)
    np.testing.assert_array_equal(stack.data, STACK)
    assert (*stack.pixel_size_um, stack.grid.z_step_um) == pytest.approx((0.002, 0.001, 0.003))


@pytest.mark.parametrize(
    ("name", "space_group", "axes"), [("a.rec", 0, "ZYX"), ("a.st", 1, "QYX"), ("a.mrc", 0, "QYX"), ("a.mrc", 1, "ZYX")]
)
def test_mrc_volume_is_distinguished_from_tilt_series(name, space_group, axes):
    assert round_trip_mrc(STACK, name=name, ispg=space_group).axes == axes


@pytest.mark.parametrize(("header", "message"), [({"mode": 101}, "4-bit"), ({"nz": 50}, "damaged")])
def test_unreadable_mrc_raises_input_error(header, message):
    with pytest.raises(rp.InputError, match=message):
        round_trip_mrc(STACK, **header)


@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"ome": True}, {"compression": "zlib", "metadata": None}])
@pytest.mark.parametrize("retained_fraction", [0.01, 0.6])
def test_truncated_tiff_raises_input_error(options, retained_fraction, working_directory):
    tifffile.imwrite(path := working_directory / "a.tif", STACK, **options)
    path.write_bytes(path.read_bytes()[: int(retained_fraction * path.stat().st_size)])
    with pytest.raises(rp.InputError, match=r"planes missing|damaged"):
        rp.read_images(path)


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.npy", "a.mrc", "a.docx"])
@pytest.mark.parametrize(("content", "message"), [(None, "no file"), (b"", "empty"), (b"Dear all" * 200, "damaged")])
def test_missing_empty_or_invalid_file_raises_input_error(name, content, message, working_directory):
    if content is not None:
        (working_directory / name).write_bytes(content)
    with pytest.raises(rp.InputError, match=message):
        rp.read_images(name)


def test_pickled_array_is_not_loaded():
    np.save("a.npy", np.array([{}], object))
    with pytest.raises(rp.InputError):
        rp.read_images("a.npy")


def test_oversized_image_header_raises_input_error():
    tifffile.imwrite("a.tif", PLANE, metadata=None)
    with tifffile.TiffFile("a.tif", mode="r+") as tiff:
        for name in ("ImageWidth", "ImageLength"):
            tiff.pages[0].tags[name].overwrite(2_000_000)
    with pytest.raises(rp.InputError, match=r"2,?000,?000"):
        rp.read_images("a.tif")


@pytest.mark.parametrize("lazy", [False, True])
def test_header_larger_than_pixel_data_raises_input_error(lazy):
    tifffile.imwrite("a.tif", PLANE, metadata=None)
    with tifffile.TiffFile("a.tif", mode="r+") as tiff:
        for name in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            tiff.pages[0].tags[name].overwrite(2000, dtype=4)
    with pytest.raises(rp.InputError):
        np.asarray(rp.read_images("a.tif", lazy=lazy)[0].data)


@pytest.mark.parametrize(("name", "options"), [("a.ome.tif", {}), ("a.tif", {"imagej": True})])
@pytest.mark.parametrize(("plane_count", "axes"), [(2, "CYX"), (20, "QYX")])
def test_many_unnamed_channels_are_read_as_planes(name, options, plane_count, axes, working_directory):
    tifffile.imwrite(name, np.zeros((plane_count, 8, 8), np.float32), **options)
    assert rp.read_images(name)[0].axes == axes


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("lazy", [False, True])
def test_rgb_is_read_as_channels_on_request(name, lazy):
    Image.fromarray(np.dstack([RGB, PLANE])).save(name)
    [stack] = rp.read_images(name, lazy=lazy, color="channels")
    assert (stack.axes, stack.grid.channel_names) == ("CYX", ("red", "green", "blue"))
    np.testing.assert_array_equal(stack.channel(1).data, RGB[..., 1])


def test_default_pixel_size_never_overrides_that_of_file():
    stack = with_default_pixel_size(rp.calibrated(PLANE), 0.0646)
    assert with_default_pixel_size(stack, 0.0645).pixel_size_um == (0.0646, 0.0646)
    with pytest.raises(rp.InputError, match=r"states a pixel size of 0\.0646 µm"):
        with_default_pixel_size(stack, 0.07)


def test_mrc_stack_is_valid_and_has_pixel_size():
    rp.save(rp.calibrated(STACK, pixel_size_um=(0.002, 0.004)), "a.mrcs")
    assert mrcfile.validate("a.mrcs")
    with mrcfile.open("a.mrcs") as mrc:
        assert (mrc.is_image_stack(), mrc.voxel_size.x, mrc.voxel_size.y) == (True, 40, 20)
        np.testing.assert_array_equal(mrc.data, STACK)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("layout", [{"rowsperstrip": 16}, {"rowsperstrip": 16, "predictor": True}, {"tile": (16, 32)}])
@pytest.mark.parametrize("last_segment", [zlib.compress(bytes(64 - 2)), b""], ids=["short", "empty"])
def test_incomplete_segment_raises_input_error_without_log(last_segment, layout, lazy, monkeypatch):
    monkeypatch.setattr(tifffile.logger(), "disabled", True)
    segments = iter([zlib.compress(bytes(16 * 32)), last_segment])
    tifffile.imwrite("a.tif", segments, shape=(32, 32), dtype="u1", compression="zlib", metadata=None, **layout)
    with pytest.raises(rp.InputError, match="missing"):
        np.asarray(rp.read_images("a.tif", lazy=lazy)[0].data)


@pytest.mark.parametrize("options", [{"imagej": True}, {}])
def test_truncated_stack_with_one_page_raises_input_error(options):
    tifffile.imwrite(path := Path("a.tif"), STACK, truncate=True, **options)
    np.testing.assert_array_equal(read_single_stack(path).data, STACK)
    path.write_bytes(path.read_bytes()[: -STACK[2:].nbytes - 500])
    with pytest.raises(rp.InputError, match="planes missing"):
        rp.read_images(path)


@pytest.mark.parametrize(
    "description", ['{"shape": [5, 18, 23]}', '{"shape": [5, 18, 20]}', "ImageJ=1.54f\nimages=5\nslices=5\n"]
)
@pytest.mark.parametrize("data", [STACK[0], STACK[:2], STACK[:, :9, :10]], ids=["one page", "two pages", "cropped"])
def test_complete_file_with_stale_description_is_read(description, data):
    stack = round_trip_tiff(data, description=description, metadata=None, photometric="minisblack")
    np.testing.assert_array_equal(stack.data, data)
