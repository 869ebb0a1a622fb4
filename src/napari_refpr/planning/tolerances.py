"""Tolerance analysis: the magnitude at which each system imperfection lowers the PSNR by 1 dB and by 3 dB."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np

from ..metrics.image_quality import compute_normalized_psnr
from ..metrics.value_range import estimate_value_map
from ..references.construction import make_reference
from ..reporting.planning import TOLERANCE_HEADER, format_tolerance_summary, make_tolerance_row
from ..runtime.errors import InputError, convert_memory_errors
from ..runtime.progress import Progress, ProgressCallback, ignore_progress, replace_progress
from ..schema.bench import Bench
from ..schema.detector import Detector
from ..schema.geometry import Geometry
from ..schema.images import Array, Images, ImageStack
from ..schema.reference import Reference
from ..schema.settings import DeviceName, SpecimenKind
from ..schema.simulation import SimulationSettings
from ..schema.solver import SolverSettings
from ..schema.value_map import InputUnits, ValueMap
from ..simulation.recorder import RandomStream
from ..simulation.simulator import Simulation
from ..solver.api import make_solver, run_reconstruction
from .experiment import run_experiment
from .preparation import as_single_plane, with_automatic_exposures

PSNR_LOSSES_DB = (1, 3)
DEFAULT_PHOTONS = 1e4
CROP_SIZE_PX = 64
"""Without a reference, a central crop of this size is analyzed."""
MIN_TOTAL_PIXEL_COUNT = CROP_SIZE_PX**2
"""The noise is drawn for as many copies of the image as have this many pixels together."""
CONTINUATION_ITERATION_COUNT = 24
"""Without calibration, the solver runs this long from its solution for the ideal bench."""
MAX_EVALUATION_COUNT = 8
MAX_EXCESS_RATIO = 2.5
MAX_BRACKET_RATIO = 1.5
"""A tolerance is located once an excess error is within the first factor of its target, or two magnitudes within the
second factor bracket it."""
EXCESS_RANGE = 0.01, 100
"""An excess error is clipped to this range, outside which it no longer follows a power of the magnitude."""
BASELINE_ERRORS = {"stray_light": 1e-9}
"""A negligible imperfection, which makes the bench non-ideal so that it is calibrated."""


@dataclass(frozen=True)
class Imperfection:
    label: str
    max_magnitude: float
    is_attenuation: bool = False
    """Whether the field of ``Bench`` is 1 − magnitude."""


IMPERFECTIONS = {
    "coherence": Imperfection("Coherence blur (px)", 0.6),
    "visibility": Imperfection("Visibility loss", 0.4, is_attenuation=True),
    "stray_light": Imperfection("Stray light", 0.3),
    "mask_blur": Imperfection("Mask blur (px)", 1.2),
    "mask_shift": Imperfection("Mask shift (px)", 1.0),
    "mask_leak": Imperfection("Mask leak", 0.3),
    "brightness": Imperfection("Reference attenuation", 0.5, is_attenuation=True),
    "falloff": Imperfection("Beam fall-off", 0.6),
    "wavefront": Imperfection("Wavefront (rad)", 2.0),
    "drift": Imperfection("Phase drift (rad)", 2.0),
}


@dataclass(frozen=True)
class Tolerances:
    """The result of ``tolerances``.

    Attributes
    ----------
    uncalibrated : dict of str to (float, float)
        By field of ``Bench``, the magnitudes that lower the PSNR by 1 dB and by 3 dB from ``ideal_db``. Infinity means
        more than the largest magnitude that was tested.
    calibrated : dict of str to (float, float)
        The same after calibration, relative to ``calibrated_db``.
    ideal_db, calibrated_db : float
        The PSNR without imperfections, before and after calibration.
    """

    uncalibrated: dict[str, tuple[float, ...]]
    calibrated: dict[str, tuple[float, ...]]
    ideal_db: float
    calibrated_db: float
    settings: SimulationSettings
    value_map: ValueMap

    HEADER = TOLERANCE_HEADER

    def rows(self) -> list[tuple[str, ...]]:
        """Return one formatted row for each imperfection, with the columns of ``HEADER``."""
        rows = []
        for name, uncalibrated in self.uncalibrated.items():
            imperfection = IMPERFECTIONS[name]
            magnitudes = (*uncalibrated, *self.calibrated[name])
            rows.append(make_tolerance_row(imperfection.label, magnitudes, imperfection.max_magnitude))
        return rows

    def summary(self) -> str:
        """Return a description of the baseline quality and of the table."""
        return format_tolerance_summary(
            photons=self.settings.photons,
            calibration_frame_count=self.settings.bench.calibration_frames,
            ideal_psnr_db=self.ideal_db,
            calibrated_psnr_db=self.calibrated_db,
            value_map=self.value_map,
        )


@convert_memory_errors()
def tolerances(
    image: Images,
    reference: Reference | None = None,
    *,
    errors: Sequence[str] | None = None,
    photons: float | None = None,
    seed: int | None = None,
    oversampling: float = 2,
    units: InputUnits = "auto",
    value_range: tuple[float, float] | None = None,
    specimen: SpecimenKind = "amplitude",
    max_phase: float = 1,
    pixel_size_um: float | None = None,
    detector: Detector | str | dict[str, Any] = "ideal",
    bench: Bench | str | dict[str, Any] = "ideal",
    geometry: Geometry | dict[str, Any] | None = None,
    device: DeviceName = "auto",
) -> Tolerances:
    """Find the magnitude at which each system imperfection lowers the PSNR by 1 dB and by 3 dB.

    Each imperfection is simulated alone, with and without calibration.

    Parameters
    ----------
    image : array or ImageStack, shape (Y, X)
        The specimen.
    reference : Reference, optional
        By default, the central 64 × 64 px are analyzed with the result of ``make_reference``.
    errors : sequence of str, optional
        The names of the fields of ``Bench`` to analyze. By default all.
    photons : float, optional
        Incident photons per target pixel; by default 10,000.
    bench : Bench, str or dict
        Only its ``calibration_frames`` is used.
    seed, oversampling, units, value_range, specimen, max_phase, pixel_size_um, detector, geometry, device
        As for ``simulate``.

    Returns
    -------
    Tolerances
        Has ``uncalibrated``, ``calibrated``, ``rows()`` and ``summary()``.

    Examples
    --------
    >>> image = np.random.default_rng(0).random((16, 16))
    >>> result = tolerances(image, errors=["mask_leak"], photons=100, seed=0, bench={"calibration_frames": 2})
    >>> list(result.uncalibrated)
    ['mask_leak']
    """
    settings = SimulationSettings.from_keywords(locals() | {"photons": photons or DEFAULT_PHOTONS})
    return run_tolerance_analysis(image, reference, settings, errors)


def run_tolerance_analysis(
    image: Images,
    reference: Reference | None,
    settings: SimulationSettings,
    errors: Sequence[str] | None = None,
    on_progress: ProgressCallback = ignore_progress,
) -> Tolerances:
    names = list(IMPERFECTIONS if errors is None else errors)
    if unknown_names := [name for name in names if name not in IMPERFECTIONS]:
        raise InputError(f"`errors` must be among {', '.join(IMPERFECTIONS)}; got {unknown_names[0]!r}.")
    if settings.hologram:
        raise InputError(
            f"`hologram` must be None, as tolerances are for the far field; got {settings.hologram.kind!r}."
        )
    step_count = 2 * len(names)
    on_step = replace_progress(on_progress, Progress("Baseline", 0, step_count))
    evaluator = BenchEvaluator(as_single_plane(image), reference, settings, on_step)
    uncalibrated_db = evaluator.measure_psnr(BASELINE_ERRORS, on_step, calibrate=False)
    calibrated_db = evaluator.measure_psnr(BASELINE_ERRORS, on_step, calibrate=True)
    uncalibrated = {}
    calibrated = {}
    for index, name in enumerate(names):
        label = IMPERFECTIONS[name].label
        on_step = replace_progress(on_progress, Progress(label, 2 * index, step_count))
        uncalibrated[name] = evaluator.find_tolerances(name, uncalibrated_db, on_step, calibrate=False)
        on_step = replace_progress(on_progress, Progress(label, 2 * index + 1, step_count))
        calibrated[name] = evaluator.find_tolerances(name, calibrated_db, on_step, calibrate=True)
    ideal_db = evaluator.compute_mean_psnr(evaluator.ideal_images)
    return Tolerances(uncalibrated, calibrated, ideal_db, calibrated_db, evaluator.settings, evaluator.value_map)


class BenchEvaluator:
    """Reconstructs one specimen, at a fixed dose and with common noise, on benches with different imperfections."""

    def __init__(
        self,
        target: ImageStack,
        reference: Reference | None,
        settings: SimulationSettings,
        on_progress: ProgressCallback,
    ) -> None:
        if reference is None:
            if settings.units == "auto" and not settings.value_range:  # The crop alone may suggest other units.
                value_map = estimate_value_map(target, "`image`")
                is_transmittance = (value_map.low, value_map.high) == (0, 1)
                settings = settings.replace(units="transmittance" if is_transmittance else "arbitrary")
            top, left = (max(side - CROP_SIZE_PX, 0) // 2 for side in target.data.shape)
            target = target[top : top + CROP_SIZE_PX, left : left + CROP_SIZE_PX]
            reference = make_reference(target.data.shape)
        copy_count = ceil(MIN_TOTAL_PIXEL_COUNT / target.data.size)
        self.targets = ImageStack(np.stack([target.data] * copy_count), target.grid.with_rank(3))
        self.reference = reference
        settings = settings.replace(photons=settings.photons or DEFAULT_PHOTONS, copies=None)
        simulation = Simulation(self.targets, reference, settings)
        self.settings = simulation.settings
        self.value_map = simulation.value_map
        self.solver_settings = SolverSettings(device=settings.device)
        ideal_measurement = self._make_simulation(BASELINE_ERRORS).run(on_progress)
        self.ideal_images = run_reconstruction(ideal_measurement, self.solver_settings, on_progress).image

    def compute_mean_psnr(self, images: Array) -> float:
        return float(compute_normalized_psnr(images, self.targets.data, self.value_map).mean())

    def measure_psnr(self, errors: dict[str, float], on_progress: ProgressCallback, *, calibrate: bool) -> float:
        """Return the mean PSNR in dB on a bench with only these ``errors``, or 0 if its calibration fails."""
        simulation = self._make_simulation(errors)
        if calibrate:
            try:
                solver = make_solver(run_experiment(simulation, on_progress), self.solver_settings)
            except InputError:
                return 0
        else:  # The model is wrong, so a run with automatic stopping would restart until its limit.
            settings = self.solver_settings.replace(layers=CONTINUATION_ITERATION_COUNT)
            solver = make_solver(simulation.run(on_progress), settings, initial_estimate=self.ideal_images)
        solver.advance_to(on_progress=on_progress)
        return self.compute_mean_psnr(solver.get_result().image)

    def find_tolerances(
        self, name: str, baseline_db: float, on_progress: ProgressCallback, *, calibrate: bool
    ) -> tuple[float, ...]:
        """Return the magnitude of the imperfection ``name`` for each of ``PSNR_LOSSES_DB``."""
        imperfection = IMPERFECTIONS[name]
        scale = 1 / self._compute_unit_drift_rms() if name == "drift" else 1

        def measure_loss_db(magnitude: float) -> float:
            errors = {name: 1 - magnitude if imperfection.is_attenuation else scale * magnitude}
            return baseline_db - self.measure_psnr(errors, on_progress, calibrate=calibrate)

        return search_tolerances(measure_loss_db, imperfection.max_magnitude)

    def _compute_unit_drift_rms(self) -> float:
        """Return the RMS of the phases that are drawn for ``drift`` = 1, which is far from 1 for few planes."""
        recorder = self._make_simulation({"drift": 1}).recorder
        phases = recorder.sample_drift_phases(range(len(self.targets.data)), RandomStream.SPECIMEN_NOISE)
        return float(np.sqrt(np.mean(phases**2)))

    def _make_simulation(self, errors: dict[str, float]) -> Simulation:
        settings = self.settings.replace(bench=self.settings.bench.with_only_errors(**errors))
        return with_automatic_exposures(Simulation(self.targets, self.reference, settings))


def search_tolerances(measure_loss_db: Callable[[float], float], max_magnitude: float) -> tuple[float, ...]:
    """Return the magnitude for each of ``PSNR_LOSSES_DB``, by a secant search that starts at ``max_magnitude``."""
    losses_db = {}
    magnitude = max_magnitude
    for _ in range(MAX_EVALUATION_COUNT):
        losses_db[magnitude] = measure_loss_db(magnitude)
        estimates = [interpolate_tolerance(target_db, losses_db) for target_db in PSNR_LOSSES_DB]
        pending = [estimate.magnitude for estimate in estimates if not estimate.is_located]
        if not pending:
            break
        magnitude = geometric_mean(pending)
    return tuple(estimate.magnitude for estimate in estimates)


class ToleranceEstimate(NamedTuple):
    magnitude: float
    is_located: bool


def interpolate_tolerance(target_db: float, losses_db: dict[float, float]) -> ToleranceEstimate:
    """Return the lowest magnitude at which the loss reaches ``target_db``, given the losses at some magnitudes.

    The excess error, which is the relative increase of the mean squared error, is a power of the magnitude between two
    measurements. Below the lowest magnitude it is quadratic, as for any error that is linear in the image.
    """
    magnitudes = sorted(losses_db)
    excess_errors = np.clip([10 ** (losses_db[magnitude] / 10) - 1 for magnitude in magnitudes], *EXCESS_RANGE)
    log_ratios = np.log(excess_errors / (10 ** (target_db / 10) - 1))
    if log_ratios.max() < 0:
        return ToleranceEstimate(np.inf, is_located=True)
    upper = int(np.argmax(log_ratios >= 0))
    bracket = slice(max(upper - 1, 0), upper + 1)
    is_located = bool(abs(log_ratios[bracket]).min() < np.log(MAX_EXCESS_RATIO))
    if upper == 0:
        return ToleranceEstimate(float(magnitudes[0] * np.exp(-log_ratios[0] / 2)), is_located)
    magnitude = float(np.exp(np.interp(0, log_ratios[bracket], np.log(magnitudes[bracket]))))
    return ToleranceEstimate(magnitude, is_located or magnitudes[upper] < MAX_BRACKET_RATIO * magnitudes[upper - 1])
