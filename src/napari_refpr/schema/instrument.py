"""The instrument: everything except the specimen that determines the expected counts and their noise."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ..runtime.errors import InputError
from ..runtime.messages import format_shape
from .detector import Detector
from .optics import FarField, Optics
from .reference import Reference, as_reference
from .simulation import SimulationSettings
from .value_map import ValueMap


@dataclass(frozen=True, eq=False)
class Instrument:
    """The image formation and noise model of a measurement.

    A camera pixel expects ``photons`` · ``illumination`` · (blur(|wave|²) + ``stray_light``) photons.
    """

    reference: Reference
    frame_shape: tuple[int, int]
    """(rows, columns) of a camera frame."""
    photons: float | None = None
    """Incident photons per target pixel. None means that the counts are noise-free intensities."""
    optics: Optics = field(default_factory=FarField)
    detector: Detector = field(default_factory=Detector)
    noise_model: Literal["shot", "signal-dependent"] = "shot"
    """With "signal-dependent" (Hyder et al.), the variance of an amplitude is proportional to that amplitude."""
    model_tolerance: float = 0
    """The relative error of a predicted intensity that the goodness-of-fit test accepts."""
    mask: np.ndarray | None = None
    """(rows, columns): True where a pixel is ignored in every frame."""
    illumination: np.ndarray | None = None
    """(rows, columns): the relative intensity at each camera pixel."""
    stray_light: np.ndarray | None = None
    """(rows, columns): the intensity that does not interfere with the target's wave."""
    value_map: ValueMap = field(default_factory=ValueMap)
    background_mask: np.ndarray | None = None
    """(rows, columns): True where an off-axis hologram has no specimen. None detects those pixels in each frame."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "reference", as_reference(self.reference))
        object.__setattr__(self, "photons", SimulationSettings(photons=self.photons).photons)
        if self.mask is not None:
            object.__setattr__(self, "mask", np.asarray(self.mask, bool))
            if self.mask.shape != self.frame_shape:
                raise InputError(
                    f"`mask` must be {format_shape(self.frame_shape)} px like the frames; "
                    f"got {format_shape(self.mask.shape)}."
                )
        if isinstance(self.optics, FarField):
            self._require_unique_solution(self.optics)

    def _require_unique_solution(self, optics: FarField) -> None:
        if not optics.alignment and np.less(self.frame_shape, self.reference.image.shape).any():
            raise InputError(
                f"The frames ({format_shape(self.frame_shape)} px) must be larger than the reference "
                f"({format_shape(self.reference.image.shape)} px), normally by a factor of 2 along each axis."
            )
        if self.value_map.specimen == "complex" and not self.reference.is_beside:
            raise InputError(
                'specimen="complex" requires a reference beside the target (pinhole, slit or block): '
                "with an overlapping reference, the solution is not unique."
            )

    @property
    def target_shape(self) -> tuple[int, int]:
        return self.reference.target_shape

    @property
    def exposure_count(self) -> int:
        return len(self.detector.exposures)

    @property
    def electrons(self) -> float:
        """The photoelectrons that an intensity of 1 produces, summed over all exposures."""
        return (self.photons or 1) * self.detector.quantum_efficiency
