"""The result of particle averaging."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

from ..metrics.fourier_ring_correlation import find_crossing_period_px
from ..metrics.radial_profile import estimate_ring_radius_px, is_closed_ring
from ..reporting.average import (
    AverageFindings,
    ClassFindings,
    choose_length_unit,
    format_caption,
    format_summary,
    make_frc_plot,
    make_radial_plot,
    make_symmetry_plot,
)
from ..reporting.plots import Plot
from ..runtime.errors import require_type
from ..schema.averaging import AlignmentMode
from ..schema.images import Grid
from ..schema.poses import Poses
from ..schema.tile_sources import TileSources

OUTLIER_LABEL = -1
PER_CHANNEL_FIELDS = ("image", "symmetrized", "variance", "unaligned", "frc", "angular_power")


@dataclass(eq=False)
class ClassAverage:
    """The images and statistics of one class, independent of any other class."""

    image: np.ndarray
    symmetrized: np.ndarray
    variance: np.ndarray
    unaligned: np.ndarray
    """The mean of the kept tiles without alignment."""
    poses: Poses
    half_poses: Poses | None = None
    """Each tile's pose as estimated within its half set alone. ``kept`` marks the first half set."""
    frc: np.ndarray | None = None
    """(rings,) or (C, rings): the correlation of the half sets at 0, 1, 2 … cycles per tile; NaN beyond the band."""
    significant: bool = False
    symmetry: int = 1
    angular_power: np.ndarray | None = None
    """(orders,) or (C, orders): the tiles' mean power at the rotational orders 0, 1, 2 …"""
    iterations: np.ndarray | None = None
    """(iterations, Y, X): the intermediate averages, with ``keep_iterations``."""
    grid: Grid = field(default_factory=Grid)
    provenance: dict[str, Any] = field(default_factory=dict)
    aligned_by: AlignmentMode = "detail"
    detected_symmetry: int | None = None
    """The order that the tiles show, if it contradicts the requested ``symmetry``."""

    @property
    def angles(self) -> np.ndarray:
        """(n,): each tile's rotation in radians."""
        return self.poses.angles

    @property
    def shifts(self) -> np.ndarray:
        """(n, 2): each tile's (dy, dx) in pixels."""
        return self.poses.shifts

    @property
    def kept(self) -> np.ndarray:
        """(n,): True for the members of this class."""
        return self.poses.kept

    @property
    def count(self) -> int:
        """The number of members."""
        return int(self.kept.sum())

    @property
    def channel_count(self) -> int:
        return len(self.image) if self.image.ndim == 3 else 1

    @property
    def resolution_px(self) -> float | None:
        """The best channel's FRC resolution: NaN without a crossing, and None if the alignment is not validated."""
        if self.frc is None or not (self.significant or self.aligned_by == "centre"):
            return None
        channels = zip(np.atleast_2d(self.frc), _with_channel_axis(self.variance), strict=True)
        periods = [find_crossing_period_px(frc, min(variance.shape), variance) for frc, variance in channels]
        return float(np.fmin.reduce(periods))

    @property
    def resolution_um(self) -> float | None:
        """``resolution_px`` in micrometres, or None without a pixel size."""
        resolution_px = self.resolution_px
        return resolution_px * max(self.grid.pixel_size_um) if resolution_px and self.grid.pixel_size_um else None

    @property
    def ring_diameter_px(self) -> float | None:
        """The peak-to-peak diameter in the first channel that shows a ring, or None."""
        for image in _with_channel_axis(self.image):
            if (radius := estimate_ring_radius_px(image)) and (self.symmetry > 2 or is_closed_ring(image, radius)):
                return 2 * radius
        return None

    def channel(self, index: int) -> Self:
        """Return the average of one channel.

        Parameters
        ----------
        index : int
            From 0. An average without a channel axis is returned as it is.
        """
        return self if self.image.ndim == 2 else replace(self, **self._select_channel_fields(index))

    def _select_channel_fields(self, index: int) -> dict[str, Any]:
        selected = {name: values[index] for name in PER_CHANNEL_FIELDS if (values := getattr(self, name)) is not None}
        grid = self.grid.replace(axes="YX", channel_names=self.grid.channel_names[index : index + 1])
        return selected | {"grid": grid}

    def get_class_findings(self) -> ClassFindings:
        is_ring_shaped = self.aligned_by == "centre" or (self.significant and self.symmetry > 2)
        return ClassFindings(
            member_count=self.count,
            mirrored_count=int(np.sum(self.poses.mirrored & self.kept)),
            aligned_by=self.aligned_by,
            is_significant=self.significant,
            symmetry=self.symmetry,
            detected_symmetry=self.detected_symmetry,
            resolution_px=self.resolution_px,
            ring_diameter_px=self.ring_diameter_px if is_ring_shaped else None,
            grid=self.grid,
        )

    def caption(self) -> str:
        """Return the member count, the symmetry and the resolution in one line."""
        return format_caption(self.get_class_findings())

    def plot(self) -> Plot:
        """Return the Fourier ring correlation of the half sets and its threshold, for ``save_plot``."""
        return make_frc_plot(self.frc, _with_channel_axis(self.variance)[0], self.grid)

    def symmetry_plot(self) -> Plot:
        """Return the power at each rotational order, for ``save_plot``. A peak at n suggests n-fold symmetry."""
        return make_symmetry_plot(self.angular_power, self.grid)

    def radial_plot(self) -> Plot:
        """Return the radial profile of ``image``, for ``save_plot``."""
        return make_radial_plot(_with_channel_axis(self.image), self.grid)


@dataclass(eq=False)
class Average(ClassAverage):
    """A class average, together with the classification of all n tiles.

    ``average_tiles`` returns the largest class, from which ``classes`` gives access to all.

    Attributes
    ----------
    image : ndarray, shape (Y, X) or (C, Y, X)
        The mean of the aligned members, with no symmetry imposed.
    symmetrized : ndarray, shaped like ``image``
        The mean with ``symmetry`` imposed.
    variance : ndarray, shaped like ``image``
        The variance of the aligned members.
    poses : Poses
        The pose of every tile relative to its own class. ``kept`` marks the members of this class.
    significant : bool
        Whether the members have a common structure that determines their angles.
    symmetry : int
        The requested rotational order or, without one, the detected order.
    labels : ndarray of int, shape (n,)
        Each tile's class, or −1 for an excluded tile.
    duplicates : ndarray of bool, shape (n,), or None
        True for a tile that is excluded because it shows the same particle as an earlier tile.
    radii : ndarray, shape (n,), or None
        Each particle's mean radius in pixels.
    ellipticities : ndarray, shape (n,), or None
        1 − minor axis / major axis of each particle.
    outlier_mean : ndarray, shaped like ``image``, or None
        The mean of the excluded tiles, without the duplicates.
    sources : TileSources or None
        The image, frame, position and group of each tile, if the tiles record them.

    Examples
    --------
    >>> average = apply_poses(sample("pores")[:10], Poses.make_identity(10), kept=np.arange(10) < 8)
    >>> average.count, average.labels[-3:].tolist()
    (8, [0, -1, -1])
    >>> print(average.summary())
    Averaged 8 of 10 tiles at the given poses.
    """

    labels: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    duplicates: np.ndarray | None = None
    radii: np.ndarray | None = None
    ellipticities: np.ndarray | None = None
    outlier_mean: np.ndarray | None = None
    other_classes: tuple[Average, ...] = ()
    sources: TileSources | None = None

    def __post_init__(self) -> None:
        if not len(self.labels):
            self.labels = np.where(self.poses.kept, 0, OUTLIER_LABEL)

    @classmethod
    def from_classes(
        cls, classes: Sequence[ClassAverage], outlier_mean: np.ndarray | None = None, **tile_fields: Any
    ) -> Self:
        """Combine ``classes`` with the per-tile fields that they have in common, such as ``labels``."""
        first, *others = (
            cls(**{column.name: getattr(average, column.name) for column in fields(ClassAverage)}, **tile_fields)
            for average in classes
        )
        return replace(first, outlier_mean=outlier_mean, other_classes=tuple(others))

    @property
    def classes(self) -> list[Average]:
        """Each class as a separate ``Average``, largest first."""
        return [replace(self, other_classes=()) if self.other_classes else self, *self.other_classes]

    def _select_channel_fields(self, index: int) -> dict[str, Any]:
        return super()._select_channel_fields(index) | {
            "outlier_mean": None if self.outlier_mean is None else self.outlier_mean[index],
            "other_classes": tuple(average.channel(index) for average in self.other_classes),
        }

    def get_particle_columns(self) -> dict[str, np.ndarray]:
        """Return each tile's class and shape as the columns of a table."""
        columns = {"class": self.labels}
        if self.radii is not None and self.ellipticities is not None:
            pixel_size, unit = choose_length_unit(self.grid, min(self.image.shape[-2:]))
            columns[f"radius_{unit.replace('µ', 'u')}"] = self.radii * pixel_size
            columns["ellipticity"] = self.ellipticities
        return columns

    def get_source_columns(self) -> dict[str, np.ndarray]:
        """Return the file, frame, position and group of each tile as the columns of a table, if they are known."""
        if self.sources is None:
            return {}
        y_px, x_px = self.sources.positions_px.T
        names = np.array(self.sources.names)
        return {"file": names, "frame": self.sources.frames, "y_px": y_px, "x_px": x_px, "group": self.sources.groups}

    def get_findings(self) -> AverageFindings:
        return AverageFindings(
            classes=[average.get_class_findings() for average in self.classes],
            tile_count=len(self.poses),
            classified_count=int(np.sum(self.labels != OUTLIER_LABEL)),
            duplicate_count=0 if self.duplicates is None else int(self.duplicates.sum()),
        )

    def summary(self) -> str:
        """Return the size, significance, resolution and symmetry of each class as text."""
        return format_summary(self.get_findings())


def get_poses(poses: Average | Poses) -> Poses:
    require_type(poses, Average | Poses, "an Average or Poses", name="poses")
    return poses.poses if isinstance(poses, Average) else poses


def _with_channel_axis(images: np.ndarray) -> np.ndarray:
    return images.reshape(-1, *images.shape[-2:])
