"""Exporting localizations in the frames of their class averages."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..results.average import Average
from ..runtime.errors import InputError, require_type
from .files import PathLike, require_writable
from .localization_tables import ColumnMapping, Localizations, read_localization_table
from .localizations import iterate_tile_rows
from .tables import write_table
from .units import NANOMETERS_PER_MICROMETER

HEADER = ("x [nm]", "y [nm]", "tile", "class", "channel")
DECIMAL_COUNT = 3


def write_aligned_localizations(
    average: Average,
    tables: PathLike | Sequence[PathLike],
    path: PathLike,
    *,
    columns: ColumnMapping | None = None,
    unit: str | None = None,
    camera_pixel_nm: float | None = None,
    overwrite: bool = False,
) -> None:
    """Write a CSV table of the localizations in each class's tiles, with the inverse of the tile's pose applied.

    The columns are ``x [nm]`` and ``y [nm]`` from the center of the class average, ``tile``, ``class`` and ``channel``.

    Parameters
    ----------
    average : Average
        The average of tiles that were rendered from localizations.
    tables : str, path-like or a sequence of them
        The tables that were averaged. Tiles from one table also accept another channel's table.
    path : str or path-like
        The output file.
    columns, unit, camera_pixel_nm : optional
        As in ``read_localizations``.
    overwrite : bool
        Whether to replace an existing file.

    Raises
    ------
    InputError
        If the average does not record the centers of its tiles, or one of its tables is not in ``tables``.

    Examples
    --------
    >>> np.savetxt("table.csv", [[90, 100], [510, 500]], delimiter=",", header="x [nm],y [nm]", comments="")
    >>> tiles = read_localizations("table.csv", tile_size=16, centers_um=[(0.1, 0.1), (0.5, 0.5)])
    >>> write_aligned_localizations(apply_poses(tiles, Poses.make_identity(2)), "table.csv", "aligned.csv")
    >>> np.loadtxt("aligned.csv", delimiter=",", skiprows=1, usecols=(0, 1)).tolist()
    [[-10.0, 0.0], [10.0, 0.0]]
    """
    require_type(average, Average, "an Average", name="average")
    table_paths = [tables] if isinstance(tables, str | os.PathLike) else list(tables)
    require_writable(path, overwrite, table_paths)
    rows = (
        row
        for table_path, tile_indices in _match_tables(average, table_paths)
        for row in _iterate_aligned_rows(
            average, read_localization_table(table_path, columns, unit, camera_pixel_nm), tile_indices
        )
    )
    write_table(path, HEADER, rows, overwrite)


def _match_tables(average: Average, table_paths: list[PathLike]) -> list[tuple[PathLike, np.ndarray]]:
    """Return each table with the indices of its tiles."""
    sources = average.sources
    if sources is None or not np.isfinite(sources.centers_um).all():
        raise InputError("`average` does not record the centers of its tiles: average a table of localizations.")
    names = set(sources.names)
    if len(names) == len(table_paths) == 1:
        return [(table_paths[0], np.arange(len(sources)))]
    stems = [Path(table_path).stem for table_path in table_paths]
    if sorted(stems) != sorted(names):
        raise InputError(f"`tables` must be one table for each of {', '.join(sorted(names))}; got {', '.join(stems)}.")
    return [
        (table_path, np.flatnonzero(np.equal(sources.names, stem)))
        for table_path, stem in zip(table_paths, stems, strict=True)
    ]


def _iterate_aligned_rows(
    average: Average, table: Localizations, tile_indices: np.ndarray
) -> Iterator[tuple[Any, ...]]:
    assert average.sources is not None
    pixel_size_nm = np.array(average.grid.pixel_size_um) * NANOMETERS_PER_MICROMETER
    for class_index, class_average in enumerate(average.classes):
        members = tile_indices[class_average.kept[tile_indices]]
        poses = class_average.poses[members]
        centers_nm = average.sources.centers_um[members] * NANOMETERS_PER_MICROMETER
        tile_rows = iterate_tile_rows(table, centers_nm, pixel_size_nm * average.image.shape[-2:])
        for tile, rows, center_nm, shift_px, matrix in zip(
            members, tile_rows, centers_nm, poses.shifts, poses.matrices, strict=True
        ):
            offsets_px = (table.positions_nm[rows] - center_nm) / pixel_size_nm - shift_px
            aligned_nm = (np.linalg.solve(matrix, offsets_px.T).T * pixel_size_nm).round(DECIMAL_COUNT)
            for (y_nm, x_nm), channel in zip(aligned_nm.tolist(), table.channel_indices[rows], strict=True):
                yield x_nm, y_nm, tile, class_index, table.channel_names[channel] or 0
