import numpy as np
import pytest
import torch
from synthetic_data import compute_diffraction_pattern, compute_psnr, make_smooth_images

import napari_refpr as rp
from napari_refpr.nn import ForwardModel, UnrolledNetwork

TARGETS = torch.from_numpy(make_smooth_images(2, 3, 16, 20)).float()
REFERENCE = rp.make_reference((16, 20))


def train_network(network, targets, step_count):
    optimizer = torch.optim.Adam(network.parameters(), lr=0.02)  # noqa: TID251
    for _ in range(step_count):
        optimizer.zero_grad()
        (network(network.model(targets)) - targets).square().mean((-2, -1)).log().mean().backward()
        optimizer.step()


@pytest.mark.parametrize("specimen", ["amplitude", "phase"])
def test_forward_model_matches_numpy(specimen):
    fields = TARGETS.numpy() if specimen == "amplitude" else np.exp(2j * TARGETS.numpy())
    intensities = ForwardModel(REFERENCE, specimen=specimen, max_phase=2)(TARGETS)
    np.testing.assert_allclose(intensities, compute_diffraction_pattern(fields + REFERENCE.image), 1e-4, 1e-4)


@pytest.mark.parametrize("specimen", ["amplitude", "phase"])
@pytest.mark.parametrize("method", ["default", "paper"])
def test_network_matches_reconstruct(method, specimen):
    network = UnrolledNetwork(ForwardModel(REFERENCE, specimen=specimen), layers=6, method=method)
    iterates = network(network.model(TARGETS), return_all=True).detach()
    measurement = rp.simulate(TARGETS.numpy(), network.to_reference(), specimen=specimen, value_range=(0, 1))
    expected = rp.reconstruct(measurement, layers=6, method=method, keep_layers=True).stack
    np.testing.assert_allclose(iterates, expected, atol=1e-3)
    np.testing.assert_array_equal(network(network.model(TARGETS)).detach(), iterates[-1])


def test_gradient_with_respect_to_targets_matches_finite_differences():
    network = UnrolledNetwork(ForwardModel(make_smooth_images(4, 5, seed=1)), layers=2).double()
    targets = (0.3 + 0.4 * torch.from_numpy(make_smooth_images(1, 4, 5))).double().requires_grad_()
    assert torch.autograd.gradcheck(lambda images: network(network.model(images)), targets)


def test_parameters_are_schedule_and_learnable_pattern():
    assert dict(UnrolledNetwork(ForwardModel(REFERENCE)).named_parameters()).keys() == {"schedule"}
    network = UnrolledNetwork(ForwardModel(REFERENCE, learnable=True))
    assert dict(network.named_parameters()).keys() == {"schedule", "model.pattern"}


def test_training_improves_held_out_images_and_keeps_reference_feasible(rng):
    initial_reference = rp.Reference(rng.random((16, 20)))
    original_image = initial_reference.image.copy()
    network = UnrolledNetwork(ForwardModel(initial_reference, learnable=True), layers=5)
    train_network(network, TARGETS, step_count=30)
    learned_reference = network.to_reference()
    targets = make_smooth_images(8, 16, 20, seed=7)
    initial_psnr, learned_psnr = (
        compute_psnr(rp.reconstruct(rp.simulate(targets, reference), layers=5).image, targets).mean()
        for reference in (initial_reference, learned_reference)
    )
    assert learned_psnr > initial_psnr + 3
    assert 0 <= learned_reference.image.min() <= learned_reference.image.max() <= 1
    np.testing.assert_array_equal(initial_reference.image, original_image)


def test_reference_beside_target_stays_there():
    network = UnrolledNetwork(ForwardModel(rp.make_reference((16, 20), kind="block"), learnable=True), layers=2)
    train_network(network, TARGETS, step_count=2)
    assert network.to_reference().is_beside


def test_denoiser_module_is_trained_with_its_noise_levels():
    class Smoother(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = torch.nn.Parameter(torch.ones(()))

        def forward(self, images, sigma):
            return images + self.gain * sigma * (images.mean() - images)

    network = UnrolledNetwork(ForwardModel(REFERENCE), layers=3, denoiser=Smoother())
    (network(network.model(TARGETS)) - TARGETS).square().sum().backward()
    assert network.denoiser.gain.grad != 0
    assert (network.log_noise_sigmas.grad != 0).all()


def test_zero_counts_give_finite_gradients():
    network = UnrolledNetwork(ForwardModel(REFERENCE, learnable=True), layers=3)
    intensities = network.model(TARGETS)
    network(intensities * (intensities > intensities.median())).sum().backward()
    assert network.model.pattern.grad.isfinite().all()


@pytest.mark.parametrize("images", [TARGETS.numpy(), TARGETS.mT, TARGETS + 0j])
def test_invalid_targets_raise_input_error(images):
    with pytest.raises(rp.InputError, match="`targets`"):
        ForwardModel(REFERENCE)(images)
