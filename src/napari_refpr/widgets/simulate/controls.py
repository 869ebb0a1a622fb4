"""The controls that describe an instrument."""

from typing import Any

from magicgui.widgets import CheckBox

from ...schema.bench import BENCH_PRESETS, Bench
from ...schema.detector import DETECTOR_PRESETS, Detector
from ...schema.geometry import Geometry
from ...schema.hologram import HolographicMicroscope
from ...schema.simulation import SimulationSettings
from ..common.controls.form import SettingsForm
from ..common.controls.layout import MessageLabel, Row, Section, make_dropdown

HOLOGRAM_REASON = "A hologram's reference is a featureless wave, and its camera is near the focus."


class InstrumentControls:
    def __init__(self) -> None:
        self.simulation_form = SettingsForm(SimulationSettings)
        self.detector_form = SettingsForm(Detector)
        self.bench_form = SettingsForm(Bench)
        self.geometry_form = SettingsForm(Geometry)
        self.microscope_form = SettingsForm(HolographicMicroscope)
        self.hologram_kind = make_dropdown(
            [("reference mask", None), ("off-axis hologram", "off-axis"), ("in-line hologram", "in-line")],
            "The far field of specimen and mask, or a conventional holographic microscope.",
        )
        self.detector_preset = make_dropdown(
            [(name, name) for name in DETECTOR_PRESETS], "Fills in the parameters of a camera type."
        )
        self.bench_preset = make_dropdown(
            [(name, name) for name in BENCH_PRESETS], "Fills in the imperfections of a carefully built system."
        )
        self.use_geometry = CheckBox(text="", tooltip="Simulate with this geometry, instead of the oversampling.")
        self.sampling_label = MessageLabel()
        self.detector_preset.changed.connect(lambda name: self.detector_form.set_values(DETECTOR_PRESETS[name]))
        self.bench_preset.changed.connect(lambda name: self.bench_form.set_values(BENCH_PRESETS[name]))

    @property
    def is_hologram(self) -> bool:
        return self.hologram_kind.value is not None

    @property
    def change_signals(self) -> list[Any]:
        forms = self.simulation_form, self.detector_form, self.bench_form, self.geometry_form, self.microscope_form
        return [*(form.changed for form in forms), self.hologram_kind.changed, self.use_geometry.changed]

    def make_sections(self, resize_row: Row, exposures_row: Row) -> list[Row]:
        form = self.simulation_form
        self._bench_section = Section(
            "System imperfections", ("Preset", self.bench_preset), *self.bench_form.make_rows()
        )
        self._geometry_section = Section(
            "Geometry",
            *form.make_rows("oversampling"),
            *self.geometry_form.make_rows(),
            self.sampling_label,
            ("Use these", self.use_geometry),
        )
        self._microscope_section = Section(
            "Holographic microscope", *self.microscope_form.make_rows(excluded=("kind",))
        )
        specimen_rows = form.make_rows("specimen", "max_phase", "value_range", "pixel_size_um", "copies")
        return [
            Section("Specimen", *specimen_rows, resize_row),
            Section("Camera", ("Preset", self.detector_preset), *self.detector_form.make_rows(), exposures_row),
            self._bench_section,
            self._geometry_section,
            self._microscope_section,
            Section("Noise and device", *form.make_rows("seed", "amplitude_noise", "noise_level", "device")),
        ]

    def update_controls(self) -> None:
        form = self.simulation_form
        units = form.get_value("units")
        units_reason = "It follows from the input units."
        form.set_disabled_reason(units_reason if units == "radians" else "", "specimen")
        form.set_disabled_reason(units_reason if units == "transmittance" else "", "value_range")
        phase_reason = "" if form.get_value("specimen") == "phase" else "Only for a phase specimen."
        form.set_disabled_reason(units_reason if units == "radians" else phase_reason, "max_phase")
        has_amplitude_noise = form.get_value("amplitude_noise") != "none"
        form.set_disabled_reason("" if has_amplitude_noise else "Only with a noise model.", "noise_level")
        has_geometry = self.use_geometry.value or self.is_hologram
        form.set_disabled_reason("It follows from the geometry." if has_geometry else "", "oversampling")
        is_off_axis = self.hologram_kind.value == "off-axis"
        self.microscope_form.set_disabled_reason("" if is_off_axis else "Only off-axis.", "pupil")
        for section in (self._bench_section, self._geometry_section):
            section.set_disabled_reason(HOLOGRAM_REASON if self.is_hologram else "")
        self._microscope_section.set_disabled_reason("" if self.is_hologram else "Choose a hologram as the instrument.")

    def get_settings(self, **overrides: Any) -> SimulationSettings:
        components: dict[str, Any] = {"detector": self.detector_form.get_settings()}
        if self.is_hologram:
            components["hologram"] = self.microscope_form.get_settings(kind=self.hologram_kind.value)
        else:
            components["bench"] = self.bench_form.get_settings()
            components["geometry"] = self.geometry_form.get_settings() if self.use_geometry.value else None
        return self.simulation_form.get_settings(**components | overrides)

    def set_settings(self, settings: SimulationSettings) -> None:
        self.hologram_kind.value = settings.hologram and settings.hologram.kind
        self.use_geometry.value = settings.geometry is not None
        self.simulation_form.set_values(dict(settings))
        self.detector_form.set_values(dict(settings.detector))
        self.bench_form.set_values(dict(settings.bench))
        self.geometry_form.set_values(dict(settings.geometry or {}))
        self.microscope_form.set_values(dict(settings.hologram or {}))
