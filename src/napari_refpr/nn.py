"""The forward model and the unrolled solver as differentiable torch modules.

>>> network = nn.UnrolledNetwork(nn.ForwardModel(make_reference((32, 32))))
>>> network.to_reference().schedule.shape
(10, 3)
"""

from dataclasses import replace
from math import log
from typing import Any, Literal

import torch
from torch import Tensor, nn

from .numerics.devices import to_tensor
from .numerics.tensors import MIN_INTENSITY, compute_intensity, make_phasor
from .operators.base import ForwardOperator
from .operators.factory import build_operator
from .operators.linear import compute_frame_shape
from .priors.constraints import build_constraint
from .priors.denoiser import Denoiser, denoise
from .runtime.errors import InputError, require_type
from .schema.instrument import Instrument
from .schema.optics import CustomOptics, FarField
from .schema.reference import Reference, as_reference
from .schema.reference_settings import LearningSettings
from .schema.value_map import ValueMap
from .solver.constant_estimate import ConstantInitializer
from .solver.iteration import IterationParameters, IterationState, Objective, run_iterations
from .solver.likelihood import Likelihood
from .solver.overrides import CheckedDenoiser
from .solver.schedules import CLASSICAL_METHODS, make_search_table

__all__ = ["ForwardModel", "UnrolledNetwork"]

INITIAL_NOISE_SIGMA = 0.01
"""The shot-noise limit at 5,000 photons per pixel."""


class ForwardModel(nn.Module):
    """The noise-free far-field intensity |F(x + u)|² of targets x with a reference u, oversampled twice.

    Parameters
    ----------
    reference : Reference or array, shape (Y, X)
        The reference, or the initial value of a learnable one.
    learnable : bool
        Whether ``pattern`` is a parameter. The reference is then kept within 0–1 or, if complex, the unit disk, and one
        that lies beside the target stays there.
    specimen : {"amplitude", "phase"}
        Whether a target's values are transmittances, or phases in units of ``max_phase``.
    max_phase : float
        The phase delay in radians of a phase specimen's value 1.
    operators : tuple, optional
        (A, B), to measure |A x + B u|², as in ``simulate``.

    Examples
    --------
    >>> model = nn.ForwardModel(make_reference((32, 32)))
    >>> model(torch.rand(4, 32, 32)).shape
    torch.Size([4, 64, 64])
    """

    pattern: Tensor
    support: Tensor

    def __init__(
        self,
        reference: Reference,
        learnable: bool = False,
        *,
        specimen: Literal["amplitude", "phase"] = "amplitude",
        max_phase: float = 1,
        operators: tuple[Any, Any] | None = None,
    ) -> None:
        super().__init__()
        reference = as_reference(reference)
        settings = LearningSettings(specimen=specimen, max_phase=max_phase)
        height, width = reference.image.shape
        self.instrument = Instrument(
            reference,
            compute_frame_shape(reference, operators) if operators else (2 * height, 2 * width),
            optics=CustomOptics(operators) if operators else FarField(),
            value_map=ValueMap(specimen=settings.specimen, max_phase=settings.max_phase),
        )
        self.learnable = learnable
        pattern = to_tensor(reference.image).clone()
        support = torch.ones(pattern.shape, dtype=torch.bool)
        support[reference.target_slices] = not reference.is_beside
        self.register_buffer("support", support, persistent=False)
        if learnable:
            self.pattern = nn.Parameter(pattern)
        else:
            self.register_buffer("pattern", pattern)

    def compute_reference(self) -> Tensor:
        """Return the reference that ``pattern`` stands for. Override this for other fabrication constraints."""
        if not self.learnable:
            return self.pattern
        pattern = self.pattern.detach()
        feasible = pattern / pattern.abs().clamp(min=1) if pattern.is_complex() else pattern.clamp(0, 1)
        # With this straight-through gradient, a pixel that has left the range can return to it.
        return (feasible + (self.pattern - pattern)) * self.support

    def build_operator(self) -> ForwardOperator:
        return build_operator(self.instrument, self.compute_reference())

    def to_fields(self, targets: Tensor) -> Tensor:
        """Map real ``targets`` (..., Y, X) to the specimen's transmission (planes, Y, X)."""
        _require_images(targets, self.instrument.target_shape, "targets")
        value_map = self.instrument.value_map
        values = targets.reshape(-1, *targets.shape[-2:]).to(self.pattern.real.dtype)
        return make_phasor(value_map.max_phase * values) if value_map.specimen == "phase" else values

    def forward(self, targets: Tensor) -> Tensor:
        """Map real ``targets`` (..., Y, X) to intensities for one photon per pixel, laid out like ``counts``."""
        operator = self.build_operator()
        intensities = operator.to_frames(compute_intensity(operator.forward(self.to_fields(targets))))
        return intensities.reshape(*targets.shape[:-2], *self.instrument.frame_shape)


class UnrolledNetwork(nn.Module):
    """A fixed number of solver iterations, each with a learnable step, momentum and reflection.

    Without a denoiser, this computes what ``reconstruct(measurement, layers=layers)`` does on noise-free frames.

    Parameters
    ----------
    model : ForwardModel
        A submodule, so a learnable reference is among the network's parameters.
    layers : int
        The number of iterations. ``schedule`` has shape (layers, 3), and starts from the reference's if that fits.
    denoiser : callable, optional
        ``denoiser(images, sigma)`` as in ``reconstruct``, applied in every iteration with a learnable ``sigma``. A
        torch module becomes a submodule.
    method : {"default", "paper"}
        "paper" is the gradient descent of Hyder et al., which starts from zero and has a fixed schedule.

    Examples
    --------
    >>> model = nn.ForwardModel(make_reference((32, 32)), learnable=True)
    >>> network = nn.UnrolledNetwork(model, layers=5)
    >>> targets = torch.rand(4, 32, 32)
    >>> (network(model(targets)) - targets).square().mean().backward()
    >>> model.pattern.grad.shape, network.schedule.grad.shape
    (torch.Size([32, 32]), torch.Size([5, 3]))
    """

    def __init__(
        self,
        model: ForwardModel,
        layers: int = 10,
        denoiser: Denoiser | None = None,
        *,
        method: Literal["default", "paper"] = "default",
    ) -> None:
        super().__init__()
        require_type(model, ForwardModel, "a ForwardModel", name="model")
        layers = LearningSettings(layers=layers).layers or 1
        if method not in ("default", "paper"):
            raise InputError(f"`method` must be 'default' or 'paper'; got {method!r}.")
        self.model = model
        self.method = method
        self.denoiser = denoiser
        table = model.instrument.reference.schedule
        if method == "paper":
            schedule = torch.tensor([CLASSICAL_METHODS["paper"][:3]] * layers, dtype=torch.float32)
        else:
            schedule = to_tensor(make_search_table(layers) if table is None or len(table) != layers else table).clone()
        device = model.pattern.device
        self.schedule = nn.Parameter(schedule.to(device), requires_grad=method == "default")
        if denoiser is not None:
            self.log_noise_sigmas = nn.Parameter(torch.full((layers,), log(INITIAL_NOISE_SIGMA), device=device))

    def forward(self, intensities: Tensor, return_all: bool = False) -> Tensor:
        """Map ``intensities`` (..., 2Y, 2X) for one photon per pixel, such as counts / photons, to (..., Y, X).

        With ``return_all``, the initial estimate and all iterates lie along a new first axis.
        """
        instrument = self.model.instrument
        _require_images(intensities, instrument.frame_shape, "intensities")
        operator = self.model.build_operator()
        frames = intensities.reshape(-1, *instrument.frame_shape).to(self.schedule.dtype)
        iterates = self.compute_iterates(operator, operator.from_frames(frames), return_all=return_all)
        constraint = build_constraint(instrument.value_map)
        images = torch.stack([constraint.to_normalized_image(iterate) for iterate in iterates])
        images = images.reshape(len(iterates), *intensities.shape[:-2], *instrument.target_shape)
        return images if return_all else images[0]

    def compute_iterates(
        self, operator: ForwardOperator, intensities: Tensor, *, return_all: bool = False
    ) -> list[Tensor]:
        """Return the last transmission (planes, Y, X), or all, from ``intensities`` laid out like ``operator``'s waves.

        Unlike ``forward``, this needs no conversion from frames, and does not unwrap phases.
        """
        instrument = self.model.instrument
        denoiser = denoise if self.denoiser is None else CheckedDenoiser(self.denoiser)
        constraint = build_constraint(instrument.value_map, denoiser=denoiser)
        likelihood = Likelihood(intensities.clamp(min=MIN_INTENSITY).sqrt(), intensities)
        objective = Objective(operator, likelihood, constraint)

        zero_image = intensities.new_zeros(instrument.target_shape)
        if self.method == "paper":
            state = objective.make_state(constraint.make_initial_image(zero_image.expand(len(intensities), -1, -1)))
        else:
            state = ConstantInitializer(operator, constraint, zero_image)(likelihood)
        iterates = [state.image]

        def record_iterate(state: IterationState) -> None:
            iterates[len(iterates) if return_all else 0 :] = [state.image]

        run_iterations(objective, state, self._make_schedule(), on_iteration=record_iterate, differentiable=True)
        return iterates

    def to_reference(self) -> Reference:
        """Return a copy of the current reference and schedule, for ``reconstruct`` and ``save``."""
        instrument = self.model.instrument
        return replace(
            instrument.reference,
            image=self.model.compute_reference().detach().cpu().numpy(),
            schedule=self.schedule.detach().cpu().numpy() if self.method == "default" else None,
            provenance={},
            training_value_map=instrument.value_map,
        )

    def _make_schedule(self) -> list[IterationParameters]:
        rows = self.schedule if self.schedule.requires_grad else self.schedule.tolist()
        schedule = [IterationParameters(*row) for row in rows]
        if self.denoiser is None:
            return schedule
        noise_sigmas = self.log_noise_sigmas.exp()
        return [
            parameters._replace(noise_sigma=sigma) for parameters, sigma in zip(schedule, noise_sigmas, strict=True)
        ]


def _require_images(images: Tensor, shape: tuple[int, int], name: str) -> None:
    require_type(images, Tensor, "a torch tensor", name=name)
    if images.shape[-2:] != shape or images.is_complex():
        raise InputError(
            f"`{name}` must be real with shape (..., {shape[0]}, {shape[1]}); got {images.dtype} {tuple(images.shape)}."
        )
