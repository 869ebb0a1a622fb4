"""Dose sweeps: image quality and resolution as functions of the number of photons."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np

from ..metrics.image_quality import compute_normalized_psnr
from ..references.construction import make_reference
from ..reporting.planning import (
    DOSE_HEADER,
    DoseFindings,
    describe_units,
    format_dose_summary,
    make_dose_plot,
    make_dose_rows,
)
from ..reporting.plots import Plot
from ..runtime.errors import InputError, convert_memory_errors
from ..runtime.progress import Progress, ProgressCallback, ignore_progress, replace_progress
from ..schema.bench import Bench
from ..schema.detector import Detector
from ..schema.geometry import Geometry, compute_dose_j_per_cm2
from ..schema.hologram import HolographicMicroscope
from ..schema.images import Grid, Images, ImageStack
from ..schema.reference import Reference, as_named_references
from ..schema.settings import DeviceName, SpecimenKind
from ..schema.simulation import DoseSettings, SimulationSettings
from ..schema.solver import SolverSettings
from ..schema.value_map import InputUnits, ValueMap
from ..simulation.simulator import Simulation
from ..solver.api import run_reconstruction
from .evaluation import convert_to_target_units, split_resolution
from .experiment import run_experiment
from .preparation import as_single_plane, with_automatic_exposures

ADJACENT_NAME = "adjacent default"
HOLOGRAM_KINDS: tuple[Literal["off-axis", "in-line"], ...] = ("off-axis", "in-line")


class SweepSetup(NamedTuple):
    """One instrument of a sweep."""

    reference: Reference | None
    settings: SimulationSettings


@dataclass(frozen=True)
class DosePlan:
    """The result of ``plan_dose``. A run whose frames could not be calibrated has NaN in every table.

    Attributes
    ----------
    names : list of str
        The name of each setup.
    doses : ndarray, shape (doses,)
        Photons per target pixel, in ascending order.
    images : ndarray, shape (setups, doses, Y, X)
        The reconstructions of the first noise realization, in the target's units.
    psnr_db, spread_db : ndarray, shape (setups, doses)
        The mean and the standard deviation of the PSNR over the noise realizations.
    resolution_px : ndarray, shape (setups, doses)
        The ``split_resolution`` of the first noise realization; NaN for holograms.
    converged : ndarray of bool, shape (setups, doses)
        Whether all noise realizations converged.
    camera_pixel_counts : list of int
        The number of pixels in a frame of each setup.
    """

    names: list[str]
    doses: np.ndarray
    images: np.ndarray
    psnr_db: np.ndarray
    spread_db: np.ndarray
    resolution_px: np.ndarray
    converged: np.ndarray
    target_psnr_db: float
    grid: Grid
    value_map: ValueMap
    wavelength_nm: float
    seed: int
    is_ideal: bool
    camera_pixel_counts: list[int]
    adjacent_index: int | None
    """The index of the adjacent default reference on the ideal instrument, if it was swept."""
    notes: list[str]

    HEADER = DOSE_HEADER

    @property
    def doses_j_per_cm2(self) -> np.ndarray | None:
        """The doses as radiant exposures, or None if the pixel size is unknown."""
        if self.grid.pixel_size_um is None:
            return None
        return self.doses * compute_dose_j_per_cm2(1, self.wavelength_nm, self.grid.pixel_size_um)

    def to_image_stack(self) -> ImageStack:
        """Return ``images`` with the target's pixel size."""
        return ImageStack(self.images, self.grid.with_rank(4))

    def dose_for(self, decibels: float) -> dict[str, float | None]:
        """Interpolate the lowest dose at which each setup attains a PSNR.

        Parameters
        ----------
        decibels : float
            The target PSNR in dB.

        Returns
        -------
        dict of str to float or None
            Photons per target pixel by setup name; None if no dose of the sweep attains the target.
        """
        return {
            name: _interpolate_dose(decibels, self.doses, psnr_db)
            for name, psnr_db in zip(self.names, self.psnr_db, strict=True)
        }

    def rows(self) -> list[tuple[str, ...]]:
        """Return one formatted row for each setup and dose, with the columns of ``HEADER``."""
        return make_dose_rows(self._findings)

    def summary(self) -> str:
        """Return a description of the dose that each setup requires for the target PSNR."""
        required_doses = self.dose_for(self.target_psnr_db)
        return " ".join([format_dose_summary(self._findings, self.target_psnr_db, required_doses), *self.notes])

    def plot(self) -> Plot:
        """Return the image quality and the resolution against the dose, for ``save_plot``."""
        return make_dose_plot(self._findings)

    @property
    def _findings(self) -> DoseFindings:
        return DoseFindings(
            setup_names=self.names,
            doses=self.doses,
            psnr_db=self.psnr_db,
            psnr_std_db=self.spread_db,
            resolution_px=self.resolution_px,
            converged=self.converged,
            value_map=self.value_map,
            pixel_size_um=self.grid.pixel_size_um,
            wavelength_nm=self.wavelength_nm,
            is_ideal=self.is_ideal,
            camera_pixel_counts=self.camera_pixel_counts,
            adjacent_index=self.adjacent_index,
        )


@convert_memory_errors()
def plan_dose(
    image: Images,
    references: Reference | Mapping[str, Reference] | None = None,
    *,
    doses: Sequence[float] = (10, 100, 1e3, 1e4, 1e5),
    wanted_db: float = 35,
    draws: int = 3,
    adjacent: bool = False,
    holograms: bool = False,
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
    hologram: HolographicMicroscope | str | dict[str, Any] | None = None,
    device: DeviceName = "auto",
) -> DosePlan:
    """Simulate and reconstruct one plane at several doses, to find the dose that a target PSNR requires.

    Parameters
    ----------
    image : array or ImageStack, shape (Y, X)
        The specimen.
    references : Reference or mapping of str to Reference, optional
        By default, the result of ``make_reference``.
    doses : sequence of float
        Photons per target pixel.
    wanted_db : float
        The target PSNR in dB, for the summary.
    draws : int
        The number of noise realizations at each dose.
    adjacent : bool
        Whether to add the default pattern adjacent to the target as a further setup. The summary then states its dose
        and its camera pixels relative to the first setup.
    holograms : bool
        Whether to add off-axis and in-line holography as further setups.
    detector : Detector, str or dict
        A camera that can saturate uses the suggested exposures at each dose, unless it has an exposure series.
    bench : Bench, str or dict
        An imperfect bench is evaluated in addition to the ideal one.
    seed, oversampling, units, value_range, specimen, max_phase, pixel_size_um, geometry, hologram, device
        As for ``simulate``.

    Returns
    -------
    DosePlan
        Has tables of shape (setups, doses), ``dose_for(decibels)``, ``summary()`` and ``plot()``.

    Examples
    --------
    >>> image = np.random.default_rng(0).random((16, 16))
    >>> plan = plan_dose(image, doses=(100, 1e4), draws=1, seed=0)
    >>> plan.psnr_db.shape
    (1, 2)
    """
    keywords = dict(locals())
    sweep = DoseSettings.from_keywords(keywords)
    settings = SimulationSettings.from_keywords(keywords | {"photons": 1})
    return run_dose_sweep(image, {} if references is None else as_named_references(references), sweep, settings)


def run_dose_sweep(
    image: Images,
    references: Mapping[str, Reference],
    sweep: DoseSettings,
    settings: SimulationSettings,
    on_progress: ProgressCallback = ignore_progress,
) -> DosePlan:
    target = as_single_plane(image)
    references = references or {"the default reference": make_reference(target.data.shape)}
    # All runs use the seed, value map and grid of this simulation.
    base = Simulation(target, next(iter(references.values())), settings.replace(copies=None, hologram=None, photons=1))
    notes = [describe_units(settings, base.value_map)]
    adjacent_reference = None
    if sweep.adjacent:
        try:
            adjacent_reference = make_reference(target.data.shape, placement="adjacent")
            Simulation(target, adjacent_reference, base.settings)
            references = {**references, ADJACENT_NAME: adjacent_reference}
        except InputError as error:  # For example, the geometry undersamples a field of twice the width.
            notes.append(f"The adjacent placement was omitted. {error}")
    setups = _build_setups(references, base.settings.replace(hologram=settings.hologram), sweep.holograms)
    adjacent_indices = (
        index
        for index, setup in enumerate(setups.values())
        if setup.reference and setup.reference is adjacent_reference
    )
    solver_settings = SolverSettings(device=settings.device)
    doses = np.unique(sweep.doses)

    table_shape = len(setups), len(doses)
    images: np.ndarray = np.full((*table_shape, *target.data.shape), np.nan, base.value_map.dtype)
    psnr_db = np.full((*table_shape, sweep.draws), np.nan)
    resolution_px = np.full(table_shape, np.nan)
    converged = np.ones(table_shape, bool)
    camera_pixel_counts = [0] * len(setups)
    runs = product(enumerate(setups.values()), enumerate(doses), range(sweep.draws))
    for run_index, ((setup_index, setup), (dose_index, dose), draw_index) in enumerate(runs):
        on_step = replace_progress(on_progress, Progress(f"{dose:,g} photons", run_index, psnr_db.size))
        run_settings = setup.settings.replace(photons=dose, seed=base.seed + draw_index)
        simulation = with_automatic_exposures(Simulation(target, setup.reference, run_settings))
        camera_pixel_counts[setup_index] = prod(simulation.recorder.nominal_instrument.frame_shape)
        try:
            measurement = run_experiment(simulation, on_step)
        except InputError:  # The signal is too low for calibration.
            if run_settings.bench.is_ideal and not run_settings.hologram:
                raise
            converged[setup_index, dose_index] = False
            continue
        result = run_reconstruction(measurement, solver_settings, on_step)
        estimate = convert_to_target_units(result, target.data, base.value_map)
        psnr_db[setup_index, dose_index, draw_index] = compute_normalized_psnr(estimate, target.data, base.value_map)
        converged[setup_index, dose_index] &= bool(result.converged)
        if draw_index == 0:
            images[setup_index, dose_index] = estimate
            if not run_settings.hologram:
                resolution_px[setup_index, dose_index] = split_resolution(
                    measurement, base.seed, device=settings.device
                )
    return DosePlan(
        names=list(setups),
        doses=doses,
        images=images,
        psnr_db=psnr_db.mean(-1),
        spread_db=psnr_db.std(-1),
        resolution_px=resolution_px,
        converged=converged,
        target_psnr_db=sweep.wanted_db,
        grid=base.grid,
        value_map=base.value_map,
        wavelength_nm=(settings.geometry or settings.hologram or Geometry()).wavelength_nm,
        seed=base.seed,
        is_ideal=settings.bench.is_ideal,
        camera_pixel_counts=camera_pixel_counts,
        adjacent_index=next(adjacent_indices, None),
        notes=notes,
    )


def _build_setups(
    references: Mapping[str, Reference], settings: SimulationSettings, include_holograms: bool
) -> dict[str, SweepSetup]:
    setups = {}
    ideal_settings = settings.replace(bench=Bench(), hologram=None)
    for name, reference in references.items():
        if settings.bench.is_ideal:
            setups[name] = SweepSetup(reference, ideal_settings)
        else:
            setups[f"{name}, ideal"] = SweepSetup(reference, ideal_settings)
            setups[f"{name}, as built"] = SweepSetup(reference, settings.replace(hologram=None))

    wavelength_nm = (settings.hologram or settings.geometry or Geometry()).wavelength_nm
    for kind in HOLOGRAM_KINDS:
        if settings.hologram and settings.hologram.kind == kind:
            microscope = settings.hologram
        elif include_holograms:
            microscope = HolographicMicroscope(kind=kind, wavelength_nm=wavelength_nm)
        else:
            continue
        detector = settings.detector.replace(exposures=(1,))
        hologram_settings = ideal_settings.replace(hologram=microscope, geometry=None, detector=detector)
        setups[f"{kind} holography"] = SweepSetup(None, hologram_settings)
    return setups


def _interpolate_dose(target_psnr_db: float, doses: np.ndarray, psnr_db: np.ndarray) -> float | None:
    """Return the dose at the first crossing of ``target_psnr_db``, interpolated on a logarithmic scale."""
    sufficient_indices = np.flatnonzero(psnr_db >= target_psnr_db)
    if not sufficient_indices.size:
        return None
    bracket = slice(max(sufficient_indices[0] - 1, 0), sufficient_indices[0] + 1)
    return float(10 ** np.interp(target_psnr_db, np.nan_to_num(psnr_db[bracket]), np.log10(doses[bracket])))
