"""Reading the OME-XML of a TIFF file.

The XML is not validated against the schema, so that one invalid attribute, such as the unit "um", loses no others.
"""

from xml.etree.ElementTree import Element, fromstring

import numpy as np
import tifffile

from ..schema.images import Grid
from .units import convert_unit, make_grid, parse_float


def read_ome_description(tiff: tifffile.TiffFile) -> str | None:
    """Return the description of the first image that has one."""
    descriptions = _find_elements(tiff.ome_metadata, "{*}Image/{*}Description")
    return descriptions[0].text if descriptions else None


def list_ome_file_names(ome_xml: str | None) -> list[str]:
    """Return the names of the files that contain the planes of a multi-file set."""
    return [name for element in _find_elements(ome_xml, ".//{*}UUID") if (name := element.get("FileName"))]


def find_ome_metadata_file_name(ome_xml: str | None) -> str | None:
    """Return the name of the companion or master file, if the XML only refers to one."""
    return next((element.get("MetadataFile") for element in _find_elements(ome_xml, "{*}BinaryOnly")), None)


def read_ome_grid(tiff: tifffile.TiffFile, series_index: int, axes: str) -> Grid:
    """Return the calibration and the channel names of a series, as far as the OME-XML states them."""
    pixels_elements = _find_elements(tiff.ome_metadata, "{*}Image/{*}Pixels")
    if series_index >= len(pixels_elements):
        return Grid(axes=axes)
    pixels = pixels_elements[series_index]
    grid = make_grid(
        axes,
        pixel_height_um=_read_length_um(pixels, "PhysicalSizeY"),
        pixel_width_um=_read_length_um(pixels, "PhysicalSizeX"),
        z_step_um=_read_length_um(pixels, "PhysicalSizeZ"),
        time_step_s=convert_unit(pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s"), "s"),
    )
    if (first_plane := pixels.find("{*}Plane")) is not None:
        grid = grid.replace(position_um=tuple(_read_coordinate_um(first_plane, f"Position{axis}") for axis in "ZYX"))
    channel_names = [channel.get("Name", "") for channel in pixels.findall("{*}Channel")]
    return grid.replace(channel_names=channel_names) if "C" in axes and any(channel_names) else grid


def _find_elements(ome_xml: str | None, xpath: str) -> list[Element]:
    return fromstring(ome_xml).findall(xpath) if ome_xml else []


def _read_length_um(element: Element, attribute: str) -> float | None:
    return convert_unit(element.get(attribute), element.get(f"{attribute}Unit", "um"), "um")


def _read_coordinate_um(element: Element, attribute: str) -> float:
    sign = np.sign(np.nan_to_num(parse_float(element.get(attribute))))
    return sign * (_read_length_um(element, attribute) or 0)
