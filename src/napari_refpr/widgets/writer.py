"""The writer for napari's File › Save Selected Layers."""

import gc
from typing import Any

import numpy as np
from napari.layers import Image
from napari.utils.notifications import show_error

from ..io.files import require_writable, write_atomically
from ..io.images import list_source_files, read_grid
from ..io.ome_tiff import write_rgb_image
from ..io.saving import save
from ..io.units import convert_unit
from ..runtime.errors import InputError, format_error_message
from ..schema.images import Grid, ImageStack
from .common.layers.metadata import METADATA_KEY
from .common.layers.scales import apply_layer_scale

DISPLAY_ATTRIBUTES = ("contrast_limits", "gamma", "blending", "opacity")


def write_layer(path: str, data: Any, attributes: dict[str, Any]) -> list[str]:
    """Save a result layer's content, or any other image with its calibration. napari confirms any replacement."""
    try:
        _write_layer(path, data, attributes)
    except Exception as error:
        show_error(format_error_message(error))  # napari would only report that no plugin wrote the file
        raise
    return [path]


def _write_layer(path: str, data: Any, attributes: dict[str, Any]) -> None:
    metadata = attributes["metadata"].get(METADATA_KEY)
    content = metadata.content if metadata and metadata.matches_data(data) else None
    source_path = (metadata and metadata.path) or _find_source_path(data)
    output_path = require_writable(path, True, list_source_files(source_path) if source_path else ())
    if content is not None and not isinstance(content, ImageStack):
        save(content, output_path, overwrite=True)
        return
    if attributes["multiscale"]:
        data = data[0]
    if not hasattr(data, "reshape"):
        data = np.asarray(data)
    grid = _read_source_grid(source_path, len(attributes["scale"])) if content is None else content.grid
    grid = _apply_layer_transform(grid, attributes)
    if attributes["rgb"]:
        with write_atomically(output_path, overwrite=True) as temporary_path:
            write_rgb_image(temporary_path, data, grid)
    else:
        sources = None if content is None else content.sources
        stack = ImageStack(data, grid, attributes["name"], _get_display_settings(attributes), sources)
        save(stack, output_path, overwrite=True)


def _find_source_path(data: Any) -> str | None:
    """Search for the layer by its data, because napari does not pass a layer's source to writers."""
    layers = [candidate for candidate in gc.get_objects() if type(candidate) is Image and candidate.data is data]
    return layers[0].source.path if layers else None


def _read_source_grid(source_path: str | None, rank: int) -> Grid:
    try:
        grid = read_grid(source_path) if source_path else Grid()
    except InputError:
        return Grid()
    return grid if len(grid.axes) == rank else grid.replace(axes="YX")


def _apply_layer_transform(grid: Grid, attributes: dict[str, Any]) -> Grid:
    scale = attributes["scale"]
    units = attributes["units"]
    grid = apply_layer_scale(grid.with_rank(len(scale)), scale, units, attributes["axis_labels"])
    um_per_unit = {axis: convert_unit(1, unit, "um") for axis, unit in zip(grid.axes, units, strict=True)}
    if not (um_per_unit["X"] and any(attributes["translate"])):
        return grid
    translations = dict(zip(grid.axes, attributes["translate"], strict=True))
    position_um = [translations.get(axis, 0) * (um_per_unit.get(axis) or 0) for axis in "ZYX"]
    return grid.replace(origin=(0, 0), position_um=position_um)


def _get_display_settings(attributes: dict[str, Any]) -> dict[str, Any]:
    """Include the colormap only if napari can restore it by name."""
    from napari.utils.colormaps import AVAILABLE_COLORMAPS

    settings = {name: attributes[name] for name in DISPLAY_ATTRIBUTES}
    colormap = attributes["colormap"]
    colormap_name = colormap["name"] if isinstance(colormap, dict) else getattr(colormap, "name", colormap)
    if colormap_name in AVAILABLE_COLORMAPS:
        settings["colormap"] = colormap_name
    return settings
