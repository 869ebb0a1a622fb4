"""Far-field operators: a half-spectrum FFT for real fields on an ideal camera, and a general chirp-z transform."""

from abc import abstractmethod
from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import Any

import torch
from scipy.fft import next_fast_len
from torch import Tensor, fft
from torch.nn.functional import pad

from ..numerics.cache_blocking import map_lines
from ..numerics.tensors import from_interleaved, sum_squared_magnitudes, to_interleaved
from ..schema.optics import Alignment
from .base import ForwardOperator

MAX_MATRIX_DFT_LENGTH = 50
"""Up to this length, a matrix product is faster than a real FFT."""


class FourierOperator(ForwardOperator):
    """The Fourier transform of target plus reference. The target covers ``region`` of the reference."""

    def __init__(self, reference: Tensor, region: tuple[slice, slice], frame_shape: tuple[int, int]) -> None:
        self.reference = reference
        self.region = region
        self.frame_shape = frame_shape
        self.alignment = Alignment.from_frame_shape(frame_shape)

    @abstractmethod
    def get_frequencies(self) -> tuple[Tensor, Tensor]:
        """Return the spatial frequency of each camera row and column, in cycles per target pixel."""

    def compute_exit_wave(self, image: Tensor) -> Tensor:
        if image.shape[-2:] != self.reference.shape:
            rows, columns = self.region
            height, width = self.reference.shape
            image = pad(image, (columns.start, width - columns.stop, rows.start, height - rows.stop))
        return image + self.reference


class RealFourierOperator(FourierOperator):
    """The far field of a real exit wave on a centred camera. It is Hermitian, so only one half is computed.

    The wave has shape (planes, columns // 2 + 1, rows) and is unshifted. The transposition keeps both passes on
    contiguous memory, and rows of zero padding are never transformed.
    """

    pixel_multiplicity = 2

    def forward(self, image: Tensor) -> Tensor:
        half_spectrum = _transform_rows(_compute_rfft, self.compute_exit_wave(image), self.frame_shape)
        return map_lines(lambda lines: fft.fft(_pad_last_axis(lines, self.frame_shape[0])), half_spectrum.mT)

    def adjoint(self, wave: Tensor) -> Tensor:
        rows, columns = self.region
        half_spectrum = map_lines(lambda lines: fft.ifft(lines, norm="forward")[..., rows], wave)
        return _transform_rows(_compute_irfft, half_spectrum.mT, self.frame_shape, columns.start, columns.stop)

    def get_frequencies(self) -> tuple[Tensor, Tensor]:
        row_count, column_count = self.frame_shape
        device = self.reference.device
        return fft.fftshift(fft.fftfreq(row_count, device=device)), fft.fftshift(
            fft.fftfreq(column_count, device=device)
        )

    def from_frames(self, frames: Tensor) -> Tensor:
        row_count, column_count = self.frame_shape
        positive_half = frames[..., column_count // 2 :]
        if column_count % 2 == 0:
            positive_half = torch.cat([positive_half, frames[..., :1]], -1)
        negative_half = frames[..., : column_count // 2 + 1].flip(-2, -1)
        total = positive_half.roll(-(row_count // 2), -2).add_(negative_half.roll(-((row_count - 1) // 2), -2))
        return total.mul_(0.5).mT.contiguous()

    def to_frames(self, values: Tensor) -> Tensor:
        positive_half = values.mT
        negative_half = positive_half[..., self._mirrored_columns].flip(-2, -1).roll(1, -2)
        return fft.fftshift(torch.cat([positive_half, negative_half], -1), dim=(-2, -1))

    def compute_norm(self, values: Tensor) -> Tensor:
        column_sums = sum_squared_magnitudes(values)
        return (column_sums.sum(-1) + column_sums[..., self._mirrored_columns].sum(-1)).sqrt()

    @property
    def _mirrored_columns(self) -> slice:
        """The columns of the half spectrum that occur twice in a frame: all but zero and the Nyquist frequency."""
        return slice(1, (self.frame_shape[1] + 1) // 2)


def _pad_last_axis(values: Tensor, length: int) -> Tensor:
    """Append zeros. Both ``pad`` and the FFT's ``n`` argument would write every element twice."""
    zeros = values.new_zeros(()).expand(*values.shape[:-1], length - values.shape[-1])
    return torch.cat([values, zeros], -1)


def _compute_rfft(lines: Tensor, frame_shape: tuple[int, int]) -> Tensor:
    return fft.rfft(_pad_last_axis(lines * prod(frame_shape) ** -0.5, frame_shape[1]))


def _compute_irfft(lines: Tensor, frame_shape: tuple[int, int], start: int, stop: int) -> Tensor:
    return fft.irfft(lines, frame_shape[1], norm="forward")[..., start:stop] * prod(frame_shape) ** -0.5


def _transform_rows(transform: Callable[..., Tensor], values: Tensor, *arguments: Any) -> Tensor:
    """Apply a real-to-complex or complex-to-real ``transform`` to the last axis."""
    if values.shape[-1] > MAX_MATRIX_DFT_LENGTH:
        return map_lines(lambda lines: transform(lines, *arguments), values)
    matrix = _make_transform_matrix(transform, values.shape[-1], values.dtype, values.device, *arguments)
    return to_interleaved(values) @ matrix if values.is_complex() else from_interleaved(values @ matrix)


@lru_cache(maxsize=16)
def _make_transform_matrix(
    transform: Callable[..., Tensor], length: int, dtype: torch.dtype, device: torch.device, *arguments: Any
) -> Tensor:
    """Return the real matrix of ``transform``, whose complex side is interleaved."""
    identity = torch.eye(2 * length if dtype.is_complex else length, dtype=dtype.to_real(), device=device)
    if dtype.is_complex:
        return transform(from_interleaved(identity), *arguments)
    return to_interleaved(transform(identity, *arguments))


class GeneralFourierOperator(FourierOperator):
    """The far field of any exit wave, with a sub-pixel centre, fractional oversampling and defocus.

    The wave has the layout of the frames.
    """

    def __init__(
        self,
        reference: Tensor,
        region: tuple[slice, slice],
        frame_shape: tuple[int, int],
        alignment: Alignment,
        real_target: bool,
    ) -> None:
        super().__init__(reference, region, frame_shape)
        self.real_target = real_target
        self.alignment = alignment
        self.y_transform = self._build_transform(0)
        self.x_transform = self._build_transform(1)
        # Frequencies beyond the target's Nyquist limit belong to sub-pixel structure, which is not modelled.
        rows, columns = ((frequency >= -0.5) & (frequency < 0.5) for frequency in self.get_frequencies())
        if not (rows.all() and columns.all()):
            self.modeled_pixels = rows[:, None] & columns

    def _build_transform(self, axis: int) -> ShiftedDFT:
        sample_count = self.frame_shape[axis]
        period = self.alignment.period[axis]
        curvature = self.alignment.defocus / (max(self.reference.shape) / 2) ** 2
        transform_class = ShiftedDFT if sample_count == period else ChirpZTransform
        size = self.reference.shape[axis - 2]
        return transform_class(size, sample_count, self.alignment.centre[axis], period, curvature, self.reference)

    def forward(self, image: Tensor) -> Tensor:
        columns = map_lines(self.y_transform.forward, self.compute_exit_wave(image).mT)
        return map_lines(self.x_transform.forward, columns.mT)

    def adjoint(self, wave: Tensor) -> Tensor:
        rows = map_lines(self.x_transform.adjoint, wave)
        field = map_lines(self.y_transform.adjoint, rows.mT).mT[(..., *self.region)]
        return field.real if self.real_target else field

    def get_frequencies(self) -> tuple[Tensor, Tensor]:
        return self.y_transform.frequency, self.x_transform.frequency


class ShiftedDFT:
    """Σₙ xₙ exp(i · curvature · (n − (size − 1) / 2)² − 2πi · n (k − centre) / period) / √period on the last axis.

    ``sample_count``, the number of outputs k, must equal ``period``. ``like`` sets the device and the precision.
    """

    def __init__(
        self, size: int, sample_count: int, centre: float, period: float, curvature: float, like: Tensor
    ) -> None:
        self.size = size
        self.sample_count = sample_count
        self._dtype = torch.promote_types(like.dtype, torch.complex64)
        self._device = like.device
        n = torch.arange(size, dtype=torch.float64)
        self.phase = 2 * torch.pi * n * centre / period + curvature * (n - (size - 1) / 2) ** 2
        self.premultiplier = self._cast_tensor(torch.exp(1j * self.phase) / period**0.5)
        frequency = (torch.arange(sample_count, dtype=torch.float64) - centre) / period
        self.frequency = frequency.to(like.real.dtype).to(like.device)

    def forward(self, values: Tensor) -> Tensor:
        return fft.fft(_pad_last_axis(values * self.premultiplier, self.sample_count))

    def adjoint(self, values: Tensor) -> Tensor:
        return fft.ifft(values, norm="forward")[..., : self.size] * self.premultiplier.conj()

    def _cast_tensor(self, values: Tensor) -> Tensor:
        return values.to(self._dtype).to(self._device)


class ChirpZTransform(ShiftedDFT):
    """The same sum for any ``period``, by Bluestein's algorithm.

    With nk = (n² + k² − (k − n)²) / 2 the sum is a convolution. The output chirp in k² is omitted, as it does not
    change the intensity.
    """

    def __init__(
        self, size: int, sample_count: int, centre: float, period: float, curvature: float, like: Tensor
    ) -> None:
        super().__init__(size, sample_count, centre, period, curvature, like)
        self.fft_length = next_fast_len(size + sample_count - 1, real=True)
        n = torch.arange(size, dtype=torch.float64)
        lag = torch.arange(self.fft_length, dtype=torch.float64)
        lag[sample_count:] -= self.fft_length
        self.premultiplier = self._cast_tensor(torch.exp(1j * (self.phase - torch.pi * n**2 / period)))
        self.kernel_spectrum = self._cast_tensor(fft.fft(torch.exp(1j * torch.pi * lag**2 / period)) / period**0.5)

    def forward(self, values: Tensor) -> Tensor:
        spectrum = fft.fft(_pad_last_axis(values * self.premultiplier, self.fft_length))
        return fft.ifft(spectrum * self.kernel_spectrum)[..., : self.sample_count]

    def adjoint(self, values: Tensor) -> Tensor:
        spectrum = fft.fft(_pad_last_axis(values, self.fft_length))
        return fft.ifft(spectrum * self.kernel_spectrum.conj())[..., : self.size] * self.premultiplier.conj()
