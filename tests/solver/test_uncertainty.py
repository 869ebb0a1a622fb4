import numpy as np
import pytest
from skimage import data
from synthetic_data import compute_rms, make_cell_phantom, make_smooth_images, make_textured_shapes

import napari_refpr as rp

REFERENCE = rp.make_reference((64, 64))
TARGETS = np.array([make_smooth_images(64, 64), make_textured_shapes(1, 64)[0], data.page()[40:104, 100:164] / 255])


def compute_coverage(result, truth):
    return np.mean(abs(result.image - truth) < 2 * result.uncertainty)


@pytest.mark.parametrize("photons", [30, 1e3, 1e4])
def test_two_sigma_coverage_is_about_95_percent(photons):
    result = rp.reconstruct(rp.simulate(TARGETS, REFERENCE, photons=photons, seed=0), uncertainty=True)
    assert 0.92 < compute_coverage(result, TARGETS) < 0.98
    np.testing.assert_allclose(compute_rms(result.uncertainty), compute_rms(result.image - TARGETS), rtol=0.35)


@pytest.mark.parametrize("specimen", ["amplitude", "phase"])
def test_uncertainty_has_units_of_image(specimen):
    target = 500 + 300 * TARGETS[0]
    measurement = rp.simulate(target, REFERENCE, photons=1e3, specimen=specimen, max_phase=2, seed=0)
    assert 0.9 < compute_coverage(rp.reconstruct(measurement, uncertainty=True), target) < 0.99


def test_uncertainty_is_higher_in_texture_than_in_background():
    target = np.where(np.indices((64, 64))[1] < 32, 0.5, TARGETS[0])
    errors = rp.reconstruct(rp.simulate(target, REFERENCE, photons=1e3, seed=0), uncertainty=True).uncertainty
    assert errors[:, 36:].mean() > 1.5 * errors[:, :28].mean()


def test_hologram_uncertainty_covers_error():
    cell = make_cell_phantom(96, [(45, 50)], 20)
    measurement = rp.simulate(cell, hologram="off-axis", specimen="phase", photons=300, seed=0)
    assert compute_coverage(rp.reconstruct(measurement, uncertainty=True), np.exp(1j * cell)) > 0.9


def test_uncertainty_is_optional_and_requires_noise():
    assert rp.reconstruct(rp.simulate(TARGETS[0], REFERENCE, photons=100, seed=0)).uncertainty is None
    with pytest.raises(rp.InputError, match="Noise-free"):
        rp.Solver(rp.simulate(TARGETS[0], REFERENCE), uncertainty=True)
