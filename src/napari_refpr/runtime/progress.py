"""Progress reporting and cancellation of long computations.

A long computation takes an ``on_progress`` callback and calls it after each step. The callback cancels the computation
by raising an exception, which the computation must not catch.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Progress:
    """The state of a long computation. A ``total`` of 0 means that the number of steps is unknown."""

    stage: str
    completed: int = 0
    total: int = 0
    preview: Any = None
    """The intermediate result, if this step produced one."""


type ProgressCallback = Callable[[Progress], None]


def ignore_progress(progress: Progress) -> None:
    """The default ``on_progress`` callback."""


def replace_progress(on_progress: ProgressCallback, progress: Progress) -> ProgressCallback:
    """Return a callback for a subtask, which reports ``progress`` to ``on_progress`` instead of the subtask's own."""
    return lambda _: on_progress(progress)
