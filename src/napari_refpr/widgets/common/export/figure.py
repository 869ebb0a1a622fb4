"""Converting the visible panels to those of a figure."""

import numpy as np
from napari import Viewer
from napari.layers import Image

from ....io.figure import FigureChannel, FigurePanel
from ....runtime.errors import InputError
from ..layers.metadata import AverageMetadata, ImageMetadata, get_metadata
from ..layers.panels import get_visible_panels
from ..layers.scales import get_pixel_size_um
from ..layers.transform import LayerTransform

COLORMAP_SAMPLE_COUNT = 256


def capture_figure_panels(viewer: Viewer) -> list[FigurePanel]:
    """Return each visible panel with its current plane, colormap and contrast."""
    panels = []
    for caption, layers in get_visible_panels(viewer).items():
        pixel_size_um = get_pixel_size_um(layers[0].scale, layers[0].units) if caption.is_to_scale else None
        channels = [
            _capture_channel(layer, viewer, label=_get_channel_label(layer) if len(layers) > 1 else "")
            for layer in layers
            if not layer.rgb
        ]
        if channels:
            panels.append(FigurePanel(caption.figure_text, channels, pixel_size_um))
    if not panels:
        raise InputError("No panel is visible: compute a result first, or unhide its layers.")
    return panels


def _capture_channel(layer: Image, viewer: Viewer, label: str) -> FigureChannel:
    data = layer.data[0] if layer.multiscale else layer.data
    transform = LayerTransform.from_layer(layer, data.shape, tuple(range(layer.ndim)))
    plane = np.asarray(data[transform.find_leading_index(viewer.dims.point)])
    low, high = layer.contrast_limits
    colormap = layer.colormap.map(np.linspace(0, 1, COLORMAP_SAMPLE_COUNT))
    return FigureChannel(plane, (low, high), colormap, label, layer.gamma)


def _get_channel_label(layer: Image) -> str:
    match get_metadata(layer):
        case AverageMetadata(channel_label=label):
            return label
        case ImageMetadata(channel_label=label, stack=stack):
            return label or next(iter(stack.grid.channel_names), "")
    return ""
