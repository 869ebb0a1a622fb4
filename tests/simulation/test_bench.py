"""Each simulated imperfection is compared with an independent formula."""

from itertools import product

import numpy as np
import pytest
from scipy import stats
from synthetic_data import compute_diffraction_pattern, compute_explicit_fourier_sum, make_smooth_images

import napari_refpr as rp
from napari_refpr.schema.simulation import SimulationSettings
from napari_refpr.simulation.camera import compute_poisson_quantiles
from napari_refpr.simulation.recorder import RandomStream
from napari_refpr.simulation.simulator import Simulation

TARGET = make_smooth_images(12, 16)
REFERENCE = rp.make_reference((12, 16))
MASK = REFERENCE.image
FRAME_SHAPE = (24, 32)
PHOTONS = 1e6
CELL_ENVELOPE = np.outer(*(np.sinc(np.fft.fftshift(np.fft.fftfreq(side))) ** 2 for side in FRAME_SHAPE))


def make_recorder(seed=0, **settings):
    return Simulation(TARGET, REFERENCE, SimulationSettings(photons=PHOTONS, seed=seed, **settings)).recorder


def simulate_intensity(**settings):
    return make_recorder(**settings).compute_intensity(TARGET[None].astype(float))[0]


def integrate_shifted_patterns(offsets_px, weights):
    """Average the pattern over a separable quadrature rule of shifts in camera pixels."""
    total = np.zeros(FRAME_SHAPE)
    for (y_offset, y_weight), (x_offset, x_weight) in product(zip(offsets_px, weights, strict=True), repeat=2):
        wave = compute_explicit_fourier_sum(TARGET + MASK, FRAME_SHAPE, (12 + y_offset, 16 + x_offset), FRAME_SHAPE)
        total += y_weight * x_weight * abs(wave) ** 2
    return total / weights.sum() ** 2


@pytest.mark.parametrize("fill_factor", [0.49, 1])
def test_pixel_integrates_over_its_active_area(fill_factor):
    nodes, weights = np.polynomial.legendre.leggauss(6)
    expected = integrate_shifted_patterns(nodes / 2 * fill_factor**0.5, weights)
    np.testing.assert_allclose(simulate_intensity(detector={"fill_factor": fill_factor}), expected, 1e-4)


def test_partial_coherence_matches_a_gaussian_source():
    nodes, weights = np.polynomial.hermite_e.hermegauss(10)
    expected = integrate_shifted_patterns(0.3 * nodes, weights)
    np.testing.assert_allclose(simulate_intensity(bench={"coherence": 0.3}), expected, 1e-4)


def test_binning_sums_pixel_blocks():
    expected = compute_diffraction_pattern(TARGET + MASK, (48, 64)).reshape(24, 2, 32, 2).sum((1, 3))
    np.testing.assert_allclose(simulate_intensity(oversampling=4, detector={"binning": 2}), expected, 1e-4)


def test_binned_alignment_includes_the_half_pixel_offset():
    # Zero frequency is at unbinned pixel (24, 32). Binned pixel (12, 16) is centred on (24.5, 32.5).
    alignment = make_recorder(oversampling=4, detector={"binning": 2}).nominal_instrument.optics.alignment
    assert alignment.centre == pytest.approx((11.75, 15.75))
    assert alignment.period == pytest.approx((24, 32))


@pytest.mark.parametrize(
    ("bench", "expected"),
    [
        (
            {"visibility": 0.7},
            0.7 * compute_diffraction_pattern(TARGET + MASK)
            + 0.3 * (compute_diffraction_pattern(TARGET) + compute_diffraction_pattern(MASK)),
        ),
        ({"brightness": 0.8}, compute_diffraction_pattern(TARGET + 0.8 * MASK)),
        ({"square_cells": True, "stray_light": 0.1}, compute_diffraction_pattern(TARGET + MASK) * CELL_ENVELOPE + 0.1),
    ],
    ids=["visibility", "brightness", "square_cells"],
)
def test_imperfection_matches_its_closed_form(bench, expected):
    np.testing.assert_allclose(simulate_intensity(bench=bench), expected, 1e-4, 1e-6)


def test_blanks_have_an_opaque_target_and_flats_a_transparent_one():
    recorder = make_recorder(bench={"brightness": 0.8})
    for frames, field in ((recorder.record_blanks(4), 0.8 * MASK), (recorder.record_flats(4), 1 + 0.8 * MASK)):
        assert (frames[0] != frames[1]).any()
        expected_amplitude = np.sqrt(compute_diffraction_pattern(field))
        np.testing.assert_allclose(np.sqrt(frames.mean(0) / PHOTONS), expected_amplitude, atol=2e-3)


def test_phase_drift_has_the_given_standard_deviation():
    peak_intensities = make_recorder(bench={"drift": 0.5}).record_flats(300)[:, 12, 16] / PHOTONS * 24 * 32
    cosines = (peak_intensities - MASK.size**2 - MASK.sum() ** 2) / (2 * MASK.size * MASK.sum())
    assert cosines.mean() == pytest.approx(np.exp(-(0.5**2) / 2), abs=0.03)


@pytest.mark.parametrize(
    ("name", "values", "seed_name"),
    [("bench", {"preset": "typical"}, "error_seed"), ("detector", {"dead_fraction": 0.1}, "defect_seed")],
)
def test_static_errors_depend_only_on_their_own_seed(name, values, seed_name):
    expected = simulate_intensity(**{name: values})
    np.testing.assert_array_equal(simulate_intensity(seed=1, **{name: values}), expected)
    assert not np.allclose(simulate_intensity(**{name: values | {seed_name: 1}}), expected)


@pytest.mark.parametrize("mean", [0, 0.01, 3, 9.9, 10, 40, 1e6])
def test_poisson_quantiles_match_scipy(mean):
    probabilities = np.linspace(0, 1, 2001)[1:-1]
    actual = compute_poisson_quantiles(np.full(probabilities.shape, float(mean)), stats.norm.ppf(probabilities))
    differences = abs(actual - stats.poisson.ppf(probabilities, mean))
    assert differences.max() <= 1
    assert differences.mean() < 0.01


def test_benches_with_the_same_seed_have_common_noise():
    recorders = make_recorder(bench={"brightness": 0.9}), make_recorder(bench={"brightness": 0.91})
    noises = [
        recorder.record_blanks(1) - PHOTONS * recorder.compute_intensity(0 * TARGET[None]) for recorder in recorders
    ]
    assert np.corrcoef(noises[0].ravel(), noises[1].ravel())[0, 1] > 0.99


def test_drifting_flats_match_the_pattern_at_their_phases():
    recorder = make_recorder(bench={"drift": 2, "wavefront": 1})
    phases = recorder.sample_drift_phases(range(3), RandomStream.FLAT_NOISE)
    reference_wave = recorder.true_instrument.reference.image
    expected = [compute_diffraction_pattern(np.exp(-1j * phase) + reference_wave) for phase in phases]
    np.testing.assert_allclose(np.sqrt(recorder.record_flats(3) / PHOTONS), np.sqrt(expected), atol=3e-3)
