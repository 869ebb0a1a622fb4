"""Particle picking by matched filtering, given only the diameter."""

from dataclasses import dataclass
from math import ceil

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.special import ndtri

from ..numerics.neighborhoods import gather_neighborhoods
from ..runtime.errors import InputError, convert_memory_errors
from ..runtime.memory import require_memory
from ..runtime.messages import format_shape
from ..runtime.progress import Progress, ProgressCallback, ignore_progress
from ..schema.averaging import PickingSettings
from ..schema.images import Array, Images, as_stack, require_finite
from .detection import (
    MIN_SEPARATION_RADII,
    Detection,
    apply_matched_filter,
    compute_step_scores,
    compute_z_scores,
    estimate_typical_height,
    interpolate_block_medians,
    whiten_kernel,
)
from .preprocessing import subtract_background_planes
from .tiles import project_z_axis

MIN_BINNED_DIAMETER_PX = 16
"""A field is binned until the particle diameter is between this value and twice this value."""
FILTER_SUPPORT_RADII = 1.3
"""The zero-mean filter compares a particle with its surroundings out to this radius, which cancels the background."""
MIN_SURROUND_WIDTH_PX = 2
SPARSE_BLUR_RADII = 0.1
SPARSE_NOISE_FRACTION = 0.2
"""The minimum noise level of sparse counts, relative to one count, at which three counts are not yet a particle."""
CLIP_RANK = 5
"""Values are clipped at twice the local maximum of this rank, so that hot pixels do not dominate."""
OBJECT_SIGMAS = 6
MAX_BEAD_COUNT = 20
MIN_BEAD_BRIGHTNESS_RATIO = 10
"""Beads are a minority of the objects, and this much brighter than the others."""
RING_TEMPLATE_RADII = 0.75
RING_TEMPLATE_SIGMA_RADII = 0.15
RING_CENTROID_OFFSET_RADII = 0.3
"""The median distance from the center to the centroid of a ring with half of its sites labelled."""
MIN_RESOLVED_RADIUS_PX = 4
"""A smaller particle is a spot, whose center is the peak of the filter."""
CENTROID_ITERATION_COUNT = 4
CENTROID_APERTURE_RADII = 1.4
CENTROID_BACKGROUND_QUANTILE = 0.6
SMOOTHING_SIGMA_RADII = 1 / 6
BYTES_PER_PIXEL = 64


@dataclass(frozen=True)
class Candidates:
    """All peaks of the matched filter, from which a threshold selects the picks without further computation."""

    positions: np.ndarray
    """(n, axes), in row-major order."""
    z_scores: np.ndarray
    """(n,): in standard deviations of the local noise."""
    default_thresholds: np.ndarray
    """(n,): that of each candidate's field."""

    def select_positions(self, threshold: float | None) -> np.ndarray:
        return self.positions[self.z_scores >= (self.default_thresholds if threshold is None else threshold)]


@convert_memory_errors()
def pick_particles(
    image: Images,
    diameter: float,
    threshold: float | None = None,
    *,
    dark: bool | None = None,
    channel: int | None = None,
) -> np.ndarray:
    """Find the centers of particles, except those that cross the border.

    Parameters
    ----------
    image : array or ImageStack, shape (..., Y, X)
        One or more fields of view. A Z axis is averaged, so that each particle is picked once.
    diameter : float
        The approximate outer diameter of a particle in pixels, at least 3.
    threshold : float, optional
        The minimum score of a pick, in standard deviations of the noise. By default it gives a false discovery rate
        of 1 %, and is at least 30 % of the typical particle's score.
    dark : bool, optional
        Whether the particles are darker than the background. By default this is detected from the image.
    channel : int, optional
        The channel to search, by default the first.

    Returns
    -------
    ndarray, shape (n, 2) for a single field
        (y, x) in pixels, in row-major order. For a stack, the indices of the field precede them; that on a Z axis is
        the plane in which the particle has most contrast.

    Examples
    --------
    >>> y, x = np.indices((64, 64))
    >>> field = (np.hypot(y - 30, x - 24) < 8) + np.random.default_rng(0).normal(0, 0.1, (64, 64))
    >>> pick_particles(field, 16).round().tolist()
    [[30.0, 24.0]]
    """
    return run_picking(image, PickingSettings(diameter=diameter, threshold=threshold, dark=dark), channel)


def run_picking(
    image: Images, settings: PickingSettings, channel: int | None, on_progress: ProgressCallback = ignore_progress
) -> np.ndarray:
    """Run ``pick_particles``, and report progress for each field."""
    return find_candidates(image, settings, channel, on_progress).select_positions(settings.threshold)


def find_candidates(
    image: Images, settings: PickingSettings, channel: int | None, on_progress: ProgressCallback = ignore_progress
) -> Candidates:
    """Score the peaks in each field of ``image``."""
    stack = as_stack(image, "`image`").channel(channel or 0)
    field_shape = stack.data.shape[-2:]
    diameter = settings.diameter
    if diameter is None:
        raise InputError("Picking requires the particle `diameter` in pixels; got None.")
    if FILTER_SUPPORT_RADII * diameter > min(field_shape):
        raise InputError(
            f"`diameter` must be at most {min(field_shape) / FILTER_SUPPORT_RADII:.1f} px in an image of "
            f"{format_shape(field_shape)} px; got {diameter:g}."
        )
    require_memory(BYTES_PER_PIXEL * field_shape[0] * field_shape[1], "Picking in this field")
    fields = project_z_axis(stack).data
    rows = []
    plane_indices = list(np.ndindex(fields.shape[:-2]))
    for completed, plane_index in enumerate(plane_indices):
        on_progress(Progress("Picking", completed, len(plane_indices)))
        field = np.asarray(fields[plane_index], np.float32)
        require_finite(field, "`image`")
        centers, z_scores, threshold = _score_field(field, diameter, settings.dark)
        indices = np.tile(plane_index, (len(centers), 1))
        rows.append(np.column_stack([indices, centers, z_scores, np.full(len(centers), threshold)]))
    table = np.concatenate(rows)
    table = table[np.lexsort(table.T[::-1])]
    positions = table[:, :-2]
    if fields.ndim < stack.data.ndim:
        z_axis = stack.axes.index("Z")
        positions = np.insert(positions, z_axis, _find_focal_planes(stack.data, z_axis, positions, diameter), axis=1)
    return Candidates(positions, table[:, -2], table[:, -1])


def _find_focal_planes(data: Array, z_axis: int, positions: np.ndarray, diameter: float) -> np.ndarray:
    """Return the z index with the highest variance around each of ``positions``, which lack that coordinate."""
    variances = np.zeros((len(positions), data.shape[z_axis]))
    for plane_index in np.ndindex(data.shape[:-2]):
        is_in_field = (positions[:, :-2] == np.delete(plane_index, z_axis)).all(1)
        plane = np.asarray(data[plane_index], float)
        mean, mean_square = (ndimage.uniform_filter(plane**power, ceil(diameter)) for power in (1, 2))
        pixels = _to_pixel_indices(positions[is_in_field, -2:], plane.shape)
        variances[is_in_field, plane_index[z_axis]] = (mean_square - mean**2)[pixels]
    return variances.argmax(1)


def _score_field(field: np.ndarray, diameter: float, dark: bool | None) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the (n, 2) centers of the candidates in unbinned pixels, their z-scores, and the default threshold."""
    field, is_sparse = _fill_padding(field, diameter)
    binning = max(1, int(diameter // MIN_BINNED_DIAMETER_PX))
    height, width = np.array(field.shape) // binning
    field = field[: height * binning, : width * binning].reshape(height, binning, width, binning).mean((1, 3))
    radius = diameter / binning / 2
    min_sigma = 0.0
    if is_sparse and field.any():
        field, min_sigma = _stabilize_counts(field, radius)
    field = _subtract_smooth_background(_suppress_outliers(field, radius), radius)
    detections, sign, is_centered = _detect_particles(field, radius, False if is_sparse and dark is None else dark)
    # In a crowded field the median spectrum is that of the particles, and whitening then lowers their z-scores.
    detection, z_scores, threshold = max(
        ((detection, *compute_z_scores(detection, radius, min_sigma)) for detection in detections),
        key=lambda scored: estimate_typical_height(scored[1]),
    )
    centers = detection.interpolate_peaks()
    is_pick = z_scores >= threshold
    is_valid = np.ones(len(centers), bool)
    if is_pick.any() and not is_centered:
        centers[is_pick] = _move_to_centroids(sign * field, detection.peaks[is_pick], radius)
        # Of the candidates on one particle, only the strongest remains.
        pairs = KDTree(centers).query_pairs(MIN_SEPARATION_RADII * radius, output_type="ndarray")
        is_valid[np.where(z_scores[pairs[:, 0]] < z_scores[pairs[:, 1]], *pairs.T)] = False
    is_valid &= ((centers >= radius - 1) & (centers <= np.array(field.shape) - radius)).all(1)
    return (centers[is_valid] + 0.5) * binning - 0.5, z_scores[is_valid], threshold


def _stabilize_counts(field: np.ndarray, radius: float) -> tuple[np.ndarray, float]:
    """Return the Anscombe transform of the blurred counts, and its minimum noise level.

    Without it, the brightest site of a ring would determine the center.
    """
    unit = float(field[field > 0].min())
    blur_sigma = SPARSE_BLUR_RADII * radius
    offset = 3 / 8 * unit / max(4 * np.pi * blur_sigma**2, 1)
    transformed = np.sqrt(ndimage.gaussian_filter(field, blur_sigma) + offset) - offset**0.5
    return transformed, SPARSE_NOISE_FRACTION * unit**0.5


def _fill_padding(field: np.ndarray, diameter: float) -> tuple[np.ndarray, bool]:
    """Return the field with its zero padding extrapolated, and whether it consists of sparse counts instead."""
    is_padding = ndimage.binary_opening(np.pad(field == 0, 2, constant_values=True), np.ones((3, 3)))[2:-2, 2:-2]
    if not is_padding.any():
        return field, False
    is_interior = ~ndimage.maximum_filter(is_padding, ceil(diameter))
    if 2 * is_interior.sum() <= (~is_padding).sum():
        return field, bool(np.mean(field == 0) > 0.5 and field.min() >= 0)
    weights = ndimage.gaussian_filter((~is_padding).astype(np.float32), diameter / 2)
    local_means = ndimage.gaussian_filter(field, diameter / 2) / weights.clip(1e-20)
    nearest = ndimage.distance_transform_edt(is_padding, return_distances=False, return_indices=True)
    return np.where(is_padding, local_means[tuple(nearest)], field), False


def _suppress_outliers(field: np.ndarray, radius: float) -> np.ndarray:
    """Replace beads by the background, and clip hot pixels."""
    background = interpolate_block_medians(field, 8 * radius)
    contrast = field - background
    smoothed = abs(ndimage.gaussian_filter(contrast, max(SMOOTHING_SIGMA_RADII * radius, 1)))
    # The lower quartile is that of the noise, even if particles cover half the field.
    noise_sigma = np.quantile(smoothed, 0.25) / ndtri(0.625)
    maxima = _list_local_maxima(smoothed, radius, OBJECT_SIGMAS * noise_sigma)
    if len(maxima):
        particle_level = maxima[min(MAX_BEAD_COUNT, (len(maxima) - 1) // 2)]
        is_bright = abs(contrast) > particle_level
        is_bead_core = is_bright & (smoothed > MIN_BEAD_BRIGHTNESS_RATIO * particle_level)
        contrast[ndimage.binary_propagation(is_bead_core, mask=is_bright)] = 0
    limit = 2 * _list_local_maxima(abs(contrast), radius, 0)[:CLIP_RANK].min(initial=np.inf)
    return background + contrast.clip(-limit, limit)


def _list_local_maxima(image: np.ndarray, radius: float, min_value: float) -> np.ndarray:
    """Return the values that are the largest within ``radius``, in descending order."""
    return np.sort(image[(image == ndimage.maximum_filter(image, 2 * ceil(radius) + 1)) & (image > min_value)])[::-1]


def _subtract_smooth_background(field: np.ndarray, radius: float) -> np.ndarray:
    for _ in range(2):  # a single pass leaves the curvature of the background
        field = field - ndimage.gaussian_filter(field, 2 * radius, truncate=3)
    return field


def _detect_particles(field: np.ndarray, radius: float, dark: bool | None) -> tuple[list[Detection], int, bool]:
    """Match a disc and a ring, and then the mean radial profile of the particles that the better template finds.

    Returns the detections without and with whitening, the sign of the particles' contrast, and whether the peaks are
    their centers.
    """
    support_radius = max(FILTER_SUPPORT_RADII * radius, radius + MIN_SURROUND_WIDTH_PX)
    half_size = int(support_radius)
    distances = np.hypot(*np.mgrid[-half_size : half_size + 1, -half_size : half_size + 1])
    support = distances <= support_radius
    step_scores = compute_step_scores(field, radius)

    def match_template(template: np.ndarray, sign: int, whiten: bool = False) -> Detection:
        kernel = (template - template[support].mean()) * support
        template = (template - template[support].min()) * support
        kernel = whiten_kernel(kernel, field) if whiten else kernel
        return apply_matched_filter(sign * field, template, kernel, radius, step_scores)

    templates = [(radius + 0.5 - distances).clip(0, 1)]
    if is_resolved := radius >= MIN_RESOLVED_RADIUS_PX:
        templates.append(np.exp(-(((distances / radius - RING_TEMPLATE_RADII) / RING_TEMPLATE_SIGMA_RADII) ** 2) / 2))
    signs = (1, -1) if dark is None else (-1 if dark else 1,)
    detections = {sign: [match_template(template, sign) for template in templates] for sign in signs}
    sign = max(signs, key=lambda sign: max(np.sum(detection.heights**4) for detection in detections[sign]))
    disc_detection = detections[sign][0]
    centers = disc_detection.strong_peaks
    if not len(centers):
        return [disc_detection], sign, True
    is_centered = not is_resolved
    if is_resolved:
        ring_detection = detections[sign][1]
        is_centered = _is_ring(sign * field, ring_detection, disc_detection, radius)
        centers = ring_detection.strong_peaks if is_centered else _move_to_centroids(sign * field, centers, radius)
    radii = np.arange(half_size + 1)
    mean_patch = _gather_patches(sign * field, centers, half_size).mean(0)
    profile = ndimage.mean(mean_patch, distances.round().astype(int), radii)
    template = np.interp(distances, radii, profile)
    return [match_template(template, sign, whiten) for whiten in (False, True)], sign, is_centered


def _is_ring(field: np.ndarray, ring_detection: Detection, disc_detection: Detection, radius: float) -> bool:
    """Compare the templates. A ring also fits through any two bright spots, but their centroid is then off center."""
    if not len(ring_detection.peaks):
        return False
    offset = np.median(np.hypot(*_compute_centroid_offsets(field, ring_detection.strong_peaks, radius, 1).T))
    required_ratio = max(offset / (RING_CENTROID_OFFSET_RADII * radius), 0.5)
    return bool(ring_detection.peak_energy > required_ratio * disc_detection.peak_energy)


def _move_to_centroids(field: np.ndarray, positions: np.ndarray, radius: float) -> np.ndarray:
    """Run mean shift, in which picks on the same particle converge."""
    for _ in range(CENTROID_ITERATION_COUNT):
        positions = positions.round() + _compute_centroid_offsets(field, positions, radius, CENTROID_APERTURE_RADII)
    return positions


def _compute_centroid_offsets(
    field: np.ndarray, positions: np.ndarray, radius: float, aperture_radii: float
) -> np.ndarray:
    """Return the vector from each rounded position to the centroid within the aperture and its Voronoi cell."""
    half_size = int(np.ceil(aperture_radii * radius))
    offsets = np.mgrid[-half_size : half_size + 1, -half_size : half_size + 1]
    patches = _gather_patches(ndimage.gaussian_filter(field, SMOOTHING_SIGMA_RADII * radius), positions, half_size)
    if len(patches):
        subtract_background_planes(patches)
    backgrounds = np.quantile(patches.reshape(len(patches), offsets[0].size), CENTROID_BACKGROUND_QUANTILE, axis=1)
    # The square root weights the particle's extent more than its intensity.
    weights = np.sqrt((patches - backgrounds[:, None, None]).clip(0)) * (np.hypot(*offsets) <= aperture_radii * radius)
    cell_labels = _gather_patches(_label_voronoi_cells(field.shape, positions), positions, half_size)
    weights *= cell_labels == np.arange(len(positions))[:, None, None]
    return np.tensordot(weights, offsets, ((1, 2), (1, 2))) / (weights.sum((1, 2))[:, None] + 1e-20)


def _label_voronoi_cells(shape: tuple[int, ...], positions: np.ndarray) -> np.ndarray:
    labels = np.full(shape, -1)
    labels[_to_pixel_indices(positions, shape)] = np.arange(len(positions))
    return labels[tuple(ndimage.distance_transform_edt(labels < 0, return_distances=False, return_indices=True))]


def _gather_patches(field: np.ndarray, positions: np.ndarray, half_size: int) -> np.ndarray:
    return gather_neighborhoods(field, *_to_pixel_indices(positions, field.shape), half_size)


def _to_pixel_indices(positions: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = positions.round().astype(int).clip(0, np.array(shape) - 1).T
    return rows, columns
