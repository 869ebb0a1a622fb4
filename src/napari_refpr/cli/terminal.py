"""Progress bars, tables and exit statuses."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from ..runtime.progress import Progress, ProgressCallback

EXIT_SUCCESS = 0
EXIT_FAILURE = 2
EXIT_UNRELIABLE_RESULT = 3
"""A result was written, but it did not converge or is not significant."""
EXIT_SIGNAL_OFFSET = 128


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Yield a callback that updates a progress bar, which is drawn only if stderr is a terminal."""
    from tqdm import tqdm

    with tqdm(leave=False, disable=None, bar_format="{desc} {bar} {n_fmt}/{total_fmt} [{elapsed}]", miniters=0) as bar:

        def update_bar(progress: Progress) -> None:
            bar.total = progress.total
            bar.desc = progress.stage
            bar.update(progress.completed - bar.n)

        yield update_bar


def print_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Print a table whose first column is left-aligned, and whose other columns are right-aligned."""
    name_width, *value_widths = (max(len(str(cell)) for cell in column) for column in zip(header, *rows, strict=True))
    for name, *values in (header, *rows):
        cells = [str(value).rjust(width) for value, width in zip(values, value_widths, strict=True)]
        click.echo("  ".join([name.ljust(name_width), *cells]))
