"""The record of a solver's iterates and residuals, within a memory budget."""

from bisect import bisect_right
from dataclasses import dataclass, field, replace
from math import prod
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from ..runtime.memory import get_available_memory, require_memory
from ..schema.measurement import Measurement
from .batch import Snapshot

type Retention = Literal["latest", "all", "budget"]
"""Which iterates to store. "budget" stores every n-th, with n chosen to fit the memory budget."""

MAX_BUDGET_BYTES = 2 * 10**9
BUDGET_MEMORY_FRACTION = 0.25
MIN_BUDGET_ITERATES = 24
ALWAYS_STORED_ITERATIONS = 16
"""Most of the visible change happens in these first iterations."""
MAX_FULLY_STORED_BATCHES = 8
"""In a longer stack, a few slow planes would fill the budget with the iterates of their whole batches."""


def get_history_budget() -> int:
    """Return the bytes that a history with the retention "budget" may use."""
    return min(MAX_BUDGET_BYTES, int(BUDGET_MEMORY_FRACTION * get_available_memory()))


def compute_iterate_bytes(measurement: Measurement) -> int:
    """Return the size of one iterate of all planes, which is complex unless the specimen only absorbs."""
    return prod(measurement.image_shape) * (4 if measurement.instrument.value_map.specimen == "amplitude" else 8)


def can_store_history(measurement: Measurement) -> bool:
    """Return whether the budget holds a useful number of iterates of all planes."""
    return MIN_BUDGET_ITERATES * compute_iterate_bytes(measurement) <= get_history_budget()


@dataclass
class BatchHistory:
    planes: slice
    residuals: list[Tensor] = field(default_factory=list)
    """One tensor on the device for each iteration, starting with the initial estimate."""
    stages: list[str] = field(default_factory=list)
    iterates: list[tuple[int, Snapshot]] = field(default_factory=list)
    """Iteration numbers with their snapshots. Another thread may be reading the list, so it is only ever replaced."""

    @property
    def iteration_count(self) -> int:
        """−1 before the initial estimate."""
        return len(self.residuals) - 1

    def read_residuals(self) -> np.ndarray:
        """Return shape (iteration_count + 1, planes), in one transfer from the device."""
        return torch.stack(self.residuals[:]).cpu().numpy()


class IterationHistory:
    """Written by the solver's thread, and readable from any other. Planes are numbered along the flattened stack.

    The latest iterate of each batch is always stored, on the device. Earlier ones are moved to the host.
    """

    def __init__(self, batch_slices: list[slice], iterate_bytes: int, retention: Retention) -> None:
        self.batches = [BatchHistory(planes) for planes in batch_slices]
        self.retention = retention
        self.stride = 1
        """After the first ALWAYS_STORED_ITERATIONS, one iterate in this many is stored."""
        if retention == "budget" and len(batch_slices) > MAX_FULLY_STORED_BATCHES:
            self.stride = MAX_FULLY_STORED_BATCHES
        self._iterate_bytes = iterate_bytes
        self._budget_bytes = get_history_budget() if retention == "budget" else 0

    @property
    def iteration_count(self) -> int:
        """Of the batch that has run the most."""
        return max(batch.iteration_count for batch in self.batches)

    @property
    def is_subsampled(self) -> bool:
        return self.stride > 1 and self.iteration_count > MIN_BUDGET_ITERATES

    @property
    def stages(self) -> tuple[tuple[int, str], ...]:
        """The first iteration of each stage of the longest run, with its name."""
        names = max((batch.stages[:] for batch in self.batches), key=len)
        return tuple((index, names[index]) for index in range(1, len(names)) if names[index] != names[index - 1])

    def get_residuals(self, plane: int) -> np.ndarray:
        """Return the plane's residual after each iteration that its batch has run. It is empty before the start."""
        batch = self._find_batch(plane)
        return batch.read_residuals()[:, plane - batch.planes.start] if batch.residuals else np.empty(0, np.float32)

    def get_stored_iterations(self, plane: int) -> list[int]:
        return [iteration for iteration, _ in self._find_batch(plane).iterates]

    def get_iterate(self, iteration: int, plane: int) -> tuple[int, Tensor] | None:
        """Return the last stored iteration up to ``iteration`` with its (1, Y, X) image, or None before the start."""
        batch = self._find_batch(plane)
        if not (iterates := batch.iterates):
            return None
        stored_iteration, snapshot = iterates[max(bisect_right(iterates, iteration, key=lambda item: item[0]) - 1, 0)]
        index = plane - batch.planes.start
        return stored_iteration, snapshot.images[index : index + 1]

    def reserve_iteration(self, batch_index: int) -> None:
        """Allocate for the batch's next iteration, so that ``record_snapshot`` cannot fail."""
        batch = self.batches[batch_index]
        if self.retention == "all":
            require_memory(self._iterate_bytes * (batch.iteration_count + 1), "`keep_layers`")
        elif (
            self.retention == "budget"
            and self.iteration_count * self._iterate_bytes > self.stride * self._budget_bytes / 2
        ):
            self._double_stride()
        if batch.iterates and self._should_store(batch.iteration_count):
            iteration, snapshot = batch.iterates[-1]
            snapshot = replace(snapshot, base_images=snapshot.images.cpu(), updated_planes=None)
            batch.iterates = [*batch.iterates[:-1], (iteration, snapshot)]

    def record_snapshot(self, batch_index: int, snapshot: Snapshot) -> None:
        batch = self.batches[batch_index]
        earlier_iterates = batch.iterates if self._should_store(batch.iteration_count) else batch.iterates[:-1]
        batch.iterates = [*earlier_iterates, (batch.iteration_count + 1, snapshot)]
        batch.stages.append(snapshot.stage)
        batch.residuals.append(snapshot.residuals)

    def _double_stride(self) -> None:
        self.stride *= 2
        for batch in self.batches:
            batch.iterates = [item for item in batch.iterates[:-1] if self._should_store(item[0])] + batch.iterates[-1:]

    def _should_store(self, iteration: int) -> bool:
        return self.retention != "latest" and (iteration <= ALWAYS_STORED_ITERATIONS or iteration % self.stride == 0)

    def _find_batch(self, plane: int) -> BatchHistory:
        return self.batches[bisect_right(self.batches, plane, key=lambda batch: batch.planes.start) - 1]
