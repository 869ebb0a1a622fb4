"""The parameters of a camera."""

from math import inf
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from ..runtime.errors import InputError
from .settings import Seed, Settings, expand_preset

MAX_EXPOSURE_COUNT = 16
DETECTOR_PRESETS: dict[str, dict[str, Any]] = {
    "ideal": {},
    "16-bit sCMOS": {
        "quantum_efficiency": 0.9,
        "gain": 2,
        "offset": 100,
        "read_noise": 1.5,
        "bit_depth": 16,
        "fill_factor": 1,
    },
    "12-bit camera": {
        "quantum_efficiency": 0.6,
        "gain": 0.4,
        "offset": 32,
        "read_noise": 6,
        "bit_depth": 12,
        "fill_factor": 0.7,
    },
}


class Detector(Settings):
    """The parameters of a camera. The default is an ideal photon counter.

    Parameters
    ----------
    preset : {"ideal", "16-bit sCMOS", "12-bit camera"}, optional
        Initial values, which the other keywords override.
    quantum_efficiency : float
        Photoelectrons per incident photon.
    gain : float
        Counts per electron.
    offset : float
        The dark level, in counts.
    read_noise : float
        The RMS noise of each readout, in electrons.
    bit_depth : int, optional
        If given, counts are rounded to integers below 2 ** ``bit_depth``.
    saturation : float, optional
        The maximum count, if it is lower than ``bit_depth`` allows.
    fill_factor : float
        The photosensitive fraction of a pixel's area; 0 means point sampling.
    binning : int
        The number of pixels along each axis that are read as one.
    dead_fraction, hot_fraction : float
        The fractions of pixels that are insensitive, and that are stuck at a high value.
    defect_seed : int
        Selects which pixels are dead or hot, independently of the ``seed`` of the noise.
    beam_stop_radius : float
        The radius of the blocked disc around zero frequency, in camera pixels.
    exposures : tuple of float
        Relative exposure times, among which the dose is divided.

    Examples
    --------
    >>> Detector(preset="12-bit camera", read_noise=3).saturation_level
    4095
    """

    quantum_efficiency: float = Field(
        1, gt=0, le=1, title="Quantum efficiency", description="Photoelectrons per incident photon."
    )
    gain: float = Field(1, gt=0, title="Gain (counts/e⁻)", description="Counts per electron.")
    offset: float = Field(0, ge=0, title="Offset (counts)", description="The dark level of a pixel.")
    read_noise: float = Field(0, ge=0, title="Read noise (e⁻)", description="The RMS noise of each readout.")
    bit_depth: int | None = Field(
        None, ge=1, le=24, title="Bit depth", description="Counts are integers below 2 to this power."
    )
    saturation: float | None = Field(
        None, gt=0, title="Saturation (counts)", description="The maximum count, if lower than the bit depth allows."
    )
    fill_factor: float = Field(
        0, ge=0, le=1, title="Fill factor", description="The photosensitive fraction of a pixel. 0: point sampling."
    )
    binning: int = Field(1, ge=1, le=8, title="Binning", description="Pixels along each axis that are read as one.")
    dead_fraction: float = Field(0, ge=0, le=0.5, title="Dead pixels", description="The fraction that is insensitive.")
    hot_fraction: float = Field(
        0, ge=0, le=0.5, title="Hot pixels", description="The fraction that is stuck at a high value."
    )
    defect_seed: Seed = Field(0, title="Defect seed", description="Selects which pixels are dead or hot.")
    beam_stop_radius: float = Field(
        0, ge=0, title="Beam stop radius (px)", description="Camera pixels within this radius are blocked."
    )
    exposures: tuple[Annotated[float, Field(gt=0)], ...] = Field(
        (1,),
        min_length=1,
        max_length=MAX_EXPOSURE_COUNT,
        title="Exposures",
        description="Relative exposure times, among which the dose is divided.",
    )

    @model_validator(mode="before")
    @classmethod
    def _expand_preset(cls, values: Any) -> Any:
        return expand_preset(values, DETECTOR_PRESETS, "detector")

    @model_validator(mode="after")
    def _validate_offset(self) -> Self:
        if self.saturation_level <= self.offset:
            raise InputError(
                f"`offset` must be below the saturation level of {self.saturation_level:g} counts; got {self.offset:g}."
            )
        return self

    @property
    def saturation_level(self) -> float:
        """The count at which a pixel saturates; infinite if it never does."""
        return min(self.saturation or inf, 2**self.bit_depth - 1 if self.bit_depth else inf)

    @property
    def pixel_width(self) -> float:
        """The width of the box filter that has the same second moment as a binned pixel, in binned pixels."""
        return (self.binning**2 - 1 + self.fill_factor) ** 0.5 / self.binning

    @property
    def exposure_fractions(self) -> list[float]:
        """The fraction of the dose in each exposure."""
        return [time / sum(self.exposures) for time in self.exposures]

    @property
    def read_variance(self) -> float:
        """The variance of read noise and quantization noise together, in electrons²."""
        quantization_variance = 1 / (12 * self.gain**2) if self.bit_depth else 0
        return self.read_noise**2 + quantization_variance
