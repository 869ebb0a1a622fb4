"""Images that explain an iterate: the gradient of the data term, and the residual at the camera."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .iteration import Objective


class IterationDiagnostics(NamedTuple):
    gradient: np.ndarray
    """(Y, X): of half the squared amplitude residual, with respect to the real or complex transmission."""
    residual: np.ndarray
    """(rows, columns): measured minus predicted amplitude at each camera pixel, for one photon per target pixel."""


@torch.no_grad()
def compute_diagnostics(objective: Objective, image: Tensor, target_shape: tuple[int, int]) -> IterationDiagnostics:
    """``image`` is an iterate of shape (1, Y, X), and may have a margin beyond ``target_shape``."""
    operator = objective.operator
    wave = operator.forward(image)
    gradient = -operator.adjoint(objective.likelihood.compute_wave_update(wave, "amplitude"))
    residual = operator.to_frames(objective.likelihood.compute_amplitude_residual(wave))
    return IterationDiagnostics(
        operator.to_target_grid(gradient, target_shape)[0].cpu().numpy(), residual[0].cpu().numpy()
    )
