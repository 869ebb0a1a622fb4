"""Import and export of references as ordinary images, for a spatial light modulator or for mask fabrication."""

import json
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..runtime.errors import InputError
from ..schema.calibration import Calibration
from ..schema.measurement import Measurement
from ..schema.reference import Reference, as_reference
from .files import PathLike, guard_read, require_suffix, write_atomically
from .images import read_series
from .layouts import FORMAT_NAME
from .saving import try_load_result
from .tiff import TIFF_SUFFIXES, open_tiff
from .tiff_calibration import is_print_resolution
from .units import MICROMETERS_PER_INCH

EXPORT_SUFFIXES = (".png", ".bmp", ".tif", ".tiff")
MAX_GRAY_LEVEL = 255
MAX_QUANTIZATION_ERROR = 1 / MAX_GRAY_LEVEL
IMAGE_DESCRIPTION_TAG = 270
"""The TIFF and Exif tag that stores the modulation, the pixel size and the window."""
MIN_PIXEL_SIZE_UM = 1e-3
"""The resolution of smaller pixels overflows the 32-bit count of pixels per meter that an image file stores."""


def export_reference(reference: Reference, path: PathLike, *, bits: int = 8, overwrite: bool = False) -> None:
    """Export a reference as an image, with its physical size if it has one.

    White is a transmittance of 1, or a phase of π. For a reference beside the target, the target's area is black.

    Parameters
    ----------
    reference : Reference or array, shape (Y, X)
        A transmittance in [0, 1], or a pure phase in [0, π].
    path : str or path-like
        The output, which ends in .png, .tif, .tiff or, for an overlapping transmittance, .bmp.
    bits : {8, 1}
        The bit depth: 8 for a spatial light modulator, or 1 for a binary mask.
    overwrite : bool
        Whether to replace an existing file.

    Raises
    ------
    InputError
        If the image would not reload as the same reference, to within one gray level.

    Examples
    --------
    >>> export_reference(make_reference((16, 16), kind="binary", pixel_size_um=8), "mask.png", bits=1)
    >>> load_reference("mask.png").pixel_size_um
    (8.0, 8.0)
    """
    from PIL import Image

    suffix = require_suffix(path, *EXPORT_SUFFIXES)
    reference = as_reference(reference)
    is_phase = np.iscomplexobj(reference.image)
    if is_phase and suffix == ".bmp":
        raise InputError(f"`path` must be a PNG or a TIFF, as a BMP cannot mark its levels as phases; got {path}.")
    if reference.window and suffix == ".bmp":
        raise InputError(f"`path` must be a PNG or a TIFF, as a BMP cannot store the target's position; got {path}.")
    levels = _quantize_reference(reference, bits)
    metadata = {
        "modulation": "phase" if is_phase else "amplitude",
        "pixel_size_um": reference.pixel_size_um,
        "window": reference.window,
        "is_beside": reference.is_beside,
    }
    exif = Image.Exif()
    exif[IMAGE_DESCRIPTION_TAG] = json.dumps({FORMAT_NAME: metadata})
    save_options: dict[str, Any] = {"exif": exif}
    if reference.pixel_size_um and min(reference.pixel_size_um) >= MIN_PIXEL_SIZE_UM:
        height_um, width_um = reference.pixel_size_um
        save_options["dpi"] = [MICROMETERS_PER_INCH / width_um, MICROMETERS_PER_INCH / height_um]
    with write_atomically(path, overwrite) as temporary_path:
        Image.fromarray(levels).save(temporary_path, **save_options)


def load_reference(path: PathLike, *, modulation: Literal["amplitude", "phase"] | None = None) -> Reference:
    """Load a reference from a saved result or from an image.

    Parameters
    ----------
    path : str or path-like
        A saved reference, measurement or calibration, or an image (Y, X) such as a TIFF, PNG or .npy file.
    modulation : {"amplitude", "phase"}, optional
        Whether the level 255 of an 8-bit image is a transmittance of 1 or a phase of π. The default is the modulation
        that ``export_reference`` recorded, or else "amplitude".

    Returns
    -------
    Reference
        The reference, with the file's pixel size if it has one.

    Examples
    --------
    >>> np.save("pattern.npy", np.eye(16))
    >>> load_reference("pattern.npy", modulation="phase").image.dtype.kind
    'c'
    """
    if modulation not in (None, "amplitude", "phase"):
        raise InputError(f'`modulation` must be "amplitude", "phase" or None; got {modulation!r}.')
    result = try_load_result(path, lazy=True)
    if isinstance(result, Measurement | Calibration):
        return result.reference
    if isinstance(result, Reference):
        return result
    stack = read_series(path)
    metadata = _read_export_metadata(path)
    has_8_bit_range = stack.data.dtype == np.uint8 and (stack.data.max() > 1 or "modulation" in metadata)
    levels = Reference(stack.data / MAX_GRAY_LEVEL if has_8_bit_range else stack.data).image
    is_phase = (modulation or metadata.get("modulation")) == "phase" and not np.iscomplexobj(levels)
    pixel_size_um = metadata.get("pixel_size_um") or stack.pixel_size_um
    window = metadata.get("window")
    if not (window is None or (isinstance(window, list) and [type(value) for value in window] == [int] * 4)):
        raise InputError(f"The `window` in {Path(path).name} must be four integers; got {window!r}.")
    reference = Reference(
        np.exp(1j * np.pi * levels) if is_phase else levels,
        window=tuple(window) if window else None,
        provenance={"file": Path(path).name},
        pixel_size_um=(pixel_size_um[0], pixel_size_um[1]) if pixel_size_um else None,
    )
    if is_phase and metadata.get("is_beside"):
        reference.image[reference.target_slices] = 0
    return reference


def _quantize_reference(reference: Reference, bits: int) -> np.ndarray:
    if bits not in (1, 8):
        raise InputError(f"`bits` must be 1 or 8; got {bits!r}.")
    image = reference.image
    if np.iscomplexobj(image):
        levels = abs(np.angle(image)) / np.pi
        reloaded_image = np.exp(1j * np.pi * levels)
        if reference.is_beside:
            reloaded_image[reference.target_slices] = 0
    else:
        levels = reloaded_image = image.clip(0, 1)
    if (max_error := abs(reloaded_image - image).max()) > MAX_QUANTIZATION_ERROR:
        raise InputError(
            "`reference` must be a transmittance from 0 to 1 or a pure phase from 0 to π; "
            f"it deviates by up to {max_error:.2g}: save it instead."
        )
    if bits == 8:
        return np.rint(MAX_GRAY_LEVEL * levels).astype(np.uint8)
    if abs(levels - levels.round()).max() > MAX_QUANTIZATION_ERROR:
        raise InputError(
            "`bits` must be 8 for a reference with gray levels; got 1. Learn one with 2 levels for a mask."
        )
    return levels > 0.5


def _read_export_metadata(path: PathLike) -> dict[str, Any]:
    """Return the metadata that ``export_reference`` stored, if any."""
    from PIL import Image

    with guard_read(path) as source:
        suffix = source.suffix.lower()
        description = ""
        if suffix in TIFF_SUFFIXES:
            with open_tiff(source) as tiff:
                description = tiff.pages.first.description
        elif suffix == ".png":
            with Image.open(source) as image:
                description = image.getexif().get(IMAGE_DESCRIPTION_TAG, "")
        elif suffix == ".bmp":
            with Image.open(source) as image:
                x_dpi, y_dpi = image.info.get("dpi", (0, 0))
            if not is_print_resolution(min(y_dpi, x_dpi), "inch"):
                return {"pixel_size_um": (MICROMETERS_PER_INCH / y_dpi, MICROMETERS_PER_INCH / x_dpi)}
        return json.loads(description)[FORMAT_NAME] if description.startswith(f'{{"{FORMAT_NAME}"') else {}
