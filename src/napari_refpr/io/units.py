"""Conversion of the units that files and napari layers state."""

import re
from functools import cache
from typing import Any

import numpy as np

from ..runtime.errors import InputError
from ..schema.images import Grid

MICROMETERS_PER_UNIT = {
    "nm": 1e-3,
    "um": 1.0,
    "\N{MICRO SIGN}m": 1.0,
    "\N{GREEK SMALL LETTER MU}m": 1.0,
    "micron": 1.0,
    "microns": 1.0,
    "micrometre": 1.0,
    "micrometres": 1.0,
    "nanometer": 1e-3,
    "micrometer": 1.0,
    "mm": 1e3,
    "m": 1e6,
}
"""The units of length that a table's header may name. ``convert_unit`` passes all others to pint."""
LENGTH_UNIT_PATTERN = "|".join(MICROMETERS_PER_UNIT)
PIXEL_UNITS = ("px", "pix", "pixel", "pixels")
NANOMETERS_PER_MICROMETER = 1000
ANGSTROMS_PER_MICROMETER = 1e4
MICROMETERS_PER_INCH = 25_400
MIN_MAGNITUDE = 1e-15
MAX_MAGNITUDE = 1e15
PIXEL_SIZE_TOLERANCE = 5e-3
"""The relative error of a pixel size that is rounded to three digits."""
SIGNIFICANT_DIGIT_COUNT = 14
"""Further digits are rounding errors of the conversion, which would display 3.45 µm as 3.4499999999999997."""


def convert_unit(value: Any, unit: Any, target_unit: str) -> float | None:
    """Return ``abs(value)`` in ``target_unit``, or None for an invalid value or an incompatible unit like "pixel"."""
    name = _normalize_unit_name(unit)
    magnitude = abs(parse_float(value))
    # pint defines the screen pixel as a length.
    if not name.isalpha() or name in PIXEL_UNITS or not MIN_MAGNITUDE < magnitude < MAX_MAGNITUDE:
        return None
    if name in MICROMETERS_PER_UNIT and target_unit in MICROMETERS_PER_UNIT:
        magnitude *= MICROMETERS_PER_UNIT[name] / MICROMETERS_PER_UNIT[target_unit]
    elif name != target_unit:
        try:
            magnitude = _get_unit_registry().Quantity(magnitude, name).to(target_unit).magnitude
        except Exception:  # pint's parser raises many types of exception for text that is not a unit
            return None
    return float(f"{magnitude:.{SIGNIFICANT_DIGIT_COUNT}g}")


def require_same_pixel_size(stated_size: Any, given_size: Any, unit: str, file_name: str, parameter: str) -> None:
    """Raise InputError if ``given_size``, unless it is None, contradicts the size that a file states."""
    if given_size is not None and not np.allclose(given_size, stated_size, rtol=PIXEL_SIZE_TOLERANCE, atol=0):
        stated_text, given_text = (
            " × ".join(dict.fromkeys(f"{side:g}" for side in np.ravel(size))) for size in (stated_size, given_size)
        )
        raise InputError(
            f"{file_name} states a pixel size of {stated_text} {unit}, but {parameter} is {given_text} {unit}: omit it."
        )


def _normalize_unit_name(unit: Any) -> str:
    # ImageJ writes the micro sign as a Unicode escape.
    name = re.sub(r"\\u([0-9A-Fa-f]{4})", lambda escape: chr(int(escape[1], 16)), str(unit)).strip()
    lowercase = name.lower()
    # Case distinguishes the prefixes of a symbol, such as mm and Mm, but not those of a spelled-out name.
    is_case_insensitive = len(name) > 3 or (lowercase in MICROMETERS_PER_UNIT and lowercase not in ("mm", "m"))
    return lowercase if is_case_insensitive else name


def parse_float(value: Any) -> float:
    """Return ``value`` as a float, or 0 if it is not a number."""
    try:
        return float(value)
    except TypeError, ValueError:
        return 0


@cache
def _get_unit_registry() -> Any:
    import pint

    return pint.UnitRegistry()


def make_grid(
    axes: str,
    pixel_height_um: float | None,
    pixel_width_um: float | None,
    z_step_um: float | None = None,
    time_step_s: float | None = None,
) -> Grid:
    """Return a grid without the steps of absent axes. Pixels without a height are square."""
    return Grid(
        axes=axes,
        pixel_size_um=(pixel_height_um or pixel_width_um, pixel_width_um) if pixel_width_um else None,
        z_step_um=z_step_um if "Z" in axes else None,
        time_step_s=time_step_s if "T" in axes else None,
    )
