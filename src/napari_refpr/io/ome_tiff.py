"""The OME-TIFF container of a record: a series for each array, and the record in the first one's description."""

import json
import re
from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from ..numerics.batching import iterate_batch_slices
from ..schema.images import Array, Grid
from .array_parts import (
    REMAINDER_SUFFIX,
    STORED_DTYPES,
    add_remainder,
    join_polar,
    list_polar_names,
    split_complex,
    split_to_32_bits,
)
from .cancellation import raise_if_cancelled
from .layouts import FORMAT_NAME
from .migrations import migrate_record
from .ome_xml import read_ome_description
from .records import Record, get_array_grid, is_chunked_by_plane, to_ome_axes
from .tiff import read_series_data

INVALID_XML_CHARACTER = re.compile("[^\t\n\r -\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
MICROMETERS_PER_CENTIMETER = 1e4
MAX_RESOLUTION = 2**32 - 1
"""A resolution tag is a ratio of two 32-bit integers."""
MAX_CLASSIC_TIFF_BYTES = 2**30
MAX_BATCH_PIXEL_COUNT = 2**23


def write(path: Path, record: Record, arrays: dict[str, Array]) -> None:
    description = {"Description": json.dumps(record)}
    byte_count = sum(array.nbytes for array in arrays.values())
    with tifffile.TiffWriter(path, ome=True, bigtiff=byte_count > MAX_CLASSIC_TIFF_BYTES) as tiff:
        for array_name, array in arrays.items():
            grid = get_array_grid(record, array_name)
            axes, shape = to_ome_axes(grid, array.shape)
            for series_name, values in _split_into_series(array_name, array).items():
                metadata = {"axes": axes, "Name": series_name, **_make_grid_metadata(grid, axes, shape), **description}
                tiff.write(
                    _iterate_planes(values.reshape(-1, *shape[-2:])),
                    shape=shape,
                    dtype=values.dtype,
                    photometric="minisblack",
                    metadata=metadata,
                    **_make_resolution_tags(grid),
                )
                description = {}


def read_record(tiff: tifffile.TiffFile) -> Record | None:
    """Return the migrated record, or None if there is none or it does not describe the file's series."""
    description = read_ome_description(tiff)
    if not (description and description.startswith(f'{{"format": "{FORMAT_NAME}"')):
        return None
    record = migrate_record(json.loads(description))
    # Another program may have cropped or converted the image, or dropped the other series, and kept the description.
    series_by_name = {series.name: series for series in tiff.series}
    for name, header in record["arrays"].items():
        dtype_name = np.empty(0, header["dtype"]).real.dtype.name
        # Format versions 1 and 2 stored complex and 64-bit arrays as float64.
        was_float64 = np.dtype(header["dtype"]).itemsize >= 8
        stored_dtype_names = [STORED_DTYPES.get(dtype_name, dtype_name), *["float64"] * was_float64]
        for series in map(series_by_name.get, _list_part_names(name, header)):
            if not (series and series.size == prod(header["shape"]) and series.dtype.name in stored_dtype_names):
                return None
    return record


def read_arrays(tiff: tifffile.TiffFile, record: Record, lazy: bool, only_main: bool = False) -> dict[str, Array]:
    index_by_name = {series.name: index for index, series in enumerate(tiff.series)}

    def read_part(name: str, dtype: np.dtype, is_lazy: bool) -> Array:
        values = read_series_data(tiff, index_by_name[name], is_lazy).astype(dtype, copy=False)
        if (remainder_index := index_by_name.get(name + REMAINDER_SUFFIX)) is None:
            return values
        return add_remainder(values, read_series_data(tiff, remainder_index, is_lazy))

    arrays: dict[str, Array] = {}
    for name, header in record["arrays"].items():
        part_dtype = np.empty(0, header["dtype"]).real.dtype
        is_lazy = lazy and is_chunked_by_plane(record, name)
        parts = [read_part(part_name, part_dtype, is_lazy) for part_name in _list_part_names(name, header)]
        arrays[name] = (join_polar(*parts) if len(parts) > 1 else parts[0]).reshape(header["shape"])
        if only_main:
            break
    return arrays


def write_rgb_image(path: Path, image: Array, grid: Grid) -> None:
    """Write ``image`` (..., Y, X, 3 or 4) with its calibration, but without a record."""
    axes, shape = to_ome_axes(grid, image.shape[:-1])
    metadata = {"axes": axes + "S", **_make_grid_metadata(grid, axes, shape)}
    values = np.asarray(image, STORED_DTYPES.get(image.dtype.name)).reshape(*shape, -1)
    tifffile.imwrite(path, values, photometric="rgb", ome=True, metadata=metadata, **_make_resolution_tags(grid))


def _split_into_series(name: str, array: Array) -> dict[str, Array]:
    """Return the real arrays of up to 32 bits that store ``array``, as ImageJ refuses a file with any other page."""
    return {
        series_name: values
        for part in split_complex(name, array).items()
        for series_name, values in split_to_32_bits(*part).items()
    }


def _list_part_names(name: str, header: dict[str, Any]) -> list[str]:
    return list_polar_names(name) if header["dtype"].startswith("complex") else [name]


def _iterate_planes(planes: Array) -> Iterator[np.ndarray]:
    for batch in iterate_batch_slices(len(planes), planes[0].size, MAX_BATCH_PIXEL_COUNT):
        raise_if_cancelled()
        yield from np.asarray(planes[batch])


def _make_resolution_tags(grid: Grid) -> dict[str, Any]:
    """Return the arguments of the baseline tags, from which ImageJ reads the pixel size."""
    resolution = [MICROMETERS_PER_CENTIMETER / size_um for size_um in reversed(grid.pixel_size_um or ())]
    is_representable = resolution and min(resolution) > 1 / MAX_RESOLUTION and max(resolution) < MAX_RESOLUTION
    return {"resolution": resolution, "resolutionunit": "centimeter"} if is_representable else {}


def _make_grid_metadata(grid: Grid, axes: str, shape: tuple[int, ...]) -> dict[str, Any]:
    """Return the OME attributes of ``grid``, in the form that tifffile writes."""
    height_um, width_um = grid.pixel_size_um or (None, None)
    steps = {
        "PhysicalSizeY": height_um,
        "PhysicalSizeX": width_um,
        "PhysicalSizeZ": grid.z_step_um,
        "TimeIncrement": grid.time_step_s,
    }
    metadata: dict[str, Any] = {name: step for name, step in steps.items() if step}
    metadata |= {f"{name}Unit": "s" if name == "TimeIncrement" else "µm" for name in metadata}
    axis_lengths = dict(zip(axes, shape, strict=True))
    if "C" in grid.axes and len(grid.channel_names) == axis_lengths.get("C"):
        metadata["Channel"] = {"Name": [INVALID_XML_CHARACTER.sub("\ufffd", name) for name in grid.channel_names]}
    if any(grid.corner_um):
        metadata["Plane"] = _make_plane_positions(grid, axes, shape[:-2])
    return metadata


def _make_plane_positions(grid: Grid, axes: str, stack_shape: tuple[int, ...]) -> list[dict[str, Any]]:
    z_um, y_um, x_um = grid.corner_um
    z_indices = np.indices(stack_shape)[axes.index("Z")] if "Z" in axes else np.zeros(stack_shape)
    units = {f"Position{axis}Unit": "µm" for axis in "ZYX"}
    return [
        {"PositionZ": z_um + z_index * (grid.z_step_um or 0), "PositionY": y_um, "PositionX": x_um, **units}
        for z_index in z_indices.ravel().tolist()
    ]
