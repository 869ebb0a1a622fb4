"""Captions, summaries and plots of class averages."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..metrics.fourier_ring_correlation import compute_frc_thresholds
from ..metrics.radial_profile import compute_radial_profile
from ..runtime.messages import format_count
from ..schema.averaging import AlignmentMode
from ..schema.images import Grid
from .plots import Curve, Panel, Plot

MAX_PLOTTED_ORDER = 24
FRC_CRITERION = "half-set FRC at 1/7 or 2σ"
UNVALIDATED_CAPTIONS = {"detail": "not validated", "centre": "rotation not significant", "nothing": "not significant"}


@dataclass(frozen=True)
class ClassFindings:
    """The reportable results for one class."""

    member_count: int
    mirrored_count: int
    aligned_by: AlignmentMode
    is_significant: bool
    symmetry: int
    detected_symmetry: int | None
    """The order that the tiles show, if it contradicts the requested one."""
    resolution_px: float | None
    ring_diameter_px: float | None
    """None unless the particle is ring-shaped."""
    grid: Grid


@dataclass(frozen=True)
class AverageFindings:
    """The reportable results for a stack of tiles."""

    classes: Sequence[ClassFindings]
    tile_count: int
    classified_count: int
    duplicate_count: int


def format_caption(findings: ClassFindings) -> str:
    """Return the member count, the symmetry and the resolution in one line."""
    items = [f"n = {findings.member_count:,}"]
    is_validated = findings.is_significant or findings.aligned_by == "given poses"
    if is_validated and findings.symmetry > 1:
        items.append(f"{findings.symmetry}-fold")
    if not is_validated:
        items.append(UNVALIDATED_CAPTIONS[findings.aligned_by])
    if findings.resolution_px is not None:
        items.append(f"resolution {_format_resolution(findings.resolution_px, findings.grid)}")
    return ", ".join(items)


def format_summary(findings: AverageFindings) -> str:
    """Return one line for a single class, or a header and one line per class."""
    if len(findings.classes) == 1:
        only_class = findings.classes[0]
        lines = [[_describe_outcome(only_class, findings.tile_count), *_describe_class(only_class)]]
    else:
        classified = f"{findings.classified_count:,} of {findings.tile_count:,} tiles"
        lines = [[f"{len(findings.classes)} classes contain {classified}."]]
        for label, class_findings in enumerate(findings.classes):
            heading = f"Class {label}: {format_count(class_findings.member_count, 'tile')}."
            lines.append([heading, *_describe_class(class_findings)])
    if findings.duplicate_count:
        lines[-1].append(f"{format_count(findings.duplicate_count, 'duplicate')} excluded.")
    return "\n".join(" ".join(messages) for messages in lines)


def _describe_outcome(findings: ClassFindings, tile_count: int) -> str:
    members = f"{findings.member_count:,} of {tile_count:,} tiles"
    if findings.aligned_by == "given poses":
        return f"Averaged {members} at the given poses."
    if findings.aligned_by == "nothing":
        return "Not significant: the tiles have no common structure, so they were averaged without alignment."
    return f"Kept {members}."


def _describe_class(findings: ClassFindings) -> list[str]:
    messages = []
    is_rotated = findings.aligned_by == "detail"
    if findings.aligned_by == "centre":
        messages.append("Rotational alignment not significant; translation only.")
    elif is_rotated and not findings.is_significant:
        messages.append("Not validated: this structure may be aligned noise.")
    if findings.resolution_px is not None:
        criterion = "the FRC does not cross its threshold" if np.isnan(findings.resolution_px) else FRC_CRITERION
        messages.append(f"Resolution {_format_resolution(findings.resolution_px, findings.grid)} ({criterion}).")
    if findings.detected_symmetry == 1:
        messages.append(f"The tiles show no symmetry, not {findings.symmetry}-fold as given.")
    elif findings.detected_symmetry:
        messages.append(
            f"The tiles show {findings.detected_symmetry}-fold symmetry, not {findings.symmetry}-fold as given."
        )
    elif findings.symmetry > 1 and is_rotated:
        messages.append(f"{findings.symmetry}-fold symmetry.")
    if findings.ring_diameter_px:
        messages.append(f"Ring diameter {_format_length(findings.ring_diameter_px, findings.grid)}.")
    if is_rotated and findings.mirrored_count:
        messages.append(f"{format_count(findings.mirrored_count, 'mirror image')} flipped.")
    return messages


def make_frc_plot(frc: np.ndarray | None, variance: np.ndarray, grid: Grid) -> Plot:
    """Plot each channel's FRC, with the threshold for the (Y, X) ``variance`` map."""
    side = min(variance.shape)
    pixel_size, unit = choose_length_unit(grid)
    frequencies = np.arange(side // 2 + 1) / (side * pixel_size)
    curves = [Curve(label, frequencies, values) for label, values in _label_channels(frc, grid, "halves")]
    curves.append(Curve("threshold", frequencies, compute_frc_thresholds(len(frequencies), variance), "guide"))
    return Plot(f"Spatial frequency (1/{unit})", [Panel("FRC", curves)])


def make_symmetry_plot(angular_power: np.ndarray | None, grid: Grid) -> Plot:
    curves = []
    for label, power in _label_channels(angular_power, grid, "power"):
        values = power[1 : MAX_PLOTTED_ORDER + 1].clip(0)
        curves.append(Curve(label, 1 + np.arange(len(values)), values / values.max(initial=1e-30), "points"))
    return Plot("Rotational order", [Panel("Angular power", curves)])


def make_radial_plot(images: np.ndarray, grid: Grid) -> Plot:
    """Plot the radial profile of each of the (C, Y, X) ``images``."""
    pixel_size, unit = choose_length_unit(grid, min(images.shape[-2:]))
    profiles = np.array([compute_radial_profile(image) for image in images])
    radii = np.arange(profiles.shape[1]) * pixel_size
    curves = [Curve(label, radii, profile) for label, profile in _label_channels(profiles, grid, "mean")]
    return Plot(f"Radius ({unit})", [Panel("Mean value", curves)])


def format_synchronization_summary(tile_count: int, k_max: int, agreements: np.ndarray, tolerance_deg: float) -> str:
    return (
        f"Synchronized {tile_count:,} tiles. The angles explain {agreements[0]:.1%} of the pairwise offsets with "
        f"1 frequency, and {agreements[1]:.1%} with {k_max}, to within {tolerance_deg:.2g}°."
    )


def make_periodogram_plot(periodograms: np.ndarray, k_max: int, symmetry: int) -> Plot:
    """Plot the (2, samples) periodograms of one tile for 1 and for ``k_max`` frequencies."""
    angles_deg = np.linspace(0, 360 / symmetry, periodograms.shape[1], endpoint=False)
    curves = [
        Curve(f"k_max = {count}", angles_deg, values) for count, values in zip((1, k_max), periodograms, strict=True)
    ]
    return Plot("Angle (°)", [Panel("Periodogram", curves)])


def _label_channels(values: np.ndarray | None, grid: Grid, single_label: str) -> list[tuple[str, np.ndarray]]:
    if values is None:
        return []
    channels = np.atleast_2d(values)
    labels = grid.get_channel_labels(len(channels)) if len(channels) > 1 else [single_label]
    return list(zip(labels, channels, strict=True))


def choose_length_unit(grid: Grid, length_px: float = 0) -> tuple[float, str]:
    """Return the pixel size and its unit: nm if ``length_px`` is given and below 1 µm, else µm; px if uncalibrated."""
    if not grid.pixel_size_um:
        return 1, "px"
    pixel_size_um = max(grid.pixel_size_um)
    return (pixel_size_um * 1000, "nm") if 0 < length_px * pixel_size_um < 1 else (pixel_size_um, "µm")


def _format_resolution(resolution_px: float, grid: Grid) -> str:
    return "not determined" if np.isnan(resolution_px) else _format_length(resolution_px, grid)


def _format_length(length_px: float, grid: Grid) -> str:
    pixel_size, unit = choose_length_unit(grid, length_px)
    return f"{length_px * pixel_size:.3g} {unit}"
