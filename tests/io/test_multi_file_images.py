"""Images that consist of several files: numbered planes, OME-TIFF sets and the OME-Zarr of other programs."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr

import napari_refpr as rp
from napari_refpr.io.files import require_writable
from napari_refpr.io.images import list_source_files, read_each

STACK = np.random.default_rng(0).integers(1, 4096, (3, 8, 10), np.uint16)

pytestmark = pytest.mark.usefixtures("working_directory")


def read_single_stack(path="."):
    [stack] = rp.read_images(path)
    [lazy_stack] = rp.read_images(path, lazy=True)
    np.testing.assert_array_equal(np.asarray(lazy_stack.data), stack.data)
    return stack


def format_names(pattern, *ranges):
    return [pattern.format(*parts) for parts in product(*ranges)]


def write_planes(stems):
    for index, stem in enumerate(stems):
        tifffile.imwrite(f"{stem}.tif", np.full((4, 5), index, np.uint8))


FILE_SEQUENCES = {
    "natural order": (format_names("z{}", range(8, 12)), "Z", (4,)),
    "step of 2": (format_names("img{}", range(0, 8, 2)), "Q", (4,)),
    "number in the middle": (format_names("s_z{:02}_ch00", range(4)), "Z", (4,)),
    "two numbers": (format_names("s_t{}_ch{}", range(3), range(2)), "TC", (3, 2)),
    "Micro-Manager": (format_names("img_000_{}_{:03}", ["DAPI", "FITC"], range(3)), "QQ", (2, 3)),
    "MetaMorph": (format_names("a_w{}_t{}", ["1DAPI", "2GFP"], range(1, 4)), "CT", (2, 3)),
    "names with digits": (format_names("{}_z{}", ["Cy5", "DAPI"], range(3)), "Q", (6,)),
    "trailing timestamp": (["f1_120001", "f2_120004", "f3_120005", "f4_120017"], "Q", (4,)),
    "leading timestamp": (["12h58_1", "12h59_2", "13h02_3", "13h03_4"], "Q", (4,)),
    "grid with timestamp": (["t0_z0_17", "t0_z1_19", "t1_z0_40", "t1_z1_47"], "TZ", (2, 2)),
}


@pytest.mark.parametrize(("stems", "axes", "shape"), FILE_SEQUENCES.values(), ids=FILE_SEQUENCES)
def test_file_sequence_axes_follow_names_and_gaps_are_rejected(stems, axes, shape):
    write_planes(stems)
    Path("._z8.tif").write_text("macOS resource fork")
    stack = read_single_stack()
    assert stack.axes == axes + "YX"
    np.testing.assert_array_equal(stack.data[..., 0, 0], np.arange(len(stems)).reshape(shape))
    if stems[1] != "Cy5_z1":  # without it, the remaining two numbers are evenly spaced
        Path(f"{stems[1]}.tif").unlink()
        with pytest.raises(rp.InputError, match="planes missing"):
            read_single_stack()


@pytest.mark.parametrize(
    ("stems", "message"),
    [(["overview", "z0", "z1", "z3"], "missing after z1"), (["z1", "z01", "z2"], "several files"), ([], "no images")],
)
def test_invalid_file_sequence_raises_input_error(stems, message):
    write_planes(stems)
    with pytest.raises(rp.InputError, match=message):
        read_single_stack()


def write_ome_tiff_set(prefix):
    files = [f"{prefix}_z{z}.ome.tif" for z in range(len(STACK))]
    planes = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1"><UUID FileName="{name}">urn:uuid:{name}</UUID></TiffData>'
        for z, name in enumerate(files)
    )
    for name, plane in zip(files, STACK, strict=True):
        xml = (
            '<?xml version="1.0"?>'
            f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{name}">'
            '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint16" SizeX="10" SizeY="8" '
            f'SizeZ="3" SizeC="1" SizeT="1"><Channel ID="Channel:0:0"/>{planes}</Pixels></Image></OME>'
        )
        tifffile.imwrite(name, plane, description=xml, metadata=None)
    return files


def test_ome_tiff_set_is_read_from_any_member_and_protected_from_overwrite():
    files = write_ome_tiff_set("a")
    np.testing.assert_array_equal([read_single_stack(files[1]).data, read_single_stack().data], [STACK] * 2)
    with pytest.raises(rp.InputError, match="is an input"):
        require_writable(files[2], True, list_source_files(files[0]))
    Path(files[2]).unlink()
    with pytest.raises(rp.InputError, match="planes missing"):
        read_single_stack(files[0])


def test_each_ome_tiff_set_in_directory_is_read_once():
    write_ome_tiff_set("pos0")
    write_ome_tiff_set("pos1")
    np.testing.assert_array_equal(read_single_stack().data, [STACK] * 2)
    assert len(read_each(".")) == 2


def write_zarr(data, version, axes=None, transformations=(), path="a.zarr", **multiscale_attributes):
    dataset = {"path": "s0"} | ({"coordinateTransformations": list(transformations)} if transformations else {})
    image = {"multiscales": [{"datasets": [dataset], **({"axes": axes} if axes else {}), **multiscale_attributes}]}
    image["omero"] = {"channels": [{"label": name} for name in "rgb"]}
    is_zarr_v3 = version == "0.5"
    group = zarr.create_group(path, zarr_format=2 + is_zarr_v3, attributes={"ome": image} if is_zarr_v3 else image)
    encoding = {"name": "default" if is_zarr_v3 else "v2", "separator": "." if version == "0.1" else "/"}
    group.create_array("s0", data=data, chunks=(*[2] * (data.ndim - 2), 4, 4), chunk_key_encoding=encoding)


def make_spatial_axes(*axes, unit="nanometer"):
    return [{"name": name, "type": "space", "unit": unit} for name in axes]


@pytest.mark.parametrize("version", ["0.1", "0.2", "0.3"])
def test_ngff_before_0_4_has_no_calibration(version):
    write_zarr(STACK[None, None], version, list("tczyx") if version == "0.3" else None)
    header = json.loads((path := Path("a.zarr/s0/.zarray")).read_text())
    if version == "0.2":
        path.write_text(json.dumps({key: value for key, value in header.items() if key != "dimension_separator"}))
    stack = read_single_stack("a.zarr")
    assert (stack.axes, stack.pixel_size_um) == ("TCZYX", None)
    np.testing.assert_array_equal(stack.data[0, 0], STACK)


@pytest.mark.parametrize("version", ["0.4", "0.5"])
@pytest.mark.parametrize(
    ("axes", "order"),
    [("zyx", (0, 1, 2)), ("xyz", (2, 1, 0)), (("plane", "row", "col"), (0, 1, 2)), (("depth", "y", "x"), (0, 1, 2))],
)
def test_ngff_axis_order_and_transformations_are_applied(version, axes, order):
    scale = np.take([250, 50, 100], order).tolist()
    translation = np.take([500, -1000, 1500], order).tolist()
    transformations = [{"type": "scale", "scale": scale}, {"type": "translation", "translation": translation}]
    global_transformations = [{"type": "scale", "scale": [2] * 3}]
    write_zarr(
        STACK.transpose(order),
        version,
        make_spatial_axes(*axes),
        transformations,
        coordinateTransformations=global_transformations,
    )
    stack = read_single_stack("a.zarr")
    np.testing.assert_array_equal(stack.data, STACK)
    assert (stack.grid.z_step_um, *stack.pixel_size_um) == pytest.approx((0.5, 0.1, 0.2))
    assert stack.grid.corner_um == pytest.approx((1, -2, 3))


def test_ngff_axes_are_identified_by_type():
    axes = [
        {"name": "frame", "type": "time", "unit": "minute"},
        *make_spatial_axes("y", "x"),
        {"name": "dye", "type": "channel"},
    ]
    write_zarr(np.moveaxis([STACK] * 2, 1, -1), "0.4", axes, [{"type": "scale", "scale": [2, 1, 1, 1]}])
    stack = read_single_stack("a.zarr")
    assert (stack.axes, stack.grid.time_step_s, stack.grid.channel_names) == ("TCYX", 120, ("r", "g", "b"))
    np.testing.assert_array_equal(stack.data[1], STACK)


def test_bioformats2raw_layout_is_required_for_group_of_series():
    group = zarr.create_group("a.zarr", zarr_format=2)
    for series in range(2):
        write_zarr(STACK + series, "0.4", make_spatial_axes(*"zyx"), path=f"a.zarr/{series}")
    with pytest.raises(rp.InputError, match="choose one of its subdirectories"):
        read_single_stack("a.zarr")
    group.attrs["bioformats2raw.layout"] = 3
    np.testing.assert_array_equal([stack.data for stack in rp.read_images("a.zarr")], [STACK, STACK + 1])


@pytest.mark.parametrize("metadata_name", ["a.companion.ome", "a_z0.ome.tif"])
def test_ome_tiff_set_is_read_through_companion_or_master_file(metadata_name):
    files = write_ome_tiff_set("a")
    xml = tifffile.tiffcomment(files[0]).replace("SizeZ", 'PhysicalSizeX="0.25" SizeZ')
    tifffile.tiffcomment(files[0], xml)
    Path("a.companion.ome").write_text(xml.replace("urn:uuid:a_z0.ome.tif", "urn:uuid:companion", 1) + "\n")
    for name in set(files) - {metadata_name}:
        binary_only = f'<OME UUID="urn:uuid:{name}"><BinaryOnly MetadataFile="{metadata_name}"/></OME>'
        tifffile.tiffcomment(name, binary_only)
    for path in (files[1], metadata_name, "."):
        stack = read_single_stack(path)
        assert (stack.axes, stack.pixel_size_um) == ("ZYX", (0.25, 0.25))
        np.testing.assert_array_equal(stack.data, STACK)
    assert {path.name for path in list_source_files(files[1])} == {*files, metadata_name}
    Path(metadata_name).unlink()
    with pytest.raises(rp.InputError, match="is absent"):
        rp.read_images(files[1])


@pytest.mark.parametrize(
    ("further_transformation", "factor"),
    [({"type": "scale", "scale": [1, 2, 2]}, 2), ({"type": "rotation", "rotation": np.eye(3).tolist()}, 1)],
)
def test_ngff_0_6_coordinate_systems_are_applied(further_transformation, factor):
    axes = [{"name": "c", "type": "channel"}, *make_spatial_axes("y", "x")]
    steps = [{"type": "scale", "scale": [1, 250, 500]}, {"type": "translation", "translation": [0, 1000, -500]}]
    write_zarr(
        STACK,
        "0.5",
        transformations=[{"type": "sequence", "output": {"name": "physical"}, "transformations": steps}],
        coordinateSystems=[{"name": "stage", "axes": axes}, {"name": "physical", "axes": axes}],
        coordinateTransformations=[further_transformation | {"input": "physical", "output": "stage"}],
    )
    stack = read_single_stack("a.zarr")
    assert (stack.axes, stack.pixel_size_um) == ("CYX", (0.25 * factor, 0.5 * factor))
    assert stack.grid.corner_um == pytest.approx((0, factor, -0.5 * factor))


def test_lazy_zarr_raises_input_error_once_its_array_is_gone():
    write_zarr(STACK, "0.4", make_spatial_axes(*"zyx"))
    [stack] = rp.read_images("a.zarr", lazy=True)
    Path("a.zarr/s0").rename("moved")
    with pytest.raises(rp.InputError, match="planes missing"):
        stack.data.compute()
