"""Extracting tiles from images, and combining stacks of tiles."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from ..runtime.errors import InputError, convert_memory_errors, require_type
from ..runtime.memory import require_memory
from ..runtime.messages import format_count, format_shape
from ..schema.images import Array, Images, ImageStack, as_stack
from ..schema.tile_sources import NO_GROUP, TileSources

PIXEL_SIZE_TOLERANCE = 0.01
"""The relative difference below which two pixel sizes are equal."""


@convert_memory_errors()
def cut_tiles(image: Images, size: int, positions: ArrayLike | None = None) -> ImageStack:
    """Extract square tiles at whole-pixel offsets, with all channels.

    Parameters
    ----------
    image : array or ImageStack, shape (..., Y, X)
        One or more fields of view.
    size : int
        The side of a tile in pixels.
    positions : array, shape (n, axes), optional
        The tile centers as (y, x) in pixels, preceded by an index for each leading axis except the channel axis. By
        default the tiles form a regular grid.

    Returns
    -------
    ImageStack, shape (n, size, size) or (n, C, size, size)
        A tile that crosses the border is padded with its own median.

    Examples
    --------
    >>> cut_tiles(np.eye(32), 8, [(10, 10), (20, 12)]).data.shape
    (2, 8, 8)
    """
    stack = as_stack(image, "`image`")
    require_type(size, int | np.integer, "an integer", name="size")
    if stack.channel_count == 1:
        stack = stack.channel(None)
        tiles = _extract_tiles(stack.data, size, positions)
        sources = _locate_tiles(stack, size, positions)
        return ImageStack(tiles, stack.grid.replace(axes="QYX", origin=(0, 0)), stack.name, sources=sources)
    if positions is not None and np.shape(positions)[-1:] == (stack.data.ndim,):
        positions = np.delete(positions, stack.axes.index("C"), -1)  # clicked points include a channel index
    channels = [_extract_tiles(stack.channel(index).data, size, positions) for index in range(stack.channel_count)]
    grid = stack.grid.replace(axes="QCYX", origin=(0, 0))
    return ImageStack(np.stack(channels, 1), grid, stack.name, sources=_locate_tiles(stack.channel(0), size, positions))


@convert_memory_errors()
def pool_tiles(stacks: Sequence[Images]) -> ImageStack:
    """Concatenate the tiles of several fields or files.

    Parameters
    ----------
    stacks : sequence of arrays or ImageStacks, each of shape (..., Y, X)
        They must have the same tile shape, channel count and pixel size.

    Returns
    -------
    ImageStack, shape (n, Y, X) or (n, C, Y, X)
        With the calibration of the first stack.

    Examples
    --------
    >>> pool_tiles([np.ones((2, 8, 8)), np.ones((3, 8, 8))]).data.shape
    (5, 8, 8)
    """
    inputs = [as_stack(stack, "Each of `stacks`") for stack in stacks]
    if not inputs:
        raise InputError("`stacks` must contain at least one stack of tiles; got none.")
    first = inputs[0]
    for index, stack in enumerate(inputs[1:], 1):
        names = f"{first.name or '`stacks[0]`'} and {stack.name or f'`stacks[{index}]`'}"
        if (stack.channel_count, stack.data.shape[-2:]) != (first.channel_count, first.data.shape[-2:]):
            raise InputError(
                f"{names} must have the same tile shape and channel count; "
                f"got {_describe_tile(first)} and {_describe_tile(stack)}."
            )
        if not np.allclose(stack.pixel_size_um or 0, first.pixel_size_um or 0, rtol=PIXEL_SIZE_TOLERANCE, atol=0):
            raise InputError(
                f"{names} must have the same `pixel_size_um`; got {first.pixel_size_um} and {stack.pixel_size_um}."
            )
    tiles = np.concatenate([to_tile_array(stack) for stack in inputs])
    has_channels = first.channel_count > 1
    grid = first.grid.replace(axes="QCYX" if has_channels else "QYX", origin=(0, 0))
    sources = TileSources.concatenate([stack.sources or _locate_planes(stack) for stack in inputs])
    return ImageStack(tiles if has_channels else tiles[:, 0], grid, first.name, sources=sources)


@convert_memory_errors()
def merge_channels(channels: Sequence[Images]) -> ImageStack:
    """Combine images into the channels of one stack.

    Parameters
    ----------
    channels : sequence of arrays or ImageStacks, all of one shape (..., Y, X)
        One item per channel.

    Returns
    -------
    ImageStack, shape (..., C, Y, X)
        With the calibration of the first channel.

    Examples
    --------
    >>> merge_channels([np.eye(8), np.ones((8, 8))]).axes
    'CYX'
    """
    stacks = [as_stack(channel, "Each of `channels`").channel(None) for channel in channels]
    shapes = [stack.data.shape for stack in stacks]
    if len(set(shapes)) != 1:
        raise InputError(f"`channels` must all have the same shape; got {shapes}.")
    first = stacks[0]
    names = ["".join(stack.grid.channel_names[:1]) for stack in stacks]
    grid = first.grid.replace(axes=first.axes[:-2] + "CYX", channel_names=names)
    return ImageStack(np.stack([stack.data for stack in stacks], -3), grid, first.name, sources=first.sources)


def project_z_axis(stack: ImageStack) -> ImageStack:
    """Return the mean along the Z axis, if there is one. Its planes show the same particles."""
    if "Z" not in stack.axes:
        return stack
    z_axis = stack.axes.index("Z")
    return replace(stack[(*[slice(None)] * z_axis, 0)], data=stack.data.mean(z_axis, dtype=np.float32))


def to_tile_array(stack: ImageStack) -> np.ndarray:
    """Return the data with shape (n, C, Y, X)."""
    data = np.asarray(stack.data)
    if "C" in stack.axes:
        data = np.moveaxis(data, stack.axes.index("C"), -3)
    return data.reshape(-1, stack.channel_count, *data.shape[-2:])


def compute_grid_positions(shape: tuple[int, ...], size: int) -> np.ndarray:
    """Return the centers of the complete, non-overlapping tiles in every plane."""
    plane_indices = [np.arange(length) for length in shape[:-2]]
    centers = [np.arange(length // size) * size + (size - 1) / 2 for length in shape[-2:]]
    return np.stack(np.meshgrid(*plane_indices, *centers, indexing="ij"), -1).reshape(-1, len(shape))


def _locate_planes(stack: ImageStack) -> TileSources:
    """Return the sources of tiles that are the planes of a stack."""
    count = prod(stack.data.shape[:-2]) // stack.channel_count
    positions_px = np.tile((np.array(stack.data.shape[-2:]) - 1) / 2, (count, 1))
    unknown_centers = np.full((count, 2), np.nan)
    return TileSources((stack.name,) * count, np.arange(count), positions_px, unknown_centers, np.full(count, NO_GROUP))


def _describe_tile(stack: ImageStack) -> str:
    return f"{format_shape(stack.data.shape[-2:])} px with {format_count(stack.channel_count, 'channel')}"


def _locate_tiles(stack: ImageStack, size: int, positions: ArrayLike | None) -> TileSources:
    """Return the sources of the tiles that ``_extract_tiles`` extracts from a stack without a channel axis."""
    shape = stack.data.shape
    centers = compute_grid_positions(shape, size) if positions is None else np.array(positions, float, ndmin=2)
    plane_strides = [prod(shape[axis + 1 : -2]) for axis in range(len(shape) - 2)]
    centers_px = _compute_corners(centers, size) + (size - 1) / 2
    return TileSources(
        names=(stack.name,) * len(centers),
        frames=(np.rint(centers[:, :-2]) @ plane_strides).astype(int),
        positions_px=centers[:, -2:],
        centers_um=stack.grid.corner_um[1:] + centers_px * (stack.pixel_size_um or np.nan),
        groups=np.full(len(centers), NO_GROUP),
    )


def _compute_corners(centers: np.ndarray, size: int) -> np.ndarray:
    return np.floor(centers[:, -2:] - size / 2 + 1).astype(int)


def _extract_tiles(image: Array, size: int, positions: ArrayLike | None) -> np.ndarray:
    shape = image.shape
    if not 1 <= size <= min(shape[-2:]):
        raise InputError(
            f"The tile `size` must be 1 to {min(shape[-2:])} px in an image of {format_shape(shape[-2:])} px; "
            f"got {size}."
        )
    centers = compute_grid_positions(shape, size) if positions is None else np.array(positions, float, ndmin=2)
    if not centers.size or centers.shape[1:] != (len(shape),):
        raise InputError(
            f"`positions` must contain at least one position with {len(shape)} coordinates, one per image axis; "
            f"got shape {centers.shape}."
        )
    is_inside = ((centers >= -0.5) & (centers < np.array(shape) - 0.5)).all(1)
    if not is_inside.all():
        index = is_inside.argmin()
        raise InputError(
            f"`positions[{index}]` must lie inside the image of {format_shape(shape)} px; "
            f"got {centers[index].tolist()}."
        )
    require_memory(4 * len(centers) * size**2, "Cutting these tiles")
    tiles = np.empty((len(centers), size, size), np.result_type(image.dtype, np.float32))
    plane_indices = np.rint(centers[:, :-2]).astype(int)
    corners = _compute_corners(centers, size)
    for tile, plane_index, (top, left) in zip(tiles, plane_indices, corners, strict=True):
        crop = np.asarray(image[(*plane_index, slice(max(top, 0), top + size), slice(max(left, 0), left + size))])
        if crop.shape != tile.shape:
            tile[:] = np.median(crop)
        tile[max(-top, 0) :, max(-left, 0) :][: crop.shape[0], : crop.shape[1]] = crop
    return tiles
