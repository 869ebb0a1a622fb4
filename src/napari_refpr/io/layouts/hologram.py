"""The saved keys of measurements, reconstructions and hologram optics."""

from ...results.reconstruction import Reconstruction
from ...schema.measurement import Measurement
from ...schema.optics import Hologram
from .layout import Layout, Node

LAYOUTS = {
    "Measurement": Layout(
        Measurement,
        "counts reference photons optics detector noise tolerance mask lighting stray values grid ideal "
        "calibration blank flat provenance background_mask",
        {
            "reference": "instrument.reference",
            "photons": "instrument.photons",
            "optics": "instrument.optics",
            "detector": "instrument.detector",
            "noise": "instrument.noise_model",
            "tolerance": "instrument.model_tolerance",
            "mask": "instrument.mask",
            "lighting": "instrument.illumination",
            "stray": "instrument.stray_light",
            "values": "instrument.value_map",
            "ideal": "is_ideal",
            "background_mask": "instrument.background_mask",
        },
    ),
    "Reconstruction": Layout(
        Reconstruction,
        "image residuals verdicts stack uncertainty stages hologram values grid ideal provenance",
        {"verdicts": "statuses", "values": "value_map", "ideal": "is_ideal"},
    ),
    "Hologram": Layout(
        Hologram,
        "kind wavelength_nm pitch_um distance_mm source_mm focal_mm carrier pupil central_band medium_index "
        "pixel_aspect background_fit curvature_rad tilt_rad focus_curve is_focus_uncertain alternative_kind",
    ),
}

IMAGE_KEYS = ("counts", "phase", "image", "stack", "uncertainty")


def migrate_from_version_2(node: Node) -> Node:
    """Return a node of any type in format version 3. Its children are already migrated.

    A key that a node lacks takes the default of its attribute.
    """
    return node
