"""Conversion of off-axis frames to the specimen's field at the camera, sampled on a coarse grid."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..numerics.devices import to_tensor
from ..numerics.hot_pixels import detect_isolated_spikes
from ..numerics.phase_unwrapping import unwrap_phases
from ..numerics.surface_fit import evaluate_surface, fit_background_surface
from ..numerics.tensors import compute_intensity, make_phasor
from .sideband import BandLimitedGrid

INPAINTING_COUNT = 4
MAX_BACKGROUND_RESIDUAL_RAD = 0.5
MIN_BACKGROUND_FRACTION = 0.15
"""A surface is rejected unless this fraction of the samples is within that residual."""
MIN_RELATIVE_INTENSITY = 0.1
"""The phase of a sample is unreliable below this fraction of the mean intensity."""


@dataclass(frozen=True)
class Demodulator:
    """A frame of the field x is ``dc_term`` + 2 Re(``sideband`` · x) + ``object_intensity`` · (|x|² − 1), in counts."""

    grid: BandLimitedGrid
    dc_term: Tensor
    sideband: Tensor
    object_intensity: Tensor
    inverse_sideband: Tensor

    def demodulate_frames(
        self, frames: Tensor, is_valid: Tensor | None = None, is_saturated: Tensor | None = None
    ) -> Tensor:
        """Return ``grid.downsample`` of the field, plus any crosstalk from the zero order.

        Pixels that are not valid are filled in from the band limit, and saturated ones keep their value as a minimum.
        """
        exposure = frames.mean((1, 2), keepdim=True) / self.dc_term.mean()
        fringes = torch.addcmul(frames, exposure, self.dc_term, value=-1)
        if is_valid is None or is_saturated is None:
            return self._filter_fringes(fringes)
        samples = self._filter_fringes(fringes * (is_valid | is_saturated))
        for _ in range(INPAINTING_COUNT):
            predicted = 2 * (self.sideband * self.grid.upsample(samples)).real
            predicted = torch.where(is_saturated, torch.maximum(predicted, fringes), predicted)
            samples = self._filter_fringes(torch.where(is_valid, fringes, predicted))
        return samples

    def compute_crosstalk(self, samples: Tensor) -> Tensor:
        """Return what the zero order of the field ``samples`` adds to ``demodulate_frames``."""
        intensity = compute_intensity(self.grid.upsample(samples))
        return self._filter_fringes((intensity - intensity.mean((1, 2), keepdim=True)).mul_(self.object_intensity))

    def _filter_fringes(self, fringes: Tensor) -> Tensor:
        return self.grid.downsample(fringes, self.inverse_sideband)


def classify_pixels(
    frames: np.ndarray, mask: np.ndarray | None, saturation_level: float
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return which pixels of ``frames`` are valid and which are saturated, or None if all are valid.

    Cosmic rays differ from frame to frame, so they are detected here.
    """
    is_spike = detect_isolated_spikes(frames)
    is_finite = frames.dtype.kind != "f" or np.isfinite(frames.sum())
    if mask is None and is_finite and not is_spike.any() and frames.max() < saturation_level:
        return None
    is_usable = np.isfinite(frames) & ~is_spike & (True if mask is None else ~mask)
    is_saturated = is_usable & (frames >= saturation_level)
    return is_usable & ~is_saturated, is_saturated


def select_bright_samples(field: np.ndarray) -> np.ndarray:
    intensity = np.square(field.real) + np.square(field.imag)
    return intensity >= MIN_RELATIVE_INTENSITY * intensity.mean()


def fit_background_phase(
    samples: Tensor, grid: BandLimitedGrid, degree: int, background_mask: np.ndarray | None
) -> np.ndarray:
    """Return the surface of the phase of the field ``samples`` (Y, X) where there is no specimen."""
    rows, columns = grid.interior
    field = samples[rows, columns].cpu().numpy()
    y, x = grid.y[rows], grid.x[columns]
    is_valid = select_bright_samples(field)
    if background_mask is not None:
        height, width = background_mask.shape
        indices = np.rint((y + 1) / 2 * (height - 1)).astype(int), np.rint((x + 1) / 2 * (width - 1)).astype(int)
        is_valid = background_mask[np.ix_(*indices)]
    phase = unwrap_phases(
        torch.atan2(samples.imag[rows, columns].contiguous(), samples.real[rows, columns].contiguous())
        .cpu()
        .numpy()[None]
    )[0]
    surface = fit_background_surface(phase, y, x, degree, is_valid)
    # Where no smooth background connects the frame, as in a dark field, the unwrapped phase is arbitrary.
    residuals = (phase[::4, ::4] - evaluate_surface(surface, y[::4], x[::4]))[is_valid[::4, ::4]]
    if degree and residuals.size and np.mean(abs(residuals) < MAX_BACKGROUND_RESIDUAL_RAD) < MIN_BACKGROUND_FRACTION:
        surface = np.zeros((3, 3))
        surface[0, 0] = np.angle(field[is_valid].sum())
    return surface


def make_surface_phasor(surface: np.ndarray, grid: BandLimitedGrid) -> Tensor:
    """Return exp(i · ``surface``) on ``grid``, mirrored into the margin like the frame."""
    y, x = (np.where(abs(axis) > 1, 2 * np.sign(axis) - axis, axis) for axis in (grid.y, grid.x))
    return make_phasor(to_tensor(evaluate_surface(surface, y, x), grid.frequency.device))
