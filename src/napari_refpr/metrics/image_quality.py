"""Image quality relative to a ground truth."""

from typing import Any

import numpy as np

from ..runtime.errors import InputError, convert_memory_errors
from ..schema.images import Images, as_numeric_array, require_finite
from ..schema.value_map import ValueMap

MAX_PSNR_DB = 140
"""Corresponds to the rounding error of single precision."""


@convert_memory_errors()
def compute_psnr(estimate: Images, truth: Images, data_range: float | None = None) -> np.ndarray:
    """Compute the peak signal-to-noise ratio of each plane.

    Parameters
    ----------
    estimate : array, shape (..., Y, X)
        Real or complex images.
    truth : array, shape (..., Y, X)
        Its leading axes are broadcast against those of ``estimate``, so that ``result.stack`` gives one value for each
        iteration and plane.
    data_range : float, optional
        The peak value, in the images' units. By default the maximum minus the minimum of all of ``truth`` or, if that
        is complex, its largest magnitude.

    Returns
    -------
    array, shape (...)
        In dB, and at most 140.

    Examples
    --------
    >>> truth = np.eye(4)
    >>> float(compute_psnr(truth + 0.01, truth).round(6))
    40.0
    """
    estimate = np.asarray(as_numeric_array(estimate, "`estimate`"))
    truth = np.asarray(as_numeric_array(truth, "`truth`"))
    require_finite(truth, "`truth`")
    leading_sizes = zip(estimate.shape[-3::-1], truth.shape[-3::-1], strict=False)
    is_broadcastable = all(1 in sizes or sizes[0] == sizes[1] for sizes in leading_sizes)
    if truth.ndim < 2 or not truth.size or estimate.shape[-2:] != truth.shape[-2:] or not is_broadcastable:
        raise InputError(f"`estimate` and `truth` must be images of one shape; got {estimate.shape} and {truth.shape}.")
    truth = truth.astype(np.result_type(truth, float))
    if data_range is None:
        data_range = abs(truth).max() if np.iscomplexobj(truth) else np.ptp(truth)
    if not 0 < data_range < np.inf:
        raise InputError(f"`data_range`, by default the range of `truth`, must be positive; got {data_range:g}.")
    mean_squared_error = np.mean(abs((estimate - truth) / data_range) ** 2, axis=(-2, -1))
    return -10 * np.log10(np.maximum(mean_squared_error, 10 ** (-MAX_PSNR_DB / 10)))


def compute_normalized_psnr(estimate: np.ndarray, truth: np.ndarray, value_map: ValueMap) -> np.ndarray:
    """Return the PSNR of each plane in dB, with the range of ``value_map`` as the peak value."""
    return compute_psnr(value_map.to_normalized(estimate), value_map.to_normalized(truth), data_range=1)


def compute_phase_error_mrad(psnr_db: Any, value_map: ValueMap) -> Any:
    """Convert the PSNR of a phase specimen, a scalar or an array, to its RMS phase error."""
    return 1000 * value_map.max_phase * 10 ** (-psnr_db / 20)


def compute_normalized_ssim(estimate: np.ndarray, truth: np.ndarray, value_map: ValueMap) -> float:
    """Return the structural similarity of the magnitudes of two planes."""
    from skimage.metrics import structural_similarity

    normalized_estimate = abs(value_map.to_normalized(estimate)).astype(np.float32)
    normalized_truth = abs(value_map.to_normalized(truth)).astype(np.float32)
    window_size = 7 if min(estimate.shape) >= 7 else 3
    return float(structural_similarity(normalized_estimate, normalized_truth, data_range=1, win_size=window_size))
