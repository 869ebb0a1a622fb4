"""Robust statistics."""

import numpy as np
from scipy.special import ndtri

MAD_TO_SIGMA = float(1 / ndtri(0.75))
"""The standard deviation of a normal distribution divided by its median absolute deviation."""

MODE_SAMPLE_SIZE = 2**13
MODE_INTERVAL_SIZE = 2**8
"""The half-sample mode is the median of the shortest interval that contains at most this many samples."""


def estimate_mad_sigma(residuals: np.ndarray, axis: int | None = None) -> np.ndarray:
    """Estimate the standard deviation of zero-mean ``residuals`` from their median magnitude. ``axis`` is kept."""
    return MAD_TO_SIGMA * np.median(abs(residuals), axis=axis, keepdims=axis is not None)


def estimate_half_sample_mode(image: np.ndarray) -> float:
    """Estimate the most frequent value by repeatedly keeping the shortest interval with half of the samples."""
    values = np.sort(image.ravel()[:: image.size // MODE_SAMPLE_SIZE | 1])
    while len(values) > MODE_INTERVAL_SIZE:
        half_count = len(values) // 2
        start = np.argmin(values[half_count:] - values[: len(values) - half_count])
        values = values[start : start + half_count]
    return float(np.median(values))
