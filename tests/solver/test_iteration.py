import numpy as np
import pytest
import torch
from synthetic_data import compute_diffraction_pattern, compute_psnr, make_smooth_images

import napari_refpr as rp
from napari_refpr.numerics.tensors import compute_intensity
from napari_refpr.operators.fourier import RealFourierOperator
from napari_refpr.priors.constraints import BoxConstraint
from napari_refpr.solver.iteration import IterationParameters, IterationState, Objective, run_iterations
from napari_refpr.solver.likelihood import Likelihood


@pytest.mark.parametrize("photons", [None, 100])
def test_paper_method_matches_published_algorithm_2(photons, rng):
    target, reference = make_smooth_images(15, 20), rng.random((15, 20))
    counts = (
        compute_diffraction_pattern(target + reference)
        if photons is None
        else rng.poisson(photons * compute_diffraction_pattern(target + reference))
    )
    amplitudes, estimate = np.sqrt(np.fft.ifftshift(counts) / (photons or 1)), np.zeros((15, 20))
    for _ in range(6):
        wave = np.fft.fft2(estimate + reference, (30, 40), norm="ortho")
        gradient = np.fft.ifft2(wave - amplitudes * np.exp(1j * np.angle(wave)), norm="ortho")
        estimate = (estimate - gradient.real[:15, :20]).clip(0, 1)
    result = rp.reconstruct(rp.Measurement(counts, rp.Reference(reference), photons), method="paper", layers=6)
    assert compute_psnr(result.image, estimate) > 90


def test_unit_reflection_matches_douglas_rachford(rng):
    target, reference = make_smooth_images(9, 12).astype(float), rng.random((9, 12))
    amplitudes = np.sqrt(np.fft.ifftshift(compute_diffraction_pattern(target + reference)))

    def project_onto_object_constraint(field):
        return np.pad((field[:9, :12] - reference).clip(0, 1) + reference, ((0, 9), (0, 12)))

    def project_onto_amplitudes(field):
        return np.fft.ifft2(amplitudes * np.exp(1j * np.angle(np.fft.fft2(field))), norm="ortho").real

    operator = RealFourierOperator(torch.from_numpy(reference), np.s_[:9, :12], (18, 24))
    measured = operator.from_frames(torch.from_numpy(compute_diffraction_pattern(target + reference))[None])
    start = torch.full((1, 9, 12), 0.5, dtype=torch.float64)
    state, field = (
        IterationState(start, operator.forward(start)),
        project_onto_object_constraint(np.pad(0.5 + reference, ((0, 9), (0, 12)))),
    )
    objective = Objective(operator, Likelihood(measured.sqrt(), measured), BoxConstraint())
    state = run_iterations(objective, state, [IterationParameters(2, reflection=1)] * 5)
    for _ in range(5):
        fitted = project_onto_amplitudes(field)
        inside = project_onto_object_constraint(2 * fitted - field)
        field = field + inside - fitted
    np.testing.assert_allclose(state.image[0], inside[:9, :12] - reference, atol=1e-8)


def test_gradients_through_iterations_match_finite_differences():
    truth = torch.from_numpy(make_smooth_images(1, 4, 5)).double()

    def run_unrolled_network(reference, table):
        operator = RealFourierOperator(reference, np.s_[:4, :5], (8, 10))
        measured = compute_intensity(operator.forward(truth))
        state = IterationState(start := torch.full_like(truth, 0.5), operator.forward(start))
        objective = Objective(operator, Likelihood(measured.sqrt(), measured), BoxConstraint(-9, 9))
        return run_iterations(objective, state, [IterationParameters(*row) for row in table], differentiable=True).image

    reference = torch.from_numpy(make_smooth_images(4, 5, seed=1)).double().requires_grad_()
    table = torch.tensor([[2, 0.1, 0.5], [1.5, 0.3, 0.7], [1, 0.2, 0.1]], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(run_unrolled_network, (reference, table))


@pytest.mark.parametrize("is_grad_enabled", [True, False])
@pytest.mark.parametrize("differentiable", [True, False])
def test_wave_is_overwritten_only_in_non_differentiable_run(differentiable, is_grad_enabled):
    operator = RealFourierOperator(torch.rand(4, 5), np.s_[:4, :5], (8, 10))
    measured = compute_intensity(operator.forward(torch.zeros(1, 4, 5)))
    objective = Objective(operator, Likelihood(measured.sqrt(), measured), BoxConstraint())
    state = objective.make_state(torch.ones(1, 4, 5))
    original_wave = state.wave.clone()
    with torch.set_grad_enabled(is_grad_enabled):
        run_iterations(objective, state, [IterationParameters(1)], differentiable=differentiable)
    assert torch.equal(state.wave, original_wave) == differentiable
