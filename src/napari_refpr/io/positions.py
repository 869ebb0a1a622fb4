"""Reading tables of picked positions, in pixels or in units of length."""

import re
from typing import Literal, NamedTuple

import numpy as np

from ..runtime.errors import InputError
from ..schema.images import Images, ImageStack, as_stack
from .files import PathLike
from .tables import Table, read_table
from .units import LENGTH_UNIT_PATTERN, MICROMETERS_PER_UNIT, PIXEL_UNITS

Unit = Literal["px", "µm", "um", "nm"]
Y_COLUMN_PATTERN = "y|ym|row|position_y"
X_COLUMN_PATTERN = "x|xm|column|col|position_x"
UNIT_SUFFIX_PATTERN = f"(?:_({'|'.join(PIXEL_UNITS)}|{LENGTH_UNIT_PATTERN}))?"
MIN_EXTENT_FRACTION = 0.1
"""A unit is unlikely if it puts all positions within this fraction of the image's size from its corner."""
MIN_INSIDE_FRACTION = 0.9
"""A unit is feasible if it puts this fraction of the positions inside the image; a few picks may be outside."""
MIN_POSITION_COUNT = 3
"""Fewer positions may lie near the corner by chance."""
MAX_EQUIVALENT_DIFFERENCE_PX = 0.6
"""Two units whose positions differ by no more than this, as for pixels of 1 µm, are not distinguished."""


class _CoordinateColumn(NamedTuple):
    name: str
    unit: str | None


def read_positions(path: PathLike, image: Images | None = None, *, unit: Unit | None = None) -> np.ndarray:
    """Read a table of positions, and convert them to pixels.

    Parameters
    ----------
    path : str or path-like
        A CSV table with x and y columns, Fiji's Results, a ThunderSTORM or TrackMate table, or napari's points.
    image : ImageStack or array, shape (..., Y, X), optional
        The image in which the positions were picked. Its calibration is required for a table in µm or nm.
    unit : {"px", "µm", "um", "nm"}, optional
        The unit of the table. The default is the unit in its header, or else the one in which the positions fit
        ``image``.

    Returns
    -------
    ndarray, shape (n, 2), (n, 3) or (n, 4)
        The (y, x) coordinates in pixels, preceded by the plane and frame indices that the table has.

    Raises
    ------
    InputError
        If the table cannot be parsed, or several units fit ``image``.

    Examples
    --------
    >>> np.savetxt("picks.csv", [[1.25, 2.25]], delimiter=",", header="y [um],x [um]", comments="")
    >>> read_positions("picks.csv", calibrated(np.zeros((16, 16)), pixel_size_um=0.5)).tolist()
    [[2.0, 4.0]]
    """
    if unit not in (None, "px", *MICROMETERS_PER_UNIT):
        raise InputError(f"`unit` must be px, µm or nm; got {unit!r}.")
    x_column = re.compile(f"({X_COLUMN_PATTERN}|axis_1){UNIT_SUFFIX_PATTERN}")
    table = read_table(path, x_column.fullmatch, "x and y columns")
    stack = None if image is None else as_stack(image, "`image`")
    positions, header_unit = _parse_yx_coordinates(table)
    table_unit = unit or header_unit or _infer_unit(table, positions, stack)
    if table_unit in MICROMETERS_PER_UNIT:
        if stack is None or stack.pixel_size_um is None:
            raise InputError(f"The positions are in {table_unit}, so they need an image with a pixel size.")
        positions = _to_pixels(table, positions, table_unit, stack)
    else:
        positions = positions - _get_first_pixel_center(table, is_length=False)
    return np.column_stack([*_parse_plane_indices(table, stack, table_unit), positions])


def _list_napari_columns(table: Table) -> list[str]:
    return sorted(name for name in table.column_names if re.fullmatch(r"axis_\d", name))


def _find_coordinate_column(table: Table, pattern: str) -> _CoordinateColumn | None:
    """Return the column that matches ``pattern`` with the shortest name, so that X takes precedence over XM."""
    matches = [
        match for name in table.column_names if (match := re.fullmatch(f"({pattern}){UNIT_SUFFIX_PATTERN}", name))
    ]
    if not matches:
        return None
    shortest = min(matches, key=lambda match: len(match[1]))
    return _CoordinateColumn(name=shortest[0], unit=shortest[2])


def _parse_yx_coordinates(table: Table) -> tuple[np.ndarray, str | None]:
    """Return the coordinates (n, 2), and their unit if the header names it."""
    if len(napari_columns := _list_napari_columns(table)) > 1:
        return np.column_stack([table.parse_column(name) for name in napari_columns[-2:]]), None
    y_column = _find_coordinate_column(table, Y_COLUMN_PATTERN)
    x_column = _find_coordinate_column(table, X_COLUMN_PATTERN)
    if not (y_column and x_column):
        raise InputError(f"The table needs both an x and a y column; got {', '.join(table.column_names)}.")
    if y_column.unit != x_column.unit:
        raise InputError(f"The columns {y_column.name} and {x_column.name} must have the same unit.")
    return np.column_stack([table.parse_column(y_column.name), table.parse_column(x_column.name)]), x_column.unit


def _to_pixels(table: Table, positions: np.ndarray, unit: str, image: ImageStack) -> np.ndarray:
    positions_um = positions * MICROMETERS_PER_UNIT[unit]
    pixel_size_um = np.array(image.pixel_size_um)
    if not _list_napari_columns(table):
        if image.grid.is_rendered and not _is_from_imagej(table):
            return (positions_um - image.grid.corner_um[1:]) / pixel_size_um
        return positions_um / pixel_size_um - _get_first_pixel_center(table, is_length=True)
    # napari's world coordinates include the image's stage position, unless its reader dropped that.
    with_offset = (positions_um - image.grid.corner_um[1:]) / pixel_size_um
    without_offset = positions_um / pixel_size_um
    return max(with_offset, without_offset, key=lambda candidate: _is_inside(candidate, image).sum())


def _is_from_imagej(table: Table) -> bool:
    """Return whether the header has ImageJ's own spelling of its measurements or of its row numbers."""
    cells = {cell.strip() for cell in table.header}
    return not cells.isdisjoint({"X", "XM"}) and not cells.isdisjoint({"", "Area", "Mean", "Slice", "XM"})


def _is_from_trackmate(table: Table) -> bool:
    return any(cell.startswith("POSITION_X") for cell in table.header)


def _get_first_pixel_center(table: Table, is_length: bool) -> np.ndarray | float:
    """Return the coordinate, in pixels, that the table or each of its rows gives to the center of the first pixel."""
    default = 0.5 if is_length and not _is_from_trackmate(table) else 0.0
    if not _is_from_imagej(table):
        return default
    if "area" not in table.column_names:
        return default if "x" in table.column_names else 0.5
    # ImageJ measures the centroid of an area from the image's corner, and a point from the first pixel's center.
    areas = table.parse_column("area", allow_missing=True)[:, None]
    return np.where(np.isnan(areas), default, 0.5 * (areas > 0))


def _is_inside(positions_px: np.ndarray, image: ImageStack) -> np.ndarray:
    return np.all((positions_px >= -1) & (positions_px <= image.data.shape[-2:]), axis=1)


def _parse_plane_indices(table: Table, image: ImageStack | None, unit: str) -> list[np.ndarray]:
    """Return a column of indices for each leading axis that the table has."""
    if napari_columns := _list_napari_columns(table):
        coordinates = [table.parse_column(name) for name in napari_columns[:-2]]
        if image is None or unit not in MICROMETERS_PER_UNIT:
            return coordinates
        rank = len(napari_columns)
        leading_axes = image.axes.replace("C", "").rjust(rank, "Q")[-rank:-2]
        return [
            _convert_world_to_indices(values, axis, image, unit)
            for values, axis in zip(coordinates, leading_axes, strict=True)
        ]
    slices = _parse_slice_indices(table, image, unit)
    if image is None:
        return slices
    leading_axes = image.axes.replace("C", "")[:-2]
    if not leading_axes:  # ImageJ also numbers the only slice of a single image
        return [indices for indices in slices if indices.any()]
    has_frames = "frame" in table.column_names
    if len(leading_axes) == 1:
        is_frame_axis = has_frames and leading_axes != "Z" and not np.any(slices)
        return [_parse_frame_indices(table)] if is_frame_axis else slices
    if not (has_frames and slices):
        return slices
    frames = [_parse_frame_indices(table)]
    return slices + frames if leading_axes[0] == "Z" else frames + slices


def _parse_frame_indices(table: Table) -> np.ndarray:
    """Return the frame column from 0. ImageJ and ThunderSTORM count from 1, and other programs from 0 or from 1."""
    frames = table.parse_column("frame")
    if frames.min() == 0 or _is_from_trackmate(table):
        return frames
    if _is_from_imagej(table) or {"id", "x_nm"} <= set(table.column_names):
        return frames - 1
    raise InputError("The column frame may count from 0 or from 1: rename it to plane (from 0) or slice (from 1).")


def _parse_slice_indices(table: Table, image: ImageStack | None, unit: str) -> list[np.ndarray]:
    """Return the indices in the plane, slice or z column, if there is one."""
    if "plane" in table.column_names:
        return [table.parse_column("plane")]
    if "slice" in table.column_names:
        return [table.parse_column("slice") - 1]  # Fiji counts from 1
    if not (z_column := _find_coordinate_column(table, "z|position_z")):
        return []
    depths = table.parse_column(z_column.name)
    z_unit = z_column.unit or unit
    if z_unit not in MICROMETERS_PER_UNIT:
        return [depths]
    if image is None or "Z" not in image.axes:
        return []
    if not image.grid.z_step_um:
        raise InputError(f"The z column is in {z_unit}, so it needs an image with a z step.")
    return [np.rint(depths * MICROMETERS_PER_UNIT[z_unit] / image.grid.z_step_um)]


def _convert_world_to_indices(coordinates: np.ndarray, axis: str, image: ImageStack, unit: str) -> np.ndarray:
    """Convert napari's world coordinates along a leading axis to plane indices."""
    if axis == "Z" and (z_step_um := image.grid.z_step_um):
        indices = coordinates * MICROMETERS_PER_UNIT[unit] / z_step_um
        stage_offset = image.grid.corner_um[0] / z_step_um
        plane_count = image.data.shape[image.axes.index("Z")]
        candidates = [np.rint(indices - stage_offset), np.rint(indices)]
        return max(candidates, key=lambda candidate: ((candidate >= 0) & (candidate < plane_count)).sum())
    return np.rint(coordinates / (image.grid.time_step_s or 1)) if axis == "T" else coordinates


def _has_implicit_unit(table: Table) -> bool:
    """Return whether the table is from Fiji or napari, which write the image's unit without naming it."""
    has_unnamed_first_column = table.column_names[0] == ""  # Fiji's row numbers
    return has_unnamed_first_column or not {"axis_1", "area", "mean", "xm"}.isdisjoint(table.column_names)


def _infer_unit(table: Table, positions: np.ndarray, image: ImageStack | None) -> str:
    """Return the unit in which ``positions`` extend over ``image``, or raise InputError if that is ambiguous."""
    if image is None or image.pixel_size_um is None:
        return "px"
    candidates = {"px": positions} | {unit: _to_pixels(table, positions, unit, image) for unit in ("µm", "nm")}
    if np.allclose(candidates["µm"], positions, atol=MAX_EQUIVALENT_DIFFERENCE_PX):
        del candidates["µm"]
    feasible_units = [
        unit
        for unit, positions_px in candidates.items()
        if _is_inside(positions_px, image).mean() >= MIN_INSIDE_FRACTION
    ]
    likely_units = [
        unit for unit in feasible_units if (candidates[unit] / image.data.shape[-2:]).max() >= MIN_EXTENT_FRACTION
    ]
    if feasible_units in ([], ["px"]) or likely_units == ["px"]:
        return "px"
    if not _has_implicit_unit(table):
        if "px" in likely_units or not likely_units:
            return "px"
    elif len(likely_units) == 1 and (len(positions) >= MIN_POSITION_COUNT or "px" not in feasible_units):
        return likely_units[0]
    options = " or ".join(dict.fromkeys(["px", *(likely_units or feasible_units[:2])]))
    raise InputError(f"The positions may be in {options}: specify the unit, or add it to the header, as in x [µm].")
