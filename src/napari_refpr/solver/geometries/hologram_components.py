"""The components that the inverse problems of holograms share."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from ...numerics.tensors import compute_intensity
from ...schema.convergence import ConvergenceStatus
from ...schema.instrument import Instrument
from ...schema.optics import Hologram
from ...schema.solver import SolverSettings
from ..iteration import IterationParameters, IterationState, Objective, Schedule
from ..likelihood import Likelihood
from ..problem import Attempt, ConvergenceTest, FitResult

SIDEBAND_PARAMETERS = IterationParameters(1.0, loss="squared")
MIN_VALID_FRACTION = 0.7
"""Of a frame's pixels. With more that are saturated or masked, the fringes are not sampled."""
MIN_RELATIVE_EXPOSURE = 0.1
"""A frame with less of the expected light is dark."""
SIGNAL_BLOCK_SIZE = 8
MIN_BLOCK_POWER_RATIO = 3
"""The mean of 64 χ² variables exceeds 3 with a probability of 10⁻¹⁴, which leaves a margin for the noise estimate."""
NOISE_VARIANCE_MARGIN = 2
"""The noise is estimated from the frame's spectrum, and its variance may be this many times higher."""
MAX_UNEXPLAINED_FRACTION = 0.35
"""Of the power of the specimen's fringes. Measured holograms have parasitic fringes that no model fits."""


def get_hologram_optics(instrument: Instrument) -> Hologram:
    assert isinstance(instrument.optics, Hologram)
    return instrument.optics


def demodulate_fringes(likelihood: Likelihood, background_wave: Tensor, reference_wave: Tensor) -> Tensor:
    """Return the classical estimate of the scattered wave: the fringes divided by the conjugate reference wave."""
    return likelihood.compute_intensity_residual(background_wave) * (reference_wave / compute_intensity(reference_wave))


def get_default_iteration_count(settings: SolverSettings, iteration_count: int) -> int:
    """The direct method is the initial estimate."""
    return 0 if settings.method == "direct" else iteration_count


@dataclass(frozen=True)
class SidebandPolicy:
    """A single attempt without momentum, whose last iteration denoises."""

    default_iteration_count: int
    noise_sigma: float
    has_prior: bool
    parameters: IterationParameters = SIDEBAND_PARAMETERS
    max_marginal_attempts = 1

    def plan_attempts(self, iteration_count: int | None, is_continuation: bool = False) -> list[Attempt]:
        if iteration_count is None:
            iteration_count = self.default_iteration_count
        refinement = self.get_refinement_schedule()[: iteration_count * self.has_prior]
        return [Attempt([self.parameters] * (iteration_count - len(refinement)), refinement, restart_index=0)]

    def get_refinement_schedule(self) -> Schedule:
        return [self.parameters._replace(noise_sigma=self.noise_sigma * self.has_prior)]


@dataclass(frozen=True, kw_only=True)
class HologramConvergenceTest(ConvergenceTest):
    """Requires evidence for the signal and the fit of each plane, and for the geometry and the focus of all."""

    optics: Hologram | None = None
    is_direct: bool = False

    @abstractmethod
    def evaluate_planes(self, objective: Objective, state: IterationState) -> tuple[Tensor, Tensor]:
        """Return whether each plane has a signal above the noise, and whether ``state`` explains it."""

    def evaluate_fit(self, objective: Objective, state: IterationState, residuals: np.ndarray) -> FitResult:
        has_signal, is_explained = torch.stack(self.evaluate_planes(objective, state)).cpu().numpy()
        is_measured = objective.likelihood.is_measured
        is_underdetermined = is_measured is not None and is_measured.mean((1, 2)).cpu().numpy() < MIN_VALID_FRACTION
        failures = {
            ConvergenceStatus.NO_SIGNAL: ~has_signal,
            ConvergenceStatus.UNDERDETERMINED: is_underdetermined,
            ConvergenceStatus.GEOMETRY_AMBIGUOUS: bool(self.optics and self.optics.alternative_kind),
            ConvergenceStatus.FOCUS_UNCERTAIN: bool(self.optics and self.optics.is_focus_uncertain),
            ConvergenceStatus.ITERATION_LIMIT: state.previous_image is None and not self.is_direct,
            ConvergenceStatus.FRINGE_MISMATCH: ~is_explained,
        }
        return FitResult(residuals, np.select(list(failures.values()), list(failures), ConvergenceStatus.CONVERGED))


@dataclass(frozen=True, kw_only=True)
class FringeConvergenceTest(HologramConvergenceTest):
    """Accepts an image that explains most of the fringes that the specimen adds to ``background_wave``."""

    background_wave: Tensor

    def evaluate_planes(self, objective: Objective, state: IterationState) -> tuple[Tensor, Tensor]:
        likelihood = objective.likelihood
        fringes = likelihood.compute_intensity_residual(self.background_wave)
        noise_power = (likelihood.intensity * likelihood.shot_variance).nanmean((1, 2))
        has_signal = detect_signal(fringes - fringes.mean((1, 2), keepdim=True), noise_power)
        has_signal &= likelihood.intensity.nanmean((1, 2)) > MIN_RELATIVE_EXPOSURE
        if self.is_direct:  # a back-propagation includes its twin image, so its residual says nothing
            return has_signal, has_signal
        residual_power = likelihood.compute_intensity_residual(state.wave).square().mean((1, 2))
        fringe_power = fringes.square().mean((1, 2))
        return (
            has_signal,
            residual_power < NOISE_VARIANCE_MARGIN * noise_power + MAX_UNEXPLAINED_FRACTION * fringe_power,
        )


def detect_signal(values: Tensor, noise_power: Tensor | float) -> Tensor:
    """Return whether the power of any block of each plane of ``values`` exceeds that of the noise significantly."""
    power = compute_intensity(values) if values.is_complex() else values.square()
    block_power = avg_pool2d(power[:, None], min(SIGNAL_BLOCK_SIZE, *power.shape[1:]))
    return block_power.amax((1, 2, 3)) > MIN_BLOCK_POWER_RATIO * noise_power
