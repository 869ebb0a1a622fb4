"""The base class of all settings. Widget forms, command options and the docs' tables are generated from the fields."""

from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo

from ..runtime.errors import InputError


class Settings(BaseModel):
    """An immutable set of validated fields. An invalid value raises InputError."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise InputError(_format_validation_error(error)) from None

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> Self:
        """Create settings from those ``keywords``, such as a function's ``locals()``, that name a field."""
        return cls(**{name: value for name, value in keywords.items() if name in cls.model_fields})

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy in which these fields are replaced."""
        return type(self)(**{**dict(self), **changes})

    def get_non_default_values(self) -> dict[str, Any]:
        """Return the fields that differ from their defaults, as JSON-compatible keywords."""
        return self.model_dump(mode="json", exclude_defaults=True)


def expand_preset(values: Any, presets: dict[str, dict[str, Any]], label: str) -> Any:
    """Convert a preset's name, or keywords that include ``preset``, to field values. Explicit keywords override it."""
    if isinstance(values, str):
        values = {"preset": values}
    if not isinstance(values, dict) or "preset" not in values:
        return values
    if values["preset"] not in presets:
        raise InputError(f"There is no {label} preset {values['preset']!r}; choose from {', '.join(presets)}.")
    return presets[values["preset"]] | {name: value for name, value in values.items() if name != "preset"}


def get_choices(field: FieldInfo) -> tuple[str, ...]:
    """Return the values of a field of type Literal, or () for any other field."""
    return next((get_args(member) for member in _list_member_types(field) if get_origin(member) is Literal), ())


def is_tuple_field(field: FieldInfo) -> bool:
    return any(get_origin(member) is tuple for member in _list_member_types(field))


def parse_setting(field: FieldInfo, text: str) -> Any:
    """Convert user input to a value to validate. Empty text is the default; commas or spaces separate numbers."""
    text = text.strip()
    if not text:
        return field.default
    if text.lower() == "none" and not get_choices(field):
        return None
    return tuple(text.replace(",", " ").split()) if is_tuple_field(field) else text


def format_setting(value: Any) -> str:
    """Format a value as the text that ``parse_setting`` accepts."""
    if isinstance(value, tuple | list):
        return ", ".join(map(format_setting, value))
    if value is None:
        return ""
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def _list_member_types(field: FieldInfo) -> tuple[Any, ...]:
    """Return the field's type and, for a union, its members."""
    return field.annotation, *get_args(field.annotation)


def _format_validation_error(error: ValidationError) -> str:
    details = error.errors()[0]
    if validator_error := details.get("ctx", {}).get("error"):
        return str(validator_error)
    name = next(iter(details["loc"]), "settings")
    if details["type"] == "extra_forbidden":
        return f"There is no setting named {name}."
    _, separator, requirement = details["msg"].partition(" should ")
    problem = f"must {requirement}" if separator else f"is invalid ({details['msg']})"
    return f"`{name}` {problem}; got {details['input']!r}."


Seed = Annotated[int, Field(ge=0, lt=2**63, title="Seed", description="The same seed gives the same result.")]
DeviceName = Literal["auto", "cpu", "cuda", "mps"]
Device = Annotated[
    DeviceName,
    Field(title="Device", description="The compute device. Auto selects a working NVIDIA GPU, or else the CPU."),
]
Channel = Annotated[
    int | None,
    Field(ge=0, title="Channel", description="The zero-based index of the channel to use in a multichannel image."),
]
Photons = Annotated[
    float | None,
    Field(
        ge=1e-3, le=1e12, title="Photons per pixel", description="Incident photons per target pixel. None: no noise."
    ),
]
SpecimenKind = Literal["amplitude", "phase", "complex"]
Specimen = Annotated[
    SpecimenKind,
    Field(title="Specimen", description="Whether the target modulates the amplitude, the phase, or both."),
]
MaxPhase = Annotated[
    float,
    Field(gt=0, le=1000, title="Maximum phase (rad)", description="The phase shift at the top of the value range."),
]
