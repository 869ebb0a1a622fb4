"""An array for napari whose planes are computed on demand."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np


class LazyPlaneArray:
    """A float32 array whose planes are ``compute_plane(*leading_indices)``."""

    def __init__(self, shape: tuple[int, ...], compute_plane: Callable[..., np.ndarray]) -> None:
        self.shape = tuple(shape)
        self.dtype = np.dtype(np.float32)
        self.ndim = len(shape)
        self.size = prod(shape)
        self._compute_plane = compute_plane

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> np.ndarray:
        *leading_key, row_key, column_key = self._expand_key(key)
        selections = [np.arange(length)[item] for length, item in zip(self.shape[:-2], leading_key, strict=True)]
        planes = []
        for positions in np.ndindex(*(selection.size for selection in selections)):
            index = [int(selection.flat[position]) for selection, position in zip(selections, positions, strict=True)]
            planes.append(self._compute_plane(*index)[row_key, column_key])
        leading_shape = [selection.size for selection in selections if selection.ndim]
        plane_shape = np.broadcast_to(0, self.shape[-2:])[row_key, column_key].shape
        return np.array(planes, self.dtype).reshape((*leading_shape, *plane_shape))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[...], dtype)

    def _expand_key(self, key: Any) -> list[Any]:
        """Return one item for each axis, with full slices for the ellipsis or the missing axes."""
        items = list(np.index_exp[key])
        if not any(item is ... for item in items):
            items.append(...)
        position = next(position for position, item in enumerate(items) if item is ...)
        items[position : position + 1] = [slice(None)] * (self.ndim - len(items) + 1)
        return items
