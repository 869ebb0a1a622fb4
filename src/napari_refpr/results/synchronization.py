"""The intermediate results of synchronizing tiles, with one frequency and with many."""

from dataclasses import dataclass

import numpy as np

from ..reporting.average import format_synchronization_summary, make_periodogram_plot
from ..reporting.plots import Plot


@dataclass(frozen=True, eq=False)
class Synchronization:
    """The angles of n tiles from their pairwise offsets alone. Index 0 of a pair is k = 1, and index 1 is ``k_max``.

    Attributes
    ----------
    tile_indices : ndarray of int, shape (n,)
        The tiles that were used: all, or 600 evenly spaced ones.
    offsets : ndarray, shape (n, n)
        The rotation in radians at which each pair of tiles correlates best, modulo 2π / ``symmetry``.
    angles : ndarray, shape (2, n)
        The estimated angles in radians, of which the first is 0.
    periodograms : ndarray, shape (2, n, samples)
        The support of the other tiles for each angle of a tile, from 0 to 2π / ``symmetry``. It is 1 where all agree.
    images : ndarray, shape (2, Y, X)
        The mean of the tiles at ``angles``.
    k_max : int
        The number of frequencies.
    symmetry : int
        The particle's rotational order.

    Examples
    --------
    >>> result = synchronize_tiles(np.array([np.rot90(np.tri(16), k) for k in range(4)]), k_max=8)
    >>> result.offsets.shape, result.images.shape
    ((4, 4), (2, 16, 16))
    """

    tile_indices: np.ndarray
    offsets: np.ndarray
    angles: np.ndarray
    periodograms: np.ndarray
    images: np.ndarray
    k_max: int
    symmetry: int

    @property
    def agreements(self) -> np.ndarray:
        """(2,): the fraction of the offsets that lie within half the shortest period of the angles' differences."""
        rows, columns = np.triu_indices(len(self.offsets), 1)
        residuals = self.offsets[rows, columns] - self.angles[:, rows] + self.angles[:, columns]
        return np.mean(np.cos(self.symmetry * residuals) >= np.cos(self._tolerance), axis=1)

    @property
    def _tolerance(self) -> float:
        return np.pi / max(self.k_max, 2)

    def summary(self) -> str:
        """Return the agreement of the offsets with each set of angles as text."""
        tolerance_deg = np.degrees(self._tolerance) / self.symmetry
        return format_synchronization_summary(len(self.offsets), self.k_max, self.agreements, tolerance_deg)

    def plot(self, index: int = 0) -> Plot:
        """Return the two periodograms of one tile, for ``save_plot``.

        Parameters
        ----------
        index : int
            The position of the tile in ``tile_indices``.
        """
        return make_periodogram_plot(self.periodograms[:, index], self.k_max, self.symmetry)
