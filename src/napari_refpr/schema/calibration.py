"""The settings and the result of calibrating raw frames."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from .geometry import MIN_OVERSAMPLING
from .optics import FarField
from .reference import Reference
from .settings import Device, MaxPhase, Photons, Settings, Specimen

Orientation = Literal[
    "upright", "mirrored", "transposed", "turned 90°", "turned 180°", "flipped", "turned 270°", "anti-transposed"
]
Oversampling = Annotated[float, Field(ge=MIN_OVERSAMPLING)]


class CalibrationSettings(Settings):
    """The known parameters of raw frames. Those that are None are estimated from the frames."""

    amplitudes: bool = Field(False, title="Frames are amplitudes", description="Their squares are the intensities.")
    specimen: Specimen = "amplitude"
    max_phase: MaxPhase = 1
    orientation: Orientation | None = Field(
        None, title="Orientation", description="The rotation or reflection of the pattern on the camera."
    )
    centre: tuple[float, float] | None = Field(
        None, title="Centre (px)", description="The (y, x) position of zero frequency in the upright frame."
    )
    oversampling: tuple[Oversampling, Oversampling] | None = Field(
        None, title="Oversampling", description="Camera pixels per reference pixel, as (y, x)."
    )
    defocus: float | None = Field(None, title="Defocus (rad)", description="Quadratic phase at the reference's edge.")
    gain: float | None = Field(None, gt=0, title="Gain (counts/photon)", description="It determines the noise level.")
    photons: Photons = Field(
        None, description="Incident photons per target pixel. With the gain, they determine the intensity scale."
    )
    read_noise: float | None = Field(None, ge=0, title="Read noise (photons)", description="RMS, per frame.")
    saturation: float | None = Field(
        None, gt=0, title="Saturation (counts)", description="The raw value of a saturated pixel."
    )
    exposures: tuple[Annotated[float, Field(gt=0)], ...] = Field(
        (1,), min_length=1, title="Exposures", description="Relative exposure times, along the third-last axis."
    )
    pixel_size_um: float | None = Field(
        None, gt=0, title="Target pixel (µm)", description="The pixel size of the reconstruction."
    )
    device: Device = "auto"


@dataclass(eq=False)
class Calibration:
    """The parameters of a bench that ``from_frames`` estimated.

    Passed to ``from_frames`` as the reference, it calibrates later frames, which then need no blank or flat.

    Parameters
    ----------
    reference : Reference
        The estimated reference field: complex, and relative to the illumination of the target arm.
    design : Reference
        The nominal reference.
    optics : FarField
        The estimated alignment and blur.
    found : CalibrationSettings
        The settings, with estimates for those that were not given.
    cell_width : float
        The width of the square pixels of target and mask, in pixels; 0 for points.
    visibility : float
        The fringe visibility, from 0 to 1.
    stray_light : float
        The incoherent background per camera pixel, as a fraction of the photons per pixel.
    findings : tuple of str
        The messages that ``summary`` joins.

    Examples
    --------
    >>> reference = make_reference((32, 32))
    >>> counts = simulate(np.full((32, 32), 0.5), reference, photons=1e4, seed=0).counts
    >>> from_frames(counts, reference).calibration.found.orientation
    'upright'
    """

    reference: Reference
    design: Reference
    optics: FarField
    found: CalibrationSettings
    cell_width: float = 0
    visibility: float = 1
    stray_light: float = 0
    findings: tuple[str, ...] = ()

    def summary(self) -> str:
        """Return a description of the estimated parameters and of any problems with the fit."""
        return " ".join(self.findings)
