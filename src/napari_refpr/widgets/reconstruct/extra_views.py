"""The panels that can be shown beside a reconstruction."""

from enum import Enum

import numpy as np

from ...schema.optics import FarField
from ..common.jobs.compute_thread import run_on_compute_thread
from ..common.layers.metadata import Caption
from ..common.layers.patterns import to_display_scale
from .runs import LiveRun, Run


class ExtraView(Enum):
    """The values are the labels."""

    NONE = "nothing else"
    ERROR = "error"
    GRADIENT = "gradient"
    RESIDUAL = "Fourier residual"
    ERROR_GRADIENT_RESIDUAL = "error, gradient and residual"
    UNCERTAINTY = "uncertainty"
    CHANGE = "change in this iteration"
    PREDICTED_FRAME = "predicted frame"
    OPTICAL_PATH = "optical path difference"
    WRAPPED_PHASE = "wrapped phase"

    @property
    def components(self) -> tuple[ExtraView, ...]:
        """The views of one panel each that this view consists of."""
        if self is ExtraView.ERROR_GRADIENT_RESIDUAL:
            return ExtraView.ERROR, ExtraView.GRADIENT, ExtraView.RESIDUAL
        return () if self is ExtraView.NONE else (self,)

    @property
    def is_at_camera(self) -> bool:
        return self in (ExtraView.RESIDUAL, ExtraView.PREDICTED_FRAME)

    def is_signed(self, run: Run) -> bool:
        if self is ExtraView.GRADIENT:
            return run.value_map.specimen == "amplitude"
        return self in (ExtraView.ERROR, ExtraView.CHANGE, ExtraView.RESIDUAL, ExtraView.WRAPPED_PHASE)

    def has_image(self, run: Run) -> bool:
        """Return whether the image can be computed without a further job."""
        if self is ExtraView.UNCERTAINTY:
            return isinstance(run, LiveRun) and run.settings.uncertainty
        return not self.get_unavailable_reason(run)

    def get_caption(self, run: Run) -> Caption:
        if self is ExtraView.PREDICTED_FRAME:
            return Caption("Predicted", is_to_scale=False)
        if self is ExtraView.RESIDUAL:
            return Caption("Residual", is_to_scale=False)
        if self is ExtraView.GRADIENT and not self.is_signed(run):
            return Caption("|Gradient|")
        return Caption(self.value.capitalize(), notes=("nm",) if self is ExtraView.OPTICAL_PATH else ())

    def get_unavailable_reason(self, run: Run) -> str:
        measurement = run.measurement if isinstance(run, LiveRun) else None
        match self:
            case ExtraView.ERROR if not run.simulation:
                return "The error is known only for frames that were simulated in this window."
            case ExtraView.GRADIENT | ExtraView.RESIDUAL | ExtraView.ERROR_GRADIENT_RESIDUAL if not measurement:
                return "The gradient and the residual need the frames, which a saved result does not contain."
            case ExtraView.UNCERTAINTY if not (measurement and measurement.photons):
                return "The uncertainty is estimated from noisy frames."
            case ExtraView.PREDICTED_FRAME if not (measurement and isinstance(measurement.optics, FarField)):
                return "Frames are predicted for the far field of a specimen and a reference."
            case ExtraView.OPTICAL_PATH if not (run.hologram and run.hologram.wavelength_nm):
                return "The optical path difference needs a hologram whose wavelength is given."
            case ExtraView.WRAPPED_PHASE if not run.hologram:
                return "Only a hologram's phase is unwrapped."
        return ""

    def compute_image(self, run: Run, iteration: int, plane: int) -> np.ndarray:
        match self, run:
            case ExtraView.CHANGE, _:
                return run.get_main_image(iteration, plane) - run.get_main_image(max(iteration - 1, 0), plane)
            case ExtraView.OPTICAL_PATH, _:
                return run.get_iterate(iteration, plane).optical_path_nm
            case ExtraView.WRAPPED_PHASE, _:
                return np.angle(run.get_iterate(iteration, plane).image)
            case ExtraView.ERROR, LiveRun() as live_run:
                return live_run.compute_error(iteration, plane)
            case ExtraView.GRADIENT, LiveRun() as live_run:
                gradient = live_run.compute_diagnostics(iteration, plane).gradient
                return gradient.real if self.is_signed(run) else abs(gradient)
            case ExtraView.RESIDUAL, LiveRun() as live_run:
                return live_run.compute_diagnostics(iteration, plane).residual
            case ExtraView.UNCERTAINTY, LiveRun() as live_run:
                return live_run.get_uncertainty(plane)
            case ExtraView.PREDICTED_FRAME, LiveRun() as live_run:
                return _predict_frame(live_run, iteration, plane)
        raise ValueError(f"{self} has no image for a {type(run).__name__}.")


def _predict_frame(run: LiveRun, iteration: int, plane: int) -> np.ndarray:
    from ...simulation.bench import predict_intensity

    instrument = run.measurement.instrument
    iterate = run.get_iterate(iteration, plane)
    fields = iterate.value_map.to_field(iterate.image)[None]
    intensity = run_on_compute_thread(lambda: predict_intensity(instrument, fields))[0]
    return to_display_scale(instrument.electrons * intensity, instrument)
