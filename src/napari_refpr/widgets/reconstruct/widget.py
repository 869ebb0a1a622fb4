"""The controls and actions of the Reconstruct widget."""

from functools import partial

from napari import Viewer
from napari.layers import Layer
from napari.utils.events import Event
from napari.utils.notifications import show_warning
from qtpy.QtCore import QTimer

from ...results.reconstruction import Reconstruction
from ...runtime.errors import InputError
from ...schema.solver import SolverSettings
from ..common.base_widget import STOPPED_MESSAGE, BaseWidget
from ..common.controls.form import SettingsForm
from ..common.controls.layer_selector import LayerSelector
from ..common.controls.layout import Section, make_column, make_dropdown, make_row
from ..common.jobs.runner import DebouncedRunner
from ..common.jobs.task import JobFunction
from ..common.layers.display import find_layer
from ..common.layers.files import OpenedFile
from ..common.layers.lazy_array import LazyPlaneArray
from ..common.layers.metadata import FramesMetadata, has_role, is_input_image, is_user_layer
from ..common.layers.scales import calibrate_layer
from ..common.layers.source import LayerSource
from ..common.scripts import Script
from . import jobs
from .cells import CellsSection, remove_iteration_axis
from .comparison import Comparison, KeptRun
from .diagnostics import show_diagnostics
from .extra_views import ExtraView
from .plane_table import PlaneTable
from .runs import LiveRun
from .sections import HologramSection, RawFramesSection
from .views import ReconstructionViews

HINT = "Recovers the specimen from a hologram, from simulated frames, or from the raw frames of a bench."
EXTENSION_ITERATION_COUNT = 20
SCRUB_TIMEOUT_MS = 500
"""A hologram shows its direct reconstruction until the slider has stayed on its plane for this long."""
KNOWN_INSTRUMENT_REASON = "These frames carry their own instrument."
KEEP_TEXT = "Keep for comparison"
END_COMPARISON_TEXT = "End comparison"
RAW_FRAMES_REASON = "Raw frames with a reference are not a hologram."


class ReconstructWidget(BaseWidget):
    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer, HINT)
        self.views: ReconstructionViews | None = None
        self.kept_run: KeptRun | None = None
        self.plane_table = PlaneTable(lambda plane: self.views.show_plane(plane) if self.views else None)
        self._plotted_plane: int | None = None
        self._described_position: tuple[int, int] | None = None
        """The iteration and the plane in the status."""
        self._focus_runner = DebouncedRunner(self)
        self._scrub_timer = QTimer(self, singleShot=True, interval=SCRUB_TIMEOUT_MS, timeout=self._solve_current_plane)
        self.frames_selector = self.make_layer_selector(
            _can_be_frames, "A hologram, frames from Simulate, or raw frames.", auto_select=_can_be_frames
        )
        self.solver_form = SettingsForm(SolverSettings, {"layers": "until convergence"})
        self.extra_view = make_dropdown(
            [(view.value, view) for view in ExtraView], "Further panels, for the iteration that the slider selects."
        )
        self.hologram = HologramSection(self)
        self.cells = CellsSection(self, lambda: self._show_last_iteration().metadata)
        self.raw_frames = RawFramesSection(self)
        self._build_layout()
        self.extra_view.changed.connect(lambda: self.run_action(self._apply_extra_view))
        for signal in (self.raw_frames.form.changed, self.hologram.form.changed):
            signal.connect(lambda: self.update_controls())
        self.hologram.focus_slider.valueChanged.connect(
            lambda distance_mm: self.run_action(partial(self._request_focus_preview, distance_mm))
        )
        self.plot_view.position_clicked.connect(self._show_nearest_iteration)
        self.connect_event(self.viewer.dims.events.point, self._on_slider_moved)
        self.connect_event(self.viewer.layers.events.inserted, self._on_layer_inserted)

    def _build_layout(self) -> None:
        self.reconstruct_button = self.make_button(
            "Reconstruct", "Start from the beginning.", self.start_reconstruction, self._get_no_frames_reason
        )
        average_button = self.make_button(
            "Average ›",
            "Align and average the reconstructed planes.",
            self.switch_to_average,
            self._get_no_stack_reason,
        )
        self._pause_button = self.make_button(
            "Pause",
            "Pause after this iteration, or resume.",
            self.toggle_pause,
            self._get_idle_reason,
            enabled_while_busy=True,
        )
        step_button = self.make_button(
            "Step", "Run one iteration.", partial(self.run_iterations, 1), self._get_no_frames_reason
        )
        extend_button = self.make_button(
            f"+{EXTENSION_ITERATION_COUNT}",
            f"Run {EXTENSION_ITERATION_COUNT} more iterations.",
            partial(self.run_iterations, EXTENSION_ITERATION_COUNT),
            lambda: "" if self.live_run else "Reconstruct first.",
        )
        cancel_button = self.make_button(
            "Cancel",
            "Abandon this run, and remove its images.",
            self.cancel_run,
            self._get_idle_reason,
            enabled_while_busy=True,
        )
        self._keep_button = self.make_button(
            KEEP_TEXT,
            "Show this run beside the next ones, on the same iteration slider and in the same plot.",
            self.toggle_comparison,
            lambda: "" if self.kept_run else self.get_no_result_reason(),
        )
        export_button = self.make_export_button(
            {
                "Image…": self.export_image,
                "Image with every iteration…": self.export_image_with_iterations,
                "Metrics of each plane…": self.export_plane_metrics,
                "Calibration…": self.export_calibration,
                **self.cells.export_actions,
                "Animation…": self.export_iterations,
            }
        )
        self._focus_row = make_column(("Focus (mm)", self.hologram.focus_slider))
        self.set_layout(
            [
                ("Frames", self.make_open_row(self.frames_selector)),
                *self.hologram.main_rows,
                make_row(self.reconstruct_button, average_button),
                make_row(self._pause_button, step_button, extend_button, cancel_button),
                self._focus_row,
            ],
            [
                ("Also show", self.extra_view),
                make_row(self._keep_button, export_button),
                self.plane_table.section,
                Section("Solver", *self.solver_form.make_rows("layers", "method", "prior", "device")),
                self.hologram.section,
                self.cells.section,
                self.raw_frames.section,
            ],
        )

    @property
    def live_run(self) -> LiveRun | None:
        return self.views.run if self.views and isinstance(self.views.run, LiveRun) else None

    @property
    def result(self) -> Reconstruction | None:
        return self.views.metadata.reconstruction if self.views else None

    def has_result(self) -> bool:
        return self.result is not None

    def get_script(self) -> Script:
        return self._show_last_iteration().metadata.script + self.cells.script

    def update_controls(self) -> None:
        reason = KNOWN_INSTRUMENT_REASON if has_role(self.frames_selector.layer, FramesMetadata) else ""
        self.hologram.select_frames(self.frames_selector.layer)
        self.raw_frames.set_disabled_reason(reason)
        self.hologram.set_disabled_reason(reason or (RAW_FRAMES_REASON if self.raw_frames.has_reference else ""))
        self._focus_row.native.setVisible(self.hologram.focus_slider.isEnabled() and self.live_run is not None)
        super().update_controls()
        self._pause_button.text = "Pause" if self.runner.is_busy or self._get_idle_reason() else "Resume"
        self._keep_button.text = END_COMPARISON_TEXT if self.kept_run else KEEP_TEXT

    def on_layers_changed(self) -> None:
        if self.views and not self.views.is_displayed:
            self._detach_views()
            self.cells.sync_result(None)
        if self.kept_run and not self.viewer.layers:
            self.kept_run = None
        super().on_layers_changed()

    def release_resources(self) -> None:
        self._scrub_timer.stop()
        self.cells.plot_view.clear_plot()
        super().release_resources()

    def on_file_opened(self, file: OpenedFile, selector: LayerSelector) -> None:
        if selector is self.frames_selector and isinstance(file.content, Reconstruction):
            self._show_run(jobs.prepare_saved_run(file.content, file.title, file.path))
            return
        frames_layer = self.frames_selector.layer
        super().on_file_opened(file, selector)
        if selector is not self.frames_selector and frames_layer is not None:
            self.frames_selector.select_layer(frames_layer)

    # Actions

    def start_reconstruction(self, iteration_count: int | None = None) -> None:
        """Start a new run, and pause it after ``iteration_count`` iterations if that is given."""
        settings = self.solver_form.get_settings()
        layer = self.frames_selector.layer
        calibrate_layer(self.viewer, layer, self.hologram.form.get_settings().pitch_um)
        job = partial(
            jobs.prepare_run,
            LayerSource.from_layer(layer, self.viewer),
            self.raw_frames.get_input(settings.device),
            self.hologram.get_input(settings.device),
            settings,
            self.viewer.dims.point,
        )
        self.start_job(job, lambda prepared: self._show_run(prepared, iteration_count))

    def run_iterations(self, iteration_count: int | None) -> None:
        if self.live_run:
            self._start_solver_job(partial(self.live_run.run_iterations, iteration_count))
        else:
            self.start_reconstruction(iteration_count)

    def toggle_pause(self) -> None:
        if self.runner.is_busy:
            self.runner.stop_job()
        else:
            self.run_iterations(None)

    def cancel_run(self) -> None:
        if views := self._detach_views():
            views.remove_layers()
            if self.kept_run and self.kept_run.run is views.run:
                self.kept_run = None
        self.cells.sync_result(None)
        self.status.set_text("Cancelled.")

    def toggle_comparison(self) -> None:
        views = self.views
        if not self.kept_run:
            assert views
            self.kept_run = KeptRun(views.run, views.metadata)
            self._update_status(views)
            return
        self.kept_run = None
        if views and views.comparison:
            views.remove_auxiliary_panels()
            views.show_extra_view(self.extra_view.value)
            self._update_plot(views)
        if views:
            self._update_status(views)

    def switch_to_average(self) -> None:
        layer = find_layer(self.viewer, self._show_last_iteration().key)
        self.switch_to_widget("Average").image_selector.select_layer(layer)

    def export_image(self) -> None:
        self._show_last_iteration()
        assert self.result
        self.export_content(self.result, "reconstruction")

    def export_image_with_iterations(self) -> None:
        self.export_content(self._show_last_iteration().run.get_result_with_iterations(), "reconstruction")

    def export_plane_metrics(self) -> None:
        self.plane_table.fill_rows()
        self.export_table(self.plane_table.table, "planes", "Reconstruct first.")

    def export_calibration(self) -> None:
        if not (self.live_run and self.live_run.measurement.calibration):
            raise InputError("Only raw frames, or those of a simulated bench with imperfections, have a calibration.")
        self.export_content(self.live_run.measurement.calibration, "calibration")

    def export_iterations(self) -> None:
        assert self.views
        run = self.views.run
        plane = self.views.current_plane
        shape = (run.iteration_count + 1, *run.plane_shape)
        self.export_animation(LazyPlaneArray(shape, lambda iteration: run.get_main_image(iteration, plane)))

    # The life cycle of a run

    def _show_run(self, prepared: jobs.PreparedRun, iteration_count: int | None = None) -> None:
        run = prepared.run
        metadata = prepared.metadata
        context_keys = self.views.context_keys if self.views and prepared.is_continuation else []
        if previous_views := self._detach_views():
            previous_views.remove_auxiliary_panels()
            if previous_views.key != metadata.key:
                previous_views.release_iteration_axis()
        if not prepared.is_continuation:
            self.cells.sync_result(metadata)
        is_running = False
        if isinstance(run, LiveRun) and not run.is_finished:  # the solver runs while the panels are being added
            self._start_solver_job(partial(run.run_iterations, iteration_count))
            is_running = True
        if (frames := metadata.frames) and not prepared.is_continuation:
            context_keys = show_diagnostics(
                self.viewer, frames, metadata.transform, prepared.sample_frame, self._on_sideband_moved
            )
            self.hologram.show_estimates(frames.measurement)
            self.raw_frames.show_estimates(frames.measurement)
        views = ReconstructionViews(self.viewer, run, metadata, context_keys, self._make_comparison(prepared))
        views.add_layers()
        self.views = views
        if not (prepared.is_continuation and self.extra_view.value.has_image(run)):
            self.extra_view.value = ExtraView.NONE
        if not prepared.is_continuation or views.comparison or self.extra_view.value is not ExtraView.NONE:
            views.show_extra_view(self.extra_view.value)
        if not is_running:
            self._show_result()

    def _make_comparison(self, prepared: jobs.PreparedRun) -> Comparison | None:
        kept = self.kept_run
        metadata = prepared.metadata
        is_same_input = kept and kept.metadata.key == metadata.key and kept.metadata.frames is metadata.frames
        if is_same_input and prepared.is_continuation:  # another plane of the kept run itself
            kept = self.kept_run = KeptRun(prepared.run, metadata)
        return Comparison(kept, metadata.title) if kept and kept.can_compare(prepared.run, metadata) else None

    def _detach_views(self) -> ReconstructionViews | None:
        """Stop the current run and return its views, whose layers remain."""
        views = self.views
        self.views = None
        self.runner.stop_computation()
        self.plot_view.clear_plot()
        self.plane_table.set_metrics(None)
        self.status.set_text(HINT)
        return views

    def _start_solver_job(self, job: JobFunction[None]) -> None:
        self.runner.start_job(
            job,
            on_done=lambda _: self._show_result(),
            on_preview=lambda _: self._show_new_iterations(),
            on_stopped=self._finalize_paused_run,
            on_failed=self._invalidate_result,
        )

    def _show_new_iterations(self) -> None:
        if self.views:
            self.views.sync_iterations()

    def _finalize_paused_run(self) -> None:
        if self.live_run:
            self._start_solver_job(self.live_run.finalize_result)

    def _invalidate_result(self) -> None:
        """After a failure the display is ahead of the last result, so nothing is exported until the run resumes."""
        if self.views:
            self.views.update_metadata(reconstruction=None)
            self.plane_table.set_metrics(None)

    def _show_result(self) -> None:
        if not (views := self.views):
            return
        views.sync_iterations()
        views.update_contrast()
        views.update_extra_contrast()
        self._update_plot(views)
        self.plane_table.set_metrics(views.run.metrics)
        self._update_status(views)
        if not (run := self.live_run):
            return
        assert views.metadata.frames and run.solved_result
        script = views.metadata.frames.build_script() + run.build_script()
        views.update_metadata(reconstruction=run.result, settings=run.settings, script=script)
        self.cells.sync_result(views.metadata)
        if run.solver.done and run.settings.layers is None and not run.solved_result.converged.all():
            show_warning(run.solved_result.summary())
            if run.measurement.calibration:
                self.extra_view.value = ExtraView.PREDICTED_FRAME

    def _show_last_iteration(self) -> ReconstructionViews:
        """Move the slider to the result, so that the display matches what is exported, and return the views."""
        assert self.views
        self.views.show_last_iteration()
        return self.views

    def _update_status(self, views: ReconstructionViews) -> None:
        self._described_position = views.current_iteration, views.current_plane
        lines = [views.run.summary, views.describe_position()]
        if self.kept_run and self.kept_run.run is views.run:
            lines.append("Kept. Reconstruct with other settings or other frames to compare.")
        elif self.kept_run and not views.comparison:
            lines.append("The kept run is not shown, because its shape or its kind of specimen differs.")
        self.status.set_text("\n".join(lines))
        self.plane_table.highlight_plane(views.current_plane)

    def _update_plot(self, views: ReconstructionViews) -> None:
        self._plotted_plane = views.current_plane
        make_plot = partial(views.comparison.make_plot, views.run) if views.comparison else views.run.make_plot
        self.plot_view.show_plot(partial(make_plot, self._plotted_plane))
        self.plot_view.move_cursor(views.current_iteration)

    # Events

    def _on_slider_moved(self) -> None:
        if not (views := self.views):
            return
        self.plot_view.move_cursor(views.current_iteration if views.slider_maximum else None)
        views.update_extra_contrast()
        run = self.live_run
        plane = views.current_plane
        if run:
            run.current_iteration = views.current_iteration
        if run and run.single_plane is None:
            run.current_plane = plane
        if run and run.hologram and run.single_plane not in (None, plane):
            self._scrub_timer.start()
        if self.runner.is_busy:
            return
        if self.result and self._described_position != (views.current_iteration, plane):
            self._update_status(views)
        if plane == self._plotted_plane:
            return
        if not run or run.single_plane in (None, plane):
            self._update_plot(views)
        elif not run.hologram:
            self._solve_current_plane()

    def _solve_current_plane(self) -> None:
        """Replace a run of a single plane by one of the plane in view, as soon as no job is running."""
        views, run = self.views, self.live_run
        if not (views and run and views.metadata.frames) or run.single_plane in (None, views.current_plane):
            return
        if self.runner.is_busy:
            self._scrub_timer.start()
        else:
            job = partial(jobs.prepare_plane_run, views.metadata.frames, run.settings, views.current_plane)
            self.start_job(job, self._show_run)

    def _on_layer_inserted(self, event: Event) -> None:
        layer = event.value
        if self.views:
            remove_iteration_axis(layer, self.views.metadata.transform)
        if self.views and is_user_layer(layer) and layer.ndim >= -self.views.iteration_axis and not self.runner.is_busy:
            self.views.release_iteration_axis()

    def _on_sideband_moved(self, carrier: tuple[float, float], radius: float) -> None:
        self.hologram.form.set_value("carrier", carrier)
        self.hologram.form.set_value("pupil", radius)
        self.reconstruct_button.native.click()

    def _show_nearest_iteration(self, position: float) -> None:
        if self.views:
            self.views.show_iteration(min(max(round(position), 0), self.views.slider_maximum))

    def _request_focus_preview(self, distance_mm: float) -> None:
        run = self.live_run
        if run and self.views and (frames := self.views.metadata.frames) and not self.runner.is_busy:
            self.hologram.form.set_value("distance_mm", distance_mm)
            job = partial(jobs.preview_focus, frames, distance_mm, run.settings, self.views.current_plane)
            self._focus_runner.request_job(job, self._show_run)

    def _apply_extra_view(self) -> None:
        view = self.extra_view.value
        run = self.live_run
        if not self.views or view is self.views.extra_view:
            return
        if reason := view.get_unavailable_reason(self.views.run):
            self.extra_view.value = self.views.extra_view
            self.status.set_text(reason)
        elif view is ExtraView.UNCERTAINTY and run and not run.settings.uncertainty:
            on_end = self._on_uncertainty_job_ended
            self.runner.start_job(run.estimate_uncertainty, lambda _: on_end(), on_stopped=on_end, on_failed=on_end)
        else:
            self.views.show_extra_view(view)

    def _on_uncertainty_job_ended(self) -> None:
        if not (self.live_run and self.views):
            return
        if self.live_run.settings.uncertainty:
            self._show_result()
            self._apply_extra_view()
        else:
            self.extra_view.value = self.views.extra_view
            self.status.set_text(STOPPED_MESSAGE)

    # Reasons for disabling buttons

    def _get_no_frames_reason(self) -> str:
        return "Open a hologram or frames, or simulate some." if self.frames_selector.layer is None else ""

    def _get_no_stack_reason(self) -> str:
        if self.result and self.result.image.ndim == 2:
            return "Averaging needs a stack."
        return self.get_no_result_reason()

    def _get_idle_reason(self) -> str:
        return "" if self.live_run and not self.live_run.is_finished else "No reconstruction is in progress."


def _can_be_frames(layer: Layer) -> bool:
    return is_input_image(layer) or has_role(layer, FramesMetadata)
