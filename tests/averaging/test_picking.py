import csv
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import KDTree
from synthetic_data import make_asymmetric_particle, make_posed_tiles, make_ring_tiles

import napari_refpr as rp

IMAGE = np.arange(30 * 40.0).reshape(30, 40)


def test_tile_is_centered_on_its_position():
    np.testing.assert_array_equal(rp.cut_tiles(IMAGE, 9, [(10, 20)]).data[0], IMAGE[6:15, 16:25])
    np.testing.assert_array_equal(rp.cut_tiles(IMAGE, 8, [(10.5, 20.5)]).data[0], IMAGE[7:15, 17:25])


def test_tile_at_border_is_padded_with_median():
    tile = rp.cut_tiles(IMAGE, 9, [(0, 39)]).data[0]
    np.testing.assert_array_equal(tile[4:, :5], IMAGE[:5, 35:])
    assert tile[0, -1] == np.median(IMAGE[:5, 35:])


def test_grid_covers_every_plane():
    tiles = rp.cut_tiles(np.stack([IMAGE, -IMAGE]), 12).data
    assert len(tiles) == 2 * 2 * 3
    np.testing.assert_array_equal(tiles[-1], -IMAGE[12:24, 24:36])


def test_position_outside_image_raises_input_error():
    with pytest.raises(rp.InputError, match=r"`positions\[1\]` must lie inside"):
        rp.cut_tiles(IMAGE, 9, [(5, 5), (30, 5)])


def test_cutting_and_pooling_keep_channels_and_calibration():
    field = rp.calibrated(np.stack([IMAGE, -IMAGE]), axes="CYX", pixel_size_um=0.01)
    tiles = rp.pool_tiles([rp.cut_tiles(field, 9, [(10, 20)]), rp.cut_tiles(field, 9, [(12, 20), (5, 5)])])
    assert (tiles.axes, tiles.pixel_size_um, len(tiles.data)) == ("QCYX", (0.01, 0.01), 3)
    np.testing.assert_array_equal(tiles.data[1, 1], -IMAGE[8:17, 16:25])
    with pytest.raises(rp.InputError, match="same `pixel_size_um`"):
        rp.pool_tiles([tiles, rp.calibrated(tiles, pixel_size_um=0.02)])


def make_field(tiles, rng):
    """Return a mosaic of 40 px tiles on a strongly varying background, and the tile centers."""
    image = np.pad(np.hstack(np.hstack(np.pad(np.reshape(tiles, (8, 8, 40, 40)), [(0, 0)] * 2 + [(4, 4)] * 2))), 8)
    background = np.ptp(image) * np.sin(np.arange(400) / 70)
    centers = np.mgrid[31.5:400:48, 31.5:400:48].reshape(2, -1).T
    return image + background + rng.normal(0, 0.1 * np.ptp(image), image.shape), centers


@pytest.mark.parametrize("sign", [1, -1], ids=["bright", "dark"])
@pytest.mark.parametrize("particle_type", ["spots", "rings"])
def test_each_particle_is_picked_once(particle_type, sign, rng):
    tiles = (
        make_posed_tiles(make_asymmetric_particle(), rng.uniform(0, 7, 64))
        if particle_type == "spots"
        else make_ring_tiles(rng, 0, 64, 40, 13)[0].clip(0, 4)
    )
    image, centers = make_field(sign * tiles, rng)
    picks = rp.pick_particles(image, 30)
    assert len(picks) <= 65
    assert KDTree(picks).query(centers)[0].max() < 5


def test_border_particles_and_hot_pixels_are_not_picked(rng):
    image, _ = make_field(make_posed_tiles(make_asymmetric_particle(), rng.uniform(0, 7, 64)), rng)
    image[40, 80] = 1e6
    assert len(rp.pick_particles(image[26:], 30)) == 56


def test_noise_gives_no_picks(rng):
    assert len(rp.pick_particles(rng.poisson(np.linspace(5, 9, 300), (2, 300, 300)), 20)) == 0


@pytest.mark.parametrize("diameter", [20, 40, 70], ids=["unbinned", "binned by 2", "binned by 4"])
def test_picks_are_unbiased_in_unbinned_pixels(diameter, rng):
    centers = 2 * diameter * np.mgrid[1:4, 1:4].reshape(2, -1).T + rng.uniform(-2, 2, (9, 2))
    y, x = np.indices((8 * diameter, 8 * diameter))
    distances = np.min([np.hypot(y - center_y, x - center_x) for center_y, center_x in centers], axis=0)
    image = np.exp(-(((distances - 0.4 * diameter) / (0.08 * diameter)) ** 2))
    picks = rp.pick_particles(image + rng.normal(0, 0.05, image.shape), diameter)
    errors = picks[KDTree(picks).query(centers)[1]] - centers
    np.testing.assert_allclose(errors.mean(0), 0, atol=0.1)


CENTERS = np.mgrid[30:200:40, 30:200:40].reshape(2, -1).T + np.random.default_rng(0).uniform(-3, 3, (25, 2))
DISTANCES = KDTree(CENTERS).query(np.moveaxis(np.indices((220, 220)), 0, -1))[0]
RINGS = np.exp(-((DISTANCES - 6) ** 2) / 4)


def assert_picks(picks, centers=CENTERS, tolerance=1.5):
    assert len(picks) == len(centers)
    assert KDTree(picks).query(centers)[0].max() < tolerance


@pytest.mark.parametrize("diameter", [3, 4, 6])
def test_small_spots_are_picked(diameter, rng):
    image = rng.poisson(20 + 200 * np.exp(-8 * (DISTANCES / diameter) ** 2))
    assert_picks(rp.pick_particles(image, diameter), tolerance=0.5)


@pytest.mark.parametrize("artifact", ["zero border", "beads", "edge", "stripes"])
def test_artifacts_do_not_change_the_picks(artifact, rng):
    image = rng.poisson(100 + 40 * RINGS).astype(float)
    y, x = np.indices(image.shape)
    match artifact:
        case "zero border":
            image = np.pad(image[12:-12, 12:-12], 12)
        case "beads":
            image += sum(2e4 * np.exp(-((y - 50) ** 2 + (x - column) ** 2) / 8) for column in (50, 90, 170))
        case "edge":
            image += 100 * (x + 0.01 * y > 91)
        case "stripes":
            image += 60 * np.sin(x + 0.3 * y)
    assert_picks(rp.pick_particles(image, 16))


def test_colored_noise_gives_no_picks(rng):
    assert len(rp.pick_particles(ndimage.gaussian_filter(rng.normal(size=(300, 300)), (3, 1.5)), 12)) == 0


def test_crowded_spots_are_not_mistaken_for_noise(rng):
    centers = np.mgrid[6:120:7, 6:120:7].reshape(2, -1).T + rng.uniform(-1, 1, (17**2, 2))
    distances = KDTree(centers).query(np.moveaxis(np.indices((125, 125)), 0, -1))[0]
    assert_picks(rp.pick_particles(rng.poisson(20 + 200 * np.exp(-(distances**2) / 2)), 4), centers)


def test_unevenly_labelled_rings_are_picked_at_their_centers(rng):
    sites = CENTERS @ [1j, 1] + 9 * np.exp(2j * np.pi * (np.arange(7)[:, None] / 8 + rng.random(25)))
    positions = np.repeat(sites.ravel(), 1 + rng.geometric(0.06, sites.size))
    y, x = np.array([positions.imag, positions.real]) + rng.normal(0.5, 1, (2, len(positions)))
    assert_picks(rp.pick_particles(np.histogram2d(y, x, 220, [[0, 220]] * 2)[0], 22), tolerance=2)


def test_threshold_is_in_standard_deviations_of_the_noise(rng):
    # The optimal score of these rings is their zero-mean norm, about 6, divided by the noise.
    image = RINGS * np.where(np.arange(220) < 90, 4, 1) + rng.normal(0, 0.5, RINGS.shape)
    assert_picks(rp.pick_particles(image, 16, threshold=6))
    assert_picks(rp.pick_particles(image, 16, threshold=20), CENTERS[CENTERS[:, 1] < 90])


def test_particles_of_a_z_stack_are_picked_once_in_their_focal_plane(rng):
    focal_planes = np.where(np.arange(220) < 90, 1, 3)
    planes = [RINGS / (1 + abs(z - focal_planes)) for z in range(5)]
    picks = rp.pick_particles(rp.calibrated(rng.poisson(10 + 100 * np.array(planes)), axes="ZYX"), 16)
    assert_picks(picks, np.column_stack([np.where(CENTERS[:, 1] < 90, 1, 3), CENTERS]), tolerance=0.5)


def test_table_of_particles_names_the_source_of_each_pooled_tile(tmp_path):
    field = replace(rp.calibrated(np.stack([IMAGE, -IMAGE]), axes="TYX"), name="=field")
    planes = replace(rp.calibrated(np.ones((2, 9, 9))), name="planes")
    tiles = rp.pool_tiles([rp.cut_tiles(field, 9, [(1, 10.25, 20)]), planes])
    rp.write_poses(rp.apply_poses(tiles, rp.Poses.make_identity(3), kept=np.arange(3) != 1), tmp_path / "poses.csv")
    rows = list(csv.DictReader((tmp_path / "poses.csv").read_text("utf-8-sig").splitlines()[1:]))
    assert [(row["file"], row["frame"], row["y_px"], row["class"]) for row in rows] == [
        ("'=field", "1", "10.25", "0"),
        ("planes", "0", "4.0", "-1"),
        ("planes", "1", "4.0", "0"),
    ]
    assert rp.read_poses(tmp_path / "poses.csv").kept.tolist() == [True, False, True]
