"""Preparing tiles for alignment: artifact correction, duplicate detection, and intensity normalization."""

from dataclasses import dataclass
from math import ceil
from typing import Self

import numpy as np
import torch
from scipy import ndimage
from scipy.stats import trim_mean
from torch import Tensor
from torch.nn.functional import conv2d

from ..numerics.statistics import estimate_mad_sigma

BORDER_RADIUS_FRACTION = 0.9
"""The background is estimated beyond this fraction of the radius of the inscribed circle."""
MIN_BACKGROUND_VARIANCE_RATIO = 4
"""A term of the background plane is subtracted if its mean square exceeds that due to noise by this factor."""
BACKGROUND_CLIP_SIGMAS = 3
"""Residuals are clipped, so that a neighbouring particle in a corner does not count as background."""
BACKGROUND_ITERATION_COUNT = 3

HOT_PIXEL_CONTRAST_RATIO = 4
"""A hot pixel exceeds all its neighbours by this multiple of the median tile's contrast."""
CONTRAST_RANK = 4
"""The contrast is that of the pixel with this rank, because the brighter ones may be hot."""
MAX_HOT_TILE_FRACTION = 0.25
"""Isolated bright pixels at varying positions in more than this fraction of the tiles are the particles."""

CONTRAST_QUANTILE = 0.95
MAX_CONTRAST_RATIO = 2
"""Relative to that quantile of the tiles' standard deviations."""

FINGERPRINT_COUNT = 4
"""Per tile. A copy that is shifted by a few pixels has nearly all of them in common with the original."""
FINGERPRINT_WEIGHTS = np.array([[0.83, 1.31], [1.13, 0.93], [0.71, 1.07]], np.float32)
"""Arbitrary (y, x) weights for the strides 1, 2 and 4, which hash a patch of 8 × 8 pixels into one value."""
MAX_DUPLICATE_OFFSET_FRACTION = 0.25
"""Tiles that are further apart than this fraction of their side overlap, but show different particles."""
MAX_COLLISION_COUNT = 8
"""Nearly empty tiles have equal fingerprints by chance, and comparing all of them would take quadratic time."""

NORMALIZATION_SAMPLE_COUNT = 256
NORMALIZATION_QUANTILES = 0.02, 0.5, 0.998
MAX_SPARSE_RANGE_RATIO = 0.05
"""Tiles are sparse if the range below their median is less than this fraction of the range above it."""
SPARSE_FOREGROUND_FRACTION = 0.02
"""In sparse tiles, the foreground exceeds the median by this fraction of the range."""
MAX_NORMALIZED_VALUE = 3
"""Larger magnitudes are hot pixels."""
BLUR_SPACING_FRACTION = 0.5
"""Sparse counts are blurred by this fraction of the distance between neighbouring counts, so that those merge."""
MAX_BLUR_SIGMA_PX = 3.0
COMPRESSION_KNEE_FRACTION = 0.45
"""Blurred counts are compressed logarithmically above this fraction of the peak of an isolated median count."""


def correct_artifacts(tiles: np.ndarray) -> np.ndarray:
    """Return a float copy of (n, Y, X) ``tiles`` with a uniform background and without hot pixels."""
    tiles = np.array(tiles, np.float32)
    subtract_background_planes(tiles)
    _replace_hot_pixels(tiles)
    return tiles


def make_border_mask(shape: tuple[int, ...]) -> np.ndarray:
    y = np.arange(shape[0]) - (shape[0] - 1) / 2
    x = np.arange(shape[1]) - (shape[1] - 1) / 2
    return np.hypot(y[:, None], x) > BORDER_RADIUS_FRACTION * min(shape) / 2


def subtract_background_planes(tiles: np.ndarray) -> None:
    """Subtract from each tile, in place, the plane that fits its border. The typical level is preserved."""
    shape = tiles.shape[1:]
    is_border = make_border_mask(shape)
    ramps = np.meshgrid(*(np.linspace(-1, 1, length, dtype=np.float32) for length in shape), indexing="ij")
    terms = np.stack([np.ones(shape, np.float32), *ramps])
    border_terms = terms[:, is_border]
    border_values = tiles[:, is_border]
    pseudoinverse = np.linalg.pinv(border_terms)
    coefficients = np.zeros((len(tiles), 3), np.float32)
    coefficients[:, 0] = np.median(border_values, axis=1)
    for _ in range(BACKGROUND_ITERATION_COUNT):
        residuals = border_values - coefficients @ border_terms
        sigmas = estimate_mad_sigma(residuals[:, ::7], axis=1)
        limits = BACKGROUND_CLIP_SIGMAS * sigmas
        coefficients += residuals.clip(-limits, limits) @ pseudoinverse
    coefficients[:, 0] -= trim_mean(coefficients[:, 0], 0.1)
    noise_variances = np.mean(sigmas**2) * np.sum(pseudoinverse**2, axis=0)
    coefficients *= np.mean(coefficients**2, axis=0) > MIN_BACKGROUND_VARIANCE_RATIO * noise_variances
    if coefficients.any():
        for tile, tile_coefficients in zip(tiles, coefficients, strict=True):
            tile -= np.tensordot(tile_coefficients, terms, 1)


def _replace_hot_pixels(tiles: np.ndarray) -> None:
    pixels = tiles.reshape(len(tiles), -1)
    sorted_sample = np.sort(pixels[:: max(1, len(pixels) // 64)], axis=1)
    background = np.median(sorted_sample[:, sorted_sample.shape[1] // 2])
    contrast = max(
        np.median(sorted_sample[:, -CONTRAST_RANK]) - background,
        background - np.median(sorted_sample[:, CONTRAST_RANK - 1]),
    )
    if not contrast:
        contrast = np.median(sorted_sample[:, -1]) - background
    margin = HOT_PIXEL_CONTRAST_RATIO * contrast
    candidate_indices = np.flatnonzero(pixels.max(1) > background + margin)
    if not contrast or not len(candidate_indices):
        return
    footprint = np.ones((1, 3, 3), bool)
    footprint[0, 1, 1] = False
    candidates = tiles[candidate_indices]
    is_hot = candidates > ndimage.maximum_filter(candidates, footprint=footprint, mode="mirror") + margin
    is_fixed_pattern = is_hot.sum(0) > max(len(tiles) / 2, 1)
    if (is_hot & ~is_fixed_pattern).any((1, 2)).sum() > max(MAX_HOT_TILE_FRACTION * len(tiles), 1):
        is_hot &= is_fixed_pattern
    medians = ndimage.median_filter(candidates, footprint=footprint, mode="mirror")
    tiles[candidate_indices] = np.where(is_hot, medians, candidates)


def find_gross_outliers(tiles: np.ndarray) -> np.ndarray:
    """Flag the tiles with so much more contrast than the others that they would dominate every mean."""
    contrasts = np.array([tile.std() for tile in tiles])
    limit = MAX_CONTRAST_RATIO * np.quantile(contrasts, CONTRAST_QUANTILE, method="lower")
    return (contrasts > limit) & (limit > 0) & (len(tiles) > 2)


def find_duplicates(tiles: np.ndarray) -> np.ndarray:
    """Flag each tile that is a shifted copy of an earlier tile. Their common noise would be mistaken for structure."""
    occurrences: dict[float, list[tuple[int, np.ndarray]]] = {}
    is_duplicate = np.zeros(len(tiles), bool)
    for index, tile in enumerate(tiles):
        fingerprints = _compute_fingerprints(tile)
        is_duplicate[index] = any(
            _is_shifted_copy(tile, tiles[other_index], position - other_position)
            for value, position in fingerprints
            for other_index, other_position in occurrences.get(value, [])[-MAX_COLLISION_COUNT:]
        )
        if not is_duplicate[index]:
            for value, position in fingerprints:
                occurrences.setdefault(value, []).append((index, position))
    return is_duplicate


def _compute_fingerprints(tile: np.ndarray) -> list[tuple[float, np.ndarray]]:
    """Return the largest patch hashes with their positions, a selection that is invariant under translation."""
    hashes = tile.astype(np.float32)
    for stride, (y_weight, x_weight) in zip((1, 2, 4), FINGERPRINT_WEIGHTS, strict=True):
        hashes = hashes[stride:] + y_weight * hashes[:-stride]
        hashes = hashes[:, stride:] + x_weight * hashes[:, :-stride]
    values = hashes.ravel()
    indices = np.argpartition(values, -min(FINGERPRINT_COUNT, len(values)))[-FINGERPRINT_COUNT:]
    return [(float(values[index]), np.array(divmod(index, hashes.shape[1]))) for index in indices]


def _is_shifted_copy(tile: np.ndarray, other: np.ndarray, offset: np.ndarray) -> bool:
    if abs(offset).max() > MAX_DUPLICATE_OFFSET_FRACTION * min(tile.shape):
        return False
    overlap = _crop_overlap(tile, offset)
    return bool(np.array_equal(overlap, _crop_overlap(other, -offset)) and overlap.min() < overlap.max())


def _crop_overlap(tile: np.ndarray, offset: np.ndarray) -> np.ndarray:
    dy, dx = offset
    return tile[max(dy, 0) : tile.shape[0] + min(dy, 0), max(dx, 0) : tile.shape[1] + min(dx, 0)]


@dataclass(frozen=True)
class IntensityNormalizer:
    """A transform that limits the influence of bright spots on matching. Averages use the original values."""

    background: float
    scale: float
    blur_sigma_px: float = 0

    @property
    def is_sparse(self) -> bool:
        """Whether the tiles are mostly empty count images, whose brightest spots would dominate every match."""
        return self.blur_sigma_px > 0

    @classmethod
    def from_tiles(cls, tiles: np.ndarray) -> Self:
        sample = tiles[:: max(1, len(tiles) // NORMALIZATION_SAMPLE_COUNT)].astype(np.float32)
        odd_stride = max(1, sample.size // 2**17) | 1
        low, median, high = np.quantile(sample.ravel()[::odd_stride], NORMALIZATION_QUANTILES).tolist()
        if high <= median:
            high = float(sample.max())
        scale = max(high - median, median - low) or 1.0
        if median - low >= MAX_SPARSE_RANGE_RATIO * (high - median):
            return cls(median, scale)
        is_foreground = sample > median + SPARSE_FOREGROUND_FRACTION * scale
        density = ndimage.uniform_filter(is_foreground.astype(np.float32), (1, 5, 5))[is_foreground].mean()
        blur_sigma_px = min(BLUR_SPACING_FRACTION / float(density) ** 0.5, MAX_BLUR_SIGMA_PX)
        return cls(median, float(np.median(sample[is_foreground])) - median, blur_sigma_px)

    def normalize_tiles(self, tiles: Tensor) -> Tensor:
        """Return the compressed tiles with a zero border mean, because the background does not depend on the pose."""
        compressed = self._compress_values((tiles - self.background) / self.scale)
        is_border = torch.from_numpy(make_border_mask(tiles.shape[1:])).to(tiles.device)
        return compressed - compressed[:, is_border].mean(1)[:, None, None]

    def _compress_values(self, tiles: Tensor) -> Tensor:
        if not self.is_sparse:
            return tiles.clamp(-MAX_NORMALIZED_VALUE, MAX_NORMALIZED_VALUE)
        radius = ceil(3 * self.blur_sigma_px)
        offsets = torch.arange(-radius, radius + 1, device=tiles.device)
        kernel = torch.exp(-(offsets**2) / (2 * self.blur_sigma_px**2))
        kernel /= kernel.sum()
        blurred = conv2d(tiles[:, None], kernel.view(1, 1, -1, 1), padding="same")
        blurred = conv2d(blurred, kernel.view(1, 1, 1, -1), padding="same")[:, 0]
        return (blurred.clamp(min=0) / (COMPRESSION_KNEE_FRACTION * kernel.max() ** 2)).log1p()
