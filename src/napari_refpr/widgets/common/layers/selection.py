"""Converting shapes and points to an image layer's pixel coordinates."""

import numpy as np
from napari.layers import Layer, Shapes

from ....runtime.errors import InputError
from .transform import LayerTransform

ROUNDING_TOLERANCE_PX = 1e-6


def get_rectangle_slices(shapes: Shapes, layer: Layer, transform: LayerTransform) -> list[slice]:
    """Return the rows and columns whose pixel centers the selected shape, or else the last shape, encloses."""
    if not len(shapes.data):
        raise InputError(f"Draw a rectangle in {shapes.name} first.")
    vertices = shapes.data[max(shapes.selected_data, default=-1)]
    vertices = np.array([convert_world_to_pixels(shapes.data_to_world(vertex), layer) for vertex in vertices])
    vertices = vertices[:, [axis - len(transform.order) for axis in transform.order[-2:]]]
    bounds = np.array([vertices.min(0), vertices.max(0)])
    starts, stops = np.floor(bounds + 1 - ROUNDING_TOLERANCE_PX).clip(0, transform.shape[-2:])
    if (stops - starts).min() < 1:
        raise InputError(f"The rectangle in {shapes.name} lies outside the image {layer.name}.")
    return [slice(int(start), int(stop)) for start, stop in zip(starts, stops, strict=True)]


def convert_world_to_pixels(world_point: np.ndarray, layer: Layer) -> np.ndarray:
    """``world_point`` may lack leading axes, which are taken as 0."""
    missing_count = max(layer.ndim - len(world_point), 0)
    return np.array(layer.world_to_data(np.pad(world_point, (missing_count, 0))))
