"""The general model |A x + B u| of Hyder et al., for linear maps that the user supplies."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..numerics.devices import to_tensor
from ..runtime.errors import InputError
from ..schema.reference import Reference
from .base import ForwardOperator

type LinearMap = Callable[[Tensor], Tensor]

POWER_ITERATION_COUNT = 20
"""For the estimate of ‖A‖."""


class LinearOperator(ForwardOperator):
    """Each of ``maps`` is a matrix that acts on the flattened image, or a torch function from images to frames."""

    def __init__(self, reference: Tensor, shape: tuple[int, int], maps: tuple[Any, Any], real_target: bool) -> None:
        self.shape = shape
        self.dtype = torch.float32 if real_target else torch.complex64
        self.target_map = _to_linear_map(maps[0], reference.device)
        self.reference_wave = _to_linear_map(maps[1], reference.device)(reference[None])
        generator = torch.Generator().manual_seed(0)
        vector = torch.randn(1, *shape, dtype=self.dtype, generator=generator).to(reference.device)
        if (wave_shape := self.target_map(vector).shape) != self.reference_wave.shape:
            raise InputError(
                "Both `operators` must give frames of the same shape; "
                f"got {tuple(wave_shape[1:])} and {tuple(self.reference_wave.shape[1:])}."
            )
        self.squared_norm = 1.0
        for _ in range(POWER_ITERATION_COUNT):
            vector = self.adjoint(self.target_map(vector / vector.norm()))
        self.squared_norm = float(vector.norm())

    def forward(self, image: Tensor) -> Tensor:
        return self.target_map(image) + self.reference_wave

    def adjoint(self, wave: Tensor) -> Tensor:
        """Return the gradient of Re ⟨A x, wave⟩ in x over ‖A‖². Autograd needs a clone of an inference tensor."""
        is_differentiable = torch.is_grad_enabled() and wave.requires_grad
        with torch.inference_mode(False), torch.enable_grad():
            origin = torch.zeros(len(wave), *self.shape, dtype=self.dtype, device=wave.device, requires_grad=True)
            inner_product = (self.target_map(origin).conj() * wave.clone()).real.sum()
            (gradient,) = torch.autograd.grad(inner_product, origin, create_graph=is_differentiable)
        return gradient / self.squared_norm


def compute_frame_shape(reference: Reference, maps: tuple[Any, Any]) -> tuple[int, int]:
    reference_map = _to_linear_map(maps[1], torch.device("cpu"))
    row_count, column_count = reference_map(to_tensor(reference.image[None])).shape[1:]
    return row_count, column_count


@torch.inference_mode(False)
def _to_linear_map(matrix_or_function: Any, device: torch.device) -> LinearMap:
    if callable(matrix_or_function):
        return lambda images: matrix_or_function(images.to(torch.complex64)).to(torch.complex64)
    matrix = to_tensor(np.asarray(matrix_or_function, np.complex64), device)

    def multiply_images(images: Tensor) -> Tensor:
        pixel_count = images[0].numel()
        if matrix.ndim != 2 or matrix.shape[1] != pixel_count:
            raise InputError(
                f"A matrix in `operators` must have one column for each of the {pixel_count} pixels; "
                f"got shape {tuple(matrix.shape)}."
            )
        return (images.flatten(1).to(torch.complex64) @ matrix.T)[:, None]

    return multiply_images
