"""The entry points, which estimate the optical parameters of a hologram once for an entire stack."""

from collections.abc import Callable
from dataclasses import replace

from ..runtime.errors import convert_memory_errors
from ..runtime.progress import ProgressCallback, ignore_progress
from ..schema.hologram import BackgroundFitChoice, HologramKind, HologramSettings
from ..schema.images import Images, as_stack
from ..schema.measurement import Measurement
from ..schema.settings import DeviceName
from . import fresnel, in_line, off_axis
from .classification import classify_geometry
from .frame_analysis import FrameAnalysis, analyze_frames
from .measurement import ANALYSIS_PROGRESS
from .spectrum import Sideband

ESTIMATED_SETTINGS = "kind", "pitch_um", "distance_mm", "source_mm", "carrier", "pupil"
ESTIMATORS: dict[str, Callable[[FrameAnalysis, Sideband | None, ProgressCallback], Measurement]] = {
    "off-axis": off_axis.estimate_measurement,
    "in-line": in_line.estimate_measurement,
    "fresnel": fresnel.estimate_measurement,
    "fourier": fresnel.estimate_measurement,
}


@convert_memory_errors()
def from_hologram(
    frames: Images,
    *,
    background: Images | None = None,
    dark: float | Images | None = None,
    kind: HologramKind = "auto",
    wavelength_nm: float | None = None,
    medium_index: float = 1,
    pitch_um: float | None = None,
    distance_mm: float | None = None,
    source_mm: float | None = None,
    carrier: tuple[float, float] | None = None,
    pupil: float | None = None,
    numerical_aperture: float | None = None,
    background_fit: BackgroundFitChoice = "auto",
    background_mask: Images | None = None,
    phase_sign: int | None = None,
    focus_region: tuple[int, int, int, int] | None = None,
    device: DeviceName = "auto",
) -> Measurement:
    """Estimate the optical parameters of off-axis, in-line, Fresnel or lensless Fourier holograms.

    Parameters
    ----------
    frames : array or ImageStack, shape (..., Y, X)
        Raw camera values, all from the same optical setup. A Dask array gives lazy counts.
    background : array, shape (..., Y, X), optional
        One or more frames without the specimen, at any exposure.
    dark : float or array of shape (..., Y, X), optional
        The camera's offset, or frames without illumination. It is subtracted from ``frames`` and ``background``.
    kind : {"auto", "off-axis", "in-line", "fresnel", "fourier"}
        The geometry. With "auto", a setting that belongs to one geometry decides it, or else the power spectrum does.
    wavelength_nm : float, optional
        The wavelength in vacuum, in nm.
    medium_index : float
        The refractive index of the medium around the specimen, for propagation.
    pitch_um : float, optional
        The camera's pixel pitch divided by the magnification, in µm. By default the pixel size of ``frames``.
    distance_mm : float, optional
        The propagation distance from the focal plane to the camera, in mm. By default it is found by autofocus. A
        distance of 0 is the image plane, and requires neither ``wavelength_nm`` nor ``pitch_um``.
    source_mm : float, optional
        In-line: the distance from a point source to the camera, in mm. By default the illumination is a plane wave.
    carrier : (float, float), optional
        Off-axis: the sideband's centre as (y, x), in cycles/px. By default it is estimated.
    pupil : float, optional
        Off-axis: the sideband's radius, in cycles/px. By default it is estimated.
    numerical_aperture : float, optional
        Off-axis: the objective's numerical aperture, from which ``pupil`` follows.
    background_fit : {"auto", "none", "offset", "plane", "quadratic"}
        Off-axis: the surface that is removed from the phase of each frame. "auto" removes a plane, and without a
        ``background`` also the curvature that all frames share. A single frame with a ``background`` keeps its ramp.
    background_mask : array, shape (Y, X), optional
        Off-axis: nonzero at the pixels to which that surface is fitted. By default the fit starts from the border.
    phase_sign : {1, -1}, optional
        Off-axis: 1 selects the sideband in which the specimen's phase is above that of the border, and −1 the other.
        By default it is 1, unless ``carrier`` selects the sideband.
    focus_region : (int, int, int, int), optional
        The top, bottom, left and right of the pixels to focus. For a Fresnel hologram they index its transform.
    device : {"auto", "cpu", "cuda", "mps"}
        Where to compute.

    Returns
    -------
    Measurement
        Its ``optics`` holds the estimates: ``kind``, ``distance_mm``, ``carrier``, ``pupil``, ``focus_curve``,
        and the removed ``curvature_rad``. They come from the frame with the most specimen.

    Raises
    ------
    InputError
        If the frames have neither carrier fringes nor a focus, or if propagation lacks the wavelength or the pitch.

    Examples
    --------
    >>> y, x = np.indices((64, 64))
    >>> specimen = np.exp(1j * np.exp(-((y - 32) ** 2 + (x - 32) ** 2) / 50))
    >>> frame = np.random.default_rng(0).poisson(1e4 * abs(specimen + np.exp(0.5j * np.pi * (y + x))) ** 2)
    >>> measurement = from_hologram(frame)
    >>> measurement.optics.kind, reconstruct(measurement, layers=5).phase.shape
    ('off-axis', (64, 64))
    """
    settings = HologramSettings.from_keywords(locals())
    return calibrate_hologram(frames, settings, background, dark=dark, background_mask=background_mask)


def calibrate_hologram(
    frames: Images,
    settings: HologramSettings,
    background: Images | None = None,
    on_progress: ProgressCallback = ignore_progress,
    *,
    dark: float | Images | None = None,
    background_mask: Images | None = None,
) -> Measurement:
    """Run ``from_hologram`` with a settings object and a progress callback."""
    on_progress(ANALYSIS_PROGRESS)
    analysis = analyze_frames(as_stack(frames, "`frames`"), settings, background, dark, background_mask)
    geometry = classify_geometry(analysis)
    optics = analysis.optics.replace(
        kind=geometry.kind,
        alternative_kind=geometry.alternative_kind,
        source_mm=settings.source_mm if geometry.kind == "in-line" else None,
    )
    measurement = ESTIMATORS[geometry.kind](replace(analysis, optics=optics), geometry.sideband, on_progress)
    estimates = {name: getattr(measurement.optics, name) for name in ESTIMATED_SETTINGS}
    return replace(measurement, provenance={"hologram": settings.replace(**estimates).model_dump(mode="json")})
