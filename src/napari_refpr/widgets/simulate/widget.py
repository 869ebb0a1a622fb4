"""The controls and actions of the Simulate widget."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from magicgui.widgets import CheckBox
from napari import Viewer

from ...io.saving import load_settings, save_settings
from ...reporting.planning import describe_units
from ...runtime.errors import InputError
from ...runtime.messages import format_count, format_shape
from ...schema.simulation import DoseSettings, SimulationSettings
from ..common.base_widget import BaseWidget
from ..common.choosers import ReferenceChooser, TargetChooser
from ..common.controls.form import SettingsForm
from ..common.controls.layout import MessageLabel, Section, make_row
from ..common.controls.step_slider import StepSlider
from ..common.controls.table import ResultTable
from ..common.export.dialogs import FileType
from ..common.jobs.runner import DebouncedRunner
from ..common.layers.display import find_layer
from ..common.scripts import Script
from . import jobs, views
from .controls import HOLOGRAM_REASON, InstrumentControls

if TYPE_CHECKING:
    from ...planning.dose import DosePlan
    from ...planning.tolerances import Tolerances

HINT = "Simulates the camera frames of a coherent instrument. The image is used as the specimen's transmittance."
ANALYSIS_SECTION_TITLE = "Dose and tolerance analysis"
SETTINGS_FILES = FileType("Settings", (".json",))
SETTINGS_OR_RESULT_FILES = FileType("Settings or results", (".json", ".tif"))


class SimulateWidget(BaseWidget):
    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer, HINT)
        self.result: jobs.SimulationResult | None = None
        self._dose_plan: DosePlan | None = None
        self._script: Script | None = None
        """Of the latest simulation, dose sweep or tolerance analysis."""
        self._forecast = jobs.Forecast()
        self._forecast_runner = DebouncedRunner(self)
        self.target = TargetChooser(self, "The specimen.")
        self.reference = ReferenceChooser(self)
        self.instrument = InstrumentControls()
        self.dose_form = SettingsForm(DoseSettings)
        self.all_references_checkbox = CheckBox(
            text="", tooltip="Sweep the default and every open reference, not only the selected one."
        )
        self.saturation_label = MessageLabel()
        self.table = ResultTable()
        self.dose_slider = StepSlider("The result at each dose.")
        self._build_layout()
        self.dose_form.set_value("adjacent", True)
        for signal in (
            *self.instrument.change_signals,
            self.target.image_selector.changed,
            self.target.region_selector.changed,
            self.target.current_plane_only.changed,
            self.reference.selector.changed,
        ):
            signal.connect(lambda: self._on_settings_changed())
        self.plot_view.position_clicked.connect(self._select_nearest_dose)
        self._on_settings_changed()

    def _build_layout(self) -> None:
        get_no_image_reason = self.target.get_no_image_reason
        simulate_button = self.make_button(
            "Simulate", "Expose the specimen.", self.start_simulation, get_no_image_reason
        )
        reconstruct_button = self.make_button(
            "Reconstruct ›",
            "Reconstruct from frames with these settings.",
            self.switch_to_reconstruct,
            get_no_image_reason,
        )
        exposures_button = self.make_button(
            "Use suggested exposures",
            "A series that keeps the brightest pixels from saturating.",
            lambda: self.instrument.detector_form.set_value("exposures", self._forecast.suggested_exposures),
            self._get_no_exposures_reason,
        )
        diagram_button = self.make_button(
            "Set-up", "A diagram of the two-arm bench.", lambda: views.show_bench_diagram(self)
        )
        sweep_button = self.make_button(
            "Sweep doses", "Reconstruct the plane in view at each dose.", self.start_dose_sweep, get_no_image_reason
        )
        tolerances_button = self.make_button(
            "Tolerances",
            "The magnitude of each imperfection that costs 1 dB and 3 dB. It takes about a minute.",
            self.start_tolerance_analysis,
            lambda: HOLOGRAM_REASON if self.instrument.is_hologram else get_no_image_reason(),
        )
        export_button = self.make_export_button(
            {
                "Frames…": self.export_frames,
                "Table…": lambda: self.export_table(self.table, "table", "Click Sweep doses or Tolerances first."),
                "Dose stack…": self.export_dose_stack,
            }
        )
        settings_button = self.make_menu_button(
            "Settings",
            "Save these settings, or load those of a saved result.",
            {
                "Save…": self.export_settings,
                "Load…": lambda: self.prompt_input(self.import_settings, SETTINGS_OR_RESULT_FILES),
            },
        )
        self.set_layout(
            [
                *self.target.rows,
                *self.instrument.simulation_form.make_rows("units"),
                ("Instrument", make_row(self.instrument.hologram_kind, diagram_button)),
                self.reference.row,
                *self.instrument.simulation_form.make_rows("photons"),
                make_row(simulate_button, reconstruct_button),
            ],
            [
                self.dose_slider.row,
                self.table.control,
                self.saturation_label,
                make_row(export_button, settings_button),
                Section(
                    ANALYSIS_SECTION_TITLE,
                    *self.dose_form.make_rows(),
                    ("All references", self.all_references_checkbox),
                    make_row(sweep_button, tolerances_button),
                ),
                *self.instrument.make_sections(self.reference.resize_row, exposures_button),
            ],
        )

    def update_controls(self) -> None:
        self.instrument.update_controls()
        self.reference.selector.set_disabled_reason(HOLOGRAM_REASON if self.instrument.is_hologram else "")
        self.reference.update_controls()
        super().update_controls()

    def has_result(self) -> bool:
        return self._script is not None

    def get_script(self) -> Script:
        assert self._script
        return self._script

    def start_simulation(self) -> None:
        self.start_job(partial(jobs.simulate_frames, self._make_request()), self._show_simulation)

    def switch_to_reconstruct(self) -> None:
        """Simulate first, unless frames with the current settings are displayed."""
        request = self._make_request()
        result = self.result
        if result and result.request.key == request.key and find_layer(self.viewer, result.frames.key) is not None:
            self._reconstruct_frames(result)
            return

        def on_done(result: jobs.SimulationResult) -> None:
            self._show_simulation(result)
            self._reconstruct_frames(result)

        self.start_job(partial(jobs.simulate_frames, request), on_done)

    def start_dose_sweep(self) -> None:
        request = self._make_request(force_current_plane=True, photons=1)
        choices = self.reference.list_choices() if self.all_references_checkbox.value else [request.reference]
        self.start_job(
            partial(jobs.sweep_doses, request, choices, self.dose_form.get_settings()), self._show_dose_sweep
        )

    def start_tolerance_analysis(self) -> None:
        from ...planning.tolerances import DEFAULT_PHOTONS

        photons = self.instrument.simulation_form.get_value("photons") or DEFAULT_PHOTONS
        request = self._make_request(force_current_plane=True, photons=photons)
        self.start_job(partial(jobs.analyze_tolerances, request), lambda outputs: self._show_tolerances(*outputs))

    def export_frames(self) -> None:
        if not self.result:
            raise InputError("Simulate first.")
        self.export_content(self.result.frames.measurement, "frames")

    def export_dose_stack(self) -> None:
        if not self._dose_plan:
            raise InputError(f"Sweep the doses first, under {ANALYSIS_SECTION_TITLE}.")
        self.export_content(self._dose_plan.to_image_stack(), "doses")

    def export_settings(self) -> None:
        sections = {"simulation": self.instrument.get_settings().model_dump(mode="json")}
        self.start_export(partial(save_settings, sections, overwrite=True), "settings.json", SETTINGS_FILES)

    def import_settings(self, path: Path) -> None:
        sections = load_settings(path)
        if "simulation" not in sections:
            raise InputError(f"{path.name} contains no simulation settings.")
        self.instrument.set_settings(SimulationSettings(**sections["simulation"]))
        self.status.set_text(f"Loaded the settings of {path.name}.")

    def _make_request(self, force_current_plane: bool = False, **overrides: float) -> jobs.SimulationRequest:
        settings = self.instrument.get_settings(**overrides)
        source = self.target.calibrate_source(force_current_plane, settings.pixel_size_um)
        return jobs.SimulationRequest(source, self.reference.get_choice(), settings)

    def _get_no_exposures_reason(self) -> str:
        return (
            "" if self._forecast.suggested_exposures else "Set the photons per pixel, and a camera that can saturate."
        )

    def _reconstruct_frames(self, result: jobs.SimulationResult) -> None:
        widget = self.switch_to_widget("Reconstruct")
        widget.frames_selector.select_layer(find_layer(self.viewer, result.frames.key))
        widget.reconstruct_button.native.click()

    def _reset_outputs(self, script: Script) -> None:
        self._script = script
        self._dose_plan = None
        self.dose_slider.clear_steps()
        self.table.clear_rows()
        self.plot_view.clear_plot()

    def _show_simulation(self, result: jobs.SimulationResult) -> None:
        self._reset_outputs(result.frames.build_script())
        self.result = result
        views.show_simulation(self.viewer, result)
        measurement = result.frames.measurement
        assert result.frames.simulation
        messages = [
            f"{format_count(measurement.plane_count, 'camera frame')} of {format_shape(measurement.frame_shape)} px.",
            describe_units(result.request.settings, result.frames.simulation.value_map),
            measurement.calibration.summary() if measurement.calibration else "The instrument is ideal.",
        ]
        self.status.set_text(" ".join(messages))

    def _show_dose_sweep(self, result: jobs.DoseSweepResult) -> None:
        self._reset_outputs(result.script)
        plan = result.plan
        self._dose_plan = plan
        indices = list(np.ndindex(plan.psnr_db.shape))

        def show_step(step: int) -> None:
            views.show_dose_image(self.viewer, result, indices[step])
            self.plot_view.move_cursor(plan.doses[indices[step][1]])

        suffixes = [f"\n{name}" if len(plan.names) > 1 else "" for name in plan.names]
        step_names = [f"{plan.doses[dose]:,g} photons{suffixes[reference]}" for reference, dose in indices]
        sufficient_doses = np.flatnonzero(plan.psnr_db[0] >= plan.target_psnr_db)
        initial_step = int(sufficient_doses[0]) if len(sufficient_doses) else len(plan.doses) - 1
        self.dose_slider.set_steps(step_names, show_step, initial_step)
        self.table.set_rows(plan.HEADER, plan.rows())
        self.plot_view.show_plot(plan.plot)
        self.status.set_text(plan.summary())

    def _show_tolerances(self, tolerances: Tolerances, script: Script) -> None:
        self._reset_outputs(script)
        self.table.set_rows(tolerances.HEADER, tolerances.rows())
        self.status.set_text(tolerances.summary())

    def _select_nearest_dose(self, dose: float) -> None:
        if self._dose_plan:
            doses = self._dose_plan.doses
            slider = self.dose_slider.slider
            reference_index = slider.value // len(doses)
            slider.value = reference_index * len(doses) + int(abs(np.log(doses / dose)).argmin())

    def _on_settings_changed(self) -> None:
        """Update the saturation and sampling messages as the user types."""
        self.update_controls()
        if not self.target.has_image:
            return
        try:
            source = self.target.get_source()
            request = jobs.SimulationRequest(source, self.reference.get_choice(), self.instrument.get_settings())
            job = partial(jobs.compute_forecast, request, self.instrument.geometry_form.get_settings())
            self._forecast_runner.request_job(job, self._show_forecast)
        except InputError as error:
            self._show_forecast(jobs.Forecast(sampling_message=str(error)))

    def _show_forecast(self, forecast: jobs.Forecast) -> None:
        self._forecast = forecast
        self.saturation_label.set_text(forecast.saturation_message)
        self.instrument.sampling_label.set_text(forecast.sampling_message)
        self.update_controls()
