"""Opening fields and tables of localizations, with the options that only particles need."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from magicgui.widgets import LineEdit
from napari import Viewer
from napari.layers import Image

from ...io.color import RGB_CHANNEL_NAMES
from ...io.images import read_images
from ...io.localization_tables import parse_column_mapping
from ...io.localizations import LOCALIZATION_SUFFIXES
from ...io.units import NANOMETERS_PER_MICROMETER, require_same_pixel_size
from ...schema.averaging import PickingSettings
from ..common.controls.layout import Row, make_dropdown
from ..common.layers.files import OpenedFile, read_file
from ..common.layers.metadata import InputImageMetadata, get_metadata
from ..common.layers.scales import calibrate_layer, read_file_grid


class TableOptions:
    """The controls for a table whose header does not name its columns or its unit."""

    def __init__(self) -> None:
        self.columns = LineEdit(
            tooltip="Of a table of localizations, by name or zero-based index: x=2, y=3, channel=5."
        )
        self.columns.native.setPlaceholderText("the file's")
        units = [("the file's", None), *((unit, unit) for unit in ("px", "nm", "µm", "mm", "m"))]
        self.unit = make_dropdown(units, "Of a table of localizations.")
        self.rows: list[Row] = [("Table columns", self.columns), ("Table unit", self.unit)]
        self._keywords_by_path: dict[Path, dict[str, Any]] = {}

    def record_keywords(self, path: Path, settings: PickingSettings) -> dict[str, Any]:
        """Return the keywords with which to parse ``path``, and keep them for reading it again."""
        keywords = {
            "columns": parse_column_mapping(self.columns.value),
            "unit": self.unit.value,
            "camera_pixel_nm": settings.camera_pixel_nm,
        }
        self._keywords_by_path[path] = {name: value for name, value in keywords.items() if value}
        return self.get_keywords(path)

    def get_keywords(self, path: Path) -> dict[str, Any]:
        return self._keywords_by_path.get(path, {})


def is_table_path(path: Path) -> bool:
    return path.suffix.lower() in LOCALIZATION_SUFFIXES


def read_image_file(path: Path) -> OpenedFile:
    """Read an image file. The colors of an RGB image become channels, unless they are equal."""
    file = read_file(path)
    if file.content is not None:
        return file
    stacks = {}
    for index, (expression, gray) in enumerate(file.stacks.items()):
        stacks[expression] = gray
        colors = read_images(path, lazy=True, color="channels")[index]
        if colors.grid.channel_names == RGB_CHANNEL_NAMES and colors.data.ndim > gray.data.ndim:
            data = np.asarray(colors.data)
            if np.ptp(data, axis=-3).any():
                del stacks[expression]
                stacks[f"rp.read_images({str(path)!r}, color='channels')[{index}]"] = replace(colors, data=data)
    return replace(file, stacks=stacks)


def apply_pixel_size(viewer: Viewer, layer: Image, settings: PickingSettings) -> None:
    """Calibrate ``layer`` by its file or else by ``settings``. Raise InputError if the two contradict each other."""
    metadata = get_metadata(layer)
    grid = metadata.stack.grid if isinstance(metadata, InputImageMetadata) else read_file_grid(layer)
    if grid and grid.pixel_size_um:
        stated_size_nm = np.multiply(grid.pixel_size_um, NANOMETERS_PER_MICROMETER)
        require_same_pixel_size(stated_size_nm, settings.pixel_size_nm, "nm", layer.name, "Pixel size")
    calibrate_layer(viewer, layer, settings.pixel_size_um)
