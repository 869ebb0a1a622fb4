"""Reading the localization tables of ThunderSTORM, Picasso, SMAP, DECODE, rapidSTORM, Zeiss, Nikon and others."""

import json
import re
from array import array
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import fromstring

import numpy as np
from tifffile import natural_sorted

from ..runtime.errors import InputError
from .files import PathLike, guard_read
from .tables import CHUNK_ROW_COUNT, Table, normalize_column_name, try_read_numeric_table, try_read_table
from .units import (
    LENGTH_UNIT_PATTERN,
    MICROMETERS_PER_UNIT,
    NANOMETERS_PER_MICROMETER,
    PIXEL_UNITS,
    require_same_pixel_size,
)

BINARY_SUFFIXES = (".hdf5", ".h5", ".mat")
COLUMN_ROLES = ("x", "y", "channel", "group")
UNIT_PATTERN = f"{LENGTH_UNIT_PATTERN}|{'|'.join(PIXEL_UNITS)}"
COORDINATE_COLUMN = re.compile(f"(?:position_?|pos_)?(?P<axis>[xy])(?:_(?P<unit>{UNIT_PATTERN})|(?P<suffix>nm|pix))?")
CHANNEL_COLUMNS = ("channel", "channel_name", "channel_index")
CLUSTER_SIZE_COLUMNS = ("n", "n_locs")
"""Picasso's tables of cluster centers have one of these. Their ``group`` numbers the clusters, not the picks."""

type ColumnMapping = Mapping[str, str | int | None]
"""The name or the zero-based index of the column of each of ``COLUMN_ROLES``. None ignores the role."""


@dataclass(frozen=True)
class Localizations:
    """The rows of a table that have no missing values, in the table's coordinates."""

    positions_nm: np.ndarray
    """(n, 2), as y and x."""
    channel_indices: np.ndarray
    """(n,): indices into ``channel_names``."""
    channel_names: tuple[str, ...]
    pick_ids: np.ndarray | None
    """(n,), or None if the table has no picks."""


@dataclass(frozen=True)
class _Source:
    """The columns of a table in any format, and what the format states about them."""

    column_names: list[str]
    iterate_chunks: Callable[[dict[str, int]], Iterator[dict[str, np.ndarray]]]
    """Given the column index of each role, yields each role's values for consecutive ranges of rows."""
    default_columns: ColumnMapping = field(default_factory=dict)
    unit: str | None = None
    camera_pixel_nm: Any = None
    """One value, or (y, x)."""


def read_localization_table(
    path: PathLike, columns: ColumnMapping | None = None, unit: str | None = None, camera_pixel_nm: float | None = None
) -> Localizations:
    """Read a table. The parameters are those of ``read_localizations``."""
    columns = columns or {}
    if not isinstance(columns, Mapping) or not set(columns) <= set(COLUMN_ROLES):
        raise InputError(f"`columns` must be a dict with keys among {', '.join(COLUMN_ROLES)}; got {columns!r}.")
    if unit not in (None, *PIXEL_UNITS, *MICROMETERS_PER_UNIT):
        raise InputError(f"`unit` must be px, nm, µm, mm or m; got {unit!r}.")
    if camera_pixel_nm is not None and not 0 < camera_pixel_nm < np.inf:
        raise InputError(f"`camera_pixel_nm` must be positive; got {camera_pixel_nm}.")
    with guard_read(path) as source_path, _open_source(source_path, columns) as source:
        indices = _resolve_columns(source, columns, source_path.name)
        scale_nm = _resolve_scale_nm(source, indices, unit, camera_pixel_nm, source_path.name)
        localizations = _collect_chunks(source.iterate_chunks(indices), scale_nm)
    if not len(localizations.positions_nm):
        raise InputError(f"{source_path.name} must contain at least one localization with a finite position.")
    return localizations


def parse_column_mapping(text: str) -> dict[str, str | int | None]:
    """Convert text such as "x=2, y=3, channel=dye" to ``columns``. An empty value ignores the role."""
    mapping: dict[str, str | int | None] = {}
    for item in filter(str.strip, text.split(",")):
        role, separator, column = map(str.strip, item.partition("="))
        if not separator:
            raise InputError(f"`columns` must have the form x=2,y=3, with indices or names; got {text!r}.")
        mapping[role.lower()] = int(column) if column.isdecimal() else column or None
    return mapping


def _resolve_columns(source: _Source, columns: ColumnMapping, file_name: str) -> dict[str, int]:
    """Return the column index of each role that the table has."""
    names = source.column_names
    matches = [match for name in names if (match := COORDINATE_COLUMN.fullmatch(name))]
    # Of several columns for an axis, the last in this order is used: one in a unit of length, if there is any.
    matches.sort(key=lambda match: ((unit := _get_column_unit(match[0])) in MICROMETERS_PER_UNIT, bool(unit)))
    detected: dict[str, str | int | None] = {match["axis"]: match[0] for match in matches}
    detected["channel"] = next((name for name in CHANNEL_COLUMNS if name in names), None)
    indices = {}
    for role, column in {**detected, **source.default_columns, **columns}.items():
        if isinstance(column, str) and normalize_column_name(column) in names:
            indices[role] = names.index(normalize_column_name(column))
        elif isinstance(column, int | np.integer) and 0 <= column < len(names):
            indices[role] = int(column)
        elif column is not None:
            raise InputError(f"{file_name} has no column {column!r} for {role}; it has {', '.join(names)}.")
    if not {"x", "y"} <= set(indices) or indices["x"] == indices["y"]:
        raise InputError(f"{file_name} needs an x and a y column: specify `columns` among {', '.join(names)}.")
    return indices


def _get_column_unit(name: str) -> str | None:
    match = re.search(f"(?:_({UNIT_PATTERN})|^[xy](nm|pix))$", name)
    return match and (match[1] or match[2])


def _resolve_scale_nm(
    source: _Source, indices: dict[str, int], unit: str | None, camera_pixel_nm: float | None, file_name: str
) -> np.ndarray:
    """Return the length of the table's unit along y and x. An argument may not contradict the file."""
    scales_nm = []
    for axis_index, axis in enumerate("yx"):
        name = source.column_names[indices[axis]]
        stated_unit = _get_column_unit(name) or source.unit
        if stated_unit and unit and MICROMETERS_PER_UNIT.get(stated_unit) != MICROMETERS_PER_UNIT.get(unit):
            raise InputError(f"Column {name} of {file_name} is in {stated_unit}, but `unit` is {unit!r}: omit `unit`.")
        if not (axis_unit := stated_unit or unit):
            raise InputError(f"Column {name} of {file_name} names no unit, as x [nm] would: specify `unit`.")
        if axis_unit in MICROMETERS_PER_UNIT:
            scales_nm.append(MICROMETERS_PER_UNIT[axis_unit] * NANOMETERS_PER_MICROMETER)
        elif source.camera_pixel_nm is not None:
            require_same_pixel_size(source.camera_pixel_nm, camera_pixel_nm, "nm", file_name, "`camera_pixel_nm`")
            scales_nm.append(np.broadcast_to(source.camera_pixel_nm, 2)[axis_index])
        elif camera_pixel_nm:
            scales_nm.append(camera_pixel_nm)
        else:
            raise InputError(f"{file_name} is in camera pixels of an unknown size: specify `camera_pixel_nm`.")
    return np.array(scales_nm, float)


def _collect_chunks(chunks: Iterator[dict[str, np.ndarray]], scale_nm: np.ndarray) -> Localizations:
    """Join the complete rows of ``chunks``, in buffers that grow in place so that no column is held twice."""
    positions_nm = array("d")
    pick_ids = array("i")
    channel_codes = array("H")
    code_by_label: dict[Any, int] = {}
    for chunk in chunks:
        is_complete = np.all([np.isfinite(column) for role, column in chunk.items() if role != "channel"], axis=0)
        rows = {role: column[is_complete] for role, column in chunk.items()}
        positions_nm.frombytes((np.column_stack([rows["y"], rows["x"]]) * scale_nm).tobytes())
        if "group" in rows:
            pick_ids.frombytes(rows["group"].astype(np.intc).tobytes())
        if "channel" in rows:
            labels, inverse = np.unique(rows["channel"], return_inverse=True)
            codes = [code_by_label.setdefault(_format_label(label), len(code_by_label)) for label in labels.tolist()]
            channel_codes.frombytes(np.array(codes, np.uint16)[inverse].tobytes())
    positions = np.asarray(positions_nm).reshape(-1, 2)
    channel_names = tuple(natural_sorted(code_by_label)) or ("",)
    channel_indices = np.broadcast_to(np.uint16(0), len(positions))
    if len(channel_names) > 1:
        channel_indices = np.array([*map(channel_names.index, code_by_label)], np.uint16)[np.asarray(channel_codes)]
    return Localizations(positions, channel_indices, channel_names, np.asarray(pick_ids) if pick_ids else None)


def _format_label(label: str | float) -> str:
    return label.strip() if isinstance(label, str) else f"{label:g}"


@contextmanager
def _open_source(path: Path, columns: ColumnMapping) -> Iterator[_Source]:
    if path.suffix.lower() not in BINARY_SUFFIXES:
        yield _open_text(path, columns)
        return
    import h5py

    if path.suffix.lower() == ".mat" and not h5py.is_hdf5(path):  # MATLAB files before version 7.3
        from scipy.io import loadmat

        yield _open_smap(loadmat(path, simplify_cells=True), path)
        return
    with h5py.File(path) as file:
        if "locs" in file:
            yield _open_picasso(file, path)
        elif "data/xyz" in file:
            yield _open_decode(file)
        else:
            yield _open_smap(file, path)


def _open_text(path: Path, columns: ColumnMapping) -> _Source:
    x_name = normalize_column_name(str(columns["x"])) if isinstance(columns.get("x"), str) else None
    table = try_read_table(
        path, lambda name: name == x_name if x_name else COORDINATE_COLUMN.fullmatch(name)
    ) or try_read_numeric_table(path)
    if table is None:
        raise InputError(f"{path.name} is not a text table with rows of x and y coordinates.")
    if table.preamble and table.preamble[0].startswith("# <localizations"):
        table = replace(table, header=_parse_rapidstorm_header(table.preamble[0]))
    source = _Source(table.column_names, partial(_iterate_text_chunks, table))
    if "xwc" in table.column_names:  # Nikon's N-STORM, whose Xwc and Ywc are corrected for warping and drift
        return replace(source, default_columns={"x": "xwc", "y": "ywc"}, unit="nm")
    return source


def _parse_rapidstorm_header(line: str) -> list[str]:
    axes = {"Position-0-0": "x", "Position-1-0": "y"}
    fields = [(element.get("identifier", ""), element.get("unit")) for element in fromstring(line.removeprefix("# "))]
    return [f"{axes[name]} [{unit}]" if name in axes else name for name, unit in fields]


def _iterate_text_chunks(table: Table, indices: dict[str, int]) -> Iterator[dict[str, np.ndarray]]:
    for chunk in table.iterate_chunks():
        yield {
            role: chunk[index].to_numpy(str)
            if role == "channel" and chunk[index].dtype.kind == "O"
            else table.parse_cells(chunk[index], allow_missing=True)
            for role, index in indices.items()
        }


def _make_binary_source(
    names: list[str], row_count: int, read_rows: Callable[[str, slice], Any], **facts: Any
) -> _Source:
    """Return the source of a table of which ``read_rows`` reads a range of rows of one column."""

    def iterate_chunks(indices: dict[str, int]) -> Iterator[dict[str, np.ndarray]]:
        for start in range(0, row_count, CHUNK_ROW_COUNT):
            rows = slice(start, start + CHUNK_ROW_COUNT)
            yield {role: np.ravel(read_rows(names[index], rows)) for role, index in indices.items()}

    return _Source([normalize_column_name(name) for name in names], iterate_chunks, **facts)


def _open_picasso(file: Any, path: Path) -> _Source:
    table = file["locs"]
    names = list(table.dtype.names)
    pick_column = "group" if set(names).isdisjoint(CLUSTER_SIZE_COLUMNS) else "group_input"
    return _make_binary_source(
        names,
        len(table),
        lambda name, rows: table[rows][name],
        default_columns={"group": pick_column} if pick_column in names else {},
        unit="px",
        camera_pixel_nm=_read_picasso_pixel_size(file, path.with_suffix(".yaml")),
    )


def _read_picasso_pixel_size(file: Any, yaml_path: Path) -> float | None:
    """Return the last camera pixel size in the embedded metadata or, before Picasso 0.11, in the .yaml file."""
    import yaml

    documents = list(yaml.safe_load_all(yaml_path.read_bytes())) if yaml_path.exists() else []
    if "metadata" in file:
        documents += json.loads(file["metadata"][()])
    sizes_nm = [document["Pixelsize"] for document in documents if document and document.get("Pixelsize")]
    return float(sizes_nm[-1]) if sizes_nm else None


def _open_decode(file: Any) -> _Source:
    data = file["data"]
    metadata = file["meta"].attrs
    other_names = [name for name, column in data.items() if column.shape == (len(data["xyz"]),)]
    pixel_size_nm = np.ravel(metadata.get("px_size", []))
    return _make_binary_source(
        ["x", "y", *other_names],
        len(data["xyz"]),
        lambda name, rows: data[name][rows] if name in other_names else data["xyz"][rows, "xy".index(name)],
        unit=metadata.get("xy_unit"),
        camera_pixel_nm=pixel_size_nm[1::-1] if pixel_size_nm.size and pixel_size_nm.dtype.kind in "iuf" else None,
    )


def _open_smap(file: Any, path: Path) -> _Source:
    if "saveloc" not in file:
        raise InputError(f"{path.name} is not a table of Picasso (locs), DECODE (data/xyz) or SMAP (saveloc).")
    table = file["saveloc"]["loc"]
    return _make_binary_source(list(table), table["xnm"].shape[-1], lambda name, rows: table[name][..., rows])
