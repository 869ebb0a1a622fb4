"""Reading the TIFF files of microscopes and Fiji."""

import glob
import logging
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import parse, tostring

import numpy as np
import tifffile

from ..numerics.batching import iterate_batch_slices
from ..runtime.errors import MissingPlanesError
from ..runtime.memory import require_memory
from ..runtime.messages import format_shape
from ..schema.images import Array, Grid, ImageStack
from ..schema.limits import require_image_shape
from .color import ColorMode, split_color_channels
from .files import guard_read
from .ome_xml import find_ome_metadata_file_name, list_ome_file_names
from .tiff_calibration import read_series_grid
from .tiff_integrity import has_all_pages, has_full_segments, is_series_complete
from .tiff_photometric import get_stored_axes, has_color_samples, has_rgb_samples, to_grayscale_planes

TIFF_SUFFIXES = (".tif", ".tiff", ".lsm", ".stk", ".btf", ".tf8")
OME_XML_SUFFIX = ".ome"
MAX_UNNAMED_CHANNEL_COUNT = 7
"""The most channels that Fiji can color. By default tifffile labels the planes of any stack as channels."""
MAX_CHUNK_PIXEL_COUNT = 2**22


@contextmanager
def open_tiff(path: Path) -> Iterator[tifffile.TiffFile]:
    """Open a TIFF file or an OME companion file, and raise MissingPlanesError if pages are absent."""
    with _silence_tifffile(), _open_with_metadata(path) as tiff:
        for series in tiff.series:
            require_image_shape(series.keyframe.shaped[2:4], f"An image in {path.name}", min_side=1)
        if not has_all_pages(tiff):
            raise MissingPlanesError(
                f"{path.name} has planes missing: it is truncated, or other files of its set are absent."
            )
        yield tiff


@contextmanager
def _silence_tifffile() -> Iterator[None]:
    """Drop this thread's log records, as a damaged file is reported by one exception."""
    thread_id = threading.get_ident()

    def is_from_other_thread(record: logging.LogRecord) -> bool:
        return record.thread != thread_id

    tifffile.logger().addFilter(is_from_other_thread)
    try:
        yield
    finally:
        tifffile.logger().removeFilter(is_from_other_thread)


def _open_with_metadata(path: Path) -> tifffile.TiffFile:
    """Open a file with the OME-XML that it refers to, and without a description that contradicts its pages."""
    if path.suffix.lower() == OME_XML_SUFFIX:
        ome_xml = _read_ome_xml(path)
        return tifffile.TiffFile(path.parent / list_ome_file_names(ome_xml)[0], omexml=ome_xml)
    with ExitStack() as cleanup:
        tiff = cleanup.enter_context(tifffile.TiffFile(path))
        if metadata_name := find_ome_metadata_file_name(tiff.ome_metadata):
            metadata_path = path.parent / metadata_name
            ome_xml = _read_ome_xml(metadata_path)
            # tifffile takes the opened file for the one that the XML came from, which a master file's planes are in.
            return tifffile.TiffFile(
                metadata_path if metadata_path.suffix.lower() in TIFF_SUFFIXES else path, omexml=ome_xml
            )
        if (
            tiff.pages
            and tiff.is_shaped
            and not all(map(_matches_description, tiff.series, tiff.shaped_metadata or (), strict=False))
        ):
            return tifffile.TiffFile(path, is_shaped=False)
        cleanup.pop_all()
        return tiff


def _read_ome_xml(path: Path) -> str:
    if not path.is_file():
        raise MissingPlanesError(f"{path.name}, which describes the planes of this OME-TIFF set, is absent.")
    if path.suffix.lower() not in TIFF_SUFFIXES:
        return tostring(parse(path).getroot(), "unicode")
    with tifffile.TiffFile(path) as tiff:
        return tiff.ome_metadata or ""


def _matches_description(series: Any, metadata: dict[str, Any]) -> bool:
    """Return whether the shape that tifffile once recorded consists of whole pages that exist."""
    page_shape, shape = ([side for side in sides if side > 1] for sides in (series.keyframe.shape, metadata["shape"]))
    return (
        shape[len(shape) - len(page_shape) :] == page_shape
        and prod(shape) == series.size
        and is_series_complete(series)
    )


def read_tiff(tiff: tifffile.TiffFile, lazy: bool, color: ColorMode) -> list[ImageStack]:
    """Return a stack for each series, except for thumbnails."""
    indices = [index for index, series in enumerate(tiff.series) if index == 0 or not _is_thumbnail(series)]
    if not lazy:
        byte_count = sum(tiff.series[index].nbytes for index in indices)
        require_memory(2 * byte_count, f"Reading {tiff.filename}", "read it lazily")
    stacks = []
    for index in indices:
        series = tiff.series[index]
        grid = read_tiff_grid(tiff, index)
        data = read_series_data(tiff, index, lazy)
        if color == "channels" and has_rgb_samples(series):
            stack = split_color_channels(np.moveaxis(data, get_stored_axes(series).index("S"), -1), grid)
        else:
            stack = ImageStack(to_grayscale_planes(series, data), grid)
        stacks.append(replace(stack, name=series.name if len(indices) > 1 else ""))
    # tifffile makes a series of each plane of a stack that was appended plane by plane.
    are_uniform_planes = (
        stacks[0].data.ndim == 2 and len({(stack.data.shape, stack.data.dtype) for stack in stacks}) == 1
    )
    if len(stacks) > 1 and are_uniform_planes and tiff.series[0].kind == "shaped":
        return [ImageStack(np.stack([stack.data for stack in stacks]), stacks[0].grid.with_rank(3))]
    return stacks


def read_tiff_grid(tiff: tifffile.TiffFile, series_index: int) -> Grid:
    """Return the grid that ``read_tiff`` gives to a series, without reading its pixels."""
    series = tiff.series[series_index]
    stored_axes = get_stored_axes(series)
    axes = stored_axes.replace("S", "")
    if "S" in stored_axes and not has_color_samples(series):
        sample_axis = "Q" if "C" in axes or series.kind == "shaped" else "C"
        axes = axes[:-2] + sample_axis + axes[-2:]
    grid = read_series_grid(tiff, series_index, axes.replace("I", "Q"))
    if stored_axes == "CYX" and series.shape[0] > MAX_UNNAMED_CHANNEL_COUNT and not grid.channel_names:
        return grid.replace(axes="QYX")
    return grid


def read_series_data(tiff: tifffile.TiffFile, series_index: int, lazy: bool) -> Array:
    """Return the decoded values of a series, as a dask array if ``lazy``."""
    series = tiff.series[series_index]
    page = series.keyframe
    byte_count = page.nbytes if lazy else series.nbytes
    require_memory(2 * byte_count, f"An image of {format_shape(series.shape)} px", "it is too large")
    if not lazy:
        _require_full_segments(series, tiff.filename)
        return series.asarray()
    import dask
    import dask.array

    data_offset = None if series.is_multifile else series.dataoffset
    if data_offset is not None:
        _require_full_segments(series, tiff.filename)
    stored_dtype = series.dtype.newbyteorder(tiff.byteorder)
    chunks = []
    for pages in iterate_batch_slices(series.size // page.size, page.size, MAX_CHUNK_PIXEL_COUNT):
        task = dask.delayed(_read_pages)(
            tiff.filehandle.path, series_index, data_offset, page.shape, stored_dtype, pages
        )
        chunks.append(dask.array.from_delayed(task, (pages.stop - pages.start, *page.shape), series.dtype))
    return dask.array.concatenate(chunks).reshape(series.shape)


def _read_pages(
    path: str, series_index: int, data_offset: int | None, page_shape: tuple[int, ...], dtype: np.dtype, pages: slice
) -> np.ndarray:
    """Read a range of pages. A ``data_offset`` means that they are uncompressed and contiguous."""
    page_size = prod(page_shape)
    page_count = pages.stop - pages.start
    with guard_read(path):
        if data_offset is None:
            with _silence_tifffile(), _open_with_metadata(Path(path)) as tiff:
                _require_full_segments(tiff.series[series_index][pages], tiff.filename)
                return tiff.asarray(pages, series=series_index).reshape(page_count, *page_shape)
        start = data_offset + pages.start * page_size * dtype.itemsize
        values = np.fromfile(path, dtype, page_size * page_count, offset=start)
        return values.astype(dtype.newbyteorder("="), copy=False).reshape(page_count, *page_shape)


def _require_full_segments(pages: Iterable[Any], file_name: str) -> None:
    for page in pages:
        if page is None or not has_full_segments(page):
            raise MissingPlanesError(f"{file_name} is damaged: a page, or a part of one of its strips, is missing.")


def list_tiff_set(path: Path) -> set[Path]:
    """Return ``path`` and the other files of its OME-TIFF or Micro-Manager set."""
    with _silence_tifffile(), tifffile.TiffFile(path) as tiff:
        if tiff.is_mmstack:  # its files are linked only by their names
            prefix = path.name.split("_MMStack")[0]
            return {path, *path.parent.glob(f"{glob.escape(prefix)}_MMStack*.tif")}
        ome_xml = tiff.ome_metadata
    if metadata_name := find_ome_metadata_file_name(ome_xml):
        return {path, *list_ome_set(path.parent / metadata_name)}
    return {path, *(path.parent / name for name in list_ome_file_names(ome_xml))}


def list_ome_set(path: Path) -> set[Path]:
    return {path, *(path.parent / name for name in list_ome_file_names(_read_ome_xml(path)))}


def _is_thumbnail(series: Any) -> bool:
    """Return whether a series other than the first is a thumbnail."""
    return series.keyframe.is_reduced or series.kind == "lsm"
