"""Selection of the torch device. Every other module obtains its device here."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache

import numpy as np
import torch

from ..runtime.errors import InputError, convert_memory_errors

DEVICE_VARIABLE = "NAPARI_REFPR_DEVICE"
"""The environment variable that resolves ``device="auto"``."""

CUDA_BYTES_PER_PIXEL = 256
MAX_BATCH_PIXEL_COUNTS = {"cpu": 2**20, "mps": 2**23, "cuda": 2**27}
"""In camera pixels, by device type."""

_MPS_LOCK = threading.RLock()


def choose_device(name: str) -> torch.device:
    """Resolve a device name. "auto" never selects MPS, on which most torch versions lack or miscompute operations."""
    if name == "auto":
        name = os.environ.get(DEVICE_VARIABLE, "").strip().lower() or "auto"
    if name == "auto":
        name = "cuda" if _is_device_usable("cuda") else "cpu"
    if name not in ("cpu", "cuda", "mps"):
        raise InputError(f"{DEVICE_VARIABLE} must be auto, cpu, cuda or mps; got {name!r}.")
    if name != "cpu" and not _is_device_usable(name):
        raise InputError(f"`device` is {name!r}, but torch finds no {name.upper()} device; choose auto or cpu.")
    return torch.device(name)


@cache
def _is_device_usable(name: str) -> bool:
    """Run a small FFT, as torch also reports GPUs for which it has no kernels."""
    if not (torch.cuda if name == "cuda" else torch.backends.mps).is_available():
        return False
    try:
        return float(torch.fft.fft(torch.ones(4, device=name))[0].real) == 4
    except RuntimeError, AssertionError:
        return False


@contextmanager
def guard_device(device: torch.device) -> Iterator[None]:
    """Raise failed allocations as ResourceError, and serialize MPS, which aborts the process on concurrent use."""
    with convert_memory_errors(), _MPS_LOCK if device.type == "mps" else nullcontext():
        yield


def get_batch_pixel_count(device: torch.device) -> int:
    """Return the camera pixels per batch: as many as fit a CPU's cache, or a safe fraction of a GPU's free memory."""
    pixel_count = MAX_BATCH_PIXEL_COUNTS[device.type]
    if device.type == "cuda":
        free_bytes, _ = torch.cuda.mem_get_info(device)
        return min(pixel_count, free_bytes // CUDA_BYTES_PER_PIXEL)
    return pixel_count


def to_tensor(array: np.ndarray, device: torch.device | str = "cpu") -> torch.Tensor:
    """Convert to single precision, which every device supports. The result may alias ``array``."""
    dtype = np.complex64 if np.iscomplexobj(array) else np.float32
    return torch.from_numpy(np.require(array, dtype, ["C", "W"])).to(device)


def to_double(values: torch.Tensor) -> torch.Tensor:
    """Convert to double precision on the same device or, for MPS, which lacks that type, on the CPU."""
    return (values.cpu() if values.is_mps else values).double()
