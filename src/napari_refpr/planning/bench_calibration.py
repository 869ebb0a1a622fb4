"""Calibration of a simulated bench from simulated blanks and flats."""

from dataclasses import replace
from math import isfinite

from ..calibration.frames import calibrate_frames
from ..runtime.progress import ProgressCallback
from ..schema.calibration import CalibrationSettings
from ..schema.measurement import Measurement
from ..schema.optics import Alignment, FarField
from ..simulation.simulator import Simulation


def calibrate_simulated_bench(
    nominal: Measurement, optics: FarField, simulation: Simulation, on_progress: ProgressCallback
) -> Measurement:
    """Calibrate from the design, the detector's specification and the frames, without the true imperfections."""
    detector = nominal.instrument.detector
    value_map = nominal.instrument.value_map
    frame_count = simulation.settings.bench.calibration_frames
    blank = simulation.recorder.record_blanks(frame_count) if frame_count else None
    flat = simulation.recorder.record_flats(frame_count) if frame_count else None
    alignment = optics.alignment or Alignment.from_frame_shape(nominal.frame_shape)
    field_shape = nominal.reference.image.shape
    settings = CalibrationSettings(
        specimen=value_map.specimen,
        max_phase=value_map.max_phase,
        orientation="upright",
        centre=alignment.centre,
        oversampling=[period / side for period, side in zip(alignment.period, field_shape, strict=True)],
        defocus=alignment.defocus,
        gain=detector.gain,
        saturation=detector.saturation_level if isfinite(detector.saturation_level) else None,
        exposures=detector.exposures,
        device=simulation.settings.device,
    )
    calibrated = calibrate_frames(
        nominal.counts, nominal.reference, settings, detector.offset, blank, flat, nominal.mask, on_progress
    )
    assert isinstance(calibrated.optics, FarField)
    instrument = replace(
        calibrated.instrument,
        # Frames determine only the number of photoelectrons.
        photons=calibrated.instrument.electrons / detector.quantum_efficiency,
        detector=calibrated.instrument.detector.replace(quantum_efficiency=detector.quantum_efficiency),
        optics=calibrated.optics.replace(pitch_um=optics.pitch_um),
        value_map=value_map,
    )
    return replace(
        calibrated,
        instrument=instrument,
        grid=nominal.grid,
        blank=blank,
        flat=flat,
        provenance=nominal.provenance | calibrated.provenance,
    )
