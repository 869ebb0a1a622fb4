"""Captioning panels and bringing them into view. A panel is one layer, or several channels at the same position."""

from dataclasses import replace

import numpy as np
from napari import Viewer
from napari.layers import Layer

from .display import find_layer, find_layer_by_id
from .metadata import METADATA_KEY, Caption, CaptionsMetadata, LayerId, LayerKey, get_metadata, set_metadata
from .scales import label_sliders

CAPTIONS_KEY = LayerKey("captions")
CAPTION_STYLE = {
    "string": "{caption}",
    "anchor": "upper_left",
    "size": 8,
    "color": "#dddddd",
    "blending": "translucent_no_depth",
}
VIEW_MARGIN_FRACTION = 0.12
"""Leaves room for the captions."""


def display_panels(
    viewer: Viewer, *panels: Layer | None, source_layer: Layer | None = None, source_caption: str = ""
) -> None:
    """Caption ``panels`` and ``source_layer``, bring them into view, select the last, and show a scale bar."""
    layers = [layer for layer in (source_layer, *panels) if layer is not None]
    if not layers:
        return
    captions = {
        layer.unique_id: metadata.caption for layer in layers if (metadata := get_metadata(layer)) and metadata.caption
    }
    if source_layer is not None and source_caption:
        captions[source_layer.unique_id] = Caption(source_caption)
    _set_captions(viewer, captions, layers[-1])
    scale_bar = viewer.canvas.overlays.scale_bar
    scale_bar.visible = viewer.layers.units is not None
    scale_bar.box = True
    viewer.layers.selection.active = viewer.layers[layers[-1].name]
    label_sliders(viewer)
    fit_view(viewer, layers)


def fit_view(viewer: Viewer, layers: list[Layer]) -> None:
    """napari's ``fit_to_view`` fails for layers that have fewer axes than the viewer."""
    displayed_axes = _get_displayed_axes(viewer)
    if len(displayed_axes) > 2 or -min(displayed_axes) > min(layer.ndim for layer in layers):
        viewer.fit_to_view()
        return
    corners = np.concatenate([layer.extent.world[:, displayed_axes] for layer in layers])
    camera = viewer.scene.camera
    camera.center = tuple((corners.min(0) + corners.max(0)) / 2)
    camera.zoom = (1 - VIEW_MARGIN_FRACTION) * float(np.min(viewer.canvas.size / np.ptp(corners, axis=0)))


def fit_view_to_layer(viewer: Viewer, layer_id: LayerId) -> None:
    """Do nothing if the layer has been removed."""
    if (layer := find_layer_by_id(viewer, layer_id)) is not None:
        fit_view(viewer, [layer])


def get_visible_panels(viewer: Viewer) -> dict[Caption, list[Layer]]:
    """Return the captioned panels in reading order."""
    metadata = get_metadata(find_layer(viewer, CAPTIONS_KEY))
    if not isinstance(metadata, CaptionsMetadata):
        return {}
    panels_by_corner: dict[tuple[float, ...], tuple[Caption, list[Layer]]] = {}
    for layer_id, caption in metadata.captions.items():
        if (layer := find_layer_by_id(viewer, layer_id)) is not None and layer.visible:
            corner = tuple(float(f"{coordinate:.6g}") for coordinate in _get_top_left_corner(layer))
            _, layers = panels_by_corner.setdefault(corner, (caption, []))
            layers.append(layer)
    return dict(panels_by_corner[corner] for corner in sorted(panels_by_corner))


def refresh_captions(viewer: Viewer) -> None:
    """Draw the captions of the visible panels only."""
    if (points := find_layer(viewer, CAPTIONS_KEY)) is None:
        return
    panels = get_visible_panels(viewer) if _get_displayed_axes(viewer)[-2:] == [-2, -1] else {}
    corners = np.reshape([_get_top_left_corner(layers[0]) for layers in panels.values()], (-1, 2))
    texts = [caption.viewer_text for caption in panels]
    if not np.array_equal(corners, points.data) or list(points.features["caption"]) != texts:
        points.data = corners
        points.features = {"caption": np.array(texts, object)}
        points.refresh_text()


def _get_displayed_axes(viewer: Viewer) -> list[int]:
    """Return negative indices, which are valid for layers of any rank."""
    return [axis - viewer.dims.ndim for axis in viewer.dims.displayed]


def _get_top_left_corner(layer: Layer) -> np.ndarray:
    return layer.extent.world[0, -2:] - layer.extent.step[-2:] / 2


def _set_captions(viewer: Viewer, captions: dict[LayerId, Caption], units_layer: Layer) -> None:
    metadata = CaptionsMetadata(key=CAPTIONS_KEY)
    points = find_layer(viewer, CAPTIONS_KEY)
    if points is None:
        points = viewer.add_points(
            np.zeros((0, 2)),
            name="captions",
            features={"caption": np.array([], object)},
            text=CAPTION_STYLE,
            size=0,
            face_color="transparent",
            border_color="transparent",
            units=units_layer.units[-2:],
            metadata={METADATA_KEY: metadata},
        )
        points.editable = False
    if points.units != units_layer.units[-2:]:
        points.units = units_layer.units[-2:]
    set_metadata(points, replace(metadata, captions=captions))
    refresh_captions(viewer)
