"""The stopping rule: after each attempt, a plane either continues or stops with a convergence status."""

from typing import NamedTuple

from ..schema.convergence import ConvergenceStatus

NOISE_FREE_TOLERANCE = 2e-6
"""The relative residual at which noise-free frames are fitted, about ten times the floor of single precision."""
MIN_OBSERVABILITY = 1e-3
"""Below this, the image is underdetermined."""
ITERATIONS_AT_UNIT_OBSERVABILITY = 25
"""A mode of observability s converges in this many iterations divided by √s."""
MIN_IMPROVEMENT_RATIO = 0.9
"""An attempt is an improvement if it reduces the lowest cost so far by this factor."""
MAX_RESTARTS_WITHOUT_IMPROVEMENT = {
    ConvergenceStatus.LOCAL_MINIMUM: 8,  # the only cause that a restart often removes
    ConvergenceStatus.EXCESS_NOISE: 5,
    ConvergenceStatus.MODEL_MISMATCH: 4,
    ConvergenceStatus.REFERENCE_CROSSTALK: 4,
}


class AttemptOutcome(NamedTuple):
    """The result of one attempt for one plane. FitResult explains the fields."""

    cost: float
    status: ConvergenceStatus
    iteration_count: int
    is_marginal: bool = False
    is_identifiable: bool = True


type Outcomes = tuple[AttemptOutcome, ...]


def find_best_attempt(outcomes: Outcomes, observability: float) -> int:
    """Return the index of the attempt with the lowest cost among those that are closest to being accepted."""
    if len(outcomes) == 1:
        return 0

    def rank_outcome(outcome: AttemptOutcome) -> tuple[bool, bool, float]:
        if outcome.status != ConvergenceStatus.CONVERGED:
            return True, False, outcome.cost
        return False, not _has_enough_iterations(outcome, observability), outcome.cost

    return min(range(len(outcomes)), key=lambda index: rank_outcome(outcomes[index]))


def determine_final_status(
    outcomes: Outcomes, observability: float, max_marginal_attempts: int, is_last_attempt: bool
) -> ConvergenceStatus | None:
    """Return None if the plane should continue with another attempt."""
    if observability < MIN_OBSERVABILITY:
        return ConvergenceStatus.UNDERDETERMINED
    best = outcomes[find_best_attempt(outcomes, observability)]
    if best.status != ConvergenceStatus.CONVERGED:
        stagnant_count = _count_attempts_without_improvement(outcomes)
        if stagnant_count >= MAX_RESTARTS_WITHOUT_IMPROVEMENT.get(best.status, 0):
            return best.status
        if not is_last_attempt:
            return None
        is_diagnosed = stagnant_count or best.status == ConvergenceStatus.REFERENCE_CROSSTALK
        return best.status if is_diagnosed else ConvergenceStatus.ITERATION_LIMIT
    can_retry = len(outcomes) < max_marginal_attempts
    if not best.is_identifiable:
        return None if can_retry and not is_last_attempt else ConvergenceStatus.AMBIGUOUS
    may_improve = not _has_enough_iterations(best, observability) or (best.is_marginal and can_retry)
    return None if may_improve and not is_last_attempt else ConvergenceStatus.CONVERGED


def _has_enough_iterations(outcome: AttemptOutcome, observability: float) -> bool:
    """A poorly observed mode, such as one behind a beam stop, converges long after the residual has."""
    return (
        observability == 1 or outcome.iteration_count * max(observability, 0) ** 0.5 >= ITERATIONS_AT_UNIT_OBSERVABILITY
    )


def _count_attempts_without_improvement(outcomes: Outcomes) -> int:
    count = 0
    lowest_cost = float("inf")
    for outcome in outcomes:
        count = 0 if outcome.cost < MIN_IMPROVEMENT_RATIO * lowest_cost else count + 1
        lowest_cost = min(lowest_cost, outcome.cost)
    return count
