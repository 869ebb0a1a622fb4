"""The Fourier ring correlation (FRC), and the resolution that it implies."""

import numpy as np
from scipy import ndimage

from ..numerics.fourier import make_radial_frequency

MIN_FRC_THRESHOLD = 1 / 7
MAX_FRC_THRESHOLD = 1 / 2
THRESHOLD_SIGMAS = 2
"""In standard deviations of the correlation of a ring of noise."""
TAPER_FRACTION = 0.2
"""The outer fraction of the radius over which the window falls to zero."""
PREWHITENING_CORNER_CYCLES = 1.5
"""Lower frequencies are not attenuated further, because high-frequency noise would then leak into them."""
MIN_PASSBAND_POWER_FRACTION = 1e-4
"""Relative to the strongest ring."""
EDGE_RING_COUNT = 3
EDGE_POWER_RATIO = 3e-3
"""At a band limit the power falls this steeply, as a Hann window's does. A blur, which keeps the signal, is gentler."""
NYQUIST_PERIOD_PX = 2.0


def make_circular_window(shape: tuple[int, ...]) -> np.ndarray:
    """Return a radial Tukey window, which is 1 at the center and 0 at the edges."""
    radius = np.hypot(np.linspace(-1, 1, shape[0])[:, None], np.linspace(-1, 1, shape[1]))
    return np.sin(np.pi / 2 * ((1 - radius) / TAPER_FRACTION).clip(0, 1)) ** 2


def make_ring_indices(shape: tuple[int, ...]) -> np.ndarray:
    """Return the frequency of each coefficient of ``fft2``, rounded to whole cycles per shorter side."""
    return np.rint(min(shape) * make_radial_frequency(shape)).astype(int)


def compute_frc(first: np.ndarray, second: np.ndarray, min_power_fraction: float = 0) -> np.ndarray:
    """Return the correlation of two images in rings of 0, 1, 2 … cycles per shorter side.

    The images are windowed, because their borders always correlate. The window leaks low frequencies into all rings,
    where they would dominate a smooth image, so the images are first prewhitened with a Laplacian. Power below
    ``min_power_fraction`` of that of the strongest ring counts as noise.
    """
    side = min(first.shape)
    window = make_circular_window(first.shape)
    ring_indices = make_ring_indices(first.shape).ravel()
    ring_count = side // 2 + 1
    corner_frequency = 2 * np.pi * PREWHITENING_CORNER_CYCLES / side

    def compute_prewhitened_spectrum(image: np.ndarray) -> np.ndarray:
        centered = np.asarray(image, float) - np.average(image, weights=window)
        return np.fft.fft2((corner_frequency**2 * centered - ndimage.laplace(centered)) * window)

    def sum_ring_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.bincount(ring_indices, (left * right.conj()).real.ravel())[:ring_count]

    first_spectrum = compute_prewhitened_spectrum(first)
    second_spectrum = compute_prewhitened_spectrum(second)
    cross_power = sum_ring_products(first_spectrum, second_spectrum)
    power = np.sqrt(
        sum_ring_products(first_spectrum, first_spectrum) * sum_ring_products(second_spectrum, second_spectrum)
    )
    laplacian_response = (2 * np.sin(np.pi * np.arange(len(power)) / side)) ** 2
    gain = np.bincount(ring_indices)[:ring_count] * (corner_frequency**2 + laplacian_response) ** 2
    noise_floor = min_power_fraction * np.max(power / gain) * gain
    return np.concatenate([[1], (cross_power / (power + noise_floor + 1e-300))[1:]])


def compute_frc_thresholds(ring_count: int, variance: np.ndarray | None = None) -> np.ndarray:
    """Return the threshold of each ring: 1/7, or the correlation that noise could reach if that is higher.

    A ring of k cycles has only about πk independent values, and fewer if the ``variance`` map is concentrated.
    """
    fill_fraction = 1.0
    if variance is not None and variance.any():
        variance = variance.astype(float)
        fill_fraction = variance.mean() / np.sqrt(np.mean(variance**2))
    independent_counts = np.pi * fill_fraction * np.arange(ring_count).clip(1)
    return (THRESHOLD_SIGMAS / np.sqrt(independent_counts)).clip(MIN_FRC_THRESHOLD, MAX_FRC_THRESHOLD)


def count_passband_rings(images: np.ndarray) -> int:
    """Return the number of rings up to the band limit of (n, Y, X) ``images``, beyond which they have no power.

    Half sets still correlate there, through the same leakage of the window and of the interpolation.
    """
    height, width = shape = images.shape[1:]
    window = np.outer(np.hanning(height + 2)[1:-1], np.hanning(width + 2)[1:-1]).astype(np.float32)
    power = np.mean(abs(np.fft.fft2((images - images.mean((1, 2), keepdims=True)) * window)) ** 2, axis=0)
    ring_power = ndimage.mean(power, make_ring_indices(shape), np.arange(min(shape) // 2 + 1))
    envelope = np.maximum.accumulate(ring_power[::-1])[::-1]
    is_stopband = envelope < MIN_PASSBAND_POWER_FRACTION * envelope[0]
    is_stopband[EDGE_RING_COUNT:] &= envelope[EDGE_RING_COUNT:] < EDGE_POWER_RATIO * envelope[:-EDGE_RING_COUNT]
    return int(np.append(is_stopband, True).argmax())


def find_crossing_period_px(frc: np.ndarray, side: int, variance: np.ndarray | None = None) -> float:
    """Return the period at which ``frc`` first stays below its threshold for two rings, or NaN if it never does.

    Rings beyond the band limit are NaN, and are ignored.
    """
    margin = (frc - compute_frc_thresholds(len(frc), variance))[~np.isnan(frc)]
    is_below = margin < 0
    crossings = np.flatnonzero(is_below[1:] & np.append(is_below[2:], True)) + 1
    if not len(crossings):
        return np.nan
    ring = crossings[0]
    previous_margin = max(margin[ring - 1], 0)
    return float(side / max(ring + margin[ring] / (previous_margin - margin[ring]), 1))


def estimate_resolution_px(frc: np.ndarray, side: int) -> float:
    """Return the period at which ``frc`` crosses its threshold, or else the Nyquist period."""
    return float(np.nan_to_num(find_crossing_period_px(frc, side), nan=NYQUIST_PERIOD_PX))
