import numpy as np
import pytest
from scipy import ndimage
from synthetic_data import compute_psnr, make_smooth_images

import napari_refpr as rp
from napari_refpr.runtime.progress import ignore_progress
from napari_refpr.schema.simulation import SimulationSettings
from napari_refpr.simulation.simulator import Simulation

TARGET = 0.2 + 0.6 * make_smooth_images(64, 64)
REFERENCE = rp.make_reference((64, 64))


def simulate_raw_frames(target, seed=1, **settings):
    return Simulation(target, REFERENCE, SimulationSettings(seed=seed, **settings)).run(ignore_progress)


@pytest.fixture(scope="module")
def typical_bench():
    return rp.simulate(TARGET, REFERENCE, photons=1e4, seed=1, bench="typical")


@pytest.mark.parametrize(
    ("error", "magnitude", "expected_message"),
    [
        ("coherence", 0.3, "blur the pattern by 0.30 px"),
        ("visibility", 0.8, "visibility is 80%"),
        ("stray_light", 0.01, "100 counts of offset or stray light"),
        ("square_cells", True, "square cells 1.00 px wide"),
        ("mask_shift", 0.3, "0.30) px"),
        ("mask_leak", 0.1, "leaks 10.0%"),
        ("brightness", 0.8, "80% of the target arm's amplitude"),
        ("falloff", 0.3, "varies by 51%"),  # 1 − 0.7², at the corners
        ("wavefront", 0.6, "wavefront error"),
    ],
)
def test_each_imperfection_fails_uncalibrated_and_is_measured_from_blanks_and_flats(error, magnitude, expected_message):
    bench = {error: magnitude, "calibration_frames": 4}
    assert not rp.reconstruct(simulate_raw_frames(TARGET, photons=1e4, bench=bench), layers=60).converged
    measurement = rp.simulate(TARGET, REFERENCE, photons=1e4, seed=1, bench=bench)
    result = rp.reconstruct(measurement)
    assert expected_message in measurement.calibration.summary()
    assert result.converged
    assert compute_psnr(result.image, TARGET) > 39


def test_typical_bench_is_within_4_db_of_ideal_bench(typical_bench):
    imperfect = rp.reconstruct(typical_bench)
    ideal = rp.reconstruct(rp.simulate(TARGET, REFERENCE, photons=1e4, seed=1))
    assert imperfect.converged
    assert compute_psnr(imperfect.image, TARGET) > compute_psnr(ideal.image, TARGET) - 4
    assert "ideal" in ideal.summary()
    assert "ideal" not in imperfect.summary()


def test_saved_calibration_applies_to_lower_dose_other_specimen_and_shifted_camera(typical_bench):
    frames = np.roll(
        simulate_raw_frames(np.stack([TARGET.T, TARGET.T]), seed=2, photons=3e3, bench="typical").counts, 2, axis=1
    )
    measurement = rp.from_frames(frames, typical_bench.calibration)
    result = rp.reconstruct(measurement)
    assert measurement.calibration.found.centre == pytest.approx((66, 64), abs=0.01)
    assert "match the saved calibration" in measurement.calibration.summary()
    assert result.converged.all()
    assert compute_psnr(result.image, TARGET.T).mean() > 36


def test_saved_calibration_of_another_bench_is_reported_as_mismatch(typical_bench):
    measurement = rp.from_frames(simulate_raw_frames(TARGET, photons=1e4).counts, typical_bench.calibration)
    assert "take a new blank and flat" in measurement.calibration.summary()
    assert not rp.reconstruct(measurement, layers=40).converged


def get_brightness(measurement):
    return measurement.photons * measurement.instrument.detector.gain


@pytest.mark.parametrize(("brightness_ratio", "has_blank"), [(1, False), (1.02, True)])
def test_saved_brightness_is_kept_unless_a_change_is_significant(typical_bench, brightness_ratio, has_blank):
    blank = brightness_ratio * typical_bench.blank if has_blank else None
    measurement = rp.from_frames(brightness_ratio * typical_bench.counts, typical_bench.calibration, blank=blank)
    assert get_brightness(measurement) == pytest.approx(brightness_ratio * get_brightness(typical_bench), rel=1e-3)
    assert ("a new blank would" in measurement.calibration.summary()) != has_blank


def test_saved_calibration_rejects_flat(typical_bench):
    with pytest.raises(rp.InputError, match="`flat` must be None"):
        rp.from_frames(typical_bench.counts, typical_bench.calibration, flat=typical_bench.flat)


@pytest.mark.parametrize("seed", range(3))
def test_large_mask_shift_is_measured_although_blur_shape_is_undetermined(seed):
    target = TARGET[:40, :40]
    bench = {"brightness": 0.7, "mask_shift": 0.5, "error_seed": seed}
    measurement = rp.simulate(target, rp.make_reference(target.shape), photons=1e4, seed=seed, bench=bench)
    assert "70% of the target arm's amplitude" in measurement.calibration.summary()
    assert compute_psnr(rp.reconstruct(measurement).image, target) > 39


def test_typical_bench_with_an_adjacent_reference_is_within_4_db_of_ideal_bench():
    targets = np.stack([TARGET[:32, :32], TARGET[32:, 32:]])
    reference = rp.make_reference((32, 32), placement="adjacent")
    measurement = rp.simulate(targets, reference, photons=1e4, seed=0, bench="typical")
    imperfect = rp.reconstruct(measurement)
    ideal = rp.reconstruct(rp.simulate(targets, reference, photons=1e4, seed=0))
    assert measurement.optics.has_phase_drift
    assert imperfect.converged.all()
    assert (compute_psnr(imperfect.image, targets) > compute_psnr(ideal.image, targets) - 4).all()


def test_shifted_mask_is_not_confused_with_a_filter_of_equal_modulus_when_the_arms_are_out_of_phase():
    design = rp.make_reference((48, 48))
    mask = 0.8 * ndimage.shift(ndimage.gaussian_filter(design.image, 0.5), (0.15, 0.25), order=1)
    bench = {"square_cells": True, "coherence": 0.2}
    settings = SimulationSettings(photons=1e5, seed=0, bench=bench, detector={"fill_factor": 1})
    recorder = Simulation(TARGET[:48, :48], mask * np.exp(2.7j), settings).recorder
    flat = recorder.record_flats(1)
    calibration = rp.from_frames(flat, design, blank=recorder.record_blanks(1), flat=flat).calibration
    assert np.std(abs(calibration.reference.image) - mask) < 0.005
