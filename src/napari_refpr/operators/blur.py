"""Blur and attenuation of the far-field intensity."""

import torch
from torch import Tensor, fft

from ..schema.optics import Blur


def make_blur_transfer_function(blur: Blur, frame_shape: tuple[int, ...], like: Tensor) -> Tensor:
    """Return the pixel aperture's sinc times the source's Gaussian, in the layout of ``rfft2``.

    The result has the device and the precision of ``like``.
    """

    def compute_gain(frequency: Tensor) -> Tensor:
        return torch.sinc(blur.pixel_width * frequency) * torch.exp(-2 * (torch.pi * blur.coherence * frequency) ** 2)

    y_gain = compute_gain(fft.fftfreq(frame_shape[0], dtype=torch.float64))
    x_gain = compute_gain(fft.rfftfreq(frame_shape[1], dtype=torch.float64))
    return torch.outer(y_gain, x_gain).to(like.real.dtype).to(like.device)


def apply_transfer_function(frames: Tensor, transfer_function: Tensor) -> Tensor:
    """Filter real frames. With a real, even ``transfer_function`` this map is self-adjoint."""
    return fft.irfft2(fft.rfft2(frames) * transfer_function, frames.shape[-2:])


def compute_cell_envelope(frequencies: tuple[Tensor, Tensor], cell_width: float) -> Tensor:
    """Return the (rows, columns) sinc² envelope of a target and a mask made of squares of ``cell_width`` pixels."""
    y_frequency, x_frequency = frequencies
    return torch.outer(torch.sinc(cell_width * y_frequency) ** 2, torch.sinc(cell_width * x_frequency) ** 2)
