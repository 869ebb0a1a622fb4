"""Linking of cells from frame to frame."""

from collections import deque
from collections.abc import Iterator

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from skimage.measure import regionprops

MAX_DISPLACEMENT_DIAMETERS = 2
"""A cell that is further than this from its last position is another cell."""
MAX_MISSED_FRAMES = 3
"""The number of consecutive frames that a cell may be absent from. Frames without any cell are not counted."""

type Discs = dict[int, tuple[float, float, float]]
"""The centroid (y, x) and the equivalent radius of each label, in pixels."""


class CellTracker:
    """Relabels the consecutive frames of one series so that a cell keeps its label.

    A cell that is not linked takes the next of ``unused_labels``.
    """

    def __init__(self, unused_labels: Iterator[int]) -> None:
        self._unused_labels = unused_labels
        self._open_tracks: deque[Discs] = deque(maxlen=MAX_MISSED_FRAMES + 1)
        """The last position of each cell, grouped by the frame in which it was last seen, latest first."""

    def link_frame(self, labels: np.ndarray) -> np.ndarray:
        """Return ``labels`` (Y, X) with each cell's label from the earlier frames."""
        cells: Discs = {
            region.label: (*region.centroid, region.equivalent_diameter_area / 2) for region in regionprops(labels)
        }
        if not cells:
            return labels
        track_labels = np.zeros(max(cells) + 1, labels.dtype)
        for tracks in self._open_tracks:
            unlinked_cells = {cell: disc for cell, disc in cells.items() if not track_labels[cell]}
            for cell, track in _match_discs(unlinked_cells, tracks):
                track_labels[cell] = track
                del tracks[track]
        for cell in cells:
            track_labels[cell] = track_labels[cell] or next(self._unused_labels)
        self._open_tracks.appendleft({int(track_labels[cell]): disc for cell, disc in cells.items()})
        return track_labels[labels]


def _match_discs(cells: Discs, tracks: Discs) -> list[tuple[int, int]]:
    """Return the (cell, track) pairs with the least total squared change in position and radius."""
    if not (cells and tracks):
        return []
    cell_discs, track_discs = np.array(list(cells.values())), np.array(list(tracks.values()))
    mean_diameters = cell_discs[:, 2, None] + track_discs[:, 2]
    costs = cdist(cell_discs, track_discs, "sqeuclidean") / (MAX_DISPLACEMENT_DIAMETERS * mean_diameters) ** 2
    rows, columns = linear_sum_assignment(costs.clip(max=1))  # 1 is the cost of leaving both unlinked
    cell_labels, track_labels = list(cells), list(tracks)
    return [
        (cell_labels[row], track_labels[column])
        for row, column in zip(rows, columns, strict=True)
        if costs[row, column] < 1
    ]
