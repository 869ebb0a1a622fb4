"""Reading and writing tables of positions, poses and plot values."""

import csv

import numpy as np
import pytest

import napari_refpr as rp
from napari_refpr.reporting.plots import Curve, Panel, Plot
from napari_refpr.schema.images import Grid

from .example_results import RESULTS

FIELD = rp.ImageStack(np.zeros((5, 200, 200)), Grid(axes="ZYX", pixel_size_um=(0.01, 0.02), z_step_um=0.3))
POSITIONS_PX = np.array([[20, 150], [180.5, 30], [90, 90]])
POSITIONS_UM = (POSITIONS_PX + 0.5) * FIELD.pixel_size_um


def format_csv(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)])


@pytest.fixture
def write_csv(tmp_path):
    def write_text(text, encoding="utf-8"):
        (tmp_path / "a.csv").write_bytes(text.encode(encoding))
        return tmp_path / "a.csv"

    return write_text


@pytest.mark.parametrize(
    "text",
    [
        "y,x\n1.5,20\n3,4.25\n",
        "X,Y\r\n20,1.5\r\n4.25,3",
        "\ufeffy;x\n1,5;20\n3;4,25\n",
        "y\tx\n1.5\t20\n3\t4.25\n",
        'Picked on Monday, by eye\n\ny, x\n"1,5", 20\n,\n\n3, 4.25\n',
        " ,Area,X (px),Y (px)\n1,0,20,1.5\n2,0,4.25,3\n",
        " ,Label,X,Y\n1,,20,1.5\n2,,4.25,3\n3,Mean,12,2\n4,SD,11,1\n5,Min,4.25,1.5\n6,Max,20,3\n",
        "index,axis-0,axis-1\n0,1.5,20\n1,3,4.25\n",
    ],
    ids=["minimal", "case and order", "semicolons", "tabs", "title and blank rows", "Fiji", "summarized", "napari"],
)
def test_positions_are_read_in_common_csv_dialects(write_csv, text):
    np.testing.assert_array_equal(rp.read_positions(write_csv(text)), [[1.5, 20], [3, 4.25]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2\n3,4\n", "needs a header row"),
        ("y,x\n", "rows below it"),
        ("y,x\n1,5,20\n", "Line 2 has more values"),
        ('y,x\n"1,234",5\n', "decimal or a thousands separator"),
        ("y,x\n1,2\n3,\n", "Line 3 has no number in column x"),
        ("x [nm],y [nm]\n1,2\n", "need an image with a pixel size"),
        ("x [nm],y\n1,2\n", "the same unit"),
        ("x,z\n1,2\n", "both an x and a y"),
    ],
)
def test_invalid_positions_table_raises_input_error(write_csv, text, message):
    with pytest.raises(rp.InputError, match=message):
        rp.read_positions(write_csv(text))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_excel_encodings_are_detected(write_csv, encoding):
    path = write_csv("Y (µm);X (µm);Fläche\r\n0,205;3,01;1\r\n", encoding)
    np.testing.assert_allclose(rp.read_positions(path, FIELD), POSITIONS_PX[:1])


@pytest.mark.parametrize(
    ("header", "rows", "unit"),
    [
        ("y,x", POSITIONS_PX, None),
        ("y,x", POSITIONS_UM, "um"),
        ('"y [nm]","x [nm]"', 1000 * POSITIONS_UM, None),
        ("Y,X,Area", POSITIONS_UM, None),
        ("Y,X,Area", POSITIONS_PX, None),
        ("axis-0,axis-1", POSITIONS_PX * FIELD.pixel_size_um, None),
        ("axis-0,axis-1", POSITIONS_PX, None),
    ],
    ids=["minimal", "unit given", "ThunderSTORM", "Fiji in µm", "Fiji in px", "napari in µm", "napari in px"],
)
def test_positions_in_any_unit_convert_to_same_pixels(write_csv, header, rows, unit):
    np.testing.assert_allclose(rp.read_positions(write_csv(format_csv(header, rows)), FIELD, unit=unit), POSITIONS_PX)


@pytest.mark.parametrize("corner", [(0, 0, 0), (30, -100, 250)])
def test_napari_world_coordinates_include_stage_position(write_csv, corner):
    image = rp.ImageStack(FIELD.data, FIELD.grid.replace(position_um=(30, -100, 250)))
    expected = np.column_stack([[0, 4, 2], POSITIONS_PX])
    path = write_csv(format_csv("axis-0,axis-1,axis-2", corner + expected * (0.3, 0.01, 0.02)))
    np.testing.assert_allclose(rp.read_positions(path, image), expected)


def test_napari_world_time_is_in_seconds(write_csv):
    image = rp.ImageStack(FIELD.data, FIELD.grid.replace(axes="TYX", time_step_s=5))
    path = write_csv("axis-0,axis-1,axis-2\n15,0.2,3")
    np.testing.assert_allclose(rp.read_positions(path, image, unit="µm"), [[3, 20, 150]])


@pytest.mark.parametrize(
    ("text", "unit"),
    [
        ("y,x,plane\n20,150,2", None),
        ("y,x,z\n20,150,2", None),
        ("Y,X,Slice\n20,150,3", None),
        ("y,x,z\n0.205,3.01,0.6", "µm"),
        ("y [nm],x [nm],z [nm]\n205,3010,610", None),
    ],
)
def test_plane_index_is_first_column(write_csv, text, unit):
    np.testing.assert_allclose(rp.read_positions(write_csv(text), FIELD, unit=unit), [[2, 20, 150]])


@pytest.mark.parametrize(
    ("header", "rows"),
    [("y,x", POSITIONS_UM), ("axis-0,axis-1", [[1, 2]]), ("Y,X,Area", POSITIONS_UM / 20)],
    ids=["minimal", "one point", "all in a corner"],
)
def test_ambiguous_unit_raises_input_error(write_csv, header, rows):
    with pytest.raises(rp.InputError, match="px or µm"):
        rp.read_positions(write_csv(format_csv(header, rows)), FIELD)


def test_unknown_unit_raises_input_error(write_csv):
    with pytest.raises(rp.InputError, match="got 'inch'"):
        rp.read_positions(write_csv("y,x\n1,2"), FIELD, unit="inch")


def test_average_table_has_class_radius_and_ellipticity(tmp_path):
    rp.write_poses(average := RESULTS["average"], path := tmp_path / "poses.csv")
    rows = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()[1:]))
    assert [(row["class"], row["kept"]) for row in rows] == [("0", "1"), ("1", "0"), ("0", "1"), ("-1", "0")]
    np.testing.assert_allclose([float(row["radius_um"]) for row in rows], 0.2 * average.radii, atol=1e-5)
    np.testing.assert_allclose([float(row["ellipticity"]) for row in rows], average.ellipticities, atol=1e-5)
    np.testing.assert_allclose(rp.read_poses(path).sizes, average.poses.sizes, atol=1e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("angle,shift x [nm]\n0,5", "must be in pixels"),
        ("angle,size\n0,0", "must be positive"),
        ("tile,angle\n0,0\n2,0", "gaps"),
    ],
)
def test_invalid_poses_table_raises_input_error(write_csv, text, message):
    with pytest.raises(rp.InputError, match=message):
        rp.read_poses(write_csv(text))


def test_poses_round_trip_with_convention_comment(tmp_path, rng):
    poses = rp.Poses(rng.random(6), rng.normal(size=(6, 2)), *(rng.random((2, 6)) < 0.5), rng.random(6))
    rp.write_poses(poses, path := tmp_path / "poses.csv")
    assert "counter-clockwise" in path.read_text("utf-8")
    for name, values in vars(rp.read_poses(path)).items():
        np.testing.assert_allclose(values, getattr(poses, name), atol=1e-5)


@pytest.mark.parametrize("text", ["Angle (°)\n0\n22,5\n", "angle_rad\n0\n0.392699\n", "Tile;ANGLE\n1;22,5\n0;0\n"])
def test_pose_angles_are_read_in_degrees_or_radians_and_sorted_by_tile(write_csv, text):
    np.testing.assert_allclose(rp.read_poses(write_csv(text)).angles, [0, np.pi / 8], atol=1e-6)


def test_plot_labels_are_not_evaluated_as_formulas_or_math(tmp_path):
    plot = Plot("x", [Panel("y", [Curve("=1+1", [1], [-2]), Curve(r"$\oops$", [3], [4])])])
    rp.save_plot(plot, tmp_path / "a.png")
    rp.save_plot(plot, tmp_path / "a.csv")
    rows = list(csv.reader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines()))
    assert rows[1:] == [["y", "'=1+1", "1", "-2"], ["y", r"$\oops$", "3", "4"]]


@pytest.mark.parametrize(
    ("text", "expected_x"),
    [
        ("x\ty\n1,680\t2.5\n", 1680),
        ("x\ty\n1,680\t2,5\n", 1.68),
        ("x;y\n1,680\t;2\n", 1.68),
        ("x;y\n1.680;2,5\n", 1680),
        ("x;y\n1.680,5;2\n", 1680.5),
        ("x;y\n1\N{NO-BREAK SPACE}680,5;2\n", 1680.5),
        ('x,y\n"1,680.5",2\n', 1680.5),
        ('x,y\n"−1,680.5",2\n', -1680.5),
    ],
)
def test_thousands_separator_follows_from_other_numbers(write_csv, text, expected_x):
    assert rp.read_positions(write_csv(text))[0, 1] == expected_x


def test_error_in_later_chunk_names_its_line(write_csv, monkeypatch):
    monkeypatch.setattr("napari_refpr.io.tables.CHUNK_ROW_COUNT", 2)
    with pytest.raises(rp.InputError, match="Line 7: '1,680' in column x has a comma"):
        rp.read_positions(write_csv("title\nx\ty\n1\t2\n3\t4\n\n\n1,680\t2\n"))


@pytest.mark.parametrize(
    ("axes", "text", "expected"),
    [
        ("TCYX", " ,X,Y,Ch,Frame\n1,5,6,2,3", [2, 6, 5]),
        ("TZYX", " ,X,Y,Slice,Frame\n1,5,6,2,3", [2, 1, 6, 5]),
        ("ZTYX", " ,X,Y,Slice,Frame\n1,5,6,2,3", [1, 2, 6, 5]),
        ("TYX", " ,X,Y,Slice\n1,5,6,3", [2, 6, 5]),
        ("YX", " ,X,Y,Slice\n1,5,6,1", [6, 5]),
        ("YX", "frame,x,y\n70,5,6", [6, 5]),
        ("TYX", ",y,x,frame\n0,6,5,2\n1,6,5,0", [2, 6, 5]),
        ("TYX", "POSITION_X,POSITION_Y,FRAME\nX,Y,Frame\n(pixel),(pixel),\n5,6,2", [2, 6, 5]),
    ],
)
def test_frame_and_slice_columns_index_the_image_axes(write_csv, axes, text, expected):
    image = rp.calibrated(np.zeros((3,) * (len(axes) - 2) + (8, 8)), axes=axes)
    assert rp.read_positions(write_csv(text), image)[0].tolist() == expected


def test_frame_column_of_unknown_base_raises_input_error(write_csv):
    with pytest.raises(rp.InputError, match="from 0 or from 1"):
        rp.read_positions(write_csv("y,x,frame\n6,5,1"), np.zeros((3, 8, 8)))


@pytest.mark.parametrize(
    ("header", "row", "unit"),
    [
        ("Area,X,Y", (25, 150.5, 20.5), "px"),
        ("Area,X,Y", (0, 150, 20), "px"),
        ("Area,X,Y", (0.1, 3.01, 0.205), "µm"),
        ("Area,X,Y", (0, 3, 0.2), "µm"),
        ("XM,YM", (150.5, 20.5), "px"),
        ("area,x,y", (25, 150, 20), "px"),
        ("POSITION_X,POSITION_Y", (3, 0.2), "µm"),
    ],
    ids=["centroid", "point", "centroid in µm", "point in µm", "center of mass", "scikit-image", "TrackMate"],
)
def test_each_program_has_its_half_pixel_convention(write_csv, header, row, unit):
    np.testing.assert_allclose(rp.read_positions(write_csv(format_csv(header, [row])), FIELD, unit=unit), [[20, 150]])
