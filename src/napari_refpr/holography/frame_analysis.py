"""The analysis of a hologram's frames that is common to all geometries."""

from dataclasses import dataclass
from math import prod

import numpy as np

from ..calibration.pixels import broadcast_calibration_frames, detect_gaps, detect_saturation_level, subtract_dark
from ..numerics.hot_pixels import detect_isolated_spikes
from ..numerics.local_means import compute_masked_local_mean
from ..runtime.errors import InputError
from ..runtime.memory import require_memory
from ..runtime.messages import format_shape
from ..schema.hologram import HologramSettings
from ..schema.images import Images, ImageStack, as_numeric_array
from ..schema.limits import require_image_shape
from ..schema.optics import Hologram
from .spectrum import PowerSpectrum

MIN_SIDE_PX = 32
BYTES_PER_PIXEL = 200
MAX_SAMPLED_FRAME_COUNT = 5
"""The set-up is estimated from the frame with the most specimen among this many, evenly spaced."""
MIN_RELATIVE_BRIGHTNESS = 0.3
"""A frame is dark below this fraction of the brightest frame's mean."""
MAX_DARK_COUNT = 5
"""Zeros are dead pixels if they outnumber all other values below this level."""
FILL_SIGMA_PX = 1.5


@dataclass(frozen=True)
class FrameAnalysis:
    """The input of a geometry's ``estimate_measurement``. Frames are in counts above the dark level."""

    stack: ImageStack
    settings: HologramSettings
    frame: np.ndarray
    """The plane of ``stack`` with the most specimen, with a local mean in place of invalid pixels."""
    spectrum: PowerSpectrum
    background: np.ndarray | None
    """Scaled to the exposure of ``frame``."""
    background_spectrum: PowerSpectrum | None
    """None if the background is absent or constant."""
    background_mask: np.ndarray | None
    mask: np.ndarray | None
    """True at the pixels that are invalid in every frame."""
    saturation_level: float
    optics: Hologram
    """The explicit settings, and then the geometry."""


def analyze_frames(
    stack: ImageStack,
    settings: HologramSettings,
    background: Images | None,
    dark: float | Images | None,
    background_mask: Images | None,
) -> FrameAnalysis:
    """Validate the input, correct for the camera, and select the frame from which the set-up is estimated."""
    _validate_stack(stack)
    shape = stack.data.shape[-2:]
    optics = _build_optics(stack, settings)
    planes = stack.data.reshape(-1, *shape)
    indices = np.linspace(0, len(planes) - 1, min(len(planes), MAX_SAMPLED_FRAME_COUNT)).round().astype(int)
    raw_frames = [np.asarray(planes[index]) for index in indices]
    raw_frames = [frame for frame in raw_frames if frame.dtype.kind != "f" or np.isfinite(frame).any()]
    if not raw_frames:
        raise InputError("`frames` has no valid pixel: all values are NaN or infinite.")
    dark_frame = 0 if dark is None else _average_frames(dark, shape, "`dark`")
    frames = [_fill_invalid_pixels(frame, dark_frame) for frame in raw_frames]
    spectra = [PowerSpectrum(frame) for frame in frames]
    min_mean = MIN_RELATIVE_BRIGHTNESS * max(spectrum.mean for spectrum in spectra)
    index = int(np.argmax([spectrum.information * (spectrum.mean >= min_mean) for spectrum in spectra]))
    raw_frame, frame, spectrum = raw_frames[index], frames[index], spectra[index]
    if not np.ptp(frame):
        raise InputError(f"`frames` must contain fringes; got the constant value {frame[0, 0]:g}.")
    if spectrum.mean <= 0:
        raise InputError(
            f"The hologram's mean must be positive; got {spectrum.mean:.3g} counts. "
            "Pass the camera's raw values, with no background subtracted, and check `dark`."
        )

    saturation_level = _detect_saturation_level(raw_frame)
    if dark is not None:
        counts, saturation_level = subtract_dark(stack.data, np.asarray(dark_frame), saturation_level, amplitudes=False)
        stack = ImageStack(counts, stack.grid, stack.name)
    mask = _detect_dead_pixels(raw_frame) | (False if len(planes) > 1 else detect_isolated_spikes(raw_frame))

    mean_background = background_spectrum = None
    if background is not None:
        mean_background = _fill_invalid_pixels(_average_frames(background, shape, "`background`"), dark_frame)
        if not mean_background.mean() > 0:
            raise InputError(f"`background` must have a positive mean; got {mean_background.mean():.3g} counts.")
        mean_background *= _estimate_exposure_ratio(frame, mean_background)
        background_spectrum = PowerSpectrum(mean_background) if np.ptp(mean_background) else None
    return FrameAnalysis(
        stack,
        settings,
        frame,
        spectrum,
        mean_background,
        background_spectrum,
        None if background_mask is None else _convert_background_mask(background_mask, shape),
        mask if mask.any() else None,
        saturation_level,
        optics,
    )


def _validate_stack(stack: ImageStack) -> None:
    shape = stack.data.shape[-2:]
    require_image_shape(shape, "`frames`", MIN_SIDE_PX)
    require_memory(BYTES_PER_PIXEL * prod(shape), "This hologram", "use a smaller region")
    if stack.data.dtype.kind == "c":
        raise InputError(f"`frames` must be real camera values; got dtype {stack.data.dtype}.")
    if stack.channel_count > 1:
        raise InputError(f"{stack.name or '`frames`'} has {stack.channel_count} channels: choose one.")


def _build_optics(stack: ImageStack, settings: HologramSettings) -> Hologram:
    if settings.source_mm and (settings.distance_mm or 0) >= settings.source_mm:
        raise InputError(
            f"`distance_mm` must be less than `source_mm` ({settings.source_mm:g} mm), with the specimen between the "
            f"point source and the camera; got {settings.distance_mm:g} mm."
        )
    if region := settings.focus_region:
        top, bottom, left, right = region
        height, width = stack.data.shape[-2:]
        if min(top, left) < 0 or bottom > height or right > width or min(bottom - top, right - left) < MIN_SIDE_PX:
            raise InputError(
                f"`focus_region` must be (top, bottom, left, right) of at least {MIN_SIDE_PX} × {MIN_SIDE_PX} px "
                f"within the frame of {height} × {width} px; got {region}."
            )
    pixel_size_um = stack.pixel_size_um
    return Hologram(
        kind="in-line",
        wavelength_nm=settings.wavelength_nm,
        medium_index=settings.medium_index,
        pitch_um=settings.pitch_um or (pixel_size_um[1] if pixel_size_um else None),
        pixel_aspect=pixel_size_um[0] / pixel_size_um[1] if pixel_size_um else 1,
        distance_mm=settings.distance_mm or 0,
        source_mm=settings.source_mm,
    )


def _average_frames(values: float | Images, shape: tuple[int, ...], label: str) -> np.ndarray:
    mean = broadcast_calibration_frames(values, shape, label).mean(0, dtype=np.float32)
    if not np.isfinite(mean).any():
        raise InputError(f"{label} has no valid pixel: all values are NaN or infinite.")
    return mean


def _convert_background_mask(background_mask: Images, shape: tuple[int, ...]) -> np.ndarray:
    mask = np.asarray(as_numeric_array(background_mask, "`background_mask`")) != 0
    if mask.shape != shape:
        raise InputError(
            f"`background_mask` must be {format_shape(shape)} px like the frames; got {format_shape(mask.shape)}."
        )
    if not mask.any():
        raise InputError("`background_mask` must be nonzero where there is no specimen; got only zeros.")
    return mask


def _detect_saturation_level(raw_frame: np.ndarray) -> float:
    """A noise-free frame of floats repeats its maximum in every fringe, and is not saturated."""
    level = detect_saturation_level(raw_frame)
    return level if level % 1 == 0 else np.inf


def _detect_dead_pixels(raw_frame: np.ndarray) -> np.ndarray:
    """Return the detector's gaps, and the zeros that are not the tail of the frame's histogram."""
    is_zero = raw_frame == 0
    if not is_zero.any():
        return is_zero
    dark_count = np.count_nonzero(raw_frame < MAX_DARK_COUNT)
    return is_zero if 2 * np.count_nonzero(is_zero) > dark_count and is_zero.mean() < 0.5 else detect_gaps(raw_frame)


def _fill_invalid_pixels(raw_frame: np.ndarray, dark: np.ndarray | float) -> np.ndarray:
    frame = np.subtract(raw_frame, dark, dtype=np.float32)
    is_invalid = ~np.isfinite(frame) | detect_isolated_spikes(raw_frame) | _detect_dead_pixels(raw_frame)
    if not is_invalid.any() or is_invalid.all():
        return np.nan_to_num(frame) if is_invalid.any() else frame
    mean = frame[~is_invalid].mean()
    local_mean = compute_masked_local_mean(np.where(is_invalid, np.nan, frame - mean), FILL_SIGMA_PX)
    return np.where(is_invalid, local_mean + mean, frame)


def _estimate_exposure_ratio(frame: np.ndarray, background: np.ndarray) -> float:
    """Return the median ratio of the means of blocks, most of which hold no specimen."""
    height, width = (side // MIN_SIDE_PX * MIN_SIDE_PX for side in frame.shape)
    frame_means, background_means = (
        image[:height, :width].reshape(MIN_SIDE_PX // 2, -1, width).mean(1).reshape(MIN_SIDE_PX**2 // 4, -1).mean(1)
        for image in (frame, background)
    )
    return float(np.median(frame_means / background_means.clip(1e-20)))
