"""Trigonometric polynomials of an angle, given by their coefficients for k = 1 … k_max."""

import torch
from torch import Tensor, fft

COARSE_OVERSAMPLING = 4
"""Samples of a periodogram per frequency."""
FINE_OVERSAMPLING = 8
NEWTON_STEP_COUNT = 2


def make_harmonic_phasors(angles: Tensor, k_max: int) -> Tensor:
    """Return exp(ik · ``angles``) with shape (k_max, angles)."""
    phases = torch.arange(1, k_max + 1, device=angles.device)[:, None] * angles
    return torch.polar(torch.ones_like(phases), phases)


def compute_periodogram(coefficients: Tensor, oversampling: int = COARSE_OVERSAMPLING) -> Tensor:
    """Return 2 Re Σₖ cₖ exp(−ikφ) on a uniform grid of φ, for ``coefficients`` c of shape (..., k_max)."""
    sample_count = oversampling * 2 ** max(2, (coefficients.shape[-1] - 1).bit_length())
    return fft.irfft(torch.nn.functional.pad(coefficients.conj(), (1, 0)), n=sample_count, norm="forward")


def find_peak_angles(coefficients: Tensor, refine: bool = True) -> Tensor:
    """Return the angle that maximizes each periodogram. ``refine`` adds Newton steps from a finer grid."""
    periodogram = compute_periodogram(coefficients, FINE_OVERSAMPLING if refine else COARSE_OVERSAMPLING)
    spacing = 2 * torch.pi / periodogram.shape[-1]
    angles = periodogram.argmax(-1) * spacing
    k = torch.arange(1, coefficients.shape[-1] + 1, device=coefficients.device)
    for _ in range(NEWTON_STEP_COUNT if refine else 0):
        terms = coefficients * make_harmonic_phasors(-angles, len(k)).T
        derivative = (k * terms.imag).sum(-1)
        curvature = (k**2 * terms.real).sum(-1)
        angles = angles + (derivative / curvature.clamp(min=1e-30)).clamp(-spacing / 2, spacing / 2)
    return angles
