"""The jobs of the Simulate widget."""

from collections.abc import Hashable
from dataclasses import dataclass
from math import inf
from typing import TYPE_CHECKING, Any

import numpy as np

from ...reporting.instrument import describe_geometry
from ...runtime.errors import InputError, ResourceError
from ...runtime.progress import Progress, ProgressCallback
from ...schema.geometry import Geometry
from ...schema.simulation import DoseSettings, SimulationSettings
from ..common.choosers import ReferenceChoice, compute_reference_checksum
from ..common.layers.metadata import Caption, FramesMetadata, ImageMetadata, LayerKey, SimulationReferenceMetadata
from ..common.layers.patterns import render_frame
from ..common.layers.source import LayerSource
from ..common.layers.truth import get_region_key
from ..common.scripts import Script, format_call, format_title

if TYPE_CHECKING:
    from ...planning.dose import DosePlan
    from ...planning.tolerances import Tolerances

SINGLE_RUN_SETTINGS = ("copies", "amplitude_noise", "noise_level")
"""The settings that neither a dose sweep nor a tolerance analysis accepts."""
NO_REFERENCE_SCRIPT = Script.from_line("reference = None")


@dataclass(frozen=True)
class SimulationRequest:
    source: LayerSource
    reference: ReferenceChoice
    settings: SimulationSettings

    @property
    def key(self) -> Hashable:
        return self.source.key, self.reference.key, self.settings


@dataclass(frozen=True)
class SimulationResult:
    request: SimulationRequest
    frames: FramesMetadata
    reference: SimulationReferenceMetadata | None
    first_frame: np.ndarray


@dataclass(frozen=True)
class DoseSweepResult:
    source: LayerSource
    plan: DosePlan
    metadata: ImageMetadata
    script: Script


@dataclass(frozen=True)
class Forecast:
    saturation_message: str = ""
    suggested_exposures: tuple[float, ...] = ()
    sampling_message: str = ""


def simulate_frames(request: SimulationRequest, on_progress: ProgressCallback) -> SimulationResult:
    on_progress(Progress("Starting"))
    from ...planning.experiment import run_experiment
    from ...simulation.simulator import Simulation

    source = request.source
    settings = request.settings
    stack = source.read_stack()
    reference = None if settings.hologram else request.reference.build_reference(stack.data.shape)
    simulation = Simulation(stack, reference, settings)
    measurement = run_experiment(simulation, on_progress)

    inputs = source.key, reference and compute_reference_checksum(reference)
    title = f"{request.reference.name}, {source.title}" if reference and request.reference.source else source.title
    reference_key = LayerKey("simulation reference", inputs)
    reference_script = NO_REFERENCE_SCRIPT
    reference_metadata = None
    if reference:
        reference_script = request.reference.build_script(stack.data.shape)
        reference_metadata = SimulationReferenceMetadata(
            reference=reference, script=reference_script, key=reference_key, title=title, caption=Caption("Reference")
        )
    call = format_call("simulate", "target", "reference", **simulation.settings.get_non_default_values())
    frames = FramesMetadata(
        measurement=measurement,
        target_transform=source.panel_transform.with_plane_count(measurement.plane_count),
        script=source.build_script("target") + reference_script + f"measurement = {call}",
        simulation=simulation,
        related_keys=(reference_key, get_region_key(source)),
        key=LayerKey("frames", (*inputs, settings)),
        title=format_title(settings, title, excluded=("device", "pixel_size_um")),
    )
    return SimulationResult(request, frames, reference_metadata, render_frame(measurement, 0))


def compute_forecast(request: SimulationRequest, geometry: Geometry, on_progress: ProgressCallback) -> Forecast:
    on_progress(Progress("Forecasting"))
    settings = request.settings
    sampling_message = _describe_sampling(request, geometry)
    if not (settings.photons and settings.detector.saturation_level < inf):
        return Forecast(sampling_message=sampling_message)
    from ...simulation.simulator import Simulation

    try:
        stack = request.source.read_stack()
        simulation = Simulation(stack, request.reference.build_reference(stack.data.shape), settings)
        return Forecast(*simulation.forecast_saturation(), sampling_message)
    except InputError, ResourceError:  # the simulation itself reports the error
        return Forecast(sampling_message=sampling_message)


def sweep_doses(
    request: SimulationRequest, choices: list[ReferenceChoice], sweep: DoseSettings, on_progress: ProgressCallback
) -> DoseSweepResult:
    on_progress(Progress("Starting"))
    from ...planning.dose import run_dose_sweep

    source = request.source
    stack = source.read_stack()
    references = {choice.name: choice.build_reference(stack.data.shape) for choice in choices}
    plan = run_dose_sweep(stack, references, sweep, request.settings, on_progress)

    script = source.build_script("target") + "references = {}"
    for choice in choices:
        script += choice.build_script(stack.data.shape) + f"references[{choice.name!r}] = reference"
    keywords = sweep.get_non_default_values() | _get_keywords(request.settings, "photons", *SINGLE_RUN_SETTINGS)
    script += f"plan = {format_call('plan_dose', 'target', 'references', **keywords | {'seed': plan.seed})}"
    metadata = ImageMetadata(
        stack=plan.to_image_stack(),
        key=LayerKey("doses", (request.key, tuple(references), sweep)),
        title=source.title,
        caption=Caption("Result at this dose"),
    )
    return DoseSweepResult(source, plan, metadata, script)


def analyze_tolerances(request: SimulationRequest, on_progress: ProgressCallback) -> tuple[Tolerances, Script]:
    on_progress(Progress("Starting"))
    from ...planning.tolerances import run_tolerance_analysis

    stack = request.source.read_stack()
    is_default = request.reference.source is None
    reference = None if is_default else request.reference.build_reference(stack.data.shape)
    tolerances = run_tolerance_analysis(stack, reference, request.settings, on_progress=on_progress)

    reference_script = NO_REFERENCE_SCRIPT if is_default else request.reference.build_script(stack.data.shape)
    call = format_call("tolerances", "target", "reference", **_get_keywords(tolerances.settings, *SINGLE_RUN_SETTINGS))
    return tolerances, request.source.build_script("target") + reference_script + f"table = {call}"


def _describe_sampling(request: SimulationRequest, geometry: Geometry) -> str:
    try:
        stack = request.source.read_stack()
        typed_size_um = request.settings.pixel_size_um
        pixel_size_um = (typed_size_um, typed_size_um) if typed_size_um else stack.pixel_size_um
        if not pixel_size_um:
            return "Give the target's pixel size, under Specimen."
        return describe_geometry(geometry, stack.data.shape, pixel_size_um)
    except InputError as error:
        return str(error)


def _get_keywords(settings: SimulationSettings, *excluded: str) -> dict[str, Any]:
    return {name: value for name, value in settings.get_non_default_values().items() if name not in excluded}
