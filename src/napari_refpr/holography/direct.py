"""Reconstruction by a single transform, which is the solver's initial estimate, and refocusing."""

from dataclasses import replace

from ..runtime.errors import InputError, convert_memory_errors
from ..schema.hologram import DirectSettings, Sideband
from ..schema.images import Images, ImageStack, as_stack
from ..schema.measurement import Measurement
from ..schema.optics import FarField, Hologram
from ..schema.settings import DeviceName
from ..schema.solver import SolverSettings
from ..schema.value_map import ValueMap
from ..solver.api import run_reconstruction
from .fresnel import build_direct_measurement
from .measurement import require_wavelength_and_pitch


@convert_memory_errors()
def reconstruct_direct(
    hologram: Images | Measurement,
    *,
    wavelength_nm: float = 532,
    distance_mm: float = 50,
    pitch_um: float | None = None,
    lens: bool = False,
    refocus_mm: float = 0,
    sideband: Sideband = "all",
    device: DeviceName = "auto",
) -> ImageStack:
    """Compute the complex field of Fresnel or Fourier holograms by a single transform.

    No parameter is estimated. ``from_hologram`` estimates the distance and the sideband, and supports other geometries.

    Parameters
    ----------
    hologram : array or ImageStack of shape (..., Y, X), or Measurement
        Camera frames, or a measurement of a hologram or with a reference beside the target. A measurement has its
        own optics, so only ``refocus_mm`` and ``device`` apply to it.
    wavelength_nm : float
        The wavelength, in nm.
    distance_mm : float
        The distance from the target to the camera or, with ``lens``, the focal length, in mm.
    pitch_um : float, optional
        The camera's pixel pitch, in µm. By default the pixel size of ``hologram``, or else 6.5.
    lens : bool
        Whether the camera is in the focal plane of a lens.
    refocus_mm : float
        An additional propagation distance away from the camera, in mm.
    sideband : {"all", "left", "right", "upper", "lower"}
        The half of the field to return. The twin image lies in the opposite half.
    device : {"auto", "cpu", "cuda", "mps"}
        Where to compute.

    Returns
    -------
    ImageStack
        The complex field with its pixel size: the selected sideband for frames, and the target for a measurement.

    Raises
    ------
    InputError
        If the total distance is not positive, or if the reference of a measurement overlaps the target.

    Examples
    --------
    >>> frame = np.random.default_rng(0).random((64, 64))
    >>> reconstruct_direct(frame, wavelength_nm=633, distance_mm=60, pitch_um=5, sideband="right").data.shape
    (64, 32)
    """
    settings = DirectSettings.from_keywords(locals())
    if isinstance(hologram, Measurement):
        measurement = _prepare_measurement(hologram, settings.refocus_mm)
        name = ""
    else:
        stack = as_stack(hologram, "`hologram`")
        measurement = build_direct_measurement(stack, settings)
        name = stack.name
    result = run_reconstruction(measurement, SolverSettings(layers=0, device=device))
    return ImageStack(result.image, result.grid, name)


@convert_memory_errors()
def refocused(measurement: Measurement, distance_mm: float) -> Measurement:
    """Return the same hologram with another propagation distance.

    Parameters
    ----------
    measurement : Measurement
        A result of ``from_hologram``.
    distance_mm : float
        The distance from the focal plane to the camera, in mm.

    Returns
    -------
    Measurement
        It has the same counts. Its pixel size changes for a Fresnel hologram or a point source.

    Raises
    ------
    InputError
        If ``measurement`` is not a hologram, or lacks the wavelength or the pitch.

    Examples
    --------
    >>> frame = np.random.default_rng(0).poisson(1e4, (64, 64))
    >>> measurement = from_hologram(frame, kind="in-line", wavelength_nm=532, pitch_um=1, distance_mm=0.1)
    >>> refocused(measurement, 0.2).optics.distance_mm
    0.2
    """
    optics = getattr(measurement, "optics", None)
    if not isinstance(optics, Hologram):
        actual = f"{optics.kind} optics" if optics else type(measurement).__name__
        raise InputError(f"`measurement` must be a hologram from `from_hologram`; got {actual}.")
    optics = optics.replace(distance_mm=distance_mm)
    if distance_mm:
        require_wavelength_and_pitch(optics, "Refocusing")
    grid = measurement.grid.replace(pixel_size_um=optics.compute_pixel_size_um(measurement.frame_shape))
    return replace(measurement, grid=grid).replace_instrument(optics=optics)


def _prepare_measurement(measurement: Measurement, refocus_mm: float) -> Measurement:
    """Return the measurement whose initial estimate is the complex field."""
    if isinstance(measurement.optics, Hologram):
        return refocused(measurement, measurement.optics.distance_mm + refocus_mm)
    if not (measurement.reference.is_beside and isinstance(measurement.optics, FarField)):
        raise InputError("`hologram` must be a far field with a reference beside the target: a pinhole, slit or block.")
    if refocus_mm:
        raise InputError(f"`refocus_mm` must be 0 for a far-field measurement; got {refocus_mm:g} mm.")
    return measurement.replace_instrument(value_map=ValueMap(specimen="complex"))
