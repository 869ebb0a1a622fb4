"""The inverse problem, as a composition of interchangeable components."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from ..operators.base import ForwardOperator
from ..priors.constraints import Constraint
from ..schema.images import Array
from .iteration import IterationState, Objective, Schedule
from .likelihood import Likelihood


@dataclass(frozen=True)
class Attempt:
    """One run of iterations, after which each plane either stops or continues with the next attempt."""

    search: Schedule
    refinement: Schedule
    """The iterations that use the noise model and the denoiser."""
    restart_index: int | None = None
    """Selects a new initial estimate. None continues from the best image so far."""
    reoptimizes_low_frequencies: bool = False
    """Whether to repeat the coarse search on that best image first."""
    is_search_band_limited: bool = False
    """Whether the search updates only the frequencies at which the initial residual exceeds the noise."""

    def __len__(self) -> int:
        return len(self.search) + len(self.refinement)


@dataclass(frozen=True)
class FitResult:
    """The outcome of a convergence test. Each array has one element per plane."""

    cost: np.ndarray
    """Ranks the attempts of a plane. Lower is better."""
    statuses: np.ndarray
    """The ConvergenceStatus if no later attempt does better."""
    is_marginal: np.ndarray | bool = False
    """The residual is consistent with the noise, but a better minimum may exist."""
    is_identifiable: np.ndarray | bool = True
    """False if the frames cannot distinguish the target from a clearly different image."""


class Initializer(ABC):
    @abstractmethod
    def initialize_state(self, objective: Objective, attempt: Attempt, best_images: Tensor | None) -> IterationState:
        """Return the state that ``attempt`` starts from. ``best_images`` is None for the first attempt."""

    @property
    def stage_names(self) -> tuple[str, ...]:
        """One for each state of ``iterate_stages``."""
        return ("start",)

    def iterate_stages(self, objective: Objective, attempt: Attempt) -> Iterator[IterationState]:
        """Yield the estimates that lead to the first attempt's initial state, and then that state."""
        yield self.initialize_state(objective, attempt, None)

    def prepare_refinement(self, objective: Objective, state: IterationState) -> IterationState:
        """Return the state with which the refinement follows a search."""
        return state


class ConvergenceTest(ABC):
    @abstractmethod
    def evaluate_fit(self, objective: Objective, state: IterationState, residuals: np.ndarray) -> FitResult:
        """Test the ``state`` at the end of an attempt, whose relative residual norms are ``residuals``."""

    def estimate_observability(self, likelihood: Likelihood) -> np.ndarray:
        """Return, for each plane, the fraction of its power that the least observable mode sends to valid pixels."""
        return np.ones(likelihood.plane_count)


class RestartPolicy(Protocol):
    @property
    def max_marginal_attempts(self) -> int:
        """The number of attempts after which a marginal fit is accepted."""

    def plan_attempts(self, iteration_count: int | None, is_continuation: bool = False) -> list[Attempt]:
        """Return one attempt of ``iteration_count`` iterations or, for None, all attempts that a plane may need.

        A continuation starts from an earlier result.
        """

    def get_refinement_schedule(self) -> Schedule:
        """Return the iterations that determine the noise in the result."""


@dataclass(frozen=True)
class InverseProblem:
    """Everything that the planes of one measurement share. The modules in ``geometries`` build it."""

    operator: ForwardOperator
    make_likelihood: Callable[[Array], Likelihood]
    """Takes frames of shape (planes, exposures, rows, columns)."""
    constraint: Constraint
    initializer: Initializer
    convergence_test: ConvergenceTest
    restart_policy: RestartPolicy
    device: torch.device
    noise_sigma: float = 0
    """The shot-noise limit: the RMS error of an unbiased estimate, or 0 for noise-free frames."""

    def make_objective(self, frames: Array) -> Objective:
        return Objective(self.operator, self.make_likelihood(np.asarray(frames)), self.constraint)


def compute_noise_sigma(electrons: float) -> float:
    """Return the shot-noise limit for ``electrons`` per target pixel, which is the noise after a step of 2."""
    return (2 * electrons) ** -0.5
