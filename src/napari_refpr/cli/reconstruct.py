"""The commands that reconstruct."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from ..reporting.instrument import describe_hologram
from ..runtime.errors import InputError
from ..schema.calibration import Calibration, CalibrationSettings
from ..schema.convergence import ConvergenceStatus
from ..schema.hologram import DirectSettings, HologramSettings
from ..schema.images import ImageStack, is_lazy
from ..schema.measurement import Measurement
from ..schema.optics import Hologram
from ..schema.settings import DeviceName
from ..schema.solver import SolverSettings
from .files import read_selected_images, validate_output_paths
from .options import (
    PATH_TYPE,
    Options,
    add_output_options,
    add_settings_options,
    channel_option,
    format_flag,
    get_explicit_options,
    load_settings_section,
    scheduler_option,
    series_option,
    settings_file_option,
)
from .streaming import load_if_small, use_scheduler
from .terminal import EXIT_SUCCESS, EXIT_UNRELIABLE_RESULT, show_progress

CALIBRATION_FRAME_OPTIONS = ("dark", "blank", "flat", "mask")


@click.command()
@click.argument("frames", type=PATH_TYPE)
@add_output_options("The image: .ome.tif or .ome.zarr.")
@click.option("--figure", type=PATH_TYPE, help="Write the middle plane with scale and colour bars: .png, .svg or .pdf.")
@settings_file_option
@add_settings_options(SolverSettings)
@series_option
@channel_option
@scheduler_option
@click.option("--background", type=PATH_TYPE, help="For a hologram: frames without the specimen. Its options follow.")
@click.option("--background-mask", type=PATH_TYPE, help="An image that is nonzero where there is no specimen.")
@add_settings_options(HologramSettings, exclude=("device",))
@click.option("--reference", type=PATH_TYPE, help="For raw frames: a reference or calibration. Their options follow.")
@click.option("--dark", type=PATH_TYPE, help="Frames without illumination; also for a hologram.")
@click.option("--blank", type=PATH_TYPE, help="Frames with the target arm blocked.")
@click.option("--flat", type=PATH_TYPE, help="Frames with both arms open and no specimen.")
@click.option("--mask", type=PATH_TYPE, help="An image that is nonzero at the pixels to ignore.")
@click.option("--save-calibration", type=PATH_TYPE, help="Write the calibration, for later frames: .ome.tif.")
@add_settings_options(CalibrationSettings, exclude=("device",))
def reconstruct(frames: Path, output: Path, overwrite: bool, scheduler: str | None, **options: Any) -> int:
    """Recover the specimen from FRAMES: a hologram, a saved measurement, or raw frames with --reference."""
    from ..io.figure import save_figure
    from ..io.saving import load, save

    settings = SolverSettings(
        **load_settings_section(options, "solver") | get_explicit_options(SolverSettings, options)
    )
    calibration_path = options["save_calibration"]
    input_options = ("reference", "background", "background_mask", "settings", *CALIBRATION_FRAME_OPTIONS)
    validate_output_paths(
        [frames, *(options[name] for name in input_options)],
        overwrite=overwrite,
        result_path=output,
        other_paths=[calibration_path],
        figure_path=options["figure"],
    )
    with use_scheduler(scheduler):
        # --device is a field of all three settings classes, so it must not select the kind of input.
        measurement = _load_measurement(frames, scheduler, options | {"device": None}, settings.device)
        if settings.keep_layers and settings.layers is None and is_lazy(measurement.counts):
            raise InputError("--keep-layers requires --layers for a stack that is streamed.")
        if calibration_path:
            if not measurement.calibration:
                raise InputError("--save-calibration requires raw frames and --reference.")
            save(measurement.calibration, calibration_path, overwrite=overwrite)
        from ..solver.api import run_reconstruction

        with show_progress() as on_progress:
            result = run_reconstruction(measurement, settings, on_progress=on_progress)
        save(result, output, overwrite=overwrite)
    result = load(output, lazy=True)  # reading a lazy result itself would compute it again
    if options["figure"]:
        save_figure(result, options["figure"], overwrite=overwrite)
    has_converged = bool(result.converged.all())
    click.echo(f"{result.summary()} Wrote {output}.", err=not has_converged)
    # With --layers, the iteration limit is what was asked for.
    is_accepted = result.converged | (
        (result.statuses == ConvergenceStatus.ITERATION_LIMIT) & (settings.layers is not None)
    )
    return EXIT_SUCCESS if is_accepted.all() else EXIT_UNRELIABLE_RESULT


@click.command()
@click.argument("hologram", type=PATH_TYPE)
@add_output_options("The field, as amplitude and phase: .ome.tif.")
@series_option
@channel_option
@add_settings_options(DirectSettings)
def direct(hologram: Path, output: Path, overwrite: bool, **options: Any) -> None:
    """Reconstruct a Fresnel or Fourier HOLOGRAM by a single transform, with no parameter estimation."""
    from ..holography.direct import reconstruct_direct
    from ..io.saving import save, try_load_result

    validate_output_paths([hologram], overwrite=overwrite, result_path=output)
    saved = try_load_result(hologram)
    source = saved if isinstance(saved, Measurement) else read_selected_images(hologram, options, lazy=False)
    save(reconstruct_direct(source, **get_explicit_options(DirectSettings, options)), output, overwrite=overwrite)
    click.echo(f"Wrote {output}.")


def _load_measurement(path: Path, scheduler_address: str | None, options: Options, device: DeviceName) -> Measurement:
    """Load a saved measurement, or calibrate the images as a hologram or, with --reference, as raw frames."""
    from ..io.saving import load_settings, try_load_result

    saved = try_load_result(path, lazy=True)
    raw_frame_options = [*get_explicit_options(CalibrationSettings, options)]
    raw_frame_options += [name for name in CALIBRATION_FRAME_OPTIONS if options[name] and name != "dark"]
    hologram_options = [*get_explicit_options(HologramSettings, options)]
    hologram_options += [name for name in ("background", "background_mask") if options[name]]
    if hologram_options and options["reference"]:
        raise InputError(
            f"{format_flag(hologram_options[0])} is for holograms and cannot be combined with --reference."
        )
    if raw_frame_options and not options["reference"]:
        raise InputError(
            f"{format_flag(raw_frame_options[0])} is for raw frames and requires --reference. "
            "A saved measurement is already calibrated."
        )
    if isinstance(saved, Measurement) and not (options["reference"] or hologram_options):
        if options["dark"]:
            raise InputError("--dark is for raw frames or holograms. A saved measurement is already calibrated.")
        if options["channel"] is not None:
            raise InputError(
                f"--channel does not apply to a saved measurement; got {options['channel']}: "
                "select the channel when simulating."
            )
        return replace(saved, counts=load_if_small(saved.counts, scheduler_address))
    stack = read_selected_images(path, options)
    stack = replace(stack, data=load_if_small(stack.data, scheduler_address))
    sections = load_settings(options["settings"]) if options["settings"] else {}
    if not options["reference"]:
        return _calibrate_hologram(stack, sections.get("hologram", {}) | {"device": device}, options)
    defaults = {"exposures": saved.instrument.detector.exposures} if isinstance(saved, Measurement) else {}
    return _calibrate_raw_frames(stack, defaults | sections.get("calibration", {}) | {"device": device}, options)


def _calibrate_hologram(stack: ImageStack, defaults: dict[str, Any], options: Options) -> Measurement:
    from ..holography.parameter_estimation import calibrate_hologram
    from ..io.images import read_series

    def read_option(name: str) -> ImageStack | None:
        images = read_series(options[name]) if options[name] else None
        return images.channel(options["channel"]) if images and images.channel_count > 1 else images

    background, dark, background_mask = map(read_option, ("background", "dark", "background_mask"))
    settings = HologramSettings(**defaults | get_explicit_options(HologramSettings, options))
    with show_progress() as on_progress:
        measurement = calibrate_hologram(
            stack, settings, background, on_progress, dark=dark, background_mask=background_mask
        )
    assert isinstance(measurement.optics, Hologram)
    click.echo(describe_hologram(measurement.optics))
    return measurement


def _calibrate_raw_frames(stack: ImageStack, defaults: dict[str, Any], options: Options) -> Measurement:
    from ..calibration.frames import calibrate_frames
    from ..io.images import read_series
    from ..io.reference_images import load_reference
    from ..io.saving import try_load_result

    settings = CalibrationSettings(**defaults | get_explicit_options(CalibrationSettings, options))
    calibration_frames = {name: read_series(options[name]).data for name in CALIBRATION_FRAME_OPTIONS if options[name]}
    saved = try_load_result(options["reference"], lazy=True)
    reference = saved if isinstance(saved, Calibration) else load_reference(options["reference"])
    with show_progress() as on_progress:
        measurement = calibrate_frames(stack, reference, settings, **calibration_frames, on_progress=on_progress)
    assert measurement.calibration
    click.echo(measurement.calibration.summary())
    return measurement
