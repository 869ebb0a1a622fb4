"""The Fourier–Bessel basis, in which a rotation by φ multiplies the coefficients of order m by exp(−imφ)."""

from collections.abc import Callable
from functools import cached_property, lru_cache

import numpy as np
import torch
from scipy.special import jn_zeros, jv
from torch import Tensor

from ..numerics.devices import to_tensor
from ..numerics.tensors import from_interleaved, make_phasor, to_interleaved
from ..schema.poses import Poses

COARSE_BAND_LIMIT = 38
"""In radians per half tile, like all band limits: 12 cycles per tile."""
FINE_BAND_LIMIT = 64
"""20 cycles per tile."""
MIN_BAND_LIMIT = 5.2
"""Just above the first zero of J₂, so that a rotation is observable."""
MAX_NYQUIST_FRACTION = 0.94
NOISE_BAND_FRACTION = 0.75
"""Beyond this fraction of the band limit, most coefficients contain only noise."""


class FourierBesselBasis:
    """The functions Jₘ(z r / R) exp(imθ), m ≥ 0, on a tile's inscribed disc, for zeros z of Jₘ up to ``band_limit``.

    The expansion starts from the tile's Fourier transform, in which a subpixel shift is exact.
    """

    def __init__(self, shape: tuple[int, int], band_limit: float, device: torch.device) -> None:
        self.shape = shape
        self.side = min(shape)
        self.device = device
        self.band_limit = max(min(band_limit, MAX_NYQUIST_FRACTION * np.pi / 2 * self.side), MIN_BAND_LIMIT)
        orders, zeros = _list_bessel_zeros(self.band_limit)
        rows, columns = _list_half_plane_frequencies(min(self.band_limit / np.pi + 1.5, (self.side - 1) / 2))

        self.matrix = _build_expansion_matrix(orders, zeros, rows, columns).to(device)
        self.orders = torch.tensor(orders, dtype=torch.long, device=device)
        """The angular order m of each coefficient, ascending."""
        self.bessel_zeros = torch.tensor(zeros, dtype=torch.float32, device=device)
        """The radial frequency z of each coefficient."""
        self.max_order = int(orders[-1])
        self.counts_per_order = self.orders.bincount().tolist()
        self.multiplicities = torch.where(self.orders > 0, 2.0, 1.0)
        """A coefficient with m > 0 also represents its conjugate at −m."""
        self.is_noise_band = self.bessel_zeros > NOISE_BAND_FRACTION * self.band_limit
        self._frequency_indices = torch.tensor(np.array([rows, columns]), device=device)
        self.wave_vectors = self._frequency_indices * (2 * torch.pi / self.side)

    def compute_spectra(self, tiles: Tensor) -> Tensor:
        """Return the (n, frequencies) Fourier coefficients within the band, with the origin at the tile's center."""
        height, width = self.shape
        top = (height - self.side) // 2
        left = (width - self.side) // 2
        squares = tiles[:, top : top + self.side, left : left + self.side]
        center = tiles.new_tensor([(height - 1) / 2 - top, (width - 1) / 2 - left])
        rows, columns = self._frequency_indices
        return torch.fft.rfft2(squares, norm="ortho")[:, rows, columns] * self._make_phase_ramp(center)

    def compute_coefficients(self, spectra: Tensor, shifts: Tensor | None = None) -> Tensor:
        """Expand the tiles after translating them by −``shifts`` (..., 2), which broadcast against the spectra."""
        shifted = spectra if shifts is None else spectra * self._make_phase_ramp(shifts)
        return from_interleaved(to_interleaved(shifted) @ self.matrix)

    def compute_aligned_coefficients(self, spectra: Tensor, poses: Poses) -> Tensor:
        """Expand the tiles after applying the inverse of their poses."""
        aligned = self.compute_coefficients(spectra, to_tensor(poses.shifts, self.device))
        aligned = aligned * make_phasor(to_tensor(poses.angles, self.device)[:, None] * self.orders)
        if (poses.sizes != 1).any():
            aligned = self.scale_image(aligned, to_tensor(-np.log(poses.sizes), self.device))
        if not poses.mirrored.any():
            return aligned
        is_mirrored = torch.from_numpy(poses.mirrored).to(self.device)
        return torch.where(is_mirrored[:, None], self.mirror_image(aligned), aligned)

    def compute_pose_jacobian(self, coefficients: Tensor) -> Tensor:
        """Return the (4, coefficients) derivatives of an image with respect to dy, dx, angle and log scale."""
        translation = self.compute_coefficients(-1j * self.wave_vectors * self._synthesize_spectrum(coefficients))
        rotation = -1j * self.orders * coefficients
        eigenvalues, eigenvectors = self._dilation_generator
        dilation = (coefficients @ eigenvectors.conj() * 1j * eigenvalues) @ eigenvectors.T
        return torch.cat([translation, rotation[None], dilation[None]])

    def scale_image(self, coefficients: Tensor, log_scales: Tensor) -> Tensor:
        """Dilate about the center at constant power. ``log_scales`` broadcasts against the leading axes."""
        eigenvalues, eigenvectors = self._dilation_generator
        return (coefficients @ eigenvectors.conj() * make_phasor(log_scales[..., None] * eigenvalues)) @ eigenvectors.T

    def mirror_image(self, coefficients: Tensor) -> Tensor:
        return coefficients.conj() * (1 - 2 * (self.orders % 2))

    def apply_pixel_filter(self, coefficients: Tensor, pixel_filter: Callable[[Tensor], Tensor]) -> Tensor:
        """Apply a function to the synthesized image. White noise has the same RMS in both representations."""
        side = min(self.side, 64)
        rows, columns = self._frequency_indices
        half_spectrum = coefficients.new_zeros(side, side // 2 + 1)
        half_spectrum[rows, columns] = self._synthesize_spectrum(coefficients) * torch.where(columns == 0, 2, 1)
        image = torch.fft.fftshift(torch.fft.irfft2(half_spectrum, (side, side), norm="ortho"))
        difference = torch.fft.rfft2(torch.fft.ifftshift(pixel_filter(image) - image), norm="ortho")
        return coefficients + self.compute_coefficients(difference[rows, columns])

    def sum_by_order(self, values: Tensor) -> Tensor:
        """Reduce (..., coefficients) to (..., orders)."""
        one_hot = self.orders[:, None] == torch.arange(self.max_order + 1, device=self.device)
        return values @ one_hot.to(values.dtype)

    @cached_property
    def _dilation_generator(self) -> tuple[Tensor, Tensor]:
        """Eigenvalues and eigenvectors of the generator, which couples zeros of one order by 2 z z′ / (z² − z′²)."""
        eigenvalues = []
        eigenvectors = []
        for zeros in self.bessel_zeros.cpu().double().split(self.counts_per_order):
            coupling = 2 * zeros[:, None] * zeros / (zeros[:, None] ** 2 - zeros**2)
            values, vectors = torch.linalg.eigh(-1j * coupling.fill_diagonal_(0))
            eigenvalues.append(values.float())
            eigenvectors.append(vectors.to(torch.complex64))
        return torch.cat(eigenvalues).to(self.device), torch.block_diag(*eigenvectors).to(self.device)

    def _synthesize_spectrum(self, coefficients: Tensor) -> Tensor:
        return from_interleaved(self.matrix @ to_interleaved(coefficients * self.multiplicities / 2))

    def _make_phase_ramp(self, shifts: Tensor) -> Tensor:
        return make_phasor(shifts @ self.wave_vectors)


get_basis = lru_cache(maxsize=4)(FourierBesselBasis)


def _list_bessel_zeros(band_limit: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the order and the value of each zero up to ``band_limit``."""
    pairs = [
        (order, zero)
        for order in range(int(band_limit))
        for zero in _compute_bessel_zeros(order, int((band_limit - order) / np.pi) + 1)
        if zero <= band_limit
    ]
    orders, zeros = np.array(pairs).T
    return orders, zeros


@lru_cache(maxsize=256)
def _compute_bessel_zeros(order: int, count: int) -> np.ndarray:
    return jn_zeros(order, count)


def _list_half_plane_frequencies(max_cycles: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the integer (y, x) frequencies in one half of a disc. Hermitian symmetry determines the other half."""
    limit = int(max_cycles)
    rows, columns = np.mgrid[-limit : limit + 1, : limit + 1].reshape(2, -1)
    is_used = (np.hypot(rows, columns) <= max_cycles) & ((columns > 0) | (rows >= 0))
    return rows[is_used], columns[is_used]


def _build_expansion_matrix(orders: np.ndarray, zeros: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> Tensor:
    """Return the real matrix from interleaved Fourier coefficients to interleaved Fourier–Bessel coefficients."""
    radii, radius_indices = np.unique(np.pi * np.hypot(rows, columns), return_inverse=True)
    bessel_values = jv(np.arange(orders[-1] + 1), radii[:, None])[:, orders.astype(int)]
    radial = bessel_values * zeros / (zeros**2 - radii[:, None] ** 2)
    angular = np.exp(-1j * np.outer(np.arctan2(-rows, columns), orders))
    transform = 2 * np.sqrt(np.pi) * radial[radius_indices] * angular
    transform *= 1j**orders
    transform[(rows == 0) & (columns == 0)] /= 2  # the zero frequency has no conjugate partner
    is_odd = orders % 2
    matrix = np.stack([transform * (1 - is_odd), 1j * transform * is_odd], 1).reshape(2 * len(rows), -1)
    return to_interleaved(torch.tensor(matrix, dtype=torch.complex64))
