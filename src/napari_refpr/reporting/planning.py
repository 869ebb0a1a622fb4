"""Text, tables and plots of dose sweeps, tolerance analyses, reference comparisons and saturation forecasts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..metrics.image_quality import compute_phase_error_mrad
from ..runtime.messages import format_count
from ..schema.geometry import compute_dose_j_per_cm2
from ..schema.simulation import SimulationSettings
from ..schema.value_map import ValueMap
from .instrument import describe_value_map
from .plots import Curve, Panel, Plot

COMPARISON_HEADER = ("Reference", "Mean (dB)", "Median (dB)", "Minimum (dB)")
DOSE_HEADER = ("Setup", "Photons", "PSNR (dB)", "± (dB)", "Resolution")
TOLERANCE_HEADER = ("Error", "1 dB", "3 dB", "1 dB, calibrated", "3 dB, calibrated")
HISTOGRAM_BIN_COUNT = 24


@dataclass(frozen=True)
class DoseFindings:
    """The image quality as a function of dose. The tables have shape (setups, doses)."""

    setup_names: Sequence[str]
    doses: np.ndarray
    psnr_db: np.ndarray
    psnr_std_db: np.ndarray
    resolution_px: np.ndarray
    converged: np.ndarray
    value_map: ValueMap
    pixel_size_um: tuple[float, float] | None
    wavelength_nm: float
    is_ideal: bool
    camera_pixel_counts: Sequence[int]
    adjacent_index: int | None
    """The setup with the adjacent default reference, which is compared with the first."""


@dataclass(frozen=True)
class LearningBenefit:
    """What a learned reference gains over an untrained baseline. A field is None if it was not assessed."""

    name: str
    baseline_name: str
    iteration_count: int | None
    gain_db: float
    """After ``iteration_count`` iterations, where None means convergence."""
    baseline_iteration_count: int | None = None
    """The iterations with which the baseline reaches the same PSNR, or else the most that were tried."""
    is_matched: bool = False
    """Whether the baseline reaches the same PSNR."""
    converged_gain_db: float | None = None
    dose_ratio: float | None = None
    """The dose that gives the baseline's converged PSNR, relative to the baseline's dose."""


def describe_units(settings: SimulationSettings, value_map: ValueMap) -> str:
    """State the mapping of the target's values and, unless the user chose it, the rule that it follows."""
    message = describe_value_map(value_map)
    if settings.units != "auto" or settings.value_range or value_map.specimen == "complex":
        return message
    return f"{message} Auto units: floats within 0 to 1 are not rescaled; other images are scaled to their range."


def format_comparison_summary(photons: float | None, benefits: Sequence[LearningBenefit]) -> str:
    messages = [f"PSNR at {photons:,g} photons per pixel." if photons else "PSNR without shot noise."]
    messages += map(_describe_learning_benefit, benefits)
    if benefits and not photons:
        messages.append("Set `photons` to assess the dose.")
    if benefits:
        messages.append("A reference learned on these same images has an advantage.")
    return " ".join(messages)


def _describe_learning_benefit(benefit: LearningBenefit) -> str:
    messages = []
    if benefit.iteration_count:
        outcome = "so it saves no iterations"
        if benefit.is_matched:
            outcome = f"which takes the untrained one at most {benefit.baseline_iteration_count}"
        elif benefit.baseline_iteration_count:
            outcome = f"which the untrained one does not reach in {benefit.baseline_iteration_count}"
        messages.append(
            f"{benefit.gain_db:+.1f} dB after {format_count(benefit.iteration_count, 'iteration')}, {outcome}"
        )
    converged_gain_db = benefit.converged_gain_db if benefit.iteration_count else benefit.gain_db
    if converged_gain_db is not None:
        dose_text = f", or {_format_dose_ratio(benefit.dose_ratio)}" if benefit.dose_ratio else ""
        messages.append(f"{converged_gain_db:+.1f} dB at convergence{dose_text}")
    return f'"{benefit.name}" against "{benefit.baseline_name}": {"; ".join(messages)}.'


def _format_dose_ratio(ratio: float) -> str:
    percentage = round(100 * abs(ratio - 1))
    return f"{percentage} % {'less' if ratio < 1 else 'more'} dose" if percentage else "the same dose"


def describe_saturation(saturated_pixel_count: int, suggested_exposures: Sequence[float]) -> str:
    if not saturated_pixel_count:
        return "No pixel will be lost to saturation."
    ratio = ", ".join(f"{exposure:.10g}" for exposure in suggested_exposures)
    return f"{saturated_pixel_count:,} pixels will saturate. Exposures in the ratio {ratio} avoid that."


def make_comparison_rows(psnr_by_reference: Mapping[str, np.ndarray]) -> list[tuple[str | float, ...]]:
    return [
        (name, *(round(float(statistic(psnr_db)), 1) for statistic in (np.mean, np.median, np.min)))
        for name, psnr_db in psnr_by_reference.items()
    ]


def make_comparison_plot(psnr_by_reference: Mapping[str, np.ndarray]) -> Plot:
    edges = np.histogram_bin_edges(np.concatenate(list(psnr_by_reference.values())), HISTOGRAM_BIN_COUNT)
    edges = np.pad(edges, 1, "reflect", reflect_type="odd")
    centers = (edges[1:] + edges[:-1]) / 2
    curves = [
        Curve(name, centers, np.histogram(psnr_db, edges)[0], "steps") for name, psnr_db in psnr_by_reference.items()
    ]
    return Plot("PSNR (dB)", [Panel("Images", curves)])


def make_dose_rows(findings: DoseFindings) -> list[tuple[str, ...]]:
    resolution, unit = _convert_resolution(findings)
    rows: list[tuple[str, ...]] = []
    for setup_index, name in enumerate(findings.setup_names):
        for dose_index, dose in enumerate(findings.doses):
            index = setup_index, dose_index
            resolution_text = "" if np.isnan(resolution[index]) else f"{resolution[index]:.3g} {unit}"
            psnr_text = f"{findings.psnr_db[index]:.1f}"
            rows.append((name, f"{dose:,g}", psnr_text, f"{findings.psnr_std_db[index]:.1f}", resolution_text))
    return rows


def format_dose_summary(
    findings: DoseFindings, target_psnr_db: float, required_doses: Mapping[str, float | None]
) -> str:
    target = f"{target_psnr_db:g} dB"
    if findings.value_map.specimen == "phase":
        target += f" ({compute_phase_error_mrad(target_psnr_db, findings.value_map):.3g} mrad)"
    requirements = "; ".join(f"{_format_dose(findings, dose)} with {name}" for name, dose in required_doses.items())
    messages = [f"Photons per pixel for {target}: {requirements}."]
    if findings.adjacent_index:
        messages.append(_describe_adjacent_trade(findings, findings.adjacent_index, list(required_doses.values())))
    if findings.pixel_size_um:
        messages.append(f"The assumed wavelength is {findings.wavelength_nm:g} nm.")
    if findings.is_ideal:
        messages.append("The instrument is ideal.")
    if not findings.converged.all():
        messages.append(f"{np.sum(~findings.converged)} of the runs did not converge.")
    return " ".join(messages)


def _describe_adjacent_trade(findings: DoseFindings, index: int, required_doses: Sequence[float | None]) -> str:
    dose, baseline_dose = required_doses[index], required_doses[0]
    # A dose at the start of the sweep is only an upper bound.
    if dose and baseline_dose and not np.isclose([dose, baseline_dose], findings.doses[0]).any():
        benefit = f"needs {_format_dose_ratio(dose / baseline_dose)}"
    else:
        benefit = f"gives {np.mean(findings.psnr_db[index] - findings.psnr_db[0]):+.1f} dB on average at equal dose"
    pixel_ratio = findings.camera_pixel_counts[index] / findings.camera_pixel_counts[0]
    return (
        f"Against {findings.setup_names[0]}, the adjacent placement {benefit}, "
        f"with {pixel_ratio:.2g} times the camera pixels."
    )


def make_dose_plot(findings: DoseFindings) -> Plot:
    def make_curves(table: np.ndarray, spreads: np.ndarray) -> list[Curve]:
        return [
            Curve(name, findings.doses, row, "points", spread)
            for name, row, spread in zip(findings.setup_names, table, spreads, strict=True)
        ]

    if findings.value_map.specimen == "phase":
        error_mrad = compute_phase_error_mrad(findings.psnr_db, findings.value_map)
        upper_error_mrad = compute_phase_error_mrad(findings.psnr_db - findings.psnr_std_db, findings.value_map)
        curves = make_curves(error_mrad, upper_error_mrad - error_mrad)
        quality_panel = Panel("Phase error (mrad)", curves, is_log_scale=True)
    else:
        limit = Curve("unbiased limit", findings.doses, 10 * np.log10(2 * findings.doses), "guide")
        quality_panel = Panel("PSNR (dB)", [*make_curves(findings.psnr_db, findings.psnr_std_db), limit])
    resolution, unit = _convert_resolution(findings)
    resolution_panel = Panel(f"Resolution ({unit})", make_curves(resolution, 0 * findings.psnr_std_db))
    return Plot("Photons per pixel", [quality_panel, resolution_panel], is_log_scale=True)


def make_tolerance_row(label: str, tolerances: Sequence[float], max_magnitude: float) -> tuple[str, ...]:
    """Format the tolerances of one imperfection, where infinity means more than ``max_magnitude``."""
    return label, *(f"{value:.2g}" if np.isfinite(value) else f"> {max_magnitude:g}" for value in tolerances)


def format_tolerance_summary(
    *,
    photons: float | None,
    calibration_frame_count: int,
    ideal_psnr_db: float,
    calibrated_psnr_db: float,
    value_map: ValueMap,
) -> str:
    def format_quality(psnr_db: float) -> str:
        if value_map.specimen == "phase":
            return f"{compute_phase_error_mrad(psnr_db, value_map):.3g} mrad"
        return f"{psnr_db:.1f} dB"

    return (
        f"At {photons:,g} photons per pixel the ideal instrument gives {format_quality(ideal_psnr_db)}, and one "
        f"calibrated with {calibration_frame_count} blanks and flats gives {format_quality(calibrated_psnr_db)}. "
        "The table gives the magnitude at which each error alone lowers the PSNR by 1 dB and by 3 dB. "
        "Compensating for 3 dB requires twice the dose."
    )


def _convert_resolution(findings: DoseFindings) -> tuple[np.ndarray, str]:
    """Return the resolution table and its unit, which is µm if the pixel size is known."""
    if findings.pixel_size_um:
        return findings.resolution_px * max(findings.pixel_size_um), "µm"
    return findings.resolution_px, "px"


def _format_dose(findings: DoseFindings, photons: float | None) -> str:
    if photons is None:
        return f"more than {findings.doses[-1]:,g}"
    rounded_photons = float(f"{photons:.2g}")
    text = f"{rounded_photons:,g}"
    if np.isclose(photons, findings.doses[0]):
        text += " or fewer"
    if findings.pixel_size_um:
        text += f" ({compute_dose_j_per_cm2(photons, findings.wavelength_nm, findings.pixel_size_um):.2g} J/cm²)"
    return text
