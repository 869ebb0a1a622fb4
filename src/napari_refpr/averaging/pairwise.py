"""The angles of tiles without a template, by synchronization of their rotational correlations."""

import numpy as np
import torch
from torch import Tensor

from ..numerics.tensors import compute_intensity
from ..schema.averaging import MAX_TILE_FREQUENCY_COUNT
from ..synchronization.estimators import initialize_angles, refine_angles
from ..synchronization.harmonics import LowRankHarmonics
from ..synchronization.periodogram import compute_periodogram, find_peak_angles
from ..synchronization.synchronize import synchronize
from .basis import FourierBesselBasis
from .template import MIN_NOISE_FRACTION

MIN_SIGNAL_FRACTION = 0.01
ANCHOR_COUNT = 32


def whiten_coefficients(basis: FourierBesselBasis, coefficients: Tensor, sample: Tensor | None = None) -> Tensor:
    """Scale by √(signal fraction / noise variance), as estimated from ``sample`` or else from ``coefficients``."""
    power = compute_intensity(coefficients if sample is None else sample).mean(0)
    noise_variance = power[basis.is_noise_band].median() + MIN_NOISE_FRACTION * power.mean() + 1e-20
    signal_fraction = (1 - noise_variance / (power + 1e-20)).clamp(min=MIN_SIGNAL_FRACTION)
    return coefficients * (signal_fraction / noise_variance).sqrt()


def estimate_initial_angles(
    basis: FourierBesselBasis, coefficients: Tensor, symmetry: int, k_max: int | None
) -> Tensor:
    """Synchronize the pairwise offsets with ``k_max`` frequencies or, for None, the whole correlation functions."""
    if len(coefficients) == 1 or symmetry > basis.max_order:
        return torch.zeros(len(coefficients))
    if k_max is not None:
        offsets = estimate_pairwise_offsets(basis, coefficients, symmetry)
        return torch.from_numpy(synchronize_offsets(offsets, symmetry, k_max)).float()
    harmonics = LowRankHarmonics(_factorize_correlations(basis, coefficients, symmetry))
    return refine_angles(harmonics, initialize_angles(harmonics, ANCHOR_COUNT)) / symmetry


def estimate_pairwise_offsets(basis: FourierBesselBasis, coefficients: Tensor, symmetry: int) -> np.ndarray:
    """Return the (n, n) peaks of the rotational correlations, which estimate θᵢ − θⱼ modulo 2π / ``symmetry``."""
    factors = _factorize_correlations(basis, coefficients, symmetry)
    rows = [find_peak_angles((factors @ factors[:, [index]].mH)[..., 0].T) for index in range(len(coefficients))]
    return torch.stack(rows, 1).double().numpy() % (2 * np.pi) / symmetry


def synchronize_offsets(offsets: np.ndarray, symmetry: int, k_max: int) -> np.ndarray:
    return synchronize(symmetry * offsets, k_max=k_max) / symmetry


def compute_tile_periodograms(offsets: np.ndarray, angles: np.ndarray, symmetry: int, k_max: int) -> np.ndarray:
    """Return the mean of cos k(θⱼ + ``offsets[i, j]`` − φ) over k ≤ ``k_max`` and j ≠ i, with shape (n, samples)."""
    phasors = np.exp(1j * symmetry * (offsets + angles)) * (1 - np.eye(len(angles)))
    coefficients = np.zeros((len(angles), MAX_TILE_FREQUENCY_COUNT), np.complex64)
    powers = phasors.copy()
    for k in range(k_max):
        coefficients[:, k] = powers.sum(1) / (2 * k_max * (len(angles) - 1))
        powers *= phasors
    return compute_periodogram(torch.from_numpy(coefficients)).numpy()


def _factorize_correlations(basis: FourierBesselBasis, coefficients: Tensor, symmetry: int) -> Tensor:
    """Return (k, n, rank) factors C, for which C⁽ᵏ⁾ C⁽ᵏ⁾* is harmonic k · ``symmetry`` of all rotational correlations.

    That harmonic is the overlap of two tiles at that angular order, so no n × n matrix needs to be formed.
    """
    orders = basis.orders.cpu().numpy()
    whitened = whiten_coefficients(basis, coefficients).conj().cpu()
    shape = max(basis.max_order // symmetry, 1), len(coefficients), int(np.sum(orders == 1))
    factors = torch.zeros(shape, dtype=torch.complex64)
    for k, factor in enumerate(factors, 1):
        columns = whitened[:, orders == k * symmetry]
        factor[:, : columns.shape[1]] = columns
    return factors
