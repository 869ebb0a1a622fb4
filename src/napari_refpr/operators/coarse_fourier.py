"""The low-frequency centre of the far field, as a function of a downsampled target."""

from copy import copy
from functools import lru_cache

import numpy as np
import torch
from scipy.fft import dct
from torch import Tensor

from ..numerics.devices import to_tensor
from ..numerics.tensors import from_interleaved, to_interleaved
from ..schema.optics import Alignment
from .base import ForwardOperator
from .fourier import FourierOperator, RealFourierOperator


class CoarseFourierOperator(ForwardOperator):
    """The far field of a real target, up to the Nyquist frequency of a coarse image of ``shape``.

    The coarse image is upsampled to the target's size by zero-padding its DCT. Waves are divided by ``zoom``, so that
    the coarse problem resembles a full one at zoom² times the dose. They have the axis order of ``full_operator``,
    with ascending frequencies.
    """

    def __init__(self, full_operator: FourierOperator, shape: tuple[int, int]) -> None:
        self.shape = shape
        self.is_half_spectrum = isinstance(full_operator, RealFourierOperator)
        reference = full_operator.reference
        alignment = full_operator.alignment
        target_shape = [axis_slice.stop - axis_slice.start for axis_slice in full_operator.region]
        self.zoom = float(np.prod(np.divide(target_shape, shape))) ** 0.5

        self.upsampling_matrices: list[Tensor] = []
        self.pixel_indices: list[Tensor] = []
        dft_matrices = []
        for axis in (0, 1):
            upsampling_matrix = _make_upsampling_matrix(target_shape[axis], shape[axis])
            self.upsampling_matrices.append(to_tensor(upsampling_matrix, reference.device))
            cutoff_frequency = shape[axis] / target_shape[axis] / 2
            is_one_sided = self.is_half_spectrum and axis == 1
            indices, dft_matrix = _make_dft_matrix(
                axis, reference.shape, full_operator.frame_shape, alignment, cutoff_frequency, is_one_sided
            )
            if self.is_half_spectrum:  # that wave is unshifted
                indices = indices - round(alignment.centre[axis])
            self.pixel_indices.append(torch.from_numpy(indices).to(reference.device))
            dft_matrices.append(to_tensor(dft_matrix, reference.device))

        y_dft, x_dft = dft_matrices
        if reference.is_complex():
            reference_wave = y_dft @ reference @ x_dft.T / self.zoom
        else:
            reference_wave = y_dft @ _multiply_real_by_complex(reference, x_dft.T) / self.zoom
        self.reference_wave = reference_wave.T.contiguous() if self.is_half_spectrum else reference_wave

        self.line_multiplicity = torch.ones(1, 1, device=reference.device)
        """The number of camera pixels that measure each line of the wave."""
        if self.is_half_spectrum:
            self.line_multiplicity = torch.where(self.pixel_indices[1] > 0, 2.0, 1.0)[:, None]

        rows, columns = full_operator.region
        y_matrix = _multiply_real_by_complex(self.upsampling_matrices[0].T, y_dft[:, rows].T).T
        x_matrix = _multiply_real_by_complex(self.upsampling_matrices[1].T, x_dft[:, columns].T).T
        # torch multiplies real matrices several times faster than complex ones.
        self.x_forward = _to_real_matrix(x_matrix.T)[::2].contiguous()
        self.y_forward = _to_real_matrix(y_matrix.T)
        self.y_adjoint = _to_real_matrix(y_matrix.conj())
        self.x_adjoint = _to_real_matrix(x_matrix.conj() * self.line_multiplicity)[:, ::2].contiguous()

    def forward(self, image: Tensor) -> Tensor:
        rows = from_interleaved(image @ self.x_forward)
        wave = from_interleaved(to_interleaved(rows.mT) @ self.y_forward)
        return (wave if self.is_half_spectrum else wave.mT) + self.reference_wave

    def adjoint(self, wave: Tensor) -> Tensor:
        columns = from_interleaved(to_interleaved(wave if self.is_half_spectrum else wave.mT) @ self.y_adjoint)
        return to_interleaved(columns.mT) @ self.x_adjoint

    def compute_norm(self, values: Tensor) -> Tensor:
        return (values.abs().square() * self.line_multiplicity).sum((-2, -1)).sqrt()

    def with_reference_phasors(self, phasors: Tensor | None) -> CoarseFourierOperator:
        """Return the operator whose reference is multiplied by one phasor per plane."""
        return self if phasors is None else self._with_reference_wave(self.reference_wave * phasors[:, None, None])

    def with_fixed_detail(self, full_image: Tensor, full_wave: Tensor) -> CoarseFourierOperator:
        """Return the operator whose reference includes the high frequencies of ``full_image``."""
        coarse_wave = self.forward(self.downsample_image(full_image))
        return self._with_reference_wave(self.reference_wave + self.crop_wave(full_wave) / self.zoom - coarse_wave)

    def _with_reference_wave(self, reference_wave: Tensor) -> CoarseFourierOperator:
        operator = copy(self)
        operator.reference_wave = reference_wave
        return operator

    def crop_wave(self, values: Tensor) -> Tensor:
        """Select this operator's frequencies from values in the full operator's layout."""
        first_indices, second_indices = self.pixel_indices[::-1] if self.is_half_spectrum else self.pixel_indices
        return values[:, first_indices][:, :, second_indices]

    def upsample_image(self, image: Tensor) -> Tensor:
        return self.upsampling_matrices[0] @ image @ self.upsampling_matrices[1].T * self.zoom

    def downsample_image(self, full_image: Tensor) -> Tensor:
        return self.upsampling_matrices[0].T @ full_image @ self.upsampling_matrices[1] / self.zoom

    def resample_image(self, image: Tensor, source: CoarseFourierOperator) -> Tensor:
        """Convert an image of the operator ``source`` to this operator's shape."""
        y_matrix = self.upsampling_matrices[0].T @ source.upsampling_matrices[0]
        x_matrix = self.upsampling_matrices[1].T @ source.upsampling_matrices[1]
        return y_matrix @ image @ x_matrix.T * (source.zoom / self.zoom)


def _to_real_matrix(matrix: Tensor) -> Tensor:
    """Return the real matrix that acts on interleaved row vectors as ``matrix`` acts on complex ones."""
    return torch.stack([to_interleaved(matrix.resolve_conj()), to_interleaved(1j * matrix)], 1).flatten(0, 1)


def _multiply_real_by_complex(real_matrix: Tensor, complex_matrix: Tensor) -> Tensor:
    return from_interleaved(real_matrix @ to_interleaved(complex_matrix))


@lru_cache(maxsize=32)
def _make_upsampling_matrix(size: int, coarse_size: int) -> np.ndarray:
    """Return the (size, coarse_size) DCT interpolation matrix, whose columns are orthonormal."""
    cosines = dct(np.eye(coarse_size), norm="ortho", axis=0)
    return dct(cosines, type=3, n=size, norm="ortho", axis=0)


@lru_cache(maxsize=32)
def _make_dft_matrix(
    axis: int,
    shape: tuple[int, int],
    frame_shape: tuple[int, int],
    alignment: Alignment,
    cutoff_frequency: float,
    is_one_sided: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the camera pixels below ``cutoff_frequency`` along ``axis``, and their rows of the DFT."""
    frequency = (np.arange(frame_shape[axis]) - alignment.centre[axis]) / alignment.period[axis]
    is_selected = abs(frequency) < cutoff_frequency - 1e-9
    if is_one_sided:
        is_selected &= frequency >= 0
    indices = np.flatnonzero(is_selected)
    positions = np.arange(shape[axis])
    defocus_phase = alignment.defocus * ((positions - (shape[axis] - 1) / 2) / (max(shape) / 2)) ** 2
    phase = defocus_phase - 2 * np.pi * np.outer(frequency[indices], positions)
    return indices, (np.exp(1j * phase) / alignment.period[axis] ** 0.5).astype(np.complex64)
