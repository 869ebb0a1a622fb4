"""Reading images from any supported file or directory."""

from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
from tifffile import natural_sorted

from ..runtime.errors import InputError
from ..runtime.memory import require_memory
from ..runtime.messages import format_shape
from ..schema.images import Array, Grid, ImageStack, as_numeric_array, calibrated
from ..schema.limits import require_image_shape
from . import ome_tiff, ome_zarr
from .color import ColorMode, split_color_channels, to_grayscale
from .file_sequence import infer_sequence_layout
from .files import PathLike, guard_read, is_zarr
from .mrc import MRC_SUFFIXES, read_mrc
from .records import Record, get_display_settings, get_main_array_name
from .tiff import (
    OME_XML_SUFFIX,
    TIFF_SUFFIXES,
    list_ome_set,
    list_tiff_set,
    open_tiff,
    read_tiff,
    read_tiff_grid,
)
from .tiff_photometric import is_grayscale_or_rgb_series
from .units import require_same_pixel_size
from .zarr_images import read_zarr_images

PILLOW_SUFFIXES = (".png", ".bmp", ".jpg", ".jpeg")
IMAGE_SUFFIXES = (*TIFF_SUFFIXES, *MRC_SUFFIXES, *PILLOW_SUFFIXES, ".npy")


def read_images(path: PathLike, *, lazy: bool = False, color: ColorMode = "gray") -> list[ImageStack]:
    """Read the images in a file or a directory, with their calibration.

    Parameters
    ----------
    path : str or path-like
        A TIFF, OME-Zarr, MRC, PNG, BMP, JPEG or .npy image, or a directory of numbered planes.
    lazy : bool
        Whether to return TIFF and Zarr data as dask arrays, which are read on demand.
    color : {"gray", "channels"}
        Whether RGB is converted to its luminance, or to three channels named red, green and blue.

    Returns
    -------
    list of ImageStack
        One stack (..., Y, X) for each series in a file, or one for a directory.

    Raises
    ------
    InputError
        If the file is absent, damaged or of an unsupported format, or has planes missing.
    ResourceError
        If the data do not fit in memory.

    Examples
    --------
    >>> np.save("frames.npy", np.zeros((3, 16, 16)))
    >>> [stack] = read_images("frames.npy")
    >>> stack.data.shape, stack.axes
    ((3, 16, 16), 'QYX')
    """
    if color not in get_args(ColorMode):
        raise InputError(f"`color` must be gray or channels; got {color!r}.")
    with guard_read(path) as source:
        stacks = _read_stacks(source, lazy, color)
    for stack in stacks:
        require_image_shape(as_numeric_array(stack.data, source.name).shape, source.name, min_side=1)
    stem = source.name.removesuffix(source.suffix).removesuffix(".ome")
    return [
        replace(stack, name=f"{stem} {stack.name or index}" if len(stacks) > 1 else stem)
        for index, stack in enumerate(stacks)
    ]


def read_series(
    path: PathLike, series: int | None = None, *, lazy: bool = False, color: ColorMode = "gray"
) -> ImageStack:
    """Read the series with the index ``series``, which may be None if there is only one."""
    stacks = read_images(path, lazy=lazy, color=color)
    if (series is None and len(stacks) > 1) or not 0 <= (series or 0) < len(stacks):
        raise InputError(
            f"{Path(path).name} has {len(stacks)} series, so `series` must be 0 to {len(stacks) - 1}; got {series}."
        )
    return stacks[series or 0]


def with_default_pixel_size(stack: ImageStack, pixel_size_um: float | None) -> ImageStack:
    """Set the pixel size of a stack that has none. Raise InputError if ``pixel_size_um`` contradicts the stack's."""
    if stack.pixel_size_um is None:
        return calibrated(stack, pixel_size_um=pixel_size_um)
    require_same_pixel_size(stack.pixel_size_um, pixel_size_um, "µm", stack.name, "the pixel size option")
    return stack


def read_each(path: PathLike) -> list[ImageStack]:
    """Read every image in a directory or a file separately, for example as a training set.

    Parameters
    ----------
    path : str or path-like
        A directory of images of any sizes and names, or one image file.

    Returns
    -------
    list of ImageStack
        One stack (..., Y, X) for each series of each file, in the natural order of the file names.

    Examples
    --------
    >>> np.save("small.npy", np.zeros((8, 8)))
    >>> np.save("large.npy", np.zeros((16, 16)))
    >>> [(stack.name, stack.data.shape) for stack in read_each(".")]
    [('large', (16, 16)), ('small', (8, 8))]
    """
    with guard_read(path) as source:
        files = _list_image_files(source) if source.is_dir() and not is_zarr(source) else [source]
    return [stack for file in files for stack in read_images(file)]


def read_grid(path: PathLike) -> Grid:
    """Return the axes and the calibration of the first series, reading as little data as possible."""
    with guard_read(path) as source:
        if source.suffix.lower() not in TIFF_SUFFIXES:
            return read_images(source, lazy=True)[0].grid
        with open_tiff(source) as tiff:
            record = ome_tiff.read_record(tiff)
            return Grid(**record["main"]) if record else read_tiff_grid(tiff, 0)


def list_source_files(path: PathLike) -> set[Path]:
    """Return all paths that reading ``path`` accesses, none of which may be overwritten."""
    source = Path(path).expanduser().absolute()
    if source.suffix.lower() == OME_XML_SUFFIX:
        with guard_read(source):
            return list_ome_set(source)
    if source.suffix.lower() not in TIFF_SUFFIXES or not source.is_file():
        return {source}
    with guard_read(source):
        return list_tiff_set(source)


def is_grayscale_or_rgb(path: PathLike) -> bool:
    """Return whether the stored values are gray planes or RGB even if their photometric interpretation is ignored."""
    from PIL import Image

    with guard_read(path) as source:
        if source.suffix.lower() in PILLOW_SUFFIXES:
            with Image.open(source) as image:
                return image.mode not in ("LA", "CMYK")
        if source.suffix.lower() not in TIFF_SUFFIXES:
            return True
        with open_tiff(source) as tiff:
            return is_grayscale_or_rgb_series(tiff.series[0])


def _read_stacks(path: Path, lazy: bool, color: ColorMode) -> list[ImageStack]:
    if path.is_dir():
        if not is_zarr(path):
            return _read_file_sequence(path, lazy, color)
        if record := ome_zarr.read_record(path):
            return [_make_main_stack(record, ome_zarr.read_arrays(path, record, lazy, only_main=True))]
        return read_zarr_images(path, lazy)
    suffix = path.suffix.lower()
    if suffix in PILLOW_SUFFIXES:
        return [_read_pillow_image(path, color)]
    if suffix in MRC_SUFFIXES:
        return [read_mrc(path)]
    if suffix == ".npy":
        return [_read_npy(path)]
    with open_tiff(path) as tiff:
        if record := ome_tiff.read_record(tiff):
            return [_make_main_stack(record, ome_tiff.read_arrays(tiff, record, lazy, only_main=True))]
        return read_tiff(tiff, lazy, color)


def _make_main_stack(record: Record, arrays: dict[str, Array]) -> ImageStack:
    data = arrays[get_main_array_name(record)]
    return ImageStack(data, Grid(**record["main"]), display_settings=get_display_settings(record))


def _read_npy(path: Path) -> ImageStack:
    data = np.load(path, mmap_mode="r")
    require_memory(data.nbytes, f"Reading {path.name}")
    return ImageStack(np.array(data), Grid().with_rank(max(data.ndim, 2)))


def _read_pillow_image(path: Path, color: ColorMode) -> ImageStack:
    from PIL import Image, ImageOps

    with Image.open(path) as stored_image:
        if getattr(stored_image, "n_frames", 1) > 1:
            raise InputError(f"{path.name} is an animation: save its frames as a TIFF stack.")
        image = ImageOps.exif_transpose(stored_image)
        data = np.array(image.convert("RGB") if image.mode in ("P", "PA", "CMYK") else image)
    if color == "channels" and data.shape[2:] >= (3,):
        return split_color_channels(data, Grid())
    return ImageStack(to_grayscale(data) if data.ndim == 3 else data, Grid())


def _list_image_files(directory: Path) -> list[Path]:
    """Return the images in ``directory`` in natural order, with only the first file of each multi-file set."""
    names = [
        entry.name
        for entry in directory.iterdir()
        if entry.suffix.lower() in IMAGE_SUFFIXES and not entry.name.startswith(".")
    ]
    if not names:
        raise InputError(f"There are no images in {directory}.")
    files: list[Path] = []
    covered_files: set[Path] = set()
    for name in natural_sorted(names):
        file = directory / name
        if file not in covered_files:
            files.append(file)
            covered_files |= list_source_files(file)
    return files


def _read_file_sequence(directory: Path, lazy: bool, color: ColorMode) -> list[ImageStack]:
    files = _list_image_files(directory)
    if len(files) == 1 and len(list_source_files(files[0])) > 1:
        return _read_stacks(files[0], lazy, color)
    axes, shape = infer_sequence_layout(files)
    first_stack = read_series(files[0], lazy=lazy, color=color)
    if not lazy:
        require_memory(2 * first_stack.data.nbytes * len(files), f"Reading {directory.name}")
    arrays = [first_stack.data]
    for file in files[1:]:
        array = read_series(file, lazy=lazy, color=color).data
        if array.shape != first_stack.data.shape:
            raise InputError(
                f"{file.name} must have the shape of {files[0].name} ({format_shape(first_stack.data.shape)}) "
                f"to form a stack; got {format_shape(array.shape)}."
            )
        arrays.append(array)
    data = np.stack(arrays).reshape(*shape, *first_stack.data.shape)
    leading_axes = "".join("Q" if axis in first_stack.axes else axis for axis in axes)
    return [ImageStack(data, first_stack.grid.replace(axes=leading_axes + first_stack.axes))]
