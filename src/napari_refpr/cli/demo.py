"""The demo command, which opens napari or, without a display, writes files."""

import os
import sys
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import click
import numpy as np

from ..runtime.errors import InputError
from ..schema.solver import SolverSettings
from .terminal import show_progress

if TYPE_CHECKING:
    from ..schema.images import ImageStack
    from ..schema.measurement import Measurement

PHOTONS_PER_PIXEL = 1e4
DIRECTORY_NAME = "refpr-demo"
EARLY_ITERATIONS = (1, 4)
"""The iterations that the figure shows in addition to the last."""
FRAME_CONTRAST_QUANTILE = 0.999


@click.command()
@click.option("--no-window", is_flag=True, help="Write results and a figure to a new directory, as without a display.")
def demo(no_window: bool) -> None:
    """Open napari with a sample loaded and the widgets docked."""
    if no_window or not _has_display():
        _run_headless_demo()
        return
    if sys.platform == "win32":
        import torch  # noqa: F401  (some builds fail to load after Qt)

    try:
        from ..widgets.demo import run_demo
    except ImportError as error:
        cause = str(error).splitlines()[0]
        raise InputError(f'The window requires Qt ({cause}): pip install "napari[pyqt6]"') from error
    run_demo()


def _has_display() -> bool:
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def _run_headless_demo() -> None:
    from ..io.samples import sample
    from ..io.saving import save
    from ..metrics.image_quality import compute_normalized_psnr
    from ..planning.experiment import simulate
    from ..references.construction import make_reference
    from ..solver.api import run_reconstruction

    target = sample("cell")
    measurement = simulate(target, make_reference(target.data.shape), photons=PHOTONS_PER_PIXEL, seed=0)
    with show_progress() as on_progress:
        result = run_reconstruction(measurement, SolverSettings(keep_layers=True), on_progress=on_progress)
    assert result.stack is not None
    output_directory = _create_output_directory()
    save(measurement, output_directory / "frames.ome.tif")
    save(result, output_directory / "result.ome.tif")
    _save_demo_figure(target, measurement, result.stack, output_directory / "demo.png")
    psnr_db = compute_normalized_psnr(result.image, target.data, result.value_map)
    click.echo(
        f"{result.summary()} {psnr_db:.1f} dB at {PHOTONS_PER_PIXEL:,g} photons per pixel. "
        f"Wrote results and demo.png to {output_directory}."
    )


def _create_output_directory() -> Path:
    directory = Path(DIRECTORY_NAME)
    suffixes = count(2)
    while directory.exists():
        directory = Path(f"{DIRECTORY_NAME}-{next(suffixes)}")
    directory.mkdir()
    return directory


def _save_demo_figure(target: ImageStack, measurement: Measurement, iterates: np.ndarray, path: Path) -> None:
    from ..io.figure import FigureChannel, FigurePanel, save_figure

    target_limits = (float(target.data.min()), float(target.data.max()))
    log_frame = np.log10(1 + measurement.counts)
    frame_limits = (0, float(np.quantile(log_frame, FRAME_CONTRAST_QUANTILE)))
    panels = [
        FigurePanel("Target", [FigureChannel(target.data, target_limits)], target.pixel_size_um),
        FigurePanel("Reference", [FigureChannel(measurement.reference.image, (0, 1))], target.pixel_size_um),
        FigurePanel("Camera frame (log)", [FigureChannel(log_frame, frame_limits, "inferno")]),
    ]
    for iteration in (*EARLY_ITERATIONS, len(iterates) - 1):
        channel = FigureChannel(iterates[iteration], target_limits)
        panels.append(FigurePanel(f"Iteration {iteration}", [channel], target.pixel_size_um))
    save_figure(panels, path)
