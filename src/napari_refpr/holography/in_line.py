"""In-line holograms: estimation of the illumination and the propagation distance."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, avg_pool2d

from ..numerics.devices import to_tensor
from ..numerics.surface_fit import FIT_SIDE_PX, fit_positive_surface
from ..operators.propagation import compute_phase_per_mm
from ..priors.denoiser import denoise
from ..runtime.errors import InputError
from ..runtime.progress import ProgressCallback
from ..schema.images import as_stack
from ..schema.measurement import Measurement
from ..schema.optics import Hologram
from ..schema.reference import Reference
from .autofocus import MAX_DISTANCE_IN_SIDES, FieldFocusMetric, FocusMetric, FocusSearch, to_distance_mm
from .frame_analysis import FrameAnalysis
from .measurement import (
    AUTOFOCUS_PROGRESS,
    MIN_ILLUMINATION_FRACTION,
    build_ideal_measurement,
    build_measurement,
    reconstruct_trial,
    require_wavelength_and_pitch,
)
from .spectrum import PowerSpectrum, Sideband
from .thon_rings import RingFocusMetric

MAX_ROI_SIDE_PX = 384
ROI_STRIDE_PX = 32
MAX_BINNING_POWER_LOSS = 0.02
"""A frame is binned as long as that loses less than this fraction of the power of its fringes."""
DEPTH_OF_FOCUS = 8
"""The Fresnel number at which 0.25 cycles/px lag by a quarter period."""
SCAN_STEP = 0.07
REFINEMENT_STEP = 0.03
"""Both are relative changes of the distance."""
TRIAL_ITERATION_COUNT = 16
FIT_SCAN_STEP = 0.1
FIT_SCAN_RATIOS = 0.6, 2.5
"""Without rings, the fit is scanned over these multiples of the sharpest back-propagation's distance."""
MIN_FIT_IMPROVEMENT = 0.12
"""One fit is clearly better than another if the logarithm of its residual is this much lower."""
NOT_A_HOLOGRAM_MESSAGE = (
    "This does not look like a hologram: it has no carrier fringes, and no focus away from the camera. "
    "If it is one, specify `kind` and `distance_mm`."
)
DESCRIPTION = "An in-line hologram"


def estimate_measurement(analysis: FrameAnalysis, peak: Sideband | None, on_progress: ProgressCallback) -> Measurement:
    illumination = _estimate_illumination(analysis)
    optics = analysis.optics
    if analysis.settings.distance_mm is None:
        optics = _estimate_distance(analysis, illumination, on_progress)
    elif not optics.distance_mm:
        if analysis.settings.kind == "auto":
            raise InputError(NOT_A_HOLOGRAM_MESSAGE)
        raise InputError("`distance_mm` must be non-zero for an in-line hologram; got 0.")
    require_wavelength_and_pitch(optics, DESCRIPTION)
    reference = Reference(np.ones(illumination.shape, np.complex64))
    return build_measurement(analysis, optics, reference, illumination, analysis.spectrum.noise_sigma)


def _estimate_illumination(analysis: FrameAnalysis) -> np.ndarray:
    """Return the denoised background or, without one, a smooth surface through the frame's empty regions."""
    if analysis.background is not None:
        noise_sigma = analysis.background_spectrum.noise_sigma if analysis.background_spectrum else 0
        return denoise(to_tensor(analysis.background[None]), noise_sigma)[0].numpy().clip(1e-20)
    count = min(FIT_SIDE_PX, *analysis.frame.shape)
    block_means = adaptive_avg_pool2d(to_tensor(analysis.frame[None]), (count, count))[0].numpy()
    centers = (2 * np.arange(count) + 1) / count - 1
    return fit_positive_surface(block_means, centers, centers, analysis.frame.shape)


def _estimate_distance(analysis: FrameAnalysis, illumination: np.ndarray, on_progress: ProgressCallback) -> Hologram:
    """Scan the rings or, if there are too few, the back-propagation. The solver's fit then gives the sign, and
    corrects the bias of both for objects that act as lenses.
    """
    optics, settings = analysis.optics, analysis.settings
    brightness = float(illumination.mean())
    contrast = analysis.frame / np.maximum(illumination, MIN_ILLUMINATION_FRACTION * brightness)
    if region := settings.focus_region:
        contrast = contrast[slice(*region[:2]), slice(*region[2:])]
    noise_sigma = analysis.spectrum.noise_sigma / brightness
    roi, binning = _bin_and_crop(contrast)
    # Without a wavelength and a pitch the scan is paraxial. It still tells a hologram from a photograph.
    scan_optics = optics if optics.wavelength_nm and optics.pitch_um else optics.replace(wavelength_nm=1, pitch_um=1)
    wavelength_nm, pitch_um = scan_optics.wavelength_and_pitch
    binned_optics = scan_optics.replace(pitch_um=pitch_um * binning, source_mm=None)
    mm_per_fresnel_number = pitch_um**2 / wavelength_nm

    rings = RingFocusMetric.from_contrast(contrast, noise_sigma, wavelength_nm / 1000 / pitch_um)
    metric = rings if rings.is_significant else _make_field_metric(roi, binned_optics, mm_per_fresnel_number)
    scan = FocusSearch(metric, DEPTH_OF_FOCUS)
    minima = scan.scan(DEPTH_OF_FOCUS, MAX_DISTANCE_IN_SIDES * max(roi.shape) * binning**2, SCAN_STEP)
    if rings.is_significant:
        position = scan.refine(rings.best_position, SCAN_STEP / 32, level_count=1)
    elif minima and scan.get_cost(minima[0][0]) < metric(0):  # a photograph is sharpest at the camera
        position = scan.refine(minima[0][0], SCAN_STEP / 2, level_count=2)
    else:
        raise InputError(
            NOT_A_HOLOGRAM_MESSAGE if settings.kind == "auto" else "No focus was found: give `distance_mm`."
        )
    require_wavelength_and_pitch(optics, DESCRIPTION)

    roi_stack = as_stack(roi.numpy(), "`frames`")
    reference = Reference(np.ones(roi.shape, np.complex64))

    def compute_residual(fresnel_number: float) -> float:
        """Return the logarithm of the residual of a sparse absorber at this distance."""
        trial_optics = binned_optics.replace(distance_mm=fresnel_number * mm_per_fresnel_number)
        trial = build_ideal_measurement(roi_stack, trial_optics, reference, np.ones(()), noise_sigma / binning)
        result = reconstruct_trial(trial, settings.device, AUTOFOCUS_PROGRESS, on_progress, TRIAL_ITERATION_COUNT)
        return float(np.log(result.residuals[-1] + 1e-9))

    fit = FocusSearch(compute_residual, DEPTH_OF_FOCUS)
    is_found = rings.is_significant
    if not is_found:
        fit_minima = fit.scan(position * FIT_SCAN_RATIOS[0], position * FIT_SCAN_RATIOS[1], FIT_SCAN_STEP)
        is_found = bool(fit_minima) and fit_minima[0][1] > MIN_FIT_IMPROVEMENT
        position = fit_minima[0][0] if is_found else position
    # The conjugate specimen at the opposite distance gives the same hologram, but does not delay the light.
    if (
        not optics.source_mm
        and fit.evaluate_position(position) - fit.evaluate_position(-position) > MIN_FIT_IMPROVEMENT
    ):
        position = -position
    refined = fit.refine(position, REFINEMENT_STEP, level_count=1)
    # With many objects the residual has spurious minima, but these are shallow.
    is_refined = not rings.is_significant or fit.get_cost(position) - fit.get_cost(refined) > MIN_FIT_IMPROVEMENT
    curve_search, sign = (scan, np.sign(position)) if rings.is_significant else (fit, 1)
    return optics.replace(
        distance_mm=to_distance_mm(refined if is_refined else position, optics),
        is_focus_uncertain=not is_found,
        focus_curve=curve_search.get_curve(lambda fresnel_number: to_distance_mm(sign * fresnel_number, optics)),
    )


def _make_field_metric(roi: Tensor, optics: Hologram, mm_per_fresnel_number: float) -> FocusMetric:
    spectrum = torch.fft.fft2(roi - roi.mean(), [side + side // 4 for side in roi.shape])
    spectrum[0, 0] += roi.mean() * spectrum.numel()
    phase = compute_phase_per_mm(spectrum.shape, optics) * mm_per_fresnel_number
    return FieldFocusMetric(spectrum, phase, np.s_[: roi.shape[0], : roi.shape[1]])


def _bin_and_crop(contrast: np.ndarray) -> tuple[Tensor, int]:
    """Bin as far as the bandwidth allows, and crop to the part with the most fringes. Also return the binning."""
    image = to_tensor(contrast)
    spectrum = PowerSpectrum(image.numpy())
    power, frequency = spectrum.power - np.median(spectrum.power), spectrum.compute_distance()
    binning = 1
    while max(image.shape) > MAX_ROI_SIDE_PX and min(image.shape) > MAX_ROI_SIDE_PX / 2:
        if power[frequency > 0.25 / binning].sum() > MAX_BINNING_POWER_LOSS * power.sum():
            break
        image = avg_pool2d(image[None], 2)[0]
        binning *= 2
    height, width = (min(side, MAX_ROI_SIDE_PX) for side in image.shape)
    energies = avg_pool2d((image - image.mean()).square()[None], (height, width), ROI_STRIDE_PX)[0]
    top, left = (ROI_STRIDE_PX * index for index in divmod(int(energies.argmax()), energies.shape[1]))
    return image[top : top + height, left : left + width], binning
