"""Fresnel and lensless Fourier holograms: the distance, and the window of the transform that contains the specimen."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from ..numerics.devices import to_tensor
from ..numerics.tensors import compute_intensity
from ..operators.propagation import make_chirp
from ..runtime.errors import InputError
from ..runtime.progress import ProgressCallback
from ..schema.hologram import DirectSettings
from ..schema.images import ImageStack
from ..schema.measurement import Measurement
from ..schema.optics import Hologram
from ..schema.reference import Reference
from .autofocus import FocusMetric, FocusSearch, compute_flatness, to_distance_mm
from .frame_analysis import FrameAnalysis
from .measurement import AUTOFOCUS_PROGRESS, build_ideal_measurement, build_measurement, require_wavelength_and_pitch
from .spectrum import Sideband

DEFAULT_PITCH_UM = 6.5
CENTRAL_BAND_FREQUENCY = 1 / 15
"""In cycles/px. Lower frequencies are nonuniform illumination, whose transform is brighter than the specimen."""
ILLUMINATION_WINDOW_COUNT = 8
"""The illumination is the mean over a moving window, of which this many span the frame."""
POWER_FLOOR_FRACTION = 1e-3
WINDOW_MARGIN_BINS = 6
FOREGROUND_THRESHOLD_FRACTION = 0.35
"""Of the range from the background to the maximum, on a logarithmic scale."""


def estimate_measurement(analysis: FrameAnalysis, peak: Sideband | None, on_progress: ProgressCallback) -> Measurement:
    optics, settings, frame = analysis.optics, analysis.settings, analysis.frame
    illumination = ndimage.uniform_filter(frame, max(frame.shape) // ILLUMINATION_WINDOW_COUNT)
    high_pass = frame - ndimage.uniform_filter(frame, round(1 / CENTRAL_BAND_FREQUENCY))
    contrast = to_tensor(high_pass / illumination.clip(1e-20))
    if optics.distance_mm < 0:
        raise InputError(
            f"`distance_mm` must be positive for a Fresnel or Fourier hologram; got {optics.distance_mm:g}."
        )
    on_progress(AUTOFOCUS_PROGRESS)
    carrier = peak.carrier if peak else (0.25, 0.25)
    # The transform puts the fringes of frequency f at the position −f.
    bins = torch.from_numpy(analysis.spectrum.select_sideband_cell((-carrier[0], -carrier[1])))
    if region := settings.focus_region:
        scales = np.repeat(np.divide(bins.shape, frame.shape), 2)
        top, bottom, left, right = np.rint(scales * region).astype(int)
        bins = torch.zeros_like(bins)
        bins[top:bottom, left:right] = True

    def compute_power(curvature: float) -> Tensor:
        field = torch.fft.ifft2(contrast * make_chirp(frame.shape, curvature, optics.pixel_aspect), norm="ortho")
        return adaptive_avg_pool2d(torch.fft.fftshift(compute_intensity(field))[None], (len(bins), bins.shape[1]))[0]

    def compute_cost(curvature: float) -> float:
        """The flatness has one wide minimum, and the edges of the object make it sharp."""
        power = compute_power(curvature)
        log_power = (power / power[bins].mean() + POWER_FLOOR_FRACTION).log()
        edge_energy = log_power.diff(dim=0)[:, 1:].square() + log_power.diff(dim=1)[1:].square()
        return compute_flatness(power[bins], POWER_FLOOR_FRACTION) - float(edge_energy[bins[1:, 1:]].mean())

    curvature = 0.0
    if optics.kind == "fresnel":
        optics, curvature = _find_focus(analysis, compute_cost)
    window = None
    if peak:  # at the opposite curvature, the conjugate sideband is the one in focus
        center = (0.5 - np.copysign(1, curvature) * np.array(carrier)) * bins.shape
        power = compute_power(abs(curvature)).numpy()
        baseline = np.maximum(analysis.spectrum.compute_ring_baseline(power), np.median(power))  # the zero order
        window = _find_specimen_window(np.sqrt(power / baseline), center, frame.shape)
    reference = Reference(np.ones(frame.shape, np.complex64), window=window)
    optics = optics.replace(central_band=CENTRAL_BAND_FREQUENCY)
    return build_measurement(analysis, optics, reference, illumination, analysis.spectrum.noise_sigma)


def _find_focus(analysis: FrameAnalysis, compute_cost: FocusMetric) -> tuple[Hologram, float]:
    """Return the optics, and the signed curvature 1 / N that focuses the sideband. It is 0 for a Fourier hologram."""
    optics, settings = analysis.optics, analysis.settings
    side = max(analysis.frame.shape)
    # One unit defocuses by about a bin. Beyond 1 / side, the chirp is aliased.
    search = FocusSearch(compute_cost, unit=1 / (side * min(analysis.spectrum.power.shape)))
    is_given = bool(optics.distance_mm and optics.wavelength_nm and optics.pitch_um)
    if is_given:
        candidates = [sign / optics.fresnel_number for sign in (1, -1, 0)[: 3 if settings.kind == "auto" else 2]]
        curvature = min(candidates, key=compute_cost)
    else:
        curvature, is_found = search.find_focus(1 / side, step=0.5, level_count=4, min_position=search.unit / 2)
        optics = optics.replace(is_focus_uncertain=not is_found)
    if curvature or settings.kind == "fresnel":
        require_wavelength_and_pitch(optics, "A Fresnel hologram")
    if optics.wavelength_nm and optics.pitch_um:
        curve = search.get_curve(
            lambda value: to_distance_mm(1 / (value * np.copysign(1, curvature)), optics) if value else np.inf
        )
        optics = optics.replace(focus_curve=curve)
    if not curvature:
        return optics.replace(kind="fourier"), 0
    return optics if is_given else optics.replace(distance_mm=to_distance_mm(1 / abs(curvature), optics)), curvature


def build_direct_measurement(stack: ImageStack, settings: DirectSettings) -> Measurement:
    """Return the measurement that ``settings`` describe, without estimating any parameter."""
    distance_mm = settings.refocus_mm if settings.lens else settings.distance_mm + settings.refocus_mm
    if distance_mm <= 0 and not settings.lens:
        raise InputError(f"`distance_mm + refocus_mm` must be positive; got {distance_mm:g} mm.")
    optics = Hologram(
        kind="fresnel",
        wavelength_nm=settings.wavelength_nm,
        pitch_um=settings.pitch_um or (stack.pixel_size_um[1] if stack.pixel_size_um else DEFAULT_PITCH_UM),
        distance_mm=distance_mm,
        focal_mm=settings.distance_mm if settings.lens else None,
        central_band=CENTRAL_BAND_FREQUENCY,
    )
    height, width = stack.data.shape[-2:]
    window = {
        "all": (0, 0, height, width),
        "left": (0, 0, height, width // 2),
        "right": (0, width // 2, height, width - width // 2),
        "upper": (0, 0, height // 2, width),
        "lower": (height // 2, 0, height - height // 2, width),
    }[settings.sideband]
    reference = Reference(np.ones((height, width), np.complex64), window=window)
    return build_ideal_measurement(stack, optics, reference, illumination=np.ones(()), noise_sigma=1)


def _find_specimen_window(
    amplitude: np.ndarray, center: np.ndarray, shape: tuple[int, ...]
) -> tuple[int, int, int, int]:
    """Return (top, left, height, width) in pixels of the sideband around ``center`` in the binned ``amplitude``."""
    (top, bottom), (left, right) = (
        (extent.start * side // count, extent.stop * side // count)
        for extent, side, count in zip(_find_bounding_box(amplitude, center), shape, amplitude.shape, strict=True)
    )
    return top, left, bottom - top, right - left


def _find_bounding_box(amplitude: np.ndarray, center: np.ndarray) -> tuple[slice, ...]:
    """Return the padded bounding box of the foreground bins that are nearer to ``center`` than to the central band."""
    y, x = np.indices(amplitude.shape)
    central_band_distance = np.hypot(y - amplitude.shape[0] / 2, x - amplitude.shape[1] / 2)
    is_nearer = np.hypot(y - center[0], x - center[1]) < central_band_distance
    log_amplitude = np.log(ndimage.median_filter(amplitude, 3) + 1e-20)
    background = np.median(log_amplitude)
    threshold = background + FOREGROUND_THRESHOLD_FRACTION * (log_amplitude[is_nearer].max() - background)
    (box,) = ndimage.find_objects((is_nearer & (log_amplitude >= threshold)).astype(int))
    return tuple(
        slice(max(extent.start - WINDOW_MARGIN_BINS, 0), min(extent.stop + WINDOW_MARGIN_BINS, length))
        for extent, length in zip(box, amplitude.shape, strict=True)
    )
