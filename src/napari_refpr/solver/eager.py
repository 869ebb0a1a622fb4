"""Reconstruction of a stack that is in memory, one batch of planes at a time."""

from math import prod

import numpy as np
from torch import Tensor

from ..numerics.batching import iterate_batch_slices
from ..numerics.devices import get_batch_pixel_count, guard_device, to_tensor
from ..results.reconstruction import Reconstruction
from ..runtime.errors import InputError
from ..runtime.memory import require_memory
from ..runtime.progress import Progress, ProgressCallback, ignore_progress
from ..schema.measurement import Measurement
from ..schema.solver import SolverSettings
from .batch import BatchSolver
from .diagnostics import IterationDiagnostics, compute_diagnostics
from .geometries import build_problem
from .history import IterationHistory, Retention, compute_iterate_bytes
from .outputs import SolverOutputs, build_reconstruction
from .overrides import SolverOverrides
from .problem import InverseProblem
from .run_log import Extension, RunLog
from .uncertainty import estimate_uncertainty

RUNNING_BYTES_PER_CAMERA_PIXEL = 48
PAUSED_BYTES_PER_CAMERA_PIXEL = 24
"""The working memory of a batch during an iteration, and between iterations."""


def prepare_problem(measurement: Measurement, settings: SolverSettings, overrides: SolverOverrides) -> InverseProblem:
    """Build the inverse problem, after refusing what cannot be solved."""
    _require_noise_for_uncertainty(measurement, settings)
    require_memory(RUNNING_BYTES_PER_CAMERA_PIXEL * prod(measurement.frame_shape), "One plane", "use a smaller region")
    return build_problem(measurement.instrument, settings, overrides.denoiser)


def _require_noise_for_uncertainty(measurement: Measurement, settings: SolverSettings) -> None:
    if settings.uncertainty and not measurement.photons:
        raise InputError("Noise-free frames have no `uncertainty` to estimate: the measurement's `photons` is None.")


class EagerSolver:
    """``retention`` selects the iterates in ``history``, and by default follows ``settings.keep_layers``."""

    def __init__(
        self,
        measurement: Measurement,
        settings: SolverSettings,
        retention: Retention | None = None,
        overrides: SolverOverrides | None = None,
    ) -> None:
        self.measurement = measurement
        self.settings = settings
        self.overrides = overrides or SolverOverrides()
        self.problem = prepare_problem(measurement, settings, self.overrides)
        self.run_log = RunLog()
        require_memory(prod(measurement.image_shape) * np.dtype(self._image_dtype).itemsize, "The result")
        max_batch_pixels = get_batch_pixel_count(self.problem.device)
        batch_slices = list(
            iterate_batch_slices(measurement.plane_count, prod(measurement.frame_shape), max_batch_pixels)
        )
        retention = retention or ("all" if settings.keep_layers else "latest")
        self.history = IterationHistory(batch_slices, compute_iterate_bytes(measurement), retention)
        frames = measurement.frames
        self._batch_frames = [frames[planes] for planes in batch_slices]
        self._batch_solvers: dict[int, BatchSolver] = {}
        """By batch index, for the batches that have started."""

    @property
    def done(self) -> bool:
        return all(self._is_batch_done(index) for index in self._batch_indices)

    @property
    def iteration_count(self) -> int:
        """Of the plane that has run the most, or −1 before any initial estimate."""
        return self.history.iteration_count

    def initialize_plane(self, plane: int) -> None:
        """Compute the initial estimate of the batch that contains ``plane``."""
        self._start_batch(self._order_batches(plane)[0])

    def advance_to(
        self, iteration_count: int | None = None, first_plane: int = 0, on_progress: ProgressCallback = ignore_progress
    ) -> None:
        """Run each batch to ``iteration_count`` or, for None, to its end, starting with that of ``first_plane``."""
        if iteration_count is not None:
            require_memory(PAUSED_BYTES_PER_CAMERA_PIXEL * self.measurement.counts.size, "Stepping through all planes")
        finished_count = 0
        for index in self._order_batches(first_plane):
            batch = self.history.batches[index]
            while not self._is_batch_done(index) and (
                iteration_count is None or batch.iteration_count < iteration_count
            ):
                self._advance_batch(index)
                on_progress(
                    Progress(f"Iteration {batch.iteration_count}", finished_count, self.measurement.plane_count)
                )
            finished_count += batch.planes.stop - batch.planes.start
        self.run_log = self.run_log.advance_to(iteration_count)

    def extend_run(self, iteration_count: int, start_iteration: int | None = None) -> None:
        """Replace the remaining iterations of every batch by ``iteration_count`` new ones, or of none on failure.

        Batches first repeat their latest iterate up to ``start_iteration``, by default the highest so far.
        """
        self._start_all_batches()
        extension = Extension(self.iteration_count if start_iteration is None else start_iteration, iteration_count)
        new_solvers = {
            index: BatchSolver(self.problem, self._batch_frames[index], iteration_count, solver.snapshot.images)
            for index, solver in self._batch_solvers.items()
        }
        for index, solver in self._batch_solvers.items():
            while self.history.batches[index].iteration_count < extension.start_iteration:
                self.history.record_snapshot(index, solver.snapshot)
        self._batch_solvers = new_solvers
        # The log may be replayed on other planes, which can need more iterations than these did.
        has_finished = self.run_log.iteration_count is None and not self.run_log.extensions
        self.run_log = self.run_log.append_extension(extension, finishes_first=has_finished)

    def get_result(self, settings: SolverSettings | None = None) -> Reconstruction:
        """Return the current reconstruction. ``settings`` may differ from the solver's in ``uncertainty``."""
        settings = settings or self.settings
        return build_reconstruction(
            self.measurement, settings, self.overrides, self.collect_outputs(settings), self.history.stages
        )

    def collect_outputs(self, settings: SolverSettings) -> SolverOutputs:
        _require_noise_for_uncertainty(self.measurement, settings)
        self._start_all_batches()
        batches = self.history.batches
        snapshots = [self._batch_solvers[index].snapshot for index in self._batch_indices]
        row_count = self.iteration_count + 1
        with guard_device(self.problem.device):
            residuals = [batch.read_residuals() for batch in batches]
        shape = self.measurement.plane_count, *self.measurement.instrument.target_shape
        images: np.ndarray = np.empty(shape, self._image_dtype)
        for batch, snapshot in zip(batches, snapshots, strict=True):
            images[batch.planes] = self.to_normalized_images(snapshot.images)
        return SolverOutputs(
            images=images,
            statuses=np.concatenate([snapshot.statuses for snapshot in snapshots]),
            iteration_counts=np.concatenate([np.full(rows.shape[1], len(rows) - 1) for rows in residuals]),
            residuals=np.hstack([np.pad(rows, ((0, row_count - len(rows)), (0, 0)), "edge") for rows in residuals]),
            iterates=self._collect_iterates() if settings.keep_layers else None,
            uncertainty=self._collect_uncertainty() if settings.uncertainty else None,
        )

    def to_normalized_images(self, iterates: Tensor) -> np.ndarray:
        """Convert iterates of shape (planes, Y, X) to the input of ``ValueMap.from_normalized``."""
        with guard_device(self.problem.device):
            return self.problem.constraint.to_normalized_image(iterates.to(self.problem.device)).cpu().numpy()

    def compute_diagnostics(self, iteration: int, plane: int) -> IterationDiagnostics:
        """Evaluate the stored iterate that ``history.get_iterate`` returns. The plane's batch must have started."""
        stored = self.history.get_iterate(iteration, plane)
        assert stored
        with guard_device(self.problem.device):
            objective = self.problem.make_objective(self.measurement.frames[plane : plane + 1])
            return compute_diagnostics(
                objective, stored[1].to(self.problem.device), self.measurement.instrument.target_shape
            )

    def _collect_iterates(self) -> np.ndarray:
        shape = self.iteration_count + 1, self.measurement.plane_count, *self.measurement.instrument.target_shape
        iterates: np.ndarray = np.empty(shape, self._image_dtype)
        for batch in self.history.batches:
            stops = [iteration for iteration, _ in batch.iterates[1:]] + [len(iterates)]
            for (start, snapshot), stop in zip(batch.iterates, stops, strict=True):
                iterates[start:stop, batch.planes] = self.to_normalized_images(snapshot.images)
        return iterates

    def _collect_uncertainty(self) -> np.ndarray:
        shape = self.measurement.instrument.target_shape
        errors = []
        with guard_device(self.problem.device):
            for index, frames in enumerate(self._batch_frames):
                images = self._batch_solvers[index].snapshot.images
                error = estimate_uncertainty(self.problem, frames, images)
                errors.append(self.problem.operator.to_target_grid(error, shape).cpu().numpy())
        return np.concatenate(errors)

    @property
    def _image_dtype(self) -> type:
        return self.measurement.instrument.value_map.dtype

    @property
    def _batch_indices(self) -> range:
        return range(len(self._batch_frames))

    def _order_batches(self, first_plane: int) -> list[int]:
        return sorted(self._batch_indices, key=lambda index: self.history.batches[index].planes.stop <= first_plane)

    def _is_batch_done(self, index: int) -> bool:
        return index in self._batch_solvers and self._batch_solvers[index].done

    def _start_all_batches(self) -> None:
        for index in self._batch_indices:
            self._start_batch(index)

    def _start_batch(self, index: int) -> None:
        if index not in self._batch_solvers:
            self._advance_batch(index)

    def _get_initial_images(self, index: int) -> Tensor | None:
        if self.overrides.initial_fields is None:
            return None
        with guard_device(self.problem.device):
            fields = to_tensor(self.overrides.initial_fields[self.history.batches[index].planes], self.problem.device)
            iterate_dtype = self.problem.constraint.make_initial_image(fields.real[:1]).dtype
            return self.problem.operator.embed_field(fields.to(iterate_dtype))

    def _advance_batch(self, index: int) -> None:
        """Compute the initial estimate on the first call, and one iteration on each later call."""
        with guard_device(self.problem.device):
            self.history.reserve_iteration(index)
        if index in self._batch_solvers:
            self._batch_solvers[index].run_iteration()
        else:
            self._batch_solvers[index] = BatchSolver(
                self.problem, self._batch_frames[index], self.settings.layers, self._get_initial_images(index)
            )
        self.history.record_snapshot(index, self._batch_solvers[index].snapshot)
