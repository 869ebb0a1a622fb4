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

PARTICLE = make_asymmetric_particle()


def make_random_angles(count):
    """The first angle is zero, because the average has the orientation of the first kept tile."""
    return np.append(0, np.random.default_rng(count).uniform(0, 2 * np.pi, count - 1))


@pytest.mark.parametrize("shape", [(40, 40), (41, 41), (36, 51)], ids=["even", "odd", "rectangular"])
def test_poses_follow_convention_and_average_matches_particle(shape, rng):
    image, angles = make_asymmetric_particle(shape), make_random_angles(40)
    result = rp.average_tiles(make_posed_tiles(image, angles) + rng.normal(0, 0.1, (40, *shape)), max_shift=0)
    assert compute_angular_error_deg(result.angles, angles).max() < 0.5
    assert compute_rms(result.image - image) < 0.04
    assert result.significant
    assert result.kept.all()


def test_shifts_have_subpixel_accuracy(rng):
    angles, shifts = make_random_angles(100), rng.uniform(-2, 2, (100, 2))
    tiles = make_posed_tiles(PARTICLE, angles, shifts)
    result = rp.average_tiles(tiles + rng.normal(0, 0.5, tiles.shape))
    assert np.median(np.hypot(*(result.shifts - shifts).T)) < 0.25
    assert compute_rms(make_posed_tiles(result.image, result.angles, result.shifts) - tiles).max() < 0.15


def test_right_angle_rotations_are_exact():
    result = rp.average_tiles(np.array([np.rot90(PARTICLE, k) for k in range(4)]))
    np.testing.assert_allclose(np.exp(1j * result.angles), [1, 1j, -1, -1j], atol=2e-3)
    np.testing.assert_allclose(result.shifts, 0, atol=0.02)
    np.testing.assert_allclose(result.image, PARTICLE, atol=0.05)


@pytest.mark.parametrize(("seed", "mirror"), [(0, True), (1, None), (2, None)])
def test_mirror_images_are_detected_and_flipped(seed, mirror, rng):
    angles, mirrored = make_random_angles(60), np.arange(60) % 3 == 1
    tiles = make_posed_tiles(make_asymmetric_particle(seed=seed), angles, rng.uniform(-1, 1, (60, 2)), mirrored)
    result = rp.average_tiles(tiles + rng.normal(0, 0.3, tiles.shape), mirror=mirror)
    assert (result.poses.mirrored == mirrored).mean() in (0, 1)
    assert (
        compute_rms(make_posed_tiles(result.image, result.angles, result.shifts, result.poses.mirrored) - tiles).max()
        < 0.15
    )
    assert result.resolution_px < 4.5


def test_average_is_nonnegative_and_corners_keep_background(rng):
    tiles = make_posed_tiles(PARTICLE, make_random_angles(50)).clip(0)
    assert rp.average_tiles(rng.poisson(2 * tiles)).image.min() >= 0
    np.testing.assert_allclose(rp.average_tiles(tiles + 100).image[::39, ::39], 100, atol=0.01)


@pytest.mark.parametrize("count", [1, 2, 9])
def test_identical_tiles_count_once(count):
    result = rp.average_tiles(np.stack([PARTICLE] * count))
    np.testing.assert_allclose(result.image, PARTICLE, atol=0.02)
    assert result.count == 1


def test_two_tiles_give_relative_angle():
    assert np.degrees(rp.average_tiles(make_posed_tiles(PARTICLE, [0, 1])).angles[1]) == pytest.approx(57.3, abs=0.5)


def test_outliers_are_excluded_and_can_be_included(rng):
    outliers = [make_asymmetric_particle(seed=seed) for seed in range(1, 9)] + [0 * PARTICLE] * 4
    tiles = np.concatenate([make_posed_tiles(PARTICLE, make_random_angles(60)), outliers]) + rng.normal(
        0, 1, (72, 40, 40)
    )
    result = rp.average_tiles(tiles)
    np.testing.assert_array_equal(result.kept, np.arange(72) < 60)
    unfiltered_average = rp.apply_poses(tiles, result, kept=np.ones(72, bool))
    assert unfiltered_average.image.max() < result.image.max()


@pytest.mark.parametrize("symmetry", [1, 8])
@pytest.mark.parametrize("seed", range(2))
def test_noise_is_not_significant(seed, symmetry):
    tiles = np.random.default_rng(seed).normal(size=(100, 32, 32))
    result = rp.average_tiles(tiles, symmetry=symmetry)
    assert not result.significant
    assert result.resolution_px is None
    np.testing.assert_allclose(result.image, tiles.mean(0), atol=1e-4)


@pytest.mark.parametrize("symmetry", [1, 8])
def test_unevenly_labelled_pores_keep_eight_peaks(symmetry, rng):
    tiles, angles = make_ring_tiles(rng, 8)
    result = rp.average_tiles(tiles, symmetry=symmetry)
    assert result.symmetry == 8
    assert np.median(compute_angular_error_deg(result.angles, angles, 8)) < 1.5
    peaks = np.sort(result.image[result.image == ndimage.maximum_filter(result.image, 7)])[-8:]
    assert peaks.min() > 0.7 * peaks.max()
    assert compute_rms(result.symmetrized - np.rot90(result.symmetrized)) < 1e-3


@pytest.mark.parametrize("symmetry", [1, 8])
def test_unevenly_labelled_ring_is_not_significant(symmetry, rng):
    result = rp.average_tiles(make_ring_tiles(rng, 0)[0], symmetry=symmetry)
    assert not result.significant
    assert 2 < result.resolution_px < 8
    assert result.ring_diameter_px == pytest.approx(22, abs=0.5)


def test_pore_samples_are_eight_fold_with_default_settings():
    picked_tiles = rp.cut_tiles(rp.sample("pore-field"), 48, rp.read_positions(rp.sample_path("pore-field.csv")))
    for tiles in (rp.sample("pores"), picked_tiles):
        result = rp.average_tiles(tiles)
        assert result.symmetry == 8
        assert result.resolution_um == pytest.approx(0.005 * result.resolution_px)


def test_resolution_worsens_with_noise(rng):
    tiles = make_posed_tiles(PARTICLE, make_random_angles(80))
    clean, noisy = (rp.average_tiles(tiles + rng.normal(0, sigma, tiles.shape)) for sigma in (0.1, 3))
    assert 2 <= clean.resolution_px < noisy.resolution_px - 0.7


def test_poses_apply_to_another_channel():
    angles, other_particle = make_random_angles(30), make_asymmetric_particle(seed=5)
    result = rp.average_tiles(make_posed_tiles(PARTICLE, angles), max_shift=0)
    assert compute_rms(rp.apply_poses(make_posed_tiles(other_particle, angles), result).image - other_particle) < 0.03
    assert (
        compute_rms(rp.aligned_tiles(make_posed_tiles(other_particle, angles), result.poses) - other_particle).max()
        < 0.05
    )


def test_tiles_beyond_subset_are_aligned(rng):
    angles = make_random_angles(900)
    tiles = make_posed_tiles(make_asymmetric_particle((24, 24)), angles) + rng.normal(0, 0.3, (900, 24, 24))
    assert compute_angular_error_deg(rp.average_tiles(tiles).angles, angles).max() < 5


@pytest.mark.parametrize(
    ("tiles", "settings", "message"),
    [
        (np.ones((5, 16, 16)), {}, "constant"),
        (np.full((5, 16, 16), np.nan), {}, "NaN"),
        (np.ones((5, 6, 6)), {}, "Each tile.*8"),
        ([PARTICLE, PARTICLE[:20]], {}, "`tiles`"),
        (np.stack([PARTICLE] * 2), {"max_shift": 30}, "a quarter of the tile"),
        (np.stack([PARTICLE] * 2), {"symmetry": 0}, "symmetry.* 0"),
    ],
)
def test_invalid_input_raises_input_error(tiles, settings, message):
    with pytest.raises(rp.InputError, match=message):
        rp.average_tiles(tiles, **settings)


def test_slightly_elliptical_pores_are_eight_fold(rng):
    ellipses = np.array(
        [ndimage.affine_transform(tile, [1.08, 0.93], [-1.9, 1.6], order=0) for tile in make_ring_tiles(rng, 8)[0]]
    )
    rotated = [ndimage.rotate(tile, rng.uniform(0, 360), reshape=False, order=0) for tile in ellipses]
    assert rp.average_tiles(np.array(rotated)).symmetry == 8
