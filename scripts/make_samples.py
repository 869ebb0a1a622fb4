"""Generate the synthetic files in sample_data/: python scripts/make_samples.py

Positions in the image plane are complex numbers x + iy, in pixels.
"""

from pathlib import Path

import numpy as np
import tifffile

import napari_refpr as rp
from napari_refpr.io.tables import write_table
from napari_refpr.references.textures import make_texture

OUTPUT_DIRECTORY = Path(__file__).parent.parent / "sample_data"


def write_sample(file_name, image, axes, pixel_size_um, **metadata):
    tifffile.imwrite(
        OUTPUT_DIRECTORY / file_name,
        image,
        imagej=True,
        resolution=(1 / pixel_size_um,) * 2,
        metadata={"axes": axes, "unit": "um", **metadata},
        compression="zlib",
    )


def render_spots(positions, amplitudes, sigma_px, shape):
    """Return the sum of Gaussian spots."""
    y_profiles = np.exp(-((np.arange(shape[0]) - positions.imag[:, None]) ** 2) / (2 * sigma_px**2))
    x_profiles = np.exp(-((np.arange(shape[1]) - positions.real[:, None]) ** 2) / (2 * sigma_px**2))
    return (y_profiles.T * amplitudes) @ x_profiles


def make_bead_volume(rng):
    z, y, x = np.indices((12, 96, 128))
    volume = np.zeros(z.shape)
    for center_z, center_y, center_x, radius in rng.uniform((1, 12, 12, 5), (10, 84, 116, 13), (14, 4)):
        distance = np.sqrt((2.5 * (z - center_z)) ** 2 + (y - center_y) ** 2 + (x - center_x) ** 2)
        volume = np.maximum(volume, rng.uniform(0.5, 1) / (1 + np.exp(1.5 * (distance - radius))))
    return np.rint(200 + 3000 * volume).astype(np.uint16)


def make_spiral_particle():
    """Return a spiral with a bar, which has no rotational or mirror symmetry."""
    angles = np.linspace(0, 1.6 * np.pi, 9)
    positions = np.concatenate([(6 + 3.2 * angles) * np.exp(1j * angles), np.linspace(-3 + 0j, -14 - 10j, 12)])
    image = render_spots(positions + 31.5 + 31.5j, np.r_[np.ones(9), np.full(12, 0.3)], 1.6, (64, 64))
    return np.rint(255 * image / image.max()).astype(np.uint8)


def render_pore(rng, center, shape, corner_count=8, radius_px=10.7):
    """Return the mean counts of a partially labelled ring; by default it is 107 nm in diameter at 5 nm per pixel."""
    site_cycles = np.arange(corner_count)[:, None] / corner_count + [-0.012, 0.012] + rng.random()
    sites = radius_px * np.exp(2j * np.pi * site_cycles).ravel()
    is_labeled = rng.random(len(sites)) < 0.75
    return render_spots(sites + center, is_labeled * rng.gamma(3, 0.6, len(sites)), 1.4, shape)


def make_pore_field(rng):
    """Return a field of 92 pores and 8 outliers, and their (y, x) positions with picking errors."""
    shape = (584, 584)
    centers = np.mgrid[40:600:56, 40:600:56].reshape(2, -1).T + rng.uniform(-6, 6, (100, 2))
    intensity = sum(render_pore(rng, complex(x, y), shape) for y, x in centers[:92])
    for y, x in centers[92:]:
        positions = complex(x, y) + rng.normal(0, 4, 6) + 1j * rng.normal(0, 4, 6)
        intensity += render_spots(positions, rng.gamma(3, 0.6, 6), 1.8, shape)
    counts = rng.poisson(intensity + 0.05).astype(np.uint8)
    return counts, rng.permutation(centers + rng.normal(0, 1, centers.shape)).round(1)


def make_mixed_pore_field(rng):
    """Return 8-fold pores with a plug in the second channel, 9-fold pores with an inner ring there, and outliers."""
    shape = (640, 640)
    coordinates = rng.permutation(np.mgrid[32:620:44, 32:620:44].reshape(2, -1).T + rng.uniform(-4, 4, (196, 2)))
    centers = coordinates[:, 1] + 1j * coordinates[:, 0]
    intensity = np.zeros((2, *shape))
    for center in centers[:120]:
        intensity[0] += render_pore(rng, center, shape)
        intensity[1] += render_spots(np.array([center]), rng.gamma(4, 0.6, 1), 2.2, shape)
    for center in centers[120:186]:
        intensity[0] += render_pore(rng, center, shape, 9, 12)
        intensity[1] += 0.5 * render_pore(rng, center, shape, 9, 5.5)
    for center in centers[186:]:
        positions = center + rng.normal(0, 5, 7) + 1j * rng.normal(0, 5, 7)
        intensity[0] += render_spots(positions, rng.gamma(3, 0.8, 7), 1.8, shape)
    background = 0.02 + 0.06 * np.linspace(0, 1, shape[1])
    return rng.poisson(intensity + background).astype(np.uint8)


def make_cell_thickness_map(rng, cell_count, radius_range_px, side):
    """Return the thickness, from 0 to 1, of round cells that do not touch."""
    y, x = np.indices((side, side))
    max_radius = radius_range_px[1]
    thickness = np.zeros((side, side))
    centers = []
    while len(centers) < cell_count:
        radius = rng.uniform(*radius_range_px)
        center = rng.uniform(0.12 * side, 0.88 * side, 2)
        if all(np.hypot(*(center - other)) > 2.3 * max_radius for other in centers):
            centers.append(center)
            squared_distance = (y - center[0]) ** 2 + (x - center[1]) ** 2
            thickness += (1 - squared_distance / radius**2).clip(0) ** 1.5 * radius / max_radius
    return thickness


def simulate_off_axis_hologram(rng):
    """Simulate cells in focus, with phase delays of up to 5 rad."""
    cells = make_cell_thickness_map(rng, 5, (32, 50), 384) * (0.85 + 0.15 * make_texture((384, 384), rng))
    settings = {"specimen": "phase", "max_phase": 5, "value_range": (0, 1), "pixel_size_um": 0.2}
    return rp.simulate(cells, photons=500, seed=0, hologram="off-axis", **settings).counts.astype(np.uint16)


def simulate_in_line_hologram(rng):
    """Simulate small cells with weak absorption and phase delay, 1 mm from the camera."""
    field = np.exp((0.6j - 0.7) * make_cell_thickness_map(rng, 60, (3, 7), 384))
    microscope = {"kind": "in-line", "distance_mm": 1}
    return rp.simulate(field, photons=2000, seed=0, hologram=microscope, pixel_size_um=1).counts.astype(np.uint16)


def simulate_time_lapse():
    """Simulate 13 hourly holograms of four cells whose mass doubles in 24 h, and of which two come into contact."""
    y, x = np.indices((192, 192))
    hours = np.arange(13).reshape(-1, 1, 1)
    scale = 2 ** (hours / 24 / 3)
    thickness = np.zeros((len(hours), 192, 192))
    cells = [(44 + 42j, 0.5 + 0.3j, 18), (146 + 50j, -0.4 + 0.6j, 20), (56 + 136j, 1, 22), (128 + 144j, -1.2, 24)]
    for start, velocity, radius in cells:
        distance = abs(x + 1j * y - start - velocity * hours)
        thickness += scale * radius / 30 * (1 - (distance / (scale * radius)) ** 2).clip(0)
    settings = {"specimen": "phase", "max_phase": 4, "value_range": (0, 1), "pixel_size_um": 0.4}
    return rp.simulate(thickness, photons=30, seed=0, hologram="off-axis", **settings).counts.astype(np.uint8)


def main():
    rng = np.random.default_rng(0)
    write_sample("beads.tif", make_bead_volume(rng), "ZYX", 0.2, spacing=0.5)
    write_sample("particle.tif", make_spiral_particle(), "YX", 0.1)
    tiles = [render_pore(rng, complex(*rng.normal(23.5, 1, 2)), (48, 48)) for _ in range(150)]
    write_sample("pores.tif", rng.poisson(np.array(tiles) + 0.05).astype(np.uint8), "TYX", 0.005)
    field, positions = make_pore_field(rng)
    write_sample("pore-field.tif", field, "YX", 0.005)
    write_table(OUTPUT_DIRECTORY / "pore-field.csv", ["y", "x"], positions.tolist(), overwrite=True)
    textures = np.array([make_texture((64, 64), rng) for _ in range(256)])
    write_sample("mixed-pores.tif", make_mixed_pore_field(rng), "CYX", 0.005)
    write_sample("off-axis.tif", simulate_off_axis_hologram(rng), "YX", 0.2)
    write_sample("in-line.tif", simulate_in_line_hologram(rng), "YX", 1)
    write_sample("time-lapse.tif", simulate_time_lapse(), "TYX", 0.4, finterval=3600)
    rp.save(rp.learn_reference(textures, steps=1500), OUTPUT_DIRECTORY / "reference-64.ome.tif", overwrite=True)


if __name__ == "__main__":
    main()
