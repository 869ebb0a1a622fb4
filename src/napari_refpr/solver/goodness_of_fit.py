"""Goodness-of-fit tests for far-field frames, which need no ground truth.

A local minimum leaves a residual in only a few dozen pixels, so noisy frames are tested in square blocks of several
sizes. Each block's χ² is compared with its distribution for the true image, with a Bonferroni correction.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor
from torch.nn.functional import avg_pool2d

from ..priors.total_variation import compute_total_variation
from ..schema.convergence import ConvergenceStatus
from .iteration import IterationState, Objective
from .likelihood import Likelihood
from .missing_modes import MissingModeEstimator
from .problem import ConvergenceTest, FitResult
from .reference_crosstalk import CrosstalkDetector
from .stopping import NOISE_FREE_TOLERANCE

FALSE_REJECTION_RATE = 1e-3
"""The probability that a correct plane fails the test."""
FALSE_MARGINAL_RATE = 0.2
"""The same for the test that triggers a restart, which costs only time."""
FITTED_PIXELS_PER_UNKNOWN = 1.4
"""The unconstrained step fits the noise of this many bright camera pixels per unknown: 1.5 without a twin image."""
MARGINAL_SCALE_COUNT = 4
"""The number of block sizes in that test. For larger blocks, the fitted fraction is not known precisely enough."""
BLOCK_SIZE = 4
BLOCK_SIZE_RATIO = 2

PRIOR_ALLOWANCE = 0.08
"""The χ² per unknown that the denoiser's bias may add. A value of 1 corresponds to an error equal to the noise."""
REMOVED_TEXTURE_FRACTION = 0.2
"""The denoiser also removes specimen texture below the noise level, which adds up to this fraction to χ²."""
CLIPPING_ALLOWANCE = 0.45
"""The χ² per unknown that results from clipping noise at the bounds, without the denoiser."""
LOCAL_MINIMUM_ALLOWANCE_PER_PHOTON = 5e-5
"""A local minimum leaves at least ten times this χ² per photon."""
MAX_LOCAL_MINIMUM_ALLOWANCE = 0.008
"""Per unknown. A residual of this size costs about 1 dB."""
APERTURE_ALLOWANCE = 0.2
"""Per unknown. An aperture is dark in most of the pattern, where structure lost to the denoiser shows."""
TOTAL_VARIATION_WEIGHT = 0.5
"""Ranks attempts whose χ² is nearly equal. A local minimum has spurious stripes, which raise the total variation."""
MIN_DETECTED_ERROR = 0.1
"""A plane is ambiguous unless an RMS error of this fraction of the value range would fail the test."""

MIN_MISMATCH_FRACTION = 0.02
"""A median squared residual above this fraction of the intensity indicates a different reference."""
MIN_LOCALIZATION_RATIO = 8
"""At a local minimum, the residual of the worst block exceeds the median by at least this factor."""


class Allowances(NamedTuple):
    """The χ² beyond chance that is accepted."""

    for_image: float
    after_unconstrained_step: float


def compute_allowances(unknown_count: int, photons: float, has_prior: bool, is_aperture: bool) -> Allowances:
    if is_aperture:
        return Allowances(CLIPPING_ALLOWANCE * unknown_count, APERTURE_ALLOWANCE * unknown_count)
    return Allowances(
        (PRIOR_ALLOWANCE if has_prior else CLIPPING_ALLOWANCE) * unknown_count,
        min(LOCAL_MINIMUM_ALLOWANCE_PER_PHOTON * photons, MAX_LOCAL_MINIMUM_ALLOWANCE) * unknown_count,
    )


@dataclass(frozen=True)
class FarFieldConvergenceTest(ConvergenceTest):
    allowances: Allowances
    fitted_fraction: float
    """Of the noise in bright pixels, by the unconstrained step."""
    missing_mode_estimator: MissingModeEstimator
    crosstalk_detector: CrosstalkDetector | None
    diagnoses_noise_free_fits: bool
    """False for a fixed number of iterations, after which a residual only means that the limit was reached."""
    is_always_marginal: bool
    """At a low total dose, a local minimum can fit within the noise."""
    prior_noise_sigma: float
    """If nonzero, the cost includes the total variation of the image in units of this noise level."""
    has_unique_solution: bool
    weak_reference_electrons: float | None
    """The photoelectrons from the reference alone, if it is much weaker than a target."""

    def estimate_observability(self, likelihood: Likelihood) -> np.ndarray:
        return self.missing_mode_estimator(likelihood)

    def evaluate_fit(self, objective: Objective, state: IterationState, residuals: np.ndarray) -> FitResult:
        is_identifiable = self.has_unique_solution and self._test_identifiability(objective)
        if not objective.likelihood.is_noisy:
            statuses = self._test_noise_free_fit(objective.likelihood, state.wave, residuals)
            return FitResult(residuals, statuses, is_identifiable=is_identifiable)
        unconstrained = objective.compute_unconstrained_step(state)
        fit = _test_noisy_fit(
            objective.likelihood,
            state.wave,
            objective.operator.forward(unconstrained),
            self.allowances,
            self.fitted_fraction,
        )
        statuses = fit.statuses
        if self.crosstalk_detector:
            has_crosstalk = self.crosstalk_detector.detect_crosstalk(unconstrained)
            has_crosstalk &= statuses != ConvergenceStatus.MODEL_MISMATCH
            statuses = np.where(has_crosstalk, ConvergenceStatus.REFERENCE_CROSSTALK, statuses)
        is_marginal = self.is_always_marginal or fit.is_marginal
        cost = fit.cost
        if self.prior_noise_sigma:
            total_variation = compute_total_variation(state.image)
            cost = cost + TOTAL_VARIATION_WEIGHT / self.prior_noise_sigma * total_variation.cpu().numpy()
        return FitResult(cost, statuses, is_marginal, is_identifiable)

    def _test_noise_free_fit(self, likelihood: Likelihood, wave: Tensor, residuals: np.ndarray) -> np.ndarray:
        is_converged = residuals < NOISE_FREE_TOLERANCE
        causes: np.ndarray | ConvergenceStatus = ConvergenceStatus.LOCAL_MINIMUM
        if self.diagnoses_noise_free_fits and not is_converged.all():
            squared_residuals = _sum_blocks(likelihood.compute_amplitude_residual(wave) ** 2, BLOCK_SIZE)
            causes = _diagnose_residual(squared_residuals, _sum_blocks(likelihood.intensity, BLOCK_SIZE))
        return np.where(is_converged, ConvergenceStatus.CONVERGED, causes)

    def _test_identifiability(self, objective: Objective) -> np.ndarray | bool:
        """Return whether the test has the power to reject a mixture of the target and its twin.

        Such mixtures have nearly the same autocorrelation, so only the cross term with a weak reference u separates
        them. It measures each pixel with the variance Σ|x + u|² / (photons · Σ|u|²).
        """
        if self.weak_reference_electrons is None:
            return True
        total_intensities = objective.operator.compute_norm(objective.likelihood.amplitude).square().cpu().numpy()
        chi_square_per_unknown = MIN_DETECTED_ERROR**2 * self.weak_reference_electrons / total_intensities
        return chi_square_per_unknown > CLIPPING_ALLOWANCE


def _test_noisy_fit(
    likelihood: Likelihood, wave: Tensor, unconstrained_wave: Tensor, allowances: Allowances, fitted_fraction: float
) -> FitResult:
    """The unconstrained step removes the residual that the prior and the bounds cause, but not a local minimum's.

    The image itself is tested too, to detect an iteration that has not finished.
    """
    pixel_chi_square, pixel_expectation = likelihood.compute_chi_square(wave)
    chi_square = _sum_blocks(pixel_chi_square, BLOCK_SIZE)
    expectation = _sum_blocks(pixel_expectation, BLOCK_SIZE)
    unconstrained_chi_square = _sum_blocks(likelihood.compute_chi_square(unconstrained_wave)[0], BLOCK_SIZE)

    if likelihood.blur_transfer_function is None and likelihood.pixel_weights is None:
        # A correct image also fits part of the noise, and so has a lower χ² than the ground truth.
        rejection_scale = 1.0
        marginal_scale = 1 - fitted_fraction * expectation / BLOCK_SIZE**2
    else:  # one step barely changes the poorly measured modes
        rejection_scale = 1 + REMOVED_TEXTURE_FRACTION
        marginal_scale = torch.ones_like(expectation)

    allowance = allowances.after_unconstrained_step
    is_rejected = _exceeds_threshold(
        chi_square / (1 + REMOVED_TEXTURE_FRACTION), expectation, FALSE_REJECTION_RATE, allowances.for_image
    )
    is_rejected |= _exceeds_threshold(
        unconstrained_chi_square / rejection_scale, expectation, FALSE_REJECTION_RATE, allowance
    )
    is_marginal = _exceeds_threshold(
        unconstrained_chi_square / marginal_scale, expectation, FALSE_MARGINAL_RATE, allowance, MARGINAL_SCALE_COUNT
    )
    statuses = np.full(len(wave), ConvergenceStatus.CONVERGED)
    if is_rejected.any():
        counts = _sum_blocks(likelihood.mask_residual(likelihood.intensity / likelihood.shot_variance), BLOCK_SIZE)
        statuses[is_rejected] = _diagnose_residual((chi_square - expectation) / 4, counts)[is_rejected]
    return FitResult((chi_square + unconstrained_chi_square).sum((1, 2)).cpu().numpy(), statuses, is_marginal)


def _exceeds_threshold(
    chi_square: Tensor,
    expectation: Tensor,
    false_positive_rate: float,
    allowance: float,
    scale_count: int | None = None,
) -> np.ndarray:
    """Return for each plane whether any block is significant, at ``scale_count`` block sizes or at all of them."""
    scores_by_scale = []
    while True:
        scores_by_scale.append(_to_normal_score((chi_square - allowance).clamp(min=0), expectation).flatten(1))
        if chi_square[0].numel() == 1 or len(scores_by_scale) == scale_count:
            break
        chi_square = _sum_blocks(chi_square, BLOCK_SIZE_RATIO)
        expectation = _sum_blocks(expectation, BLOCK_SIZE_RATIO)
    rate_per_scale = false_positive_rate / len(scores_by_scale)
    is_accepted = [scores.amax(1) <= -ndtri(rate_per_scale / scores.shape[1]) for scores in scores_by_scale]
    return ~torch.stack(is_accepted).all(0).cpu().numpy()


def _to_normal_score(chi_square: Tensor, expectation: Tensor) -> Tensor:
    """Apply the Wilson–Hilferty transform: the cube root of a reduced χ² is nearly normal."""
    degrees_of_freedom = expectation + 1
    variance = 2 / (9 * degrees_of_freedom)
    return (((chi_square / degrees_of_freedom + 1e-9).log() / 3).exp() - 1 + variance) / variance.sqrt()


def _diagnose_residual(squared_residuals: Tensor, intensities: Tensor) -> np.ndarray:
    """Return each plane's likely ConvergenceStatus from the spatial distribution of its excess amplitude residual."""
    squared_residuals = _sum_blocks(squared_residuals, BLOCK_SIZE).flatten(1)
    median_residuals = squared_residuals.median(1).values.clamp(min=0)
    median_intensities = _sum_blocks(intensities, BLOCK_SIZE).flatten(1).median(1).values
    is_localized = squared_residuals.amax(1) > MIN_LOCALIZATION_RATIO * median_residuals
    statuses = torch.where(is_localized, ConvergenceStatus.LOCAL_MINIMUM, ConvergenceStatus.EXCESS_NOISE)
    is_mismatched = median_residuals > MIN_MISMATCH_FRACTION * median_intensities
    return torch.where(is_mismatched, ConvergenceStatus.MODEL_MISMATCH, statuses).cpu().numpy()


def _sum_blocks(values: Tensor, block_size: int) -> Tensor:
    return avg_pool2d(values[:, None], block_size, ceil_mode=True, divisor_override=1)[:, 0]
