"""The public function: validation, the measurement graph, and the choice of estimators."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from ..runtime.errors import InputError, convert_memory_errors
from ..runtime.memory import require_memory
from ..runtime.messages import format_truncated_list
from ..schema.averaging import SynchronizationSettings
from ..schema.images import as_numeric_array
from .estimators import (
    estimate_greedy_angles,
    estimate_spectral_angles,
    initialize_angles,
    refine_angles,
    select_best_angles,
)
from .harmonics import DenseHarmonics, Harmonics, SparseHarmonics

MAX_REWEIGHTING_COST = 2e10
"""Reweighting by cycle consistency takes k_max · n³ operations. A larger graph has enough edges to do without."""
REWEIGHTING_ROUND_COUNT = 3
REWEIGHTED_ANCHOR_COUNT = 50
MAX_LOG_WEIGHT_GAIN = 3.3
SEED_EDGE_COUNT = 5
"""The greedy estimator starts from this many of each round's heaviest edges, of which one correct edge suffices."""
MAX_LISTED_COMPONENT_COUNT = 5
MIN_DENSE_EDGE_FRACTION = 0.2
MAX_ALWAYS_DENSE_SIZE = 2**24
"""Harmonic matrices with fewer entries in total are stored densely, whatever the fraction of measured edges."""


@convert_memory_errors()
def synchronize(offsets: Any, *, weights: Any = None, k_max: int = 32, refine: bool = True) -> np.ndarray:
    """Estimate angles from their pairwise offsets, many of which may be outliers.

    Parameters
    ----------
    offsets : array or SciPy sparse array, shape (n, n)
        ``offsets[i, j]`` ≈ θᵢ − θⱼ, in radians. Unmeasured pairs are NaN, or absent from a sparse array. One direction
        of a pair is sufficient.
    weights : array or SciPy sparse array, shape (n, n), optional
        The non-negative weight of each offset.
    k_max : int
        The number of frequencies. 1 is the classical eigenvector method.
    refine : bool
        If False, the result is the initialization of Gao and Zhao (2019).

    Returns
    -------
    ndarray, shape (n,)
        The angles θ in [0, 2π), of which the first is 0.

    Raises
    ------
    InputError
        If the measured offsets do not connect all angles.

    Examples
    --------
    >>> angles = np.array([0.0, 1.0, 2.5])
    >>> synchronize(angles[:, None] - angles).round(2).tolist()
    [0.0, 1.0, 2.5]
    """
    settings = SynchronizationSettings.from_keywords(locals())
    edge_weights, edge_offsets = _build_graph(offsets, weights)
    node_count = edge_weights.shape[0]
    if node_count == 1:
        return np.zeros(1)
    _require_connected_graph(edge_weights)
    harmonics = _build_harmonics(edge_weights, edge_offsets, settings.k_max)
    if settings.k_max == 1:
        angles = estimate_spectral_angles(harmonics)
    elif not settings.refine:
        angles = initialize_angles(harmonics)
    else:
        initializations = [initialize_angles(harmonics), estimate_spectral_angles(harmonics)]
        if isinstance(harmonics, DenseHarmonics) and settings.k_max * node_count**3 < MAX_REWEIGHTING_COST:
            initializations += _initialize_by_cycle_consistency(harmonics)
        angles = select_best_angles(harmonics, [refine_angles(harmonics, initial) for initial in initializations])
    return (angles.double() - angles[0]).numpy() % (2 * np.pi)


def _build_graph(offsets: Any, weights: Any) -> tuple[sparse.coo_array, np.ndarray]:
    """Return the degree-normalized weights of the measured edges in both directions, and the offset of each entry."""
    matrix: Any = offsets.tocoo() if sparse.issparse(offsets) else np.asarray(as_numeric_array(offsets, "`offsets`"))
    shape = matrix.shape
    if len(shape) != 2 or shape[0] != shape[1] or not shape[0] or matrix.dtype.kind == "c":
        raise InputError(f"`offsets` must be a real square matrix; got shape {shape} and dtype {matrix.dtype}.")
    if weights is not None and np.shape(weights) != shape:
        raise InputError(f"`weights` must have shape {shape} like `offsets`; got {np.shape(weights)}.")
    rows, columns = matrix.coords if sparse.issparse(matrix) else np.nonzero(~np.isnan(matrix))
    values = matrix.data if sparse.issparse(matrix) else matrix[rows, columns]
    value_weights = np.ones(len(values)) if weights is None else sparse.csr_array(weights, dtype=float)[rows, columns]
    if (is_infinite := np.isinf(values)).any():
        raise InputError(f"`offsets` must be finite or NaN; got {values[is_infinite][0]}.")
    if not (is_valid := np.isfinite(value_weights) & (value_weights >= 0)).all():
        raise InputError(f"`weights` must be finite and non-negative; got {value_weights[~is_valid][0]:g}.")

    is_edge = (rows != columns) & (value_weights > 0) & ~np.isnan(values)
    phasors = value_weights[is_edge] * np.exp(1j * values[is_edge])
    directed = sparse.csr_array((phasors, (rows[is_edge], columns[is_edge])), shape)
    hermitian = (directed + directed.conj().T).tocoo()
    direction_counts = abs(directed).sign() + abs(directed).sign().T
    edge_weights = abs(hermitian.data) / (direction_counts[hermitian.coords] if hermitian.nnz else 1)
    degrees = np.bincount(hermitian.row, edge_weights, shape[0])
    edge_weights /= np.sqrt(degrees[hermitian.row] * degrees[hermitian.col])
    return sparse.coo_array((edge_weights, hermitian.coords), shape), np.angle(hermitian.data)


def _require_connected_graph(weights: sparse.coo_array) -> None:
    component_count, labels = connected_components(weights, directed=False)
    if component_count == 1:
        return
    listed_count = min(component_count, MAX_LISTED_COMPONENT_COUNT)
    components = [format_truncated_list(np.flatnonzero(labels == label)) for label in range(listed_count)]
    if component_count > listed_count:
        components.append("…")
    raise InputError(
        f"`offsets` must connect all angles; got {component_count} connected components: {'; '.join(components)}."
    )


def _build_harmonics(weights: sparse.coo_array, offsets: np.ndarray, k_max: int) -> Harmonics:
    node_count = weights.shape[0]
    pair_count = node_count**2
    is_dense = weights.nnz > MIN_DENSE_EDGE_FRACTION * pair_count or k_max * pair_count < MAX_ALWAYS_DENSE_SIZE
    bytes_per_frequency = 12 * pair_count if is_dense else 16 * weights.nnz + 600 * node_count
    require_memory(k_max * bytes_per_frequency, f"Synchronizing {node_count:,} angles", "lower k_max")
    if not is_dense:
        return SparseHarmonics(weights, offsets, k_max)
    weight_matrix = torch.from_numpy(weights.toarray())
    offset_matrix = torch.from_numpy(sparse.coo_array((offsets, weights.coords), weights.shape).toarray())
    matrices = torch.empty(k_max, node_count, node_count, dtype=torch.complex64)
    for k in range(1, k_max + 1):
        matrices[k - 1] = torch.polar(weight_matrix, k * offset_matrix)
    return DenseHarmonics(matrices)


def _initialize_by_cycle_consistency(harmonics: DenseHarmonics) -> list[Tensor]:
    """Return an initialization for each round of reweighting, and the best greedy solution from the heaviest edges."""
    initializations = []
    seed_edges = set()
    for reweighted in _iterate_reweighted_harmonics(harmonics):
        initializations.append(initialize_angles(reweighted, REWEIGHTED_ANCHOR_COUNT))
        weights = reweighted.matrices[0].abs().triu(1)
        heaviest_edges = weights.nonzero()[weights[weights > 0].argsort(descending=True)[:SEED_EDGE_COUNT]]
        seed_edges |= set(map(tuple, heaviest_edges.tolist()))
    greedy_solutions = [estimate_greedy_angles(harmonics, *edge) for edge in sorted(seed_edges)]
    return [*initializations, select_best_angles(harmonics, greedy_solutions)]


def _iterate_reweighted_harmonics(harmonics: DenseHarmonics) -> Iterator[DenseHarmonics]:
    """Weight each edge by its cycle consistency: correct offsets sum to zero around a triangle, and outliers do not.

    Each round uses the weights of the previous round, and therefore depends on longer cycles.
    """
    reweighted = harmonics.matrices
    is_edge = harmonics.matrices[0] != 0
    for _ in range(REWEIGHTING_ROUND_COUNT):
        consistency = torch.zeros(is_edge.shape)
        for batch, original in zip(reweighted.split(16), harmonics.matrices.split(16), strict=True):
            consistency += ((batch @ batch) * original.conj()).real.sum(0)
        log_gain = consistency / (consistency[is_edge].square().mean().sqrt() + 1e-30)
        reweighted = harmonics.matrices * log_gain.clamp(max=MAX_LOG_WEIGHT_GAIN).exp()
        yield DenseHarmonics(reweighted)
