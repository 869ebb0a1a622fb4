"""The solution of one batch of planes, as a state machine that advances by one iteration at a time.

All planes follow the same sequence of attempts, and each leaves it when it has a final status. Iterates and residuals
stay on the device, which is read only for a stopping decision.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..numerics.devices import guard_device
from ..schema.convergence import ConvergenceStatus
from ..schema.images import Array
from .iteration import IterationState, Objective, run_iterations
from .problem import FitResult, InverseProblem
from .stopping import (
    NOISE_FREE_TOLERANCE,
    AttemptOutcome,
    Outcomes,
    determine_final_status,
    find_best_attempt,
)

NOISE_FREE_CHECK_PERIOD = 10
"""In iterations."""


@dataclass(frozen=True)
class Snapshot:
    """All planes of a batch after one iteration. The arrays are never modified."""

    base_images: Tensor
    residuals: Tensor
    """The norm of each plane's amplitude residual, relative to that of its measured amplitudes."""
    statuses: np.ndarray
    stage: str = "start"
    updated_planes: tuple[np.ndarray, Tensor] | None = None
    """Indices and images that replace those in ``base_images``. Most snapshots are never read, and save that copy."""

    @cached_property
    def images(self) -> Tensor:
        return _replace_planes(self.base_images, *self.updated_planes) if self.updated_planes else self.base_images


@dataclass(frozen=True)
class BatchState:
    """Everything that changes from one iteration to the next. It is immutable, so a failed step changes nothing."""

    snapshot: Snapshot
    active_planes: np.ndarray
    """The indices of the planes without a final status."""
    objective: Objective
    """Of the active planes, like the next three fields."""
    iterate: IterationState
    amplitude_norms: Tensor
    is_frozen: np.ndarray
    """True for a plane that fitted noise-free frames within this attempt, and keeps that image."""
    is_verifying: np.ndarray
    """True where the best image has passed the test. The snapshots keep it until an attempt does better."""
    observabilities: np.ndarray
    """Of all planes, like the next two fields."""
    outcomes: tuple[Outcomes, ...]
    best_snapshot: Snapshot | None = None
    search_objective: Objective | None = None
    """Of the current attempt."""
    attempt_index: int = 0
    iteration_index: int = 0
    """The number of iterations of the current attempt that have run."""


class BatchSolver:
    """The constructor computes the initial estimate, or continues from ``initial_images``.

    ``frames`` has shape (planes, exposures, rows, columns). An ``iteration_count`` of None stops automatically.
    """

    def __init__(
        self, problem: InverseProblem, frames: Array, iteration_count: int | None, initial_images: Tensor | None = None
    ) -> None:
        self.problem = problem
        self.attempts = problem.restart_policy.plan_attempts(iteration_count, initial_images is not None)
        self.stops_automatically = iteration_count is None
        self._state: BatchState | None = None
        """None once all planes have stopped, which frees the working memory."""
        self._is_wave_valid = True
        self._pending_snapshots: list[Snapshot] = []
        """The initializer's later stages, each of which counts as an iteration."""
        with guard_device(problem.device), torch.no_grad():
            state = self._make_initial_state(frames, initial_images)
        self._commit_state(state)
        if self._pending_snapshots:
            self.snapshot = self._pending_snapshots.pop(0)

    @property
    def done(self) -> bool:
        return self._state is None

    def run_iteration(self) -> None:
        """After an exception, such as a ResourceError, this can be called again."""
        state = self._state
        assert state
        if self._pending_snapshots:
            self.snapshot = self._pending_snapshots.pop(0)
            return
        with guard_device(self.problem.device), torch.no_grad():
            if not self._is_wave_valid:  # the failed iteration may have overwritten it
                wave = state.objective.operator.forward(state.iterate.image)
                state = replace(state, iterate=replace(state.iterate, wave=wave))
            self._is_wave_valid = False
            self._commit_state(self._advance_state(state))
            self._is_wave_valid = True

    def _commit_state(self, state: BatchState) -> None:
        self.snapshot = state.snapshot
        self._state = state if len(state.active_planes) else None

    def _make_initial_state(self, frames: Array, initial_images: Tensor | None) -> BatchState:
        objective = self.problem.make_objective(frames)
        plane_count = objective.likelihood.plane_count
        initializer = self.problem.initializer
        stages: Iterable[tuple[str, IterationState]]
        if initial_images is not None:
            stages = [("start", objective.make_state(initial_images))]
        elif self.stops_automatically:
            stages = zip(initializer.stage_names, initializer.iterate_stages(objective, self.attempts[0]), strict=True)
        else:  # the iteration count is exact
            stages = [("start", initializer.initialize_state(objective, self.attempts[0], None))]
        amplitude_norms = objective.operator.compute_norm(objective.likelihood.amplitude).clamp(min=1e-12)
        statuses = np.full(plane_count, ConvergenceStatus.ITERATION_LIMIT, np.uint8)
        snapshots = []
        for name, iterate in stages:
            residuals = objective.compute_residual_norm(iterate.wave) / amplitude_norms
            snapshots.append(Snapshot(iterate.image, residuals, statuses, name))
        self._pending_snapshots = snapshots if len(snapshots) > 1 else []
        state = BatchState(
            snapshot=snapshots[-1],
            active_planes=np.arange(plane_count),
            objective=objective,
            iterate=iterate,
            amplitude_norms=amplitude_norms,
            is_frozen=np.zeros(plane_count, bool),
            is_verifying=np.zeros(plane_count, bool),
            observabilities=self.problem.convergence_test.estimate_observability(objective.likelihood),
            outcomes=((),) * plane_count,
        )
        return state if len(self.attempts[0]) else self._finish_attempt(state)

    def _advance_state(self, state: BatchState) -> BatchState:
        initializer = self.problem.initializer
        attempt = self.attempts[state.attempt_index]
        index = state.iteration_index
        iterate = state.iterate
        if index == 0 and state.best_snapshot:
            best_images = _select_planes(state.best_snapshot.images, state.active_planes)
            iterate = initializer.initialize_state(state.objective, attempt, best_images)
        if index == 0:
            likelihood = state.objective.likelihood
            if attempt.is_search_band_limited:
                likelihood = likelihood.restrict_to_signal_band(iterate.wave)
            state = replace(state, search_objective=replace(state.objective, likelihood=likelihood))
        if index == len(attempt.search) > 0:
            iterate = initializer.prepare_refinement(state.objective, iterate)

        is_searching = index < len(attempt.search)
        parameters = attempt.search[index] if is_searching else attempt.refinement[index - len(attempt.search)]
        objective = state.search_objective if is_searching else state.objective
        assert objective
        iterate = run_iterations(objective, iterate, [parameters])
        stage = "search" if is_searching else "refinement"
        if state.attempt_index:
            stage = f"attempt {state.attempt_index + 1}"
        is_updated = ~state.is_frozen if index + 1 == len(attempt) else ~(state.is_frozen | state.is_verifying)
        state = replace(
            state,
            snapshot=_update_snapshot(state, iterate, stage, is_updated),
            iterate=iterate,
            iteration_index=index + 1,
        )

        if self.stops_automatically and state.iteration_index % NOISE_FREE_CHECK_PERIOD == 0:
            state = replace(state, is_frozen=_read_active_residuals(state) < NOISE_FREE_TOLERANCE)
        is_attempt_finished = state.iteration_index == len(attempt) or state.is_frozen.all()
        return self._finish_attempt(state) if is_attempt_finished else state

    def _finish_attempt(self, state: BatchState) -> BatchState:
        """Test the active planes and update their best images. A plane that stops reverts to its best image."""
        active = state.active_planes
        best = state.best_snapshot
        fit = self.problem.convergence_test.evaluate_fit(state.objective, state.iterate, _read_active_residuals(state))

        outcomes = list(state.outcomes)
        statuses = state.snapshot.statuses.copy()
        is_best = np.zeros(len(active), bool)
        is_verifying = np.zeros(len(active), bool)
        is_stopped = np.zeros(len(active), bool)
        max_marginal_attempts = self.problem.restart_policy.max_marginal_attempts
        is_last_attempt = state.attempt_index == len(self.attempts) - 1
        # Python scalars are used because on small planes this loop can cost as much as an iteration.
        observabilities = state.observabilities.tolist()
        new_outcomes = self._list_outcomes(fit, state)
        for index, (plane, outcome) in enumerate(zip(active.tolist(), new_outcomes, strict=True)):
            observability = observabilities[plane]
            outcomes[plane] = (*outcomes[plane], outcome)
            best_index = find_best_attempt(outcomes[plane], observability)
            is_best[index] = best_index == len(outcomes[plane]) - 1
            is_verifying[index] = outcomes[plane][best_index].status == ConvergenceStatus.CONVERGED
            status = determine_final_status(outcomes[plane], observability, max_marginal_attempts, is_last_attempt)
            if status is not None:
                statuses[plane] = status
                is_stopped[index] = True

        is_verifying &= state.objective.likelihood.is_noisy
        best = _copy_planes(best or state.snapshot, state.snapshot, active[is_best])
        snapshot = replace(
            _copy_planes(state.snapshot, best, active[(is_stopped | is_verifying) & ~is_best]), statuses=statuses
        )
        remaining = np.flatnonzero(~is_stopped)
        likelihood = state.objective.likelihood.map_pixel_fields(lambda values: _select_planes(values, remaining))
        return replace(
            state,
            snapshot=snapshot,
            active_planes=active[remaining],
            objective=replace(state.objective, likelihood=likelihood),
            amplitude_norms=_select_planes(state.amplitude_norms, remaining),
            is_frozen=state.is_frozen[remaining],
            is_verifying=is_verifying[remaining],
            outcomes=tuple(outcomes),
            best_snapshot=best,
            attempt_index=state.attempt_index + 1,
            iteration_index=0,
        )

    def _list_outcomes(self, fit: FitResult, state: BatchState) -> list[AttemptOutcome]:
        statuses = np.where(state.is_frozen, ConvergenceStatus.CONVERGED, fit.statuses)
        columns = np.broadcast_arrays(fit.cost, statuses, fit.is_marginal, fit.is_identifiable)
        iteration_count = len(self.attempts[state.attempt_index])
        return [
            AttemptOutcome(cost, ConvergenceStatus(status), iteration_count, is_marginal, is_identifiable)
            for cost, status, is_marginal, is_identifiable in zip(*(column.tolist() for column in columns), strict=True)
        ]


def solve_frames(
    problem: InverseProblem,
    frames: Array,
    on_iteration: Callable[[], object] | None = None,
    iteration_count: int | None = None,
) -> Snapshot:
    """Solve one batch until every plane has a final status."""
    solver = BatchSolver(problem, frames, iteration_count)
    while not solver.done:
        if on_iteration:
            on_iteration()
        solver.run_iteration()
    return solver.snapshot


def _read_active_residuals(state: BatchState) -> np.ndarray:
    return state.snapshot.residuals.cpu().numpy()[state.active_planes]


def _update_snapshot(state: BatchState, iterate: IterationState, stage: str, is_updated: np.ndarray) -> Snapshot:
    """Enter ``iterate`` for the active planes at which ``is_updated`` is True."""
    if not is_updated.any():
        return replace(state.snapshot, stage=stage)
    residuals = state.objective.compute_residual_norm(iterate.wave) / state.amplitude_norms
    indices = np.flatnonzero(is_updated)
    planes = state.active_planes[indices]
    snapshot = state.snapshot
    has_same_planes = snapshot.updated_planes and np.array_equal(snapshot.updated_planes[0], planes)
    return Snapshot(
        snapshot.base_images if has_same_planes else snapshot.images,
        _replace_planes(snapshot.residuals, planes, _select_planes(residuals, indices)),
        snapshot.statuses,
        stage,
        (planes, _select_planes(iterate.image, indices)),
    )


def _copy_planes(target: Snapshot, source: Snapshot, planes: np.ndarray) -> Snapshot:
    return replace(
        target,
        updated_planes=None,
        base_images=_replace_planes(target.images, planes, _select_planes(source.images, planes)),
        residuals=_replace_planes(target.residuals, planes, _select_planes(source.residuals, planes)),
    )


def _select_planes(values: Tensor, planes: np.ndarray) -> Tensor:
    """``planes`` must be sorted and unique, here and in ``_replace_planes``."""
    return values if len(planes) == len(values) else values[_to_index_tensor(planes, values)]


def _replace_planes(values: Tensor, planes: np.ndarray, new_values: Tensor) -> Tensor:
    if len(planes) == len(values):
        return new_values
    if not len(planes):
        return values
    result = values.to(new_values.dtype, copy=True)
    result[_to_index_tensor(planes, values)] = new_values
    return result


def _to_index_tensor(planes: np.ndarray, like: Tensor) -> Tensor:
    return torch.from_numpy(planes).to(like.device, non_blocking=True)
