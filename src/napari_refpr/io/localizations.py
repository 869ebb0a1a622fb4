"""Rendering tables of single-molecule localizations as histograms."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ..runtime.errors import InputError, convert_memory_errors
from ..runtime.memory import require_memory
from ..schema.images import Grid, ImageStack
from ..schema.limits import require_image_shape
from ..schema.tile_sources import NO_GROUP, TileSources
from .files import PathLike
from .localization_tables import BINARY_SUFFIXES, ColumnMapping, Localizations, read_localization_table
from .tables import CHUNK_ROW_COUNT
from .units import NANOMETERS_PER_MICROMETER

LOCALIZATION_SUFFIXES = (*BINARY_SUFFIXES, ".csv", ".tsv", ".txt", ".xls")
"""ThunderSTORM's .xls export is tab-separated text."""
DEFAULT_PIXEL_SIZE_NM = 5
HISTOGRAM_DTYPE = np.dtype(np.uint16)
PICK_RADIUS_QUANTILE = 0.99
"""The radius of the picks is this quantile of the localizations' distances from their centroids."""
TILE_MARGIN_FACTOR = 1.25
"""The ratio of the default tile size to the diameter of the picks."""
TILE_SIZE_STEP_PX = 8
MAX_DUPLICATE_DISTANCE_FRACTION = 0.25
"""Picks that are closer than this fraction of the tile size contain the same particle."""


@convert_memory_errors()
def read_localizations(
    path: PathLike,
    pixel_size_nm: float = DEFAULT_PIXEL_SIZE_NM,
    *,
    tile_size: int | None = None,
    camera_pixel_nm: float | None = None,
    columns: ColumnMapping | None = None,
    unit: str | None = None,
    centers_um: ArrayLike | None = None,
) -> ImageStack:
    """Read a table of localizations, and render it as the number of localizations in each pixel.

    Rows with a missing position are skipped. The image's world coordinates are those of the table.

    Parameters
    ----------
    path : str or path-like
        A text table, such as ThunderSTORM's, or the binary table of Picasso, SMAP or DECODE.
    pixel_size_nm : float
        The pixel size of the rendered image, in nm.
    tile_size : int, optional
        The side of a tile, in pixels. By default it is large enough for the table's picks.
    camera_pixel_nm : float, optional
        The size of a camera pixel in the specimen, in nm, for a table in camera pixels that does not state it.
    columns : dict, optional
        The name or zero-based index of the columns "x", "y", "channel" and "group" (the pick), where the header does
        not identify them. None ignores a column, as in ``{"group": None}``.
    unit : {"px", "nm", "µm", "um", "mm", "m"}, optional
        The unit of x and y, for a table that does not state it.
    centers_um : array, shape (n, 2), optional
        The (y, x) centers of the tiles to render, such as the ``sources.centers_um`` of another table's tiles. By
        default each pick is centered on its own centroid. It requires ``tile_size``.

    Returns
    -------
    ImageStack
        Tiles (n, Y, X) with their ``sources`` if there are picks or ``centers_um``, and otherwise the field (Y, X).
        Several channels add an axis before Y.

    Raises
    ------
    InputError
        If the table cannot be parsed, its unit is unknown, or ``unit`` or ``camera_pixel_nm`` contradicts it.
    ResourceError
        If the rendered image does not fit in memory.

    Examples
    --------
    >>> np.savetxt("table.txt", [[5, 5], [25, 15], [25, 15]])
    >>> read_localizations("table.txt", pixel_size_nm=10, columns={"x": 0, "y": 1}, unit="nm").data.tolist()
    [[1, 0, 0], [0, 0, 2]]
    """
    if not 0 < pixel_size_nm < np.inf:
        raise InputError(f"`pixel_size_nm` must be positive; got {pixel_size_nm}.")
    if tile_size is not None and not (isinstance(tile_size, int | np.integer) and tile_size > 0):
        raise InputError(f"`tile_size` must be a positive integer; got {tile_size!r}.")
    centers_nm = None if centers_um is None else _convert_centers(centers_um, tile_size)
    table = read_localization_table(path, columns, unit, camera_pixel_nm)
    name = Path(path).stem
    if centers_nm is None and table.pick_ids is None:
        stack = _render_field(table, pixel_size_nm, name)
    else:
        stack = _render_tiles(table, pixel_size_nm, name, tile_size, centers_nm)
    if stack.channel_count > 1:
        return replace(stack, grid=stack.grid.replace(channel_names=table.channel_names))
    return stack.channel(0)


def iterate_tile_rows(table: Localizations, centers_nm: np.ndarray, side_nm: ArrayLike) -> Iterator[np.ndarray]:
    """Yield the indices of the rows inside each tile. Of a table with picks, only the nearest pick's rows count."""
    from scipy.spatial import KDTree

    half_side_nm = np.broadcast_to(side_nm, 2) / 2
    if table.pick_ids is None:
        order = np.argsort(table.positions_nm[:, 0])
        y_limits_nm = centers_nm[:, :1] + [-half_side_nm[0], half_side_nm[0]]
        bounds = np.searchsorted(table.positions_nm[:, 0], y_limits_nm, sorter=order)
        candidates = [order[start:stop] for start, stop in bounds]
    else:
        picks, centroids_nm = _split_picks(table)
        candidates = [picks[index] for index in KDTree(centroids_nm).query(centers_nm)[1]]
    for rows, center_nm in zip(candidates, centers_nm, strict=True):
        offsets_nm = table.positions_nm[rows] - center_nm
        yield rows[((offsets_nm >= -half_side_nm) & (offsets_nm < half_side_nm)).all(1)]


def _convert_centers(centers_um: ArrayLike, tile_size: int | None) -> np.ndarray:
    centers_nm = np.asarray(centers_um, float) * NANOMETERS_PER_MICROMETER
    if centers_nm.shape[1:] != (2,) or not centers_nm.size or not np.isfinite(centers_nm).all():
        raise InputError(f"`centers_um` must be finite, with the shape (n, 2); got the shape {centers_nm.shape}.")
    if tile_size is None:
        raise InputError("`centers_um` requires a `tile_size`; got None.")
    return centers_nm


def _make_grid(axes: str, pixel_size_nm: float) -> Grid:
    pixel_size_um = pixel_size_nm / NANOMETERS_PER_MICROMETER
    return Grid(axes=axes, pixel_size_um=(pixel_size_um, pixel_size_um), is_rendered=True)


def _render_field(table: Localizations, pixel_size_nm: float, name: str) -> ImageStack:
    """Return the bounding box of ``table`` as (C, Y, X), on a pixel grid through the table's origin."""
    corner_px = np.floor(table.positions_nm.min(0) / pixel_size_nm)
    shape = tuple(int(extent) + 1 for extent in table.positions_nm.max(0) / pixel_size_nm - corner_px)
    require_image_shape(shape, f"At {pixel_size_nm:g} nm, the field", min_side=1)
    field = _allocate_histogram((len(table.channel_names), *shape))
    for start in range(0, len(table.positions_nm), CHUNK_ROW_COUNT):
        rows = slice(start, start + CHUNK_ROW_COUNT)
        _add_counts(field, table.channel_indices[rows], table.positions_nm[rows] / pixel_size_nm - corner_px)
    y_um, x_um = (corner_px + 0.5) * pixel_size_nm / NANOMETERS_PER_MICROMETER  # the first pixel's center
    return ImageStack(field, _make_grid("CYX", pixel_size_nm).replace(position_um=(0, y_um, x_um)), name)


def _render_tiles(
    table: Localizations, pixel_size_nm: float, name: str, tile_size: int | None, centers_nm: np.ndarray | None
) -> ImageStack:
    """Return (n, C, Y, X) tiles about ``centers_nm``, or about the centroid of each pick that is no duplicate."""
    if centers_nm is None or tile_size is None:
        tile_size, centers_nm = _locate_picks(table, pixel_size_nm, tile_size)
    tiles = _allocate_histogram((len(centers_nm), len(table.channel_names), tile_size, tile_size))
    groups = np.full(len(tiles), NO_GROUP)
    for index, rows in enumerate(iterate_tile_rows(table, centers_nm, tile_size * pixel_size_nm)):
        positions_px = (table.positions_nm[rows] - centers_nm[index]) / pixel_size_nm + tile_size / 2
        _add_counts(tiles[index], table.channel_indices[rows], positions_px)
        if table.pick_ids is not None and len(rows):
            groups[index] = table.pick_ids[rows[0]]
    sources = TileSources(
        names=(name,) * len(tiles),
        frames=np.zeros(len(tiles), int),
        positions_px=centers_nm / pixel_size_nm - 0.5,
        centers_um=centers_nm / NANOMETERS_PER_MICROMETER,
        groups=groups,
    )
    return ImageStack(tiles, _make_grid("QCYX", pixel_size_nm), name, sources=sources)


def _split_picks(table: Localizations) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the row indices and the centroid in nm of each pick."""
    assert table.pick_ids is not None
    order = np.argsort(table.pick_ids, kind="stable")
    sorted_ids = table.pick_ids[order]
    picks = np.split(order, np.flatnonzero(sorted_ids[1:] != sorted_ids[:-1]) + 1)
    return picks, np.array([table.positions_nm[rows].mean(0) for rows in picks])


def _locate_picks(table: Localizations, pixel_size_nm: float, tile_size: int | None) -> tuple[int, np.ndarray]:
    """Return the tile size, and the centroids in nm of the picks that duplicate no earlier one."""
    from scipy.spatial import KDTree

    picks, centroids_nm = _split_picks(table)
    if tile_size is None:
        distances_nm = np.empty(len(table.positions_nm), np.float32)
        for rows, centroid_nm in zip(picks, centroids_nm, strict=True):
            distances_nm[rows] = np.hypot(*(table.positions_nm[rows] - centroid_nm).T)
        radius_px = np.quantile(distances_nm, PICK_RADIUS_QUANTILE, overwrite_input=True) / pixel_size_nm
        tile_size = TILE_SIZE_STEP_PX * max(int(np.ceil(TILE_MARGIN_FACTOR * 2 * radius_px / TILE_SIZE_STEP_PX)), 1)
    close_pairs = KDTree(centroids_nm).query_pairs(MAX_DUPLICATE_DISTANCE_FRACTION * tile_size * pixel_size_nm)
    return tile_size, np.delete(centroids_nm, [later_index for _, later_index in close_pairs], axis=0)


def _allocate_histogram(shape: tuple[int, ...]) -> np.ndarray:
    require_memory(HISTOGRAM_DTYPE.itemsize * prod(shape), "Rendering this table", "use larger pixels")
    return np.zeros(shape, HISTOGRAM_DTYPE)


def _add_counts(image: np.ndarray, channel_indices: np.ndarray, positions_px: np.ndarray) -> None:
    """Count positions, measured from the corner, into ``image`` (C, Y, X). A full pixel saturates."""
    flat_indices = np.ravel_multi_index((channel_indices, *positions_px.astype(int).T), image.shape, mode="clip")
    indices, counts = np.unique(flat_indices, return_counts=True)
    image.flat[indices] = np.minimum(image.flat[indices] + counts, np.iinfo(HISTOGRAM_DTYPE).max)
