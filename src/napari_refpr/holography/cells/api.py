"""Segmentation and measurement of a reconstruction, which is read one block of frames at a time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count, repeat
from math import prod
from typing import Any

import numpy as np
from skimage.measure import regionprops

from ...metrics.dry_mass import compute_pixel_mass_pg, require_measurable_width
from ...results.cells import CellTable
from ...results.reconstruction import Reconstruction
from ...runtime.errors import InputError, convert_memory_errors, require_type
from ...runtime.progress import Progress, ProgressCallback, ignore_progress
from ...schema.cells import REFRACTIVE_INCREMENT_ML_PER_G, DryMassSettings, SegmentationSettings
from ...schema.convergence import ConvergenceStatus
from ...schema.images import Array, Images, ImageStack, as_numeric_array, is_lazy
from .segmentation import segment_phase
from .tracking import CellTracker

type LabelledFrame = tuple[np.ndarray, np.ndarray]
"""The phase and the labels of one frame, each (Y, X)."""


def segment_cells(
    reconstruction: Reconstruction,
    *,
    min_peak_rad: float | None = None,
    min_diameter_px: float | None = None,
    split_ratio: float = 0.7,
) -> Array:
    """Find the cells in each frame's phase, split those that touch, and track them through time.

    Parameters
    ----------
    reconstruction : Reconstruction
        Of a phase specimen. Time is its T axis or else its first one.
    min_peak_rad : float, optional
        The phase that a cell must exceed. By default above the background's noise, and at least 0.18.
    min_diameter_px : float, optional
        Smaller objects are debris. By default a tenth of the typical cell's diameter.
    split_ratio : float
        Two peaks are two cells if the saddle between them is below this fraction of the lower one. 0 never splits.

    Returns
    -------
    array of int32, shape (..., Y, X)
        0 is the background, and a cell has the same label in every frame. For a lazy reconstruction, a dask array
        whose frames are held compressed.

    Raises
    ------
    InputError
        If the reconstruction has no smooth phase, or a setting is out of range.

    Examples
    --------
    >>> result = reconstruct(from_hologram(sample("off-axis"), distance_mm=0), layers=0)
    >>> int(segment_cells(result).max())
    5
    """
    return as_label_array(run_segmentation(reconstruction, SegmentationSettings.from_keywords(locals())))


def measure_cells(
    reconstruction: Reconstruction,
    labels: Images | None = None,
    refractive_increment_ml_per_g: float = REFRACTIVE_INCREMENT_ML_PER_G,
    *,
    time_step_s: float | None = None,
) -> CellTable:
    """Measure the position, area and dry mass of each cell in each frame.

    Parameters
    ----------
    reconstruction : Reconstruction
        Of a hologram with a wavelength and a pixel size.
    labels : array of int, shape (Y, X) or (..., Y, X), optional
        The cells, for all frames or for each frame, with 0 as the background. They are not renumbered. By default
        those of ``segment_cells``.
    refractive_increment_ml_per_g : float
        dn/dc of the cells' dry matter.
    time_step_s : float, optional
        The time between frames. By default that of the hologram's file, if it has one.

    Returns
    -------
    CellTable
        A dict of columns, with a row for each label in each frame. The mass is NaN in a frame without signal.

    Raises
    ------
    InputError
        If the wavelength or pixel size is unknown, ``labels`` does not match the phase, or a cell is too wide for an
        in-line hologram.

    Examples
    --------
    >>> result = reconstruct(from_hologram(sample("off-axis"), wavelength_nm=532, distance_mm=0), layers=0)
    >>> table = measure_cells(result)
    >>> table["label"].tolist(), table["dry_mass_pg"].shape
    ([1, 2, 3, 4, 5], (5,))
    """
    settings = DryMassSettings.from_keywords(locals())
    if labels is None:
        _, table = segment_and_measure(reconstruction, SegmentationSettings(), settings)
        return table
    return run_measurement(reconstruction, labels, settings)


@convert_memory_errors()
def run_segmentation(
    reconstruction: Reconstruction, settings: SegmentationSettings, on_progress: ProgressCallback = ignore_progress
) -> Array:
    """Return writable labels: a NumPy array or, for a lazy reconstruction, a compressed Zarr array in memory."""
    _require_smooth_phase(reconstruction)
    labels = _allocate_labels(reconstruction.image)
    for frame, _ in enumerate(_segment_frames(reconstruction, settings, labels), 1):
        on_progress(Progress("Segmenting cells", frame, prod(labels.shape[:-2])))
    return labels


@convert_memory_errors()
def run_measurement(
    reconstruction: Reconstruction,
    labels: Images,
    settings: DryMassSettings,
    on_progress: ProgressCallback = ignore_progress,
) -> CellTable:
    _require_calibration(reconstruction)
    label_frames = _iterate_label_frames(labels, reconstruction.image.shape)
    frames = zip(_iterate_phases(reconstruction), label_frames, strict=True)
    return _measure_frames(reconstruction, frames, settings, on_progress)


@convert_memory_errors()
def segment_and_measure(
    reconstruction: Reconstruction,
    segmentation_settings: SegmentationSettings,
    mass_settings: DryMassSettings,
    on_progress: ProgressCallback = ignore_progress,
) -> tuple[Array, CellTable]:
    """Return the results of ``run_segmentation`` and ``run_measurement``, for which each frame is computed once."""
    _require_calibration(reconstruction)
    labels = _allocate_labels(reconstruction.image)
    frames = _segment_frames(reconstruction, segmentation_settings, labels)
    return labels, _measure_frames(reconstruction, frames, mass_settings, on_progress)


def as_label_array(labels: Any) -> Array:
    """Return ``labels`` as a NumPy array or, if they are stored in chunks as in Zarr, as a dask array."""
    labels = labels.data if isinstance(labels, ImageStack) else labels
    if getattr(labels, "chunks", None) and not is_lazy(labels):
        import dask.array

        return dask.array.from_array(labels, chunks=labels.chunks, name=False)
    return as_numeric_array(labels, "`labels`")


def _require_calibration(reconstruction: Reconstruction) -> None:
    """Raise InputError unless the phase of ``reconstruction`` can be converted to dry mass."""
    _require_smooth_phase(reconstruction)
    if not (reconstruction.hologram and reconstruction.hologram.wavelength_nm):
        raise InputError("The dry mass requires a hologram with a wavelength; got `wavelength_nm`=None.")
    if not reconstruction.grid.pixel_size_um:
        raise InputError("The dry mass requires the hologram's pixel size; got `pitch_um`=None.")


def _require_smooth_phase(reconstruction: Reconstruction) -> None:
    require_type(reconstruction, Reconstruction, "the result of reconstruct", name="reconstruction")
    if not reconstruction.has_smooth_phase:
        hologram = reconstruction.hologram
        actual = f"a {hologram.kind} hologram" if hologram else f"`specimen`={reconstruction.value_map.specimen!r}"
        raise InputError(
            f"`reconstruction` must be of an off-axis or in-line hologram, or of a phase specimen; got {actual}."
        )


def _get_time_axis(reconstruction: Reconstruction) -> int:
    return max(reconstruction.grid.with_rank(reconstruction.image.ndim).axes.find("T"), 0)


def _iterate_frames(images: Any) -> Iterator[np.ndarray]:
    """Yield each plane of ``images`` (..., Y, X). Each block of a lazy array is computed once, and then released."""
    planes = images.reshape(-1, *images.shape[-2:])
    if not is_lazy(planes):
        yield from planes
        return
    for block in planes.rechunk({1: -1, 2: -1}).to_delayed().ravel():
        yield from block.compute()


def _iterate_phases(reconstruction: Reconstruction) -> Iterator[np.ndarray]:
    """Yield the phase of each frame, which is NaN if the frame has no signal."""
    has_signal = reconstruction.statuses != ConvergenceStatus.NO_SIGNAL
    return _iterate_frames(reconstruction.phase * np.where(has_signal, np.float32(1), np.nan)[..., None, None])


def _allocate_labels(image: Array) -> Any:
    if not is_lazy(image):
        return np.zeros(image.shape, np.int32)
    import zarr

    return zarr.create_array({}, shape=image.shape, chunks=(*[1] * (image.ndim - 2), *image.shape[-2:]), dtype=np.int32)


def _segment_frames(
    reconstruction: Reconstruction, settings: SegmentationSettings, labels: Array
) -> Iterator[LabelledFrame]:
    """Yield each frame, and write it to ``labels``. Every index of the axes other than time is a separate series."""
    time_axis = _get_time_axis(reconstruction)
    unused_labels = count(1)
    trackers: dict[tuple[int, ...], CellTracker] = defaultdict(lambda: CellTracker(unused_labels))
    for index, phase in zip(np.ndindex(labels.shape[:-2]), _iterate_phases(reconstruction), strict=True):
        tracker = trackers[index[:time_axis] + index[time_axis + 1 :]]
        labels[index] = frame_labels = tracker.link_frame(segment_phase(phase, settings))
        yield phase, frame_labels


def _iterate_label_frames(labels: Any, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    """Yield the integer labels of each frame of a phase of ``shape``."""
    labels = as_label_array(labels)
    if labels.shape not in (shape, shape[-2:]):
        raise InputError(f"`labels` must have the shape of the phase image, {shape}; got {labels.shape}.")
    frames = _iterate_frames(labels) if labels.shape == shape else repeat(np.asarray(labels), prod(shape[:-2]))
    for frame_labels in frames:
        if frame_labels.dtype.kind in "fc" and (is_fractional := frame_labels != frame_labels.real.round()).any():
            raise InputError(f"`labels` must be integers; got {frame_labels[is_fractional][0]:g}.")
        yield frame_labels.real.astype(np.int64).clip(0)


def _measure_frames(
    reconstruction: Reconstruction,
    frames: Iterable[LabelledFrame],
    settings: DryMassSettings,
    on_progress: ProgressCallback,
) -> CellTable:
    stack_shape = reconstruction.image.shape[:-2] or (1,)
    frame_rows = []
    for frame, (phase, labels) in enumerate(frames):
        frame_rows.append(np.insert(_measure_regions(reconstruction, phase, labels, settings), 0, frame, axis=1))
        on_progress(Progress("Measuring cells", frame + 1, prod(stack_shape)))
    frame_indices, label_values, y_um, x_um, area_um2, dry_mass_pg, touches_border = np.concatenate(frame_rows).T
    table = CellTable(
        frame=frame_indices.astype(int),
        label=label_values.astype(int),
        y_um=y_um,
        x_um=x_um,
        area_um2=area_um2,
        dry_mass_pg=dry_mass_pg,
        touches_border=touches_border.astype(bool),
    )
    if time_step_s := settings.time_step_s or reconstruction.grid.time_step_s:
        time_indices = np.unravel_index(table["frame"], stack_shape)[_get_time_axis(reconstruction)]
        table["time_s"] = time_indices * float(time_step_s)
    return table


def _measure_regions(
    reconstruction: Reconstruction, phase: np.ndarray, labels: np.ndarray, settings: DryMassSettings
) -> np.ndarray:
    """Return a row for each label, with the columns of a CellTable from "label" to "touches_border"."""
    hologram, grid = reconstruction.hologram, reconstruction.grid
    assert hologram and hologram.wavelength_nm and grid.pixel_size_um
    require_measurable_width(labels, hologram.max_phase_object_width_px)
    label_values = np.union1d(0, labels)
    optical_path_um_per_rad = hologram.wavelength_nm / 1000 / (2 * np.pi)
    rows = []
    for region in regionprops(np.searchsorted(label_values, labels), spacing=grid.pixel_size_um):
        optical_path_um = optical_path_um_per_rad * phase[region.slice][region.image].astype(float)
        masses_pg = compute_pixel_mass_pg(optical_path_um, grid.pixel_size_um, settings.refractive_increment_ml_per_g)
        touches_border = 0 in region.bbox[:2] or np.equal(region.bbox[2:], labels.shape).any()
        position_um = np.add(grid.corner_um[1:], region.centroid)
        rows.append((label_values[region.label], *position_um, region.area, masses_pg.sum(), touches_border))
    return np.reshape(rows, (-1, 6))
