"""The controls and actions of the Reference widget."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from magicgui.types import FileDialogMode
from magicgui.widgets import CheckBox, FileEdit
from napari import Viewer
from napari.layers import Labels

from ...io.reference_images import export_reference, load_reference
from ...runtime.errors import InputError
from ...runtime.messages import format_shape
from ...schema.reference import Reference
from ...schema.reference_settings import SEPARATED_KINDS, LearningSettings, ReferenceSettings
from ...schema.simulation import SimulationSettings
from ...schema.solver import SolverSettings
from ..common.base_widget import STOPPED_MESSAGE, BaseWidget
from ..common.choosers import (
    DEFAULT_REFERENCE_NAME,
    RESIZE_TOOLTIP,
    ReferenceChoice,
    TargetChooser,
    compute_reference_checksum,
    is_reference_layer,
)
from ..common.controls.form import SettingsForm
from ..common.controls.layout import Section, make_row
from ..common.controls.step_slider import StepSlider
from ..common.controls.table import Checklist, ResultTable
from ..common.export.dialogs import ALL_FILES, IMAGE_FILES, FileType
from ..common.jobs.task import make_single_step_job
from ..common.layers.display import find_layer
from ..common.layers.files import get_file_title
from ..common.layers.metadata import Caption, LayerKey, ReferenceMetadata
from ..common.layers.source import LayerSource
from ..common.scripts import Script, format_title
from . import jobs, views

if TYPE_CHECKING:
    from ...planning.comparison import Comparison

HINT = "A reference is a known pattern whose wave adds to the specimen's. Make one, or learn one for your images."
STOPPED_LEARNING_COMMENT = "# Learning was stopped early, which no script repeats: export the reference itself."
DEFAULT_COMPARISON_ITERATIONS = 10
DEFAULT_COMPARISON_PHOTONS = 1e4
PATTERN_FILES = FileType("Image", (".png", ".bmp", ".tif"))


class ReferenceWidget(BaseWidget):
    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer, HINT)
        self.result: ReferenceMetadata | None = None
        self.learning_job: jobs.LearningJob | None = None
        self.target = TargetChooser(self, "The images that the reference is for.")
        self.target.current_plane_only.value = False
        self.construction_form = SettingsForm(ReferenceSettings)
        self.learning_form = SettingsForm(LearningSettings)
        self.simulation_form = SettingsForm(SimulationSettings)
        self.solver_form = SettingsForm(SolverSettings, {"layers": "until convergence"})
        self.directory_edit = FileEdit(
            mode=FileDialogMode.EXISTING_DIRECTORY,
            tooltip="Learn from every image in this directory, instead of the open image.",
        )
        self.support_selector = self.make_layer_selector(
            lambda layer: isinstance(layer, Labels), "Painted where the reference may be open.", "anywhere"
        )
        self.candidate_list = Checklist("The references to score.", check_new_items=True)
        self.resize_checkbox = CheckBox(text="", tooltip=RESIZE_TOOLTIP)
        self.table = ResultTable()
        self.checkpoint_slider = StepSlider("The reference at each checkpoint of the training.")
        self._build_layout()
        self.solver_form.set_value("layers", DEFAULT_COMPARISON_ITERATIONS)
        self.simulation_form.set_value("photons", DEFAULT_COMPARISON_PHOTONS)
        for signal in (self.construction_form.changed, self.learning_form.changed, self.directory_edit.changed):
            signal.connect(lambda: self.update_controls())

    def _build_layout(self) -> None:
        make_button = self.make_button(
            "Make",
            "A reference of the image's size, without training.",
            self.start_construction,
            self.target.get_no_image_reason,
        )
        learn_button = self.make_button(
            "Learn",
            "Train one on these images. Stop keeps the best so far.",
            self.start_learning,
            lambda: "" if self._get_directory() else self.target.get_no_image_reason(),
        )
        load_button = self.make_button(
            "Load…",
            "A saved reference, or an image.",
            lambda: self.prompt_input(self.start_loading, IMAGE_FILES, ALL_FILES),
        )
        compare_button = self.make_button(
            "Compare",
            "Score the checked references on this image.",
            self.start_comparison,
            self.target.get_no_image_reason,
        )
        simulate_button = self.make_button(
            "Simulate ›", "Use this reference.", self.switch_to_simulate, self.get_no_result_reason
        )
        export_button = self.make_export_button(
            {
                "Reference…": lambda: self.export_content(self._show_final_result().reference, "reference"),
                "8-bit image…": partial(self.export_pattern, bits=8),
                "1-bit mask…": partial(self.export_pattern, bits=1),
                "Animation of learning…": self.export_checkpoints,
                "Comparison…": lambda: self.export_table(self.table, "comparison", "Compare some references first."),
            }
        )
        constraint_rows = self.learning_form.make_rows(
            "feature", "levels", "value_range", "sparsity", "block", "block_position"
        )
        comparison_rows = [
            *self.solver_form.make_rows("layers"),
            *self.simulation_form.make_rows("photons", "units"),
            ("Resize to fit", self.resize_checkbox),
        ]
        self.set_layout(
            [
                *self.target.rows,
                *self.construction_form.make_rows("kind", "placement"),
                make_row(make_button, learn_button, load_button),
            ],
            [
                self.checkpoint_slider.row,
                self.table.control,
                make_row(export_button, simulate_button),
                Section("Making", *self.construction_form.make_rows()),
                Section(
                    "Learning",
                    ("Directory", self.directory_edit),
                    *self.learning_form.make_rows(excluded=("placement",)),
                ),
                Section("Constraints", *constraint_rows, ("Support", self.support_selector.control)),
                Section("Comparing", self.candidate_list, *comparison_rows, compare_button),
            ],
        )

    def on_layers_changed(self) -> None:
        names = [layer.name for layer in self.viewer.layers if is_reference_layer(layer)]
        self.candidate_list.set_names([DEFAULT_REFERENCE_NAME, *names])
        super().on_layers_changed()

    def update_controls(self) -> None:
        super().update_controls()
        reason = (
            ""
            if self.construction_form.get_value("kind") in SEPARATED_KINDS
            else "Only for a pinhole, a slit or a block."
        )
        self.construction_form.set_disabled_reason(reason, "width", "gap")
        form = self.learning_form
        is_phase = form.get_value("specimen") == "phase"
        form.set_disabled_reason("" if is_phase else "Only for a phase specimen.", "max_phase")
        form.set_disabled_reason("" if form.get_value("block") else "Only with a block.", "block_position")

    def has_result(self) -> bool:
        return self.result is not None

    def get_script(self) -> Script:
        return self._show_final_result().script

    def start_construction(self) -> None:
        source = self.target.calibrate_source()
        settings = self.construction_form.get_settings()
        title = format_title(settings, "reference") if settings.get_non_default_values() else "default reference"
        job = partial(jobs.construct_reference, source, settings)
        self.start_job(job, lambda outputs: self._show_reference(*outputs, title, source))

    def start_loading(self, path: Path) -> None:
        source = self._calibrate_optional_source()
        script = Script.from_line(f"reference = rp.load_reference({str(path)!r})")
        job = make_single_step_job("Opening", lambda: load_reference(path))
        self.start_job(
            job, lambda reference: self._show_reference(reference, script, get_file_title(path), source, path)
        )

    def start_learning(self) -> None:
        source = self._calibrate_optional_source()
        images = self._get_directory() or source
        assert images
        support = None
        if (labels := self.support_selector.layer) is not None:
            shapes = self.target.region_selector.layer
            support = LayerSource.from_layer(labels, self.viewer, current_plane_only=True, shapes=shapes)
        settings = self.learning_form.get_settings(placement=self.construction_form.get_value("placement"))
        job = jobs.LearningJob(images, support, settings)
        self.learning_job = job

        def show_preview(_: object) -> None:
            assert job.trainer
            views.show_checkpoint(self.viewer, job.checkpoints[-1], source)
            self.plot_view.show_plot(job.trainer.make_plot)

        def remove_preview() -> None:
            views.remove_checkpoint(self.viewer)
            self.plot_view.clear_plot()

        self.checkpoint_slider.clear_steps()
        self.runner.start_job(
            job,
            on_done=lambda _: self._show_learned_reference(job, source, is_stopped=False),
            on_preview=show_preview,
            on_stopped=lambda: self._show_learned_reference(job, source, is_stopped=True),
            on_failed=remove_preview,
        )

    def start_comparison(self) -> None:
        layers = {layer.name: layer for layer in self.viewer.layers if is_reference_layer(layer)}
        choices = [
            ReferenceChoice.from_layer(layers.get(name), self.viewer, self.resize_checkbox.value)
            for name in self.candidate_list.get_checked_names()
        ]
        simulation_settings = self.simulation_form.get_settings(seed=0)
        solver_settings = self.solver_form.get_settings()
        job = partial(jobs.compare_choices, self.target.get_source(), choices, simulation_settings, solver_settings)
        self.start_job(job, self._show_comparison)

    def switch_to_simulate(self) -> None:
        layer = find_layer(self.viewer, self._show_final_result().key)
        widget = self.switch_to_widget("Simulate")
        if layer is not None:
            widget.reference.selector.select_layer(layer)

    def export_pattern(self, bits: int) -> None:
        write_file = partial(export_reference, self._show_final_result().reference, bits=bits, overwrite=True)
        self.start_export(write_file, "reference.png", PATTERN_FILES)

    def export_checkpoints(self) -> None:
        if not (self.learning_job and self.learning_job.checkpoints):
            raise InputError("Learn a reference first.")
        self.export_animation(np.array(self.learning_job.checkpoints))

    def _show_final_result(self) -> ReferenceMetadata:
        """Move the slider to the result, so that the display matches what is exported, and return the result."""
        assert self.result
        self.checkpoint_slider.move_to_end()
        return self.result

    def _get_directory(self) -> Path | None:
        text = self.directory_edit.line_edit.value.strip()
        return Path(text) if text else None

    def _calibrate_optional_source(self) -> LayerSource | None:
        return self.target.calibrate_source() if self.target.has_image else None

    def _show_learned_reference(self, job: jobs.LearningJob, source: LayerSource | None, is_stopped: bool) -> None:
        trainer = job.trainer
        if not (trainer and job.checkpoints):
            self.status.set_text(STOPPED_MESSAGE)
            return
        script = Script.from_line(STOPPED_LEARNING_COMMENT) + job.script if is_stopped else job.script
        title = format_title(job.settings, f"learned on {job.images.name}")
        self._show_reference(trainer.get_best_reference(), script, title, source)
        steps = trainer.curves["step"][: len(job.checkpoints)]

        def show_checkpoint(index: int) -> None:
            if index < len(steps):
                views.show_checkpoint(self.viewer, job.checkpoints[index], source)
                self.plot_view.move_cursor(steps[index])
            else:
                views.remove_checkpoint(self.viewer)
                self.plot_view.move_cursor(None)

        step_names = [*(f"Step {step:g}" for step in steps), f"Kept: step {trainer.best_step}"]
        self.checkpoint_slider.set_steps(step_names, show_checkpoint)
        self.plot_view.show_plot(trainer.make_plot)
        prefix = "Stopped, and kept the best so far: " if is_stopped else ""
        self.status.set_text(prefix + trainer.format_summary())

    def _show_reference(
        self, reference: Reference, script: Script, title: str, source: LayerSource | None, path: Path | None = None
    ) -> None:
        key = LayerKey("reference", (compute_reference_checksum(reference), reference.pixel_size_um))
        self.result = ReferenceMetadata(
            reference=reference, script=script, key=key, title=title, caption=Caption("Reference"), path=path
        )
        self.checkpoint_slider.clear_steps()
        views.show_reference(self.viewer, self.result, source)
        message = f"A reference for {format_shape(reference.target_shape)} px"
        if reference.pixel_size_um:
            sides_um = np.multiply(reference.pixel_size_um, reference.image.shape)
            message += f", {format_shape(tuple(f'{side:.4g}' for side in sides_um))} µm"
        self.status.set_text(f"{message}.")

    def _show_comparison(self, comparison: Comparison) -> None:
        self.table.set_rows(comparison.HEADER, comparison.rows())
        self.plot_view.show_plot(comparison.plot)
        self.plot_view.move_cursor(None)
        self.status.set_text(comparison.summary())
