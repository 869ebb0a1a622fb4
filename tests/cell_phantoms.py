"""Phase images of cells whose dry mass is known analytically, as reconstructions."""

import numpy as np

import napari_refpr as rp
from napari_refpr.schema.convergence import ConvergenceStatus
from napari_refpr.schema.images import Grid
from napari_refpr.schema.optics import Hologram
from napari_refpr.schema.value_map import ValueMap

SHAPE = (96, 128)
WAVELENGTH_NM = 600
PIXEL_SIZE_UM = (0.5, 0.25)


def make_cell_phase(*cells, shape=SHAPE):
    """Return the sum of paraboloids, each (y, x, radius in px, peak phase in rad)."""
    rows, columns = np.indices(shape)
    phase = np.zeros(shape, np.float32)
    for y, x, radius, peak_rad in cells:
        phase += peak_rad * (1 - ((rows - y) ** 2 + (columns - x) ** 2) / radius**2).clip(0)
    return phase


def compute_cell_mass_pg(radius, peak_rad):
    """A paraboloid has half the volume of its cylinder."""
    area_um2 = np.pi * radius**2 * PIXEL_SIZE_UM[0] * PIXEL_SIZE_UM[1]
    return area_um2 * peak_rad / 2 * WAVELENGTH_NM / 1000 / (2 * np.pi) / 0.18


def make_reconstruction(phase, **grid_fields):
    """Return a converged reconstruction of off-axis holograms with ``phase`` (..., Y, X), which may be lazy."""
    return rp.Reconstruction(
        np.exp(1j * phase).astype(np.complex64),
        residuals=np.zeros((1, *phase.shape[:-2]), np.float32),
        statuses=np.full(phase.shape[:-2], ConvergenceStatus.CONVERGED, np.uint8),
        value_map=ValueMap(specimen="complex"),
        grid=Grid(pixel_size_um=PIXEL_SIZE_UM, **grid_fields).with_rank(phase.ndim),
        hologram=Hologram(kind="off-axis", wavelength_nm=WAVELENGTH_NM),
    )
