"""Reference patterns that need no training."""

from dataclasses import replace
from math import ceil
from typing import Literal

import numpy as np
import torch
from scipy import fft

from ..numerics.fourier import make_radial_frequency
from ..runtime.errors import InputError, convert_memory_errors, require_type
from ..runtime.memory import require_memory
from ..runtime.messages import format_shape
from ..schema.limits import require_image_shape
from ..schema.reference import Reference, as_reference
from ..schema.reference_settings import SEPARATED_KINDS, PlacementName, ReferenceKind, ReferenceSettings

BYTES_PER_PIXEL = 48
SPECTRAL_EXPONENT = 1.1
"""The amplitude spectrum of the default pattern is proportional to 1 / frequency to this power."""
HIGH_PASS_FREQUENCY = 0.25
"""In cycles/px. Higher frequencies of the default pattern are fully weighted by the edge envelope."""
LOG_EDGE_GAIN = 4
"""The natural logarithm of the envelope's ratio between the edges and the centre."""
THRESHOLD_SLOPE = 0.35
"""The slope of the binarization threshold along the diagonal, in standard deviations."""


@convert_memory_errors()
def make_reference(
    shape: tuple[int, ...],
    *,
    kind: ReferenceKind = "default",
    placement: PlacementName = "overlapping",
    seed: int = 0,
    modulation: Literal["amplitude", "phase"] = "amplitude",
    width: int | None = None,
    gap: int | None = None,
    feature: int = 1,
    pixel_size_um: float | None = None,
) -> Reference:
    """Make a reference pattern without training.

    Parameters
    ----------
    shape : tuple of int
        The target's shape (..., Y, X).
    kind : str
        "default" is a binary pattern that suits any image. "uniform", "binary", "flat" and "none" also have the
        target's size; "pinhole", "slit" and "block" are apertures at a distance from it.
    placement : {"overlapping", "adjacent"}
        Whether a pattern of the target's size lies on the target, or to its right with no gap. An adjacent reference
        needs less dose for the same PSNR, and twice the camera pixels.
    seed : int
        Seeds the random kinds.
    modulation : {"amplitude", "phase"}
        Whether a pattern of the target's size absorbs light or delays it by up to π.
    width : int, optional
        The width in pixels of a pinhole or slit (by default ``feature``), or of a block (by default X).
    gap : int, optional
        The distance in pixels from the target to a reference beside it. By default the larger of X and ``width``.
    feature : int
        The side in pixels of the square cells of the pattern.
    pixel_size_um : float, optional
        The size of a mask pixel in µm, which exports include.

    Returns
    -------
    Reference
        Its image has shape (Y, X), or is wider for a reference beside the target.

    Examples
    --------
    >>> make_reference((64, 64), feature=2, pixel_size_um=5).image.shape
    (64, 64)
    """
    settings = ReferenceSettings.from_keywords(locals())
    _require_shape(shape)
    require_image_shape(tuple(shape), "`shape`")
    target_shape = int(shape[-2]), int(shape[-1])
    description = f"A reference of {format_shape(target_shape)} px"
    require_memory(BYTES_PER_PIXEL * target_shape[0] * target_shape[1], description, "use a smaller `shape`")
    is_separated = settings.kind in SEPARATED_KINDS
    make_image = _make_separated_pattern if is_separated else _make_pattern
    reference = Reference(
        make_image(target_shape, settings),
        window=(0, 0, *target_shape) if is_separated else None,
        provenance={"made": settings.model_dump(mode="json")},
        pixel_size_um=(settings.pixel_size_um, settings.pixel_size_um) if settings.pixel_size_um else None,
    )
    return _make_adjacent(reference) if settings.placement == "adjacent" else reference


@convert_memory_errors()
def resize_reference(reference: Reference, shape: tuple[int, ...]) -> Reference:
    """Resize an overlapping or adjacent reference by bilinear interpolation, as Hyder et al. do.

    Parameters
    ----------
    reference : Reference
        The magnitude of a complex pattern is interpolated separately, so that a pure phase pattern remains one.
    shape : tuple of int
        The new target shape (..., Y, X).

    Returns
    -------
    Reference
        If the size changes, it has no schedule, as a learned schedule is specific to its size.

    Raises
    ------
    InputError
        If the reference is separated from the target, like a pinhole.

    Examples
    --------
    >>> resize_reference(make_reference((32, 32)), (48, 64)).image.shape
    (48, 64)
    """
    _require_shape(shape)
    reference = as_reference(reference)
    target_shape = tuple(shape[-2:])
    if target_shape == reference.target_shape:
        return reference
    if reference.is_adjacent:
        pattern = replace(reference, image=reference.image[:, reference.target_shape[1] :], window=None)
        return _make_adjacent(resize_reference(pattern, shape))
    if reference.window:
        raise InputError(
            f"`reference` lies beside a target of {format_shape(reference.target_shape)} px and cannot be resized; "
            f"make a new one for {format_shape(target_shape)} px."
        )
    require_image_shape(tuple(shape), "`shape`")
    components = torch.from_numpy(np.stack([reference.image.real, reference.image.imag, abs(reference.image)]))
    resized = torch.nn.functional.interpolate(components[None], target_shape, mode="bilinear")
    real, imaginary, magnitude = resized[0].numpy()
    image = magnitude * np.exp(1j * np.arctan2(imaginary, real)) if np.iscomplexobj(reference.image) else real
    provenance = reference.provenance | {"resized_from": list(reference.image.shape)}
    return replace(reference, image=image, schedule=None, provenance=provenance)


def _require_shape(shape: object) -> None:
    require_type(shape, tuple | list, "a shape such as (256, 256)", name="shape")


def _make_adjacent(reference: Reference) -> Reference:
    """Move an overlapping reference to the right of the target."""
    image = np.hstack([np.zeros_like(reference.image), reference.image])
    return replace(reference, image=image, window=(0, 0, *reference.target_shape))


def _make_pattern(shape: tuple[int, int], settings: ReferenceSettings) -> np.ndarray:
    height, width = shape
    cell_size = settings.feature
    cell_shape = ceil(height / cell_size), ceil(width / cell_size)
    if min(cell_shape) < 2:
        raise InputError(f"`feature` must be smaller than both sides of {format_shape(shape)} px; got {cell_size}.")
    rng = np.random.default_rng(settings.seed)
    match settings.kind:
        case "default":
            cells = _make_default_pattern(cell_shape, rng)
        case "uniform":
            cells = rng.random(cell_shape)
        case "binary":
            cells = rng.random(cell_shape).round()
        case _:
            cells = np.full(cell_shape, float(settings.kind == "flat"))
    image = cells.repeat(cell_size, 0).repeat(cell_size, 1)[:height, :width]
    return np.exp(1j * np.pi * image) if settings.modulation == "phase" and settings.kind != "none" else image


def _make_separated_pattern(shape: tuple[int, int], settings: ReferenceSettings) -> np.ndarray:
    """Return an aperture to the right of the target. The default gap separates the sidebands from the central order."""
    height, width = shape
    aperture_width = settings.width or (width if settings.kind == "block" else settings.feature)
    aperture_height = min(aperture_width, height) if settings.kind == "pinhole" else height
    gap = max(width, aperture_width) if settings.gap is None else settings.gap
    field_shape = height, width + gap + aperture_width
    require_image_shape(field_shape, "The reference")
    image = np.zeros(field_shape, np.float32)
    image[(height - aperture_height) // 2 : (height + aperture_height) // 2, width + gap :] = 1
    return image


def _make_default_pattern(shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Return thresholded power-law noise whose high frequencies are concentrated at the edges.

    A 1/f spectrum exceeds that of a typical image at every frequency. Reference light near an edge displaces the twin
    image outside the target's support, and the sloped threshold breaks the symmetry at the lowest frequencies.
    """
    frequency = make_radial_frequency(shape, half=True).astype(np.float32)
    frequency[0, 0] = np.inf
    spectrum = np.exp(2j * np.pi * rng.random(frequency.shape, np.float32)) / frequency**SPECTRAL_EXPONENT
    high_pass = np.minimum(frequency / HIGH_PASS_FREQUENCY, 1)
    y = np.linspace(-1, 1, shape[0], dtype=np.float32)[:, None]
    x = np.linspace(-1, 1, shape[1], dtype=np.float32)
    envelope = np.exp(LOG_EDGE_GAIN * np.maximum(abs(y), abs(x)))
    low_frequency_noise = fft.irfft2(spectrum * (1 - high_pass), shape)
    noise = low_frequency_noise + fft.irfft2(spectrum * high_pass, shape) * envelope / envelope.mean()
    return (noise > THRESHOLD_SLOPE * noise.std() * (y + x)).astype(np.float32)
