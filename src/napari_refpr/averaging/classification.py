"""Classification of tiles: over-clustering by k-means, followed by merging of classes that are not separated."""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
import torch
from scipy import stats
from scipy.cluster.hierarchy import fcluster, linkage
from torch import Tensor
from torch.nn.functional import normalize

from ..numerics.devices import to_tensor
from ..numerics.statistics import estimate_mad_sigma
from ..results.average import OUTLIER_LABEL
from ..runtime.progress import Progress, ProgressCallback, replace_progress
from ..schema.averaging import AverageSettings
from .alignment import ALL_TILES, STAGE_COUNT, Aligner, ClassAlignment, align_class, list_feature_batches
from .labelling import find_fragments, shuffle_sites
from .pairwise import whiten_coefficients
from .rendering import render_aligned_tiles
from .search import PoseGrid
from .significance import FALSE_ALARM_RATE
from .template import Template, smooth_variance

MAX_EXTRA_CLUSTER_COUNT = 6
MIN_CLASS_SIZE = 12
"""For a class that is not explicitly requested."""
MIN_CLUSTER_SIZE = 5
"""A smaller cluster is dissolved during k-means."""
INITIAL_ITERATION_COUNT = 4
FINAL_ITERATION_COUNT = 5
ANCHOR_COUNT = 96
"""The initial descriptor of a tile is its similarity to this many other tiles."""
LOG_SCALE_PRIOR_WIDTH = 0.05
LOG_SCALES = torch.linspace(-0.25, 0.25, 11)
"""The scales at which a tile may match a class."""
MIN_SEPARATION = 3.2
"""In standard deviations. Splitting a Gaussian distribution in two gives 2.3, and splitting a uniform one 2.7."""
SEPARATION_ERROR = 5
"""A class of n tiles must exceed the minimum by this value over √n. scripts/false_alarms.py counts false splits."""
MIN_PREFERENCE = 0.005
"""Without noise, even the discrete pose grid separates tiles. True classes differ by more than this relative score."""
MAX_SCALE_SEPARATION_MARGIN = 1.5
"""Large and small particles of one class can be separated by this margin, because a search at the wrong scale fails."""
RESCALING_LOG_SCALES = torch.tensor([-0.3, -0.2, -0.1, 0.1, 0.2, 0.3])
MIN_RESCALED_SCORE_RATIO = 0.97
MIN_MIRRORED_COUNT = 3
MIN_MIRRORED_FRACTION = 0.02
NOISE_SCORE_SIGMAS = 3
"""The approximate score of pure noise at the best of all poses."""
MAX_ISOTROPIC_RATIO = 0.7
"""A class without significant angles is a circular particle if its relative anisotropy is below this value."""


@dataclass
class AlignedClass:
    indices: np.ndarray
    """Those of its tiles, including its outliers."""
    aligner: Aligner
    alignment: ClassAlignment


class ClassPrototype(NamedTuple):
    """The starting point for the alignment of a class."""

    template: Tensor | None
    has_mirror_images: bool


def classify_tiles(
    tiles: np.ndarray, settings: AverageSettings, device: torch.device, on_progress: ProgressCallback
) -> list[AlignedClass]:
    """Return the aligned classes, largest first. Unless their number is given, those without structure are dropped."""
    aligner = Aligner(tiles, settings.max_shift, settings.mirror is not False, device, settings.k_max)

    def align_members(indices: np.ndarray, prototype: ClassPrototype) -> AlignedClass:
        allows_mirror = prototype.has_mirror_images or bool(settings.mirror)
        class_aligner = aligner.select_tiles(indices, allows_mirror, prototype.template)
        return AlignedClass(indices, class_aligner, align_class(class_aligner, settings, on_progress))

    on_clustering_progress = replace_progress(on_progress, Progress("Classifying", 0, STAGE_COUNT))
    labels, prototypes = _cluster_tiles(aligner, settings, on_clustering_progress)
    if aligner.normalizer.is_sparse and settings.classes is None and len(prototypes) > 1:
        labels, prototypes = _merge_labelling_patterns(aligner, labels, prototypes, settings, on_clustering_progress)
    classes = []
    for label, prototype in enumerate(prototypes):
        if len(indices := np.flatnonzero(labels == label)):
            classes.append(align_members(indices, prototype))
    if len(classes) > 1 and settings.classes is None:
        classes = _select_particle_classes(classes)
    if not classes:
        classes = [align_members(np.flatnonzero(labels != OUTLIER_LABEL), ClassPrototype(None, False))]
    return sorted(classes, key=lambda aligned_class: -aligned_class.alignment.poses.kept.sum())


def _cluster_tiles(
    aligner: Aligner, settings: AverageSettings, on_progress: ProgressCallback
) -> tuple[np.ndarray, list[ClassPrototype]]:
    tile_count = len(aligner.tiles)
    is_too_small = settings.classes in (None, 1) and tile_count < 2 * MIN_CLUSTER_SIZE
    is_fully_specified = settings.classes == 1 and settings.mirror is not None
    if is_too_small or is_fully_specified:
        return np.zeros(tile_count, int), [ClassPrototype(None, False)]
    classifier = KMeansClassifier(aligner.grid, aligner.subset_features)
    classifier.fit_classes(settings.classes, on_progress)
    labels = classifier.labels.cpu().numpy()
    if len(labels) < tile_count:
        labels = np.zeros(tile_count, int)
        for batch in list_feature_batches(tile_count, aligner.grid) if classifier.class_count > 1 else []:
            labels[batch] = classifier.predict_labels(aligner.grid.compute_features(aligner.coarse_spectra[batch]))
            on_progress(Progress("Assigning"))
    return labels, [classifier.make_prototype(label) for label in range(classifier.class_count)]


def _merge_labelling_patterns(
    aligner: Aligner,
    labels: np.ndarray,
    prototypes: list[ClassPrototype],
    settings: AverageSettings,
    on_progress: ProgressCallback,
) -> tuple[np.ndarray, list[ClassPrototype]]:
    """Classify without the fragments, and return a single class if randomly missing labels explain the classes."""
    indices = np.flatnonzero(~find_fragments(aligner.tiles))
    if MIN_CLASS_SIZE <= len(indices) < len(labels):
        aligner = aligner.select_tiles(indices, aligner.grid.allows_mirror)
        labels = np.full(len(labels), OUTLIER_LABEL)
        labels[indices], prototypes = _cluster_tiles(aligner, settings, on_progress)
    if len(prototypes) > 1:
        if _has_correlated_sites(aligner, len(prototypes), on_progress):
            return labels, prototypes
        prototypes = [ClassPrototype(None, False)]
    # A minority of fragments can be aligned to the particle that the other tiles determine.
    return labels.clip(0 if 2 * len(indices) > len(labels) else OUTLIER_LABEL, 0), prototypes


def _has_correlated_sites(aligner: Aligner, class_count: int, on_progress: ProgressCallback) -> bool:
    """Test whether classes fit the tiles better than surrogates, in which the sites of one particle are independent."""
    subset = aligner.select_tiles(aligner.subset_indices, aligner.grid.allows_mirror)
    model = subset.initialize_model(1)
    model.run_iterations(lambda _: on_progress(Progress("Aligning")))
    aligned = render_aligned_tiles(
        subset.normalize_subset(), subset.estimate_poses(model, ALL_TILES, on_progress), aligner.device
    )

    def fit_classes(tiles: np.ndarray) -> tuple[np.ndarray, float]:
        spectra = aligner.coarse_basis.compute_spectra(to_tensor(tiles, aligner.device))
        classifier = KMeansClassifier(aligner.grid, aligner.grid.compute_features(spectra))
        classifier.fit_classes(class_count, on_progress)
        margin = classifier.find_closest_pair()[1] if classifier.class_count > 1 else -np.inf
        return classifier.compute_residual_fractions(), margin

    (residuals, margin), (null_residuals, null_margin) = map(fit_classes, (aligned, shuffle_sites(aligned)))
    # Classes that differ in fine detail reduce the residual only slightly, but are separated by a wider gap.
    has_wider_gap = margin > max(null_margin, 0) + MIN_SEPARATION and residuals.mean() < null_residuals.mean()
    p_value = stats.ttest_ind(residuals, null_residuals, alternative="less").pvalue
    return bool(has_wider_gap or p_value < FALSE_ALARM_RATE)


def _select_particle_classes(classes: list[AlignedClass]) -> list[AlignedClass]:
    """Keep the classes that are large enough, and that have either angular structure or circular symmetry."""
    alignments = [aligned_class.alignment for aligned_class in classes]
    max_anisotropy = max(
        (alignment.spectrum.anisotropy_ratio for alignment in alignments if alignment.is_significant), default=np.inf
    )

    def is_particle(alignment: ClassAlignment) -> bool:
        is_isotropic = alignment.spectrum.anisotropy_ratio < MAX_ISOTROPIC_RATIO * max_anisotropy
        is_circular = alignment.aligned_by == "centre" and is_isotropic
        has_structure = bool(alignment.is_significant or alignment.detected_symmetry or is_circular)
        return len(alignment.poses) >= MIN_CLASS_SIZE and has_structure

    return [aligned_class for aligned_class in classes if is_particle(aligned_class.alignment)]


class KMeansClassifier:
    """k-means in which each tile is compared with each class at its best pose and scale."""

    aligned: Tensor
    """(tiles, classes, coefficients): each tile aligned to each class."""
    templates: list[Template]
    means: Tensor
    noise_variance: Tensor
    """The pooled within-class variance of each coefficient."""

    def __init__(self, grid: PoseGrid, features: Tensor) -> None:
        self.grid = grid
        self.basis = grid.basis
        self.features = features
        self.tile_indices = torch.arange(len(features), device=features.device)
        self.labels = torch.zeros_like(self.tile_indices)

    @property
    def class_count(self) -> int:
        return self.aligned.shape[1]

    @property
    def weights(self) -> Tensor:
        """Those of the whitened inner product."""
        return self.basis.multiplicities / self.noise_variance

    def fit_classes(self, requested_count: int | None, on_progress: ProgressCallback) -> None:
        """Merge clusters down to ``requested_count`` or, without one, until all are separated."""
        min_count = requested_count or 1
        if requested_count is None:
            initial_count = 2 + MAX_EXTRA_CLUSTER_COUNT
        else:
            initial_count = requested_count + min(2 * requested_count - 1, MAX_EXTRA_CLUSTER_COUNT)
        self._initialize_clusters(min(initial_count, max(len(self.labels) // MIN_CLASS_SIZE, min_count)))
        self._run_iterations(INITIAL_ITERATION_COUNT, min_count, on_progress)
        while self.class_count > min_count:
            pair, margin = self.find_closest_pair()
            if requested_count is None and not margin < 0:
                break
            self._merge_classes(*pair)
            if self.class_count > 1:
                self._run_iterations(1, min_count, on_progress)
        if self.class_count > 1:
            self._run_iterations(FINAL_ITERATION_COUNT, min_count, on_progress)

    def predict_labels(self, features: Tensor) -> np.ndarray:
        """Return the classes of tiles that were not used for fitting."""
        return self._compute_scores(self._align_to_classes(features), self.means).argmax(1).cpu().numpy()

    def compute_residual_fractions(self) -> np.ndarray:
        """Return the fraction of each tile's power that the mean of the other tiles of its class does not explain."""
        fractions = []
        for label, template in enumerate(self.templates):
            tiles, means = (
                normalize(coefficients * self.basis.multiplicities.sqrt(), dim=1)
                for coefficients in (self.aligned[self.labels == label, label], template.compute_leave_one_out_mean())
            )
            fractions.append(1 - (tiles * means.conj()).real.sum(1).square())
        return torch.cat(fractions).cpu().numpy()

    def make_prototype(self, label: int) -> ClassPrototype:
        """Return the class mean in the majority's handedness, and whether some tiles clearly have the other one."""
        template = self.templates[label]
        if not self.grid.allows_mirror:
            return ClassPrototype(template.mean, False)
        filters = template.compute_leave_one_out_mean() * self.basis.multiplicities / self.noise_variance
        overlaps = self.grid.compute_overlaps(self.features[self.labels == label], filters)
        norm = (template.mean.abs().square() @ self.weights).sqrt() + 1e-20
        preferences = _compute_preferences((self.grid.evaluate_angles(overlaps).amax((1, 3)) / norm).cpu().numpy())
        threshold = np.median(abs(preferences)) / 2
        minority_count = min(np.sum(preferences > threshold), np.sum(preferences < -threshold))
        has_mirror_images = bool(
            minority_count >= max(MIN_MIRRORED_COUNT, MIN_MIRRORED_FRACTION * len(preferences))
            and threshold > MIN_PREFERENCE
            and _compute_separation_margin(abs(preferences), -abs(preferences)) > 0
        )
        majority_mean = template.mean if np.median(preferences) >= 0 else self.basis.mirror_image(template.mean)
        return ClassPrototype(majority_mean, has_mirror_images)

    def _initialize_clusters(self, cluster_count: int) -> None:
        """Cluster the tiles by the peaks of their rotational correlations with a common set of anchor tiles."""
        basis = self.basis
        unshifted = self.grid.select_unshifted(self.features)
        whitened = whiten_coefficients(basis, unshifted)
        unit_vectors = normalize(whitened, dim=1)
        tile_count = len(unit_vectors)
        anchors = torch.linspace(0, tile_count - 1, min(ANCHOR_COUNT, tile_count)).long()
        peaks = self.grid.compute_max_overlaps(unit_vectors[:, None], unit_vectors[anchors] * basis.multiplicities)
        # An anchor's correlation with itself is replaced by that with its nearest neighbour.
        peaks[anchors, torch.arange(len(anchors))] = peaks.topk(min(2, tile_count), dim=0).values[-1]
        descriptors = normalize(peaks - peaks.mean(0) - peaks.mean(1, keepdim=True) + peaks.mean(), dim=1)
        clusters = fcluster(linkage(descriptors.cpu().numpy(), "ward"), cluster_count, "maxclust")
        self.labels = torch.from_numpy(np.unique(clusters, return_inverse=True)[1]).to(unshifted.device)
        medoids = []
        for label in range(int(self.labels.max()) + 1):
            members = self.tile_indices[self.labels == label]
            medoids.append(members[(descriptors[members] @ descriptors[members].mean(0)).argmax()])
        filters = whiten_coefficients(basis, whitened, sample=unshifted)[torch.stack(medoids)]
        self.aligned = self.grid.align_to_filters(self.features, filters * basis.multiplicities)
        self._update_templates()

    def _run_iterations(self, max_iteration_count: int, min_class_count: int, on_progress: ProgressCallback) -> None:
        for iteration in range(max_iteration_count):
            previous_labels = self.labels
            self.aligned = self._align_to_classes(self.features)
            scores = self._compute_leave_one_out_scores()
            labels = scores.argmax(1)
            sizes = labels.bincount(minlength=self.class_count)
            is_retained = sizes >= MIN_CLUSTER_SIZE
            is_retained[sizes.topk(min_class_count).indices] = True
            if (sizes[is_retained] > 0).all():
                self.labels = labels
                if not is_retained.all():
                    self.labels = scores[:, is_retained].argmax(1)
                    self.aligned = self.aligned[:, is_retained]
            self._update_templates()
            on_progress(Progress("Clustering", iteration + 1, max_iteration_count))
            if torch.equal(previous_labels, self.labels):
                return

    def _align_to_classes(self, features: Tensor) -> Tensor:
        weights = self.weights
        aligned = self.grid.align_to_filters(features, self.means * weights)
        log_scales = LOG_SCALES.to(aligned.device)
        scaled_means = self.basis.scale_image(self.means[:, None], log_scales)
        overlaps = torch.einsum("nkc,ksc->nks", aligned, scaled_means.conj() * weights).real
        log_likelihoods = overlaps.clamp(min=0).square() / (scaled_means.abs().square() @ weights + 1e-20)
        best_indices = (log_likelihoods - (log_scales / LOG_SCALE_PRIOR_WIDTH) ** 2).argmax(2)
        return self.basis.scale_image(aligned, -log_scales[best_indices])

    def _compute_scores(self, aligned: Tensor, means: Tensor) -> Tensor:
        """Return the matched-filter responses in standard deviations of the noise."""
        weights = self.weights
        return ((aligned * means.conj()).real @ weights) / (means.abs().square() @ weights + 1e-20).sqrt()

    def _compute_leave_one_out_scores(self) -> Tensor:
        """Return (tiles, classes) scores, with each tile left out of the mean of its own class."""
        scores = self._compute_scores(self.aligned, self.means)
        for label, template in enumerate(self.templates):
            if template.count > 1:
                is_member = self.labels == label
                means = template.compute_leave_one_out_mean()
                scores[is_member, label] = self._compute_scores(self.aligned[is_member, label], means)
        return scores

    def _update_templates(self) -> None:
        clusters = [self.aligned[self.labels == label, label] for label in range(self.class_count)]
        sum_of_squares = torch.cat([cluster - cluster.mean(0) for cluster in clusters]).abs().square().sum(0)
        variance = sum_of_squares / max(len(self.labels) - self.class_count, 1)
        self.noise_variance = smooth_variance(self.basis, variance, torch.cat(clusters).abs().square().mean())
        self.templates = [Template(self.basis, cluster, noise_variance=self.noise_variance) for cluster in clusters]
        self.means = torch.stack([template.mean for template in self.templates])

    def find_closest_pair(self) -> tuple[tuple[int, int], float]:
        """Return the least separated classes and their margin, which is negative if they are one class."""
        scores = self._compute_leave_one_out_scores().cpu().numpy()
        labels = self.labels.cpu().numpy()
        margins = {}
        for first, second in combinations(range(self.class_count), 2):
            preferences = _compute_preferences(scores[:, [first, second]])
            upper = preferences[labels == first]
            lower = preferences[labels == second]
            is_negligible = np.median(upper) - np.median(lower) < 2 * MIN_PREFERENCE
            margin = -np.inf if is_negligible else _compute_separation_margin(upper, lower)
            if 0 < margin < MAX_SCALE_SEPARATION_MARGIN and self._is_rescaled_copy(first, second, scores):
                margin = -margin
            margins[first, second] = margin
        return min(margins.items(), key=lambda item: item[1])

    def _is_rescaled_copy(self, label: int, other_label: int, scores: np.ndarray) -> bool:
        """Test whether the tiles of ``other_label`` match a rescaled mean of ``label`` as well as their own mean."""
        members = self.tile_indices[self.labels == other_label][:MIN_CLASS_SIZE]
        scaled_means = self.basis.scale_image(self.means[label][None], RESCALING_LOG_SCALES.to(self.means.device))
        filters = scaled_means * self.basis.multiplicities / self.noise_variance
        aligned = self.grid.align_to_filters(self.features[members], filters)
        best_scores = self._compute_scores(aligned, scaled_means).amax(1).cpu().numpy()
        return bool(np.median(best_scores / scores[members.cpu(), other_label]) > MIN_RESCALED_SCORE_RATIO)

    def _merge_classes(self, first: int, second: int) -> None:
        larger, smaller = sorted((first, second), key=lambda label: -self.templates[label].count)
        self.labels[self.labels == smaller] = larger
        self.labels -= (self.labels > smaller).long()
        self.aligned = self.aligned[:, torch.arange(self.class_count) != smaller]
        self._update_templates()


def _compute_preferences(scores: np.ndarray) -> np.ndarray:
    """Return the difference of the two columns of ``scores``, normalized to be independent of the tile's amplitude."""
    return (scores[:, 0] - scores[:, 1]) / (scores.max(1).clip(0) + NOISE_SCORE_SIGMAS)


def _compute_separation_margin(upper: np.ndarray, lower: np.ndarray) -> float:
    """Return the distance of two medians in pooled standard deviations, minus what a unimodal sample could give."""
    sigmas = [estimate_mad_sigma(group - np.median(group)) for group in (upper, lower)]
    separation = (np.median(upper) - np.median(lower)) / (np.sqrt(np.mean(np.square(sigmas))) + 1e-12)
    return float(separation - MIN_SEPARATION - SEPARATION_ERROR / np.sqrt(min(len(upper), len(lower))))
