"""The azimuthal mean of an image, and the radius of a ring in it."""

import numpy as np
from scipy import ndimage

MIN_SEXTANT_FRACTION = 0.3
"""Relative to the mean contrast along the ring."""


def compute_radial_profile(image: np.ndarray) -> np.ndarray:
    """Return the mean at 0, 1, 2 … pixels from the center, up to the nearest edge."""
    return _resample_polar(image).mean(1)


def is_closed_ring(image: np.ndarray, radius_px: float) -> bool:
    """Test whether every sextant of the circle has contrast. A few spots also give the radial profile a peak."""
    polar = _resample_polar(image)
    crest = polar[round(radius_px)] - np.median(polar[-1])
    sextants = ndimage.uniform_filter1d(crest, len(crest) // 6, mode="wrap")
    return bool((sextants * crest.mean() > MIN_SEXTANT_FRACTION * crest.mean() ** 2).all())


def estimate_ring_radius_px(image: np.ndarray) -> float | None:
    """Return the centroid of the radial profile's main extremum above half height, or None if that is a disc."""
    profile = compute_radial_profile(image)
    contrast = profile - np.median(profile[-max(len(profile) // 8, 1) :])
    contrast = contrast * np.sign(contrast[abs(contrast).argmax()])
    weights = (contrast - contrast.max() / 2).clip(0)
    labels, _ = ndimage.label(weights > 0)
    weights = weights * (labels == labels[contrast.argmax()])
    if weights[0] or not weights.any():
        return None
    return float(np.average(np.arange(len(weights)), weights=weights))


def _resample_polar(image: np.ndarray) -> np.ndarray:
    """Return (radii, angles) samples about the center."""
    center = (np.array(image.shape) - 1) / 2
    radii = np.arange(int(center.min()) + 1)
    angles = np.linspace(0, 2 * np.pi, 8 * len(radii), endpoint=False)
    coordinates = center[:, None, None] + np.array([np.sin(angles), np.cos(angles)])[:, None] * radii[:, None]
    return ndimage.map_coordinates(image.astype(float), coordinates, order=3, mode="nearest")
