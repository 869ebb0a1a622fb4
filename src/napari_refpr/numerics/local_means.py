"""Gaussian-weighted local means by normalized convolution, in single precision."""

import numpy as np
from scipy import fft, ndimage


def compute_masked_local_mean(image: np.ndarray, sigma_px: float) -> np.ndarray:
    """Return the local mean of the finite pixels, with reflected borders. It is positive if ``image`` is ≥ 0."""
    is_valid = np.isfinite(image)
    weighted_sum = ndimage.gaussian_filter(np.where(is_valid, image, 0), sigma_px, output=np.float32)
    weight_sum = ndimage.gaussian_filter(is_valid * 1.0, sigma_px, output=np.float32)
    return weighted_sum / (weight_sum + 1e-6) + 1e-12


def compute_complex_local_mean(image: np.ndarray, sigma_px: float) -> np.ndarray:
    """Return the complex local mean of the pixels inside the borders, by FFT, at a cost independent of ``sigma_px``."""
    height, width = image.shape
    y_transfer, y_weight_sum = _make_axis_filter(height, sigma_px)
    x_transfer, x_weight_sum = _make_axis_filter(width, sigma_px)
    spectrum = fft.fft2(image.astype(np.complex64), (len(y_transfer), len(x_transfer)), workers=-1)
    weighted_sum = fft.ifft2(spectrum * np.outer(y_transfer, x_transfer), workers=-1)[:height, :width]
    return weighted_sum / np.outer(y_weight_sum, x_weight_sum).astype(np.float32)


def _make_axis_filter(length: int, sigma_px: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the transfer function along a zero-padded axis, and its response to ``length`` ones."""
    padded_length = fft.next_fast_len(length + int(3 * sigma_px))
    transfer = np.exp(-2 * (np.pi * sigma_px * fft.fftfreq(padded_length)) ** 2).astype(np.float32)
    return transfer, fft.ifft(fft.fft(np.ones(length), padded_length) * transfer).real[:length]
