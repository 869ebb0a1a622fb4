"""The binned power spectrum of a hologram: its noise level and its sidebands."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import fft, ndimage
from torch.nn.functional import adaptive_avg_pool2d

from ..numerics.devices import to_tensor

MAX_BIN_COUNT = 128
"""Along each axis."""
MIN_BIN_WIDTH = 5
"""In samples of the periodogram. Narrower bins are smoothed, so that each averages enough samples."""
NOISE_QUANTILE = 0.15
"""The noise power is this quantile of the bins."""
MIN_CARRIER_FREQUENCY = 0.04
"""In cycles/px."""
MIN_PEAK_TO_RING_RATIO = 6
"""A bin of a sideband has this many times the median power at its radius."""
MIN_PEAK_TO_VALLEY_RATIO = 2.5
"""A sideband has this many times the minimum power between it and zero frequency."""
MAX_SIDEBAND_COUNT = 4
WING_RADII = 0.15, 0.4
"""The annulus that holds the specimen's detail, as fractions of the carrier frequency."""


@dataclass(frozen=True)
class Sideband:
    """A connected region of the spectrum with far more power than other directions have at its radius."""

    carrier: tuple[float, float]
    """The centroid as (y, x), in cycles/px."""
    peak_ratio: float
    """The peak power divided by the median at its radius."""
    visibility: float
    """The RMS amplitude of its fringes divided by the frame's mean."""
    wing_ratio: float
    """The power of the detail around the carrier divided by that around zero frequency."""
    area: float
    """The fraction of the spectrum over which its power is spread."""
    bins: np.ndarray


class PowerSpectrum:
    """The binned periodogram of one frame, centred, and scaled so that white noise gives its variance."""

    def __init__(self, frame: np.ndarray) -> None:
        y_window, x_window = (_make_tukey_window(side) for side in frame.shape)
        values = to_tensor(frame)
        self.mean = float(y_window @ values @ x_window / y_window.sum() / x_window.sum())
        tapered = (values - self.mean).mul_(y_window[:, None]).mul_(x_window)
        components = torch.view_as_real(torch.fft.rfft2(tapered, norm="ortho")).square_()
        half = components[..., 0] + components[..., 1]
        mirrored = half[:, 1 : frame.shape[1] // 2 + 1].flip(0, 1).roll(1, 0)
        periodogram = torch.fft.fftshift(torch.cat([mirrored, half[:, : (frame.shape[1] + 1) // 2]], 1), 0)
        bin_counts = [min(MAX_BIN_COUNT, side // 2) for side in frame.shape]
        power = adaptive_avg_pool2d(periodogram[None], (bin_counts[0], bin_counts[1]))[0].double().numpy()
        widths = [3 if side < MIN_BIN_WIDTH * MAX_BIN_COUNT else 1 for side in frame.shape]
        power = ndimage.uniform_filter(power, widths, mode="wrap")
        self.peak_area = 3 * widths[0] * widths[1] / power.size
        """The largest ``Sideband.area`` of a single frequency."""
        self.power = power.clip(1e-12 * power.max() + 1e-30)
        self.noise_sigma = float(np.quantile(self.power, NOISE_QUANTILE)) ** 0.5
        """The RMS of the white noise in the frame."""
        y, self.x_frequency = (
            adaptive_avg_pool2d(to_tensor(fft.fftshift(fft.fftfreq(side)))[None, None], (1, count)).numpy().ravel()
            for side, count in zip(frame.shape, bin_counts, strict=True)
        )
        self.y_frequency = y[:, None]

    @property
    def information(self) -> float:
        """The mean logarithm of the power above the noise, which a specimen raises and the exposure hardly changes."""
        return float(np.mean(np.log(self.power / self.noise_sigma**2)))

    def compute_distance(self, frequency: tuple[float, float] = (0, 0)) -> np.ndarray:
        """Return each bin's distance from the (y, x) ``frequency`` in cycles/px, across the Nyquist frequency too."""
        return np.hypot(
            wrap_frequency(self.y_frequency - frequency[0]), wrap_frequency(self.x_frequency - frequency[1])
        )

    def detect_sidebands(self) -> list[Sideband]:
        """Return one sideband of each conjugate pair, the strongest first."""
        power = self.power
        radius = self.compute_distance()
        baseline = self.compute_ring_baseline(power)
        excess = (power - MIN_PEAK_TO_RING_RATIO * baseline).clip(0) * (radius > MIN_CARRIER_FREQUENCY)
        weighted = excess * radius**2  # the power of images falls as the square of the frequency
        sidebands: list[Sideband] = []
        labels = ndimage.label(excess)[0]
        is_peak = (excess > 0) & (power == ndimage.maximum_filter(power, 3, mode="wrap"))
        peaks = np.argwhere(is_peak)
        component_weights = np.bincount(labels.ravel(), weighted.ravel())[labels]
        is_claimed = np.zeros(power.shape, bool)
        for row, column in peaks[np.lexsort((-weighted[is_peak], -component_weights[is_peak]))]:
            radial_line = np.rint(np.linspace(np.array(power.shape) // 2, (row, column), MAX_BIN_COUNT)).astype(int)
            valley = power[tuple(radial_line.T)].min()
            if is_claimed[row, column] or power[row, column] < MIN_PEAK_TO_VALLEY_RATIO * valley:
                continue
            peak = float(self.y_frequency[row, 0]), float(self.x_frequency[column])
            bins = (labels == labels[row, column]) & self.select_sideband_cell(peak)
            bins[row, column] = True
            sideband = self._measure_sideband(peak, bins, baseline)
            sidebands.append(sideband)
            is_claimed |= bins | bins[::-1, ::-1]
            is_claimed |= self.compute_distance((-peak[0], -peak[1])) < WING_RADII[1] * radius[row, column]
            if len(sidebands) == MAX_SIDEBAND_COUNT:
                break
        return sidebands

    def compute_ring_baseline(self, power: np.ndarray) -> np.ndarray:
        """Return the median of ``power`` at each bin's radius. The corners, which a sideband can fill, share a ring."""
        ring_labels = np.rint(self.compute_distance().clip(0, 0.5) * min(power.shape) / 2).astype(int)
        return np.array(ndimage.median(power, ring_labels, np.arange(ring_labels.max() + 1)))[ring_labels]

    def select_sideband_cell(self, carrier: tuple[float, float]) -> np.ndarray:
        """Return the bins that are nearer to ``carrier`` than to zero frequency and to the conjugate sideband."""
        other_distance = np.minimum(self.compute_distance(), self.compute_distance((-carrier[0], -carrier[1])))
        return self.compute_distance(carrier) <= other_distance

    def estimate_sideband_noise(self, carrier: tuple[float, float], radius: float) -> float:
        """Return the RMS in a ring just beyond ``radius`` of ``carrier``; a measured frame's noise is not white."""
        distance = self.compute_distance(carrier)
        is_in_ring = (distance > radius) & (distance < 1.5 * radius + 2 / min(self.power.shape))
        return max(float(np.quantile(self.power[is_in_ring], NOISE_QUANTILE)) ** 0.5, self.noise_sigma)

    def _measure_sideband(self, peak: tuple[float, float], bins: np.ndarray, baseline: np.ndarray) -> Sideband:
        excess = np.where(bins, self.power - baseline, 0)
        y, x = (
            float(wrap_frequency(center + np.sum(excess * wrap_frequency(axis - center)) / excess.sum()))
            for center, axis in zip(peak, (self.y_frequency, self.x_frequency), strict=True)
        )

        def measure_wings(center: tuple[float, float]) -> float:
            distance = self.compute_distance(center) / np.hypot(y, x)
            ring = self.power[(distance > WING_RADII[0]) & (distance < WING_RADII[1])]
            return float(np.median(ring)) if ring.size else 1

        return Sideband(
            carrier=(y, x),
            peak_ratio=float((self.power / baseline)[bins].max()),
            visibility=float(2 * excess.mean() ** 0.5 / max(abs(self.mean), 1e-30)),
            wing_ratio=measure_wings((y, x)) / measure_wings((0, 0)),
            area=float(excess.mean() ** 2 / np.mean(excess**2)),
            bins=bins,
        )


def wrap_frequency(frequency: np.ndarray) -> np.ndarray:
    """Return the alias between −0.5 and 0.5 cycles/px."""
    return (frequency + 0.5) % 1 - 0.5


def _make_tukey_window(length: int) -> torch.Tensor:
    """Return a window with unit RMS, whose central half is flat."""
    edge_distance = 0.5 - (torch.arange(length) + 0.5 - length / 2).abs() / length
    window = torch.sin(torch.pi / 2 * (4 * edge_distance).clamp(max=1)).square()
    return window / window.square().mean().sqrt()
