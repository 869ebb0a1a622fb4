"""Noise-free intensities, and the system imperfections that a simulation applies but does not pass to the solver."""

from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage

from ..numerics.tensors import compute_intensity
from ..operators.blur import apply_transfer_function, compute_cell_envelope, make_blur_transfer_function
from ..operators.factory import build_operator
from ..schema.bench import Bench
from ..schema.instrument import Instrument
from ..schema.optics import Alignment, FarField
from ..schema.reference import Reference


def predict_intensity(instrument: Instrument, fields: np.ndarray) -> np.ndarray:
    """Return the expected frames (planes, rows, columns) of real or complex transmissions, at one photon per pixel.

    The computation uses double precision, so that rounding errors, which vary with the batch size, do not change the
    noise that is sampled from the result.
    """
    reference_image = instrument.reference.image
    reference_wave = torch.from_numpy(reference_image.astype(np.result_type(reference_image, np.float64)))
    operator = build_operator(instrument, reference_wave, complex_target=np.iscomplexobj(fields))
    intensity = operator.to_frames(compute_intensity(operator.forward(operator.embed_field(torch.from_numpy(fields)))))
    if isinstance(instrument.optics, FarField) and instrument.optics.blur:
        transfer_function = make_blur_transfer_function(instrument.optics.blur, intensity.shape[-2:], intensity)
        intensity = apply_transfer_function(intensity, transfer_function).clamp(min=0)
    frames = intensity.numpy()
    if instrument.stray_light is not None:
        frames += instrument.stray_light
    return frames if instrument.illumination is None else frames * instrument.illumination


def apply_losses(instrument: Instrument, visibility: float, cell_width: float, stray_light: float = 0) -> Instrument:
    """Return the far-field instrument with reduced fringe visibility, square cells and uniform stray light."""
    if visibility < 1:
        instrument = _reduce_visibility(instrument, visibility)
    if cell_width:
        instrument = _apply_cell_envelope(instrument, cell_width)
    if stray_light:
        instrument = _add_uniform_stray_light(instrument, stray_light)
    return instrument


def apply_imperfections(design: Instrument, bench: Bench, rng: np.random.Generator) -> Instrument:
    """Return the far-field instrument ``design`` with the static imperfections of ``bench``."""
    assert isinstance(design.optics, FarField)
    optics = design.optics.replace(blur=design.optics.blur.replace(coherence=bench.coherence))
    instrument = replace(design, reference=_perturb_reference(design.reference, bench, rng), optics=optics)
    return apply_losses(instrument, bench.visibility, float(bench.square_cells), bench.stray_light)


def _reduce_visibility(instrument: Instrument, visibility: float) -> Instrument:
    """Express the visibility V as an attenuated reference and known stray light.

    V |X + U|² + (1 − V)(|X|² + |U|²) = |X + V U|² + (1 − V²) |U|²
    """
    reference = instrument.reference
    reference_intensity = predict_intensity(instrument, np.zeros((1, *reference.target_shape)))[0]
    return replace(
        instrument,
        reference=replace(reference, image=visibility * reference.image),
        stray_light=((1 - visibility**2) * reference_intensity).astype(np.float32),
    )


def _apply_cell_envelope(instrument: Instrument, cell_width: float) -> Instrument:
    assert isinstance(instrument.optics, FarField)
    alignment = instrument.optics.alignment or Alignment.from_frame_shape(instrument.frame_shape)

    def make_frequency_axis(axis: int) -> torch.Tensor:
        offsets = torch.arange(instrument.frame_shape[axis]) - alignment.centre[axis]
        return (offsets / alignment.period[axis]).clamp(-0.5, 0.5)

    envelope = compute_cell_envelope((make_frequency_axis(0), make_frequency_axis(1)), cell_width)
    return replace(instrument, illumination=envelope.numpy())


def _add_uniform_stray_light(instrument: Instrument, intensity: float) -> Instrument:
    """Divide by the illumination, which multiplies the stray light in the model, so that the result is uniform."""
    illumination = instrument.illumination
    if illumination is None:
        illumination = np.ones(instrument.frame_shape, np.float32)
    stray_light = intensity / illumination
    if instrument.stray_light is not None:
        stray_light = instrument.stray_light + stray_light
    return replace(instrument, stray_light=stray_light)


def _perturb_reference(design: Reference, bench: Bench, rng: np.random.Generator) -> Reference:
    """Apply errors with exactly the magnitudes of ``bench``; only their directions are random."""
    shift_direction = rng.choice([-1, 1], 2)
    leak_phase = rng.uniform(0, 2 * np.pi)
    aberration_coefficients = rng.standard_normal(5)

    wave = design.image.astype(np.result_type(design.image, np.float64))
    if bench.mask_blur:
        wave = ndimage.gaussian_filter(wave, bench.mask_blur)
    if bench.mask_shift:
        wave = ndimage.shift(wave, bench.mask_shift * shift_direction, order=1, mode="nearest")
    if bench.mask_leak:
        wave = wave + bench.mask_leak * np.exp(1j * leak_phase) * (1 - abs(wave))
    y = np.linspace(-1, 1, wave.shape[0])[:, None]
    x = np.linspace(-1, 1, wave.shape[1])
    wave = wave * bench.brightness * (1 - bench.falloff) ** (x**2 + y**2)
    if bench.wavefront:
        monomials = (y, x, y**2, x * y, x**2)
        aberration = sum(weight * term for weight, term in zip(aberration_coefficients, monomials, strict=True))
        wave = wave * np.exp(1j * bench.wavefront * aberration / np.abs(aberration).max())
    return replace(design, image=wave)
