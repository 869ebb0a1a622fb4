"""Writing the table of measured cells."""

from ..results.cells import CellTable
from ..runtime.errors import require_type
from .files import PathLike, require_suffix
from .tables import write_table


def write_cells(table: CellTable, path: PathLike, *, overwrite: bool = False) -> None:
    """Write the measurements of cells as a CSV file, with a row for each label in each frame.

    Parameters
    ----------
    table : CellTable
        The return value of ``measure_cells``.
    path : str or path-like
        The output, which ends in .csv.
    overwrite : bool
        Whether to replace an existing file.

    Examples
    --------
    >>> result = reconstruct(from_hologram(sample("off-axis"), wavelength_nm=532, distance_mm=0), layers=0)
    >>> write_cells(measure_cells(result), "cells.csv")
    """
    require_type(table, CellTable, "the result of measure_cells", name="table")
    require_suffix(path, ".csv")
    write_table(path, list(table), table.list_rows(), overwrite)
