"""Opening files as layers, with their calibration and with one colored layer for each channel."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from napari import Viewer
from napari.layers import Layer

from ....io.color import CHANNEL_COLORS
from ....io.images import read_images
from ....io.localizations import LOCALIZATION_SUFFIXES, read_localizations
from ....io.saving import try_load_result
from ....runtime.memory import get_available_memory
from ....schema.calibration import Calibration
from ....schema.images import Grid, ImageStack
from ....schema.measurement import Measurement
from ....schema.reference import Reference
from ..scripts import Script, format_call
from .display import compute_contrast_limits, hide_results
from .metadata import (
    METADATA_KEY,
    CalibrationMetadata,
    Caption,
    FramesMetadata,
    InputImageMetadata,
    LayerContent,
    LayerKey,
    LayerMetadata,
    ReferenceMetadata,
)
from .panels import display_panels
from .patterns import get_frame_transform, render_frame, show_frames, show_reference
from .scales import get_axis_labels, match_viewer_units
from .transform import LayerTransform

HOT_PIXEL_FRACTION = 1e-4
"""Of the pixels that may lie beyond the initial contrast limits."""
MAX_EAGER_MEMORY_FRACTION = 1 / 8
"""A file that is larger than this fraction of the available memory is read lazily."""


@dataclass(frozen=True)
class OpenedFile:
    path: Path
    content: LayerContent | None
    """The object that ``save`` wrote, or None for another program's file."""
    stacks: dict[str, ImageStack]
    """By the Python expression that reads each."""
    first_frame: np.ndarray | None = None

    @property
    def title(self) -> str:
        return get_file_title(self.path)


def get_file_title(path: Path) -> str:
    return path.name.split(".")[0]


def build_load_script(variable: str, path: object) -> Script:
    return Script.from_line(f"{variable} = rp.load({str(path)!r})")


def read_file(path: Path, **localization_options: Any) -> OpenedFile:
    """Do the part of opening a file that belongs in a job."""
    if path.suffix.lower() in LOCALIZATION_SUFFIXES:
        expression = format_call("read_localizations", repr(str(path)), **localization_options)
        return OpenedFile(path, None, {expression: read_localizations(path, **localization_options)})
    lazy = path.is_dir() or path.stat().st_size > MAX_EAGER_MEMORY_FRACTION * get_available_memory()
    content = try_load_result(path, lazy=lazy)
    if isinstance(content, Measurement):
        return OpenedFile(path, content, {}, render_frame(content, 0))
    if isinstance(content, Reference | Calibration):
        return OpenedFile(path, content, {})
    stacks = enumerate(read_images(path, lazy=lazy))
    return OpenedFile(path, content, {f"rp.read_images({str(path)!r})[{index}]": stack for index, stack in stacks})


def add_file_layers(viewer: Viewer, file: OpenedFile) -> list[Layer]:
    hide_results(viewer)
    if isinstance(file.content, Measurement):
        layers = [_add_frames_layer(viewer, file, file.content)]
    elif isinstance(file.content, Reference | Calibration):
        layers = [_add_reference_layer(viewer, file, file.content)]
    else:
        layers = [
            viewer.add_image(**arguments)
            for expression, stack in file.stacks.items()
            for arguments in build_channel_arguments(viewer, stack, expression, file.path)
        ]
    display_panels(viewer, *layers[::-1])
    return layers


def build_channel_arguments(
    viewer: Viewer | None, stack: ImageStack, expression: str, path: Path | None
) -> list[dict[str, Any]]:
    """Return the keywords of ``add_image`` for each channel."""
    if stack.channel_count == 1:
        metadata = InputImageMetadata(stack=stack, expression=expression, path=path)
        return [_build_layer_arguments(viewer, metadata) | stack.display_settings]
    channel_group = object()
    arguments = []
    for index, label in enumerate(stack.grid.get_channel_labels(stack.channel_count)):
        metadata = InputImageMetadata(
            stack=stack.channel(index),
            expression=f"{expression}.channel({index})",
            path=path,
            channel_group=channel_group,
        )
        style = {"name": f"{label}: {stack.name}", "colormap": get_channel_color(index), "blending": "additive"}
        arguments.append(_build_layer_arguments(viewer, metadata) | style)
    return arguments


def get_channel_color(index: int) -> str:
    return CHANNEL_COLORS[index % len(CHANNEL_COLORS)]


def _add_frames_layer(viewer: Viewer, file: OpenedFile, measurement: Measurement) -> Layer:
    assert file.first_frame is not None
    metadata = FramesMetadata(
        measurement=measurement,
        target_transform=LayerTransform.from_grid(measurement.image_shape, measurement.grid),
        script=build_load_script("measurement", file.path),
        key=LayerKey("frames", str(file.path)),
        title=file.title,
        path=file.path,
    )
    transform = get_frame_transform(measurement, metadata.target_transform, rows=0)
    return show_frames(viewer, measurement, transform, metadata, file.first_frame)


def _add_reference_layer(viewer: Viewer, file: OpenedFile, content: Reference | Calibration) -> Layer:
    metadata: LayerMetadata
    if isinstance(content, Reference):
        reference = content
        metadata = ReferenceMetadata(
            reference=content,
            script=build_load_script("reference", file.path),
            key=LayerKey("reference", str(file.path)),
            caption=Caption("Reference"),
            path=file.path,
        )
    else:
        reference = content.reference
        key = LayerKey("calibration", str(file.path))
        metadata = CalibrationMetadata(calibration=content, key=key, caption=Caption("Calibration"), path=file.path)
    transform = LayerTransform.from_grid(reference.image.shape, Grid(pixel_size_um=reference.pixel_size_um))
    return show_reference(viewer, file.title, reference, transform, metadata)


def _build_layer_arguments(viewer: Viewer | None, metadata: InputImageMetadata) -> dict[str, Any]:
    stack = metadata.stack
    data = abs(stack.data) if stack.data.dtype.kind == "c" else stack.data
    arguments = LayerTransform.from_grid(data.shape, stack.grid).to_layer_arguments(data)
    if viewer:
        arguments["units"] = match_viewer_units(viewer, arguments["units"])
    if isinstance(data, np.ndarray):
        arguments["contrast_limits"] = compute_contrast_limits(data, HOT_PIXEL_FRACTION)
    return arguments | {
        "name": stack.name,
        "rgb": False,
        "axis_labels": get_axis_labels(stack.grid),
        "metadata": {METADATA_KEY: metadata.with_checksum(data)},
    }
