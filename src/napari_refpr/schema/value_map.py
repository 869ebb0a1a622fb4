"""The mapping between an image's values and the specimen's transmittance or phase."""

from typing import Literal, Self

import numpy as np

from .images import Array
from .settings import MaxPhase, Settings, Specimen

InputUnits = Literal["auto", "transmittance", "arbitrary", "radians"]


class ValueMap(Settings):
    """Maps ``low`` to ``high`` linearly to the transmittances 0 to 1, or to the phases 0 to ``max_phase``."""

    low: float | tuple[float, ...] = 0
    high: float | tuple[float, ...] = 1
    channel_axis: int = -3
    """The negative index of the axis that ``low`` and ``high`` apply to, if they are tuples."""
    outlier_count: int = 0
    """The number of isolated outliers outside the range."""
    specimen: Specimen = "amplitude"
    max_phase: MaxPhase = 1

    def to_normalized(self, values: Array) -> Array:
        """Map image values to [0, 1], in double precision. Complex values are only divided by ``high``."""
        low, high = self._get_bounds()
        if self.specimen == "complex":
            return np.asarray(values, np.complex128) / high
        return ((np.asarray(values, np.float64) - low) / (high - low)).clip(0, 1)

    def from_normalized(self, normalized: Array) -> Array:
        if (self.low, self.high) == (0, 1):
            return normalized
        low, _ = self._get_bounds()
        return normalized * self.span + low.astype(np.float32)

    def to_field(self, values: Array) -> Array:
        """Map image values to the specimen's transmission function."""
        normalized = self.to_normalized(values)
        return np.exp(1j * self.max_phase * normalized) if self.specimen == "phase" else normalized

    def to_radians(self, values: Array) -> Array:
        """Map the image values of a phase specimen to radians. A lazy array stays lazy."""
        low, _ = self._get_bounds()
        return (values - low.astype(np.float32)) * (np.float32(self.max_phase) / self.span)

    def select_planes(self, stack_shape: tuple[int, ...], planes: int | slice) -> Self:
        """Return the map of one plane (Y, X), or of a range (planes, Y, X), of the flattened stack."""
        if not isinstance(self.low, tuple):
            return self
        low, high = (np.broadcast_to(bound, (*stack_shape, 1, 1)).ravel()[planes] for bound in self._get_bounds())
        return self.replace(low=low.tolist(), high=high.tolist(), channel_axis=-3)

    @property
    def span(self) -> np.ndarray:
        """``high`` − ``low``, shaped to broadcast against the images."""
        low, high = self._get_bounds()
        return (high - low).astype(np.float32)

    @property
    def dtype(self) -> type:
        return np.complex64 if self.specimen == "complex" else np.float32

    def _get_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return ``low`` and ``high``, shaped to broadcast against the images."""
        shape = (-1, *[1] * (-self.channel_axis - 1)) if isinstance(self.low, tuple) else ()
        return np.reshape(self.low, shape).astype(float), np.reshape(self.high, shape).astype(float)
