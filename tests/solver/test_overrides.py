from dataclasses import replace

import dask.array
import numpy as np
import pytest
import torch
from synthetic_data import compute_psnr, make_smooth_images

import napari_refpr as rp

TARGETS = make_smooth_images(3, 32, 32)
REFERENCE = rp.make_reference((32, 32))
MEASUREMENT = rp.simulate(TARGETS, REFERENCE, photons=1e3, seed=0)
INSTRUMENTS = [
    {},
    {"specimen": "phase"},
    {"specimen": "phase", "max_phase": 7},
    {"bench": {"drift": 1}},
    {"hologram": "off-axis"},
    {"hologram": "in-line"},
]


@pytest.mark.filterwarnings("ignore::napari_refpr.NotConvergedWarning")
@pytest.mark.parametrize("settings", INSTRUMENTS, ids=str)
def test_custom_denoiser_replaces_default(settings, monkeypatch):
    measurement = rp.simulate(TARGETS[0], REFERENCE, photons=1e3, seed=0, **settings)
    calls = []

    def record_call(images, sigma):
        calls.append((images.ndim, images.dtype, bool(torch.as_tensor(sigma).min() > 0)))
        return images

    monkeypatch.setattr("napari_refpr.priors.denoiser._load_denoiser", None)
    result = rp.reconstruct(measurement, denoiser=record_call)
    assert set(calls) == {(3, torch.float32, True)}
    assert result.provenance["custom_solver_arguments"] == ["denoiser"]


def test_oracle_denoiser_determines_result():
    result = rp.reconstruct(MEASUREMENT, denoiser=lambda images, sigma: torch.tensor(TARGETS), layers=8)
    np.testing.assert_allclose(result.image, TARGETS, atol=1e-6)


@pytest.mark.parametrize("layers", [None, 3])
@pytest.mark.parametrize("specimen", ["amplitude", "phase"])
def test_initial_estimate_is_iteration_zero_in_units_of_target(specimen, layers):
    targets = 100 + 50 * TARGETS
    measurement = rp.simulate(targets, REFERENCE, photons=1e4, specimen=specimen, seed=0)
    result = rp.reconstruct(measurement, initial_estimate=targets, layers=layers, keep_layers=True)
    np.testing.assert_allclose(result.stack[0], targets, atol=1e-3)
    assert compute_psnr((result.image - 100) / 50, TARGETS).min() > 35


def test_initial_estimate_of_hologram_is_complex_field():
    measurement = rp.simulate(TARGETS[0], hologram="in-line", photons=1e3, seed=0)
    field = np.exp(1j * TARGETS[0])
    np.testing.assert_allclose(rp.reconstruct(measurement, initial_estimate=field, layers=0).image, field, atol=1e-6)


def test_lazy_blocks_get_their_own_initial_estimates(monkeypatch):
    monkeypatch.setattr("napari_refpr.solver.lazy.BLOCK_PIXEL_COUNT", 2 * 64 * 64)
    measurement = replace(MEASUREMENT, counts=dask.array.from_array(MEASUREMENT.counts))
    np.testing.assert_allclose(rp.reconstruct(measurement, initial_estimate=TARGETS, layers=0).image, TARGETS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"denoiser": "tv"}, "callable"),
        ({"denoiser": lambda images, sigma: images[:, 1:]}, r"shape \(3, 32, 32\); got shape \(3, 31, 32\)"),
        ({"denoiser": lambda images, sigma: images, "prior": False}, "prior=True"),
        ({"initial_estimate": TARGETS[:2]}, r"\(3, 32, 32\); got \(2, 32, 32\)"),
        ({"initial_estimate": TARGETS * np.nan}, "NaN"),
        ({"initial_estimate": TARGETS + 1j}, "must be real"),
    ],
)
def test_invalid_arguments_raise_input_error(arguments, message):
    with pytest.raises(rp.InputError, match=message):
        rp.reconstruct(MEASUREMENT, **arguments)
