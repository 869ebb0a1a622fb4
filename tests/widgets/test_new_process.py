"""Each long job in a new process. In pytest's process, earlier tests decide the import order."""

import subprocess
import sys
from pathlib import Path

import pytest
from widget_jobs import JOBS

SCRIPT = Path(__file__).parent.parent / "run_widget_jobs.py"
COMMAND_LINES = [
    "learn learn-paper compare console",
    "simulate simulate-bench sweep-doses tolerances reconstruct extend uncertainty export",
    "raw-frames off-axis in-line dry-mass",
    "pick average align synchronize",
    "--torch-first learn reconstruct",
]


@pytest.mark.parametrize("command_line", COMMAND_LINES)
def test_jobs_finish_and_the_process_exits_normally(command_line, working_directory):
    process = subprocess.run([sys.executable, SCRIPT, *command_line.split()], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert f"finished {command_line.split()[-1]}" in process.stdout


def test_every_job_is_run():
    assert set(JOBS) <= set(" ".join(COMMAND_LINES).split())
