"""The images and positions from which tiles were extracted."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

NO_GROUP = -1


@dataclass(frozen=True, eq=False)
class TileSources:
    """The source of each of n tiles. Indexing with a slice, a mask or an index array selects tiles."""

    names: tuple[str, ...]
    """(n,): the name of the image or the table."""
    frames: np.ndarray
    """(n,): the index of the plane in the image's flattened leading axes."""
    positions_px: np.ndarray
    """(n, 2): the (y, x) position in the image."""
    centers_um: np.ndarray
    """(n, 2): the tile's center in the world coordinates of the image or the table. NaN without a pixel size."""
    groups: np.ndarray
    """(n,): the pick's number in a table of localizations, or ``NO_GROUP``."""

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        columns = [np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(cls)]
        return cls._from_arrays(columns)

    @classmethod
    def _from_arrays(cls, columns: list[np.ndarray]) -> Self:
        names, *arrays = columns
        return cls(tuple(names.tolist()), *arrays)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, indices: Any) -> Self:
        return self._from_arrays([np.asarray(getattr(self, column.name))[indices] for column in fields(self)])
