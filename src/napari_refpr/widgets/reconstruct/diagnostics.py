"""The panels that show an instrument's estimated parameters: a hologram's sideband, or a bench's actual reference."""

from collections.abc import Callable

import numpy as np
from napari import Viewer
from napari.layers import Layer
from scipy import fft

from ...schema.optics import Hologram
from ..common.layers.display import compute_contrast_limits, find_layer, remove_layer, show_plane
from ..common.layers.metadata import (
    METADATA_KEY,
    Caption,
    DisplayMetadata,
    FramesMetadata,
    LayerKey,
)
from ..common.layers.patterns import get_frame_transform, render_reference, show_frames
from ..common.layers.transform import LayerTransform

SPECTRUM_SIZE_PX = 256
SPECTRUM_CLIPPED_FRACTION = 0.01
SIDEBAND_KEY = LayerKey("sideband")
SIDEBAND_DECIMALS = 4
MIN_PHASE_AMPLITUDE_FRACTION = 0.25
"""The measured reference's phase is shown only where its amplitude exceeds this fraction of the maximum."""

type SidebandCallback = Callable[[tuple[float, float], float], None]
"""Receives the carrier (y, x) and the filter radius, in cycles per pixel."""


def show_diagnostics(
    viewer: Viewer,
    frames: FramesMetadata,
    result_transform: LayerTransform,
    sample_frame: np.ndarray | None,
    on_sideband_moved: SidebandCallback,
) -> list[LayerKey]:
    """Add the missing panels that belong beside a reconstruction, and return the keys of all of them."""
    assert frames.key
    if frames.simulation:
        reference_keys = _show_measured_reference(viewer, frames, frames.target_transform.shift_panel(rows=2))
        return [frames.key, *frames.related_keys, *reference_keys]
    assert sample_frame is not None
    measurement = frames.measurement
    if isinstance(measurement.optics, Hologram):
        # Only the parameters of a raw hologram are estimated, and can therefore be overridden.
        callback = on_sideband_moved if frames.specimen_id else None
        return [frames.key, *_show_spectrum(viewer, frames, measurement.optics, sample_frame, callback)]
    frames_key = frames.key
    if find_layer(viewer, frames_key) is None:  # the linear scale of a raw frame's layer shows only its peak
        frames_key = LayerKey("log frames", parent=frames.key)
        transform = get_frame_transform(measurement, result_transform, rows=0)
        show_frames(viewer, measurement, transform, DisplayMetadata(key=frames_key, title=frames.title), sample_frame)
    return [frames_key, *_show_measured_reference(viewer, frames, result_transform.shift_panel(rows=1))]


def compute_log_spectrum(frame: np.ndarray) -> np.ndarray:
    """Return log10 |FFT| of the frame's windowed center, with zero frequency at ``SPECTRUM_SIZE_PX // 2``."""
    top, left = (max(side - SPECTRUM_SIZE_PX, 0) // 2 for side in frame.shape)
    crop = frame[top : top + SPECTRUM_SIZE_PX, left : left + SPECTRUM_SIZE_PX]
    window = np.outer(np.hanning(crop.shape[0]), np.hanning(crop.shape[1]))
    spectrum = fft.fft2((crop - crop.mean()) * window, (SPECTRUM_SIZE_PX, SPECTRUM_SIZE_PX))
    return np.log10(abs(fft.fftshift(spectrum)) + 1e-12)


def _show_spectrum(
    viewer: Viewer, frames: FramesMetadata, optics: Hologram, frame: np.ndarray, on_moved: SidebandCallback | None
) -> list[LayerKey]:
    """Show an off-axis hologram's spectrum below it, with a circle around the sideband."""
    remove_layer(viewer, SIDEBAND_KEY)
    if not (optics.kind == "off-axis" and optics.carrier and optics.pupil):
        return []
    spectrum = compute_log_spectrum(frame)
    key = LayerKey("spectrum", parent=frames.key)
    low, _ = compute_contrast_limits(spectrum, SPECTRUM_CLIPPED_FRACTION)
    layer = show_plane(
        viewer,
        f"spectrum: {frames.title}",
        spectrum,
        frames.target_transform.shift_panel(rows=1, shape=spectrum.shape, match_height=True),
        DisplayMetadata(key=key, caption=Caption("Spectrum", is_to_scale=False)),
        (low, float(spectrum.max())),
        colormap="inferno",
    )
    _add_sideband_circle(viewer, layer, optics.carrier, optics.pupil, on_moved)
    return [key, SIDEBAND_KEY]


def _add_sideband_circle(
    viewer: Viewer,
    spectrum_layer: Layer,
    carrier: tuple[float, float],
    radius: float,
    on_moved: SidebandCallback | None,
) -> None:
    center_px = (np.array(carrier) + 0.5) * SPECTRUM_SIZE_PX
    circle = viewer.add_shapes(
        [center_px + radius * SPECTRUM_SIZE_PX * np.array([(-1, -1), (-1, 1), (1, 1), (1, -1)])],
        shape_type="ellipse",
        name="sideband (drag to move)",
        face_color="transparent",
        edge_color="cyan",
        edge_width=1.5,
        metadata={METADATA_KEY: DisplayMetadata(key=SIDEBAND_KEY)},
        scale=spectrum_layer.scale[-2:],
        translate=spectrum_layer.translate[-2:],
        units=spectrum_layer.units[-2:],
    )

    def on_data_changed(event: object) -> None:
        if on_moved and getattr(event, "action", None) == "changed" and len(circle.data):
            corners = circle.data[0] / SPECTRUM_SIZE_PX - 0.5
            carrier_y, carrier_x = corners.mean(0).round(SIDEBAND_DECIMALS).tolist()
            on_moved((carrier_y, carrier_x), round(float(np.ptp(corners, axis=0).mean() / 2), SIDEBAND_DECIMALS))

    circle.events.data.connect(on_data_changed)
    circle.mode = "select" if on_moved else "pan_zoom"
    circle.editable = on_moved is not None


def _show_measured_reference(viewer: Viewer, frames: FramesMetadata, transform: LayerTransform) -> list[LayerKey]:
    """Show the design, the measured amplitude and the measured phase error in a row that starts at ``transform``."""
    if not (calibration := frames.measurement.calibration):
        return []
    measured = calibration.reference.image
    is_bright = abs(measured) > MIN_PHASE_AMPLITUDE_FRACTION * abs(measured).max()
    phase_error = np.angle(measured / np.exp(1j * np.angle(calibration.design.image))) * is_bright
    panels = [
        ("Reference as designed", render_reference(calibration.design), (0, 1), "gray"),
        ("As measured", abs(measured), (0, 1), "gray"),
        ("Its phase (rad)", phase_error, (-1, 1), "PiYG"),
    ]
    keys = []
    for column, (caption, image, contrast_limits, colormap) in enumerate(panels):
        key = LayerKey("measured reference", column, parent=frames.key)
        show_plane(
            viewer,
            f"{caption.lower()}: {frames.title}",
            image,
            transform.resize_planes(image.shape).shift_panel(columns=column),
            DisplayMetadata(key=key, caption=Caption(caption)),
            contrast_limits,
            colormap=colormap,
        )
        keys.append(key)
    return keys
