"""The default plug-and-play denoiser: multiscale shrinkage in a learned filter bank.

At each of three scales, 64 filters analyse overlapping 8 × 8 patches. A small network sees only the magnitudes of the
coefficients, and predicts the fraction of each, from 0 to 1, that is noise. That fraction is subtracted, so the
denoiser can attenuate structure in its input but cannot synthesize any. scripts/train_prior.py trains the weights.
"""

from collections.abc import Callable
from functools import cache
from importlib.resources import files

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

type NoiseLevel = Tensor | float
"""The standard deviation of white noise: a scalar or shape (planes, 1, 1). The scalar 0 disables denoising."""
type Denoiser = Callable[[Tensor, NoiseLevel], Tensor]
"""Removes white noise of a given level from real images of shape (planes, Y, X)."""

PATCH_SIZE = 8
STRIDE = 4
FILTER_COUNT = 64
HIDDEN_CHANNEL_COUNT = 48
SCALE_COUNT = 3
MAX_SHRINKAGE_SIGMAS = 8
"""Bounds the change of a coefficient, in noise standard deviations, even for images unlike the training set."""
RECEPTIVE_RADIUS = PATCH_SIZE + STRIDE
"""In pixels, at one scale."""
BLOCK_PIXEL_COUNT = 2**17
"""The coefficients need four times an image's memory, so a CPU processes images in blocks that fit its cache."""
WEIGHTS_PATH = files(__package__) / "denoiser.npz"


def is_nonzero(noise_sigma: NoiseLevel) -> bool:
    """Return whether to denoise. A tensor counts as nonzero, as reading it would synchronize the device."""
    return isinstance(noise_sigma, Tensor) or bool(noise_sigma)


def denoise(images: Tensor, noise_sigma: NoiseLevel) -> Tensor:
    """Remove white noise of standard deviation ``noise_sigma`` from real ``images`` of shape (planes, Y, X)."""
    if not is_nonzero(noise_sigma):
        return images
    height, width = images.shape[-2:]
    unit_noise = _load_denoiser(images.device)(_pad_to_whole_patches(images / noise_sigma)[:, None])
    return images - noise_sigma * unit_noise[:, 0, :height, :width]


class FilterBankDenoiser(nn.Module):
    """Predicts the unit-variance noise in images of shape (planes, 1, Y, X), whose sides are multiples of 16."""

    def __init__(self) -> None:
        super().__init__()
        self.scales = nn.ModuleList(ShrinkageStage() for _ in range(SCALE_COUNT))

    def forward(self, images: Tensor) -> Tensor:
        noise_by_scale = [_apply_in_blocks(self.scales[0], images)]
        for stage in self.scales[1:]:
            images = 2 * functional.avg_pool2d(images - noise_by_scale[-1], 2)  # white noise keeps unit variance
            noise_by_scale.append(_apply_in_blocks(stage, images))
        noise = noise_by_scale.pop()
        for finer_noise in reversed(noise_by_scale):
            noise = torch.add(finer_noise, functional.interpolate(noise, scale_factor=2, mode="bilinear"), alpha=0.5)
        return noise


class ShrinkageStage(nn.Module):
    """Predicts the noise at one scale. The input has a margin of STRIDE pixels, which the output lacks."""

    def __init__(self) -> None:
        super().__init__()
        self.analysis = nn.Parameter(torch.zeros(FILTER_COUNT, 1, PATCH_SIZE, PATCH_SIZE))
        self.synthesis = nn.Parameter(torch.zeros(FILTER_COUNT, 1, PATCH_SIZE, PATCH_SIZE))
        self.reduction = nn.Conv2d(FILTER_COUNT, HIDDEN_CHANNEL_COUNT, 1)
        self.spatial_context = nn.Conv2d(
            HIDDEN_CHANNEL_COUNT, HIDDEN_CHANNEL_COUNT, 3, padding=1, groups=HIDDEN_CHANNEL_COUNT
        )
        self.gate = nn.Conv2d(HIDDEN_CHANNEL_COUNT, FILTER_COUNT, 1)
        self.skip_weight = nn.Parameter(torch.zeros(FILTER_COUNT, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        # With each 4 × 4 block as 16 channels, the strided convolution becomes a much faster dense 2 × 2 one.
        blocks = functional.pixel_unshuffle(images, STRIDE).contiguous(memory_format=torch.channels_last)
        analysis = self.analysis - self.analysis.mean((2, 3), keepdim=True)  # a constant is never noise
        coefficients = functional.conv2d(blocks, functional.pixel_unshuffle(analysis, STRIDE))
        log_powers = (coefficients * coefficients).log1p_()
        features = self.reduction(log_powers).relu_()
        features = self.spatial_context(features).add_(features).relu_()
        noise_fractions = self.gate(features).addcmul_(self.skip_weight, log_powers).sigmoid_()
        noise = noise_fractions * coefficients.clamp(-MAX_SHRINKAGE_SIGMAS, MAX_SHRINKAGE_SIGMAS)
        synthesis = functional.pixel_unshuffle(self.synthesis, STRIDE).transpose(0, 1).flip(2, 3)
        return functional.pixel_shuffle(functional.conv2d(noise, synthesis), STRIDE)


def _apply_in_blocks(stage: nn.Module, images: Tensor) -> Tensor:
    padded = functional.pad(images, [STRIDE] * 4, "reflect")
    if images.numel() <= BLOCK_PIXEL_COUNT or not images.is_cpu or images.requires_grad:
        return stage(padded)
    height, width = images.shape[-2:]
    row_count = min(height, max(8 * RECEPTIVE_RADIUS, BLOCK_PIXEL_COUNT // width // STRIDE * STRIDE))
    plane_count = max(1, BLOCK_PIXEL_COUNT // (row_count * width))
    noise = torch.empty_like(images)
    for inputs, outputs in zip(padded.split(plane_count), noise.split(plane_count), strict=True):
        for top in range(0, height, row_count):
            margin = min(top, RECEPTIVE_RADIUS)
            block = stage(inputs[..., top - margin : top + row_count + RECEPTIVE_RADIUS + 2 * STRIDE, :])
            outputs[..., top : top + row_count, :] = block[..., margin : margin + row_count, :]
    return noise


def _pad_to_whole_patches(images: Tensor) -> Tensor:
    """Mirror the bottom and right borders, so that the coarsest scale consists of whole patches."""
    block_size = STRIDE * 2 ** (SCALE_COUNT - 1)
    for axis in (-2, -1):
        length = images.shape[axis]
        if padding := max(2 * block_size - length, -length % block_size):
            indices = torch.arange(length + padding, device=images.device) % (2 * length)
            images = images.index_select(axis, torch.minimum(indices, 2 * length - 1 - indices))
    return images


@cache
def _load_denoiser(device: torch.device) -> FilterBankDenoiser:
    # Initializing the module must not advance the caller's random generator.
    with torch.random.fork_rng(devices=[]), WEIGHTS_PATH.open("rb") as file:
        denoiser = FilterBankDenoiser()
        denoiser.load_state_dict({name: torch.from_numpy(values) for name, values in np.load(file).items()})
    return denoiser.to(device).requires_grad_(False)
