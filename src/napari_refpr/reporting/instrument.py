"""Descriptions of an instrument's geometry and value range."""

import numpy as np

from ..runtime.messages import format_count
from ..schema.geometry import MAX_OBJECTIVE_APERTURE, Geometry
from ..schema.optics import Hologram
from ..schema.value_map import ValueMap
from .plots import Curve, Panel, Plot

GEOMETRY_NAMES = {
    "off-axis": "an off-axis hologram",
    "in-line": "an in-line hologram",
    "fresnel": "a Fresnel hologram",
    "fourier": "a lensless Fourier hologram",
}
REMOVED_SURFACES = {"offset": "offset", "plane": "tilt and offset", "quadratic": "curvature, tilt and offset"}
MIN_REPORTED_PHASE_RAD = 0.2
FOCUS_PLOT_RANGE_RATIO = 4


def describe_geometry(geometry: Geometry, shape: tuple[int, ...], pixel_size_um: tuple[float, float]) -> str:
    """Describe the sampling and resolution for a target of ``shape``. Raise InputError if they are infeasible."""
    geometry.require_feasible(shape, pixel_size_um)
    distance_mm = geometry.get_distance_mm(shape, pixel_size_um)
    rows, columns = geometry.compute_frame_shape(shape, pixel_size_um)
    oversampling = geometry.compute_oversampling(shape, pixel_size_um)
    aperture = geometry.compute_numerical_aperture(pixel_size_um)
    resolution_um = max(2 * max(pixel_size_um), geometry.wavelength_nm / 1000 / MAX_OBJECTIVE_APERTURE)
    message = (
        f"At {distance_mm:.3g} mm: oversampling {oversampling:.2f}×, on {rows} × {columns} camera pixels; "
        f"numerical aperture {aperture:.2g}; resolution {resolution_um:.3g} µm."
    )
    if geometry.magnification != 1:
        objective_aperture = min(aperture * geometry.magnification, MAX_OBJECTIVE_APERTURE)
        message += f" The objective needs a numerical aperture of {objective_aperture:.2g}."
    if not geometry.lens:
        fresnel_phase = geometry.compute_fresnel_phase(shape, pixel_size_um)
        message += f" Without a lens, the Fresnel phase at the target's edge is {fresnel_phase:.3g} rad."
    return message


def describe_hologram(hologram: Hologram) -> str:
    """Describe the geometry, the focus, what is removed from the phase, and what the frames leave open."""
    focus = f"in focus {format_distance(hologram.distance_mm)} from the sensor" if hologram.distance_mm else "in focus"
    messages = [f"A{GEOMETRY_NAMES[hologram.kind].removeprefix('a')}, {focus}."]
    if hologram.alternative_kind:
        messages.append(f"The frames also fit {GEOMETRY_NAMES[hologram.alternative_kind]}.")
    if hologram.is_focus_uncertain:
        messages.append("The focus curve has no distinct minimum.")
    removed = [f"{hologram.curvature_rad:.3g} rad of curvature"] * (hologram.curvature_rad >= MIN_REPORTED_PHASE_RAD)
    if hologram.background_fit in REMOVED_SURFACES:
        removed.append(f"each frame's {REMOVED_SURFACES[hologram.background_fit]}")
    if removed:
        messages.append(f"Removed from the phase: {'; '.join(removed)}.")
    if hologram.tilt_rad >= MIN_REPORTED_PHASE_RAD:
        outcome = "is kept; the background fit “plane” removes it"
        if hologram.background_fit in ("plane", "quadratic"):
            outcome = "is removed"
        messages.append(f"A ramp of {hologram.tilt_rad:.3g} rad relative to the background {outcome}.")
    return " ".join(messages)


def choose_distance_unit(distance_mm: float) -> tuple[str, float]:
    """Return the unit that suits ``distance_mm``, and its size in mm."""
    return ("µm", 1e-3) if abs(distance_mm) < 0.1 else ("mm", 1)


def format_distance(distance_mm: float) -> str:
    unit, unit_mm = choose_distance_unit(distance_mm)
    return f"{distance_mm / unit_mm:.4g} {unit}"


def make_focus_plot(hologram: Hologram) -> Plot:
    """Plot the autofocus's cost around the chosen distance, which is marked. ``focus_curve`` must not be empty."""
    distances_mm, costs = np.array(hologram.focus_curve).T
    is_shown = abs(distances_mm) <= _compute_focus_plot_limit_mm(hologram)
    unit, unit_mm = choose_focus_plot_unit(hologram)
    panel = Panel("Focus cost", [Curve("cost", distances_mm[is_shown] / unit_mm, costs[is_shown])])
    return Plot(f"Propagation distance ({unit})", [panel], markers=[(hologram.distance_mm / unit_mm, "focus")])


def choose_focus_plot_unit(hologram: Hologram) -> tuple[str, float]:
    return choose_distance_unit(_compute_focus_plot_limit_mm(hologram) / FOCUS_PLOT_RANGE_RATIO)


def _compute_focus_plot_limit_mm(hologram: Hologram) -> float:
    """The scan is geometric, so most of its range holds few of its samples."""
    median_mm = float(np.median([abs(distance_mm) for distance_mm, _ in hologram.focus_curve]))
    return max(FOCUS_PLOT_RANGE_RATIO * abs(hologram.distance_mm), median_mm)


def describe_value_map(value_map: ValueMap) -> str:
    bounds = zip(np.ravel(value_map.low), np.ravel(value_map.high), strict=True)
    ranges = " / ".join(f"{low:g} to {high:g}" for low, high in bounds)
    quantity = f"phase 0 to {value_map.max_phase:g} rad" if value_map.specimen == "phase" else "transmittance 0 to 1"
    message = f"Range {ranges} mapped to {quantity}."
    if value_map.outlier_count:
        message += f" The range excludes {format_count(value_map.outlier_count, 'isolated outlier')}."
    return message
