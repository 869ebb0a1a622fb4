"""Arranging magicgui widgets in rows, columns and collapsible sections."""

from collections.abc import Callable, Iterable
from typing import Any

from magicgui.widgets import ComboBox, Container, Label, PushButton, Widget
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QComboBox, QSizePolicy, QWidget
from superqt import QCollapsible

LABEL_WIDTH_PX = 122
SPACING_PX = 4
MAX_WIDGET_SIZE_PX = 2**24 - 1

type Row = Widget | QWidget | tuple[str, Widget | QWidget]
"""A control, or a label and a control."""


def make_column(*rows: Row) -> Container:
    return _make_container([_make_labeled_row(*row) if isinstance(row, tuple) else row for row in rows], "vertical")


def make_row(*widgets: Widget | QWidget) -> Container:
    """Divide the width evenly, except that buttons after another control keep their natural width."""
    row = _make_container(widgets, "horizontal")
    for index, widget in enumerate(widgets):
        if isinstance(widgets[0], PushButton) or not isinstance(widget, PushButton):
            row.native.layout().setStretch(index, 1)
    return row


def make_dropdown(choices: Iterable[tuple[str, Any]] | Callable[..., Any], tooltip: str | None) -> ComboBox:
    """Make a combo box that never widens the dock, with a popup as wide as its longest entry."""
    dropdown = ComboBox(choices=choices if callable(choices) else list(choices), tooltip=tooltip)
    dropdown.native.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    dropdown.native.setMinimumContentsLength(4)
    fit_popup_width(dropdown)
    return dropdown


def fit_popup_width(dropdown: ComboBox) -> None:
    view = dropdown.native.view()
    view.setMinimumWidth(view.sizeHintForColumn(0) + 4 * SPACING_PX)


def set_disabled_reason(widget: Widget, reason: str, tooltip: str | None) -> None:
    """Disable ``widget`` and show ``reason`` as its tooltip or, if ``reason`` is empty, enable it with ``tooltip``."""
    widget.enabled = not reason
    widget.tooltip = reason or tooltip


class MessageLabel(Label):
    """Wrapped text that is hidden while empty. It interprets no markup, since it may contain the user's names."""

    def __init__(self, text: str = "") -> None:
        super().__init__(value=text)
        self.native.setTextFormat(Qt.TextFormat.PlainText)
        self.native.setWordWrap(True)
        self.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Minimum)
        if not text:
            self.native.hide()

    def set_text(self, text: str) -> None:
        self.value = text
        self.native.setVisible(bool(text))


class Section(QCollapsible):
    def __init__(self, title: str, *rows: Row) -> None:
        super().__init__(title)
        self._reason_label = MessageLabel()
        self._rows = make_column(*rows)
        self._body = make_column(self._reason_label, self._rows)
        self.addWidget(self._body.native)
        self.setDuration(0)
        self.layout().setContentsMargins(0, 0, 0, 0)
        self.content().layout().setContentsMargins(0, 0, 0, 0)
        self.layout().setSpacing(SPACING_PX // 2)
        self.toggled.connect(self._set_content_visible)
        self._set_content_visible(False)

    def expand_section(self) -> None:
        self.toggleButton().setChecked(True)
        self.expand(animate=False)

    def set_disabled_reason(self, reason: str) -> None:
        """An empty ``reason`` enables the section."""
        self._rows.native.setEnabled(not reason)
        self._reason_label.set_text(reason)

    def _set_content_visible(self, is_visible: bool) -> None:
        """Bypass the animation, whose height limit would squash labels and tables that appear later."""
        self._animation.stop()
        self.content().setMaximumHeight(MAX_WIDGET_SIZE_PX)
        self.content().setVisible(is_visible)


class Button(PushButton):
    """A button that is disabled while ``get_disabled_reason`` returns a message, which becomes its tooltip."""

    def __init__(self, text: str, tooltip: str, get_disabled_reason: Callable[[], str]) -> None:
        super().__init__(text=text)
        self._enabled_tooltip = tooltip
        self._get_disabled_reason = get_disabled_reason

    def update_state(self) -> None:
        set_disabled_reason(self, self._get_disabled_reason(), self._enabled_tooltip)


def _make_labeled_row(text: str, control: Widget | QWidget) -> Container:
    label = Label(value=text, tooltip=getattr(control, "tooltip", None))
    label.min_width = label.max_width = LABEL_WIDTH_PX
    label.native.setWordWrap(True)
    return _make_container([label, control], "horizontal")


def _make_container(widgets: Iterable[Widget | QWidget], orientation: str) -> Container:
    container: Container = Container(layout=orientation, labels=False)
    container.margins = 0, 0, 0, 0
    container.native.layout().setSpacing(SPACING_PX)
    for widget in widgets:
        container.native.layout().addWidget(getattr(widget, "native", widget))
    return container
