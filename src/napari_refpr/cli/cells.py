"""The command that measures cells."""

from pathlib import Path
from typing import Any

import click

from ..runtime.errors import InputError
from ..schema.cells import DryMassSettings, SegmentationSettings
from ..schema.images import ImageStack
from .files import validate_output_paths
from .options import PATH_TYPE, add_output_options, add_settings_options, format_flag, get_explicit_options
from .terminal import EXIT_SUCCESS, EXIT_UNRELIABLE_RESULT, show_progress


@click.command("mass")
@click.argument("reconstruction", type=PATH_TYPE)
@add_output_options("The table, with a row for each cell in each frame: .csv.")
@click.option("--plot", type=PATH_TYPE, help="Write the plot of dry mass against time: .png, .svg, .pdf or .csv.")
@add_settings_options(DryMassSettings)
@click.option("--labels", type=PATH_TYPE, help="Measure these labels, for all frames or for each, and do not segment.")
@click.option("--save-labels", type=PATH_TYPE, help="Write the segmentation: .ome.tif or .ome.zarr.")
@add_settings_options(SegmentationSettings)
def measure_mass(reconstruction: Path, output: Path, overwrite: bool, **options: Any) -> int:
    """Segment and track the cells in a saved RECONSTRUCTION of holograms, and measure their dry mass."""
    import dask

    from ..holography.cells.api import as_label_array, run_measurement, segment_and_measure
    from ..io.cells import write_cells
    from ..io.files import require_suffix
    from ..io.images import read_series
    from ..io.plots import save_plot
    from ..io.saving import save, try_load_result
    from ..results.reconstruction import Reconstruction

    mass_settings = DryMassSettings(**get_explicit_options(DryMassSettings, options))
    segmentation_options = get_explicit_options(SegmentationSettings, options)
    segmentation_settings = SegmentationSettings(**segmentation_options)
    labels_path, saved_labels_path = options["labels"], options["save_labels"]
    if labels_path and (segmentation_options or saved_labels_path):
        flag = format_flag(next(iter(segmentation_options), "save_labels"))
        raise InputError(f"{flag} is for segmentation and cannot be combined with --labels.")
    require_suffix(output, ".csv")
    validate_output_paths(
        [reconstruction, labels_path],
        overwrite=overwrite,
        result_path=saved_labels_path,
        other_paths=[output],
        plot_paths=[options["plot"]],
    )
    result = try_load_result(reconstruction, lazy=True)
    if not isinstance(result, Reconstruction):
        raise InputError(f"RECONSTRUCTION must be an output of `refpr reconstruct`; got {reconstruction.name}.")
    with dask.config.set(scheduler="synchronous"), show_progress() as on_progress:
        if labels_path:
            table = run_measurement(result, read_series(labels_path, lazy=True), mass_settings, on_progress)
        else:
            labels, table = segment_and_measure(result, segmentation_settings, mass_settings, on_progress)
            if saved_labels_path:
                save(ImageStack(as_label_array(labels), result.grid, "cells"), saved_labels_path, overwrite=overwrite)
    write_cells(table, output, overwrite=overwrite)
    if options["plot"]:
        save_plot(table.plot(), options["plot"], overwrite=overwrite)
    has_cells = bool(len(table["label"]))
    click.echo(f"{table.summary()} Wrote {output}.", err=not has_cells)
    return EXIT_SUCCESS if has_cells else EXIT_UNRELIABLE_RESULT
