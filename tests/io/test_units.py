"""Unit conversion, compared with independently known values."""

import pint
import pytest

from napari_refpr.io.units import MICROMETERS_PER_UNIT, convert_unit


@pytest.mark.parametrize("unit", MICROMETERS_PER_UNIT)
def test_unit_table_agrees_with_pint(unit):
    assert MICROMETERS_PER_UNIT[unit] == pytest.approx(pint.Quantity(1, unit).to("um").magnitude)


@pytest.mark.parametrize(
    ("value", "unit", "target_unit", "expected"),
    [
        (3450, "nm", "um", 3.45),
        (2, "mm", "um", 2000),
        (2, "Mm", "um", 2e12),
        (2, "Microns", "nm", 2000),
        ("2", "minute", "s", 120),
        (1, "pixel", "um", None),
        (1, "um", "s", None),
        (0, "um", "um", None),
        ("unknown", "um", "um", None),
    ],
)
def test_convert_unit_returns_value_in_target_unit_or_none(value, unit, target_unit, expected):
    assert convert_unit(value, unit, target_unit) == expected
