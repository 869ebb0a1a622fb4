"""The layers and windows of the Simulate widget."""

from dataclasses import replace
from importlib.resources import files

import numpy as np
from napari import Viewer
from napari.layers import Layer
from qtpy.QtCore import QSize, Qt
from qtpy.QtGui import QIcon
from qtpy.QtWidgets import QLabel, QWidget

from ..common.layers.display import find_layer, hide_results, show_plane
from ..common.layers.metadata import SimulationReferenceMetadata
from ..common.layers.panels import display_panels
from ..common.layers.patterns import get_frame_transform, show_frames, show_reference
from ..common.layers.source import LayerSource
from ..common.layers.truth import get_truth_contrast_limits, get_truth_style, show_truth
from .jobs import DoseSweepResult, SimulationResult

DIAGRAM_PATH = files(__package__) / "two-arms.svg"
DIAGRAM_SIZE = QSize(760, 330)


def show_simulation(viewer: Viewer, result: SimulationResult) -> None:
    """Show the reference and the frames below the truth, which leaves room for a reconstruction beside it."""
    source = result.request.source
    frames = result.frames
    assert frames.simulation
    hide_results(viewer, keep=[frames.key, result.reference.key if result.reference else None, source.layer_key])
    truth_layer = show_truth(viewer, source, frames.simulation.value_map)
    frames = replace(frames, specimen_id=None if truth_layer is None else truth_layer.unique_id)
    reference_layer = _show_simulation_reference(viewer, source, result.reference) if result.reference else None
    transform = get_frame_transform(frames.measurement, frames.target_transform, rows=1)
    frames_layer = show_frames(viewer, frames.measurement, transform, frames, result.first_frame)
    display_panels(viewer, reference_layer, frames_layer, source_layer=truth_layer, source_caption="Truth")


def show_dose_image(viewer: Viewer, result: DoseSweepResult, index: tuple[int, ...]) -> None:
    """``index`` is (reference, dose)."""
    metadata = result.metadata
    image = result.plan.images[index]
    if np.iscomplexobj(image):
        image = abs(image)
    layer = find_layer(viewer, metadata.key)
    is_new = layer is None or not layer.visible
    if is_new:
        hide_results(viewer, keep=[metadata.key])
    truth_layer = show_truth(viewer, result.source, result.plan.value_map)
    layer = show_plane(
        viewer,
        f"by dose: {metadata.title}",
        image,
        result.source.panel_transform.shift_panel(columns=1, shape=image.shape),
        metadata,
        get_truth_contrast_limits(truth_layer, result.plan.value_map),
        **get_truth_style(truth_layer),
    )
    if is_new:
        display_panels(viewer, layer, source_layer=truth_layer, source_caption="Truth")


def show_bench_diagram(parent: QWidget) -> None:
    window = QLabel(parent, Qt.WindowType.Tool)
    window.setWindowTitle("The two-arm bench")
    window.setPixmap(QIcon(str(DIAGRAM_PATH)).pixmap(DIAGRAM_SIZE))
    window.show()


def _show_simulation_reference(viewer: Viewer, source: LayerSource, metadata: SimulationReferenceMetadata) -> Layer:
    reference = metadata.reference
    transform = source.panel_transform.shift_panel(rows=1, shape=reference.image.shape)
    if reference.window:  # it is wider than the target, and extends to the left
        transform = transform.shift_panel(columns=reference.target_shape[1] / transform.shape[-1] - 1)
    return show_reference(viewer, f"reference: {metadata.title}", reference, transform, metadata)
