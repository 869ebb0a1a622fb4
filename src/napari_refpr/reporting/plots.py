"""Plots as data, which a widget draws and `save_plot` writes as an image or a table."""

from dataclasses import dataclass, field
from typing import Literal

from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Curve:
    label: str
    x: ArrayLike
    y: ArrayLike
    style: Literal["line", "points", "guide", "steps"] = "line"
    spread: ArrayLike | None = None
    """The half-width of an error band around ``y``."""
    color_index: int | None = None
    """The position in the cycle of colors. By default the one after the previous curve's."""


@dataclass(frozen=True)
class Panel:
    """Curves with a common y axis, which ``label`` and ``is_log_scale`` describe."""

    label: str
    curves: list[Curve]
    is_log_scale: bool = False


@dataclass(frozen=True)
class Plot:
    """Panels with a common x axis, which ``label`` and ``is_log_scale`` describe."""

    label: str
    panels: list[Panel] = field(default_factory=list)
    is_log_scale: bool = False
    markers: list[tuple[float, str]] = field(default_factory=list)
    """Labelled positions on the x axis."""
    has_legend: bool = True
