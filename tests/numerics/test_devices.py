import numpy as np
import pytest
import torch
from synthetic_data import make_smooth_images

import napari_refpr as rp
from napari_refpr.numerics import devices
from napari_refpr.numerics.devices import DEVICE_VARIABLE, choose_device, guard_device


@pytest.fixture
def usable_devices(monkeypatch):
    """The devices that this computer pretends to have."""
    names = set()
    monkeypatch.delenv(DEVICE_VARIABLE, raising=False)
    monkeypatch.setattr(devices, "_is_device_usable", names.__contains__)
    return names


def test_auto_takes_cuda_but_never_mps(usable_devices):
    usable_devices.add("mps")
    assert choose_device("auto").type == "cpu"
    assert choose_device("mps").type == "mps"
    usable_devices.add("cuda")
    assert choose_device("auto").type == "cuda"


def test_environment_variable_resolves_only_auto(usable_devices, monkeypatch):
    usable_devices.add("cuda")
    monkeypatch.setenv(DEVICE_VARIABLE, " CPU ")
    assert choose_device("auto").type == "cpu"
    assert choose_device("cuda").type == "cuda"


@pytest.mark.parametrize(("value", "message"), [("tpu", "must be auto, cpu"), ("cuda", "no CUDA device")])
def test_unavailable_device_raises_input_error(value, message, usable_devices, monkeypatch):
    monkeypatch.setenv(DEVICE_VARIABLE, value)
    with pytest.raises(rp.InputError, match=message):
        choose_device("auto")


def test_gpu_without_kernels_is_not_usable(monkeypatch):
    def raise_kernel_error(*_):
        raise RuntimeError("no kernel image is available")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.fft, "fft", raise_kernel_error)
    assert not devices._is_device_usable.__wrapped__("cuda")


def test_device_keyword_reaches_every_stage(monkeypatch):
    monkeypatch.setenv(DEVICE_VARIABLE, "nowhere")  # so any step that falls back on auto fails
    target, reference = make_smooth_images(48, 48), rp.make_reference((48, 48))
    built = rp.simulate(target, reference, photons=1e3, bench={"brightness": 0.9}, seed=0, device="cpu")
    assert rp.reconstruct(built, uncertainty=True, device="cpu").converged
    rp.from_frames(built.counts, built.calibration, device="cpu")
    hologram = rp.simulate(target, hologram="off-axis", photons=1e3, seed=0, device="cpu")
    assert np.isfinite(rp.reconstruct_direct(hologram, device="cpu").data).all()
    rp.from_hologram(hologram.counts, device="cpu")
    rp.learn_reference(make_smooth_images(4, 16, 16), steps=2, device="cpu")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_out_of_memory_raises_resource_error():
    with pytest.raises(rp.ResourceError, match="GPU ran out of memory"), guard_device(torch.device("cuda")):
        torch.empty(2**42, device="cuda")
