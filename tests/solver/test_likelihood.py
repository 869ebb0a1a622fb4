import numpy as np
import pytest
import torch
from synthetic_data import compute_diffraction_pattern, make_smooth_images

import napari_refpr as rp
from napari_refpr.operators.factory import build_operator
from napari_refpr.schema.optics import Blur
from napari_refpr.solver.likelihood import PSEUDO_COUNT, Likelihood

TARGET, REFERENCE = make_smooth_images(24, 24), rp.make_reference((24, 24))


@pytest.fixture
def wave_and_counts(rng):
    wave = torch.polar(*torch.from_numpy(rng.uniform((1, 0), (2, 6), (1, 10, 12, 2))).unbind(-1))
    return wave, torch.from_numpy(rng.uniform(1, 4, (1, 10, 12)))


def compute_negative_gradient(loss, wave):
    wave = wave.clone().requires_grad_()
    return -torch.autograd.grad(loss(wave).sum(), wave)[0]


def test_amplitude_update_projects_onto_measured_amplitudes(wave_and_counts):
    wave, measured = wave_and_counts
    wave_update = Likelihood(measured.sqrt(), measured).compute_wave_update(wave, "amplitude")
    np.testing.assert_allclose(wave + wave_update, measured.sqrt() * wave / wave.abs())


def test_squared_update_is_gradient_of_intensity_loss(wave_and_counts):
    wave, measured = wave_and_counts
    expected = compute_negative_gradient(lambda z: (z.abs() ** 2 - measured) ** 2, wave) / (8 * measured.max())
    np.testing.assert_allclose(Likelihood(measured.sqrt(), measured).compute_wave_update(wave, "squared"), expected)


@pytest.mark.parametrize("blur", [Blur(), Blur(pixel_width=1, coherence=0.3)])
def test_poisson_update_is_gradient_of_log_likelihood(blur, wave_and_counts):
    wave, measured = wave_and_counts
    likelihood = Likelihood(
        measured.sqrt(), measured, shot_variance=0.01, read_variance=0.002, stray_light=0.1 + 0 * measured
    ).with_blur(blur)
    count_shift = 0.002 / 0.01 + PSEUDO_COUNT * 0.01  # read noise, as counts that are added to both sides
    rows, columns = (
        torch.sinc(blur.pixel_width * lag) * torch.exp(-2 * (np.pi * blur.coherence * lag) ** 2)
        for lag in (torch.fft.fftfreq(side, dtype=torch.float64) for side in (10, 12))
    )

    def compute_negative_log_likelihood(z):
        mean = torch.fft.ifft2(torch.fft.fft2(z.abs() ** 2) * torch.outer(rows, columns)).real + 0.1 + count_shift
        return mean - (measured + count_shift) * mean.log()

    np.testing.assert_allclose(
        likelihood.compute_wave_update(wave, "poisson"),
        compute_negative_gradient(compute_negative_log_likelihood, wave) / 4,
        atol=1e-9,
    )


def test_masked_pixels_are_ignored_and_saturated_pixels_are_lower_bounds():
    ones, wave = torch.ones(1, 1, 4), torch.tensor([[[0.5, 2, 0.5, 2]]], dtype=torch.complex64)
    likelihood = Likelihood(ones, ones, is_measured=0 * ones, is_saturated=torch.tensor([[[0.0, 0, 1, 1]]]))
    np.testing.assert_allclose(likelihood.compute_wave_update(wave, "amplitude").ravel(), [0, 0, 0.5, 0], atol=1e-6)


@pytest.mark.parametrize(
    ("photons", "detector"),
    [
        (10, {}),
        (1e4, {}),
        (100, {"read_noise": 3, "gain": 2, "offset": 50}),
        (3, {"read_noise": 1.5, "gain": 2, "offset": 50, "fill_factor": 1}),
        (1e3, {"fill_factor": 1}),
    ],
)
def test_chi_square_of_ground_truth_matches_expectation(photons, detector):
    measurement = rp.simulate(np.stack([TARGET] * 20), REFERENCE, photons=photons, detector=detector, seed=0)
    operator = build_operator(measurement.instrument)
    likelihood = Likelihood.from_frames(measurement.instrument, measurement.frames, operator, torch.device("cpu"))
    chi_square, expectation = likelihood.compute_chi_square(operator.forward(torch.from_numpy(np.stack([TARGET] * 20))))
    assert (chi_square.sum() / expectation.sum()).item() == pytest.approx(1, abs=0.07)


def test_exposures_merge_to_intensity_per_photon():
    detector = {"gain": 3, "offset": 100, "saturation": 1e10, "exposures": (100, 1)}
    measurement = rp.simulate(TARGET, REFERENCE, photons=1e8, detector=detector, seed=0)
    assert (measurement.counts[0] == 1e10).any()
    operator = build_operator(measurement.instrument)
    measured = Likelihood.from_frames(
        measurement.instrument, measurement.frames, operator, torch.device("cpu")
    ).intensity
    np.testing.assert_allclose(
        operator.to_frames(measured)[0], compute_diffraction_pattern(TARGET + REFERENCE.image), 1e-2, 1e-5
    )
