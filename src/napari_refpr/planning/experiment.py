"""A complete simulated experiment: the acquisition, followed by the calibration that real frames would need."""

from dataclasses import replace
from typing import Any, Literal

from ..holography.parameter_estimation import calibrate_hologram
from ..runtime.errors import convert_memory_errors
from ..runtime.progress import ProgressCallback, ignore_progress
from ..schema.bench import Bench
from ..schema.detector import Detector
from ..schema.geometry import Geometry
from ..schema.hologram import HologramSettings, HolographicMicroscope
from ..schema.images import Images, ImageStack
from ..schema.measurement import Measurement
from ..schema.optics import FarField, Hologram
from ..schema.reference import Reference
from ..schema.settings import DeviceName, SpecimenKind
from ..schema.simulation import SimulationSettings
from ..schema.value_map import InputUnits
from ..simulation.simulator import Simulation
from .bench_calibration import calibrate_simulated_bench

BACKGROUND_FRAME_COUNT = 4
"""The number of frames without a specimen that accompany a simulated hologram."""


@convert_memory_errors()
def simulate(
    target: Images,
    reference: Reference | None = None,
    *,
    photons: float | None = None,
    seed: int | None = None,
    oversampling: float = 2,
    units: InputUnits = "auto",
    value_range: tuple[float, float] | None = None,
    specimen: SpecimenKind = "amplitude",
    max_phase: float = 1,
    copies: int | None = None,
    amplitude_noise: Literal["none", "gaussian", "signal-dependent"] = "none",
    noise_level: float = 0.01,
    pixel_size_um: float | None = None,
    detector: Detector | str | dict[str, Any] = "ideal",
    bench: Bench | str | dict[str, Any] = "ideal",
    geometry: Geometry | dict[str, Any] | None = None,
    hologram: HolographicMicroscope | str | dict[str, Any] | None = None,
    device: DeviceName = "auto",
    operators: tuple[Any, Any] | None = None,
) -> Measurement:
    """Simulate camera frames: counts = Poisson(photons · |F(target + reference)|²) for each plane.

    Parameters
    ----------
    target : array or ImageStack, shape (..., Y, X)
        The specimen. A dask array gives lazy counts.
    reference : Reference, optional
        Required unless ``hologram`` is set.
    photons : float, optional
        Incident photons per target pixel. By default the counts are noise-free intensities.
    seed : int, optional
        Seeds the noise and the drift. By default one is drawn and stored in the provenance.
    oversampling : float
        Camera pixels per target pixel along each axis.
    units : {"auto", "transmittance", "arbitrary", "radians"}
        A transmittance is clipped to [0, 1]. Arbitrary units are scaled to each channel's range. Radians set
        ``specimen`` and ``max_phase``. "auto" is "transmittance" for floats within [0, 1], and otherwise "arbitrary";
        floats that do not exceed 0.25, or that have a low contrast and slightly exceed [0, 1], raise InputError.
    value_range : (float, float), optional
        The target values that map to 0 and 1. By default they follow from ``units``.
    specimen : {"amplitude", "phase", "complex"}
        The property of the transmission that the target's values represent.
    max_phase : float
        The phase delay of the highest value of a phase specimen, in radians.
    copies : int, optional
        Record this many randomly rotated copies of a single plane.
    amplitude_noise : {"none", "gaussian", "signal-dependent"}
        The amplitude noise models of Hyder et al., as an alternative to ``photons``.
    noise_level : float
        σ of the Gaussian model, or λ of the signal-dependent model.
    pixel_size_um : float, optional
        The target's pixel size in µm. By default that of ``target``.
    detector : Detector, str or dict
        The camera, or the name of a preset.
    bench : Bench, str or dict
        The system imperfections, or the name of a preset such as "typical". The frames of an imperfect bench are
        calibrated from simulated blanks and flats.
    geometry : Geometry or dict, optional
        The wavelength, distance and camera pitch, which determine the oversampling.
    hologram : {"off-axis", "in-line"} or dict, optional
        Simulate this holographic microscope instead of the far field.
    device : {"auto", "cpu", "cuda", "mps"}
        The device for the calibration.
    operators : (A, B), optional
        Matrices or torch functions that replace F(x + u) by A x + B u.

    Returns
    -------
    Measurement
        By default its counts have shape (..., 2Y, 2X). An exposure series adds an axis before the last two.

    Raises
    ------
    InputError
        If the target is not finite, does not match the reference, or would be undersampled.

    Examples
    --------
    >>> target = np.random.default_rng(0).random((3, 32, 32))
    >>> simulate(target, make_reference(target.shape), photons=1e4, seed=0).counts.shape
    (3, 64, 64)
    """
    return run_experiment(Simulation(target, reference, SimulationSettings.from_keywords(locals()), operators))


@convert_memory_errors()
def suggest_exposures(
    target: Images,
    reference: Reference,
    *,
    photons: float | None = None,
    seed: int | None = None,
    oversampling: float = 2,
    units: InputUnits = "auto",
    value_range: tuple[float, float] | None = None,
    specimen: SpecimenKind = "amplitude",
    max_phase: float = 1,
    copies: int | None = None,
    amplitude_noise: Literal["none", "gaussian", "signal-dependent"] = "none",
    noise_level: float = 0.01,
    pixel_size_um: float | None = None,
    detector: Detector | str | dict[str, Any] = "ideal",
    bench: Bench | str | dict[str, Any] = "ideal",
    geometry: Geometry | dict[str, Any] | None = None,
    hologram: HolographicMicroscope | str | dict[str, Any] | None = None,
    device: DeviceName = "auto",
) -> tuple[float, ...]:
    """Suggest an exposure series with which ``simulate`` loses no pixel to saturation.

    Parameters
    ----------
    target : array or ImageStack, shape (..., Y, X)
        The specimen.
    reference : Reference
        The reference pattern.
    photons : float, optional
        Incident photons per target pixel, summed over all exposures.
    detector : Detector, str or dict
        The camera, or the name of a preset.
    seed, oversampling, units, value_range, specimen, max_phase, copies, amplitude_noise, noise_level, pixel_size_um
        As for ``simulate``.
    bench, geometry, hologram, device
        As for ``simulate``.

    Returns
    -------
    tuple of float
        Relative exposure times in descending order, for ``Detector(exposures=...)``.

    Examples
    --------
    >>> suggest_exposures(np.full((32, 32), 0.5), make_reference((32, 32)), photons=1, detector="16-bit sCMOS")
    (1.0,)
    """
    return Simulation(target, reference, SimulationSettings.from_keywords(locals())).forecast_saturation().exposures


def run_experiment(simulation: Simulation, on_progress: ProgressCallback = ignore_progress) -> Measurement:
    """Run ``simulation``, and calibrate the frames unless the nominal instrument describes them exactly."""
    nominal = simulation.run(on_progress)
    match nominal.optics:
        case Hologram() as optics:
            return _calibrate_simulated_hologram(nominal, optics, simulation, on_progress)
        case FarField() as optics if not nominal.is_ideal:
            return calibrate_simulated_bench(nominal, optics, simulation, on_progress)
    return nominal


def _calibrate_simulated_hologram(
    nominal: Measurement, optics: Hologram, simulation: Simulation, on_progress: ProgressCallback
) -> Measurement:
    dark_level = nominal.instrument.detector.offset
    background = simulation.recorder.record_flats(BACKGROUND_FRAME_COUNT)
    # The simulated reference does not drift, so a ramp belongs to the specimen.
    explicit_values = {"device": simulation.settings.device, "background_fit": "offset"}
    settings = HologramSettings.from_keywords(dict(optics) | explicit_values)
    frames = ImageStack(nominal.counts - dark_level, nominal.grid)
    calibrated = calibrate_hologram(frames, settings, background - dark_level, on_progress)
    return replace(
        calibrated.replace_instrument(mask=nominal.mask),
        flat=background,
        is_ideal=True,
        provenance=nominal.provenance | calibrated.provenance,
    )
