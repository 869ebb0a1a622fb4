"""Simulated acquisition: from the specimen's transmission to camera counts."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from enum import IntEnum
from itertools import product, repeat
from math import prod

import numpy as np
import torch

from ..numerics.batching import iterate_batch_slices
from ..runtime.memory import require_memory
from ..runtime.messages import format_shape
from ..schema.instrument import Instrument
from ..schema.simulation import SimulationSettings
from ..schema.value_map import ValueMap
from .bench import apply_imperfections, predict_intensity
from .camera import PixelDefects, sample_counts
from .holographic_microscope import apply_pupil
from .optical_setup import OpticalSetup

BYTES_PER_CAMERA_PIXEL = 40
MAX_STRIP_PIXEL_COUNT = 2**20
"""A larger frame is divided into strips with independent random streams, which threads sample in parallel."""


class RandomStream(IntEnum):
    """Entropy that is appended to the seed to obtain independent random generators."""

    SPECIMEN_NOISE = 1
    IMPERFECTIONS = 2
    PHASE_DRIFT = 3
    BLANK_NOISE = 4
    FLAT_NOISE = 5


class Recorder:
    """Records frames with ``true_instrument``, and describes them to the solver by ``nominal_instrument``."""

    def __init__(self, setup: OpticalSetup, settings: SimulationSettings, value_map: ValueMap) -> None:
        require_memory(
            BYTES_PER_CAMERA_PIXEL * prod(setup.frame_shape),
            f"A frame of {format_shape(setup.frame_shape)} px",
            "use a smaller region",
        )
        self.setup = setup
        self.settings = settings
        self.seed = settings.seed or 0

        self.true_instrument = Instrument(setup.reference, setup.frame_shape, optics=setup.optics, value_map=value_map)
        """Before binning, with the system imperfections."""
        if not settings.bench.is_ideal:
            rng = np.random.default_rng([settings.bench.error_seed, RandomStream.IMPERFECTIONS])
            self.true_instrument = apply_imperfections(self.true_instrument, settings.bench, rng)

        detector = settings.detector
        binned_shape = setup.frame_shape[0] // detector.binning, setup.frame_shape[1] // detector.binning
        self.defects = PixelDefects.from_detector(detector, binned_shape)
        self.nominal_instrument = Instrument(
            setup.reference,
            binned_shape,
            settings.photons or _compute_equivalent_photons(settings),
            optics=setup.binned_optics,
            detector=detector,
            noise_model="signal-dependent" if settings.amplitude_noise == "signal-dependent" else "shot",
            mask=self.defects.mask,
            value_map=value_map,
        )
        """The optical design and the detector's specification, without the system imperfections."""

    @property
    def output_shape(self) -> tuple[int, int, int]:
        """(exposures, rows, columns) of the counts of one plane."""
        return self.nominal_instrument.exposure_count, *self.nominal_instrument.frame_shape

    def compute_intensity(self, fields: np.ndarray) -> np.ndarray:
        """Return the binned, noise-free frames (planes, rows, columns) at one photon per target pixel."""
        if self.setup.pupil_cutoff:
            fields = apply_pupil(fields, self.setup.pupil_cutoff)
        intensity = predict_intensity(self.true_instrument, fields)
        binning = self.settings.detector.binning
        if binning > 1:
            row_count, column_count = self.nominal_instrument.frame_shape
            intensity = intensity[:, : row_count * binning, : column_count * binning]
            intensity = intensity.reshape(-1, row_count, binning, column_count, binning).sum((2, 4))
        intensity[:, self.defects.is_dark] = 0
        return intensity

    def record_frames(self, fields: np.ndarray, first_index: int) -> np.ndarray:
        """Return counts (planes, exposures, rows, columns). A plane's noise depends on its index, not on the batch."""
        stream = RandomStream.SPECIMEN_NOISE
        phases = self.sample_drift_phases(range(first_index, first_index + len(fields)), stream)
        if phases.any():
            fields = fields * np.exp(-1j * phases)[:, None, None]
        return self._expose_frames(self.compute_intensity(fields), first_index, stream)

    def _expose_frames(self, intensity: np.ndarray, first_index: int, stream: RandomStream) -> np.ndarray:
        counts = np.empty((len(intensity), *self.output_shape), np.float32)
        strips = list(iterate_batch_slices(intensity.shape[1], intensity.shape[2], MAX_STRIP_PIXEL_COUNT))

        def record_strip(task: tuple[int, int]) -> None:
            plane_index, strip_index = task
            entropy = [self.seed, int(stream), first_index + plane_index]
            if strip_index:
                entropy.append(strip_index)
            rows = strips[strip_index]
            counts[plane_index, :, rows] = self._add_noise(intensity[plane_index, rows], entropy)

        tasks = list(product(range(len(intensity)), range(len(strips))))
        # Sampling the noise takes most of the time, and NumPy releases the GIL for it.
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            list((pool.map if len(tasks) > 1 else map)(record_strip, tasks))
        if self.defects.is_hot.any():
            hot_levels = np.minimum(self.settings.detector.saturation_level, counts.max((1, 2, 3)))
            counts[..., self.defects.is_hot] = hot_levels[:, None, None]
        return counts

    def record_blanks(self, frame_count: int) -> np.ndarray:
        """Record frames with the target's arm blocked."""
        return self._record_uniform_target(0, frame_count, RandomStream.BLANK_NOISE)

    def record_flats(self, frame_count: int) -> np.ndarray:
        """Record frames with both arms open and no specimen."""
        return self._record_uniform_target(1, frame_count, RandomStream.FLAT_NOISE)

    def _record_uniform_target(self, transmission: float, frame_count: int, stream: RandomStream) -> np.ndarray:
        byte_count = 4 * frame_count * prod(self.output_shape)
        require_memory(byte_count, f"Recording {frame_count:,} blanks and flats", "reduce `bench.calibration_frames`")
        field = np.full((1, *self.nominal_instrument.target_shape), float(transmission))
        phases = self.sample_drift_phases(range(frame_count), stream)
        intensities: Iterable[np.ndarray]
        if transmission and phases.any():
            # The intensity is a + b cos φ + c sin φ, so three phases determine it for all others.
            in_phase, opposed, quadrature = (self.compute_intensity(factor * field) for factor in (1, -1, -1j))
            a = (in_phase + opposed) / 2
            b, c = in_phase - a, quadrature - a
            intensities = ((a + b * np.cos(phase) + c * np.sin(phase)).clip(0) for phase in phases)
        else:
            intensities = repeat(self.compute_intensity(field), frame_count)
        frames = np.concatenate([self._expose_frames(frame, index, stream) for index, frame in enumerate(intensities)])
        return frames if self.nominal_instrument.exposure_count > 1 else frames[:, 0]

    def sample_drift_phases(self, plane_indices: range, stream: RandomStream) -> np.ndarray:
        """Return the phase between the arms in each plane, in radians."""
        drift_rad = self.settings.bench.drift
        if not drift_rad:
            return np.zeros(len(plane_indices))
        entropies = ([self.seed, RandomStream.PHASE_DRIFT, stream, index] for index in plane_indices)
        return np.array([np.random.default_rng(entropy).normal(0, drift_rad) for entropy in entropies])

    def _add_noise(self, intensity: np.ndarray, entropy: list[int]) -> np.ndarray:
        photons = self.nominal_instrument.photons
        if photons is None:
            return intensity
        rng = np.random.default_rng(entropy)
        if self.settings.amplitude_noise == "none":
            # Benches that differ only in their errors then have common noise, which their comparison cancels.
            uses_inversion = not self.settings.bench.is_ideal
            return sample_counts(photons * intensity, self.settings.detector, rng, uses_inversion=uses_inversion)
        return photons * _add_amplitude_noise(np.sqrt(intensity), self.settings, rng) ** 2


def _add_amplitude_noise(amplitude: np.ndarray, settings: SimulationSettings, rng: np.random.Generator) -> np.ndarray:
    """Apply equation 12 of Hyder, Cai and Asif."""
    level = settings.noise_level
    sigma = level if settings.amplitude_noise == "gaussian" else np.sqrt(level * amplitude)
    return np.maximum(amplitude + sigma * rng.standard_normal(amplitude.shape), 0)


def _compute_equivalent_photons(settings: SimulationSettings) -> float | None:
    """Return the dose whose shot noise, of amplitude variance 1 / (4 · photons), matches the model at amplitude 1."""
    if settings.amplitude_noise == "none":
        return None
    variance = settings.noise_level**2 if settings.amplitude_noise == "gaussian" else settings.noise_level
    return 1 / (4 * variance)
