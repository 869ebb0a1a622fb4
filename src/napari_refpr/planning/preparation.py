"""Preparation of the target and the exposures, which dose sweeps and tolerance analyses share."""

from math import prod

import numpy as np

from ..runtime.errors import InputError
from ..schema.images import Images, ImageStack, as_stack
from ..simulation.simulator import Simulation


def as_single_plane(image: Images) -> ImageStack:
    """Return ``image`` in memory with shape (Y, X)."""
    stack = as_stack(image, "`image`")
    plane_count = prod(stack.data.shape[:-2])
    if plane_count != 1:
        raise InputError(f"`image` must be one plane; got {plane_count:,} planes. Select one from the stack.")
    return ImageStack(np.asarray(stack.data).reshape(stack.data.shape[-2:]), stack.grid.with_rank(2), stack.name)


def with_automatic_exposures(simulation: Simulation) -> Simulation:
    """Use the suggested exposures if the detector can saturate, unless an exposure series or a hologram is set."""
    detector = simulation.settings.detector
    if detector.saturation_level < np.inf and len(detector.exposures) == 1 and not simulation.settings.hologram:
        return simulation.with_suggested_exposures()
    return simulation
