"""The optics of a simulated off-axis or in-line holographic microscope."""

import numpy as np
import torch

from ..numerics.tensors import make_radial_frequency_tensor
from ..schema.hologram import HolographicMicroscope
from ..schema.optics import Hologram
from ..schema.reference import Reference

CARRIER_FREQUENCY = 0.26
"""In cycles/px along each axis: the largest offset from the central order that leaves room for a wide pupil."""
REFERENCE_AMPLITUDE = 1.5
"""Of the off-axis reference wave, relative to the wave that illuminates the specimen."""
DEFAULT_DIFFRACTION_FRACTION = 0.1
"""At the default in-line distance, the Nyquist frequency diffracts by this fraction of the frame."""


def build_hologram_optics(
    microscope: HolographicMicroscope, shape: tuple[int, int], pixel_size_um: tuple[float, float] | None
) -> Hologram:
    """Return optics with one camera pixel per target pixel, whose size defaults to 1 µm."""
    pitch_um = pixel_size_um[1] if pixel_size_um else 1.0
    optics = Hologram(kind=microscope.kind, wavelength_nm=microscope.wavelength_nm, pitch_um=pitch_um)
    distance_mm = microscope.distance_mm
    if microscope.kind == "off-axis":
        carrier = (CARRIER_FREQUENCY, CARRIER_FREQUENCY)
        return optics.replace(distance_mm=distance_mm or 0, carrier=carrier, pupil=microscope.pupil)
    if distance_mm is None:
        distance_mm = 2 * DEFAULT_DIFFRACTION_FRACTION * min(shape) * pitch_um**2 / microscope.wavelength_nm
    return optics.replace(distance_mm=distance_mm)


def make_plane_wave_reference(optics: Hologram, shape: tuple[int, int]) -> Reference:
    if optics.carrier is None:
        return Reference(np.ones(shape, np.complex64))
    rows, columns = np.indices(shape, sparse=True)
    phase_cycles = optics.carrier[0] * rows + optics.carrier[1] * columns
    return Reference(REFERENCE_AMPLITUDE * np.exp(-2j * np.pi * phase_cycles))


def apply_pupil(fields: np.ndarray, cutoff_frequency: float) -> np.ndarray:
    """Low-pass filter ``fields`` (planes, Y, X), with the specimen extended beyond the frame by reflection."""
    height, width = fields.shape[-2:]
    extended = torch.from_numpy(np.pad(fields, ((0, 0), (0, height), (0, width)), "symmetric"))
    spectrum = torch.fft.fft2(extended) * (make_radial_frequency_tensor(extended.shape) <= cutoff_frequency)
    return torch.fft.ifft2(spectrum)[:, :height, :width].numpy()
