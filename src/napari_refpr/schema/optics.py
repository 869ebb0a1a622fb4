"""The parameters of each optical geometry that a measurement can have."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import Field

from ..runtime.errors import InputError
from .settings import Settings

HologramGeometry = Literal["off-axis", "in-line", "fresnel", "fourier"]
BackgroundFit = Literal["none", "offset", "plane", "quadratic"]


class Alignment(Settings):
    """The sampling of the diffraction pattern by a camera. All pairs are (y, x), in camera pixels."""

    centre: tuple[float, float]
    """The position of zero frequency."""
    period: tuple[float, float]
    """The pattern's period: the oversampling times the reference's size."""
    defocus: float = 0
    """The quadratic phase in radians, at half of the reference's longer side from its centre."""

    @classmethod
    def from_frame_shape(cls, frame_shape: tuple[int, ...]) -> Self:
        """Return the alignment of a frame that is exactly one centred period of the pattern."""
        return cls(centre=(frame_shape[0] // 2, frame_shape[1] // 2), period=frame_shape)


class Blur(Settings):
    """The blur of the pattern's intensity, in camera pixels."""

    pixel_width: float = 0
    """The width of a pixel's photosensitive square: the square root of its fill factor."""
    coherence: float = 0
    """σ of the Gaussian blur from an extended source."""

    def __bool__(self) -> bool:
        return bool(self.pixel_width or self.coherence)


class FarField(Settings):
    """The camera records the squared magnitude of the Fourier transform of target plus reference."""

    kind: Literal["far field"] = "far field"
    alignment: Alignment | None = None
    """None if the frame is exactly one period of the pattern, with zero frequency at ``shape // 2``."""
    blur: Blur = Blur()
    has_phase_drift: bool = False
    """Whether the phase between target and reference is unknown, and so is fitted for each plane."""
    pitch_um: float | None = None


class Hologram(Settings):
    """The camera records the interference of the propagated object wave with a reference wave."""

    kind: HologramGeometry
    wavelength_nm: float | None = None
    """In vacuum."""
    medium_index: float = 1
    """The refractive index of the medium through which the wave is propagated."""
    pitch_um: float | None = None
    """The camera's pixel pitch along x, referred to object space."""
    pixel_aspect: float = 1
    """The pitch along y divided by that along x."""
    distance_mm: float = 0
    """The propagation distance from the specimen to the sensor."""
    source_mm: float | None = None
    """In-line: the distance from a point source to the sensor. None for a plane wave."""
    focal_mm: float | None = None
    """Fresnel: the focal length of a Fourier lens. ``distance_mm`` is then measured from its front focal plane."""
    carrier: tuple[float, float] | None = None
    """Off-axis: the sideband's centre as (y, x), in cycles per pixel."""
    pupil: float | None = None
    """The sideband's radius, in cycles per pixel."""
    central_band: float = 0
    """The radius in cycles per pixel of the non-interfering zero-order band, which is excluded from the fit."""
    background_fit: BackgroundFit | None = None
    """Off-axis: the surface that is removed from each frame's phase. None sets the most frequent phase to zero."""
    curvature_rad: float = 0
    """Off-axis: the peak-to-valley quadratic phase of the reference wave, which is removed from all frames."""
    tilt_rad: float = 0
    """Off-axis: the peak-to-valley ramp between the background hologram and the frame with the most specimen."""
    focus_curve: tuple[tuple[float, float], ...] = Field((), repr=False)
    """The (distance in mm, cost) pairs of the autofocus. The cost is lowest in focus."""
    is_focus_uncertain: bool = False
    """Whether the autofocus found no distinct minimum."""
    alternative_kind: HologramGeometry | None = None
    """Another geometry that the frames also fit."""

    @property
    def is_single_transform(self) -> bool:
        """Whether the specimen lies in the Fourier transform of the frame."""
        return self.kind in ("fresnel", "fourier")

    @property
    def magnification(self) -> float:
        return self.source_mm / (self.source_mm - self.distance_mm) if self.source_mm else 1.0

    @property
    def fresnel_number(self) -> float:
        """Wavelength · distance / pitch², in px², with the effective distance of a point source."""
        if not (self.wavelength_nm and self.pitch_um):
            return 0
        return self.wavelength_nm / self.medium_index * self.distance_mm * self.magnification / self.pitch_um**2

    @property
    def wavelength_and_pitch(self) -> tuple[float, float]:
        """The wavelength in the medium in nm and the pitch in µm. Raises InputError if either is unknown."""
        if not (self.wavelength_nm and self.pitch_um):
            raise InputError(
                "A defocused hologram needs the wavelength and the pixel size; "
                f"got `wavelength_nm`={self.wavelength_nm} and `pitch_um`={self.pitch_um}."
            )
        return self.wavelength_nm / self.medium_index, self.pitch_um

    @property
    def max_phase_object_width_px(self) -> float:
        """The width of the widest object whose phase is fully measured.

        In-line, the phase contrast at the period p is sin(π λz / p²), which falls to 0.2 at p = 4 √(λz).
        """
        return 2 * abs(self.fresnel_number) ** 0.5 if self.kind == "in-line" else float("inf")

    def compute_pixel_size_um(self, shape: tuple[int, ...]) -> tuple[float, float] | None:
        """Return the (y, x) pixel size in the specimen plane for frames of ``shape``, or None if it is unknown."""
        if not self.pitch_um:
            return None
        if not self.is_single_transform:
            return self.pitch_um * self.pixel_aspect / self.magnification, self.pitch_um / self.magnification
        wavelength_nm = (self.wavelength_nm or 0) / self.medium_index
        width_um = wavelength_nm * abs(self.focal_mm or self.distance_mm) / self.pitch_um
        return (width_um / self.pixel_aspect / shape[-2], width_um / shape[-1]) if width_um else None


@dataclass(frozen=True)
class CustomOptics:
    """User-defined linear maps A of the target and B of the reference: matrices, or torch functions."""

    maps: tuple[Any, Any]
    kind: Literal["custom"] = "custom"


Optics = FarField | Hologram | CustomOptics
