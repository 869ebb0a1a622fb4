"""A failed allocation is a ResourceError in every interface, and is never reported as an input error."""

import errno
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
from synthetic_data import make_smooth_images
from torch.overrides import TorchFunctionMode

import napari_refpr as rp
from napari_refpr.runtime.errors import to_resource_error

IMAGE = make_smooth_images(32, 32)
REFERENCE = rp.make_reference(IMAGE.shape)
MEASUREMENT = rp.simulate(IMAGE, REFERENCE, photons=1e3, seed=0)
TILES = make_smooth_images(8, 16, 16)


def raise_torch_allocation_error(*_, **__):
    torch.empty(2**60, dtype=torch.uint8)


def raise_numpy_allocation_error(*_, **__):
    np.empty(2**60, np.uint8)


class ExhaustedMemory(TorchFunctionMode):
    def __torch_function__(self, *_):
        raise_torch_allocation_error()


@pytest.mark.parametrize(
    "call",
    [
        partial(rp.simulate, IMAGE, REFERENCE),
        partial(rp.reconstruct, MEASUREMENT),
        rp.Solver(MEASUREMENT).step,
        partial(rp.learn_reference, TILES),
        partial(rp.from_frames, MEASUREMENT.counts, REFERENCE),
        partial(rp.from_hologram, rp.sample("in-line"), wavelength_nm=532),
        partial(rp.compare_references, IMAGE, {"default": REFERENCE}),
        partial(rp.split_resolution, MEASUREMENT),
        partial(rp.average_tiles, TILES),
        partial(rp.apply_poses, TILES, rp.Poses.make_identity(8)),
    ],
)
def test_a_failed_torch_allocation_raises_resource_error(call):
    with pytest.raises(rp.ResourceError, match="computer ran out of memory"), ExhaustedMemory():
        call()


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"), "The GPU"),
        (RuntimeError("cuFFT error: CUFFT_ALLOC_FAILED"), "The GPU"),
        (RuntimeError("MPS backend out of memory"), "The GPU"),
        (RuntimeError("DefaultCPUAllocator: not enough memory"), "The computer"),
        (RuntimeError("Memory error in scipy.linalg.svd."), "The computer"),
        (RuntimeError("std::bad_alloc"), "The computer"),
        (OSError(errno.ENOMEM, "Cannot allocate memory"), "The computer"),
        (OSError(errno.ENOSPC, "No space left on device"), "None"),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), "None"),
    ],
)
def test_only_allocation_failures_are_converted(error, expected):
    assert str(to_resource_error(error)).startswith(expected)


@pytest.mark.parametrize(
    "failure", [raise_torch_allocation_error, raise_numpy_allocation_error, rp.ResourceError("refused")]
)
@pytest.mark.parametrize("function", [rp.tolerances, partial(rp.plan_dose, doses=[100], draws=1)])
def test_planning_does_not_score_a_lack_of_memory_during_calibration(function, failure, monkeypatch):
    monkeypatch.setattr("napari_refpr.planning.bench_calibration.calibrate_frames", mock.Mock(side_effect=failure))
    with pytest.raises(rp.ResourceError):
        function(IMAGE, REFERENCE, bench="typical")


def test_failed_allocation_while_reading_is_not_reported_as_a_damaged_file(working_directory):
    rp.save(REFERENCE, "a.ome.tif")
    with mock.patch("tifffile.TiffPageSeries.asarray", raise_numpy_allocation_error), pytest.raises(rp.ResourceError):
        rp.read_images("a.ome.tif")
