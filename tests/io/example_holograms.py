"""Measurements and reconstructions that set the fields of format version 3. Their values equal those in released/3."""

import numpy as np

from napari_refpr.schema.measurement import Measurement
from napari_refpr.schema.optics import Hologram
from napari_refpr.schema.reference import Reference
from napari_refpr.schema.value_map import ValueMap

OPTICS = Hologram(
    kind="off-axis",
    wavelength_nm=532,
    medium_index=1.333,
    pitch_um=0.2,
    pixel_aspect=2,
    distance_mm=0.02,
    carrier=(0.25, -0.125),
    pupil=0.1,
    background_fit="plane",
    curvature_rad=12.5,
    tilt_rad=1.5,
    focus_curve=((-0.02, 1), (0.02, 0.5), (0.04, 2)),
    is_focus_uncertain=True,
    alternative_kind="in-line",
)
RESULTS = {
    "hologram with findings": Measurement(
        np.arange(64, dtype=np.uint16).reshape(8, 8),
        Reference(np.full((8, 8), 1j, np.complex64)),
        photons=100,
        optics=OPTICS,
        value_map=ValueMap(specimen="complex"),
        background_mask=np.eye(8, dtype=bool),
    )
}
