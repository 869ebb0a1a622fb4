"""The ``refpr`` command. Slow imports are inside the commands, so that --help does not wait for them."""

import io
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from ..runtime.errors import format_error_message
from .average import average
from .cells import measure_mass
from .demo import demo
from .planning import dose, tolerances
from .reconstruct import direct, reconstruct
from .references import compare, learn, reference
from .simulate import simulate
from .terminal import EXIT_FAILURE, EXIT_SIGNAL_OFFSET, EXIT_SUCCESS

refpr = click.Group(
    "refpr",
    [demo, simulate, reconstruct, measure_mass, reference, learn, compare, average, dose, tolerances, direct],
    help="Design a holographic instrument, reconstruct holograms, and average particles without a template.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
click.version_option(package_name="napari-refpr")(refpr)


class Interrupted(BaseException):
    """SIGINT or SIGTERM, raised as an exception so that incomplete files are removed."""


def main(arguments: list[str] | None = None) -> int:
    """Run the command and return its exit status. Any failure is printed as one line on stderr."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a Windows pipe cannot encode σ and ⁻
    try:
        with _raise_on_signals():
            return refpr.main(arguments, "refpr", standalone_mode=False) or EXIT_SUCCESS
    except click.exceptions.NoArgsIsHelpError as error:
        print(error.format_message())
        return EXIT_SUCCESS
    except click.ClickException as error:
        message = error.format_message()
        status = EXIT_FAILURE
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        message = format_error_message(error)
        status = EXIT_FAILURE
    except Interrupted as interruption:
        message = "Interrupted."
        status = EXIT_SIGNAL_OFFSET + interruption.args[0]
    print(f"refpr: {message}", file=sys.stderr)
    return status


@contextmanager
def _raise_on_signals() -> Iterator[None]:
    def raise_interrupted(signal_number: int, _frame: object) -> None:
        raise Interrupted(signal_number)

    previous_handlers = {number: signal.signal(number, raise_interrupted) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
