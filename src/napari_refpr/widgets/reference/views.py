"""The layers that display a reference."""

import numpy as np
from napari import Viewer
from napari.layers import Layer

from ...schema.images import Grid
from ..common.layers import patterns
from ..common.layers.display import find_layer, find_layer_by_id, hide_results, remove_layer, show_plane
from ..common.layers.metadata import Caption, DisplayMetadata, LayerKey, ReferenceMetadata
from ..common.layers.panels import display_panels
from ..common.layers.source import LayerSource
from ..common.layers.transform import LayerTransform

CHECKPOINT_KEY = LayerKey("checkpoint")


def show_reference(viewer: Viewer, metadata: ReferenceMetadata, source: LayerSource | None) -> None:
    reference = metadata.reference
    hide_results(viewer, keep=[metadata.key])
    remove_checkpoint(viewer)
    transform = _get_transform(source, reference.image.shape, reference.pixel_size_um)
    layer = patterns.show_reference(viewer, metadata.title, reference, transform, metadata)
    _display_beside_source(viewer, layer, source)


def show_checkpoint(viewer: Viewer, image: np.ndarray, source: LayerSource | None) -> None:
    """Show a checkpoint, which covers the final reference until it is removed."""
    is_new = find_layer(viewer, CHECKPOINT_KEY) is None
    metadata = DisplayMetadata(key=CHECKPOINT_KEY, caption=Caption("Reference"))
    transform = _get_transform(source, image.shape, None)
    layer = show_plane(viewer, "reference in training", image, transform, metadata, (0, 1))
    if is_new:
        _display_beside_source(viewer, layer, source)


def remove_checkpoint(viewer: Viewer) -> None:
    remove_layer(viewer, CHECKPOINT_KEY)


def _display_beside_source(viewer: Viewer, layer: Layer, source: LayerSource | None) -> None:
    source_layer = source and find_layer_by_id(viewer, source.layer_id)
    display_panels(viewer, layer, source_layer=source_layer, source_caption="Image")


def _get_transform(
    source: LayerSource | None, shape: tuple[int, ...], pixel_size_um: tuple[float, float] | None
) -> LayerTransform:
    if source is None:
        return LayerTransform.from_grid(shape, Grid(pixel_size_um=pixel_size_um))
    return source.layer_transform.shift_panel(columns=1, shape=shape)
