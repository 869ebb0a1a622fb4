"""A job that fails, is stopped or loses its layers ends in a usable widget, and loses no file."""

import threading
import weakref
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from widget_jobs import JOBS, run_prerequisite

import napari_refpr as rp
from napari_refpr.io import ome_tiff
from napari_refpr.solver import batch, eager
from napari_refpr.widgets.common import base_widget
from napari_refpr.widgets.common.jobs import task
from napari_refpr.widgets.common.jobs.compute_thread import run_on_compute_thread
from napari_refpr.widgets.reconstruct.extra_views import ExtraView


def fail_allocation(*_, **__):
    torch.empty(2**60, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (RuntimeError("first line\nsecond line"), "Unexpected RuntimeError: first line"),
        (SystemExit(1), "Unexpected SystemExit: 1"),
        (MemoryError(), "The computer ran out of memory: use fewer planes or a smaller region."),
    ],
    ids=lambda value: type(value).__name__,
)
def test_failed_job_shows_one_message_and_can_be_run_again(window, error, message):
    widget, start = JOBS["simulate"](window)
    with mock.patch("napari_refpr.planning.experiment.run_experiment", side_effect=error):
        start()
        window.wait_for_jobs()
    assert window.errors.pop() == widget.status.value == message
    window.click_button(widget, "Simulate")
    assert widget.result.frames.measurement.counts.shape == (48, 48)


@pytest.mark.parametrize("name", ["learn", "average"])
def test_failed_job_removes_its_preview(window, name, monkeypatch):
    widget, start = JOBS[name](window)

    def make_failing_callback(on_progress):
        def fail_after_preview(progress):
            on_progress(progress)
            if progress.preview is not None:
                fail_allocation()

        return fail_after_preview

    monkeypatch.setattr(task, "ProgressThrottle", make_failing_callback)
    start()
    window.wait_for_jobs()
    assert "ran out of memory" in window.errors.pop()
    assert [layer.name for layer in window.layers] == ["input", "captions"]
    assert widget.result is None


def test_failed_job_releases_its_arrays(window):
    references = []

    def allocate_and_fail():
        array = np.zeros(10)
        references.append(weakref.ref(array))
        fail_allocation()

    window.open_widget("Simulate").start_job(task.make_single_step_job("Failing", allocate_and_fail), print)
    window.wait_for_jobs()
    window.wait_until(lambda: references[0]() is None)
    assert "ran out of memory" in window.errors.pop()


def test_reconstruction_resumes_after_a_failure_and_exports_nothing_stale(window):
    widget, _ = JOBS["reconstruct"](window)
    window.click_button(widget, "Step")
    with mock.patch.object(batch, "run_iterations", fail_allocation):
        window.click_button(widget, "Resume")
    assert "ran out of memory" in window.errors.pop()
    assert not window.find_button(widget, "Export").isEnabled()
    window.click_button(widget, "Resume")
    expected = rp.reconstruct(widget.live_run.measurement).image
    np.testing.assert_array_equal(widget.result.image, expected)
    np.testing.assert_array_equal(window.find_layer("result").data[-1], expected)


def test_failed_uncertainty_estimate_keeps_the_result_and_can_be_repeated(window):
    widget, start = JOBS["uncertainty"](window)
    with mock.patch.object(eager, "estimate_uncertainty", fail_allocation):
        start()
        window.wait_for_jobs()
    assert window.errors.pop() == widget.status.value
    assert widget.extra_view.value is ExtraView.NONE
    assert widget.result.converged
    start()
    window.wait_for_jobs()
    assert widget.result.uncertainty.shape == (24, 24)


@pytest.mark.parametrize("name", [name for name in JOBS if name not in ("learn-paper", "simulate-bench")])
def test_removing_all_layers_during_a_job_raises_nothing(window, name):
    widget, start = JOBS[name](window)
    start()
    assert widget.runner.is_busy
    window.layers.clear()
    window.wait_for_jobs()
    assert not window.errors


def start_blocked_export(window, monkeypatch, module, function_name):
    """Export over an existing file, and block after ``function_name``. Return the widget and the releasing event."""
    widget = run_prerequisite(window, JOBS["simulate"])
    Path("frames.ome.tif").write_text("existing")
    is_blocked, release = threading.Event(), threading.Event()
    function = getattr(module, function_name)

    def call_and_block(*arguments, **keywords):
        function(*arguments, **keywords)
        is_blocked.set()
        release.wait(60)

    monkeypatch.setattr(module, function_name, call_and_block)
    window.set_dialog_path("frames.ome.tif")
    window.click_button(widget, "Export/Frames…", wait=False)
    window.wait_until(is_blocked.is_set)
    return widget, release


def test_stop_during_an_export_leaves_the_existing_file_untouched(window, monkeypatch, working_directory):
    widget, release = start_blocked_export(window, monkeypatch, ome_tiff, "write")
    window.click_button(widget, "Stop", wait=False)
    release.set()
    window.wait_for_jobs()
    assert widget.status.value == "Stopped. frames.ome.tif was not written."
    assert {path.name: path.read_text() for path in working_directory.iterdir()} == {"frames.ome.tif": "existing"}


def test_stop_after_the_file_was_replaced_reports_it_as_saved(window, monkeypatch):
    widget, release = start_blocked_export(window, monkeypatch, base_widget, "save")
    window.click_button(widget, "Stop", wait=False)
    release.set()
    window.wait_for_jobs()
    assert widget.status.value == "Saved frames.ome.tif."
    assert rp.load("frames.ome.tif").counts.shape == (48, 48)


def test_export_blocks_no_computation_and_outlasts_its_dock(window, monkeypatch):
    widget, release = start_blocked_export(window, monkeypatch, ome_tiff, "write")
    run_on_compute_thread(release.is_set)
    assert Path("frames.ome.tif").read_bytes() == b"existing"
    window.viewer.window.remove_dock_widget(widget)
    release.set()
    window.wait_for_jobs()
    assert rp.load("frames.ome.tif").counts.shape == (48, 48)


def test_export_outlasts_its_layers(window):
    _, start = JOBS["export"](window)
    expected = np.asarray(window.find_layer("result").data)
    start()
    window.layers.clear()
    window.wait_for_jobs()
    np.testing.assert_allclose(rp.load("export.ome.tif").stack, expected, atol=1e-5)
