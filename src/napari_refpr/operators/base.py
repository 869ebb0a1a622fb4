"""The interface between the solver and the optics."""

from abc import ABC, abstractmethod

from torch import Tensor

from ..numerics.tensors import sum_squared_magnitudes


class ForwardOperator(ABC):
    """The affine map x ↦ A x + B u from a target x to the wave at the camera, for a fixed reference u and ‖A‖ = 1.

    Images have shape (planes, Y, X) and frames (planes, rows, columns). Each operator chooses the layout of its waves.
    """

    modeled_pixels: Tensor | None = None
    """(rows, columns): True at the camera pixels that the operator predicts. None means all."""
    pixel_multiplicity = 1
    """The number of camera pixels that measure each element of the wave."""

    @abstractmethod
    def forward(self, image: Tensor) -> Tensor:
        """Return A ``image`` + B u."""

    @abstractmethod
    def adjoint(self, wave: Tensor) -> Tensor:
        """Return A* ``wave``."""

    def embed_field(self, field: Tensor) -> Tensor:
        """Convert a specimen's transmission to the domain of ``forward``."""
        return field

    def to_target_grid(self, values: Tensor, shape: tuple[int, int]) -> Tensor:
        """Convert values from the domain of ``forward``, which may have a margin, to a target of ``shape``."""
        return values[:, : shape[0], : shape[1]]

    def from_frames(self, frames: Tensor) -> Tensor:
        """Convert frames to the wave's layout, averaging the pixels that measure the same element."""
        return frames

    def to_frames(self, values: Tensor) -> Tensor:
        """Convert values from the wave's layout to frames."""
        return values

    def compute_norm(self, values: Tensor) -> Tensor:
        """Return the Euclidean norm of each plane of ``to_frames(values)``."""
        return sum_squared_magnitudes(values).sum(-1).sqrt()
