"""The simulate command, and the options that describe a simulated instrument."""

from collections.abc import Collection
from dataclasses import replace
from math import isfinite
from pathlib import Path
from typing import Any

import click

from ..reporting.instrument import describe_geometry
from ..reporting.planning import describe_units
from ..runtime.errors import InputError
from ..runtime.messages import format_shape
from ..schema.bench import BENCH_PRESETS, Bench
from ..schema.detector import DETECTOR_PRESETS, Detector
from ..schema.geometry import Geometry
from ..schema.hologram import HolographicMicroscope
from ..schema.simulation import SimulationSettings
from .files import load_or_make_reference, read_selected_images, validate_output_paths
from .options import (
    PATH_TYPE,
    Decorator,
    Options,
    add_output_options,
    add_settings_options,
    channel_option,
    combine_decorators,
    get_explicit_options,
    load_settings_section,
    resize_option,
    scheduler_option,
    series_option,
    settings_file_option,
)
from .streaming import load_if_small, use_scheduler
from .terminal import show_progress


def add_simulation_options(exclude: Collection[str] = ()) -> Decorator:
    """Add the options of SimulationSettings, except those in ``exclude``, and of its nested settings."""
    return combine_decorators(
        settings_file_option,
        add_settings_options(SimulationSettings, exclude),
        click.option("--preset", type=click.Choice(list(DETECTOR_PRESETS)), help="A preset for the detector."),
        add_settings_options(Detector),
        click.option("--bench", type=click.Choice(list(BENCH_PRESETS)), help="A preset for the system imperfections."),
        add_settings_options(Bench),
        add_settings_options(Geometry),
        click.option(
            "--hologram", type=click.Choice(["off-axis", "in-line"]), help="Simulate a hologram of this kind."
        ),
        add_settings_options(HolographicMicroscope, exclude=("kind", *Geometry.model_fields)),
    )


def build_simulation_settings(options: Options, **overrides: Any) -> SimulationSettings:
    """Combine, in increasing order of precedence, saved settings, presets, explicit options and ``overrides``."""
    saved = load_settings_section(options, "simulation")
    values = saved | get_explicit_options(SimulationSettings, options)

    detector_defaults = {"preset": options["preset"]} if options["preset"] else saved.get("detector", {})
    values["detector"] = detector_defaults | get_explicit_options(Detector, options)

    bench_defaults = {"preset": options["bench"]} if options["bench"] else saved.get("bench", {})
    values["bench"] = bench_defaults | get_explicit_options(Bench, options)

    hologram_defaults = {"kind": options["hologram"]} if options["hologram"] else saved.get("hologram")
    if hologram_defaults:
        values["hologram"] = hologram_defaults | get_explicit_options(HolographicMicroscope, options)
        values["geometry"] = None
    else:
        geometry = (saved.get("geometry") or {}) | get_explicit_options(Geometry, options)
        values["geometry"] = geometry or None
    return SimulationSettings(**values | overrides)


@click.command()
@click.argument("target", type=PATH_TYPE)
@add_output_options("The frames, with their reference: .ome.tif or .ome.zarr.")
@click.option("--reference", type=PATH_TYPE, help="A saved reference or an image. By default: the default reference.")
@resize_option
@series_option
@channel_option
@scheduler_option
@click.option("--suggested-exposures", is_flag=True, help="Use a series of exposures that avoids saturation.")
@add_simulation_options()
def simulate(target: Path, output: Path, overwrite: bool, scheduler: str | None, **options: Any) -> None:
    """Simulate the camera frames of TARGET."""
    from ..io.saving import save

    settings = build_simulation_settings(options)
    reference_path = options["reference"]
    if settings.hologram and reference_path:
        raise InputError(
            f"--reference does not apply to a hologram, which has a plane reference wave; got {reference_path.name}."
        )
    validate_output_paths([target, reference_path, options["settings"]], overwrite=overwrite, result_path=output)
    stack = read_selected_images(target, options)
    from ..planning.experiment import run_experiment
    from ..simulation.simulator import Simulation

    with use_scheduler(scheduler):
        stack = replace(stack, data=load_if_small(stack.data, scheduler))
        reference = load_or_make_reference(reference_path, stack.data.shape, options["resize"])
        simulation = Simulation(stack, reference, settings)
        if settings.geometry and simulation.grid.pixel_size_um:
            click.echo(describe_geometry(settings.geometry, reference.image.shape, simulation.grid.pixel_size_um))
        if options["suggested_exposures"]:
            simulation = simulation.with_suggested_exposures()
        if isfinite(settings.detector.saturation_level):
            click.echo(simulation.forecast_saturation()[0])
        with show_progress() as on_progress:
            measurement = run_experiment(simulation, on_progress=on_progress)
        if measurement.calibration:
            click.echo(measurement.calibration.summary())
        save(measurement, output, overwrite=overwrite)
    units_message = describe_units(settings, simulation.value_map)
    click.echo(f"{units_message} Wrote {format_shape(measurement.counts.shape)} counts to {output}.")
