"""Displaying the simulated specimen. Results copy its contrast and colors, so that the two can be compared."""

from typing import Any

import numpy as np
from napari import Viewer
from napari.layers import Layer

from ....schema.value_map import ValueMap
from .display import ContrastLimits, find_layer_by_id, show_stack
from .metadata import DisplayMetadata, LayerKey
from .source import LayerSource


def get_region_key(source: LayerSource) -> LayerKey:
    return LayerKey("region", source.key)


def show_truth(viewer: Viewer, source: LayerSource, value_map: ValueMap) -> Layer | None:
    """Return the source layer or, for a region, show a copy of the region beside it."""
    layer = find_layer_by_id(viewer, source.layer_id)
    if not source.is_region:
        return layer
    data = source.read_stack().data
    planes = data.reshape(-1, *data.shape[-2:])
    return show_stack(
        viewer,
        f"region: {source.title}",
        source.panel_transform.make_lazy_array(lambda plane: np.asarray(planes[plane])),
        source.panel_transform,
        DisplayMetadata(key=get_region_key(source)),
        get_truth_contrast_limits(layer, value_map),
        **get_truth_style(layer),
    )


def get_truth_contrast_limits(layer: Layer | None, value_map: ValueMap) -> ContrastLimits:
    if layer is None or layer.rgb:
        return float(np.min(value_map.low)), float(np.max(value_map.high))
    low, high = layer.contrast_limits
    return low, high


def get_truth_style(layer: Layer | None) -> dict[str, Any]:
    return {} if layer is None or layer.rgb else {"colormap": layer.colormap, "gamma": layer.gamma}
