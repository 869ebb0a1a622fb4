"""Adding, finding and updating the layers that display results."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from napari import Viewer
from napari.layers import Layer

from ....schema.images import Array
from .lazy_array import LazyPlaneArray
from .metadata import (
    METADATA_KEY,
    CaptionsMetadata,
    LayerId,
    LayerKey,
    LayerMetadata,
    get_layer_key,
    get_metadata,
    has_role,
    set_metadata,
)
from .scales import match_viewer_units
from .transform import LayerTransform

CONTRAST_SAMPLE_COUNT = 2**20

type ContrastLimits = tuple[float, float]


def find_layer(viewer: Viewer, key: LayerKey | None) -> Layer | None:
    return next((layer for layer in viewer.layers if key and get_layer_key(layer) == key), None)


def find_layer_by_id(viewer: Viewer, layer_id: LayerId | None) -> Layer | None:
    return next((layer for layer in viewer.layers if layer.unique_id == layer_id), None)


def remove_layer(viewer: Viewer, key: LayerKey | None) -> None:
    if (layer := find_layer(viewer, key)) is not None:
        viewer.layers.remove(layer.name)


def remove_child_layers(viewer: Viewer, parent: LayerKey) -> None:
    for key in [get_layer_key(layer) for layer in viewer.layers]:
        if key and key.parent == parent:
            remove_layer(viewer, key)


def hide_results(viewer: Viewer, keep: Iterable[LayerKey | None] = ()) -> None:
    """Hide earlier results, which would cover a new one or be mistaken for it."""
    visible_keys = {*keep, None}
    for layer in viewer.layers:
        if layer.visible and get_layer_key(layer) not in visible_keys and not has_role(layer, CaptionsMetadata):
            layer.visible = False


def show_stack(
    viewer: Viewer,
    name: str,
    data: Array | LazyPlaneArray,
    transform: LayerTransform,
    metadata: LayerMetadata,
    contrast_limits: ContrastLimits,
    **style: Any,
) -> Layer:
    """Add an image layer, or update the one that has ``metadata.key``."""
    arguments = transform.to_layer_arguments(data)
    metadata = metadata.with_checksum(arguments["data"])
    low, high = map(float, contrast_limits)
    contrast_limits = low, high if high > low else low + 1
    layer = find_layer(viewer, metadata.key)
    if layer is not None and layer.ndim != data.ndim:
        reshape_layer(viewer, layer, data, transform)
    point = viewer.dims.point if len(viewer.layers) else ()
    if layer is None:
        arguments["units"] = match_viewer_units(viewer, arguments["units"])
        arguments["metadata"] = {METADATA_KEY: metadata}
        layer = viewer.add_image(name=name, rgb=False, contrast_limits=contrast_limits, **arguments, **style)
    else:
        set_metadata(layer, metadata)
        layer.data = arguments["data"]
        for attribute in ("scale", "translate"):  # setting either rebuilds the scene
            if not np.array_equal(getattr(layer, attribute), arguments[attribute]):
                setattr(layer, attribute, arguments[attribute])
        set_contrast_limits(layer, contrast_limits)
        if not layer.visible:
            layer.visible = True
    _restore_sliders(viewer, point)
    return layer


def show_plane(
    viewer: Viewer,
    name: str,
    image: np.ndarray,
    transform: LayerTransform,
    metadata: LayerMetadata,
    contrast_limits: ContrastLimits,
    **style: Any,
) -> Layer:
    """Show one plane, which is visible at every slider position."""
    transform = transform.to_single_plane()
    return show_stack(viewer, name, image.reshape(transform.shape), transform, metadata, contrast_limits, **style)


def reshape_layer(
    viewer: Viewer,
    layer: Layer,
    data: Array | LazyPlaneArray,
    transform: LayerTransform,
    leading_labels: tuple[str, ...] = (),
) -> None:
    """Give a result layer data with another number of axes, and keep its colors and contrast."""
    arguments = transform.to_layer_arguments(data)
    point = viewer.dims.point
    if metadata := get_metadata(layer):
        set_metadata(layer, metadata.with_checksum(arguments["data"]))
    layer.data = arguments["data"]
    layer.scale = arguments["scale"]
    layer.translate = arguments["translate"]
    layer.axis_labels = (*leading_labels, *map(str, range(len(leading_labels) - data.ndim, 0)))
    layer.units = match_viewer_units(viewer, arguments["units"])
    _restore_sliders(viewer, point)


def set_contrast_limits(layer: Layer, contrast_limits: ContrastLimits) -> None:
    layer.contrast_limits_range = contrast_limits
    layer.contrast_limits = contrast_limits


def compute_contrast_limits(image: np.ndarray, clipped_fraction: float = 0) -> ContrastLimits:
    """``clipped_fraction`` of the pixels may lie beyond each limit."""
    odd_step = 1 + image.size // CONTRAST_SAMPLE_COUNT * 2
    samples = image.reshape(-1)[::odd_step]
    samples = samples[np.isfinite(samples)].astype(float)
    if not samples.size:
        return 0, 1
    if clipped_fraction:
        low, high = np.quantile(samples, [clipped_fraction, 1 - clipped_fraction])
    else:
        low, high = samples.min(), samples.max()
    return float(low), float(high if high > low else low + 1)


def _restore_sliders(viewer: Viewer, point: tuple[float, ...]) -> None:
    point = point[-viewer.dims.ndim :]
    viewer.dims.set_point(range(-len(point), 0), point)
