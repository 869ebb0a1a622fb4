"""Shared by the benchmarks: the published solver as a baseline, synthetic data, metrics, timing and output."""

import platform
import time
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage

import napari_refpr as rp
from napari_refpr.numerics.rescaling import normalize_min_max
from napari_refpr.references.textures import make_texture

MAX_DISTINCT_TEXTURE_COUNT = 64


def run_published_solver(intensities, reference_image, iteration_count=50):
    """Run Algorithm 2 of Hyder, Cai and Asif, unoptimized: complex transforms, unit steps from zero, and clipping."""
    amplitudes = torch.fft.ifftshift(torch.as_tensor(intensities), dim=(-2, -1)).sqrt()
    reference = torch.as_tensor(reference_image)
    height, width = reference.shape
    estimate = torch.zeros(*amplitudes.shape[:-2], height, width)
    for _ in range(iteration_count):
        wave = torch.fft.fft2((estimate + reference) + 0j, s=amplitudes.shape[-2:], norm="ortho")
        residual = wave - amplitudes * wave / (wave.abs() + 1e-15)
        estimate = torch.clip(estimate - torch.fft.ifft2(residual, norm="ortho")[..., :height, :width].real, 0, 1)
    return estimate.numpy()


def compute_psnr(estimate, truth):
    """Return the PSNR of each plane in dB, for a peak value of 1."""
    mean_squared_error = np.square(np.subtract(estimate, truth, dtype=float)).mean((-2, -1))
    return -10 * np.log10(np.maximum(mean_squared_error, 1e-14))


def compute_median_angular_error_deg(estimated_angles, true_angles):
    """Return the median absolute error after removal of the global rotation."""
    error_phasors = np.exp(1j * (estimated_angles - true_angles))
    deviations = np.angle(error_phasors / error_phasors.mean())
    return float(np.degrees(np.median(abs(deviations - np.median(deviations)))))


def measure_duration(function, repeats=1):
    """Return the median duration of ``function()`` in seconds, and its last result."""
    durations = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        result = function()
        durations.append(time.perf_counter() - start_time)
    return float(np.median(durations)), result


def describe_machine():
    return f"{platform.machine()}, {torch.get_num_threads()} threads, torch {torch.__version__}"


def print_table(title, header, rows):
    """Print a Markdown table, flushing each row as soon as it is computed."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        cells = [f"{value:.3g}" if isinstance(value, float | np.floating) else str(value) for value in row]
        print(f"| {' | '.join(cells)} |", flush=True)


def make_particle_tiles(count, snr, max_shift_px, seed, side=64):
    """Return noisy tiles of one random particle, and their angles. ``snr`` is a ratio of variances."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:side, :side] - (side - 1) / 2
    is_emitter = (rng.random((side, side)) < 50 / side**2) * (np.hypot(y, x) < side / 3)
    particle = ndimage.gaussian_filter(is_emitter * rng.uniform(0.5, 1, is_emitter.shape), side / 36)
    angles = rng.uniform(0, 2 * np.pi, count)
    shifts = rng.uniform(-0.7 * max_shift_px, 0.7 * max_shift_px, (count, 2))
    tiles = rng.standard_normal((count, side, side), np.float32) * np.float32(particle.std() / snr**0.5)
    for tile, angle, shift in zip(tiles, angles, shifts, strict=True):
        rotated = ndimage.rotate(particle, np.degrees(angle), reshape=False)
        tile += ndimage.shift(rotated, shift) if max_shift_px else rotated
    return tiles / tiles.std(), angles


def make_texture_stack(shape):
    """Return synthetic micrographs, which repeat in a long stack."""
    rng = np.random.default_rng(1)
    return np.resize([make_texture(shape[-2:], rng) for _ in range(min(shape[0], MAX_DISTINCT_TEXTURE_COUNT))], shape)


def resize_images(images, shape):
    planes = torch.as_tensor(np.float32(images)).reshape(-1, 1, *images.shape[-2:])
    resized = torch.nn.functional.interpolate(planes, shape, mode="bilinear")
    return resized.reshape(*images.shape[:-2], *shape).numpy().clip(0, 1)


def load_central_crops(directory, side):
    """Return a normalized crop of the middle plane of each TIFF file that is large enough."""
    crops = []
    for path in sorted(Path(directory).glob("*.tif")):
        data = rp.read_images(path)[0].data
        planes = data.reshape(-1, *data.shape[-2:])
        top, left = (np.array(data.shape[-2:]) - side) // 2
        if min(top, left) >= 0:
            crops.append(normalize_min_max(np.float32(planes[len(planes) // 2, top : top + side, left : left + side])))
    return np.array(crops, np.float32)
