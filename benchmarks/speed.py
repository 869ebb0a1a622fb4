"""Measure time and memory: python benchmarks/speed.py [default] [iterations] [features] [start] [stream]

Widgets are timed only if there is a display.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path

import dask.array
import numpy as np
import psutil
import torch
from common import (
    compute_psnr,
    describe_machine,
    make_texture_stack,
    measure_duration,
    print_table,
    run_published_solver,
)

import napari_refpr as rp
from napari_refpr.schema.images import Grid

REFPR_PATH = str(Path(sys.executable).with_name("refpr"))
SMALL_PLANE = (1, 32, 32)
LONG_STACK = (10_000, 32, 32)
ODD_SIZED_STACK = (4, 517, 497)
LARGE_PLANE = (1, 2048, 2048)
PUBLISHED_ITERATION_COUNT = 50
FEATURES = {
    "read": [LONG_STACK],
    "save": [LONG_STACK],
    "simulate": [SMALL_PLANE, LONG_STACK, LARGE_PLANE],
    "reconstruct exact": [ODD_SIZED_STACK],
    "reconstruct noisy": [SMALL_PLANE, LONG_STACK, ODD_SIZED_STACK, (1, 1024, 1024), LARGE_PLANE],
    "reconstruct phase": [ODD_SIZED_STACK],
    "off-axis": [(1, 256, 256), (1, 1024, 1024)],
    "in-line": [(1, 256, 256), (1, 1024, 1024)],
    "calibrate": [(1, 128, 128), (1, 512, 512)],
    "tolerances": [(1, 64, 64)],
    "learn": [(32, 32, 32)],
    "synchronize": [(1000, 1000)],
    "pick": [(512, 512), (4096, 4096)],
    "average": [(200, 64, 64), (10_000, 64, 64)],
}


def format_shape(shape):
    return " × ".join(f"{length:,}" for length in shape)


def benchmark_default_solver():
    """Compare the default reconstruction with 50 iterations of the published solver, on the same noisy frames."""
    shapes = ((1000, 32, 32), (4, 512, 512), ODD_SIZED_STACK, (1, 1024, 1024), LARGE_PLANE)
    for shape, photons in product(shapes, (100, 1e4)):
        targets = make_texture_stack(shape)
        reference = rp.make_reference(shape)
        measurement = rp.simulate(targets, reference, photons=photons, seed=0)
        baseline_duration, baseline_estimate = measure_duration(
            partial(run_published_solver, measurement.counts / photons, reference.image),
            1 if shape == LARGE_PLANE else 3,
        )
        duration, result = measure_duration(partial(rp.reconstruct, measurement, device="cpu"), 3)
        yield (
            format_shape(shape),
            f"{photons:,g}",
            baseline_duration,
            duration,
            baseline_duration / duration,
            compute_psnr(baseline_estimate, targets).mean(),
            compute_psnr(result.image, targets).mean(),
        )


def benchmark_iterations():
    """Give both solvers the default reference, so that the comparison excludes the gain from a better reference."""
    for shape in ((1000, 32, 32), (16, 256, 256), (4, 512, 512), ODD_SIZED_STACK):
        yield measure_iteration_costs(shape)


def measure_iteration_costs(shape):
    targets = make_texture_stack(shape)
    measurement = rp.simulate(targets, rp.make_reference(shape))

    def reconstruct_images(iteration_count):
        return rp.reconstruct(measurement, layers=iteration_count, device="cpu").image

    def run_transform_pair():
        return torch.fft.irfft2(torch.fft.rfft2(torch.from_numpy(targets), [2 * side for side in shape[1:]]))

    baseline_duration, baseline_estimate = measure_duration(
        partial(run_published_solver, measurement.counts, measurement.reference.image, PUBLISHED_ITERATION_COUNT), 3
    )
    baseline_psnr_db = compute_psnr(baseline_estimate, targets).mean()
    required_count = next(
        count
        for count in range(1, PUBLISHED_ITERATION_COUNT + 1)
        if compute_psnr(reconstruct_images(count), targets).mean() >= baseline_psnr_db
    )
    equal_count_duration, _ = measure_duration(partial(reconstruct_images, PUBLISHED_ITERATION_COUNT), 3)
    equal_quality_duration, _ = measure_duration(partial(reconstruct_images, required_count), 3)
    return (
        format_shape(shape),
        1000 * baseline_duration / PUBLISHED_ITERATION_COUNT,
        1000 * equal_count_duration / PUBLISHED_ITERATION_COUNT,
        1000 * measure_duration(run_transform_pair, 7)[0],
        baseline_duration / equal_count_duration,
        baseline_psnr_db,
        required_count,
        baseline_duration / equal_quality_duration,
    )


def benchmark_features():
    has_display = os.environ.get("DISPLAY") or sys.platform != "linux"
    interfaces = ["function", "widget"] if has_display else ["function"]
    for name, shapes in FEATURES.items():
        for shape in shapes:
            values = []
            for interface in interfaces:
                command = [sys.executable, Path(__file__).with_name("features.py"), interface, name, *map(str, shape)]
                output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
                values += json.loads(output.splitlines()[-1])
            yield name, format_shape(shape), *("–" if value is None else value for value in values)


def benchmark_startup():
    show_help = partial(subprocess.run, [REFPR_PATH, "--help"], stdout=subprocess.DEVNULL, check=True)
    yield "refpr --help", measure_duration(show_help, 5)[0]
    for name in ("Reference", "Simulate", "Reconstruct", "Average"):
        script = (
            "import time, napari; viewer = napari.Viewer(); viewer.add_image(__import__('numpy').eye(9))\n"
            f"start = time.perf_counter(); viewer.window.add_plugin_dock_widget('napari-refpr', {name!r})\n"
            "print(time.perf_counter() - start); viewer.close()"
        )
        output = subprocess.run([sys.executable, "-c", script], capture_output=True).stdout
        yield f"Opening {name} as the first widget", float(output) if output else "no display"


def benchmark_streaming(memory_limit_bytes=1e9):
    """Process frames of four times the memory limit with the commands, which are killed if they exceed the limit."""
    block = make_texture_stack((16, 256, 256))
    frame_bytes_per_block = len(block) * 4 * 512**2
    block_count = int(np.ceil(4 * memory_limit_bytes / frame_bytes_per_block))
    stack = dask.array.concatenate([dask.array.from_array(block)] * block_count)
    commands = ("simulate in.ome.tif -o frames.ome.tif", "reconstruct frames.ome.tif -o out.ome.zarr --layers 10")
    with tempfile.TemporaryDirectory() as directory:
        rp.save(rp.ImageStack(stack, Grid()), Path(directory) / "in.ome.tif")
        for command in commands:
            arguments = command.split()
            duration, (return_code, peak_bytes) = measure_duration(
                partial(run_with_memory_limit, arguments, directory, memory_limit_bytes)
            )
            frames_gb = "failed" if return_code else (Path(directory) / "frames.ome.tif").stat().st_size / 1e9
            yield arguments[0], len(stack), frames_gb, memory_limit_bytes / 1e9, peak_bytes / 1e9, duration


def run_with_memory_limit(arguments, directory, memory_limit_bytes):
    """Run ``refpr``, and return its exit status and its peak resident memory in bytes."""
    process = psutil.Popen(
        [REFPR_PATH, *arguments], cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    peak_bytes = 0
    while process.poll() is None:
        peak_bytes = max(peak_bytes, process.memory_info().rss)
        if peak_bytes > memory_limit_bytes:
            process.kill()
        time.sleep(0.02)
    return process.returncode, peak_bytes


BENCHMARKS = {
    "default": (
        benchmark_default_solver,
        ["Planes", "Photons", "Published (s)", "Ours (s)", "Speedup", "Published (dB)", "Ours (dB)"],
    ),
    "iterations": (
        benchmark_iterations,
        [
            "Planes",
            "Published (ms per iteration)",
            "Ours",
            "Transform pair",
            "Speedup",
            "Published, 50 iterations (dB)",
            "Our iterations to that PSNR",
            "Speedup",
        ],
    ),
    "features": (
        benchmark_features,
        ["Feature", "Size", "Function (s)", "Peak (GB)", "Command (s)", "Widget (s)", "Longest stall (s)"],
    ),
    "start": (benchmark_startup, ["Step", "Seconds"]),
    "stream": (
        benchmark_streaming,
        ["Command", "Planes of 256 px", "Frames (GB)", "Limit (GB)", "Peak (GB)", "Seconds"],
    ),
}


def main():
    names = sys.argv[1:] or list(BENCHMARKS)
    if not BENCHMARKS.keys() >= set(names):
        sys.exit(__doc__)
    print(describe_machine())
    for name in names:
        generate_rows, header = BENCHMARKS[name]
        print_table(name.title(), header, generate_rows())


if __name__ == "__main__":
    main()
