"""The summary and the residual plot of a reconstruction."""

from dataclasses import dataclass

import numpy as np

from ..runtime.messages import format_count, format_truncated_list
from ..schema.convergence import ConvergenceStatus
from .plots import Curve, Panel, Plot

MIN_LOG_SCALE_RATIO = 30
"""Residuals that span more than this factor are plotted on a logarithmic scale."""
MIN_PLOTTED_RESIDUAL = 1e-9

FAILURE_MESSAGES = {
    ConvergenceStatus.ITERATION_LIMIT: "iteration limit reached; run more iterations",
    ConvergenceStatus.LOCAL_MINIMUM: (
        "local minimum; the reference is too weak for this target at the frequencies that do not fit"
    ),
    ConvergenceStatus.EXCESS_NOISE: "the frames are noisier than specified; check the photons per pixel",
    ConvergenceStatus.MODEL_MISMATCH: (
        "the frames do not fit this reference, or the solver found no solution for a strong phase specimen; "
        "check the reference, or calibrate with a blank and a flat"
    ),
    ConvergenceStatus.UNDERDETERMINED: (
        "the image is underdetermined, as too much of the pattern is blocked, saturated or unsampled"
    ),
    ConvergenceStatus.REFERENCE_CROSSTALK: (
        "the image contains crosstalk from the reference; check the photons, the gain and the reference"
    ),
    ConvergenceStatus.AMBIGUOUS: (
        "different images fit the frames equally well; the reference is symmetric, or too weak for so few photons"
    ),
    ConvergenceStatus.FRINGE_MISMATCH: (
        "the fringes do not fit the model; check the geometry, the propagation distance and the background"
    ),
    ConvergenceStatus.NO_SIGNAL: "no signal above the noise; the frame is dark, has no fringes, or holds no specimen",
    ConvergenceStatus.FOCUS_UNCERTAIN: "the autofocus found no distinct focus; give `distance_mm` or `focus_region`",
    ConvergenceStatus.GEOMETRY_AMBIGUOUS: "the frames fit two geometries; give `kind`",
}


@dataclass(frozen=True)
class ConvergenceFindings:
    """The findings about a reconstruction in which all planes converged."""

    plane_count: int
    iteration_count: int
    is_ideal: bool
    max_phase_object_width_px: float | None
    """The width above which an object's phase is underestimated, if the image is wide enough to contain one."""
    can_phase_wrap: bool


def describe_convergence(findings: ConvergenceFindings) -> str:
    subject = "Converged" if findings.plane_count == 1 else f"All {findings.plane_count:,} planes converged"
    qualifier = ", on an ideal instrument" if findings.is_ideal else ""
    effort = f"within {format_count(findings.iteration_count, 'iteration')}" if findings.iteration_count else "directly"
    messages = [f"{subject} {effort}{qualifier}."]
    if (width_px := findings.max_phase_object_width_px) is not None:
        messages.append(f"In-line holography underestimates the phase of objects wider than about {width_px:.0f} px.")
    if findings.can_phase_wrap:
        messages.append("Across a steep edge, the phase may be wrong by multiples of 2π.")
    return " ".join(messages)


def describe_failures(statuses: np.ndarray) -> str:
    """List the planes that did not converge, given the flat array of all statuses, with the most frequent cause."""
    failed_planes = np.flatnonzero(statuses != ConvergenceStatus.CONVERGED)
    cause = FAILURE_MESSAGES[ConvergenceStatus(int(np.bincount(statuses[failed_planes]).argmax()))]
    if len(statuses) == 1:
        return f"Not converged: {cause}."
    indices = format_truncated_list(failed_planes)
    return f"Not converged in {len(failed_planes):,} of {len(statuses):,} planes ({indices}): {cause}."


def make_residual_plot(residuals: np.ndarray, stages: tuple[tuple[int, str], ...]) -> Plot:
    """Plot one plane's ``residuals`` (iterations + 1,), with a marker at the first iteration of each stage."""
    curve = Curve("residual", np.arange(len(residuals)), residuals.clip(MIN_PLOTTED_RESIDUAL))
    is_log_scale = bool(residuals.max() > MIN_LOG_SCALE_RATIO * residuals.min())
    panel = Panel("Data term", [curve], is_log_scale=is_log_scale)
    markers: list[tuple[float, str]] = [(iteration, name) for iteration, name in stages if iteration < len(residuals)]
    return Plot("Iteration", [panel], markers=markers)
