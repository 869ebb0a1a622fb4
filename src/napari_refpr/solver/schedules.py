"""Tables of iteration parameters. scripts/fit_schedules.py fits them."""

from typing import Any

import numpy as np

from .iteration import IterationParameters, Schedule

CLASSICAL_METHODS = {
    "paper": IterationParameters(1),
    "squared": IterationParameters(1, loss="squared"),
    "hio": IterationParameters(2, reflection=1),
    "amplitude-flow": IterationParameters(1),
}

SEARCH_PARAMETERS_BY_LENGTH = np.array(
    [
        # iteration count; step, momentum and reflection for exploration; the same for convergence
        (1, 2.4, 0.00, 0.75, 2.40, 0.00, 0.2),
        (4, 2.5, 0.00, 0.80, 2.45, 0.13, 0.2),
        (10, 2.8, 0.05, 0.76, 2.50, 0.26, 0.2),
        (20, 2.95, 0.10, 0.81, 2.75, 0.27, 0.2),
        (40, 3.1, 0.11, 0.89, 2.75, 0.35, 0.2),
        (150, 3.3, 0.13, 0.93, 2.70, 0.40, 0.3),
        (500, 3.3, 0.13, 0.97, 2.70, 0.40, 0.3),
    ]
)
ANNEALING_FRACTION = 0.85
MAX_ANNEALING_ITERATIONS = 45
"""A search changes from exploration to convergence over this fraction of its length, and at most this many."""
FINAL_STEP_REDUCTION = 0.4
"""To avoid overshoot, the k-th step from the end is reduced by this to the power k."""

LOW_DOSE_TABLE = np.array(
    [
        # step, momentum, reflection, noise_sigma over the shot-noise level, gradient_noise_weight
        (1.57, 0.10, 0.50, 0.00, 0.00),
        (1.72, -0.29, 1.26, 0.00, 0.00),
        (2.37, 0.00, 0.60, 1.55, 1.57),
        (2.24, 0.15, 0.48, 1.43, 1.10),
        (2.17, 0.40, -0.09, 1.19, 1.13),
        (2.13, 0.40, 0.19, 0.99, 0.69),
        (1.98, 0.19, -0.18, 0.66, 1.16),
        (1.98, 0.37, -0.07, 0.79, 1.22),
        (0.73, 0.44, -0.16, 0.27, 0.59),
    ]
)
"""Follows the coarse search at low dose: a band-limited search, and then iterations with the denoiser."""

HIGH_DOSE_TABLE = np.array(
    [
        (1.91, 0.10, 0.50, 0.00, 0.00),
        (2.63, 0.01, 0.42, 0.00, 0.00),
        (2.75, 0.12, 0.48, 0.00, 0.00),
        (2.29, -0.19, 0.93, 0.00, 0.00),
        (2.19, 0.36, 0.15, 0.00, 0.00),
        (1.88, 0.10, -0.08, 0.00, 0.00),
        (2.58, 0.16, 0.47, 0.00, 0.00),
        (2.29, -0.39, 1.23, 0.00, 0.00),
        (3.78, 0.39, 0.73, 1.64, 0.00),
        (3.20, 0.55, 0.11, 1.35, 0.57),
        (3.06, 0.44, 0.03, 1.07, 2.00),
        (2.24, 0.15, 0.21, 1.00, 1.13),
        (1.80, 0.84, -1.60, 0.31, 0.00),
    ]
)
"""The same at high dose, where the denoiser is needed less."""
MAX_HIGH_DOSE_NOISE_SIGMA = 0.016
"""The noise at about 2,000 photons per pixel, where the two tables perform equally."""
POISSON_ITERATION_COUNT = 4
"""Far from the solution the Poisson score overshoots, so only the last iterations of a table use it."""

REFINEMENT = IterationParameters(2, 0.25, 0.25, "poisson")
"""Converges to the nearest minimum. A step of 2 removes a residual in one iteration."""
ACCELERATED_REFINEMENT = REFINEMENT._replace(momentum=0.7)
"""For ill-conditioned problems."""
PHASE_OFFSET_REFINEMENT = REFINEMENT._replace(momentum=0.9)
"""For the constant offset of a weak phase specimen, which is the worst-conditioned mode."""
REFINEMENT_NOISE_FRACTION = 0.8
"""The fraction of the shot-noise level that the denoiser gets in refinement: below 1, as its effect accumulates."""


def make_search_table(
    iteration_count: int, parameters_by_length: np.ndarray = SEARCH_PARAMETERS_BY_LENGTH
) -> np.ndarray:
    """Return the (iteration_count, 3) steps, momenta and reflections of a global search.

    It starts with a strong reflection, which escapes local minima, and is annealed towards a convergent iteration.
    """
    lengths, *columns = parameters_by_length.T
    parameters = [np.interp(np.log(max(iteration_count, 1)), np.log(lengths), column) for column in columns]
    exploration, convergence = np.reshape(parameters, (2, 3))
    remaining_counts = np.arange(iteration_count)[::-1]
    annealing_count = np.clip(ANNEALING_FRACTION * iteration_count, 1, MAX_ANNEALING_ITERATIONS)
    exploration_weights = np.sqrt(np.minimum(remaining_counts / annealing_count, 1))
    table = convergence + (exploration - convergence) * exploration_weights[:, None]
    table[:, 0] -= FINAL_STEP_REDUCTION ** (remaining_counts + 1)
    return table


def to_schedule(table: np.ndarray) -> Schedule:
    return [IterationParameters(*row) for row in table.tolist()]


def make_denoising_schedule(table: Any, noise_sigma: float) -> Schedule:
    """Convert rows like those of LOW_DOSE_TABLE, which may be tensors that are being fitted."""
    schedule = []
    for index, (step, momentum, reflection, noise_factor, gradient_noise_weight) in enumerate(table):
        is_final = len(table) - index <= POISSON_ITERATION_COUNT
        parameters = IterationParameters(step, momentum, reflection, "poisson" if is_final else "amplitude")
        if noise_factor:
            parameters = parameters._replace(
                noise_sigma=noise_factor * noise_sigma, gradient_noise_weight=gradient_noise_weight
            )
        schedule.append(parameters)
    return schedule


def subsample_table(table: np.ndarray, max_length: int) -> np.ndarray:
    """Return at most ``max_length`` evenly spaced rows."""
    return table[np.linspace(0, len(table) - 1, min(max_length, len(table))).round().astype(int)]
