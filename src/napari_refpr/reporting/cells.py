"""The summary and the growth curves of measured cells."""

from collections.abc import Mapping

import numpy as np

from ..runtime.messages import format_count
from .plots import Curve, Panel, Plot

SECONDS_PER_UNIT = {"h": 3600, "min": 60}
MAX_LEGEND_ENTRIES = 12


def describe_cells(table: Mapping[str, np.ndarray]) -> str:
    if not len(table["label"]):
        return "No cells."
    cells = format_count(len(np.unique(table["label"])), "cell")
    frames = format_count(len(np.unique(table["frame"])), "frame")
    summary = f"{cells} in {frames}, with a median dry mass of {np.nanmedian(table['dry_mass_pg']):.4g} pg."
    if border_count := len(np.unique(table["label"][table["touches_border"]])):
        summary += f" The border cuts {format_count(border_count, 'cell')}, whose mass is underestimated there."
    return summary


def make_growth_plot(table: Mapping[str, np.ndarray]) -> Plot:
    """Plot one curve for each label, against the time or, if that is unknown, the frame."""
    axis_label, times = compute_time_axis(table)
    curves = []
    for label in np.unique(table["label"]):
        is_cell = table["label"] == label
        masses_pg = table["dry_mass_pg"][is_cell]
        curves.append(Curve(f"cell {label}", times[is_cell], masses_pg, "points", color_index=label - 1))
    return Plot(axis_label, [Panel("Dry mass (pg)", curves)], has_legend=len(curves) <= MAX_LEGEND_ENTRIES)


def compute_time_axis(table: Mapping[str, np.ndarray]) -> tuple[str, np.ndarray]:
    """Return the axis label and each row's time, in the largest unit of which the series spans at least two."""
    if (times_s := table.get("time_s")) is None:
        return "Frame", table["frame"]
    for unit, seconds in SECONDS_PER_UNIT.items():
        if times_s.max(initial=0) >= 2 * seconds:
            return f"Time ({unit})", times_s / seconds
    return "Time (s)", times_s
