"""Data fidelity: the residual between the counts and a wave at the camera, and its gradient."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from ..numerics.cache_blocking import compute_in_blocks
from ..numerics.devices import to_tensor
from ..numerics.tensors import MIN_INTENSITY, compute_intensity
from ..operators.base import ForwardOperator
from ..operators.blur import apply_transfer_function, make_blur_transfer_function
from ..operators.exposures import merge_exposures
from ..schema.images import Array
from ..schema.instrument import Instrument
from ..schema.optics import Blur, FarField

type Loss = Literal["amplitude", "squared", "poisson"]

PSEUDO_COUNT = 0.3
"""Added to both terms of a ratio of counts. It keeps the ratio finite without moving its fixed point."""
POISSON_SCORE_BOUNDS = -1, 2
"""An update neither reverses the sign of a wave nor more than triples it."""
SHORT_EXPOSURE_WEIGHT_EXPONENT = 0.7
"""1 would be inverse-variance weighting, under which pixels that only a short exposure measures converge too slowly."""
ANSCOMBE_OFFSET = 3 / 8
"""With this offset, the square root of a Poisson count has a variance of 1/4 for any mean."""
READ_NOISE_OFFSET_SIGMAS = 2
"""A further offset, which keeps dark pixels away from the singularity of the square root."""
LOW_COUNT_VARIANCE_RATE = 1.4
"""For a mean μ near or below 1, that variance is smaller by the factor 1 − exp(−1.4 μ), to within 20 %."""
MIN_EXPONENT = -20
"""Below this, exp is negligible and slow."""
DECONVOLUTION_REGULARIZATION = 0.02
"""Limits the noise gain of the Wiener filter to 1 / (2 √0.02) = 3.5."""
SIGNAL_BLOCK_SIZE = 8
MIN_SIGNAL_CHI_SQUARE = 1 + 2 * 2**0.5 / SIGNAL_BLOCK_SIZE
"""A block has signal if its mean χ² is two standard deviations above that of noise."""
RELATIVE_ROUNDING_ERROR = 4e-5
"""Of an intensity in single precision, after many iterations."""


@dataclass(frozen=True)
class Likelihood:
    """The measured intensities and their noise, for one photon per target pixel and in the layout of the wave.

    A wave z predicts μ = blur(|z|²) + ``stray_light``, which is measured with the variance
    ``shot_variance`` · μ + ``read_variance``.
    """

    amplitude: Tensor
    intensity: Tensor
    shot_variance: Tensor | float = 0.0
    read_variance: Tensor | float = 0.0
    is_measured: Tensor | None = None
    """1 where the intensity was measured and 0 elsewhere. None means everywhere."""
    is_saturated: Tensor | None = None
    """1 where the intensity is only a lower bound."""
    pixel_weights: Tensor | None = None
    """Below 1 where the illumination is weak or only short exposures are valid."""
    update_gain: Tensor | None = None
    """A filter on the updates, from ``restrict_to_signal_band``."""
    stray_light: Tensor | None = None
    blur: Blur = field(default_factory=Blur)
    blur_transfer_function: Tensor | None = None
    model_tolerance: float = 0.0

    PIXEL_FIELDS: ClassVar[tuple[str, ...]] = (
        "amplitude",
        "intensity",
        "shot_variance",
        "read_variance",
        "is_measured",
        "is_saturated",
        "pixel_weights",
        "update_gain",
        "stray_light",
    )
    """The fields whose tensors have the shape of the wave."""

    @classmethod
    def from_frames(
        cls,
        instrument: Instrument,
        frames: Array,
        operator: ForwardOperator,
        device: torch.device,
        pool_amplitudes: bool = False,
    ) -> Self:
        """Convert raw ``frames`` of shape (planes, exposures, rows, columns).

        Pixels that measure the same element of the wave are averaged: as intensities or, with ``pool_amplitudes``, as
        amplitudes, which is equivalent to the loss of Hyder et al.
        """

        def to_wave_layout(values: np.ndarray) -> Tensor:
            return operator.from_frames(to_tensor(values, device))

        detector = instrument.detector
        modeled_pixels = None if operator.modeled_pixels is None else operator.modeled_pixels.cpu().numpy()
        merged = merge_exposures(instrument, frames, modeled_pixels)
        if pool_amplitudes:
            electrons = to_wave_layout(merged.electrons.clip(0) ** 0.5) ** 2
        else:
            electrons = to_wave_layout(merged.electrons)

        dose_fraction: Tensor | float = 1.0
        read_variance: Tensor | float = detector.read_variance
        is_measured = is_saturated = pixel_weights = None
        if isinstance(merged.dose_fraction, np.ndarray):
            dose_fraction = to_wave_layout(merged.dose_fraction)
            read_variance = to_wave_layout(np.asarray(merged.read_variance))
            is_measured = (dose_fraction > 0).float()
            dose_fraction = dose_fraction + (1 - is_measured)
            if instrument.exposure_count > 1:
                relative_exposure = (dose_fraction / max(detector.exposure_fractions)).clamp(max=1)
                pixel_weights = relative_exposure**SHORT_EXPOSURE_WEIGHT_EXPONENT
            if merged.saturated_lower_bound is not None:
                lower_bound = to_wave_layout(merged.saturated_lower_bound) * (1 - is_measured)
                is_saturated = (lower_bound > 0).float()
                electrons = electrons + lower_bound / to_wave_layout(merged.saturated_lower_bound > 0).clamp(min=0.5)
        if instrument.illumination is not None:
            illumination = to_wave_layout(instrument.illumination[None]).expand_as(electrons)
            dose_fraction = dose_fraction * illumination
            pixel_weights = illumination.clamp(max=1) * (1 if pixel_weights is None else pixel_weights)

        dose = dose_fraction * instrument.electrons
        intensity = electrons / dose
        stray_light = None
        if instrument.stray_light is not None:
            stray_light = to_wave_layout(instrument.stray_light[None]).expand_as(intensity)
        amplitude = intensity.clamp(min=0).sqrt_()
        noise_free = cls(
            amplitude, intensity, is_measured=is_measured, is_saturated=is_saturated, stray_light=stray_light
        )
        if isinstance(instrument.optics, FarField):
            noise_free = noise_free.with_blur(instrument.optics.blur)
        if not instrument.photons:
            return noise_free

        shot_variance = 1 / (dose * operator.pixel_multiplicity)
        if instrument.noise_model == "signal-dependent":
            shot_variance = shot_variance * (amplitude + shot_variance)
        return replace(
            noise_free,
            shot_variance=shot_variance,
            read_variance=read_variance / (dose**2 * operator.pixel_multiplicity),
            pixel_weights=pixel_weights,
            model_tolerance=instrument.model_tolerance,
        )

    @property
    def plane_count(self) -> int:
        return len(self.amplitude)

    @property
    def is_noisy(self) -> bool:
        return isinstance(self.shot_variance, Tensor) or self.shot_variance > 0

    def with_blur(self, blur: Blur) -> Self:
        shape = self.intensity.shape[-2:]
        transfer_function = make_blur_transfer_function(blur, shape, self.intensity) if blur else None
        return replace(self, blur=blur, blur_transfer_function=transfer_function)

    def map_pixel_fields(self, function: Callable[[Tensor], Tensor]) -> Self:
        changes: dict[str, Any] = {
            name: function(values) for name in self.PIXEL_FIELDS if isinstance(values := getattr(self, name), Tensor)
        }
        return replace(self, **changes)

    def __getitem__(self, index: Any) -> Self:
        return self.map_pixel_fields(lambda values: values[index])

    def rescale_intensity(self, divisor: float) -> Self:
        """Return the likelihood of waves whose intensity is divided by ``divisor``."""
        return replace(
            self,
            amplitude=self.amplitude / divisor**0.5,
            intensity=self.intensity / divisor,
            shot_variance=self.shot_variance / divisor,
            read_variance=self.read_variance / divisor**2,
            stray_light=None if self.stray_light is None else self.stray_light / divisor,
        )

    def deconvolve_at(self, wave: Tensor) -> Self:
        """Return a local approximation without blur and stray light: |``wave``|² plus the deconvolved residual."""
        transfer_function = self.blur_transfer_function
        if transfer_function is None and self.stray_light is None:
            return self
        residual = Likelihood.compute_intensity_residual(self, wave)
        if transfer_function is not None:
            wiener_filter = transfer_function / (transfer_function.square() + DECONVOLUTION_REGULARIZATION)
            residual = apply_transfer_function(residual, wiener_filter)
        intensity = compute_intensity(wave) + residual
        amplitude = intensity.clamp(min=0).sqrt()
        return replace(self, amplitude=amplitude, intensity=intensity, stray_light=None, blur_transfer_function=None)

    def restrict_to_signal_band(self, wave: Tensor) -> Self:
        """Return a copy whose updates are scaled by the signal-to-noise ratio of the residual at ``wave``, up to 1.

        Iterations without the denoiser then add no noise at frequencies where the specimen has no signal.
        """
        chi_square, expectation = (
            avg_pool2d(values[:, None], SIGNAL_BLOCK_SIZE, ceil_mode=True) for values in self.compute_chi_square(wave)
        )
        block_gains = (chi_square / (expectation + MIN_INTENSITY) - MIN_SIGNAL_CHI_SQUARE).clamp_(0, 1)
        gains = interpolate(block_gains, scale_factor=SIGNAL_BLOCK_SIZE)[:, 0, : wave.shape[1], : wave.shape[2]]
        return replace(self, update_gain=gains)

    def predict_intensity(self, wave: Tensor) -> Tensor:
        intensity = compute_intensity(wave)
        if self.blur_transfer_function is not None:
            intensity = apply_transfer_function(intensity, self.blur_transfer_function).clamp_(min=MIN_INTENSITY)
        return intensity if self.stray_light is None else intensity + self.stray_light

    def mask_residual(self, residual: Tensor) -> Tensor:
        """Zero the residual at pixels that were not measured, or whose lower bound is satisfied."""
        if self.is_measured is None:
            return residual
        if self.is_saturated is None:
            return residual * self.is_measured
        return torch.addcmul(residual * self.is_measured, residual.clamp(min=0), self.is_saturated)

    def compute_intensity_residual(self, wave: Tensor) -> Tensor:
        """Return the measured minus the predicted intensities."""
        return self.mask_residual(self.intensity - self.predict_intensity(wave))

    @torch.no_grad()
    def compute_amplitude_residual(self, wave: Tensor) -> Tensor:
        """Return the measured minus the predicted amplitudes."""
        if self.blur_transfer_function is not None:
            return self._compute_amplitude_residual(wave)
        return compute_in_blocks(lambda lines: self._get_block(lines)._compute_amplitude_residual(wave[:, lines]), wave)

    def _compute_amplitude_residual(self, wave: Tensor) -> Tensor:
        predicted = self.predict_intensity(wave).sqrt_()
        return self.mask_residual(torch.sub(self.amplitude, predicted, out=predicted))

    def compute_wave_update(self, wave: Tensor, loss: Loss, *, overwrite: bool = False) -> Tensor:
        """Return the negative gradient of ``loss`` in ``wave``, scaled so that a unit step fits the data.

        With ``overwrite``, which autograd does not support, ``wave`` may hold the result.
        """
        if loss == "squared":
            lipschitz_bound = 2 * self.intensity.amax((-2, -1), keepdim=True) + MIN_INTENSITY
            return wave * self.mask_residual((self.intensity - self.predict_intensity(wave)) / lipschitz_bound)
        if self.blur_transfer_function is not None:
            score = self.mask_residual(self._compute_poisson_score(self.predict_intensity(wave)))
            return wave * apply_transfer_function(score, self.blur_transfer_function)
        return compute_in_blocks(
            lambda lines: self._get_block(lines)._compute_wave_update(wave[:, lines], loss, overwrite),
            wave,
            out=wave if overwrite else None,
        )

    def _compute_wave_update(self, wave: Tensor, loss: Loss, overwrite: bool) -> Tensor:
        predicted = self.predict_intensity(wave)
        if loss == "amplitude":
            minus_one = predicted.new_full((), -1)
            gain = torch.addcmul(minus_one, self.amplitude, predicted.rsqrt_(), out=predicted if overwrite else None)
        else:
            gain = self._compute_poisson_score(predicted)
        if self.update_gain is not None:
            gain = torch.mul(gain, self.update_gain, out=gain if overwrite else None)
        return torch.mul(wave, self.mask_residual(gain), out=wave if overwrite else None)

    def _compute_poisson_score(self, predicted: Tensor) -> Tensor:
        """Return the bounded (measured − μ) / 2μ of the shifted Poisson model, in which read noise adds counts."""
        shift = PSEUDO_COUNT * self.shot_variance + self.read_variance / self.shot_variance
        score = torch.sub(self.intensity, predicted).div_(predicted + shift).mul_(0.5)
        if self.pixel_weights is not None:
            score = score * self.pixel_weights
        return score.clamp(*POISSON_SCORE_BOUNDS)

    def _get_block(self, lines: slice) -> Self:
        return self if lines == slice(None) else self[:, lines]

    def compute_chi_square(self, wave: Tensor) -> tuple[Tensor, Tensor]:
        """Return each pixel's χ² after a generalized Anscombe transform, and its expectation for the true wave."""
        counts = self.predict_intensity(wave) / self.shot_variance
        read_counts = self.read_variance / self.shot_variance**2
        read_offset = READ_NOISE_OFFSET_SIGMAS * read_counts**0.5
        offset = read_counts + ANSCOMBE_OFFSET + read_offset
        offset_counts = counts + offset
        residual = (self.intensity / self.shot_variance + offset).clamp_(min=0).sqrt_().sub_(offset_counts.sqrt())
        noise_variance = 0.25 - read_offset / 4 / offset_counts  # read_offset adds no noise
        model_variance = counts * ((self.model_tolerance + RELATIVE_ROUNDING_ERROR) ** 2 / 4)
        chi_square = self.mask_residual(residual).square_().div_(model_variance + noise_variance)
        exponent = counts.add_(read_counts).mul_(-LOW_COUNT_VARIANCE_RATE).clamp_(min=MIN_EXPONENT)
        expectation = exponent.exp_().neg_().add_(1)
        return chi_square, expectation if self.is_measured is None else expectation * self.is_measured


@dataclass(frozen=True, kw_only=True)
class HighPassIntensityLikelihood(Likelihood):
    """Least squares on the high-pass-filtered intensity, which ignores a hologram's zero-order term."""

    high_pass: Tensor
    """The filter's gain, in the layout of ``rfft2``."""
    max_intensity: Tensor
    """A bound on the intensity of a fringe at each pixel. Dividing the gradient by it keeps the iteration stable."""

    PIXEL_FIELDS = (*Likelihood.PIXEL_FIELDS, "max_intensity")

    @classmethod
    def from_likelihood(cls, likelihood: Likelihood, high_pass: Tensor, reference_wave: Tensor) -> Self:
        max_intensity = (2 + 2 * compute_intensity(reference_wave)).expand_as(likelihood.intensity)
        return cls(**vars(likelihood), high_pass=high_pass, max_intensity=max_intensity)

    def compute_intensity_residual(self, wave: Tensor) -> Tensor:
        return apply_transfer_function(super().compute_intensity_residual(wave), self.high_pass)

    def compute_amplitude_residual(self, wave: Tensor) -> Tensor:
        return self.compute_intensity_residual(wave) / (2 * self.amplitude.mean((-2, -1), keepdim=True))

    def compute_wave_update(self, wave: Tensor, loss: Loss, *, overwrite: bool = False) -> Tensor:
        lipschitz_bound = torch.maximum(compute_intensity(wave), self.max_intensity)
        return wave * (self.compute_intensity_residual(wave) / lipschitz_bound)
