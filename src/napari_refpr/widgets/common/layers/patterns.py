"""Displaying references and camera frames."""

from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
from napari import Viewer
from napari.layers import Layer

from ....operators.exposures import merge_exposures
from ....schema.instrument import Instrument
from ....schema.measurement import Measurement
from ....schema.optics import Hologram
from ....schema.reference import Reference
from .display import ContrastLimits, show_plane, show_stack
from .metadata import Caption, LayerMetadata
from .transform import LayerTransform

NOISE_FREE_LOG_OFFSET = 1e-4
"""The floor of a noise-free frame's log scale. That of a noisy frame is one photon."""
FRAME_CONTRAST_QUANTILES = 0.02, 0.9995
FRAME_CONTRAST_ROW_COUNT = 256


def render_reference(reference: Reference) -> np.ndarray:
    """Return |phase| / π for a pure phase reference, and otherwise the amplitude."""
    image = reference.image
    if not np.iscomplexobj(image):
        return image
    is_pure_phase = np.allclose(abs(image[image != 0]), 1, atol=1e-3)
    return abs(np.angle(image)) / np.pi if is_pure_phase else abs(image)


def show_reference(
    viewer: Viewer, name: str, reference: Reference, transform: LayerTransform, metadata: LayerMetadata
) -> Layer:
    image = render_reference(reference)
    return show_plane(viewer, name, image, transform, metadata, (min(0, image.min()), max(image.max(), 1)))


def render_frame(measurement: Measurement, plane: int) -> np.ndarray:
    """Return the merged exposures of one plane, on the display scale."""
    merged = merge_exposures(measurement.instrument, np.asarray(measurement.frames[plane : plane + 1]), None)
    electrons = merged.electrons / np.maximum(merged.dose_fraction, 1e-12)
    if merged.saturated_lower_bound is not None:
        electrons = electrons + merged.saturated_lower_bound
    return to_display_scale(electrons[0], measurement.instrument)


def to_display_scale(electrons: np.ndarray, instrument: Instrument) -> np.ndarray:
    """Use a log scale for far-field patterns, which span six decades or more."""
    if isinstance(instrument.optics, Hologram):
        return electrons
    return np.log10(electrons.clip(0) + (1 if instrument.photons else NOISE_FREE_LOG_OFFSET))


def compute_frame_contrast_limits(frame: np.ndarray) -> ContrastLimits:
    low, high = np.quantile(frame[:: 1 + len(frame) // FRAME_CONTRAST_ROW_COUNT], FRAME_CONTRAST_QUANTILES)
    return low, high


def get_frame_transform(measurement: Measurement, target_transform: LayerTransform, rows: int) -> LayerTransform:
    """Draw frames right of the target and equally high, since a far-field pattern has no size in the specimen."""
    return target_transform.shift_panel(columns=1, rows=rows, shape=measurement.frame_shape, match_height=True)


def show_frames(
    viewer: Viewer,
    measurement: Measurement,
    transform: LayerTransform,
    metadata: LayerMetadata,
    sample_frame: np.ndarray,
) -> Layer:
    """``sample_frame`` comes from ``render_frame``, and sets the contrast."""
    is_hologram = isinstance(measurement.optics, Hologram)
    caption = Caption("Hologram") if is_hologram else Caption("Frame", notes=("log",), is_to_scale=False)
    return show_stack(
        viewer,
        f"frames: {metadata.title}",
        transform.make_lazy_array(lru_cache(1)(partial(render_frame, measurement))),
        transform,
        replace(metadata, caption=caption),
        compute_frame_contrast_limits(sample_frame),
        colormap="gray" if is_hologram else "inferno",
    )
