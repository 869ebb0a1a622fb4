"""Construction and trial reconstruction of hologram measurements, for the estimators of all geometries."""

import numpy as np

from ..results.reconstruction import Reconstruction
from ..runtime.errors import InputError
from ..runtime.progress import Progress, ProgressCallback, replace_progress
from ..schema.detector import Detector
from ..schema.images import ImageStack
from ..schema.measurement import Measurement
from ..schema.optics import Hologram
from ..schema.reference import Reference
from ..schema.settings import DeviceName
from ..schema.solver import SolverSettings
from ..schema.value_map import ValueMap
from ..solver.api import run_reconstruction
from .frame_analysis import FrameAnalysis

MIN_PHOTONS = 1e-3
MAX_PHOTONS = 1e6
MIN_ILLUMINATION_FRACTION = 0.02
"""Of the mean illumination."""

STAGE_COUNT = 3
ANALYSIS_PROGRESS = Progress("Analysing the hologram", 0, STAGE_COUNT)
PUPIL_PROGRESS = Progress("Estimating the pupil", 1, STAGE_COUNT)
AUTOFOCUS_PROGRESS = Progress("Focusing", 1, STAGE_COUNT)


def build_measurement(
    analysis: FrameAnalysis,
    optics: Hologram,
    reference: Reference,
    illumination: np.ndarray,
    noise_sigma: float,
    stray_light: np.ndarray | None = None,
) -> Measurement:
    """Return the measurement of all frames, with the camera's invalid pixels. See ``build_ideal_measurement``."""
    measurement = build_ideal_measurement(analysis.stack, optics, reference, illumination, noise_sigma, stray_light)
    saturation = analysis.saturation_level if np.isfinite(analysis.saturation_level) else None
    return measurement.replace_instrument(
        detector=measurement.instrument.detector.replace(saturation=saturation),
        mask=analysis.mask,
        background_mask=analysis.background_mask,
    )


def build_ideal_measurement(
    stack: ImageStack,
    optics: Hologram,
    reference: Reference,
    illumination: np.ndarray,
    noise_sigma: float,
    stray_light: np.ndarray | None = None,
) -> Measurement:
    """``illumination`` (per pixel or 0-d) is the counts for an intensity of 1, and ``noise_sigma`` is in counts."""
    brightness = float(np.mean(illumination))
    mean_intensity = 1.0
    if stray_light is not None:  # off-axis, the sum is the same at every pixel
        mean_intensity += float(abs(reference.image[0, 0]) ** 2 + stray_light[0, 0])
    photons = float(np.clip(mean_intensity * brightness**2 / max(noise_sigma**2, 1e-30), MIN_PHOTONS, MAX_PHOTONS))
    relative_illumination = None
    if np.ndim(illumination):
        relative_illumination = np.maximum(illumination / brightness, MIN_ILLUMINATION_FRACTION, dtype=np.float32)
    origin = reference.window[:2] if reference.window else stack.grid.origin
    return Measurement(
        stack.data,
        reference,
        photons,
        optics=optics,
        detector=Detector(gain=brightness / photons),
        illumination=relative_illumination,
        stray_light=stray_light,
        value_map=ValueMap(specimen="complex"),
        grid=stack.grid.replace(pixel_size_um=optics.compute_pixel_size_um(stack.data.shape), origin=origin),
    )


def reconstruct_trial(
    measurement: Measurement,
    device: DeviceName,
    progress: Progress,
    on_progress: ProgressCallback,
    iteration_count: int | None = None,
) -> Reconstruction:
    """Reconstruct without the denoiser, and report ``progress`` at each iteration."""
    settings = SolverSettings(layers=iteration_count, prior=False, device=device)
    return run_reconstruction(measurement, settings, replace_progress(on_progress, progress))


def require_wavelength_and_pitch(optics: Hologram, description: str) -> None:
    if not (optics.wavelength_nm and optics.pitch_um):
        raise InputError(
            f"{description} requires the wavelength and the pixel size; "
            f"got wavelength_nm={optics.wavelength_nm} and pitch_um={optics.pitch_um}."
        )
