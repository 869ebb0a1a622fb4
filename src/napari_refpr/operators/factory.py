"""Construction of the forward operator of an instrument."""

import torch
from torch import Tensor

from ..numerics.devices import to_tensor
from ..schema.instrument import Instrument
from ..schema.optics import Alignment, CustomOptics, FarField, Hologram
from .base import ForwardOperator
from .fourier import GeneralFourierOperator, RealFourierOperator
from .linear import LinearOperator
from .propagation import AngularSpectrumOperator, FresnelOperator


def build_operator(
    instrument: Instrument,
    reference: Tensor | None = None,
    device: torch.device | str = "cpu",
    *,
    complex_target: bool = False,
) -> ForwardOperator:
    """Return the fastest operator for one of the built-in optics.

    ``reference`` replaces the instrument's pattern, for learning or for double precision, and then sets the device.
    With ``complex_target``, the operator accepts complex images even for an amplitude specimen.
    """
    if reference is None:
        reference = to_tensor(instrument.reference.image, device)
    region = instrument.reference.target_slices
    real_target = instrument.value_map.specimen == "amplitude" and not complex_target
    match optics := instrument.optics:
        case CustomOptics():
            return LinearOperator(reference, instrument.target_shape, optics.maps, real_target)
        case Hologram(kind="fresnel" | "fourier"):
            return FresnelOperator(reference, optics, region)
        case Hologram():
            return AngularSpectrumOperator(reference, optics)
        case FarField():
            real_target &= not optics.has_phase_drift
            if real_target and not (reference.is_complex() or optics.alignment or optics.blur):
                return RealFourierOperator(reference, region, instrument.frame_shape)
            alignment = optics.alignment or Alignment.from_frame_shape(instrument.frame_shape)
            return GeneralFourierOperator(reference, region, instrument.frame_shape, alignment, real_target)
