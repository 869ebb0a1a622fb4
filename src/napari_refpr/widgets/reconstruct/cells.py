"""The Cells section, which segments a reconstruction into an editable Labels layer and measures its dry mass."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from napari.layers import Labels, Layer
from napari.utils.colormaps import CyclicLabelColormap

from ...io.cells import write_cells
from ...io.color import CURVE_COLORS
from ...io.plots import save_plot
from ...reporting.cells import compute_time_axis
from ...results.cells import CellTable
from ...runtime.errors import InputError
from ...schema.cells import DryMassSettings, SegmentationSettings
from ...schema.images import Array
from ..common.base_widget import Action, BaseWidget
from ..common.controls.form import SettingsForm
from ..common.controls.layout import Section, make_row
from ..common.controls.plot_view import PlotView
from ..common.controls.table import ResultTable
from ..common.export.dialogs import CSV_FILES, FIGURE_FILES
from ..common.layers.metadata import LayerId, ReconstructionMetadata
from ..common.layers.scales import ITERATION_AXIS_LABEL, match_viewer_units
from ..common.layers.transform import LayerTransform
from ..common.scripts import Script, format_call

TABLE_HEADER = "Label", "Area (µm²)", "Dry mass (pg)"
OUTLINE_WIDTH_FRACTION = 1 / 256
"""Of the frame's width."""
EDITED_MESSAGE = "The labels have changed. Dry mass measures them again."


class CellsSection:
    """``show_result`` displays the last iteration of the widget's result, and returns its metadata."""

    def __init__(self, widget: BaseWidget, show_result: Callable[[], ReconstructionMetadata]) -> None:
        self.table: CellTable | None = None
        self.script = Script()
        """Assigns ``table`` from ``result``."""
        self._widget = widget
        self._viewer = widget.viewer
        self._show_result = show_result
        self._transform: LayerTransform | None = None
        """Of the frames of ``table``."""
        self._result_key: object = None
        self._measured_layer_id: LayerId | None = None
        self._segmentation_calls: dict[LayerId, str] = {}
        """The expression that reproduces each segmented layer, until that is edited."""
        self.labels_selector = widget.make_layer_selector(
            _is_labels_layer,
            "One label for each cell, in one frame for all or in each frame. Automatic segments the phase first.",
            "automatic",
            auto_select=_is_labels_layer,
        )
        self.segmentation_form = SettingsForm(SegmentationSettings)
        self.mass_form = SettingsForm(DryMassSettings)
        self.plot_view = PlotView(self._viewer)
        self.frame_table = ResultTable()
        """The rows of the frame in view."""
        segment_button = widget.make_button(
            "Segment",
            "Find and track the cells, in a new Labels layer that can be edited.",
            self.start_segmentation,
            widget.get_no_result_reason,
        )
        measure_button = widget.make_button(
            "Dry mass", "Measure each label in each frame.", self.start_measurement, widget.get_no_result_reason
        )
        self.section = Section(
            "Cells",
            ("Labels", self.labels_selector.control),
            make_row(segment_button, measure_button),
            self.plot_view,
            self.frame_table.control,
            *self.mass_form.make_rows(),
            *self.segmentation_form.make_rows(),
        )
        self.export_actions: dict[str, Action] = {
            "Dry masses…": self.export_table,
            "Growth curves…": self.export_growth_curves,
        }
        self.plot_view.failed.connect(widget.runner.report_error)
        self.plot_view.position_clicked.connect(self._show_nearest_frame)
        widget.connect_event(self._viewer.dims.events.point, self._show_current_frame)
        widget.connect_event(self._viewer.layers.events, self._on_layer_event)

    # Actions

    def start_segmentation(self) -> None:
        from ...holography.cells.api import run_segmentation

        metadata = self._show_result()
        assert metadata.reconstruction
        settings = self.segmentation_form.get_settings()

        def show_labels(labels: Array) -> None:
            self._add_labels_layer(labels, metadata.transform, settings)
            self._widget.status.set_text("Segmented. Correct the labels if necessary, then click Dry mass.")

        self._widget.start_job(partial(run_segmentation, metadata.reconstruction, settings), show_labels)

    def start_measurement(self) -> None:
        from ...holography.cells.api import run_measurement, segment_and_measure

        metadata = self._show_result()
        result, transform = metadata.reconstruction, metadata.transform
        assert result
        settings = self.mass_form.get_settings()
        self._clear_table()
        if (layer := self.labels_selector.layer) is not None:
            self._measured_layer_id = layer.unique_id
            job = partial(run_measurement, result, _read_labels(layer, transform), settings)
            self._widget.start_job(job, partial(self._show_table, layer, transform, settings))
            return
        segmentation_settings = self.segmentation_form.get_settings()

        def show_labels_and_table(outputs: tuple[Array, CellTable]) -> None:
            labels, table = outputs
            layer = self._add_labels_layer(labels, transform, segmentation_settings)
            self._measured_layer_id = layer.unique_id
            self._show_table(layer, transform, settings, table)

        self._widget.start_job(
            partial(segment_and_measure, result, segmentation_settings, settings), show_labels_and_table
        )

    def export_table(self) -> None:
        self._widget.start_export(partial(write_cells, self._require_table(), overwrite=True), "cells.csv", CSV_FILES)

    def export_growth_curves(self) -> None:
        write_plot = partial(save_plot, self._require_table().plot(), overwrite=True)
        self._widget.start_export(write_plot, "growth curves.png", FIGURE_FILES, CSV_FILES)

    def sync_result(self, metadata: ReconstructionMetadata | None) -> None:
        """If the widget's result is another one, remove the table, and deselect a segmentation that was not edited."""
        result_key = metadata and (metadata.key, metadata.script)
        if result_key == self._result_key:
            return
        self._result_key = result_key
        self._clear_table()
        if (layer := self.labels_selector.layer) is not None and layer.unique_id in self._segmentation_calls:
            layer.visible = False
            self.labels_selector.select_layer(None)
        self._segmentation_calls.clear()

    def _clear_table(self) -> None:
        self.table = None
        self.script = Script()
        self._measured_layer_id = None
        self.plot_view.clear_plot()
        self.frame_table.clear_rows()

    def _require_table(self) -> CellTable:
        if self.table is None:
            raise InputError("Measure the dry mass first, under Cells.")
        return self.table

    # Display

    def _add_labels_layer(self, labels: Array, transform: LayerTransform, settings: SegmentationSettings) -> Labels:
        self._clear_table()
        if (previous_layer := self.labels_selector.layer) is not None:
            previous_layer.visible = False
        arguments = transform.to_layer_arguments(labels)
        if transform.is_transposed:  # a dask array cannot be painted
            arguments["data"] = np.asarray(arguments["data"])
        arguments["units"] = match_viewer_units(self._viewer, arguments["units"])
        point = self._viewer.dims.point
        colormap = CyclicLabelColormap(colors=["transparent", *CURVE_COLORS])
        layer = self._viewer.add_labels(name="cells", opacity=1, colormap=colormap, **arguments)
        layer.contour = 1 + round(OUTLINE_WIDTH_FRACTION * labels.shape[-1])
        self._viewer.dims.point = point
        self.labels_selector.select_layer(layer)
        self._segmentation_calls[layer.unique_id] = format_call(
            "segment_cells", "result", **settings.get_non_default_values()
        )
        return layer

    def _show_table(
        self, layer: Labels, transform: LayerTransform, settings: DryMassSettings, table: CellTable
    ) -> None:
        if layer.unique_id != self._measured_layer_id:  # it was edited during the job
            self._widget.status.set_text(EDITED_MESSAGE)
            return
        self.table = table
        self._transform = transform
        labels = self._segmentation_calls.get(layer.unique_id, f"viewer.layers[{layer.name!r}].data")
        call = format_call("measure_cells", "result", labels, **settings.get_non_default_values())
        self.script = Script.from_line(f"table = {call}")
        if len(np.unique(table["frame"])) > 1:
            self.plot_view.show_plot(table.plot)
        self._show_current_frame()
        self._widget.status.set_text(table.summary())

    def _show_current_frame(self) -> None:
        if (table := self.table) is None or not self._transform or self._viewer.dims.ndim < len(self._transform.shape):
            return
        in_frame = table["frame"] == self._transform.find_plane(self._viewer.dims.point)
        columns = (table[name][in_frame].tolist() for name in ("label", "area_um2", "dry_mass_pg"))
        rows = [(label, f"{area:.5g}", f"{mass:.5g}") for label, area, mass in zip(*columns, strict=True)]
        self.frame_table.set_rows(TABLE_HEADER, rows)
        _, times = compute_time_axis(table)
        self.plot_view.move_cursor(next(iter(times[in_frame].tolist()), None))

    def _show_nearest_frame(self, time: float) -> None:
        if self.table is None or not (transform := self._transform):
            return
        _, times = compute_time_axis(self.table)
        frame = self.table["frame"][abs(times - time).argmin()]
        position = transform.get_plane_position(frame)
        self._viewer.dims.set_point(list(position), list(position.values()))

    def _on_layer_event(self, event: Any) -> None:
        if event.type not in ("paint", "data"):
            return
        layer_id = self._viewer.layers[event.index].unique_id
        self._segmentation_calls.pop(layer_id, None)
        if layer_id == self._measured_layer_id:
            self._clear_table()
            self._widget.status.set_text(EDITED_MESSAGE)


def remove_iteration_axis(layer: Layer, transform: LayerTransform) -> None:
    """Give a new Labels layer the axes of ``transform``. napari copies all axes of the layer that was selected."""
    extra_axis_count = layer.ndim - len(transform.shape)
    if _is_labels_layer(layer) and layer.axis_labels[0] == ITERATION_AXIS_LABEL and extra_axis_count > 0:
        layer.data = layer.data[(-1,) * extra_axis_count]


def _is_labels_layer(layer: Layer) -> bool:
    return isinstance(layer, Labels)


def _read_labels(layer: Labels, transform: LayerTransform) -> Array:
    """Return the layer's data, in the axis order of the reconstruction."""
    data = layer.data[0] if layer.multiscale else layer.data
    return data.transpose(transform.order) if transform.is_transposed and data.ndim == len(transform.order) else data
