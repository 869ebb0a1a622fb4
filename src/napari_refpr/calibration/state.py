"""The immutable state that each calibration stage maps to a new one, and the quantities derived from it."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ..numerics.hot_pixels import detect_isolated_spikes
from ..runtime.progress import Progress
from ..schema.calibration import CalibrationSettings
from ..schema.detector import Detector
from ..schema.instrument import Instrument
from ..schema.optics import Alignment, FarField
from ..schema.value_map import ValueMap
from ..simulation.bench import apply_losses
from .bench_model import BenchModel
from .noise import NoiseEstimate, VarianceModel, estimate_camera_noise
from .observation import Observation

NOISE_MARGIN_SIGMAS = 3
"""The noise estimate is raised by this many standard errors, so that a correct image passes the solver's test."""
MIN_PHOTONS = 1e-3
MAX_PHOTONS = 1e7
"""The calibration error exceeds the shot noise of any higher dose."""
MODEL_TOLERANCE = 1e-3
"""The relative intensity error that remains in a calibrated model."""

STAGE_COUNT = 4
ALIGNMENT_PROGRESS = Progress("Locating the pattern", 0, STAGE_COUNT)
BENCH_PROGRESS = Progress("Fitting the bench model", 1, STAGE_COUNT)
BRIGHTNESS_PROGRESS = Progress("Estimating the brightness", 1, STAGE_COUNT)
DEFECTS_PROGRESS = Progress("Estimating mask defects", 2, STAGE_COUNT)
SPECIMEN_PROGRESS = Progress("Fitting the specimen frame", 3, STAGE_COUNT)


@dataclass(frozen=True)
class CalibrationInputs:
    """The data that no stage changes. All frames are upright."""

    settings: CalibrationSettings
    specimen: Observation
    blank: Observation | None
    flats: list[Observation]
    is_offset_stray_light: bool


class CameraParameters(NamedTuple):
    photons: float | None
    gain: float
    read_noise: float


@dataclass(frozen=True)
class CalibrationState:
    inputs: CalibrationInputs
    model: BenchModel
    alignment_groups: list[str]
    """Those of "center", "period" and "defocus" that are fitted."""
    bad_pixels: np.ndarray
    predicted_signal: np.ndarray
    """The counts above the offset that the latest solution predicts for the specimen frame."""
    noise: VarianceModel | None = None
    has_phase_drift: bool = False
    is_converged: bool = False
    residual: float = np.inf
    """The solver's status and relative residual for the specimen frame, from the latest validation."""

    @classmethod
    def from_inputs(cls, inputs: CalibrationInputs, model: BenchModel) -> Self:
        settings = inputs.settings
        explicit_values = {"center": settings.centre, "period": settings.oversampling, "defocus": settings.defocus}
        return cls(
            inputs,
            model.replace_parameters(**get_nominal_interference(inputs.flats)),
            alignment_groups=[name for name, value in explicit_values.items() if value is None],
            bad_pixels=detect_isolated_spikes(inputs.specimen.frame),
            predicted_signal=np.zeros_like(inputs.specimen.frame),
        )

    @property
    def dark_level(self) -> float:
        """The part of the model's offset that is subtracted from the counts. The remainder is stray light."""
        return 0 if self.inputs.is_offset_stray_light and self.model.offset > 0 else self.model.offset

    def replace_parameters(self, **values: float) -> Self:
        return replace(self, model=self.model.replace_parameters(**values))

    def make_specimen_observation(self, target: np.ndarray | None = None) -> Observation:
        """Return the specimen frame without its bad pixels. The default ``target`` is uniform."""
        if target is None:
            target = make_uniform_target(self.inputs.settings, self.model.design.target_shape)
        specimen = self.inputs.specimen
        return replace(specimen, frame=np.where(self.bad_pixels, np.nan, specimen.frame), target=target)


def get_nominal_interference(flats: list[Observation]) -> dict[str, np.ndarray]:
    """Return full visibility and zero phase for the interference group of each flat."""
    return {flat.interference_group: np.array([1.0, 0]) for flat in flats if flat.interference_group}


def make_value_map(settings: CalibrationSettings) -> ValueMap:
    return ValueMap(specimen=settings.specimen, max_phase=settings.max_phase)


def make_uniform_target(settings: CalibrationSettings, shape: tuple[int, int]) -> np.ndarray:
    """Return the field of a specimen that is in the middle of its value range."""
    return make_value_map(settings).to_field(np.full(shape, 0.5))


def estimate_frame_noise(state: CalibrationState, observation: Observation) -> NoiseEstimate:
    """Estimate the noise of a single repeat, from the fully exposed pixels that the model describes."""
    is_used = state.model.select_passband() & (observation.exposure_fraction == 1)
    observed = np.where(is_used, observation.frame, np.nan) - state.dark_level
    predicted = state.model.predict_frames([observation])[0] - state.dark_level
    estimate = estimate_camera_noise(observed, predicted)
    factor = observation.repeat_count * (1 + NOISE_MARGIN_SIGMAS * estimate.relative_standard_error)
    return estimate._replace(camera_noise=estimate.camera_noise.scale_camera_noise(factor))


def compute_camera_parameters(state: CalibrationState) -> CameraParameters:
    """Factor the brightness into photons and gain. Without a noise estimate or a setting, frames are noise-free."""
    settings = state.inputs.settings
    brightness = state.model.brightness
    noise = state.noise
    if settings.photons:
        photons = settings.photons
    elif settings.gain:
        photons = brightness / settings.gain
    elif noise:
        photons = brightness / max(noise.gain, 1e-30)
    else:
        return CameraParameters(photons=None, gain=brightness, read_noise=0)
    photons = float(np.clip(photons, MIN_PHOTONS, max(MAX_PHOTONS, settings.photons or 0)))
    gain = settings.gain if settings.gain and settings.photons else brightness / photons
    if settings.read_noise is not None:
        return CameraParameters(photons, gain, settings.read_noise)
    longest_fraction = max(settings.exposures) / sum(settings.exposures)
    return CameraParameters(photons, gain, longest_fraction * noise.read_variance**0.5 / gain if noise else 0)


def build_instrument(state: CalibrationState, detector: Detector, mask: np.ndarray | None = None) -> Instrument:
    """Return the calibrated instrument, for upright counts from which ``state.dark_level`` has been subtracted."""
    model = state.model
    camera = compute_camera_parameters(state)
    is_aligned = model.alignment == Alignment.from_frame_shape(model.frame_shape)
    instrument = Instrument(
        reference=replace(model.design, image=model.reference_wave),
        frame_shape=model.frame_shape,
        photons=camera.photons,
        optics=FarField(
            alignment=None if is_aligned else model.alignment, blur=model.blur, has_phase_drift=state.has_phase_drift
        ),
        detector=detector.replace(gain=camera.gain, read_noise=camera.read_noise),
        model_tolerance=MODEL_TOLERANCE,
        mask=mask,
        value_map=make_value_map(state.inputs.settings),
    )
    stray_light = (model.offset - state.dark_level) / model.brightness
    return apply_losses(instrument, model.visibility, model.cell_width, stray_light)
