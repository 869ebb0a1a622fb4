"""The controls for holograms and for raw frames."""

from functools import partial

from napari.layers import Labels, Layer
from qtpy.QtCore import Qt
from superqt import QLabeledDoubleSlider
from superqt.utils import signals_blocked

from ...reporting.instrument import choose_focus_plot_unit, make_focus_plot
from ...schema.calibration import CalibrationSettings
from ...schema.hologram import HologramSettings
from ...schema.measurement import Measurement
from ...schema.optics import Hologram
from ...schema.settings import DeviceName
from ..common.base_widget import BaseWidget
from ..common.choosers import can_be_reference
from ..common.controls.form import SettingsForm
from ..common.controls.layout import MessageLabel, Section
from ..common.controls.plot_view import PlotView
from ..common.layers.metadata import CalibrationMetadata, has_role, is_input_image
from ..common.layers.source import LayerSource
from .inputs import HologramInput, RawFramesInput

FOCUS_RANGE_FRACTION = 0.25
"""The focus slider extends this fraction of the propagation distance in both directions."""
FRESNEL_FOCUS_RANGE_FRACTION = 0.1
MIN_FOCUS_RANGE_DEPTHS = 100
"""In depths of field, pitch² / wavelength. It does not apply to Fresnel holograms."""
OFF_AXIS_SETTINGS = "carrier", "pupil", "numerical_aperture", "background_fit", "phase_sign"
OFF_AXIS_REASON = "Only for off-axis holograms."
PER_HOLOGRAM_SETTINGS = "distance_mm", "carrier", "pupil", "phase_sign", "focus_region"


class HologramSection:
    def __init__(self, widget: BaseWidget) -> None:
        self._viewer = widget.viewer
        self.form = SettingsForm(HologramSettings, {"wavelength_nm": "unknown", "source_mm": "none"})
        self.background_selector = widget.make_layer_selector(
            is_input_image, "Frames without the specimen. They are optional, but improve the result.", "none"
        )
        self.dark_selector = widget.make_layer_selector(is_input_image, "Frames with the illumination off.", "none")
        self.mask_selector = widget.make_layer_selector(
            lambda layer: isinstance(layer, Labels),
            "Painted where there is no specimen, for the background fit.",
            "none",
        )
        self.focus_plot = PlotView(widget.viewer)
        self.focus_plot.setToolTip("The cost that the autofocus minimized. Click to refocus.")
        self.focus_plot.position_clicked.connect(self._on_focus_plot_clicked)
        self._plot_unit_mm = 1.0
        self._frames_id: object = None
        self._parameters_by_frames_id: dict[object, dict[str, str]] = {}
        """For each layer that has been reconstructed."""
        self.focus_slider = QLabeledDoubleSlider(Qt.Orientation.Horizontal)
        self.focus_slider.setDecimals(3)
        self.focus_slider.setToolTip("Refocus the plane in view. It needs a hologram's wavelength and pixel size.")
        self.focus_slider.setEnabled(False)
        self.main_rows = self.form.make_rows("wavelength_nm", "pitch_um")
        self.section = Section(
            "Hologram",
            ("Background", widget.make_open_row(self.background_selector)),
            ("Dark frames", widget.make_open_row(self.dark_selector)),
            ("Background mask", self.mask_selector.control),
            self.focus_plot,
            *self.form.make_rows(excluded=("device",)),
        )

    def set_disabled_reason(self, reason: str) -> None:
        """An empty ``reason`` enables the controls that apply to the selected geometry."""
        self.form.set_disabled_reason(reason, *self.form.controls)
        for selector in (self.background_selector, self.dark_selector, self.mask_selector):
            selector.set_disabled_reason(reason)
        kind = self.form.get_value("kind")
        if not reason and kind not in ("auto", "in-line"):
            self.form.set_disabled_reason("Only for in-line holograms.", "source_mm")
        if not reason and kind not in ("auto", "off-axis"):
            self.form.set_disabled_reason(OFF_AXIS_REASON, *OFF_AXIS_SETTINGS)
            self.mask_selector.set_disabled_reason(OFF_AXIS_REASON)

    def select_frames(self, layer: Layer | None) -> None:
        """Keep the parameters of a reconstructed hologram with its layer, so that they do not apply to another."""
        frames_id = None if layer is None else layer.unique_id
        previous_id, self._frames_id = self._frames_id, frames_id
        if frames_id == previous_id:
            return
        if was_reconstructed := previous_id in self._parameters_by_frames_id:
            self._parameters_by_frames_id[previous_id] = {
                name: self.form.controls[name].value for name in PER_HOLOGRAM_SETTINGS
            }
            self.form.show_estimates({})
        if was_reconstructed or frames_id in self._parameters_by_frames_id:
            for name in PER_HOLOGRAM_SETTINGS:
                self.form.controls[name].value = self._parameters_by_frames_id.get(frames_id, {}).get(name, "")

    def get_input(self, device: DeviceName) -> HologramInput:
        self._parameters_by_frames_id.setdefault(self._frames_id, {})
        selectors = {"background": self.background_selector, "dark": self.dark_selector}
        if self.form.get_value("kind") in ("auto", "off-axis"):
            selectors["background_mask"] = self.mask_selector
        images = {
            name: LayerSource.from_layer(selector.layer, self._viewer, current_plane_only=name == "background_mask")
            for name, selector in selectors.items()
            if selector.layer is not None
        }
        return HologramInput(images, self.form.get_settings(device=device))

    def show_estimates(self, measurement: Measurement) -> None:
        optics = measurement.optics
        self.form.show_estimates(dict(optics) if isinstance(optics, Hologram) else {})
        self.focus_plot.clear_plot()
        if isinstance(optics, Hologram) and optics.focus_curve:
            _, self._plot_unit_mm = choose_focus_plot_unit(optics)
            self.focus_plot.show_plot(partial(make_focus_plot, optics))
        self.focus_slider.setEnabled(False)
        if not (isinstance(optics, Hologram) and optics.wavelength_nm and optics.pitch_um) or optics.kind == "fourier":
            return
        if optics.kind == "fresnel":
            range_mm = FRESNEL_FOCUS_RANGE_FRACTION * abs(optics.distance_mm)
        else:
            depth_of_field_mm = optics.pitch_um**2 / optics.wavelength_nm
            range_mm = max(FOCUS_RANGE_FRACTION * abs(optics.distance_mm), MIN_FOCUS_RANGE_DEPTHS * depth_of_field_mm)
        with signals_blocked(self.focus_slider):
            self.focus_slider.setRange(optics.distance_mm - range_mm, optics.distance_mm + range_mm)
            self.focus_slider.setValue(optics.distance_mm)
        self.focus_slider.setEnabled(True)

    def _on_focus_plot_clicked(self, position: float) -> None:
        distance_mm = position * self._plot_unit_mm
        slider = self.focus_slider
        with signals_blocked(slider):
            slider.setRange(min(slider.minimum(), distance_mm), max(slider.maximum(), distance_mm))
        slider.setValue(distance_mm)
        self.focus_plot.move_cursor(position)


class RawFramesSection:
    def __init__(self, widget: BaseWidget) -> None:
        self._viewer = widget.viewer
        make_selector = widget.make_layer_selector
        self.reference_selector = make_selector(
            lambda layer: can_be_reference(layer) or has_role(layer, CalibrationMetadata),
            "The mask's design, or a saved calibration. With none, the image is treated as a hologram.",
            "none",
        )
        self.frame_selectors = {
            "dark": make_selector(is_input_image, "Frames taken with the illumination off.", "none"),
            "blank": make_selector(
                is_input_image, "Frames with the specimen's arm shut, at the same exposure.", "none"
            ),
            "flat": make_selector(is_input_image, "Frames with both arms open and no specimen.", "none"),
            "mask": make_selector(lambda layer: isinstance(layer, Labels), "Painted on pixels to ignore.", "none"),
        }
        self.form = SettingsForm(CalibrationSettings, {"photons": "auto", "pixel_size_um": "unknown"})
        self.section = Section(
            "Raw frames of a bench",
            ("Reference", widget.make_open_row(self.reference_selector)),
            *((name.title(), selector.control) for name, selector in self.frame_selectors.items()),
            MessageLabel("Fields left empty are estimated from the frames, and then shown in grey."),
            *self.form.make_rows(excluded=("device",)),
        )

    @property
    def has_reference(self) -> bool:
        return self.reference_selector.layer is not None

    def set_disabled_reason(self, reason: str) -> None:
        """An empty ``reason`` enables the reference and, once that is selected, the other controls."""
        self.section.set_disabled_reason(reason)
        self.reference_selector.set_disabled_reason(reason)
        if not reason and not self.has_reference:
            reason = "Choose the reference first."
        self.form.set_disabled_reason(reason, *self.form.controls)
        if not reason and self.form.get_value("specimen") != "phase":
            self.form.set_disabled_reason("Only for a phase specimen.", "max_phase")
        for selector in self.frame_selectors.values():
            selector.set_disabled_reason(reason)

    def get_input(self, device: DeviceName) -> RawFramesInput | None:
        if not self.has_reference:
            return None
        calibration_frames = {
            name: LayerSource.from_layer(selector.layer, self._viewer)
            for name, selector in self.frame_selectors.items()
            if selector.layer is not None
        }
        reference = LayerSource.from_layer(self.reference_selector.layer, self._viewer, current_plane_only=True)
        return RawFramesInput(reference, calibration_frames, self.form.get_settings(device=device))

    def show_estimates(self, measurement: Measurement) -> None:
        self.form.show_estimates(dict(measurement.calibration.found) if measurement.calibration else {})
