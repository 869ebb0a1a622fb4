import dask.array
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from synthetic_data import compute_diffraction_pattern, compute_psnr, make_posed_tiles, make_smooth_images

import napari_refpr as rp

TARGET = make_smooth_images(24, 31)
REFERENCE = rp.make_reference((24, 31))


@given(st.lists(st.integers(1, 3), max_size=3), st.integers(4, 30), st.integers(4, 30))
def test_noise_free_intensities_match_numpy_for_any_shape(stack_shape, height, width):
    target = make_smooth_images(*stack_shape, height, width)
    reference = rp.make_reference((height, width))
    np.testing.assert_allclose(
        rp.simulate(target, reference).counts, compute_diffraction_pattern(target + reference.image), 1e-4, 1e-6
    )


def test_oversampling_sets_the_frame_shape():
    counts = rp.simulate(TARGET, REFERENCE, oversampling=3).counts
    np.testing.assert_allclose(counts, compute_diffraction_pattern(TARGET + REFERENCE.image, (72, 93)), 1e-4, 1e-6)


def test_phase_specimen_matches_numpy():
    counts = rp.simulate(TARGET, REFERENCE, specimen="phase", max_phase=2).counts
    np.testing.assert_allclose(counts, compute_diffraction_pattern(np.exp(2j * TARGET) + REFERENCE.image), 1e-3, 1e-5)


def test_value_range_is_shared_by_all_planes():
    stack = np.stack([100 + 50 * TARGET, 100 + 200 * TARGET])
    measurement = rp.simulate(stack, REFERENCE)
    np.testing.assert_allclose(
        measurement.counts[0], compute_diffraction_pattern(TARGET / 4 + REFERENCE.image), 1e-3, 1e-5
    )


@pytest.mark.parametrize(
    "detector", [{}, {"quantum_efficiency": 0.5, "gain": 3, "offset": 100, "read_noise": 4, "bit_depth": 24}]
)
def test_mean_and_variance_match_theory(detector):
    camera = rp.Detector(**detector)
    counts = rp.simulate(np.stack([TARGET] * 300), REFERENCE, photons=200, seed=1, detector=camera).counts
    electrons = 200 * camera.quantum_efficiency * compute_diffraction_pattern(TARGET + REFERENCE.image)
    variance = camera.gain**2 * (electrons + camera.read_noise**2) + bool(camera.bit_depth) / 12
    z_scores = ((counts - camera.offset - camera.gain * electrons) / np.sqrt(variance))[:, electrons > 1]
    assert z_scores.mean() == pytest.approx(0, abs=0.005)
    assert z_scores.var() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(("model", "is_signal_dependent"), [("gaussian", False), ("signal-dependent", True)])
def test_amplitude_noise_has_the_published_variance(model, is_signal_dependent):
    stack = np.stack([TARGET] * 50)
    amplitude = np.sqrt(compute_diffraction_pattern(TARGET + REFERENCE.image))
    measurement = rp.simulate(stack, REFERENCE, amplitude_noise=model, noise_level=0.001, seed=0)
    errors = np.sqrt(measurement.counts / measurement.photons) - amplitude
    variance = 0.001 * amplitude if is_signal_dependent else 0.001**2
    assert np.mean((errors**2 / variance)[:, amplitude > 0.05]) == pytest.approx(1, abs=0.03)


def test_noise_depends_only_on_seed_and_plane_index():
    stack = make_smooth_images(5, 24, 31)
    counts = rp.simulate(stack, REFERENCE, photons=50, seed=3).counts
    lazy = rp.simulate(dask.array.from_array(stack, chunks=(2, 9, 9)), REFERENCE, photons=50, seed=3).counts
    np.testing.assert_array_equal(lazy.compute(), counts)
    np.testing.assert_array_equal(rp.simulate(stack[:2], REFERENCE, photons=50, seed=3).counts, counts[:2])
    assert (rp.simulate(stack, REFERENCE, photons=50, seed=4).counts != counts).any()


def test_unseeded_run_is_reproducible_from_its_provenance():
    first = rp.simulate(TARGET, REFERENCE, photons=50, detector={"preset": "12-bit camera", "dead_fraction": 0.01})
    repeated = rp.simulate(TARGET, REFERENCE, **first.provenance["simulation"])
    np.testing.assert_array_equal(repeated.counts, first.counts)


def test_defective_pixels_are_masked_and_preserve_the_reconstruction():
    detector = rp.Detector(beam_stop_radius=1.5, dead_fraction=0.01, hot_fraction=0.01)
    measurement = rp.simulate(TARGET, REFERENCE, detector=detector, seed=0)
    assert measurement.counts[24, 31] == 0
    assert measurement.mask.mean() == pytest.approx(0.02 + 9 / (48 * 62), abs=0.008)
    assert compute_psnr(rp.reconstruct(measurement).image, TARGET) > 70


def test_suggested_exposures_match_an_ideal_counter_in_fine_detail():
    cell = rp.sample("cell").data
    target = (cell - cell.min()) / np.ptp(cell)
    reference = rp.make_reference(cell.shape)
    exposures = rp.suggest_exposures(target, reference, photons=1e4, detector="16-bit sCMOS")
    saturating, ideal = (
        rp.simulate(target, reference, photons=1e4, seed=0, detector=detector)
        for detector in (rp.Detector(preset="16-bit sCMOS", exposures=exposures), rp.Detector(fill_factor=1))
    )
    assert saturating.counts[0].max() == 65_535 > saturating.counts[-1].max()

    # The lowest frequencies are unsaturated only in the shortest exposures, so they have more shot noise.
    errors = [rp.reconstruct(measurement).image - target for measurement in (saturating, ideal)]
    camera_psnr_db, counter_psnr_db = (compute_psnr(error, ndimage.gaussian_filter(error, 8)) for error in errors)
    assert camera_psnr_db > counter_psnr_db - 1


def test_geometry_sets_the_sampling_and_rejects_undersampling():
    geometry = rp.Geometry(wavelength_nm=500, distance_mm=2, pitch_um=10)  # a field of 100 µm
    assert rp.simulate(TARGET, REFERENCE, geometry=geometry, pixel_size_um=1).counts.shape == (100, 100)
    with pytest.raises(rp.InputError, match=r"undersampled \(1.61×.*at least 2.48 mm"):
        rp.simulate(TARGET, REFERENCE, geometry=geometry, pixel_size_um=2)


def test_lensless_geometry_applies_the_fresnel_phase():
    geometry = rp.Geometry(wavelength_nm=500, distance_mm=2, pitch_um=10, lens=False)
    radius_um = np.hypot(*(np.indices(TARGET.shape) - np.reshape([11.5, 15], (2, 1, 1))))
    fresnel = np.exp(1j * np.pi * radius_um**2 / (0.5 * 2000))
    measurement = rp.simulate(TARGET, REFERENCE, geometry=geometry, pixel_size_um=1)
    np.testing.assert_allclose(
        measurement.counts, compute_diffraction_pattern((TARGET + REFERENCE.image) * fresnel, (100, 100)), 1e-3, 1e-5
    )
    assert compute_psnr(rp.reconstruct(measurement).image, TARGET) > 70


def test_far_field_requires_a_reference():
    with pytest.raises(rp.InputError, match="`reference` is required"):
        rp.simulate(TARGET)


def test_rotated_copies_follow_the_pose_convention():
    target = np.pad(make_smooth_images(12, 12), 8)
    reference = rp.make_reference(target.shape)
    measurement = rp.simulate(target, reference, copies=3, seed=0)
    rotated = make_posed_tiles(target, measurement.provenance["angles"]).clip(0, 1)
    np.testing.assert_allclose(measurement.counts, compute_diffraction_pattern(rotated + reference.image), 1e-2, 1e-4)


@pytest.mark.parametrize(
    ("target", "settings", "message"),
    [
        (np.where(TARGET == 1, np.nan, TARGET), {}, "1 NaN or infinite pixel"),
        (np.where(TARGET == 1, np.inf, TARGET), {"value_range": (0, 1)}, "1 NaN or infinite pixel"),
        (TARGET[:20], {}, "resize"),
        (TARGET[0], {}, "2-D image"),
        (np.zeros((0, 24, 31)), {}, "2-D image"),
        ("cells.tif", {}, "array of numbers"),
        (TARGET, {"photons": -1}, "`photons` .* got -1"),
        (TARGET, {"photons": float("nan")}, "`photons` .* got nan"),
        (TARGET, {"oversampling": 1e6}, "`oversampling` .* 16; got"),
        (TARGET, {"detector": {"dose": 5}}, "no setting named dose"),
        (TARGET, {"bench": "typical"}, "requires `photons`"),
        (TARGET, {"bench": "unknown"}, "no bench preset"),
        (TARGET, {"photons": 9, "detector": {"binning": 2}}, "undersampled"),
        (TARGET, {"photons": 9, "hologram": "in-line", "detector": {"binning": 2}}, "binning` must be 1; got 2"),
        (np.stack([TARGET] * 2), {"copies": 3}, "one plane; got 2"),
        (TARGET, {"detector": "16-bit sCMOS"}, "requires `photons`"),
        (TARGET + 0.1j, {}, "requires a reference beside"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_input_raises_input_error(target, settings, message):
    with pytest.raises(rp.InputError, match=message):
        rp.simulate(target, REFERENCE, **settings)


def test_oversized_stack_raises_resource_error():
    with pytest.raises(rp.ResourceError, match="GB of memory"):
        rp.simulate(np.broadcast_to(TARGET, (10**5, 10**5, 24, 31)), REFERENCE, value_range=(0, 1))
