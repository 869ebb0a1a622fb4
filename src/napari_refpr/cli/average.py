"""The command that picks, classifies and averages particles."""

from pathlib import Path
from typing import Any

import click

from ..runtime.errors import InputError
from ..runtime.messages import format_count
from ..schema.averaging import AverageSettings, PickingSettings
from ..schema.images import ImageStack
from ..schema.tile_sources import NO_GROUP
from .files import add_table_options, get_table_keywords, validate_output_paths
from .options import PATH_TYPE, Options, add_output_options, add_settings_options, get_explicit_options, series_option
from .terminal import EXIT_SUCCESS, EXIT_UNRELIABLE_RESULT, show_progress


@click.command()
@click.argument("images", type=PATH_TYPE, nargs=-1, required=True)
@add_output_options("The class averages, with their poses: .ome.tif.")
@click.option("--figure", type=PATH_TYPE, help="Write the class averages with a scale bar: .png, .svg or .pdf.")
@click.option("--export-poses", type=PATH_TYPE, help="Write each tile's pose, class and shape: .csv.")
@click.option("--export-mrcs", type=PATH_TYPE, help="Write the class averages as an MRC stack: .mrcs.")
@click.option("--export-localizations", type=PATH_TYPE, help="Write the tables' aligned localizations: .csv.")
@click.option("--plot", type=PATH_TYPE, help="Write the Fourier ring correlation: .png, .svg, .pdf or .csv.")
@add_settings_options(PickingSettings)
@click.option("--points", type=PATH_TYPE, help="Extract the tiles at these positions: a .csv with x and y.")
@click.option("--points-unit", type=click.Choice(["px", "um", "nm"]), help="Their unit, if the table states none.")
@click.option("--grid", is_flag=True, help="Extract the tiles on a regular grid.")
@click.option("--poses", type=PATH_TYPE, help="Skip the alignment, and use the poses of this .csv or saved average.")
@add_table_options
@series_option
@add_settings_options(AverageSettings)
def average(images: tuple[Path, ...], output: Path, overwrite: bool, poses: Path | None, **options: Any) -> int:
    """Classify particles without a template, and average each class.

    IMAGES are stacks of tiles, fields to pick from by --diameter, or tables of localizations. Several are pooled.
    """
    from ..io.aligned_localizations import write_aligned_localizations
    from ..io.figure import save_figure
    from ..io.files import require_suffix
    from ..io.localizations import LOCALIZATION_SUFFIXES
    from ..io.plots import save_plot
    from ..io.poses import read_poses, write_poses
    from ..io.saving import RESULT_SUFFIXES, load, save

    settings = AverageSettings(**get_explicit_options(AverageSettings, options))
    picking_settings = PickingSettings(**get_explicit_options(PickingSettings, options))
    if options["points"] and len(images) > 1:
        raise InputError(f"--points requires a single image; got {len(images)}.")
    validate_output_paths(
        [*images, options["points"], poses],
        overwrite=overwrite,
        result_path=output,
        other_paths=[options["export_poses"], options["export_mrcs"], options["export_localizations"]],
        plot_paths=[options["plot"]],
        figure_path=options["figure"],
    )
    if options["export_mrcs"]:
        require_suffix(options["export_mrcs"], ".mrcs")
    are_tables = all(path.suffix.lower() in LOCALIZATION_SUFFIXES for path in images)
    if options["export_localizations"] and not are_tables:
        raise InputError("--export-localizations requires tables of localizations as the input; got an image.")
    saved_poses: Any = poses and (load(poses) if poses.suffix.lower() in RESULT_SUFFIXES else read_poses(poses))
    are_poses_from_table = getattr(saved_poses, "sources", None) and saved_poses.grid.is_rendered
    has_saved_centers = are_tables and are_poses_from_table and not options["points"]
    if has_saved_centers:
        stacks = _render_saved_tiles(images, saved_poses, picking_settings, options)
    else:
        stacks = [_read_tiles(path, picking_settings, settings.channel, options) for path in images]
    from ..averaging.pipeline import apply_poses, run_averaging
    from ..averaging.tiles import pool_tiles

    tiles = pool_tiles(stacks)
    if poses:
        result = apply_poses(tiles, saved_poses, device=settings.device)
    else:
        with show_progress() as on_progress:
            result = run_averaging(tiles, settings, on_progress=on_progress)
    save(result, output, overwrite=overwrite)
    if options["export_poses"]:
        write_poses(result, options["export_poses"], overwrite=overwrite)
    if options["export_mrcs"]:
        save(result, options["export_mrcs"], overwrite=overwrite)
    if options["export_localizations"]:
        table_keywords = _get_reading_keywords(picking_settings, options)
        write_aligned_localizations(
            result, images, options["export_localizations"], overwrite=overwrite, **table_keywords
        )
    if options["plot"]:
        save_plot(result.plot(), options["plot"], overwrite=overwrite)
    if options["figure"]:
        save_figure(result, options["figure"], overwrite=overwrite)
    click.echo(f"{result.summary()} Wrote {output}.")
    if poses and not has_saved_centers and tiles.sources and (tiles.sources.groups != NO_GROUP).any():
        click.echo(
            f"{poses.name} has no tile centers, so it is valid only for the table it was estimated on.", err=True
        )
        return EXIT_UNRELIABLE_RESULT
    is_significant = all(class_average.significant for class_average in result.classes)
    return EXIT_SUCCESS if poses or is_significant else EXIT_UNRELIABLE_RESULT


def _get_reading_keywords(settings: PickingSettings, options: Options) -> dict[str, Any]:
    return {"camera_pixel_nm": settings.camera_pixel_nm, **get_table_keywords(options)}


def _render_saved_tiles(
    paths: tuple[Path, ...], saved: Any, settings: PickingSettings, options: Options
) -> list[ImageStack]:
    """Render each table about the tile centers of the corresponding input of the ``saved`` average."""
    from ..io.localizations import read_localizations
    from ..io.units import NANOMETERS_PER_MICROMETER, require_same_pixel_size

    names = list(dict.fromkeys(saved.sources.names))
    if len(names) != len(paths) or not saved.grid.pixel_size_um:
        raise InputError(f"--poses requires a pixel size, and one table for each of {names}; got {len(paths)} tables.")
    pixel_size_nm = saved.grid.pixel_size_um[0] * NANOMETERS_PER_MICROMETER
    require_same_pixel_size(pixel_size_nm, settings.pixel_size_nm, "nm", "The file of --poses", "--pixel-size-nm")
    return [
        read_localizations(
            path,
            pixel_size_nm,
            tile_size=settings.tile_size or saved.image.shape[-1],
            centers_um=saved.sources.centers_um[[source_name == name for source_name in saved.sources.names]],
            **_get_reading_keywords(settings, options),
        )
        for path, name in zip(paths, names, strict=True)
    ]


def _read_tiles(path: Path, settings: PickingSettings, channel: int | None, options: Options) -> ImageStack:
    """Read a stack of tiles, or extract one from a field or a table of localizations."""
    from ..io.images import read_series, with_default_pixel_size
    from ..io.localizations import DEFAULT_PIXEL_SIZE_NM, LOCALIZATION_SUFFIXES, read_localizations
    from ..io.positions import read_positions

    if path.suffix.lower() in LOCALIZATION_SUFFIXES:
        stack = read_localizations(
            path,
            settings.pixel_size_nm or DEFAULT_PIXEL_SIZE_NM,
            tile_size=settings.tile_size,
            **_get_reading_keywords(settings, options),
        )
        if stack.sources:  # the table is grouped into picks, each of which is already a tile
            return stack
    else:
        stack = read_series(path, options["series"], color="gray" if channel is None else "channels")
        stack = with_default_pixel_size(stack, settings.pixel_size_um)
    from ..averaging.picking import run_picking
    from ..averaging.tiles import cut_tiles, project_z_axis

    if options["points"]:
        positions = read_positions(options["points"], stack, unit=options["points_unit"])
        return cut_tiles(stack, settings.effective_tile_size, positions)
    if settings.diameter:
        with show_progress() as on_progress:
            positions = run_picking(stack, settings, channel, on_progress=on_progress)
        if not len(positions):
            raise InputError(f"No particles of --diameter {settings.diameter:g} px were found in {path.name}.")
        click.echo(f"Picked {format_count(len(positions), 'particle')} in {path.name}.")
        return cut_tiles(stack, settings.effective_tile_size, positions)
    if options["grid"]:
        return cut_tiles(project_z_axis(stack), settings.effective_tile_size)
    if settings.tile_size:
        raise InputError(f"--tile-size {settings.tile_size} requires --diameter, --points or --grid.")
    if stack.channel(0).data.ndim == 2:
        raise InputError(f"{path.name} is a single image: extract tiles from it with --diameter, --points or --grid.")
    return stack
