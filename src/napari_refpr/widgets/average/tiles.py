"""The sources of the tiles. Creating one is fast, and reading it belongs in a job."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from napari import Viewer
from napari.layers import Image, Layer

from ...io.color import split_color_channels
from ...io.localizations import read_localizations
from ...runtime.errors import InputError
from ...runtime.progress import ProgressCallback
from ...schema.averaging import PickingSettings
from ...schema.images import ImageStack
from ...schema.solver import SolverSettings
from ..common.layers.metadata import (
    FramesMetadata,
    InputImageMetadata,
    ReconstructionMetadata,
    get_channel_group,
    get_metadata,
    is_input_image,
)
from ..common.layers.selection import convert_world_to_pixels
from ..common.layers.source import LayerSource, format_main_component
from ..common.scripts import Script, format_call
from .inputs import is_table_path

POSITION_DECIMALS = 3
"""Positions are rounded before cutting, so that the script reproduces the tiles exactly."""


@dataclass(frozen=True)
class FieldSource:
    """An image layer, with the layers of all its channels if it was split."""

    source: LayerSource
    channels: tuple[LayerSource, ...]
    splits_colors: bool = False
    """Whether an RGB layer is read as three channels, and not as its luminance."""

    @classmethod
    def from_layer(cls, layer: Image, viewer: Viewer, channel: int | None) -> Self:
        channels = tuple(
            LayerSource.from_layer(other, viewer) for other in viewer.layers if _are_sibling_channels(other, layer)
        )
        source = LayerSource.from_layer(layer, viewer)
        if source.is_rgb:
            return cls(source, (), splits_colors=channel is not None)
        return cls(source, channels if len(channels) > 1 else ())

    @property
    def channel_index(self) -> int | None:
        """Of the selected layer among ``channels``."""
        layer_ids = [channel.layer_id for channel in self.channels]
        return layer_ids.index(self.source.layer_id) if layer_ids else None

    @property
    def title(self) -> str:
        """Without the channel's label."""
        return self.source.title.rpartition(": ")[2] if self.channels else self.source.title

    def read_stack(self, variable: str, on_progress: ProgressCallback) -> tuple[ImageStack, Script]:
        """Return the images, and the script that assigns them to ``variable``."""
        if self.channels:
            return self._merge_channels(variable)
        if self.splits_colors:
            return self._split_colors(variable)
        match self.source.metadata:
            case ReconstructionMetadata(frames=FramesMetadata() as frames, settings=SolverSettings() as settings):
                if frames.measurement.photons and settings.prior:
                    return self._reconstruct_without_prior(variable, frames, settings, on_progress)
        return _read_with_sources(self.source), self.source.build_script(variable)

    def _split_colors(self, variable: str) -> tuple[ImageStack, Script]:
        order = self.source.layer_transform.order
        colors = np.asarray(self.source.data).transpose(*order, -1)
        stack = replace(split_color_channels(colors, self.source.read_stack().grid), name=self.source.name)
        expression = f"np.asarray(viewer.layers[{self.source.name!r}].data).transpose({(*order, -1)})"
        script = self.source.build_script(variable) + f"grid = rp.calibrated({variable}).grid"
        line = f"{variable} = rp.merge_channels([rp.ImageStack({expression}[..., c], grid) for c in range(3)])"
        return stack, script + Script.from_line(line, uses_numpy=True)

    def _merge_channels(self, variable: str) -> tuple[ImageStack, Script]:
        from ...averaging.tiles import merge_channels

        names = [f"channel_{index}" for index in range(len(self.channels))]
        script = Script()
        for name, channel in zip(names, self.channels, strict=True):
            script += channel.build_script(name)
        script += f"{variable} = rp.merge_channels([{', '.join(names)}])"
        return merge_channels([_read_with_sources(channel) for channel in self.channels]), script

    def _reconstruct_without_prior(
        self, variable: str, frames: FramesMetadata, settings: SolverSettings, on_progress: ProgressCallback
    ) -> tuple[ImageStack, Script]:
        """The prior attenuates weak detail equally in every tile, which averaging cannot restore."""
        from ...solver.api import run_reconstruction

        settings = settings.replace(prior=False, uncertainty=False)
        result = run_reconstruction(frames.measurement, settings, on_progress)
        script = frames.build_script()
        script += f"result = {format_call('reconstruct', 'measurement', **settings.get_non_default_values())}"
        script += f"{variable} = {format_main_component(result)}"
        return self.source.select_from_result(result), script


@dataclass(frozen=True)
class TileSource:
    """The planes of a field or, if ``is_cut``, boxes cut from it at ``positions``, or without those on a grid."""

    field: FieldSource
    picking_settings: PickingSettings
    is_cut: bool
    world_points: np.ndarray | None
    positions: np.ndarray | None
    """``world_points`` in the field's pixels."""
    channel: int | None
    """The channel to pick and align on, in every field."""
    pooled_fields: tuple[FieldSource, ...] = ()
    """Further fields, whose particles are picked by their diameter."""
    table_keywords: Mapping[str, Any] | None = None
    """If set, the field's table is rendered again with these keywords of ``read_localizations``."""

    @classmethod
    def from_layer(
        cls,
        layer: Image,
        viewer: Viewer,
        picking_settings: PickingSettings,
        is_cut: bool,
        world_points: np.ndarray | None,
        channel: int | None,
    ) -> Self:
        field = FieldSource.from_layer(layer, viewer, channel)
        positions = None
        if world_points is not None:
            transform = field.source.transform
            positions = np.reshape([convert_world_to_pixels(point, layer) for point in world_points], (-1, layer.ndim))
            positions = positions[:, -len(transform.order) :][:, transform.order]
            missing_count = len(transform.order) - world_points.shape[1]
            if missing_count > 0:  # points without leading coordinates lie in the current plane
                positions[:, :missing_count] = transform.find_leading_index(viewer.dims.point)[:missing_count]
        return cls(
            field, picking_settings, is_cut, world_points, positions, field.channel_index if field.channels else channel
        )

    @property
    def key(self) -> Hashable:
        return (
            self.field.source.key,
            self.field.splits_colors,
            self.is_cut and self.picking_settings.effective_tile_size,
            None if self.positions is None else self.positions.tobytes(),
            *(field.source.key for field in self.pooled_fields),
        )

    @property
    def table_paths(self) -> list[Path]:
        """The files of the fields that were rendered from localizations."""
        paths = [Path(field.source.path or "") for field in (self.field, *self.pooled_fields)]
        return [path for path in paths if is_table_path(path)]

    def read_tiles(self, on_progress: ProgressCallback) -> tuple[ImageStack, Script]:
        """Return the tiles, and the script that assigns ``tiles``."""
        from ...averaging.tiles import pool_tiles

        if self.table_keywords is not None and (path := self.field.source.path):
            call = format_call("read_localizations", repr(str(path)), **self.table_keywords)
            return read_localizations(path, **self.table_keywords), Script.from_line(f"tiles = {call}")
        tiles, script = self._read_field_tiles(self.field, "tiles", self.positions, on_progress)
        for field in self.pooled_fields:
            field_tiles, field_script = self._read_field_tiles(field, "field_tiles", None, on_progress)
            tiles = pool_tiles([tiles, field_tiles])
            script += field_script + "tiles = rp.pool_tiles([tiles, field_tiles])"
        return tiles, script

    def _read_field_tiles(
        self, field: FieldSource, variable: str, positions: np.ndarray | None, on_progress: ProgressCallback
    ) -> tuple[ImageStack, Script]:
        from ...averaging.picking import run_picking
        from ...averaging.tiles import cut_tiles

        stack, script = field.read_stack(variable, on_progress)
        if not self.is_cut:
            if stack.channel(0).data.ndim == 2:
                raise InputError(f"{stack.name} is a single image: give the particles' diameter, and click Pick.")
            return stack, script
        if positions is not None:
            spatial_rank = stack.data.ndim - 1 if field.channels or field.splits_colors else stack.data.ndim
            positions = positions[:, -spatial_rank:]
        elif self.positions is not None:
            positions = run_picking(stack, self.picking_settings, self.channel, on_progress)
        tile_size = self.picking_settings.effective_tile_size
        arguments = [variable, str(tile_size)]
        if positions is not None:
            positions = positions.round(POSITION_DECIMALS)
            arguments.append(repr(positions.tolist()))
        tiles = replace(cut_tiles(stack, tile_size, positions), name=stack.name)
        return tiles, script + f"{variable} = {format_call('cut_tiles', *arguments)}"


def _read_with_sources(source: LayerSource) -> ImageStack:
    """Return the images, with the sources of the tiles that the layer displays."""
    stack = source.read_stack()
    if isinstance(source.metadata, InputImageMetadata) and not source.layer_transform.is_transposed:
        return replace(stack, sources=source.metadata.stack.sources)
    return stack


def _are_sibling_channels(layer: Layer, other: Layer) -> bool:
    """Return whether both come from one image that the Open button, or napari, split into layers."""
    if not (is_input_image(layer) and is_input_image(other) and layer.data.shape == other.data.shape):
        return False
    if get_metadata(layer) or get_metadata(other):
        group = get_channel_group(layer)
        return group is not None and group is get_channel_group(other)
    is_same_file = bool(layer.source.path) and layer.source.path == other.source.path
    return is_same_file and (layer.colormap.name != other.colormap.name or layer.unique_id == other.unique_id)
