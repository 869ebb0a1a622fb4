"""Reading the MRC files of IMOD, SerialEM and Amira, and writing MRC stacks."""

import warnings
from pathlib import Path

import numpy as np

from ..runtime.errors import InputError
from ..runtime.memory import require_memory
from ..schema.images import Array, Grid, ImageStack
from .units import ANGSTROMS_PER_MICROMETER, make_grid

MRC_SUFFIXES = (".mrc", ".mrcs", ".st", ".rec", ".ali", ".map")
IS_VOLUME_BY_SUFFIX = {".rec": True, ".map": True, ".mrcs": False, ".st": False, ".ali": False}
"""The suffix takes precedence over the header's space group, which few programs set."""
IMOD_STAMP = 1146047817
IMOD_STAMP_OFFSET = 152
IMOD_SIGNED_BYTES_FLAG = 1
"""A bit of the flags that follow the stamp."""
FOUR_BIT_MODE = 101
EXTENDED_HEADER_LENGTH_OFFSET = 92


def read_mrc(path: Path) -> ImageStack:
    import mrcfile

    header_error = InputError(f"{path.name} is damaged: its header does not describe its contents.")
    # mrcfile would allocate gigabytes for an extended header whose length is invalid in both byte orders.
    extended_header_length = min(
        np.fromfile(path, f"{byte_order}u4", 1, offset=EXTENDED_HEADER_LENGTH_OFFSET)[0] for byte_order in "<>"
    )
    if extended_header_length > path.stat().st_size:
        raise header_error
    # Many programs omit the map ID and the machine stamp, for which permissive mode only warns.
    with warnings.catch_warnings(action="ignore"), mrcfile.mmap(path, permissive=True) as mrc:
        if mrc.header.mode == FOUR_BIT_MODE:
            raise InputError(f"{path.name} has 4-bit values (mode {FOUR_BIT_MODE}): save it with 8 bits or more.")
        if mrc.data is None:
            raise header_error
        require_memory(mrc.data.nbytes, f"Reading {path.name}")
        data = np.array(mrc.data, mrc.data.dtype.newbyteorder("="))
        header = mrc.header.copy()
        width_um, height_um, depth_um = map(_to_micrometers, mrc.voxel_size.item())
        is_volume = IS_VOLUME_BY_SUFFIX.get(path.suffix.lower(), mrc.is_volume() or mrc.is_volume_stack())
    if data.dtype == np.int8 and _has_unsigned_bytes(header):
        data = data.view(np.uint8)
    data = _transpose_to_zyx(data, [int(header[name]) for name in ("maps", "mapr", "mapc")])
    axes = ("ZYX" if is_volume else "YX").rjust(data.ndim, "Q")[-data.ndim :]
    return ImageStack(data, make_grid(axes, height_um, width_um, depth_um or None))


def write_mrc_stack(path: Path, images: Array, grid: Grid) -> None:
    """Write the planes of ``images`` (..., Y, X) as a float32 image stack, as RELION reads it."""
    import mrcfile

    if images.dtype.kind == "c":
        raise InputError(f"{path.name} cannot hold complex images: save them as .ome.tif.")
    height_um, width_um = grid.pixel_size_um or (0, 0)
    with mrcfile.new(path, np.asarray(images, np.float32).reshape(-1, *images.shape[-2:])) as mrc:
        mrc.set_image_stack()
        mrc.voxel_size = tuple(ANGSTROMS_PER_MICROMETER * size_um for size_um in (width_um, height_um, width_um))


def _to_micrometers(angstroms: float) -> float | None:
    return float(angstroms) / ANGSTROMS_PER_MICROMETER if np.isfinite(angstroms) else None


def _has_unsigned_bytes(header: np.recarray) -> bool:
    """Return whether IMOD's flag or the header's value range overrides the signed bytes of the standard."""
    stamp, flags = np.frombuffer(header.tobytes(), header.dtype["mode"], 2, IMOD_STAMP_OFFSET)
    if stamp == IMOD_STAMP:
        return not flags & IMOD_SIGNED_BYTES_FLAG
    return bool(0 <= header["dmin"] <= header["dmax"] and header["dmax"] > np.iinfo(np.int8).max)


def _transpose_to_zyx(data: np.ndarray, stored_axes: list[int]) -> np.ndarray:
    """Transpose ``data``, whose sections, rows and columns run along ``stored_axes``: 1 for X, 2 for Y, 3 for Z."""
    if stored_axes == [3, 2, 1] or sorted(stored_axes) != [1, 2, 3]:
        return data
    if data.ndim == 2:
        return data.T if stored_axes[1] < stored_axes[2] else data
    return np.moveaxis(data, [-3, -2, -1], [-axis for axis in stored_axes])
