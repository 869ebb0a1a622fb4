"""Two-dimensional phase unwrapping."""

import numpy as np

from .batching import iterate_batch_slices
from .statistics import MODE_SAMPLE_SIZE, estimate_half_sample_mode

MAX_UNAMBIGUOUS_PHASE_RAD = 6
"""If a phase range is closer to 2π than this, its two ends cannot be distinguished."""
MIN_PHASE_DELAY_RAD = -np.pi / 4
"""In a specimen with nonnegative phase, a lower value is attributed to wrapping, and a higher one to noise."""
PERIOD = np.float32(2 * np.pi)
MAX_CYCLES_PER_SAMPLE = 0.42
"""A band-limited field is unwrapped on a grid on which its highest frequency is at most this."""
MAX_BACKGROUND_PHASE_RAD = 0.2
BLOCK_PIXEL_COUNT = 2**16


def compute_unwrapped_phase(
    fields: np.ndarray, is_nonnegative: bool = False, bandwidth: float = 0.5, is_offset_known: bool = False
) -> np.ndarray:
    """Return the unwrapped phase of ``fields`` (..., Y, X), which are limited to ``bandwidth`` cycles/px.

    The background of every plane is set to zero, so that a time series has no jumps of 2π. With ``is_offset_known``,
    its wrapped phase already is zero, and only a multiple of 2π is subtracted.
    """
    phases = np.empty(fields.shape, np.float32)
    stride = max(1, int(MAX_CYCLES_PER_SAMPLE / bandwidth))
    for index in np.ndindex(fields.shape[:-2]):
        phase = phases[index]
        _compute_wrapped_phase(fields[index], out=phase)
        coarse = _unwrap_plane(phase[::stride, ::stride])
        if is_offset_known:
            coarse -= PERIOD * _count_background_wraps(coarse)
        if stride == 1:
            phase[:] = coarse
        else:
            _unwrap_to_nearest(phase, coarse, stride)
        if not is_offset_known:
            phase -= np.float32(estimate_half_sample_mode(phase))
    if is_nonnegative:  # unwrapping can lose 2π where a cell is nearly opaque
        phases += PERIOD * np.ceil((MIN_PHASE_DELAY_RAD - phases) / PERIOD).clip(0)
    return phases


def unwrap_phases(phases: np.ndarray) -> np.ndarray:
    """Unwrap each plane of ``phases`` (planes, Y, X), up to a constant multiple of 2π."""
    return np.array([_unwrap_plane(plane) for plane in phases], np.float32)


def _compute_wrapped_phase(field: np.ndarray, out: np.ndarray) -> None:
    """Return ``np.angle`` in blocks that fit the cache, by torch's vectorized arctangent, which is 3 times faster."""
    import torch

    for rows in iterate_batch_slices(len(field), field.shape[1], BLOCK_PIXEL_COUNT):
        imaginary, real = (torch.from_numpy(part.astype(np.float32)) for part in (field[rows].imag, field[rows].real))
        torch.atan2(imaginary, real, out=torch.from_numpy(out[rows]))


def _unwrap_plane(phase: np.ndarray) -> np.ndarray:
    """Integrate along rows if the phase has no residues, which is much faster than sorting by reliability."""
    phase = np.ascontiguousarray(phase)
    y_wraps = np.rint(np.diff(phase, axis=0) / PERIOD)
    x_wraps = np.rint(np.diff(phase, axis=1) / PERIOD)
    is_path_independent = np.array_equal(np.diff(y_wraps, axis=1), np.diff(x_wraps, axis=0))
    if is_path_independent:
        first_column_wraps = np.cumsum(np.pad(y_wraps[:, :1], ((1, 0), (0, 0))), 0)
        row_wraps = np.cumsum(np.pad(x_wraps, ((0, 0), (1, 0))), 1)
        return phase - PERIOD * (first_column_wraps + row_wraps)
    from skimage.restoration import unwrap_phase

    return unwrap_phase(np.nan_to_num(phase), rng=0).astype(np.float32)  # it does not terminate on NaN


def _count_background_wraps(phase: np.ndarray) -> float:
    """Return the median number of periods at the pixels whose wrapped phase is nearly zero."""
    samples = phase.ravel()[:: phase.size // MODE_SAMPLE_SIZE | 1]
    wraps = np.rint(samples / PERIOD)
    is_background = abs(samples - PERIOD * wraps) < MAX_BACKGROUND_PHASE_RAD
    return float(np.rint(np.median(wraps[is_background] if is_background.any() else wraps)))


def _unwrap_to_nearest(phase: np.ndarray, coarse: np.ndarray, stride: int) -> None:
    """Add to each pixel of ``phase`` the multiple of 2π that brings it closest to the nearest sample of ``coarse``."""
    rows, columns = (
        np.minimum((np.arange(side) + stride // 2) // stride, count - 1)
        for side, count in zip(phase.shape, coarse.shape, strict=True)
    )
    difference = coarse.take(columns, 1).take(rows, 0)
    difference -= phase
    difference /= PERIOD
    phase += np.multiply(np.rint(difference, out=difference), PERIOD, out=difference)
