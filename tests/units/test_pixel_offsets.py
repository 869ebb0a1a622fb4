"""Origins and half-pixel offsets. An integer position is the centre of a pixel."""

import json

import h5py
import numpy as np
import pytest
import tifffile
from synthetic_data import compute_explicit_fourier_sum, compute_rms, make_smooth_images

import napari_refpr as rp


def compute_centroid(image):
    return np.tensordot(np.indices(image.shape), image, 2) / image.sum()


@pytest.mark.parametrize("diameter", [20, 36, 68], ids=["binning 1", "binning 2", "binning 4"])
def test_picked_positions_have_no_offset_after_binning(diameter, rng):
    centres = diameter * (1.5 + 2.5 * np.array(list(np.ndindex(3, 3)))) + rng.uniform(-2, 2, (9, 2))
    rows, columns = np.indices((8 * diameter, 8 * diameter))
    radii = np.min([np.hypot(rows - y, columns - x) for y, x in centres], axis=0) / (diameter / 2)
    positions = rp.pick_particles(np.exp(-(((radii - 0.8) / 0.15) ** 2)), diameter)
    assert len(positions) == len(centres)
    errors = np.array([min(positions - centre, key=np.linalg.norm) for centre in centres])
    assert errors.mean(0) == pytest.approx((0, 0), abs=0.1)


@pytest.mark.parametrize(
    ("size", "position", "corner"),
    [(5, (10, 20), (8, 18)), (5, (10.4, 20.6), (8, 19)), (4, (10.5, 20.5), (9, 19)), (4, (10.1, 20.9), (9, 19))],
)
def test_tile_centre_is_nearest_to_its_position(size, position, corner):
    image, (top, left) = np.arange(30.0 * 40).reshape(30, 40), corner
    tile = rp.cut_tiles(image, size, [position]).data[0]
    np.testing.assert_array_equal(tile, image[top : top + size, left : left + size])


@pytest.mark.parametrize("size", [4, 5])
def test_grid_tiles_partition_the_image(size):
    image = np.arange(6.0 * size**2).reshape(2 * size, 3 * size)
    expected = image.reshape(2, size, 3, size).swapaxes(1, 2).reshape(6, size, size)
    np.testing.assert_array_equal(rp.cut_tiles(image, size).data, expected)


def test_binned_frame_is_reconstructed_without_a_centre_offset():
    target, reference = make_smooth_images(16, 16), rp.make_reference((16, 16))
    measurement = rp.simulate(target, reference, photons=1e6, oversampling=6, detector={"binning": 3}, seed=0)
    intensity = abs(compute_explicit_fourier_sum(target + reference.image, (96, 96), (48, 48), (96, 96))) ** 2
    expected = intensity.reshape(32, 3, 32, 3).sum((1, 3))
    np.testing.assert_allclose(measurement.counts / 1e6, expected, rtol=0.01, atol=0.005)
    assert compute_rms(rp.reconstruct(measurement, layers=60).image - target) < 0.02


def test_saved_region_position_is_its_index_times_the_step(tmp_path):
    stack = rp.calibrated(make_smooth_images(6, 20, 30), axes="ZYX", pixel_size_um=(0.5, 0.25), z_step_um=3)
    region = stack[2:, 1:, 4:][:, 3:, 8:]
    expected_um = (2 * 3, 4 * 0.5, 12 * 0.25)

    rp.save(region, tmp_path / "region.ome.tif")
    pixels = tifffile.xml2dict(tifffile.tiffcomment(tmp_path / "region.ome.tif"))["OME"]["Image"]["Pixels"]
    assert [pixels["Plane"][0][f"Position{axis}"] for axis in "ZYX"] == pytest.approx(expected_um)
    assert pixels["Plane"][1]["PositionZ"] == pytest.approx(9)

    rp.save(region, tmp_path / "region.ome.zarr")
    metadata = json.loads((tmp_path / "region.ome.zarr" / "zarr.json").read_text("utf-8"))["attributes"]["ome"]
    _, translation = metadata["multiscales"][0]["datasets"][0]["coordinateTransformations"]
    assert translation["translation"] == pytest.approx(expected_um)


@pytest.mark.parametrize(("unit", "y", "x"), [("nm", 2250, 2625), ("µm", 2.25, 2.625), ("mm", 0.00225, 0.002625)])
def test_position_table_lengths_start_at_the_corner_of_the_first_pixel(unit, y, x, tmp_path):
    (tmp_path / "positions.csv").write_text(f"x [{unit}],y [{unit}]\n{x},{y}\n", "utf-8")
    image = rp.calibrated(np.zeros((20, 30)), pixel_size_um=(0.5, 0.25))
    np.testing.assert_allclose(rp.read_positions(tmp_path / "positions.csv", image), [[4, 10]])


@pytest.mark.parametrize(("heading", "value"), [("plane", 2), ("slice", 3), ("z [nm]", 600)])
def test_position_table_plane_is_a_zero_based_index(heading, value, tmp_path):
    (tmp_path / "positions.csv").write_text(f"x [px],y [px],{heading}\n10,4,{value}\n")
    image = rp.calibrated(np.zeros((5, 20, 30)), axes="ZYX", pixel_size_um=0.5, z_step_um=0.3)
    np.testing.assert_allclose(rp.read_positions(tmp_path / "positions.csv", image), [[2, 4, 10]])


def test_napari_points_are_relative_to_the_world_position_of_a_region(tmp_path):
    region = rp.calibrated(np.zeros((9, 60, 90)), axes="ZYX", pixel_size_um=(0.5, 0.25), z_step_um=2)[5:, 40:, 60:]
    (tmp_path / "points.csv").write_text("index,axis-0,axis-1,axis-2\n0,12,22,17.5\n")  # index (6, 44, 70)
    np.testing.assert_allclose(rp.read_positions(tmp_path / "points.csv", region, unit="µm"), [[1, 4, 10]])


@pytest.mark.parametrize(("unit", "unit_nm"), [("nm", 1), ("um", 1000), ("px", 130)])
def test_localizations_are_binned_on_a_grid_through_the_origin(unit, unit_nm, tmp_path):
    x_y_nm = np.array([(1009, 2009), (1011, 2001), (1039, 2021)])
    header = f"x [{unit}],y [{unit}]"
    np.savetxt(tmp_path / "table.csv", x_y_nm / unit_nm, delimiter=",", header=header, comments="")
    field = rp.read_localizations(tmp_path / "table.csv", pixel_size_nm=10, camera_pixel_nm=130)
    assert np.argwhere(field.data).tolist() == [[0, 0], [0, 1], [2, 3]]
    assert field.pixel_size_um == pytest.approx((0.01, 0.01))
    rp.save(field, tmp_path / "field.ome.tif")
    plane = tifffile.xml2dict(tifffile.tiffcomment(tmp_path / "field.ome.tif"))["OME"]["Image"]["Pixels"]["Plane"]
    assert (plane["PositionY"], plane["PositionX"]) == pytest.approx((2.005, 1.005))


@pytest.mark.parametrize("tile_size", [32, 33])
def test_picasso_pick_is_centred_in_its_tile_and_scaled_by_the_camera_pixel(tile_size, tmp_path, rng):
    y, x = rng.normal((7.3, 11.9), (0.1, 0.2), (4000, 2)).T
    with h5py.File(tmp_path / "picks.hdf5", "w") as file:
        file["locs"] = np.rec.fromarrays([x, y, np.zeros(len(x), int)], names="x,y,group")
    (tmp_path / "picks.yaml").write_text("Pixelsize: 150\n")
    (tile,) = rp.read_localizations(tmp_path / "picks.hdf5", pixel_size_nm=10, tile_size=tile_size).data
    centre = (tile_size - 1) / 2
    assert compute_centroid(tile) == pytest.approx((centre, centre), abs=0.03)
    variances = np.tensordot((np.indices(tile.shape) - centre) ** 2, tile, 2) / tile.sum()
    assert np.sqrt(variances) == pytest.approx((1.5, 3), rel=0.05)
