"""Parsing the numbers of a text table, in any locale's decimal and thousands separators."""

import re
import unicodedata
from collections.abc import Iterable

BOOLEAN_LITERALS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
NUMBER_PATTERNS = {
    decimal: re.compile(
        rf"[+-]?(?=[{decimal}]?\d)(\d*|[1-9]\d{{0,2}}([{thousands}'\s]\d{{3}})+)(\.?|[{decimal}]\d+)(e[+-]?\d+)?"
    )
    for decimal, thousands in (".,", ",.")
}
"""The syntax of a number for each decimal separator."""


def list_interpretations(cell: str) -> dict[str, float]:
    """Return the value of ``cell`` for each decimal separator with which it is a number."""
    text = unicodedata.normalize("NFKC", cell).strip().lower().replace("−", "-")
    text = BOOLEAN_LITERALS.get(text, text)
    return {
        decimal: float(re.sub(rf"[^\d{decimal}e+-]", "", text).replace(",", "."))
        for decimal, pattern in NUMBER_PATTERNS.items()
        if pattern.fullmatch(text)
    }


def infer_decimal_separator(cells: Iterable[str]) -> str | None:
    """Return the only decimal separator with which all numbers in ``cells`` are valid, or None."""
    separators = set(NUMBER_PATTERNS)
    for cell in cells:
        separators.intersection_update(list_interpretations(cell) or NUMBER_PATTERNS)
    return separators.pop() if len(separators) == 1 else None


def parse_number(cell: str, decimal_separator: str | None) -> float:
    """Return the value of ``cell``, or raise ValueError with the reason. 1,234 requires ``decimal_separator``."""
    values = list_interpretations(cell)
    if decimal_separator in values:
        return values[decimal_separator]
    if not values:
        raise ValueError("is not a number")
    if "," in cell and len(set(values.values())) > 1:
        raise ValueError("has a comma that may be a decimal or a thousands separator: use decimal points")
    return next(iter(values.values()))
