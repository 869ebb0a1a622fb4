import numpy as np
import pytest
import torch
from scipy import ndimage, optimize
from synthetic_data import compute_psnr, compute_rms, make_smooth_images

import napari_refpr as rp
from napari_refpr.priors.denoiser import denoise

REFERENCE = rp.make_reference((64, 64))
ROWS, COLUMNS = np.indices((64, 64))


def make_spot(row, column, height=0.1, width=2):
    return height * np.exp(-((ROWS - row) ** 2 + (COLUMNS - column) ** 2) / (2 * width**2))


def reconstruct_at_1000_photons(targets):
    return rp.reconstruct(rp.simulate(targets, REFERENCE, photons=1e3, seed=0)).image


@pytest.mark.parametrize("background", [0.2, 0.5])
def test_faint_spot_keeps_position_and_integrated_intensity(background, rng):
    positions = rng.uniform(16, 48, (32, 2))
    spots = np.array([make_spot(*position) for position in positions])
    actual = reconstruct_at_1000_photons(background + spots) - background
    integrated_intensity, position_errors = 0, []
    for image, position in zip(actual, positions, strict=True):
        near = np.hypot(ROWS - position[0], COLUMNS - position[1]) < 7
        fit = optimize.least_squares(lambda x, image=image, near=near: (make_spot(*x) - image)[near], [*position, 0.1])
        position_errors.append(np.hypot(*(fit.x[:2] - position)))
        integrated_intensity += image[near].sum()
    # RMS, since the noise alone moves the spot by 0.3 px.
    assert np.sqrt(np.mean(np.square(position_errors))) < 0.5
    assert integrated_intensity == pytest.approx(spots.sum(), rel=0.15)


def test_no_spot_appears_in_constant_image():
    actual = reconstruct_at_1000_photons(np.full((32, 64, 64), 0.5)) - 0.5
    real = ndimage.gaussian_filter(make_spot(32, 32), 2).max()
    assert abs(ndimage.gaussian_filter(actual, 2, axes=(1, 2))).max() < 0.3 * real


@pytest.mark.parametrize("photons", [10, 1e3, 1e5])
def test_prior_improves_psnr_at_every_dose(photons):
    target = make_smooth_images(64, 64)
    measurement = rp.simulate(target, REFERENCE, photons=photons, seed=0)
    with_prior_result, baseline = (rp.reconstruct(measurement, prior=prior) for prior in (True, False))
    paper = rp.reconstruct(measurement, method="paper", layers=50)
    assert with_prior_result.converged
    assert baseline.converged
    assert compute_psnr(with_prior_result.image, target) > 2 + max(
        compute_psnr(result.image, target) for result in (baseline, paper)
    )
    assert photons < 100 or compute_psnr(baseline.image, target) < 10 * np.log10(2 * photons)  # the unbiased limit


@pytest.mark.parametrize("with_prior", [True, False])
@pytest.mark.parametrize("photons", [10, 1e4])
def test_target_at_bounds_converges(photons, with_prior):
    targets = np.array([make_spot(30, 30, 1, 4), 1 - make_spot(30, 30, 1, 4), make_smooth_images(64, 64) > 0.5])
    assert rp.reconstruct(rp.simulate(targets, REFERENCE, photons=photons, seed=0), prior=with_prior).converged.all()


def test_pure_noise_is_attenuated(rng):
    noise = torch.from_numpy(rng.standard_normal((8, 64, 64), np.float32))
    left = denoise(0.5 + 0.1 * noise, 0.1) - 0.5
    assert left.std() < 0.01
    assert left.abs().max() < 0.1


def test_noise_level_can_differ_per_plane(rng):
    images = torch.from_numpy(rng.random((2, 32, 32), np.float32))
    batch_result = denoise(images, torch.tensor([0.01, 0.3])[:, None, None])
    np.testing.assert_allclose(
        batch_result, torch.cat([denoise(images[:1], 0.01), denoise(images[1:], 0.3)]), atol=1e-5
    )


def test_low_dose_without_prior_is_not_reported_as_crosstalk():
    measurement = rp.simulate(make_smooth_images(8, 64, 64), REFERENCE, photons=30, seed=0)
    assert rp.reconstruct(measurement, prior=False).converged.all()


def test_prior_does_not_affect_noise_free_frames():
    measurement = rp.simulate(make_smooth_images(64, 64), REFERENCE)
    np.testing.assert_array_equal(*(rp.reconstruct(measurement, prior=prior).image for prior in (True, False)))


@pytest.mark.parametrize("shape", [(4, 4), (9, 31), (300, 517)])
def test_signal_far_above_noise_is_unchanged(shape, rng):
    images = torch.from_numpy(rng.random((2, *shape), np.float32))
    assert compute_rms((denoise(images, 1e-5) - images).numpy()).max() < 2e-5
