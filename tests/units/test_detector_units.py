"""Photons, electrons and counts: counts = gain · (quantum_efficiency · photons + read noise) + offset."""

import numpy as np
import pytest
from synthetic_data import compute_diffraction_pattern, compute_rms, make_smooth_images

import napari_refpr as rp

TARGET, REFERENCE = 0.2 + 0.6 * make_smooth_images(32, 32), rp.make_reference((32, 32))
INTENSITY = compute_diffraction_pattern(TARGET + REFERENCE.image)
KNOWN_ALIGNMENT = {"orientation": "upright", "centre": (32, 32), "oversampling": (2, 2), "defocus": 0}


def simulate_counts(photons, **detector):
    return rp.simulate(TARGET, REFERENCE, photons=photons, detector=detector, seed=0).counts


def test_quantum_efficiency_scales_expected_electrons():
    assert simulate_counts(1000, quantum_efficiency=0.25).sum() == pytest.approx(250 * INTENSITY.sum(), rel=0.01)


def test_counts_have_the_mean_and_variance_of_the_detector_model():
    counts = simulate_counts(40, quantum_efficiency=0.5, gain=3, offset=100, read_noise=4)
    electrons = 20 * INTENSITY
    z_scores = (counts - (3 * electrons + 100)) / (3 * np.sqrt(electrons + 4**2))
    assert z_scores.mean() == pytest.approx(0, abs=0.06)
    assert z_scores.std() == pytest.approx(1, abs=0.04)


def test_exposures_divide_the_dose_in_proportion_to_their_times():
    totals = simulate_counts(1000, exposures=(3, 1)).sum((1, 2))
    assert totals == pytest.approx(np.array([750, 250]) * INTENSITY.sum(), rel=0.01)


def test_reconstruction_inverts_quantum_efficiency_gain_and_offset():
    detector = rp.Detector(quantum_efficiency=0.25, gain=3, offset=2e4)
    counts = 3 * 0.25 * 1e5 * INTENSITY + 2e4
    result = rp.reconstruct(rp.Measurement(counts, REFERENCE, 1e5, detector=detector), layers=30)
    assert compute_rms(result.image - TARGET) < 0.005


@pytest.mark.parametrize(("peak_over_capacity", "expected"), [(0.8, (1,)), (1.2, (4, 1)), (6, (16, 4, 1))])
def test_suggested_exposures_follow_the_saturation_level_in_photons(peak_over_capacity, expected):
    detector = {"quantum_efficiency": 0.5, "gain": 4, "offset": 1000, "saturation": 3000}
    capacity_photons = 1000  # (3000 − 1000) counts / (4 counts per electron) / (0.5 electrons per photon)
    photons = peak_over_capacity * capacity_photons / INTENSITY.max()
    assert rp.suggest_exposures(TARGET, REFERENCE, photons=photons, detector=detector) == expected


def test_split_resolution_is_independent_of_gain_and_offset(rng):
    electrons = rng.poisson(100 * INTENSITY)
    expected = rp.split_resolution(rp.Measurement(electrons, REFERENCE, 100))
    measurement = rp.Measurement(4 * electrons + 512, REFERENCE, 100, detector=rp.Detector(gain=4, offset=512))
    assert 2.5 < expected < 16  # neither limit of the estimate
    assert rp.split_resolution(measurement) == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("dark", [500, np.linspace(300, 700, 64 * 64).reshape(64, 64)], ids=["level", "frame"])
def test_from_frames_subtracts_dark_and_divides_brightness_by_gain(dark, rng):
    counts = 2.5 * rng.poisson(1e4 * INTENSITY)
    measurement = rp.from_frames(counts + dark, REFERENCE, dark=dark, gain=2.5, **KNOWN_ALIGNMENT)
    assert np.nanmedian(abs(measurement.counts - counts)) < 0.1
    assert measurement.photons == pytest.approx(1e4, rel=0.02)


def test_from_frames_subtracts_a_fitted_offset_from_counts_and_saturation(rng):
    counts = rng.poisson(1e3 * INTENSITY)
    raw = (counts + 400).clip(max=1e5)
    measurement = rp.from_frames(raw, REFERENCE, gain=1, saturation=1e5, **KNOWN_ALIGNMENT)
    assert np.nanmedian(raw - measurement.counts) == pytest.approx(400, abs=10)
    assert measurement.instrument.detector.saturation == pytest.approx(1e5 - 400, abs=10)


def test_from_frames_measures_read_noise_in_photons_above_a_fitted_offset(rng):
    raw = 2 * (rng.poisson(1e3 * INTENSITY) + rng.normal(0, 20, INTENSITY.shape)) + 1000
    found = rp.from_frames(raw, REFERENCE, gain=2, **KNOWN_ALIGNMENT).calibration.found
    assert found.read_noise == pytest.approx(20, rel=0.25)


def test_from_frames_subtracts_dark_from_saturation(rng):
    raw = (rng.poisson(1e3 * INTENSITY) + 400).clip(max=1e5)
    measurement = rp.from_frames(raw, REFERENCE, dark=400, gain=1, saturation=1e5, **KNOWN_ALIGNMENT)
    assert measurement.instrument.detector.saturation == pytest.approx(1e5 - 400, abs=10)


def test_simulated_bench_calibration_subtracts_the_detector_offset():
    settings = {"photons": 1e3, "seed": 0, "bench": {"brightness": 0.9, "calibration_frames": 1}}
    measurement = rp.simulate(TARGET, REFERENCE, detector={"offset": 300}, **settings)
    expected = 1e3 * compute_diffraction_pattern(TARGET + 0.9 * REFERENCE.image)
    assert np.nanmedian(measurement.counts - expected) == pytest.approx(0, abs=5)


def test_simulated_bench_calibration_reports_incident_photons():
    settings = {"photons": 1e3, "seed": 0, "bench": {"brightness": 0.9, "calibration_frames": 1}}
    measurement = rp.simulate(TARGET, REFERENCE, detector={"quantum_efficiency": 0.5}, **settings)
    assert (measurement.photons, measurement.instrument.electrons) == pytest.approx((1e3, 500), rel=0.02)


@pytest.mark.parametrize("kind", ["off-axis", "in-line"])
def test_simulated_hologram_is_independent_of_the_detector_offset(kind):
    settings = {"hologram": kind, "specimen": "phase", "photons": 1e3, "pixel_size_um": 2, "seed": 0}
    expected, actual = (
        rp.reconstruct(rp.simulate(TARGET, detector={"offset": offset}, **settings), layers=2).image
        for offset in (0, 500)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-3)
