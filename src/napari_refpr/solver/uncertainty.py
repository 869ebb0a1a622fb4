"""The expected error of each pixel, by Monte Carlo perturbation and without ground truth.

The frames are perturbed by noise of their own distribution, and the refinement is repeated. The variance of the
response is the noise in the image. Its covariance with the unregularized response is the denoiser's Jacobian, which by
Tweedie's formula is the ratio of the posterior variance to the noise variance.
"""

from dataclasses import replace

import torch
from torch import Tensor

from ..numerics.tensors import compute_box_mean
from ..schema.images import Array
from .iteration import run_iterations
from .likelihood import Likelihood
from .problem import InverseProblem

PERTURBATION_COUNT = 8
PERTURBATION_SCALE = 0.3
"""Relative to the standard deviation of the noise."""
SMOOTHING_WINDOW_SIZE = 5
VARIANCE_FLOOR = 0.1
"""Structure that the denoiser removes entirely has no response. It is accounted for by this fraction of the noise
variance, which puts 94 % of the errors within twice the estimate on the images of scripts/training_images.py."""


@torch.no_grad()
def estimate_uncertainty(problem: InverseProblem, frames: Array, images: Tensor) -> Tensor:
    """Return the RMS error of the iterates ``images`` of shape (planes, Y, X), in transmittance or in radians."""
    objective = problem.make_objective(frames)
    schedule = problem.restart_policy.get_refinement_schedule()
    wave = problem.operator.forward(images)

    def compute_responses(likelihood: Likelihood) -> tuple[Tensor, Tensor]:
        refined = run_iterations(
            replace(objective, likelihood=likelihood), objective.make_state(images), schedule
        ).image
        return refined, 2 * problem.operator.adjoint(likelihood.compute_wave_update(wave, "poisson"))

    likelihood = objective.likelihood
    baseline, unregularized_baseline = compute_responses(likelihood)
    noise_sigma = (likelihood.predict_intensity(wave) * likelihood.shot_variance + likelihood.read_variance).sqrt()
    generator = torch.Generator().manual_seed(0)
    variance_sum = covariance_sum = torch.zeros((), device=images.device)
    for _ in range(PERTURBATION_COUNT):
        noise = torch.randn(noise_sigma.shape[1:], generator=generator).to(noise_sigma.device)
        intensity = likelihood.intensity + PERTURBATION_SCALE * noise_sigma * noise
        perturbed = replace(likelihood, intensity=intensity, amplitude=intensity.clamp(min=0).sqrt())
        refined, unregularized = compute_responses(perturbed)
        response = refined - baseline
        variance_sum = variance_sum + response.abs().square()
        covariance_sum = covariance_sum + (response * (unregularized - unregularized_baseline).conj()).real
    noise_term = compute_box_mean(variance_sum, SMOOTHING_WINDOW_SIZE)
    posterior_term = compute_box_mean(covariance_sum, SMOOTHING_WINDOW_SIZE).clamp(min=0)
    variance = (noise_term + posterior_term) / (2 * PERTURBATION_COUNT * PERTURBATION_SCALE**2)
    return (variance + VARIANCE_FLOOR * problem.noise_sigma**2).sqrt()
