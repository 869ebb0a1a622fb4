"""The current estimate of the particle: the Wiener-filtered mean of the aligned tiles."""

from functools import lru_cache

import torch
from torch import Tensor

from ..numerics.tensors import compute_intensity
from ..priors.denoiser import denoise
from .basis import FourierBesselBasis

NOISE_INFLATION = 1.5
"""Aligned noise adds partly coherently, so signal power must exceed the variance of the mean by this factor."""
MIN_NOISE_FRACTION = 1e-4
"""Relative to the mean power: the accuracy of interpolation and of the basis."""
DENOISER_SIGMA = 1.1
"""For the whitened mean. It exceeds 1 for the same reason as ``NOISE_INFLATION``."""
DENOISED_GAIN_EXPONENT = 0.25
"""After denoising, the Wiener gain is applied with this exponent."""
COUNT_BACKGROUND_FRACTION = 0.1
"""The background of sparse counts is assumed to be this fraction of the particle's peak."""
SHELL_SIGMA = 3
"""The zeros of one order are π apart, so this and the next two widths span one or two neighbours on each side."""
NEIGHBORHOOD_FREQUENCY_SIGMA = 5
NEIGHBORHOOD_ORDER_SIGMA = 3


class Template:
    """The template of (n, coefficients) ``aligned`` tiles.

    ``expected_power`` is the posterior mean of their squared magnitude, for tiles that are averaged over poses.
    """

    def __init__(
        self,
        basis: FourierBesselBasis,
        aligned: Tensor,
        expected_power: Tensor | None = None,
        weights: Tensor | None = None,
        symmetry: int = 1,
        noise_variance: Tensor | None = None,
    ) -> None:
        self.basis = basis
        self.aligned = aligned
        self.weights = torch.ones(len(aligned), device=basis.device) if weights is None else weights
        self.count = self.weights.sum()
        self.weighted_sum = self.weights.to(aligned.dtype) @ aligned
        coherent_power = compute_intensity(self.weighted_sum / self.count)
        if noise_variance is None:
            power = compute_intensity(aligned) if expected_power is None else expected_power
            noise_variance = self._estimate_noise_variance(power, coherent_power, symmetry)
        self.noise_variance = noise_variance
        """The variance of each coefficient between tiles. Its inverse is the weight of the matched filter."""

        is_allowed = (basis.orders % symmetry == 0).float()
        _, neighborhood_kernel = _make_smoothing_kernels(basis)
        mean_variance = noise_variance / self.count
        excess_power = (coherent_power - NOISE_INFLATION * mean_variance) * is_allowed
        signal_power = (neighborhood_kernel @ excess_power / (neighborhood_kernel @ is_allowed + 1e-20)).clamp(min=0)
        self.wiener_gain = is_allowed * signal_power / (signal_power + mean_variance)
        self.mean = self.wiener_gain * self.weighted_sum / self.count

    def _estimate_noise_variance(self, power: Tensor, coherent_power: Tensor, symmetry: int) -> Tensor:
        total_power = self.weights @ power / self.count
        variance = (total_power - coherent_power).clamp(min=0) * self.count / (self.count - 1).clamp(min=1)
        if symmetry > 1:  # the few orders of a symmetric particle differ widely in their variance
            return smooth_variance(self.basis, variance, total_power.mean())
        shell_kernel, _ = _make_smoothing_kernels(self.basis)
        return shell_kernel @ variance + MIN_NOISE_FRACTION * total_power.mean() + 1e-20

    def denoise_mean(self) -> None:
        """Shrink the mean in image space as well, where the regions without structure contain only noise."""
        standard_error = (self.noise_variance / self.count).sqrt()
        denoised = self.basis.apply_pixel_filter(
            self.weighted_sum / self.count / standard_error, lambda image: denoise(image[None], DENOISER_SIGMA)[0]
        )
        self.mean = denoised * standard_error * self.wiener_gain**DENOISED_GAIN_EXPONENT

    def compute_pose_filters(self, is_sparse: bool) -> tuple[Tensor, Tensor]:
        """Return the Jacobian of the mean with respect to the pose and its matched filters, both (4, coefficients)."""
        basis = self.basis
        jacobian = basis.compute_pose_jacobian(self.mean)
        gaussian_filters = jacobian * basis.multiplicities / self.noise_variance
        if not is_sparse:
            return jacobian, gaussian_filters

        # The variance of counts grows with the intensity, so their score function is the derivative of its logarithm.
        log_jacobian = basis.compute_pose_jacobian(basis.apply_pixel_filter(self.mean, _compute_log_intensity))
        poisson_filters = log_jacobian * basis.multiplicities / self.noise_variance.sqrt()
        gaussian_gain = (jacobian * gaussian_filters.conj())[:3].real.sum()
        poisson_gain = (jacobian * poisson_filters.conj())[:3].real.sum()
        rigid_filters = poisson_filters[:3] * (gaussian_gain / poisson_gain.clamp(min=1e-20))
        # A dilation also changes the logarithm of the background, so the scale keeps the Gaussian filter.
        return jacobian, torch.cat([rigid_filters, gaussian_filters[3:]])

    def compute_leave_one_out_mean(self, indices: slice = slice(None)) -> Tensor:
        """Return the template without each tile in turn, so that no tile is matched to its own noise."""
        weights = self.weights[indices, None]
        deviations = self.aligned[indices] - self.weighted_sum / self.count
        contributions = weights * deviations / (self.count - weights).clamp(min=1e-3)
        return self.mean - self.wiener_gain * contributions


def smooth_variance(basis: FourierBesselBasis, variance: Tensor, mean_power: Tensor) -> Tensor:
    """Average ``variance`` over coefficients of similar frequency and order, and add the noise floor."""
    _, kernel = _make_smoothing_kernels(basis)
    return kernel @ variance / kernel.sum(1) + MIN_NOISE_FRACTION * mean_power + 1e-20


def _compute_log_intensity(image: Tensor) -> Tensor:
    intensity = (image - image.median()).clamp(min=0)
    return (intensity + COUNT_BACKGROUND_FRACTION * intensity.max() + 1e-20).log()


@lru_cache(maxsize=4)
def _make_smoothing_kernels(basis: FourierBesselBasis) -> tuple[Tensor, Tensor]:
    """Return a normalized Gaussian kernel over frequency, and an unnormalized one over frequency and order."""
    frequency_offsets = basis.bessel_zeros[:, None] - basis.bessel_zeros
    order_offsets = basis.orders[:, None] - basis.orders
    shell_kernel = torch.exp(-((frequency_offsets / SHELL_SIGMA) ** 2) / 2).clamp(min=1e-12)
    exponent = (frequency_offsets / NEIGHBORHOOD_FREQUENCY_SIGMA) ** 2 + (order_offsets / NEIGHBORHOOD_ORDER_SIGMA) ** 2
    return shell_kernel / shell_kernel.sum(1, keepdim=True), torch.exp(-exponent / 2).clamp(min=1e-12)
