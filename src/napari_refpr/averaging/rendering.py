"""Images and statistics of tiles at known poses. The values of each tile are interpolated only once."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import grid_sample

from ..metrics.fourier_ring_correlation import compute_frc, count_passband_rings, make_circular_window
from ..metrics.radial_profile import estimate_ring_radius_px
from ..numerics.batching import iterate_batch_slices
from ..numerics.devices import to_tensor
from ..results.average import ClassAverage
from ..schema.images import ImageStack
from ..schema.poses import Poses
from .basis import FINE_BAND_LIMIT, get_basis
from .preprocessing import IntensityNormalizer, make_border_mask
from .search import MAX_SUBSET_SIZE
from .symmetry import compute_power_by_order

FRC_MIN_POWER_FRACTION = 1e-6
"""Interpolation and denoising leave artifacts with a thousandth of the particle's amplitude in both half sets."""
PASSBAND_SAMPLE_COUNT = 48
STRAIN_BLUR_FRACTION = 1 / 40
"""Relative to the tile's side. The image is linear in a strain that displaces the particle by less than this."""
FOREGROUND_THRESHOLD_FRACTION = 0.2
"""Below this fraction of its peak, the average is background."""
MIN_RELATIVE_AMPLITUDE = 0.2
"""The strain of a tile that contains less of the average is undetermined."""


class ResampledBatch(NamedTuple):
    indices: slice
    values: Tensor
    is_covered: Tensor
    """True at the pixels that map to the inside of the tile."""


def iterate_resampled_batches(tiles: np.ndarray, poses: Poses, device: torch.device) -> Iterator[ResampledBatch]:
    """Yield the (n, Y, X) ``tiles`` in the frame of the average."""
    height, width = tiles.shape[1:]
    half_extents = (torch.tensor([width, height], device=device) - 1) / 2  # grid_sample takes (x, y)
    y = torch.arange(height, device=device) - (height - 1) / 2
    x = torch.arange(width, device=device) - (width - 1) / 2
    coordinates = torch.stack([*torch.meshgrid(y, x, indexing="ij"), torch.ones(height, width, device=device)], -1)
    affine_matrices = np.concatenate([poses.matrices, poses.shifts[..., None]], -1)
    transforms = to_tensor(affine_matrices[:, ::-1], device).mT / half_extents
    for batch in iterate_batch_slices(len(tiles), height * width, 2**18):
        grid = (coordinates.flatten(0, 1) @ transforms[batch]).view(-1, height, width, 2)
        # MPS lacks the "border" mode. Reflection differs from it only in the outermost half pixel.
        values = grid_sample(
            to_tensor(tiles[batch], device)[:, None], grid, "bicubic", "reflection", align_corners=True
        )
        is_inside = grid.abs() <= 1 + 0.5 / half_extents
        yield ResampledBatch(batch, values[:, 0], is_inside[..., 0] & is_inside[..., 1])


def render_aligned_tiles(tiles: np.ndarray, poses: Poses, device: torch.device) -> np.ndarray:
    """Return the tiles in the frame of the average, with each tile's median at the pixels that it does not cover."""
    results = []
    for _, values, is_covered in iterate_resampled_batches(tiles, poses, device):
        medians = values.flatten(1).median(1).values[:, None, None]
        results.append(values.where(is_covered, medians).cpu().numpy())
    return np.concatenate(results)


def compute_moments(tiles: np.ndarray, poses: Poses, device: torch.device) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and variance of the kept tiles. Each pixel includes only the tiles that cover it."""
    offset = float(tiles[0].mean())
    sums = np.zeros((3, *tiles.shape[1:]))
    for batch, values, is_covered in iterate_resampled_batches(tiles, poses, device):
        # The minimum weight fills the pixels that no tile covers with the reflected borders.
        terms = is_covered.float().clamp_(min=1e-6).mul_(to_tensor(poses.kept[batch], device)[:, None, None])
        values -= offset
        sums += torch.stack([terms.sum(0), terms.mul_(values).sum(0), terms.mul_(values).sum(0)]).cpu().numpy()
    mean, mean_square = sums[1:] / np.maximum(sums[0], 1e-30)
    # The overshoot of cubic interpolation must not produce negative counts.
    image = (mean + offset).clip(tiles.min(), None)
    return image.astype(np.float32), np.maximum(mean_square - mean**2, 0).astype(np.float32)


def compute_channel_moments(tiles: np.ndarray, poses: Poses, device: torch.device) -> tuple[np.ndarray, np.ndarray]:
    """Apply ``compute_moments`` to each channel of (n, C, Y, X). The axis of a single channel is removed."""
    means, variances = np.stack([compute_moments(channel, poses, device) for channel in tiles.swapaxes(0, 1)], 1)
    return _drop_single_channel_axis(means), _drop_single_channel_axis(variances)


def render_class_average(
    stack: ImageStack, poses: Poses, half_poses: Poses | None, symmetry: int, device: torch.device
) -> ClassAverage:
    """Average the kept tiles of an (n, C, Y, X) ``stack``. ``half_poses.kept`` distinguishes the two half sets."""
    members = stack.data[poses.kept]
    member_poses = poses[poses.kept]
    image, variance = compute_channel_moments(members, member_poses, device)
    rotated_images = [
        compute_channel_moments(members, member_poses.rotate_frame(2 * np.pi * step / symmetry), device)[0]
        for step in range(1, symmetry)
    ]
    angular_power = [
        _compute_angular_power(channel[:MAX_SUBSET_SIZE], member_poses[:MAX_SUBSET_SIZE], device)
        for channel in members.swapaxes(0, 1)
    ]
    return ClassAverage(
        image=image,
        symmetrized=np.mean([image, *rotated_images], axis=0) if rotated_images else image,
        variance=variance,
        unaligned=_drop_single_channel_axis(members.mean(0, dtype=float).astype(np.float32)),
        poses=poses,
        half_poses=half_poses,
        frc=_compute_half_set_frc(members, half_poses[poses.kept], device) if half_poses else None,
        symmetry=symmetry,
        angular_power=_drop_single_channel_axis(np.array(angular_power)),
        grid=stack.grid.replace(axes="CYX" if image.ndim == 3 else "YX"),
    )


def _drop_single_channel_axis(channels: np.ndarray) -> np.ndarray:
    return channels if len(channels) > 1 else channels[0]


def _compute_half_set_frc(tiles: np.ndarray, half_poses: Poses, device: torch.device) -> np.ndarray | None:
    is_first = half_poses.kept
    if is_first.all() or not is_first.any():
        return None
    first, _ = compute_channel_moments(tiles[is_first], half_poses[is_first], device)
    second, _ = compute_channel_moments(tiles[~is_first], half_poses[~is_first].with_all_kept(), device)
    pairs = zip(first.reshape(tiles.shape[1:]), second.reshape(tiles.shape[1:]), strict=True)
    curves = np.array([compute_frc(*pair, FRC_MIN_POWER_FRACTION) for pair in pairs])
    for curve, channel in zip(curves, tiles[:PASSBAND_SAMPLE_COUNT].swapaxes(0, 1), strict=True):
        curve[count_passband_rings(channel) :] = np.nan
    return _drop_single_channel_axis(curves)


def _compute_angular_power(tiles: np.ndarray, poses: Poses, device: torch.device) -> np.ndarray:
    basis = get_basis((tiles.shape[1], tiles.shape[2]), FINE_BAND_LIMIT, device)
    spectra = basis.compute_spectra(IntensityNormalizer.from_tiles(tiles).normalize_tiles(to_tensor(tiles, device)))
    power, _ = compute_power_by_order(basis, basis.compute_aligned_coefficients(spectra, poses))
    return power.mean(0)


def measure_particle_shapes(
    tiles: np.ndarray, poses: Poses, average: np.ndarray, device: torch.device
) -> tuple[np.ndarray, np.ndarray]:
    """Return each particle's radius in pixels and its ellipticity, from the strain that maps ``average`` to its tile.

    The radius is that of the peak of a ring, and otherwise the RMS radius.
    """
    blur_sigma = STRAIN_BLUR_FRACTION * min(average.shape)
    window = make_circular_window(average.shape)
    y, x = np.indices(average.shape) - (np.reshape(average.shape, (2, 1, 1)) - 1) / 2
    particle = ndimage.gaussian_filter(average - np.median(average[make_border_mask(average.shape)]), blur_sigma)
    y_gradient, x_gradient = np.gradient(particle)
    regressors = [
        particle,  # amplitude
        np.ones_like(particle),  # background
        y_gradient,
        x_gradient,
        -(y * y_gradient + x * x_gradient),  # dilation
        y * y_gradient - x * x_gradient,  # stretch along the axes
        -(x * y_gradient + y * x_gradient),  # stretch along the diagonals
    ]
    design_matrix = (np.array(regressors) * window).reshape(len(regressors), -1)
    pseudoinverse = np.linalg.pinv(design_matrix).T.reshape(-1, *average.shape)
    filters = ndimage.gaussian_filter(pseudoinverse * window, blur_sigma, axes=(1, 2)).reshape(len(regressors), -1)
    batches = iterate_resampled_batches(tiles, poses, device)
    fits = np.concatenate([batch.values.flatten(1).cpu().numpy() @ filters.T for batch in batches])
    dilations, axial_strains, diagonal_strains = (fits[:, -3:] / fits[:, :1].clip(MIN_RELATIVE_AMPLITUDE)).T

    weights = (abs(particle) - FOREGROUND_THRESHOLD_FRACTION * abs(particle).max()).clip(0) * window + 1e-20
    positions = x - np.average(x, weights=weights) + 1j * (y - np.average(y, weights=weights))
    mean_square_radius = np.average(abs(positions) ** 2, weights=weights)
    quadrupole = np.average(positions**2, weights=weights) / mean_square_radius
    mean_strain = np.arctanh(min(abs(quadrupole), 1 - 1e-6)) / 2 * np.exp(1j * np.angle(quadrupole))
    mean_radius = estimate_ring_radius_px(average) or np.sqrt(mean_square_radius)
    radii = mean_radius * poses.sizes * np.exp(dilations.clip(-1, 1))
    return radii, 1 - np.exp(-2 * abs(mean_strain + axial_strains + 1j * diagonal_strains))
