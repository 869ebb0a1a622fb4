"""Gauss–Newton refinement of poses to subpixel and subdegree accuracy, and outlier rejection.

A step has the components (dy, dx, angle, log scale), in the frame of the average.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, fft

from ..metrics.fourier_ring_correlation import make_circular_window, make_ring_indices
from ..numerics.batching import iterate_batch_slices
from ..numerics.devices import to_tensor
from ..numerics.statistics import estimate_mad_sigma
from ..numerics.tensors import compute_intensity
from ..runtime.progress import Progress, ProgressCallback
from ..schema.poses import Poses
from .basis import FourierBesselBasis
from .rendering import iterate_resampled_batches
from .template import MIN_NOISE_FRACTION, NOISE_INFLATION, Template

SHIFT_AXES = slice(0, 2)
ANGLE_AXIS = 2
SCALE_AXIS = 3

MAX_BASIS_STEP_COUNT = 8
MAX_PIXEL_STEP_COUNT = 5
STEP_TOLERANCE = 0.25
"""The squared step divided by the variance of the estimate. Smaller steps only fit the noise of the other tiles."""
MAX_SHIFT_STEP_FRACTION = 1 / 64
"""Relative to the tile's side. This and the next two limits bound the range in which the linearization holds."""
MAX_ANGLE_STEP_RAD = 0.05
MAX_LOG_SCALE_STEP = 0.06
MAX_PIXEL_STEP_PX = 0.7
"""The displacement at the tile's edge in one step on the pixels: a third of the Nyquist period."""
NOISE_SAMPLE_COUNT = 48
"""The number of tiles from which the noise spectrum is estimated."""
MIN_SHIFT_VARIANCE = 0.01
MIN_LOG_SCALE_SIGMA = 0.03
MIN_SCALE_VARIANCE_RATIO = 2.5
"""Scales are fitted only if their variance exceeds that due to noise by this factor."""
MAX_SCALE = 1.4
OUTLIER_SIGMAS = 3.5
"""An outlier scores this far below the inliers' median, as 1 in 4,000 inliers does."""
MIN_OUTLIER_DEFICIT_FRACTION = 0.15
"""An outlier also scores at least this fraction below that median."""
MIN_SPARSE_OUTLIER_DEFICIT_FRACTION = 0.3
"""Sparse counts lack some labels by chance, which lowers the score of an inlier more."""


def refine_poses_in_basis(
    basis: FourierBesselBasis,
    spectra: Tensor,
    poses: Poses,
    symmetry: int,
    max_shift: float,
    is_sparse: bool,
    on_progress: ProgressCallback,
) -> Poses:
    """Refine shifts, angles and scales against the mean of the other kept tiles, and update scores and outliers."""
    batches = list(iterate_batch_slices(len(poses), spectra.shape[1], 2**19))
    max_shift_step = MAX_SHIFT_STEP_FRACTION * basis.side
    step_limits = np.array([max_shift_step, max_shift_step, MAX_ANGLE_STEP_RAD, MAX_LOG_SCALE_STEP])
    min_deficit_fraction = MIN_SPARSE_OUTLIER_DEFICIT_FRACTION if is_sparse else MIN_OUTLIER_DEFICIT_FRACTION
    for step_index in range(MAX_BASIS_STEP_COUNT if len(poses) > 1 else 0):
        aligned = torch.cat([basis.compute_aligned_coefficients(spectra[batch], poses[batch]) for batch in batches])
        template = Template(basis, aligned, weights=to_tensor(poses.kept, basis.device), symmetry=symmetry)
        if symmetry == 1:
            template.denoise_mean()
        jacobian, filters = template.compute_pose_filters(is_sparse and symmetry == 1)
        gradients, scores = _compute_gradients_and_scores(template, filters, batches)
        hessian = (filters @ jacobian.mH).real.cpu().double().numpy() + 1e-6 * np.eye(4)
        steps = _solve_regularized_steps(poses, gradients, hessian, max_shift)
        # The other tiles move too. Without this damping, two tiles would exchange their poses.
        steps *= max(1 - 1 / float(template.count), 0.5)
        steps = steps.clip(-step_limits, step_limits)
        precisions = (compute_intensity(jacobian) @ (basis.multiplicities / template.noise_variance)).cpu().numpy()
        has_converged = _has_converged(steps[poses.kept], precisions)
        poses = _apply_steps(poses, steps, max_shift)
        poses = replace(poses, scores=scores, kept=_find_inliers(scores, min_deficit_fraction))
        if max_shift > 0 and symmetry == 1:  # a symmetric particle determines its own center
            poses = poses.recenter_frame()
        on_progress(Progress("Refining", step_index + 1, MAX_BASIS_STEP_COUNT))
        if has_converged and step_index > 0:
            break
    return poses


def refine_poses_on_pixels(
    tiles: np.ndarray, poses: Poses, max_shift: float, device: torch.device, on_progress: ProgressCallback
) -> Poses:
    """Refine shifts and angles on all pixels, without priors, to use the frequencies beyond the basis's band limit."""
    shape = tiles.shape[1:]
    free_axes = _list_rigid_axes(max_shift)
    window = to_tensor(make_circular_window(shape), device)
    ring_indices = torch.from_numpy(make_ring_indices(shape)).to(device)
    step_limits = MAX_PIXEL_STEP_PX * np.array([1, 1, 2 / min(shape), 0])
    for step_index in range(MAX_PIXEL_STEP_COUNT):
        aligned = torch.cat([batch.values for batch in iterate_resampled_batches(tiles, poses, device)])
        aligned = (aligned - aligned.median()).mul_(window)
        kept_tiles = aligned[torch.from_numpy(poses.kept)]
        mean = kept_tiles.mean(0)
        spectrum, noise_power = _estimate_wiener_spectrum(kept_tiles, mean, ring_indices)
        jacobian = _compute_pixel_jacobian(spectrum)[free_axes]
        filters = fft.ifft2(fft.fft2(jacobian) / noise_power).real.flatten(1)
        hessian = (filters @ jacobian.flatten(1).T).cpu().double().numpy() + 1e-9 * np.eye(len(free_axes))
        gradients = (filters @ (aligned - mean).flatten(1).T).cpu().numpy()
        steps = np.zeros((len(tiles), 4))
        steps[:, free_axes] = np.linalg.solve(hessian, gradients).T
        poses = _apply_steps(poses, steps.clip(-step_limits, step_limits), max_shift)
        on_progress(Progress("Refining", step_index + 1, MAX_PIXEL_STEP_COUNT))
        if _has_converged(steps[:, free_axes], np.diag(hessian)):
            break
    return poses


def _list_rigid_axes(max_shift: float) -> list[int]:
    return [0, 1, ANGLE_AXIS] if max_shift > 0 else [ANGLE_AXIS]


def _has_converged(steps: np.ndarray, precisions: np.ndarray) -> bool:
    return bool(np.median(steps**2 * precisions, axis=0).max() < STEP_TOLERANCE)


def _apply_steps(poses: Poses, steps: np.ndarray, max_shift: float) -> Poses:
    shifts = poses.shifts + np.einsum("nij,nj->ni", poses.matrices, steps[:, SHIFT_AXES])
    sizes = poses.sizes * np.exp(steps[:, SCALE_AXIS])
    return replace(
        poses,
        angles=poses.angles + poses.handedness * steps[:, ANGLE_AXIS],
        shifts=shifts.clip(-max_shift, max_shift),
        sizes=(sizes / np.median(sizes[poses.kept])).clip(1 / MAX_SCALE, MAX_SCALE),
    )


def _compute_gradients_and_scores(
    template: Template, filters: Tensor, batches: list[slice]
) -> tuple[np.ndarray, np.ndarray]:
    """Return each tile's (n, 4) log-likelihood gradient, and its correlation with the mean of the other tiles."""
    # Without the Wiener gain, the noise of each tile would dominate the differences between the scores.
    weights = template.basis.multiplicities / template.noise_variance * template.wiener_gain

    def compute_inner_products(left: Tensor, right: Tensor) -> np.ndarray:
        return ((left * right.conj()).real @ weights).cpu().numpy()

    def apply_filters(coefficients: Tensor) -> np.ndarray:
        return (coefficients @ filters.mH).real.cpu().double().numpy()

    gradients = []
    scores = []
    for batch in batches:
        tiles = template.aligned[batch]
        means = template.compute_leave_one_out_mean(batch)
        overlaps = compute_inner_products(tiles, means)
        mean_power = compute_inner_products(means, means)
        amplitudes = (overlaps / (mean_power + 1e-20))[:, None]
        # A difference in amplitude is no pose error, and a brighter tile has a larger gradient for the same error.
        gradients.append((apply_filters(tiles) - amplitudes * apply_filters(means)) / amplitudes.clip(1))
        scores.append(overlaps / np.sqrt(compute_inner_products(tiles, tiles) * mean_power + 1e-30))
    return np.concatenate(gradients), np.concatenate(scores)


def _solve_regularized_steps(poses: Poses, gradients: np.ndarray, hessian: np.ndarray, max_shift: float) -> np.ndarray:
    """Return the MAP steps under empirical Gaussian priors, which are added to ``gradients`` and ``hessian``."""
    free_axes = _list_rigid_axes(max_shift)
    shift_variance = np.mean(poses.shifts[poses.kept] ** 2) + MIN_SHIFT_VARIANCE
    gradients[:, SHIFT_AXES] -= np.einsum("nji,nj->ni", poses.matrices, poses.shifts) / shift_variance
    hessian[SHIFT_AXES, SHIFT_AXES] += np.eye(2) / shift_variance

    log_scales = np.log(poses.sizes)
    noise_variance = 1 / abs(hessian[SCALE_AXIS, SCALE_AXIS])
    estimates = (log_scales + gradients[:, SCALE_AXIS] * noise_variance)[poses.kept]
    variance = estimate_mad_sigma(estimates - np.median(estimates)) ** 2
    steps = np.zeros_like(gradients)
    steps[:, SCALE_AXIS] = -log_scales
    if variance > max(MIN_SCALE_VARIANCE_RATIO * noise_variance, MIN_LOG_SCALE_SIGMA**2):
        free_axes.append(SCALE_AXIS)
        gradients[:, SCALE_AXIS] -= log_scales / (variance - noise_variance)
        hessian[SCALE_AXIS, SCALE_AXIS] += 1 / (variance - noise_variance)
    steps[:, free_axes] = np.linalg.solve(hessian[np.ix_(free_axes, free_axes)], gradients[:, free_axes].T).T
    return steps


def _find_inliers(scores: np.ndarray, min_deficit_fraction: float) -> np.ndarray:
    """Select the highest mode of ``scores``. Its width is estimated from its upper half, which has no outliers."""
    is_inlier = scores >= np.median(scores)
    for _ in range(10):
        median = np.median(scores[is_inlier])
        sigma = estimate_mad_sigma(scores[scores >= median] - median)
        is_inlier = scores >= median - np.maximum(OUTLIER_SIGMAS * sigma, min_deficit_fraction * abs(median))
    return is_inlier


def _estimate_wiener_spectrum(tiles: Tensor, mean: Tensor, ring_indices: Tensor) -> tuple[Tensor, Tensor]:
    """Return the Wiener-filtered spectrum of the ``mean`` of ``tiles``, and the noise power of one tile."""
    flat_indices = ring_indices.ravel()

    def average_rings(values: Tensor) -> Tensor:
        return (flat_indices.bincount(values.ravel()) / flat_indices.bincount().clamp(min=1))[ring_indices]

    spectrum = fft.fft2(mean, norm="ortho")
    power = spectrum.abs().square()
    noise_power = average_rings(fft.fft2(tiles[:NOISE_SAMPLE_COUNT] - mean, norm="ortho").abs().square().mean(0))
    noise_power += MIN_NOISE_FRACTION * power.mean() + 1e-20
    signal_power = (average_rings(power) - NOISE_INFLATION * noise_power / len(tiles)).clamp(min=0)
    return spectrum * (signal_power / (signal_power + noise_power / len(tiles))), noise_power


def _compute_pixel_jacobian(spectrum: Tensor) -> Tensor:
    """Return the (3, Y, X) derivatives of an image with respect to dy, dx and the angle."""
    height, width = spectrum.shape
    device = spectrum.device
    y = torch.arange(height, device=device)[:, None] - (height - 1) / 2
    x = torch.arange(width, device=device) - (width - 1) / 2
    by_dy = -fft.ifft2(spectrum * (2j * torch.pi * fft.fftfreq(height, device=device))[:, None], norm="ortho").real
    by_dx = -fft.ifft2(spectrum * (2j * torch.pi * fft.fftfreq(width, device=device)), norm="ortho").real
    return torch.stack([by_dy, by_dx, by_dx * y - by_dy * x])
