"""Neighbourhoods of selected pixels, on which the detectors of hot pixels and outliers are built."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def gather_neighborhoods(image: np.ndarray, rows: np.ndarray, columns: np.ndarray, radius: int) -> np.ndarray:
    """Return the (n, 2 ``radius`` + 1, 2 ``radius`` + 1) windows centred on n pixels, with reflected borders."""
    size = 2 * radius + 1
    return sliding_window_view(np.pad(image, radius, "reflect"), (size, size))[rows, columns]
