"""Estimation of dust and fabrication defects of the mask from the blank.

This is a phase retrieval problem whose reference is the parametric model and whose complex target is the defects.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..numerics.devices import to_tensor
from ..numerics.tensors import compute_box_mean
from ..operators.factory import build_operator
from ..priors.constraints import Constraint
from ..priors.denoiser import NoiseLevel
from ..schema.instrument import Instrument
from ..schema.optics import FarField
from ..schema.reference import Reference
from ..simulation.bench import apply_losses
from ..solver.iteration import IterationParameters, IterationState, Objective, run_iterations
from ..solver.likelihood import Likelihood
from ..solver.problem import compute_noise_sigma
from .bench_model import BenchModel
from .observation import Observation

ITERATION_COUNT = 40
ITERATION_PARAMETERS = IterationParameters(1.6, 0.7, loss="poisson", gradient_noise_weight=1.5)
PIXEL_THRESHOLD_SIGMAS = 2.5
NEIGHBORHOOD_THRESHOLD_SIGMAS = 1.2
NEIGHBORHOOD_SIZE_PX = 5


@dataclass(frozen=True)
class SparsityPrior(Constraint):
    """Shrinkage to zero, except where a pixel's magnitude or its neighbourhood's RMS exceeds its threshold."""

    def project(self, image: Tensor, noise_sigma: NoiseLevel) -> Tensor:
        power = image.abs().square() + 1e-30
        neighborhood_power = compute_box_mean(power, NEIGHBORHOOD_SIZE_PX)
        noise_fraction = torch.minimum(
            (PIXEL_THRESHOLD_SIGMAS * noise_sigma) ** 2 / power,
            (NEIGHBORHOOD_THRESHOLD_SIGMAS * noise_sigma) ** 2 / neighborhood_power,
        )
        return image * (1 - noise_fraction**2).clamp(min=0)


def estimate_mask_defects(
    model: BenchModel, blank: Observation, photons: float, device: torch.device, on_step: Callable[[], None]
) -> BenchModel:
    """Return ``model`` with updated defects. ``photons`` is the total dose of all repeats of the blank."""
    parametric_reference = Reference((model.reference_wave - model.mask_defects).astype(np.complex64))
    optics = FarField(alignment=model.alignment, blur=model.blur)
    instrument = apply_losses(Instrument(parametric_reference, model.frame_shape, photons, optics), 1, model.cell_width)
    operator = build_operator(instrument, device=device, complex_target=True)
    counts = (blank.frame - model.offset) * (photons / model.brightness)
    likelihood = Likelihood.from_frames(instrument, counts[None, None], operator, device, pool_amplitudes=False)

    defects = to_tensor(np.broadcast_to(model.mask_defects + 0j, (1, *parametric_reference.image.shape)), device)
    state = run_iterations(
        Objective(operator, likelihood, SparsityPrior()),
        IterationState(defects, operator.forward(defects)),
        [ITERATION_PARAMETERS._replace(noise_sigma=compute_noise_sigma(photons))] * ITERATION_COUNT,
        on_iteration=lambda _: on_step(),
    )
    return replace(model, mask_defects=state.image[0].cpu().numpy())
