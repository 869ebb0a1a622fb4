"""The iterations of a reconstruction, read from a running solver or from a file."""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from ...metrics.image_quality import compute_normalized_psnr, compute_phase_error_mrad
from ...reporting.instrument import describe_hologram
from ...reporting.plots import Curve, Panel, Plot
from ...reporting.reconstruction import make_residual_plot
from ...results.reconstruction import Reconstruction, is_phase_smooth
from ...runtime.progress import Progress, ProgressCallback
from ...schema.images import is_lazy
from ...schema.measurement import Measurement
from ...schema.optics import Hologram
from ...schema.solver import SolverSettings
from ...schema.value_map import ValueMap
from ..common.jobs.compute_thread import run_on_compute_thread
from ..common.layers.source import Component, get_main_component
from ..common.scripts import Script, format_call
from .iterate import Iterate
from .plane_metrics import PlaneMetrics

if TYPE_CHECKING:
    from torch import Tensor

    from ...simulation.simulator import Simulation
    from ...solver.diagnostics import IterationDiagnostics

CACHED_ITERATE_COUNT = 4
"""A cached iterate unwraps its phase only once."""
MAX_SCORED_PIXEL_COUNT = 2**23
"""The PSNR curve is computed from this many pixels, summed over its iterations."""
MIN_SCORED_ITERATION_COUNT = 8
UNWRAPPING_COST_FACTOR = 8
"""The cost of scoring a pixel whose phase must be unwrapped, relative to any other."""
MIN_PREVIEW_INTERVAL_S = 0.3
MAX_PREVIEW_PIXELS_PER_S = 2**20
MAX_PREVIEW_TIME_FRACTION = 0.1
"""Of the solver's time."""


class Run(ABC):
    """What the views read. Planes are numbered along the flattened stack."""

    value_map: ValueMap
    hologram: Hologram | None
    plane_shape: tuple[int, ...]
    iteration_count: int
    """The last iteration that can be displayed."""
    simulation: Simulation | None = None
    """The ground truth."""
    summary = ""
    metrics: PlaneMetrics | None = None
    """As of the last halt, like ``summary`` and ``stages``."""
    stages: tuple[tuple[int, str], ...] = ()

    @property
    def is_finished(self) -> bool:
        return True

    @property
    def main_component(self) -> Component:
        return get_main_component(self.value_map, self.hologram)

    @abstractmethod
    def find_stored_iteration(self, iteration: int, plane: int) -> int | None:
        """Return the iteration that ``get_iterate`` returns, or None if the plane has not been solved."""

    @abstractmethod
    def get_iterate(self, iteration: int, plane: int) -> Iterate: ...

    @abstractmethod
    def make_plot(self, plane: int) -> Plot: ...

    @abstractmethod
    def get_result_with_iterations(self) -> Reconstruction: ...

    def get_main_image(self, iteration: int, plane: int) -> np.ndarray:
        return self.get_iterate(iteration, plane).main_component

    def describe_iterate(self, iteration: int, plane: int) -> str:
        """Name the iteration and the stage of ``get_iterate``, without a final period."""
        stored_iteration = self.find_stored_iteration(iteration, plane)
        if stored_iteration is None or not self.metrics:
            return "direct reconstruction" if self.hologram and stored_iteration is None else "not reconstructed"
        iteration = min(stored_iteration, self.metrics.get_iteration_count(plane))
        names = [name for start, name in self.stages if start <= iteration]
        stage = names[-1] if names else "" if iteration else "initial estimate"
        return f"iteration {iteration}" + (f" ({stage})" if stage else "")


class SavedRun(Run):
    def __init__(self, result: Reconstruction) -> None:
        self.result = result
        self.value_map = result.value_map
        self.hologram = result.hologram
        self.plane_shape = result.image.shape[-2:]
        self.iteration_count = 0 if result.stack is None else len(result.stack) - 1
        self.summary = result.summary()
        self.metrics = PlaneMetrics.from_result(result)
        self.stages = result.stages
        self._read_cached_iterate = lru_cache(CACHED_ITERATE_COUNT)(self._read_iterate)

    def find_stored_iteration(self, iteration: int, plane: int) -> int:
        return len(self.result.residuals) - 1 if self.result.stack is None else iteration

    def get_iterate(self, iteration: int, plane: int) -> Iterate:
        return self._read_cached_iterate(iteration, plane)

    def make_plot(self, plane: int) -> Plot:
        return self.result.plot(plane)

    def get_result_with_iterations(self) -> Reconstruction:
        return self.result

    def _read_iterate(self, iteration: int, plane: int) -> Iterate:
        images = self.result.image if self.result.stack is None else self.result.stack[iteration]
        stack_shape = images.shape[:-2]
        image = np.asarray(images[np.unravel_index(plane, stack_shape)])
        value_map = self.value_map.select_planes(stack_shape, plane)
        return Iterate(image, value_map, self.hologram, is_iterated=len(self.result.residuals) > 1)


@dataclass(frozen=True)
class _StoredIterate:
    """A cache key. The image of a stored iteration never changes."""

    iteration: int | None
    plane: int
    image: Tensor | None = field(default=None, compare=False)
    """None for a plane that the solver has not started."""


class LiveRun(Run):
    """A solver that runs in jobs, while the views read its history from the GUI thread.

    With ``single_plane_only``, or if the stack is lazy or too large for the history's budget, only ``current_plane``
    is solved. ``result`` then replays the run lazily on all planes.
    """

    def __init__(
        self,
        measurement: Measurement,
        settings: SolverSettings,
        current_plane: int,
        simulation: Simulation | None,
        single_plane_only: bool,
    ) -> None:
        from ...solver.eager import EagerSolver
        from ...solver.history import can_store_history

        self.measurement = measurement
        self.settings = settings
        self.simulation = simulation
        self.value_map = measurement.instrument.value_map
        self.hologram = measurement.optics if isinstance(measurement.optics, Hologram) else None
        self.plane_shape = measurement.instrument.target_shape
        self.iteration_count = 0
        self.current_plane = current_plane
        """The plane in view, which is solved first."""
        self.current_iteration = 0
        """The iteration in view."""
        self.single_plane: int | None = None
        """The only plane that is solved, or None for all."""
        self.result: Reconstruction | None = None
        """Of all planes, as of the last halt."""
        self.solved_result: Reconstruction | None = None
        """The same for only the planes that are solved."""
        self._is_halted = False
        self._convert_cached_iterate = lru_cache(CACHED_ITERATE_COUNT)(self._convert_iterate)
        self._compute_cached_diagnostics = lru_cache(1)(self._compute_diagnostics)

        single_plane_only = single_plane_only or not can_store_history(measurement) or is_lazy(measurement.counts)
        if single_plane_only and measurement.plane_count > 1:
            self.single_plane = current_plane
            measurement = measurement.select_planes(slice(current_plane, current_plane + 1))
        self.solver = EagerSolver(replace(measurement, counts=np.asarray(measurement.counts)), settings, "budget")
        self.solver.initialize_plane(self._to_solver_plane(current_plane))
        self.get_main_image(0, current_plane)  # unwraps the phase here, off the GUI thread

    @property
    def is_finished(self) -> bool:
        return self.solver.done and self._is_halted

    # Jobs

    def run_iterations(self, iteration_count: int | None, on_progress: ProgressCallback) -> None:
        """Run ``iteration_count`` iterations, extending a finished run, or for None all that remain."""
        solver = self.solver
        self._is_halted = False
        if iteration_count and solver.done:
            solver.extend_run(iteration_count)
        min_interval_s = max(MIN_PREVIEW_INTERVAL_S, prod(self.plane_shape) / MAX_PREVIEW_PIXELS_PER_S)
        next_preview_time = time.monotonic() + min_interval_s

        def report_with_preview(progress: Progress) -> None:
            nonlocal next_preview_time
            now = time.monotonic()
            if now > next_preview_time and solver.iteration_count > self.iteration_count:
                self._publish_latest_iteration()
                next_preview_time = now + max(min_interval_s, (time.monotonic() - now) / MAX_PREVIEW_TIME_FRACTION)
                progress = replace(progress, preview=self)
            on_progress(progress)

        final_iteration = iteration_count and solver.iteration_count + iteration_count
        solver.advance_to(final_iteration, self._to_solver_plane(self.current_plane), report_with_preview)
        self.finalize_result(on_progress)

    def finalize_result(self, on_progress: ProgressCallback) -> None:
        """Compute the result at the current iteration."""
        self._synchronize_batches(on_progress)
        on_progress(Progress("Finishing"))
        self._update_result(self.settings)

    def estimate_uncertainty(self, on_progress: ProgressCallback) -> None:
        """Change the settings and the result together or, if stopped or failed, neither."""
        self._synchronize_batches(on_progress)
        on_progress(Progress("Estimating the uncertainty"))
        self._update_result(self.settings.replace(uncertainty=True))

    def _synchronize_batches(self, on_progress: ProgressCallback) -> None:
        """Advance all batches to the furthest one, so that the result corresponds to one iteration count."""
        if not self.solver.done:
            self.solver.advance_to(self.solver.iteration_count, on_progress=on_progress)

    def _update_result(self, settings: SolverSettings) -> None:
        from ...solver.lazy import replay_run

        solved_result = self.solver.get_result(settings)
        result = solved_result if self.single_plane is None else replay_run(self.solver, self.measurement, settings)
        self._publish_latest_iteration()
        self.metrics = PlaneMetrics.from_result(
            solved_result, self.single_plane or 0, self._compute_plane_psnrs(solved_result) if self.simulation else None
        )
        self.stages = solved_result.stages
        self.summary = self._format_summary(solved_result)
        self.solved_result = solved_result
        self.result = result
        self.settings = settings
        self._is_halted = True

    def _publish_latest_iteration(self) -> None:
        """Unwrap the phase first, so that the GUI thread finds it in the cache."""
        iteration_count = self.solver.iteration_count
        # napari reads the iterate in view again when its layer grows, so that must not be evicted.
        self.get_iterate(min(self.current_iteration, self.iteration_count), self.current_plane)
        self.get_main_image(iteration_count, self.current_plane)
        self.iteration_count = iteration_count

    # Images

    def get_iterate(self, iteration: int, plane: int) -> Iterate:
        """Return the last stored iterate up to ``iteration``.

        A plane that has not been started is a hologram's direct reconstruction, or else zeros.
        """
        return self._convert_cached_iterate(self._find_stored_iterate(iteration, plane))

    def find_stored_iteration(self, iteration: int, plane: int) -> int | None:
        return self._find_stored_iterate(iteration, plane).iteration

    def compute_diagnostics(self, iteration: int, plane: int) -> IterationDiagnostics:
        """Return the gradient and the residual of ``get_iterate``, or zeros for a plane that has not been started."""
        return self._compute_cached_diagnostics(self.find_stored_iteration(iteration, plane), plane)

    def get_uncertainty(self, plane: int) -> np.ndarray:
        """Return the uncertainty in the units of the main image."""
        assert self.solved_result and self.solved_result.uncertainty is not None
        errors = self.solved_result.uncertainty.reshape(-1, *self.plane_shape)[self._to_solver_plane(plane)]
        value_map = self._get_plane_value_map(plane)
        return errors * value_map.max_phase / value_map.span if value_map.specimen == "phase" else errors

    def compute_error(self, iteration: int, plane: int) -> np.ndarray:
        truth, value_map = self._get_truth(plane)
        return (_to_truth_units(self.get_iterate(iteration, plane), truth, value_map) - truth).real

    def get_result_with_iterations(self) -> Reconstruction:
        """Return a lazy ``stack``, because all iterations of a stack can be many times larger than memory."""
        from ...solver.lazy import replay_run

        settings = self.settings.replace(keep_layers=True, uncertainty=False)
        stack = replay_run(self.solver, self.measurement, settings).stack
        assert self.result and stack is not None
        return replace(self.result, stack=stack[: self.iteration_count + 1])

    def _to_solver_plane(self, plane: int) -> int:
        return plane if self.single_plane is None else 0

    def _get_plane_value_map(self, plane: int) -> ValueMap:
        return self.value_map.select_planes(self.measurement.stack_shape, plane)

    def _find_stored_iterate(self, iteration: int, plane: int) -> _StoredIterate:
        stored = self.solver.history.get_iterate(iteration, self._to_solver_plane(plane))
        if stored and self.single_plane in (None, plane):
            stored_iteration, image = stored
            return _StoredIterate(stored_iteration, plane, image)
        return _StoredIterate(None, plane)

    def _compute_diagnostics(self, iteration: int | None, plane: int) -> IterationDiagnostics:
        from ...solver.diagnostics import IterationDiagnostics

        if iteration is None:
            return IterationDiagnostics(np.zeros(self.plane_shape), np.zeros(self.measurement.frame_shape))
        return run_on_compute_thread(partial(self.solver.compute_diagnostics, iteration, self._to_solver_plane(plane)))

    def _convert_iterate(self, stored: _StoredIterate) -> Iterate:
        value_map = self._get_plane_value_map(stored.plane)
        if stored.image is None and self.hologram:
            image = run_on_compute_thread(partial(self._reconstruct_directly, stored.plane))
            return Iterate(image, value_map, self.hologram, is_iterated=False)
        normalized: np.ndarray
        if stored.image is None:
            normalized = np.zeros(self.plane_shape, value_map.dtype)
        elif value_map.specimen == "amplitude":  # the conversion computes nothing
            normalized = self.solver.to_normalized_images(stored.image)[0]
        else:
            normalized = run_on_compute_thread(partial(self.solver.to_normalized_images, stored.image))[0]
        return Iterate(value_map.from_normalized(normalized), value_map, self.hologram, bool(stored.iteration))

    def _reconstruct_directly(self, plane: int) -> np.ndarray:
        from ...solver.api import run_reconstruction

        measurement = self.measurement.select_planes(slice(plane, plane + 1))
        settings = SolverSettings(method="direct", device=self.settings.device)
        result = run_reconstruction(replace(measurement, counts=np.asarray(measurement.counts)), settings)
        return result.image.reshape(self.plane_shape)

    def _get_truth(self, plane: int) -> tuple[np.ndarray, ValueMap]:
        assert self.simulation
        value_map = self.simulation.value_map.select_planes(self.simulation.stack_shape, plane)
        return self.simulation.get_target_planes(slice(plane, plane + 1))[0], value_map

    # Reports

    def make_plot(self, plane: int) -> Plot:
        if self.single_plane not in (None, plane):
            return Plot("Iteration", [Panel("Residual", [Curve("residual", [], [])])])
        history = self.solver.history
        solver_plane = self._to_solver_plane(plane)
        residuals = run_on_compute_thread(partial(history.get_residuals, solver_plane))
        # A plane that has stopped takes no part in the later stages of the others.
        last_iteration = self.metrics.get_iteration_count(plane) if self.metrics else 0
        stages = tuple((start, name) for start, name in self.stages if start <= last_iteration)
        plot = make_residual_plot(residuals if len(residuals) else np.ones(1), stages)
        if self.simulation:
            iterations = self._subsample_iterations(history.get_stored_iterations(solver_plane))
            plot.panels.append(Panel("PSNR (dB)", [Curve("PSNR", iterations, self._compute_psnrs(iterations, plane))]))
        return plot

    def describe_iterate(self, iteration: int, plane: int) -> str:
        message = super().describe_iterate(iteration, plane)
        if not self.simulation or self.find_stored_iteration(iteration, plane) is None:
            return message
        (psnr_db,) = self._compute_psnrs([iteration], plane)
        message += f", PSNR {psnr_db:.1f} dB"
        value_map = self.simulation.value_map
        if value_map.specimen == "phase":
            message += f", a phase error of {compute_phase_error_mrad(psnr_db, value_map):.3g} mrad"
        return message

    def build_script(self) -> Script:
        """Return the script that assigns ``result`` from ``measurement``, as of the last halt."""
        keywords = self.settings.get_non_default_values()
        extensions = self.solver.run_log.extensions
        if self.solver.done and not extensions:
            return Script.from_line(f"result = {format_call('reconstruct', 'measurement', **keywords)}")
        script = Script.from_line(f"solver = {format_call('Solver', 'measurement', **keywords)}")
        completed_count = 0
        for start_iteration, added_count in [*extensions, (self.solver.iteration_count, 0)]:
            script += Script((f"for _ in range({start_iteration - completed_count}):", "    solver.step()"))
            if added_count:
                script += f"solver.extend({added_count})"
            completed_count = start_iteration
        return script + "result = solver.result()"

    def _subsample_iterations(self, iterations: list[int]) -> list[int]:
        """Select the iterations of the PSNR curve, geometrically spaced if there are too many."""
        pixel_cost = UNWRAPPING_COST_FACTOR if is_phase_smooth(self.value_map, self.hologram) else 1
        max_count = max(MIN_SCORED_ITERATION_COUNT, MAX_SCORED_PIXEL_COUNT // prod(self.plane_shape) // pixel_cost)
        if len(iterations) <= max_count:
            return iterations
        return sorted({iterations[round(rank) - 1] for rank in np.geomspace(1, len(iterations), max_count)})

    def _compute_psnrs(self, iterations: list[int], plane: int) -> list[float]:
        truth, value_map = self._get_truth(plane)
        estimates = (_to_truth_units(self.get_iterate(iteration, plane), truth, value_map) for iteration in iterations)
        return [float(compute_normalized_psnr(estimate, truth, value_map)) for estimate in estimates]

    def _compute_plane_psnrs(self, solved_result: Reconstruction) -> np.ndarray:
        assert self.simulation
        images = np.asarray(solved_result.image).reshape(-1, *self.plane_shape)
        first_plane = self.single_plane or 0
        planes = slice(first_plane, first_plane + len(images))
        value_map = self.value_map.select_planes(self.measurement.stack_shape, planes)
        iterate = Iterate(images, value_map, self.hologram, is_iterated=bool(self.iteration_count))
        truth = self.simulation.get_target_planes(planes)
        truth_map = self.simulation.value_map.select_planes(self.simulation.stack_shape, planes)
        return compute_normalized_psnr(_to_truth_units(iterate, truth, truth_map), truth, truth_map)

    def _format_summary(self, solved_result: Reconstruction) -> str:
        messages = [describe_hologram(self.hologram)] if self.hologram else []
        if self.settings.layers == 0 and not self.iteration_count:
            messages.append("This is iteration 0, the initial estimate. Reconstruct runs the iterations.")
        elif self.solver.done:
            messages.append(solved_result.summary())
        else:
            messages.append(f"Paused after iteration {self.iteration_count}.")
        if self.measurement.calibration and not self.simulation:
            messages.append(self.measurement.calibration.summary())
        if self.solver.history.is_subsampled:
            messages.append(f"To save memory, one in {self.solver.history.stride} of the later iterations is kept.")
        if self.single_plane is not None:
            messages.append("Only the plane in view is reconstructed; Export reconstructs all.")
        return " ".join(filter(None, messages))


def _to_truth_units(iterate: Iterate, truth: np.ndarray, value_map: ValueMap) -> np.ndarray:
    from ...planning.evaluation import convert_to_target_units

    # It reads only `image`, `phase` and `hologram`, which an Iterate has in common with a Reconstruction.
    return convert_to_target_units(iterate, truth, value_map)  # type: ignore[arg-type]
