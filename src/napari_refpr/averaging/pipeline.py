"""The public averaging functions, from input validation to the assembled result."""

from dataclasses import replace

import numpy as np
import torch

from ..numerics.devices import choose_device, guard_device
from ..results.average import OUTLIER_LABEL, Average, ClassAverage, get_poses
from ..results.synchronization import Synchronization
from ..runtime.errors import InputError, convert_memory_errors, require_type
from ..runtime.memory import require_memory
from ..runtime.messages import format_count
from ..runtime.progress import Progress, ProgressCallback, ignore_progress
from ..schema.averaging import DEFAULT_FREQUENCY_COUNT, MIN_TILE_SIZE_PX, AverageSettings
from ..schema.images import Images, ImageStack, as_stack, require_finite
from ..schema.limits import require_image_shape
from ..schema.poses import Poses
from ..schema.settings import DeviceName
from ..schema.tile_sources import NO_GROUP
from .alignment import STAGE_COUNT, Aligner
from .classification import AlignedClass, classify_tiles
from .pairwise import compute_tile_periodograms, estimate_pairwise_offsets, synchronize_offsets
from .preprocessing import correct_artifacts, find_duplicates, find_gross_outliers
from .rendering import compute_channel_moments, measure_particle_shapes, render_aligned_tiles, render_class_average
from .tiles import PIXEL_SIZE_TOLERANCE, to_tile_array

BYTES_PER_PIXEL = 16
BYTES_PER_TILE = 30_000


@convert_memory_errors()
def average_tiles(
    tiles: Images,
    *,
    classes: int | None = None,
    symmetry: int = 1,
    max_shift: float | None = None,
    mirror: bool | None = None,
    k_max: int | None = None,
    channel: int | None = None,
    force: bool = False,
    keep_iterations: bool = False,
    device: DeviceName = "auto",
) -> Average:
    """Classify tiles, align each class without a template, and average it.

    Parameters
    ----------
    tiles : array or ImageStack, shape (..., Y, X)
        One particle per tile, with square pixels. An ImageStack may have a channel axis.
    classes : int, optional
        The number of classes. By default it is estimated from the tiles.
    symmetry : int
        The known rotational order, which is tested against the tiles. With 1, the order is detected.
    max_shift : float, optional
        In pixels along each axis, up to a quarter of the tile. By default a twelfth, or twice that if needed.
    mirror : bool, optional
        Whether particles may be mirrored. By default this is detected.
    k_max : int, optional
        The number of frequencies with which the tiles' pairwise offsets are synchronized to initialize the angles. 1 is
        the classical eigenvector method. By default all harmonics of the correlations are used, not only their peaks.
    channel : int, optional
        The channel to align on, by default the first. All channels are averaged.
    force : bool
        Align the tiles even if they have no significant common structure.
    keep_iterations : bool
        Keep the average of each iteration in ``iterations``.
    device : {"auto", "cpu", "cuda", "mps"}
        The device to compute on.

    Returns
    -------
    Average
        The largest class. ``classes`` contains all classes, and ``labels`` the class of each tile.

    Examples
    --------
    >>> particle = np.zeros((16, 16))
    >>> particle[4:12, 5:7] = particle[10:12, 5:10] = 1
    >>> average = average_tiles(np.array([np.rot90(particle, k) for k in range(4)]))
    >>> np.degrees(average.angles[1:]).round().tolist()
    [90.0, 180.0, 270.0]
    """
    settings = AverageSettings.from_keywords(locals())
    return run_averaging(tiles, settings)


def run_averaging(tiles: Images, settings: AverageSettings, on_progress: ProgressCallback = ignore_progress) -> Average:
    """Run ``average_tiles`` and report progress. With ``keep_iterations``, the previews are intermediate averages."""
    device = choose_device(settings.device)
    stack = _validate_tiles(tiles)
    with guard_device(device):
        return _compute_average(stack, settings, device, on_progress)


@convert_memory_errors()
def synchronize_tiles(
    tiles: Images,
    k_max: int = DEFAULT_FREQUENCY_COUNT,
    *,
    symmetry: int = 1,
    channel: int | None = None,
    device: DeviceName = "auto",
) -> Synchronization:
    """Estimate the angles of centered tiles from their pairwise offsets, with one frequency and with ``k_max``.

    This is the first step of ``average_tiles``, without classification, shifts, refinement or a significance test.

    Parameters
    ----------
    tiles : array or ImageStack, shape (..., Y, X)
        At least two tiles of one class.
    k_max : int
        The number of frequencies to compare with one.
    symmetry : int
        The particle's rotational order.
    channel : int, optional
        The channel to align on, by default the first.
    device : {"auto", "cpu", "cuda", "mps"}
        The device to compute on.

    Returns
    -------
    Synchronization
        The offsets, and the angles, periodograms and mean image of each method.

    Examples
    --------
    >>> result = synchronize_tiles(np.array([np.rot90(np.tri(16), k) for k in range(4)]))
    >>> np.degrees(result.angles[1, 1:]).round().tolist()
    [90.0, 180.0, 270.0]
    """
    settings = AverageSettings(k_max=k_max, symmetry=symmetry, channel=channel, device=device)
    require_type(k_max, int | np.integer, "an integer", name="k_max")
    data = np.asarray(_validate_tiles(tiles).channel(channel or 0).data)
    data = correct_artifacts(data.reshape(-1, *data.shape[-2:]))
    if len(data) < 2:
        raise InputError(f"`tiles` must contain at least 2 tiles to have an offset; got {len(data)}.")
    torch_device = choose_device(settings.device)
    with guard_device(torch_device):
        aligner = Aligner(data, 0, False, torch_device)
        offsets = estimate_pairwise_offsets(aligner.coarse_basis, aligner.subset_features[:, 0], symmetry)
        angles = [synchronize_offsets(offsets, symmetry, count) for count in (1, k_max)]
        identity = Poses.make_identity(len(offsets))
        images = [aligner.render_subset_mean(replace(identity, angles=estimate)) for estimate in angles]
    periodograms = [
        compute_tile_periodograms(offsets, estimate, symmetry, count)
        for estimate, count in zip(angles, (1, k_max), strict=True)
    ]
    return Synchronization(
        aligner.subset_indices, offsets, np.array(angles), np.array(periodograms), np.array(images), k_max, symmetry
    )


@convert_memory_errors()
def apply_poses(
    tiles: Images, poses: Average | Poses, *, kept: np.ndarray | None = None, device: DeviceName = "auto"
) -> Average:
    """Average tiles at known poses: other images of the same particles, or another selection of them.

    Parameters
    ----------
    tiles : array or ImageStack, shape (..., Y, X)
        n tiles, in the order of ``poses``.
    poses : Average or Poses
        An ``Average`` also supplies the classes and their symmetries.
    kept : array of bool, shape (n,), optional
        The tiles to include. Each stays in its class, and an included outlier joins the first class.
    device : {"auto", "cpu", "cuda", "mps"}
        The device to compute on.

    Returns
    -------
    Average
        The first class, which gives access to the others.

    Examples
    --------
    >>> apply_poses(sample("pores")[:10], Poses.make_identity(10), kept=np.arange(10) < 4).count
    4
    """
    stack = _validate_tiles(tiles)
    torch_device = choose_device(device)
    tile_poses = get_poses(poses)
    _require_pose_count(tile_poses, len(stack.data))
    is_kept = tile_poses.kept if kept is None else _validate_kept(kept, len(stack.data))
    if not is_kept.any():
        raise InputError(f"`kept` must include at least one tile; got 0 of {len(is_kept):,}.")
    with guard_device(torch_device):
        stack = _correct_channels(stack)
        if not isinstance(poses, Average):
            rendered = render_class_average(stack, replace(tile_poses, kept=is_kept), None, 1, torch_device)
            rendered = replace(rendered, aligned_by="given poses", provenance={"given_poses": True})
            return Average.from_classes([rendered], sources=stack.sources)
        _require_same_pick_centers(stack, poses)
        labels = poses.labels if poses.other_classes else np.where(tile_poses.kept, 0, OUTLIER_LABEL)
        if kept is not None:
            labels = np.where(is_kept, labels.clip(0), OUTLIER_LABEL)
        return _rebuild_average(stack, poses, labels, torch_device, has_new_images=kept is None)


@convert_memory_errors()
def aligned_tiles(tiles: Images, poses: Average | Poses, *, device: DeviceName = "auto") -> np.ndarray:
    """Transform each tile into the frame of its class average.

    Parameters
    ----------
    tiles : array or ImageStack, shape (..., Y, X)
        n tiles, in the order of ``poses``.
    poses : Average or Poses
        The poses to invert.
    device : {"auto", "cpu", "cuda", "mps"}
        The device to compute on.

    Returns
    -------
    ndarray, shape (n, Y, X) or (n, C, Y, X)
        Pixels that a tile does not cover have its median.

    Examples
    --------
    >>> poses = Poses.make_identity(1)
    >>> poses.angles[0] = np.pi / 2
    >>> np.allclose(aligned_tiles(np.rot90(np.tri(8))[None], poses), np.tri(8), atol=1e-4)
    True
    """
    data = _validate_tiles(tiles).data
    tile_poses = get_poses(poses)
    torch_device = choose_device(device)
    _require_pose_count(tile_poses, len(data))
    with guard_device(torch_device):
        channels = [render_aligned_tiles(channel, tile_poses, torch_device) for channel in data.swapaxes(0, 1)]
    return np.stack(channels, 1) if len(channels) > 1 else channels[0]


def _compute_average(
    raw_stack: ImageStack, settings: AverageSettings, device: torch.device, on_progress: ProgressCallback
) -> Average:
    channel = settings.channel or 0
    tile_count, channel_count = raw_stack.data.shape[:2]
    if channel >= channel_count:
        raise InputError(
            f"`channel` must be below {channel_count} for tiles with {format_count(channel_count, 'channel')}; "
            f"got {channel}."
        )
    raw_tiles = raw_stack.data[:, channel]
    if tile_count > 1 and (raw_tiles == raw_tiles[:, :1, :1]).all():
        raise InputError(f"`tiles` must contain structure to align; got {tile_count:,} constant tiles.")
    duplicates = find_duplicates(raw_tiles)
    stack = _correct_channels(raw_stack)
    tiles = stack.data[:, channel]
    usable_indices = np.flatnonzero(~duplicates & ~find_gross_outliers(tiles))
    if (settings.classes or 1) > len(usable_indices):
        raise InputError(
            f"`classes` must be at most the number of distinct tiles, {len(usable_indices):,}; got {settings.classes}."
        )
    usable_tiles = tiles[usable_indices] if len(usable_indices) < tile_count else tiles
    classes = classify_tiles(usable_tiles, settings, device, on_progress)
    classes = [replace(aligned_class, indices=usable_indices[aligned_class.indices]) for aligned_class in classes]
    poses, half_poses, labels = _merge_class_poses(tiles, classes)

    class_averages = []
    radii = np.zeros(tile_count)
    ellipticities = np.zeros(tile_count)
    for label, aligned_class in enumerate(classes):
        on_progress(Progress("Averaging", 3, STAGE_COUNT))
        alignment = aligned_class.alignment
        class_poses = replace(poses, kept=labels == label)
        class_half_poses = half_poses if alignment.half_poses else None
        average = render_class_average(stack, class_poses, class_half_poses, alignment.symmetry, device)
        average.significant = alignment.is_significant
        average.aligned_by = alignment.aligned_by
        average.detected_symmetry = alignment.detected_symmetry
        average.provenance = {"average": settings.model_dump(mode="json")}
        alignment_channel = average.channel(channel)
        if settings.keep_iterations:
            iterates = [aligned_class.aligner.render_subset_mean(iterate) for iterate in alignment.history]
            average.iterations = np.array([alignment_channel.unaligned, *iterates, alignment_channel.image])
        is_measured = labels.clip(0) == label  # excluded tiles are measured against the first class
        radii[is_measured], ellipticities[is_measured] = measure_particle_shapes(
            tiles[is_measured], poses[is_measured], alignment_channel.image, device
        )
        class_averages.append(average)
    outlier_mean = _compute_outlier_mean(stack, class_averages[0], labels, duplicates, device)
    return Average.from_classes(
        class_averages,
        outlier_mean,
        labels=labels,
        duplicates=duplicates,
        radii=radii,
        ellipticities=ellipticities,
        sources=stack.sources,
    )


def _merge_class_poses(tiles: np.ndarray, classes: list[AlignedClass]) -> tuple[Poses, Poses, np.ndarray]:
    """Return the poses, half-set poses and labels of all tiles.

    Outliers and duplicates get poses relative to the first class, so that ``apply_poses`` can include them.
    """
    poses = Poses.make_identity(len(tiles))
    half_poses = Poses.make_identity(len(tiles))
    labels = np.full(len(tiles), OUTLIER_LABEL)
    for label, aligned_class in enumerate(classes):
        indices = aligned_class.indices
        alignment = aligned_class.alignment
        poses[indices] = alignment.poses
        half_poses[indices] = alignment.half_poses or alignment.poses
        half_poses.kept[indices] = np.arange(len(indices)) % 2 == 0
        labels[indices[alignment.poses.kept]] = label
    first = classes[0]
    unposed_indices = np.setdiff1d(np.flatnonzero(labels == OUTLIER_LABEL), first.indices)
    if len(unposed_indices) and first.alignment.aligned_by == "detail":
        matched = first.aligner.align_to_template(tiles[unposed_indices], first.alignment.poses)
        matched.scores = poses.scores[unposed_indices]
        poses[unposed_indices] = matched
        half_poses[unposed_indices] = matched
    return poses, half_poses, labels


def _rebuild_average(
    stack: ImageStack, previous: Average, labels: np.ndarray, device: torch.device, has_new_images: bool
) -> Average:
    """Render the classes of ``previous`` with the members given by ``labels``, and drop the classes without any."""
    remaining_labels = np.unique(labels[labels != OUTLIER_LABEL])
    labels = np.where(labels == OUTLIER_LABEL, OUTLIER_LABEL, np.searchsorted(remaining_labels, labels))
    previous_classes = previous.classes
    class_averages = []
    for label, previous_label in enumerate(remaining_labels):
        source = previous_classes[previous_label]
        poses = replace(source.poses, kept=labels == label)
        average = render_class_average(stack, poses, source.half_poses, source.symmetry, device)
        average.significant = source.significant
        average.aligned_by = source.aligned_by
        average.detected_symmetry = source.detected_symmetry
        average.provenance = source.provenance | ({"given_poses": True} if has_new_images else {})
        class_averages.append(average)
    return Average.from_classes(
        class_averages,
        _compute_outlier_mean(stack, class_averages[0], labels, previous.duplicates, device),
        labels=labels,
        duplicates=previous.duplicates,
        radii=previous.radii,
        ellipticities=previous.ellipticities,
        sources=stack.sources,
    )


def _compute_outlier_mean(
    stack: ImageStack,
    first_class: ClassAverage,
    labels: np.ndarray,
    duplicates: np.ndarray | None,
    device: torch.device,
) -> np.ndarray | None:
    is_outlier = labels == OUTLIER_LABEL
    if duplicates is not None:
        is_outlier &= ~duplicates
    if not is_outlier.any():
        return None
    mean, _ = compute_channel_moments(stack.data[is_outlier], first_class.poses[is_outlier].with_all_kept(), device)
    return mean


def _correct_channels(stack: ImageStack) -> ImageStack:
    return replace(stack, data=np.stack([correct_artifacts(channel) for channel in stack.data.swapaxes(0, 1)], 1))


def _validate_tiles(tiles: Images) -> ImageStack:
    """Return ``tiles`` with shape (n, C, Y, X)."""
    stack = as_stack(tiles, "`tiles`")
    height, width = stack.data.shape[-2:]
    require_image_shape((height, width), "Each tile", MIN_TILE_SIZE_PX)
    if stack.data.dtype.kind == "c":
        raise InputError(f"`tiles` must be real; got dtype {stack.data.dtype}. Average their amplitude or their phase.")
    if stack.pixel_size_um and not np.isclose(*stack.pixel_size_um, rtol=PIXEL_SIZE_TOLERANCE):
        raise InputError(
            f"`tiles` must have square pixels to be rotated; got `pixel_size_um` {stack.pixel_size_um}. Resample them."
        )
    tile_count = stack.data.size // (stack.channel_count * height * width)
    required_bytes = BYTES_PER_PIXEL * stack.data.size + BYTES_PER_TILE * tile_count
    require_memory(required_bytes, f"Averaging {tile_count:,} tiles", "use fewer or smaller tiles")
    data = to_tile_array(stack)
    require_finite(data, "`tiles`")
    return replace(stack, data=data, grid=stack.grid.replace(axes="QCYX", origin=(0, 0), position_um=(0, 0, 0)))


def _validate_kept(kept: np.ndarray, tile_count: int) -> np.ndarray:
    values = np.asarray(kept)
    if values.shape != (tile_count,) or not np.isin(values, (0, 1)).all():
        raise InputError(
            f"`kept` must be a boolean array of shape ({tile_count},); "
            f"got shape {values.shape} and dtype {values.dtype}."
        )
    return values.astype(bool)


def _require_same_pick_centers(stack: ImageStack, average: Average) -> None:
    """Raise InputError for a second table whose picks are centered on their own localizations."""
    if not (stack.sources and average.sources and stack.pixel_size_um and (stack.sources.groups != NO_GROUP).any()):
        return
    distance_px = np.abs(stack.sources.centers_um - average.sources.centers_um).max() / stack.pixel_size_um[0]
    if distance_px > 0.5:
        raise InputError(
            f"`tiles` must have the centers at which `poses` were estimated; got centers up to {distance_px:.1f} px "
            "away. Read the table with `centers_um=poses.sources.centers_um`."
        )


def _require_pose_count(poses: Poses, tile_count: int) -> None:
    if len(poses) != tile_count:
        raise InputError(
            f"`poses` must contain one pose per tile; got {format_count(len(poses), 'pose')} "
            f"for {format_count(tile_count, 'tile')}."
        )
