"""A plot with a cursor. It is computed and rendered on another thread, so that neither blocks the window."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from napari import Viewer
from napari.utils.theme import get_theme
from qtpy.QtCore import QPointF, QTimer, Signal
from qtpy.QtGui import QColor, QImage, QPainter
from qtpy.QtWidgets import QWidget

from ....io.plots import BOTTOM_MARGIN_PX, render_plot
from ....reporting.plots import Plot

CURSOR_COLOR = "#e15759"
MIN_WIDTH_PX = 200
AXIS_HEIGHT_PX = 55
PANEL_HEIGHT_PX = 65
POLL_INTERVAL_MS = 30


@dataclass(frozen=True)
class RenderedPlot:
    plot: Plot
    rgba: np.ndarray
    data_to_pixels: Any
    """The matplotlib transform from data coordinates to device pixels."""
    pixel_ratio: float
    top_margin_px: float
    """The height of the legend and the marker labels."""


class PlotView(QWidget):
    position_clicked = Signal(float)
    """The x coordinate, in data units."""
    failed = Signal(object)

    def __init__(self, viewer: Viewer) -> None:
        super().__init__()
        self.cursor_x: float | None = None
        self._viewer = viewer
        self._make_plot: Callable[[], Plot] | None = None
        self._pending_render: Future[RenderedPlot] | None = None
        self._rendered: RenderedPlot | None = None
        self._is_stale = False
        self._image = QImage()
        self._timer = QTimer(self, interval=POLL_INTERVAL_MS, timeout=self._poll_render)
        viewer.events.theme.connect(self._schedule_render)
        self.hide()

    @property
    def plot(self) -> Plot | None:
        return self._rendered.plot if self._rendered else None

    def show_plot(self, make_plot: Callable[[], Plot]) -> None:
        """``make_plot`` is called on another thread."""
        self._make_plot = make_plot
        self._schedule_render()

    def clear_plot(self) -> None:
        self._make_plot = None
        self._rendered = None
        self.hide()
        self._schedule_render()

    def move_cursor(self, x: float | None) -> None:
        self.cursor_x = x
        self.update()

    def paintEvent(self, event: Any) -> None:
        painter = QPainter(self)
        painter.drawImage(0, 0, self._image)
        if (rendered := self._rendered) and self.cursor_x is not None:
            x = rendered.data_to_pixels.transform((self.cursor_x, 1))[0] / rendered.pixel_ratio
            painter.setPen(QColor(CURSOR_COLOR))
            painter.drawLine(QPointF(x, rendered.top_margin_px), QPointF(x, self.height() - BOTTOM_MARGIN_PX))

    def resizeEvent(self, event: Any) -> None:
        if self._rendered and abs(self._image.width() / self._rendered.pixel_ratio - self.width()) > 1:
            self._schedule_render()

    def mousePressEvent(self, event: Any) -> None:
        if rendered := self._rendered:
            device_x = event.position().x() * rendered.pixel_ratio
            self.position_clicked.emit(float(rendered.data_to_pixels.inverted().transform((device_x, 1))[0]))

    def mouseMoveEvent(self, event: Any) -> None:
        self.mousePressEvent(event)

    def _schedule_render(self) -> None:
        self._is_stale = self._make_plot is not None
        self._timer.start()

    def _poll_render(self) -> None:
        if (future := self._pending_render) and future.done():
            self._pending_render = None
            if error := future.exception():
                self.failed.emit(error)
            elif self._make_plot:
                self._show_rendered(future.result())
        if not self._pending_render and self._is_stale and self._make_plot:
            self._start_render(self._make_plot)
        if not self._pending_render:
            self._timer.stop()

    def _start_render(self, make_plot: Callable[[], Plot]) -> None:
        self._is_stale = False
        theme = get_theme(self._viewer.theme)
        width = max(self.width() if self.isVisible() else self.parentWidget().width(), MIN_WIDTH_PX)
        executor = ThreadPoolExecutor(1)
        self._pending_render = executor.submit(
            _render_plot, make_plot, width, theme.text.as_hex(), theme.background.as_hex(), self.devicePixelRatioF()
        )
        executor.shutdown(wait=False)

    def _show_rendered(self, rendered: RenderedPlot) -> None:
        self._rendered = rendered
        height, width = rendered.rgba.shape[:2]
        self._image = QImage(rendered.rgba.tobytes(), width, height, QImage.Format.Format_RGBA8888).copy()
        self._image.setDevicePixelRatio(rendered.pixel_ratio)
        self.setFixedHeight(round(height / rendered.pixel_ratio))
        self.show()
        self.update()


def _render_plot(
    make_plot: Callable[[], Plot], width: int, foreground_color: str, background_color: str, pixel_ratio: float
) -> RenderedPlot:
    plot = make_plot()
    size = width, AXIS_HEIGHT_PX + PANEL_HEIGHT_PX * len(plot.panels)
    figure: Any = render_plot(plot, size, foreground_color, background_color, pixel_ratio)
    axes = figure.axes[0]
    top_margin_px = (figure.bbox.y1 - axes.bbox.y1) / pixel_ratio
    rgba = np.array(figure.canvas.buffer_rgba())
    return RenderedPlot(plot, rgba, axes.transData.frozen(), pixel_ratio, top_margin_px)
