from dataclasses import replace

import numpy as np
import pytest
from synthetic_data import compute_psnr, make_smooth_images

import napari_refpr as rp
from napari_refpr.metrics.fourier_ring_correlation import compute_frc, estimate_resolution_px
from napari_refpr.planning.comparison import _assess_learning
from napari_refpr.planning.evaluation import split_counts
from napari_refpr.planning.tolerances import search_tolerances
from napari_refpr.reporting.planning import format_comparison_summary

TARGET = make_smooth_images(48, 48)
REFERENCE = rp.make_reference((48, 48))


def test_planned_dose_attains_the_target_psnr():
    plan = rp.plan_dose(TARGET, {"mask": REFERENCE}, doses=(10, 300, 1e4), draws=1, seed=0)
    np.testing.assert_allclose(plan.psnr_db, compute_psnr(plan.images, TARGET), atol=0.01)
    assert (np.diff(plan.resolution_px) < 0).all()
    measurement = rp.simulate(TARGET, REFERENCE, photons=plan.dose_for(35)["mask"], seed=1)
    assert compute_psnr(rp.reconstruct(measurement).image, TARGET) == pytest.approx(35, abs=1.5)
    assert plan.dose_for(90) == {"mask": None}


@pytest.mark.parametrize("detector", [{}, {"gain": 2, "offset": 100, "read_noise": 3}])
def test_split_counts_have_independent_noise(detector):
    measurement = rp.simulate(TARGET, REFERENCE, photons=500, seed=0, detector=detector)
    camera = measurement.instrument.detector
    mean = camera.offset + camera.gain * 500 * rp.simulate(TARGET, REFERENCE).counts
    first, second = ((half.counts - mean) / np.sqrt(mean + 1) for half in split_counts(measurement))
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.04


def test_uniform_target_has_coarse_resolution():
    assert rp.split_resolution(rp.simulate(np.full((48, 48), 0.5), REFERENCE, photons=100, seed=0)) > 10


def test_frc_finds_the_band_limit_of_a_common_signal(rng):
    frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(256)] * 2))
    signal = np.fft.ifft2(np.fft.fft2(rng.normal(size=(256, 256))) * (frequency < 1 / 8)).real
    frc = compute_frc(*(signal + rng.normal(0, 1, signal.shape) for _ in range(2)))
    assert frc[5:28].mean() == pytest.approx(0.5, abs=0.05)
    assert estimate_resolution_px(frc, 256) == pytest.approx(8, rel=0.06)


def test_comparison_scores_match_direct_reconstruction():
    images = make_smooth_images(3, 48, 48)
    scores = rp.compare_references(images, {"default": REFERENCE}, layers=5).scores["default"]
    expected = compute_psnr(rp.reconstruct(rp.simulate(images, REFERENCE), layers=5).image, images)
    np.testing.assert_allclose(scores, expected, atol=0.01)


def test_dose_sweep_includes_imperfect_bench_and_holograms_in_physical_units():
    target = rp.calibrated(TARGET, pixel_size_um=0.5)
    options = {"specimen": "phase", "max_phase": 2, "bench": {"mask_blur": 0.5}, "holograms": True}
    plan = rp.plan_dose(target, {"mask": REFERENCE}, doses=[1e4], draws=2, seed=0, **options)
    assert plan.names == ["mask, ideal", "mask, as built", "off-axis holography", "in-line holography"]
    assert plan.psnr_db[1] == pytest.approx(plan.psnr_db[0], abs=2)
    assert not np.array_equal(plan.images[0], plan.images[1])
    assert (plan.spread_db[:3] > 0).all()
    photon_joules = 6.626e-34 * 2.998e8 / 532e-9
    assert plan.doses_j_per_cm2 == pytest.approx(1e4 * photon_joules / 0.5e-4**2, rel=1e-3)
    error_panel, resolution_panel = plan.plot().panels
    assert error_panel.curves[0].y == pytest.approx(2000 * np.std(plan.images[0, 0] - TARGET), rel=0.15)
    assert resolution_panel.label == "Resolution (µm)"


@pytest.mark.filterwarnings("ignore::napari_refpr.NotConvergedWarning")
def test_tolerance_predicts_the_psnr_loss():
    result = rp.tolerances(TARGET, REFERENCE, errors=["mask_leak"], photons=1e4, seed=0)
    tolerance_1_db, tolerance_3_db = result.uncalibrated["mask_leak"]
    assert tolerance_1_db < tolerance_3_db < 0.1
    assert result.calibrated["mask_leak"][1] == np.inf
    leaking_mask = REFERENCE.image + tolerance_3_db * (1 - REFERENCE.image)
    frames = rp.simulate(np.stack([TARGET] * 4), leaking_mask, photons=1e4, seed=1)
    estimate = rp.reconstruct(rp.Measurement(frames.counts, REFERENCE, 1e4)).image
    assert result.ideal_db - compute_psnr(estimate, TARGET).mean() == pytest.approx(3, abs=1)


@pytest.mark.parametrize("exponent", [1, 2, 4, 10])
def test_tolerance_search_inverts_a_power_law(exponent):
    magnitudes = []

    def measure_loss_db(magnitude):
        magnitudes.append(magnitude)
        return 10 * np.log10(1 + (magnitude / 0.2) ** exponent)

    expected = 0.2 * (10 ** (np.array([1, 3]) / 10) - 1) ** (1 / exponent)
    max_factor = {1: 1.6, 2: 1.001}.get(exponent, 1.3)
    assert abs(np.log(search_tolerances(measure_loss_db, 1) / expected)).max() < np.log(max_factor)
    assert len(magnitudes) <= (2 if exponent == 2 else 6)


def test_tolerance_search_brackets_a_sudden_failure():
    assert search_tolerances(lambda magnitude: 30 * (magnitude > 0.3), 1) == pytest.approx((0.3, 0.3), rel=0.35)
    assert search_tolerances(lambda magnitude: 0.5, 1) == (np.inf, np.inf)


def test_tolerances_of_a_small_noisy_image_are_not_set_by_the_noise():
    image = np.outer(np.hanning(16), np.hanning(16))
    result = rp.tolerances(image, errors=["mask_shift"], photons=100, seed=1, bench={"calibration_frames": 2})
    # At 100 photons the noise is 0.07 per pixel, and a shift of 0.01 px changes the mask by 0.01 at most.
    assert min(*result.uncalibrated["mask_shift"], *result.calibrated["mask_shift"]) > 0.01


def test_hot_pixel_does_not_change_the_dose_sweep():
    image = np.uint16(100 + 900 * TARGET)
    corrupted = image.copy()
    corrupted[5, 5] = 65_535
    clean_plan, corrupted_plan = (
        rp.plan_dose(target, doses=(10, 1e3), draws=1, seed=0) for target in (image, corrupted)
    )
    np.testing.assert_allclose(corrupted_plan.psnr_db, clean_plan.psnr_db, atol=1)


def test_channels_are_scored_on_their_own_ranges():
    image = rp.calibrated(np.stack([1000 * TARGET, 3 * TARGET + 2]), axes="CYX")
    bright, dim = rp.compare_references(image, {"a": REFERENCE}, photons=1e3, seed=0).scores["a"]
    assert dim == pytest.approx(bright, abs=1)


def test_dose_plan_states_the_trade_of_the_adjacent_placement():
    plan = rp.plan_dose(TARGET[:32, :32], doses=(30, 3e4), draws=1, seed=0, adjacent=True)
    assert plan.camera_pixel_counts == [64 * 64, 64 * 128]
    overlapping_dose, adjacent_dose = plan.dose_for(35).values()
    percentage = round(100 * (1 - adjacent_dose / overlapping_dose))
    assert f"needs {percentage} % less dose, with 2 times the camera pixels" in plan.summary()
    assert "floats within 0 to 1 are not rescaled" in plan.summary()
    assert "dB on average at equal dose" in replace(plan, target_psnr_db=90).summary()


def test_dose_plan_omits_an_undersampled_adjacent_placement():
    geometry = {"wavelength_nm": 500, "distance_mm": 3.3, "pitch_um": 10}  # an oversampling of 2.06
    settings = {"doses": [1e3], "draws": 1, "pixel_size_um": 5, "geometry": geometry}
    plan = rp.plan_dose(TARGET[:16, :16], adjacent=True, **settings)
    assert len(plan.names) == 1
    assert "The adjacent placement was omitted" in plan.summary()


def test_learning_benefit_is_expressed_in_iterations_and_dose():
    def measure_psnr(name, iteration_count, photons):
        """The learned reference converges twice as fast, and uses each photon 1.25 times as well."""
        speed, efficiency = (2, 1.25) if name == "learned" else (1, 1)
        return np.array([min(speed * (iteration_count or np.inf), 10 * np.log10(2 * efficiency * photons))])

    summary = format_comparison_summary(1e3, [_assess_learning(measure_psnr, "learned", "default", 10, 1e3)])
    assert "+10.0 dB after 10 iterations, which takes the untrained one at most 20; +1.0 dB at convergence" in summary
    assert "20 % less dose" in summary


def test_tolerances_take_the_units_from_the_entire_image():
    image = np.pad(0.2 * make_smooth_images(8, 64), ((0, 0), (8, 8)), constant_values=0.9)
    value_map = rp.tolerances(image, errors=[], photons=1e4, seed=0, bench={"calibration_frames": 1}).value_map
    assert (value_map.low, value_map.high) == (0, 1)
