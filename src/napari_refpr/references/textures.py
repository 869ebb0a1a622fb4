"""Synthetic images with the statistics of micrographs, which prevent overfitting to a small training set.

Each ``..._RANGE`` is an interval that is sampled uniformly. A spectral exponent p means an amplitude of 1 / frequencyᵖ.
"""

import numpy as np
from scipy import fft, ndimage

from ..numerics.fourier import make_radial_frequency
from ..numerics.rescaling import normalize_min_max

BACKGROUND_EXPONENT_RANGE = (0.8, 2)
BACKGROUND_CONTRAST = 0.05
BLOB_EXPONENT_RANGE = (2, 3)
BLOB_THRESHOLD_RANGE = (-0.3, 1.3)
BLOB_BLUR_RANGE_PX = (0.6, 2.5)
BLOB_INTENSITY = 4
LOG_NORMAL_SIGMA_RANGE = (0.1, 0.6)
LOG10_NOISE_SIGMA_RANGE = (-2.5, -1.2)
INVERSION_PROBABILITY = 0.3
CORNER_FREQUENCY_RANGE = (0, 0.03)
"""In cycles/px. The spectrum is flat below this frequency."""


def make_texture(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Return blobs, a log-normal field or a Gaussian field, with white noise, normalized to [0, 1]."""
    image = _make_power_law_noise(shape, rng.uniform(*BACKGROUND_EXPONENT_RANGE), rng)
    match rng.integers(3):
        case 0:
            blob_field = _make_power_law_noise(shape, rng.uniform(*BLOB_EXPONENT_RANGE), rng)
            blobs = (blob_field > rng.uniform(*BLOB_THRESHOLD_RANGE)).astype(np.float32)
            blobs = ndimage.gaussian_filter(blobs, rng.uniform(*BLOB_BLUR_RANGE_PX))
            image = blobs * (BLOB_INTENSITY + rng.random() * image) + BACKGROUND_CONTRAST * image
        case 1:
            image = np.exp(rng.uniform(*LOG_NORMAL_SIGMA_RANGE) * image)
    noise_sigma = 10 ** rng.uniform(*LOG10_NOISE_SIGMA_RANGE)
    image = normalize_min_max(image) + noise_sigma * rng.standard_normal(shape, np.float32)
    return normalize_min_max(-image if rng.random() < INVERSION_PROBABILITY else image)


def _make_power_law_noise(shape: tuple[int, ...], exponent: float, rng: np.random.Generator) -> np.ndarray:
    """Return a Gaussian random field with zero mean and unit variance."""
    frequency = make_radial_frequency(shape, half=True).astype(np.float32)
    frequency[0, 0] = np.inf
    white_spectrum = fft.rfft2(rng.standard_normal(shape, np.float32))
    noise = fft.irfft2(white_spectrum / (frequency + rng.uniform(*CORNER_FREQUENCY_RANGE)) ** exponent, shape)
    return noise / noise.std()
