"""Detection of rotational symmetry from the distribution of power over the angular orders."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from ..numerics.tensors import compute_intensity
from ..schema.averaging import MAX_SYMMETRY_ORDER
from .basis import FourierBesselBasis
from .significance import FALSE_ALARM_RATE

MAX_ORDER_FRACTION = 0.5
"""Orders beyond this fraction of the band limit have too few radial functions to be compared."""
INTERPOLATION_TOLERANCE = 0.03
"""Even a smooth spectrum deviates by this fraction from the interpolation of the neighbouring orders."""
MAX_DECLINE_FRACTION = 0.05
"""On a falling spectrum, a true peak may lie this far below the preceding order."""
CAMERA_POWER_FACTOR = 2
"""A peak must exceed this multiple of ``camera_power``, which is only the part that all tiles have in common."""
MIN_COHERENCE = 0.6
"""The fraction of the symmetric orders' power that must remain after averaging."""
MAX_ASYMMETRIC_COHERENCE_RATIO = 0.5
"""Aligning only the brighter side of each tile gives the other orders less than this relative coherence."""
NEGLIGIBLE_POWER_FRACTION = 0.03
"""A smaller fraction of the power is explained by a slightly displaced axis or by aligned noise."""
ALIGNED_NOISE_FACTOR = 3
"""Choosing the best of a few rotations leaves this multiple of the noise variance in the average."""


@dataclass(frozen=True)
class AngularSpectrum:
    """The power of aligned tiles by angular order."""

    tile_power: np.ndarray
    """(tiles, orders): without the white noise. It does not depend on the angles."""
    coherent_power: np.ndarray
    """(orders,): the unbiased power of the tiles' mean."""
    asymmetric_power: np.ndarray
    """Indexed by symmetry order: the coherent power that violates that symmetry about the best axis."""
    noise_variance: float
    camera_power: np.ndarray
    """(orders,): the power whose orientation is that of the pixel grid or of the noise, and not of each particle."""

    @classmethod
    def from_coefficients(cls, basis: FourierBesselBasis, aligned: Tensor, isotropic: Tensor, is_rotated: bool) -> Self:
        """``isotropic`` is the expansion of a particle without angular structure, on the same pixels."""
        tile_power, noise_variance = compute_power_by_order(basis, aligned)
        mean = aligned.mean(0)
        mean_power = compute_intensity(mean)
        bias = (compute_intensity(aligned).mean(0) - mean_power) / max(len(aligned) - 1, 1)
        orders = range(min(int(MAX_ORDER_FRACTION * basis.band_limit), MAX_SYMMETRY_ORDER) + 1)
        asymmetric_power = [_compute_asymmetric_power(basis, mean, bias, max(order, 1)) for order in orders]
        coherent_power = basis.sum_by_order((mean_power - bias) * _make_taper(basis))
        camera_power = basis.sum_by_order(compute_intensity(isotropic) * _make_taper(basis)).cpu().numpy()
        if not is_rotated:
            camera_power = np.maximum(camera_power, _compute_noncircular_power(basis, aligned))
        return cls(tile_power, coherent_power.cpu().numpy(), np.array(asymmetric_power), noise_variance, camera_power)

    @property
    def anisotropy_ratio(self) -> float:
        """The power at all nonzero orders divided by that at order 0."""
        mean_power = self.tile_power.mean(0)
        return float(mean_power[1:].sum() / max(mean_power[0], 1e-20))

    def has_peak(self, order: int, comparison_count: int = 1) -> bool:
        """Test for excess power at ``order``, with a Bonferroni correction for ``comparison_count`` orders."""
        threshold = stats.t.isf(FALSE_ALARM_RATE / comparison_count, max(len(self.tile_power) - 1, 1))
        return bool(self._compute_peak_statistic(order) > threshold)

    def find_peak_order(self) -> int:
        """Return the symmetry of tiles that are only centered. Order 2 is skipped: any elliptical ring has it."""
        candidates = range(3, len(self.asymmetric_power))
        peak_orders = [order for order in candidates if self.has_peak(order, len(candidates))]
        if not peak_orders:
            return 1
        strongest_order = max(peak_orders, key=self._compute_peak_statistic)
        return min(order for order in peak_orders if strongest_order % order == 0)

    def find_coherent_order(self) -> int:
        """Return the highest symmetry of tiles that were aligned without assuming one."""
        candidates = range(2, len(self.asymmetric_power))
        return max((order for order in candidates if self._has_symmetry(order)), default=1)

    def _compute_peak_statistic(self, order: int) -> float:
        """Return Student's t of the power at ``order`` above its neighbours' interpolation, or 0 without a maximum."""
        if not 1 < order < self.tile_power.shape[1] - 2 or len(self.tile_power) < 3:
            return 0
        far_below, below, power, above, far_above = self.tile_power[:, order - 2 : order + 3].T
        baseline = (below + above) / 2
        # A concave spectrum exceeds the linear interpolation. The cubic one must avoid order 1, which centering nulls.
        if order > 3:
            baseline = max(baseline, (4 * (below + above) - far_below - far_above) / 6, key=np.mean)
        if power.mean() <= (1 - MAX_DECLINE_FRACTION) * max(below.mean(), above.mean()):
            return 0
        excess = power - baseline - INTERPOLATION_TOLERANCE * abs(baseline.mean())
        excess -= CAMERA_POWER_FACTOR * self.camera_power[order]
        return float(excess.mean() / (stats.sem(excess) + 1e-20))

    def _has_exact_symmetry(self, order: int) -> bool:
        symmetric_power = self.coherent_power[order::order].sum()
        tolerance = NEGLIGIBLE_POWER_FRACTION * symmetric_power + ALIGNED_NOISE_FACTOR * self.noise_variance
        return bool(self.asymmetric_power[order] < min(tolerance, symmetric_power))

    def _has_symmetry(self, order: int) -> bool:
        mean_power = self.tile_power.mean(0)
        symmetric_power = self.coherent_power[order::order].sum()
        coherence = min(symmetric_power / max(mean_power[order::order].sum(), 1e-20), 1)
        if symmetric_power < NEGLIGIBLE_POWER_FRACTION * mean_power[1:].sum():
            return False
        if coherence < MIN_COHERENCE or not (self.has_peak(order) or self.has_peak(2 * order)):
            return False
        if self._has_exact_symmetry(order):
            return True
        # Unevenly labelled pores are coherent at the multiples of their order, and incoherent at the other orders.
        other_power = mean_power[np.arange(len(mean_power)) % order > 0].sum()
        is_incoherent = self.asymmetric_power[order] < MAX_ASYMMETRIC_COHERENCE_RATIO * coherence * other_power
        return self.has_peak(order, len(self.asymmetric_power)) and is_incoherent


def compute_power_by_order(basis: FourierBesselBasis, coefficients: Tensor) -> tuple[np.ndarray, float]:
    """Return the (tiles, orders) power of centered tiles without the white noise, and the variance of that noise."""
    power = compute_intensity(coefficients)
    noise_variance = power[:, basis.is_noise_band].mean(0).median()
    return basis.sum_by_order((power - noise_variance) * _make_taper(basis)).cpu().numpy(), float(noise_variance)


def _compute_noncircular_power(basis: FourierBesselBasis, coefficients: Tensor) -> np.ndarray:
    """Return a lower confidence bound of |E z²| for the principal component z of each order of unrotated tiles.

    It is zero for particles with uniformly distributed angles, and equals the power for a pattern with a fixed axis,
    such as that which centering finds in anisotropic noise.
    """
    blocks = (coefficients * _make_taper(basis).sqrt()).cpu().split(basis.counts_per_order, 1)
    squares = np.array([(block @ torch.linalg.eigh(block.mH @ block)[1][:, -1]).numpy() ** 2 for block in blocks])
    return (abs(squares.mean(1)) - 2 * np.sqrt(squares.var(1) / squares.shape[1])).clip(0)


def _make_taper(basis: FourierBesselBasis) -> Tensor:
    """Return a smooth cutoff. With a sharp one, the steps in the number of functions per order would resemble peaks."""
    ramp = ((1 - basis.bessel_zeros / basis.band_limit) / (1 - MAX_ORDER_FRACTION)).clamp(max=1)
    return (torch.pi / 2 * ramp).sin().square()


def _compute_asymmetric_power(basis: FourierBesselBasis, mean: Tensor, bias: Tensor, order: int) -> float:
    """Return the power outside the multiples of ``order`` that no small shift of the symmetric component explains."""
    is_symmetric = basis.orders % order == 0
    residual = mean * ~is_symmetric
    shift_jacobian = basis.compute_pose_jacobian(mean * is_symmetric)[:2] * ~is_symmetric
    explained = (shift_jacobian.conj() @ residual).real.square() / (compute_intensity(shift_jacobian).sum(1) + 1e-20)
    return float((compute_intensity(residual) - bias * ~is_symmetric).sum() - explained.sum())
