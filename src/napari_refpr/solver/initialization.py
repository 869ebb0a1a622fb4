"""Initial estimates for far-field and custom operators."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..numerics.devices import to_tensor
from ..numerics.tensors import compute_intensity, make_phasor
from ..operators.base import ForwardOperator
from ..operators.fourier import GeneralFourierOperator
from ..priors.constraints import BoxConstraint, Constraint, UnitModulusConstraint
from ..priors.phase_drift import PhaseDriftConstraint, TargetPhaseDriftConstraint
from ..schema.instrument import Instrument
from ..schema.optics import Alignment, FarField
from ..schema.solver import Method
from .coarse_search import CoarseSearch, get_level_shapes
from .constant_estimate import ConstantInitializer
from .iteration import IterationParameters, IterationState, Objective, run_iterations
from .problem import Attempt, Initializer
from .restart_policy import RESTART_PERIOD

DECONVOLUTION_STEP_COUNT = 12
DECONVOLUTION_REGULARIZATION = 1e-4
"""Relative to the mean power of the reference's spectrum."""
RANDOM_PHASE_AMPLITUDE = 0.1
CONSTANT_PHASE_COUNT = 6
CONSTANT_PHASE_ITERATIONS = 3
PHASE_SCAN_PERIOD = 4
FIRST_PHASE_RESCAN = 2
"""These restarts scan the phase between the arms again, in case that of the best image is wrong."""


@dataclass(frozen=True)
class FarFieldInitializer(Initializer):
    instrument: Instrument
    operator: ForwardOperator
    constraint: Constraint
    method: Method
    coarse_search: CoarseSearch | None
    """None to start without one."""
    starts_from_sideband: bool
    resolves_twin_ambiguity: bool
    """Under a weak reference, a search converges to the twin image as often as to the target."""
    device: torch.device

    def initialize_state(self, objective: Objective, attempt: Attempt, best_images: Tensor | None) -> IterationState:
        if attempt.restart_index is not None:
            return self._restart_from_index(objective, attempt.restart_index, best_images)
        assert best_images is not None
        if attempt.reoptimizes_low_frequencies:
            assert self.coarse_search
            targets, phasors = self._split_relative_phase(best_images)
            best_images = self.coarse_search.reoptimize_low_frequencies(objective.likelihood, targets, phasors)
        return objective.make_state(best_images)

    @property
    def stage_names(self) -> tuple[str, ...]:
        shapes = get_level_shapes(self.instrument.target_shape) if self.coarse_search else []
        return ("start", *(f"coarse {max(shape)} px" for shape in shapes))

    def iterate_stages(self, objective: Objective, attempt: Attempt) -> Iterator[IterationState]:
        if not self.coarse_search:
            return super().iterate_stages(objective, attempt)
        return map(objective.make_state, self.coarse_search.iterate_estimates(objective.likelihood))

    def prepare_refinement(self, objective: Objective, state: IterationState) -> IterationState:
        if not self.resolves_twin_ambiguity:
            return state
        return objective.make_state(resolve_twin_ambiguity(objective, state.image))

    def _restart_from_index(
        self, objective: Objective, restart_index: int, best_images: Tensor | None
    ) -> IterationState:
        likelihood = objective.likelihood
        if self.coarse_search:
            phasors = None
            if best_images is not None and restart_index % PHASE_SCAN_PERIOD != FIRST_PHASE_RESCAN:
                # Even a local minimum determines this phase more precisely than a scan does.
                _, phasors = self._split_relative_phase(best_images)
            return objective.make_state(self.coarse_search.estimate_images(likelihood, restart_index, phasors))
        if self.method in ("paper", "squared"):
            image = self.constraint.make_initial_image(self._zero_image)
        elif self.method != "default":
            image = self._make_random_image(0)  # without a reference, a constant image would stay symmetric
        elif isinstance(self.constraint, UnitModulusConstraint) and not self.constraint.is_offset_known:
            image = scan_constant_phase(objective, self._zero_image, rank=restart_index // RESTART_PERIOD)
        elif restart_index:
            image = self._make_random_image(restart_index)
        elif self.starts_from_sideband:
            field = deconvolve_sideband(self.instrument, self.operator.to_frames(likelihood.intensity))
            image = self.constraint.project(field.real if isinstance(self.constraint, BoxConstraint) else field, 0)
        else:
            return self._constant_initializer(likelihood)
        return objective.make_state(image.expand(likelihood.plane_count, -1, -1))

    def _split_relative_phase(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the targets and, if the phase between the arms drifts, its phasor for each plane."""
        if not isinstance(self.constraint, PhaseDriftConstraint | TargetPhaseDriftConstraint):
            return images, None
        targets, target_phasors, reference_phasors = self.constraint.decompose_image(images)
        return targets, (reference_phasors / target_phasors).flatten()

    def _make_random_image(self, seed: int) -> Tensor:
        shape = self.instrument.target_shape
        samples = to_tensor(np.random.default_rng(seed).random(shape), self.device)
        if self.instrument.value_map.specimen == "phase" and seed:
            # Near zero, the first update is the linear holographic estimate, which no constant phase biases.
            return RANDOM_PHASE_AMPLITUDE * make_phasor(2 * torch.pi * samples)
        return self.constraint.make_initial_image(samples)

    @property
    def _zero_image(self) -> Tensor:
        return torch.zeros(self.instrument.target_shape, device=self.device)

    @cached_property
    def _constant_initializer(self) -> ConstantInitializer:
        return ConstantInitializer(self.operator, self.constraint, self._zero_image)


def scan_constant_phase(objective: Objective, zero_image: Tensor, rank: int) -> Tensor:
    """Return for each plane the constant phasor whose residual after a few iterations has this ``rank``, from 0.

    If the phase between the arms is unknown, a search from the wrong constant often ends in a local minimum.
    """
    phasors = make_phasor(
        torch.arange(CONSTANT_PHASE_COUNT, device=zero_image.device) * (2 * torch.pi / CONSTANT_PHASE_COUNT)
    )
    zero_images = zero_image.expand(objective.likelihood.plane_count, -1, -1)
    schedule = [IterationParameters(1.5)] * CONSTANT_PHASE_ITERATIONS
    states = (run_iterations(objective, objective.make_state(zero_images + phasor), schedule) for phasor in phasors)
    residual_norms = torch.stack([objective.compute_residual_norm(state.wave) for state in states])
    return zero_images + phasors[residual_norms.argsort(0)[rank % CONSTANT_PHASE_COUNT], None, None]


def resolve_twin_ambiguity(objective: Objective, images: Tensor) -> Tensor:
    """Return each plane or its twin, which is conjugated and rotated by 180°, whichever has the lower χ²."""

    def sum_chi_square(candidates: Tensor) -> Tensor:
        chi_square, _ = objective.likelihood.compute_chi_square(objective.operator.forward(candidates))
        return chi_square.sum((1, 2), keepdim=True)

    twins = images.flip(-2, -1).conj().resolve_conj()
    return torch.where(sum_chi_square(twins) < sum_chi_square(images), twins, images)


def deconvolve_sideband(instrument: Instrument, frames: Tensor) -> Tensor:
    """Fourier-transform holography: isolate the cross term of a separated reference, and deconvolve that reference."""
    assert isinstance(instrument.optics, FarField)
    reference = instrument.reference
    device = frames.device
    alignment = instrument.optics.alignment or Alignment.from_frame_shape(instrument.frame_shape)
    operator = GeneralFourierOperator(
        to_tensor(reference.image, device),
        reference.target_slices,
        instrument.frame_shape,
        alignment,
        real_target=False,
    )
    lag_window = torch.ones((), device=device)
    for axis, frequency in enumerate(operator.get_frequencies()):
        target = reference.target_slices[axis]
        support = np.flatnonzero(reference.image.any(1 - axis))
        if len(support) and (support[0] >= target.stop or support[-1] < target.start):  # disjoint along this axis
            lag = torch.fft.fftfreq(len(frequency), float(frequency[1] - frequency[0]), device=device)
            is_cross_term = (lag > support[0] - target.stop) & (lag < support[-1] - target.start + 1)
            lag_window = lag_window * (is_cross_term if axis else is_cross_term[:, None])
    cross_term = torch.fft.ifft2(torch.fft.fft2(frames) * lag_window)

    image = torch.zeros(len(frames), *reference.target_shape, dtype=torch.complex64, device=device)
    reference_wave = operator.forward(image[:1])
    reference_power = compute_intensity(reference_wave)
    wiener_filter = reference_wave / (reference_power + DECONVOLUTION_REGULARIZATION * reference_power.mean())
    # A pinhole needs one step. The spectrum of a slit or a block has zeros, which the target's support fills in.
    for _ in range(1 if np.count_nonzero(reference.image) == 1 else DECONVOLUTION_STEP_COUNT):
        predicted_cross_term = (operator.forward(image) - reference_wave) * reference_wave.conj()
        image = image + operator.adjoint((cross_term - predicted_cross_term) * wiener_filter)
    return image
