"""Off-axis holograms on a coarse grid: the field is band-limited, so it needs far fewer samples than the frame."""

from collections.abc import Iterator
from math import ceil

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor, fft

from ..numerics.batching import iterate_batch_slices
from ..numerics.tensors import from_interleaved
from ..schema.optics import Hologram
from .base import ForwardOperator
from .propagation import make_transfer_function

ROLL_OFF_RATIO = 1.15
"""A filter's gain falls from 1 at its radius to 0 at this multiple of it, which keeps its ringing short."""
TAPER_PERIODS = 2.5
"""The width of the taper, in periods of the highest frequency. The taper is then itself band-limited."""
BLOCK_PIXEL_COUNT = 2**16


class BandLimitedGrid:
    """A periodic grid that samples a frame and a margin at the Nyquist rate of ``bandwidth`` cycles/px.

    The frame is mirrored into the margin and tapered to zero there, so that its borders do not ring.
    """

    def __init__(
        self, frame_shape: tuple[int, ...], bandwidth: float, margin_px: int = 0, device: torch.device | str = "cpu"
    ) -> None:
        self.frame_shape = frame_shape[-2], frame_shape[-1]
        self.bandwidth = bandwidth
        self.taper_px = min(ceil(TAPER_PERIODS / bandwidth), min(self.frame_shape) // 2)
        self.padded_shape = [next_fast_len(side + max(2 * self.taper_px, margin_px), True) for side in self.frame_shape]
        height, width = (
            min(side, next_fast_len(ceil(2 * ROLL_OFF_RATIO * bandwidth * side) + 1, True))
            for side in self.padded_shape
        )
        self.shape = height, width
        self.step_px = self.padded_shape[0] / height, self.padded_shape[1] / width
        y, x = (np.arange(count) * step - self.taper_px for count, step in zip(self.shape, self.step_px, strict=True))
        self.y, self.x = 2 * y / (self.frame_shape[0] - 1) - 1, 2 * x / (self.frame_shape[1] - 1) - 1
        """The coordinates of the samples, which run from −1 to 1 across the frame."""
        rows, columns = (slice(*np.searchsorted(axis, [-1 - 1e-9, 1 + 1e-9])) for axis in (self.y, self.x))
        self.interior = rows, columns
        """The samples within the frame."""
        self.y_frequency = fft.fftfreq(height, self.step_px[0], device=device)[:, None]
        self.x_frequency = fft.fftfreq(width, self.step_px[1], device=device)
        self.frequency = torch.hypot(self.y_frequency, self.x_frequency)
        """In cycles per pixel of the frame."""
        self.low_pass = self.make_low_pass(bandwidth)
        self._ramp = torch.sin((torch.arange(self.taper_px, device=device) + 0.5) * (np.pi / 2 / self.taper_px)) ** 2
        y_spectrum, x_spectrum = (
            _crop_spectrum(fft.fft(torch.cat([self._ramp, self._ramp.new_ones(side), self._ramp.flip(0)]), size), count)
            for side, size, count in zip(self.frame_shape, self.padded_shape, self.shape, strict=True)
        )
        self.window = fft.ifft2(torch.outer(y_spectrum, x_spectrum) * self.low_pass).real / self.area_ratio
        """``downsample`` of a frame of ones."""

    @property
    def area_ratio(self) -> float:
        """The pixels per sample."""
        return self.step_px[0] * self.step_px[1]

    def make_low_pass(self, radius: float) -> Tensor:
        roll_off = ((self.frequency / radius - 1) / (ROLL_OFF_RATIO - 1)).clamp(0, 1)
        return (1 + torch.cos(torch.pi * roll_off)) / 2

    def downsample(self, frames: Tensor, weights: Tensor | None = None) -> Tensor:
        """Low-pass filter ``frames`` (planes, rows, columns) times ``weights``, and return complex samples."""
        blocks = []
        for rows in self._iterate_row_blocks(frames):
            block = frames[:, rows] if weights is None else weights[rows] * frames[:, rows]
            blocks.append(_crop_spectrum(fft.fft(self._extend_axis(block, self.padded_shape[1])), self.shape[1]))
        columns = fft.fft(self._extend_axis(torch.cat(blocks, 1).mT, self.padded_shape[0]))
        return fft.ifft2(_crop_spectrum(columns, self.shape[0]).mT * (self.low_pass / self.area_ratio))

    def upsample(self, samples: Tensor) -> Tensor:
        """Interpolate ``samples`` (planes, Y, X) to complex frames."""
        start = self.taper_px
        height, width = self.frame_shape
        spectrum = fft.fft2(samples, norm="forward").mT.contiguous()
        columns = fft.ifft(_pad_spectrum(spectrum, self.padded_shape[0]), norm="forward")
        row_spectra = columns[..., start : start + height].mT.contiguous()
        shape = len(samples), height, width
        # NumPy requests huge pages, which are filled several times faster.
        frames = torch.from_numpy(np.empty(shape, np.complex64)) if samples.is_cpu else spectrum.new_empty(shape)
        for rows in self._iterate_row_blocks(samples):
            block = fft.ifft(_pad_spectrum(row_spectra[:, rows], self.padded_shape[1]), norm="forward")
            frames[:, rows] = block[..., start : start + width]
        return frames

    def _iterate_row_blocks(self, planes: Tensor) -> Iterator[slice]:
        """On a CPU, the rows of a frame are transformed in blocks that fit the cache."""
        height, width = self.frame_shape
        return iterate_batch_slices(height, len(planes) * width, BLOCK_PIXEL_COUNT if planes.is_cpu else 2**62)

    def _extend_axis(self, values: Tensor, length: int) -> Tensor:
        """Mirror and taper both ends of the last axis, and pad it with zeros to ``length``."""
        count = self.taper_px
        stop = count + values.shape[-1]
        extended = values.new_empty(*values.shape[:-1], length, dtype=torch.complex64)
        extended[..., count:stop] = values
        extended[..., :count] = values[..., 1 : count + 1].flip(-1) * self._ramp
        extended[..., stop : stop + count] = (values[..., -count - 1 : -1] * self._ramp).flip(-1)
        extended[..., stop + count :] = 0
        return extended


class SidebandOperator(ForwardOperator):
    """Propagation on ``grid``. The wave is the specimen's field at the camera, without the reference wave."""

    def __init__(self, grid: BandLimitedGrid, optics: Hologram, noise_norm: float = 0) -> None:
        self.grid = grid
        self.noise_norm = noise_norm
        self.transfer_function = make_transfer_function(grid.shape, optics, grid.step_px).to(grid.frequency.device)
        self.is_image_plane = not optics.distance_mm

    def forward(self, image: Tensor) -> Tensor:
        return image.clone() if self.is_image_plane else fft.ifft2(fft.fft2(image) * self.transfer_function)

    def adjoint(self, wave: Tensor) -> Tensor:
        return wave if self.is_image_plane else fft.ifft2(fft.fft2(wave) * self.transfer_function.conj())

    def embed_field(self, field: Tensor) -> Tensor:
        return self.grid.downsample(field - 1) + 1

    def to_target_grid(self, values: Tensor, shape: tuple[int, int]) -> Tensor:
        frames = self.grid.upsample(values)
        return frames if values.is_complex() else frames.abs()

    def to_frames(self, values: Tensor) -> Tensor:
        """Return the modulus of interleaved quadratures at each camera pixel."""
        return self.grid.upsample(from_interleaved(values)).abs()

    def compute_norm(self, values: Tensor) -> Tensor:
        """By the discrepancy principle, a residual below ``noise_norm`` is no better a fit than one that equals it."""
        return super().compute_norm(values).clamp(min=self.noise_norm)


def _crop_spectrum(spectrum: Tensor, length: int) -> Tensor:
    """Keep the ``length`` lowest frequencies of the last axis."""
    return torch.cat([spectrum[..., : (length + 1) // 2], spectrum[..., spectrum.shape[-1] - length // 2 :]], -1)


def _pad_spectrum(spectrum: Tensor, length: int) -> Tensor:
    positive, negative = spectrum.tensor_split([(spectrum.shape[-1] + 1) // 2], -1)
    padded = spectrum.new_zeros(*spectrum.shape[:-1], length)
    padded[..., : positive.shape[-1]] = positive
    padded[..., length - negative.shape[-1] :] = negative
    return padded
