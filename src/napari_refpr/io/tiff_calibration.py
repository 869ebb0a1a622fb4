"""The pixel size and the axis steps of a TIFF series, from the metadata of each acquisition program."""

from typing import Any

import numpy as np
import tifffile

from ..schema.images import Grid
from .ome_xml import read_ome_grid
from .units import convert_unit, make_grid

MAX_PRINT_DPI = 650
SCANNER_DPIS = (720, 1200, 1440, 2400, 4800, 9600)
"""Resolutions above MAX_PRINT_DPI that also come from a printer or a scanner rather than from a microscope."""
PRINT_UNITS_PER_INCH = {"inch": 1, "inches": 1, "cm": 2.54}
RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}
"""By the value of the ResolutionUnit tag."""


def read_series_grid(tiff: tifffile.TiffFile, series_index: int, axes: str) -> Grid:
    """Return the grid from the OME-XML, completed from the other tags if that has no pixel size."""
    ome_grid = read_ome_grid(tiff, series_index, axes)
    if ome_grid.pixel_size_um:
        return ome_grid
    tag_grid = _read_tag_grid(tiff, tiff.series[series_index].keyframe, axes)
    return tag_grid.replace(**ome_grid.get_non_default_values())


def is_print_resolution(dots_per_unit: float, unit: str) -> bool:
    dpi = dots_per_unit * PRINT_UNITS_PER_INCH.get(unit, np.inf)
    return dpi <= MAX_PRINT_DPI or np.round(dpi) in SCANNER_DPIS


def _read_tag_grid(tiff: tifffile.TiffFile, page: Any, axes: str) -> Grid:
    if lsm_metadata := tiff.lsm_metadata:
        return _parse_lsm_grid(lsm_metadata, axes)
    if (stk_metadata := tiff.stk_metadata) and stk_metadata.get("SpatialCalibration"):
        return _parse_metamorph_grid(stk_metadata, axes)
    if (grid := _read_micro_manager_grid(tiff, page, axes)).pixel_size_um:
        return grid
    return _read_resolution_grid(page, tiff.imagej_metadata or {}, axes)


def _parse_lsm_grid(metadata: dict[str, Any], axes: str) -> Grid:
    """Return the grid of a Zeiss LSM file, whose voxel size is in meters."""
    size_um = {axis: convert_unit(1e6 * metadata[f"VoxelSize{axis}"], "um", "um") for axis in "YXZ"}
    return make_grid(axes, size_um["Y"], size_um["X"], size_um["Z"], metadata.get("TimeIntervall") or None)


def _parse_metamorph_grid(metadata: dict[str, Any], axes: str) -> Grid:
    unit = metadata.get("CalibrationUnits")
    return make_grid(
        axes,
        pixel_height_um=convert_unit(metadata.get("YCalibration"), unit, "um"),
        pixel_width_um=convert_unit(metadata.get("XCalibration"), unit, "um"),
        z_step_um=convert_unit(np.ravel(metadata.get("ZDistance", 0))[0], unit, "um"),
    )


def _read_micro_manager_grid(tiff: tifffile.TiffFile, page: Any, axes: str) -> Grid:
    summary = (tiff.micromanager_metadata or {}).get("Summary", {})
    plane_metadata = page.tags.valueof("MicroManagerMetadata", {})
    pixel_size_um = convert_unit(summary.get("PixelSize_um") or plane_metadata.get("PixelSizeUm"), "um", "um")
    return make_grid(
        axes,
        pixel_height_um=pixel_size_um,
        pixel_width_um=pixel_size_um,
        z_step_um=convert_unit(summary.get("z-step_um"), "um", "um"),
        time_step_s=convert_unit(summary.get("Interval_ms"), "ms", "s"),
    )


def _read_resolution_grid(page: Any, imagej_metadata: dict[str, Any], axes: str) -> Grid:
    """Return the grid from the standard resolution tags and ImageJ's description."""
    tag_unit = RESOLUTION_UNITS.get(int(page.resolutionunit))
    unit = imagej_metadata.get("unit") or tag_unit
    # Micro-Manager writes the resolution per centimeter, whichever unit it sets for display in ImageJ.
    x_unit = "cm" if tag_unit == "cm" else unit
    y_unit = "cm" if tag_unit == "cm" else imagej_metadata.get("yunit", unit)
    x_resolution, y_resolution = page.resolution
    pixel_width_um = _to_pixel_size_um(x_resolution, x_unit)
    z_step_um = None
    if pixel_width_um and imagej_metadata:
        z_step_um = convert_unit(imagej_metadata.get("spacing", 1), imagej_metadata.get("zunit", unit), "um")
    time_step_s = convert_unit(imagej_metadata.get("finterval"), imagej_metadata.get("tunit", "s"), "s")
    return make_grid(axes, _to_pixel_size_um(y_resolution, y_unit), pixel_width_um, z_step_um, time_step_s)


def _to_pixel_size_um(dots_per_unit: float, unit: str | None) -> float | None:
    if not dots_per_unit or not unit or is_print_resolution(dots_per_unit, unit):
        return None
    return convert_unit(1 / dots_per_unit, unit, "um")
