import dask.array
import numpy as np
import pytest
from synthetic_data import compute_explicit_fourier_sum, compute_psnr, make_smooth_images

import napari_refpr as rp
from napari_refpr.schema.optics import FarField

SIDE = 64
PHOTONS = 2e4
TARGET = 0.2 + 0.6 * make_smooth_images(SIDE, SIDE)
REFERENCE = rp.make_reference((SIDE, SIDE))


def simulate_frame(
    target=TARGET,
    shape=(128, 128),
    centre=(64, 64),
    period=128,
    defocus=0,
    photons=PHOTONS,
    seed=0,
    actual_reference=None,
):
    field = target + (REFERENCE.image if actual_reference is None else actual_reference)
    wave = compute_explicit_fourier_sum(field, shape, centre, (period, period), defocus)
    return np.random.default_rng(seed).poisson(photons * abs(wave) ** 2).astype(float)


@pytest.fixture(scope="module")
def compute_loss_db():
    """A function that returns the worst plane's PSNR deficit relative to an ideal, known instrument."""
    ideal_psnr = compute_psnr(rp.reconstruct(rp.Measurement(simulate_frame(), REFERENCE, PHOTONS)).image, TARGET)
    return lambda measurement: ideal_psnr - compute_psnr(rp.reconstruct(measurement).image, TARGET).min()


def test_gain_dark_and_subpixel_center_are_estimated_on_rectangular_camera(compute_loss_db, rng):
    dark = rng.normal(100, 2, (139, 150))
    measurement = rp.from_frames(
        2.5 * simulate_frame(shape=(139, 150), centre=(66.3, 80.7)) + dark, REFERENCE, dark=dark
    )
    estimated = measurement.calibration.found
    assert estimated.centre == pytest.approx([66.3, 80.7], abs=0.01)
    assert estimated.gain * estimated.photons == pytest.approx(2.5 * PHOTONS, rel=0.01)
    assert estimated.gain == pytest.approx(2.5, rel=0.25)
    assert compute_loss_db(measurement) < 2


@pytest.mark.parametrize(("name", "transform"), [("mirrored", np.fliplr), ("transposed", np.transpose)])
def test_orientation_is_detected(name, transform, compute_loss_db):
    measurement = rp.from_frames(transform(simulate_frame()), REFERENCE)
    assert measurement.calibration.found.orientation == name
    assert compute_loss_db(measurement) < 2


def test_oversampling_and_defocus_are_estimated_from_blank(compute_loss_db):
    raw = simulate_frame(TARGET, (132, 132), period=130, defocus=3, seed=0)
    blank = simulate_frame(0, (132, 132), period=130, defocus=3, seed=1)
    measurement = rp.from_frames(raw, REFERENCE, blank=blank)
    assert measurement.calibration.found.oversampling == pytest.approx([130 / 64] * 2, abs=1e-3)
    assert measurement.calibration.found.orientation == "upright"
    assert measurement.calibration.found.defocus == pytest.approx(3, abs=0.02)
    assert compute_loss_db(measurement) < 2


def test_hot_pixels_gaps_and_beam_stop_are_masked(compute_loss_db, rng):
    raw = simulate_frame().astype(np.uint32)
    beam_stop = np.hypot(*(np.indices((128, 128)) - 64)) < 2
    raw.flat[rng.choice(raw.size, 10)] += 10**6
    raw[20:22] = np.iinfo(np.uint32).max
    raw[beam_stop] = 0
    assert compute_loss_db(rp.from_frames(raw, REFERENCE, mask=beam_stop)) < 2


def test_saturated_exposures_are_merged(compute_loss_db):
    times = np.array([900, 30, 1])
    raw = np.array([simulate_frame(photons=PHOTONS * time / times.sum(), seed=time) for time in times])
    assert (raw[1] > 65_535).any()
    assert compute_loss_db(rp.from_frames(raw.clip(0, 65_535).astype(np.uint16), REFERENCE, exposures=tuple(times))) < 2


def test_amplitude_frames_are_squared(compute_loss_db):
    assert compute_loss_db(rp.from_frames(np.sqrt(simulate_frame()), REFERENCE, amplitudes=True)) < 2


def test_one_calibration_applies_to_entire_stack(compute_loss_db):
    assert (
        compute_loss_db(
            rp.from_frames(np.stack([3 * simulate_frame(centre=(62.5, 64), seed=seed) for seed in range(3)]), REFERENCE)
        )
        < 2
    )


def test_ideal_frame_gives_ideal_optics_and_negligible_loss(compute_loss_db):
    measurement = rp.from_frames(simulate_frame(), REFERENCE)
    assert measurement.optics == FarField()
    assert "a blank" in measurement.calibration.summary()
    assert compute_loss_db(measurement) < 0.5


@pytest.mark.parametrize("photons", [30, 300])
def test_low_dose_psnr_matches_that_with_known_dose(photons):
    raw = simulate_frame(photons=photons)
    known = rp.reconstruct(rp.Measurement(raw, REFERENCE, photons))
    estimated = rp.reconstruct(rp.from_frames(raw, REFERENCE))
    assert estimated.converged
    assert compute_psnr(estimated.image, TARGET) > compute_psnr(known.image, TARGET) - 1


@pytest.mark.parametrize("sentinel", [0, -1])
def test_gaps_stored_as_sentinel_are_masked(sentinel, compute_loss_db):
    raw = simulate_frame()
    raw[20:23] = raw[:, 90:92] = sentinel
    assert compute_loss_db(rp.from_frames(raw, REFERENCE)) < 1


def test_dead_pixels_near_center_are_detected(compute_loss_db):
    raw = simulate_frame()
    raw[60, 61] = raw[70, 66] = raw[58, 69] = 0
    measurement = rp.from_frames(raw, REFERENCE)
    assert "3 bad pixels" in measurement.calibration.summary()
    assert compute_loss_db(measurement) < 1


@pytest.mark.parametrize("as_array", [np.asarray, lambda raw: dask.array.from_array(raw, (1, 50, 50))])
def test_cosmic_rays_are_masked_per_frame(as_array, compute_loss_db):
    raw = np.stack([simulate_frame(seed=seed) for seed in range(2)])
    raw[0, 100, 7] = raw[1, 30, 40] = raw[1, 90, 20] = 1e7
    assert compute_loss_db(rp.from_frames(as_array(raw), REFERENCE)) < 1


@pytest.mark.parametrize("level", [0, 1e5])
def test_outlier_frame_is_reported_and_does_not_affect_other_frames(level, rng):
    raw = np.stack([level * rng.random((128, 128)), simulate_frame(), simulate_frame(seed=1)])
    result = rp.reconstruct(rp.from_frames(raw, REFERENCE), layers=30)
    assert result.converged.tolist() == [False, True, True]
    assert compute_psnr(result.image[1:], TARGET).min() > 45


def test_outlier_repeat_of_blank_is_excluded(compute_loss_db):
    blanks = np.stack([simulate_frame(target, seed=seed) for seed, target in enumerate((0, TARGET, 0, 0), 1)])
    assert compute_loss_db(rp.from_frames(simulate_frame(), REFERENCE, blank=blanks)) < 1


def test_offset_is_estimated_without_dark_frame(compute_loss_db):
    assert compute_loss_db(rp.from_frames(2 * simulate_frame() + 100, REFERENCE)) < 1


def test_binned_frames_are_calibrated(compute_loss_db):
    binned = simulate_frame(shape=(256, 256), centre=(128, 128), period=256).reshape(128, 2, 128, 2).sum((1, 3))
    measurement = rp.from_frames(binned, REFERENCE)
    assert measurement.calibration.found.centre == pytest.approx((63.75, 63.75), abs=0.01)
    assert compute_loss_db(measurement) < 5


def test_large_defocus_is_found_by_search(compute_loss_db):
    assert (
        compute_loss_db(
            rp.from_frames(simulate_frame(defocus=9), REFERENCE, blank=simulate_frame(0, defocus=9, seed=1))
        )
        < 1
    )


def test_oversampling_far_from_two_is_found_by_search():
    raw = simulate_frame(TARGET, (170, 170), (85, 85), period=166, seed=0)
    blank = simulate_frame(0, (170, 170), (85, 85), period=166, seed=1)
    measurement = rp.from_frames(raw, REFERENCE, blank=blank, orientation="upright", defocus=0)
    assert measurement.calibration.found.oversampling == pytest.approx([166 / 64] * 2, abs=1e-3)


def test_phase_between_arms_is_detected_without_flat(compute_loss_db):
    measurement = rp.from_frames(
        simulate_frame(actual_reference=REFERENCE.image * np.exp(1j)), REFERENCE, blank=simulate_frame(0, seed=1)
    )
    assert measurement.optics.has_phase_drift
    assert compute_loss_db(measurement) < 1


def test_dust_on_mask_is_measured_from_blank(compute_loss_db):
    dusty_reference = REFERENCE.image.copy()
    for row, column in np.argwhere(dusty_reference)[[100, 700, 1500]]:
        dusty_reference[row : row + 2, column : column + 2] = 0
    blanks = np.stack([simulate_frame(0, seed=seed, actual_reference=dusty_reference) for seed in range(1, 5)])
    measurement = rp.from_frames(simulate_frame(actual_reference=dusty_reference), REFERENCE, blank=blanks)
    assert abs(measurement.calibration.reference.image - dusty_reference).max() < 0.1
    assert compute_loss_db(measurement) < 1


def test_phase_specimen_is_calibrated():
    measurement = rp.from_frames(
        2 * simulate_frame(np.exp(1j * TARGET)), REFERENCE, blank=2 * simulate_frame(0), specimen="phase"
    )
    assert compute_psnr(rp.reconstruct(measurement).phase, TARGET) > 38


def test_explicit_values_override_estimates():
    estimated = rp.from_frames(
        2 * simulate_frame(), REFERENCE, centre=(64.001, 64), gain=2, photons=PHOTONS
    ).calibration.found
    assert (estimated.centre, estimated.gain, estimated.photons) == ((64.001, 64), 2, PHOTONS)


def test_missing_pattern_is_reported(rng):
    measurement = rp.from_frames(rng.poisson(100, (128, 128)), REFERENCE, oversampling=(2, 2), defocus=0)
    assert "not found" in measurement.calibration.summary()
    assert not rp.reconstruct(measurement, layers=10).converged


def test_wrong_reference_is_reported_as_mismatch():
    measurement = rp.from_frames(simulate_frame(), rp.make_reference((SIDE, SIDE), seed=5), oversampling=(2, 2))
    assert "does not fit" in measurement.calibration.summary()
    with pytest.warns(rp.NotConvergedWarning):
        assert not rp.reconstruct(measurement).converged


@pytest.mark.parametrize(
    ("raw", "keywords", "message"),
    [
        (np.zeros((128, 128)), {}, "`frames` has no signal"),
        (simulate_frame() + 0j, {}, "`frames` must be real; got dtype complex128"),
        (simulate_frame(), {"blank": np.zeros((128, 128))}, "`blank` has no signal"),
        (np.ones((64, 64)), {}, "about twice"),
        (simulate_frame(), {"dark": np.zeros((5, 5))}, "`dark` must be 128 × 128 px like the frames; got 5 × 5"),
        (simulate_frame(), {"exposures": (1, 2)}, "2 exposures require an axis"),
        (simulate_frame(), {"centre": (192, 192)}, r"`centre` must lie within the 128 × 128 px frame; got \(192"),
        (simulate_frame(), {"centre": (-64, 64)}, "`centre` must lie within"),
    ],
)
def test_invalid_input_names_parameter(raw, keywords, message):
    with pytest.raises(rp.InputError, match=message):
        rp.from_frames(raw, REFERENCE, **keywords)


def test_dark_level_is_subtracted_from_counts_and_saturation():
    signal = simulate_frame()
    measurement = rp.from_frames(signal + 100, REFERENCE, dark=100, saturation=signal.max() + 1100)
    np.testing.assert_allclose(measurement.counts, signal, rtol=1e-6)
    assert measurement.instrument.detector.saturation == pytest.approx(signal.max() + 1000)


def test_estimated_offset_is_subtracted_from_counts():
    signal = simulate_frame()
    measurement = rp.from_frames(signal + 500, REFERENCE, blank=simulate_frame(0, seed=1) + 500)
    assert np.nanmedian(measurement.counts - signal) == pytest.approx(0, abs=10)
