"""The messages that a Calibration stores and that its summary prints."""

import numpy as np

from ..runtime.messages import format_count
from ..schema.calibration import CalibrationSettings
from .bench_model import BenchModel
from .state import CalibrationState

PATTERN_NOT_FOUND_MESSAGE = (
    "The reference's pattern was not found in these frames: check the reference, or specify the oversampling."
)
MIN_REPORTED_DEFECT_AMPLITUDE = 0.05
MIN_REPORTED_DEVIATION = 0.005


def describe_camera(estimated: CalibrationSettings, state: CalibrationState) -> str:
    center_y, center_x = estimated.centre or (0, 0)
    y_oversampling, x_oversampling = estimated.oversampling or (2, 2)
    clauses = [
        f"Camera {estimated.orientation}",
        f"centre ({center_y:.2f}, {center_x:.2f})",
        f"oversampling {y_oversampling:.4g} × {x_oversampling:.4g}",
    ]
    if estimated.defocus:
        clauses.append(f"defocus {estimated.defocus:.2g} rad")
    clauses += [f"{estimated.gain:.3g} counts per photon", f"{estimated.photons:.3g} photons per pixel"]
    if state.model.offset:
        clauses.append(f"{state.model.offset:.3g} counts of offset or stray light")
    clauses.append(format_count(int(state.bad_pixels.sum()), "bad pixel"))
    return ", ".join(clauses) + "."


def describe_bench(state: CalibrationState) -> list[str]:
    """Describe each deviation from the design, and the calibration frames that are missing."""
    model = state.model
    messages = []
    if model.blur:
        blur_sigma = model.get_scalar("blur_variance") ** 0.5
        messages.append(f"Pixel area and partial coherence blur the pattern by {blur_sigma:.2f} px.")
    if model.cell_width:
        messages.append(f"The pattern has the envelope of square cells {model.cell_width:.2f} px wide.")
    if clauses := _describe_mask(model):
        messages.append(f"The mask {_join_clauses(clauses)}.")
    if clauses := _describe_beam(model):
        messages.append(f"The reference beam {_join_clauses(clauses)}.")
    if model.visibility < 1 - MIN_REPORTED_DEVIATION:
        messages.append(f"The fringe visibility is {model.visibility:.0%}.")
    if state.has_phase_drift:
        messages.append("The arms are out of phase, so that phase is fitted for each frame.")
    return messages + _describe_missing_frames(state)


def describe_update(state: CalibrationState) -> list[str]:
    """Describe how well a saved calibration fits the new frames."""
    if state.is_converged:
        messages = ["These frames match the saved calibration."]
    else:
        messages = ["These frames do not fit the saved calibration: take a new blank and flat."]
    if not state.inputs.blank:
        messages.append(
            "The brightness was estimated from the specimen, to a few percent: a new blank would give it exactly."
        )
    return messages


def _describe_mask(model: BenchModel) -> list[str]:
    parameters = model.parameters
    clauses = []
    if parameters["mask_shift"].any():
        clauses.append("is shifted by ({:.2f}, {:.2f}) px".format(*parameters["mask_shift"]))
    if parameters["mask_blur_variance"].mean() > 0:
        clauses.append(f"is blurred by {parameters['mask_blur_variance'].mean() ** 0.5:.2f} px")
    if parameters["mask_leakage"].any():
        clauses.append(f"leaks {np.hypot(*parameters['mask_leakage']):.1%}")
    if defect_count := int(np.sum(np.abs(model.mask_defects) > MIN_REPORTED_DEFECT_AMPLITUDE)):
        clauses.append(f"has defects in {format_count(defect_count, 'pixel')}")
    return clauses


def _describe_beam(model: BenchModel) -> list[str]:
    clauses = []
    log_amplitude = model.get_scalar("log_beam_amplitude")
    if abs(log_amplitude) > MIN_REPORTED_DEVIATION:
        clauses.append(f"has {np.exp(log_amplitude):.0%} of the target arm's amplitude")
    if abs(model.parameters["beam_profile"]).max() > MIN_REPORTED_DEVIATION:
        clauses.append(f"varies by {1 - np.exp(-np.ptp(model.log_beam_profile)):.0%} across the mask")
    if model.wavefront.any():
        clauses.append(f"has a wavefront error of {np.ptp(model.wavefront):.2f} rad")
    return clauses


def _describe_missing_frames(state: CalibrationState) -> list[str]:
    if state.inputs.blank and state.inputs.flats:
        return []
    if state.inputs.blank:
        return ["Both arms are assumed to be equally bright: a flat (no specimen) would measure their ratio."]
    if state.inputs.flats:
        return ["A blank (target arm blocked) would measure the defects of the reference."]
    remedy = "a blank (target arm blocked) and a flat (no specimen) would measure the bench"
    if state.is_converged:
        return [f"The reference is assumed to be as designed, and as bright as the target arm: {remedy}."]
    return [f"The model does not fit these frames: {remedy}."]


def _join_clauses(clauses: list[str]) -> str:
    return clauses[0] if len(clauses) == 1 else f"{', '.join(clauses[:-1])} and {clauses[-1]}"
