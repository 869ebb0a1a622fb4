"""The options that several commands have, and the options that are generated from settings classes."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import click
from pydantic.fields import FieldInfo

from ..runtime.errors import InputError
from ..schema.settings import Settings, format_setting, get_choices, is_tuple_field, parse_setting

type Command = Callable[..., Any]
type Decorator = Callable[[Command], Command]
type Options = dict[str, Any]
"""The parsed options of a command by name. An option that was not given is None."""

PATH_TYPE = click.Path(path_type=Path)

series_option = click.option("--series", type=int, help="The zero-based series index, if the file has several.")
channel_option = click.option("--channel", type=click.IntRange(0), help="Use only this zero-based channel.")
settings_file_option = click.option(
    "--settings", type=PATH_TYPE, help="Read initial settings from this settings file or saved result."
)
resize_option = click.option("--resize", is_flag=True, help="Resize the reference to the size of the images.")
scheduler_option = click.option("--scheduler", metavar="ADDRESS", help="Run on this dask.distributed cluster.")


def combine_decorators(*decorators: Decorator) -> Decorator:
    """Return a decorator that is equivalent to writing ``decorators`` from top to bottom."""

    def apply_decorators(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply_decorators


def add_output_options(help_text: str, required: bool = True) -> Decorator:
    return combine_decorators(
        click.option("-o", "--output", type=PATH_TYPE, required=required, help=help_text),
        click.option("--overwrite", is_flag=True, help="Replace existing outputs. Inputs are never replaced."),
    )


def add_settings_options(settings_class: type[Settings], exclude: Collection[str] = ()) -> Decorator:
    """Add an option for each field that has a title."""
    fields = settings_class.model_fields.items()
    return combine_decorators(
        *(_make_option(name, field) for name, field in fields if field.title and name not in exclude)
    )


def get_explicit_options(settings_class: type[Settings], options: Options) -> dict[str, Any]:
    """Return the fields of ``settings_class`` that were set on the command line."""
    return {
        name: parse_setting(field, value) if isinstance(value, str) else value
        for name, field in settings_class.model_fields.items()
        if field.title and (value := options.get(name)) is not None
    }


def load_settings_section(options: Options, section: str) -> dict[str, Any]:
    """Return one section of the --settings file, or {} without that option."""
    from ..io.saving import load_settings

    path = options["settings"]
    if not path:
        return {}
    sections = load_settings(path)
    if section not in sections:
        raise InputError(f"--settings must contain {section} settings; {path.name} has none.")
    return sections[section]


def format_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _make_option(name: str, field: FieldInfo) -> Decorator:
    """Create an option that defaults to None, so that an explicit value can override a preset or saved settings."""
    flag = format_flag(name)
    help_text = (field.description or "").replace("None:", "By default:")
    if field.annotation in (bool, bool | None):
        flags = flag if field.default is False else f"{flag}/{format_flag(f'no_{name}')}"
        return click.option(flags, default=None, is_flag=True, help=help_text)
    if field.default is not None:
        help_text += f" [default: {format_setting(field.default)}]"
    if choices := get_choices(field):
        return click.option(flag, type=click.Choice(choices), help=help_text)
    return click.option(flag, metavar="N,N" if is_tuple_field(field) else "N", help=help_text)
