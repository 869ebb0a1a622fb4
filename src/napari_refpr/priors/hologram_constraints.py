"""Constraints on the complex field that a hologram encodes."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, fft

from ..numerics.phase_unwrapping import MIN_PHASE_DELAY_RAD
from ..operators.sideband import BandLimitedGrid
from .constraints import Constraint
from .denoiser import NoiseLevel, is_nonzero

SOFT_THRESHOLD_FRACTION = 0.12
"""Scattering above the threshold also shrinks by this fraction of it, which removes haze that makes no fringes."""


@dataclass(frozen=True)
class BandLimitConstraint(Constraint):
    """Complex fields within a passband. Iterates may have a margin beyond ``shape``."""

    shape: tuple[int, int]
    passband: Tensor | None = None
    """The gain at each coefficient of ``fft2``. None passes all frequencies."""

    def project(self, image: Tensor, noise_sigma: NoiseLevel) -> Tensor:
        return self.apply_passband(self.apply_denoiser(image, noise_sigma))

    def to_normalized_image(self, image: Tensor) -> Tensor:
        return image[:, : self.shape[0], : self.shape[1]]

    def apply_passband(self, image: Tensor) -> Tensor:
        return image if self.passband is None else fft.ifft2(fft.fft2(image) * self.passband)


@dataclass(frozen=True)
class SampledFieldConstraint(Constraint):
    """Complex fields that are sampled on ``grid``, and are therefore band-limited."""

    grid: BandLimitedGrid

    def project(self, image: Tensor, noise_sigma: NoiseLevel) -> Tensor:
        return self.apply_denoiser(image, noise_sigma)

    def to_normalized_image(self, image: Tensor) -> Tensor:
        return self.grid.upsample(image)


@dataclass(frozen=True)
class SparseAbsorberConstraint(BandLimitConstraint):
    """Sparse objects on a transparent background, with an amplitude of at most 1 and a non-negative phase delay.

    Twin images violate these conditions, and so are suppressed.
    """

    threshold: float = 0
    """A lower scattered amplitude is set to zero."""

    def with_threshold(self, threshold: float) -> Self:
        return replace(self, threshold=threshold)

    def project(self, image: Tensor, noise_sigma: NoiseLevel) -> Tensor:
        image = self.apply_passband(image)
        real = image.real.contiguous()
        imaginary = image.imag.contiguous()
        if is_nonzero(noise_sigma):
            real = self.denoiser(real, noise_sigma)
            imaginary = self.denoiser(imaginary, noise_sigma)
        has_negative_delay = (imaginary < 0) & (imaginary > np.tan(MIN_PHASE_DELAY_RAD) * real)
        imaginary = imaginary.masked_fill(has_negative_delay, 0)
        attenuation = torch.addcmul(real * real, imaginary, imaginary).clamp_(min=1).rsqrt_()
        # From here on, the two components are those of the scattered field, image − 1.
        real = (real * attenuation).sub_(1)
        imaginary = imaginary.mul_(attenuation)
        scattered_intensity = torch.addcmul(real * real, imaginary, imaginary).clamp_(min=1e-20)
        threshold_ratio = scattered_intensity.rsqrt_().mul_(self.threshold)
        shrinkage = (1 - threshold_ratio * (threshold_ratio + SOFT_THRESHOLD_FRACTION)).clamp_(min=0)
        return torch.complex(real.mul_(shrinkage).add_(1), imaginary.mul_(shrinkage))
