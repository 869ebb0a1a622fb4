"""The constant image that explains the zero-frequency intensity."""

import torch
from torch import Tensor

from ..numerics.tensors import compute_intensity
from ..operators.base import ForwardOperator
from ..priors.constraints import Constraint
from .iteration import IterationState
from .likelihood import Likelihood

DEFAULT_TRANSMITTANCE = 0.5
"""Used if that pixel is masked or saturated."""


class ConstantInitializer:
    """Differentiable in the operator's reference. The real tensor ``like`` sets the image's shape and device."""

    def __init__(self, operator: ForwardOperator, constraint: Constraint, like: Tensor) -> None:
        self.constraint = constraint
        self.shape = like.shape[-2:]
        self.unit_value = constraint.make_initial_image(like.new_ones(1, 1, 1))
        self.reference_wave, total_wave = operator.forward(torch.stack([0 * like, like + 1]) * self.unit_value)
        self.unit_wave = total_wave - self.reference_wave
        self.peak_index = compute_intensity(self.unit_wave.detach()).flatten().argmax(0, keepdim=True)

    def __call__(self, likelihood: Likelihood) -> IterationState:
        """Solve |reference_wave + mean · unit_wave|² = intensity at the pixel where ``unit_wave`` is largest."""
        unit_peak = self.unit_wave.flatten()[self.peak_index]
        reference_ratio = self.reference_wave.flatten()[self.peak_index] / unit_peak
        intensity_ratio = likelihood.intensity.flatten(1)[:, self.peak_index] / compute_intensity(unit_peak)
        mean = (intensity_ratio - reference_ratio.imag**2).clamp(min=1e-12).sqrt() - reference_ratio.real
        if likelihood.is_measured is not None:
            mean = torch.where(likelihood.is_measured.flatten(1)[:, self.peak_index] > 0, mean, DEFAULT_TRANSMITTANCE)
        value = self.constraint.make_initial_image(mean[:, None])
        wave = torch.addcmul(self.reference_wave, value / self.unit_value, self.unit_wave)
        return IterationState(value.expand(-1, *self.shape), wave)
