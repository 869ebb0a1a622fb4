"""Global search for poses: on a grid in the coarse basis, and on polar samples for tiles with fine detail only."""

from collections.abc import Callable
from math import ceil

import numpy as np
import torch
from scipy import ndimage
from scipy.fft import next_fast_len
from torch import Tensor, fft
from torch.nn.functional import grid_sample

from ..metrics.fourier_ring_correlation import make_circular_window, make_ring_indices
from ..numerics.batching import iterate_batch_slices
from ..numerics.devices import to_tensor
from ..numerics.tensors import compute_intensity, from_interleaved, make_phasor, to_interleaved
from ..schema.poses import Poses
from ..synchronization.estimators import initialize_angles, refine_angles
from ..synchronization.harmonics import LowRankHarmonics
from ..synchronization.periodogram import compute_periodogram, find_peak_angles, make_harmonic_phasors
from .basis import FourierBesselBasis
from .pairwise import estimate_initial_angles
from .template import Template

MAX_SUBSET_SIZE = 600
"""The number of tiles that determine a template. The others are only matched to it, so the time grows linearly."""
MAX_ITERATION_COUNT = 30
TEMPLATE_TOLERANCE = 4e-4
"""Iteration stops when the template changes by less than this fraction of its power."""
SHIFT_STEP_FACTOR = 0.85
"""The shift spacing in tile sides, times the band limit. An error of half a step costs the finest wave a third."""
POLAR_SAMPLE_COUNT = 48
"""The number of tiles from which the polar search estimates the power spectrum and the template."""
POLAR_MIN_CYCLES = 10
"""The polar search ignores lower frequencies, in which the grid search has found no structure."""


class PoseGrid:
    """Exhaustive matching over a grid of shifts, handedness and angles.

    Features are the coefficients of each tile at each shift, with shape (n, shifts, coefficients). Scores are
    log-likelihoods with shape (n, shifts, handedness, angles).
    """

    def __init__(self, basis: FourierBesselBasis, max_shift: float, allows_mirror: bool) -> None:
        self.basis = basis
        self.allows_mirror = allows_mirror
        step_count = ceil(max_shift / (SHIFT_STEP_FACTOR * basis.side / basis.band_limit))
        axis_shifts = torch.linspace(-max_shift, max_shift, 2 * step_count + 1, device=basis.device)
        self.shift_spacing = max_shift / max(step_count, 1)
        self.shifts = torch.cartesian_prod(axis_shifts, axis_shifts)
        angle_count = 3 * basis.max_order
        self.angles = torch.arange(angle_count, device=basis.device) * (2 * torch.pi / angle_count)
        phases = torch.arange(basis.max_order + 1, device=basis.device)[:, None] * self.angles
        self._fourier_matrix = torch.stack([phases.cos(), -phases.sin()], 1).flatten(0, 1)

    def compute_features(self, spectra: Tensor) -> Tensor:
        batches = spectra.split(max(1, 2**10 // len(self.shifts)))
        return torch.cat([self.basis.compute_coefficients(batch[:, None], self.shifts) for batch in batches])

    def select_unshifted(self, features: Tensor) -> Tensor:
        return features[:, len(self.shifts) // 2]

    def compute_overlaps(self, features: Tensor, filters: Tensor) -> Tensor:
        """Return (n, shifts, handedness, orders) inner products, with one filter per tile or one for all."""
        overlaps = [
            self.basis.sum_by_order(features * variant.conj().resolve_conj()[..., None, :])
            for variant in self._list_mirror_variants(filters)
        ]
        return torch.stack(overlaps, 2)

    def evaluate_angles(self, overlaps: Tensor) -> Tensor:
        """Sum the Fourier series (..., orders) at each angle of the grid."""
        return to_interleaved(overlaps) @ self._fourier_matrix

    def compute_max_overlaps(self, features: Tensor, filters: Tensor) -> Tensor:
        """Return the (n, filters) maxima over all poses."""
        return self.evaluate_angles(self._compute_pairwise_overlaps(features, filters)).flatten(3).amax((1, 3))

    def align_to_filters(self, features: Tensor, filters: Tensor) -> Tensor:
        """Return (n, filters, coefficients): each tile at its best pose for each filter."""
        results = []
        filter_indices = torch.arange(len(filters))
        for batch in features.split(max(1, 2**13 // len(filters) // len(self.shifts))):
            overlaps = self._compute_pairwise_overlaps(batch, filters)
            tile_indices = torch.arange(len(batch))[:, None]
            shift_indices = self.evaluate_angles(overlaps).flatten(3).amax(3).argmax(1)
            best_overlaps = overlaps[tile_indices, shift_indices, filter_indices]
            orientation_indices = self.evaluate_angles(best_overlaps).flatten(2).argmax(2)
            angles = self.angles[orientation_indices % len(self.angles), None]
            aligned = batch[tile_indices, shift_indices] * make_phasor(angles * self.basis.orders)
            is_mirrored = orientation_indices[..., None] >= len(self.angles)
            results.append(torch.where(is_mirrored, self.basis.mirror_image(aligned), aligned))
        return torch.cat(results)

    def compute_scores(
        self, features: Tensor, templates: Tensor, noise_variance: Tensor, shift_variance: float
    ) -> Tensor:
        overlaps = self.compute_overlaps(features, templates * self.basis.multiplicities / noise_variance)
        overlaps[..., 0] += self.compute_shift_log_prior(shift_variance)[:, None]
        return self.evaluate_angles(overlaps)

    def compute_shift_log_prior(self, shift_variance: float) -> Tensor:
        """Return the log-probability of each shift under a Gaussian with this variance along each axis."""
        squared_shifts = self.shifts.square().sum(1)
        return torch.log_softmax(-squared_shifts / (2 * shift_variance + self.shift_spacing**2 / 4 + 1e-9), 0)

    def select_best_poses(self, scores: Tensor) -> Poses:
        shift_indices, mirror_indices, angle_indices = torch.unravel_index(
            scores.flatten(1).argmax(1), scores.shape[1:]
        )
        poses = Poses.make_identity(len(scores))
        poses.angles[:] = self.angles[angle_indices].cpu()
        poses.shifts[:] = self.shifts[shift_indices].cpu()
        poses.mirrored[:] = mirror_indices.cpu() == 1
        return poses

    def match_template(self, features: Tensor, template: Template, shift_variance: float) -> Poses:
        """Return the most probable poses of tiles that are not part of ``template``."""
        scores = self.compute_scores(features, template.mean, template.noise_variance, shift_variance)
        return self.select_best_poses(scores)

    def compute_expected_coefficients(self, features: Tensor, pose_posterior: Tensor) -> Tensor:
        """Return (n, coefficients): the posterior mean of each aligned tile."""
        moments = from_interleaved(pose_posterior @ self._fourier_matrix.T).conj().resolve_conj()
        aligned = [(features * variant[..., self.basis.orders]).sum(1) for variant in moments.unbind(2)]
        return aligned[0] + self.basis.mirror_image(aligned[1]) if self.allows_mirror else aligned[0]

    def _compute_pairwise_overlaps(self, features: Tensor, filters: Tensor) -> Tensor:
        """Return (n, shifts, filters, handedness, orders) inner products."""
        variants = torch.stack(self._list_mirror_variants(filters), 1)
        feature_blocks = features.flatten(0, 1).split(self.basis.counts_per_order, 1)
        filter_blocks = variants.flatten(0, 1).conj().resolve_conj().split(self.basis.counts_per_order, 1)
        overlaps = torch.stack([left @ right.T for left, right in zip(feature_blocks, filter_blocks, strict=True)], -1)
        return overlaps.view(*features.shape[:2], *variants.shape[:2], -1)

    def _list_mirror_variants(self, filters: Tensor) -> list[Tensor]:
        return [filters, self.basis.mirror_image(filters)] if self.allows_mirror else [filters]


class ExpectationMaximizationAligner:
    """Joint estimation of a template and poses, initialized by synchronization or from ``initial_template``."""

    def __init__(
        self, grid: PoseGrid, features: Tensor, symmetry: int, initial_template: Tensor | None, k_max: int | None
    ) -> None:
        self.grid = grid
        self.features = features
        self.symmetry = symmetry
        self.poses = Poses.make_identity(len(features))
        basis = grid.basis
        if initial_template is None:
            unshifted = grid.select_unshifted(features)
            angles = estimate_initial_angles(basis, unshifted, symmetry, k_max).to(unshifted.device)
            self.poses.angles[:] = angles.cpu()
            aligned = unshifted * make_phasor(angles[:, None] * basis.orders)
        else:
            aligned = grid.align_to_filters(features, initial_template[None] * basis.multiplicities)[:, 0]
        self.template = Template(basis, aligned, symmetry=symmetry)
        self.shift_variance = float(grid.shifts.square().mean())

    def run_iterations(self, on_iteration: Callable[[Poses], None]) -> None:
        """Match each tile softly to the mean of the others until the template converges."""
        if len(self.features) == 1:
            return
        feature_power = compute_intensity(self.features)
        for _ in range(MAX_ITERATION_COUNT):
            previous = self.template
            self._run_iteration(feature_power)
            on_iteration(self.poses)
            change = self._compute_angular_power(self.template.mean - previous.mean, previous.noise_variance)
            if change <= TEMPLATE_TOLERANCE * self._compute_angular_power(previous.mean, previous.noise_variance):
                return

    def _run_iteration(self, feature_power: Tensor) -> None:
        grid = self.grid
        templates = self.template.compute_leave_one_out_mean()
        scores = grid.compute_scores(self.features, templates, self.template.noise_variance, self.shift_variance)
        scores = scores.flatten(1)
        # Far from the peak, exp underflows to denormal numbers, on which a CPU is very slow.
        pose_posterior = (scores - scores.amax(1, keepdim=True)).clamp_(min=-30).softmax(1)
        pose_posterior = pose_posterior.view(len(scores), len(grid.shifts), -1, len(grid.angles))
        shift_posterior = pose_posterior.sum((2, 3))
        self.shift_variance = float((shift_posterior @ grid.shifts.square()).mean())
        aligned = grid.compute_expected_coefficients(self.features, pose_posterior)
        expected_power = (shift_posterior[:, None] @ feature_power)[:, 0]
        self.template = Template(grid.basis, aligned, expected_power, symmetry=self.symmetry)
        self.poses = grid.select_best_poses(pose_posterior)

    def _compute_angular_power(self, coefficients: Tensor, noise_variance: Tensor) -> Tensor:
        return (coefficients.abs().square() * self.grid.basis.orders / noise_variance).sum()


class PolarSearch:
    """Rotational matching by circular harmonics, for well-centered tiles that have no low-frequency structure."""

    def __init__(self, tiles: np.ndarray) -> None:
        self.tiles = tiles
        height, width = shape = tiles.shape[1:]
        self.window = to_tensor(make_circular_window(shape))
        self.whitening_filter = self._make_whitening_filter(shape)
        self.radii = torch.arange(1, min(shape) // 2)
        angle_count = next_fast_len(int(np.pi * min(shape)), real=True)
        angles = torch.arange(angle_count) * (2 * torch.pi / angle_count)
        directions = torch.stack([angles.cos() / (width - 1), -angles.sin() / (height - 1)], -1)
        self.sampling_grid = 2 * self.radii[:, None, None] * directions

    def estimate_template(self, selection: slice) -> Tensor:
        harmonics = self._compute_harmonics(self.tiles[selection][:POLAR_SAMPLE_COUNT])
        matrices = LowRankHarmonics(harmonics.conj().permute(2, 0, 1).contiguous().resolve_conj())
        angles = refine_angles(matrices, initialize_angles(matrices))
        return (harmonics * make_harmonic_phasors(angles, harmonics.shape[2]).T[:, None]).mean(0)

    def match_template(self, template: Tensor, selection: slice) -> tuple[Poses, np.ndarray]:
        """Return the poses, and the height of each correlation peak in standard deviations over the angles."""
        tiles = self.tiles[selection]
        batches = iterate_batch_slices(len(tiles), tiles[0].size, 2**20)
        overlaps = torch.cat([(self._compute_harmonics(tiles[batch]).conj() * template).sum(1) for batch in batches])
        correlations = compute_periodogram(overlaps)
        poses = Poses.make_identity(len(tiles))
        poses.angles[:] = find_peak_angles(overlaps)
        return poses, (correlations.amax(1) / (correlations.std(1) + 1e-30)).numpy()

    def _make_whitening_filter(self, shape: tuple[int, ...]) -> Tensor:
        ring_indices = make_ring_indices(shape)
        power = self._compute_spectra(self.tiles[:POLAR_SAMPLE_COUNT]).abs().square().mean(0).numpy()
        ring_power = ndimage.uniform_filter1d(ndimage.mean(power, ring_indices, np.arange(min(shape) // 2)), 5) + 1e-20
        noise_power = ring_power[POLAR_MIN_CYCLES:].min(initial=np.inf)
        weights = np.sqrt((1 - noise_power / ring_power).clip(0) / ring_power)
        weights[:POLAR_MIN_CYCLES] = 0
        return to_tensor(np.pad(weights, (0, ring_indices.max()))[ring_indices])

    def _compute_spectra(self, tiles: np.ndarray) -> Tensor:
        values = to_tensor(tiles)
        return fft.fft2((values - values.mean((1, 2), keepdim=True)) * self.window, norm="ortho")

    def _compute_harmonics(self, tiles: np.ndarray) -> Tensor:
        """Return (n, radii, orders), starting at order 1."""
        whitened = fft.ifft2(self._compute_spectra(tiles) * self.whitening_filter, norm="ortho").real
        polar = grid_sample(whitened[None], self.sampling_grid[None], "bicubic", align_corners=True)[0]
        return fft.rfft(polar * self.radii[:, None].sqrt(), norm="ortho")[..., 1:-1]
