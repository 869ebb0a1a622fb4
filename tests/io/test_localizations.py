"""Reading and rendering tables of localizations."""

import json
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
from click.testing import CliRunner

import napari_refpr as rp
from napari_refpr.cli.average import average as average_command
from napari_refpr.io.localization_tables import parse_column_mapping, read_localization_table

POSITIONS_NM = [[200, 1100], [400, 1500]]

pytestmark = pytest.mark.usefixtures("working_directory")


def write_picasso(columns, pixel_nm=130):
    with h5py.File("locs.hdf5", "w") as file:
        file["locs"] = np.rec.fromarrays(list(columns.values()), names=list(columns))
    if pixel_nm:
        Path("locs.yaml").write_text(f"Frames: 100\n---\nPixelsize: {pixel_nm}\n")


@pytest.mark.parametrize(("unit", "factor"), [("nm", 1), ("um", 1e-3), ("mm", 1e-6)])
def test_thunderstorm_table_renders_as_positioned_histogram(unit, factor, working_directory, rng):
    y, x = rng.uniform((1000, 3000), (1200, 3400), (500, 2)).T
    header = f'"id","x [{unit}]","y [{unit}]"'
    np.savetxt(
        "a.csv", np.column_stack([range(500), x * factor, y * factor]), delimiter=",", header=header, comments=""
    )
    image = rp.read_localizations("a.csv", 20)
    np.testing.assert_array_equal(image.data, np.histogram2d(y, x, (10, 20), [(1000, 1200), (3000, 3400)])[0])
    assert image.pixel_size_um == (0.02, 0.02)
    assert image.grid.position_um[1:] == pytest.approx((1.01, 3.01))


def test_picasso_picks_render_as_tiles_without_duplicates(working_directory):
    offsets = np.array([-0.5, 0.5])
    write_picasso(
        {
            "x": np.r_[10 + offsets, 50, 50, 10 + offsets],
            "y": np.r_[20, 20, 70 + offsets, 20, 20],
            "group": [0, 0, 1, 1, 2, 2],
        }
    )
    tiles = rp.read_localizations("locs.hdf5", 10, tile_size=21)
    assert np.argwhere(tiles.data).tolist() == [[0, 10, 4], [0, 10, 17], [1, 4, 10], [1, 17, 10]]


def test_unknown_camera_pixel_size_raises_input_error(working_directory):
    write_picasso({"x": [1.0, 2.0], "y": [1.0, 1.0]}, pixel_nm=None)
    with pytest.raises(rp.InputError, match="specify `camera_pixel_nm`"):
        rp.read_localizations("locs.hdf5")
    assert rp.read_localizations("locs.hdf5", 10, camera_pixel_nm=100).data.shape == (1, 11)


RAPIDSTORM_HEADER = (
    '# <localizations><field identifier="Position-0-0" unit="nanometer" />'
    '<field identifier="Position-1-0" unit="nanometer" /><field identifier="ImageNumber-0-0" /></localizations>'
)
TEXT_TABLES = {
    "quoted header": ('"id,""x [nm]"",""y [nm]"""\n1,1100,200\n2,1500,400\n', {}),
    "missing values": ('"x [nm]"\t"y [nm]"\tz\n1100\t200\t\nNaN\t3\t1\n4\t\t1\n1500\t400\t1\n7', {}),
    "empty channel column": ("x [nm],y [nm],channel\n1100,200,\n1500,400,\n", {}),
    "Elyra": ("Position X [nm]\tPosition Y [nm]\r\n1100\t200\r\n1500\t400\r\n\0\r\r\nSizeX : 0.1 µm\r\r\n", {}),
    "rapidSTORM": (f"{RAPIDSTORM_HEADER}\n1100 200 0\n1.5e+003 400 1\n", {}),
    "N-STORM": ("Channel Name\tX\tY\tXwc\tYwc\nCy5\t1\t2\t1100\t200\nCy5\t1\t2\t1500\t400\n", {}),
    "SMAP": ("xpix,ypix,xnm,ynm\n1,2,1100,200\n1,2,1500,400\n", {}),
    "spaces": ("# id  x [um] y [um]\n 1  1.1 0.2\n 2  1.5 0.4\n", {}),
    "no header": ("7\t1.1E-6\t2E-7\n7\t1.5E-6\t4E-7\n", {"columns": {"x": 1, "y": 2}, "unit": "m"}),
    "indices": ("a;b\n0,2;1,1\n0,4;1,5\n", {"columns": {"x": 1, "y": 0}, "unit": "µm"}),
    "names": (
        "North,East\n2,11\n4,15\n",
        {"columns": {"x": "East", "y": "North"}, "unit": "px", "camera_pixel_nm": 100},
    ),
}


@pytest.mark.parametrize(("text", "keywords"), TEXT_TABLES.values(), ids=TEXT_TABLES)
def test_text_tables_give_same_positions(text, keywords):
    Path("a.xls").write_bytes(text.encode("cp1252"))
    np.testing.assert_allclose(read_localization_table("a.xls", **keywords).positions_nm, POSITIONS_NM)


def test_binary_tables_give_same_positions():
    with h5py.File("decode.h5", "w") as file:
        file["data/xyz"] = [[11, 4, 0], [15, 8, 0]]
        file.create_group("meta").attrs.update(px_size=[100.0, 50.0], xy_unit="px")
    columns = {"xnm": [[1100, 1500]], "ynm": [[200, 400]]}
    with h5py.File("smap.mat", "w") as file:
        file.create_group("saveloc/loc").update(columns)
    scipy.io.savemat("smap-7.mat", {"saveloc": {"loc": columns}})
    write_picasso({"x": [11.0, 15], "y": [2.0, 4]}, pixel_nm=None)
    with h5py.File("locs.hdf5", "a") as file:
        file["metadata"] = json.dumps([{"Frames": 1}, {"Pixelsize": 100}])
    for name in ("decode.h5", "smap.mat", "smap-7.mat", "locs.hdf5"):
        np.testing.assert_allclose(read_localization_table(name).positions_nm, POSITIONS_NM)


@pytest.mark.parametrize(
    ("text", "keywords", "message"),
    [
        ("1,2\n3,4", {}, "specify `columns`"),
        ("x,y\n3,4", {}, "specify `unit`"),
        ("x [nm],y [nm]\n3,4", {"unit": "um"}, "is in nm, but `unit` is 'um'"),
        ("x [nm],y [nm]\n3,4", {"columns": {"y": 2}}, "no column 2 for y"),
        ("x [nm],y [nm]\n3,4", {"columns": {"z": 1}}, "keys among"),
        ("x [nm],y [nm]\n3,NaN", {}, "at least one localization"),
        ("x [nm],y [nm]\n3,4", {"centers_um": [(0, 0)]}, "requires a `tile_size`"),
        ("Dear all", {}, "not a text table"),
    ],
)
def test_invalid_table_or_argument_raises_input_error(text, keywords, message):
    Path("a.csv").write_text(text)
    with pytest.raises(rp.InputError, match=message):
        rp.read_localizations("a.csv", **keywords)


def test_argument_does_not_override_camera_pixel_size_of_file():
    write_picasso({"x": [1.0], "y": [1.0]}, pixel_nm=130)
    with pytest.raises(rp.InputError, match="130 nm, but `camera_pixel_nm` is 100"):
        rp.read_localizations("locs.hdf5", camera_pixel_nm=100)


def test_column_mapping_is_parsed_from_text():
    assert parse_column_mapping("X=2, y = Pos Y,group=") == {"x": 2, "y": "Pos Y", "group": None}


def test_cluster_centers_are_grouped_only_by_their_original_picks():
    centers = {"x": [1.0, 1.1, 5], "y": [1.0, 1, 1], "n_locs": [9, 9, 9], "group": [0, 1, 2]}
    write_picasso(centers)
    assert rp.read_localizations("locs.hdf5").axes == "YX"
    write_picasso(centers | {"group_input": [4, 4, 7]})
    assert rp.read_localizations("locs.hdf5").sources.groups.tolist() == [4, 7]


@pytest.mark.parametrize("labels", [("10", "9"), ("GFP", "Cy5")])
def test_channels_share_the_origin_of_positions(labels, monkeypatch):
    monkeypatch.setattr("napari_refpr.io.tables.CHUNK_ROW_COUNT", 1)
    Path("a.csv").write_text("x [nm],y [nm],Channel\n105,-95,{}\n405,205,{}\n".format(*labels))
    field = rp.read_localizations("a.csv", 10)
    assert (field.axes, field.grid.channel_names) == ("CYX", labels[::-1])
    assert np.argwhere(field.data).tolist() == [[0, 30, 30], [1, 0, 0]]
    np.testing.assert_allclose(rp.read_positions("a.csv", field), [[0, 0], [30, 30]], atol=1e-9)


@pytest.mark.parametrize("name", ["a.csv", "locs.hdf5"])
def test_reading_takes_under_three_times_the_file_size(name, rng):
    y, x = rng.uniform(10, 12, (2, 200_000)).astype(np.float32)
    ids = np.arange(len(x), dtype=np.int32)
    write_picasso({"frame": ids, "x": x, "y": y, "group": ids % 50})
    Path("a.csv").write_text("x [nm],y [nm]\n" + "1234.56,1345.67\n" * len(x))
    rp.read_localizations(name)  # imports are not counted
    tracemalloc.start()
    rp.read_localizations(name)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 3 * Path(name).stat().st_size


def write_posed_picks(name, sites_nm, poses):
    """Write a pick for each pose, with the (y, x) ``sites_nm`` mirrored, rotated and translated."""
    rows = ["x [nm],y [nm],pick"]
    for index in range(len(poses)):
        for y, x in sites_nm:
            site = complex(-x if poses.mirrored[index] else x, -y) * np.exp(1j * poses.angles[index])
            rows.append(f"{1000 * index + site.real},{500 - site.imag},{index}")
    Path(name).write_text("\n".join(rows))


def test_poses_carry_to_second_table_and_its_localizations_are_aligned():
    poses = rp.Poses.make_identity(3)
    poses.angles[:] = [0, 1, 4]
    poses.mirrored[2] = True
    write_posed_picks("first.csv", [(20, 0), (-20, 0)], poses)
    write_posed_picks("second.csv", [(-12.5, 27.5)], poses)
    keywords = {"tile_size": 24, "columns": {"group": "pick"}}
    average = rp.apply_poses(rp.read_localizations("first.csv", **keywords), poses)
    with pytest.raises(rp.InputError, match="centers_um"):
        rp.apply_poses(rp.read_localizations("second.csv", **keywords), average)

    rp.save(average, "first.ome.tif")
    arguments = "second.csv --poses first.ome.tif -o b.ome.tif --export-localizations b.csv --export-mrcs b.mrcs"
    assert CliRunner().invoke(average_command, arguments, catch_exceptions=False).exit_code == 0
    image = rp.read_images("b.mrcs")[0].data
    assert np.unravel_index(image.argmax(), image.shape) == (9, 17)
    expected = [[27.5, -12.5, tile, 0, 0] for tile in range(3)]
    np.testing.assert_allclose(np.loadtxt("b.csv", delimiter=",", skiprows=1), expected, atol=1e-3)


def test_aligned_localizations_undo_shift_and_size_of_tiles_cut_from_field():
    Path("a.csv").write_text("x [nm],y [nm]\n1,1\n999,999\n530,500\n")
    tiles = rp.cut_tiles(rp.read_localizations("a.csv", 10), 16, [(49.5, 49.5)])
    poses = rp.Poses.make_identity(1)
    poses.shifts[0] = (2, -1)
    poses.sizes[0] = 2
    rp.write_aligned_localizations(rp.apply_poses(tiles, poses), "a.csv", "b.csv")
    np.testing.assert_allclose(np.loadtxt("b.csv", delimiter=",", skiprows=1)[:2], [20, -10])
