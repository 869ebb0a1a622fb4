"""The interference of the two beams of an off-axis hologram in the absence of a specimen."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ..numerics.devices import to_tensor
from ..numerics.local_means import compute_complex_local_mean
from ..numerics.surface_fit import (
    evaluate_surface,
    fit_phase_gradient_surface,
    fit_positive_surface,
    make_frame_coordinates,
)
from ..numerics.tensors import compute_intensity, make_phasor
from ..operators.demodulation import make_surface_phasor, select_bright_samples
from ..operators.sideband import BandLimitedGrid
from .spectrum import Sideband, wrap_frequency

CORE_RADIUS_FRACTION = 0.2
"""The unscattered wave lies within this fraction of the sideband's radius."""
MIN_CORE_RADIUS_CYCLES = 2
"""Per frame."""
MAX_DARK_FIELD_MEDIAN = 0.5
"""Of the intensity-weighted RMS amplitude. The median of speckle is 0.59 of that, and a dark field's is lower."""
MIN_CONCENTRATION_RATIO = 4
SMOOTHING_RATIO = 2.5
"""Of consecutive candidates for the smoothing of a background hologram."""
MAX_SMOOTHING_FRACTION = 1 / 16
"""Of the frame's side."""
MIN_RELATIVE_AMPLITUDE = 0.5
"""A background's amplitude is clipped to this fraction of its median, so that it is a safe divisor."""
VALIDATION_LAG = 4
"""In samples."""


@dataclass(frozen=True)
class Wavefront:
    """The phase of the fringes: a plane wave of frequency ``carrier`` in cycles/px, and a quadratic ``surface``."""

    shape: tuple[int, ...]
    carrier: tuple[float, float]
    surface: np.ndarray

    def conjugate(self) -> Self:
        return replace(self, carrier=(-self.carrier[0], -self.carrier[1]), surface=-self.surface)

    def add_surface(self, surface: np.ndarray) -> Self:
        return replace(self, surface=self.surface + surface)

    @property
    def central_frequency(self) -> tuple[float, float]:
        """The frequency of the fringes at the frame's centre."""
        tilt = np.array([self.surface[1, 0], self.surface[0, 1]]) / (np.pi * (np.array(self.shape) - 1))
        y, x = wrap_frequency(self.carrier + tilt).tolist()
        return y, x

    def make_phasor(self) -> Tensor:
        y_phase, x_phase = (
            to_tensor(2 * np.pi * (frequency * np.arange(side) % 1))
            for frequency, side in zip(self.carrier, self.shape, strict=True)
        )
        phase = to_tensor(evaluate_surface(self.surface, *make_frame_coordinates(self.shape)))
        return make_phasor(phase.add_(y_phase[:, None]).add_(x_phase))


def compute_separated_radius(carrier: tuple[float, float]) -> float:
    """Return half of the distance from ``carrier`` to zero frequency or to the aliased conjugate sideband."""
    return min(float(np.hypot(*carrier)) / 2, compute_alias_free_radius(carrier))


def compute_alias_free_radius(carrier: tuple[float, float]) -> float:
    return float(np.hypot(*wrap_frequency(2 * np.array(carrier)))) / 2


def demodulate_frame(frame: np.ndarray, phasor: Tensor, grid: BandLimitedGrid) -> Tensor:
    """Return the sideband of ``frame`` relative to ``phasor``, in counts and with the shape of ``grid``."""
    values = to_tensor(frame)
    return grid.downsample((values - values.mean())[None], phasor.conj())[0]


def estimate_curvature(samples: Tensor, grid: BandLimitedGrid) -> np.ndarray:
    """Return a rough quadratic phase of the demodulated ``samples``, however many periods it spans."""
    rows, columns = grid.interior
    field = samples[rows, columns].numpy()
    return fit_phase_gradient_surface(field, grid.y[rows], grid.x[columns], select_bright_samples(field))


def measure_coherent_fraction(frame: np.ndarray, sideband: Sideband) -> float:
    """Return the fraction of the sideband's power that is in one wave of quadratic phase."""
    grid = BandLimitedGrid(frame.shape, max(compute_separated_radius(sideband.carrier), 1 / min(frame.shape)))
    samples = demodulate_frame(frame, Wavefront(frame.shape, sideband.carrier, np.zeros((3, 3))).make_phasor(), grid)
    power = compute_intensity(torch.fft.fft2(samples * make_surface_phasor(-estimate_curvature(samples, grid), grid)))
    core_radius = max(CORE_RADIUS_FRACTION * grid.bandwidth, MIN_CORE_RADIUS_CYCLES / min(frame.shape))
    return float(power[grid.frequency < core_radius].sum() / power.sum())


def measure_dark_field_amplitude(samples: Tensor, grid: BandLimitedGrid) -> float | None:
    """Return the amplitude of the bright parts if most of the field is opaque, and otherwise None."""
    intensity = compute_intensity(samples[grid.interior][::2, ::2]).double()
    bright_level = float(intensity.square().sum() / intensity.sum()) ** 0.5
    return bright_level if float(intensity.median()) ** 0.5 < MAX_DARK_FIELD_MEDIAN * bright_level else None


def correct_dark_field_surface(samples: Tensor, surface: np.ndarray, grid: BandLimitedGrid) -> np.ndarray:
    """Keep ``surface`` only if it concentrates the spectrum, and centre the spectrum's peak.

    The phase gradients of a defocused object do not average to zero, but its mean is its strongest frequency.
    """
    shape = [2 * side for side in grid.shape]
    before, after = (
        compute_intensity(torch.fft.fft2(field, shape))
        for field in (samples, samples * make_surface_phasor(-surface, grid))
    )
    is_curved = bool(after.max() > MIN_CONCENTRATION_RATIO * before.max())
    peak = np.array(divmod(int((after if is_curved else before).argmax()), shape[1]))
    tilt = np.pi * wrap_frequency(peak / shape) / grid.step_px * (np.array(grid.frame_shape) - 1)
    return surface * is_curved + np.array([[0, tilt[1], 0], [tilt[0], 0, 0], [0, 0, 0]])


def fit_intensity_surface(values: Tensor, grid: BandLimitedGrid) -> Tensor:
    """Return a smooth surface through the positive samples ``values``, at each pixel of the frame."""
    rows, columns = grid.interior
    return to_tensor(
        fit_positive_surface(values[rows, columns].numpy(), grid.y[rows], grid.x[columns], grid.frame_shape)
    )


def smooth_background(
    background: Tensor, dc_term: Tensor, frame: Tensor, grid: BandLimitedGrid
) -> tuple[Tensor, Tensor]:
    """Return the sideband ``background`` and its ``dc_term`` at each pixel, keeping the detail that ``frame`` shares.

    Noise, and speckle that has moved, would add to the result. So of several Gaussian filters, the one is taken after
    which ``frame`` / ``background`` is smoothest in most places. The arguments are samples on ``grid``.
    """
    sideband, dc_samples, field = (values[grid.interior].numpy() for values in (background, dc_term.real, frame))

    def smooth_sideband(sigma: float) -> np.ndarray:
        smoothed = compute_complex_local_mean(sideband, sigma) if sigma else sideband
        amplitude = abs(smoothed) + 1e-20
        return smoothed * (MIN_RELATIVE_AMPLITUDE * np.median(amplitude[::2, ::2]) / amplitude).clip(1)

    def measure_roughness(smoothed: np.ndarray) -> float:
        ratio = (field / smoothed)[::2]
        lag = min(VALIDATION_LAG, (ratio.shape[1] - 1) // 2)
        center = ratio[:, lag:-lag]
        return float(np.median(abs(ratio[:, : -2 * lag] * ratio[:, 2 * lag :] / (center**2 + 1e-20) - 1)))

    sigmas = [0.0, 1.0]
    while sigmas[-1] * SMOOTHING_RATIO < MAX_SMOOTHING_FRACTION * min(field.shape):
        sigmas.append(sigmas[-1] * SMOOTHING_RATIO)
    sigma, smoothed = min(((sigma, smooth_sideband(sigma)) for sigma in sigmas), key=lambda x: measure_roughness(x[1]))
    dc_samples = compute_complex_local_mean(dc_samples, sigma) if sigma else dc_samples
    padding = [
        (interior.start, count - interior.stop) for interior, count in zip(grid.interior, grid.shape, strict=True)
    ]
    extended = np.pad(np.stack([smoothed, dc_samples]), [(0, 0), *padding], "edge")
    means = extended.mean((1, 2), keepdims=True)
    frames = grid.upsample(to_tensor(extended - means) * grid.window) + to_tensor(means)
    return frames[0], frames[1].real
