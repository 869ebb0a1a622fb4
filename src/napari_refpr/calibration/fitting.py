"""A robust Gauss–Newton step with model selection, which fits the bench model to observations of known targets."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage, optimize
from scipy.special import chdtri
from torch import Tensor

from ..schema.optics import Blur
from .bench_model import NYQUIST_FREQUENCY, BenchModel, get_parameter_group
from .linearization import Linearization
from .noise import estimate_camera_noise
from .observation import Observation
from .pixel_sample import PixelSample

SIGNIFICANCE_LEVEL = 1e-5
"""The probability that a parameter group is retained although it has its nominal values."""
MIN_RELATIVE_ERROR = 1e-3
"""Of a pixel's intensity. Without this floor the central peak would dominate the fit."""
LOCAL_SIGMA_PX = 2
LOCAL_VARIANCE_TOLERANCE = 2
"""A local residual variance up to this multiple of the noise variance is attributed to noise."""
NEIGHBOR_INTENSITY_WEIGHT = 1 / 4
"""The variance of the model error grows with the surrounding intensity, at this weight relative to the pixel's."""
NOISE_SAMPLE_SIZE = 2**15
MIN_NOISE_ROW_COUNT = 32
"""The weights use the noise of a band of rows through the pattern's centre, of at least this size."""
HUBER_THRESHOLD_SIGMAS = 5
MAX_HUBER_ITERATIONS = 8
HUBER_TOLERANCE_SIGMAS = 0.1
"""The reweighting ends when no fitted value changes by more than this."""
NEGLIGIBLE_STEP_CHI_SQUARE = 1.0
"""A smaller step is within the standard errors of the parameters."""


class FitResult(NamedTuple):
    model: BenchModel
    step_chi_square: float
    """The decrease of χ² per parameter that the step predicts."""


def run_gauss_newton_step(
    model: BenchModel,
    observations: list[Observation],
    on_step: Callable[[], None],
    *,
    required: list[str],
    optional: dict[str, np.ndarray] | None = None,
    cutoff_frequency: float = NYQUIST_FREQUENCY,
    variance_inflation: float = 1,
) -> FitResult:
    """Update the named parameter groups from the pixels below ``cutoff_frequency``, in cycles per target pixel.

    ``optional`` maps groups to nominal values, to which they are reset unless the deviation is significant.
    ``variance_inflation`` is the number of pixels over which residuals are correlated if the target is an estimate.
    ``on_step`` is called after the derivatives of each group.
    """
    optional = optional or {}
    names = [*required, *optional]
    column_groups = np.repeat(names, [len(model.parameters[name]) for name in names])
    residuals, jacobian = _compute_linearization(model, observations, names, cutoff_frequency, on_step)
    scales = np.linalg.norm(jacobian, axis=1) + 1e-30
    jacobian /= scales[:, None]
    scaled_step, information = _solve_huber_regression(jacobian, residuals, variance_inflation)

    values = np.concatenate([model.parameters[name] for name in names])
    nominal_values = np.concatenate([optional.get(name, model.parameters[name]) for name in names])
    scaled_estimate, retained = _eliminate_insignificant_groups(
        values * scales + scaled_step, information, column_groups, nominal_values * scales, list(optional)
    )

    bounds = np.array(
        [get_parameter_group(name).get_step_bounds(value) for name, value in zip(column_groups, values, strict=True)]
    )
    is_free = np.isin(column_groups, [*required, *retained])
    optimum = np.where(is_free, scaled_estimate / scales, nominal_values)
    updated = project_onto_bounds(optimum, information * np.outer(scales, scales), bounds[:, 0], bounds[:, 1], is_free)
    scaled_step = (updated - values) * scales
    updated_model = model.replace_parameters(**{name: updated[column_groups == name] for name in names})
    return FitResult(updated_model, float(scaled_step @ information @ scaled_step) / len(values))


def project_onto_bounds(
    optimum: np.ndarray, information: np.ndarray, lower: np.ndarray, upper: np.ndarray, is_free: np.ndarray
) -> np.ndarray:
    """Minimize (x − optimum)ᵀ information (x − optimum) over the free parameters, within the bounds.

    The other parameters are clipped. Unlike a rescaled step, this solution is not stalled by a parameter that the data
    barely determine, whose unconstrained optimum is arbitrarily far away.
    """
    solution = optimum.clip(lower, upper)
    if np.array_equal(solution, optimum):
        return solution
    scales = np.sqrt(information.diagonal())
    factor = np.linalg.cholesky(information / np.outer(scales, scales)).T
    target = factor @ (scales * (optimum - np.where(is_free, 0, solution)))
    bounds = (scales * lower)[is_free], (scales * upper)[is_free]
    solution[is_free] = optimize.lsq_linear(factor[:, is_free], target, bounds, method="bvls").x / scales[is_free]
    return solution


def _compute_linearization(
    model: BenchModel,
    observations: list[Observation],
    names: list[str],
    cutoff_frequency: float,
    on_step: Callable[[], None],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the whitened residuals of the sampled pixels, and their (parameters, pixels) derivatives."""
    center = model.parameters["center"]
    sample = PixelSample.from_band(model.frame_shape, center, cutoff_frequency * model.parameters["period"])
    predicted_frames = model.predict_frames(observations)
    pairs = list(zip(observations, predicted_frames, strict=True))
    sample_local_mean = sample.make_blur_sampler(Blur(coherence=LOCAL_SIGMA_PX), torch.float32)
    sigma = np.array([_estimate_residual_sigma(*pair, model, sample, sample_local_mean) for pair in pairs])
    residuals = np.array([sample.gather_values(observation.frame - predicted) for observation, predicted in pairs])
    is_valid = np.isfinite(residuals)
    weights = 1 / sigma[is_valid]

    linearization = Linearization(model, observations, sample)
    derivatives = []
    for name in names:
        derivatives += [derivative[is_valid] * weights for derivative in linearization.compute_derivatives(name)]
        on_step()
    return residuals[is_valid] * weights, np.array(derivatives)


def _solve_huber_regression(
    jacobian: np.ndarray, residuals: np.ndarray, variance_inflation: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the step that best explains ``residuals``, by iteratively reweighted least squares, and its information.

    ``jacobian`` has shape (parameters, pixels). Only the few outliers change the normal equations between iterations.
    """
    normal_matrix = jacobian @ jacobian.T + 1e-9 * np.eye(len(jacobian))
    step = np.zeros(len(jacobian))
    remainder = residuals
    for _ in range(MAX_HUBER_ITERATIONS):
        is_outlier = abs(remainder) > HUBER_THRESHOLD_SIGMAS
        outlier_jacobian = jacobian[:, is_outlier]
        weight_deficits = 1 - HUBER_THRESHOLD_SIGMAS / abs(remainder[is_outlier])
        update = np.linalg.solve(
            normal_matrix - (outlier_jacobian * weight_deficits) @ outlier_jacobian.T,
            jacobian @ remainder.clip(-HUBER_THRESHOLD_SIGMAS, HUBER_THRESHOLD_SIGMAS),
        )
        change = update @ jacobian
        step += update
        remainder = remainder - change
        if abs(change).max() < HUBER_TOLERANCE_SIGMAS:
            break
    outlier_jacobian = jacobian[:, abs(remainder) > HUBER_THRESHOLD_SIGMAS]
    residual_variance = np.mean(np.minimum(remainder**2, HUBER_THRESHOLD_SIGMAS**2)) + 1e-12
    return step, (normal_matrix - outlier_jacobian @ outlier_jacobian.T) / (variance_inflation * residual_variance)


def _eliminate_insignificant_groups(
    estimate: np.ndarray,
    information: np.ndarray,
    column_groups: np.ndarray,
    nominal_values: np.ndarray,
    optional: list[str],
) -> tuple[np.ndarray, list[str]]:
    """Run backward elimination by Wald's test, and return the conditional estimate and the retained groups."""
    covariance = np.linalg.inv(information)
    retained = list(optional)
    membership = np.array(optional, str)[:, None] == column_groups
    is_nonnegative = np.array([get_parameter_group(name).minimum == 0 for name in column_groups])
    while retained:
        deviation = estimate - nominal_values
        is_tested = membership.any(0)
        group_covariances = (covariance * (membership.T @ membership))[is_tested][:, is_tested]
        contributions = deviation[is_tested] * np.linalg.solve(group_covariances, deviation[is_tested])
        significance = membership[:, is_tested] @ contributions / chdtri(membership.sum(1), SIGNIFICANCE_LEVEL)
        significance[membership @ (is_nonnegative & (estimate < 0))] = -1
        index = int(significance.argmin())
        if significance[index] > 1:
            break
        is_member = membership[index]
        regression_matrix = covariance[:, is_member] @ np.linalg.inv(covariance[is_member][:, is_member])
        estimate = estimate - regression_matrix @ deviation[is_member]
        covariance = covariance - regression_matrix @ covariance[is_member]
        membership = np.delete(membership, index, 0)
        del retained[index]
    return estimate, retained


def _estimate_residual_sigma(
    observation: Observation,
    predicted: np.ndarray,
    model: BenchModel,
    sample: PixelSample,
    sample_local_mean: Callable[[Tensor], np.ndarray],
) -> np.ndarray:
    """Return each sampled pixel's expected RMS residual: the camera noise or, if larger, the local model error."""
    observed = observation.frame - model.offset
    predicted = predicted - model.offset
    exposure_fraction = np.broadcast_to(observation.exposure_fraction, predicted.shape)
    half_height = max(NOISE_SAMPLE_SIZE // predicted.shape[1], MIN_NOISE_ROW_COUNT) // 2
    center_row = round(model.parameters["center"][0])
    band = slice(max(center_row - half_height, 0), center_row + half_height)
    fully_exposed = np.where(exposure_fraction[band] == 1, observed[band], np.nan)
    noise = estimate_camera_noise(fully_exposed, predicted[band]).camera_noise
    signal = predicted.astype(np.float32).clip(0)
    # An error in the wave changes the intensity most at bright pixels, but also at dark ones.
    profile = signal + ndimage.gaussian_filter(signal, LOCAL_SIGMA_PX) * NEIGHBOR_INTENSITY_WEIGHT + 1e-12
    is_valid = np.isfinite(observed)
    relative_squares = np.where(is_valid, np.square(observed - predicted, dtype=np.float32) / profile, 0)
    local_sum, local_weight = sample_local_mean(torch.from_numpy(np.stack([relative_squares, is_valid])))
    signal, exposure_fraction, profile = map(sample.gather_values, (signal, exposure_fraction, profile))
    local_variance = profile * local_sum / (local_weight + 1e-6)
    noise_variance = noise.compute_variance(signal) / exposure_fraction + (MIN_RELATIVE_ERROR * signal) ** 2
    return np.sqrt(np.maximum(noise_variance, local_variance / LOCAL_VARIANCE_TOLERANCE))
