"""The file format: the keys that are saved for each class, as documented in docs/formats.md.

Files depend only on these tables. ``Layout.attributes`` maps keys to attributes, so a renamed attribute keeps its key.
"""

from ...schema.calibration import Calibration, CalibrationSettings
from ...schema.detector import Detector
from ...schema.images import Grid, ImageStack
from ...schema.optics import Alignment, Blur, FarField
from ...schema.reference import Reference
from ...schema.value_map import ValueMap
from . import average, hologram
from .layout import Layout

FORMAT_NAME = "napari-refpr"
FORMAT_VERSION = 3

LAYOUTS = {
    "ImageStack": Layout(ImageStack, "data grid name look sources", {"look": "display_settings"}),
    "Reference": Layout(
        Reference, "image schedule window pixel_size_um learned_for provenance", {"learned_for": "training_value_map"}
    ),
    "Calibration": Layout(
        Calibration,
        "reference design optics camera cell_width visibility stray_light findings",
        {"camera": "found"},
    ),
    "Grid": Layout(Grid, "axes pixel_size_um z_step_um time_step_s origin position_um channel_names is_rendered"),
    "ValueMap": Layout(ValueMap, "low high channel_axis left_out specimen max_phase", {"left_out": "outlier_count"}),
    "Detector": Layout(
        Detector,
        "quantum_efficiency gain offset read_noise bit_depth saturation fill_factor binning dead_fraction "
        "hot_fraction defect_seed beam_stop_radius exposures",
    ),
    "Camera": Layout(
        CalibrationSettings,
        "amplitudes specimen max_phase orientation centre oversampling defocus gain photons read_noise saturation "
        "exposures pixel_size_um device",
    ),
    "FarField": Layout(FarField, "kind alignment blur drifts pitch_um", {"drifts": "has_phase_drift"}),
    "Alignment": Layout(Alignment, "centre period defocus"),
    "Blur": Layout(Blur, "pixel_width coherence"),
    **hologram.LAYOUTS,
    **average.LAYOUTS,
}

IMAGE_KEYS = {"data", "amplitude", *hologram.IMAGE_KEYS, *average.IMAGE_KEYS}
"""The keys of the arrays that lie on the main grid and can be read plane by plane."""
