"""Simulation of a whole image stack, from the target to an uncalibrated ``Measurement``."""

import secrets
from math import prod
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from ..metrics.value_range import estimate_value_map
from ..numerics.batching import iterate_batch_slices
from ..reporting.planning import describe_saturation
from ..runtime.errors import InputError
from ..runtime.memory import require_memory
from ..runtime.messages import format_shape
from ..runtime.progress import Progress, ProgressCallback, ignore_progress
from ..schema.images import Array, Images, ImageStack, as_stack, is_lazy, require_finite
from ..schema.measurement import Measurement
from ..schema.reference import Reference
from ..schema.simulation import SimulationSettings
from ..schema.value_map import ValueMap
from .camera import compute_exposure_series, compute_saturation_photons
from .optical_setup import build_optical_setup
from .recorder import Recorder

CHUNK_PIXELS = 2**20
"""The number of camera pixels that are simulated at once."""
MAX_PHASE_RAD = 1000
"""The upper bound of ``max_phase``."""
ROTATION_STREAM = 2**32
"""Entropy for the angles of the rotated copies, which is distinct from every ``RandomStream``."""


class SaturationForecast(NamedTuple):
    message: str
    exposures: tuple[float, ...]
    """Relative exposure times that avoid saturation."""


class Simulation:
    """A validated simulation with a fixed seed. With ``settings.hologram``, ``reference`` is ignored."""

    def __init__(
        self,
        target: Images,
        reference: Reference | None,
        settings: SimulationSettings,
        operators: tuple[Any, Any] | None = None,
    ) -> None:
        stack = as_stack(target, "`target`")
        if not is_lazy(stack.data):
            require_memory(4 * settings.oversampling**2 * stack.data.size, "Simulating this stack")
        self.target = stack.data
        self.operators = operators
        self.stack_shape = _get_stack_shape(stack.data.shape, settings.copies)
        self.grid = stack.grid.with_rank(2) if settings.copies else stack.grid
        if settings.pixel_size_um:
            self.grid = self.grid.replace(pixel_size_um=(settings.pixel_size_um,) * 2)
        self.setup = build_optical_setup(settings, reference, stack.data.shape, self.grid.pixel_size_um, operators)
        self.value_map = _build_value_map(stack, settings)
        self.seed = secrets.randbits(31) if settings.seed is None else settings.seed
        self.settings = settings.replace(
            seed=self.seed, specimen=self.value_map.specimen, max_phase=self.value_map.max_phase
        )
        self.angles = np.random.default_rng([self.seed, ROTATION_STREAM]).uniform(0, 2 * np.pi, settings.copies or 0)
        self.recorder = Recorder(self.setup, self.settings, self.value_map)

    def run(self, on_progress: ProgressCallback = ignore_progress) -> Measurement:
        """Return the frames with the nominal instrument, which lacks the system imperfections."""
        if is_lazy(self.target) and not self.settings.copies:
            frames = self._record_lazily()
        else:
            frames = self._record_eagerly(on_progress)
        provenance: dict[str, Any] = {"simulation": self.settings.model_dump(mode="json")}
        if self.settings.copies:
            provenance["angles"] = self.angles.tolist()
        instrument = self.recorder.nominal_instrument
        plane_shape = self.recorder.output_shape if instrument.exposure_count > 1 else instrument.frame_shape
        return Measurement(
            frames.reshape(*self.stack_shape, *plane_shape),
            instrument=instrument,
            grid=self.grid,
            is_ideal=self.settings.bench.is_ideal,
            provenance=provenance,
        )

    def get_target_planes(self, plane_slice: slice) -> np.ndarray:
        """Return the ground truth (planes, Y, X) of these frames, in the target's units."""
        planes = self.target.reshape(-1, *self.target.shape[-2:])
        if not self.settings.copies:
            return np.asarray(planes[plane_slice])
        plane = np.asarray(planes[0], np.result_type(planes.dtype, np.float32))
        angles_deg = np.degrees(self.angles[plane_slice])
        return np.array([ndimage.rotate(plane, angle, reshape=False, mode="nearest") for angle in angles_deg])

    def compute_fields(self, plane_slice: slice) -> np.ndarray:
        """Return the transmission (planes, Y, X) of the specimen in these frames."""
        value_map = self.value_map.select_planes(self.stack_shape, plane_slice)
        return value_map.to_field(self.get_target_planes(plane_slice))

    def forecast_saturation(self) -> SaturationForecast:
        """Predict the saturation from the first and the brightest plane."""
        detector = self.settings.detector
        fields = [self.compute_fields(slice(index, index + 1)) for index in {0, self._find_brightest_plane()}]
        if not self.settings.bench.is_ideal:
            fields.append(np.ones_like(fields[0]))  # Flats are recorded with the same exposures.
        mean_photons = (self.settings.photons or 0) * self.recorder.compute_intensity(np.concatenate(fields)).max(0)
        exposures = compute_exposure_series(mean_photons.max(), detector)
        is_saturated = mean_photons * min(detector.exposure_fractions) > compute_saturation_photons(detector)
        return SaturationForecast(describe_saturation(int(is_saturated.sum()), exposures), exposures)

    def with_suggested_exposures(self) -> Simulation:
        detector = self.settings.detector.replace(exposures=self.forecast_saturation().exposures)
        settings = self.settings.replace(detector=detector)
        return Simulation(ImageStack(self.target, self.grid), self.setup.reference, settings, self.operators)

    def _find_brightest_plane(self) -> int:
        """Return the index of the plane with the highest intensity at zero frequency."""
        if self.settings.copies:
            return 0
        reference_sum = self.setup.reference.image.sum()
        batches = iterate_batch_slices(prod(self.stack_shape), prod(self.target.shape[-2:]), 4 * CHUNK_PIXELS)
        amplitudes = [abs(self.compute_fields(batch).sum((1, 2)) + reference_sum) for batch in batches]
        return int(np.concatenate(amplitudes).argmax())

    def _record_eagerly(self, on_progress: ProgressCallback) -> np.ndarray:
        plane_count = prod(self.stack_shape)
        output_shape = self.recorder.output_shape
        description = f"Simulating {plane_count:,} planes of {format_shape(output_shape[1:])} px"
        require_memory(4 * plane_count * prod(output_shape), description)
        frames = np.empty((plane_count, *output_shape), np.float32)
        for batch in iterate_batch_slices(plane_count, prod(output_shape), CHUNK_PIXELS):
            frames[batch] = self.recorder.record_frames(self.compute_fields(batch), batch.start)
            on_progress(Progress("Simulating", batch.stop, plane_count))
        return frames

    def _record_lazily(self) -> Array:
        import dask.array

        # The task must not capture ``self``, or dask would serialize the whole target with it.
        recorder = self.recorder
        value_map = self.value_map
        stack_shape = self.stack_shape
        planes: Any = self.target.reshape(-1, *self.target.shape[-2:])
        planes = planes.rechunk((max(1, 4 * CHUNK_PIXELS // prod(recorder.output_shape)), -1, -1))
        planes_per_block = planes.chunksize[0]

        def record_block(block: np.ndarray, block_id: tuple[int, ...]) -> np.ndarray:
            first_index = block_id[0] * planes_per_block
            block_value_map = value_map.select_planes(stack_shape, slice(first_index, first_index + len(block)))
            return recorder.record_frames(block_value_map.to_field(block), first_index)

        chunks = (planes.chunks[0], *recorder.output_shape)
        meta = np.empty((0,) * 4, np.float32)
        return dask.array.map_blocks(record_block, planes, chunks=chunks, new_axis=1, meta=meta)


def _build_value_map(stack: ImageStack, settings: SimulationSettings) -> ValueMap:
    is_complex = stack.data.dtype.kind == "c"
    if settings.value_range and not is_complex:
        require_finite(stack.data, "`target`")
        value_map = ValueMap(low=settings.value_range[0], high=settings.value_range[1])
    else:
        value_map = estimate_value_map(stack, "`target`", settings.units)
    if settings.units == "radians":
        if is_complex or value_map.span > MAX_PHASE_RAD:
            raise InputError(
                f"`target` must be real and span at most {MAX_PHASE_RAD:,} rad for units='radians'; "
                f"got {stack.data.dtype} from {value_map.low:g} to {value_map.high:g}."
            )
        return value_map.replace(specimen="phase", max_phase=float(value_map.span))
    specimen = "complex" if is_complex else settings.specimen
    if specimen == "complex":
        value_map = ValueMap(high=float(np.abs([value_map.low, value_map.high]).max()))
    return value_map.replace(specimen=specimen, max_phase=settings.max_phase)


def _get_stack_shape(target_shape: tuple[int, ...], copy_count: int | None) -> tuple[int, ...]:
    if not copy_count:
        return target_shape[:-2]
    plane_count = prod(target_shape[:-2])
    if plane_count > 1:
        raise InputError(f"`copies` requires a `target` of one plane; got {plane_count:,} planes.")
    return (copy_count,)
