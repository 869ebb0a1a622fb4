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


def make_mixture(rng, counts, noise_sigma=0.7):
    true_labels = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    tiles = rng.normal(0, noise_sigma, (len(true_labels), 40, 40))
    for label, count in enumerate(counts):
        tiles[true_labels == label] += make_posed_tiles(
            make_asymmetric_particle(seed=label), rng.uniform(0, 7, count), rng.uniform(-1, 1, (count, 2))
        )
    return tiles, true_labels


@pytest.mark.parametrize("counts", [[120], [70, 40], [90, 50, 20]])
@pytest.mark.parametrize("is_count_requested", [False, True])
def test_classes_are_recovered_in_order_of_size(counts, is_count_requested, rng):
    tiles, true_labels = make_mixture(rng, counts)
    result = rp.average_tiles(tiles, classes=len(counts) if is_count_requested else None)
    assert np.mean(result.labels == true_labels) > 0.97
    assert [average.significant for average in result.classes] == [True] * len(counts)
    for label, average in enumerate(result.classes):
        np.testing.assert_array_equal(average.kept, result.labels == label)
        poses = average.poses[average.kept]
        predicted_tiles = make_posed_tiles(average.image, poses.angles, poses.shifts)
        assert np.median(compute_rms(predicted_tiles - tiles[average.kept])) < 0.75


def test_tiles_beyond_subset_are_classified(rng, monkeypatch):
    monkeypatch.setattr("napari_refpr.averaging.alignment.MAX_SUBSET_SIZE", 60)
    tiles, true_labels = make_mixture(rng, [100, 60])
    assert np.mean(rp.average_tiles(tiles).labels == true_labels) > 0.97


def test_eight_and_nine_fold_pores_form_separate_classes(rng):
    result = rp.average_tiles(np.concatenate([make_ring_tiles(rng, 8, 100)[0], make_ring_tiles(rng, 9, 60)[0]]))
    assert [average.symmetry for average in result.classes] == [8, 9]
    assert np.mean(result.labels == (np.arange(160) >= 100)) > 0.95


def test_continuous_size_distribution_forms_one_class(rng):
    sizes, angles = np.linspace(0.8, 1.2, 80), rng.uniform(0, 7, 80)
    scaled = [
        ndimage.affine_transform(make_asymmetric_particle(), [1 / size] * 2, 19.5 * (1 - 1 / size)) for size in sizes
    ]
    tiles = np.concatenate([make_posed_tiles(image, [angle]) for image, angle in zip(scaled, angles, strict=True)])
    result = rp.average_tiles(tiles + rng.normal(0, 0.3, tiles.shape))
    assert (len(result.classes), result.count) == (1, 80)
    np.testing.assert_allclose(result.poses.sizes, sizes, atol=0.04)
    np.testing.assert_allclose(result.radii / np.median(result.radii), sizes, atol=0.04)


def test_radius_and_ellipticity_of_each_ring(rng):
    y, x = np.indices((48, 48)) - 23.5
    axis_ratios = np.resize([1, 0.85], 60)
    ellipses = [np.exp(-((np.hypot(y / ratio**0.5, x * ratio**0.5) - 12) ** 2) / 6) for ratio in axis_ratios]
    tiles = np.concatenate([make_posed_tiles(image, [rng.uniform(0, 7)]) for image in ellipses]) + rng.normal(
        0, 0.1, (60, 48, 48)
    )
    result = rp.average_tiles(tiles, classes=1)
    np.testing.assert_allclose(result.radii, 12, atol=0.3)
    np.testing.assert_allclose(result.ellipticities, 1 - axis_ratios, atol=0.04)


def test_all_channels_use_poses_of_alignment_channel(rng):
    angles = np.append(0, rng.uniform(0, 7, 39))
    noisy_channel = make_posed_tiles(make_asymmetric_particle(seed=1), angles) + rng.normal(0, 2, (40, 40, 40))
    tiles = rp.calibrated(
        np.stack([noisy_channel, make_posed_tiles(make_asymmetric_particle(), angles)], 1), axes="QCYX"
    )
    result = rp.average_tiles(tiles, channel=1, max_shift=0)
    assert len(result.labels) == 40
    assert compute_rms(result.image - [make_asymmetric_particle(seed=1), make_asymmetric_particle()]) == pytest.approx(
        [0.28, 0], abs=0.06
    )
    assert result.channel(0).resolution_px > result.channel(1).resolution_px
    subset_average = rp.apply_poses(tiles, result, kept=np.arange(40) < 10)
    np.testing.assert_allclose(
        subset_average.image[0, 8:32, 8:32], rp.aligned_tiles(tiles, result)[:10, 0, 8:32, 8:32].mean(0), atol=1e-3
    )
    assert compute_rms(subset_average.image[0] - make_asymmetric_particle(seed=1)) > 0.5


def test_excluding_tiles_leaves_other_classes_unchanged(rng):
    tiles, _ = make_mixture(rng, [50, 30])
    result = rp.average_tiles(tiles)
    excluded_indices = np.flatnonzero(result.labels == 1)[:5]
    updated = rp.apply_poses(tiles, result, kept=(result.labels >= 0) & ~np.isin(range(80), excluded_indices))
    np.testing.assert_array_equal(updated.image, result.image)
    assert updated.classes[1].count == result.classes[1].count - 5


def test_large_tiles_are_aligned_on_fine_detail(rng):
    texture = rng.normal(size=(128, 128))
    texture = ndimage.gaussian_filter(texture, 0.7) - ndimage.gaussian_filter(texture, 0.9)
    texture = ndimage.laplace(texture) * (np.hypot(*(np.indices((128, 128)) - 63.5)) < 55)
    angles = rng.uniform(0, 7, 24)
    result = rp.average_tiles(
        make_posed_tiles(texture / texture.std(), angles) + rng.normal(0, 2, (24, 128, 128)), max_shift=0
    )
    assert result.significant
    assert compute_angular_error_deg(result.angles, angles).max() < 0.1


def make_labelled_hexagons(rng, is_labelled):
    y, x = np.indices((24, 24)) - 11.5
    sites = 7 * np.exp(2j * np.pi * (np.arange(6) / 6 + rng.random((len(is_labelled), 1))))
    spots = np.exp(-(abs(x + 1j * y - sites[..., None, None]) ** 2) / 1.5)
    return rng.poisson(np.einsum("ns,nsyx->nyx", 8 * is_labelled, spots))


def test_randomly_missing_labels_make_no_classes(rng):
    result = rp.average_tiles(make_labelled_hexagons(rng, rng.random((100, 6)) < 0.6))
    assert (len(result.classes), result.symmetry) == (1, 6)


def test_fixed_labelling_patterns_are_classes(rng):
    patterns = np.array([[1, 1, 1, 1, 0, 0], [1, 0, 1, 0, 1, 0]])
    true_labels = (np.arange(60) >= 36).astype(int)
    assert np.mean(rp.average_tiles(make_labelled_hexagons(rng, patterns[true_labels])).labels == true_labels) > 0.9
