"""Fresnel and lensless Fourier holograms, which a single transform inverts."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...numerics.devices import choose_device, to_tensor
from ...numerics.tensors import make_radial_frequency_tensor
from ...operators.propagation import FresnelOperator
from ...priors.denoiser import Denoiser
from ...priors.hologram_constraints import BandLimitConstraint
from ...schema.images import Array
from ...schema.instrument import Instrument
from ...schema.solver import SolverSettings
from ..iteration import IterationState, Objective
from ..likelihood import HighPassIntensityLikelihood, Likelihood
from ..problem import Attempt, Initializer, InverseProblem, compute_noise_sigma
from .hologram_components import (
    MIN_RELATIVE_EXPOSURE,
    HologramConvergenceTest,
    SidebandPolicy,
    demodulate_fringes,
    detect_signal,
    get_default_iteration_count,
    get_hologram_optics,
)

DEFAULT_ITERATION_COUNT = 6
"""The iterations only remove the zero order's share of the window, which is small."""


@dataclass(frozen=True)
class FresnelTransformInitializer(Initializer):
    reference_wave: Tensor

    def initialize_state(self, objective: Objective, attempt: Attempt, best_images: Tensor | None) -> IterationState:
        scattered_wave = demodulate_fringes(objective.likelihood, self.reference_wave, self.reference_wave)
        return objective.make_state(objective.operator.adjoint(scattered_wave))


@dataclass(frozen=True, kw_only=True)
class TransformConvergenceTest(HologramConvergenceTest):
    """The transform is unitary at any distance, so only a signal above the noise is evidence for an image."""

    def evaluate_planes(self, objective: Objective, state: IterationState) -> tuple[Tensor, Tensor]:
        likelihood = objective.likelihood
        reference_wave = objective.operator.forward(torch.zeros_like(state.image))
        image = objective.operator.adjoint(demodulate_fringes(likelihood, reference_wave, reference_wave))
        has_signal = detect_signal(image, (likelihood.intensity * likelihood.shot_variance).nanmean((1, 2)))
        has_signal &= likelihood.intensity.nanmean((1, 2)) > MIN_RELATIVE_EXPOSURE
        return has_signal, has_signal


def build_fresnel_problem(instrument: Instrument, settings: SolverSettings, denoiser: Denoiser) -> InverseProblem:
    optics = get_hologram_optics(instrument)
    device = choose_device(settings.device)
    reference_wave = to_tensor(instrument.reference.image, device)
    operator = FresnelOperator(reference_wave, optics, instrument.reference.target_slices)
    frequency = make_radial_frequency_tensor(instrument.frame_shape)[:, : instrument.frame_shape[1] // 2 + 1]
    high_pass = (2 * frequency / max(optics.central_band, 1e-9) - 1).clamp(0, 1).to(device)

    def make_likelihood(frames: Array) -> Likelihood:
        likelihood = Likelihood.from_frames(instrument, frames, operator, device)
        return HighPassIntensityLikelihood.from_likelihood(likelihood, high_pass, reference_wave)

    noise_sigma = compute_noise_sigma(instrument.electrons) if instrument.photons else 0
    iteration_count = get_default_iteration_count(settings, DEFAULT_ITERATION_COUNT)
    return InverseProblem(
        operator=operator,
        make_likelihood=make_likelihood,
        constraint=BandLimitConstraint(instrument.target_shape, denoiser=denoiser),
        initializer=FresnelTransformInitializer(reference_wave),
        convergence_test=TransformConvergenceTest(optics=optics, is_direct=settings.method == "direct"),
        restart_policy=SidebandPolicy(iteration_count, noise_sigma, has_prior=False),
        device=device,
        noise_sigma=noise_sigma,
    )
