"""The commands that make, learn and compare references."""

from pathlib import Path
from typing import Any

import click

from ..runtime.errors import InputError
from ..schema.reference_settings import LearningSettings, ReferenceSettings
from ..schema.simulation import SimulationSettings
from ..schema.solver import SolverSettings
from .files import load_candidate_references, load_or_make_reference, read_selected_images, validate_output_paths
from .options import (
    PATH_TYPE,
    add_output_options,
    add_settings_options,
    channel_option,
    format_flag,
    get_explicit_options,
    resize_option,
    series_option,
)
from .terminal import print_table, show_progress


@click.command()
@click.argument("source", type=PATH_TYPE, required=False)
@add_output_options("The reference: .ome.tif or, with --bits, a .png, .bmp or .tif image.")
@click.option("--shape", type=(int, int), metavar="ROWS COLUMNS", help="The target size to make or resize it for.")
@click.option("--bits", type=click.Choice([1, 8]), help="Export an image for a binary mask (1) or a modulator (8).")
@add_settings_options(ReferenceSettings)
def reference(
    source: Path | None, output: Path, overwrite: bool, shape: tuple[int, int] | None, bits: int | None, **options: Any
) -> None:
    """Make a reference, or resize or export the one in SOURCE."""
    from ..io.reference_images import export_reference, load_reference
    from ..io.saving import save
    from ..references.construction import make_reference

    if bits:
        validate_output_paths([source], overwrite=overwrite, other_paths=[output])
    else:
        validate_output_paths([source], overwrite=overwrite, result_path=output)
    keywords = get_explicit_options(ReferenceSettings, options)
    if source and keywords:
        flag = format_flag(next(iter(keywords)))
        raise InputError(f"{flag} applies only to a new reference; got SOURCE {source.name}.")
    if source:
        result = load_or_make_reference(source, shape, resize=True) if shape else load_reference(source)
    elif shape:
        result = make_reference(shape, **keywords)
    else:
        raise InputError("Either --shape, for a new reference, or a SOURCE file is required.")
    if bits:
        export_reference(result, output, bits=bits, overwrite=overwrite)
    else:
        save(result, output, overwrite=overwrite)
    click.echo(f"Wrote {output}.")


@click.command()
@click.argument("images", type=PATH_TYPE)
@add_output_options("The reference, with its schedule: .ome.tif.")
@click.option("--support", type=PATH_TYPE, help="An image that is nonzero where the reference may transmit.")
@add_settings_options(LearningSettings)
def learn(images: Path, output: Path, overwrite: bool, support: Path | None, **options: Any) -> None:
    """Learn a reference for IMAGES: a stack, a directory, or one large image with --crop."""
    from ..io.images import read_each, read_series
    from ..io.saving import save

    settings = LearningSettings(**get_explicit_options(LearningSettings, options))
    validate_output_paths([images, support], overwrite=overwrite, result_path=output)
    stacks = read_each(images)
    from ..references.learning import ReferenceTrainer

    trainer = ReferenceTrainer(stacks, settings, read_series(support).data if support else None)
    with show_progress() as on_progress:
        result = trainer.run(on_progress=on_progress)
    save(result, output, overwrite=overwrite)
    click.echo(f"{trainer.format_summary()} Wrote {output}.")


@click.command()
@click.argument("images", type=PATH_TYPE)
@click.argument("references", type=PATH_TYPE, nargs=-1, required=True)
@click.option("--layers", type=int, default=10, show_default=True, help="The number of solver iterations.")
@add_settings_options(
    SimulationSettings, exclude=SimulationSettings.model_fields.keys() - {"photons", "units", "device"}
)
@resize_option
@series_option
@channel_option
def compare(images: Path, references: tuple[Path, ...], layers: int, resize: bool, **options: Any) -> None:
    """Score REFERENCES, and the default reference, on IMAGES."""
    from ..io.reference_images import load_reference
    from ..planning.comparison import get_learned_specimen_settings, run_comparison, select_comparison_shape

    stack = read_selected_images(images, options, lazy=False)
    shape = stack.data.shape if resize else select_comparison_shape(map(load_reference, references), stack.data.shape)
    candidates = load_candidate_references(references, shape, resize)
    simulation_settings = SimulationSettings(
        seed=0, **get_learned_specimen_settings(candidates), **get_explicit_options(SimulationSettings, options)
    )
    solver_settings = SolverSettings(layers=layers, device=simulation_settings.device)
    with show_progress() as on_progress:
        comparison = run_comparison(
            stack, candidates, simulation_settings, solver_settings, on_progress, assess_learning=True
        )
    click.echo(comparison.summary())
    print_table(comparison.HEADER, comparison.rows())
