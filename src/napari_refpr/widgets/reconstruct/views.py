"""The napari layers that display a reconstruction along an iteration axis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from math import prod
from typing import Any

import numpy as np
from napari import Viewer
from napari.layers import Image, Layer

from ..common.layers.display import (
    ContrastLimits,
    compute_contrast_limits,
    find_layer,
    find_layer_by_id,
    hide_results,
    remove_layer,
    reshape_layer,
    set_contrast_limits,
    show_stack,
)
from ..common.layers.lazy_array import LazyPlaneArray
from ..common.layers.metadata import (
    Caption,
    DisplayMetadata,
    LayerKey,
    LayerMetadata,
    ReconstructionMetadata,
    get_metadata,
    set_metadata,
)
from ..common.layers.panels import display_panels
from ..common.layers.patterns import compute_frame_contrast_limits, render_frame
from ..common.layers.scales import ITERATION_AXIS_LABEL
from ..common.layers.source import Component
from ..common.layers.transform import LayerTransform
from ..common.layers.truth import get_truth_contrast_limits, get_truth_style
from .comparison import Comparison
from .extra_views import ExtraView
from .runs import LiveRun, Run

MAIN_CAPTIONS: dict[Component, Caption] = {
    "image": Caption("Result"),
    "phase": Caption("Phase", notes=("rad",)),
    "amplitude": Caption("Amplitude"),
}
AMPLITUDE_HEADROOM_FACTOR = 1.3
"""Raises the upper contrast limit of a hologram's amplitude, so that its background is gray rather than white."""
CLIPPED_FRACTION = 0.002
"""Of the pixels that may lie beyond each contrast limit, if no ground truth sets the limits."""

type ImageFunction = Callable[[int, int], np.ndarray]
"""Of the iteration and the flat plane index."""


@dataclass(frozen=True)
class IterationPanel:
    run: Run
    transform: LayerTransform
    compute_image: ImageFunction


class ReconstructionViews:
    """The panels of one run. ``context_keys`` identifies the other panels that stay visible beside them.

    With a ``comparison``, the kept run has panels on the same slider, and the shorter run holds its last iterate.
    """

    def __init__(
        self,
        viewer: Viewer,
        run: Run,
        metadata: ReconstructionMetadata,
        context_keys: list[LayerKey],
        comparison: Comparison | None,
    ) -> None:
        assert metadata.key
        self.run = run
        self.key = metadata.key
        self.context_keys = context_keys
        self.comparison = comparison
        self.extra_view = ExtraView.NONE
        self.iteration_count = run.iteration_count
        """Of the layers. The solver runs ahead, on another thread."""
        self.metadata = replace(metadata, caption=self._get_main_caption(run))
        self._viewer = viewer
        self._transform = metadata.transform
        self._amplitude_key = LayerKey("amplitude", parent=self.key)
        self._kept_key = LayerKey("kept run", parent=self.key)
        self._extra_keys: dict[ExtraView, list[LayerKey]] = {}
        self._panels: dict[LayerKey, IterationPanel] = {}
        self._has_iteration_axis = True
        self._assign_iteration_axis()

    @property
    def is_displayed(self) -> bool:
        return find_layer(self._viewer, self.key) is not None

    @property
    def runs(self) -> list[Run]:
        return [self.run, self.comparison.kept.run] if self.comparison else [self.run]

    @property
    def slider_maximum(self) -> int:
        return max(map(self._get_iteration_count, self.runs))

    @property
    def current_iteration(self) -> int:
        if not self._has_iteration_axis or self._viewer.dims.ndim < -self.iteration_axis:
            return self.slider_maximum
        return int(np.clip(round(self._viewer.dims.point[self.iteration_axis]), 0, self.slider_maximum))

    @property
    def current_plane(self) -> int:
        return self._transform.find_plane(self._viewer.dims.point) if self.is_displayed else 0

    def add_layers(self) -> None:
        run = self.run
        is_phase = self.run.main_component == "phase"
        hide_results(self._viewer, keep=[self.key, self._amplitude_key, *self.context_keys])
        style = get_truth_style(self._specimen_layer) if run.simulation else {}
        if is_phase and not style:
            style = {"colormap": "viridis"}
        name = MAIN_CAPTIONS[run.main_component].name.lower()
        if self.comparison:
            kept_run = self.comparison.kept.run
            panel = IterationPanel(kept_run, self._find_free_column(0, [None])[0], kept_run.get_main_image)
            metadata = DisplayMetadata(key=self._kept_key, caption=self._get_main_caption(kept_run))
            self._add_panel(name, panel, metadata, **style)
        if is_phase and run.value_map.specimen == "complex":
            transform = self._find_free_column(0, [None])[0] if run.simulation else self._transform.shift_panel(rows=1)
            panel = IterationPanel(run, transform, lambda iteration, plane: run.get_iterate(iteration, plane).amplitude)
            self._add_panel("amplitude", panel, DisplayMetadata(key=self._amplitude_key, caption=Caption("Amplitude")))
        layer = self._add_panel(name, IterationPanel(run, self._transform, run.get_main_image), self.metadata, **style)
        layer.colorbar.visible = is_phase
        self.update_contrast()
        self.show_last_iteration()

    def remove_layers(self) -> None:
        self._remove_panels(list(self._panels))

    def remove_auxiliary_panels(self) -> None:
        """Remove the extra views and the kept run, which leaves the result."""
        if self.comparison or self._extra_keys:
            self._remove_extra_panels()
            self._remove_panels([self._kept_key])
            self.comparison = None
            self.update_metadata(caption=self._get_main_caption(self.run))
            self._update_layer_data()

    def update_metadata(self, **changes: Any) -> None:
        """Replace fields of ``metadata``, here and on the main layer."""
        self.metadata = replace(self.metadata, **changes)
        layer = find_layer(self._viewer, self.key)
        if layer_metadata := get_metadata(layer):
            set_metadata(layer, replace(self.metadata, checksum=layer_metadata.checksum))

    def display_panels(self) -> None:
        keys = [*self.context_keys, *(key for key in self._panels if key != self.key), self.key]
        layers = [layer for key in keys if (layer := find_layer(self._viewer, key)) is not None]
        for layer in layers:
            if not layer.visible:  # every assignment reads the plane again
                layer.visible = True
        caption = "Truth" if self.run.simulation else "Hologram"
        display_panels(self._viewer, *layers, source_layer=self._specimen_layer, source_caption=caption)

    def sync_iterations(self) -> None:
        """Extend the layers to the run's iterations. The slider follows, unless the user has moved it back."""
        is_at_end = self.current_iteration >= self.iteration_count
        if not self._has_iteration_axis:
            self._assign_iteration_axis()
        self.iteration_count = self.run.iteration_count
        self._has_iteration_axis = True
        self._update_layer_data()
        if is_at_end:
            self.show_last_iteration()

    def release_iteration_axis(self) -> None:
        """Keep only the last iteration, because the slider of another stack would otherwise select earlier ones."""
        self._has_iteration_axis = False
        self._update_layer_data()

    def show_last_iteration(self) -> None:
        """A kept run is shown at the same iteration until this run has finished, and then at its own last."""
        self.show_iteration(self.slider_maximum if self.run.is_finished else self.iteration_count)

    def show_plane(self, plane: int) -> None:
        if position := self._transform.get_plane_position(plane):
            self._viewer.dims.set_point(list(position), list(position.values()))

    def describe_position(self) -> str:
        """Describe the iterates that the sliders select, in one line for each run."""
        plane = self.current_plane
        has_planes = prod(self._transform.shape[:-2]) > 1
        lines = []
        for run in self.runs:
            message = run.describe_iterate(min(self.current_iteration, self._get_iteration_count(run)), plane)
            terms = [self._get_role(run), f"plane {plane}" if has_planes else "", message]
            line = ", ".join(filter(None, terms))
            lines.append(f"{line[0].upper()}{line[1:]}.")
        return "\n".join(lines)

    def show_iteration(self, iteration: int) -> None:
        if not self._has_iteration_axis and iteration < self.slider_maximum:
            self.sync_iterations()
        if self.is_displayed and self._has_iteration_axis:
            self._viewer.dims.set_point(self.iteration_axis, iteration)

    def show_extra_view(self, view: ExtraView) -> None:
        """Replace the extra panels, to the right of the result."""
        self._remove_extra_panels()
        self.extra_view = view
        for component in view.components:
            self._add_extra_panels(component)
        self.update_extra_contrast()
        self.display_panels()

    def update_contrast(self) -> None:
        """Use the contrast of the ground truth or, without one, that of the current plane's last iteration."""
        if (layer := find_layer(self._viewer, self._amplitude_key)) is not None and self._amplitude_key in self._panels:
            _, high = self._compute_panel_limits(self._amplitude_key, self.iteration_count)
            set_contrast_limits(layer, (0, AMPLITUDE_HEADROOM_FACTOR * high))
        self._set_panel_limits([self.key, self._kept_key], self._compute_main_limits())

    def update_extra_contrast(self) -> None:
        """Use the current iteration, since differences shrink by six orders of magnitude along the slider."""
        for view, keys in self._extra_keys.items():
            if view is ExtraView.PREDICTED_FRAME or not any(self._is_panel_visible(key) for key in keys):
                continue
            limits = np.array([self._compute_panel_limits(key, self.current_iteration) for key in keys])
            low, high = float(limits.min()), float(limits.max())  # compared runs share one scale
            magnitude = max(-low, high)
            self._set_panel_limits(keys, (-magnitude, magnitude) if view.is_signed(self.run) else (min(low, 0), high))

    def _is_panel_visible(self, key: LayerKey) -> bool:
        return (layer := find_layer(self._viewer, key)) is not None and layer.visible

    @property
    def _specimen_layer(self) -> Layer | None:
        frames = self.metadata.frames
        return find_layer_by_id(self._viewer, frames.specimen_id) if frames else None

    def _assign_iteration_axis(self) -> None:
        """Choose an axis in front of all axes of the other stacks, so that no other layer shares its slider."""
        other_ranks = [layer.ndim for layer in self._viewer.layers if ITERATION_AXIS_LABEL not in layer.axis_labels]
        rank = len(self._transform.shape)
        self._skipped_axis_positions = list(self._viewer.dims.point[-max(other_ranks, default=2) : -rank])
        self.iteration_axis = -rank - len(self._skipped_axis_positions) - 1

    def _compute_main_limits(self) -> ContrastLimits:
        value_map = self.run.value_map
        if self.run.simulation and value_map.specimen != "complex":
            limits = get_truth_contrast_limits(self._specimen_layer, value_map)
            is_phase = value_map.specimen == "phase"
            return compute_contrast_limits(value_map.to_radians(np.array(limits))) if is_phase else limits
        low, high = self._compute_panel_limits(self.key, self.iteration_count)
        return 0 if self.run.main_component == "amplitude" else low, high

    def _compute_panel_limits(self, key: LayerKey, iteration: int) -> ContrastLimits:
        image = self._compute_panel_image(self._panels[key], iteration, self.current_plane)
        return compute_contrast_limits(image, CLIPPED_FRACTION)

    def _set_panel_limits(self, keys: list[LayerKey], contrast_limits: ContrastLimits) -> None:
        for key in keys:
            if (layer := find_layer(self._viewer, key)) is not None:
                set_contrast_limits(layer, contrast_limits)

    def _get_iteration_count(self, run: Run) -> int:
        return self.iteration_count if run is self.run else run.iteration_count

    def _compute_panel_image(self, panel: IterationPanel, iteration: int, plane: int) -> np.ndarray:
        return panel.compute_image(min(iteration, self._get_iteration_count(panel.run)), plane)

    def _get_role(self, run: Run) -> str:
        return self.comparison.get_role(run) if self.comparison else ""

    def _get_main_caption(self, run: Run) -> Caption:
        caption = MAIN_CAPTIONS[run.main_component]
        if not self.comparison:
            return caption
        heading = self.comparison.describe_difference(run)
        return replace(caption, notes=(*caption.notes, self._get_role(run)), heading=heading)

    def _find_free_column(self, first_row: int, frame_shapes: Sequence[tuple[int, ...] | None]) -> list[LayerTransform]:
        """Return consecutive rows of the first free column right of the result. None stands for the result's shape."""
        layers = [find_layer(self._viewer, key) for key in (*self.context_keys, *self._panels)]
        extents = [layer.extent.world for layer in (*layers, self._specimen_layer) if isinstance(layer, Image)]
        columns = (
            [
                self._transform.shift_panel(column, row, shape, match_height=shape is not None)
                for row, shape in enumerate(frame_shapes, first_row)
            ]
            for column in count(1)
        )
        return next(
            transforms
            for transforms in columns
            if not any(transform.overlaps_extent(extent) for transform in transforms for extent in extents)
        )

    def _add_extra_panels(self, view: ExtraView) -> None:
        """Add the panel of each run that has this view. A single one of the camera is in the row of the frames."""
        runs = [run for run in self.runs if view.has_image(run)]
        shapes = [
            run.measurement.frame_shape if view.is_at_camera and isinstance(run, LiveRun) else None for run in runs
        ]
        transforms = self._find_free_column(int(view.is_at_camera and len(runs) == 1), shapes)
        for run, transform in zip(runs, transforms, strict=True):
            role = self._get_role(run)
            key = LayerKey("extra view", (view, role), parent=self.key)
            self._extra_keys.setdefault(view, []).append(key)
            caption = view.get_caption(run)
            caption = replace(caption, notes=(*caption.notes, role)) if role else caption
            metadata = DisplayMetadata(key=key, caption=caption)
            panel = IterationPanel(run, transform, partial(view.compute_image, run))
            if view is ExtraView.PREDICTED_FRAME:
                assert isinstance(run, LiveRun)
                contrast_limits = compute_frame_contrast_limits(render_frame(run.measurement, self.current_plane))
                self._add_panel(view.value, panel, metadata, contrast_limits, colormap="inferno")
            else:
                colormap = "PiYG" if view.is_signed(run) else "magma"
                colorbar = self._add_panel(view.value, panel, metadata, (-1, 1), colormap=colormap).colorbar
                colorbar.visible = run is runs[0]

    def _remove_extra_panels(self) -> None:
        keys = [key for view_keys in self._extra_keys.values() for key in view_keys]
        self._extra_keys = {}
        self.extra_view = ExtraView.NONE
        self._remove_panels(keys)

    def _remove_panels(self, keys: list[LayerKey]) -> None:
        for key in keys:
            self._panels.pop(key, None)
            remove_layer(self._viewer, key)

    def _add_panel(
        self,
        name: str,
        panel: IterationPanel,
        metadata: LayerMetadata,
        contrast_limits: ContrastLimits = (0, 1),
        **style: Any,
    ) -> Layer:
        assert metadata.key
        self._panels[metadata.key] = panel
        data, transform = self._make_layer_data(panel)
        if self.comparison and panel.run is not self.run:
            name = f"kept {name}: {self.comparison.kept.metadata.title}"
        else:
            name = f"{name}: {self.metadata.title}"
        layer = show_stack(self._viewer, name, data, transform, metadata, contrast_limits, **style)
        if self._has_iteration_axis:
            layer.axis_labels = (ITERATION_AXIS_LABEL, *layer.axis_labels[1:])
        return layer

    def _update_layer_data(self) -> None:
        for key, panel in self._panels.items():
            if (layer := find_layer(self._viewer, key)) is None:
                continue
            data, transform = self._make_layer_data(panel)
            if layer.ndim == data.ndim:
                layer.data = transform.to_layer_arguments(data)["data"]
            else:
                leading_labels = (ITERATION_AXIS_LABEL,) if self._has_iteration_axis else ()
                reshape_layer(self._viewer, layer, data, transform, leading_labels)

    def _make_layer_data(self, panel: IterationPanel) -> tuple[LazyPlaneArray, LayerTransform]:
        transform = panel.transform
        if not self._has_iteration_axis:
            return transform.make_lazy_array(partial(self._compute_panel_image, panel, self.slider_maximum)), transform
        for position in reversed(self._skipped_axis_positions):
            transform = transform.insert_leading_axis(1, position)

        def compute_plane(iteration: int, *index: int) -> np.ndarray:
            return self._compute_panel_image(panel, iteration, transform.flatten_index(index))

        stack_transform = transform.insert_leading_axis(self.slider_maximum + 1)
        return LazyPlaneArray(stack_transform.shape, compute_plane), stack_transform
