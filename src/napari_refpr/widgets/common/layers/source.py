"""Converting a napari layer to the images that the core works on."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
from napari import Viewer
from napari.layers import Layer, Shapes

from ....io.color import to_grayscale
from ....io.files import PathLike
from ....io.images import is_grayscale_or_rgb, read_grid, read_images
from ....io.saving import try_load_result
from ....results.reconstruction import Reconstruction, is_phase_smooth
from ....runtime.errors import InputError, MissingPlanesError, NewerFormatError
from ....schema.images import Array, Grid, ImageStack, as_lazy, is_lazy
from ....schema.optics import Hologram
from ....schema.value_map import ValueMap
from ..scripts import Script, format_call
from .lazy_array import LazyPlaneArray
from .metadata import (
    FramesMetadata,
    ImageMetadata,
    InputImageMetadata,
    LayerContent,
    LayerId,
    LayerKey,
    LayerMetadata,
    ReconstructionMetadata,
    compute_checksum,
    get_metadata,
    get_source_path,
)
from .scales import apply_layer_scale
from .selection import get_rectangle_slices
from .transform import LayerTransform

CALIBRATION_FIELDS = ("axes", "pixel_size_um", "z_step_um", "time_step_s")

type Index = tuple[int | slice, ...]
type Component = Literal["image", "phase", "amplitude"]


@dataclass(frozen=True, eq=False)
class LayerSource:
    """A snapshot of a layer and a selection in it, so that the user may rename or delete the layer during a job.

    Creating one is fast. ``load_content``, ``read_stack`` and ``build_script`` may read files, and belong in a job.
    """

    name: str
    layer_id: LayerId
    data: Array
    layer_transform: LayerTransform
    index: Index
    """The selection, in the axis order of ``layer_transform``."""
    key: Hashable
    """Equal for equal selections of equal data."""
    is_rgb: bool
    path: PathLike | None
    metadata: LayerMetadata | None
    axis_labels: tuple[str, ...]

    @classmethod
    def from_layer(
        cls, layer: Layer, viewer: Viewer, current_plane_only: bool = False, shapes: Shapes | None = None
    ) -> Self:
        """Select the whole layer or its current plane, cropped to a rectangle of ``shapes`` if that is given."""
        layer = getattr(layer, "__wrapped__", layer)
        data = layer.data[0] if layer.multiscale else layer.data
        metadata = get_metadata(layer)
        path = get_source_path(layer)
        checksum = compute_checksum(data)
        if metadata and metadata.checksum != checksum:
            metadata = None
            path = None
        transform = _get_layer_transform(layer, viewer, data, metadata)
        index: list[int | slice] = [slice(None)] * len(transform.shape)
        if current_plane_only:
            index[:-2] = transform.find_leading_index(viewer.dims.point)
        if shapes is not None:
            index[-2:] = get_rectangle_slices(shapes, layer, transform)
        lazy_data_id = None if isinstance(data, np.ndarray) else id(data)
        data_key = (metadata and metadata.key) or (layer.unique_id, checksum, lazy_data_id)
        return cls(
            name=layer.name,
            layer_id=layer.unique_id,
            data=data,
            layer_transform=transform,
            index=tuple(index),
            key=(data_key, transform.order, tuple(index), tuple(transform.scale)),
            is_rgb=getattr(layer, "rgb", False),
            path=path,
            metadata=metadata,
            axis_labels=tuple(layer.axis_labels),
        )

    @cached_property
    def transform(self) -> LayerTransform:
        """Of the selection."""
        return self.layer_transform.select_region(self.index)

    @cached_property
    def panel_transform(self) -> LayerTransform:
        """The origin of the result panels. A region is copied beside its image, so that no panel covers the image."""
        if not self.is_region:
            return self.transform
        corner = self.layer_transform.shift_panel(columns=1).translate[-2:]
        return replace(self.transform, translate=np.append(self.transform.translate[:-2], corner))

    @property
    def layer_key(self) -> LayerKey | None:
        """None unless the layer is a result of the plugin."""
        return self.metadata.key if self.metadata else None

    @property
    def title(self) -> str:
        return (self.metadata and self.metadata.title) or self.name

    @property
    def axes(self) -> str:
        return self._grid.axes

    @property
    def pixel_size_um(self) -> tuple[float, float] | None:
        return self._grid.pixel_size_um

    @property
    def is_region(self) -> bool:
        return self.transform.shape[-2:] != self.layer_transform.shape[-2:]

    @property
    def is_whole_file(self) -> bool:
        is_channel = isinstance(self.metadata, InputImageMetadata) and self.metadata.channel_group is not None
        if not self.path or self.is_region or is_channel:
            return False
        return self.metadata is not None or self._matches_file

    def load_content(self) -> LayerContent | None:
        """Return the object that the layer displays, from its metadata or from a file that ``save`` wrote."""
        if self.metadata:
            return self.metadata.content
        try:
            return try_load_result(self.path, lazy=is_lazy(self.data)) if self.path and self._matches_file else None
        except NewerFormatError:
            raise
        except InputError:
            return None

    def read_stack(self) -> ImageStack:
        if isinstance(self.metadata, ReconstructionMetadata) and self.metadata.reconstruction:
            return self.select_from_result(self.metadata.reconstruction)
        data = self.data
        if isinstance(self.metadata, FramesMetadata) and self.metadata.measurement.counts.size == data.size:
            data = self.metadata.measurement.counts.reshape(data.shape)
        elif isinstance(data, LazyPlaneArray):
            data = np.asarray(data)
        elif not isinstance(data, np.ndarray):
            data = as_lazy(data)
        if self.is_rgb:
            data = to_grayscale(data)
        return ImageStack(data.transpose(self.layer_transform.order), self._grid, self.name)[self.index]

    def select_from_result(self, result: Reconstruction) -> ImageStack:
        """Return the selection of the main component of ``result``."""
        component = get_main_component(result.value_map, result.hologram)
        stack = ImageStack(getattr(result, component), result.grid, self.name)
        return stack[self.index[-result.image.ndim :]]

    def build_script(self, variable: str) -> Script:
        """Return the script that assigns the images of ``read_stack``, with their calibration, to ``variable``."""
        if isinstance(self.metadata, ReconstructionMetadata) and (result := self.metadata.reconstruction):
            subscript = _format_subscript(self.index[-result.image.ndim :])
            return self.metadata.script + f"{variable} = {format_main_component(result)}{subscript}"
        uncalibrated_grid = Grid().with_rank(len(self.index))
        uses_numpy = False
        if isinstance(self.metadata, InputImageMetadata):
            expression = self.metadata.expression
            grid = self.metadata.stack.grid
        elif self.path and self._matches_file:
            expression = f"rp.read_images({str(self.path)!r})[0]"
            grid = read_grid(self.path)
        else:
            expression = f"np.asarray(viewer.layers[{self.name!r}].data)"
            if self.is_rgb:
                expression = f"({expression}[..., :3] @ [0.2125, 0.7154, 0.0721])"
            grid = uncalibrated_grid
            uses_numpy = True
        if self.layer_transform.is_transposed:
            expression = f"np.transpose({expression}, {self.layer_transform.order})"
            grid = uncalibrated_grid
            uses_numpy = True
        calibration = {name: getattr(self._grid, name) for name in CALIBRATION_FIELDS}
        if changes := {name: value for name, value in calibration.items() if value != getattr(grid, name)}:
            expression = format_call("calibrated", expression, **changes)
        return Script.from_line(f"{variable} = {expression}{_format_subscript(self.index)}", uses_numpy)

    @cached_property
    def _matches_file(self) -> bool:
        """Whether the data equal the file's, in shape and in the first plane."""
        try:
            file_data = read_images(self.path or "", lazy=True)[0].data
        except NewerFormatError:
            raise
        except InputError:
            return False
        rank = self.data.ndim - self.is_rgb
        if self.data.shape[:rank] != file_data.shape and self.data.size != file_data.size:
            return False
        actual_plane = np.asarray(self.data[(0,) * (rank - 2)])
        if self.is_rgb:
            actual_plane = to_grayscale(actual_plane)
        expected_plane = np.asarray(file_data[(0,) * (file_data.ndim - 2)])
        return file_data.dtype.kind == "c" or np.array_equal(actual_plane, expected_plane, equal_nan=True)

    @cached_property
    def _grid(self) -> Grid:
        """Of the whole layer, in the axis order of ``layer_transform``."""
        transform = self.layer_transform
        rank = len(transform.order)
        grid = self._read_original_grid().with_rank(rank)
        if transform.order[-2:] != (rank - 2, rank - 1):
            steps_um = {"Z": grid.z_step_um, **dict(zip("YX", grid.pixel_size_um or (), strict=False))}
            pixel_size_um = [steps_um.get(grid.axes[axis]) for axis in transform.order[-2:]]
            grid = Grid(pixel_size_um=pixel_size_um if all(pixel_size_um) else None).with_rank(rank)
        labels = [self.axis_labels[axis] for axis in transform.order]
        return apply_layer_scale(grid, list(transform.scale), transform.units, labels)

    def _read_original_grid(self) -> Grid:
        """Consult the file, since napari's reader drops its axes, pixel size and photometric interpretation."""
        if isinstance(self.metadata, ImageMetadata):
            return self.metadata.stack.grid
        if self.metadata or not self.path:
            return Grid()
        try:
            grid = read_grid(self.path)
            is_read_correctly = is_grayscale_or_rgb(self.path)
        except MissingPlanesError:
            raise
        except InputError:
            return Grid()
        if not is_read_correctly:
            raise InputError(f"napari misreads the colors or planes of {self.name}: open it with the Open button.")
        if len(grid.axes) == len(self.index) + 1:  # napari has split the channels
            grid = grid.replace(axes=grid.axes.replace("C", ""), channel_names=())
        return grid if len(grid.axes) == len(self.index) else grid.replace(axes="YX")


def get_main_component(value_map: ValueMap, hologram: Hologram | None) -> Component:
    """Return the attribute of a reconstruction that its main panel displays."""
    if value_map.specimen == "amplitude":
        return "image"
    return "phase" if is_phase_smooth(value_map, hologram) else "amplitude"


def format_main_component(result: Reconstruction) -> str:
    """Return the Python expression for the main component of a script's ``result``."""
    return f"rp.ImageStack(result.{get_main_component(result.value_map, result.hologram)}, result.grid)"


def _get_layer_transform(layer: Layer, viewer: Viewer, data: Array, metadata: LayerMetadata | None) -> LayerTransform:
    if isinstance(metadata, ReconstructionMetadata):
        if metadata.reconstruction:
            return metadata.transform  # of the final image, whichever iteration the slider shows
        if metadata.key:
            raise InputError("Wait for the reconstruction to finish.")
    plane_axes = sorted(axis - (viewer.dims.ndim - layer.ndim) for axis in viewer.dims.displayed)
    if metadata or len(plane_axes) != 2 or plane_axes[0] < 0:
        plane_axes = [layer.ndim - 2, layer.ndim - 1]
    order = (*(axis for axis in range(layer.ndim) if axis not in plane_axes), *plane_axes)
    return LayerTransform.from_layer(layer, tuple(data.shape[axis] for axis in order), order)


def _format_subscript(index: Index) -> str:
    if all(item == slice(None) for item in index):
        return ""
    items = (str(item) if isinstance(item, int) else f"{item.start or ''}:{item.stop or ''}" for item in index)
    return f"[{', '.join(items)}]"
