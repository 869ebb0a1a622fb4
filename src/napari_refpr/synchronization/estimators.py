"""The estimators of multi-frequency phase synchronization (Gao and Zhao, 2019)."""

from math import ceil

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator, eigsh
from torch import Tensor, fft
from torch.nn.functional import normalize

from .harmonics import Harmonics
from .periodogram import compute_periodogram, find_peak_angles, make_harmonic_phasors

LANCZOS_STEP_COUNT = 30
LANCZOS_PERTURBATION = 1e-4
"""The norm of a random vector that continues the iteration when the Krylov space is exhausted, as by exact offsets."""
DEFAULT_ANCHOR_COUNT = 100
"""Offsets are re-estimated against this many nodes only, which keeps time and memory linear in the node count."""
SOFT_ITERATION_COUNT = 20
INVERSE_TEMPERATURE_RANGE = 2.5, 4.5
"""In the first and the last soft iteration, for a periodogram with unit standard deviation."""
HARD_ITERATION_COUNT = 6
SELF_LOOP_WEIGHT = 0.2
"""The weight of a node's own angle, relative to that of its neighbours."""
GROWTH_FRACTION = 0.3
"""Each step of the greedy estimator enlarges the set of assigned nodes by this fraction."""


def estimate_spectral_angles(harmonics: Harmonics) -> Tensor:
    """Return the phases of the leading eigenvector at k = 1, converged even on a graph with a large diameter."""
    node_count = harmonics.shape[1]
    if node_count <= LANCZOS_STEP_COUNT:
        return _compute_leading_eigenvectors(harmonics)[0].angle()

    def multiply_vector(vector: np.ndarray) -> np.ndarray:
        return harmonics.multiply_vectors(torch.tensor(vector.reshape(1, -1), dtype=torch.complex64))[0].numpy()

    initial_vector = _make_seeded_noise(1, node_count)[0].numpy()
    matrix = LinearOperator((node_count, node_count), multiply_vector, dtype=complex)
    subspace_size = min(node_count, 2 * LANCZOS_STEP_COUNT)
    _, eigenvectors = eigsh(matrix, 1, which="LA", v0=initial_vector, tol=1e-8, ncv=subspace_size)
    return torch.from_numpy(eigenvectors[:, 0]).angle().float()


def initialize_angles(harmonics: Harmonics, anchor_count: int = DEFAULT_ANCHOR_COUNT) -> Tensor:
    """Re-estimate the offsets from the eigenvectors of all frequencies, and return their leading singular vector."""
    phasors = _compute_leading_eigenvectors(harmonics).sgn().T
    anchor_indices = torch.linspace(0, len(phasors) - 1, min(anchor_count, len(phasors))).round().long()
    anchors = phasors[anchor_indices].conj()
    batches = phasors.split(max(1, 2**17 // anchors.numel()))
    offsets = torch.cat([find_peak_angles(batch[:, None] * anchors, refine=False) for batch in batches])
    return torch.linalg.svd(torch.polar(torch.ones_like(offsets), offsets), full_matrices=False).U[:, 0].angle()


def estimate_greedy_angles(harmonics: Harmonics, first_node: int, second_node: int) -> Tensor:
    """Grow a solution from one edge, always adding the nodes on whose angles the assigned nodes agree most.

    This succeeds where too few offsets are correct for an eigenvector to reveal the angles.
    """
    k_max, node_count = harmonics.shape
    angles = torch.zeros(node_count)
    is_assigned = torch.arange(node_count) == first_node
    while not is_assigned.all():
        coefficients = harmonics.multiply_vectors(make_harmonic_phasors(angles, k_max) * is_assigned).T
        peak_heights = compute_periodogram(coefficients).amax(1).masked_fill(is_assigned, -torch.inf)
        new_count = min(ceil(GROWTH_FRACTION * int(is_assigned.sum())), int((~is_assigned).sum()))
        new_nodes = peak_heights.topk(new_count).indices if is_assigned[second_node] else torch.tensor([second_node])
        angles[new_nodes] = find_peak_angles(coefficients[new_nodes])
        is_assigned[new_nodes] = True
    return angles


def refine_angles(harmonics: Harmonics, angles: Tensor) -> Tensor:
    """Run multi-frequency power iteration. The result never has a lower objective than ``angles``.

    Hard assignment to the periodogram's peak makes early errors permanent. Each node therefore first keeps a
    distribution over its angle, a softmax with decreasing temperature, and only the last iterations are hard.
    """
    k_max = harmonics.shape[0]
    moments = make_harmonic_phasors(angles, k_max)
    for inverse_temperature in np.linspace(*INVERSE_TEMPERATURE_RANGE, SOFT_ITERATION_COUNT):
        scores = compute_periodogram(harmonics.multiply_vectors(moments).T)
        posterior = torch.softmax(scores * (inverse_temperature / (scores.std(-1, keepdim=True) + 1e-30)), -1)
        moments = (moments + fft.rfft(posterior)[:, 1 : k_max + 1].conj().T) / 2
    candidates = [angles]
    for _ in range(HARD_ITERATION_COUNT):
        coefficients = harmonics.multiply_vectors(moments)
        # Without a self-loop, the two sides of a bipartite graph oscillate indefinitely.
        self_weights = coefficients.abs().mean(0) * SELF_LOOP_WEIGHT
        candidates.append(find_peak_angles((coefficients + self_weights * moments).T))
        moments = make_harmonic_phasors(candidates[-1], k_max)
    return select_best_angles(harmonics, candidates)


def select_best_angles(harmonics: Harmonics, candidates: list[Tensor]) -> Tensor:
    """Return the candidate θ with the largest objective Σₖ (xᵏ)* H⁽ᵏ⁾ xᵏ, where x = exp(iθ)."""

    def compute_objective(angles: Tensor) -> float:
        moments = make_harmonic_phasors(angles, harmonics.shape[0])
        return float((moments.conj() * harmonics.multiply_vectors(moments)).real.sum(dtype=torch.float64))

    return max(candidates, key=compute_objective)


def _compute_leading_eigenvectors(harmonics: Harmonics) -> Tensor:
    """Return (k_max, nodes) eigenvectors, by Lanczos iteration on all frequencies at once."""
    k_max, node_count = harmonics.shape
    step_count = min(LANCZOS_STEP_COUNT, node_count)
    basis = torch.zeros(k_max, step_count, node_count, dtype=torch.complex64)
    products = torch.zeros_like(basis)
    vector = _make_seeded_noise(k_max, node_count)
    perturbations = _make_seeded_noise(step_count, node_count)
    for step in range(step_count):
        vector = normalize(vector, dim=-1) + LANCZOS_PERTURBATION * perturbations[step] / node_count**0.5
        for _ in range(2 if step else 0):  # a single Gram–Schmidt pass leaves rounding errors
            vector = vector - ((vector.conj()[:, None] @ basis[:, :step].mT).conj() @ basis[:, :step])[:, 0]
        basis[:, step] = normalize(vector, dim=-1)
        products[:, step] = vector = harmonics.multiply_vectors(basis[:, step])
    ritz_coefficients = torch.linalg.eigh(basis.conj() @ products.mT).eigenvectors[..., -1]
    return (ritz_coefficients[:, None] @ basis)[:, 0]


def _make_seeded_noise(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.complex64, generator=torch.Generator().manual_seed(sum(shape)))
