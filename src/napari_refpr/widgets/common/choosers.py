"""The groups of controls that choose a target and a reference."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self
from zlib import crc32

from magicgui.widgets import CheckBox
from napari import Viewer
from napari.layers import Layer, Shapes

from ...io.reference_images import load_reference
from ...schema.calibration import Calibration
from ...schema.measurement import Measurement
from ...schema.reference import Reference
from .base_widget import BaseWidget
from .controls.layout import Row, make_dropdown, set_disabled_reason
from .layers.metadata import (
    ReferenceMetadata,
    SimulationReferenceMetadata,
    has_role,
    is_input_image,
    is_input_or_reconstruction,
    is_user_layer,
)
from .layers.scales import calibrate_layer
from .layers.source import LayerSource
from .scripts import Script, format_call

DEFAULT_REFERENCE_NAME = "default"
RESIZE_TOOLTIP = "Resample a reference of another size to the target's size, as Hyder et al. do."


class TargetChooser:
    """An image layer, with a selection of planes and a region."""

    def __init__(self, widget: BaseWidget, tooltip: str) -> None:
        self._viewer = widget.viewer
        self.image_selector = widget.make_layer_selector(
            is_input_or_reconstruction, tooltip, auto_select=is_input_image
        )
        self.current_plane_only = make_dropdown(
            [("current plane", True), ("whole stack", False)], "The plane in view, or every plane."
        )
        self.region_selector = widget.make_layer_selector(
            lambda layer: isinstance(layer, Shapes) and is_user_layer(layer),
            "The selected rectangle of a Shapes layer, or else its last rectangle.",
            "whole image",
        )
        self.rows: list[Row] = [
            ("Image", widget.make_open_row(self.image_selector)),
            ("Planes", self.current_plane_only),
            ("Region", self.region_selector.control),
        ]

    @property
    def has_image(self) -> bool:
        return self.image_selector.layer is not None

    def get_no_image_reason(self) -> str:
        return "" if self.has_image else "Open an image first, or a sample from File › Open Sample."

    def get_source(self, force_current_plane: bool = False) -> LayerSource:
        current_plane_only = force_current_plane or self.current_plane_only.value
        return LayerSource.from_layer(
            self.image_selector.layer, self._viewer, current_plane_only, self.region_selector.layer
        )

    def calibrate_source(self, force_current_plane: bool = False, pixel_size_um: float | None = None) -> LayerSource:
        """Calibrate the image layer, and return the selection."""
        calibrate_layer(self._viewer, self.image_selector.layer, pixel_size_um)
        return self.get_source(force_current_plane)


@dataclass(frozen=True)
class ReferenceChoice:
    """A layer or, if ``source`` is None, the default reference."""

    source: LayerSource | None
    resize: bool = False

    @classmethod
    def from_layer(cls, layer: Layer | None, viewer: Viewer, resize: bool) -> Self:
        return cls(None if layer is None else LayerSource.from_layer(layer, viewer, current_plane_only=True), resize)

    @property
    def name(self) -> str:
        return self.source.name if self.source else DEFAULT_REFERENCE_NAME

    @property
    def key(self) -> Hashable:
        return self.source and self.source.key, self.resize

    def build_reference(self, target_shape: tuple[int, ...]) -> Reference:
        from ...references.construction import make_reference, resize_reference

        reference = self.load_reference() or make_reference(target_shape)
        return resize_reference(reference, target_shape) if self.resize else reference

    def load_reference(self) -> Reference | None:
        """Return the layer's reference at its own size, or None for the default."""
        if self.source is None:
            return None
        content = self.source.load_content()
        if isinstance(content, Measurement | Calibration):
            return content.reference
        if isinstance(content, Reference):
            return content
        if self._is_single_plane_file:
            return load_reference(self.source.path or "")
        return Reference(self.source.read_stack().data, provenance={"layer": self.source.name})

    def build_script(self, target_shape: tuple[int, ...]) -> Script:
        """Return the script that assigns ``reference``."""
        plane_shape = tuple(target_shape[-2:])
        if self.source is None:
            return Script.from_line(f"reference = {format_call('make_reference', repr(plane_shape))}")
        if isinstance(self.source.metadata, ReferenceMetadata):
            script = self.source.metadata.script
        elif self._is_single_plane_file:
            script = Script.from_line(f"reference = rp.load_reference({str(self.source.path)!r})")
        else:
            script = self.source.build_script("pattern") + "reference = rp.Reference(pattern)"
        return script + f"reference = rp.resize_reference(reference, {plane_shape})" if self.resize else script

    @property
    def _is_single_plane_file(self) -> bool:
        return bool(self.source and self.source.is_whole_file and len(self.source.index) == 2)


class ReferenceChooser:
    def __init__(self, widget: BaseWidget) -> None:
        self._viewer = widget.viewer
        self.selector = widget.make_layer_selector(
            can_be_reference,
            "The known pattern in the other arm, whose wave adds to the target's. The default suits any image.",
            DEFAULT_REFERENCE_NAME,
            auto_select=is_reference_layer,
        )
        self.resize_checkbox = CheckBox(text="", tooltip=RESIZE_TOOLTIP)
        self.row: Row = ("Reference", widget.make_open_row(self.selector))
        self.resize_row: Row = ("Resize to fit", self.resize_checkbox)

    def update_controls(self) -> None:
        reason = "The default reference always fits." if self.selector.layer is None else ""
        set_disabled_reason(self.resize_checkbox, reason, RESIZE_TOOLTIP)

    def get_choice(self) -> ReferenceChoice:
        return self._make_choice(self.selector.layer)

    def list_choices(self) -> list[ReferenceChoice]:
        """Return the default and every reference layer."""
        return [self._make_choice(layer) for layer in (None, *filter(is_reference_layer, self._viewer.layers))]

    def _make_choice(self, layer: Layer | None) -> ReferenceChoice:
        return ReferenceChoice.from_layer(layer, self._viewer, self.resize_checkbox.value)


def compute_reference_checksum(reference: Reference) -> Hashable:
    schedule = None if reference.schedule is None else reference.schedule.tobytes()
    return reference.image.shape, crc32(reference.image.tobytes()), schedule


def is_reference_layer(layer: Layer) -> bool:
    """Return whether ``layer`` is a reference of the user's, rather than the copy that a simulation displays."""
    if has_role(layer, SimulationReferenceMetadata):
        return is_user_layer(layer)
    return has_role(layer, ReferenceMetadata)


def can_be_reference(layer: Layer) -> bool:
    return is_input_image(layer) or is_reference_layer(layer)
