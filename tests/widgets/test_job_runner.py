"""The scheduling guarantees of the job runner, with synthetic jobs."""

import subprocess
import sys
import threading
import time
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch

from napari_refpr.runtime.progress import Progress
from napari_refpr.widgets.common.jobs import task
from napari_refpr.widgets.common.jobs.compute_thread import run_on_compute_thread
from napari_refpr.widgets.common.jobs.runner import DebouncedRunner, JobRunner

TIMEOUT_MS = 60_000


class EndlessJob:
    """Reports progress in inference mode until it is cancelled."""

    def __init__(self):
        self.step_count = 0
        self.has_returned = False
        self.is_stopped = False
        self.thread = None
        self.runner = JobRunner()

    def __call__(self, on_progress):
        self.thread = threading.current_thread()
        try:
            with torch.inference_mode(), np.errstate(divide="raise"):
                while True:
                    self.step_count += 1
                    on_progress(Progress("Running"))
                    assert torch.is_inference_mode_enabled()
                    time.sleep(0.001)
        finally:
            self.has_returned = True

    def on_stopped(self):
        self.is_stopped = True


@pytest.fixture
def start_endless_job(qtbot):
    jobs = []

    def start_job():
        job = EndlessJob()
        jobs.append(job)
        job.runner.start_job(job, pytest.fail, on_stopped=job.on_stopped)
        qtbot.waitUntil(lambda: job.step_count > 0, timeout=TIMEOUT_MS)
        return job

    yield start_job
    for job in jobs:
        job.runner.stop_job()
    qtbot.waitUntil(lambda: all(job.has_returned and not job.runner.is_busy for job in jobs), timeout=TIMEOUT_MS)


def test_stop_takes_effect_at_the_next_progress_call(qtbot):
    runner = JobRunner()
    has_started = threading.Event()
    release = threading.Event()
    completed_steps = []
    on_stopped = mock.Mock()

    def run_steps(on_progress):
        has_started.set()
        release.wait(60)
        for step in range(3):
            completed_steps.append(step)
            on_progress(Progress("Running"))

    runner.start_job(run_steps, pytest.fail, on_stopped=on_stopped)
    has_started.wait(60)
    runner.stop_job()
    release.set()
    qtbot.waitUntil(lambda: on_stopped.called, timeout=TIMEOUT_MS)
    assert completed_steps == [0]


def test_call_during_a_job_runs_on_its_thread_with_default_modes(start_endless_job):
    job = start_endless_job()

    def get_thread_state():
        modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled(), np.geterr()["divide"]
        return threading.current_thread(), modes

    assert run_on_compute_thread(get_thread_state) == (job.thread, (True, False, "warn"))


def test_exception_of_a_nested_call_reaches_only_its_caller(qtbot, start_endless_job):
    job = start_endless_job()
    with pytest.raises(ZeroDivisionError):
        run_on_compute_thread(lambda: 1 / 0)
    step_count = job.step_count
    qtbot.waitUntil(lambda: job.step_count > step_count, timeout=TIMEOUT_MS)


def test_second_job_runs_on_the_same_thread_and_the_first_then_resumes(qtbot, start_endless_job):
    first = start_endless_job()
    second = start_endless_job()
    assert second.thread is first.thread
    step_count = first.step_count
    second.runner.stop_job()
    qtbot.waitUntil(lambda: first.step_count > step_count, timeout=TIMEOUT_MS)


def test_suspended_job_stops_at_once_and_its_runner_is_reusable(qtbot, start_endless_job):
    first = start_endless_job()
    second = start_endless_job()
    step_count = first.step_count
    first.runner.stop_job()
    qtbot.waitUntil(lambda: first.is_stopped, timeout=TIMEOUT_MS)
    results = []
    first.runner.start_job(lambda _: 7, results.append)
    qtbot.waitUntil(lambda: results == [7], timeout=TIMEOUT_MS)
    assert second.runner.is_busy
    second.runner.stop_job()
    qtbot.waitUntil(lambda: first.has_returned, timeout=TIMEOUT_MS)
    assert first.step_count == step_count


def test_job_that_is_stopped_while_queued_never_starts(qtbot):
    blocking_runner = JobRunner()
    release = threading.Event()
    blocking_runner.start_job(lambda _: release.wait(60), bool)
    runner = JobRunner()
    function = mock.Mock()
    runner.start_job(function, pytest.fail)
    runner.stop_job()
    qtbot.waitUntil(lambda: not runner.is_busy, timeout=TIMEOUT_MS)
    release.set()
    assert not run_on_compute_thread(lambda: function.called)
    qtbot.waitUntil(lambda: not blocking_runner.is_busy, timeout=TIMEOUT_MS)


def test_progress_is_throttled_and_carries_the_latest_preview(monkeypatch):
    clock = SimpleNamespace(now_s=0)
    monkeypatch.setattr(task, "time", SimpleNamespace(monotonic=lambda: clock.now_s))
    reports = []
    on_progress = task.ProgressThrottle(lambda progress: reports.append((clock.now_s, progress.preview)))
    previews = {0.1: "first", 0.2: "second"}
    for time_s in (0, 0.1, 0.2, 0.3, 0.5, 3, 3.9, 4.1, 30, 31.9, 32.1):
        clock.now_s = time_s
        on_progress(Progress("Running", preview=previews.get(time_s)))
    assert reports == [(0, None), (0.3, "second"), (3, None), (4.1, None), (30, None), (32.1, None)]


def test_debounced_runner_runs_only_the_latest_request_after_the_running_one(qtbot):
    parent = JobRunner()
    runner = DebouncedRunner(parent)
    release = threading.Event()
    results = []
    runner.request_job(lambda _: release.wait(60) and "running", results.append)
    qtbot.waitUntil(lambda: runner.is_busy, timeout=TIMEOUT_MS)
    runner.request_job(lambda _: "superseded", results.append)
    runner.request_job(lambda _: "latest", results.append)
    qtbot.wait(300)
    release.set()
    qtbot.waitUntil(lambda: len(results) == 2, timeout=TIMEOUT_MS)
    assert results == ["running", "latest"]


def test_interpreter_exits_during_a_job_that_never_imported_torch():
    program = """
import sys
from napari_refpr.runtime.progress import Progress, ignore_progress
from napari_refpr.widgets.common.jobs.compute_thread import run_on_compute_thread, submit_call
from napari_refpr.widgets.common.jobs.task import Task

def run_forever(on_progress):
    while True:
        on_progress(Progress("Running"))

submit_call(Task(run_forever, ignore_progress).run)
assert not run_on_compute_thread(lambda: "torch" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=TIMEOUT_MS / 1000)
