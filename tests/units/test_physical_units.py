"""Lengths, angles, doses and masses, against values derived by hand."""

import mrcfile
import numpy as np
import pytest
import tifffile
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image
from scipy import constants
from synthetic_data import (
    make_asymmetric_particle,
    make_cell_phantom,
    make_ring_tiles,
    make_smooth_images,
    propagate_field,
)

import napari_refpr as rp


def test_dose_is_photon_energy_over_pixel_area():
    target = rp.calibrated(make_smooth_images(12, 12), pixel_size_um=(10, 8))
    plan = rp.plan_dose(target, doses=[100], draws=1, seed=0, geometry={"wavelength_nm": 400})
    photon_joules, pixel_area_cm2 = constants.h * constants.c / 400e-9, 10e-4 * 8e-4
    assert plan.doses_j_per_cm2 == pytest.approx([100 * photon_joules / pixel_area_cm2], rel=1e-4, abs=0)


@pytest.mark.parametrize(("pixel_size_um", "magnification"), [(10, 1), (0.5, 20)])
def test_frame_size_follows_the_fraunhofer_sampling(pixel_size_um, magnification):
    # One period of the pattern is λf / Δx = 0.5 µm · 6 mm / 10 µm = 300 µm, or 60 camera pixels of 5 µm.
    geometry = rp.Geometry(wavelength_nm=500, pitch_um=5, distance_mm=6, magnification=magnification)
    measurement = rp.simulate(
        make_smooth_images(20, 20), rp.make_reference((20, 20)), pixel_size_um=pixel_size_um, geometry=geometry
    )
    assert measurement.counts.shape == (60, 60)


def test_numerical_aperture_limit_is_wavelength_over_twice_the_pixel_size():
    # λ / (2 Δx) reaches the limit of 0.3 at Δx = 1 µm.
    target, reference, geometry = make_smooth_images(8, 8), rp.make_reference((8, 8)), {"wavelength_nm": 600}
    rp.simulate(target, reference, pixel_size_um=1.05, geometry=geometry)
    with pytest.raises(rp.InputError, match="aperture"):
        rp.simulate(target, reference, pixel_size_um=0.95, geometry=geometry)


def test_lensless_frame_has_the_fresnel_phase():
    target, reference = make_smooth_images(20, 20), rp.make_reference((20, 20))
    geometry = rp.Geometry(wavelength_nm=500, pitch_um=5, distance_mm=6, lens=False)
    y_m, x_m = 10e-6 * (np.indices((20, 20)) - 9.5)
    field = (target + reference.image) * np.exp(1j * np.pi * (y_m**2 + x_m**2) / (500e-9 * 6e-3))
    expected = np.fft.fftshift(abs(np.fft.fft2(field, (60, 60), norm="ortho")) ** 2)
    counts = rp.simulate(target, reference, pixel_size_um=10, geometry=geometry).counts
    np.testing.assert_allclose(counts, expected, atol=1e-3)


def test_in_line_hologram_follows_the_angular_spectrum():
    target = make_cell_phantom(48, [(20, 26)], 4)
    rig = {"kind": "in-line", "wavelength_nm": 600, "distance_mm": 0.1}
    counts = rp.simulate(target, hologram=rig, specimen="phase", pixel_size_um=2).counts
    expected = abs(propagate_field(np.exp(1j * target), distance_um=100, wavelength_um=0.6, pitch_um=2)) ** 2
    np.testing.assert_allclose(counts, expected, atol=0.01)


def test_point_source_divides_the_pixel_size_by_the_magnification():
    # The source is 4 mm from the camera and 1 mm from the specimen, so the magnification is 4.
    optics = {"wavelength_nm": 500, "pitch_um": 6, "distance_mm": 3, "source_mm": 4}
    measurement = rp.from_hologram(1 + 0.1 * make_smooth_images(32, 32), kind="in-line", **optics)
    assert rp.reconstruct_direct(measurement).pixel_size_um == pytest.approx((1.5, 1.5))


def test_fresnel_pixel_size_is_wavelength_times_distance_over_sensor_size():
    # λz = 0.5 µm · 40 mm = 20,000 µm², and the sensor is 160 µm × 250 µm.
    field = rp.reconstruct_direct(1 + make_smooth_images(32, 50), wavelength_nm=500, distance_mm=40, pitch_um=5)
    assert field.pixel_size_um == pytest.approx((125, 80))


def test_optical_path_and_dry_mass_of_a_dome():
    dome = make_cell_phantom(96, [(40, 52)], 16)
    rig = {"kind": "off-axis", "wavelength_nm": 600}
    measurement = rp.simulate(dome, hologram=rig, specimen="phase", max_phase=np.pi / 2, pixel_size_um=0.5)
    result = rp.reconstruct(measurement, layers=5)
    assert result.optical_path_nm[40, 52] == pytest.approx(150, rel=0.03)  # a quarter of the wavelength
    volume_um3 = 0.4 * np.pi * 8**2 * 0.15  # h (1 − r² / R²)^1.5 integrates to 2π R² h / 5
    assert result.dry_mass_pg((dome > 0).astype(int))[1] == pytest.approx(volume_um3 / 0.18, rel=0.04)


def test_ring_diameter_resolution_and_plot_axes_use_the_pixel_size(rng):
    tiles = make_ring_tiles(rng, corner_count=0, count=30, side=32, radius=8)[0]
    average = rp.average_tiles(rp.calibrated(tiles, pixel_size_um=0.005), classes=1, mirror=False)
    assert average.ring_diameter_px == pytest.approx(16, abs=0.6)
    assert average.resolution_um == pytest.approx(0.005 * average.resolution_px)
    profile = average.radial_plot().panels[0].curves[0]
    assert profile.x[np.argmax(profile.y)] == pytest.approx(40)  # 8 px, in nm
    assert average.plot().panels[0].curves[0].x[-1] == pytest.approx(100)  # the Nyquist frequency, in 1/µm


@pytest.mark.parametrize(
    ("pixel_size_um", "label"),
    [(0.005, "50 nm"), ((3, 1), r"10 $\mathregular{\mu}$m"), (200, "2 mm"), (None, "10 px")],
)
def test_scale_bar_length_matches_its_label(pixel_size_um, label, tmp_path, monkeypatch):
    target = rp.calibrated(make_smooth_images(16, 40), pixel_size_um=pixel_size_um)
    result = rp.reconstruct(rp.simulate(target, rp.make_reference((16, 40))), layers=1)
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, path, **_: (figures.append(figure), path.touch()))
    rp.save_figure(result, tmp_path / "figure.png")
    FigureCanvasAgg(figures[0]).draw()
    (scale_bar,) = figures[0].axes[0].artists
    assert scale_bar.info.scale_text == label
    assert scale_bar.info.length_px == pytest.approx(10)


def test_exported_reference_resolution_is_in_dots_per_inch(tmp_path):
    reference = rp.Reference(make_smooth_images(8, 8), pixel_size_um=(25.4, 12.7))
    rp.export_reference(reference, tmp_path / "mask.png")
    with Image.open(tmp_path / "mask.png") as image:
        assert image.info["dpi"] == pytest.approx((2000, 1000), rel=1e-4)
    assert rp.load_reference(tmp_path / "mask.png").pixel_size_um == pytest.approx((25.4, 12.7), rel=1e-4)


def test_mrc_voxel_size_is_converted_from_angstroms(tmp_path):
    mrcfile.write(tmp_path / "image.mrc", make_smooth_images(8, 8), voxel_size=(20, 30, 1))
    assert rp.read_images(tmp_path / "image.mrc")[0].pixel_size_um == pytest.approx((0.003, 0.002))


def test_ome_position_keeps_its_sign_and_is_converted_to_micrometres(tmp_path):
    plane = {"PositionY": [-0.002], "PositionYUnit": ["mm"], "PositionX": [3000], "PositionXUnit": ["nm"]}
    metadata = {"axes": "YX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "Plane": plane}
    tifffile.imwrite(tmp_path / "source.ome.tif", make_smooth_images(8, 8), metadata=metadata)
    rp.save(rp.read_images(tmp_path / "source.ome.tif")[0], tmp_path / "copy.ome.tif")
    saved = tifffile.xml2dict(tifffile.tiffcomment(tmp_path / "copy.ome.tif"))["OME"]["Image"]["Pixels"]["Plane"]
    assert (saved["PositionY"], saved["PositionX"]) == pytest.approx((-2, 3))


@pytest.mark.parametrize(("heading", "angle"), [("angle_deg", 90), ("angle_rad", np.pi / 2)])
def test_pose_table_angle_is_counter_clockwise_and_shift_is_y_then_x(heading, angle, tmp_path):
    (tmp_path / "poses.csv").write_text(f"{heading},shift_y_px,shift_x_px\n{angle},2,-1\n")
    image = make_asymmetric_particle((32, 32))
    tile = np.roll(np.rot90(image), (2, -1), (0, 1))
    aligned = rp.aligned_tiles(tile[None], rp.read_poses(tmp_path / "poses.csv"))
    np.testing.assert_allclose(np.asarray(aligned)[0, 3:-3, 3:-3], image[3:-3, 3:-3], atol=1e-3)
