"""One plane of a reconstruction after one iteration."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...results.reconstruction import compute_amplitude, compute_phase
from ...schema.optics import Hologram
from ...schema.value_map import ValueMap
from ..common.layers.source import get_main_component


@dataclass(frozen=True, eq=False)
class Iterate:
    image: np.ndarray
    """(Y, X), in the target's units."""
    value_map: ValueMap
    hologram: Hologram | None
    is_iterated: bool
    """False for the initial estimate."""

    @property
    def amplitude(self) -> np.ndarray:
        return compute_amplitude(self.image, self.value_map)

    @cached_property
    def phase(self) -> np.ndarray:
        return compute_phase(self.image, self.value_map, self.hologram, self.is_iterated)

    @property
    def optical_path_nm(self) -> np.ndarray:
        assert self.hologram and self.hologram.wavelength_nm
        return self.phase * np.float32(self.hologram.wavelength_nm / (2 * np.pi))

    @property
    def main_component(self) -> np.ndarray:
        return getattr(self, get_main_component(self.value_map, self.hologram))
