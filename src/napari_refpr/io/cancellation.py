"""Cancelling a write from another thread. A cancelled write leaves its destination untouched."""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event

_CANCEL_EVENT: ContextVar[Event | None] = ContextVar("cancel_event", default=None)


@contextmanager
def cancel_writes_on(event: Event) -> Iterator[None]:
    """Make writes in this context, and their dask threads, raise CancelledError once ``event`` is set."""
    with _CANCEL_EVENT.set(event):
        yield


def raise_if_cancelled() -> None:
    if (event := _CANCEL_EVENT.get()) and event.is_set():
        raise CancelledError
