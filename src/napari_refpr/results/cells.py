"""The result of measuring cells."""

from typing import Any

import numpy as np

from ..reporting.cells import describe_cells, make_growth_plot
from ..reporting.plots import Plot


class CellTable(dict[str, np.ndarray]):
    """What ``measure_cells`` returns: equally long columns, with a row for each label in each frame.

    ============== =====================================================================
    frame          The index of the plane in the flattened leading axes
    label          The cell
    y_um, x_um     The centroid of its area, in the coordinates of the hologram's file
    area_um2       Its area
    dry_mass_pg    Its dry mass
    touches_border Whether the frame's border may cut off a part of it
    time_s         The time since the first frame; absent if the frame interval is unknown
    ============== =====================================================================

    Examples
    --------
    >>> result = reconstruct(from_hologram(sample("off-axis"), wavelength_nm=532, distance_mm=0), layers=0)
    >>> list(measure_cells(result))
    ['frame', 'label', 'y_um', 'x_um', 'area_um2', 'dry_mass_pg', 'touches_border']
    """

    def list_rows(self) -> list[tuple[Any, ...]]:
        """Return the rows as tuples of Python numbers."""
        return list(zip(*(column.tolist() for column in self.values()), strict=True))

    def plot(self) -> Plot:
        """Plot each cell's dry mass against time.

        Returns
        -------
        Plot
            The data to pass to ``save_plot``.

        Examples
        --------
        >>> result = reconstruct(from_hologram(sample("off-axis"), wavelength_nm=532, distance_mm=0), layers=0)
        >>> save_plot(measure_cells(result).plot(), "growth.csv")
        """
        return make_growth_plot(self)

    def summary(self) -> str:
        """Describe the number of cells and their median dry mass.

        Examples
        --------
        >>> result = reconstruct(from_hologram(sample("off-axis"), wavelength_nm=532, distance_mm=0), layers=0)
        >>> measure_cells(result).summary()[:18]
        '5 cells in 1 frame'
        """
        return describe_cells(self)
