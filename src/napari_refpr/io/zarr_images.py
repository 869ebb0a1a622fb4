"""Reading Zarr arrays and the OME-Zarr (NGFF) images of other programs, in versions 0.1 to 0.6."""

from pathlib import Path
from typing import Any

import numpy as np

from ..runtime.errors import InputError, MissingPlanesError
from ..runtime.memory import require_memory
from ..schema.images import Array, Grid, ImageStack
from ..schema.limits import require_image_shape
from .files import guard_read, is_zarr
from .units import convert_unit, make_grid

NGFF_AXIS_ORDER = "TCZYX"
AXIS_BY_TYPE = {"time": "T", "channel": "C"}
DASK_CHUNK_BYTE_COUNT = 2**24


class _GuardedArray:
    """A Zarr array that raises InputError if its directory has vanished, where Zarr would return the fill value."""

    def __init__(self, zarr_array: Any, path: Path) -> None:
        self.shape, self.dtype, self.ndim = zarr_array.shape, zarr_array.dtype, zarr_array.ndim
        self._zarr_array = zarr_array
        self._path = path

    def __getitem__(self, index: Any) -> np.ndarray:
        with guard_read(self._path):
            values = np.asarray(self._zarr_array[index])
            if not is_zarr(self._zarr_array.store.root / self._zarr_array.path):
                raise MissingPlanesError(f"{self._path.name} has planes missing: its array was moved or deleted.")
            return values


def read_zarr_images(path: Path, lazy: bool) -> list[ImageStack]:
    """Return the array or the image at ``path``, or each series of a bioformats2raw group."""
    import zarr

    node: Any = zarr.open(path, mode="r")
    if isinstance(node, zarr.Array):
        return [ImageStack(read_zarr_array(_detect_nested_chunks(node), path, lazy), Grid().with_rank(node.ndim))]
    groups = [node]
    if "bioformats2raw.layout" in _get_ngff_attributes(node):  # its series are numbered groups
        groups = [node[name] for name in sorted(filter(str.isdigit, node.group_keys()), key=int)]
    if not groups or not all("multiscales" in _get_ngff_attributes(group) for group in groups):
        raise InputError(f"{path.name} is not an image: choose one of its subdirectories.")
    return [_read_multiscale_image(group, path, lazy) for group in groups]


def read_zarr_array(zarr_array: Any, path: Path, lazy: bool) -> Array:
    """Return the values of ``zarr_array`` in the directory ``path``, as a dask array of whole planes if ``lazy``."""
    import dask.array

    source = _GuardedArray(zarr_array, path)
    if not lazy:
        require_memory(zarr_array.nbytes, "Reading this image", "read it lazily")
        return source[...]
    require_image_shape(zarr_array.shape, "The image", min_side=1)
    chunks = dask.array.core.normalize_chunks(
        (*["auto"] * (zarr_array.ndim - 2), -1, -1),
        zarr_array.shape,
        limit=DASK_CHUNK_BYTE_COUNT,
        dtype=zarr_array.dtype,
        previous_chunks=zarr_array.chunks,
    )
    meta = np.empty((0,) * zarr_array.ndim, zarr_array.dtype)
    return dask.array.from_array(source, chunks, name=False, fancy=False, meta=meta)


def _get_ngff_attributes(group: Any) -> Any:
    return group.attrs.get("ome", group.attrs)


def _detect_nested_chunks(zarr_array: Any) -> Any:
    """Return ``zarr_array`` with the dimension separator that its chunks have on disk.

    NGFF 0.2 nested its chunks in directories before Zarr had a key to declare that, so they would read as zeros.
    """
    directory = zarr_array.store.root / zarr_array.path
    if zarr_array.metadata.zarr_format == 2 and any(entry.is_dir() for entry in directory.iterdir()):
        metadata = zarr_array.metadata.to_dict() | {"dimension_separator": "/"}
        return type(zarr_array).from_dict(zarr_array.store_path, metadata)
    return zarr_array


def _read_multiscale_image(group: Any, path: Path, lazy: bool) -> ImageStack:
    """Return the full-resolution level of an image, transposed to the NGFF axis order."""
    attributes = _get_ngff_attributes(group)
    multiscale = attributes["multiscales"][0]
    dataset = multiscale["datasets"][0]
    data = read_zarr_array(_detect_nested_chunks(group[dataset["path"]]), path, lazy)
    declared_axes, transformations = _find_coordinate_system(multiscale, dataset)
    # The axes were fixed before version 0.3, and were only names before 0.4.
    axis_metadata = [
        {"name": axis} if isinstance(axis, str) else axis for axis in declared_axes or NGFF_AXIS_ORDER[-data.ndim :]
    ]
    axes = _identify_axes(axis_metadata)
    scale, translation = _compose_transformations(transformations, data.ndim)
    steps = {
        axis: convert_unit(step, metadata.get("unit"), "s" if axis == "T" else "um")
        for axis, metadata, step in zip(axes, axis_metadata, scale, strict=True)
    }
    position = {
        axis: step * translation[index] / scale[index] for index, axis in enumerate(axes) if (step := steps[axis])
    }

    permutation = sorted(range(data.ndim), key=lambda index: ("Q" + NGFF_AXIS_ORDER).index(axes[index]))
    sorted_axes = "".join(axes[index] for index in permutation)
    grid = make_grid(sorted_axes, steps.get("Y"), steps.get("X"), steps.get("Z"), steps.get("T")).replace(
        position_um=tuple(position.get(axis, 0) for axis in "ZYX"),
        channel_names=[str(channel.get("label", "")) for channel in attributes.get("omero", {}).get("channels", [])],
    )
    return ImageStack(data.transpose(permutation), grid)


def _find_coordinate_system(multiscale: dict[str, Any], dataset: dict[str, Any]) -> tuple[Any, list[dict[str, Any]]]:
    """Return the axes of the physical coordinate system, and the transformations from the array's indices to it."""
    transformations = dataset.get("coordinateTransformations", [])
    further_transformations = multiscale.get("coordinateTransformations", [])
    if "coordinateSystems" not in multiscale:
        return multiscale.get("axes"), transformations + further_transformations
    # From version 0.6, each transformation names its systems. One that rotates or shears has no equivalent in a Grid.
    system_name = _get_system_name(transformations[0]["output"])
    axes_by_name = {system["name"]: system["axes"] for system in multiscale["coordinateSystems"]}
    for transformation in further_transformations:
        output_axes = axes_by_name.get(_get_system_name(transformation["output"]))
        if _get_system_name(transformation["input"]) == system_name and output_axes and _is_diagonal(transformation):
            return output_axes, [*transformations, transformation]
    return axes_by_name[system_name], transformations


def _get_system_name(reference: str | dict[str, str]) -> str | None:
    return reference if isinstance(reference, str) else reference.get("name")


def _is_diagonal(transformation: dict[str, Any]) -> bool:
    kind = transformation["type"]
    if kind == "sequence":
        return all(map(_is_diagonal, transformation["transformations"]))
    return kind == "identity" or (kind in ("scale", "translation") and kind in transformation)


def _compose_transformations(transformations: list[dict[str, Any]], rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the scale and the translation that equal ``transformations`` applied in order."""
    scale = np.ones(rank)
    translation = np.zeros(rank)
    for transformation in transformations:
        if not _is_diagonal(transformation):
            raise InputError(f"An OME-Zarr image must state its scale and translation; got {transformation}.")
        factors, offsets = transformation.get("scale", 1), transformation.get("translation", 0)
        if transformation["type"] == "sequence":
            factors, offsets = _compose_transformations(transformation["transformations"], rank)
        scale = scale * factors
        translation = translation * factors + offsets
    return scale, translation


def _identify_axes(axis_metadata: list[dict[str, str]]) -> list[str]:
    """Return the letter of each axis, by its type or else its name. Other spatial axes are taken as Z, Y and X."""
    axes = [AXIS_BY_TYPE.get(metadata.get("type", ""), metadata["name"].upper()) for metadata in axis_metadata]
    axes = [axis if axis in set(NGFF_AXIS_ORDER) else "Q" for axis in axes]
    if not {"Y", "X"} <= set(axes):
        spatial_indices = [
            index for index, metadata in enumerate(axis_metadata) if metadata.get("type", "space") == "space"
        ]
        for index, axis in zip(reversed(spatial_indices), "XYZ", strict=False):
            axes[index] = axis
    for index, metadata in enumerate(axis_metadata):
        if axes[index] == "Q" and metadata.get("type") == "space" and "Z" not in axes:
            axes[index] = "Z"
    return axes
