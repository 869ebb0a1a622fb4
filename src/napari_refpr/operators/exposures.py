"""Conversion of camera counts to photoelectrons, and high-dynamic-range merging of an exposure series."""

from dataclasses import dataclass

import numpy as np

from ..schema.images import Array
from ..schema.instrument import Instrument


@dataclass(frozen=True)
class MergedExposures:
    """The weighted sum of each plane's unmasked, unsaturated exposures. Arrays have shape (planes, rows, columns)."""

    electrons: np.ndarray
    dose_fraction: np.ndarray | float
    """The fraction of the total dose that contributes to ``electrons``. Zero where no exposure is usable."""
    read_variance: np.ndarray | float
    saturated_lower_bound: np.ndarray | None
    """Where all exposures saturate, the minimum electron count at the total dose that explains it; elsewhere zero."""


def merge_exposures(instrument: Instrument, frames: Array, modeled_mask: np.ndarray | None) -> MergedExposures:
    """Merge ``frames`` (planes, exposures, rows, columns), ignoring pixels at which ``modeled_mask`` is False."""
    detector = instrument.detector
    counts = np.asarray(frames, np.float32)
    electrons = counts if (detector.offset, detector.gain) == (0, 1) else (counts - detector.offset) / detector.gain
    exclusion_masks = [] if instrument.mask is None else [instrument.mask]
    if modeled_mask is not None:
        exclusion_masks.append(~modeled_mask)
    if (
        not exclusion_masks
        and instrument.exposure_count == 1
        and -np.inf < counts.min() <= counts.max() < detector.saturation_level
    ):
        return MergedExposures(electrons[:, 0], 1.0, detector.read_variance, None)

    is_valid = np.isfinite(counts) & ~np.any(exclusion_masks, axis=0)
    is_saturated = is_valid & (counts >= detector.saturation_level)
    is_usable = is_valid & ~is_saturated
    fractions = np.array(detector.exposure_fractions, np.float32)[:, None, None]
    usable_electrons = np.where(is_usable, electrons, 0)
    weights = is_usable.astype(np.float32)
    min_read_variance = detector.read_variance / fractions.max()
    if detector.read_variance and instrument.exposure_count > 1:
        # Inverse-variance weighting: at a dim pixel, a short exposure adds more read noise than signal.
        usable_fraction = (is_usable * fractions).sum(1, keepdims=True)
        signal = (usable_electrons.sum(1, keepdims=True) / (usable_fraction + 1e-20)).clip(0)
        weights *= (signal + min_read_variance) / (signal + detector.read_variance / fractions)
    dose_fraction = (weights * fractions).sum(1)
    lower_bound = None
    if is_saturated.any():
        lower_bound = np.where(is_saturated, electrons / fractions, 0).max(1) * (dose_fraction == 0)
    merged_electrons = (weights * usable_electrons).sum(1)
    return MergedExposures(merged_electrons, dose_fraction, dose_fraction * min_read_variance, lower_bound)
