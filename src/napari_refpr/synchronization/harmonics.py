"""The harmonic matrices H⁽ᵏ⁾ᵢⱼ ≈ exp(ik(θᵢ − θⱼ)) for k = 1 … k_max, as matrix-vector products."""

from typing import Protocol

import numpy as np
import torch
from scipy import sparse
from torch import Tensor


class Harmonics(Protocol):
    shape: tuple[int, int]
    """(k_max, number of nodes)."""

    def multiply_vectors(self, vectors: Tensor) -> Tensor:
        """Return H⁽ᵏ⁾ v⁽ᵏ⁾ for (k, nodes) ``vectors``. Fewer than k_max rows select the lowest frequencies."""


class DenseHarmonics:
    def __init__(self, matrices: Tensor) -> None:
        self.matrices = matrices
        self.shape = (matrices.shape[0], matrices.shape[1])

    def multiply_vectors(self, vectors: Tensor) -> Tensor:
        return (vectors[:, None] @ self.matrices[: len(vectors)].mT)[:, 0]


class SparseHarmonics:
    def __init__(self, weights: sparse.coo_array, offsets: np.ndarray, k_max: int) -> None:
        """``weights`` contains both directions of each edge, and ``offsets`` follows the order of its entries."""
        self.shape = (k_max, weights.shape[0])
        self.matrices = []
        for k in range(1, k_max + 1):
            entries = (weights.data * np.exp(1j * k * offsets)).astype(np.complex64)
            self.matrices.append(sparse.csr_array((entries, weights.coords), weights.shape))

    def multiply_vectors(self, vectors: Tensor) -> Tensor:
        products = [matrix @ vector for matrix, vector in zip(self.matrices, vectors.numpy(), strict=False)]
        return torch.from_numpy(np.array(products))


class LowRankHarmonics:
    """H⁽ᵏ⁾ = C⁽ᵏ⁾ C⁽ᵏ⁾* without its diagonal, for factors C of shape (k_max, nodes, rank)."""

    def __init__(self, factors: Tensor) -> None:
        self.factors = factors
        self.shape = (factors.shape[0], factors.shape[1])
        self.adjoints = factors.mH.contiguous().resolve_conj()
        self.diagonal = factors.abs().square().sum(-1)

    def multiply_vectors(self, vectors: Tensor) -> Tensor:
        k = len(vectors)
        return (self.factors[:k] @ (self.adjoints[:k] @ vectors[..., None]))[..., 0] - self.diagonal[:k] * vectors
