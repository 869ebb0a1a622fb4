"""Robust fits of polynomial surfaces to the background of an image.

A surface is a 3 × 3 matrix whose element (i, j) multiplies yⁱ xʲ, where y and x run from −1 to 1 across the frame.
"""

import numpy as np
from numpy.polynomial.polynomial import polyvander
from scipy.special import ndtri

FIT_SIDE_PX = 40
"""A surface is fitted to a subsampled image of at least this size."""
SCALE_QUANTILE = 0.3
"""The noise is estimated from this quantile of the absolute residuals, so the other 70 % may be outliers."""
LOSS_SCALE_SIGMAS = 3
REWEIGHTING_COUNT = 12
BORDER_FRACTION = 0.2
"""The fit starts from this outermost fraction of the valid pixels, since a specimen is usually centred."""
MIN_CURVATURE_IMPROVEMENT = 1.5
"""A quadratic must fit the border with this many times smaller residuals than a plane does."""
MIN_RELATIVE_LEVEL = 0.1
"""A positive surface is at least this fraction of its mean."""


def evaluate_surface(surface: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return the values on the grid of the coordinate vectors ``y`` and ``x``, in single precision."""
    return (polyvander(y, 2) @ surface).astype(np.float32) @ polyvander(x, 2).T.astype(np.float32)


def make_frame_coordinates(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    return np.linspace(-1, 1, shape[0]), np.linspace(-1, 1, shape[1])


def fit_background_surface(
    image: np.ndarray, y: np.ndarray, x: np.ndarray, degree: int, is_valid: np.ndarray | None = None
) -> np.ndarray:
    """Fit the background that reaches the border of the valid pixels. The foreground may cover most of the rest.

    A smooth foreground fits a quadratic as well as the background does, so a majority vote cannot separate the two.
    """
    if is_valid is None or not is_valid.any():
        is_valid = np.ones(image.shape, bool)
    stride = max(1, int(np.count_nonzero(is_valid) ** 0.5) // FIT_SIDE_PX)
    rows, columns = (indices * stride for indices in np.nonzero(is_valid[::stride, ::stride]))
    terms = _list_terms(degree)
    design_matrix = np.stack([(y**i)[rows] * (x**j)[columns] for i, j in terms], 1)
    values = image[rows, columns]
    # The corners are the most likely to be empty, but only the whole border determines a curvature.
    radius = (np.maximum if degree == 2 else np.hypot)(abs(y[rows]), abs(x[columns]))
    is_border = radius >= np.quantile(radius, 1 - BORDER_FRACTION)
    coefficients, scale = _solve_robust_regression(design_matrix[is_border], values[is_border])
    if degree == 2:  # a foreground that reaches the border resembles curvature, so a plane has precedence
        is_linear = np.sum(terms, 1) < 2
        plane, plane_scale = _solve_robust_regression(design_matrix[np.ix_(is_border, is_linear)], values[is_border])
        if plane_scale < MIN_CURVATURE_IMPROVEMENT * scale:
            terms, design_matrix, coefficients, scale = _list_terms(1), design_matrix[:, is_linear], plane, plane_scale
    coefficients, _ = _solve_robust_regression(design_matrix, values, coefficients, scale)
    return _to_surface(coefficients, terms)


def fit_phase_gradient_surface(field: np.ndarray, y: np.ndarray, x: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    """Fit a quadratic phase, without its offset, to the wrapped gradients of ``field``. This needs no unwrapping."""
    stride = max(1, int(np.count_nonzero(is_valid) ** 0.5) // FIT_SIDE_PX)
    rows, columns = (indices * stride for indices in np.nonzero(is_valid[:-1:stride, :-1:stride]))
    terms = _list_terms(2)[1:]
    design_matrices, differences = [], []
    for next_rows, next_columns in (rows + 1, columns), (rows, columns + 1):
        steps = [y[next_rows] ** i * x[next_columns] ** j - y[rows] ** i * x[columns] ** j for i, j in terms]
        design_matrices.append(np.stack(steps, 1))
        differences.append(np.angle(field[next_rows, next_columns] * field[rows, columns].conj()))
    return _to_surface(_solve_robust_regression(np.vstack(design_matrices), np.hstack(differences))[0], terms)


def fit_positive_surface(image: np.ndarray, y: np.ndarray, x: np.ndarray, output_shape: tuple[int, ...]) -> np.ndarray:
    """Return a quadratic background of an amplitude or intensity on ``output_shape``, clipped to be a safe divisor."""
    stride = max(1, min(image.shape) // FIT_SIDE_PX)
    terms = _list_terms(2)
    design_matrix = np.stack([np.outer(y[::stride] ** i, x[::stride] ** j).ravel() for i, j in terms], 1)
    coefficients, _ = _solve_robust_regression(design_matrix, image[::stride, ::stride].ravel())
    values = evaluate_surface(_to_surface(coefficients, terms), *make_frame_coordinates(output_shape))
    return values.clip(MIN_RELATIVE_LEVEL * float(values.mean()), out=values)


def _list_terms(degree: int) -> list[tuple[int, int]]:
    return [(i, j) for i in range(degree + 1) for j in range(degree + 1 - i)]


def _to_surface(coefficients: np.ndarray, terms: list[tuple[int, int]]) -> np.ndarray:
    surface = np.zeros((3, 3))
    surface[tuple(zip(*terms, strict=True))] = coefficients
    return surface


def _solve_robust_regression(
    design_matrix: np.ndarray, values: np.ndarray, coefficients: np.ndarray | None = None, scale: float | None = None
) -> tuple[np.ndarray, float]:
    """Minimize the Geman–McClure loss by reweighted least squares, and also return the scale of that loss.

    Without a fixed ``scale``, it shrinks as the fit moves from the outliers to the inliers.
    """

    terms = np.ascontiguousarray(design_matrix.T)
    ridge = 1e-12 * np.eye(len(terms))  # too few pixels may not determine every term

    def solve_weighted(weights: np.ndarray) -> np.ndarray:
        weighted = terms * weights
        return np.linalg.solve(weighted @ design_matrix + ridge, weighted @ values)

    iteration_count = REWEIGHTING_COUNT // 2 if scale else REWEIGHTING_COUNT
    if coefficients is None:
        coefficients = solve_weighted(np.ones(len(values)))
    rank = int(SCALE_QUANTILE * len(values))
    sigmas_per_quantile = LOSS_SCALE_SIGMAS / float(ndtri((1 + SCALE_QUANTILE) / 2))
    loss_scale = 0.0
    for _ in range(iteration_count):
        residuals = abs(coefficients @ terms - values)
        loss_scale = scale or sigmas_per_quantile * float(np.partition(residuals, rank)[rank]) + 1e-9
        coefficients = solve_weighted(1 / np.square(1 + np.square(residuals / loss_scale)))
    return coefficients, loss_scale
