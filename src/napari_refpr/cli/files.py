"""Reading a command's inputs and validating its output paths."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..runtime.errors import InputError
from .options import Options, combine_decorators

if TYPE_CHECKING:
    from ..schema.images import ImageStack
    from ..schema.reference import Reference

add_table_options = combine_decorators(
    click.option(
        "--columns",
        metavar="x=N,y=N",
        help="The x, y, channel and group columns of a localization table, by name or zero-based index.",
    ),
    click.option(
        "--table-unit",
        type=click.Choice(["px", "nm", "um", "mm", "m"]),
        help="The unit of a localization table that states none.",
    ),
)


def read_selected_images(path: Path, options: Options, lazy: bool = True) -> ImageStack:
    """Read the series and channel that --series and --channel select. The channels of RGB are red, green and blue."""
    from ..io.images import read_series

    if options["channel"] is None:
        return read_series(path, options["series"], lazy=lazy)
    return read_series(path, options["series"], lazy=lazy, color="channels").channel(options["channel"])


def get_table_keywords(options: Options) -> dict[str, Any]:
    """Return the keywords of ``read_localizations`` that ``add_table_options`` sets."""
    from ..io.localization_tables import parse_column_mapping

    return {"columns": parse_column_mapping(options["columns"] or ""), "unit": options["table_unit"]}


def load_or_make_reference(path: Path | None, shape: tuple[int, ...], resize: bool) -> Reference:
    """Load the reference at ``path`` or, if that is None, make the default reference for targets of ``shape``."""
    from ..io.reference_images import load_reference
    from ..references.construction import make_reference, resize_reference

    reference = load_reference(path) if path else make_reference(shape)
    return resize_reference(reference, shape) if resize else reference


def load_candidate_references(paths: Sequence[Path], shape: tuple[int, ...], resize: bool) -> dict[str, Reference]:
    """Return the default reference and those at ``paths``, by name."""
    return {str(path or "default"): load_or_make_reference(path, shape, resize) for path in (None, *paths)}


def validate_output_paths(
    input_paths: Sequence[Path | None],
    *,
    overwrite: bool,
    result_path: Path | None = None,
    other_paths: Sequence[Path | None] = (),
    plot_paths: Sequence[Path | None] = (),
    figure_path: Path | None = None,
) -> None:
    """Raise InputError, before the computation starts, if an output could not be written. None is ignored."""
    from ..io.figure import FIGURE_SUFFIXES
    from ..io.files import require_suffix, require_writable
    from ..io.images import list_source_files
    from ..io.plots import PLOT_SUFFIXES
    from ..io.saving import RESULT_SUFFIXES

    source_files = [file for path in input_paths if path for file in list_source_files(path)]
    output_paths = [
        require_writable(path, overwrite, source_files)
        for path in (result_path, *other_paths, *plot_paths, figure_path)
        if path
    ]
    for path in output_paths:
        if output_paths.count(path) > 1:
            raise InputError(f"The output paths must differ; got {path.name} more than once.")
    if result_path:
        require_suffix(result_path, *RESULT_SUFFIXES)
    if figure_path:
        require_suffix(figure_path, *FIGURE_SUFFIXES)
    for path in filter(None, plot_paths):
        require_suffix(path, *PLOT_SUFFIXES)
