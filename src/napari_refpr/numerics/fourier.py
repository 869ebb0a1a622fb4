"""Frequency grids and power spectra."""

import numpy as np
from numpy.typing import DTypeLike
from scipy import fft


def make_frequency_axes(shape: tuple[int, ...], *, half: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Return the unshifted y and x frequencies of the last two axes, in cycles/px, shaped to broadcast.

    With ``half``, the x frequencies are those of ``rfft2``.
    """
    height, width = shape[-2:]
    return fft.fftfreq(height)[:, None], fft.rfftfreq(width) if half else fft.fftfreq(width)


def make_radial_frequency(shape: tuple[int, ...], *, half: bool = False, dtype: DTypeLike = np.float64) -> np.ndarray:
    """Return the magnitude of the frequency at each coefficient of ``fft2`` (with ``half``, ``rfft2``) in cycles/px."""
    y_frequency, x_frequency = make_frequency_axes(shape, half=half)
    return np.hypot(y_frequency.astype(dtype), x_frequency.astype(dtype))


def compute_power_spectrum(image: np.ndarray, window: np.ndarray) -> np.ndarray:
    """Return the unshifted periodogram of ``image`` minus its mean, scaled so that white noise gives its variance."""
    tapered = (image - np.average(image, weights=window)) * window
    return abs(fft.fft2(tapered, workers=-1)) ** 2 / np.sum(window**2)
