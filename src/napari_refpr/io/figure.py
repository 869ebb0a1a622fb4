"""Figures for publication: labeled image panels with scale bars and color bars."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np

from ..results.average import Average
from ..results.reconstruction import Reconstruction
from ..runtime.errors import InputError
from ..schema.images import Array
from .color import CHANNEL_COLORS, make_color_ramp
from .files import PathLike, require_suffix, write_atomically
from .plots import MATPLOTLIB_LOCK

FIGURE_SUFFIXES = (".png", ".svg", ".pdf")
FIGURE_DPI = 200
MAX_COLUMN_COUNT = 4
PANEL_HEIGHT_INCHES = 3
PANEL_WIDTH_INCHES = 1.15 * PANEL_HEIGHT_INCHES
"""Includes the color bar."""
TITLE_HEIGHT_INCHES = 0.3
CLIPPED_FRACTION = 0.001
"""The fraction of a reconstruction's pixels beyond each contrast limit."""
MAX_SCALE_BAR_FRACTION = 0.3
"""A scale bar has the longest round length within this fraction of the panel's width."""


@dataclass(frozen=True)
class FigureChannel:
    """An image (Y, X) and its display settings."""

    image: np.ndarray
    contrast_limits: tuple[float, float]
    colormap: str | np.ndarray = "gray"
    """The name of a matplotlib colormap, or RGB(A) rows from the lowest value to the highest."""
    label: str = ""
    gamma: float = 1


@dataclass(frozen=True)
class FigurePanel:
    """One or more channels, which are blended additively."""

    title: str
    channels: Sequence[FigureChannel]
    pixel_size_um: tuple[float, float] | None = None


def save_figure(
    result: Average | Reconstruction | Sequence[FigurePanel], path: PathLike, *, overwrite: bool = False
) -> None:
    """Save a figure of a result, with scale bars and color bars.

    Parameters
    ----------
    result : Average, Reconstruction or sequence of FigurePanel
        An Average gives a panel for each class, with its tile count and resolution. A Reconstruction gives its
        central plane.
    path : str or path-like
        The output, which ends in .png, .svg or .pdf.
    overwrite : bool
        Whether to replace an existing file.

    Examples
    --------
    >>> result = reconstruct(simulate(np.eye(16), make_reference((16, 16))), layers=3)
    >>> save_figure(result, "reconstruction.png")
    """
    from matplotlib.figure import Figure

    require_suffix(path, *FIGURE_SUFFIXES)
    panels = _make_panels(result)
    row_count = ceil(len(panels) / MAX_COLUMN_COUNT)
    column_count = ceil(len(panels) / row_count)
    size_inches = (PANEL_WIDTH_INCHES * column_count, PANEL_HEIGHT_INCHES * row_count + TITLE_HEIGHT_INCHES)
    with write_atomically(path, overwrite) as temporary_path, MATPLOTLIB_LOCK:
        figure = Figure(size_inches, FIGURE_DPI, layout="compressed")
        for number, panel in enumerate(panels, 1):
            _draw_panel(figure.add_subplot(row_count, column_count, number, xticks=[], yticks=[]), panel)
        figure.savefig(temporary_path, bbox_inches="tight")


def _make_panels(result: Average | Reconstruction | Sequence[FigurePanel]) -> Sequence[FigurePanel]:
    if isinstance(result, Average):
        return _make_average_panels(result)
    if isinstance(result, Reconstruction):
        return _make_reconstruction_panels(result)
    if isinstance(result, Sequence) and result and all(isinstance(panel, FigurePanel) for panel in result):
        return result
    raise InputError(f"`result` must be an Average or a Reconstruction; got {type(result).__name__}.")


def _make_average_panels(average: Average) -> list[FigurePanel]:
    """Return a panel for each class, with the same contrast limits in all."""
    channel_count = average.channel_count
    images = np.array([class_average.image for class_average in average.classes])
    images = images.reshape(len(images), channel_count, *images.shape[-2:])
    contrast_limits = [(float(channel.min()), float(channel.max())) for channel in images.swapaxes(0, 1)]
    colormaps: list[str | np.ndarray] = ["gray"]
    labels = [""]
    if channel_count > 1:
        colormaps = [make_color_ramp(CHANNEL_COLORS[index % len(CHANNEL_COLORS)]) for index in range(channel_count)]
        labels = average.grid.get_channel_labels(channel_count)
    panels = []
    for class_index, class_average in enumerate(average.classes):
        caption = class_average.caption()
        title = f"Class {class_index}\n{caption}" if average.other_classes else caption
        channels = [
            FigureChannel(image, contrast_limits[index], colormaps[index], labels[index])
            for index, image in enumerate(images[class_index])
        ]
        panels.append(FigurePanel(title, channels, average.grid.pixel_size_um))
    return panels


def _make_reconstruction_panels(result: Reconstruction) -> list[FigurePanel]:
    def make_panel(title: str, stack: Array, colormap: str) -> FigurePanel:
        central_plane = np.asarray(stack[tuple(length // 2 for length in stack.shape[:-2])])
        low, high = np.quantile(central_plane, [CLIPPED_FRACTION, 1 - CLIPPED_FRACTION])
        return FigurePanel(title, [FigureChannel(central_plane, (low, high), colormap)], result.grid.pixel_size_um)

    specimen = result.value_map.specimen
    panels = []
    if specimen == "amplitude":
        panels.append(make_panel("Reconstruction", result.image, "gray"))
    if specimen == "complex":
        panels.append(make_panel("Amplitude", result.amplitude, "gray"))
    if result.has_smooth_phase or (specimen == "complex" and not result.hologram):
        panels.append(make_panel("Phase (rad)", result.phase, "viridis"))
    return panels


def _draw_panel(axes: Any, panel: FigurePanel) -> None:
    color_mappers = [_make_color_mapper(channel) for channel in panel.channels]
    channel_images = [
        mapper.to_rgba(channel.image)[..., :3] for mapper, channel in zip(color_mappers, panel.channels, strict=True)
    ]
    pixel_height, pixel_width = panel.pixel_size_um or (1, 1)
    axes.imshow(np.sum(channel_images, 0).clip(0, 1), aspect=pixel_height / pixel_width, interpolation="antialiased")
    axes.set_title(panel.title, fontsize=9, parse_math=False)
    for mapper, channel in zip(color_mappers, panel.channels, strict=True):
        color_bar = axes.figure.colorbar(mapper, ax=axes, fraction=0.04, pad=0.02, aspect=30)
        color_bar.ax.tick_params(labelsize=7)
        color_bar.set_label(channel.label, fontsize=7, parse_math=False)
    axes.add_artist(_make_scale_bar(pixel_width if panel.pixel_size_um else None))


def _make_color_mapper(channel: FigureChannel) -> Any:
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import LinearSegmentedColormap, PowerNorm

    norm = PowerNorm(channel.gamma, *channel.contrast_limits)
    if isinstance(channel.colormap, str):
        return ScalarMappable(norm, channel.colormap)
    return ScalarMappable(norm, LinearSegmentedColormap.from_list("", channel.colormap))


def _make_scale_bar(pixel_width_um: float | None) -> Any:
    from matplotlib_scalebar.scalebar import ScaleBar

    return ScaleBar(
        pixel_width_um or 1,
        units="um" if pixel_width_um else "px",
        dimension="si-length" if pixel_width_um else "pixel-length",
        length_fraction=MAX_SCALE_BAR_FRACTION,
        width_fraction=0.015,
        location="lower right",
        rotation="horizontal-only",  # pixels need not be square
        scale_loc="top",
        sep=2,
        pad=0.3,
        border_pad=0.6,
        color="white",
        box_color="black",
        box_alpha=0.6,
        font_properties={"size": 8},
    )
