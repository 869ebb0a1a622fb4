"""The focus metric of an in-line hologram, which its twin image does not bias: the rings in its power spectrum."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import fft, ndimage, signal

from ..numerics.fourier import compute_power_spectrum, make_radial_frequency

MIN_RING_FRESNEL_NUMBER = 8
"""At this Fresnel number the spectrum contains two rings."""
RING_BAND_RATIO = 1.3
"""Fresnel numbers are searched in bands of this relative width, each with a bin size that suits its rings."""
BINS_PER_RING = 8
MIN_RING_COUNT = 3
MIN_SAMPLES_PER_RING = 2.5
"""The finite frame blurs rings that are closer than this many samples of the spectrum."""
BASELINE_MODULATION = 0.15
"""In log power. The spectrum of any image has a modulation of this depth, so shallower rings are not significant."""
FFT_PADDING_FACTOR = 32
MIN_FFT_LENGTH = 8192
"""Zero padding interpolates the peak in the spectrum of the modulation."""
MIN_RING_SCORE = 3.2
"""By chance a score s is exceeded at exp(−s²) of about 300 distances: this one in at most 1 % of photographs."""


@dataclass(frozen=True)
class RingFocusMetric:
    """Minus the z-score of the rings that a Fresnel number N predicts.

    Detail of frequency f has a phase of π N f² relative to the unscattered wave, so for any specimen the power is
    modulated by cos²(π N f² − φ).
    """

    fresnel_numbers: np.ndarray
    scores: np.ndarray

    @classmethod
    def from_contrast(cls, contrast: np.ndarray, noise_sigma: float, sine_per_frequency: float) -> Self:
        """``sine_per_frequency`` is wavelength / pitch, or 0 for the paraxial approximation."""
        side = min(contrast.shape)
        window = np.outer(*(signal.windows.tukey(length).astype(np.float32) for length in contrast.shape))
        half = np.s_[:, : contrast.shape[1] // 2 + 1]
        frequency = make_radial_frequency(contrast.shape)[half].ravel()
        order = np.argsort(frequency)
        frequency, power = frequency[order], compute_power_spectrum(contrast, window)[half].ravel()[order]
        # At large angles the phase grows faster than f².
        squared_frequency = 2 * frequency**2 / (1 + np.sqrt((1 - (frequency * sine_per_frequency) ** 2).clip(0)))
        curves = [np.zeros((2, 1))]
        band_start = float(MIN_RING_FRESNEL_NUMBER)
        while True:
            sample_count = np.searchsorted(frequency, min(0.5, side / (2 * MIN_SAMPLES_PER_RING * band_start)))
            bin_indices = (squared_frequency[:sample_count] * (band_start * BINS_PER_RING)).astype(int)
            bin_sizes = np.bincount(bin_indices)[:-1]
            if band_start > side and (len(bin_sizes) < MIN_RING_COUNT * BINS_PER_RING or not bin_sizes.all()):
                return cls(*np.hstack(curves))
            if len(bin_sizes) >= 2 * BINS_PER_RING + 2 and bin_sizes.all():
                mean_power = np.bincount(bin_indices, power[:sample_count])[:-1] / bin_sizes
                ratios, scores = _score_modulations(mean_power[1:], bin_sizes[1:], noise_sigma**2)
                curves.append(np.stack([band_start * ratios, scores]))
            band_start *= RING_BAND_RATIO

    @property
    def best_position(self) -> float:
        return float(self.fresnel_numbers[self.scores.argmax()])

    @property
    def is_significant(self) -> bool:
        return bool(self.scores.max() > MIN_RING_SCORE)

    def __call__(self, position: float, /) -> float:
        return -float(np.interp(position, self.fresnel_numbers, self.scores, right=0))


def _score_modulations(
    power: np.ndarray, independent_counts: np.ndarray, noise_power: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the band's Fresnel numbers relative to its first, and the z-score of the modulation at each."""
    log_power = np.log(power + 1e-30)
    trend = signal.savgol_filter(log_power, 2 * BINS_PER_RING + 1, 2)
    modulation = log_power - trend
    sampling_variance = 1 / independent_counts
    visibility = (1 - noise_power / np.exp(trend)).clip(0)
    first_ring_taper = (np.arange(len(power)) / BINS_PER_RING).clip(0, 1)
    weights = visibility / (sampling_variance + (BASELINE_MODULATION * visibility) ** 2) * first_ring_taper
    local_variance = ndimage.gaussian_filter1d(modulation**2, BINS_PER_RING)
    variance = local_variance + sampling_variance + BASELINE_MODULATION**2 * visibility**2
    fft_length = max(FFT_PADDING_FACTOR * len(power), MIN_FFT_LENGTH)
    scores = abs(fft.rfft(weights * modulation, fft_length)) / np.sqrt(np.sum(weights**2 * variance) + 1e-30)
    ratios = fft.rfftfreq(fft_length) * BINS_PER_RING
    is_in_band = (ratios >= 1) & (ratios < RING_BAND_RATIO)
    return ratios[is_in_band], scores[is_in_band]
