"""Significance, symmetry and resolution are not overestimated, and each estimator improves on its baseline."""

import numpy as np
import pytest
from scipy import ndimage
from synthetic_data import (
    compute_angular_error_deg,
    compute_rms,
    make_asymmetric_particle,
    make_posed_tiles,
    make_ring_tiles,
)

import napari_refpr as rp
from napari_refpr.averaging import alignment, rendering
from napari_refpr.averaging.template import Template
from napari_refpr.metrics.fourier_ring_correlation import compute_frc

PARTICLE = ndimage.gaussian_filter(make_asymmetric_particle((48, 48)), 1.3)


@pytest.fixture
def noisy_tiles_and_angles(rng):
    angles = np.append(0, rng.uniform(0, 7, 99))
    return make_posed_tiles(PARTICLE, angles) + rng.normal(0, 1, (100, 48, 48)), angles


def iterate_null_stacks(rng):
    hot_pixel_tiles = rng.poisson(20, (80, 32, 32))
    hot_pixel_tiles[:, 10, 22] = 4000
    yield from (hot_pixel_tiles, rng.poisson(0.005, (100, 32, 32)), rng.poisson(0.03, (100, 32, 32)))
    yield ndimage.gaussian_filter(rng.normal(size=(100, 32, 32)), (0, 2, 2))
    yield from rng.normal(size=(5, 4, 48, 48))


def test_stacks_without_particles_are_not_significant(rng):
    assert not any(rp.average_tiles(tiles).significant for tiles in iterate_null_stacks(rng))


def test_surrogates_prevent_false_alarm_on_sparse_spots(rng, monkeypatch):
    tiles = np.zeros((300, 32, 32))
    tiles[np.arange(300)[:, None], *rng.integers(2, 30, (2, 300, 3))] = 30
    tiles = rng.poisson(ndimage.gaussian_filter(tiles, (0, 1, 1)))
    assert not rp.average_tiles(tiles, classes=1).significant

    def compute_uncorrected_evidence(aligner, half_models, kept):
        return aligner._compute_cross_evidence(aligner.subset_features, half_models, kept)

    monkeypatch.setattr(alignment.Aligner, "compute_held_out_evidence", compute_uncorrected_evidence)
    assert rp.average_tiles(tiles, classes=1).significant


def test_forced_alignment_is_reported_as_not_validated(rng):
    result = rp.average_tiles(make_ring_tiles(rng, 0)[0], force=True)
    assert result.angles.any()
    assert "Not validated" in result.summary()
    assert result.resolution_px is None


def test_frc_uses_independent_half_sets(noisy_tiles_and_angles, rng):
    tiles, _ = noisy_tiles_and_angles
    perturbed = tiles.copy()
    perturbed[1::2] += rng.normal(0, 1, perturbed[1::2].shape)
    settings = {"classes": 1, "mirror": False, "max_shift": 0}
    result = rp.average_tiles(tiles, **settings)
    perturbed_result = rp.average_tiles(perturbed, **settings)
    assert (
        compute_angular_error_deg(result.half_poses.angles[::2], perturbed_result.half_poses.angles[::2]).max() < 0.01
    )
    assert compute_angular_error_deg(result.angles[::2], perturbed_result.angles[::2]).max() > 0.03
    halves = (rp.apply_poses(tiles[half::2], result.half_poses[half::2].with_all_kept()).image for half in (0, 1))
    np.testing.assert_allclose(result.frc, compute_frc(*halves, rendering.FRC_MIN_POWER_FRACTION), atol=1e-3)


def test_blur_and_duplicates_do_not_improve_resolution(noisy_tiles_and_angles):
    tiles, _ = noisy_tiles_and_angles
    baseline = rp.average_tiles(tiles).resolution_px
    assert rp.average_tiles(ndimage.gaussian_filter(tiles, (0, 2, 2))).resolution_px == pytest.approx(
        baseline, rel=0.15
    )
    with_duplicates = rp.average_tiles(np.concatenate([tiles, np.roll(tiles[:51], 2, 2)[::-1]]))
    np.testing.assert_array_equal(with_duplicates.duplicates, np.arange(151) >= 100)
    assert with_duplicates.resolution_px == pytest.approx(baseline)


@pytest.mark.parametrize("artifact", ["ramp", "offsets", "hot pixel"])
def test_background_and_hot_pixels_do_not_affect_average(artifact, noisy_tiles_and_angles, rng):
    tiles, angles = noisy_tiles_and_angles
    baseline = rp.average_tiles(tiles)
    if artifact == "hot pixel":
        tiles[7, 20, 30] = 60_000
    else:
        tiles += 8 * np.linspace(-1, 1, 48) if artifact == "ramp" else rng.normal(0, 30, (100, 1, 1))
    result = rp.average_tiles(tiles)
    assert np.median(compute_angular_error_deg(result.angles, angles)) < 1.2 * np.median(
        compute_angular_error_deg(baseline.angles, angles)
    )
    assert np.ptp(result.image - baseline.image) < 0.5


@pytest.mark.parametrize("order", [2, 3, 7, 12])
def test_symmetry_order_is_detected(order, rng):
    y, x = np.indices((48, 48)) - 23.5
    image = sum(np.exp(-(abs(x + 1j * y - 13 * np.exp(2j * np.pi * index / order)) ** 2) / 5) for index in range(order))
    tiles = make_posed_tiles(image, rng.uniform(0, 7, 60), rng.uniform(-1, 1, (60, 2)))
    assert rp.average_tiles(tiles + rng.normal(0, 0.3, tiles.shape)).symmetry == order


def test_wrong_requested_symmetry_reports_detected_order(rng):
    result = rp.average_tiles(make_ring_tiles(rng, 8)[0], symmetry=6)
    assert (result.significant, result.detected_symmetry) == (False, 8)
    assert "8-fold symmetry, not 6-fold" in result.summary()


def test_variance_matches_tile_variance(rng):
    amplitudes = rng.normal(1, 0.3, (120, 1, 1))
    result = rp.average_tiles(
        amplitudes * make_posed_tiles(PARTICLE, np.append(0, rng.uniform(0, 7, 119))), max_shift=0
    )
    assert compute_rms(result.variance - (amplitudes.std() * PARTICLE) ** 2) < 0.05 * result.variance.max()


def compute_median_error_deg(stacks, **settings):
    return np.mean(
        [
            np.median(compute_angular_error_deg(rp.average_tiles(tiles, **settings).angles, angles))
            for tiles, angles in stacks
        ]
    )


def test_template_denoising_reduces_angular_error(rng, monkeypatch):
    stacks = []
    for seed, angles in enumerate(rng.uniform(0, 7, (6, 40))):
        tiles = make_posed_tiles(make_asymmetric_particle((64, 64), seed), angles)
        stacks.append((tiles + rng.normal(0, 4, tiles.shape), angles))
    denoised_error = compute_median_error_deg(stacks, max_shift=0, classes=1, mirror=False)
    monkeypatch.setattr(Template, "denoise_mean", lambda self: None)
    assert denoised_error < 0.97 * compute_median_error_deg(stacks, max_shift=0, classes=1, mirror=False)


def make_sparse_count_tiles(rng, angles):
    """Return counts of twelve sites with exponential amplitudes, of which a third are unlabelled."""
    y, x = np.indices((48, 48)) - 23.5
    sites = 15 * np.sqrt(rng.random(12)) * np.exp(2j * np.pi * rng.random(12)) * np.exp(1j * angles)[:, None]
    amplitudes = rng.exponential(3, sites.shape) * (rng.random(sites.shape) < 0.67)
    return rng.poisson(
        np.einsum("ns,nsyx->nyx", amplitudes, np.exp(-(abs(x - 1j * y - sites[..., None, None]) ** 2) / 4))
    )


def test_poisson_filters_reduce_angular_error_of_sparse_counts(rng, monkeypatch):
    stacks = [(make_sparse_count_tiles(rng, angles), angles) for angles in rng.uniform(0, 7, (4, 150))]
    poisson_error = compute_median_error_deg(stacks, classes=1, mirror=False)
    compute_pose_filters = Template.compute_pose_filters
    monkeypatch.setattr(Template, "compute_pose_filters", lambda self, is_sparse: compute_pose_filters(self, False))
    assert poisson_error < 0.97 * compute_median_error_deg(stacks, classes=1, mirror=False)


def test_one_bright_tile_changes_nothing(rng):
    tiles = make_posed_tiles(make_asymmetric_particle((24, 24)), np.arange(12.0)) + rng.normal(0, 0.1, (12, 24, 24))
    settings = {"classes": 1, "mirror": False}
    result = rp.average_tiles(np.concatenate([tiles, 1e4 * rng.normal(size=(1, 24, 24))]), **settings)
    assert not result.kept[-1]
    assert compute_angular_error_deg(result.angles[:-1], np.arange(12.0)).max() < 2


def test_pixel_grid_is_no_symmetry(rng):
    tiles = [np.histogram2d(*rng.normal(0, 0.4, (2, 300)), 8, [[-4, 4]] * 2)[0] for _ in range(60)]
    result = rp.average_tiles(np.array(tiles))
    assert (result.significant, result.symmetry) == (False, 1)


def test_hexagonal_noise_is_no_symmetry(rng):
    y, x = np.indices((24, 24)) - 11.5
    waves = np.exp(0.9j * np.real((x + 1j * y) * np.exp(1j * np.pi / 3 * np.arange(3))[:, None, None]))
    noise = np.tensordot(rng.normal(size=(120, 3, 2)) @ [1, 1j], waves, 1).real + rng.normal(0, 0.1, (120, 24, 24))
    result = rp.average_tiles(np.exp(-((np.hypot(y, x) - 7) ** 2) / 4) + noise, classes=1, mirror=False)
    assert (result.significant, result.symmetry) == (False, 1)


def test_resolution_ends_at_the_band_limit(rng):
    tiles = make_posed_tiles(make_asymmetric_particle((24, 24)), np.arange(20.0)) + rng.normal(0, 0.02, (20, 24, 24))
    passband = np.hypot(*np.meshgrid(*2 * [np.fft.fftfreq(48)])) < 0.2
    filtered = np.fft.ifft2(np.fft.fft2(tiles, (48, 48)) * passband).real[:, :24, :24]
    result = rp.average_tiles(filtered, classes=1, mirror=False)
    assert result.significant
    assert np.isnan(result.frc[8:]).all()
    assert not result.resolution_px < 4
