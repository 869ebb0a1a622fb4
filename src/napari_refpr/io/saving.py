"""Saving and loading results and settings."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from ..results.average import Average
from ..runtime.errors import InputError, require_type
from ..schema.images import Grid, ImageStack, is_lazy
from . import ome_tiff, ome_zarr
from .files import PathLike, guard_read, is_zarr, require_suffix, write_atomically
from .layouts import FORMAT_NAME, FORMAT_VERSION
from .migrations import migrate_record
from .mrc import write_mrc_stack
from .records import Record, Result, from_record, to_json_values, to_record
from .tiff import TIFF_SUFFIXES, open_tiff

RESULT_SUFFIXES = (".tif", ".tiff", ".zarr")
SAVE_SUFFIXES = (*RESULT_SUFFIXES, ".mrcs")


def save(thing: Result, path: PathLike, *, overwrite: bool = False) -> None:
    """Save a result as OME-TIFF or OME-Zarr.

    The write is atomic. Lazy arrays are computed and written chunk by chunk.

    Parameters
    ----------
    thing : Reference, Measurement, Calibration, Reconstruction, Average or ImageStack
        The result to save.
    path : str or path-like
        The output, which ends in .tif or .tiff for OME-TIFF, or in .zarr for OME-Zarr. With .mrcs, only the images of
        an Average's classes or of an ImageStack are exported, as an MRC stack that ``load`` does not accept.
    overwrite : bool
        Whether to replace an existing file.

    Raises
    ------
    InputError
        If ``path`` cannot be written, or ``thing`` is a measurement with custom operators.

    Examples
    --------
    >>> save(make_reference((16, 16)), "reference.ome.tif")
    >>> load("reference.ome.tif").image.shape
    (16, 16)
    """
    record, arrays = to_record(thing)
    suffix = require_suffix(path, *(SAVE_SUFFIXES if isinstance(thing, Average | ImageStack) else RESULT_SUFFIXES))
    with write_atomically(path, overwrite) as temporary_path:
        if suffix == ".mrcs":
            images = (
                np.stack([average.image for average in thing.classes]) if isinstance(thing, Average) else arrays["data"]
            )
            write_mrc_stack(temporary_path, images, Grid(**record["main"]))
            return
        if suffix == ".zarr":
            ome_zarr.write(temporary_path, record, arrays)
            return
        if sum(map(is_lazy, arrays.values())) > 1:
            # The arrays come from one computation, which writing the series in sequence would repeat.
            staging_path = temporary_path.with_name("staged")
            ome_zarr.write(staging_path, record, arrays)
            arrays = ome_zarr.read_arrays(staging_path, record, lazy=True)
        ome_tiff.write(temporary_path, record, arrays)


def load(path: PathLike, *, lazy: bool = False) -> Any:
    """Load a result that ``save`` wrote.

    Parameters
    ----------
    path : str or path-like
        An OME-TIFF file or an OME-Zarr directory, of this or an earlier format version.
    lazy : bool
        Whether to return the image stacks as dask arrays. An Average is small, and is always loaded into memory.

    Returns
    -------
    Reference, Measurement, Calibration, Reconstruction, Average or ImageStack
        The saved result.

    Raises
    ------
    InputError
        If the file is damaged, was written by another program, or has a newer format version.

    Examples
    --------
    >>> save(calibrated(np.zeros((3, 16, 16)), axes="ZYX", z_step_um=0.5), "stack.ome.tif")
    >>> load("stack.ome.tif").grid.z_step_um
    0.5
    """
    if (result := try_load_result(path, lazy=lazy)) is None:
        raise InputError(f"{Path(path).name} was not saved by napari-refpr.")
    return result


def try_load_result(path: PathLike, *, lazy: bool = False) -> Result | None:
    """Load a saved result, or return None if ``path`` has no record."""
    with guard_read(path) as source:
        if is_zarr(source) and (record := ome_zarr.read_record(source)):
            return from_record(record, ome_zarr.read_arrays(source, record, lazy and _supports_lazy_arrays(record)))
        if source.suffix.lower() in TIFF_SUFFIXES:
            with open_tiff(source) as tiff:
                if record := ome_tiff.read_record(tiff):
                    arrays = ome_tiff.read_arrays(tiff, record, lazy and _supports_lazy_arrays(record))
                    return from_record(record, arrays)
        return None


def _supports_lazy_arrays(record: Record) -> bool:
    """Return False for an Average, whose metrics and plots require NumPy arrays."""
    return record["content"]["type"] != "Average"


def save_settings(sections: dict[str, Any], path: PathLike, *, overwrite: bool = False) -> None:
    """Save settings as JSON.

    Parameters
    ----------
    sections : dict of dict
        The keyword arguments of each step, such as a result's ``provenance``.
    path : str or path-like
        The output file. ``load_settings`` requires the suffix .json.
    overwrite : bool
        Whether to replace an existing file.

    Examples
    --------
    >>> save_settings({"simulation": {"photons": 100}}, "settings.json")
    >>> load_settings("settings.json")
    {'simulation': {'photons': 100}}
    """
    require_type(sections, dict, "a dict, such as a result's .provenance", name="sections")
    with write_atomically(path, overwrite) as temporary_path:
        content = {"format": FORMAT_NAME, "version": FORMAT_VERSION, **to_json_values(sections)}
        temporary_path.write_text(json.dumps(content, indent=2), "utf-8")


def load_settings(path: PathLike) -> dict[str, Any]:
    """Load the settings from a settings file or a saved result.

    Parameters
    ----------
    path : str or path-like
        A .json file of ``save_settings``, or an output of ``save``.

    Returns
    -------
    dict of dict
        The keyword arguments of each step, under keys such as "simulation" and "solver".

    Examples
    --------
    >>> save_settings({"solver": {"layers": 20}}, "solver.json")
    >>> load_settings("solver.json")["solver"]
    {'layers': 20}
    """
    if Path(path).suffix.lower() != ".json":
        return getattr(load(path, lazy=True), "provenance", {})
    with guard_read(path) as source:
        sections = migrate_record({"version": FORMAT_VERSION, **json.loads(source.read_bytes())})
    return {name: values for name, values in sections.items() if name not in ("format", "version")}
