"""Count undetected local minima on small planes at low dose: python scripts/count_local_minima.py [PLANE_COUNT]

A plane counts if it is reported as converged, and is 6 dB worse than the same refinement started from the ground truth.
"""

import sys
import warnings

import numpy as np
import torch
from scipy import ndimage
from training_images import load_photographs, make_synthetic_images, sample_crop

import napari_refpr as rp
from napari_refpr.metrics.image_quality import compute_normalized_psnr
from napari_refpr.numerics.rescaling import normalize_min_max
from napari_refpr.schema.solver import SolverSettings
from napari_refpr.solver.geometries import build_problem
from napari_refpr.solver.iteration import run_iterations

MAX_PSNR_LOSS_DB = 6


def make_difficult_targets(count, side, rng):
    """Return crops at full contrast. A third are shapes on a black background, and some are random textures."""
    images = load_photographs() + make_synthetic_images(12, 128, rng)
    targets = []
    for index in range(count):
        image = normalize_min_max(sample_crop(images, side, rng) + 1e-6 * rng.random((side, side)))
        if index % 3 == 0:
            random_field = ndimage.gaussian_filter(rng.standard_normal(image.shape), side / rng.uniform(5, 12))
            image = (0.4 + 0.6 * image) * (random_field > np.quantile(random_field, rng.uniform(0.3, 0.7)))
        elif index % 10 == 1:
            image = normalize_min_max(ndimage.gaussian_filter(rng.standard_normal(image.shape), rng.uniform(0, 0.8)))
        targets.append(image)
    return np.array(targets, np.float32)


def refine_ground_truth(measurement, targets):
    problem = build_problem(measurement.instrument, SolverSettings(device="cpu"))
    objective = problem.make_objective(measurement.frames)
    schedule = problem.restart_policy.get_refinement_schedule()
    return run_iterations(objective, objective.make_state(torch.tensor(targets)), schedule).image.numpy()


def main(count):
    warnings.simplefilter("ignore", rp.NotConvergedWarning)
    rng = np.random.default_rng(0)
    print("px photons planes undetected not_converged dB")
    for side, plane_count in ((32, count), (64, count // 3)):
        targets = make_difficult_targets(plane_count, side, rng)
        reference = rp.make_reference((side, side))
        for photons in (10, 100, 1000):
            measurement = rp.simulate(targets, reference, photons=photons, value_range=(0, 1), seed=0)
            value_map = measurement.instrument.value_map
            attainable_psnr = compute_normalized_psnr(refine_ground_truth(measurement, targets), targets, value_map)
            result = rp.reconstruct(measurement)
            psnr = compute_normalized_psnr(result.image, targets, value_map)
            undetected_count = np.sum(result.converged & (psnr < attainable_psnr - MAX_PSNR_LOSS_DB))
            failed_count = np.sum(~result.converged)
            print(side, photons, plane_count, undetected_count, failed_count, f"{psnr.mean():.1f}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3000)
