"""The metadata that the plugin attaches to napari layers, with one class for each role of a layer.

The display, Export and Copy as Python all derive from the metadata. The layer's data is only a view of it.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self
from zlib import crc32

import numpy as np
from napari.layers import Image, Layer

from ....io.files import PathLike
from ....results.average import Average
from ....results.reconstruction import Reconstruction
from ....schema.calibration import Calibration
from ....schema.images import Array, ImageStack
from ....schema.measurement import Measurement
from ....schema.reference import Reference
from ....schema.solver import SolverSettings
from ..scripts import Script, format_call
from .transform import LayerTransform

if TYPE_CHECKING:
    from ....simulation.simulator import Simulation

METADATA_KEY = "napari-refpr"
MAX_CHECKSUM_BYTES = 2**24

type LayerContent = ImageStack | Measurement | Reference | Calibration | Reconstruction | Average
type LayerId = Hashable
"""A napari layer's ``unique_id``."""


@dataclass(frozen=True)
class LayerKey:
    """The identity of a result layer. A new result replaces the layer that has an equal key."""

    name: str
    inputs: Hashable = None
    """The data and settings from which the result was computed."""
    parent: LayerKey | None = None
    """The result that this layer accompanies."""


@dataclass(frozen=True)
class Caption:
    """The text above a panel."""

    name: str
    notes: tuple[str, ...] = ()
    is_to_scale: bool = True
    """False for far-field frames and spectra, which get no scale bar."""
    heading: str = ""
    """A further line above the name. Only the top row of panels has space for it."""

    @property
    def figure_text(self) -> str:
        text = f"{self.name} ({', '.join(self.notes)})" if self.notes else self.name
        return f"{self.heading}\n{text}" if self.heading else text

    @property
    def viewer_text(self) -> str:
        """The viewer has one scale bar for all panels, so the exceptions are marked."""
        return (self if self.is_to_scale else replace(self, notes=(*self.notes, "not to scale"))).figure_text


@dataclass(frozen=True, eq=False, kw_only=True)
class LayerMetadata:
    key: LayerKey | None = None
    """None for the user's layers, which are never replaced or hidden."""
    title: str = ""
    """The non-default settings and the input's name, with which the layer's name ends."""
    caption: Caption | None = None
    path: PathLike | None = None
    """The file from which the content was read."""
    checksum: Hashable = None
    """Of the layer's data. Splitting, projecting or editing a layer keeps its metadata, but invalidates this."""

    @property
    def content(self) -> LayerContent | None:
        """The object that the layer displays."""
        return None

    def with_checksum(self, data: Array) -> Self:
        return replace(self, checksum=compute_checksum(data))

    def matches_data(self, data: Array) -> bool:
        return self.checksum == compute_checksum(data)

    def __deepcopy__(self, memo: Any) -> Self:
        # napari deep-copies the metadata of a duplicated layer. The duplicate belongs to the user.
        return replace(self, key=None, caption=None)


@dataclass(frozen=True, eq=False, kw_only=True)
class DisplayMetadata(LayerMetadata):
    """A preview, diagnostic or annotation, which has no content beyond its data."""


@dataclass(frozen=True, eq=False, kw_only=True)
class CaptionsMetadata(LayerMetadata):
    """The Points layer that draws the captions."""

    captions: Mapping[LayerId, Caption] = field(default_factory=dict)


@dataclass(frozen=True, eq=False, kw_only=True)
class ImageMetadata(LayerMetadata):
    """A calibrated image."""

    stack: ImageStack
    channel_label: str = ""

    @property
    def content(self) -> ImageStack:
        return self.stack


@dataclass(frozen=True, eq=False, kw_only=True)
class InputImageMetadata(ImageMetadata):
    """A sample or an opened image, or one of its channels."""

    expression: str
    """The Python expression that reads ``stack``."""
    channel_group: object | None = None
    """The same object for all channels of one image."""

    def __deepcopy__(self, memo: Any) -> Self:
        return replace(super().__deepcopy__(memo), channel_group=None)


@dataclass(frozen=True, eq=False, kw_only=True)
class ReferenceMetadata(LayerMetadata):
    """A reference that the user made, learned or opened."""

    reference: Reference
    script: Script
    """Assigns ``reference``."""

    @property
    def content(self) -> Reference:
        return self.reference


@dataclass(frozen=True, eq=False, kw_only=True)
class SimulationReferenceMetadata(ReferenceMetadata):
    """The copy of a reference that is displayed with simulated frames."""


@dataclass(frozen=True, eq=False, kw_only=True)
class CalibrationMetadata(LayerMetadata):
    calibration: Calibration

    @property
    def content(self) -> Calibration:
        return self.calibration


@dataclass(frozen=True, eq=False, kw_only=True)
class FramesMetadata(LayerMetadata):
    measurement: Measurement
    target_transform: LayerTransform
    script: Script
    """Assigns ``measurement`` as it was before any refocusing."""
    refocus_distance_mm: float | None = None
    simulation: Simulation | None = None
    """The ground truth, which only plots and the error view read."""
    specimen_id: LayerId | None = None
    """The layer at ``target_transform``: the ground truth or the hologram."""
    related_keys: tuple[LayerKey, ...] = ()
    """The other panels of a simulation."""

    @property
    def content(self) -> Measurement:
        return self.measurement

    def build_script(self) -> Script:
        """Return the script that assigns ``measurement``."""
        if self.refocus_distance_mm is None:
            return self.script
        return self.script + f"measurement = {format_call('refocused', 'measurement', repr(self.refocus_distance_mm))}"


@dataclass(frozen=True, eq=False, kw_only=True)
class ReconstructionMetadata(LayerMetadata):
    transform: LayerTransform
    """Of the result's planes, without the iteration axis."""
    reconstruction: Reconstruction | None = None
    """None until the solver first halts, and after it has failed."""
    script: Script = field(default_factory=Script)
    """Assigns ``result``."""
    frames: FramesMetadata | None = None
    settings: SolverSettings | None = None
    """A result from a file has neither ``frames`` nor ``settings``."""

    @property
    def content(self) -> Reconstruction | None:
        return self.reconstruction


@dataclass(frozen=True, eq=False, kw_only=True)
class AverageMetadata(LayerMetadata):
    """One channel of one class. ``average`` is the whole result."""

    average: Average
    channel_label: str = ""

    @property
    def content(self) -> Average:
        return self.average


def get_metadata(layer: Layer | None) -> LayerMetadata | None:
    return None if layer is None else layer.metadata.get(METADATA_KEY)


def set_metadata(layer: Layer, metadata: LayerMetadata) -> None:
    layer.metadata[METADATA_KEY] = metadata


def get_layer_key(layer: Layer) -> LayerKey | None:
    return metadata.key if (metadata := get_metadata(layer)) else None


def get_channel_group(layer: Layer) -> object | None:
    metadata = get_metadata(layer)
    return metadata.channel_group if isinstance(metadata, InputImageMetadata) else None


def get_source_path(layer: Layer) -> PathLike | None:
    metadata = get_metadata(layer)
    return (metadata and metadata.path) or layer.source.path


def has_role(layer: Layer | None, role: type[LayerMetadata]) -> bool:
    return isinstance(get_metadata(layer), role)


def is_user_layer(layer: Layer) -> bool:
    """Return whether ``layer`` is not a result of the plugin."""
    return get_layer_key(layer) is None


def is_input_image(layer: Layer) -> bool:
    return isinstance(layer, Image) and is_user_layer(layer)


def is_input_or_reconstruction(layer: Layer) -> bool:
    return is_input_image(layer) or has_role(layer, ReconstructionMetadata)


def compute_checksum(data: Array) -> Hashable:
    """Read only some rows of a large array and nothing of a lazy one, to stay fast enough for the GUI thread."""
    if not isinstance(data, np.ndarray):
        return data.ndim
    row_step = 1 + data.nbytes // MAX_CHECKSUM_BYTES
    return data.shape, crc32(np.ascontiguousarray(data[..., ::row_step, :]).data)
