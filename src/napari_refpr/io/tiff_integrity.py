"""Detecting the data that a TIFF file lacks, for which tifffile would substitute zeros."""

from math import ceil, prod
from pathlib import Path
from typing import Any

import tifffile
from tifffile import COMPRESSION

BYTE_STREAM_COMPRESSIONS = (
    COMPRESSION.ADOBE_DEFLATE,
    COMPRESSION.DEFLATE,
    COMPRESSION.LZMA,
    COMPRESSION.LZW,
    COMPRESSION.PACKBITS,
    COMPRESSION.ZSTD,
    COMPRESSION.ZSTD_DEPRECATED,
)
"""The codecs whose output has no shape. The image codecs, such as JPEG, raise an error for a wrong shape."""
MAX_PADDING_BYTES = 16
MICRO_MANAGER_AXIS_KEYS = ("Channels", "Slices", "Frames", "Positions")


def has_all_pages(tiff: tifffile.TiffFile) -> bool:
    """Return whether the file has every page that its structure declares."""
    if not (tiff.pages and _has_terminated_page_chain(tiff) and all(map(is_series_complete, tiff.series))):
        return False
    stored_plane_count = sum(series.size // series.keyframe.size for series in tiff.series)
    if tiff.series[0].kind == "mmstack":  # tifffile returns a subset if the other files are absent
        summary = (tiff.micromanager_metadata or {}).get("Summary", {})
        return stored_plane_count >= prod(int(summary.get(key, 1)) for key in MICRO_MANAGER_AXIS_KEYS)
    # Planes may follow the only page without pages of their own. Without such bytes, a description is only stale.
    return not (tiff.series[0].kind in ("generic", "uniform") and _has_description(tiff) and _has_orphan_bytes(tiff))


def is_series_complete(series: Any) -> bool:
    """Return whether every page exists, and all its strips or tiles lie within its file."""
    if series.is_truncated:  # only the first page has tags
        return series.dataoffset is None or series.dataoffset + series.nbytes <= series.parent.filehandle.size
    return all(
        page is not None
        and min(len(page.dataoffsets), len(page.databytecounts)) >= prod(page.keyframe.chunked)
        and all(page.databytecounts)
        and _get_data_end(page) <= page.parent.filehandle.size
        for page in series
    )


def has_full_segments(page: Any) -> bool:
    """Return whether each strip or tile of ``page`` decodes to all its samples."""
    keyframe = page.keyframe
    if keyframe.compression == COMPRESSION.NONE:
        byte_counts = page.databytecounts
    elif keyframe.compression in BYTE_STREAM_COMPRESSIONS:
        byte_counts = _measure_decompressed_segments(page)
    else:
        return True
    if keyframe.is_contiguous:
        return sum(byte_counts) >= keyframe.nbytes
    return all(_is_segment_full(keyframe, *segment) for segment in enumerate(byte_counts[: prod(keyframe.chunked)]))


def _measure_decompressed_segments(page: Any) -> list[int]:
    from imagecodecs import bitorder_decode

    decompress = tifffile.TIFF.DECOMPRESSORS[page.keyframe.compression]
    byte_counts = []
    with Path(page.parent.filehandle.path).open("rb") as file:
        for offset, byte_count in zip(page.dataoffsets, page.databytecounts, strict=False):
            file.seek(offset)
            segment = file.read(byte_count)
            byte_counts.append(len(decompress(bitorder_decode(segment) if page.keyframe.fillorder == 2 else segment)))
    return byte_counts


def _is_segment_full(page: Any, index: int, byte_count: int) -> bool:
    """A tile at the border may also be cropped to the image, in height or in both directions."""
    _, (_, z, y, x, _), (depth, height, width, sample_count) = page.decode(None, index)
    bits_per_pixel = (
        sum(page.bitspersample) if isinstance(page.bitspersample, tuple) else page.bitspersample * sample_count
    )
    cropped_row_count = min(depth, page.imagedepth - z) * min(height, page.imagelength - y)
    row_bytes, cropped_row_bytes = (
        ceil(side * bits_per_pixel / 8) for side in (width, min(width, page.imagewidth - x))
    )
    return byte_count >= depth * height * row_bytes or byte_count in (
        cropped_row_count * row_bytes,
        cropped_row_count * cropped_row_bytes,
    )


def _has_terminated_page_chain(tiff: Any) -> bool:
    if tiff.is_scanimage and not tiff.is_bigtiff:  # its offsets overflow, so tifffile does not follow them
        return True
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    return tiff.filehandle.read(tiff.tiff.offsetsize) == bytes(tiff.tiff.offsetsize)


def _has_description(tiff: Any) -> bool:
    return tiff.pages.first.is_imagej or tiff.pages.first.is_shaped


def _has_orphan_bytes(tiff: Any) -> bool:
    """Return whether the file continues after its last page's tags and data."""
    pages = [tiff.pages.first, tiff.pages[-1].aspage()]
    tag_ends = [tag.valueoffset + tag.valuebytecount for page in pages for tag in page.tags]
    end = max(tiff.pages.next_page_offset + tiff.tiff.offsetsize, *map(_get_data_end, pages), *tag_ends)
    return tiff.filehandle.size - end > MAX_PADDING_BYTES


def _get_data_end(page: Any) -> int:
    return max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)))
