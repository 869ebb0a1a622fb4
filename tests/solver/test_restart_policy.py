"""Each of these fails without one of the solver's heuristics."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from scipy import ndimage
from synthetic_data import compute_psnr, make_smooth_images, make_textured_shapes

import napari_refpr as rp
from napari_refpr.numerics.rescaling import normalize_min_max
from napari_refpr.schema.solver import SolverSettings
from napari_refpr.solver.eager import EagerSolver
from napari_refpr.solver.iteration import IterationParameters
from napari_refpr.solver.problem import Attempt


def simulate_measurement(targets, **settings):
    return rp.simulate(targets, rp.make_reference(targets.shape[-2:]), seed=0, **settings)


def compute_result_psnr(targets, layers=None, **settings):
    return compute_psnr(rp.reconstruct(simulate_measurement(targets, **settings), layers=layers).image, targets)


@pytest.mark.parametrize("photons", [100, 1e4])
def test_stack_starts_at_constant_image_and_improves_through_named_stages(photons):
    smooth_target = normalize_min_max(ndimage.gaussian_filter(np.random.default_rng(0).random((128, 128)), 8))
    targets = np.array([*make_textured_shapes(2, 128), smooth_target])
    result = rp.reconstruct(simulate_measurement(targets, photons=photons), keep_layers=True)
    assert [name for _, name in result.stages] == ["coarse 16 px", "coarse 32 px", "search", "refinement"]
    np.testing.assert_allclose(result.stack[0], targets.mean((1, 2), keepdims=True) + 0 * targets, atol=0.01)
    psnrs = compute_psnr(result.stack, targets)
    assert (np.maximum.accumulate(psnrs) - psnrs).max() < 1.5
    assert psnrs[-1].min() > 30
    assert (result.residuals[-1] < result.residuals[0]).all()


def test_search_schedule_converges_in_final_iterations():
    assert compute_result_psnr(make_smooth_images(8, 64, 64), layers=20).mean() > 60


def test_noise_free_plane_stops_within_attempt():
    assert len(rp.reconstruct(simulate_measurement(make_textured_shapes(100, 32))).residuals) < 80


def test_modes_behind_beam_stop_get_enough_iterations():
    assert (
        compute_result_psnr(make_smooth_images(8, 64, 64)[:2], photons=1e4, detector={"beam_stop_radius": 3}).min() > 41
    )


def test_blurred_frames_reach_expected_psnr():
    actual = compute_result_psnr(make_textured_shapes(60, 32), photons=1e4, detector={"fill_factor": 1})
    assert actual.min() > 41
    assert actual.mean() > 42.5


def test_high_dose_gets_additional_iterations():
    assert compute_result_psnr(make_smooth_images(4, 64, 64), photons=1e6).min() > 61.7


def test_unbounded_phase_converges_without_overshoot():
    result = rp.reconstruct(simulate_measurement(make_smooth_images(16, 64, 64), specimen="phase", max_phase=7))
    assert result.converged.all()
    assert len(result.residuals) < 200


def test_plane_reverts_to_its_best_attempt():
    solver = EagerSolver(simulate_measurement(make_smooth_images(32, 32)), SolverSettings(keep_layers=True))
    attempts = [*solver.problem.restart_policy.plan_attempts(8), Attempt([IterationParameters(9)] * 3, [])]
    policy = mock.Mock(plan_attempts=lambda *_: attempts, max_marginal_attempts=3)
    solver.problem = replace(solver.problem, restart_policy=policy)
    solver.advance_to()
    result = solver.get_result()
    assert result.residuals[-2] > 3 * result.residuals[-4]
    assert result.residuals[-1] == pytest.approx(result.residuals[-4])
    np.testing.assert_array_equal(result.image, result.stack[-4])


def test_accepted_image_stays_in_stack_while_later_attempts_challenge_it():
    target = make_smooth_images(32, 32)
    result = rp.reconstruct(simulate_measurement(target, photons=10), keep_layers=True)
    starts = {name: iteration for iteration, name in result.stages}
    second_attempt = result.stack[starts["attempt 2"] : starts["attempt 3"] - 1]
    assert (second_attempt == result.stack[starts["attempt 2"] - 1]).all()
