"""The entry points, which calibrate raw frames against their reference once for an entire stack."""

from dataclasses import replace
from math import prod

import numpy as np

from ..numerics.devices import choose_device, guard_device
from ..numerics.hot_pixels import detect_isolated_spikes
from ..runtime.errors import InputError, convert_memory_errors
from ..runtime.memory import require_memory
from ..runtime.messages import format_shape
from ..runtime.progress import ProgressCallback, ignore_progress
from ..schema.calibration import Calibration, CalibrationSettings, Orientation
from ..schema.detector import Detector
from ..schema.geometry import MIN_OVERSAMPLING
from ..schema.images import Images, ImageStack, as_stack, is_lazy
from ..schema.measurement import Measurement
from ..schema.optics import Alignment, FarField
from ..schema.reference import Reference, as_reference
from ..schema.settings import DeviceName, SpecimenKind
from .bench_model import BenchModel
from .findings import PATTERN_NOT_FOUND_MESSAGE, describe_bench, describe_camera, describe_update
from .observation import Observation
from .pattern_search import PatternMatch, locate_pattern
from .pixels import orient_upright
from .readout import Readout
from .stages import calibrate_bench, update_calibration
from .state import (
    ALIGNMENT_PROGRESS,
    CalibrationInputs,
    CalibrationState,
    build_instrument,
    make_uniform_target,
    make_value_map,
)

BYTES_PER_CAMERA_PIXEL = 300
BYTES_PER_STACK_PIXEL = 20
MIN_SATURATED_SIGNAL_FRACTION = 0.2
"""A saturated pixel is a gap or a hot pixel if its predicted signal is below this fraction of the saturation level."""
PERSISTENT_SETTINGS = "amplitudes", "orientation", "oversampling", "defocus", "saturation", "pixel_size_um"
"""A saved calibration provides these. The brightness, the noise, the centre and the specimen may change."""


@convert_memory_errors()
def from_frames(
    frames: Images,
    reference: Reference | Calibration,
    *,
    dark: float | Images | None = None,
    blank: Images | None = None,
    flat: Images | None = None,
    mask: Images | None = None,
    amplitudes: bool = False,
    specimen: SpecimenKind = "amplitude",
    max_phase: float = 1,
    orientation: Orientation | None = None,
    centre: tuple[float, float] | None = None,
    oversampling: tuple[float, float] | None = None,
    defocus: float | None = None,
    gain: float | None = None,
    photons: float | None = None,
    read_noise: float | None = None,
    saturation: float | None = None,
    exposures: tuple[float, ...] = (1,),
    pixel_size_um: float | None = None,
    device: DeviceName = "auto",
) -> Measurement:
    """Calibrate the raw frames of a bench of which only the design is known.

    A setting that is None is estimated from the frames, and an explicit value overrides the estimate.

    Parameters
    ----------
    frames : array or ImageStack, shape (..., rows, columns)
        Raw camera values, about twice the reference's size along each axis. A Dask array gives lazy counts.
    reference : Reference or Calibration
        The designed reference, or the ``calibration`` of earlier frames from the same bench.
    dark : float or array, shape (..., rows, columns), optional
        The dark level, or one or more dark frames, in raw units.
    blank : array, shape (..., rows, columns), optional
        One or more frames with the target arm blocked, at the exposure of ``frames``. With a saved calibration, a new
        blank determines the brightness.
    flat : array, shape (..., rows, columns), optional
        One or more frames with both arms open and no specimen, at the exposure of ``frames``.
    mask : array, shape (rows, columns), optional
        True at pixels to ignore.
    amplitudes : bool
        Whether the raw values are amplitudes, whose squares are the intensities.
    specimen : {"amplitude", "phase", "complex"}
        The property of the wave that the specimen modulates.
    max_phase : float
        The phase range of a phase specimen, in radians.
    orientation : str, optional
        The camera's orientation: "upright", "mirrored", "flipped", "transposed", "anti-transposed", "turned 90°",
        "turned 180°" or "turned 270°".
    centre : (float, float), optional
        The row and column of zero frequency in the upright frame.
    oversampling : (float, float), optional
        Camera pixels per reference pixel, as (y, x).
    defocus : float, optional
        The quadratic phase at the reference's edge, in radians.
    gain : float, optional
        Counts per photon.
    photons : float, optional
        Incident photons per target pixel.
    read_noise : float, optional
        The RMS read noise of each frame, in photons.
    saturation : float, optional
        The raw value of a saturated pixel.
    exposures : tuple of float
        Relative exposure times. Several exposures lie along the axis before the last two.
    pixel_size_um : float, optional
        The target's pixel size in µm. By default that of the reference.
    device : {"auto", "cpu", "cuda", "mps"}
        Where to compute.

    Returns
    -------
    Measurement
        Upright, dark-subtracted counts. Its ``calibration`` holds the estimates, and can be saved.

    Raises
    ------
    InputError
        If the frames are complex, too small or without signal, or if a calibration frame has another shape.

    Examples
    --------
    >>> reference = make_reference((32, 32))
    >>> frames = simulate(np.full((32, 32), 0.5), reference, photons=1e4, seed=0).counts
    >>> measurement = from_frames(2 * frames + 100, reference, dark=100, oversampling=(2, 2), defocus=0)
    >>> measurement.calibration.found.centre
    (32.0, 32.0)
    """
    return calibrate_frames(frames, reference, CalibrationSettings.from_keywords(locals()), dark, blank, flat, mask)


def calibrate_frames(
    frames: Images,
    reference: Reference | Calibration,
    settings: CalibrationSettings,
    dark: float | Images | None = None,
    blank: Images | None = None,
    flat: Images | None = None,
    mask: Images | None = None,
    on_progress: ProgressCallback = ignore_progress,
) -> Measurement:
    """Run ``from_frames`` with a settings object and a progress callback."""
    stack = as_stack(frames, "`frames`")
    device = choose_device(settings.device)
    saved = reference if isinstance(reference, Calibration) else None
    if saved and flat is not None:
        raise InputError("`flat` must be None if `reference` is a Calibration; pass the Reference to recalibrate.")
    design = saved.design if saved else as_reference(reference)
    if saved:
        saved_values = {name: getattr(saved.found, name) for name in PERSISTENT_SETTINGS}
        settings = settings.replace(**saved_values | settings.get_non_default_values())
    readout = Readout.from_measurement(_build_raw_measurement(stack, design, settings), settings, dark, mask)
    blank_observation = None if blank is None else readout.read_blank(blank)
    flat_observations = [] if flat is None else readout.read_flats(flat)

    on_progress(ALIGNMENT_PROGRESS)
    match, specimen = _find_pattern(readout, blank_observation or next(iter(flat_observations), None), settings)
    orientation = match.orientation
    inputs = CalibrationInputs(
        settings,
        specimen=specimen.orient_upright(orientation),
        blank=blank_observation and blank_observation.orient_upright(orientation),
        flats=[observation.orient_upright(orientation) for observation in flat_observations],
        is_offset_stray_light=readout.is_offset_stray_light,
    )
    model = BenchModel.from_alignment(design, inputs.specimen.frame.shape, match.alignment)
    state = CalibrationState.from_inputs(inputs, model.apply_calibration(saved) if saved else model)

    if not match.is_significant:
        messages = [PATTERN_NOT_FOUND_MESSAGE]
    elif saved:
        state = replace(state, has_phase_drift=saved.optics.has_phase_drift)
        with guard_device(device):
            state = update_calibration(state, (saved.found.photons or 1) * (saved.found.gain or 1), on_progress)
        messages = describe_update(state)
    else:
        with guard_device(device):
            state = calibrate_bench(state, on_progress)
        messages = describe_bench(state)
    return _build_calibrated_measurement(state, readout, orientation, messages)


def _build_raw_measurement(stack: ImageStack, design: Reference, settings: CalibrationSettings) -> Measurement:
    """Return the uncalibrated measurement, whose construction rejects invalid input before any computation."""
    frame_shape = stack.data.shape[-2:]
    if stack.data.dtype.kind == "c":
        raise InputError(f"`frames` must be real; got dtype {stack.data.dtype}.")
    if prod(frame_shape) < 2 * prod(design.target_shape):
        raise InputError(
            f"`frames` must be about twice the reference's {format_shape(design.image.shape)} px along each axis; "
            f"got {format_shape(frame_shape)}."
        )
    stack_bytes = 0 if is_lazy(stack.data) else BYTES_PER_STACK_PIXEL * stack.data.size
    require_memory(BYTES_PER_CAMERA_PIXEL * prod(frame_shape) + stack_bytes, "Calibrating")
    pixel_size_um = (settings.pixel_size_um,) * 2 if settings.pixel_size_um else design.pixel_size_um
    axes = stack.axes[:-3] + "YX" if len(settings.exposures) > 1 else stack.axes
    return Measurement(
        stack.data,
        design,
        optics=FarField(alignment=Alignment.from_frame_shape(frame_shape)),
        detector=Detector(exposures=settings.exposures),
        value_map=make_value_map(settings),
        grid=stack.grid.replace(axes=axes, pixel_size_um=pixel_size_um, origin=(0, 0), position_um=(0, 0, 0)),
    )


def _find_pattern(
    readout: Readout, blank_or_flat: Observation | None, settings: CalibrationSettings
) -> tuple[PatternMatch, Observation]:
    """Return the match and the specimen frame to calibrate on: the first candidate that contains the pattern."""
    design = readout.raw_measurement.reference
    candidates = readout.iterate_candidates()
    if blank_or_flat:
        target = np.zeros(design.target_shape) if blank_or_flat.target is None else blank_or_flat.target
        return locate_pattern(blank_or_flat.frame, design, target, settings), next(candidates)
    target = make_uniform_target(settings, design.target_shape)
    results = []
    for candidate in candidates:
        frame = np.where(detect_isolated_spikes(candidate.frame), np.nan, candidate.frame)
        match = locate_pattern(frame, design, target, settings)
        results.append((match, candidate))
        if match.is_significant:
            break
    return max(results, key=lambda result: result[0].score)


def _build_calibrated_measurement(
    state: CalibrationState, readout: Readout, orientation: Orientation, messages: list[str]
) -> Measurement:
    model = state.model
    design = readout.raw_measurement.reference
    detector = readout.detector
    if detector.saturation:
        detector = detector.replace(saturation=float(np.float32(detector.saturation) - np.float32(state.dark_level)))
    shortest_exposure_signal = state.predicted_signal * min(detector.exposure_fractions)
    is_dim = shortest_exposure_signal < MIN_SATURATED_SIGNAL_FRACTION * detector.saturation_level
    is_invalid = np.isnan(state.inputs.specimen.frame) & is_dim
    mask = orient_upright(readout.mask, orientation) | state.bad_pixels | is_invalid
    instrument = build_instrument(state, detector, mask if mask.any() else None)

    estimated = state.inputs.settings.replace(
        orientation=orientation,
        centre=model.alignment.centre,
        oversampling=np.maximum(model.parameters["period"] / design.image.shape, MIN_OVERSAMPLING).tolist(),
        defocus=model.get_scalar("defocus"),
        gain=instrument.detector.gain,
        photons=instrument.photons,
        read_noise=instrument.detector.read_noise,
    )
    if state.noise:
        messages = [describe_camera(estimated, state), *messages]
    assert isinstance(instrument.optics, FarField)
    calibration = Calibration(
        reference=replace(design, image=model.reference_wave),
        design=design,
        optics=instrument.optics,
        found=estimated,
        cell_width=model.cell_width,
        visibility=model.visibility,
        stray_light=model.get_scalar("relative_offset"),
        findings=tuple(messages),
    )
    return replace(
        readout.raw_measurement,
        counts=orient_upright(readout.correct_stack(state.dark_level), orientation),
        instrument=instrument,
        calibration=calibration,
        provenance={"calibration": estimated.model_dump(mode="json")},
    )
