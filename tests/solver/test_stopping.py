import pytest

from napari_refpr.schema.convergence import ConvergenceStatus
from napari_refpr.solver.stopping import (
    MAX_RESTARTS_WITHOUT_IMPROVEMENT,
    AttemptOutcome,
    determine_final_status,
    find_best_attempt,
)

CONVERGED = AttemptOutcome(1.0, ConvergenceStatus.CONVERGED, iteration_count=40)


def determine_status(*outcomes, observability=1, is_last_attempt=False):
    return determine_final_status(outcomes, observability, max_marginal_attempts=3, is_last_attempt=is_last_attempt)


def make_local_minimum(cost):
    return AttemptOutcome(cost, ConvergenceStatus.LOCAL_MINIMUM, iteration_count=40)


def test_converged_attempt_stops_immediately():
    assert determine_status(CONVERGED) == ConvergenceStatus.CONVERGED


@pytest.mark.parametrize("status", MAX_RESTARTS_WITHOUT_IMPROVEMENT)
def test_failure_is_reported_after_restarts_without_improvement(status):
    outcomes = [AttemptOutcome(5.0, status, iteration_count=40)] * (MAX_RESTARTS_WITHOUT_IMPROVEMENT[status] + 1)
    assert determine_status(*outcomes[:-1]) is None
    assert determine_status(*outcomes) == status


def test_improving_plane_continues_to_iteration_limit():
    outcomes = [make_local_minimum(0.5**index) for index in range(20)]
    assert determine_status(*outcomes) is None
    assert determine_status(*outcomes, is_last_attempt=True) == ConvergenceStatus.ITERATION_LIMIT
    assert determine_status(*outcomes, outcomes[-1], is_last_attempt=True) == ConvergenceStatus.LOCAL_MINIMUM


def test_marginal_fit_is_accepted_after_restarts():
    marginal = CONVERGED._replace(is_marginal=True)
    statuses = [determine_status(*[marginal] * count) for count in (1, 2, 3)]
    assert statuses == [None, None, ConvergenceStatus.CONVERGED]


def test_unidentifiable_image_is_ambiguous_after_restarts():
    unidentifiable = CONVERGED._replace(is_identifiable=False)
    assert determine_status(unidentifiable) is None
    assert determine_status(*[unidentifiable] * 3) == ConvergenceStatus.AMBIGUOUS


def test_low_observability_needs_more_iterations_or_is_underdetermined():
    long_attempt = CONVERGED._replace(cost=1.1, iteration_count=400)
    assert determine_status(CONVERGED, observability=0.01) is None
    assert determine_status(CONVERGED, long_attempt, observability=0.01) == ConvergenceStatus.CONVERGED
    assert determine_status(CONVERGED, observability=1e-5) == ConvergenceStatus.UNDERDETERMINED


def test_attempts_rank_by_status_then_cost():
    assert find_best_attempt(tuple(map(make_local_minimum, (3, 2, 4))), observability=1) == 1
    assert find_best_attempt((make_local_minimum(0.5), CONVERGED), observability=1) == 1
