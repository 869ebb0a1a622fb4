"""Comparison of references by simulated reconstruction of the user's images."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from math import ceil
from typing import Any, Literal

import numpy as np

from ..metrics.image_quality import compute_normalized_psnr
from ..reporting.planning import (
    COMPARISON_HEADER,
    LearningBenefit,
    format_comparison_summary,
    make_comparison_plot,
    make_comparison_rows,
)
from ..reporting.plots import Plot
from ..runtime.errors import InputError, convert_memory_errors
from ..runtime.progress import Progress, ProgressCallback, ignore_progress, replace_progress
from ..schema.bench import Bench
from ..schema.detector import Detector
from ..schema.geometry import Geometry
from ..schema.images import Images, ImageStack, as_stack
from ..schema.reference import Reference, as_named_references
from ..schema.settings import DeviceName, SpecimenKind
from ..schema.simulation import SimulationSettings
from ..schema.solver import SolverSettings
from ..schema.value_map import InputUnits
from ..simulation.simulator import Simulation
from ..solver.api import run_reconstruction
from .experiment import run_experiment

ITERATION_FACTORS = (1.5, 2, 3, 5, 10)
"""The multiples of the iteration count with which the baseline tries to match a learned reference."""
MATCH_TOLERANCE_DB = 0.1
"""The precision to which PSNRs are reported."""
MIN_DB_PER_DOUBLING = 0.5
"""Shot noise gives 3 dB. If twice the dose gains less than this, the dose does not limit the PSNR."""


@dataclass(frozen=True)
class Comparison:
    """The result of ``compare_references``.

    Attributes
    ----------
    scores : dict of str to ndarray, shape (images,)
        The PSNR in dB of each image, by the name of the reference.
    benefits : list
        With ``assess_learning``, the gain of each learned reference in iterations and in dose.
    """

    scores: dict[str, np.ndarray]
    photons: float | None
    benefits: list[LearningBenefit]

    HEADER = COMPARISON_HEADER

    def rows(self) -> list[tuple[Any, ...]]:
        """Return one row for each reference: its name, and the mean, median and minimum PSNR in dB."""
        return make_comparison_rows(self.scores)

    def summary(self) -> str:
        """Return the noise level and, with ``assess_learning``, the iterations and the dose that learning saves."""
        return format_comparison_summary(self.photons, self.benefits)

    def plot(self) -> Plot:
        """Return a histogram of each reference's PSNR, for ``save_plot``."""
        return make_comparison_plot(self.scores)


@convert_memory_errors()
def compare_references(
    images: Images,
    references: Mapping[str, Reference],
    *,
    layers: int | None = 10,
    assess_learning: bool = False,
    channel: int | None = None,
    photons: float | None = None,
    seed: int | None = None,
    oversampling: float = 2,
    units: InputUnits = "auto",
    value_range: tuple[float, float] | None = None,
    specimen: SpecimenKind | None = None,
    max_phase: float | None = None,
    amplitude_noise: Literal["none", "gaussian", "signal-dependent"] = "none",
    noise_level: float = 0.01,
    pixel_size_um: float | None = None,
    detector: Detector | str | dict[str, Any] = "ideal",
    bench: Bench | str | dict[str, Any] = "ideal",
    geometry: Geometry | dict[str, Any] | None = None,
    device: DeviceName = "auto",
) -> Comparison:
    """Simulate and reconstruct images with each of several references.

    Parameters
    ----------
    images : array or ImageStack, shape (..., Y, X)
        The test images. They are divided into crops if a reference was learned from smaller crops.
    references : mapping of str to Reference
        The candidates by name.
    layers : int or None
        The number of solver iterations. None iterates until convergence.
    assess_learning : bool
        Whether to measure how many iterations and, with ``photons``, how much dose each learned reference saves over
        the first untrained one of the same size. This takes several more reconstructions.
    channel : int, optional
        Use only this channel of ``images``.
    specimen : {"amplitude", "phase", "complex"}, optional
        By default the specimen type for which the learned references were trained, or else "amplitude".
    max_phase : float, optional
        In radians. Without ``specimen``, it defaults to that of the learned references; otherwise to 1.
    photons, seed, oversampling, units, value_range, amplitude_noise, noise_level, pixel_size_um, detector, bench
        As for ``simulate``.
    geometry, device
        As for ``simulate``.

    Returns
    -------
    Comparison
        Has ``scores``, ``rows()``, ``summary()`` and ``plot()``.

    Examples
    --------
    >>> images = np.random.default_rng(0).random((4, 16, 16))
    >>> candidates = {kind: make_reference(images.shape, kind=kind) for kind in ("default", "flat")}
    >>> compare_references(images, candidates, layers=5).scores["default"].shape
    (4,)
    """
    keywords = dict(locals())
    named_references = as_named_references(references)
    if specimen is None:
        keywords |= get_learned_specimen_settings(named_references)
    else:
        keywords["max_phase"] = 1
    if max_phase is not None:
        keywords["max_phase"] = max_phase
    simulation_settings = SimulationSettings.from_keywords(keywords)
    stack = as_stack(images, "`images`")
    if channel is not None:
        stack = stack.channel(channel)
    solver_settings = SolverSettings(layers=layers, device=device)
    return run_comparison(
        stack, named_references, simulation_settings, solver_settings, assess_learning=assess_learning
    )


def get_learned_specimen_settings(references: Mapping[str, Reference]) -> dict[str, Any]:
    """Return the ``specimen`` and ``max_phase`` for which the learned references were trained."""
    value_maps = [reference.training_value_map for reference in references.values()]
    specimen_types = {(value_map.specimen, value_map.max_phase) for value_map in value_maps if value_map}
    if len(specimen_types) > 1:
        raise InputError(
            f"`references` must be trained for the same (specimen, max_phase); got {sorted(specimen_types)}. "
            "Compare each type separately."
        )
    specimen, max_phase = specimen_types.pop() if specimen_types else ("amplitude", 1)
    return {"specimen": specimen, "max_phase": max_phase}


def select_comparison_shape(references: Iterable[Reference], image_shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the smallest target shape of a learned reference that fits in the images, or else their own (Y, X)."""
    crop_shapes = [
        reference.target_shape
        for reference in references
        if reference.training_value_map and np.less_equal(reference.target_shape, image_shape[-2:]).all()
    ]
    return min(crop_shapes, default=image_shape[-2:])


def run_comparison(
    stack: ImageStack,
    references: Mapping[str, Reference],
    simulation_settings: SimulationSettings,
    solver_settings: SolverSettings,
    on_progress: ProgressCallback = ignore_progress,
    *,
    assess_learning: bool = False,
) -> Comparison:
    if not references:
        raise InputError("`references` must contain at least one reference; got none.")
    targets = _split_into_crops(stack, select_comparison_shape(references.values(), stack.data.shape))
    names = list(references)

    @cache
    def measure_psnr(name: str, iteration_count: int | None, photons: float | None) -> np.ndarray:
        on_step = replace_progress(on_progress, Progress(name, names.index(name), len(names)))
        simulation = Simulation(targets, references[name], simulation_settings.replace(photons=photons))
        measurement = run_experiment(simulation, on_step)
        result = run_reconstruction(measurement, solver_settings.replace(layers=iteration_count), on_step)
        return compute_normalized_psnr(result.image, targets.data, simulation.value_map).ravel()

    photons = simulation_settings.photons
    scores = {name: measure_psnr(name, solver_settings.layers, photons) for name in names}
    benefits = []
    for name, reference in references.items():
        baseline_names = [
            other_name
            for other_name, other in references.items()
            if not other.training_value_map and other.image.shape == reference.image.shape
        ]
        if assess_learning and reference.training_value_map and baseline_names:
            benefits.append(_assess_learning(measure_psnr, name, baseline_names[0], solver_settings.layers, photons))
    return Comparison(scores, photons, benefits)


def _assess_learning(
    measure_psnr: Callable[[str, int | None, float | None], np.ndarray],
    name: str,
    baseline_name: str,
    iteration_count: int | None,
    photons: float | None,
) -> LearningBenefit:
    """Express a PSNR gain as the iterations and as the dose with which the baseline would make up for it."""

    def compute_gain(learned_count: int | None, baseline_count: int | None, baseline_photons: float | None) -> float:
        baseline_psnr_db = measure_psnr(baseline_name, baseline_count, baseline_photons)
        return float(np.mean(measure_psnr(name, learned_count, photons) - baseline_psnr_db))

    gain_db = compute_gain(iteration_count, iteration_count, photons)
    benefit = LearningBenefit(name, baseline_name, iteration_count, gain_db)
    if iteration_count and gain_db > MATCH_TOLERANCE_DB:
        for factor in ITERATION_FACTORS:
            baseline_count = ceil(factor * iteration_count)
            is_matched = compute_gain(iteration_count, baseline_count, photons) <= MATCH_TOLERANCE_DB
            benefit = replace(benefit, baseline_iteration_count=baseline_count, is_matched=is_matched)
            if is_matched:
                break
    if not photons:
        return benefit
    converged_gain_db = compute_gain(None, None, photons)
    # The baseline's PSNR is taken as linear in the logarithm of the dose.
    db_per_doubling = compute_gain(None, None, photons / 2) - converged_gain_db
    dose_ratio = 2 ** (-converged_gain_db / db_per_doubling) if db_per_doubling >= MIN_DB_PER_DOUBLING else None
    return replace(benefit, converged_gain_db=converged_gain_db, dose_ratio=dose_ratio)


def _split_into_crops(stack: ImageStack, crop_shape: tuple[int, ...]) -> ImageStack:
    """Return all complete, non-overlapping crops along a new first axis, unless the shapes already match."""
    data = np.asarray(stack.data)
    if data.shape[-2:] == crop_shape:
        return replace(stack, data=data)
    height, width = crop_shape
    origins = product(range(0, data.shape[-2] - height + 1, height), range(0, data.shape[-1] - width + 1, width))
    crops = np.array([data[..., top : top + height, left : left + width] for top, left in origins])
    return ImageStack(crops, stack.grid.with_rank(crops.ndim), stack.name)
