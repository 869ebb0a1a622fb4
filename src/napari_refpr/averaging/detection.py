"""The statistics of particle detection: a whitened matched filter, its peaks, and their false discovery rate.

The model of a field is a sum of scaled copies of one template, on Gaussian noise with any smooth power spectrum.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage, signal
from scipy.spatial import KDTree

from ..numerics.statistics import MAD_TO_SIGMA

FALSE_DISCOVERY_RATE = 0.01
"""The expected fraction of the picks that are noise."""
MIN_HEIGHT_FRACTION = 0.3
"""Relative to the typical particle. Weaker peaks are debris or out of focus, however significant they are."""
MIN_POPULATION_MARGIN = 2
"""Peaks are a population, not the tail of the noise, if their median exceeds the detection limit by this factor."""
MIN_SEPARATION_RADII = 1.5
INTERSECTION_RADII = 1.75
"""Within this distance a ring can be composed of the arcs of its neighbours."""
OVERLAP_RADII = 2.6
"""Within this distance the filter overlaps another particle."""
MIN_NEIGHBOR_FRACTION = 0.45
"""The angular structure of a particle, which the template lacks, gives lower peaks than this where they overlap."""
RIDGE_TEST_RADII = 1.2
"""The distance at which the response to a particle has fallen to zero, and that to an edge has not."""
MAX_RIDGE_FRACTION = 0.5
MAX_STEP_RATIO = 2
"""A peak at which a step matches this much better than the template lies on an edge."""
MIN_NOISE_BLOCK_PX = 64
NOISE_BLOCK_RADII = 16
"""The side of the blocks within which the noise level is constant."""
NOISE_ITERATION_COUNT = 4
MIN_BACKGROUND_FRACTION = 0.1
MAX_SPECTRUM_PATCH_COUNT = 256


class Detection(NamedTuple):
    """The output of one matched filter."""

    scores: np.ndarray
    """(Y, X): the filtered field."""
    response: np.ndarray
    """The filtered template, with a maximum of 1."""
    peaks: np.ndarray
    """(n, 2): the indices of the local maxima, strongest first."""
    heights: np.ndarray
    """(n,): their scores, without the contributions of edges and of stronger peaks."""

    @property
    def strong_peaks(self) -> np.ndarray:
        return self.peaks[self.heights > MIN_HEIGHT_FRACTION * estimate_typical_height(self.heights)]

    @property
    def peak_energy(self) -> float:
        """The sum of the squared heights: twice the log-likelihood ratio against a field without particles."""
        return float(np.sum(self.heights[self.heights > MIN_HEIGHT_FRACTION * self.heights.max(initial=0)] ** 2))

    def interpolate_peaks(self) -> np.ndarray:
        """Return the vertex of the parabola through each peak and its two neighbours, along each axis."""
        padded = np.pad(self.scores, 1, "reflect")
        offsets = []
        for step in np.eye(2, dtype=int):
            before, center, after = (padded[tuple((self.peaks + 1 + sign * step).T)] for sign in (-1, 0, 1))
            offsets.append((after - before) / (2 * (2 * center - before - after) + 1e-20))
        return self.peaks + np.transpose(offsets)


def apply_matched_filter(
    field: np.ndarray, template: np.ndarray, kernel: np.ndarray, radius: float, step_scores: np.ndarray
) -> Detection:
    """Correlate ``field`` with ``kernel``, a filter for ``template``, and find the peaks."""
    kernel = (kernel / (np.linalg.norm(kernel) + 1e-20)).astype(np.float32)
    scores = signal.fftconvolve(np.pad(field, len(kernel) // 2, "reflect"), kernel, "valid")
    response = signal.fftconvolve(template, kernel)
    response /= response.max() + 1e-20
    # The FFT leaves rounding errors in the empty parts of a field.
    min_score = 100 * np.finfo(np.float32).eps * abs(scores).max()
    peaks = np.argwhere((scores == ndimage.maximum_filter(scores, 3)) & (scores > min_score))
    heights = scores[tuple(peaks.T)]
    heights *= _measure_ridge_heights(scores, peaks, radius) < MAX_RIDGE_FRACTION * heights
    heights *= step_scores[tuple(peaks.T)] < MAX_STEP_RATIO * heights
    order = np.argsort(-heights, kind="stable")[: np.sum(heights > 0)]
    heights = _subtract_sidelobes(peaks[order], heights[order], response, radius)
    return Detection(scores, response, peaks[order][heights > 0], heights[heights > 0])


def compute_step_scores(field: np.ndarray, radius: float) -> np.ndarray:
    """Return the output of a matched filter for a step in any direction: a Gaussian derivative of unit norm."""
    sigma = radius / np.sqrt(2)
    return np.sqrt(8 * np.pi) * sigma**2 * ndimage.gaussian_gradient_magnitude(field, sigma, truncate=3)


def whiten_kernel(kernel: np.ndarray, field: np.ndarray) -> np.ndarray:
    """Divide ``kernel`` by the noise spectrum: the median periodogram of patches, which few particles influence.

    The mean noise power in the kernel's passband is added to the spectrum. Otherwise the filter would rely on the
    frequencies without noise, at which neither the template nor the particles are accurate.
    """
    padding = min(len(kernel), (min(field.shape) - len(kernel)) // 2)
    if padding < 0:
        return kernel
    padded = np.pad(kernel, padding)
    side = len(padded)
    stride = max(side // 2, int(np.sqrt(field.size / MAX_SPECTRUM_PATCH_COUNT)))
    patches = sliding_window_view(field, padded.shape)[::stride, ::stride].reshape(-1, side, side)
    taper = signal.windows.hann(side)
    power = np.median(abs(fft.rfft2(patches * np.outer(taper, taper))) ** 2, axis=0)
    spectrum = fft.rfft2(padded)
    mean_power = np.average(power, weights=abs(spectrum) ** 2 + 1e-30) + 1e-30
    return fft.irfft2(spectrum / (1 + power / mean_power), padded.shape)


def compute_z_scores(detection: Detection, radius: float, min_sigma: float) -> tuple[np.ndarray, float]:
    """Return the heights in standard deviations of the local noise, and the default threshold for them.

    In a crowded field the particles dominate the variance of the scores. The noise is therefore measured after
    subtracting the discoveries, which are initially all peaks, until the two are consistent.
    """
    scores, response, peaks, heights = detection
    gradient_variances = [np.mean(np.diff(scores, axis=axis) ** 2) for axis in (0, 1)]
    resel_count = scores.size * np.sqrt(np.prod(gradient_variances)) / (np.mean(scores**2) + 1e-30)
    positions = detection.interpolate_peaks()
    amplitudes = heights.copy()
    is_discovery = np.ones(len(peaks), bool)
    for _ in range(NOISE_ITERATION_COUNT):
        impulses = _render_impulses(scores.shape, positions[is_discovery], amplitudes[is_discovery])
        residual = scores - signal.fftconvolve(impulses, response.astype(np.float32), "same")
        amplitudes[is_discovery] += residual[tuple(peaks[is_discovery].T)] / 2  # the responses overlap
        sigmas = _estimate_local_sigmas(residual, impulses != 0, radius)[tuple(peaks.T)]
        z_scores = heights / np.maximum(sigmas, max(min_sigma, 1e-6 * heights.max(initial=0)))
        limit = _find_discovery_threshold(z_scores, resel_count)
        is_discovery = z_scores >= limit
    return z_scores, max(limit, MIN_HEIGHT_FRACTION * _estimate_particle_z_score(z_scores[is_discovery], limit))


def estimate_typical_height(heights: np.ndarray) -> float:
    """Return the median weighted by the squared height, which many weak peaks do not determine."""
    if not len(heights):
        return 0
    ascending = np.sort(heights).astype(float)
    energy = np.cumsum(ascending**2)
    return float(ascending[np.searchsorted(energy, energy[-1] / 2)])


def interpolate_block_medians(image: np.ndarray, block_side: float) -> np.ndarray:
    """Return the medians of square blocks, linearly interpolated to the shape of ``image``."""
    counts = np.ceil(np.array(image.shape) / block_side).astype(int)
    height, width = image.shape // counts
    blocks = image[: counts[0] * height, : counts[1] * width].reshape(counts[0], height, counts[1], width)
    medians = np.median(blocks, axis=(1, 3))
    return ndimage.zoom(medians, image.shape / counts, order=1, mode="nearest", grid_mode=True)


def _render_impulses(shape: tuple[int, ...], positions: np.ndarray, amplitudes: np.ndarray) -> np.ndarray:
    """Distribute each amplitude bilinearly over the four pixels around its position."""
    impulses = np.zeros(shape, np.float32)
    for corner in np.ndindex(2, 2):
        pixels = np.floor(positions) + corner
        weights = np.prod(1 - abs(pixels - positions), axis=1)
        np.add.at(impulses, tuple(pixels.astype(int).clip(0, np.array(shape) - 1).T), weights * amplitudes)
    return impulses


def _estimate_local_sigmas(residual: np.ndarray, is_particle: np.ndarray, radius: float) -> np.ndarray:
    """Return a map of the noise level. Particles differ from the template, so those pixels are avoided if possible."""
    magnitudes = abs(residual)
    medians = interpolate_block_medians(magnitudes, max(NOISE_BLOCK_RADII * radius, MIN_NOISE_BLOCK_PX))
    median = np.median(magnitudes)
    is_background = ~ndimage.maximum_filter(is_particle, 2 * int(MIN_SEPARATION_RADII * radius) + 1)
    medians = medians.clip(median)
    if is_background.mean() > MIN_BACKGROUND_FRACTION and median > 0:
        medians *= min(np.median(magnitudes[is_background]) / median, 1)
    return MAD_TO_SIGMA * medians


def _find_discovery_threshold(z_scores: np.ndarray, resel_count: float) -> float:
    """Return the Benjamini–Hochberg threshold for the peaks of a smooth Gaussian field.

    The expected number of noise peaks above z is the Euler characteristic of that excursion set (Adler, 1981).
    """
    thresholds = np.arange(1, 10, 0.02)
    false_counts = resel_count * (2 * np.pi) ** -1.5 * thresholds * np.exp(-(thresholds**2) / 2)
    counts = len(z_scores) - np.searchsorted(np.sort(z_scores), thresholds)
    return float(thresholds[np.argmax(false_counts <= FALSE_DISCOVERY_RATE * counts.clip(1))])


def _estimate_particle_z_score(z_scores: np.ndarray, limit: float) -> float:
    """Return the typical score, without a minority of beads that outshines a separate population of particles."""
    typical = estimate_typical_height(z_scores)
    weaker = z_scores[z_scores < MIN_HEIGHT_FRACTION * typical]
    if 2 * len(weaker) > len(z_scores) and np.median(weaker) > MIN_POPULATION_MARGIN * limit:
        return _estimate_particle_z_score(weaker, limit)
    return typical


def _measure_ridge_heights(scores: np.ndarray, peaks: np.ndarray, radius: float) -> np.ndarray:
    """Return the level at which the score continues on two opposite sides of each peak, as it does along an edge."""
    angles = np.linspace(0, 2 * np.pi, 32, endpoint=False).reshape(2, 1, -1)
    coordinates = peaks.T[:, None, :, None] + RIDGE_TEST_RADII * radius * np.array([np.sin(angles), np.cos(angles)])
    return ndimage.map_coordinates(scores, coordinates, order=1, mode="nearest").min(0).max(1).clip(0)


def _subtract_sidelobes(peaks: np.ndarray, heights: np.ndarray, response: np.ndarray, radius: float) -> np.ndarray:
    """Remove each peak's ``response`` from the weaker ones, because the gap between three rings resembles a ring."""
    center = len(response) // 2
    pairs = KDTree(peaks).query_pairs(min(center, OVERLAP_RADII * radius), output_type="ndarray")
    stronger, weaker = pairs[np.argsort(pairs[:, 0], kind="stable")].T
    offsets = peaks[weaker] - peaks[stronger]
    gains = response[tuple((offsets + center).T)].clip(0)
    gains[np.hypot(*offsets.T) < MIN_SEPARATION_RADII * radius] = np.inf
    remaining = heights.tolist()
    for source, target, gain in zip(stronger.tolist(), weaker.tolist(), gains.tolist(), strict=True):
        if remaining[source] > 0:
            remaining[target] -= gain * remaining[source]
    heights = np.array(remaining)
    is_intersecting = np.hypot(*offsets.T) < INTERSECTION_RADII * radius
    intersecting_sums = np.bincount(weaker, heights[stronger].clip(0) * is_intersecting, len(heights))
    heights[weaker[heights[weaker] < MIN_NEIGHBOR_FRACTION * heights[stronger]]] = 0
    heights[heights < MIN_HEIGHT_FRACTION * intersecting_sums] = 0
    return heights
