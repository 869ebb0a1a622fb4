"""The OME-Zarr 0.5 container of a record: a Zarr array for each array, and the record in the group's attributes."""

from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..runtime.errors import MissingPlanesError
from ..schema.images import Array
from .array_parts import join_polar, split_complex
from .cancellation import raise_if_cancelled
from .color import CHANNEL_COLORS, make_color_ramp
from .files import remove_temporary_output
from .layouts import FORMAT_NAME
from .migrations import migrate_record
from .records import Record, get_array_grid, get_main_array_name, is_chunked_by_plane, to_ome_axes
from .zarr_images import NGFF_AXIS_ORDER, read_zarr_array

MAIN_ARRAY_PATH = "0"
ARRAYS_DIRECTORY = "arrays"
"""It is not a Zarr group, because viewers take the members of an image's group for resolution levels or labels."""
MAIN_PHASE_PATH = f"{ARRAYS_DIRECTORY}/0.phase"
MAIN_PART_PATHS = (MAIN_ARRAY_PATH, MAIN_PHASE_PATH)
"""Viewers refuse complex values, so a complex main array is stored as its amplitude and its phase."""
TARGET_CHUNK_PIXEL_COUNT = 2**16
"""Smaller planes are grouped into one chunk, because a file for each would take longer than its reconstruction."""
AXIS_TYPES = {"T": "time", "C": "channel", "Z": "space", "Y": "space", "X": "space"}


class _MainArrayLayout(NamedTuple):
    """The main array is reshaped to ``shape`` and transposed by ``permutation``, which gives it ``axes``."""

    axes: str
    shape: tuple[int, ...]
    permutation: list[int]


@dataclass
class _AbortableTarget:
    """A target of ``dask.array.store`` that leaves no files after a failed write.

    When one task fails, dask lets the running ones finish, and their writes would recreate the removed directory.
    """

    array: Any
    sentinel_path: Path
    """A file that is removed when the write is aborted."""

    def __setitem__(self, index: tuple[slice, ...], values: np.ndarray) -> None:
        raise_if_cancelled()
        self.sentinel_path.stat()  # raises once the write is aborted
        try:
            self.array[index] = values
        finally:
            if not self.sentinel_path.exists():
                remove_temporary_output(self.sentinel_path.parent)


def write(path: Path, record: Record, arrays: dict[str, Array]) -> None:
    """Write ``record`` and ``arrays``. Lazy arrays are computed in one pass, in which each worker writes its chunks."""
    import dask.array
    import zarr

    group = zarr.create_group(path, attributes={FORMAT_NAME: record})
    sentinel_path = path / "zarr.json"
    main_name = get_main_array_name(record)
    layout = _get_main_array_layout(record)
    main_array = dask.array.asarray(arrays[main_name]).reshape(layout.shape).transpose(layout.permutation)
    sources_by_path = dict(zip(MAIN_PART_PATHS, split_complex(main_name, main_array).values(), strict=False))
    sources_by_path |= {f"{ARRAYS_DIRECTORY}/{name}": array for name, array in arrays.items() if name != main_name}
    sources = []
    targets = []
    for array_path, array in sources_by_path.items():
        is_main = array_path in MAIN_PART_PATHS
        is_chunked = is_main or is_chunked_by_plane(record, Path(array_path).name)
        chunk_shape = _choose_chunk_shape(array.shape) if is_chunked else array.shape
        zarr_array = zarr.create_array(
            path / array_path,
            shape=array.shape,
            dtype=array.dtype,
            chunks=chunk_shape,
            dimension_names=list(layout.axes.lower()) if is_main else None,
            config={"write_empty_chunks": True},
        )
        # Each task writes one whole chunk, so the tasks need no lock.
        sources.append(dask.array.asarray(array).rechunk(chunk_shape))
        targets.append(_AbortableTarget(zarr_array, sentinel_path))
    try:
        dask.array.store(sources, targets, lock=False)
    except BaseException:
        sentinel_path.unlink(missing_ok=True)
        raise
    group.attrs["ome"] = _make_ngff_metadata(record) | _make_omero_metadata(record, targets[0].array)


def read_record(path: Path) -> Record | None:
    """Return the migrated record, or None if there is none."""
    import zarr

    record: Any = zarr.open(path, mode="r").attrs.get(FORMAT_NAME)
    return migrate_record(record) if record else None


def read_arrays(path: Path, record: Record, lazy: bool, only_main: bool = False) -> dict[str, Array]:
    main_name = get_main_array_name(record)
    header = record["arrays"][main_name]
    data = _read_complete_array(path, MAIN_ARRAY_PATH, lazy)
    if data.dtype.name != header["dtype"]:
        data = join_polar(data, _read_complete_array(path, MAIN_PHASE_PATH, lazy))
    inverse_permutation = np.argsort(_get_main_array_layout(record).permutation).tolist()
    arrays = {main_name: data.transpose(inverse_permutation).reshape(header["shape"])}
    for name in [] if only_main else list(record["arrays"])[1:]:
        # Format versions 1 and 2 stored every array in the group itself.
        array_path = name if (path / name).exists() else f"{ARRAYS_DIRECTORY}/{name}"
        arrays[name] = _read_complete_array(path, array_path, lazy and is_chunked_by_plane(record, name))
    return arrays


def _read_complete_array(path: Path, array_path: str, lazy: bool) -> Array:
    """Read an array of which ``write`` wrote every chunk, so that an absent chunk is never a fill value."""
    import zarr

    zarr_array = zarr.open_array(path / array_path, mode="r").with_config({"read_missing_chunks": False})
    if zarr_array.nchunks_initialized < zarr_array.nchunks:
        raise MissingPlanesError(f"{path.name} has planes missing: chunks of its array {array_path!r} are absent.")
    return read_zarr_array(zarr_array, path, lazy)


def _choose_chunk_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the shape of a chunk of whole planes."""
    if len(shape) <= 2:
        return shape
    plane_count = max(min(TARGET_CHUNK_PIXEL_COUNT // prod(shape[-2:]), shape[-3]), 1)
    return (*[1] * (len(shape) - 3), plane_count, *shape[-2:])


def _get_main_array_layout(record: Record) -> _MainArrayLayout:
    name = get_main_array_name(record)
    axes, shape = to_ome_axes(get_array_grid(record, name), record["arrays"][name]["shape"])
    permutation = sorted(range(len(axes)), key=lambda index: NGFF_AXIS_ORDER.index(axes[index]))
    return _MainArrayLayout("".join(axes[index] for index in permutation), shape, permutation)


def _make_ngff_metadata(record: Record) -> dict[str, Any]:
    grid = get_array_grid(record, get_main_array_name(record))
    axes = _get_main_array_layout(record).axes
    height_um, width_um = grid.pixel_size_um or (None, None)
    steps = {"T": grid.time_step_s, "C": None, "Z": grid.z_step_um, "Y": height_um, "X": width_um}
    axis_metadata = []
    for axis in axes:
        unit = {"unit": "second" if axis == "T" else "micrometer"} if steps[axis] else {}
        axis_metadata.append({"name": axis.lower(), "type": AXIS_TYPES[axis], **unit})
    position_um = dict(zip("ZYX", grid.corner_um, strict=True))
    transformations = [
        {"type": "scale", "scale": [steps[axis] or 1.0 for axis in axes]},
        {"type": "translation", "translation": [position_um.get(axis, 0.0) for axis in axes]},
    ]
    dataset = {"path": MAIN_ARRAY_PATH, "coordinateTransformations": transformations}
    return {"version": "0.5", "multiscales": [{"axes": axis_metadata, "datasets": [dataset]}]}


def _make_omero_metadata(record: Record, main_array: Any) -> dict[str, Any]:
    """Return the name, the color and the value range of each channel. The range is that of its central plane."""
    grid = get_array_grid(record, get_main_array_name(record))
    axes = _get_main_array_layout(record).axes
    if "C" not in grid.axes or "C" not in axes:
        return {}
    channels = []
    center = [length // 2 for length in main_array.shape[:-2]]
    for index, label in enumerate(grid.get_channel_labels(main_array.shape[axes.index("C")])):
        center[axes.index("C")] = index
        plane = main_array[tuple(center)]
        values = plane[np.isfinite(plane)]
        low, high = (float(values.min()), float(values.max())) if values.size else (0, 1)
        color = make_color_ramp(CHANNEL_COLORS[index % len(CHANNEL_COLORS)])[-1]
        channels.append(
            {
                "label": label,
                "color": "".join(f"{round(255 * level):02X}" for level in color),
                "active": True,
                "window": {"min": low, "max": high, "start": low, "end": high},
            }
        )
    return {"omero": {"channels": channels}}
