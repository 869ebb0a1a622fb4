"""Compare classes and angles with RELION's, on the same tiles and threads: python benchmarks/relion.py [THREADS]"""

import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import mrcfile
import numpy as np
import torch
from common import (
    compute_median_angular_error_deg,
    describe_machine,
    make_particle_tiles,
    measure_duration,
    print_table,
)
from scipy.optimize import linear_sum_assignment

import napari_refpr as rp

CASES = [(1, 200, 0, 0.1), (1, 200, 4, 0.1), (1, 200, 4, 0.01), (2, 200, 4, 0.1), (4, 400, 4, 0.1), (4, 400, 4, 0.03)]
"""(class count, tile count, maximum shift in px, SNR)"""
STAR_HEADER = """data_optics
loop_
_rlnOpticsGroup
_rlnOpticsGroupName
_rlnImagePixelSize
_rlnImageSize
_rlnImageDimensionality
_rlnVoltage
_rlnSphericalAberration
_rlnAmplitudeContrast
1 all 1 64 2 300 2.7 0.1

data_particles
loop_
_rlnImageName
_rlnOpticsGroup
"""


def run_relion(tiles, class_count, max_shift_px, thread_count):
    """Return RELION's duration, angles and labels, on an angular grid of 2° after oversampling."""
    iteration_count = 15 if class_count == 1 else 20
    command = (
        f"relion_refine --i tiles.star --o ./run --K {class_count} --iter {iteration_count} --psi_step 4 "
        f"--oversampling 1 --tau2_fudge 2 --offset_range {max_shift_px} --offset_step 2 --particle_diameter 60 "
        f"--flatten_solvent --zero_mask --dont_check_norm --preread_images --pool 30 --random_seed 1 --j {thread_count}"
    )
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        mrcfile.write(directory / "tiles.mrcs", tiles, voxel_size=1)
        particle_lines = "".join(f"{index + 1:06}@tiles.mrcs 1\n" for index in range(len(tiles)))
        (directory / "tiles.star").write_text(STAR_HEADER + particle_lines)
        duration, _ = measure_duration(
            lambda: subprocess.run(command.split(), cwd=directory, check=True, stdout=subprocess.DEVNULL)
        )
        return duration, *read_star_poses(directory / f"run_it{iteration_count:03}_data.star")


def read_star_poses(path):
    """Return the angles in radians and the zero-based class labels, in the order of the input tiles."""
    lines = path.read_text().partition("data_particles")[2].splitlines()
    column_names = [line.split()[0] for line in lines if line.startswith("_rln")]
    rows = [dict(zip(column_names, line.split(), strict=True)) for line in lines if "@" in line]
    rows.sort(key=lambda row: row["_rlnImageName"])
    angles = np.radians([float(row["_rlnAnglePsi"]) for row in rows])
    return angles, np.array([int(row["_rlnClassNumber"]) - 1 for row in rows])


def compute_class_accuracy(labels, true_labels):
    """Return the fraction of correct labels under the best one-to-one assignment of classes."""
    confusion = np.array(
        [np.bincount(labels[true_labels == label] + 1, minlength=9)[1:] for label in np.unique(true_labels)]
    )
    return float(confusion[linear_sum_assignment(-confusion)].sum() / len(true_labels))


def compute_class_angular_error_deg(angles, true_angles, true_labels):
    class_masks = [true_labels == label for label in np.unique(true_labels)]
    return np.median([compute_median_angular_error_deg(angles[mask], true_angles[mask]) for mask in class_masks])


def benchmark_cases(thread_count):
    rp.average_tiles(make_particle_tiles(40, 1, 2, 99)[0])  # Exclude imports and cached tables from the timing.
    for seed, (class_count, tile_count, max_shift_px, snr) in enumerate(CASES):
        class_size = tile_count // class_count
        classes = [
            make_particle_tiles(class_size, snr, max_shift_px, 10 * seed + label) for label in range(class_count)
        ]
        order = np.random.default_rng(seed).permutation(tile_count)
        tiles = np.concatenate([class_tiles for class_tiles, _ in classes])[order]
        true_angles = np.concatenate([class_angles for _, class_angles in classes])[order]
        true_labels = order // class_size
        relion_duration, relion_angles, relion_labels = run_relion(tiles, class_count, max_shift_px, thread_count)
        duration, average = measure_duration(
            partial(rp.average_tiles, tiles, classes=class_count, max_shift=max_shift_px), 3
        )
        yield (
            class_count,
            tile_count,
            max_shift_px,
            snr,
            compute_class_accuracy(relion_labels, true_labels),
            compute_class_accuracy(average.labels, true_labels),
            compute_class_angular_error_deg(relion_angles, true_angles, true_labels),
            compute_class_angular_error_deg(average.angles, true_angles, true_labels),
            relion_duration,
            duration,
            relion_duration / duration,
        )


def main():
    if not shutil.which("relion_refine"):
        print("Skipped: relion_refine is not installed (on Debian: apt-get install relion).")
        return
    torch.set_num_threads(int(sys.argv[1]) if sys.argv[1:] else torch.get_num_threads())
    header = ["Classes", "Tiles", "Maximum shift (px)", "SNR"]
    header += [f"{program} ({metric})" for metric in ("accuracy", "°", "s") for program in ("RELION", "Ours")]
    print_table(f"Tiles of 64 px; {describe_machine()}", [*header, "Speedup"], benchmark_cases(torch.get_num_threads()))


if __name__ == "__main__":
    main()
