"""The simulated detector: pixel defects, noise and saturation."""

from dataclasses import dataclass
from math import ceil, log
from typing import Self

import numpy as np
from scipy.special import ndtr

from ..schema.detector import MAX_EXPOSURE_COUNT, Detector

EXPOSURE_RATIO = 4
"""The ratio of consecutive suggested exposure times. A larger one leaves bright pixels with few photons."""
SATURATION_HEADROOM = 1.1
"""The shortest suggested exposure tolerates this multiple of the expected peak intensity."""
MAX_POISSON_MEAN = 1e18
"""NumPy rejects a mean that is close to the limit of int64."""
MIN_ASYMPTOTIC_MEAN = 10
"""From this mean on, fewer than 1 % of the expansion's quantiles differ from the exact ones, by one count."""
MAX_SEARCHED_COUNT = 50
"""Below ``MIN_ASYMPTOTIC_MEAN``, a higher count has a probability under 10⁻¹⁸."""


@dataclass(frozen=True)
class PixelDefects:
    """The defective pixels of one camera."""

    is_dark: np.ndarray
    """True at pixels that are dead or behind the beam stop."""
    is_hot: np.ndarray

    @classmethod
    def from_detector(cls, detector: Detector, frame_shape: tuple[int, int]) -> Self:
        height, width = frame_shape
        uniform_samples = np.random.default_rng(detector.defect_seed).random(frame_shape, np.float32)
        rows, columns = np.ogrid[:height, :width]
        is_blocked = (rows - height // 2) ** 2 + (columns - width // 2) ** 2 < detector.beam_stop_radius**2
        return cls(
            is_dark=is_blocked | (uniform_samples < detector.dead_fraction),
            is_hot=1 - uniform_samples <= detector.hot_fraction,
        )

    @property
    def mask(self) -> np.ndarray | None:
        """True at every defective pixel; None if there is none."""
        mask = self.is_dark | self.is_hot
        return mask if mask.any() else None


def sample_counts(
    mean_photons: np.ndarray, detector: Detector, rng: np.random.Generator, *, uses_inversion: bool = False
) -> np.ndarray:
    """Sample counts (exposures, rows, columns) from each pixel's mean photon count, summed over all exposures.

    With ``uses_inversion``, each pixel consumes one random number whatever its mean, so that equal seeds and similar
    means give similar noise: the method of common random numbers.
    """
    counts = np.empty((len(detector.exposures), *mean_photons.shape), np.float32)
    for frame, dose_fraction in zip(counts, detector.exposure_fractions, strict=True):
        mean_electrons = mean_photons * (dose_fraction * detector.quantum_efficiency)
        if uses_inversion:
            electrons = compute_poisson_quantiles(mean_electrons, rng.standard_normal(mean_photons.shape))
        else:
            electrons = rng.poisson(np.minimum(mean_electrons, MAX_POISSON_MEAN, out=mean_electrons)).astype(float)
        if detector.read_noise:
            electrons += rng.normal(0, detector.read_noise, mean_photons.shape)
        signal = electrons * detector.gain + detector.offset
        if detector.bit_depth:
            signal = signal.round().clip(0)
        frame[:] = np.minimum(signal, detector.saturation_level)
    return counts


def compute_poisson_quantiles(means: np.ndarray, z_scores: np.ndarray) -> np.ndarray:
    """Return the Poisson quantiles at the probabilities Φ(``z_scores``).

    Large means use the expansion of Giles (ACM TOMS 42, 2016), and small ones a search of the cumulative distribution.
    """
    sigma = np.sqrt(np.maximum(means, MIN_ASYMPTOTIC_MEAN))
    quantiles = np.floor(means + sigma * z_scores + (z_scores**2 + 2) / 6 * (1 - z_scores / (12 * sigma))).clip(0)
    indices = np.flatnonzero(means < MIN_ASYMPTOTIC_MEAN)
    small_means = means.take(indices)
    probabilities = np.exp(-small_means)
    excess = ndtr(z_scores.take(indices)) - probabilities
    for count in range(MAX_SEARCHED_COUNT):
        quantiles.put(indices, count)
        is_higher = np.flatnonzero(excess > 0)
        if not is_higher.size:
            break
        indices, small_means = indices[is_higher], small_means[is_higher]
        probabilities = probabilities[is_higher] * small_means / (count + 1)
        excess = excess[is_higher] - probabilities
    return quantiles


def compute_saturation_photons(detector: Detector) -> float:
    """Return the number of incident photons that saturates a pixel."""
    return (detector.saturation_level - detector.offset) / detector.gain / detector.quantum_efficiency


def compute_exposure_series(peak_photons: float, detector: Detector) -> tuple[float, ...]:
    """Return relative times, the shortest of which does not saturate a pixel with ``peak_photons`` in total."""
    required_range = SATURATION_HEADROOM * peak_photons / compute_saturation_photons(detector)
    step_count = ceil(log(required_range, EXPOSURE_RATIO)) if required_range > 1 else 0
    ratio = EXPOSURE_RATIO
    if step_count >= MAX_EXPOSURE_COUNT:
        step_count = MAX_EXPOSURE_COUNT - 1
        ratio = ceil(required_range ** (1 / step_count))
    return tuple(float(ratio**exponent) for exponent in range(step_count, -1, -1))
