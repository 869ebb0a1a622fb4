"""The photometric interpretation of a TIFF series: color samples, palettes and inverted gray levels."""

from typing import Any

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC

from ..schema.images import Array
from .color import to_grayscale

MICROSCOPY_SERIES_KINDS = ("imagej", "ome", "lsm", "stk")
"""The formats in which a palette only sets the display of measured values."""


def get_stored_axes(series: Any) -> str:
    """Return the axes of ``series`` as stored, in which S indexes the samples of a pixel."""
    axes = series.axes.upper()
    return axes if axes.replace("S", "").endswith("YX") else "YX".rjust(len(axes), "Q")


def has_color_samples(series: Any) -> bool:
    """Return whether a pixel has several samples that are color or alpha rather than separate planes."""
    page = series.keyframe
    axes = get_stored_axes(series)
    # By default, tifffile stores any array of 3 or 4 planes as planar RGB.
    if "S" not in axes or (series.kind == "shaped" and not axes.endswith("S")):
        return False
    if page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE):
        return len(page.extrasamples) == 1 and page.extrasamples[0] != 0
    return page.samplesperpixel <= 4


def has_rgb_samples(series: Any) -> bool:
    """Return whether the decoded samples of a pixel are red, green and blue."""
    page = series.keyframe
    is_rgb = page.photometric == PHOTOMETRIC.RGB or (page.photometric == PHOTOMETRIC.YCBCR and _is_jpeg(page))
    return is_rgb and has_color_samples(series)


def is_grayscale_or_rgb_series(series: Any) -> bool:
    """Return whether the decoded values are gray planes or interleaved RGB without further interpretation."""
    is_interleaved = get_stored_axes(series).endswith("S")
    if has_color_samples(series):
        return has_rgb_samples(series) and is_interleaved
    return not (is_interleaved or _is_indexed_color(series) or _is_inverted(series))


def to_grayscale_planes(series: Any, data: Any) -> Array:
    """Convert the decoded ``data`` of ``series`` to planes (..., Y, X) whose values increase with intensity."""
    page = series.keyframe
    axes = get_stored_axes(series)
    if has_color_samples(series):
        data = _compute_luminance(page, np.moveaxis(data, axes.index("S"), -1))
    elif "S" in axes:
        data = np.moveaxis(data, axes.index("S"), -3)
    if _is_indexed_color(series):
        return _apply_palette(page.colormap, data)
    return _invert_levels(data, page.bitspersample) if _is_inverted(series) else data


def _is_jpeg(page: Any) -> bool:
    """Return whether ``page`` is JPEG-compressed, in which case the decoder converts YCbCr to RGB."""
    return page.compression in (COMPRESSION.OJPEG, COMPRESSION.JPEG)


def _is_indexed_color(series: Any) -> bool:
    return series.keyframe.photometric == PHOTOMETRIC.PALETTE and series.kind not in MICROSCOPY_SERIES_KINDS


def _is_inverted(series: Any) -> bool:
    # ImageJ writes MINISWHITE for an inverting lookup table, which changes only the display.
    return series.keyframe.photometric == PHOTOMETRIC.MINISWHITE and not series.parent.is_imagej


def _apply_palette(colormap: np.ndarray, indices: Any) -> Array:
    levels = to_grayscale(colormap.T) >> (8 if colormap.max() > 255 else 0)
    lookup_table = levels.astype(np.uint8)
    if isinstance(indices, np.ndarray):
        return lookup_table.take(indices)
    return indices.map_blocks(lookup_table.take, dtype=np.uint8)


def _invert_levels(data: Array, bit_depth: int) -> Array:
    if data.dtype.kind == "f":
        return 1 - data
    return 2**bit_depth - 1 - data if data.dtype.kind == "u" else ~data


def _compute_luminance(page: Any, samples: Array) -> Array:
    if page.photometric == PHOTOMETRIC.CIELAB or (page.photometric == PHOTOMETRIC.YCBCR and not _is_jpeg(page)):
        return samples[..., 0]
    return _compute_cmyk_luminance(samples) if page.photometric == PHOTOMETRIC.SEPARATED else to_grayscale(samples)


def _compute_cmyk_luminance(cmyk: Array) -> Array:
    max_level = np.iinfo(cmyk.dtype).max
    return (to_grayscale(max_level - cmyk) * (1 - cmyk[..., 3] / max_level)).round().astype(cmyk.dtype)
