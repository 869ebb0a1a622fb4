"""The mechanisms that escape a local minimum, each on an image that needs it."""

import numpy as np
import pytest
import torch
from scipy import ndimage
from synthetic_data import compute_diffraction_pattern, compute_psnr, make_smooth_images, make_textured_shapes

import napari_refpr as rp
from napari_refpr.references.textures import make_texture
from napari_refpr.schema.convergence import ConvergenceStatus
from napari_refpr.schema.optics import FarField
from napari_refpr.schema.solver import SolverSettings
from napari_refpr.schema.value_map import ValueMap
from napari_refpr.solver.eager import EagerSolver
from napari_refpr.solver.geometries.far_field import build_far_field_problem

pytestmark = pytest.mark.filterwarnings("ignore::napari_refpr.NotConvergedWarning")


def simulate_measurement(targets, kind="default", **settings):
    return rp.simulate(targets, rp.make_reference(targets.shape[-2:], kind=kind), seed=0, **settings)


def run_first_attempt(measurement):
    solver = EagerSolver(measurement, SolverSettings())
    solver.problem = build_far_field_problem(measurement.instrument, solver.settings, max_attempt_count=1)
    solver.advance_to()
    return solver.get_result()


def test_coarse_solution_survives_exploration_at_next_level():
    targets = make_textured_shapes(60, 128)
    assert compute_psnr(run_first_attempt(simulate_measurement(targets, photons=10)).image, targets).min() > 21


def test_low_frequency_reoptimization_corrects_coarse_modes_and_keeps_detail():
    target = 0.2 + 0.6 * make_texture((128, 128), np.random.default_rng(47))
    measurement = simulate_measurement(target, photons=1e6)
    problem = build_far_field_problem(measurement.instrument, SolverSettings())
    attempt = problem.restart_policy.plan_attempts(None)[1]
    perturbed = torch.tensor(target + 0.1 * np.cos(np.linspace(0, 3 * np.pi, 128)), dtype=torch.float32)[None]
    state = problem.initializer.initialize_state(problem.make_objective(measurement.frames), attempt, perturbed)
    assert compute_psnr(state.image[0].numpy(), target) > compute_psnr(perturbed[0].numpy(), target) + 20


def make_line_targets(count, rng):
    """Return nearly one-dimensional images, whose local minima fit the frames within the noise."""
    y, x = np.indices((32, 32)) - 15.5
    angles, offsets = rng.normal(0, 0.1, (count, 1, 1)), rng.uniform(-14, 14, (count, 1, 1))
    lines = np.exp(-((x * np.cos(angles) + y * np.sin(angles) - offsets) ** 2) / rng.uniform(2, 8, (count, 1, 1)))
    return (0.25 + 0.75 * lines).astype(np.float32)


def test_total_variation_suppresses_striped_local_minima(rng):
    targets = make_line_targets(60, rng)
    assert np.sum(compute_psnr(run_first_attempt(simulate_measurement(targets, photons=1e3)).image, targets) < 36) < 5


def test_annealing_escapes_striped_local_minima(rng):
    targets = make_line_targets(60, rng)
    assert compute_psnr(rp.reconstruct(simulate_measurement(targets, photons=1e3)).image, targets).min() > 36


def test_local_minimum_at_low_dose_is_not_diagnosed_as_mismatch():
    target = make_smooth_images(128, 128)
    measurement = simulate_measurement(target, photons=10)
    problem = build_far_field_problem(measurement.instrument, SolverSettings())
    objective = problem.make_objective(measurement.frames)
    wrong_image = torch.from_numpy(target * np.linspace(0, 1, 128, dtype=np.float32))
    fit = problem.convergence_test.evaluate_fit(objective, objective.make_state(wrong_image[None]), None)
    assert fit.statuses == ConvergenceStatus.LOCAL_MINIMUM


def test_low_dose_with_blur_and_drift_reaches_global_minimum():
    targets = make_textured_shapes(8, 32)
    result = rp.reconstruct(simulate_measurement(targets, photons=30, detector={"fill_factor": 1}, bench={"drift": 1}))
    assert result.converged.all()
    assert compute_psnr(result.image, targets).min() > 16


def test_twin_ambiguity_is_resolved_with_pinhole():
    targets = make_textured_shapes(12, 32)
    result = rp.reconstruct(simulate_measurement(targets, "pinhole", photons=1e3))
    assert np.sum(compute_psnr(result.image, targets) > 25) >= 10


@pytest.mark.parametrize(("kind", "photons"), [("pinhole", 1e5), ("pinhole", 1e7), ("slit", 1e4)])
def test_weak_reference_at_high_dose_converges_to_correct_image(kind, photons):
    targets = make_smooth_images(4, 32, 32)
    result = rp.reconstruct(simulate_measurement(targets, kind, photons=photons))
    assert result.converged.all()
    assert compute_psnr(result.image, targets).min() > 35


def test_restarts_escape_local_minima_of_phase_beyond_two_pi(rng):
    targets = np.array([ndimage.gaussian_filter(make_texture((64, 64), rng), 2) for _ in range(8)])
    assert rp.reconstruct(simulate_measurement(targets, specimen="phase", max_phase=12)).converged.all()


@pytest.mark.parametrize("photons", [None, 1e3])
def test_adjacent_reference_needs_no_more_iterations_and_has_lower_error(photons):
    targets = make_smooth_images(4, 64, 64)
    overlapping, adjacent = (
        rp.reconstruct(rp.simulate(targets, rp.make_reference((64, 64), placement=placement), photons=photons, seed=0))
        for placement in ("overlapping", "adjacent")
    )
    assert adjacent.converged.all()
    assert len(adjacent.residuals) <= len(overlapping.residuals)
    min_psnr = compute_psnr(overlapping.image, targets).mean() + 1 if photons else 90
    assert compute_psnr(adjacent.image, targets).mean() > min_psnr


def test_low_flux_pinhole_is_not_reported_as_converged():
    targets = make_smooth_images(12, 32, 32) * np.linspace(0, 1, 32)
    assert not rp.reconstruct(simulate_measurement(targets, "pinhole", photons=100)).converged.any()


@pytest.mark.parametrize(("max_phase", "photons", "allowed"), [(1, 10, 0.1), (0.3, 1e3, 0.04)])
def test_phase_specimen_has_no_constant_offset(max_phase, photons, allowed):
    target = np.exp(-(np.hypot(*np.ogrid[-64:64, -64:64]) ** 2) / 800) * 0.8 + 0.1
    measurement = simulate_measurement(
        target, photons=photons, specimen="phase", max_phase=max_phase, value_range=(0, 1)
    )
    assert abs(np.mean(rp.reconstruct(measurement).image - target)) < allowed


def test_dominant_read_noise_is_not_fitted():
    targets = make_smooth_images(4, 64, 64)
    ideal_psnr, noisy_psnr = (
        compute_psnr(rp.reconstruct(simulate_measurement(targets, photons=100, detector=detector)).image, targets)
        for detector in ({}, {"read_noise": 3, "offset": 100})
    )
    assert np.max(ideal_psnr - noisy_psnr) < 5


def test_phase_specimen_converges_at_any_phase_between_the_arms():
    phase = 2 * make_smooth_images(48, 48)
    reference = rp.make_reference(phase.shape)
    fields = np.exp(1j * phase) + reference.image * np.exp(2j * np.pi * np.arange(8) / 8)[:, None, None]
    measurement = rp.Measurement(
        compute_diffraction_pattern(fields),
        reference,
        optics=FarField(has_phase_drift=True),
        value_map=ValueMap(specimen="phase", max_phase=2),
    )
    assert (run_first_attempt(measurement).phase - phase).std((1, 2)).max() < 0.05
