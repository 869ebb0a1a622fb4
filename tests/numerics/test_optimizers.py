import numpy as np
import pytest
import torch

from napari_refpr.numerics.optimizers import Adam, GradientDescent, compute_cosine_decay


def test_adam_matches_the_closed_form_of_its_moving_averages(rng):
    gradients = rng.normal(size=(30, 4)) * [1, 100, 1e-3, 1e-8]
    optimizer = Adam(torch.zeros(4, dtype=torch.float64, requires_grad=True))
    expected = np.zeros(4)
    for step_count, gradient in enumerate(gradients, 1):
        optimizer.apply_gradient(torch.from_numpy(gradient), 0.1)
        ages = np.arange(step_count)[::-1]
        mean = np.average(gradients[:step_count], 0, 0.9**ages)
        mean_square = np.average(gradients[:step_count] ** 2, 0, 0.999**ages)
        expected -= 0.1 * mean / (np.sqrt(mean_square) + 1e-8)
    np.testing.assert_allclose(optimizer.parameter.detach(), expected)


def test_gradient_descent_steps_against_the_gradient():
    parameter = torch.ones(2, requires_grad=True)
    GradientDescent(parameter).apply_gradient(torch.tensor([2.0, -4.0]), 0.25)
    assert parameter.tolist() == [0.5, 2]


def test_cosine_decay():
    assert [compute_cosine_decay(index, 6) for index in (0, 2, 3, 6)] == pytest.approx([1, 0.75, 0.5, 0])
