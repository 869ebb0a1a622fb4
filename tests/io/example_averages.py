"""Averages that set the fields of format version 3. Their values equal those in released/3."""

import numpy as np

import napari_refpr as rp
from napari_refpr.schema.images import Grid
from napari_refpr.schema.tile_sources import TileSources

from .example_results import POSES, make_ramp

SOURCES = TileSources(
    names=("a", "a", "b", "b"),
    frames=np.array([0, 1, 0, 0]),
    positions_px=make_ramp(4, 2, max_value=70, dtype=float),
    centers_um=1000 + make_ramp(4, 2, dtype=float),
    groups=np.array([-1, -1, 3, 7]),
)

RESULTS = {
    "tiles": rp.ImageStack(make_ramp(4, 6, 6), Grid(axes="QYX"), sources=SOURCES),
    "traced average": rp.Average(*(make_ramp(6, 6) for _ in range(4)), POSES, sources=SOURCES),
}
