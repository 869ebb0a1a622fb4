"""Serialization of a result to a JSON record and named arrays, which OME-TIFF and OME-Zarr can both store."""

import json
import os
from math import prod
from operator import attrgetter
from typing import Any

import numpy as np

from ..results.average import Average
from ..results.reconstruction import Reconstruction
from ..runtime.errors import InputError, require_type
from ..schema.calibration import Calibration
from ..schema.images import Array, Grid, ImageStack, as_numeric_array
from ..schema.limits import require_image_shape
from ..schema.measurement import Measurement
from ..schema.optics import CustomOptics
from ..schema.reference import Reference
from ..schema.settings import Settings
from .array_parts import join_polar
from .layouts import FORMAT_NAME, FORMAT_VERSION, IMAGE_KEYS, LAYOUTS

Result = Reference | Measurement | Calibration | Reconstruction | Average | ImageStack
type Record = dict[str, Any]

OME_LEADING_AXES = "TZC"
_TYPE_NAMES = {layout.data_class: name for name, layout in LAYOUTS.items()}


def to_record(result: Result) -> tuple[Record, dict[str, Array]]:
    """Return the record and the arrays of ``result``. The first array is the main one, which a viewer displays."""
    require_type(
        result, Result, "a Reference, Measurement, Calibration, Reconstruction, Average or ImageStack", name="thing"
    )
    if isinstance(result, ImageStack):
        require_image_shape(as_numeric_array(result.data, "The image").shape, "The image", min_side=1)
    if isinstance(result, Measurement) and isinstance(result.optics, CustomOptics):
        raise InputError("A measurement with custom `operators` cannot be saved.")
    arrays: dict[str, Array] = {}
    if isinstance(result, Reconstruction) and result.has_smooth_phase:
        content = _encode_with_phase(result, arrays)
    else:
        content = _encode_value(result, "", arrays)
    main_array = next(iter(arrays.values()))
    record = {
        "format": FORMAT_NAME,
        "version": FORMAT_VERSION,
        "main": _get_main_grid(result).with_rank(main_array.ndim).model_dump(mode="json"),
        "arrays": {name: {"shape": list(array.shape), "dtype": array.dtype.name} for name, array in arrays.items()},
        "content": content,
    }
    return record, arrays


def from_record(record: Record, arrays: dict[str, Array]) -> Result:
    result = _decode_node(record["content"], arrays)
    if "amplitude" in arrays:
        result.phase = arrays["phase"]  # fills the cache, so that the phase is not unwrapped again
    return result


def to_json_values(values: dict[str, Any]) -> dict[str, Any]:
    """Return ``values`` with NumPy scalars and arrays, paths and settings converted to JSON types."""

    def convert_value(value: Any) -> Any:
        if isinstance(value, np.generic | np.ndarray):
            return value.tolist()
        if isinstance(value, Settings):
            return value.model_dump(mode="json")
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        raise TypeError(f"got {type(value).__name__}")

    try:
        return json.loads(json.dumps(values, default=convert_value))
    except TypeError as error:
        raise InputError(f"Settings and provenance must be numbers, text, lists or dicts; {error}.") from None


def get_display_settings(record: Record) -> dict[str, Any]:
    return record["content"].get("look", {}).get("value", {})


def get_main_array_name(record: Record) -> str:
    return next(iter(record["arrays"]))


def is_chunked_by_plane(record: Record, array_name: str) -> bool:
    return array_name in IMAGE_KEYS or array_name == get_main_array_name(record)


def get_array_grid(record: Record, array_name: str) -> Grid:
    """Return the grid with which other programs display an array."""
    rank = max(len(record["arrays"][array_name]["shape"]), 2)
    if array_name.startswith("others."):
        is_image = array_name.rpartition(".")[2] in IMAGE_KEYS
    else:
        is_image = is_chunked_by_plane(record, array_name) or array_name in ("iterations", "rejects")
    grid = (Grid(**record["main"]) if is_image else Grid()).with_rank(rank)
    # An unnamed axis may be stored as Z or T, and must not inherit the step of an axis that was removed.
    is_flattened = rank - 2 > len(OME_LEADING_AXES)
    return grid.replace(
        z_step_um=grid.z_step_um if "Z" in grid.axes else None,
        time_step_s=grid.time_step_s if "T" in grid.axes and not is_flattened else None,
    )


def to_ome_axes(grid: Grid, shape: tuple[int, ...]) -> tuple[str, tuple[int, ...]]:
    """Return the axes and the shape with which an array is stored.

    OME defines only T, Z and C. Any other leading axis takes an unused letter, and more than three are flattened to T.
    """
    shape = (1,) * (2 - len(shape)) + tuple(shape)
    leading_axes = grid.axes[:-2]
    if len(leading_axes) > len(OME_LEADING_AXES):
        return "TYX", (prod(shape[:-2]), *shape[-2:])
    unused_axes = [axis for axis in OME_LEADING_AXES if axis not in leading_axes]
    ome_axes = ""
    for index, axis in enumerate(leading_axes):
        is_valid = axis in OME_LEADING_AXES and leading_axes.index(axis) == index
        ome_axes += axis if is_valid else unused_axes.pop(0)
    return ome_axes + "YX", shape


def _get_main_grid(result: Result) -> Grid:
    if isinstance(result, Calibration):
        return Grid(pixel_size_um=result.reference.pixel_size_um)
    if isinstance(result, Reference):
        return Grid(pixel_size_um=result.pixel_size_um)
    return result.frame_grid if isinstance(result, Measurement) else result.grid


def _encode_with_phase(result: Reconstruction, arrays: dict[str, Array]) -> Any:
    """Return the node of ``result``, whose main array is the phase in radians. A field only adds its amplitude."""
    arrays["phase"] = result.phase
    if result.image.dtype != np.complex64:
        return _encode_value(result, "", arrays)
    arrays["amplitude"] = abs(result.image)
    # Unwrapping adds multiples of 2π, and one constant for each plane.
    arrays["phase_offsets"] = np.angle(result.image[..., :1, :1]) - result.phase[..., :1, :1]
    node = _encode_value(result, "", arrays)
    del arrays["image"]
    return node | {"image": {"polar": ["amplitude", "phase", "phase_offsets"]}}


def _encode_value(value: Any, name: str, arrays: dict[str, Array]) -> Any:
    """Return the JSON node of ``value``, and add its arrays to ``arrays`` under their dotted names."""
    prefix = f"{name}." if name else ""
    if type_name := _TYPE_NAMES.get(type(value)):
        node = {"type": type_name}
        for key, attribute_path in LAYOUTS[type_name].get_attribute_paths().items():
            node[key] = _encode_value(attrgetter(attribute_path)(value), prefix + key, arrays)
        return node
    if isinstance(value, np.generic):
        return value.item()
    if hasattr(value, "shape"):
        key = name.rpartition(".")[2]
        # Objects may share an array, as the classes of an average share their labels.
        name = next(
            (other for other, array in arrays.items() if array is value and f".{other}".endswith(f".{key}")), name
        )
        arrays[name] = value
        return {"array": name}
    if isinstance(value, tuple | list):
        return [_encode_value(item, f"{prefix}{index}", arrays) for index, item in enumerate(value)]
    return {"value": to_json_values(value)} if isinstance(value, dict) else value


def _decode_node(node: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(node, list):
        return tuple(_decode_node(item, arrays) for item in node)
    if not isinstance(node, dict):
        return node
    if "polar" in node:
        amplitude, phase, phase_offsets = (arrays[name] for name in node["polar"])
        return join_polar(amplitude, phase + phase_offsets)
    if "type" not in node:
        return arrays[node["array"]] if "array" in node else node["value"]
    layout = LAYOUTS[node["type"]]
    keywords = {key: path.rpartition(".")[2] for key, path in layout.get_attribute_paths().items()}
    arguments = {keywords[key]: _decode_node(child, arrays) for key, child in node.items() if key != "type"}
    return layout.data_class(**arguments)
