"""Reading and writing tables of poses."""

import re

import numpy as np

from ..results.average import Average, get_poses
from ..runtime.errors import InputError
from ..schema.poses import Poses
from .files import PathLike
from .tables import Table, read_table, write_table

CONVENTION_COMMENT = (
    "# Each tile is its class's average flipped left to right if mirrored, scaled by size, rotated counter-clockwise "
    "on screen by angle_deg about its center and then translated down by shift_y_px and right by shift_x_px."
)
DEGREE_COLUMNS = ("angle_deg", "angle_degrees", "angle")
RADIAN_COLUMNS = ("angle_rad", "angle_radians")
SHIFT_Y_COLUMNS = ("shift_y_px", "shift_y", "dy_px", "dy")
SHIFT_X_COLUMNS = ("shift_x_px", "shift_x", "dx_px", "dx")
DECIMAL_COUNT = 5


def write_poses(poses: Average | Poses, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a CSV table with a row for each tile, angles in degrees and shifts in pixels.

    Parameters
    ----------
    poses : Average or Poses
        The poses. An Average adds each tile's class, radius and ellipticity, and its file, frame, position and group.
    path : str or path-like
        The output file, whose first line states the pose convention.
    overwrite : bool
        Whether to replace an existing file.

    Examples
    --------
    >>> write_poses(Poses.make_identity(3), "poses.csv")
    >>> read_poses("poses.csv").shifts.shape
    (3, 2)
    """
    tile_poses = get_poses(poses)
    columns = {
        "tile": np.arange(len(tile_poses)),
        "angle_deg": np.degrees(tile_poses.angles),
        "shift_y_px": tile_poses.shifts[:, 0],
        "shift_x_px": tile_poses.shifts[:, 1],
        "mirrored": tile_poses.mirrored.astype(int),
        "kept": tile_poses.kept.astype(int),
        "score": tile_poses.scores,
        "size": tile_poses.sizes,
    }
    if isinstance(poses, Average):
        columns |= poses.get_particle_columns() | poses.get_source_columns()
    rounded_columns = [
        values.round(DECIMAL_COUNT) if values.dtype.kind == "f" else values for values in columns.values()
    ]
    write_table(path, list(columns), zip(*rounded_columns, strict=True), overwrite, CONVENTION_COMMENT)


def read_poses(path: PathLike) -> Poses:
    """Read a CSV table of poses.

    Parameters
    ----------
    path : str or path-like
        A table with the columns of ``write_poses``. Only the angle is required, which is in degrees unless its column
        is named ``angle_rad`` or ``angle_radians``.

    Returns
    -------
    Poses
        The poses in the order of the ``tile`` column, with angles in radians and shifts (n, 2) in pixels.

    Raises
    ------
    InputError
        If the shifts are not in pixels, a size is not positive, or the tile numbers are not consecutive.

    Examples
    --------
    >>> np.savetxt("angles.csv", [0, 90], header="angle_deg", comments="")
    >>> read_poses("angles.csv").angles.round(2).tolist()
    [0.0, 1.57]
    """
    table = read_table(path, lambda name: name in DEGREE_COLUMNS + RADIAN_COLUMNS, "an angle_deg column")
    for name in table.column_names:
        if re.match("(shift_|d)[yx]_", name) and name not in SHIFT_Y_COLUMNS + SHIFT_X_COLUMNS:
            raise InputError(f"Shifts must be in pixels, in the columns shift_y_px and shift_x_px; got {name}.")
    angles_deg = table.parse_optional_column(*DEGREE_COLUMNS)
    tile_numbers = table.parse_optional_column("tile")
    poses = Poses(
        angles=_parse_or_fill(table, *RADIAN_COLUMNS) if angles_deg is None else np.radians(angles_deg),
        shifts=np.column_stack([_parse_or_fill(table, *SHIFT_Y_COLUMNS), _parse_or_fill(table, *SHIFT_X_COLUMNS)]),
        mirrored=_parse_or_fill(table, "mirrored") != 0,
        kept=_parse_or_fill(table, "kept", default=1) != 0,
        scores=_parse_or_fill(table, "score"),
        sizes=_parse_or_fill(table, "size", default=1),
    )
    if poses.sizes.min() <= 0:
        raise InputError(f"The size column must be positive, with 1 for the average's size; got {poses.sizes.min():g}.")
    if tile_numbers is None:
        return poses
    sorted_numbers = np.sort(tile_numbers)
    if (is_irregular := np.diff(sorted_numbers) != 1).any():
        raise InputError(
            f"The tile column has gaps or duplicates after {sorted_numbers[is_irregular.argmax()]:g}: "
            "each tile must have one row."
        )
    return poses[np.argsort(tile_numbers)]


def _parse_or_fill(table: Table, *names: str, default: float = 0) -> np.ndarray:
    values = table.parse_optional_column(*names)
    return np.full(table.row_count, default, float) if values is None else values
