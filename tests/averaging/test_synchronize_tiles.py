import numpy as np
import pytest
import torch
from synthetic_data import compute_angular_error_deg, make_asymmetric_particle, make_posed_tiles

import napari_refpr as rp
from napari_refpr.averaging.alignment import Aligner

PARTICLE = make_asymmetric_particle((32, 32))


@pytest.mark.parametrize("symmetry", [1, 2])
def test_offsets_and_periodograms_match_the_true_angles(symmetry, rng):
    angles = np.append(0, rng.uniform(0, 7, 11))
    particle = PARTICLE + (symmetry - 1) * np.rot90(PARTICLE, 2)
    result = rp.synchronize_tiles(make_posed_tiles(particle, angles), 16, symmetry=symmetry)
    assert np.cos(symmetry * (result.offsets - angles[:, None] + angles)).min() > 0.999
    peak_angles = result.periodograms.argmax(2) * 2 * np.pi / symmetry / result.periodograms.shape[2]
    assert np.cos(symmetry * (peak_angles - angles)).min() > 0.999
    np.testing.assert_allclose(result.periodograms.max(2), 1, atol=0.02)
    np.testing.assert_allclose(result.images, [particle] * 2, atol=0.3)
    assert result.agreements.tolist() == [1, 1]


def test_many_frequencies_beat_one_on_noisy_tiles(rng):
    angles = rng.uniform(0, 7, 80)
    tiles = make_posed_tiles(PARTICLE, angles) + rng.normal(0, 4, (80, 32, 32))
    one_error, many_error = (
        compute_angular_error_deg(estimate, angles).mean() for estimate in rp.synchronize_tiles(tiles).angles
    )
    assert many_error < 0.8 * one_error


@pytest.mark.parametrize("k_max", [1, 16])
def test_k_max_determines_the_first_iteration(k_max, rng):
    tiles = make_posed_tiles(PARTICLE, np.arange(30.0)) + rng.normal(0, 1.5, (30, 32, 32))
    aligner = Aligner(tiles.astype(np.float32), 0, False, torch.device("cpu"), k_max)
    expected = rp.synchronize_tiles(tiles, k_max).angles[1]
    assert compute_angular_error_deg(aligner.initialize_model(1).poses.angles, expected).max() < 0.1
    assert rp.average_tiles(tiles, k_max=k_max, classes=1, mirror=False).significant


def test_single_tile_raises_input_error():
    with pytest.raises(rp.InputError, match="at least 2 tiles"):
        rp.synchronize_tiles(PARTICLE[None])
