"""The iteration that all methods, reference learning and calibration share, and the only loop around it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..numerics.tensors import sum_squared_magnitudes
from ..operators.base import ForwardOperator
from ..priors.constraints import Constraint
from ..priors.denoiser import NoiseLevel, is_nonzero
from .likelihood import Likelihood, Loss


class IterationParameters(NamedTuple):
    """The parameters of one iteration. They are tensors while they are being learned."""

    step: Tensor | float
    momentum: Tensor | float = 0.0
    reflection: Tensor | float = 0.0
    loss: Loss = "amplitude"
    noise_sigma: NoiseLevel = 0.0
    """The noise level that is passed to the constraint. Zero disables the denoiser."""
    gradient_noise_weight: Tensor | float = 0.0
    """Adds this multiple of the gradient's RMS to ``noise_sigma`` in quadrature, as that RMS tracks the error."""
    threshold: float = 0.0
    """The sparsity threshold, for constraints that have one."""


type Schedule = list[IterationParameters]


@dataclass(frozen=True)
class IterationState:
    image: Tensor
    wave: Tensor
    """``operator.forward(image)``."""
    previous_image: Tensor | None = None
    wave_update: Tensor | None = None
    """Of the preceding iteration."""
    image_update: Tensor | None = None
    """``operator.adjoint(wave_update)``, which is a scaled negative gradient."""


@dataclass(frozen=True)
class Objective:
    """What the iteration minimizes: the data fidelity of ``operator.forward(image)``, subject to ``constraint``."""

    operator: ForwardOperator
    likelihood: Likelihood
    constraint: Constraint

    def make_state(self, image: Tensor) -> IterationState:
        return IterationState(image, self.operator.forward(image))

    def compute_residual_norm(self, wave: Tensor) -> Tensor:
        """Return the norm of the amplitude residual of each plane."""
        return self.operator.compute_norm(self.likelihood.compute_amplitude_residual(wave))

    def compute_unconstrained_step(self, state: IterationState) -> Tensor:
        """Return the image after a Poisson gradient step, without the bias of the constraint and its denoiser."""
        return state.image + self.operator.adjoint(self.likelihood.compute_wave_update(state.wave, "poisson"))


def run_iterations(
    objective: Objective,
    state: IterationState,
    schedule: Iterable[IterationParameters],
    *,
    on_iteration: Callable[[IterationState], object] | None = None,
    differentiable: bool = False,
) -> IterationState:
    """Run one iteration for each element of ``schedule``, without reading from the device.

    Unless ``differentiable`` is set, no gradients are recorded and each state's ``wave`` is overwritten by the next
    iteration. That includes the wave of the given ``state``.
    """
    for parameters in schedule:
        with torch.set_grad_enabled(differentiable and torch.is_grad_enabled()):
            state = _run_iteration(objective, state, parameters, overwrite=not differentiable)
        if on_iteration:
            on_iteration(state)
    return state


def _run_iteration(
    objective: Objective, state: IterationState, parameters: IterationParameters, overwrite: bool
) -> IterationState:
    """Apply one adjoint and one forward transform. With step α, momentum m and reflection λ:

        d ← compute_wave_update(A x + B u − λ d′)
        x ← project(x + A*(α d − λ d′) + m (x − x′))

    where primes mark the preceding iteration. (α, m, λ) = (1, 0, 0) is the gradient descent of Hyder et al., and
    (2, 0, 1) is Douglas–Rachford, which has no fixed point at a local minimum.
    """
    likelihood = objective.likelihood
    if parameters.loss == "amplitude":
        likelihood = likelihood.deconvolve_at(state.wave)
    reflected_wave = _add_scaled(state.wave, state.wave_update, -parameters.reflection, overwrite)
    wave_update = likelihood.compute_wave_update(reflected_wave, parameters.loss, overwrite=overwrite)
    image_update = objective.operator.adjoint(wave_update)

    previous_image = state.image if state.previous_image is None else state.previous_image
    momentum = parameters.momentum
    if isinstance(momentum, Tensor):
        momentum = momentum.to(previous_image.dtype)
    image = torch.lerp(state.image, previous_image, -momentum)
    image = _add_scaled(image, image_update, parameters.step, overwrite)
    image = _add_scaled(image, state.image_update, -parameters.reflection, overwrite)
    constraint = objective.constraint
    if parameters.threshold:
        constraint = constraint.with_threshold(parameters.threshold)
    image = constraint.project(image, _compute_noise_sigma(parameters, image_update))
    return IterationState(image, objective.operator.forward(image), state.image, wave_update, image_update)


def _compute_noise_sigma(parameters: IterationParameters, image_update: Tensor) -> NoiseLevel:
    if not is_nonzero(parameters.gradient_noise_weight):
        return parameters.noise_sigma
    row_sums = sum_squared_magnitudes(image_update.detach().contiguous())
    mean_square = row_sums.mean(-1)[:, None, None] / image_update.shape[-1]
    return (parameters.noise_sigma**2 + parameters.gradient_noise_weight**2 * mean_square).sqrt()


def _add_scaled(base: Tensor, update: Tensor | None, weight: Tensor | float, overwrite: bool) -> Tensor:
    """Return ``base`` + ``weight`` · ``update``. With ``overwrite``, ``base`` may hold the result."""
    if update is None:
        return base
    if isinstance(weight, Tensor):
        return base + weight * update
    return torch.add(base, update, alpha=weight, out=base if overwrite else None) if weight else base
