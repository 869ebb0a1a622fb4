"""Off-axis holograms: a band-limited field that interferes with a tilted reference wave.

The sideband is demodulated once, and the iterations run on the coarse grid that samples it.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, fft

from ...numerics.devices import choose_device, to_tensor
from ...numerics.tensors import compute_intensity, from_interleaved, to_interleaved
from ...operators.demodulation import Demodulator, classify_pixels, fit_background_phase, make_surface_phasor
from ...operators.propagation import compute_margin
from ...operators.sideband import BandLimitedGrid, SidebandOperator
from ...priors.denoiser import Denoiser
from ...priors.hologram_constraints import SampledFieldConstraint
from ...schema.images import Array
from ...schema.instrument import Instrument
from ...schema.solver import SolverSettings
from ..iteration import IterationParameters, IterationState, Objective
from ..likelihood import Likelihood, Loss
from ..problem import Attempt, Initializer, InverseProblem
from .hologram_components import (
    MAX_UNEXPLAINED_FRACTION,
    MIN_RELATIVE_EXPOSURE,
    NOISE_VARIANCE_MARGIN,
    HologramConvergenceTest,
    SidebandPolicy,
    detect_signal,
    get_default_iteration_count,
    get_hologram_optics,
)

SEPARATED_SIDEBAND_ITERATIONS = 1
"""The Fourier filter is then the least-squares solution, and only denoising remains."""
OVERLAPPING_SIDEBAND_ITERATIONS = 12
FULL_STEP = 2
"""The step that fits the data, as for the other likelihoods."""
LINE_SEARCH_FRACTIONS = 0, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1
SURFACE_DEGREES = {"offset": 0, "plane": 1, "quadratic": 2}


@dataclass(frozen=True, kw_only=True)
class SidebandLikelihood(Likelihood):
    """Least squares on the demodulated fringes, whose two quadratures are interleaved in ``intensity``."""

    demodulator: Demodulator | None
    """Predicts the crosstalk from the zero order. None if the sideband is separated from it."""
    correction: Tensor
    """The phasor that removed each frame's background."""
    fringe_power: Tensor
    """(planes,): relative to that of the empty frame."""

    PIXEL_FIELDS = (*Likelihood.PIXEL_FIELDS, "correction", "fringe_power")

    def predict_intensity(self, wave: Tensor) -> Tensor:
        if self.demodulator:
            wave = torch.addcmul(wave, self.demodulator.compute_crosstalk(wave), self.correction)
        return to_interleaved(wave)

    def compute_intensity_residual(self, wave: Tensor) -> Tensor:
        return self.intensity - self.predict_intensity(wave)

    def compute_amplitude_residual(self, wave: Tensor) -> Tensor:
        return self.compute_intensity_residual(wave)

    def compute_wave_update(self, wave: Tensor, loss: Loss, *, overwrite: bool = False) -> Tensor:
        """Return the residual, shortened by a line search so that a full step cannot raise it."""
        residual = self.compute_intensity_residual(wave)
        update = from_interleaved(residual)
        if not self.demodulator:
            return update / FULL_STEP
        # The residual at wave + t · update is a quadratic polynomial in t, which three values determine.
        forward, backward = (self.compute_intensity_residual(wave + sign * update) for sign in (1, -1))
        terms = torch.stack([residual, (forward - backward) / 2, (forward + backward) / 2 - residual], 1).flatten(2)
        fractions = residual.new_tensor(LINE_SEARCH_FRACTIONS)
        powers = torch.vander(fractions, 3, increasing=True)
        costs = torch.einsum("ti,pij,tj->pt", powers, terms @ terms.mT, powers)
        return update * (fractions[costs.argmin(1), None, None] / FULL_STEP)


@dataclass(frozen=True)
class SidebandLikelihoodFactory:
    """Demodulates frames, and removes the background phase of each."""

    instrument: Instrument
    demodulator: Demodulator
    operator: SidebandOperator
    noise_sigma: float
    is_overlapping: bool

    def __call__(self, frames: Array) -> SidebandLikelihood:
        grid = self.demodulator.grid
        device = grid.frequency.device
        counts = np.asarray(frames)[:, 0]
        pixel_classes = classify_pixels(counts, self.instrument.mask, self.instrument.detector.saturation_level)
        if pixel_classes is None:
            is_measured = None
            samples = self.demodulator.demodulate_frames(to_tensor(counts, device))
        else:
            is_valid, is_saturated = (torch.from_numpy(values).to(device) for values in pixel_classes)
            is_measured = is_valid.float().mean((1, 2), keepdim=True)
            filled = torch.where(is_valid | is_saturated, to_tensor(counts, device), self.demodulator.dc_term)
            samples = self.demodulator.demodulate_frames(filled, is_valid, is_saturated)
        correction = torch.stack([self._compute_correction(field) for field in self.operator.adjoint(samples)])
        # The margin is completed to a transparent specimen.
        quadratures = to_interleaved(samples * correction + (1 - grid.window))
        return SidebandLikelihood(
            quadratures,
            quadratures,
            read_variance=self.noise_sigma**2,
            is_measured=is_measured,
            demodulator=self.demodulator if self.is_overlapping else None,
            correction=correction,
            fringe_power=compute_intensity(samples[:, *grid.interior]).mean((1, 2)),
        )

    def _compute_correction(self, field: Tensor) -> Tensor:
        degree = SURFACE_DEGREES.get(get_hologram_optics(self.instrument).background_fit or "offset")
        if degree is None:
            return torch.ones_like(field)
        grid = self.demodulator.grid
        return make_surface_phasor(-fit_background_phase(field, grid, degree, self.instrument.background_mask), grid)


@dataclass(frozen=True)
class FourierFilterInitializer(Initializer):
    """The direct reconstruction: a low-pass filter that excludes the zero order, and back-propagation."""

    low_pass: Tensor | None
    """None if the demodulation has already excluded it."""

    def initialize_state(self, objective: Objective, attempt: Attempt, best_images: Tensor | None) -> IterationState:
        image = objective.operator.adjoint(from_interleaved(objective.likelihood.intensity))
        return objective.make_state(image if self.low_pass is None else fft.ifft2(fft.fft2(image).mul_(self.low_pass)))


@dataclass(frozen=True, kw_only=True)
class SidebandConvergenceTest(HologramConvergenceTest):
    grid: BandLimitedGrid
    noise_sigma: float

    def evaluate_planes(self, objective: Objective, state: IterationState) -> tuple[Tensor, Tensor]:
        likelihood = objective.likelihood
        assert isinstance(likelihood, SidebandLikelihood)
        noise_power = 2 * self.noise_sigma**2
        field = from_interleaved(likelihood.intensity)[:, *self.grid.interior]
        scattered = field - field.mean((1, 2), keepdim=True)
        has_signal = detect_signal(scattered, noise_power) & (likelihood.fringe_power > MIN_RELATIVE_EXPOSURE**2)
        residual_power = 2 * likelihood.compute_intensity_residual(state.wave).square().mean((1, 2))
        scattered_power = compute_intensity(scattered).mean((1, 2))
        return (
            has_signal,
            residual_power < NOISE_VARIANCE_MARGIN * noise_power + MAX_UNEXPLAINED_FRACTION * scattered_power,
        )


def build_off_axis_problem(instrument: Instrument, settings: SolverSettings, denoiser: Denoiser) -> InverseProblem:
    optics = get_hologram_optics(instrument)
    assert optics.pupil and optics.carrier
    device = choose_device(settings.device)
    margin_px = compute_margin(max(instrument.frame_shape), optics)
    grid = BandLimitedGrid(instrument.frame_shape, optics.pupil, margin_px, device)
    demodulator, frame_variance = _build_demodulator(instrument, grid)
    noise_sigma = (frame_variance / (2 * grid.area_ratio)) ** 0.5  # of each quadrature, if it were not filtered
    operator = SidebandOperator(grid, optics, noise_sigma * float(2 * grid.low_pass.square().sum()) ** 0.5)
    separated_radius = float(np.hypot(*optics.carrier)) / 2
    is_overlapping = optics.pupil > separated_radius
    iteration_count = OVERLAPPING_SIDEBAND_ITERATIONS if is_overlapping else SEPARATED_SIDEBAND_ITERATIONS
    return InverseProblem(
        operator=operator,
        make_likelihood=SidebandLikelihoodFactory(instrument, demodulator, operator, noise_sigma, is_overlapping),
        constraint=SampledFieldConstraint(grid, denoiser=denoiser),
        initializer=FourierFilterInitializer(grid.make_low_pass(separated_radius) if is_overlapping else None),
        convergence_test=SidebandConvergenceTest(
            optics=optics, is_direct=settings.method == "direct", grid=grid, noise_sigma=noise_sigma
        ),
        restart_policy=SidebandPolicy(
            get_default_iteration_count(settings, iteration_count),
            noise_sigma,
            settings.prior,
            IterationParameters(FULL_STEP, loss="squared"),
        ),
        device=device,
        noise_sigma=noise_sigma,
    )


def _build_demodulator(instrument: Instrument, grid: BandLimitedGrid) -> tuple[Demodulator, float]:
    """Also return the noise variance of a demodulated pixel."""
    device = grid.frequency.device
    reference_wave = to_tensor(instrument.reference.image, device)
    reference_intensity = compute_intensity(reference_wave)
    illumination, stray_light = (
        to_tensor(np.asarray(default if values is None else values), device)
        for values, default in ((instrument.illumination, 1), (instrument.stray_light, 0))
    )
    object_intensity = illumination * (instrument.electrons * instrument.detector.gain)
    empty_intensity = reference_intensity + stray_light + 1
    demodulator = Demodulator(
        grid,
        dc_term=empty_intensity * object_intensity + instrument.detector.offset,
        sideband=reference_wave.conj() * object_intensity,
        object_intensity=object_intensity,
        inverse_sideband=reference_wave * (reference_intensity * object_intensity).reciprocal_(),
    )
    variance = float(empty_intensity.mean() / (reference_intensity * illumination).mean()) / instrument.electrons
    return demodulator, variance if instrument.photons else 0
