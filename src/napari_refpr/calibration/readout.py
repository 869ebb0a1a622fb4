"""Conversion of raw camera values to counts, and selection of the frames to calibrate on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np

from ..numerics.hot_pixels import detect_isolated_spikes
from ..operators.exposures import merge_exposures
from ..runtime.errors import InputError
from ..schema.calibration import CalibrationSettings
from ..schema.detector import Detector
from ..schema.images import Array, Images, is_lazy
from ..schema.measurement import Measurement
from .observation import Observation
from .pixels import broadcast_calibration_frames, detect_gaps, detect_saturation_level, subtract_dark

MAX_COMPARED_PLANES = 16
MAX_CANDIDATE_PLANES = 3
"""Of a long stack, this many of the compared planes are searched for the pattern."""
MIN_SIGNAL_FRACTION = 0.02
"""The fraction of a frame's pixels that must be above the dark level."""
MAX_REPEAT_DISTANCE_RATIO = 2
"""A repeat is an outlier if its distance from the median frame exceeds this multiple of the median distance."""
DISTANCE_SAMPLE_SIZE = 8192
MIN_DRIFT_SIGMA_RATIO = 5
"""Flats differ in phase if their brightest pixels have this many times the standard deviation of the others."""
DRIFT_TEST_PIXEL_COUNT = 20
MAX_FLAT_COUNT = 4


@dataclass(frozen=True)
class Readout:
    """The raw frames, and the corrections that apply to every frame of their camera."""

    raw_measurement: Measurement
    candidate_planes: np.ndarray
    """Raw values of shape (planes, exposures, rows, columns), sorted by their distance from the median plane."""
    dark: np.ndarray
    raw_saturation: float
    amplitudes: bool
    mask: np.ndarray
    """True at detector gaps and where the user's mask is."""
    detector: Detector
    median_counts: float
    is_offset_stray_light: bool
    """Whether an offset that remains after dark subtraction is stray light, and not the camera's bias."""

    @classmethod
    def from_measurement(
        cls, raw: Measurement, settings: CalibrationSettings, dark: float | Images | None, mask: Images | None
    ) -> Self:
        dark_frames = broadcast_calibration_frames(0 if dark is None else dark, raw.frame_shape, "`dark`")
        mean_dark = dark_frames.mean(0, dtype=np.float32)
        indices = np.linspace(0, raw.plane_count - 1, min(raw.plane_count, MAX_COMPARED_PLANES)).round().astype(int)
        planes = np.asarray(raw.frames[indices])
        planes = planes[np.argsort(_compute_distances_from_median(planes), kind="stable")]
        raw_saturation = settings.saturation or detect_saturation_level(planes[0])
        is_masked = detect_gaps(planes[0].max(0))
        if mask is not None:
            is_masked |= broadcast_calibration_frames(mask, raw.frame_shape, "`mask`").any(0)
        counts, saturation = subtract_dark(planes[0], mean_dark, raw_saturation, settings.amplitudes)
        return cls(
            raw_measurement=raw,
            candidate_planes=planes[:MAX_CANDIDATE_PLANES],
            dark=mean_dark,
            raw_saturation=raw_saturation,
            amplitudes=settings.amplitudes,
            mask=is_masked,
            detector=raw.instrument.detector.replace(saturation=saturation if np.isfinite(saturation) else None),
            median_counts=float(np.nanmedian(abs(counts.max(0)))) if np.isfinite(counts).any() else 0,
            is_offset_stray_light=dark is not None or len(counts) > 1,
        )

    def correct_stack(self, offset: float) -> Array:
        """Return the counts of all frames minus ``offset``, with NaN at each frame's spikes, such as cosmic rays."""
        # A lazy result refers only to these values, so that Dask does not hash or retain the candidate planes.
        dark = self.dark
        raw_saturation = self.raw_saturation
        amplitudes = self.amplitudes

        def correct_frames(raw: np.ndarray) -> np.ndarray:
            counts = subtract_dark(raw, dark, raw_saturation, amplitudes)[0] - np.float32(offset)
            return np.where(detect_isolated_spikes(counts), np.float32(np.nan), counts)

        raw: Any = self.raw_measurement.counts
        if is_lazy(raw):
            return raw.rechunk({-2: -1, -1: -1}).map_blocks(correct_frames, dtype=np.float32)
        return correct_frames(raw)

    def iterate_candidates(self) -> Iterator[Observation]:
        """Yield the candidate planes that have a signal, of which there must be at least one."""
        observations = map(self._merge_exposures, self.candidate_planes)
        usable = (observation for observation in observations if _has_signal(observation.frame))
        first = next(usable, None)
        if first is None:
            raise _make_no_signal_error("`frames`")
        yield first
        yield from usable

    def read_blank(self, frames: Images) -> Observation:
        return _average_repeats(self._read_repeats(frames, "`blank`"))

    def read_flats(self, frames: Images) -> list[Observation]:
        """Return the mean flat or, if the phase between the arms differs among the repeats, the first few repeats."""
        repeats = self._read_repeats(frames, "`flat`")
        has_phase_drift = len(repeats) > 1 and _has_phase_drift(repeats)
        flats = repeats[:MAX_FLAT_COUNT] if has_phase_drift else [_average_repeats(repeats)]
        transparent_target = np.ones(self.raw_measurement.instrument.target_shape, np.float32)
        return [
            replace(flat, target=transparent_target, interference_group=f"interference_{index}")
            for index, flat in enumerate(flats)
        ]

    def _read_repeats(self, frames: Images, label: str) -> list[Observation]:
        """Return one observation for each repeat that is not an outlier."""
        raw = broadcast_calibration_frames(frames, self.raw_measurement.frame_shape, label)
        exposure_count = len(self.detector.exposures)
        if len(raw) % exposure_count:
            raise InputError(
                f"{label} must have a multiple of {exposure_count} frames, one per exposure; got {len(raw)}."
            )
        repeats = [self._merge_exposures(plane) for plane in raw.reshape(-1, exposure_count, *raw.shape[1:])]
        if len(repeats) > 2:
            distances = _compute_distances_from_median(np.array([repeat.frame for repeat in repeats]))
            repeats = list(compress(repeats, distances <= MAX_REPEAT_DISTANCE_RATIO * np.median(distances)))
        if not _has_signal(repeats[0].frame):
            raise _make_no_signal_error(label)
        for repeat in repeats:
            repeat.frame[detect_isolated_spikes(repeat.frame)] = np.nan
        return repeats

    def _merge_exposures(self, raw: np.ndarray) -> Observation:
        """Merge (exposures, rows, columns) into one frame, scaled to the total dose."""
        counts = subtract_dark(raw[None], self.dark, self.raw_saturation, self.amplitudes)[0]
        # The read noise only downweights the short exposures at dim pixels, so its value is not critical.
        detector = self.detector.replace(read_noise=self.median_counts**0.5)
        instrument = replace(self.raw_measurement.instrument, detector=detector, mask=self.mask)
        merged = merge_exposures(instrument, counts, None)
        dose_fraction = np.broadcast_to(merged.dose_fraction, merged.electrons.shape)[0]
        frame = np.where(dose_fraction > 0, merged.electrons[0] / np.maximum(dose_fraction, 1e-12), np.nan)
        exposure_fraction = np.minimum(dose_fraction / max(detector.exposure_fractions), 1).clip(1e-12)
        return Observation(frame.astype(np.float32), target=None, exposure_fraction=exposure_fraction)


def _average_repeats(repeats: list[Observation]) -> Observation:
    return Observation(
        np.mean([repeat.frame for repeat in repeats], axis=0),
        target=None,
        repeat_count=len(repeats),
        exposure_fraction=np.mean([repeat.exposure_fraction for repeat in repeats], axis=0),
    )


def _has_signal(frame: np.ndarray) -> bool:
    return bool((frame > 0).mean() > MIN_SIGNAL_FRACTION and np.nanmax(frame) > np.nanmin(frame))


def _make_no_signal_error(label: str) -> InputError:
    return InputError(
        f"{label} has no signal: it is constant, or at most {MIN_SIGNAL_FRACTION:.0%} of its pixels are above the "
        "dark level. Check it against `dark` and `mask`."
    )


def _compute_distances_from_median(frames: np.ndarray) -> np.ndarray:
    """Return each frame's mean absolute amplitude difference from the median frame, on a sample of pixels."""
    pixels = frames.reshape(len(frames), -1)
    sample = pixels[:, :: pixels.shape[1] // DISTANCE_SAMPLE_SIZE | 1].astype(float)
    amplitudes = np.sqrt(abs(np.nan_to_num(sample, posinf=0, neginf=0)))
    return abs(amplitudes - np.median(amplitudes, axis=0)).mean(1)


def _has_phase_drift(flats: list[Observation]) -> bool:
    """Test the brightest pixels: without a specimen, only they receive light from both arms."""
    amplitudes = np.sqrt(np.array([flat.frame.ravel() for flat in flats]).clip(0))
    is_valid = np.isfinite(amplitudes).all(0)
    sigma = (amplitudes.std(0) * np.sqrt(np.ravel(flats[0].exposure_fraction)))[is_valid]
    order = np.argsort(amplitudes.mean(0)[is_valid])
    brightest_sigma = sigma[order[-DRIFT_TEST_PIXEL_COUNT:]].mean()
    upper_half_sigma = sigma[order[len(order) // 2 :]].mean()
    return bool(brightest_sigma > MIN_DRIFT_SIGMA_RATIO * upper_half_sigma)
