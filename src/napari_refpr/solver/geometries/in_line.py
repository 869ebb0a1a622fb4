"""In-line holograms of sparse specimens, with suppression of the twin image."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ...numerics.devices import choose_device, to_tensor
from ...numerics.tensors import make_radial_frequency_tensor
from ...operators.propagation import AngularSpectrumOperator
from ...priors.denoiser import Denoiser
from ...priors.hologram_constraints import SparseAbsorberConstraint
from ...schema.instrument import Instrument
from ...schema.solver import SolverSettings
from ..iteration import IterationParameters, IterationState, Objective, Schedule
from ..likelihood import Likelihood
from ..problem import Attempt, Initializer, InverseProblem, compute_noise_sigma
from .hologram_components import (
    FringeConvergenceTest,
    demodulate_fringes,
    get_default_iteration_count,
    get_hologram_optics,
)

SEARCH_PARAMETERS = IterationParameters(1.3, 0.88)
REFINEMENT_MOMENTUM = 0.3
DENOISING_ITERATION_COUNT = 3
DEFAULT_ITERATION_COUNT = 60
"""A strong phase builds up slowly."""
INITIAL_THRESHOLD = 0.04
"""The sparsity threshold on the scattered amplitude falls geometrically from this value to the noise level."""
MIN_THRESHOLD = 1e-4
"""For noise-free frames."""
ATTENUATION_AT_ONE_SIDE = 0.4
"""In each iteration, a frequency whose fringes lie one frame side away is multiplied by exp(−0.4)."""
MIN_ATTENUATION = 0.01
"""A weaker filter is skipped."""
FAR_FIELD_SIDES = 2
"""At a Fresnel number of this many frame sides, the fringes of the Nyquist frequency lie one side away."""


@dataclass(frozen=True)
class BackPropagationInitializer(Initializer):
    background_wave: Tensor

    def initialize_state(self, objective: Objective, attempt: Attempt, best_images: Tensor | None) -> IterationState:
        scattered_wave = demodulate_fringes(objective.likelihood, self.background_wave, self.background_wave)
        image = objective.operator.adjoint(scattered_wave).add_(1)
        # Forward propagation would return the same wave, so two FFTs are saved.
        return IterationState(image, scattered_wave.add_(self.background_wave))


@dataclass(frozen=True)
class InLinePolicy:
    """A single attempt with a falling sparsity threshold, whose last iterations denoise."""

    default_iteration_count: int
    noise_sigma: float
    has_prior: bool
    max_marginal_attempts = 1

    def plan_attempts(self, iteration_count: int | None, is_continuation: bool = False) -> list[Attempt]:
        if iteration_count is None:
            iteration_count = self.default_iteration_count
        denoising_count = min(DENOISING_ITERATION_COUNT, iteration_count // 2) * self.has_prior
        final_threshold = max(self.noise_sigma, MIN_THRESHOLD)
        initial_threshold = final_threshold if is_continuation else max(INITIAL_THRESHOLD, final_threshold)
        thresholds = np.geomspace(initial_threshold, final_threshold, iteration_count - denoising_count)
        search = [SEARCH_PARAMETERS._replace(threshold=threshold) for threshold in thresholds.tolist()]
        refinement = SEARCH_PARAMETERS._replace(
            momentum=REFINEMENT_MOMENTUM, noise_sigma=self.noise_sigma, threshold=self.noise_sigma
        )
        return [Attempt(search, [refinement] * denoising_count, restart_index=0)]

    def get_refinement_schedule(self) -> Schedule:
        (attempt,) = self.plan_attempts(2 * DENOISING_ITERATION_COUNT, is_continuation=True)
        return attempt.search + attempt.refinement


def build_in_line_problem(instrument: Instrument, settings: SolverSettings, denoiser: Denoiser) -> InverseProblem:
    optics = get_hologram_optics(instrument)
    device = choose_device(settings.device)
    operator = AngularSpectrumOperator(to_tensor(instrument.reference.image, device), optics)
    frequency = make_radial_frequency_tensor(operator.target_shape).to(device)
    passband = _make_passband(frequency, optics.fresnel_number / max(instrument.target_shape))
    noise_sigma = compute_noise_sigma(instrument.electrons) if instrument.photons else 0
    return InverseProblem(
        operator=operator,
        make_likelihood=partial(Likelihood.from_frames, instrument, operator=operator, device=device),
        constraint=SparseAbsorberConstraint(instrument.target_shape, passband, denoiser=denoiser),
        initializer=BackPropagationInitializer(operator.background_wave),
        convergence_test=FringeConvergenceTest(
            background_wave=operator.background_wave, optics=optics, is_direct=settings.method == "direct"
        ),
        restart_policy=InLinePolicy(
            get_default_iteration_count(settings, DEFAULT_ITERATION_COUNT), noise_sigma, settings.prior
        ),
        device=device,
        noise_sigma=noise_sigma,
    )


def _make_passband(frequency: Tensor, fresnel_number_in_sides: float) -> Tensor | None:
    """Attenuate the frequencies whose fringes miss the camera, and which the data therefore do not constrain.

    The fringes of frequency f lie f · fresnel_number pixels from the object.
    """
    attenuation = ATTENUATION_AT_ONE_SIDE * (frequency * fresnel_number_in_sides) ** 4
    # At a long distance most frequencies miss the camera, and the remainder would fit parasitic fringes.
    attenuation += max(fresnel_number_in_sides**2 - FAR_FIELD_SIDES**2, 0) * frequency.square()
    return torch.exp(-attenuation) if attenuation.max() > MIN_ATTENUATION else None
