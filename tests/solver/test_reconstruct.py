import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import data
from synthetic_data import compute_diffraction_pattern, compute_psnr, compute_rms, make_cell_phantom, make_smooth_images

import napari_refpr as rp

TARGET, REFERENCE = make_smooth_images(33, 40), rp.make_reference((33, 40))
NOISE_FREE = rp.Measurement(compute_diffraction_pattern(TARGET + REFERENCE.image), REFERENCE)


@given(st.lists(st.integers(1, 2), max_size=2), st.integers(8, 48), st.integers(8, 48))
def test_noise_free_frames_recover_target_of_any_shape(leading, height, width):
    target, reference = make_smooth_images(*leading, height, width), rp.make_reference((height, width))
    result = rp.reconstruct(rp.Measurement(compute_diffraction_pattern(target + reference.image), reference))
    assert result.image.shape == target.shape
    assert compute_psnr(result.image, target).min() > 70
    assert result.converged.all()


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "int64", "float32", "float64"])
def test_result_has_units_of_input(dtype):
    target = (20 + 100 * TARGET - 70 * (dtype[0] != "u")).astype(dtype)
    np.testing.assert_allclose(rp.reconstruct(rp.simulate(target, REFERENCE)).image, target, atol=0.02)


@pytest.mark.parametrize("value", [0.0, 0.4, 1.0, 700])
def test_constant_target_is_recovered(value):
    result = rp.reconstruct(rp.simulate(np.full(TARGET.shape, value), REFERENCE))
    np.testing.assert_allclose(result.image, value, atol=1e-3)


@pytest.mark.parametrize("layers", [0, 1, 7])
def test_stack_contains_initial_estimate_and_all_iterates(layers):
    result = rp.reconstruct(NOISE_FREE, layers=layers, keep_layers=True)
    assert result.stack.shape == (layers + 1, *TARGET.shape)
    np.testing.assert_array_equal(result.stack[-1], result.image)
    np.testing.assert_allclose(result.stack[0], TARGET.mean(), atol=1e-4)
    assert not result.converged


def test_solver_stores_iterates_only_on_request():
    kept, baseline = (rp.Solver(NOISE_FREE, layers=3, keep_layers=keep) for keep in (True, False))
    for _ in range(2):
        kept.step()
        baseline.step()
    assert baseline.result().stack is None
    np.testing.assert_array_equal(kept.result().stack, rp.reconstruct(NOISE_FREE, layers=3, keep_layers=True).stack[:3])


@pytest.mark.parametrize("photons", [None, 1e4])
def test_phase_beyond_two_pi_is_unwrapped(photons):
    cell = make_cell_phantom(64, [(30, 34)], 22)
    measurement = rp.simulate(
        cell, rp.make_reference((64, 64)), specimen="phase", max_phase=10, photons=photons, seed=0
    )
    result = rp.reconstruct(measurement)
    assert compute_rms(result.phase - 10 * cell) < 0.01
    assert "multiples of 2π" in result.summary()


def test_residual_is_relative_amplitude_error():
    result = rp.reconstruct(NOISE_FREE, layers=5, keep_layers=True)
    expected_residuals = compute_rms(
        np.sqrt(compute_diffraction_pattern(result.stack + REFERENCE.image)) - np.sqrt(NOISE_FREE.counts)
    ) / compute_rms(np.sqrt(NOISE_FREE.counts))
    np.testing.assert_allclose(result.residuals, expected_residuals, 1e-3)
    np.testing.assert_allclose(rp.reconstruct(NOISE_FREE, layers=5).residuals[[0, 5]], expected_residuals[[0, 5]], 1e-3)


def test_counts_are_not_modified():
    for measurement in (rp.simulate(TARGET, REFERENCE, photons=100, specimen=kind) for kind in ("amplitude", "phase")):
        before = measurement.counts.copy()
        rp.reconstruct(measurement, layers=2)
        np.testing.assert_array_equal(measurement.counts, before)


def test_planes_are_independent(rng):
    stack = np.stack([TARGET, rng.random(TARGET.shape).round(), 0 * TARGET])
    batch_result = rp.reconstruct(rp.simulate(stack, REFERENCE), keep_layers=True)
    single_result = rp.reconstruct(NOISE_FREE, keep_layers=True)
    np.testing.assert_allclose(batch_result.stack[: len(single_result.stack), 0], single_result.stack, atol=1e-3)
    np.testing.assert_array_equal(batch_result.stack[-1, 2], batch_result.stack[-5, 2])  # it finished early


def test_stepping_matches_reconstruct_and_can_be_extended():
    solver = rp.Solver(NOISE_FREE, layers=6)
    while not solver.done:
        solver.step()
    np.testing.assert_allclose(solver.result().image, rp.reconstruct(NOISE_FREE, layers=6).image, atol=1e-6)
    solver.extend(60)
    while not solver.done:
        solver.step()
    assert len(solver.result().residuals) == 67
    assert compute_psnr(solver.result().image, TARGET) > 80


def test_default_method_exceeds_gradient_descent_by_20_db():
    with_prior_result, paper = (
        rp.reconstruct(NOISE_FREE, layers=20, method=method).image for method in ("default", "paper")
    )
    assert compute_psnr(with_prior_result, TARGET) > compute_psnr(paper, TARGET) + 20


@pytest.mark.parametrize("method", ["squared", "hio", "amplitude-flow"])
def test_baseline_methods_reduce_residual(method):
    residuals = rp.reconstruct(NOISE_FREE, layers=40, method=method).residuals
    assert residuals[-1] < 0.5 * residuals[0]


def test_few_saturated_pixels_cost_less_than_1_db():
    ideal = rp.simulate(TARGET, REFERENCE, photons=1e4, seed=0)
    clipped = rp.simulate(TARGET, REFERENCE, photons=1e4, seed=0, detector={"saturation": ideal.counts.max() / 5})
    assert compute_psnr(rp.reconstruct(clipped).image, TARGET) > compute_psnr(rp.reconstruct(ideal).image, TARGET) - 1


@pytest.mark.parametrize(("photons", "limit"), [(None, 0.001), (1e4, 0.008)])
def test_cell_phase_is_recovered(photons, limit):
    cell = data.cell()[245:501, 294:550].astype(float)
    phase = (cell - cell.min()) / np.ptp(cell)
    measurement = rp.simulate(cell, rp.make_reference(cell.shape), specimen="phase", photons=photons, seed=0)
    result = rp.reconstruct(measurement)
    assert compute_rms(result.phase - phase) < limit
    np.testing.assert_allclose(result.amplitude, 1, atol=1e-5)


@pytest.mark.parametrize("specimen", ["amplitude", "phase"])
def test_phase_only_reference_recovers_target(specimen):
    reference = rp.make_reference(TARGET.shape, modulation="phase")
    np.testing.assert_allclose(abs(reference.image), 1, atol=1e-6)
    assert compute_psnr(rp.reconstruct(rp.simulate(TARGET, reference, specimen=specimen)).image, TARGET) > 70


@pytest.mark.parametrize("kind", ["pinhole", "slit", "block"])
@pytest.mark.parametrize("is_complex", [False, True])
def test_separated_reference_recovers_target(kind, is_complex):
    target = (0.2 + 0.7 * make_smooth_images(16, 20)) * (
        np.exp(1j * make_smooth_images(16, 20, seed=1)) if is_complex else 1
    )
    result = rp.reconstruct(rp.simulate(target, rp.make_reference(target.shape, kind=kind)))
    assert compute_psnr(result.image, target) > 55


def test_custom_operators_recover_target(rng):
    target = make_smooth_images(6, 6)
    matrices = tuple(rng.normal(size=(200, 36)) + 1j * rng.normal(size=(200, 36)) for _ in range(2))
    measurement = rp.simulate(target, reference := rp.make_reference((6, 6)), operators=matrices)
    expected = abs(matrices[0] @ target.ravel() + matrices[1] @ reference.image.ravel()) ** 2
    np.testing.assert_allclose(measurement.counts.ravel(), expected, rtol=1e-3, atol=1e-3)
    assert compute_psnr(rp.reconstruct(measurement).image, target) > 70
    with torch.inference_mode():
        assert compute_psnr(rp.reconstruct(measurement).image, target) > 70


def test_solver_is_picklable():
    solver = rp.Solver(rp.simulate(TARGET, REFERENCE))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(solver)).result().image, solver.result().image)


def test_the_convergence_warning_names_the_callers_file():
    counts = rp.simulate(TARGET, REFERENCE).counts
    with pytest.warns(rp.NotConvergedWarning) as records:
        rp.reconstruct(rp.Measurement(counts, rp.make_reference(TARGET.shape, seed=1)))
    assert records[0].filename == __file__


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_gpu_matches_cpu(device):
    if not (torch.cuda if device == "cuda" else torch.backends.mps).is_available():
        with pytest.raises(rp.InputError, match=device.upper()):
            rp.reconstruct(NOISE_FREE, device=device)
        pytest.skip(f"no {device} device")
    measurement = rp.simulate(TARGET, REFERENCE, photons=1e3, seed=0)
    assert compute_psnr(*(rp.reconstruct(measurement, device=name).image for name in (device, "cpu"))) > 55
    assert rp.learn_reference(make_smooth_images(4, 16, 16), steps=3, device=device).image.shape == (16, 16)
    tiles = np.stack([ndimage.rotate(make_smooth_images(32, 32), angle, reshape=False) for angle in range(0, 360, 30)])
    gpu_angles, cpu_angles = (rp.average_tiles(tiles, device=name).angles for name in (device, "cpu"))
    np.testing.assert_allclose(np.exp(1j * gpu_angles), np.exp(1j * cpu_angles), atol=0.01)


@pytest.mark.parametrize("specimen", ["amplitude", "phase"])
def test_cache_blocking_does_not_change_result(specimen, monkeypatch):
    def run_reconstruction():
        target, detector = make_smooth_images(2, 61, 70), {"dead_fraction": 0.01}
        frames = rp.simulate(
            target, rp.make_reference((61, 70)), specimen=specimen, photons=1e3, detector=detector, seed=0
        )
        return rp.reconstruct(frames, layers=6).image

    whole = run_reconstruction()
    monkeypatch.setattr("napari_refpr.numerics.cache_blocking.BLOCK_SIZE", 1000)
    monkeypatch.setattr("napari_refpr.priors.denoiser.BLOCK_PIXEL_COUNT", 1000)
    assert compute_psnr(run_reconstruction(), whole).min() > 80


def test_high_dose_error_is_shot_noise_limited():
    crop = data.immunohistochemistry()[20:148, 100:228, 0].astype(float)
    target = (crop - crop.min()) / np.ptp(crop)
    photons = 1e5
    result = rp.reconstruct(rp.simulate(target, rp.make_reference(target.shape), photons=photons, seed=0))
    overlap_loss_db = 3.7
    assert compute_psnr(result.image, target) > 10 * np.log10(2 * photons) - overlap_loss_db
