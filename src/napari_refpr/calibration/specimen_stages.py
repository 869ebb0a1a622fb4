"""The calibration stages that use the specimen frame, whose target is unknown and is reconstructed."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from ..numerics.hot_pixels import detect_residual_outliers
from ..priors.constraints import BoxConstraint
from ..runtime.progress import ProgressCallback
from ..schema.convergence import ConvergenceStatus
from ..schema.detector import Detector
from ..schema.solver import SolverSettings
from ..solver.batch import Snapshot, solve_frames
from ..solver.geometries.far_field import build_far_field_problem, get_crosstalk_detector
from ..solver.problem import InverseProblem
from .fitting import NEGLIGIBLE_STEP_CHI_SQUARE, run_gauss_newton_step
from .noise import NoiseEstimate, VarianceModel
from .observation import Observation
from .state import (
    SPECIMEN_PROGRESS,
    CalibrationState,
    build_instrument,
    compute_camera_parameters,
    estimate_frame_noise,
)

MAX_ALTERNATION_COUNT = 10
SINGLE_ATTEMPT_ALTERNATION_COUNT = 3
"""The solver makes one attempt in the first alternations, and up to two in the later ones."""
VALIDATION_ATTEMPT_COUNT = 3
BAD_PIXEL_ITERATION_COUNT = 10
"""After the coarse search of an amplitude specimen, more iterations reveal no further bad pixels."""
SOLVED_TARGET_VARIANCE_INFLATION = 3
"""The number of pixels over which residuals are correlated if the target is a reconstruction."""
RELAXED_BOUNDS = BoxConstraint(-0.3, 1.3)
"""An error in the brightness moves the estimate outside its value range, where it must not be clipped."""
NEGLIGIBLE_CROSSTALK_SIGMAS = 0.1
"""Relative to the shot-noise limit of the image."""
AMPLITUDE_ERROR_RANGE = -0.5, 1
"""The limits of one relative correction of the reference's amplitude."""
MIN_OFFSET_PHOTONS = 0.5
"""Detail that the prior removes appears as an offset of a fraction of a photon."""
BLUR_OVERRELAXATION = 1.5
"""The reconstructed target absorbs about a third of any error in the blur."""
MAX_DRIFT_RESIDUAL_RATIO = 0.8
"""The model is fitted again if a phase between the arms reduces the residual to this fraction."""


@dataclass(frozen=True)
class SpecimenSolution:
    problem: InverseProblem
    frames: np.ndarray
    brightness: float
    """The counts for an intensity of 1 that ``problem`` assumes."""
    snapshot: Snapshot

    @property
    def target(self) -> np.ndarray:
        return self.problem.constraint.to_target_field(self.snapshot.images)[0].cpu().numpy()


def fit_specimen_frame(state: CalibrationState, groups: list[str], on_progress: ProgressCallback) -> CalibrationState:
    """Fit ``groups`` and the offset. A small offset is nearly collinear with the blur, so it is tested last."""
    groups_with_offset = ["relative_offset", *groups]
    if state.model.offset:
        return _run_alternating_fit(state, groups_with_offset, on_progress)[0]
    state, observation = _run_alternating_fit(state, groups, on_progress)
    offset_fit = run_gauss_newton_step(
        state.model,
        [observation],
        partial(on_progress, SPECIMEN_PROGRESS),
        required=["log_brightness", "relative_offset"],
        variance_inflation=SOLVED_TARGET_VARIANCE_INFLATION,
    )
    if abs(offset_fit.model.offset) > MIN_OFFSET_PHOTONS * compute_camera_parameters(state).gain:
        return _run_alternating_fit(replace(state, model=offset_fit.model), groups_with_offset, on_progress)[0]
    return state


def validate_on_specimen(state: CalibrationState, on_progress: ProgressCallback) -> CalibrationState:
    """Reconstruct the specimen frame, and record the solver's status, its residual and the bad pixels."""
    solution = _solve_specimen(state, BoxConstraint(), VALIDATION_ATTEMPT_COUNT, on_progress)
    return replace(
        _update_bad_pixels(state, solution.target),
        is_converged=solution.snapshot.statuses[0] == ConvergenceStatus.CONVERGED,
        residual=float(solution.snapshot.residuals[0]),
    )


def detect_bad_pixels(state: CalibrationState, on_progress: ProgressCallback) -> CalibrationState:
    """Record only the bad pixels, for which the reconstruction need not converge."""
    iteration_count = BAD_PIXEL_ITERATION_COUNT if state.inputs.settings.specimen == "amplitude" else None
    solution = _solve_specimen(state, BoxConstraint(), 1, on_progress, iteration_count)
    return _update_bad_pixels(state, solution.target)


def detect_phase_drift(state: CalibrationState, on_progress: ProgressCallback) -> CalibrationState:
    """Adopt an unknown phase between the arms if the solver converges with it."""
    trial = validate_on_specimen(replace(state, has_phase_drift=True), on_progress)
    if not state.inputs.blank and trial.residual < MAX_DRIFT_RESIDUAL_RATIO * state.residual:
        groups = ["relative_offset", "blur_variance"] if trial.model.offset else ["blur_variance"]
        trial = validate_on_specimen(_run_alternating_fit(trial, groups, on_progress)[0], on_progress)
    return trial if trial.is_converged else state


def _run_alternating_fit(
    state: CalibrationState, groups: list[str], on_progress: ProgressCallback
) -> tuple[CalibrationState, Observation]:
    """Alternate between reconstructing the target and fitting ``groups``. Also return the last observation."""
    observation = state.make_specimen_observation()
    noise_estimate = estimate_frame_noise(state, observation)
    # A target can mimic a change of the period, which therefore keeps the value from the reference's speckle.
    optional_groups = [name for name in state.alignment_groups if name != "period"] + groups
    for index in range(MAX_ALTERNATION_COUNT):
        attempt_count = 1 if index < SINGLE_ATTEMPT_ALTERNATION_COUNT else 2
        inflated_state = replace(state, noise=_inflate_noise(noise_estimate))
        solution = _solve_specimen(inflated_state, RELAXED_BOUNDS, attempt_count, on_progress)
        target = solution.target
        state = _update_bad_pixels(state, target)
        observation = state.make_specimen_observation(target)

        previous_blur = state.model.get_scalar("blur_variance")
        fit = run_gauss_newton_step(
            state.model,
            [observation],
            partial(on_progress, SPECIMEN_PROGRESS),
            required=["log_brightness"],
            optional=state.model.get_nominal_values(optional_groups),
            variance_inflation=SOLVED_TARGET_VARIANCE_INFLATION,
        )
        state = replace(state, model=fit.model)
        noise_estimate = estimate_frame_noise(state, observation)
        state = replace(state, noise=noise_estimate.camera_noise)
        if blur := state.model.get_scalar("blur_variance"):
            state = state.replace_parameters(blur_variance=previous_blur + BLUR_OVERRELAXATION * (blur - previous_blur))

        state, is_crosstalk_negligible = _correct_brightness(state, solution)
        if is_crosstalk_negligible and fit.step_chi_square < NEGLIGIBLE_STEP_CHI_SQUARE and index > 0:
            break
    return state, observation


def _inflate_noise(estimate: NoiseEstimate) -> VarianceModel:
    """Count the model error as noise, so that the prior keeps the target from absorbing that error."""
    return estimate.camera_noise.scale_camera_noise(max(estimate.variance_ratio, 1))


def _solve_specimen(
    state: CalibrationState,
    bounds: BoxConstraint,
    attempt_count: int,
    on_progress: ProgressCallback,
    iteration_count: int | None = None,
) -> SpecimenSolution:
    settings = state.inputs.settings
    specimen = state.inputs.specimen
    counts = np.where(state.bad_pixels, np.nan, specimen.frame - state.dark_level)
    instrument = build_instrument(state, Detector())
    if len(settings.exposures) > 1:  # A fraction of the exposure is equivalent to that fraction of the illumination.
        illumination = 1 if instrument.illumination is None else instrument.illumination
        instrument = replace(instrument, illumination=specimen.exposure_fraction * illumination)
        counts = counts * specimen.exposure_fraction
    problem = build_far_field_problem(
        instrument, SolverSettings(device=settings.device), bounds=bounds, max_attempt_count=attempt_count
    )
    frames = counts[None, None]
    snapshot = solve_frames(problem, frames, partial(on_progress, SPECIMEN_PROGRESS), iteration_count)
    return SpecimenSolution(problem, frames, instrument.electrons * instrument.detector.gain, snapshot)


def _update_bad_pixels(state: CalibrationState, target: np.ndarray) -> CalibrationState:
    """Flag the pixels of the specimen frame that are outliers from the prediction for ``target``."""
    specimen = state.inputs.specimen
    offset = state.model.offset
    predicted_signal = state.model.predict_frames([replace(specimen, target=target)])[0] - offset
    bad_pixels = detect_residual_outliers(
        (specimen.frame - offset) * specimen.exposure_fraction, predicted_signal * specimen.exposure_fraction
    )
    return replace(state, bad_pixels=bad_pixels, predicted_signal=predicted_signal)


@torch.no_grad()
def _correct_brightness(state: CalibrationState, solution: SpecimenSolution) -> tuple[CalibrationState, bool]:
    """Set the brightness that cancels the reference's crosstalk into the image. Also return if that was negligible."""
    crosstalk_detector = get_crosstalk_detector(solution.problem)
    if not crosstalk_detector:
        return state, True
    objective = solution.problem.make_objective(solution.frames)
    unconstrained_image = objective.compute_unconstrained_step(objective.make_state(solution.snapshot.images))
    amplitude_error = crosstalk_detector.estimate_amplitude_error(unconstrained_image)
    # The error is relative to the brightness with which the frame was solved, and not to the refitted one.
    brightness = solution.brightness * (1 + np.clip(amplitude_error, *AMPLITUDE_ERROR_RANGE)) ** 2
    state = state.replace_parameters(log_brightness=np.log(brightness), relative_offset=state.model.offset / brightness)
    return state, abs(amplitude_error) < NEGLIGIBLE_CROSSTALK_SIGMAS * solution.problem.noise_sigma
