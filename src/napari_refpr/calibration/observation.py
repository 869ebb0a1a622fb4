"""The unit of data to which the bench model is fitted."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..schema.calibration import Orientation
from .pixels import orient_upright


@dataclass(frozen=True)
class Observation:
    """A mean frame in counts, with NaN at invalid pixels, and the target that produced it."""

    frame: np.ndarray
    target: np.ndarray | None
    """The complex transmittance. None for a blank, or while it is unknown."""
    repeat_count: int = 1
    interference_group: str | None = None
    """For a flat, the name of the parameter group that holds its interference factor."""
    exposure_fraction: Any = 1
    """Each pixel's fraction of the full exposure, which is below 1 where the long exposures saturated."""

    def orient_upright(self, orientation: Orientation) -> Self:
        return replace(
            self,
            frame=orient_upright(self.frame, orientation),
            exposure_fraction=orient_upright(self.exposure_fraction, orientation),
        )
