"""A subset of the camera pixels, at which a separable blur is evaluated exactly without blurring the entire frame."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Self

import numpy as np
import torch
from scipy import fft, linalg
from torch import Tensor

from ..operators.blur import make_blur_transfer_function
from ..schema.optics import Blur

SAMPLE_SIZE = 2**14
"""This many pixels of each frame, in random rows and columns, determine the few dozen parameters of the bench."""
CENTER_RADIUS_PX = 16
AXIS_HALF_WIDTH_PX = 1.5
"""The sample always includes the pixels within these distances of the pattern's centre and of its two axes."""


@dataclass(frozen=True)
class PixelSample:
    frame_shape: tuple[int, int]
    blocks: list[tuple[np.ndarray, np.ndarray]]
    """Disjoint sets of pixels, each the Cartesian product of row indices and column indices."""

    @classmethod
    def from_band(cls, frame_shape: tuple[int, int], center: np.ndarray, half_widths_px: np.ndarray) -> Self:
        """Sample the rectangle around ``center``, including its axes, which alone show the arms' relative position."""
        distances = [abs(np.arange(frame_shape[axis]) - center[axis]) for axis in (0, 1)]
        rows, columns = (np.flatnonzero(distances[axis] < half_widths_px[axis]) for axis in (0, 1))
        if rows.size * columns.size <= SAMPLE_SIZE:
            return cls(frame_shape, [(rows, columns)])

        def split_lines(indices: np.ndarray, line_length: int, distance: np.ndarray) -> tuple[np.ndarray, ...]:
            """Return the lines that are sampled entirely, the others, and those of the others near the centre."""
            is_sampled = distance[indices] < AXIS_HALF_WIDTH_PX
            is_sampled[np.random.default_rng(0).permutation(len(indices))[: ceil(SAMPLE_SIZE / 2 / line_length)]] = True
            remaining = indices[~is_sampled]
            return indices[is_sampled], remaining, remaining[distance[remaining] < CENTER_RADIUS_PX]

        full_rows, other_rows, central_rows = split_lines(rows, columns.size, distances[0])
        full_columns, _, central_columns = split_lines(columns, rows.size, distances[1])
        return cls(frame_shape, [(full_rows, columns), (other_rows, full_columns), (central_rows, central_columns)])

    def gather_values(self, frames: np.ndarray) -> np.ndarray:
        """Return the (..., pixels) values of frames of shape (..., rows, columns)."""
        return frames.reshape(*frames.shape[:-2], -1).take(self._flat_indices, -1)

    def make_blur_sampler(self, blur: Blur, dtype: torch.dtype) -> Callable[[Tensor], np.ndarray]:
        """Return the function from (frames, rows, columns) to the (frames, pixels) values of the blurred frames."""
        if not blur:
            return lambda frames: self.gather_values(frames.numpy())
        y_matrix, x_matrix = (_make_blur_matrix(blur, length, dtype) for length in self.frame_shape)
        factors = [(y_matrix[rows], x_matrix[columns].T) for rows, columns in self.blocks]

        def sample_blurred(frames: Tensor) -> np.ndarray:
            blocks = [
                (left @ frames) @ right if len(left) <= right.shape[1] else left @ (frames @ right)
                for left, right in factors
            ]
            return torch.cat([block.flatten(1) for block in blocks], 1).numpy()

        return sample_blurred

    @cached_property
    def _flat_indices(self) -> np.ndarray:
        return np.concatenate([np.ravel_multi_index(np.ix_(*block), self.frame_shape).ravel() for block in self.blocks])


def _make_blur_matrix(blur: Blur, length: int, dtype: torch.dtype) -> Tensor:
    """Return the circulant matrix of the blur along one axis."""
    gain = make_blur_transfer_function(blur, (length, 1), torch.zeros((), dtype=torch.float64))[:, 0]
    return torch.from_numpy(linalg.circulant(fft.ifft(gain.numpy()).real)).to(dtype)
