"""The commands for dose and tolerance analysis."""

from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import numpy as np

from ..runtime.errors import InputError
from ..schema.simulation import DoseSettings
from .files import load_candidate_references, load_or_make_reference, read_selected_images, validate_output_paths
from .options import (
    PATH_TYPE,
    Options,
    add_output_options,
    add_settings_options,
    channel_option,
    get_explicit_options,
    load_settings_section,
    resize_option,
    series_option,
)
from .simulate import add_simulation_options, build_simulation_settings
from .terminal import print_table, show_progress

if TYPE_CHECKING:
    from ..schema.images import ImageStack

plane_option = click.option(
    "--plane", type=click.IntRange(0), help="The zero-based plane index in a stack. By default: the middle plane."
)


@click.command()
@click.argument("image", type=PATH_TYPE)
@add_output_options("The reconstruction at each dose: .ome.tif.", required=False)
@click.option("--table", type=PATH_TYPE, help="Write the table: .csv.")
@click.option("--plot", type=PATH_TYPE, help="Write the plot: .png, .svg or .pdf.")
@plane_option
@click.option("--reference", "references", type=PATH_TYPE, multiple=True, help="An additional reference; repeatable.")
@resize_option
@series_option
@channel_option
@click.option(
    "--adjacent/--no-adjacent", default=True, show_default=True, help=DoseSettings.model_fields["adjacent"].description
)
@add_settings_options(DoseSettings, exclude=("adjacent",))
@add_simulation_options(exclude=("photons", "copies", "amplitude_noise", "noise_level"))
def dose(image: Path, output: Path | None, overwrite: bool, references: tuple[Path, ...], **options: Any) -> None:
    """Measure the PSNR of IMAGE at each dose, and estimate the dose for a target PSNR."""
    from ..io.plots import save_plot
    from ..io.saving import save

    dose_settings = DoseSettings(**get_explicit_options(DoseSettings, options))
    simulation_settings = build_simulation_settings(options, photons=1, amplitude_noise="none")
    plot_paths = [options["table"], options["plot"]]
    input_paths = [image, options["settings"], *references]
    validate_output_paths(input_paths, overwrite=overwrite, result_path=output, plot_paths=plot_paths)
    target = _read_plane(image, options)
    from ..planning.dose import run_dose_sweep

    candidates = load_candidate_references(references, target.data.shape, options["resize"])
    with show_progress() as on_progress:
        plan = run_dose_sweep(target, candidates, dose_settings, simulation_settings, on_progress=on_progress)
    print_table(plan.HEADER, plan.rows())
    click.echo(plan.summary())
    if output:
        save(plan.to_image_stack(), output, overwrite=overwrite)
    for path in filter(None, plot_paths):
        save_plot(plan.plot(), path, overwrite=overwrite)


@click.command()
@click.argument("image", type=PATH_TYPE)
@add_output_options("The table: .csv.", required=False)
@plane_option
@click.option("--reference", type=PATH_TYPE, help="By default: the default reference, on the central 64 px.")
@click.option("--error", "errors", multiple=True, help="Analyse only this error, such as mask_shift; repeatable.")
@resize_option
@series_option
@channel_option
@add_simulation_options(exclude=("copies", "amplitude_noise", "noise_level"))
def tolerances(image: Path, output: Path | None, overwrite: bool, errors: tuple[str, ...], **options: Any) -> None:
    """Find the size of each bench error that lowers the PSNR of IMAGE by 1 and 3 dB, with and without calibration."""
    from ..io.tables import write_table
    from ..planning.tolerances import DEFAULT_PHOTONS, run_tolerance_analysis

    photons = options["photons"] or load_settings_section(options, "simulation").get("photons") or DEFAULT_PHOTONS
    settings = build_simulation_settings(options, photons=photons)
    reference_path = options["reference"]
    validate_output_paths([image, options["settings"], reference_path], overwrite=overwrite, other_paths=[output])
    target = _read_plane(image, options)
    reference = load_or_make_reference(reference_path, target.data.shape, options["resize"]) if reference_path else None
    with show_progress() as on_progress:
        analysis = run_tolerance_analysis(target, reference, settings, errors or None, on_progress=on_progress)
    print_table(analysis.HEADER, analysis.rows())
    click.echo(analysis.summary())
    if output:
        write_table(output, analysis.HEADER, analysis.rows(), overwrite)


def _read_plane(path: Path, options: Options) -> ImageStack:
    """Read the plane that --plane selects. A multichannel image requires --channel."""
    stack = read_selected_images(path, options).channel(None)
    stack_shape = stack.data.shape[:-2]
    plane_count = prod(stack_shape)
    plane_index = plane_count // 2 if options["plane"] is None else options["plane"]
    if plane_index >= plane_count:
        raise InputError(f"--plane must be from 0 to {plane_count - 1} for {path.name}; got {plane_index}.")
    return stack[tuple(map(int, np.unravel_index(plane_index, stack_shape)))]
