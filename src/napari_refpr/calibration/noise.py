"""Separation of a residual into camera noise and model error."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import fft, optimize

from ..numerics.fourier import make_frequency_axes

INTENSITY_BIN_COUNT = 16
EXCLUDED_BRIGHT_FRACTION = 0.02
"""The brightest pixels are too few and span too wide a range to give a variance."""
WINSORIZING_QUANTILE = 0.9
WINSORIZING_FACTOR = 30
"""A squared residual above this multiple of its bin's quantile is attributed to a bad pixel."""
MIN_SHOT_NOISE_FRACTION = 0.05
"""At the median intensity, the shot-noise variance is at least this fraction of the read-noise variance."""
MIN_NOISE_FREQUENCY = 0.375
"""In cycles per camera pixel. Speckle has negligible power where both frequencies are higher."""
MAX_Z_SCORE = 6


@dataclass(frozen=True)
class VarianceModel:
    """The variance of a frame about its prediction μ in counts: read_variance + gain · μ + (relative_error · μ)²."""

    read_variance: float
    gain: float
    relative_error: float = 0

    @classmethod
    def from_frame(cls, frame: np.ndarray, predicted: np.ndarray) -> Self:
        """Fit the finite pixels of ``frame``. Neither argument includes the camera's offset."""
        is_valid = np.isfinite(frame)
        signal = predicted[is_valid].clip(0).astype(float)
        squared_residuals = np.square(frame - predicted, dtype=float)[is_valid]
        bin_size = int((1 - EXCLUDED_BRIGHT_FRACTION) * len(signal)) // INTENSITY_BIN_COUNT
        bins = np.argsort(signal)[: INTENSITY_BIN_COUNT * bin_size].reshape(INTENSITY_BIN_COUNT, bin_size)
        means = signal[bins].mean(1)
        variances = _compute_winsorized_means(squared_residuals[bins])
        variances = variances + 1e-14 * means.mean() ** 2 + 1e-30
        design_matrix = np.stack([np.ones(INTENSITY_BIN_COUNT), means, means**2], 1) / variances[:, None]
        column_scales = design_matrix.max(0) + 1e-300
        coefficients = optimize.nnls(design_matrix / column_scales, np.ones(INTENSITY_BIN_COUNT))[0] / column_scales
        return cls(coefficients[0], coefficients[1], coefficients[2] ** 0.5)

    def compute_variance(self, signal: np.ndarray) -> np.ndarray:
        """Return the variance, with a floor of a quarter photon so that the darkest pixels do not dominate a fit."""
        signal = signal.clip(0)
        return self.read_variance + self.gain * (signal + self.gain / 4) + (self.relative_error * signal) ** 2 + 1e-30

    def scale_camera_noise(self, factor: float) -> VarianceModel:
        """Return the read and shot terms, multiplied by ``factor``."""
        return VarianceModel(factor * self.read_variance, factor * self.gain)


class NoiseEstimate(NamedTuple):
    camera_noise: VarianceModel
    relative_standard_error: float
    variance_ratio: float
    """The variance of the entire residual divided by that of the camera noise."""


def estimate_camera_noise(frame: np.ndarray, predicted: np.ndarray) -> NoiseEstimate:
    """Estimate the noise from the residual's highest frequencies: noise is white, and model error is band-limited."""
    total = VarianceModel.from_frame(frame, predicted)
    is_valid = np.isfinite(frame)
    median_signal = float(np.median(predicted[is_valid].clip(0)))
    # Camera noise has no term in μ², and always has one in μ.
    min_gain = MIN_SHOT_NOISE_FRACTION * total.read_variance / (median_signal + 1e-30)
    gain = max(total.gain + total.relative_error**2 * median_signal, min_gain)
    variance = VarianceModel(total.read_variance, gain, total.relative_error).compute_variance(predicted)
    z_scores = np.nan_to_num((frame - predicted) / np.sqrt(variance)).clip(-MAX_Z_SCORE, MAX_Z_SCORE)
    expected_power = np.mean(is_valid * (total.read_variance + gain * predicted.clip(0)) / variance)

    y_frequency, x_frequency = make_frequency_axes(frame.shape, half=True)
    spectrum = fft.rfft2(z_scores, norm="ortho")
    power = abs(spectrum[abs(y_frequency[:, 0]) > MIN_NOISE_FREQUENCY][:, x_frequency > MIN_NOISE_FREQUENCY]) ** 2
    return NoiseEstimate(
        camera_noise=VarianceModel(total.read_variance, gain).scale_camera_noise(power.mean() / expected_power),
        relative_standard_error=power.size**-0.5,
        variance_ratio=float(np.mean(z_scores**2) / (power.mean() + 1e-30)),
    )


def _compute_winsorized_means(rows: np.ndarray) -> np.ndarray:
    return np.minimum(rows, WINSORIZING_FACTOR * np.quantile(rows, WINSORIZING_QUANTILE, 1, keepdims=True)).mean(1)
