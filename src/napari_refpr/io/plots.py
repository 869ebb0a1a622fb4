"""Rendering and saving plots, and saving image stacks as animations."""

import threading
from itertools import cycle
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np

from ..reporting.plots import Panel, Plot
from ..runtime.errors import InputError, convert_memory_errors, require_type
from ..schema.images import Array
from .cancellation import raise_if_cancelled
from .color import CURVE_COLORS
from .files import PathLike, require_suffix, write_atomically
from .tables import write_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLOT_SUFFIXES = (".png", ".svg", ".pdf", ".csv")
CURVE_STYLES: dict[str, dict[str, Any]] = {
    "line": {},
    "points": {"marker": "o", "markersize": 3},
    "guide": {"linestyle": ":"},
    "steps": {"drawstyle": "steps-mid"},
}
BASE_DPI = 100
"""The resolution at which the following lengths are given."""
LEFT_MARGIN_PX = 54
RIGHT_MARGIN_PX = 10
BOTTOM_MARGIN_PX = 33
MIN_TOP_MARGIN_PX = 6
LINE_HEIGHT_PX = 12
LEGEND_HANDLE_WIDTH_PX = 40
LEGEND_CHARACTER_WIDTH_PX = 6
MARKER_LABEL_GAP_PX = 5
POINTS_PER_PX = 72 / BASE_DPI
SAVED_WIDTH_PX = 440
SAVED_BASE_HEIGHT_PX = 100
SAVED_PANEL_HEIGHT_PX = 130
FRAME_DURATION_MS = 120
LAST_FRAME_DURATION_MS = 1500
MATPLOTLIB_LOCK = threading.Lock()
"""Serializes rendering, because all figures use the same font objects."""


def render_plot(
    plot: Plot,
    size: tuple[int, int],
    foreground_color: str = "black",
    background_color: str = "white",
    scale: float = 1,
) -> Figure:
    """Return a rendered figure of ``size`` (width, height) times ``scale`` pixels. Labels add to the height."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    width, height = size
    labels = [curve.label for curve in plot.panels[0].curves]
    entry_width = LEGEND_HANDLE_WIDTH_PX + LEGEND_CHARACTER_WIDTH_PX * max(map(len, labels), default=0)
    legend_column_count = max(1, (width - RIGHT_MARGIN_PX) // entry_width)
    legend_row_count = ceil(len(labels) / legend_column_count) if plot.has_legend and len(labels) > 1 else 0
    with MATPLOTLIB_LOCK:
        figure = Figure((width / BASE_DPI, height / BASE_DPI), BASE_DPI * scale, facecolor=background_color)
        canvas = FigureCanvasAgg(figure)
        figure.subplots_adjust(left=LEFT_MARGIN_PX / width, right=1 - RIGHT_MARGIN_PX / width, hspace=0.14)
        panel_axes = figure.subplots(len(plot.panels), sharex=True, squeeze=False)[:, 0]
        panel_lines = [
            _draw_panel(axes, plot, panel, foreground_color, background_color)
            for panel, axes in zip(plot.panels, panel_axes, strict=True)
        ]
        panel_axes[-1].set_xlabel(plot.label, color=foreground_color, fontsize=7, labelpad=1)
        marker_row_count = _label_markers(panel_axes[0], plot, foreground_color, background_color, width)
        top_margin = MIN_TOP_MARGIN_PX + LINE_HEIGHT_PX * (marker_row_count + legend_row_count)
        height += top_margin
        figure.set_figheight(height / BASE_DPI)
        figure.subplots_adjust(bottom=BOTTOM_MARGIN_PX / height, top=1 - top_margin / height)
        if legend_row_count:
            legend = figure.legend(
                panel_lines[0],
                labels,
                loc="upper center",
                ncols=legend_column_count,
                fontsize=6.5,
                labelcolor=foreground_color,
                frameon=False,
                borderaxespad=0,
                labelspacing=0.2,
            )
            for text in legend.get_texts():
                text.set_parse_math(False)
        canvas.draw()
    return figure


def _draw_panel(axes: Any, plot: Plot, panel: Panel, foreground_color: str, background_color: str) -> list[Any]:
    """Draw ``panel``, and return the line of each curve."""
    from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

    colors = cycle(CURVE_COLORS)
    lines = []
    for curve in panel.curves:
        color = foreground_color if curve.style == "guide" else next(colors)
        if curve.color_index is not None:
            color = CURVE_COLORS[curve.color_index % len(CURVE_COLORS)]
        lines += axes.plot(curve.x, curve.y, color=color, linewidth=1.3, **CURVE_STYLES[curve.style])
        if curve.spread is not None:
            lower = np.asarray(curve.y) - np.asarray(curve.spread)
            upper = np.asarray(curve.y) + np.asarray(curve.spread)
            axes.fill_between(curve.x, lower, upper, color=color, alpha=0.25, linewidth=0)
    for position, _ in plot.markers:
        axes.axvline(position, color=foreground_color, linewidth=0.5, alpha=0.4)
    axes.set(
        facecolor=background_color,
        xscale="log" if plot.is_log_scale else "linear",
        yscale="log" if panel.is_log_scale else "linear",
    )
    for axis, is_log_scale in ((axes.xaxis, plot.is_log_scale), (axes.yaxis, panel.is_log_scale)):
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.set_minor_locator(NullLocator())
        if not is_log_scale:
            axis.set_major_locator(MaxNLocator(5 if axis is axes.xaxis else 3, steps=[1, 2, 5, 10]))
    axes.set_ylabel(panel.label, color=foreground_color, fontsize=7)
    axes.tick_params(colors=foreground_color, labelsize=7, length=2, pad=2)
    axes.spines[:].set_color(foreground_color)
    axes.spines[["top", "right"]].set_visible(False)
    return lines


def _label_markers(axes: Any, plot: Plot, foreground_color: str, background_color: str, width_px: int) -> int:
    """Label each marker above ``axes`` in the lowest row with enough space, and return the number of rows.

    The labels are placed from right to left, so that those of adjacent markers do not cover each other's lines.
    """
    scale = axes.figure.dpi / BASE_DPI
    axes.autoscale_view()
    row_starts_px: list[float] = []
    for position, label in sorted(plot.markers, reverse=True):
        anchor = {"xy": (position, 1), "xycoords": axes.get_xaxis_transform(), "textcoords": "offset points"}
        text = axes.annotate(label, xytext=(0, 0), color=foreground_color, fontsize=6.5, parse_math=False, **anchor)
        text.set_bbox({"facecolor": background_color, "linewidth": 0, "pad": 0})
        marker_px, end_px = text.get_window_extent().intervalx / scale
        shift_px = min(MARKER_LABEL_GAP_PX / 2, width_px - 1 - end_px)
        free_rows = (row for row, start_px in enumerate(row_starts_px) if end_px + shift_px < start_px)
        row = next(free_rows, len(row_starts_px))
        row_starts_px[row : row + 1] = [marker_px + shift_px - MARKER_LABEL_GAP_PX]
        text.xyann = POINTS_PER_PX * shift_px, POINTS_PER_PX * LINE_HEIGHT_PX * (row + 1 / 3)
        line = {
            "arrowstyle": "-",
            "color": foreground_color,
            "linewidth": 0.5,
            "alpha": 0.4,
            "shrinkA": 0,
            "shrinkB": 0,
        }
        axes.annotate("", xytext=(0, POINTS_PER_PX * LINE_HEIGHT_PX * (row + 1)), arrowprops=line, zorder=2, **anchor)
    return len(row_starts_px)


def save_plot(plot: Plot, path: PathLike, *, overwrite: bool = False) -> None:
    """Save a plot as an image or as a table of its values.

    Parameters
    ----------
    plot : Plot
        The return value of a result's ``plot()``.
    path : str or path-like
        The output, which ends in .png, .svg, .pdf or .csv.
    overwrite : bool
        Whether to replace an existing file.

    Examples
    --------
    >>> result = reconstruct(simulate(np.eye(16), make_reference((16, 16))), layers=3)
    >>> save_plot(result.plot(), "residuals.csv")
    """
    require_type(plot, Plot, "a result's .plot()", name="plot")
    if require_suffix(path, *PLOT_SUFFIXES) == ".csv":
        rows = (
            (panel.label, curve.label, x, y)
            for panel in plot.panels
            for curve in panel.curves
            for x, y in zip(np.ravel(curve.x).tolist(), np.ravel(curve.y).tolist(), strict=True)
        )
        write_table(path, ["quantity", "curve", plot.label, "value"], rows, overwrite)
    else:
        height_px = SAVED_BASE_HEIGHT_PX + SAVED_PANEL_HEIGHT_PX * len(plot.panels)
        figure = render_plot(plot, (SAVED_WIDTH_PX, height_px), scale=2)
        with write_atomically(path, overwrite) as temporary_path, MATPLOTLIB_LOCK:
            figure.savefig(temporary_path)


@convert_memory_errors()
def save_animation(frames: Array, path: PathLike, *, overwrite: bool = False) -> None:
    """Save a stack as a looping grayscale GIF.

    Parameters
    ----------
    frames : array, shape (frames, Y, X)
        The frames, such as a reconstruction's ``stack``. The range of the last one sets the contrast of all.
    path : str or path-like
        The output, which ends in .gif.
    overwrite : bool
        Whether to replace an existing file.

    Examples
    --------
    >>> save_animation(np.linspace(0, 1, 5)[:, None, None] * np.eye(16), "fade.gif")
    """
    from PIL import Image

    require_suffix(path, ".gif")
    shape = getattr(frames, "shape", None)
    if shape is None or len(shape) != 3:
        actual = type(frames).__name__ if shape is None else f"shape {shape}"
        raise InputError(f"`frames` must be an array (frames, Y, X), such as .stack with keep_layers; got {actual}.")
    low = float(np.min(frames[-1]))
    high = float(np.max(frames[-1]))

    def quantize_frame(frame: Array) -> Image.Image:
        raise_if_cancelled()
        levels = ((np.asarray(frame, float) - low) / (high - low or 1)).clip(0, 1)
        return Image.fromarray(np.rint(255 * levels).astype(np.uint8))

    images = [quantize_frame(frame) for frame in frames]
    durations_ms = [FRAME_DURATION_MS] * (len(images) - 1) + [LAST_FRAME_DURATION_MS]
    with write_atomically(path, overwrite) as temporary_path:
        images[0].save(
            temporary_path,
            save_all=True,
            append_images=images[1:],
            duration=durations_ms if len(images) > 1 else LAST_FRAME_DURATION_MS,
            loop=0,
        )
