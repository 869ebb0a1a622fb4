"""Segmentation of one phase image, in which cells are positive peaks on a background of zero-mean noise."""

import numpy as np
from scipy import ndimage
from scipy.special import ndtri
from skimage.morphology import local_maxima, reconstruction
from skimage.segmentation import watershed

from ...numerics.statistics import estimate_mad_sigma
from ...schema.cells import SegmentationSettings

FALSE_POSITIVE_RATE = 1e-3
"""The probability that Gaussian noise exceeds the detection threshold anywhere in a frame."""
MAX_RINGING_RAD = 0.09 * 2
"""The Gibbs overshoot beside the largest step of a field of unit amplitude."""
OUTLINE_SIGMAS = 3
"""A cell ends where its phase falls to this multiple of the background's standard deviation."""
MIN_OUTLINE_RAD = 0.01
"""Applies where a prior has removed the background's noise. It is less than 1 nm of optical path."""
SMOOTHING_SIGMA_PX = 2
"""About half the resolution of an off-axis hologram. It suppresses the saddles that noise makes."""
CONTOUR_FRACTIONS = (0, 0.5, 1)
"""Of a cluster's median phase."""
PHASE_EXPONENT = 0.25
DEBRIS_DIAMETER_RATIO = 0.1


def segment_phase(phase: np.ndarray, settings: SegmentationSettings) -> np.ndarray:
    """Return labels from 1 to the number of cells in ``phase`` (Y, X). Non-finite pixels are background."""
    phase = np.nan_to_num(phase, posinf=0, neginf=0)
    sigma = _estimate_background_sigma(phase)
    min_peak = settings.min_peak_rad or max(-sigma * ndtri(FALSE_POSITIVE_RATE / phase.size), MAX_RINGING_RAD)
    is_peak = phase > min_peak
    foreground = _find_foreground(phase, min(max(OUTLINE_SIGMAS * sigma, MIN_OUTLINE_RAD), min_peak))
    clusters, _ = ndimage.label(foreground)
    boxes = ndimage.find_objects(clusters)
    basins = np.zeros(phase.shape, np.int32)
    basin_count = 0
    for cluster in np.unique(clusters[is_peak]):
        box = boxes[cluster - 1]
        mask = clusters[box] == cluster
        cluster_basins = _split_cluster(phase[box], mask, settings.split_ratio)[mask]
        basins[box][mask] = basin_count + cluster_basins
        basin_count += cluster_basins.max()
    return _select_cells(basins, np.unique(basins[is_peak]), settings.min_diameter_px)


def _estimate_background_sigma(phase: np.ndarray) -> float:
    """Cells only delay the phase, so the negative pixels are a sample of the background alone."""
    negative_values = phase[phase < 0]
    return float(estimate_mad_sigma(negative_values)) if negative_values.size else 0


def _find_foreground(phase: np.ndarray, threshold: float) -> np.ndarray:
    """Threshold with hysteresis: a region below ``threshold`` that never falls to zero is a thin part of a cell."""
    regions, region_count = ndimage.label(phase <= threshold)
    is_foreground = np.ones(region_count + 1, bool)
    is_foreground[regions[phase <= max(phase.min(), 0)]] = False
    is_foreground[0] = True
    return is_foreground[regions]


def _split_cluster(phase: np.ndarray, mask: np.ndarray, split_ratio: float) -> np.ndarray:
    """Divide ``mask`` by a watershed of a height that has a saddle where the cluster is both narrow and thin.

    The height sums the distances to several contours, because a halo fills the neck of the outermost one. The phase
    has a low weight, because organelles are peaks of phase too.
    """
    if not split_ratio:
        return mask.astype(np.int32)
    mask = np.pad(mask, 1)
    phase = np.pad(ndimage.gaussian_filter(phase, SMOOTHING_SIGMA_PX).clip(MIN_OUTLINE_RAD), 1)
    levels = np.multiply(CONTOUR_FRACTIONS, np.median(phase[mask]))
    distances = sum(ndimage.distance_transform_edt(mask & (phase > level)) for level in levels)
    height = distances * phase**PHASE_EXPONENT
    plateaus = local_maxima(reconstruction(split_ratio * height, height))
    markers, _ = ndimage.label(plateaus, np.ones((3, 3)))
    return watershed(-height, markers, mask=mask)[1:-1, 1:-1]


def _select_cells(basins: np.ndarray, candidates: np.ndarray, min_diameter_px: float | None) -> np.ndarray:
    """Renumber those of the ``candidates`` among ``basins`` that are larger than debris, and erase all others."""
    areas = np.bincount(basins.ravel())
    diameters = 2 * np.sqrt(areas[candidates] / np.pi)
    if min_diameter_px is None and len(candidates):
        typical_diameter = np.quantile(diameters, 0.5, weights=areas[candidates], method="inverted_cdf")
        min_diameter_px = DEBRIS_DIAMETER_RATIO * typical_diameter
    cells = candidates[diameters >= (min_diameter_px or 0)]
    labels = np.zeros(len(areas), np.int32)
    labels[cells] = np.arange(1, len(cells) + 1)
    return labels[basins]
