"""Count the false positives of averaging: python scripts/false_alarms.py [STACKS_PER_CASE]"""

import sys
from functools import partial

import numpy as np
from make_samples import render_spots
from scipy import ndimage

import napari_refpr as rp

SIDE_PX = 24
TILE_SHAPE = (SIDE_PX, SIDE_PX)
CENTER = (SIDE_PX - 1) / 2 * (1 + 1j)
"""Positions are complex numbers x + iy."""


def make_white_noise(rng, tile_count):
    return rng.normal(size=(tile_count, *TILE_SHAPE))


def make_blurred_noise(rng, tile_count):
    return ndimage.gaussian_filter(make_white_noise(rng, tile_count), (0, 2, 2))


def make_ring(radius_px):
    return np.exp(-((np.hypot(*(np.indices(TILE_SHAPE) - CENTER.real)) - radius_px) ** 2) / 4)


def make_ring_on_filtered_noise(rng, tile_count, peak_count):
    """Return an isotropic ring on noise with ``peak_count`` spectral peaks, or a low-pass spectrum for 1."""
    shape = (3 * SIDE_PX, 3 * SIDE_PX)
    frequencies = np.fft.fftfreq(shape[0])[:, None] * 1j + np.fft.fftfreq(shape[1])
    peaks = rng.uniform(0.08, 0.2) * np.exp(2j * np.pi * (rng.random() + np.arange(peak_count) / peak_count))
    if peak_count == 1:
        spectrum = 1 / (abs(frequencies) + 0.02)
    else:
        spectrum = np.exp(-((abs(frequencies[..., None] - peaks) / rng.uniform(0.015, 0.05)) ** 2)).sum(-1)
    noise = np.fft.ifft2(np.fft.fft2(rng.normal(size=(tile_count, *shape))) * spectrum).real[:, :SIDE_PX, :SIDE_PX]
    return make_ring(rng.uniform(4, 7)) + rng.uniform(0.2, 2) * noise / noise.std()


def make_undersampled_spots(rng, tile_count):
    positions = rng.normal(SIDE_PX / 2, rng.uniform(0.3, 0.8), (tile_count, 2, 300))
    return np.array([np.histogram2d(*spot, SIDE_PX, [[0, SIDE_PX]] * 2)[0] for spot in positions])


def make_sparse_counts(rng, tile_count):
    return rng.poisson(10 ** rng.uniform(-2.4, -1), (tile_count, *TILE_SHAPE))


def make_hot_pixel_tiles(rng, tile_count):
    tiles = rng.poisson(20, (tile_count, *TILE_SHAPE))
    tiles[:, *rng.integers(4, SIDE_PX - 4, 2)] = rng.integers(200, 4000)
    return tiles


def make_random_spots(rng, tile_count, is_ring):
    directions = np.exp(2j * np.pi * rng.random((tile_count, 10)))
    radii = 0.28 * SIDE_PX if is_ring else SIDE_PX / 2 * np.sqrt(rng.random((tile_count, 10)))
    return rng.poisson(
        [render_spots(positions + CENTER, rng.gamma(3, 1, 10), 1.3, TILE_SHAPE) for positions in directions * radii]
    )


def make_single_class_tiles(rng, tile_count):
    positions = 0.31 * SIDE_PX * np.sqrt(rng.random(8)) * np.exp(2j * np.pi * rng.random(8))
    amplitudes = rng.uniform(0.5, 1, 8)
    centers = CENTER + rng.normal(0, 0.7, (tile_count, 2)) @ [1, 1j]
    tiles = [
        render_spots(positions * np.exp(7j * rng.random()) + center, amplitudes, 1.5, TILE_SHAPE) for center in centers
    ]
    return tiles + rng.normal(0, rng.uniform(0.05, 0.5), (tile_count, *TILE_SHAPE))


NULL_CASES = {
    "white noise": make_white_noise,
    "blurred noise": make_blurred_noise,
    "ring on colored noise": partial(make_ring_on_filtered_noise, peak_count=1),
    "ring on striped noise": partial(make_ring_on_filtered_noise, peak_count=2),
    "ring on hexagonal noise": partial(make_ring_on_filtered_noise, peak_count=6),
    "undersampled spot": make_undersampled_spots,
    "sparse counts": make_sparse_counts,
    "hot pixel": make_hot_pixel_tiles,
    "random spots": partial(make_random_spots, is_ring=False),
    "unevenly labelled ring": partial(make_random_spots, is_ring=True),
}


def has_significant_class(tiles):
    return any(average.significant for average in rp.average_tiles(tiles).classes)


def main(stack_count):
    rng = np.random.default_rng(0)
    tile_counts = np.resize([4, 10, 30, 100, 200], stack_count)
    for name, make_tiles in NULL_CASES.items():
        alarm_sizes = [tile_count for tile_count in tile_counts if has_significant_class(make_tiles(rng, tile_count))]
        print(f"{name}: {len(alarm_sizes)} of {stack_count} reported as significant", *alarm_sizes, flush=True)
    tile_counts = np.resize([30, 100, 200], stack_count)
    results = [rp.average_tiles(make_single_class_tiles(rng, tile_count)) for tile_count in tile_counts]
    split_count = sum(len(result.classes) > 1 for result in results)
    mirrored_count = sum(result.poses.mirrored.any() for result in results)
    print(f"single class: {split_count} of {stack_count} split into classes, {mirrored_count} with mirror images")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 50)
