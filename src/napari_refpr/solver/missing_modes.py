"""Whether the valid camera pixels determine the image."""

import numpy as np
from torch import Tensor

from ..operators.base import ForwardOperator
from ..operators.fourier import FourierOperator
from .likelihood import Likelihood

MIN_MEASUREMENTS_PER_UNKNOWN = 1.1
MAX_MISSING_PIXEL_COUNT = 600
"""Only this many missing pixels are analysed: those nearest to zero frequency, which hide the most."""


class MissingModeEstimator:
    """Estimates each plane's observability: the fraction of its power that the worst mode sends to valid pixels."""

    def __init__(self, operator: ForwardOperator, target_shape: tuple[int, int], unknown_count: int) -> None:
        self.operator = operator
        self.target_shape = target_shape
        self.min_measurement_count = MIN_MEASUREMENTS_PER_UNKNOWN * unknown_count
        self._observability_by_mask: dict[bytes, float] = {}

    def __call__(self, likelihood: Likelihood) -> np.ndarray:
        if likelihood.is_measured is None:
            return np.full(likelihood.plane_count, float(likelihood.amplitude[0].numel() > self.min_measurement_count))
        return np.array([self._compute_observability(is_measured) for is_measured in likelihood.is_measured])

    def _compute_observability(self, is_measured: Tensor) -> float:
        """Return 1 minus the largest eigenvalue of A A* restricted to the missing pixels."""
        if is_measured.sum() <= self.min_measurement_count:
            return 0
        if not isinstance(self.operator, FourierOperator):
            return 1
        is_missing = self.operator.to_frames(is_measured[None])[0] == 0
        if self.operator.modeled_pixels is not None:
            is_missing &= self.operator.modeled_pixels
        indices = is_missing.nonzero().cpu().numpy()
        if (key := indices.tobytes()) not in self._observability_by_mask:
            axes = [axis.cpu().double().numpy() for axis in self.operator.get_frequencies()]
            frequencies = np.stack([axes[0][indices[:, 0]], axes[1][indices[:, 1]]], 1)
            frequencies = frequencies[np.argsort(np.hypot(*frequencies.T))[:MAX_MISSING_PIXEL_COUNT]]
            gram = np.ones((len(frequencies), len(frequencies)))
            for coordinates, axis, size in zip(frequencies.T, axes, self.target_shape, strict=True):
                spacing = np.ptp(axis) / max(len(axis) - 1, 1)
                differences = coordinates[:, None] - coordinates
                gram *= spacing * size * np.sinc(size * differences) / np.sinc(differences)  # the Dirichlet kernel
            self._observability_by_mask[key] = 1 - np.linalg.eigvalsh(gram).max(initial=0)
        return self._observability_by_mask[key]
