"""The classes as thumbnails, and the particles as a table."""

from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np
from qtpy.QtCore import QAbstractTableModel, QItemSelection, QItemSelectionModel, QModelIndex, QSize, Qt, Signal
from qtpy.QtGui import QIcon, QImage, QPixmap
from qtpy.QtWidgets import QAbstractItemView, QHeaderView, QListView, QListWidget, QListWidgetItem, QTableView

from ...io.color import make_color_ramp
from ...results.average import OUTLIER_LABEL, Average
from ..common.controls.table import ROW_HEIGHT_PX, TABLE_STYLE_SHEET
from ..common.layers.display import ContrastLimits
from ..common.layers.files import get_channel_color

THUMBNAIL_SIZE_PX = 64
THUMBNAIL_LABEL_HEIGHT_PX = 54
TABLE_HEADER_HEIGHT_PX = 34
VISIBLE_ROW_COUNT = 6


class ClassGallery(QListWidget):
    class_clicked = Signal(int)
    """The class's label."""

    def __init__(self) -> None:
        super().__init__()
        self.setViewMode(QListView.ViewMode.IconMode)
        self.setMovement(QListView.Movement.Static)
        self.setWrapping(False)
        self.setIconSize(QSize(THUMBNAIL_SIZE_PX, THUMBNAIL_SIZE_PX))
        self.setFixedHeight(THUMBNAIL_SIZE_PX + THUMBNAIL_LABEL_HEIGHT_PX)
        self.setStyleSheet("font-size: 8pt")
        self.itemClicked.connect(lambda item: self.class_clicked.emit(item.data(Qt.ItemDataRole.UserRole)))
        self.hide()

    def set_average(self, average: Average, channel_limits: Sequence[ContrastLimits]) -> None:
        self.clear()
        entries = [
            (label, f"Class {label}", class_average.image, class_average.count)
            for label, class_average in enumerate(average.classes)
        ]
        if average.outlier_mean is not None:
            excluded_count = int(np.sum(average.labels == OUTLIER_LABEL))
            entries.append((OUTLIER_LABEL, "Excluded", average.outlier_mean, excluded_count))
        for label, name, image, count in entries:
            item = QListWidgetItem(QIcon(_render_thumbnail(image, channel_limits)), f"{name}\n{count:,}", self)
            item.setData(Qt.ItemDataRole.UserRole, label)
            item.setToolTip("Click to select these particles in the field and the table.")
        self.show()


class ParticleTable(QTableView):
    """The tiles by class and descending score. There may be 100,000, so only the visible rows are formatted."""

    selection_changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.tile_indices = np.zeros(0, int)
        """For each row."""
        self.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(ROW_HEIGHT_PX)
        self.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        self.setStyleSheet(TABLE_STYLE_SHEET)
        self.setFixedHeight(TABLE_HEADER_HEIGHT_PX + VISIBLE_ROW_COUNT * self.verticalHeader().defaultSectionSize())

    def set_average(self, average: Average) -> None:
        poses = average.poses
        labels_with_outliers_last = average.labels % len(average.labels)
        self.tile_indices = np.lexsort((-poses.scores, labels_with_outliers_last))
        columns = {
            "tile": np.arange(len(poses)),
            **average.get_particle_columns(),
            "score": poses.scores,
            "angle_°": np.degrees(poses.angles),
        }
        self._model = _ColumnModel(
            *(
                {name: values[self.tile_indices] for name, values in table.items()}
                for table in (columns, average.get_source_columns())
            )
        )
        self.setModel(self._model)
        self.selectionModel().selectionChanged.connect(self.selection_changed)

    def get_selected_tiles(self) -> np.ndarray:
        row_ranges = self.selectionModel().selection() if self.model() else []
        return self.tile_indices[[row for rows in row_ranges for row in range(rows.top(), rows.bottom() + 1)]]

    def select_class(self, is_member: np.ndarray) -> None:
        """Select the tiles of one class, whose rows are contiguous."""
        rows = np.flatnonzero(is_member[self.tile_indices])
        first_cell = self._model.index(int(rows[0]), 0)
        last_cell = self._model.index(int(rows[-1]), 0)
        flags = QItemSelectionModel.SelectionFlag.ClearAndSelect | QItemSelectionModel.SelectionFlag.Rows
        self.selectionModel().select(QItemSelection(first_cell, last_cell), flags)
        self.scrollTo(first_cell, QAbstractItemView.ScrollHint.PositionAtTop)


class _ColumnModel(QAbstractTableModel):
    def __init__(self, columns: dict[str, np.ndarray], tooltip_columns: dict[str, np.ndarray]) -> None:
        super().__init__()
        self._tooltip_columns = tooltip_columns
        self._names = list(columns)
        self._columns = list(columns.values())

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self._columns[0])

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return len(self._columns)

    def data(self, index: QModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if role == Qt.ItemDataRole.ToolTipRole and self._tooltip_columns:
            items = (f"{name}: {values[index.row()]}" for name, values in self._tooltip_columns.items())
            return f"<pre>{escape(', '.join(items))}</pre>"
        if role != Qt.ItemDataRole.DisplayRole:
            return None
        value = self._columns[index.column()][index.row()]
        if self._names[index.column()] == "class" and value == OUTLIER_LABEL:
            return "excluded"
        return str(value) if isinstance(value, np.integer) else f"{value:.3g}"

    def headerData(self, section: int, orientation: Any, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if role == Qt.ItemDataRole.DisplayRole and orientation == Qt.Orientation.Horizontal:
            return self._names[section].capitalize().replace("_", "\n")
        return None


def _render_thumbnail(image: np.ndarray, channel_limits: Sequence[ContrastLimits]) -> QPixmap:
    channels = image.reshape(-1, *image.shape[-2:])
    color_names = [get_channel_color(index) for index in range(len(channels))] if len(channels) > 1 else ["white"]
    colors = [make_color_ramp(name)[1] for name in color_names]
    levels = np.array(
        [(channel - low) / (high - low) for channel, (low, high) in zip(channels, channel_limits, strict=True)]
    )
    rgb = np.rint(255 * np.tensordot(levels.clip(0, 1), colors, (0, 0)).clip(0, 1)).astype(np.uint8)
    height, width = channels.shape[1:]
    thumbnail = QImage(rgb.tobytes(), width, height, 3 * width, QImage.Format.Format_RGB888).copy()
    return QPixmap.fromImage(thumbnail.scaled(THUMBNAIL_SIZE_PX, THUMBNAIL_SIZE_PX, Qt.AspectRatioMode.KeepAspectRatio))
