"""The table of each plane's metrics, whose rows select the plane."""

from collections.abc import Callable

from qtpy.QtWidgets import QAbstractItemView

from ...schema.convergence import ConvergenceStatus
from ..common.controls.layout import Section
from ..common.controls.table import ResultTable
from .plane_metrics import PlaneMetrics

SECTION_TITLE = "Metrics of each plane"
HEADER = ("Plane", "Status", "Iterations", "Residual")
PSNR_COLUMN = "PSNR (dB)"


class PlaneTable:
    """The rows are created only when they are displayed or exported, as a stack can have thousands of planes."""

    def __init__(self, on_plane_selected: Callable[[int], object]) -> None:
        self.table = ResultTable(stretched_column=HEADER.index("Status"))
        self.section = Section(SECTION_TITLE, self.table.control)
        self._metrics: PlaneMetrics | None = None
        self._plane = 0
        self._on_plane_selected = on_plane_selected
        view = self.table.control.native
        view.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        view.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        view.itemSelectionChanged.connect(lambda: self._on_selection_changed())
        self.section.toggled.connect(lambda is_expanded: self.fill_rows() if is_expanded else None)
        self.section.hide()

    def set_metrics(self, metrics: PlaneMetrics | None) -> None:
        """None hides the table."""
        self._metrics = metrics
        self.table.clear_rows()
        self.section.setVisible(metrics is not None)
        if self.section.isExpanded():
            self.fill_rows()

    def fill_rows(self) -> None:
        if not (metrics := self._metrics) or self.table.rows:
            return
        header: tuple[str, ...] = HEADER
        columns = [
            list(metrics.planes),
            [ConvergenceStatus(status).name.lower().replace("_", " ") for status in metrics.statuses],
            metrics.iteration_counts.tolist(),
            [float(f"{residual:.3g}") for residual in metrics.final_residuals],
        ]
        if metrics.psnrs_db is not None:
            header += (PSNR_COLUMN,)
            columns.append([round(psnr_db, 1) for psnr_db in metrics.psnrs_db.tolist()])
        self.table.set_rows(header, list(zip(*columns, strict=True)))
        self.highlight_plane(self._plane)

    def highlight_plane(self, plane: int) -> None:
        self._plane = plane
        if self._metrics and self.table.rows and plane in self._metrics.planes:
            self.table.control.native.selectRow(self._metrics.planes.index(plane))

    def _on_selection_changed(self) -> None:
        selected_rows = self.table.control.native.selectionModel().selectedRows()
        if selected_rows and selected_rows[0].row() < len(self.table.rows):
            plane = self.table.rows[selected_rows[0].row()][0]
            if plane != self._plane:
                self._on_plane_selected(plane)
