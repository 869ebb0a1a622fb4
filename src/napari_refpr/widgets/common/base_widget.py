"""The base class of the four widgets, which selects layers, runs jobs and exports results."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from magicgui.widgets import Container, ProgressBar
from napari import Viewer
from qtpy.QtCore import QEvent, QSize, Qt
from qtpy.QtWidgets import QApplication, QMenu, QScrollArea

from ...io.figure import save_figure
from ...io.plots import save_animation, save_plot
from ...io.saving import save
from ...io.tables import write_table
from ...runtime.errors import InputError
from ...runtime.progress import Progress
from .controls.layer_selector import LayerPredicate, LayerSelector
from .controls.layout import Button, MessageLabel, Row, make_column, make_row
from .controls.plot_view import PlotView
from .controls.table import ResultTable
from .export.dialogs import (
    ALL_FILES,
    ANIMATION_FILES,
    CSV_FILES,
    FIGURE_FILES,
    IMAGE_FILES,
    OME_TIFF_FILES,
    TABLE_FILES,
    FileType,
    prompt_input_path,
    prompt_output_path,
)
from .export.figure import capture_figure_panels
from .jobs.runner import JobRunner
from .jobs.task import JobFunction, make_single_step_job
from .layers.files import OpenedFile, add_file_layers, read_file
from .layers.metadata import LayerContent
from .layers.panels import refresh_captions
from .scripts import Script

PLUGIN_NAME = "napari-refpr"
BUSY_REASON = "Wait for the running job, or stop it."
STOPPED_MESSAGE = "Stopped."
MIN_WIDTH_PX = 340
PREFERRED_SIZE_PX = 350, 640

type Action = Callable[[], object]


class BaseWidget(QScrollArea):
    """Subclasses implement ``has_result`` and ``get_script``, and call ``set_layout`` once their controls exist."""

    def __init__(self, viewer: Viewer, hint: str) -> None:
        super().__init__()
        self.viewer = viewer
        self.runner = JobRunner()
        self.status = MessageLabel(hint)
        self.plot_view = PlotView(viewer)
        self.buttons: list[Button] = []
        self._selectors: list[LayerSelector] = []
        self._connections: list[tuple[Any, Callable[..., object]]] = []
        self._progress_bar = ProgressBar()
        stop_button = self.make_button("Stop", "Stop the running job.", self.runner.stop_job, enabled_while_busy=True)
        self._progress_row = make_row(self._progress_bar, stop_button)
        self.runner.busy_changed.connect(self.update_controls)
        self.runner.progressed.connect(self._show_progress)
        self.runner.failed.connect(self.status.set_text)
        self.destroyed.connect(self.runner.close)  # closing the viewer deletes its docks
        self.plot_view.failed.connect(self.runner.report_error)
        for event in (viewer.layers.events.inserted, viewer.layers.events.removed, viewer.layers.events.renamed):
            self.connect_event(event, self.on_layers_changed)
        self.connect_event(viewer.layers.events, self._on_layer_event)

    # Layout

    def set_layout(self, main_rows: Sequence[Row], lower_rows: Sequence[Row]) -> None:
        """Put the progress bar, the status and the plot between ``main_rows`` and ``lower_rows``."""
        self._body = make_column(*main_rows, self._progress_row, self.status, self.plot_view, *lower_rows)
        self._body.margins = 6, 6, 6, 6
        self._body.native.layout().addStretch()
        self.setWidget(self._body.native)
        self.setWidgetResizable(True)
        self.setFrameShape(QScrollArea.Shape.NoFrame)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setMinimumWidth(MIN_WIDTH_PX)
        self.on_layers_changed()

    def sizeHint(self) -> QSize:
        return QSize(*PREFERRED_SIZE_PX)

    def make_button(
        self,
        text: str,
        tooltip: str,
        action: Action,
        get_disabled_reason: Callable[[], str] = lambda: "",
        enabled_while_busy: bool = False,
    ) -> Button:
        def get_reason() -> str:
            return BUSY_REASON if self.runner.is_busy and not enabled_while_busy else get_disabled_reason()

        button = Button(text, tooltip, get_reason)
        button.clicked.connect(lambda: self.run_action(action))
        self.buttons.append(button)
        return button

    def make_menu_button(
        self, text: str, tooltip: str, actions: dict[str, Action], get_disabled_reason: Callable[[], str] = lambda: ""
    ) -> Button:
        button = self.make_button(text, tooltip, lambda: None, get_disabled_reason)
        menu = QMenu(button.native)
        for label, action in actions.items():
            menu.addAction(label).triggered.connect(lambda _=False, action=action: self.run_action(action))
        button.native.setMenu(menu)
        return button

    def make_export_button(self, actions: dict[str, Action]) -> Button:
        actions = actions | {
            "Figure…": self.export_figure,
            "Plot…": self.export_plot,
            "Copy as Python": self.copy_script,
        }
        return self.make_menu_button("Export", "Save the result, or copy a script.", actions, self.get_no_result_reason)

    def make_layer_selector(
        self, accepts: LayerPredicate, tooltip: str, none_label: str = "", auto_select: LayerPredicate | None = None
    ) -> LayerSelector:
        selector = LayerSelector(self.viewer, accepts, tooltip, none_label, auto_select)
        selector.changed.connect(lambda: self.update_controls())
        self._selectors.append(selector)
        return selector

    def make_open_row(self, selector: LayerSelector) -> Container:
        """Return the selector's dropdown beside a button that opens a file into it."""
        button = self.make_button(
            "Open…",
            "Open a file with its axes, channels and pixel size, which napari's own reader drops.",
            lambda: self.prompt_input(lambda path: self.open_file(path, selector), IMAGE_FILES, ALL_FILES),
        )
        return make_row(selector.control, button)

    # Actions and jobs

    def run_action(self, action: Action) -> None:
        self.runner.run_guarded(action)
        self.update_controls()

    def start_job[T](self, function: JobFunction[T], on_done: Callable[[T], object]) -> None:
        self.runner.start_job(function, on_done, on_stopped=lambda: self.status.set_text(STOPPED_MESSAGE))

    def prompt_input(self, on_path: Callable[[Path], object], *file_types: FileType) -> None:
        if path := prompt_input_path(*file_types):
            on_path(path)

    def open_file(self, path: Path, selector: LayerSelector, **localization_options: Any) -> None:
        job = make_single_step_job("Opening", partial(read_file, path, **localization_options))
        self.start_job(job, lambda file: self.on_file_opened(file, selector))

    def on_file_opened(self, file: OpenedFile, selector: LayerSelector) -> None:
        layers = add_file_layers(self.viewer, file)
        if selector.accepts(layers[0]):
            selector.select_layer(layers[0])
        self.status.set_text(f"Opened {file.path.name}.")

    def switch_to_widget(self, name: str) -> Any:
        """Dock and raise another of the plugin's widgets, and return it."""
        dock, widget = self.viewer.window.add_plugin_dock_widget(PLUGIN_NAME, name, tabify=True)
        dock.show()
        dock.raise_()
        return widget

    # Export

    def has_result(self) -> bool:
        raise NotImplementedError

    def get_script(self) -> Script:
        """Return the script that reproduces the result."""
        raise NotImplementedError

    def get_no_result_reason(self) -> str:
        return "" if self.has_result() else "There is no result yet."

    def start_export(self, write_file: Callable[[Path], object], default_name: str, *file_types: FileType) -> None:
        """Prompt for a path, and call ``write_file`` with it on another thread."""
        if path := prompt_output_path(self.viewer, default_name, *file_types):
            self.runner.start_export(
                partial(write_file, path),
                on_done=lambda _: self.status.set_text(f"Saved {path.name}."),
                on_stopped=lambda: self.status.set_text(f"Stopped. {path.name} was not written."),
            )

    def export_content(self, content: LayerContent, name: str) -> None:
        self.start_export(partial(save, content, overwrite=True), f"{name}.ome.tif", OME_TIFF_FILES)

    def export_figure(self) -> None:
        panels = capture_figure_panels(self.viewer)
        self.start_export(partial(save_figure, panels, overwrite=True), "figure.png", FIGURE_FILES)

    def export_plot(self) -> None:
        if not (plot := self.plot_view.plot):
            raise InputError("There is no plot yet.")
        self.start_export(partial(save_plot, plot, overwrite=True), "plot.png", FIGURE_FILES, CSV_FILES)

    def export_table(self, table: ResultTable, name: str, empty_message: str) -> None:
        if not (rows := table.rows):
            raise InputError(empty_message)
        header = table.header
        self.start_export(lambda path: write_table(path, header, rows, overwrite=True), f"{name}.csv", TABLE_FILES)

    def export_animation(self, frames: Any) -> None:
        self.start_export(partial(save_animation, frames, overwrite=True), "animation.gif", ANIMATION_FILES)

    def copy_script(self) -> None:
        QApplication.clipboard().setText(self.get_script().format_program())
        self.status.set_text("Copied a script that repeats this run.")

    # Events

    def connect_event(self, event: Any, callback: Callable[..., object]) -> None:
        """Connect ``callback`` to a napari event until the widget is closed."""
        event.connect(callback)
        self._connections.append((event, callback))

    def on_layers_changed(self) -> None:
        for selector in self._selectors:
            selector.update_choices()
        self.update_controls()

    def update_controls(self) -> None:
        for button in self.buttons:
            button.update_state()
        if not self.runner.is_busy:
            self._progress_bar.value = 0
        self._progress_row.native.setVisible(self.runner.is_busy)

    def event(self, event: QEvent) -> bool:
        # When a dock is closed, napari only removes the widget from it, which would leave the jobs running.
        if event.type() == QEvent.Type.ParentChange and self.parent() is None:
            self.release_resources()
        return super().event(event)

    def release_resources(self) -> None:
        """Stop all computations, and disconnect from the viewer."""
        for runner in (self.runner, *self.findChildren(JobRunner)):
            runner.close()
        self.plot_view.clear_plot()
        for event, callback in self._connections:
            event.disconnect(callback)

    def _on_layer_event(self, event: Any) -> None:
        if event.type in ("visible", "removed"):
            refresh_captions(self.viewer)

    def _show_progress(self, progress: Progress) -> None:
        # An indeterminate bar's animation redraws the window, which takes a quarter of a small computer's time.
        self._progress_bar.max = max(progress.total, 1)
        self._progress_bar.value = min(progress.completed, self._progress_bar.max)
        self.status.set_text(f"{progress.stage}…")
