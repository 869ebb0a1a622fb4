"""Tables and checklists."""

from collections.abc import Sequence
from typing import Any

from magicgui.widgets import Table
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QHeaderView, QListWidget, QListWidgetItem, QStyledItemDelegate

ROW_HEIGHT_PX = 20
MAX_VISIBLE_ROW_COUNT = 11
CHECKLIST_ROW_COUNT = 4
TABLE_STYLE_SHEET = "QTableView, QHeaderView::section { font-size: 8pt; padding: 0px }"


class ResultTable:
    """A short read-only table, which is hidden until it has rows."""

    def __init__(self, stretched_column: int = 0) -> None:
        self.control = Table()
        self._stretched_column = stretched_column
        self.header: Sequence[str] = ()
        self.rows: Sequence[Sequence[Any]] = ()
        view = self.control.native
        view.setItemDelegate(QStyledItemDelegate(view))  # magicgui's delegate pads every number to four decimals
        view.verticalHeader().hide()
        view.setStyleSheet(TABLE_STYLE_SHEET)
        view.hide()

    def set_rows(self, header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        self.header = header
        self.rows = rows
        self.control.value = {
            "data": [[str(cell) for cell in row] for row in rows],
            "index": range(len(rows)),
            "columns": [name.replace(", ", ",\n") for name in header],
        }
        self.control.read_only = True
        view = self.control.native
        view.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        view.horizontalHeader().setSectionResizeMode(self._stretched_column, QHeaderView.ResizeMode.Stretch)
        view.show()
        view.resizeRowsToContents()  # wraps long names
        rows_height = sum(map(view.rowHeight, range(min(len(rows), MAX_VISIBLE_ROW_COUNT))))
        view.setFixedHeight(view.horizontalHeader().sizeHint().height() + rows_height + 6)

    def clear_rows(self) -> None:
        self.rows = ()
        self.control.native.hide()


class Checklist(QListWidget):
    def __init__(self, tooltip: str, check_new_items: bool) -> None:
        super().__init__()
        self._check_new_items = check_new_items
        self.setToolTip(tooltip)
        self.setFixedHeight(CHECKLIST_ROW_COUNT * ROW_HEIGHT_PX)

    def set_names(self, names: Sequence[str]) -> None:
        """Replace the items, and keep the state of those that remain."""
        known_names = {self.item(row).text() for row in range(self.count())}
        checked_names = self.get_checked_names()
        self.clear()
        for name in names:
            is_checked = name in checked_names if name in known_names else self._check_new_items
            QListWidgetItem(name, self).setCheckState(Qt.CheckState.Checked if is_checked else Qt.CheckState.Unchecked)

    def get_checked_names(self) -> list[str]:
        items = map(self.item, range(self.count()))
        return [item.text() for item in items if item.checkState() == Qt.CheckState.Checked]
