"""Fit and print the tables of solver/schedules.py: python scripts/fit_schedules.py [low-dose|high-dose|search]

Each takes a few minutes. Different runs give different values of equal quality, so each table is printed with its PSNR
on validation images, beside that of the current table.
"""

import sys
from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage, optimize
from training_images import load_photographs, make_synthetic_images, sample_crop

import napari_refpr as rp
from napari_refpr.numerics.rescaling import normalize_min_max
from napari_refpr.schema.solver import SolverSettings
from napari_refpr.solver import schedules
from napari_refpr.solver.geometries import build_problem
from napari_refpr.solver.iteration import run_iterations

PLANE_COUNTS_BY_SIDE = {32: 32, 64: 8, 128: 4}
STEP_COUNT = 600
LEARNING_RATE = 0.05
INTERMEDIATE_WEIGHT = 0.05
PSNR_DROP_WEIGHT = 0.5
FREE_PSNR_DROP_DB = 0.3
"""Users inspect every iterate, so the loss includes the intermediate PSNRs and penalizes their largest decrease."""
INITIAL_SEARCH_ROW = (2.3, 0.1, 0.5, 0, 0)
INITIAL_DENOISING_ROW = (2.1, 0.3, 0.3, 1, 0.5)
INITIAL_FINAL_ROW = (1.2, 0.2, 0, 0.5, 0.3)


class TrainingBatch:
    def __init__(self, image_sets, side, plane_count, photons, rng):
        targets = [
            normalize_min_max(sample_crop(image_sets[index // 2 % 2], side, rng) + 1e-4 * rng.random((side, side)))
            for index in range(plane_count)
        ]
        for index in range(plane_count):
            kind = rng.choice(["unchanged", "masked", "smooth"], p=[0.45, 0.3, 0.25])
            if kind == "masked":  # a bright shape on a black background
                random_field = ndimage.gaussian_filter(rng.standard_normal((side, side)), side / 8)
                targets[index] = (0.55 + 0.45 * targets[index]) * (random_field > np.median(random_field))
            elif kind == "smooth":
                targets[index] = normalize_min_max(ndimage.gaussian_filter(targets[index], rng.uniform(1, side / 8)))
        self.targets = torch.tensor(np.array(targets, np.float32))
        reference = rp.make_reference((side, side), seed=int(rng.integers(5)))
        measurement = rp.simulate(self.targets.numpy(), reference, photons=photons, seed=int(rng.integers(2**31)))
        settings = SolverSettings(layers=None if photons else 1)
        problem = build_problem(measurement.instrument, settings)
        self.noise_sigma = problem.noise_sigma
        self.objective = problem.make_objective(measurement.frames)
        first_attempt = problem.restart_policy.plan_attempts(settings.layers)[0]
        self.initial_images = problem.initializer.initialize_state(self.objective, first_attempt, None).image

    def compute_psnr_curves(self, search, refinement=()):
        """Return shape (iterations + 1, planes)."""
        psnrs = []

        def record_psnr(state):
            psnrs.append(-10 * ((state.image - self.targets).square().mean((1, 2)) + 1e-12).log10())

        record_psnr(state := self.objective.make_state(self.initial_images))
        search_objective = self.objective
        if self.noise_sigma:
            search_objective = replace(
                self.objective, likelihood=self.objective.likelihood.restrict_to_signal_band(state.wave)
            )
        state = run_iterations(search_objective, state, search, on_iteration=record_psnr, differentiable=True)
        run_iterations(self.objective, state, refinement, on_iteration=record_psnr, differentiable=True)
        return torch.stack(psnrs)

    def evaluate_table(self, table):
        schedule = schedules.make_denoising_schedule(table, self.noise_sigma)
        search_length = sum(not parameters.noise_sigma for parameters in schedule)
        return self.compute_psnr_curves(schedule[:search_length], schedule[search_length:])


def make_batches(photon_range, repeat_count, seed):
    rng = np.random.default_rng(seed)
    image_sets = load_photographs(), make_synthetic_images(60, 256, rng)
    return [
        TrainingBatch(image_sets, side, plane_count, photon_range and 10 ** rng.uniform(*np.log10(photon_range)), rng)
        for _ in range(repeat_count)
        for side, plane_count in PLANE_COUNTS_BY_SIDE.items()
    ]


def fit_denoising_table(photon_range, search_length, denoising_length, current_table):
    """Fit by back-propagation through the unrolled iterations."""
    rows = [INITIAL_SEARCH_ROW] * search_length + [INITIAL_DENOISING_ROW] * (denoising_length - 1) + [INITIAL_FINAL_ROW]
    table = torch.tensor(rows, requires_grad=True)
    training_batches = make_batches(photon_range, 20, seed=0)
    optimizer = torch.optim.Adam([table], LEARNING_RATE, betas=(0.9, 0.98))
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEP_COUNT)
    for step in range(STEP_COUNT):
        psnrs = training_batches[step % len(training_batches)].evaluate_table(table)
        psnr_drop = ((psnrs.cummax(0).values - psnrs).amax(0) - FREE_PSNR_DROP_DB).relu()
        optimizer.zero_grad()
        (PSNR_DROP_WEIGHT * psnr_drop - psnrs[-1] - INTERMEDIATE_WEIGHT * psnrs.mean(0)).mean().backward()
        table.grad.nan_to_num_().div_(table.grad.norm() + 1e-9)
        optimizer.step()
        scheduler.step()
    fitted_table = table.detach().numpy().round(2)
    validation_batches = make_batches(photon_range, 5, seed=1)
    for name, candidate in (("Current", current_table), ("Fitted", fitted_table)):
        curves = torch.cat([batch.evaluate_table(candidate.tolist()) for batch in validation_batches], 1)
        print(f"{name}, mean PSNR after each iteration:", curves.mean(1).numpy().round(2))
        print(f"{name}, largest decrease: {(curves.cummax(0).values - curves).max():.1f} dB")
    print(np.array2string(fitted_table, separator=", "))


def fit_search_parameters():
    """Fit by Nelder–Mead, as gradients through many reflecting iterations are chaotic."""
    training_batches = make_batches(None, 2, seed=0)
    validation_batches = make_batches(None, 3, seed=1)

    def compute_mean_psnr(row, batches):
        schedule = schedules.to_schedule(schedules.make_search_table(int(row[0]), np.array([row])))
        with torch.no_grad():
            return float(np.mean([batch.compute_psnr_curves(schedule)[-1].mean() for batch in batches]))

    initial_parameters = np.array([2.6, 0.1, 0.8, 2.4, 0.2, 0.25])
    simplex = np.vstack([initial_parameters, initial_parameters + 0.12 * np.eye(len(initial_parameters))])
    for current_row in schedules.SEARCH_PARAMETERS_BY_LENGTH:
        solution = optimize.minimize(
            lambda parameters, length=current_row[0]: -compute_mean_psnr([length, *parameters], training_batches),
            initial_parameters,
            method="Nelder-Mead",
            options={"initial_simplex": simplex, "maxfev": 120},
        )
        fitted_row = np.array([current_row[0], *solution.x]).round(2)
        fitted_psnr = compute_mean_psnr(fitted_row, validation_batches)
        current_psnr = compute_mean_psnr(current_row, validation_batches)
        print(f"{fitted_row.tolist()}: {fitted_psnr:.1f} dB; current {current_psnr:.1f} dB", flush=True)


FITS = {
    "low-dose": lambda: fit_denoising_table((5, 2000), 2, 7, schedules.LOW_DOSE_TABLE),
    "high-dose": lambda: fit_denoising_table((2000, 3e4), 8, 5, schedules.HIGH_DOSE_TABLE),
    "search": fit_search_parameters,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or FITS:
        FITS[name]()
