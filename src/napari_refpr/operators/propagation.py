"""Free-space propagation from the specimen to a nearby camera: the operators of holograms."""

from collections.abc import Callable
from functools import cached_property
from math import ceil

import torch
from scipy.fft import next_fast_len
from torch import Tensor, fft
from torch.nn.functional import pad

from ..numerics.tensors import make_phasor
from ..schema.optics import Hologram
from .base import ForwardOperator

MIN_MARGIN_PX = 16
MAX_MARGIN_FRACTION = 0.25
"""Of a frame's side. Light that spreads further is weak by the time that it wraps around."""


class AngularSpectrumOperator(ForwardOperator):
    """Off-axis and in-line holograms: P(x − 1) + ``background_wave``, where P is the angular-spectrum propagator.

    The target extends beyond the frame by a margin at the bottom and the right, which the FFT wraps around to the other
    sides. The specimen therefore need not be periodic, and light may leave the frame.
    """

    def __init__(self, reference: Tensor, optics: Hologram) -> None:
        self.frame_shape = reference.shape[-2:]
        self.background_wave = reference if optics.kind == "in-line" else 1 + reference
        """The wave at the camera without a specimen."""
        height, width = (next_fast_len(side + compute_margin(side, optics), real=True) for side in self.frame_shape)
        self.target_shape = height, width
        self.transfer_function = None
        if optics.distance_mm:
            dtype = torch.promote_types(reference.dtype, torch.complex64)
            self.transfer_function = make_transfer_function(self.target_shape, optics).to(dtype).to(reference.device)

    def forward(self, image: Tensor) -> Tensor:
        scattered_wave = image - 1
        if self.transfer_function is not None:
            scattered_wave = fft.ifft2(fft.fft2(scattered_wave).mul_(self.transfer_function))
        return scattered_wave[..., : self.frame_shape[0], : self.frame_shape[1]] + self.background_wave

    def adjoint(self, wave: Tensor) -> Tensor:
        wave = self._pad_to_target(wave)
        if self.transfer_function is None:
            return wave
        return fft.ifft2(fft.fft2(wave).mul_(self._adjoint_transfer_function))

    def embed_field(self, field: Tensor) -> Tensor:
        """Add a transparent margin."""
        return self._pad_to_target(field.to(self.background_wave.dtype) - 1) + 1

    @cached_property
    def _adjoint_transfer_function(self) -> Tensor:
        assert self.transfer_function is not None
        return self.transfer_function.conj_physical()

    def _pad_to_target(self, frames: Tensor) -> Tensor:
        y_margin = self.target_shape[0] - self.frame_shape[0]
        x_margin = self.target_shape[1] - self.frame_shape[1]
        return pad(frames, (0, x_margin, 0, y_margin))


class FresnelOperator(ForwardOperator):
    """Single-FFT Fresnel propagation plus a plane reference wave. The specimen covers ``region`` of the transform."""

    def __init__(self, reference: Tensor, optics: Hologram, region: tuple[slice, slice]) -> None:
        self.background_wave = reference
        self.region = region
        self.chirp = make_fresnel_chirp(reference.shape, optics).to(reference.device)

    def forward(self, image: Tensor) -> Tensor:
        object_plane = image.new_zeros(len(image), *self.background_wave.shape)
        object_plane[(..., *self.region)] = image
        return _apply_centered(fft.fft2, object_plane) * self.chirp.conj() + self.background_wave

    def adjoint(self, wave: Tensor) -> Tensor:
        return _apply_centered(fft.ifft2, wave * self.chirp)[(..., *self.region)]


def compute_phase_per_mm(shape: tuple[int, ...], optics: Hologram, step_px: tuple[float, float] = (1, 1)) -> Tensor:
    """Return the phase in rad/mm of each plane wave of ``fft2``, relative to the axial one.

    The samples are ``step_px`` camera pixels apart.
    """
    wavelength_nm, pitch_um = optics.wavelength_and_pitch
    wavelength_um = wavelength_nm / 1000
    y_sine = fft.fftfreq(shape[-2], step_px[0] * pitch_um * optics.pixel_aspect / wavelength_um)
    x_sine = fft.fftfreq(shape[-1], step_px[1] * pitch_um / wavelength_um)
    squared_sine = (y_sine[:, None].square() + x_sine.square()).clamp(max=1)
    # √(1 − s²) − 1, in a form without cancellation for small s.
    return -2000 * torch.pi / wavelength_um * squared_sine / (1 + (1 - squared_sine).sqrt())


def make_transfer_function(shape: tuple[int, ...], optics: Hologram, step_px: tuple[float, float] = (1, 1)) -> Tensor:
    """Return the angular-spectrum transfer function.

    By the Fresnel scaling theorem, a point source is a plane wave on the magnified specimen at the magnified distance.
    """
    if not optics.distance_mm:
        return torch.ones((), dtype=torch.complex64)
    return make_phasor(compute_phase_per_mm(shape, optics, step_px) * (optics.distance_mm * optics.magnification))


def make_fresnel_chirp(shape: tuple[int, ...], optics: Hologram) -> Tensor:
    """Return the quadratic phasor across the camera of the wave from a point on the axis, relative to the reference."""
    if optics.kind == "fourier":
        return make_chirp(shape, 0)
    wavelength_nm, pitch_um = optics.wavelength_and_pitch
    curvature_per_mm = optics.distance_mm / optics.focal_mm**2 if optics.focal_mm else 1 / optics.distance_mm
    return make_chirp(shape, pitch_um**2 / wavelength_nm * curvature_per_mm, optics.pixel_aspect)


def make_chirp(shape: tuple[int, ...], curvature: float, pixel_aspect: float = 1) -> Tensor:
    """Return exp(iπ · ``curvature`` · r²), where r is the distance from the centre in pixel widths."""

    def make_axis_chirp(length: int, step: float) -> Tensor:
        offsets = (torch.arange(length).double() - length // 2) * step
        return torch.exp(1j * torch.pi * curvature * offsets**2).to(torch.complex64)

    return torch.outer(make_axis_chirp(shape[-2], pixel_aspect), make_axis_chirp(shape[-1], 1))


def _apply_centered(transform: Callable[..., Tensor], values: Tensor) -> Tensor:
    return fft.fftshift(transform(fft.ifftshift(values, (-2, -1)), norm="ortho"), (-2, -1))


def compute_margin(side: int, optics: Hologram) -> int:
    """Return the lateral spread of the highest frequency in pixels, within the limits."""
    spread = ceil(abs(optics.fresnel_number) * (optics.pupil or 0.5))
    return max(MIN_MARGIN_PX, min(spread, round(MAX_MARGIN_FRACTION * side)))
