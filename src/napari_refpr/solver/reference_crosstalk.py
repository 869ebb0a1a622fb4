"""Detection of the reference's pattern in a reconstructed image.

If the assumed dose is wrong by a factor s², then s (x + u) − u fits the frames as well as the target x does. Only the
image reveals this: a specimen is independent of the reference u, so their high frequencies are uncorrelated.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.special import chdtri
from torch import Tensor
from torch.nn.functional import pad

from ..numerics.tensors import apply_high_pass
from ..priors.constraints import Constraint
from ..priors.phase_drift import PhaseDriftConstraint

BLOCK_SIZE = 8
"""The variance of the specimen's own high frequencies is taken as constant within a square of this side."""
REWEIGHTING_COUNT = 3
RIDGE = 1e-6
"""Keeps the regression solvable for a reference without high frequencies."""
MAX_PIXEL_COUNT = 2**16
VARIANCE_INFLATION = 2
"""The high-pass filter correlates adjacent pixels, which about doubles the variance of a sum."""
FALSE_POSITIVE_RATE = 1e-6


@dataclass(frozen=True)
class CrosstalkDetector:
    """All methods take images from ``Objective.compute_unconstrained_step``, as the prior would hide crosstalk."""

    reference: Tensor
    """The part of the reference that overlaps the target."""
    constraint: Constraint
    noise_sigma: float
    tolerance: float
    """The RMS of crosstalk that is accepted."""

    def detect_crosstalk(self, images: Tensor) -> np.ndarray:
        """Return for each plane whether its crosstalk is significant and exceeds the tolerance."""
        coefficients, is_significant = self._fit_regressors(images, self._regressors)
        if not is_significant.any():
            return is_significant
        regressors = self._regressors.flatten(1)
        mean_square = ((coefficients @ (regressors @ regressors.T)) * coefficients).sum(1) / regressors.shape[1]
        return is_significant & (mean_square > self.tolerance**2).cpu().numpy()

    def estimate_amplitude_error(self, image: Tensor) -> float:
        """Return s − 1 for an ``image`` of shape (1, Y, X)."""
        if isinstance(self.constraint, PhaseDriftConstraint):
            return float(self.constraint.estimate_reference_gain(image)) - 1
        error = float(self._fit_regressors(image, self._regressors[:1])[0])
        if self.detect_crosstalk(image - error * self.reference.real)[0]:
            # The mask is also shifted or blurred, which must not be attributed to the dose.
            error = float(self._fit_regressors(image, self._regressors)[0][0, 0])
        return error

    def _fit_regressors(self, images: Tensor, regressors: Tensor) -> tuple[Tensor, np.ndarray]:
        """Return the coefficients of shape (planes, regressors), and whether they are jointly significant."""
        if isinstance(self.constraint, PhaseDriftConstraint):
            images = self.constraint.decompose_image(images).target
        coefficients, chi_square = _fit_high_frequencies(_crop_top_rows(images.real), regressors, self.noise_sigma)
        return coefficients, chi_square.cpu().numpy() > chdtri(len(regressors), FALSE_POSITIVE_RATE)

    @cached_property
    def _regressors(self) -> Tensor:
        """(4, Y, X): the crosstalk of a reference that is scaled, shifted in y, shifted in x, or blurred."""
        reference = _crop_top_rows(self.reference.real)
        padded = pad(reference[None], (1, 1, 1, 1), "replicate")[0]
        above, below = padded[:-2, 1:-1], padded[2:, 1:-1]
        left, right = padded[1:-1, :-2], padded[1:-1, 2:]
        laplacian = (above + below + left + right) / 2 - 2 * reference
        return torch.stack([reference, (above - below) / 2, (left - right) / 2, laplacian])


def _crop_top_rows(images: Tensor) -> Tensor:
    """Limit a large image to the rows along its top edge, where a reference has the most high-frequency power."""
    return images[..., : max(4 * BLOCK_SIZE, MAX_PIXEL_COUNT // images.shape[-1]), :]


def _fit_high_frequencies(images: Tensor, regressors: Tensor, noise_sigma: float) -> tuple[Tensor, Tensor]:
    """Return the coefficients from iteratively reweighted least squares, and the χ² that they explain."""
    image_blocks = _split_into_blocks(apply_high_pass(images))
    regressor_blocks = _split_into_blocks(apply_high_pass(regressors))
    block_powers = image_blocks.square().sum(-1)
    block_products = torch.einsum("nbp,kbp->nbk", image_blocks, regressor_blocks)
    block_grams = torch.einsum("jbp,kbp->bjk", regressor_blocks, regressor_blocks)
    variances = block_powers / BLOCK_SIZE**2
    ridge = RIDGE * torch.eye(len(regressors), device=images.device)
    for _ in range(REWEIGHTING_COUNT):
        weights = 1 / variances.clamp(min=noise_sigma**2 + 1e-12)
        products = (weights[..., None] * block_products).sum(1)
        gram = torch.einsum("nb,bjk->njk", weights, block_grams)
        coefficients = torch.linalg.solve(gram + ridge * gram[:, :1, :1].clamp(min=1), products)
        explained = (2 * block_products - torch.einsum("bjk,nk->nbj", block_grams, coefficients)) * coefficients[
            :, None
        ]
        variances = (block_powers - explained.sum(-1)) / BLOCK_SIZE**2
    return coefficients, (coefficients * products).sum(1) / VARIANCE_INFLATION


def _split_into_blocks(images: Tensor) -> Tensor:
    """Return shape (planes, blocks, pixels)."""
    height, width = images.shape[-2:]
    padded = pad(images, (0, -width % BLOCK_SIZE, 0, -height % BLOCK_SIZE))
    blocks = padded.unfold(1, BLOCK_SIZE, BLOCK_SIZE).unfold(2, BLOCK_SIZE, BLOCK_SIZE)
    return blocks.reshape(len(images), -1, BLOCK_SIZE**2)
