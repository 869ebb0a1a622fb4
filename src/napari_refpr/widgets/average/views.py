"""The layers that display class averages: one panel for each class, with its channels overlaid."""

import re
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum
from math import ceil
from typing import Any

import numpy as np
from napari import Viewer
from napari.layers import Points

from ...io.color import CURVE_COLORS
from ...results.average import OUTLIER_LABEL, Average
from ...results.synchronization import Synchronization
from ...runtime.errors import InputError
from ...schema.images import Grid, ImageStack
from ..common.layers.display import (
    ContrastLimits,
    compute_contrast_limits,
    find_layer,
    hide_results,
    remove_child_layers,
    remove_layer,
    show_plane,
    show_stack,
)
from ..common.layers.files import get_channel_color
from ..common.layers.metadata import (
    METADATA_KEY,
    AverageMetadata,
    Caption,
    DisplayMetadata,
    ImageMetadata,
    LayerKey,
    LayerMetadata,
)
from ..common.layers.panels import display_panels, fit_view_to_layer
from ..common.layers.source import LayerSource
from ..common.layers.transform import LayerTransform
from .jobs import AveragingResult

MAX_COLUMN_COUNT = 3
ROW_PITCH = 1.25
"""In panel heights, which leaves room for captions of two lines."""
PREVIEW_KEY = LayerKey("alignment preview")
POINT_STYLE = {"face_color": "transparent", "border_color": "yellow", "border_width": 0.04}
NO_TILE = -1
LONG_CAPTION_ITEM = re.compile(", (resolution|rotation|not )")
MAX_MONTAGE_SIDE = 8
"""In tiles."""
OUTLIER_COLOR = "#888888"
CLASS_COLORS = CURVE_COLORS[1:]
"""Without blue, in which napari highlights the selection."""
TILE_CONTRAST_SAMPLE_COUNT = 50
TILE_CLIPPED_FRACTION = 0.001
ARROW_LENGTH_FRACTION = 0.4
ARROW_WIDTH_FRACTION = 1 / 24
"""Both are fractions of the tile size."""


class ClassStatistic(Enum):
    """An image that can be shown beside each class average. The values are the captions."""

    SYMMETRIZED = "Symmetry imposed"
    UNALIGNED_MEAN = "Unaligned mean"
    VARIANCE = "Variance"

    def get_image(self, average: Average) -> np.ndarray:
        match self:
            case ClassStatistic.SYMMETRIZED:
                return average.symmetrized
            case ClassStatistic.UNALIGNED_MEAN:
                return average.unaligned
            case ClassStatistic.VARIANCE:
                return average.variance


def show_preview(viewer: Viewer, source: LayerSource, image: np.ndarray) -> None:
    is_new = find_layer(viewer, PREVIEW_KEY) is None
    metadata = DisplayMetadata(key=PREVIEW_KEY, caption=Caption("Aligning…"))
    transform = _get_first_transform(source, image.shape)
    layer = show_plane(viewer, "aligning", image, transform, metadata, compute_contrast_limits(image))
    if is_new:
        display_panels(viewer, layer)


def get_world_points(points: Points) -> np.ndarray:
    return np.reshape([points.data_to_world(point) for point in points.data], (-1, points.ndim)).astype(float)


def remove_preview(viewer: Viewer) -> None:
    remove_layer(viewer, PREVIEW_KEY)


class AverageViews:
    """The panels of one result. Extra panels show either one statistic of every class, or an aligned tile."""

    def __init__(self, viewer: Viewer, result: AveragingResult) -> None:
        self.result = result
        self.average = result.average
        self.channel_limits = [
            compute_contrast_limits(np.array([average.channel(index).image for average in self.average.classes]))
            for index in range(self.average.channel_count)
        ]
        self._viewer = viewer
        self._source = result.tile_source.field.source if result.tile_source else None
        if self._source:
            self._transform = _get_first_transform(self._source, self.average.image.shape)
        else:
            self._transform = LayerTransform.from_grid(self.average.image.shape[-2:], self.average.grid.with_rank(2))
        self._has_multiple_classes = len(self.average.classes) > 1
        self._class_keys: list[LayerKey] = []
        self._extra_keys: list[LayerKey] = []
        self._is_showing_tile = False

    def show_result(self) -> None:
        """Replace the preview and the panels of any earlier result with the same key."""
        remove_preview(self._viewer)
        remove_child_layers(self._viewer, self.result.key)
        hide_results(self._viewer, keep=[self._source.layer_key if self._source else None])
        self.show_iteration(None)
        self.display_panels()

    def display_panels(self) -> None:
        keys = reversed([*self._class_keys, *self._extra_keys])
        display_panels(self._viewer, *(find_layer(self._viewer, key) for key in keys))

    def show_iteration(self, iteration: int | None) -> None:
        """Show the alignment channel at ``iteration`` or, for None, the final averages."""
        self._class_keys = []
        for label, average in enumerate(self.average.classes):
            channels = _as_channels(average.image).copy()
            if iteration is not None and average.iterations is not None:
                last_iteration = len(average.iterations) - 1
                channels[self.result.alignment_channel] = average.iterations[min(iteration, last_iteration)]
            name = f"class {label}" if self._has_multiple_classes else "average"
            caption = f"{name.capitalize()}: {re.sub(LONG_CAPTION_ITEM, r'\n\1', average.caption())}"
            self._class_keys += self._show_panel(name, channels, label, caption, self.channel_limits, is_average=True)

    def show_statistic(self, statistic: ClassStatistic) -> None:
        self._remove_extra_panels()
        for label, average in enumerate(self.average.classes):
            channels = _as_channels(statistic.get_image(average))
            limits = self.channel_limits
            if statistic is ClassStatistic.VARIANCE:
                limits = [compute_contrast_limits(channel) for channel in channels]
            name = f"{statistic.value.lower()} {label}"
            caption = f"{statistic.value} {label}" if self._has_multiple_classes else statistic.value
            self._extra_keys += self._show_panel(name, channels, self._first_extra_slot + label, caption, limits)
        self.display_panels()

    def show_tile(self, tiles: np.ndarray, index: int) -> None:
        is_new = not self._is_showing_tile
        if is_new:
            self._remove_extra_panels()
        limits = _compute_tile_limits(tiles)
        channels = _as_channels(tiles[index])
        self._extra_keys = self._show_panel("aligned tile", channels, self._first_extra_slot, "Aligned tile", limits)
        self._is_showing_tile = True
        if is_new:
            self.display_panels()

    def show_montages(self, tiles: np.ndarray) -> None:
        """Show the aligned members of each class, evenly sampled from the best score to the worst."""
        self._remove_extra_panels()
        limits = _compute_tile_limits(tiles)
        for label, average in enumerate(self.average.classes):
            members = np.flatnonzero(average.kept)[np.argsort(-average.poses.scores[average.kept], kind="stable")]
            ranks = np.linspace(0, len(members) - 1, min(len(members), MAX_MONTAGE_SIDE**2)).round().astype(int)
            montage = _make_montage(tiles[members[ranks]])
            caption = f"Class {label}: {len(ranks)} of {len(members):,} tiles"
            self._extra_keys += self._show_panel(
                f"montage {label}", montage, self._first_extra_slot + label, caption, limits
            )
        self.display_panels()

    def show_iteration_stack(self, label: int) -> None:
        """Show the unaligned mean, the synchronized mean, each iteration and the result of one class."""
        if (iterations := self.average.classes[label].iterations) is None:
            raise InputError("Only an alignment has iterations to show.")
        self._remove_extra_panels()
        key = LayerKey("iterations", parent=self.result.key)
        transform = self._get_panel_transform(self._first_extra_slot, iterations.shape)
        transform = transform.insert_leading_axis(len(iterations))
        stack = ImageStack(iterations, self.average.grid.with_rank(2).replace(channel_names=()).with_rank(3))
        metadata = ImageMetadata(stack=stack, key=key, title=self.result.title, caption=Caption("Iterations"))
        limits = self.channel_limits[self.result.alignment_channel]
        show_stack(
            self._viewer,
            f"iterations: {self.result.title}",
            iterations.reshape(transform.shape),
            transform,
            metadata,
            limits,
        )
        self._viewer.dims.set_point(-len(transform.shape), 0)
        self._extra_keys = [key]
        self.display_panels()

    def show_synchronization(self, synchronization: Synchronization) -> None:
        """Show the offsets and the periodograms of the tiles in the order of their angles, and both mean images."""
        self._remove_extra_panels()
        order = np.argsort(synchronization.angles[1])
        offsets_deg = np.degrees(synchronization.offsets[np.ix_(order, order)])
        periodograms = synchronization.periodograms[1, order]
        image_limits = compute_contrast_limits(synchronization.images)
        frequencies = f"k_max = {synchronization.k_max}"
        panels = [
            ("one frequency", "k_max = 1", synchronization.images[0], image_limits, "gray"),
            ("many frequencies", frequencies, synchronization.images[1], image_limits, "gray"),
            ("offsets", "Offsets", offsets_deg, (0, 360 / synchronization.symmetry), "twilight"),
            ("periodograms", "Periodograms", periodograms, compute_contrast_limits(periodograms), "magma"),
        ]
        first_slot = ceil(len(self.average.classes) / self._column_count) * self._column_count
        for index, (name, caption, image, limits, colormap) in enumerate(panels):
            slot = first_slot + index // 2 * self._column_count + index % 2
            self._extra_keys += self._show_panel(name, image[None], slot, caption, [limits], colormap=colormap)
        self.display_panels()

    def show_angle_arrows(self) -> None:
        """Draw an arrow from each particle's center, in the direction of the top of its class average."""
        assert self._source
        transform = self._source.transform
        tile_size = min(self.average.image.shape[-2:])
        origins = self._get_tile_positions().astype(float)
        poses = self.average.poses[: len(origins)]
        origins[:, -2:] += poses.shifts
        directions = np.zeros_like(origins)
        directions[:, -2:] = poses.matrices @ [-ARROW_LENGTH_FRACTION * tile_size, 0]
        vectors = np.stack([origins, directions], 1)[..., np.argsort(transform.order)]
        key = LayerKey("arrows", parent=self.result.key)
        remove_layer(self._viewer, key)
        self._viewer.add_vectors(
            name="angles",
            metadata={METADATA_KEY: DisplayMetadata(key=key)},
            vector_style="arrow",
            edge_color=self.get_tile_colors()[: len(origins)],
            edge_width=ARROW_WIDTH_FRACTION * tile_size,
            **transform.to_layer_arguments(np.broadcast_to(0, transform.shape)) | {"data": vectors},
        )
        self.fit_view_to_field()

    def get_tile_colors(self) -> list[str]:
        return [
            OUTLIER_COLOR if label == OUTLIER_LABEL else CLASS_COLORS[label % len(CLASS_COLORS)]
            for label in self.average.labels
        ]

    def match_points(self, points: Points | None) -> np.ndarray:
        """Return the tile of each point, by its position, or ``NO_TILE`` for one that was added or moved since."""
        world_points = self.result.tile_source.world_points if self.result.tile_source else None
        if world_points is None or points is None or points.ndim != world_points.shape[1]:
            return np.zeros(0, int)
        # The first of several equal positions is the tile that was not excluded as a duplicate.
        tiles = {point.tobytes(): index for index, point in reversed(list(enumerate(world_points)))}
        return np.array([tiles.get(point.tobytes(), NO_TILE) for point in get_world_points(points)], int)

    def color_points(self, points: Points | None) -> None:
        tile_indices = self.match_points(points)
        if points is not None and (tile_indices != NO_TILE).any():
            colors = [*self.get_tile_colors(), POINT_STYLE["border_color"]]
            points.border_color = [colors[index] for index in tile_indices]

    def select_tiles(self, indices: Sequence[int], points: Points | None) -> None:
        """Select the tiles' points, and move the sliders to the last tile."""
        if not self._source:
            return
        positions = self._get_tile_positions()
        indices = [index for index in indices if index < len(positions)]  # the others belong to pooled fields
        tile_indices = self.match_points(points)
        if points is not None and (tile_indices != NO_TILE).any():
            self._viewer.layers.selection.active = points
            points.selected_data = set(np.flatnonzero(np.isin(tile_indices, indices)).tolist())
        if indices:
            transform = self._source.transform
            world_point = transform.translate + transform.scale * positions[indices[-1]]
            self._viewer.dims.set_point([axis - len(world_point) for axis in transform.order[:-2]], world_point[:-2])

    def fit_view_to_field(self) -> None:
        if self._source:
            fit_view_to_layer(self._viewer, self._source.layer_id)

    def _get_tile_positions(self) -> np.ndarray:
        """Return the centers of the first field's tiles, in its pixels."""
        from ...averaging.tiles import compute_grid_positions

        tile_source = self.result.tile_source
        assert tile_source and self._source
        if tile_source.positions is not None:
            return tile_source.positions
        shape = list(self._source.transform.shape)
        if "C" in self._source.axes:
            shape[self._source.axes.index("C") - len(self._source.axes)] = 1
        if tile_source.is_cut:
            return compute_grid_positions(tuple(shape), tile_source.picking_settings.effective_tile_size)
        center = (shape[-2] - 1) / 2, (shape[-1] - 1) / 2
        return np.array([(*index, *center) for index in np.ndindex(*shape[:-2])])

    @property
    def _column_count(self) -> int:
        return min(len(self.average.classes), MAX_COLUMN_COUNT) if self._has_multiple_classes else 2

    @property
    def _first_extra_slot(self) -> int:
        """Beside a single class, and otherwise at the start of a new row."""
        if not self._has_multiple_classes:
            return 1
        return ceil(len(self.average.classes) / self._column_count) * self._column_count

    def _get_panel_transform(self, slot: int, shape: tuple[int, ...]) -> LayerTransform:
        """Return the transform that stretches planes of ``shape`` over the panel at ``slot``."""
        row, column = divmod(slot, self._column_count)
        panel = self._transform.shift_panel(column, ROW_PITCH * row)
        scale = panel.scale.copy()
        scale[-2:] *= np.divide(panel.shape[-2:], shape[-2:])
        return replace(panel.resize_planes(shape), scale=scale, translate=panel.translate + (scale - panel.scale) / 2)

    def _remove_extra_panels(self) -> None:
        for key in self._extra_keys:
            remove_layer(self._viewer, key)
        self._extra_keys = []
        self._is_showing_tile = False

    def _show_panel(
        self,
        name: str,
        channels: np.ndarray,
        slot: int,
        caption: str,
        channel_limits: list[ContrastLimits],
        is_average: bool = False,
        colormap: str = "gray",
    ) -> list[LayerKey]:
        """Show one layer for each channel at position ``slot`` of the panel grid, and return their keys."""
        transform = self._get_panel_transform(slot, channels.shape)
        is_to_scale = colormap == "gray" and channels.shape[-2:] == self.average.image.shape[-2:]
        plane_grid = self.average.grid.with_rank(2).replace(channel_names=()) if is_to_scale else Grid()
        keys = []
        for index, label in enumerate(self.average.grid.get_channel_labels(len(channels))):
            metadata: LayerMetadata
            if is_average:
                metadata = AverageMetadata(average=self.average, channel_label=label)
            else:
                metadata = ImageMetadata(stack=ImageStack(channels[index], plane_grid), channel_label=label)
            key = LayerKey(name, index, parent=self.result.key)
            title = self.result.title
            metadata = replace(
                metadata, key=key, title=title, caption=Caption(caption, is_to_scale=is_to_scale), path=self.result.path
            )
            layer_name = f"{name}: {title}"
            style: dict[str, Any] = {"colormap": colormap}
            if len(channels) > 1:
                layer_name = f"{name}, {label.replace('channel ', 'c')}: {title}"
                style = {"colormap": get_channel_color(index), "blending": "additive"}
            show_plane(self._viewer, layer_name, channels[index], transform, metadata, channel_limits[index], **style)
            keys.append(key)
        return keys


def _get_first_transform(source: LayerSource, shape: tuple[int, ...]) -> LayerTransform:
    return source.layer_transform.shift_panel(columns=1, shape=shape).to_single_plane()


def _compute_tile_limits(tiles: np.ndarray) -> list[ContrastLimits]:
    samples = np.array([_as_channels(tile) for tile in tiles[:TILE_CONTRAST_SAMPLE_COUNT]])
    return [compute_contrast_limits(channel, TILE_CLIPPED_FRACTION) for channel in samples.swapaxes(0, 1)]


def _make_montage(tiles: np.ndarray) -> np.ndarray:
    """Arrange the tiles in a square grid, row by row, and return shape (C, Y, X)."""
    side = ceil(len(tiles) ** 0.5)
    height, width = tiles.shape[-2:]
    cells = np.full((side**2, *_as_channels(tiles[0]).shape), tiles.min())
    cells[: len(tiles)] = tiles.reshape(len(tiles), -1, height, width)
    return (
        cells.reshape(side, side, -1, height, width).transpose(2, 0, 3, 1, 4).reshape(-1, side * height, side * width)
    )


def _as_channels(image: np.ndarray) -> np.ndarray:
    """Return shape (C, Y, X)."""
    return image.reshape(-1, *image.shape[-2:])
