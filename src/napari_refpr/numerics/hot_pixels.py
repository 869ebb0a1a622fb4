"""Detection of hot pixels, dead pixels and cosmic rays, with and without a predicted frame."""

import numpy as np

from .neighborhoods import gather_neighborhoods

MIN_SPIKE_RATIO = 12
"""No pixel of an oversampled pattern is this many times brighter than all its neighbours."""
MEDIAN_SAMPLE_SIZE = 4096
MIN_OUTLIER_SIGMAS = 8
MIN_OUTLIER_NEIGHBORHOOD_RATIO = 7
"""An outlier's residual is this many times the median residual of its 5 × 5 neighbourhood."""
TWO_SIGMA_QUANTILE = 0.95
"""The quantile of a normal variable's magnitude that lies at two standard deviations."""


def detect_isolated_spikes(frames: np.ndarray) -> np.ndarray:
    """Return where a pixel of (..., rows, columns) is far brighter than its eight neighbours, none of which is NaN."""
    is_spike = np.zeros(frames.shape, bool)
    sample_stride = frames.shape[-2] * frames.shape[-1] // MEDIAN_SAMPLE_SIZE | 1
    for index in np.ndindex(frames.shape[:-2]):
        if frames[index].max() < MIN_SPIKE_RATIO * np.median(frames[index].ravel()[::sample_stride]):
            continue
        frame = np.nan_to_num(frames[index])
        positive_values = frame[frame > 0]
        stride = positive_values.size // MEDIAN_SAMPLE_SIZE | 1
        median_value = np.median(positive_values[::stride]) if positive_values.size else 0
        rows, columns = np.nonzero(frame > MIN_SPIKE_RATIO * median_value)
        windows = gather_neighborhoods(np.nan_to_num(frames[index], nan=np.inf), rows, columns, radius=1)
        neighbors = np.delete(windows.reshape(-1, 9), 4, axis=1)
        max_neighbor = neighbors.max(1, initial=0).astype(float)
        is_spike[index][rows, columns] = frame[rows, columns] > MIN_SPIKE_RATIO * (max_neighbor + median_value)
    return is_spike


def detect_residual_outliers(frame: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return where the amplitude residual far exceeds both the noise and the residuals of the neighbours.

    The second condition excludes the residual of a local minimum of the solver, which is spatially correlated.
    """
    residual = np.nan_to_num(abs(np.sqrt(frame.clip(0)) - np.sqrt(predicted.clip(0))))
    sigma = np.quantile(residual[np.isfinite(frame)], TWO_SIGMA_QUANTILE) / 2
    rows, columns = np.nonzero(residual > MIN_OUTLIER_SIGMAS * sigma)
    local_median = np.median(gather_neighborhoods(residual, rows, columns, radius=2).reshape(-1, 25), axis=1)
    is_outlier = np.zeros(frame.shape, bool)
    is_outlier[rows, columns] = residual[rows, columns] > MIN_OUTLIER_NEIGHBORHOOD_RATIO * local_median
    return is_outlier
