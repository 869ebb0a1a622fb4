"""One call of a function of ``on_progress``, with cancellation and throttled progress reports."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from dataclasses import replace
from typing import Any

from ....io.cancellation import cancel_writes_on
from ....runtime.progress import Progress, ProgressCallback
from .compute_thread import has_queued_calls, is_exiting, run_queued_calls

MIN_REPORT_INTERVAL_S = 0.25
MAX_REPORT_INTERVAL_S = 2
REPORT_INTERVAL_FRACTION = 1 / 3
"""Of the elapsed time. Reports become rarer as a job runs, because each redraw takes processor time from it."""

type JobFunction[T] = Callable[[ProgressCallback], T]


def make_single_step_job[T](stage: str, function: Callable[[], T]) -> JobFunction[T]:
    """Return a job that reports ``stage`` and then calls ``function``."""

    def run_job(on_progress: ProgressCallback) -> T:
        on_progress(Progress(stage))
        return function()

    return run_job


class ProgressThrottle:
    """A progress callback that forwards the first report, and later ones at growing intervals.

    A forwarded report carries the latest preview since the previous one.
    """

    def __init__(self, on_progress: ProgressCallback) -> None:
        self._on_progress = on_progress
        self._start_time = time.monotonic()
        self._next_report_time = self._start_time
        self._preview: Any = None

    def __call__(self, progress: Progress) -> None:
        if progress.preview is not None:
            self._preview = progress.preview
        now = time.monotonic()
        if now < self._next_report_time:
            return
        self._on_progress(replace(progress, preview=self._preview))
        self._preview = None
        interval_s = REPORT_INTERVAL_FRACTION * (now - self._start_time)
        self._next_report_time = now + min(max(interval_s, MIN_REPORT_INTERVAL_S), MAX_REPORT_INTERVAL_S)


class Task:
    """A job on the compute thread, which runs the thread's queued calls whenever the job reports progress.

    ``outcome`` receives the result or the exception. If the task is cancelled while it is queued, or suspended under
    a nested call, ``outcome`` is cancelled at once. Such a job computes nothing more: its progress callback raises
    CancelledError as soon as it regains the thread.
    """

    def __init__(self, function: JobFunction[Any], on_progress: ProgressCallback) -> None:
        self.outcome: Future[Any] = Future()
        self.cancel_event = threading.Event()
        self._function = function
        self._report_progress = ProgressThrottle(on_progress)
        self._lock = threading.Lock()
        self._is_executing = False

    def run(self) -> None:
        """Call the function and settle ``outcome``. This never raises."""
        try:
            self._resume_execution()
            self.outcome.set_result(self._call_function())
        except BaseException as error:
            if isinstance(error, CancelledError) and self.cancel_event.is_set():
                error.__traceback__ = None  # it would keep the job's arrays alive
            if not self.outcome.cancelled():
                self.outcome.set_exception(error)

    def cancel(self) -> None:
        with self._lock:
            self.cancel_event.set()
            if not self._is_executing:
                self.outcome.cancel()

    def _call_function(self) -> Any:
        return self._function(self._on_progress)

    def _on_progress(self, progress: Progress) -> None:
        self._raise_if_cancelled()
        self._report_progress(progress)
        if has_queued_calls():
            self._suspend_execution()
            run_queued_calls()
            self._resume_execution()

    def _suspend_execution(self) -> None:
        with self._lock:
            self._raise_if_cancelled()
            self._is_executing = False

    def _resume_execution(self) -> None:
        with self._lock:
            self._raise_if_cancelled()
            self._is_executing = True

    def _raise_if_cancelled(self) -> None:
        if self.cancel_event.is_set() or is_exiting():
            raise CancelledError


class ExportTask(Task):
    """A write on its own thread. It reports no progress, so it would block every call queued on the compute thread."""

    def _call_function(self) -> Any:
        with cancel_writes_on(self.cancel_event):
            return self._function(self._report_progress)
