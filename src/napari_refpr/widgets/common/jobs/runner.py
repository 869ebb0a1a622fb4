"""Running one job at a time for a widget, with callbacks on the GUI thread."""

import gc
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from napari.qt.threading import FunctionWorker
from napari.utils.notifications import show_error
from qtpy.QtCore import QCoreApplication, QObject, Qt, QTimer, Signal
from superqt.utils import QSignalDebouncer

from ....runtime.errors import format_error_message
from ....runtime.progress import Progress
from .compute_thread import submit_call
from .task import ExportTask, JobFunction, Task, make_single_step_job

DEBOUNCE_TIMEOUT_MS = 100


@dataclass(frozen=True)
class JobCallbacks:
    on_done: Callable[[Any], object]
    on_preview: Callable[[Any], object] | None = None
    on_stopped: Callable[[], object] | None = None
    on_failed: Callable[[], object] | None = None


class JobRunner(QObject):
    progressed = Signal(object)
    busy_changed = Signal()
    failed = Signal(str)
    _task_progressed = Signal(object)
    _task_finished = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._job: tuple[Task, JobCallbacks] | None = None
        self._is_closed = False
        self._task_progressed.connect(self._on_progress, Qt.ConnectionType.QueuedConnection)
        self._task_finished.connect(self._on_finish, Qt.ConnectionType.QueuedConnection)
        QCoreApplication.instance().aboutToQuit.connect(self.close)

    @property
    def is_busy(self) -> bool:
        return self._job is not None

    def start_job[T](
        self,
        function: JobFunction[T],
        on_done: Callable[[T], object],
        on_preview: Callable[[Any], object] | None = None,
        on_stopped: Callable[[], object] | None = None,
        on_failed: Callable[[], object] | None = None,
    ) -> None:
        """Run ``function`` unless busy, then ``on_done``, ``on_stopped`` or ``on_failed``. Failures are reported."""
        if not self.is_busy:
            task = Task(function, self._emit_progress)
            self._register_job(task, JobCallbacks(on_done, on_preview, on_stopped, on_failed))
            submit_call(task.run)
            self.busy_changed.emit()

    def start_export(
        self, write_file: Callable[[], object], on_done: Callable[[Any], object], on_stopped: Callable[[], object]
    ) -> None:
        """Run ``write_file``, then ``on_done`` if it replaced its file, or ``on_stopped`` if it was cancelled first."""
        if not self.is_busy:
            task = ExportTask(make_single_step_job("Saving", write_file), self._emit_progress)
            self._register_job(task, JobCallbacks(on_done, on_stopped=on_stopped))
            FunctionWorker(task.run).start()  # napari waits for its workers before it quits
            self.busy_changed.emit()

    def stop_job(self) -> None:
        if self._job:
            task, _ = self._job
            task.cancel()

    def stop_computation(self) -> None:
        """Stop a job whose result can no longer be displayed. An export runs to its end."""
        if self._job and not isinstance(self._job[0], ExportTask):
            self.stop_job()

    def close(self) -> None:
        """Stop computing, and run no more callbacks."""
        self._is_closed = True
        self.stop_computation()

    def run_guarded(self, action: Callable[[], object]) -> None:
        """Call ``action`` on this thread, and report any exception."""
        try:
            action()
        except Exception as error:
            self.report_error(error)

    def report_error(self, error: BaseException) -> None:
        message = format_error_message(error)
        show_error(message)
        if not self._is_closed:
            self.failed.emit(message)

    def _register_job(self, task: Task, callbacks: JobCallbacks) -> None:
        self._job = task, callbacks
        self._is_closed = False
        task.outcome.add_done_callback(self._emit_finished)

    def _emit_progress(self, progress: Progress) -> None:
        with suppress(RuntimeError):  # Qt has deleted this object with its widget
            self._task_progressed.emit(progress)

    def _emit_finished(self, _: object) -> None:
        with suppress(RuntimeError):
            self._task_finished.emit()

    def _on_progress(self, progress: Progress) -> None:
        assert self._job
        task, callbacks = self._job
        if self._is_closed or task.cancel_event.is_set():
            return
        self.progressed.emit(progress)
        if callbacks.on_preview and progress.preview is not None:
            self.run_guarded(partial(callbacks.on_preview, progress.preview))

    def _on_finish(self) -> None:
        assert self._job
        task, callbacks = self._job
        self._job = None
        is_stopped = task.cancel_event.is_set()
        match CancelledError() if task.outcome.cancelled() else task.outcome.exception():
            case None if isinstance(task, ExportTask) or not is_stopped:
                self._run_callback(partial(callbacks.on_done, task.outcome.result()))
            case None | CancelledError() if is_stopped:
                self._run_callback(callbacks.on_stopped)
            case BaseException() as error:
                self._run_callback(callbacks.on_failed)
                self.report_error(error)
                QTimer.singleShot(0, gc.collect)  # the traceback holds the job's arrays in a reference cycle
        self._run_callback(self.busy_changed.emit)

    def _run_callback(self, callback: Callable[[], object] | None) -> None:
        if callback and not self._is_closed:
            self.run_guarded(callback)


class DebouncedRunner(JobRunner):
    """For jobs that follow what is being typed or dragged. Only the latest request runs."""

    def __init__(self, parent: QObject) -> None:
        super().__init__()
        self.setParent(parent)
        self._start_requested_job: Callable[[], None] | None = None
        self._debouncer = QSignalDebouncer(parent=self)
        self._debouncer.setTimeout(DEBOUNCE_TIMEOUT_MS)
        self._debouncer.triggered.connect(self._on_timeout)

    def request_job[T](self, function: JobFunction[T], on_done: Callable[[T], object]) -> None:
        self._start_requested_job = partial(self.start_job, function, on_done)
        self._debouncer.throttle()

    def close(self) -> None:
        self._debouncer.cancel()
        super().close()

    def _on_timeout(self) -> None:
        if self.is_busy:
            self._debouncer.throttle()
        elif self._start_requested_job:
            self._start_requested_job()
            self._start_requested_job = None
