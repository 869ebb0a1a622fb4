"""The settings for reconstructing and for simulating holograms."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from ..runtime.errors import InputError
from .optics import BackgroundFit, HologramGeometry
from .settings import Device, Settings

HologramKind = Literal["auto", HologramGeometry]
BackgroundFitChoice = Literal["auto", BackgroundFit]
Sideband = Literal["all", "left", "right", "upper", "lower"]


class HologramSettings(Settings):
    """The known parameters of a hologram. The geometry, distance, carrier and pupil can be estimated."""

    kind: HologramKind = Field("auto", title="Geometry", description="Auto detects it from the fringes.")
    wavelength_nm: float | None = Field(None, gt=0, title="Wavelength (nm)", description="The wavelength in vacuum.")
    medium_index: float = Field(
        1, ge=1, le=5, title="Medium index", description="The refractive index around the specimen: 1.333 for water."
    )
    pitch_um: float | None = Field(
        None,
        gt=0,
        title="Pixel size (µm)",
        description="The camera's pitch divided by the magnification. None: from the file.",
    )
    distance_mm: float | None = Field(
        None,
        title="Propagation distance (mm)",
        description="From the specimen to the sensor; 0 is in focus. None: autofocus.",
    )
    source_mm: float | None = Field(
        None,
        gt=0,
        title="Source-to-sensor distance (mm)",
        description="In-line, with a point source. None: a plane wave.",
    )
    carrier: tuple[float, float] | None = Field(
        None, title="Carrier (cycles/px)", description="Off-axis: the sideband's centre as (y, x). None: estimated."
    )
    pupil: float | None = Field(
        None,
        gt=0,
        le=0.5,
        title="Filter radius (cycles/px)",
        description="Off-axis: the sideband's radius. None: estimated.",
    )
    numerical_aperture: float | None = Field(
        None,
        gt=0,
        le=2,
        title="Numerical aperture",
        description="Off-axis: the objective's; it sets the filter radius.",
    )
    background_fit: BackgroundFitChoice = Field(
        "auto", title="Background fit", description="Off-axis: the surface that is removed from each frame's phase."
    )
    phase_sign: int | None = Field(
        None,
        ge=-1,
        le=1,
        title="Phase sign",
        description="Off-axis: 1 if the specimen delays the light, −1 if it advances it. None: 1, or as the carrier.",
    )
    focus_region: tuple[int, int, int, int] | None = Field(
        None,
        title="Focus region (px)",
        description="The top, bottom, left and right of the pixels to focus. None: those with the most detail.",
    )
    device: Device = "auto"

    @model_validator(mode="after")
    def _validate_phase_sign(self) -> Self:
        if self.phase_sign == 0:
            raise InputError("`phase_sign` must be 1, -1 or None; got 0.")
        return self


class DirectSettings(Settings):
    """The parameters of a single-transform reconstruction of a Fresnel or Fourier hologram."""

    wavelength_nm: float = Field(532, gt=0, title="Wavelength (nm)", description="The illumination's wavelength.")
    distance_mm: float = Field(
        50,
        gt=0,
        title="Propagation distance (mm)",
        description="The focal length or, without a lens, from target to sensor.",
    )
    pitch_um: float | None = Field(
        None,
        gt=0,
        title="Camera pitch (µm)",
        description="The distance between pixel centres. None: from the file, or else 6.5.",
    )
    lens: bool = Field(False, title="Lens", description="The sensor is in the focal plane of a lens.")
    refocus_mm: float = Field(0, title="Refocus (mm)", description="The focus offset, away from the sensor.")
    sideband: Sideband = Field(
        "all", title="Sideband", description="The half of the field to keep. The other contains the twin image."
    )
    device: Device = "auto"


class HolographicMicroscope(Settings):
    """A holographic microscope to simulate instead of the far-field bench."""

    kind: Literal["off-axis", "in-line"] = Field("off-axis", title="Geometry", description="The recording geometry.")
    wavelength_nm: float = Field(532, gt=0, title="Wavelength (nm)", description="The illumination's wavelength.")
    distance_mm: float | None = Field(
        None,
        title="Propagation distance (mm)",
        description="From the specimen to the sensor. None: 0 for off-axis, and a nominal distance for in-line.",
    )
    pupil: float = Field(
        0.2,
        gt=0,
        le=0.24,
        title="Pupil radius (cycles/px)",
        description="Off-axis: the cutoff frequency of the objective.",
    )

    @model_validator(mode="before")
    @classmethod
    def _expand_kind(cls, values: Any) -> Any:
        return {"kind": values} if isinstance(values, str) else values
