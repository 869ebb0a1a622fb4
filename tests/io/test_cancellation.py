"""Cancellation of writes from another thread."""

import threading
from concurrent.futures import CancelledError

import dask.array
import numpy as np
import pytest

import napari_refpr as rp
from napari_refpr.io.cancellation import cancel_writes_on

PLANE_COUNT = 40


@pytest.mark.parametrize("name", ["a.ome.tif", "a.ome.zarr", "a.gif"])
def test_cancelled_write_stops_computing_and_preserves_existing_file(name, working_directory):
    def write_planes(planes):
        if name.endswith(".gif"):
            rp.save_animation(planes, name, overwrite=True)
        else:
            rp.save(rp.calibrated(planes), name, overwrite=True)

    def read_all_files():
        return {path: path.read_bytes() for path in working_directory.rglob("*") if path.is_file()}

    def compute_plane(plane):
        computed_shapes.append(plane.shape)
        cancel_event.set()
        return plane

    write_planes(np.eye(8)[None])
    expected = read_all_files()
    cancel_event = threading.Event()
    computed_shapes = []
    planes = dask.array.zeros((PLANE_COUNT, 1024, 1024), dtype=np.uint8, chunks=(1, -1, -1))
    with pytest.raises(CancelledError), cancel_writes_on(cancel_event), dask.config.set(num_workers=2):
        write_planes(planes.map_blocks(compute_plane, meta=np.empty((0, 0, 0), np.uint8)))
    assert 0 < len(computed_shapes) < PLANE_COUNT / 2
    assert read_all_files() == expected
