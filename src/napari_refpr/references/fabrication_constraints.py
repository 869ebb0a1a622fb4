"""Constraints on a learned reference: its support, open fraction, feature size and transmission levels."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..nn import ForwardModel
from ..runtime.errors import InputError
from ..runtime.messages import format_shape
from ..schema.reference_settings import LearningSettings
from .construction import make_reference


class ConstrainedForwardModel(ForwardModel):
    """A learnable model whose ``pattern`` has one value per cell, and maps to a feasible reference.

    The values are clipped to [0, 1] and quantized, both with a straight-through gradient estimator.
    """

    pixel_support: Tensor
    cell_support: Tensor

    def __init__(
        self,
        shape: tuple[int, ...],
        settings: LearningSettings,
        support: np.ndarray | None = None,
        operators: tuple[Any, Any] | None = None,
    ) -> None:
        if operators and settings.placement == "adjacent":
            raise InputError(
                "`placement` must be 'overlapping' with `operators`, which define the geometry; got 'adjacent'."
            )
        pixel_support = torch.from_numpy(_build_support(shape, settings, support))
        initial_reference = make_reference(
            shape,
            kind="uniform" if settings.recipe == "paper" else "default",
            placement=settings.placement,
            feature=settings.feature,
        )
        super().__init__(
            initial_reference, True, specimen=settings.specimen, max_phase=settings.max_phase, operators=operators
        )
        self.settings = settings
        self.quantize = True
        """Whether ``settings.levels`` applies."""
        cell_slices = (slice(None, None, settings.feature),) * 2
        self.pattern = nn.Parameter(self.pattern.detach()[:, -shape[1] :][cell_slices].clone())
        self.register_buffer("pixel_support", pixel_support, persistent=False)
        self.register_buffer("cell_support", pixel_support[cell_slices], persistent=False)

    def compute_reference(self) -> Tensor:
        height, width = self.instrument.target_shape
        image = self._compute_cell_transmissions()
        if (cell_size := self.settings.feature) > 1:
            pixels = image.repeat_interleave(cell_size, 0).repeat_interleave(cell_size, 1)
            image = pixels[:height, :width] * self.pixel_support
        return nn.functional.pad(image, (width, 0)) if self.settings.placement == "adjacent" else image

    def _compute_cell_transmissions(self) -> Tensor:
        settings = self.settings
        latent = self.pattern.detach()
        feasible = latent.clamp(0, 1)
        if settings.levels and self.quantize:
            feasible = (feasible * (settings.levels - 1)).round() / (settings.levels - 1)
        low, high = settings.value_range
        cells = low + (high - low) * (feasible + (self.pattern - latent))
        if settings.modulation == "phase":
            cells = torch.polar(torch.ones_like(cells), torch.pi * cells)
        return cells * self._select_open_cells(latent)

    def _select_open_cells(self, pattern: Tensor) -> Tensor:
        """Return the cells of the support; with ``sparsity``, only those with the highest values."""
        if not self.settings.sparsity:
            return self.cell_support
        open_cell_count = max(1, int(self.settings.sparsity * pattern.numel()))
        open_indices = pattern.where(self.cell_support, -torch.inf).flatten().topk(open_cell_count).indices
        is_selected = torch.zeros_like(self.cell_support).flatten().index_fill_(0, open_indices, True)
        return self.cell_support & is_selected.view_as(self.cell_support)


def _build_support(shape: tuple[int, ...], settings: LearningSettings, support: np.ndarray | None) -> np.ndarray:
    """Return the intersection of the nonzero pixels of ``support`` with the block of ``settings``."""
    mask = np.ones(shape, bool) if support is None else np.asarray(support) != 0
    if mask.shape != shape:
        raise InputError(f"`support` must be {format_shape(shape)} px like the target; got {format_shape(mask.shape)}.")
    if block_size := settings.block:
        if block_size > min(shape):
            raise InputError(f"`block` must fit in {format_shape(shape)} px; got {block_size}.")
        top, left = np.rint(np.multiply(settings.block_position, np.subtract(shape, block_size))).astype(int)
        block = np.zeros(shape, bool)
        block[top : top + block_size, left : left + block_size] = True
        mask &= block
    if not mask.any():
        region = " within `block`" if settings.block else ""
        raise InputError(f"`support` must be nonzero where the reference may transmit; got only zeros{region}.")
    return mask
