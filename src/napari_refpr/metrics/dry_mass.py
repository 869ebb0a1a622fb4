"""The dry mass of labelled objects, from their optical path difference."""

from math import prod

import numpy as np

from ..runtime.errors import InputError
from ..schema.cells import REFRACTIVE_INCREMENT_ML_PER_G


def compute_pixel_mass_pg(
    optical_path_um: np.ndarray, pixel_size_um: tuple[float, float], refractive_increment_ml_per_g: float
) -> np.ndarray:
    """Return the dry mass in each pixel: its optical volume divided by the refractive increment."""
    return optical_path_um * np.prod(pixel_size_um) / refractive_increment_ml_per_g


def measure_dry_mass(
    optical_path_um: np.ndarray, labels: np.ndarray, pixel_size_um: tuple[float, float]
) -> dict[int, np.ndarray]:
    """Return the dry mass in pg of each positive label, with one value per plane of ``optical_path_um`` (..., Y, X)."""
    pixel_mass_pg = compute_pixel_mass_pg(optical_path_um, pixel_size_um, REFRACTIVE_INCREMENT_ML_PER_G)
    return {int(label): (pixel_mass_pg * (labels == label)).sum((-2, -1)) for label in np.unique(labels[labels > 0])}


def compute_max_equivalent_diameter_px(labels: np.ndarray) -> float:
    """Return the diameter of a disc with the largest label's mean area per plane of ``labels`` (..., Y, X)."""
    _, pixel_counts = np.unique(labels[labels > 0], return_counts=True)
    max_area_px = pixel_counts.max(initial=0) / prod(labels.shape[:-2])
    return float(2 * np.sqrt(max_area_px / np.pi))


def require_measurable_width(labels: np.ndarray, max_width_px: float) -> None:
    """Raise InputError if an object in ``labels`` (..., Y, X) exceeds an in-line hologram's ``max_width_px``."""
    diameter_px = compute_max_equivalent_diameter_px(labels)
    if diameter_px > max_width_px:
        raise InputError(
            "At this distance, an in-line hologram underestimates the phase of objects wider than "
            f"{max_width_px:.0f} px; got one of {diameter_px:.0f} px in `labels`: "
            "use an off-axis hologram, or a longer distance."
        )
