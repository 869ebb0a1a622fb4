"""The jobs of the Reconstruct widget that create a run. ``LiveRun`` has those that advance it."""

from dataclasses import dataclass, replace

import numpy as np

from ...io.files import PathLike
from ...results.reconstruction import Reconstruction
from ...runtime.progress import Progress, ProgressCallback
from ...schema.solver import SolverSettings
from ..common.layers.files import build_load_script
from ..common.layers.metadata import FramesMetadata, LayerKey, ReconstructionMetadata
from ..common.layers.patterns import render_frame
from ..common.layers.source import LayerSource
from ..common.layers.transform import LayerTransform
from ..common.scripts import format_title
from .inputs import HologramInput, RawFramesInput, load_input
from .runs import LiveRun, Run, SavedRun


@dataclass(frozen=True)
class PreparedRun:
    run: Run
    metadata: ReconstructionMetadata
    is_continuation: bool = False
    """Whether it shows another plane or focus of the previous run's frames, whose other panels then stay."""
    sample_frame: np.ndarray | None = None
    """From ``render_frame``, for the diagnostic panels of frames that were not simulated."""


def prepare_run(
    source: LayerSource,
    raw_input: RawFramesInput | None,
    hologram_input: HologramInput,
    settings: SolverSettings,
    world_point: tuple[float, ...],
    on_progress: ProgressCallback,
) -> PreparedRun:
    """Create a run that starts with the plane at ``world_point``."""
    on_progress(Progress("Starting"))
    frames = load_input(source, raw_input, hologram_input, on_progress)
    if isinstance(frames, Reconstruction):
        return prepare_saved_run(frames, source.title, source.path)
    plane = frames.target_transform.find_plane(world_point)
    on_progress(Progress("Starting"))
    run = LiveRun(frames.measurement, settings, plane, frames.simulation, single_plane_only=False)
    sample_frame = None if frames.simulation else render_frame(frames.measurement, plane)
    return PreparedRun(run, _build_metadata(frames, settings), sample_frame=sample_frame)


def prepare_saved_run(result: Reconstruction, title: str, path: PathLike | None) -> PreparedRun:
    metadata = ReconstructionMetadata(
        transform=LayerTransform.from_grid(result.image.shape, result.grid),
        reconstruction=result,
        script=build_load_script("result", path),
        key=LayerKey("reconstruction", str(path)),
        title=title,
        path=path,
    )
    return PreparedRun(SavedRun(result), metadata)


def prepare_plane_run(
    frames: FramesMetadata, settings: SolverSettings, plane: int, on_progress: ProgressCallback
) -> PreparedRun:
    """Create a run of only ``plane``. Without iterations it is a preview, and replaces the default run's layers."""
    on_progress(Progress("Starting"))
    run = LiveRun(frames.measurement, settings, plane, frames.simulation, single_plane_only=True)
    metadata = _build_metadata(frames, SolverSettings() if settings.layers == 0 else settings)
    return PreparedRun(run, metadata, is_continuation=True)


def preview_focus(
    frames: FramesMetadata, distance_mm: float, settings: SolverSettings, plane: int, on_progress: ProgressCallback
) -> PreparedRun:
    """Compute the initial estimate of ``plane`` at ``distance_mm``."""
    from ...holography.direct import refocused

    frames = replace(frames, measurement=refocused(frames.measurement, distance_mm), refocus_distance_mm=distance_mm)
    prepared = prepare_plane_run(frames, settings.replace(layers=0), plane, on_progress)
    assert isinstance(prepared.run, LiveRun)
    prepared.run.run_iterations(None, on_progress)
    return prepared


def _build_metadata(frames: FramesMetadata, settings: SolverSettings) -> ReconstructionMetadata:
    transform = frames.target_transform
    if frames.specimen_id:  # that layer occupies the target's position
        transform = transform.shift_panel(columns=1)
    return ReconstructionMetadata(
        transform=transform.resize_planes(frames.measurement.image_shape, frames.measurement.grid.pixel_size_um),
        frames=frames,
        key=LayerKey("reconstruction", (frames.key, settings)),
        title=format_title(settings, frames.title),
    )
