"""Elementary tensor operations, in forms that torch evaluates quickly."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from .cache_blocking import map_lines

MIN_INTENSITY = 1e-24
"""Added to each squared component, so that an intensity is a safe divisor."""


def sum_squared_magnitudes(values: Tensor) -> Tensor:
    """Return Σ |values|² along the last axis. torch's complex norm is 70 times slower than its real norm."""
    components = torch.view_as_real(values).flatten(-2) if values.is_complex() else values
    return torch.linalg.vector_norm(components, dim=-1).square()


def compute_intensity(wave: Tensor) -> Tensor:
    """Return |wave|², which is strictly positive. This is several times faster than ``abs``."""
    return map_lines(_compute_intensity, wave) if wave.ndim > 1 else _compute_intensity(wave)


def _compute_intensity(wave: Tensor) -> Tensor:
    components = torch.view_as_real(wave)
    squares = torch.addcmul(components.new_full((), MIN_INTENSITY), components, components)
    return torch.add(*squares.unbind(-1))


def make_phasor(phase: Tensor) -> Tensor:
    """Return exp(i · phase)."""
    return torch.complex(phase.cos(), phase.sin())


def to_interleaved(values: Tensor) -> Tensor:
    """Return a real tensor whose last axis alternates between the real and imaginary parts of ``values``."""
    return torch.view_as_real(values.contiguous()).flatten(-2)


def from_interleaved(components: Tensor) -> Tensor:
    """Invert ``to_interleaved``."""
    return torch.view_as_complex(components.unflatten(-1, (-1, 2)))


def compute_box_mean(images: Tensor, size: int) -> Tensor:
    """Return the mean over the ``size`` × ``size`` window around each pixel of (planes, Y, X), cut at the borders."""
    return avg_pool2d(images[:, None], size, 1, size // 2, count_include_pad=False)[:, 0]


def make_radial_frequency_tensor(shape: tuple[int, ...]) -> Tensor:
    """Return the magnitude of the frequency at each coefficient of ``fft2``, in cycles/px and single precision."""
    return torch.hypot(torch.fft.fftfreq(shape[-2])[:, None], torch.fft.fftfreq(shape[-1]))


def apply_high_pass(images: Tensor) -> Tensor:
    """Return each pixel minus the mean of its four neighbours, and zero along the borders."""
    neighbor_sum = images[..., :-2, 1:-1] + images[..., 2:, 1:-1] + images[..., 1:-1, :-2] + images[..., 1:-1, 2:]
    return pad(torch.add(images[..., 1:-1, 1:-1], neighbor_sum, alpha=-0.25), (1, 1, 1, 1))
