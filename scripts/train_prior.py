"""Train the denoiser's weights, in about half an hour on one core: python scripts/train_prior.py"""

import numpy as np
import torch
from scipy.fft import dct
from training_images import load_photographs, make_synthetic_images, sample_crop

from napari_refpr.priors.denoiser import FILTER_COUNT, PATCH_SIZE, WEIGHTS_PATH, FilterBankDenoiser

STEP_COUNT = 100_000
BATCH_SIZE = 16
CROP_SIZE_PX = 64
MAX_LEARNING_RATE = 5e-3
LOG10_CONTRAST_RANGE = (0.2, 2.8)
"""The contrast is an image's range divided by the noise's standard deviation."""
ERROR_FLOOR = 0.01
"""A fraction of the noise variance that is added to each error, so that uniform images do not dominate the log loss."""


def initialize_from_dct(denoiser):
    """Initialize each scale as soft thresholding of local DCT coefficients."""
    basis_1d = dct(np.eye(PATCH_SIZE), norm="ortho", axis=0)
    basis_2d = np.einsum("ai,bj->abij", basis_1d, basis_1d).reshape(-1, 1, PATCH_SIZE, PATCH_SIZE)
    filters = torch.tensor(np.resize(basis_2d[1:], (FILTER_COUNT, 1, PATCH_SIZE, PATCH_SIZE)), dtype=torch.float32)
    window = torch.sin(torch.pi * (torch.arange(PATCH_SIZE) + 0.5) / PATCH_SIZE) ** 2
    for scale_index, stage in enumerate(denoiser.scales):
        stage.analysis.data = filters + 0.01 * torch.randn_like(filters)
        stage.synthesis.data = filters * window[:, None] * window * (0.2 if scale_index else 1)
        stage.skip_weight.data -= 1.5
        stage.gate.bias.data += 3


def sample_batch(datasets, rng):
    """Return clean crops of shape (batch, 1, Y, X), in units of the noise's standard deviation."""
    crops = np.array([sample_crop(datasets[rng.integers(len(datasets))], CROP_SIZE_PX, rng) for _ in range(BATCH_SIZE)])
    contrasts = rng.choice([-1, 1], BATCH_SIZE) * 10 ** rng.uniform(*LOG10_CONTRAST_RANGE, BATCH_SIZE)
    return torch.tensor(crops * contrasts[:, None, None], dtype=torch.float32)[:, None]


def main():
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    rng = np.random.default_rng(0)
    datasets = load_photographs(), make_synthetic_images(600, 160, rng)
    denoiser = FilterBankDenoiser()
    initialize_from_dct(denoiser)
    optimizer = torch.optim.Adam(denoiser.parameters(), betas=(0.9, 0.98))
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, MAX_LEARNING_RATE, STEP_COUNT, pct_start=0.03, cycle_momentum=False
    )
    for _ in range(STEP_COUNT):
        clean_images = sample_batch(datasets, rng)
        noise = torch.randn_like(clean_images)
        errors = (denoiser(clean_images + noise) - noise).square().mean((1, 2, 3))
        optimizer.zero_grad()
        (errors + ERROR_FLOOR).log().mean().backward()
        optimizer.step()
        scheduler.step()
    np.savez(str(WEIGHTS_PATH), **{name: weights.half().numpy() for name, weights in denoiser.state_dict().items()})


if __name__ == "__main__":
    main()
