"""The outcome of a run in each of its planes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ...results.reconstruction import Reconstruction


@dataclass(frozen=True, eq=False)
class PlaneMetrics:
    """Each array has one value for each of ``planes``."""

    planes: range
    """The flat indices of the planes that were solved."""
    statuses: np.ndarray
    iteration_counts: np.ndarray
    """The last iteration that changed the plane's residual."""
    final_residuals: np.ndarray
    psnrs_db: np.ndarray | None
    """None without a ground truth."""

    @classmethod
    def from_result(cls, result: Reconstruction, first_plane: int = 0, psnrs_db: np.ndarray | None = None) -> Self:
        residuals = np.asarray(result.residuals).reshape(len(result.residuals), -1)
        # A hologram runs all its iterations, and its residual stays constant at the noise level.
        has_changed = (np.diff(residuals, axis=0) != 0) | bool(result.hologram)
        iteration_counts = (has_changed * np.arange(1, len(residuals))[:, None]).max(0, initial=0)
        planes = range(first_plane, first_plane + residuals.shape[1])
        return cls(planes, np.ravel(np.asarray(result.statuses)), iteration_counts, residuals[-1], psnrs_db)

    def get_iteration_count(self, plane: int) -> int:
        return int(self.iteration_counts[self.planes.index(plane)])
