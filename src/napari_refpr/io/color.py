"""Conversion of color images to grayscale, and the color palettes of figures and plots."""

from typing import Literal

import numpy as np

from ..schema.images import Array, Grid, ImageStack

ColorMode = Literal["gray", "channels"]
RGB_CHANNEL_NAMES = ("red", "green", "blue")
LUMINANCE_WEIGHTS = np.array([0.2125, 0.7154, 0.0721], np.float32)
CHANNEL_COLORS = ("green", "magenta", "cyan", "yellow", "red", "blue")
CURVE_COLORS = ["#3d9be9", "#f28e2b", "#4fb06d", "#e15759", "#b07aa1", "#76b7b2"]


def to_grayscale(image: Array) -> Array:
    """Return the luminance of (..., samples) gray, gray-alpha, RGB or RGBA values. Integers keep their scale."""
    if image.shape[-1] < 3:
        return image[..., 0]
    luminance = (image[..., :3] * LUMINANCE_WEIGHTS).sum(-1)
    return luminance if image.dtype.kind == "f" else luminance.round().astype(image.dtype)


def split_color_channels(image: Array, grid: Grid) -> ImageStack:
    """Return (..., Y, X, 3 or 4) RGB or RGBA values as three channels. ``grid`` has no axis for the samples."""
    axes = grid.with_rank(image.ndim - 1).axes[:-2].replace("C", "Q") + "CYX"
    return ImageStack(np.moveaxis(image[..., :3], -1, -3), grid.replace(axes=axes, channel_names=RGB_CHANNEL_NAMES))


def make_color_ramp(color_name: str) -> np.ndarray:
    """Return the two RGB endpoints of a colormap from black to ``color_name``."""
    from matplotlib.colors import to_rgb

    # matplotlib's "green" has half the intensity of napari's.
    return np.array([(0, 0, 0), to_rgb("lime" if color_name == "green" else color_name)])
