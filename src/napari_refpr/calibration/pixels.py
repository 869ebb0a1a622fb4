"""Raw pixel values: orientation, dark subtraction, saturation and detector gaps."""

from typing import Any

import numpy as np
from scipy import ndimage

from ..runtime.errors import InputError
from ..runtime.messages import format_shape
from ..schema.calibration import Orientation
from ..schema.images import Array, as_numeric_array

INVERSE_ORIENTATIONS: dict[Orientation, tuple[bool, int, int]] = {
    "upright": (False, 1, 1),
    "mirrored": (False, 1, -1),
    "transposed": (True, 1, 1),
    "turned 90°": (True, 1, -1),
    "turned 180°": (False, -1, -1),
    "flipped": (False, -1, 1),
    "turned 270°": (True, -1, 1),
    "anti-transposed": (True, -1, -1),
}
"""Whether to transpose, then the row step and the column step. The pattern of a real field is centrosymmetric, so the
last four are then equivalent to the first four, which take precedence."""

MIN_SATURATION_LEVEL = 200
MAX_UNSATURATED_TIE_COUNT = 4
"""The maximum of a frame is a saturation level if more pixels than this have that value."""
MIN_GAP_LENGTH_PX = 12
GAP_NEIGHBORHOOD_PX = 15
MAX_EMPTY_FRACTION = 0.15
"""Where under 15 % of the surrounding pixels are empty, a run of 12 empty pixels has a probability of 10⁻¹⁰."""
GAP_SHAPES = (1, MIN_GAP_LENGTH_PX), (MIN_GAP_LENGTH_PX, 1), (3, 4)
EMPTY_LINE_SIGNIFICANCE = 1e-12
"""An empty row or column is a gap if its probability under shot noise is below this."""


def orient_upright(frames: Array, orientation: Orientation) -> Array:
    is_transposed, row_step, column_step = INVERSE_ORIENTATIONS[orientation]
    return (frames.swapaxes(-2, -1) if is_transposed else frames)[..., ::row_step, ::column_step]


def broadcast_calibration_frames(values: Any, frame_shape: tuple[int, ...], label: str) -> np.ndarray:
    """Return a scalar, a frame or a stack of frames with shape (n, rows, columns). Errors name it ``label``."""
    array = np.asarray(as_numeric_array(values, label))
    if array.ndim and array.shape[-2:] != frame_shape:
        raise InputError(
            f"{label} must be {format_shape(frame_shape)} px like the frames; got {format_shape(array.shape[-2:])}."
        )
    return np.broadcast_to(array, np.broadcast_shapes(array.shape, frame_shape)).reshape(-1, *frame_shape)


def detect_saturation_level(raw: np.ndarray) -> float:
    """Return the raw value of a saturated pixel: a maximum that many pixels have, or that equals 2ⁿ − 1."""
    dtype_max = np.iinfo(raw.dtype).max if raw.dtype.kind in "iu" else np.inf
    values = raw[np.isfinite(raw) & (raw < dtype_max)]
    max_value = float(values.max(initial=0))
    if max_value >= MIN_SATURATION_LEVEL:
        tie_count = np.count_nonzero(values == max_value)
        if tie_count > MAX_UNSATURATED_TIE_COUNT or np.log2(max_value + 1) % 1 == 0:
            return max_value
    return float(dtype_max) if raw.dtype.itemsize <= 2 else np.inf


def subtract_dark(raw: Array, dark: np.ndarray, raw_saturation: float, amplitudes: bool) -> tuple[Array, float]:
    """Return the intensities above ``dark``, with NaN at invalid pixels, and the value of all saturated pixels."""
    saturation = raw_saturation - float(np.nanmedian(dark))
    unsaturated = np.minimum(raw.astype(np.float32) - dark, np.float32(saturation * (1 - 1e-6)))
    signal = np.where(raw >= raw_saturation, np.float32(saturation), unsaturated)
    is_invalid = ~np.isfinite(raw)
    if raw.dtype.kind in "iu" and np.iinfo(raw.dtype).max != raw_saturation:
        is_invalid = raw == np.iinfo(raw.dtype).max
    signal = np.where(is_invalid, np.float32(np.nan), signal)
    if amplitudes:
        return signal * abs(signal), float(np.float32(saturation) ** 2)
    return signal, float(np.float32(saturation))


def detect_gaps(raw: np.ndarray) -> np.ndarray:
    """Return a mask of the gaps between detector modules, and of shadows, that are stored as a value ≤ 0."""
    is_gap = np.zeros(raw.shape, bool)
    sentinels, pixel_counts = np.unique(raw[raw <= 0], return_counts=True)
    for sentinel in sentinels[pixel_counts >= MIN_GAP_LENGTH_PX]:
        is_empty = raw == sentinel
        is_in_run = np.any([ndimage.binary_opening(is_empty, np.ones(shape)) for shape in GAP_SHAPES], axis=0)
        empty_density = ndimage.uniform_filter((is_empty & ~is_in_run) * 1.0, GAP_NEIGHBORHOOD_PX)
        outside_run_density = ndimage.uniform_filter(~is_in_run * 1.0, GAP_NEIGHBORHOOD_PX)
        is_significant = empty_density <= MAX_EMPTY_FRACTION * outside_run_density + 1e-9
        is_gap |= is_in_run & is_significant & (is_empty.mean() < 0.5)
        # At a low dose, only an entire row or column is significant.
        if is_empty.mean() ** min(raw.shape) < EMPTY_LINE_SIGNIFICANCE:
            is_gap |= is_empty.all(0) | is_empty.all(1, keepdims=True)
    return is_gap
