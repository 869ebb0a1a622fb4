"""Estimation of an image's units and value range, robust to hot and dead pixels."""

from typing import NamedTuple

import numpy as np

from ..numerics.batching import iterate_batch_slices
from ..numerics.neighborhoods import gather_neighborhoods
from ..runtime.errors import InputError
from ..schema.images import Array, ImageStack, is_lazy, require_finite
from ..schema.value_map import InputUnits, ValueMap

INLIER_QUANTILES = (0.01, 0.99)
"""The quantiles that define a plane's inlier range, so at most 1 % of its pixels are outliers on each side."""
FENCE_FACTOR = 1.0
"""An outlier lies outside the inlier range by more than this multiple of the range's width (a Tukey fence)."""
QUANTILE_SAMPLE_SIZE = 2**16
MAX_BATCH_PIXELS = 2**22
MAX_DIM_VALUE = 0.25
"""Data of 14 bits or fewer, divided by the 16-bit maximum, do not exceed this."""
MAX_OVERSHOOT = 0.25
"""Noise may take a measured transmittance this far outside [0, 1]."""
MIN_FULL_SPAN = 10 ** (-1 / 20)
"""Scaling a range of at least this width to [0, 1] raises the contrast by at most 1 dB."""
ROUNDING_ERROR = 1e-6


class ValueRange(NamedTuple):
    """``low`` and ``high`` exclude isolated outliers, and ``maximum`` includes them."""

    low: float
    high: float
    maximum: float
    has_outliers: bool


def estimate_value_map(
    stack: ImageStack, label: str, units: InputUnits = "auto", *, supports_value_range: bool = True
) -> ValueMap:
    """Return the map of [0, 1] for transmittances, and otherwise of each channel's range over the whole stack.

    With ``units`` "auto", floats within [0, 1] are transmittances, and floats that may or may not be raise InputError.
    """
    channels = [stack.channel(index).data for index in range(stack.channel_count)]
    ranges = [_estimate_range(channel, label) for channel in channels]
    lows, highs, maxima, outlier_flags = zip(*ranges, strict=True)
    total_range = ValueRange(min(lows), max(highs), max(maxima), any(outlier_flags))
    if stack.data.dtype.kind == "c":
        return ValueMap(high=max(total_range.high, 1))
    if units == "auto":
        is_float = stack.data.dtype.kind in "fb"
        if is_float and _is_ambiguous(total_range):
            alternative = ", or give `value_range`, the values of transmittance 0 and 1" * supports_value_range
            raise InputError(
                f"{label} has floats from {total_range.low:.4g} to {total_range.high:.4g}, which may or may not be "
                f"transmittances. Set `units` to 'transmittance' or 'arbitrary'{alternative}."
            )
        units = "transmittance" if is_float and _is_within_unit_interval(total_range, ROUNDING_ERROR) else "arbitrary"

    if units == "transmittance":
        if not _is_within_unit_interval(total_range, MAX_OVERSHOOT):
            raise InputError(
                f"{label} must lie within 0 to 1 for units='transmittance'; "
                f"got {total_range.low:.4g} to {total_range.high:.4g}."
            )
        bounds = [(0.0, 1.0)] * len(channels)
    elif units == "radians":
        bounds = [(total_range.low, total_range.high)] * len(channels)
    else:
        bounds = list(zip(lows, highs, strict=True))
    outlier_count = sum(
        int(((channel < low) | (channel > high)).sum())
        for channel, (low, high), has_outliers in zip(channels, bounds, outlier_flags, strict=True)
        if has_outliers
    )
    lows, highs = zip(*((low, high if high > low else low + 1) for low, high in bounds), strict=True)
    if len(channels) == 1 or units == "radians":
        return ValueMap(low=lows[0], high=highs[0], outlier_count=outlier_count)
    channel_axis = stack.axes.index("C") - len(stack.axes)
    return ValueMap(low=lows, high=highs, outlier_count=outlier_count, channel_axis=channel_axis)


def _is_within_unit_interval(value_range: ValueRange, tolerance: float) -> bool:
    return -tolerance <= value_range.low <= value_range.high <= 1 + tolerance


def _is_ambiguous(value_range: ValueRange) -> bool:
    """Return whether floats are nearly opaque, or slightly exceed [0, 1] and would gain contrast if rescaled."""
    span = value_range.high - value_range.low
    is_dim = value_range.maximum <= MAX_DIM_VALUE
    if _is_within_unit_interval(value_range, ROUNDING_ERROR):
        return is_dim and span > 0
    return not is_dim and span < MIN_FULL_SPAN and _is_within_unit_interval(value_range, MAX_OVERSHOOT)


def _estimate_range(images: Array, label: str) -> ValueRange:
    lows, highs, maxima, has_outliers = _collect_plane_ranges(images.reshape(-1, *images.shape[-2:])).T
    value_range = ValueRange(float(lows.min()), float(highs.max()), float(maxima.max()), bool(has_outliers.any()))
    if not np.isfinite(value_range).all():
        require_finite(images, label)
    return value_range


def _collect_plane_ranges(planes: Array) -> np.ndarray:
    """Apply ``_estimate_plane_ranges`` in batches, or in chunks if ``planes`` is lazy."""
    if is_lazy(planes):
        whole_planes = planes.rechunk({1: -1, 2: -1})  # type: ignore[attr-defined]
        chunks = (whole_planes.chunks[0], (4,))
        ranges = whole_planes.map_blocks(_estimate_plane_ranges, drop_axis=2, chunks=chunks, meta=np.empty((0, 4)))
        return ranges.compute()
    batches = iterate_batch_slices(len(planes), planes[0].size, MAX_BATCH_PIXELS)
    return np.concatenate([_estimate_plane_ranges(planes[batch]) for batch in batches])


def _estimate_plane_ranges(planes: np.ndarray) -> np.ndarray:
    """Return a (planes, 4) table of the fields of ``ValueRange``."""
    values = (abs(planes) if planes.dtype.kind == "c" else planes).reshape(len(planes), -1)
    maxima = values.max(1)
    ranges = np.stack([values.min(1), maxima, maxima, np.zeros(len(values))], 1).astype(float)
    if planes.dtype.kind in "cb" or not np.isfinite(ranges).all():
        return ranges
    sample = values[:, :: values.shape[1] // QUANTILE_SAMPLE_SIZE | 1]
    low, high = np.quantile(sample, INLIER_QUANTILES, axis=1, method="nearest").astype(float)
    lower_fence, upper_fence = _compute_fences(low, high)
    exceeds_fences = (ranges[:, 0] < lower_fence) | (ranges[:, 1] > upper_fence)
    for index in np.flatnonzero((high > low) & exceeds_fences):
        ranges[index] = _exclude_isolated_outliers(planes[index].astype(float), lower_fence[index], upper_fence[index])
    return ranges


def _exclude_isolated_outliers(plane: np.ndarray, lower_fence: float, upper_fence: float) -> ValueRange:
    """Return one row of that table. An outlier is isolated if its 3 × 3 median lies within the fences."""
    rows, columns = np.nonzero((plane < lower_fence) | (plane > upper_fence))
    local_medians = np.median(gather_neighborhoods(plane, rows, columns, radius=1), axis=(1, 2))
    is_isolated_outlier = np.zeros(plane.shape, bool)
    is_isolated_outlier[rows, columns] = (lower_fence <= local_medians) & (local_medians <= upper_fence)
    remaining = plane[~is_isolated_outlier]
    lower_fence, upper_fence = _compute_fences(remaining.min(), remaining.max())
    inliers = plane[(lower_fence <= plane) & (plane <= upper_fence)]
    return ValueRange(inliers.min(), inliers.max(), plane.max(), inliers.size < plane.size)


def _compute_fences[T: (float, np.ndarray)](low: T, high: T) -> tuple[T, T]:
    margin = FENCE_FACTOR * (high - low)
    return low - margin, high + margin
