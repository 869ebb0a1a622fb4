"""The constraint on an amplitude specimen when the phase between the two arms is unknown."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from ..numerics.devices import to_double
from ..numerics.tensors import apply_high_pass, make_phasor
from .constraints import BoxConstraint, Constraint
from .denoiser import NoiseLevel

PHASE_GRID_SIZE = 72
"""The number of relative phases in the grid search that precedes the Gauss–Newton steps."""
GAUSS_NEWTON_STEP_COUNT = 4
RELATIVE_DAMPING = 1e-6


class ArmDecomposition(NamedTuple):
    """The real target x, and the phasors exp(iφ) and exp(iψ) of the two arms, each of shape (planes, 1, 1)."""

    target: Tensor
    target_phasor: Tensor
    reference_phasor: Tensor


@dataclass(frozen=True)
class PhaseDriftConstraint(Constraint):
    """Exit waves exp(iφ) x + exp(iψ) u with x in ``bounds``. An iterate is the exit wave minus the reference u.

    Only ψ − φ is observable, but leaving both phases free makes the iteration converge many times faster.
    """

    reference: Tensor
    bounds: BoxConstraint

    def project(self, image: Tensor, noise_sigma: NoiseLevel) -> Tensor:
        target, target_phasor, reference_phasor = self.decompose_image(image)
        return self.bounds.project(target, noise_sigma) * target_phasor + self.reference * (reference_phasor - 1)

    def to_normalized_image(self, image: Tensor) -> Tensor:
        return self.bounds.project(self.decompose_image(image).target, 0)

    def to_target_field(self, image: Tensor) -> Tensor:
        target, target_phasor, reference_phasor = self.decompose_image(image)
        return target * target_phasor / reference_phasor

    def decompose_image(self, image: Tensor) -> ArmDecomposition:
        """Find the phases that minimize the imaginary part and the high frequencies of x."""
        target_phase, relative_phase = _fit_arm_phases(self._compute_gram_matrix(image))
        target_phasor = torch.exp(1j * target_phase).to(image)[:, None, None]
        relative_phasor = torch.exp(1j * relative_phase).to(image)[:, None, None]
        target = ((image + self.reference) / target_phasor - relative_phasor * self.reference).real
        return ArmDecomposition(target, target_phasor, target_phasor * relative_phasor)

    def estimate_reference_gain(self, image: Tensor) -> Tensor:
        """Return the factor on the reference that minimizes its crosstalk. It is 1 if the brightness is right."""
        gram = self._compute_gram_matrix(image)
        target_phase, _ = _fit_arm_phases(gram)
        target_weights = _to_unit_vectors(target_phase[:, None])[..., None]
        return torch.linalg.solve(gram[:, 2:, 2:], gram[:, 2:, :2] @ target_weights).norm(dim=(1, 2))

    def _compute_gram_matrix(self, image: Tensor) -> Tensor:
        """Return the (planes, 4, 4) matrix of the penalty as a quadratic form in (cos φ, sin φ, cos θ, sin θ)."""
        exit_wave = image + self.reference
        reference = self.reference.to(image.dtype).expand_as(image)
        components = exit_wave, -1j * exit_wave, -reference, -1j * reference
        features = torch.stack([_extract_penalized_features(component) for component in components], 1)
        return to_double(features @ features.mT)


@dataclass(frozen=True)
class TargetPhaseDriftConstraint(Constraint):
    """Fields exp(iφ) x with a non-negative x in ``bounds``, for a reference that extends beyond the target."""

    bounds: BoxConstraint

    def project(self, image: Tensor, noise_sigma: NoiseLevel) -> Tensor:
        target, target_phasor, _ = self.decompose_image(image)
        return self.bounds.project(target, noise_sigma) * target_phasor

    def to_normalized_image(self, image: Tensor) -> Tensor:
        return self.bounds.project(self.decompose_image(image).target, 0)

    def decompose_image(self, image: Tensor) -> ArmDecomposition:
        phase = (image * image.abs()).sum((1, 2), keepdim=True).angle()
        target_phasor = make_phasor(phase)
        return ArmDecomposition((image * target_phasor.conj()).real, target_phasor, torch.ones_like(target_phasor))


def _extract_penalized_features(field: Tensor) -> Tensor:
    return torch.cat([field.imag, apply_high_pass(field.real)], -1).flatten(1)


def _to_unit_vectors(angles: Tensor) -> Tensor:
    """Replace each angle on the last axis by its cosine and sine."""
    return torch.stack([angles.cos(), angles.sin()], -1).flatten(-2)


@cache
def _make_phase_grid(device: torch.device) -> Tensor:
    target_phases = torch.linspace(-1, 1, PHASE_GRID_SIZE // 4 + 1)
    relative_phases = torch.arange(PHASE_GRID_SIZE) * (2 * torch.pi / PHASE_GRID_SIZE)
    return torch.cartesian_prod(target_phases, relative_phases).double().to(device)


def _fit_arm_phases(gram: Tensor) -> tuple[Tensor, Tensor]:
    """Return the φ near zero and the θ = ψ − φ that minimize wᵀ ``gram`` w for w = (cos φ, sin φ, cos θ, sin θ)."""
    grid = _make_phase_grid(gram.device)
    grid_weights = _to_unit_vectors(grid)
    angles = grid[((grid_weights @ gram) * grid_weights).sum(-1).argmin(1)]
    identity = torch.eye(2, dtype=gram.dtype, device=gram.device)
    jacobian_mask = identity[:, :, None].expand(2, 2, 2).flatten(1)
    for _ in range(GAUSS_NEWTON_STEP_COUNT):
        jacobian = _to_unit_vectors(angles + torch.pi / 2)[:, None] * jacobian_mask
        hessian = jacobian @ gram @ jacobian.mT
        damping = (RELATIVE_DAMPING * hessian.amax((1, 2), keepdim=True) + 1e-30) * identity
        gradient = jacobian @ gram @ _to_unit_vectors(angles)[..., None]
        angles = angles - torch.linalg.solve_ex(hessian + damping, gradient).result[..., 0]  # `solve` synchronizes
    return angles[:, 0], angles[:, 1]
