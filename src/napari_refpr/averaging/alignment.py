"""Alignment of one class: its poses, its symmetry, and whether the data support any alignment."""

from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ..numerics.batching import iterate_batch_slices
from ..numerics.devices import to_tensor
from ..runtime.errors import InputError
from ..runtime.progress import Progress, ProgressCallback, ignore_progress, replace_progress
from ..schema.averaging import AlignmentMode, AverageSettings
from ..schema.poses import Poses
from .basis import COARSE_BAND_LIMIT, FINE_BAND_LIMIT, FourierBesselBasis, get_basis
from .preprocessing import IntensityNormalizer
from .refinement import refine_poses_in_basis, refine_poses_on_pixels
from .rendering import compute_moments
from .search import MAX_SUBSET_SIZE, ExpectationMaximizationAligner, PolarSearch, PoseGrid
from .significance import (
    compute_evidence,
    fit_isotropic_image,
    has_radial_profile,
    is_significant,
    make_surrogate_tiles,
    mix_residuals,
)
from .symmetry import AngularSpectrum
from .template import Template

DEFAULT_SHIFT_FRACTION = 1 / 12
MAX_SHIFT_FRACTION = 1 / 4
MAX_BAND_LIMITED_SIDE_PX = 64
"""A larger tile may contain much structure beyond the band limit of the fine basis."""
MIN_POLAR_SIDE_PX = 32
"""The coarse basis represents all the structure of a smaller tile."""
MIN_POLAR_PEAK_SIGMAS = 6
"""The best of 10,000 random angles reaches 4 standard deviations, as do a few bright spots."""
MAX_OUTLIER_FRACTION = 0.03
"""If there are more outliers, they are searched again with the extended shift range."""
MIN_MIXED_COUNT = 3
"""A mixture of fewer tiles is dominated by one of them, and is no surrogate."""
HALF_SETS = slice(0, None, 2), slice(1, None, 2)
ALL_TILES = slice(None)
STAGE_COUNT = 4
"""For progress reports: classification, alignment, validation and rendering."""


class Aligner:
    """The basis expansions of a set of tiles, and the steps that estimate their poses."""

    def __init__(
        self,
        tiles: np.ndarray,
        max_shift: float | None,
        allows_mirror: bool,
        device: torch.device,
        k_max: int | None = None,
    ) -> None:
        shape = (tiles.shape[1], tiles.shape[2])
        self.tiles = tiles
        self.device = device
        self.k_max = k_max
        self.max_shift = DEFAULT_SHIFT_FRACTION * min(shape) if max_shift is None else max_shift
        self.extended_max_shift = 2 * self.max_shift if max_shift is None else max_shift
        if self.max_shift > MAX_SHIFT_FRACTION * min(shape):
            raise InputError(
                f"`max_shift` must be at most a quarter of the tile, {MAX_SHIFT_FRACTION * min(shape):g} px; "
                f"got {self.max_shift:g}. Cut larger tiles."
            )
        self.coarse_basis = get_basis(shape, COARSE_BAND_LIMIT, device)
        self.fine_basis = get_basis(shape, FINE_BAND_LIMIT, device)
        self.grid = PoseGrid(self.coarse_basis, self.max_shift, allows_mirror)
        self.normalizer = IntensityNormalizer.from_tiles(tiles)
        self.coarse_spectra, self.fine_spectra = self._compute_spectra(tiles, self.coarse_basis, self.fine_basis)
        self.subset_indices = _select_subset_indices(len(tiles))
        self.subset_features = self.grid.compute_features(self.coarse_spectra[self.subset_indices])
        self.initial_template: Tensor | None = None
        """The class mean from classification. The half sets do not use it, so that they remain independent."""

    @cached_property
    def isotropic_image(self) -> Tensor:
        """(1, Y, X): the mean normalized tile as it would be without angular structure. Its pixels are still square."""
        return to_tensor(fit_isotropic_image(self.normalize_subset().mean(0))[None], self.device)

    def normalize_subset(self) -> np.ndarray:
        return self.normalizer.normalize_tiles(to_tensor(self.tiles[self.subset_indices], self.device)).cpu().numpy()

    def select_tiles(self, indices: np.ndarray, allows_mirror: bool, initial_template: Tensor | None = None) -> Self:
        """Return the aligner for ``tiles[indices]``, reusing their expansions."""
        selected = copy(self)
        vars(selected).pop("isotropic_image", None)
        selected.initial_template = initial_template
        selected.grid = PoseGrid(self.coarse_basis, self.max_shift, allows_mirror)
        selected.subset_indices = _select_subset_indices(len(indices))
        if len(indices) < len(self.tiles):
            selected.tiles = self.tiles[indices]
            selected.coarse_spectra = self.coarse_spectra[indices]
            selected.fine_spectra = self.fine_spectra[indices]
            if len(self.subset_indices) == len(self.tiles):
                selected.subset_features = self.subset_features[indices]
            else:
                selected.subset_features = self.grid.compute_features(selected.coarse_spectra[selected.subset_indices])
        return selected

    def initialize_model(self, symmetry: int, selection: slice = ALL_TILES) -> ExpectationMaximizationAligner:
        uses_class_mean = selection == ALL_TILES and symmetry == 1 and self.k_max is None
        initial_template = self.initial_template if uses_class_mean else None
        features = self.subset_features[selection].contiguous()
        return ExpectationMaximizationAligner(self.grid, features, symmetry, initial_template, self.k_max)

    def estimate_poses(
        self, model: ExpectationMaximizationAligner, selection: slice, on_progress: ProgressCallback
    ) -> Poses:
        """Return the refined poses of ``tiles[selection]``, given the ``model`` that was fitted to their subset."""
        tiles = self.tiles[selection]
        spectra = self.fine_spectra[selection]
        is_sparse = self.normalizer.is_sparse
        poses = model.poses
        if len(tiles) > len(poses):
            poses = Poses.make_identity(len(tiles))
            for batch in list_feature_batches(len(tiles), self.grid):
                features = self.grid.compute_features(self.coarse_spectra[selection][batch])
                poses[batch] = self.grid.match_template(features, model.template, model.shift_variance)
                on_progress(Progress("Matching"))
        poses = refine_poses_in_basis(
            self.fine_basis, spectra, poses, model.symmetry, self.max_shift, is_sparse, on_progress
        )
        is_outlier = ~poses.kept
        if model.symmetry == 1 and is_outlier.mean() > MAX_OUTLIER_FRACTION:
            # A particle that was picked at its brightest spot may lie beyond the default shift range.
            outlier_poses = self.align_to_template(tiles[is_outlier], poses, selection)
            poses[is_outlier] = replace(outlier_poses, kept=poses.kept[is_outlier])
            poses = refine_poses_in_basis(
                self.fine_basis, spectra, poses, 1, self.extended_max_shift, is_sparse, on_progress
            )
        if self.fine_basis.side > MAX_BAND_LIMITED_SIDE_PX and not is_sparse and poses.kept.sum() > 1:
            poses = refine_poses_on_pixels(tiles, poses, self.extended_max_shift, self.device, on_progress)
        return poses

    def align_to_template(self, other_tiles: np.ndarray, poses: Poses, selection: slice = ALL_TILES) -> Poses:
        """Return coarse poses of ``other_tiles`` relative to the average of ``tiles[selection]`` at ``poses``."""
        aligned = self.coarse_basis.compute_aligned_coefficients(self.coarse_spectra[selection], poses)
        template = Template(self.coarse_basis, aligned, weights=to_tensor(poses.kept, self.device))
        grid = PoseGrid(self.coarse_basis, self.extended_max_shift, self.grid.allows_mirror)
        other_poses = Poses.make_identity(len(other_tiles))
        for batch in list_feature_batches(len(other_tiles), grid):
            features = grid.compute_features(*self._compute_spectra(other_tiles[batch], self.coarse_basis))
            other_poses[batch] = grid.match_template(features, template, self.max_shift**2)
        return other_poses

    def compute_held_out_evidence(
        self, half_models: list[ExpectationMaximizationAligner], kept: np.ndarray
    ) -> np.ndarray:
        """Return the evidence in nats that each kept tile of the subset gives for the other half set's template.

        The evidence of the most favorable surrogates, which have the tiles' noise but no particle, is subtracted.
        """
        is_kept = kept[self.subset_indices]
        evidence = self._compute_cross_evidence(self.subset_features, half_models, is_kept)
        if not is_significant(evidence):
            return evidence
        null_evidence = [
            self._compute_cross_evidence(self.grid.compute_features(spectra), half_models, is_kept)
            for spectra in self._list_surrogate_spectra(is_kept)
        ]
        return evidence - max([np.zeros_like(evidence), *null_evidence], key=np.mean)

    def estimate_centering_poses(self) -> Poses | None:
        """Return poses without rotation that center the tiles' radial profile, or None if they have no profile."""
        if not has_radial_profile(self.coarse_basis, self.coarse_basis.compute_coefficients(self.coarse_spectra)):
            return None
        circular_symmetry = self.fine_basis.max_order + 1  # allows only order 0
        model = self.initialize_model(circular_symmetry)
        model.run_iterations(lambda _: None)
        poses = self.estimate_poses(model, ALL_TILES, ignore_progress)
        return replace(poses, angles=np.zeros(len(poses)), mirrored=np.zeros(len(poses), bool))

    def compute_angular_spectrum(self, poses: Poses) -> AngularSpectrum:
        indices = self.subset_indices[poses.kept[self.subset_indices]]
        aligned = self.fine_basis.compute_aligned_coefficients(self.fine_spectra[indices], poses[indices])
        isotropic = self.fine_basis.compute_coefficients(self.fine_basis.compute_spectra(self.isotropic_image))
        return AngularSpectrum.from_coefficients(self.fine_basis, aligned, isotropic[0], bool(poses.angles.any()))

    def render_subset_mean(self, subset_poses: Poses) -> np.ndarray:
        mean, _ = compute_moments(self.tiles[self.subset_indices], subset_poses, self.device)
        return mean

    def _list_surrogate_spectra(self, is_kept: np.ndarray) -> list[Tensor]:
        """Return surrogates of the subset for Gaussian noise and, if the tiles are sparse, for random spots."""
        mixed = self.coarse_spectra[self.subset_indices]
        mean = self.coarse_basis.compute_spectra(self.isotropic_image)
        halves = [np.arange(len(mixed))[half][is_kept[half]] for half in HALF_SETS]
        surrogates = []
        if min(map(len, halves)) >= MIN_MIXED_COUNT:
            for indices in halves:
                mixed[indices] = mix_residuals(mixed[indices], mean)
            surrogates.append(mixed)
        if self.normalizer.is_sparse:
            surrogates += self._compute_spectra(
                make_surrogate_tiles(self.tiles[self.subset_indices]), self.coarse_basis
            )
        return surrogates

    def _compute_cross_evidence(
        self, features: Tensor, half_models: list[ExpectationMaximizationAligner], is_kept: np.ndarray
    ) -> np.ndarray:
        evidence = [
            compute_evidence(self.grid, features[half][is_kept[half]], model.template, model.shift_variance)
            for half, model in zip(HALF_SETS, reversed(half_models), strict=True)
            if is_kept[half].any()
        ]
        return np.concatenate([[], *evidence])

    def _compute_spectra(self, tiles: np.ndarray, *bases: FourierBesselBasis) -> list[Tensor]:
        """Return the spectra of the normalized ``tiles`` for each basis."""
        batch_spectra = []
        for batch in iterate_batch_slices(len(tiles), tiles[0].size, 2**19):
            normalized = self.normalizer.normalize_tiles(to_tensor(tiles[batch], self.device))
            batch_spectra.append([basis.compute_spectra(normalized) for basis in bases])
        return [torch.cat(spectra) for spectra in zip(*batch_spectra, strict=True)]


def list_feature_batches(tile_count: int, grid: PoseGrid) -> list[slice]:
    return list(iterate_batch_slices(tile_count, len(grid.shifts), 2**13))


def _select_subset_indices(tile_count: int) -> np.ndarray:
    """Return evenly spaced indices that alternate between even and odd, so that each half set has its own subset."""
    if tile_count <= MAX_SUBSET_SIZE:
        return np.arange(tile_count)
    pair_indices = np.linspace(0, tile_count // 2 - 1, MAX_SUBSET_SIZE // 2).astype(int)
    return (2 * pair_indices[:, None] + [0, 1]).ravel()


@dataclass
class ClassAlignment:
    """The poses of one class under one hypothesis about its structure."""

    poses: Poses
    spectrum: AngularSpectrum
    symmetry: int = 1
    is_significant: bool = False
    aligned_by: AlignmentMode = "detail"
    half_poses: Poses | None = None
    detected_symmetry: int | None = None
    history: list[Poses] = field(default_factory=list)
    """The poses of the subset after each iteration."""


def align_class(aligner: Aligner, settings: AverageSettings, on_progress: ProgressCallback) -> ClassAlignment:
    """Return the best supported alignment, in the frame in which the first kept tile has the angle 0."""
    alignment = _select_alignment(aligner, settings, on_progress)
    if alignment.aligned_by != "detail":
        return alignment
    symmetry = alignment.symmetry
    allows_shift = aligner.max_shift > 0 and symmetry == 1
    poses = alignment.poses
    first_index = int(poses.kept.argmax())
    poses = poses.rotate_frame(-poses.angles[first_index] * poses.handedness[first_index])
    if half_poses := alignment.half_poses:
        for half in HALF_SETS:
            half_poses[half] = _register_frame(half_poses[half], poses[half], symmetry, allows_shift)
    history = [
        _register_frame(iterate, poses[aligner.subset_indices], symmetry, allows_shift)
        for iterate in (alignment.history if settings.keep_iterations else [])
    ]
    return replace(alignment, poses=poses, history=history)


def _select_alignment(aligner: Aligner, settings: AverageSettings, on_progress: ProgressCallback) -> ClassAlignment:
    """Try the hypotheses in order: no symmetry, a coherent symmetry, a spectral peak, and fine detail only."""

    def align_with_symmetry(symmetry: int) -> ClassAlignment:
        return _align_rotationally(aligner, symmetry, settings.keep_iterations, on_progress)

    alignment = align_with_symmetry(settings.symmetry)
    if settings.symmetry > 1:
        return _validate_requested_symmetry(aligner, alignment, settings, on_progress)
    order = alignment.spectrum.find_coherent_order()
    if order > 1 and (alignment.is_significant or order > 2):
        symmetric = align_with_symmetry(order)
        if symmetric.is_significant or alignment.is_significant:
            return replace(symmetric, is_significant=True)
    if alignment.is_significant:
        return alignment
    unrotated = _align_translationally(aligner)
    if unrotated.aligned_by == "centre" and (order := unrotated.spectrum.find_peak_order()) > 1:
        return replace(align_with_symmetry(order), is_significant=True)
    if fine_alignment := _align_fine_detail(aligner, on_progress):
        return fine_alignment
    return alignment if settings.force else unrotated


def _validate_requested_symmetry(
    aligner: Aligner, alignment: ClassAlignment, settings: AverageSettings, on_progress: ProgressCallback
) -> ClassAlignment:
    """Accept ``alignment`` if the tiles show its symmetry, and record any other symmetry that they show."""
    requested = alignment.symmetry
    unrotated = _align_translationally(aligner)
    spectrum = unrotated.spectrum
    peak_order = spectrum.find_peak_order()
    if unrotated.aligned_by == "centre" and spectrum.has_peak(requested) and peak_order in (1, requested):
        return replace(alignment, is_significant=True)
    unconstrained_settings = settings.replace(symmetry=1, force=False, keep_iterations=False)
    unconstrained = _select_alignment(aligner, unconstrained_settings, on_progress)
    if not unconstrained.is_significant:
        return alignment if alignment.is_significant or settings.force else replace(unrotated, symmetry=requested)
    detected = unconstrained.symmetry
    return replace(
        alignment,
        is_significant=detected % requested == 0,  # a divisor of the true order is also a symmetry
        detected_symmetry=None if detected == requested else detected,
    )


def _align_translationally(aligner: Aligner) -> ClassAlignment:
    """Center the tiles by their radial profile alone. Centers from angular structure would bias a symmetry test."""
    if poses := aligner.estimate_centering_poses():
        return ClassAlignment(poses, aligner.compute_angular_spectrum(poses), aligned_by="centre", half_poses=poses)
    poses = Poses.make_identity(len(aligner.tiles))
    return ClassAlignment(poses, aligner.compute_angular_spectrum(poses), aligned_by="nothing")


def _align_rotationally(
    aligner: Aligner, symmetry: int, with_previews: bool, on_progress: ProgressCallback
) -> ClassAlignment:
    """Align all tiles together, and then each half set independently to test the significance."""
    model = aligner.initialize_model(symmetry)
    history = [model.poses]

    def record_iteration(poses: Poses) -> None:
        history.append(poses)
        on_progress(Progress("Aligning", 1, STAGE_COUNT, aligner.render_subset_mean(poses) if with_previews else None))

    model.run_iterations(record_iteration)
    on_refinement_progress = replace_progress(on_progress, Progress("Refining", 1, STAGE_COUNT))
    poses = aligner.estimate_poses(model, ALL_TILES, on_refinement_progress)
    alignment = ClassAlignment(poses, aligner.compute_angular_spectrum(poses), symmetry, history=history)
    if len(poses) == 1:
        return alignment

    progress = Progress("Aligning half sets", 2, STAGE_COUNT)
    half_poses = Poses.make_identity(len(poses))
    half_models = []
    for half in HALF_SETS:
        half_model = aligner.initialize_model(symmetry, half)
        half_model.run_iterations(lambda _: on_progress(progress))
        half_poses[half] = aligner.estimate_poses(half_model, half, replace_progress(on_progress, progress))
        half_models.append(half_model)
    evidence = aligner.compute_held_out_evidence(half_models, poses.kept)
    return replace(alignment, half_poses=half_poses, is_significant=is_significant(evidence))


def _align_fine_detail(aligner: Aligner, on_progress: ProgressCallback) -> ClassAlignment | None:
    """Align by the polar search, or return None unless the even tiles' template clearly matches the odd tiles."""
    tiles = aligner.tiles
    if len(tiles) < 2 * len(HALF_SETS) or min(tiles.shape[1:]) < MIN_POLAR_SIDE_PX:
        return None
    even, odd = HALF_SETS
    search = PolarSearch(tiles)
    even_template = search.estimate_template(even)
    progress = Progress("Matching fine detail", 2, STAGE_COUNT)
    on_progress(progress)
    _, peak_sigmas = search.match_template(even_template, odd)
    if np.median(peak_sigmas) < MIN_POLAR_PEAK_SIGMAS:
        return None

    def estimate_poses(template: Tensor, selection: slice) -> Poses:
        initial_poses, _ = search.match_template(template, selection)
        on_step = replace_progress(on_progress, progress)
        return refine_poses_on_pixels(tiles[selection], initial_poses, aligner.max_shift, aligner.device, on_step)

    poses = estimate_poses(even_template, ALL_TILES)
    half_poses = Poses.make_identity(len(tiles))
    half_poses[even] = estimate_poses(even_template, even)
    half_poses[odd] = estimate_poses(search.estimate_template(odd), odd)
    return ClassAlignment(poses, aligner.compute_angular_spectrum(poses), is_significant=True, half_poses=half_poses)


def _register_frame(poses: Poses, target: Poses, symmetry: int, allows_shift: bool) -> Poses:
    """Apply to all ``poses`` the one similarity transform that superimposes their average on that of ``target``."""
    flip = bool(np.mean(poses.mirrored != target.mirrored) > 0.5)
    offsets = target.handedness * (target.angles - poses.angles)
    mean_offset = np.angle(np.exp(1j * symmetry * offsets).sum()) / symmetry
    # The median deviation removes the bias due to tiles on which the two alignments disagree.
    deviations = np.angle(np.exp(1j * symmetry * (offsets - mean_offset))) / symmetry
    poses = poses.rotate_frame(mean_offset + np.median(deviations), flip)
    poses = replace(poses, sizes=poses.sizes * np.median(target.sizes / poses.sizes))
    return poses.recenter_frame(target.shifts) if allows_shift else poses
