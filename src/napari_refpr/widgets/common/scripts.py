"""Generating Python scripts and layer titles from settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...schema.settings import Settings, format_setting

COUNT_SETTING_NOUNS = {
    "photons": "photons",
    "layers": "iterations",
    "copies": "copies",
    "classes": "classes",
    "steps": "steps",
    "levels": "levels",
}
MAX_NESTED_TITLE_TERMS = 2


@dataclass(frozen=True)
class Script:
    """Lines of Python. ``+`` appends a line or another script."""

    lines: tuple[str, ...] = ()
    uses_numpy: bool = False

    @classmethod
    def from_line(cls, line: str, uses_numpy: bool = False) -> Script:
        return cls((line,), uses_numpy)

    def __add__(self, other: Script | str) -> Script:
        other = Script.from_line(other) if isinstance(other, str) else other
        return Script(self.lines + other.lines, self.uses_numpy or other.uses_numpy)

    def format_program(self) -> str:
        """Return the lines with their imports."""
        imports = ["import numpy as np"] if self.uses_numpy else []
        return "\n".join([*imports, "import napari_refpr as rp", "", *self.lines, ""])


def format_call(function_name: str, *arguments: str, **keywords: Any) -> str:
    """Return a call of a public function. ``arguments`` are Python expressions, and ``keywords`` are values."""
    keyword_arguments = [f"{name}={value!r}" for name, value in keywords.items()]
    return f"rp.{function_name}({', '.join([*arguments, *keyword_arguments])})"


def format_title(settings: Settings, subject: str, excluded: Sequence[str] = ("device",)) -> str:
    """Put the non-default settings before ``subject``, because napari's layer list truncates names at the end."""
    terms = []
    for name, value in settings.get_non_default_values().items():
        if name not in excluded:
            terms += _format_terms(name, value)
    return ", ".join([*terms, subject])


def _format_terms(name: str, value: Any) -> list[str]:
    label = name.replace("_", " ")
    if isinstance(value, dict):
        terms = [term for item in value.items() for term in _format_terms(*item)]
        return terms if 0 < len(terms) <= MAX_NESTED_TITLE_TERMS else [name]
    if isinstance(value, bool):
        return [label if value else f"no {label}"]
    if name in COUNT_SETTING_NOUNS:
        return [f"{format_setting(value)} {COUNT_SETTING_NOUNS[name]}"]
    return [value if isinstance(value, str) else f"{label} {format_setting(value)}"]
