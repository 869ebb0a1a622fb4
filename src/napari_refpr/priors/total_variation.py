"""Total variation, as a prior that costs a small fraction of the learned denoiser."""

from torch import Tensor

DIFFUSION_STEP = 0.2
"""Below 1/4, the stability limit of explicit diffusion in two dimensions."""


def compute_total_variation(images: Tensor) -> Tensor:
    """Return the anisotropic total variation of each plane of (planes, Y, X)."""
    return images.diff(dim=1).abs().sum((1, 2)) + images.diff(dim=2).abs().sum((1, 2))


def diffuse_total_variation(images: Tensor, threshold: float) -> Tensor:
    """Take one gradient step on the Huber total variation, which smooths differences up to ``threshold``."""
    y_flux = images.diff(dim=1).clamp(-threshold, threshold)
    x_flux = images.diff(dim=2).clamp(-threshold, threshold)
    images = images.clone()
    images[:, :-1].add_(y_flux, alpha=DIFFUSION_STEP)
    images[:, 1:].sub_(y_flux, alpha=DIFFUSION_STEP)
    images[:, :, :-1].add_(x_flux, alpha=DIFFUSION_STEP)
    images[:, :, 1:].sub_(x_flux, alpha=DIFFUSION_STEP)
    return images
