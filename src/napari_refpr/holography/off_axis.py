"""Off-axis holograms: estimation of the reference wave, the pupil, the sign of the phase and the focus."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..numerics.devices import to_tensor
from ..numerics.phase_unwrapping import unwrap_phases
from ..numerics.surface_fit import evaluate_surface, make_frame_coordinates
from ..numerics.tensors import compute_intensity
from ..operators.demodulation import fit_background_phase, make_surface_phasor
from ..operators.propagation import make_transfer_function
from ..operators.sideband import ROLL_OFF_RATIO, BandLimitedGrid
from ..runtime.errors import InputError
from ..runtime.progress import ProgressCallback
from ..schema.measurement import Measurement
from ..schema.optics import BackgroundFit, Hologram
from ..schema.reference import Reference
from .autofocus import focus_field, is_in_focus, make_field_metric
from .frame_analysis import FrameAnalysis
from .measurement import AUTOFOCUS_PROGRESS, PUPIL_PROGRESS, build_measurement, require_wavelength_and_pitch
from .spectrum import Sideband, wrap_frequency
from .wavefront import (
    Wavefront,
    compute_alias_free_radius,
    compute_separated_radius,
    correct_dark_field_surface,
    demodulate_frame,
    estimate_curvature,
    fit_intensity_surface,
    measure_dark_field_amplitude,
    smooth_background,
)

MIN_FRINGE_COUNT = 4
"""Per frame."""
MIN_PUPIL_FRACTION = 0.15
MAX_PUPIL_FRACTION = 0.66
"""Of the carrier frequency. A wider pupil leaves too little of the sideband clear of the zero order."""
MIN_RING_POWER_RATIO = 2
"""A ring of the spectrum contains signal if it has this many times the noise power."""
RING_WIDTH = 1 / 256
"""In cycles/px."""
ABSORPTION_REGULARIZATION = 1e-3
"""The mean square of a change in transmittance below which it carries little information."""
IS_QUADRATIC_TERM = np.add.outer(range(3), range(3)) == 2
MAX_SPECIMEN_SAG_RAD = 16
"""A lower curvature may be that of a large cell, and is left to the fit of the background."""
MIN_EXPLAINED_ZERO_ORDER = 0.8
"""The pupil may overlap the zero order if the specimen's intensity explains this fraction of that order's variance."""


@dataclass(frozen=True)
class EmptyFrame:
    """A frame without a specimen is ``dc_term`` + 2 Re(``sideband``), and a specimen multiplies the sideband."""

    dc_term: Tensor
    sideband: Tensor
    wavefront: Wavefront
    is_dark_field: bool = False
    """Whether the specimen is mostly opaque, so that the frame has no background to fit."""


def estimate_measurement(analysis: FrameAnalysis, peak: Sideband | None, on_progress: ProgressCallback) -> Measurement:
    settings = analysis.settings
    carrier = _get_carrier(analysis, peak)
    max_pupil = min(MAX_PUPIL_FRACTION * float(np.hypot(*carrier)), compute_alias_free_radius(carrier))
    narrow_grid = BandLimitedGrid(analysis.frame.shape, compute_separated_radius(carrier) / 2)
    empty = _estimate_empty_frame(analysis, carrier, narrow_grid)

    on_progress(PUPIL_PROGRESS)
    frame = to_tensor(analysis.frame)
    fringes = frame - empty.dc_term * (frame.mean() / empty.dc_term.mean())
    demodulated = (empty.sideband.conj() * (fringes / compute_intensity(empty.sideband)))[None]
    grid = BandLimitedGrid(frame.shape, max_pupil)
    samples = grid.downsample(demodulated)[0]
    pupil = _get_explicit_pupil(analysis) or _estimate_pupil(analysis, samples, grid, empty, carrier)
    object_fraction = 0.5  # it only affects the zero order
    if pupil > np.hypot(*carrier) / 2:
        object_fraction, explained_fraction = _regress_zero_order(fringes, empty, samples, grid, narrow_grid)
        can_overlap = explained_fraction > MIN_EXPLAINED_ZERO_ORDER and pupil > ROLL_OFF_RATIO * np.hypot(*carrier) / 2
        if not (can_overlap or _get_explicit_pupil(analysis)):
            pupil = compute_separated_radius(carrier)

    has_focus = bool(analysis.optics.distance_mm) or settings.distance_mm is None
    margin_px = max(frame.shape) // 4 if has_focus and analysis.optics.wavelength_nm else 0
    grid = BandLimitedGrid(frame.shape, min(pupil, compute_separated_radius(carrier)), margin_px)
    samples = grid.downsample(demodulated)[0]
    fit = _choose_background_fit(analysis, empty.is_dark_field)
    degree = 1 if analysis.background is not None else {"auto": 2, "quadratic": 2}.get(settings.background_fit, 1)
    surface = fit_background_phase(samples, grid, 0 if empty.is_dark_field else degree, analysis.background_mask)
    field = samples * make_surface_phasor(-surface, grid) + (1 - grid.window)
    optics = analysis.optics.replace(pupil=pupil, background_fit=fit)
    if analysis.background is None:
        empty = _refine_wavefront(analysis, empty, surface, degree)
    else:
        optics = optics.replace(tilt_rad=2 * (abs(surface[1, 0]) + abs(surface[0, 1])))

    # The conjugate sideband has the opposite phase, and is in focus at the opposite distance.
    is_distance_measured = False
    if settings.distance_mm is None and optics.wavelength_nm and optics.pitch_um:
        on_progress(AUTOFOCUS_PROGRESS)
        optics = focus_field(make_field_metric(field, grid, optics, settings.focus_region), grid, optics)
        is_distance_measured = True
    elif optics.distance_mm:
        require_wavelength_and_pitch(optics, "A defocused off-axis hologram")
        if not settings.carrier:
            metric = make_field_metric(field, grid, optics, settings.focus_region)
            for distance_mm in (optics.distance_mm, -optics.distance_mm):
                if is_in_focus(metric, distance_mm):
                    optics, is_distance_measured = optics.replace(distance_mm=distance_mm), True
    focused_optics = optics if is_distance_measured or settings.carrier else optics.replace(distance_mm=0)
    if (settings.phase_sign or not settings.carrier) and _is_conjugate(
        field, grid, focused_optics, settings.phase_sign
    ):
        empty = EmptyFrame(empty.dc_term, empty.sideband.conj_physical(), empty.wavefront.conjugate())
        carrier = -carrier[0], -carrier[1]
        if is_distance_measured:
            curve = tuple((-distance_mm, cost) for distance_mm, cost in reversed(optics.focus_curve))
            optics = optics.replace(distance_mm=0 - optics.distance_mm, focus_curve=curve)

    optics = optics.replace(
        carrier=carrier if settings.carrier else empty.wavefront.central_frequency,
        curvature_rad=_measure_sag(empty.wavefront.surface),
    )
    illumination = empty.dc_term * object_fraction
    reference_wave = empty.sideband.conj() * illumination.reciprocal()
    stray_light = (1 / object_fraction - 1) - compute_intensity(reference_wave)
    noise_sigma = analysis.spectrum.estimate_sideband_noise(carrier, max_pupil)
    return build_measurement(
        analysis, optics, Reference(reference_wave.numpy()), illumination.numpy(), noise_sigma, stray_light.numpy()
    )


def _measure_sag(surface: np.ndarray) -> float:
    """Return the peak-to-valley phase of the quadratic terms."""
    return float(np.ptp(evaluate_surface(surface * IS_QUADRATIC_TERM, *make_frame_coordinates((9, 9)))))


def _get_carrier(analysis: FrameAnalysis, peak: Sideband | None) -> tuple[float, float]:
    """Return the explicit carrier or else the detected one, in cycles/px."""
    carrier = analysis.settings.carrier or (peak and peak.carrier)
    if not carrier or 2 * compute_separated_radius(carrier) < MIN_FRINGE_COUNT / min(analysis.frame.shape):
        raise InputError(
            f"No carrier fringes were found: an off-axis hologram needs at least {MIN_FRINGE_COUNT} across the frame, "
            f"with a period above 2 px; got carrier={carrier}."
        )
    return carrier


def _choose_background_fit(analysis: FrameAnalysis, is_dark_field: bool) -> BackgroundFit:
    """A ramp relative to a background hologram is kept in a single frame. In a series it is attributed to drift."""
    if analysis.settings.background_fit != "auto":
        return analysis.settings.background_fit
    is_single_frame = analysis.stack.data.size == analysis.frame.size
    return "offset" if is_dark_field or (analysis.background is not None and is_single_frame) else "plane"


def _estimate_empty_frame(analysis: FrameAnalysis, carrier: tuple[float, float], grid: BandLimitedGrid) -> EmptyFrame:
    """Use the background hologram or, without one, fit quadratic surfaces to the frame."""
    frame, background = analysis.frame, analysis.background
    source = frame if background is None else background
    wavefront = Wavefront(frame.shape, carrier, np.zeros((3, 3)))
    wide_grid = BandLimitedGrid(frame.shape, compute_separated_radius(carrier))
    if background is not None:
        _require_matching_fringes(analysis, carrier)
    samples = demodulate_frame(source, wavefront.make_phasor(), wide_grid)
    curvature = estimate_curvature(samples, wide_grid)
    dark_field_amplitude = measure_dark_field_amplitude(samples, wide_grid) if background is None else None
    if dark_field_amplitude:
        curvature = correct_dark_field_surface(samples, curvature, wide_grid)
    elif background is None and _measure_sag(curvature) < MAX_SPECIMEN_SAG_RAD:
        curvature = curvature * ~IS_QUADRATIC_TERM
    wavefront = wavefront.add_surface(curvature)
    phasor = wavefront.make_phasor()
    dc_samples = grid.downsample(to_tensor(source)[None])[0]
    if background is None:
        amplitude = dark_field_amplitude or fit_intensity_surface(samples.abs(), wide_grid)
        dc_term = fit_intensity_surface(dc_samples.real, grid)
        return EmptyFrame(dc_term, phasor * amplitude, wavefront, is_dark_field=bool(dark_field_amplitude))
    samples, frame_samples = (demodulate_frame(image, phasor, grid) for image in (background, frame))
    envelope, smooth_dc = smooth_background(samples, dc_samples, frame_samples, grid)
    return EmptyFrame(smooth_dc.clamp(min=0.02 * float(smooth_dc.mean())), envelope * phasor, wavefront)


def _require_matching_fringes(analysis: FrameAnalysis, carrier: tuple[float, float]) -> None:
    spectrum = analysis.background_spectrum
    if spectrum is None:
        raise InputError(
            "`background` must contain the fringes of both beams for an off-axis hologram; it is constant."
        )
    is_in_sideband = spectrum.compute_distance() > np.hypot(*carrier) / 2
    row, column = np.unravel_index(np.argmax(spectrum.power * is_in_sideband), spectrum.power.shape)
    peak = np.array([spectrum.y_frequency[row, 0], spectrum.x_frequency[column]])
    offset = min(np.hypot(*wrap_frequency(sign * peak - carrier)) for sign in (1, -1))
    if offset > compute_separated_radius(carrier) and not analysis.settings.carrier:
        raise InputError(
            f"`background` must have the fringes of the frames, at ({carrier[0]:.3f}, {carrier[1]:.3f}) cycles/px; "
            f"its strongest frequency is ({peak[0]:.3f}, {peak[1]:.3f})."
        )


def _refine_wavefront(analysis: FrameAnalysis, empty: EmptyFrame, surface: np.ndarray, degree: int) -> EmptyFrame:
    """Add the background's ``surface``, and drop the terms that `background_fit` leaves in the result."""
    wavefront = empty.wavefront.add_surface(surface)
    if degree < 2:
        has_tilt = analysis.settings.background_fit == "plane" or not analysis.settings.carrier
        kept_terms = np.add.outer(range(3), range(3)) <= has_tilt
        wavefront = replace(wavefront, surface=wavefront.surface * kept_terms)
    return EmptyFrame(empty.dc_term, wavefront.make_phasor() * compute_intensity(empty.sideband).sqrt_(), wavefront)


def _get_explicit_pupil(analysis: FrameAnalysis) -> float | None:
    settings, optics = analysis.settings, analysis.optics
    if settings.pupil or not settings.numerical_aperture:
        return settings.pupil
    require_wavelength_and_pitch(optics, "`numerical_aperture`")
    wavelength_nm, pitch_um = optics.wavelength_and_pitch
    pupil = settings.numerical_aperture * 1000 * pitch_um * max(optics.pixel_aspect, 1) / wavelength_nm
    pupil /= optics.medium_index  # the aperture refers to the wavelength in vacuum
    if pupil > 0.5:
        raise InputError(
            f"`numerical_aperture`={settings.numerical_aperture:g} gives a filter radius of {pupil:.2f} cycles/px, "
            f"above 0.5; `pitch_um`={pitch_um:g} must be the camera's pitch divided by the magnification."
        )
    return pupil


def _estimate_pupil(
    analysis: FrameAnalysis, samples: Tensor, grid: BandLimitedGrid, empty: EmptyFrame, carrier: tuple[float, float]
) -> float:
    """Return the frequency up to which the field exceeds the noise, on the side away from the zero order."""
    interior = samples[grid.interior]
    window = torch.outer(*(torch.hann_window(side, periodic=False).sqrt() for side in interior.shape))
    power = compute_intensity(torch.fft.fft2(interior * window, grid.shape)) * (grid.area_ratio / window.square().sum())
    noise_sigma = analysis.spectrum.estimate_sideband_noise(carrier, grid.bandwidth)
    noise_power = noise_sigma**2 * float(compute_intensity(empty.sideband[::8, ::8]).reciprocal().mean())
    ring_width = max(RING_WIDTH, 1 / min(grid.frame_shape))
    is_outward = (grid.y_frequency * carrier[0] + grid.x_frequency * carrier[1] >= 0) & (
        grid.frequency < grid.bandwidth
    )
    rings = (grid.frequency[is_outward] / ring_width).long()
    # The mean logarithm ignores narrow peaks. For an exponential distribution it is biased by a constant.
    log_power = torch.bincount(rings, power[is_outward].log()) / torch.bincount(rings).clamp(min=1) + np.euler_gamma
    signal_rings = np.flatnonzero(log_power.numpy() > np.log(MIN_RING_POWER_RATIO * noise_power))
    pupil = max(ring_width * (signal_rings.max(initial=0) + 1), MIN_PUPIL_FRACTION * np.hypot(*carrier))
    return float(min(pupil, grid.bandwidth))


def _regress_zero_order(
    fringes: Tensor, empty: EmptyFrame, samples: Tensor, grid: BandLimitedGrid, narrow_grid: BandLimitedGrid
) -> tuple[float, float]:
    """Return the fraction of the DC term that comes from the specimen's arm, and the R² of that estimate.

    It is the regression slope of the frame's local mean on the specimen's transmittance, within the bounds that the
    visibility sets. Without absorption, the weaker arm is assumed to be the specimen's.
    """
    images = torch.stack([compute_intensity(grid.upsample(samples[None])[0]), fringes / empty.dc_term])
    transmittance, dc_change = narrow_grid.downsample(images).real[:, *narrow_grid.interior].flatten(1).numpy()
    (variance, covariance), (_, dc_variance) = np.cov(transmittance, dc_change)
    visibility = min(float((2 * empty.sideband[::8, ::8].abs() / empty.dc_term[::8, ::8]).median()), 1)
    min_fraction = max((1 - (1 - visibility**2) ** 0.5) / 2, 1e-4)
    slope = (covariance + ABSORPTION_REGULARIZATION * min_fraction) / (variance + ABSORPTION_REGULARIZATION)
    fraction = float(np.clip(slope, min_fraction, 1 - min_fraction))
    unexplained_variance = dc_variance - 2 * fraction * covariance + fraction**2 * variance
    return fraction, float(1 - unexplained_variance / (dc_variance + ABSORPTION_REGULARIZATION * fraction**2))


def _is_conjugate(field: Tensor, grid: BandLimitedGrid, optics: Hologram, phase_sign: int | None) -> bool:
    """Return whether the specimen's phase in ``field`` is skewed against `phase_sign`."""
    transfer_function = make_transfer_function(grid.shape, optics, grid.step_px).conj()
    low_pass = torch.exp(-0.5 * (2 * grid.frequency / grid.bandwidth) ** 2)
    focused = torch.fft.ifft2(torch.fft.fft2(field) * (transfer_function * low_pass))[grid.interior]
    phase = unwrap_phases(focused.angle().numpy()[None])[0]
    deviation = phase - np.median(np.concatenate([phase[0], phase[-1], phase[:, 0], phase[:, -1]]))
    skewness = np.sum(deviation * deviation * deviation * focused.abs().numpy().clip(0, 1))
    return bool(skewness * (phase_sign or 1) < 0)
