"""The similarity transforms that map a class average to its tiles."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np


@dataclass(eq=False)
class Poses:
    """The pose of each of n tiles relative to its class average. Indexing selects tiles, as for an array.

    Tile i is the average, mirrored left to right if ``mirrored[i]``, scaled by ``sizes[i]``, rotated by ``angles[i]``
    about ((Y − 1) / 2, (X − 1) / 2), and then translated by ``shifts[i]``.

    Parameters
    ----------
    angles : ndarray, shape (n,)
        In radians, counter-clockwise on screen.
    shifts : ndarray, shape (n, 2)
        (dy, dx) in pixels.
    mirrored : ndarray of bool, shape (n,)
        Whether the tile shows the mirror image.
    kept : ndarray of bool, shape (n,)
        Whether the tile contributes to the average.
    scores : ndarray, shape (n,)
        The correlation of the tile with the average of the other tiles.
    sizes : ndarray, shape (n,), optional
        Scale factors, by default 1.

    Examples
    --------
    >>> poses = Poses.make_identity(3)
    >>> poses.angles[1] = np.pi
    >>> poses[1:].angles.round(2).tolist()
    [3.14, 0.0]
    """

    angles: np.ndarray
    shifts: np.ndarray
    mirrored: np.ndarray
    kept: np.ndarray
    scores: np.ndarray
    sizes: np.ndarray = field(default_factory=lambda: np.ones(0))

    def __post_init__(self) -> None:
        if not np.size(self.sizes):
            self.sizes = np.ones(np.shape(self.angles))

    @classmethod
    def make_identity(cls, count: int) -> Self:
        return cls(
            angles=np.zeros(count),
            shifts=np.zeros((count, 2)),
            mirrored=np.zeros(count, bool),
            kept=np.ones(count, bool),
            scores=np.zeros(count),
        )

    def __len__(self) -> int:
        return len(self.angles)

    def __getitem__(self, indices: Any) -> Self:
        return type(self)(*(getattr(self, column.name)[indices] for column in fields(self)))

    def __setitem__(self, indices: Any, poses: Self) -> None:
        for column in fields(self):
            getattr(self, column.name)[indices] = getattr(poses, column.name)

    def copy(self) -> Self:
        return self[np.arange(len(self))]

    def with_all_kept(self) -> Self:
        return replace(self, kept=np.ones(len(self), bool))

    @property
    def handedness(self) -> np.ndarray:
        """−1 for a mirrored tile, and otherwise 1."""
        return np.where(self.mirrored, -1, 1)

    @property
    def matrices(self) -> np.ndarray:
        """(n, 2, 2): the maps from (y, x) about the average's center to the coordinates in each unshifted tile."""
        cos = np.cos(self.angles) * self.sizes
        sin = np.sin(self.angles) * self.sizes
        return np.moveaxis(np.array([[cos, -sin * self.handedness], [sin, cos * self.handedness]]), -1, 0)

    def rotate_frame(self, angle: float, flip: bool = False) -> Self:
        """Return the same alignment for an average that is mirrored if ``flip``, and rotated by −``angle``."""
        flipped = replace(self, mirrored=self.mirrored ^ flip)
        return replace(flipped, angles=(self.angles + flipped.handedness * angle) % (2 * np.pi))

    def recenter_frame(self, target_shifts: np.ndarray | float = 0) -> Self:
        """Return the same alignment for the translated average that brings the kept shifts closest to the targets."""
        offset = np.einsum("nji,nj->ni", self.matrices, self.shifts - target_shifts)[self.kept].mean(0)
        return replace(self, shifts=self.shifts - self.matrices @ offset)
