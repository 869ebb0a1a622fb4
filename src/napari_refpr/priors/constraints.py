"""Feasible sets of the target. Each constraint applies the denoiser to its own parametrization of the target."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ..numerics.devices import to_tensor
from ..numerics.phase_unwrapping import MAX_UNAMBIGUOUS_PHASE_RAD, MIN_PHASE_DELAY_RAD, unwrap_phases
from ..numerics.tensors import make_phasor
from ..schema.value_map import ValueMap
from .denoiser import Denoiser, NoiseLevel, denoise, is_nonzero
from .total_variation import diffuse_total_variation

PHASE_RANGE_QUANTILE = 0.001
"""The range of an unwrapped phase runs from this quantile to its complement."""


@dataclass(frozen=True)
class Constraint(ABC):
    denoiser: Denoiser = field(default=denoise, kw_only=True)

    @abstractmethod
    def project(self, image: Tensor, noise_sigma: NoiseLevel) -> Tensor:
        """Denoise ``image`` and return the nearest feasible image."""

    def with_threshold(self, threshold: float) -> Self:
        """Return this constraint with another sparsity threshold, if it has one."""
        return self

    def make_initial_image(self, transmittance: Tensor) -> Tensor:
        """Return a feasible initial estimate of the same shape as the real ``transmittance``."""
        return transmittance.clamp(0, 1).to(torch.complex64)

    def to_normalized_image(self, image: Tensor) -> Tensor:
        """Convert an iterate to the form of a result: real, with the value range mapped to 0–1, or complex."""
        return image

    def to_target_field(self, image: Tensor) -> Tensor:
        """Convert an iterate to the target's transmission, relative to the phase of the reference arm."""
        return image

    def apply_denoiser(self, image: Tensor, noise_sigma: NoiseLevel) -> Tensor:
        """Denoise a real image, or the real and imaginary parts of a complex one."""
        if not is_nonzero(noise_sigma):
            return image
        if image.is_complex():
            return torch.complex(self.denoiser(image.real, noise_sigma), self.denoiser(image.imag, noise_sigma))
        return self.denoiser(image, noise_sigma)


@dataclass(frozen=True)
class BoxConstraint(Constraint):
    """Real transmittances between ``low`` and ``high``."""

    low: float = 0
    high: float = 1
    threshold: float = 0
    """If nonzero, one step of total-variation diffusion precedes the projection, with this Huber threshold."""

    def with_threshold(self, threshold: float) -> Self:
        return replace(self, threshold=threshold)

    def project(self, image: Tensor, noise_sigma: NoiseLevel) -> Tensor:
        if self.threshold:
            image = diffuse_total_variation(image, self.threshold)
        return self.apply_denoiser(image, noise_sigma).clamp(self.low, self.high)

    def make_initial_image(self, transmittance: Tensor) -> Tensor:
        return transmittance.clamp(self.low, self.high)


@dataclass(frozen=True)
class BoundedPhaseConstraint(Constraint):
    """Unit amplitude, with a phase from 0 to ``max_phase`` < 2π."""

    max_phase: float

    def project(self, image: Tensor, noise_sigma: NoiseLevel) -> Tensor:
        return make_phasor(self.apply_denoiser(self._compute_phase(image), noise_sigma).clamp(0, self.max_phase))

    def make_initial_image(self, transmittance: Tensor) -> Tensor:
        return make_phasor(torch.full_like(transmittance, self.max_phase / 2))

    def to_normalized_image(self, image: Tensor) -> Tensor:
        return self._compute_phase(image) / self.max_phase

    def _compute_phase(self, image: Tensor) -> Tensor:
        """Return the phase, with its branch cut opposite the middle of the range."""
        return (image * complex(np.exp(-0.5j * self.max_phase))).angle() + self.max_phase / 2


@dataclass(frozen=True)
class UnitModulusConstraint(Constraint):
    """Unit amplitude, with any phase. The normalized image is the unwrapped phase divided by ``max_phase``."""

    max_phase: float
    is_offset_known: bool
    """Whether the reference determines the phase offset modulo 2π."""

    def project(self, image: Tensor, noise_sigma: NoiseLevel) -> Tensor:
        if not is_nonzero(noise_sigma):
            return image.sgn()
        return make_phasor(self.denoiser(_unwrap_phase(image), noise_sigma))

    def make_initial_image(self, transmittance: Tensor) -> Tensor:
        return make_phasor(torch.zeros_like(transmittance))

    def to_normalized_image(self, image: Tensor) -> Tensor:
        phase = _unwrap_phase(image)
        sorted_phase = phase.flatten(1).sort().values
        pixel_count = sorted_phase.shape[1]
        low = sorted_phase[:, int(PHASE_RANGE_QUANTILE * pixel_count), None, None]
        high = sorted_phase[:, int((1 - PHASE_RANGE_QUANTILE) * pixel_count), None, None]
        if not self.is_offset_known:
            return (phase - low) / self.max_phase
        # Of the multiples of 2π that keep the phase within its range, subtract the largest.
        wrap_count = ((low + high - self.max_phase) / (4 * torch.pi)).round()
        wrap_count += ((low - 2 * torch.pi * wrap_count - MIN_PHASE_DELAY_RAD) / (2 * torch.pi)).floor().clamp(min=0)
        return (phase - 2 * torch.pi * wrap_count) / self.max_phase


@dataclass(frozen=True)
class UnitDiskConstraint(Constraint):
    """Complex transmissions with an amplitude of at most 1."""

    def project(self, image: Tensor, noise_sigma: NoiseLevel) -> Tensor:
        image = self.apply_denoiser(image, noise_sigma)
        return image / image.abs().clamp(min=1)


def build_constraint(value_map: ValueMap, has_phase_drift: bool = False, denoiser: Denoiser = denoise) -> Constraint:
    if value_map.specimen == "complex":
        return UnitDiskConstraint(denoiser=denoiser)
    if value_map.specimen == "amplitude":
        return BoxConstraint(denoiser=denoiser)
    if has_phase_drift or value_map.max_phase > MAX_UNAMBIGUOUS_PHASE_RAD:
        return UnitModulusConstraint(value_map.max_phase, is_offset_known=not has_phase_drift, denoiser=denoiser)
    return BoundedPhaseConstraint(value_map.max_phase, denoiser=denoiser)


def _unwrap_phase(image: Tensor) -> Tensor:
    return to_tensor(unwrap_phases(image.angle().cpu().numpy()), image.device)
