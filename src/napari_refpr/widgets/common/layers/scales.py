"""Keeping the scale, units and axis labels of napari layers consistent with their grids."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pint
from napari import Viewer
from napari.layers import Image, Layer

from ....io.images import read_grid
from ....io.units import convert_unit
from ....runtime.errors import InputError
from ....schema.images import Grid
from .metadata import get_metadata, is_user_layer
from .transform import LayerTransform

PLANE_AXIS_LABEL = "plane"
CHANNEL_AXIS_LABEL = "channel"
ITERATION_AXIS_LABEL = "iteration"
LABELS_BY_AXIS = {"Q": PLANE_AXIS_LABEL, "C": CHANNEL_AXIS_LABEL, "E": "exposure"}
AXES_BY_LABEL = {"z": "Z", "t": "T", "time": "T", "c": "C", CHANNEL_AXIS_LABEL: "C"}


def apply_layer_scale(grid: Grid, scale: Sequence[float], units: Sequence[Any], labels: Sequence[str]) -> Grid:
    """Override ``grid`` with the layer's steps that have units of length or time, and identify its unknown axes."""
    if pixel_size_um := get_pixel_size_um(scale, units):
        grid = grid.replace(pixel_size_um=pixel_size_um)
    for index in range(len(scale) - 2):
        step_um = convert_unit(scale[index], units[index], "um")
        step_s = convert_unit(scale[index], units[index], "s")
        axis = "Z" if step_um else "T" if step_s else AXES_BY_LABEL.get(labels[index].lower())
        if grid.axes[index] == "Q" and axis and axis not in grid.axes:
            grid = grid.replace(axes=grid.axes[:index] + axis + grid.axes[index + 1 :])
        if grid.axes[index] == "Z" and step_um:
            grid = grid.replace(z_step_um=step_um)
        if grid.axes[index] == "T" and step_s:
            grid = grid.replace(time_step_s=step_s)
    return grid


def get_pixel_size_um(scale: Sequence[float], units: Sequence[Any]) -> tuple[float, float] | None:
    """Return the last two steps, or None unless both have units of length."""
    height_um = convert_unit(scale[-2], units[-2], "um")
    width_um = convert_unit(scale[-1], units[-1], "um")
    return (height_um, width_um) if height_um and width_um else None


def calibrate_layer(viewer: Viewer, layer: Image, pixel_size_um: float | None = None) -> None:
    """Apply the calibration in the layer's file, which napari's reader drops, and then any ``pixel_size_um``."""
    grid = read_file_grid(layer)
    if grid and all(label == PLANE_AXIS_LABEL or _is_default_label(label) for label in layer.axis_labels):
        layer.axis_labels = get_axis_labels(grid)
    if grid and grid.pixel_size_um and _is_uncalibrated(layer):
        transform = LayerTransform.from_grid(layer.data.shape[: layer.ndim], grid)
        _rescale_layers(viewer, layer, transform.scale, transform.units)
    if pixel_size_um:
        _rescale_layers(viewer, layer, np.full(2, pixel_size_um), ("um", "um"))


def label_sliders(viewer: Viewer) -> None:
    """Replace napari's default slider labels, such as "-3"."""
    labels = viewer.dims.axis_labels
    slider_labels = [PLANE_AXIS_LABEL if _is_default_label(label) else label for label in labels[:-2]]
    viewer.dims.axis_labels = (*slider_labels, *labels[-2:])


def get_axis_labels(grid: Grid) -> tuple[str, ...]:
    return tuple(LABELS_BY_AXIS.get(axis, axis.lower()) for axis in grid.axes)


def match_viewer_units(viewer: Viewer, units: Sequence[Any]) -> tuple[Any, ...]:
    """Give unitless leading axes the units of the other layers. napari drops all units if two layers conflict."""
    matched_units = [pint.get_application_registry().Unit(unit) for unit in units]
    for layer in viewer.layers:
        for axis in range(-min(layer.ndim, len(units)), -2):
            if matched_units[axis] == "pixel":
                matched_units[axis] = layer.units[axis]
    return tuple(matched_units)


def _is_default_label(label: str) -> bool:
    return label.lstrip("-").isdigit()


def read_file_grid(layer: Image) -> Grid | None:
    if not layer.source.path or get_metadata(layer):
        return None
    try:
        grid = read_grid(layer.source.path)
    except InputError:
        return None  # the job reports the error
    if len(grid.axes) == layer.ndim + 1:  # napari has split the channels
        grid = grid.replace(axes=grid.axes.replace("C", ""))
    return grid if len(grid.axes) == layer.ndim else grid.replace(axes="YX").with_rank(layer.ndim)


def _is_uncalibrated(layer: Layer) -> bool:
    return all(unit == "pixel" for unit in layer.units) and bool(np.all(layer.scale == 1))


def _rescale_layers(viewer: Viewer, image: Image, scale: np.ndarray, units: Sequence[Any]) -> None:
    """Rescale ``image`` with the layers that are aligned to it: points, shapes, labels and images of its size."""
    previous_scale = np.array(image.scale[-len(scale) :])
    if np.allclose(previous_scale, scale) and convert_unit(1, image.units[-1], "um") == 1:
        return
    plane_shape = _get_plane_shape(image)
    point = np.array(viewer.dims.point)
    for layer in viewer.layers:
        is_aligned = not isinstance(layer, Image) or (_get_plane_shape(layer) == plane_shape and is_user_layer(layer))
        if is_aligned and np.allclose(layer.scale[-2:], previous_scale[-2:]):
            axis_count = min(layer.ndim, len(scale))
            factors = np.pad((scale / previous_scale)[-axis_count:], (layer.ndim - axis_count, 0), constant_values=1)
            layer.scale = layer.scale * factors
            layer.translate = layer.translate * factors
            layer.units = (*layer.units[:-axis_count], *units[-axis_count:])
    viewer.dims.set_point(range(-len(scale), 0), point[-len(scale) :] * scale / previous_scale)


def _get_plane_shape(image: Image) -> tuple[int, ...]:
    return tuple(image.data.shape[: image.ndim][-2:])
