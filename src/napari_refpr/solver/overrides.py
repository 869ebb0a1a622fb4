"""The solver's arguments that are objects rather than settings: a custom denoiser and an initial estimate."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from torch import Tensor

from ..priors.denoiser import Denoiser, NoiseLevel, denoise
from ..runtime.errors import InputError
from ..schema.images import Images, as_numeric_array, require_finite
from ..schema.measurement import Measurement
from ..schema.solver import SolverSettings


@dataclass(frozen=True)
class CheckedDenoiser:
    """A user's denoiser, whose output is validated without reading it from the device."""

    function: Denoiser

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InputError(f"`denoiser` must be callable as denoiser(images, sigma); got {self.function!r}.")

    def __call__(self, images: Tensor, noise_sigma: NoiseLevel) -> Tensor:
        output = self.function(images, noise_sigma)
        if not isinstance(output, Tensor) or output.shape != images.shape:
            actual = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else type(output).__name__
            raise InputError(f"`denoiser` must return a tensor of shape {tuple(images.shape)}; got {actual}.")
        return output.to(images)


@dataclass(frozen=True)
class SolverOverrides:
    denoiser: Denoiser = denoise
    initial_fields: np.ndarray | None = None
    """(planes, Y, X): real or complex transmissions."""

    @classmethod
    def from_arguments(
        cls,
        measurement: Measurement,
        settings: SolverSettings,
        denoiser: Denoiser | None,
        initial_estimate: Images | None,
    ) -> Self:
        if denoiser is not None and not (settings.prior and settings.method == "default"):
            raise InputError(
                f"`denoiser` requires prior=True and method='default'; got {settings.prior} and {settings.method!r}."
            )
        initial_fields = None if initial_estimate is None else _convert_initial_estimate(measurement, initial_estimate)
        return cls(denoise if denoiser is None else CheckedDenoiser(denoiser), initial_fields)

    def select_planes(self, planes: slice) -> Self:
        return self if self.initial_fields is None else replace(self, initial_fields=self.initial_fields[planes])

    def get_provenance(self) -> dict[str, Any]:
        """Name the arguments that the saved settings do not reproduce."""
        names = ["denoiser"] * (self.denoiser is not denoise) + ["initial_estimate"] * (self.initial_fields is not None)
        return {"custom_solver_arguments": names} if names else {}


def _convert_initial_estimate(measurement: Measurement, initial_estimate: Images) -> np.ndarray:
    images = np.asarray(as_numeric_array(initial_estimate, "`initial_estimate`"))
    require_finite(images, "`initial_estimate`")
    shape = measurement.image_shape
    value_map = measurement.instrument.value_map
    if images.shape not in (shape, shape[-2:]):
        raise InputError(f"`initial_estimate` must have the target's shape {shape}; got {images.shape}.")
    if np.iscomplexobj(images) and value_map.specimen != "complex":
        raise InputError(f"`initial_estimate` must be real for a {value_map.specimen} specimen; got {images.dtype}.")
    return value_map.to_field(np.broadcast_to(images, shape)).reshape(-1, *shape[-2:])
