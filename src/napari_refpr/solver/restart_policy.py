"""The sequence of attempts for a far-field measurement: their schedules and their initial estimates."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np

from ..schema.instrument import Instrument
from ..schema.optics import FarField
from ..schema.solver import SolverSettings
from . import schedules
from .iteration import IterationParameters, Schedule
from .problem import Attempt, compute_noise_sigma
from .schedules import make_denoising_schedule, make_search_table, subsample_table, to_schedule

SEARCH_LENGTHS = (40, 60, 100, 150, 250, 400, 500)
"""The iterations of successive searches. A longer search has a stronger reflection."""
REFINEMENT_LENGTH = 10
"""Without the denoiser."""
ACCELERATED_REFINEMENT_LENGTH = 20
"""Precedes the refinement of an ill-conditioned problem."""
ANNEALING_LENGTH = 7
"""The same, in the attempt that anneals the denoiser on a well-conditioned problem."""
POST_SEARCH_NOISE_FACTOR = 5
"""A search fills the poorly measured modes with noise, so the denoiser then starts this much stronger."""
MAX_MARGINAL_ATTEMPTS = 3
MAX_MARGINAL_ATTEMPTS_AT_LOW_DOSE = 4
RESTART_PERIOD = 2
"""Without a coarse search, one attempt in this many starts from a new estimate."""
LOW_TOTAL_PHOTONS = 5e4
"""With fewer photons per plane, a local minimum can fit within the noise. Its cost is still above the solution's."""
BLUR_PHOTON_FACTOR = 100
"""A blur hides the few fringes that distinguish a local minimum, so the limit is this much higher."""
ITERATIONS_PER_DOSE_DECADE = 16
NOMINAL_DOSE = 1e4
NOMINAL_ILL_CONDITIONED_DOSE = 1e3
"""Above these photons per pixel, reaching the noise level takes additional iterations."""
WEAK_PHASE_RAD = 1.5
MAX_WEAK_PHASE_FACTOR = 6
"""Below this ``max_phase``, the accelerated refinement grows in inverse proportion, by up to this factor."""
MAX_NEGLIGIBLE_READ_VARIANCE = 0.005
"""Per photon of the dose. The darkest pixels of the pattern receive a few times as many."""
UNBOUNDED_PHASE_STEP_FACTOR = 0.62
"""Without bounds on the phase, the default step overshoots."""


@dataclass(frozen=True)
class FarFieldRestartPolicy:
    instrument: Instrument
    settings: SolverSettings
    supports_coarse_search: bool
    has_unbounded_phase: bool
    always_restarts: bool
    """Whether every attempt starts from a new estimate, so that the attempts are independent."""
    max_attempt_count: int | None = None

    @property
    def noise_sigma(self) -> float:
        return compute_noise_sigma(self.instrument.electrons) if self.instrument.photons else 0

    @property
    def max_marginal_attempts(self) -> int:
        return MAX_MARGINAL_ATTEMPTS_AT_LOW_DOSE if self.has_low_total_dose else MAX_MARGINAL_ATTEMPTS

    @property
    def has_low_total_dose(self) -> bool:
        total_photons = self.instrument.electrons * prod(self.instrument.target_shape)
        return total_photons < LOW_TOTAL_PHOTONS * (BLUR_PHOTON_FACTOR if self._is_blurred else 1)

    @property
    def is_ill_conditioned(self) -> bool:
        """Whether some modes of the image are measured much more weakly than others."""
        instrument = self.instrument
        has_phase_drift = isinstance(instrument.optics, FarField) and instrument.optics.has_phase_drift
        has_nonuniform_dose = instrument.illumination is not None or instrument.exposure_count > 1
        is_read_noise_limited = instrument.detector.read_variance > MAX_NEGLIGIBLE_READ_VARIANCE * instrument.electrons
        is_complex = instrument.value_map.specimen != "amplitude"
        return self._is_blurred or has_phase_drift or has_nonuniform_dose or is_read_noise_limited or is_complex

    @property
    def _is_blurred(self) -> bool:
        return isinstance(self.instrument.optics, FarField) and bool(self.instrument.optics.blur)

    def uses_coarse_search(self, iteration_count: int | None) -> bool:
        """Without the denoiser, a learned schedule or a fixed count runs as the unrolled network was trained."""
        if not (self.supports_coarse_search and self.settings.method == "default"):
            return False
        if self.noise_sigma and (iteration_count is None or self.settings.prior):
            return True
        return self.instrument.reference.schedule is None and (iteration_count is None or self.noise_sigma > 0)

    def plan_attempts(self, iteration_count: int | None, is_continuation: bool = False) -> list[Attempt]:
        if iteration_count is None:
            return self._automatic_attempts[: self.max_attempt_count]
        return [self._plan_fixed_length(iteration_count, restart_index=None if is_continuation else 0)]

    def get_refinement_schedule(self) -> Schedule:
        return self._automatic_attempts[0].refinement

    @cached_property
    def _automatic_attempts(self) -> list[Attempt]:
        if not (self.noise_sigma and self.settings.method == "default" and self.supports_coarse_search):
            # A long search escapes most local minima, and an occasional restart the others.
            period = 1 if self.always_restarts else RESTART_PERIOD
            return [
                self._plan_search(length, restart_index=index if index % period == 0 else None)
                for index, length in enumerate(SEARCH_LENGTHS)
            ]
        continuations = [self._plan_search(length, restart_index=None) for length in SEARCH_LENGTHS]
        short_attempt = self._plan_after_coarse_search()
        restarts = [replace(short_attempt, restart_index=index) for index in range(len(SEARCH_LENGTHS))]
        high_dose_search = self._make_search(self._count_high_dose_iterations(NOMINAL_DOSE))
        reoptimization = Attempt(
            [] if self.is_ill_conditioned else high_dose_search,
            short_attempt.refinement,
            reoptimizes_low_frequencies=True,
        )
        # Where the frames barely distinguish two images, annealing the denoiser selects the more plausible one.
        annealing = Attempt([], self._make_refinement(min_annealing_length=ANNEALING_LENGTH))
        # At a low total dose, a local minimum differs by too much for the reoptimization.
        opening = [*restarts[:3], annealing] if self.has_low_total_dose else [restarts[0], reoptimization, annealing]
        pairs = zip(restarts[3 if self.has_low_total_dose else 1 :], continuations[1:], strict=False)
        return opening + [attempt for pair in pairs for attempt in pair]

    def _plan_search(self, length: int, restart_index: int | None) -> Attempt:
        if self.settings.method != "default":  # a baseline has only one initial estimate
            return self._plan_fixed_length(length, 0 if restart_index == 0 else None)
        if not self.noise_sigma:
            return self._plan_fixed_length(length, restart_index)
        return Attempt(self._make_search(length), self._make_refinement(), restart_index)

    def _plan_fixed_length(self, iteration_count: int, restart_index: int | None) -> Attempt:
        if self.settings.method != "default":
            return Attempt([schedules.CLASSICAL_METHODS[self.settings.method]] * iteration_count, [], restart_index)
        learned_table = self.instrument.reference.schedule
        if learned_table is None or restart_index is None or self.uses_coarse_search(iteration_count):
            learned_table = np.empty((0, 3))
        needs_refinement = self.noise_sigma and (self.settings.prior or len(learned_table) != iteration_count)
        refinement = self._make_refinement() if needs_refinement else []
        needs_search = restart_index is not None and not self.uses_coarse_search(iteration_count)
        max_refinement_length = (iteration_count + 1) // 2 if needs_search else iteration_count
        if len(refinement) > max_refinement_length:
            refinement = [self._add_denoising(schedules.REFINEMENT)] * max_refinement_length
        search_length = iteration_count - len(refinement)
        learned_schedule = to_schedule(subsample_table(learned_table, search_length))
        search = learned_schedule + self._make_search(search_length - len(learned_schedule))
        return Attempt(search, refinement, restart_index)

    def _plan_after_coarse_search(self) -> Attempt:
        if self.is_ill_conditioned:  # a reflecting search would leave the global minimum
            length = self._count_high_dose_iterations(NOMINAL_ILL_CONDITIONED_DOSE)
            return Attempt([self._add_denoising(schedules.ACCELERATED_REFINEMENT)] * length, self._make_refinement(1))
        if not self.settings.prior:
            return Attempt(self._make_search(2 * REFINEMENT_LENGTH), self._make_refinement())
        is_high_dose = self.noise_sigma < schedules.MAX_HIGH_DOSE_NOISE_SIGMA
        table = schedules.HIGH_DOSE_TABLE if is_high_dose else schedules.LOW_DOSE_TABLE
        schedule = make_denoising_schedule(table.tolist(), self.noise_sigma)
        search = [parameters for parameters in schedule if not parameters.noise_sigma]
        length = self._count_high_dose_iterations(NOMINAL_DOSE)
        accelerated = [self._add_denoising(schedules.ACCELERATED_REFINEMENT)] * length
        return Attempt(search, accelerated + schedule[len(search) :], is_search_band_limited=True)

    def _count_high_dose_iterations(self, nominal_dose: float) -> int:
        return round(ITERATIONS_PER_DOSE_DECADE * max(np.log10(self.instrument.electrons / nominal_dose), 0))

    def _make_search(self, iteration_count: int) -> Schedule:
        table = make_search_table(iteration_count)
        if self.has_unbounded_phase:
            table[:, 0] *= UNBOUNDED_PHASE_STEP_FACTOR
        return to_schedule(table)

    def _make_refinement(
        self, initial_noise_factor: float = POST_SEARCH_NOISE_FACTOR, min_annealing_length: int = 0
    ) -> Schedule:
        accelerated = self._make_phase_offset_refinement()
        length = ACCELERATED_REFINEMENT_LENGTH if self.is_ill_conditioned else min_annealing_length
        noise_factors = np.geomspace(initial_noise_factor, 1, length).tolist()
        accelerated += [self._add_denoising(schedules.ACCELERATED_REFINEMENT, factor) for factor in noise_factors]
        if not self.settings.prior:
            return accelerated + [schedules.REFINEMENT] * REFINEMENT_LENGTH
        schedule = make_denoising_schedule(schedules.LOW_DOSE_TABLE.tolist(), self.noise_sigma)
        final = [parameters for parameters in schedule if parameters.noise_sigma]
        return accelerated + [parameters._replace(loss="poisson") for parameters in final] if accelerated else final

    def _make_phase_offset_refinement(self) -> Schedule:
        """A constant offset changes the pattern in proportion to the phase, so a weak phase converges more slowly."""
        value_map = self.instrument.value_map
        if value_map.specimen != "phase":
            return []
        factor = np.clip(WEAK_PHASE_RAD / value_map.max_phase, 1, MAX_WEAK_PHASE_FACTOR)
        length = round(ACCELERATED_REFINEMENT_LENGTH * (factor - 1))
        return [self._add_denoising(schedules.PHASE_OFFSET_REFINEMENT)] * length

    def _add_denoising(self, parameters: IterationParameters, noise_factor: float = 1) -> IterationParameters:
        if not self.settings.prior:
            return parameters
        return parameters._replace(noise_sigma=noise_factor * schedules.REFINEMENT_NOISE_FRACTION * self.noise_sigma)
