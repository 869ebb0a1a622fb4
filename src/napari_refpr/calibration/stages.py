"""The two calibration pipelines, and their stages that need no reconstruction of the specimen."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np

from ..numerics.devices import choose_device
from ..runtime.progress import ProgressCallback
from ..solver.problem import compute_noise_sigma
from .bench_model import NYQUIST_FREQUENCY, BenchModel
from .fitting import NEGLIGIBLE_STEP_CHI_SQUARE, run_gauss_newton_step
from .mask_defects import estimate_mask_defects
from .observation import Observation
from .pattern_search import TEMPLATE_RADIUS_SPECKLES
from .specimen_stages import (
    NEGLIGIBLE_CROSSTALK_SIGMAS,
    detect_bad_pixels,
    detect_phase_drift,
    fit_specimen_frame,
    validate_on_specimen,
)
from .state import (
    ALIGNMENT_PROGRESS,
    BENCH_PROGRESS,
    BRIGHTNESS_PROGRESS,
    DEFECTS_PROGRESS,
    CalibrationState,
    compute_camera_parameters,
    estimate_frame_noise,
    get_nominal_interference,
)

BLANK_GROUPS = [
    "relative_offset",
    "blur_variance",
    "blur_shape",
    "cell_area",
    "mask_blur_variance",
    "mask_blur_tails",
    "edge_loss",
    "mask_leakage",
    "beam_profile",
    "beam_astigmatism",
]
FLAT_ONLY_GROUPS = ["mask_shift", "log_beam_amplitude", "beam_tilt", "beam_curvature"]
"""A blank is invariant to these, or confounds them with the camera's centre and defocus."""
CONTRAST_GROUPS = ["log_beam_amplitude", "cell_area", "blur_variance", "mask_blur_variance"]
"""These are fitted first, with the interference factors. Otherwise ``mask_shift`` absorbs their errors in the flats,
and can reach a local minimum: another filter of the mask with the same modulus of its transfer function."""
CONTRAST_STEP_COUNT = 2
MAX_FIT_STEP_COUNT = 14
MAX_DEFECT_UPDATE_COUNT = 5
MIN_DEFECT_VARIANCE_RATIO = 1.15
"""The mask has defects if the variance of the blank's residual is this multiple of the noise variance."""
UNIFORM_TARGET_VARIANCE_INFLATION = 9
"""The number of pixels over which residuals are correlated if the target is approximated as uniform."""
NARROW_BAND_STEP_COUNT = 3
FULL_BAND_STEP_COUNT = 2
LOW_QUANTILE = 0.02
HIGH_QUANTILE = 0.9
MIN_OFFSET_RATIO = 0.5
"""Blur alone does not raise a frame's low quantile to this fraction of its distance from the high quantile."""
BRIGHTNESS_TOLERANCE = 4
"""Chance correlation between specimen and mask changes the estimated brightness by a fraction of up to this value
divided by √(pixel count). Within that range, the brightness of a saved calibration is the better estimate."""


def calibrate_bench(state: CalibrationState, on_progress: ProgressCallback) -> CalibrationState:
    """Estimate the bench from the blank and the flats or, if there are none, from the specimen frame."""
    state = align_camera(state, on_progress)
    if state.inputs.blank or state.inputs.flats:
        state = fit_calibration_frames(state, on_progress)
    else:
        state = fit_specimen_frame(state, ["blur_variance"], on_progress)
    if state.inputs.flats:
        return detect_bad_pixels(state, on_progress)
    state = validate_on_specimen(state, on_progress)
    return state if state.is_converged else detect_phase_drift(state, on_progress)


def update_calibration(
    state: CalibrationState, saved_brightness: float, on_progress: ProgressCallback
) -> CalibrationState:
    """Estimate only the centre, brightness, offset and noise of a bench that has a saved calibration."""
    state = replace(state, alignment_groups=[name for name in state.alignment_groups if name == "center"])
    state = align_camera(state, on_progress)
    if blank := state.inputs.blank:
        on_step = partial(on_progress, BRIGHTNESS_PROGRESS)
        fit = run_gauss_newton_step(state.model, [blank], on_step, required=["log_brightness", "relative_offset"])
        state = replace(state, model=fit.model)
        state = replace(state, noise=estimate_frame_noise(state, blank).camera_noise)
    else:
        state = fit_specimen_frame(state, [], on_progress)
        tolerance = BRIGHTNESS_TOLERANCE / state.model.design.image.size**0.5
        if abs(state.model.brightness / saved_brightness - 1) < tolerance:
            state = state.replace_parameters(log_brightness=np.log(saved_brightness))
    return validate_on_specimen(state, on_progress)


def align_camera(state: CalibrationState, on_progress: ProgressCallback) -> CalibrationState:
    """Fit the alignment in a widening band, since a wrong period moves the outer speckle beyond one step's range."""
    inputs = state.inputs
    groups = state.alignment_groups
    observation = inputs.blank or (inputs.flats[0] if inputs.flats else state.make_specimen_observation())
    on_step = partial(on_progress, ALIGNMENT_PROGRESS)
    model = _initialize_brightness(state.model, observation)
    for cutoff_frequency in _plan_cutoff_frequencies(model) if groups else []:
        model = run_gauss_newton_step(
            model, [observation], on_step, required=["log_brightness", *groups], cutoff_frequency=cutoff_frequency
        ).model
    fit = run_gauss_newton_step(
        model,
        [observation],
        on_step,
        required=["log_brightness", "center"] if "center" in groups else ["log_brightness"],
        optional=model.get_nominal_values([name for name in groups if name != "center"]),
        variance_inflation=1 if inputs.blank else UNIFORM_TARGET_VARIANCE_INFLATION,
    )
    return replace(state, model=fit.model)


def fit_calibration_frames(state: CalibrationState, on_progress: ProgressCallback) -> CalibrationState:
    """Fit the parametric model, the noise and the mask defects to the blank and the flats."""
    blank = state.inputs.blank
    observations = [blank, *state.inputs.flats] if blank else state.inputs.flats
    groups = [*state.alignment_groups, *BLANK_GROUPS]
    on_step = partial(on_progress, BENCH_PROGRESS)
    if state.inputs.flats:
        groups += FLAT_ONLY_GROUPS
        state = _fit_parameters(state, observations, CONTRAST_GROUPS, CONTRAST_STEP_COUNT, on_step)
    state = _fit_parameters(state, observations, groups, MAX_FIT_STEP_COUNT, on_step)
    device = choose_device(state.inputs.settings.device)
    on_step = partial(on_progress, DEFECTS_PROGRESS)
    for update_count in count():
        noise_estimate = estimate_frame_noise(state, observations[0])
        state = replace(state, noise=noise_estimate.camera_noise)
        # A first update of the defects is always followed by a second.
        is_finished = noise_estimate.variance_ratio < MIN_DEFECT_VARIANCE_RATIO and update_count != 1
        if not blank or is_finished or update_count == MAX_DEFECT_UPDATE_COUNT:
            break
        total_photons = (compute_camera_parameters(state).photons or 1) * blank.repeat_count
        state = replace(state, model=estimate_mask_defects(state.model, blank, total_photons, device, on_step))
        state = _fit_parameters(state, observations, groups, 1, on_step)
    return _estimate_interference(state) if state.inputs.flats else state


def _plan_cutoff_frequencies(model: BenchModel) -> list[float]:
    """Return one cutoff for each alignment step, doubling from the template's bandwidth to the Nyquist frequency."""
    first_cutoff = min(TEMPLATE_RADIUS_SPECKLES / max(model.design.image.shape), NYQUIST_FREQUENCY)
    cutoffs = [first_cutoff] * NARROW_BAND_STEP_COUNT
    while 2 * cutoffs[-1] < NYQUIST_FREQUENCY:
        cutoffs.append(2 * cutoffs[-1])
    return cutoffs + [NYQUIST_FREQUENCY] * FULL_BAND_STEP_COUNT


def _initialize_brightness(model: BenchModel, observation: Observation) -> BenchModel:
    """Set the brightness and the offset by matching two quantiles of the frame to those of the prediction."""
    is_used = np.isfinite(observation.frame) & model.select_passband()
    unit_frame = model.replace_parameters(log_brightness=0, relative_offset=0).predict_frames([observation])[0]
    low, high = np.quantile(observation.frame[is_used], (LOW_QUANTILE, HIGH_QUANTILE))
    unit_low, unit_high = np.quantile(unit_frame[is_used], (LOW_QUANTILE, HIGH_QUANTILE))
    brightness = max(high - low, 1e-6 * np.nanmax(observation.frame)) / (unit_high - unit_low)
    has_offset = low > MIN_OFFSET_RATIO * (high - low)
    relative_offset = low / brightness if has_offset else model.get_scalar("relative_offset")
    return model.replace_parameters(log_brightness=np.log(brightness), relative_offset=relative_offset)


def _fit_parameters(
    state: CalibrationState,
    observations: list[Observation],
    groups: list[str],
    max_step_count: int,
    on_step: Callable[[], None],
) -> CalibrationState:
    """Fit the brightness, the interference factors and ``groups``, until the next step would be negligible."""
    model = state.model
    previous_chi_square = 0.0
    for _ in range(max_step_count):
        nominal_values = model.get_nominal_values(groups) | get_nominal_interference(state.inputs.flats)
        model, chi_square = run_gauss_newton_step(
            model, observations, on_step, required=["log_brightness"], optional=nominal_values
        )
        convergence_rate = chi_square / previous_chi_square if chi_square < previous_chi_square else 1
        if convergence_rate * chi_square < NEGLIGIBLE_STEP_CHI_SQUARE:
            break
        previous_chi_square = chi_square
    return replace(state, model=model)


def _estimate_interference(state: CalibrationState) -> CalibrationState:
    """Derive the visibility, and whether the arms are out of phase, from the interference factors of the flats."""
    factors = np.array([state.model.get_interference_factor(flat) for flat in state.inputs.flats])
    noise_sigma = compute_noise_sigma(compute_camera_parameters(state).photons or 1)
    return replace(
        state,
        model=replace(state.model, visibility=min(float(abs(factors).mean()), 1)),
        has_phase_drift=bool(abs(np.angle(factors)).max() > NEGLIGIBLE_CROSSTALK_SIGMAS * noise_sigma),
    )
