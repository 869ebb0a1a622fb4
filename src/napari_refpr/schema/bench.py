"""The system imperfections of a simulated optical bench."""

from typing import Any, Self

from pydantic import Field, model_validator

from .settings import Seed, Settings, expand_preset

BENCH_PRESETS: dict[str, dict[str, Any]] = {
    "ideal": {},
    "typical": {
        "coherence": 0.2,
        "visibility": 0.95,
        "stray_light": 0.002,
        "square_cells": True,
        "mask_blur": 0.4,
        "mask_shift": 0.2,
        "mask_leak": 0.05,
        "brightness": 0.8,
        "falloff": 0.15,
        "wavefront": 0.3,
        "drift": 1.0,
    },
}


class Bench(Settings):
    """The system imperfections of a simulated optical bench. The default has none.

    Parameters
    ----------
    preset : {"ideal", "typical"}, optional
        Initial values, which the other keywords override. "typical" describes a carefully built bench.
    coherence : float
        σ of the diffraction pattern's blur by an extended source, in camera pixels.
    visibility : float
        The fringe visibility, from 0 to 1.
    stray_light : float
        The incoherent background per camera pixel, as a fraction of the photons per pixel.
    square_cells : bool
        Whether mask and target pixels are squares instead of points.
    mask_blur, mask_shift : float
        σ of the blur of the mask's edges, and its displacement along each axis, in target pixels.
    mask_leak : float
        The amplitude transmittance of the mask's opaque pixels.
    brightness : float
        The amplitude in the reference arm, relative to the target arm.
    falloff : float
        The fractional decrease of the beam's amplitude from its centre to its edge.
    wavefront, drift : float
        The reference beam's phase error from centre to edge, and the RMS phase drift between frames, in radians.
    calibration_frames : int
        The number of blank frames, and of flat frames, that are recorded for calibration.
    error_seed : int
        Selects the direction of the mask's shift, the phase of its leakage and the shape of the wavefront. The ``seed``
        of a simulation changes only the noise and the drift.

    Examples
    --------
    >>> bench = Bench(preset="typical", drift=0)
    >>> bench.visibility, bench.drift
    (0.95, 0.0)
    """

    coherence: float = Field(
        0, ge=0, le=2, title="Coherence blur (px)", description="σ of the pattern's blur by an extended source."
    )
    visibility: float = Field(
        1, gt=0, le=1, title="Fringe visibility", description="The factor that scales the interference term."
    )
    stray_light: float = Field(
        0, ge=0, le=10, title="Stray light", description="Per camera pixel, as a fraction of the photons per pixel."
    )
    square_cells: bool = Field(
        False, title="Square cells", description="Mask and target pixels are squares, which adds a sinc² envelope."
    )
    mask_blur: float = Field(0, ge=0, le=3, title="Mask blur (px)", description="σ of the blur of the mask's edges.")
    mask_shift: float = Field(
        0, ge=0, le=2, title="Mask shift (px)", description="The mask's displacement along each axis."
    )
    mask_leak: float = Field(
        0, ge=0, le=0.5, title="Mask leakage", description="The amplitude transmittance of the mask's opaque pixels."
    )
    brightness: float = Field(
        1, gt=0, le=4, title="Reference amplitude", description="In the reference arm, relative to the target arm."
    )
    falloff: float = Field(
        0, ge=0, lt=1, title="Beam fall-off", description="The fractional loss of amplitude from centre to edge."
    )
    wavefront: float = Field(
        0, ge=0, le=6, title="Wavefront (rad)", description="The reference beam's phase error from centre to edge."
    )
    drift: float = Field(
        0, ge=0, title="Phase drift (rad)", description="The RMS phase between the arms, from frame to frame."
    )
    calibration_frames: int = Field(
        16, ge=0, le=1000, title="Calibration frames", description="The number of blank frames, and of flat frames."
    )
    error_seed: Seed = Field(0, title="Error seed", description="Selects the directions of the static errors.")

    @model_validator(mode="before")
    @classmethod
    def _expand_preset(cls, values: Any) -> Any:
        return expand_preset(values, BENCH_PRESETS, "bench")

    @property
    def is_ideal(self) -> bool:
        return self.get_non_default_values().keys() <= {"calibration_frames", "error_seed"}

    def with_only_errors(self, **errors: Any) -> Self:
        """Return a bench that has only these imperfections, and the same ``calibration_frames`` and ``error_seed``."""
        return type(self)(calibration_frames=self.calibration_frames, error_seed=self.error_seed, **errors)
