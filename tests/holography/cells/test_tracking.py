from itertools import count

import numpy as np
import pytest
from skimage.draw import disk

from napari_refpr.holography.cells.tracking import CellTracker


def track_discs(*frames):
    """Return the tracked label of each disc (x, radius) in each frame."""
    tracker = CellTracker(count(1))
    tracks = []
    for discs in frames:
        labels = np.zeros((64, 256), np.int32)
        for label, (x, radius) in enumerate(discs, 1):
            labels[disk((32, x), radius)] = label
        linked = tracker.link_frame(labels)
        tracks.append([int(linked[32, x]) for x, _ in discs])
    return tracks


def test_labels_follow_cells_that_move_further_than_half_their_spacing():
    assert track_discs([(20, 10), (45, 10)], [(65, 10), (40, 10)]) == [[1, 2], [2, 1]]


def test_cell_is_linked_without_overlap_but_not_beyond_two_diameters():
    assert track_discs([(20, 10)], [(55, 10)], [(100, 10)]) == [[1], [1], [2]]


def test_size_decides_between_equally_distant_cells():
    assert track_discs([(100, 15)], [(75, 6), (125, 15)]) == [[1], [2, 1]]


@pytest.mark.parametrize(("missed_count", "expected_label"), [(3, 2), (4, 3)])
def test_label_is_kept_for_three_missed_frames(missed_count, expected_label):
    both_cells = [(20, 10), (200, 10)]
    assert track_discs(both_cells, *[both_cells[:1]] * missed_count, both_cells)[-1] == [1, expected_label]


def test_frames_without_cells_do_not_end_a_track():
    assert track_discs([(20, 10)], *[[]] * 6, [(22, 10)])[-1] == [1]


def test_latest_track_is_preferred_to_a_missed_one():
    assert track_discs([(20, 10), (50, 10)], [(50, 10)], [(33, 10)]) == [[1, 2], [2], [2]]
