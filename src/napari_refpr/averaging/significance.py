"""Tests that distinguish a common structure from aligned noise.

Any tiles can be aligned, and their average then shows some structure. A template is therefore evaluated only on
held-out tiles.
"""

import numpy as np
import torch
from scipy import fft, stats
from scipy.interpolate import BSpline
from torch import Tensor

from ..numerics.tensors import compute_intensity, make_phasor
from .basis import FourierBesselBasis
from .search import PoseGrid
from .template import Template

FALSE_ALARM_RATE = 0.001
"""The nominal rate of each test, per stack without structure."""
MIN_EVIDENCE_NATS = 1.0
"""Per tile. Aligning the brightest spots of unevenly labelled rings gives less."""
MIN_EVIDENCE_SIGMA_NATS = 3.0
"""The sample standard deviation of a few tiles is too uncertain to be used below this value."""
RADIAL_KNOT_SPACING_PX = 0.5


def compute_evidence(grid: PoseGrid, features: Tensor, template: Template, shift_variance: float) -> np.ndarray:
    """Return log p(tile | particle) − log p(tile | null) for each tile, in nats.

    A tile is reduced to its overlaps cₘ with the template's orders m, whose norms are sₘ, in units of the noise.

        particle:  cₘ exp(imφ) ~ N(sₘ, vₘ), for some angle φ
        null:      c₀ ~ N(s₀, v₀), and cₘ ~ N(0, wₘ) for m > 0: random structure with the same radial profile

    Both are marginalized over all poses. v is the tiles' variance about the template, and w is their total power.
    """
    norms = grid.basis.sum_by_order(compute_intensity(template.mean) / template.noise_variance).sqrt() + 1e-9
    overlaps = grid.compute_overlaps(features, template.mean / template.noise_variance) / norms
    power = compute_intensity(overlaps)
    shift_log_prior = grid.compute_shift_log_prior(shift_variance)[:, None]
    orders = torch.arange(len(norms), device=norms.device)
    weights = torch.where(orders > 0, 1.0, 0.5)  # order 0 is real, and has half the degrees of freedom

    scores = grid.evaluate_angles(overlaps * (2 * weights * norms)) + shift_log_prior[..., None]
    shift_indices, mirror_indices, angle_indices = torch.unravel_index(scores.flatten(1).argmax(1), scores.shape[1:])
    best_overlaps = overlaps[torch.arange(len(scores)), shift_indices, mirror_indices]
    aligned = best_overlaps * make_phasor(grid.angles[angle_indices, None] * orders)
    variance = compute_intensity(aligned - norms).mean(0).clamp(min=1)
    total_power = compute_intensity(aligned).mean(0).clamp(min=1)

    # The complement of these overlaps is noise under both hypotheses, with the tile's power minus theirs.
    common_terms = shift_log_prior + power @ weights
    invariant_terms = common_terms - (power + norms**2) @ (weights / variance) - variance[1:].log().sum()
    particle = grid.evaluate_angles(overlaps * (2 * weights * norms / variance)) + invariant_terms[..., None]
    profile_term = (overlaps[..., 0].real - norms[0]) ** 2 / (2 * variance[0])
    null = common_terms - profile_term - power[..., 1:] @ (1 / total_power[1:]) - total_power[1:].log().sum()
    log_ratios = particle.flatten(1).logsumexp(1) - np.log(len(grid.angles)) - null.flatten(1).logsumexp(1)
    return log_ratios.cpu().numpy()


def is_significant(evidence: np.ndarray) -> bool:
    """Test whether the mean evidence exceeds the minimum effect size, and exceeds zero in a one-sided z-test."""
    if not len(evidence):
        return False
    standard_error = max(evidence.std(), MIN_EVIDENCE_SIGMA_NATS) / np.sqrt(len(evidence))
    return bool(evidence.mean() > max(MIN_EVIDENCE_NATS, stats.norm.isf(FALSE_ALARM_RATE) * standard_error))


def fit_isotropic_image(image: np.ndarray) -> np.ndarray:
    """Return the best fit to ``image`` by a function of the radius, which is sampled on the same pixel grid."""
    radii = np.hypot(*(np.indices(image.shape) - (np.reshape(image.shape, (2, 1, 1)) - 1) / 2)) / RADIAL_KNOT_SPACING_PX
    knots = np.arange(-1, int(radii.max()) + 3)
    design = BSpline.design_matrix(radii.ravel(), knots, 1)
    coefficients = np.linalg.lstsq((design.T @ design).toarray(), design.T @ image.ravel())[0]
    return (design @ coefficients).reshape(image.shape)


def mix_residuals(samples: Tensor, mean: Tensor) -> Tensor:
    """Return surrogates with the same covariance about ``mean``, by a random orthogonal mixing of the ``samples``.

    Gaussian noise is invariant under this mixing, whatever its spectrum, anisotropy and fixed pattern (Langsrud, 2005).
    A particle with its own angle in each tile is not.
    """
    rng = np.random.default_rng(0)
    signs = rng.choice([-1, 1], (2, len(samples), 1))
    mixed = signs[0] * fft.dct(signs[1] * (samples - mean).cpu().numpy(), type=4, axis=0, norm="ortho")
    return mean + torch.from_numpy(mixed).to(samples.device, samples.dtype)


def make_surrogate_tiles(tiles: np.ndarray) -> np.ndarray:
    """Rearrange each quadrant differently, which keeps the spots and their radii but destroys the structure.

    A few bright spots on a dark background are far from Gaussian noise, and fit any template of a few spots. Their
    surrogates fit it equally well, whereas those of a particle do not.
    """
    height, width = tiles.shape[1:]
    side = min(height, width) // 2
    top = slice(height // 2 - side, height // 2)
    bottom = slice((height + 1) // 2, (height + 1) // 2 + side)
    left = slice(width // 2 - side, width // 2)
    right = slice((width + 1) // 2, (width + 1) // 2 + side)
    surrogates = tiles.copy()
    surrogates[:, top, right] = np.rot90(tiles[:, bottom, left], 2, (1, 2))
    surrogates[:, bottom, right] = tiles[:, top, right][:, ::-1]
    surrogates[:, bottom, left] = np.roll(tiles, 1, 0)[:, bottom, left]
    return surrogates


def has_radial_profile(basis: FourierBesselBasis, coefficients: Tensor) -> bool:
    """Test whether unaligned tiles have a common radial profile, by a t-test on each coefficient of order 0."""
    radial = coefficients[:, basis.orders == 0].real.cpu().numpy()
    if len(radial) < 3:
        return False
    t_statistics = abs(radial.mean(0)) / (stats.sem(radial, axis=0) + 1e-20)
    return bool(t_statistics.max() > stats.t.isf(FALSE_ALARM_RATE / 2 / len(t_statistics), len(radial) - 1))
