import numpy as np
import torch

from napari_refpr.priors.total_variation import DIFFUSION_STEP, diffuse_total_variation


def test_diffusion_is_gradient_step_on_huber_total_variation(rng):
    images = torch.from_numpy(rng.random((2, 5, 7))).requires_grad_()
    differences = torch.cat([images.diff(dim=1).flatten(), images.diff(dim=2).flatten()])
    torch.nn.functional.huber_loss(differences, 0 * differences, "sum", delta=0.3).backward()
    expected = (images - DIFFUSION_STEP * images.grad).detach()
    np.testing.assert_allclose(diffuse_total_variation(images.detach(), 0.3), expected)
