"""Gradient descent and Adam, without ``torch.optim``.

``torch.optim`` imports triton. In a process where Mesa has loaded its own LLVM, as napari's OpenGL does on Linux, that
import is a segmentation fault.
"""

from math import cos, pi

import torch
from torch import Tensor

FIRST_MOMENT_DECAY = 0.9
SECOND_MOMENT_DECAY = 0.999
EPSILON = 1e-8


class GradientDescent:
    """Updates one parameter tensor in place."""

    def __init__(self, parameter: Tensor) -> None:
        self.parameter = parameter

    @torch.no_grad()
    def apply_gradient(self, gradient: Tensor, learning_rate: float) -> None:
        self.parameter.add_(gradient, alpha=-learning_rate)


class Adam(GradientDescent):
    """Algorithm 1 of Kingma and Ba (2015), with its default decay rates."""

    def __init__(self, parameter: Tensor) -> None:
        super().__init__(parameter)
        self.step_count = 0
        self.first_moment = torch.zeros_like(parameter)
        self.second_moment = torch.zeros_like(parameter)

    @torch.no_grad()
    def apply_gradient(self, gradient: Tensor, learning_rate: float) -> None:
        self.step_count += 1
        self.first_moment.lerp_(gradient, 1 - FIRST_MOMENT_DECAY)
        self.second_moment.mul_(SECOND_MOMENT_DECAY).addcmul_(gradient, gradient, value=1 - SECOND_MOMENT_DECAY)
        first_correction = 1 - FIRST_MOMENT_DECAY**self.step_count
        second_correction = 1 - SECOND_MOMENT_DECAY**self.step_count
        denominator = self.second_moment.sqrt() / second_correction**0.5 + EPSILON
        self.parameter.addcdiv_(self.first_moment, denominator, value=-learning_rate / first_correction)


def compute_cosine_decay(step_index: int, step_count: int) -> float:
    """Return the factor on the learning rate, which falls from 1 at ``step_index`` 0 to 0 at ``step_count``."""
    return (1 + cos(pi * step_index / step_count)) / 2
