"""A coarse-to-fine global search on the low frequencies of the far field.

Local minima differ from the solution in a few low-frequency modes, where the target is brighter than the reference.
There the counts are high and the problem is small, so a long search costs less than a few full-size iterations.
"""

from collections.abc import Iterator
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ..numerics.devices import to_tensor
from ..operators.coarse_fourier import CoarseFourierOperator
from ..operators.fourier import FourierOperator
from ..priors.constraints import BoxConstraint
from .constant_estimate import ConstantInitializer
from .iteration import IterationParameters, Objective, Schedule, run_iterations
from .likelihood import Likelihood

COARSEST_SIDE = 16
FINEST_SIDE = 128
"""The range of the levels' longer sides. Each level doubles the side, up to half that of the target."""
MIN_SIDE = 4

EXPLORATION = IterationParameters(2.4, 0.1, 0.9)
"""Escapes most local minima, but on some images also the global one."""
DESCENT = IterationParameters(1.5, 0.5)
DESCENT_ITERATION_COUNT = 4
MIN_LEVEL_ITERATIONS = 14
MAX_LEVEL_ITERATIONS = 30
"""A level whose cost is negligible beside the full size gets the maximum."""
TOTAL_VARIATION_THRESHOLDS = (0.2, 0.02)
"""Annealed over the coarsest level. Most local minima have spurious stripes, which this prior suppresses."""

RANDOM_START_SIDE = 4
RANDOM_START_RANGE = (-0.3, 1.3)
"""A random start is interpolated from a square of this side, with uniform values in this range."""
RANDOM_START_PIXEL_FRACTION = 1 / 16
MIN_RANDOM_START_PIXELS = 1024
MAX_RANDOM_START_COUNT = 256
"""On a hard image one start in twenty reaches the global minimum, which its residual identifies. Together, the starts
of restart n have n times this fraction of the target's pixels."""

REOPTIMIZATION = IterationParameters(2.4, 0.1, 0.95)
REOPTIMIZATION_ITERATION_COUNT = 50
"""With the high frequencies known the coarse model is exact, which allows a stronger reflection."""

PHASE_SCAN_SIZE = 12
"""The number of trial values of an unknown phase between the arms."""
FINE_SCAN_WIDTH = 3
"""In steps of the first scan."""


class Level(NamedTuple):
    operator: CoarseFourierOperator
    likelihood: Likelihood


class CoarseSolution(NamedTuple):
    images: Tensor
    residual_norms: Tensor


def get_level_shapes(target_shape: tuple[int, int], restart_index: int = 0) -> list[tuple[int, int]]:
    """Return the image shapes from coarse to fine. The list is empty for a target that is too small to benefit."""
    finest_side = min(FINEST_SIDE, max(target_shape) // 2)
    if not restart_index:
        finest_side = min(finest_side, max(max(target_shape) // 4, 2 * COARSEST_SIDE))
    coarsest_side = COARSEST_SIDE // 2 if restart_index % 2 else COARSEST_SIDE
    sides = [coarsest_side * 2**level for level in range(FINEST_SIDE.bit_length())]
    shapes = [_scale_shape(target_shape, side) for side in sides if side <= finest_side]
    return [shape for shape in shapes if min(shape) >= MIN_SIDE]


def _scale_shape(shape: tuple[int, int], longer_side: int) -> tuple[int, int]:
    return round(longer_side * shape[0] / max(shape)), round(longer_side * shape[1] / max(shape))


class CoarseSearch:
    """In all methods, ``phasors`` holds each plane's phase between the arms, or is None if that is zero or unknown."""

    def __init__(
        self, operator: FourierOperator, target_shape: tuple[int, int], bounds: BoxConstraint, has_phase_drift: bool
    ) -> None:
        self.operator = operator
        self.target_shape = target_shape
        self.bounds = bounds
        self.has_phase_drift = has_phase_drift
        self._coarse_operators: dict[tuple[int, int], CoarseFourierOperator] = {}

    @torch.no_grad()
    def estimate_images(self, likelihood: Likelihood, restart_index: int, phasors: Tensor | None = None) -> Tensor:
        """Return initial estimates of shape (planes, Y, X)."""
        levels, phasors = self._prepare_search(likelihood, restart_index, phasors)
        solution = self._solve_levels(levels, restart_index, phasors)[-1]
        return self._upsample_images(levels[-1], solution.images, phasors)

    @torch.no_grad()
    def iterate_estimates(self, likelihood: Likelihood) -> Iterator[Tensor]:
        """Yield the constant image that the first search starts from, and then its estimate at each level."""
        levels, phasors = self._prepare_search(likelihood, 0, None)
        yield self._upsample_images(levels[0], self._estimate_constant_images(levels[0]), phasors)
        for level, solution in zip(levels, self._solve_levels(levels, 0, phasors), strict=True):
            yield self._upsample_images(level, solution.images, phasors)

    @torch.no_grad()
    def reoptimize_low_frequencies(self, likelihood: Likelihood, images: Tensor, phasors: Tensor | None) -> Tensor:
        """Repeat the search with the high frequencies of ``images`` fixed, which escapes most local minima."""
        longer_side = max(self.target_shape)
        side = max(longer_side // 4, min(longer_side // 2, FINEST_SIDE // 2))
        operator, coarse_likelihood = self._make_level(likelihood, _scale_shape(self.target_shape, side))
        wave = self.operator.forward(self._to_iterate(images, phasors))
        if phasors is not None and not self._is_reference_overlapping:
            wave = wave * phasors[:, None, None]  # the coarse model needs a real target
        operator = operator.with_fixed_detail(images, wave)
        coarse_images = operator.downsample_image(images)
        schedule = [REOPTIMIZATION] * REOPTIMIZATION_ITERATION_COUNT
        correction = (
            self._solve_level(Level(operator, coarse_likelihood), coarse_images, schedule).images - coarse_images
        )
        return self._to_iterate(self.bounds.project(images + operator.upsample_image(correction), 0), phasors)

    @property
    def _is_reference_overlapping(self) -> bool:
        return self.operator.reference.shape == self.target_shape

    def _prepare_search(
        self, likelihood: Likelihood, restart_index: int, phasors: Tensor | None
    ) -> tuple[list[Level], Tensor | None]:
        if self.has_phase_drift and phasors is None:
            phasors = self._scan_relative_phase(likelihood, restart_index)
        shapes = get_level_shapes(self.target_shape, restart_index)
        return [self._make_level(likelihood, shape) for shape in shapes], phasors

    def _upsample_images(self, level: Level, images: Tensor, phasors: Tensor | None) -> Tensor:
        return self._to_iterate(self.bounds.project(level.operator.upsample_image(images), 0), phasors)

    def _estimate_constant_images(self, level: Level) -> Tensor:
        like = level.likelihood.amplitude.new_zeros(level.operator.shape)
        return ConstantInitializer(level.operator, self.bounds, like)(level.likelihood).image

    def _make_level(self, likelihood: Likelihood, shape: tuple[int, int]) -> Level:
        if shape not in self._coarse_operators:
            self._coarse_operators[shape] = CoarseFourierOperator(self.operator, shape)
        operator = self._coarse_operators[shape]
        cropped = likelihood.map_pixel_fields(operator.crop_wave)
        return Level(operator, cropped.rescale_intensity(operator.zoom**2).with_blur(likelihood.blur))

    def _to_iterate(self, images: Tensor, phasors: Tensor | None) -> Tensor:
        """Express the phase between the arms: as a change of the reference where it overlaps, else of the target."""
        if phasors is None:
            return images
        if not self._is_reference_overlapping:
            return images / phasors[:, None, None]
        return images + self.operator.reference * (phasors[:, None, None] - 1)

    def _scan_relative_phase(self, likelihood: Likelihood, restart_index: int) -> Tensor:
        """Scan the full circle, and then the neighbourhood of the best phase."""
        plane_count = likelihood.plane_count
        device = likelihood.amplitude.device
        plane_indices = torch.arange(plane_count, device=device).repeat(PHASE_SCAN_SIZE)
        levels = [self._make_level(likelihood, shape) for shape in get_level_shapes(self.target_shape)[:2]]
        levels = [Level(level.operator, level.likelihood[plane_indices]) for level in levels]
        stagger = restart_index / 2 % 2  # later restarts try intermediate phases
        offsets = torch.arange(PHASE_SCAN_SIZE, device=device)[:, None] - (PHASE_SCAN_SIZE - stagger) / 2
        best_phases = torch.zeros(plane_count, device=device)
        spacing = 2 * torch.pi / PHASE_SCAN_SIZE
        for _ in range(2):
            trial_phases = best_phases + spacing * offsets
            solution = self._solve_levels(levels, min(restart_index, 1), torch.exp(1j * trial_phases.flatten()))[-1]
            best_trials = solution.residual_norms.view(PHASE_SCAN_SIZE, plane_count).argmin(0)
            best_phases = trial_phases.gather(0, best_trials[None])[0]
            spacing = FINE_SCAN_WIDTH * spacing / PHASE_SCAN_SIZE
        return torch.exp(1j * best_phases)

    def _solve_levels(self, levels: list[Level], restart_index: int, phasors: Tensor | None) -> list[CoarseSolution]:
        operator, likelihood = levels[0]
        if restart_index:
            solutions = [self._solve_from_random_starts(levels[0], restart_index, phasors)]
        else:
            level = Level(operator.with_reference_phasors(phasors), likelihood)
            schedule = [EXPLORATION] * _get_level_iteration_count(operator)
            solutions = [
                self._solve_level(level, self._estimate_constant_images(levels[0]), schedule, is_regularized=True)
            ]
        for coarser_level, (operator, likelihood) in pairwise(levels):
            images = operator.resample_image(solutions[-1].images, coarser_level.operator)
            level = Level(operator.with_reference_phasors(phasors), likelihood)
            solutions.append(self._solve_from_coarser_level(level, images, restart_index))
        return solutions

    def _solve_from_random_starts(self, level: Level, restart_index: int, phasors: Tensor | None) -> CoarseSolution:
        operator, likelihood = level
        device = likelihood.amplitude.device
        pixel_budget = restart_index * max(
            RANDOM_START_PIXEL_FRACTION * prod(self.target_shape), MIN_RANDOM_START_PIXELS
        )
        start_count = min(int(pixel_budget / max(operator.shape) ** 2), MAX_RANDOM_START_COUNT)
        knots_shape = start_count, 1, RANDOM_START_SIDE, RANDOM_START_SIDE
        knots = np.random.default_rng(restart_index).uniform(*RANDOM_START_RANGE, knots_shape)
        starts = interpolate(to_tensor(knots, device), operator.shape, mode="bilinear")[:, 0].clamp(0, 1)

        plane_indices = torch.arange(likelihood.plane_count, device=device)
        repeated_level = Level(
            operator.with_reference_phasors(None if phasors is None else phasors.repeat(start_count)),
            likelihood[plane_indices.repeat(start_count)],
        )
        schedule = [DESCENT if restart_index % 2 else EXPLORATION] * MAX_LEVEL_ITERATIONS
        solution = self._solve_level(
            repeated_level, starts.repeat_interleave(likelihood.plane_count, 0), schedule, is_regularized=True
        )
        best_indices = solution.residual_norms.view(start_count, -1).argmin(0) * likelihood.plane_count + plane_indices
        return CoarseSolution(solution.images[best_indices], solution.residual_norms[best_indices])

    def _solve_from_coarser_level(self, level: Level, images: Tensor, restart_index: int) -> CoarseSolution:
        """Run both exploration and descent and keep the better, as ``images`` may be near the global minimum."""
        if level.likelihood.is_noisy:
            level = Level(level.operator, level.likelihood.restrict_to_signal_band(level.operator.forward(images)))
        iteration_count = _get_level_iteration_count(level.operator)
        explored = self._solve_level(level, images, [EXPLORATION] * iteration_count)
        descent_count = iteration_count if restart_index else DESCENT_ITERATION_COUNT
        descended = self._solve_level(level, images, [DESCENT] * descent_count)
        is_descent_better = descended.residual_norms < explored.residual_norms
        return CoarseSolution(
            torch.where(is_descent_better[:, None, None], descended.images, explored.images),
            torch.minimum(explored.residual_norms, descended.residual_norms),
        )

    def _solve_level(
        self, level: Level, images: Tensor, schedule: Schedule, is_regularized: bool = False
    ) -> CoarseSolution:
        schedule = schedule + [DESCENT] * DESCENT_ITERATION_COUNT
        if is_regularized:
            thresholds = np.geomspace(*TOTAL_VARIATION_THRESHOLDS, len(schedule)).tolist()
            schedule = [row._replace(threshold=threshold) for row, threshold in zip(schedule, thresholds, strict=True)]
        objective = Objective(level.operator, level.likelihood, self.bounds)
        state = run_iterations(objective, objective.make_state(images), schedule)
        return CoarseSolution(state.image, objective.compute_residual_norm(state.wave))


def _get_level_iteration_count(operator: CoarseFourierOperator) -> int:
    return int(np.clip(operator.zoom**2 / 2, MIN_LEVEL_ITERATIONS, MAX_LEVEL_ITERATIONS))
