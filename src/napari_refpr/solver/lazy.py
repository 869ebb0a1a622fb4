"""Reconstruction of dask arrays, in which each block of planes is solved when its result is read."""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np

from ..results.reconstruction import Reconstruction
from ..runtime.errors import convert_memory_errors
from ..runtime.progress import ProgressCallback, ignore_progress
from ..schema.images import Array, as_lazy
from ..schema.instrument import Instrument
from ..schema.measurement import Measurement
from ..schema.solver import SolverSettings
from .eager import EagerSolver, prepare_problem
from .outputs import SolverOutputs, build_reconstruction
from .overrides import SolverOverrides
from .run_log import Extension, RunLog

BLOCK_PIXEL_COUNT = 2**22
FIRST_CHUNK_ITERATIONS = 16
"""Each later chunk of the iteration axis is as long as all before it."""


class LazySolver:
    """Only logs its calls. If an automatic iteration count must be known, as for ``done``, it solves all planes."""

    def __init__(
        self, measurement: Measurement, settings: SolverSettings, overrides: SolverOverrides | None = None
    ) -> None:
        self.measurement = measurement
        self.settings = settings
        self.overrides = overrides or SolverOverrides()
        self.problem = prepare_problem(measurement, settings, self.overrides)
        self.run_log = RunLog()
        self._final_iteration = settings.layers

    @property
    def done(self) -> bool:
        return self.run_log.iteration_count is None or self.run_log.iteration_count >= self._find_final_iteration()

    @property
    def iteration_count(self) -> int:
        return self._find_final_iteration() if self.run_log.iteration_count is None else self.run_log.iteration_count

    def advance_to(self, iteration_count: int | None = None, on_progress: ProgressCallback = ignore_progress) -> None:
        if iteration_count is not None and self._final_iteration is not None:
            iteration_count = min(iteration_count, self._final_iteration)
        self.run_log = self.run_log.advance_to(iteration_count)

    def extend_run(self, iteration_count: int) -> None:
        extension = Extension(self.iteration_count, iteration_count)
        self.run_log = self.run_log.append_extension(extension)
        self._final_iteration = sum(extension)

    def get_result(self) -> Reconstruction:
        return replay_run(self, self.measurement)

    def _find_final_iteration(self) -> int:
        if self._final_iteration is None:
            outputs = _build_outputs(self, self.measurement, self.settings, RunLog(iteration_count=None))
            self._final_iteration = int(np.max(outputs.iteration_counts))
        return self._final_iteration


def replay_run(
    solver: EagerSolver | LazySolver, measurement: Measurement, settings: SolverSettings | None = None
) -> Reconstruction:
    """Return the lazy result of repeating the calls to ``solver`` on a ``measurement`` of the same instrument.

    ``settings`` may differ from the solver's in ``keep_layers`` and ``uncertainty``.
    """
    settings = settings or solver.settings
    outputs = _build_outputs(solver, measurement, settings, solver.run_log)
    stages = solver.history.stages if isinstance(solver, EagerSolver) else ()
    return build_reconstruction(measurement, settings, solver.overrides, outputs, stages)


def _build_outputs(
    solver: EagerSolver | LazySolver, measurement: Measurement, settings: SolverSettings, run_log: RunLog
) -> SolverOutputs:
    """The iteration count is not known in advance, so the iteration axis has the greatest possible length."""
    import dask
    import dask.array

    frames: Any = as_lazy(measurement.frames)
    frames = frames.rechunk({0: max(1, BLOCK_PIXEL_COUNT // prod(frames.shape[1:])), 1: -1, 2: -1, 3: -1})
    arguments = dask.delayed((measurement.instrument, settings, run_log), traverse=False)
    plane_ranges = pairwise(accumulate(frames.chunks[0], initial=0))
    blocks = [
        dask.delayed(_solve_block)(
            arguments, block, dask.delayed(solver.overrides.select_planes(slice(*planes)), traverse=False)
        )
        for block, planes in zip(frames.to_delayed().ravel(), plane_ranges, strict=True)
    ]

    def build_array(name: str, dtype: Any, plane_shape: tuple[int, ...] = (), iterations: range | None = None) -> Array:
        leading_shape = () if iterations is None else (len(iterations),)
        chunks = [
            dask.array.from_delayed(
                dask.delayed(_extract_output)(block, name, iterations),
                (*leading_shape, plane_count, *plane_shape),
                dtype,
            )
            for block, plane_count in zip(blocks, frames.chunks[0], strict=True)
        ]
        return dask.array.concatenate(chunks, axis=len(leading_shape))

    dtype = measurement.instrument.value_map.dtype
    shape = measurement.instrument.target_shape
    planned_count = sum(map(len, solver.problem.restart_policy.plan_attempts(settings.layers)))
    if settings.layers is None:
        planned_count += len(solver.problem.initializer.stage_names) - 1
    row_count = run_log.compute_max_iteration_count(planned_count) + 1
    iterates = None
    if settings.keep_layers:
        chunks = [build_array("iterates", dtype, shape, iterations) for iterations in _iterate_chunk_ranges(row_count)]
        iterates = dask.array.concatenate(chunks)
    return SolverOutputs(
        images=build_array("images", dtype, shape),
        statuses=build_array("statuses", np.uint8),
        iteration_counts=build_array("iteration_counts", int),
        residuals=build_array("residuals", np.float32, iterations=range(row_count)),
        iterates=iterates,
        uncertainty=build_array("uncertainty", np.float32, shape) if settings.uncertainty else None,
    )


def _iterate_chunk_ranges(row_count: int) -> Iterator[range]:
    start = 0
    while start < row_count:
        stop = max(2 * start, FIRST_CHUNK_ITERATIONS)
        yield range(start, min(stop, row_count))
        start = stop


@convert_memory_errors()
def _solve_block(
    arguments: tuple[Instrument, SolverSettings, RunLog], frames: np.ndarray, overrides: SolverOverrides
) -> SolverOutputs:
    instrument, settings, run_log = arguments
    counts = frames if instrument.exposure_count > 1 else frames[:, 0]
    solver = EagerSolver(Measurement(counts, instrument=instrument), settings, overrides=overrides)
    delay = 0
    if run_log.finishes_before_extending:
        solver.advance_to()
        delay = max(solver.iteration_count - run_log.extensions[0].start_iteration, 0)
    for start_iteration, iteration_count in run_log.extensions:
        solver.advance_to(start_iteration + delay)
        solver.extend_run(iteration_count, start_iteration + delay)
    solver.advance_to(None if run_log.iteration_count is None else run_log.iteration_count + delay)
    return solver.collect_outputs(settings)


def _extract_output(outputs: SolverOutputs, name: str, iterations: range | None) -> np.ndarray:
    """Iterations beyond the last repeat it. A chunk of only those is a broadcast view, and takes no memory."""
    array = getattr(outputs, name)
    if iterations is None:
        return array
    if iterations.start >= len(array):
        return np.broadcast_to(array[-1], (len(iterations), *array.shape[1:]))
    return array[np.minimum(iterations, len(array) - 1)]
