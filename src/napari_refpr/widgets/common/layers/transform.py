"""The position of a stack of planes in the viewer's world coordinates."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Self

import numpy as np

from ....io.units import convert_unit
from ....schema.images import Array, Grid
from .lazy_array import LazyPlaneArray

PANEL_GAP_FRACTIONS = np.array([0.12, 0.05])
"""The (y, x) gaps between panels, as fractions of their longer side. The first leaves room for a caption."""


@dataclass(frozen=True, eq=False)
class LayerTransform:
    """The shape and transform of a stack, with the axes reordered so that the two displayed ones come last."""

    shape: tuple[int, ...]
    scale: np.ndarray
    translate: np.ndarray
    units: tuple[Any, ...]
    order: tuple[int, ...]
    """The source layer's axis for each of these axes."""
    affine: np.ndarray | None = None
    """The remainder of the source layer's transform, in that layer's axis order."""

    @classmethod
    def from_layer(cls, layer: Any, shape: tuple[int, ...], order: tuple[int, ...]) -> Self:
        scale = np.array(layer.scale)
        translate = np.array(layer.translate)
        origin = np.array(layer.data_to_world(np.zeros(layer.ndim)))
        unit_points = np.array([layer.data_to_world(point) for point in np.eye(layer.ndim)])
        affine = np.eye(layer.ndim + 1)
        affine[:-1, :-1] = (unit_points - origin).T / scale
        affine[:-1, -1] = origin - affine[:-1, :-1] @ translate
        is_identity = np.allclose(affine, np.eye(len(affine)))
        units = tuple(layer.units[axis] for axis in order)
        return cls(shape, scale[list(order)], translate[list(order)], units, order, None if is_identity else affine)

    @classmethod
    def from_grid(cls, shape: tuple[int, ...], grid: Grid) -> Self:
        steps = [{"Z": grid.z_step_um, "T": grid.time_step_s}.get(axis) for axis in grid.axes[:-2]]
        steps += grid.pixel_size_um or (None, None)
        units = tuple(
            "pixel" if not step else "s" if axis == "T" else "um" for axis, step in zip(grid.axes, steps, strict=True)
        )
        scale = np.array([step or 1.0 for step in steps])
        translate = scale * np.pad(grid.origin, (len(shape) - 2, 0))
        for axis, position_um in zip("ZYX", grid.position_um, strict=True):
            if axis in grid.axes and steps[grid.axes.index(axis)]:
                translate[grid.axes.index(axis)] += position_um
        return cls(tuple(shape), scale, translate, units, tuple(range(len(shape))))

    @property
    def is_transposed(self) -> bool:
        return self.order != tuple(range(len(self.order)))

    def select_region(self, index: tuple[int | slice, ...]) -> Self:
        """Return the transform of ``data[index]``. An axis with an integer index is kept, with length 1."""
        selections = [np.atleast_1d(np.arange(length)[item]) for length, item in zip(self.shape, index, strict=True)]
        start = np.array([selection[0] for selection in selections])
        return replace(self, shape=tuple(map(len, selections)), translate=self.translate + start * self.scale)

    def shift_panel(
        self, columns: float = 0, rows: float = 0, shape: tuple[int, ...] | None = None, match_height: bool = False
    ) -> Self:
        """Return the transform of a panel of ``shape``, offset by multiples of this panel's size and gap."""
        shape = shape or self.shape
        scale = self.scale.copy()
        if match_height:
            scale[-2:] *= self.shape[-2] / shape[-2]
        extent = self.scale[-2:] * self.shape[-2:]
        pitch = extent + PANEL_GAP_FRACTIONS * extent.max()
        translate = self.translate.copy()
        translate[-2:] += pitch * (rows, columns) + (scale - self.scale)[-2:] / 2
        return replace(self, shape=(*self.shape[:-2], *shape[-2:]), scale=scale, translate=translate)

    def resize_planes(self, shape: tuple[int, ...], pixel_size_um: tuple[float, float] | None = None) -> Self:
        """Return the transform of planes of ``shape`` with the same corner, and by default the same pixel size."""
        resized = replace(self, shape=(*self.shape[:-2], *shape[-2:]))
        if pixel_size_um is None:
            return resized
        unit = self.units[-1] if convert_unit(1, self.units[-1], "um") else "um"
        pixel_size = np.array(pixel_size_um) / (convert_unit(1, unit, "um") or 1)
        center_shift = np.pad((pixel_size - self.scale[-2:]) / 2, (len(self.shape) - 2, 0))
        return replace(
            resized,
            scale=np.append(self.scale[:-2], pixel_size),
            translate=self.translate + center_shift,
            units=(*self.units[:-2], unit, unit),
        )

    def to_single_plane(self) -> Self:
        """Drop the leading axes or, if the displayed axes are not the layer's last two, give them length 1."""
        if self.is_transposed:
            return replace(self, shape=(*[1] * (len(self.shape) - 2), *self.shape[-2:]))
        affine = None if self.affine is None else self.affine[-3:, -3:]
        return type(self)(self.shape[-2:], self.scale[-2:], self.translate[-2:], self.units[-2:], (0, 1), affine)

    def insert_leading_axis(self, length: int, position: float = 0) -> Self:
        affine = None
        if self.affine is not None:
            affine = np.eye(len(self.affine) + 1)
            affine[1:, 1:] = self.affine
        return type(self)(
            (length, *self.shape),
            np.insert(self.scale, 0, 1),
            np.insert(self.translate, 0, position),
            ("pixel", *self.units),
            (0, *(axis + 1 for axis in self.order)),
            affine,
        )

    def with_plane_count(self, plane_count: int) -> Self:
        """Insert a leading axis if the existing ones hold fewer than ``plane_count`` planes."""
        current_count = prod(self.shape[:-2])
        return self if current_count == plane_count else self.insert_leading_axis(plane_count // current_count)

    def make_lazy_array(self, compute_plane: Callable[[int], np.ndarray]) -> LazyPlaneArray:
        """Return an array of this shape, from a function of the flat plane index."""
        return LazyPlaneArray(self.shape, lambda *index: compute_plane(self.flatten_index(index)))

    def flatten_index(self, index: tuple[int, ...]) -> int:
        return int(np.ravel_multi_index(index, self.shape[:-2])) if index else 0

    def find_leading_index(self, world_point: tuple[float, ...]) -> tuple[int, ...]:
        """Return the indices of the plane nearest to ``world_point``."""
        index = np.rint(self._to_index(world_point)).clip(0, np.array(self.shape) - 1)
        return tuple(map(int, index[:-2]))

    def find_plane(self, world_point: tuple[float, ...]) -> int:
        """Return the flat index of the plane nearest to ``world_point``."""
        return self.flatten_index(self.find_leading_index(world_point))

    def get_plane_position(self, plane: int) -> dict[int, float]:
        """Return the world coordinate of ``plane`` on each leading axis. Axes are counted from the end."""
        index = np.array([*np.unravel_index(plane, self.shape[:-2]), 0, 0])
        point = (self.translate + self.scale * index)[np.argsort(self.order)]
        if self.affine is not None:
            point = (self.affine @ [*point, 1])[:-1]
        return {axis - len(point): float(point[axis]) for axis in self.order[:-2]}

    def overlaps_extent(self, world_corners: np.ndarray) -> bool:
        """Return whether the planes overlap a layer's ``extent.world`` in the two displayed axes."""
        corners = np.array([self._to_index((0,) * len(self.shape) + tuple(corner))[-2:] for corner in world_corners])
        return bool((corners.max(0) > -0.5).all() and (corners.min(0) < np.array(self.shape[-2:]) - 0.5).all())

    def _to_index(self, world_point: tuple[float, ...]) -> np.ndarray:
        point = np.array(world_point[-len(self.shape) :])
        if self.affine is not None:
            point = np.linalg.solve(self.affine, [*point, 1])[:-1]
        return (point[list(self.order)] - self.translate) / self.scale

    def to_layer_arguments(self, data: Array | LazyPlaneArray) -> dict[str, Any]:
        """Return the keywords of ``add_image``, in the source layer's axis order."""
        inverse_order = np.argsort(self.order)
        if self.is_transposed:
            import dask.array

            chunks = (*[1] * (data.ndim - 2), -1, -1)
            lazy_data = dask.array.from_array(data, chunks, name=False, meta=np.empty(0, data.dtype))
            data = lazy_data.transpose(*inverse_order)
        return {
            "data": data,
            "scale": self.scale[inverse_order],
            "translate": self.translate[inverse_order],
            "units": tuple(self.units[axis] for axis in inverse_order),
            "affine": self.affine,
        }
