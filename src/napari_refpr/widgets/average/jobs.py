"""The jobs of the Average widget."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from ...results.average import OUTLIER_LABEL, Average
from ...results.synchronization import Synchronization
from ...runtime.progress import Progress, ProgressCallback
from ...schema.averaging import DEFAULT_FREQUENCY_COUNT, AverageSettings, PickingSettings
from ...schema.images import ImageStack
from ...schema.poses import Poses
from ..common.layers.files import build_load_script, get_file_title
from ..common.layers.metadata import LayerKey
from ..common.scripts import Script, format_call, format_title
from .tiles import FieldSource, TileSource

if TYPE_CHECKING:
    from ...averaging.picking import Candidates


@dataclass(frozen=True)
class AveragingResult:
    average: Average
    key: LayerKey
    title: str
    script: Script
    """Assigns ``average``."""
    tile_source: TileSource | None = None
    tiles: ImageStack | None = None
    """A result from a file has a ``path`` instead of ``tile_source`` and ``tiles``."""
    path: Path | None = None
    alignment_channel: int = 0
    """The channel that ``average.iterations`` shows."""
    unedited: AveragingResult | None = None
    """The result before any tile was kept or excluded by hand."""

    @classmethod
    def from_file(cls, average: Average, path: Path) -> Self:
        saved_settings = average.provenance.get("average", {})  # a file's only record of the alignment channel
        return cls(
            average,
            LayerKey("average", str(path)),
            get_file_title(path),
            build_load_script("average", path),
            path=path,
            alignment_channel=saved_settings.get("channel") or 0,
        )


def find_field_candidates(
    field: FieldSource, settings: PickingSettings, channel: int | None, on_progress: ProgressCallback
) -> Candidates:
    """Return candidates whose positions have a coordinate for each axis of the field's layer."""
    on_progress(Progress("Starting"))
    from ...averaging.picking import find_candidates

    stack = field.read_stack("field", on_progress)[0] if field.splits_colors else field.source.read_stack()
    channel = (channel or 0) if stack.channel_count > 1 else 0
    candidates = find_candidates(stack, settings, channel, on_progress)
    if "C" not in field.source.axes:
        return candidates
    return replace(candidates, positions=np.insert(candidates.positions, stack.axes.index("C"), channel, 1))


def compute_averages(
    tile_source: TileSource, settings: AverageSettings, on_progress: ProgressCallback
) -> AveragingResult:
    on_progress(Progress("Starting"))
    from ...averaging.pipeline import run_averaging

    tiles, script = tile_source.read_tiles(on_progress)
    title = format_title(settings, tile_source.field.title)
    if tile_source.field.channels:
        settings = settings.replace(channel=tile_source.channel or None)
    average = run_averaging(tiles, settings.replace(keep_iterations=True), on_progress)
    script += f"average = {format_call('average_tiles', 'tiles', **settings.get_non_default_values())}"
    key = LayerKey("average", (tile_source.key, settings))
    return AveragingResult(average, key, title, script, tile_source, tiles, alignment_channel=settings.channel or 0)


def average_at_poses(
    tile_source: TileSource,
    load_poses: Callable[[], Average | Poses],
    poses_script: Script,
    poses_key: Hashable,
    settings: AverageSettings,
    on_progress: ProgressCallback,
) -> AveragingResult:
    """``poses_script`` assigns the poses to ``average``."""
    on_progress(Progress("Averaging"))
    from ...averaging.pipeline import apply_poses

    tiles, tiles_script = tile_source.read_tiles(on_progress)
    average = apply_poses(tiles, load_poses(), device=settings.device)
    script = poses_script + tiles_script + "average = rp.apply_poses(tiles, average)"
    key = LayerKey("average", (tile_source.key, poses_key))
    return AveragingResult(average, key, tile_source.field.title, script, tile_source, tiles)


def update_kept_tiles(
    result: AveragingResult, indices: np.ndarray, keep: bool, settings: AverageSettings, on_progress: ProgressCallback
) -> AveragingResult:
    """Start from the unedited result, so that a tile that is kept again returns to its original class."""
    on_progress(Progress("Averaging"))
    from ...averaging.pipeline import apply_poses

    assert result.tiles
    unedited = result.unedited or result
    kept = result.average.labels != OUTLIER_LABEL
    kept[indices] = keep
    average = apply_poses(result.tiles, unedited.average, kept=kept, device=settings.device)
    excluded = f"np.isin(range({len(kept)}), {np.flatnonzero(~kept).tolist()})"
    edit_script = Script.from_line(f"average = rp.apply_poses(tiles, average, kept=~{excluded})", uses_numpy=True)
    return replace(result, average=average, script=unedited.script + edit_script, unedited=unedited)


def align_tiles(result: AveragingResult, settings: AverageSettings, on_progress: ProgressCallback) -> np.ndarray:
    on_progress(Progress("Aligning"))
    from ...averaging.pipeline import aligned_tiles

    assert result.tiles
    return aligned_tiles(result.tiles, result.average, device=settings.device)


def synchronize_class(
    result: AveragingResult, label: int, settings: AverageSettings, on_progress: ProgressCallback
) -> Synchronization:
    """Center the members of a class by their poses, and estimate their angles again from the pairwise offsets."""
    on_progress(Progress("Synchronizing"))
    from ...averaging.pipeline import aligned_tiles, synchronize_tiles

    assert result.tiles
    average = result.average.classes[label]
    centering_poses = replace(average.poses, angles=np.zeros(len(average.poses)))
    tiles = aligned_tiles(result.tiles.channel(result.alignment_channel), centering_poses, device=settings.device)
    k_max = settings.k_max or DEFAULT_FREQUENCY_COUNT
    synchronization = synchronize_tiles(tiles[average.kept], k_max, symmetry=average.symmetry, device=settings.device)
    return replace(synchronization, tile_indices=np.flatnonzero(average.kept)[synchronization.tile_indices])
