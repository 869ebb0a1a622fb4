"""Computing dask graphs on a dask.distributed cluster, without waiting for one that cannot run them."""

import logging
import pkgutil
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import dask
from distributed import Client, KilledWorker, futures_of, wait
from distributed.utils import silence_logging_cmgr

from ..runtime.errors import InputError

CONNECTION_TIMEOUT_S = 10
WORKER_TIMEOUT_S = 10
"""The time for a worker to join or restart."""
POLL_INTERVAL_S = 1
REQUIRED_NAME = "napari_refpr.solver.api:__name__"
"""Resolving it imports the solver and its dependencies, which the scheduler needs too, as it unpickles every task."""


@contextmanager
def connect_to_cluster(address: str) -> Iterator[None]:
    """Compute all dask graphs in this context on the scheduler at ``address``."""
    try:
        client = Client(address, timeout=CONNECTION_TIMEOUT_S)
    except OSError, ValueError:
        raise InputError(f"--scheduler must be the address of a running dask scheduler; got {address}.") from None
    # The client logs tracebacks when it loses the scheduler.
    with silence_logging_cmgr(logging.CRITICAL), client, dask.config.set(scheduler=partial(_compute_graph, client)):
        _require_workers(client)
        _require_package(client)
        try:
            yield
        except KilledWorker, CancelledError:
            raise InputError("A dask worker or the scheduler died, perhaps for lack of memory: see its log.") from None


def _require_workers(client: Client) -> None:
    """Unlike ``Client.wait_for_workers``, count a worker that has paused to free memory."""
    deadline = time.monotonic() + WORKER_TIMEOUT_S
    while not client.nthreads():
        if time.monotonic() > deadline:
            raise InputError(f"The dask cluster at {client.scheduler.address} has no workers: run `dask worker`.")
        time.sleep(POLL_INTERVAL_S)


def _require_package(client: Client) -> None:
    for role, run in (("The dask scheduler", client.run_on_scheduler), ("A dask worker", client.run)):
        try:
            run(pkgutil.resolve_name, REQUIRED_NAME)
        except ImportError as error:
            raise InputError(f"{role} cannot import napari-refpr ({error}): install it there.") from None


def _compute_graph(client: Client, graph: Any, keys: Any, **options: Any) -> Any:
    """Act as ``Client.get``, but fail if the last worker leaves."""
    futures = client.get(graph, keys, sync=False, **options)
    while not _wait_for_futures(futures):
        _require_workers(client)
    return client.gather(futures)


def _wait_for_futures(futures: Any) -> bool:
    """Return whether, within one poll interval, all of the nested ``futures`` have finished or one has failed."""
    with suppress(TimeoutError):
        wait(futures, POLL_INTERVAL_S)
        return True
    return any(future.status == "error" for future in futures_of(futures))
