"""The choice between the simulated geometries. The rest of the simulator depends only on ``OpticalSetup``."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..operators.linear import compute_frame_shape
from ..runtime.errors import InputError
from ..schema.detector import Detector
from ..schema.geometry import MIN_OVERSAMPLING
from ..schema.limits import require_image_shape
from ..schema.optics import Alignment, Blur, CustomOptics, FarField, Optics
from ..schema.reference import Reference, as_reference
from ..schema.simulation import SimulationSettings
from .holographic_microscope import build_hologram_optics, make_plane_wave_reference


@dataclass(frozen=True)
class OpticalSetup:
    """The design of a simulated optical system."""

    reference: Reference
    frame_shape: tuple[int, int]
    """Before binning."""
    optics: Optics
    """Before binning."""
    binned_optics: Optics
    """Describes the frames that the camera outputs."""
    pupil_cutoff: float | None = None
    """In cycles/px: the low-pass filter that precedes ``optics``."""


def build_optical_setup(
    settings: SimulationSettings,
    reference: Reference | None,
    target_shape: tuple[int, ...],
    pixel_size_um: tuple[float, float] | None,
    operators: tuple[Any, Any] | None,
) -> OpticalSetup:
    """Return a holographic microscope, which ignores ``reference``, or custom operators, or the far field."""
    if settings.hologram:
        _require_no_far_field_settings(settings, "hologram")
        shape = target_shape[-2], target_shape[-1]
        hologram = build_hologram_optics(settings.hologram, shape, pixel_size_um)
        return OpticalSetup(make_plane_wave_reference(hologram, shape), shape, hologram, hologram, hologram.pupil)
    if reference is None:
        raise InputError("`reference` is required unless `hologram` is set; got None.")
    reference = as_reference(reference)
    reference.require_target_shape(target_shape)
    if operators:
        _require_no_far_field_settings(settings, "operators")
        custom = CustomOptics(operators)
        return OpticalSetup(reference, compute_frame_shape(reference, operators), custom, custom)
    return _build_far_field_setup(reference, settings, pixel_size_um)


def _require_no_far_field_settings(settings: SimulationSettings, parameter_name: str) -> None:
    prefix = f"With `{parameter_name}`,"
    if settings.detector.binning != 1:
        raise InputError(f"{prefix} `detector.binning` must be 1; got {settings.detector.binning}.")
    if not settings.bench.is_ideal:
        raise InputError(f'{prefix} `bench` must be "ideal"; got {settings.bench.get_non_default_values()}.')


def _build_far_field_setup(
    reference: Reference, settings: SimulationSettings, pixel_size_um: tuple[float, float] | None
) -> OpticalSetup:
    field_shape = reference.image.shape
    optics = FarField(blur=Blur(pixel_width=settings.detector.fill_factor**0.5))
    frame_shape = round(settings.oversampling * field_shape[0]), round(settings.oversampling * field_shape[1])
    if geometry := settings.geometry:
        if not pixel_size_um:
            raise InputError("`geometry` requires the target's pixel size; got none. Set `pixel_size_um`.")
        geometry.require_feasible(field_shape, pixel_size_um)
        frame_shape = geometry.compute_frame_shape(field_shape, pixel_size_um)
        optics = optics.replace(pitch_um=geometry.pitch_um)
        if fresnel_phase := geometry.compute_fresnel_phase(field_shape, pixel_size_um):
            optics = optics.replace(alignment=Alignment.from_frame_shape(frame_shape).replace(defocus=fresnel_phase))
    require_image_shape(frame_shape, "The camera frame")

    binning = settings.detector.binning
    if binning == 1:
        return OpticalSetup(reference, frame_shape, optics, optics)
    oversampling = frame_shape[0] / field_shape[0]
    if oversampling / binning < MIN_OVERSAMPLING:
        raise InputError(
            f"`detector.binning` = {binning} leaves the pattern undersampled at an oversampling of "
            f"{oversampling:.3g}; use {2 * binning}."
        )
    return OpticalSetup(reference, frame_shape, optics, _bin_far_field(optics, frame_shape, settings.detector))


def _bin_far_field(optics: FarField, frame_shape: tuple[int, int], detector: Detector) -> FarField:
    """Express ``optics`` in binned pixels, of which the first is centred on unbinned coordinate (binning − 1) / 2."""
    binning = detector.binning
    alignment = optics.alignment or Alignment.from_frame_shape(frame_shape)
    binned_alignment = alignment.replace(
        centre=[(coordinate - (binning - 1) / 2) / binning for coordinate in alignment.centre],
        period=np.divide(alignment.period, binning).tolist(),
    )
    return optics.replace(
        alignment=binned_alignment,
        blur=Blur(pixel_width=detector.pixel_width),
        pitch_um=optics.pitch_um and optics.pitch_um * binning,
    )
