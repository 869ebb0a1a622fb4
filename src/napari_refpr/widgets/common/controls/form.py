"""Controls generated from the core's settings classes, which define each default, range and help text once."""

from typing import Any

import numpy as np
from magicgui.widgets import CheckBox, LineEdit
from psygnal import Signal
from pydantic.fields import FieldInfo

from ....schema.settings import Settings, format_setting, get_choices, parse_setting
from .layout import Row, make_dropdown, set_disabled_reason

AUTO_LABEL = "auto"
DEFAULT_PLACEHOLDERS = {
    "photons": "no noise",
    "bit_depth": "unlimited",
    "seed": "random",
    "crop": "whole images",
    **dict.fromkeys(("copies", "levels", "sparsity", "block"), "off"),
}


class SettingsForm[S: Settings]:
    """One control for each field of a settings class. ``make_rows`` creates them for a layout."""

    changed = Signal()

    def __init__(self, settings_class: type[S], placeholders: dict[str, str] | None = None) -> None:
        self.controls: dict[str, Any] = {}
        self._settings_class = settings_class
        self._fields = settings_class.model_fields
        self._placeholders = DEFAULT_PLACEHOLDERS | (placeholders or {})
        self._disabled_names: set[str] = set()

    def make_rows(self, *names: str, excluded: tuple[str, ...] = ()) -> list[Row]:
        """Create the controls for ``names`` or, by default, for all titled fields that have none yet."""
        skipped_names = {*self.controls, *excluded}
        names = names or tuple(
            name for name, field in self._fields.items() if field.title and name not in skipped_names
        )
        self.controls |= {name: self._make_control(name) for name in names}
        return [(self._fields[name].title or name, self.controls[name]) for name in names]

    def get_settings(self, **overrides: Any) -> S:
        """Return the settings, with the defaults for disabled controls."""
        values = {name: self.get_value(name) for name in self.controls if name not in self._disabled_names}
        return self._settings_class(**values | overrides)

    def get_value(self, name: str) -> Any:
        control = self.controls[name]
        return parse_setting(self._fields[name], control.value) if isinstance(control, LineEdit) else control.value

    def set_value(self, name: str, value: Any) -> None:
        control = self.controls[name]
        control.value = format_setting(value) if isinstance(control, LineEdit) else value

    def set_values(self, values: dict[str, Any]) -> None:
        """Set all controls, to their defaults where ``values`` has no entry."""
        for name in self.controls:
            self.set_value(name, values.get(name, self._fields[name].default))

    def show_estimates(self, values: dict[str, Any]) -> None:
        """Show ``values`` as the placeholders of empty text fields."""
        for name, control in self.controls.items():
            if isinstance(control, LineEdit):
                numbers: Any = [] if values.get(name) is None else np.ravel(values[name])
                text = ", ".join(f"{number:.5g}" for number in numbers)
                control.native.setPlaceholderText(text or self._get_placeholder(name))

    def set_disabled_reason(self, reason: str, *names: str) -> None:
        """An empty ``reason`` enables the controls."""
        if reason:
            self._disabled_names.update(names)
        else:
            self._disabled_names.difference_update(names)
        for name in names:
            set_disabled_reason(self.controls[name], reason, _format_tooltip(self._fields[name]))

    def _get_placeholder(self, name: str) -> str:
        return format_setting(self._fields[name].default) or self._placeholders.get(name, AUTO_LABEL)

    def _make_control(self, name: str) -> Any:
        field = self._fields[name]
        tooltip = _format_tooltip(field)
        control: Any
        if field.annotation is bool:
            control = CheckBox(value=field.default, text="", tooltip=tooltip)
        elif field.annotation == bool | None:
            control = make_dropdown([(AUTO_LABEL, None), ("yes", True), ("no", False)], tooltip)
        elif choices := get_choices(field):
            auto_entries = [(AUTO_LABEL, None)] if field.default is None else []
            control = make_dropdown([*auto_entries, *((choice, choice) for choice in choices)], tooltip)
            control.value = field.default
        else:
            control = LineEdit(value=format_setting(field.default), tooltip=tooltip)
            control.native.setCursorPosition(0)
            control.native.setPlaceholderText(self._get_placeholder(name))
        control.changed.connect(lambda: self.changed.emit())
        return control


def _format_tooltip(field: FieldInfo) -> str:
    none_label = "Auto" if field.annotation == bool | None else "Empty"
    return (field.description or "").replace("None", none_label)
