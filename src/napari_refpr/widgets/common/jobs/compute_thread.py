"""The only thread on which the widgets run torch.

Each thread that runs torch keeps its own OpenMP pool, and two pools make each other twice as slow. A long computation
therefore shares this thread by calling ``run_queued_calls`` from its progress callback. The queued calls run nested in
that callback, so the most recent job runs first, and the jobs that it interrupted are suspended until it returns.
"""

import atexit
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import Context
from queue import SimpleQueue

_QUEUE: SimpleQueue[Callable[[], None]] = SimpleQueue()
_EXIT_EVENT = threading.Event()
_THREAD_STATE = threading.local()


def submit_call(function: Callable[[], None]) -> None:
    """Queue ``function``, which must not raise."""
    _QUEUE.put(function)


def run_on_compute_thread[T](function: Callable[[], T]) -> T:
    """Wait for the result of ``function``, which runs at the next progress call of any running job."""
    if getattr(_THREAD_STATE, "is_compute_thread", False):
        return function()
    if is_exiting():
        raise RuntimeError("The compute thread has stopped, because the interpreter is exiting.")
    future: Future[T] = Future()

    def record_outcome() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    submit_call(record_outcome)
    return future.result()


def has_queued_calls() -> bool:
    return not _QUEUE.empty()


def run_queued_calls() -> None:
    """Run the queued calls, isolated from the caller's context variables and torch modes. Compute thread only."""
    while has_queued_calls():
        with _reset_torch_modes():
            Context().run(_QUEUE.get())


def is_exiting() -> bool:
    """Return whether the interpreter is waiting for the compute thread to stop."""
    return _EXIT_EVENT.is_set()


@contextmanager
def _reset_torch_modes() -> Iterator[None]:
    """Restore the default gradient and inference modes, which are thread-local, without importing torch."""
    torch = sys.modules.get("torch")
    if torch is None or not hasattr(torch, "inference_mode"):  # another thread may still be importing it
        yield
        return
    with torch.inference_mode(False), torch.enable_grad():
        yield


def _process_queue() -> None:
    _THREAD_STATE.is_compute_thread = True
    while not is_exiting() or has_queued_calls():
        Context().run(_QUEUE.get())


def _stop_thread() -> None:
    """Join the thread before finalization, which would abort the process if torch were still running."""
    _EXIT_EVENT.set()
    _QUEUE.put(lambda: None)
    _THREAD.join()


_THREAD = threading.Thread(target=_process_queue, name="refpr-compute", daemon=True)
_THREAD.start()
atexit.register(_stop_thread)
