"""Every failure of the command is one line and exit status 2, and writes nothing."""

import os
import sys
import time
from unittest import mock

import dask
import numpy as np
import pytest
import tifffile
import torch
from distributed import Client, LocalCluster, get_worker

from napari_refpr.cli import cluster, main


@pytest.fixture
def read_error(working_directory, capsys):
    tifffile.imwrite("a.tif", np.eye(16))

    def run_failing_command(*options):
        assert main(["simulate", "a.tif", "-o", "b.ome.zarr", *options]) == 2
        assert [path.name for path in working_directory.iterdir()] == ["a.tif"]
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return run_failing_command


@pytest.fixture(autouse=True)
def _shorten_timeouts(monkeypatch):
    monkeypatch.setattr(cluster, "WORKER_TIMEOUT_S", 0)
    monkeypatch.setattr(cluster, "POLL_INTERVAL_S", 0.05)


def start_cluster(worker_count, processes=False):
    return LocalCluster(
        n_workers=worker_count,
        processes=processes,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address=None,
        silence_logs=60,
    )


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        (lambda *_, **__: torch.empty(2**60, dtype=torch.uint8), "refpr: The computer ran out of memory"),
        (RuntimeError("first line\nsecond line"), "refpr: Unexpected RuntimeError: first line"),
        (AssertionError(), "refpr: Unexpected AssertionError: no message"),
    ],
)
def test_any_exception_is_one_line(read_error, failure, message):
    with mock.patch("napari_refpr.planning.experiment.run_experiment", side_effect=failure):
        assert read_error().startswith(message)


@pytest.mark.skipif(sys.platform != "linux", reason="SLURM runs on Linux only")
def test_a_job_beyond_slurms_limit_is_refused(read_error, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1")
    assert "0.00 GB is available" in read_error()


def test_a_cluster_without_workers_is_reported(read_error):
    with start_cluster(0) as local_cluster:
        assert "has no workers" in read_error("--scheduler", local_cluster.scheduler_address)


def test_a_cluster_that_loses_its_last_worker_is_reported(read_error, monkeypatch):
    def close_worker():
        worker = get_worker()
        worker.loop.add_callback(worker.close, executor_wait=False)
        while worker.status.name != "closed":
            time.sleep(0.01)

    monkeypatch.setattr("napari_refpr.io.ome_zarr.write", lambda *_: dask.delayed(close_worker)().compute())
    with start_cluster(1) as local_cluster:
        assert "has no workers" in read_error("--scheduler", local_cluster.scheduler_address)


def test_a_scheduler_without_the_package_is_reported(read_error, monkeypatch):
    monkeypatch.setattr(cluster, "REQUIRED_NAME", "absent_package.solver:__name__")
    with start_cluster(1) as local_cluster:
        error = read_error("--scheduler", local_cluster.scheduler_address)
    assert "scheduler cannot import napari-refpr (No module named 'absent_package')" in error


def test_a_worker_that_dies_is_reported(read_error, monkeypatch):
    monkeypatch.setattr("napari_refpr.io.ome_zarr.write", lambda *_: Client.current().submit(os._exit, 1).result())
    monkeypatch.setattr(cluster, "REQUIRED_NAME", "os:name")
    with dask.config.set({"distributed.scheduler.allowed-failures": 0}), start_cluster(1, True) as local_cluster:
        assert "died" in read_error("--scheduler", local_cluster.scheduler_address)
