"""One coarse-to-fine search for the focus, and the cost that it minimizes.

Unless a name says otherwise, a distance is a Fresnel number N = wavelength · distance / pitch², in px². Detail of
frequency f spreads over f · N pixels.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
import torch
from scipy import signal
from torch import Tensor, fft
from torch.nn.functional import avg_pool2d

from ..numerics.tensors import compute_intensity, make_phasor
from ..operators.propagation import compute_phase_per_mm
from ..operators.sideband import BandLimitedGrid
from ..schema.optics import Hologram

MAX_DISTANCE_IN_SIDES = 16
"""At this Fresnel number per pixel of the frame's side, even 1/32 cycles/px spread over half of the frame."""
MAX_DESCENT_STEP_COUNT = 14
MIN_PROMINENCE = 0.03
"""In nats per sample. Minima of the cost of stationary speckle are shallower."""
MIN_PROMINENCE_RATIO = 1.5
"""A distinct minimum is this many times as prominent as any other."""
MIN_IMPROVEMENT_FRACTION = 0.1
"""Position 0 is in focus unless the minimum is lower by MIN_PROMINENCE, or by this fraction of its prominence."""
POWER_FLOOR_FRACTION = 0.01
"""Of the mean. It is added before a logarithm, so that the cost does not depend on how low the noise is."""
COARSE_SCALE_FREQUENCY = 0.04
"""In cycles/px: σ of the Gaussian filter that suppresses the speckle of the illumination."""
EXCESS_AMPLITUDE_WEIGHT = 0.1


class FocusMetric(Protocol):
    def __call__(self, position: float, /) -> float:
        """Return a cost that is lowest in focus."""


@dataclass
class FocusSearch:
    """A search over positions ``unit`` · sinh(u), which are evenly spaced near zero and geometric far from it."""

    metric: FocusMetric
    unit: float
    costs: dict[float, float] = field(default_factory=dict)
    """By u."""

    def scan(self, start: float, stop: float, step: float) -> list[tuple[float, float]]:
        """Return the position and prominence of each local minimum in that range, the most prominent first."""
        first, last = np.rint(np.arcsinh(np.array([start, stop]) / self.unit) / step)
        grid = (np.arange(first, last + 1) * step).tolist()
        peaks, properties = signal.find_peaks([-self._evaluate(u) for u in grid], prominence=0)
        order = np.argsort(-properties["prominences"])
        return [(self._to_position(grid[peaks[index]]), float(properties["prominences"][index])) for index in order]

    def refine(self, position: float, step: float, level_count: int) -> float:
        """Descend from ``position`` at each of ``level_count`` halvings of ``step``, and interpolate a parabola."""
        u = float(np.arcsinh(position / self.unit))
        for level_step in (step / 2**level for level in range(level_count)):
            for _ in range(MAX_DESCENT_STEP_COUNT):
                previous, current, following = (self._evaluate(u + sign * level_step) for sign in (-1, 0, 1))
                if current <= min(previous, following):
                    break
                u += level_step if following < previous else -level_step
            else:
                return position
        return self._to_position(
            u + level_step * (previous - following) / (2 * (previous - 2 * current + following) + 1e-20)
        )

    def find_focus(self, limit: float, step: float, level_count: int, min_position: float = 0) -> tuple[float, bool]:
        """Return the focus between ±``limit``, and whether it is distinct.

        It is 0 unless another is clearly better or, if ``min_position`` is given, at least that far from 0.
        """
        minima = self.scan(-limit, limit, step)
        if not minima:
            return 0, False
        position, prominence = minima[0]
        position = self.refine(position, step / 2, level_count)
        is_improved = self._evaluate(0) - self.get_cost(position) > min(
            MIN_PROMINENCE, MIN_IMPROVEMENT_FRACTION * prominence
        )
        return position if (abs(position) > min_position if min_position else is_improved) else 0, is_distinct(minima)

    def evaluate_position(self, position: float) -> float:
        return self._evaluate(float(np.arcsinh(position / self.unit)))

    def get_cost(self, position: float) -> float:
        """Return the cost at the evaluated position that is nearest to ``position``."""
        return self.costs[min(self.costs, key=lambda u: abs(self._to_position(u) - position))]

    def get_curve(self, to_distance: Callable[[float], float]) -> tuple[tuple[float, float], ...]:
        """Return the finite (distance, cost) pairs, sorted and rounded for storage."""
        pairs = ((to_distance(self._to_position(u)), cost) for u, cost in self.costs.items())
        return tuple(sorted((float(f"{x:.5g}"), float(f"{cost:.5g}")) for x, cost in pairs if np.isfinite(x + cost)))

    def _to_position(self, u: float) -> float:
        return self.unit * float(np.sinh(u))

    def _evaluate(self, u: float) -> float:
        key = round(u, 6)
        if key not in self.costs:
            self.costs[key] = self.metric(self._to_position(key))
        return self.costs[key]


def is_distinct(minima: list[tuple[float, float]]) -> bool:
    """Return whether the first of the minima from ``FocusSearch.scan`` is evidence for a focus."""
    first, second, *_ = [*(prominence for _, prominence in minima), 0, 0]
    return first > max(MIN_PROMINENCE, MIN_PROMINENCE_RATIO * second)


def compute_flatness(power: Tensor, floor_fraction: float = POWER_FLOOR_FRACTION) -> float:
    """Return log(geometric mean / mean) of local ``power``, which defocus raises by spreading it.

    This is the negative log-likelihood of Gaussian values whose variance varies from place to place.
    """
    return float((power / power.mean() + floor_fraction).log().mean())


@dataclass(frozen=True)
class FieldFocusMetric:
    """The flatness of the gradient of a back-propagated field, plus its amplitude above that of the illumination.

    The first term finds edges. The second tells a transparent object from the spot to which it focuses the light.
    """

    spectrum: Tensor
    phase_per_distance: Tensor
    region: tuple[slice, slice]
    coarse_filter: Tensor | None = None

    def __call__(self, position: float, /) -> float:
        spectrum = self.spectrum * make_phasor(self.phase_per_distance * -position)
        field = fft.ifft2(spectrum)[self.region]
        gradient_power = _compute_gradient_power(field)
        flatness = compute_flatness(gradient_power)
        if self.coarse_filter is not None:
            coarse_field = fft.ifft2(spectrum.mul_(self.coarse_filter))[self.region]
            flatness = (flatness + 2 * compute_flatness(_compute_gradient_power(coarse_field))) / 3
        amplitude = compute_intensity(field).sqrt_()
        excess = amplitude.sub_(amplitude[::4, ::4].median().clamp(min=1)).clamp_(min=0).square_().mean()
        return flatness + EXCESS_AMPLITUDE_WEIGHT * float((excess / gradient_power.mean() + 1e-6).log())


def make_field_metric(
    samples: Tensor, grid: BandLimitedGrid, optics: Hologram, region: tuple[int, int, int, int] | None
) -> FieldFocusMetric:
    """Return the metric of the field ``samples`` at the camera, as a function of the distance in mm."""
    slices = grid.interior
    if region:
        rows, columns = (
            slice(int((start + grid.taper_px) / step), int((stop + grid.taper_px) / step) + 3)
            for start, stop, step in zip(region[::2], region[1::2], grid.step_px, strict=True)
        )
        slices = rows, columns
    coarse_filter = torch.exp(-0.5 * (grid.frequency / min(COARSE_SCALE_FREQUENCY, grid.bandwidth / 2)).square())
    phase_per_mm = compute_phase_per_mm(grid.shape, optics, grid.step_px)
    return FieldFocusMetric(fft.fft2(samples), phase_per_mm, slices, coarse_filter)


def is_in_focus(metric: FocusMetric, distance_mm: float) -> bool:
    """Return whether ``distance_mm`` is better than its opposite, than zero and than its double."""
    return metric(distance_mm) < min(metric(factor * distance_mm) for factor in (-1, 0, 2)) - MIN_PROMINENCE / 3


def focus_field(metric: FieldFocusMetric, grid: BandLimitedGrid, optics: Hologram) -> Hologram:
    """Return ``optics`` with the distance, of either sign, that minimizes ``metric``."""
    mm_per_fresnel_number = to_distance_mm(1, optics)
    search = FocusSearch(metric, unit=mm_per_fresnel_number / (2 * grid.bandwidth**2))  # the depth of focus
    limit_mm = MAX_DISTANCE_IN_SIDES * max(grid.frame_shape) * mm_per_fresnel_number
    distance_mm, is_found = search.find_focus(limit_mm, step=0.2, level_count=3)
    if distance_mm:  # the coarse scale is biased for structures as fine as its filter
        fine_search = FocusSearch(replace(metric, coarse_filter=None), search.unit)
        refined_mm = fine_search.refine(distance_mm, step=0.1, level_count=3)
        if fine_search.get_cost(distance_mm) - fine_search.get_cost(refined_mm) > MIN_PROMINENCE:
            distance_mm = refined_mm
    return optics.replace(distance_mm=distance_mm, is_focus_uncertain=not is_found, focus_curve=search.get_curve(float))


def to_distance_mm(fresnel_number: float, optics: Hologram) -> float:
    wavelength_nm, pitch_um = optics.wavelength_and_pitch
    distance_mm = fresnel_number * pitch_um**2 / wavelength_nm
    # A point source also magnifies the distance.
    return distance_mm * optics.source_mm / (optics.source_mm + distance_mm) if optics.source_mm else distance_mm


def _compute_gradient_power(field: Tensor) -> Tensor:
    corner = field[1:, 1:]
    power = compute_intensity(corner - field[:-1, 1:]).add_(compute_intensity(corner - field[1:, :-1]))
    return avg_pool2d(power[None], 2)[0]
