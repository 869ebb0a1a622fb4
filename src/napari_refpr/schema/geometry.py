"""The dimensions of a far-field bench, and the sampling that they determine."""

from math import pi

from pydantic import Field

from ..runtime.errors import InputError
from .settings import Settings

MIN_OVERSAMPLING = 1.5
"""Below √2, a frame has fewer independent values than a real target has pixels."""
NYQUIST_OVERSAMPLING = 2
MAX_PARAXIAL_APERTURE = 0.3
"""Up to this numerical aperture, a planar sensor samples the pattern uniformly to within 5 %, as the model assumes."""
MAX_OBJECTIVE_APERTURE = 1.4
"""With coherent illumination, an objective transmits no period below the wavelength over its numerical aperture."""
PLANCK_TIMES_LIGHT_SPEED_J_M = 1.98645e-25

type PixelSize = tuple[float, float]


class Geometry(Settings):
    """The dimensions of a far-field bench, which determine the sampling of the diffraction pattern.

    Parameters
    ----------
    wavelength_nm : float
        The wavelength of the illumination.
    pitch_um : float
        The pixel pitch of the camera.
    sensor_px : int
        The number of pixels along the sensor's side.
    distance_mm : float, optional
        The focal length of the lens or, without a lens, the distance from target to sensor. By default, the distance
        at which the oversampling is 2.
    lens : bool
        Whether the sensor is in the focal plane of a lens.
    magnification : float
        The magnification of a microscope that images the specimen onto the field stop.

    Examples
    --------
    >>> geometry = Geometry(wavelength_nm=500, pitch_um=5)
    >>> geometry.get_distance_mm((200, 200), pixel_size_um=(10, 10))
    40.0
    """

    wavelength_nm: float = Field(532, gt=0, title="Wavelength (nm)", description="The illumination's wavelength.")
    pitch_um: float = Field(6.5, gt=0, title="Camera pitch (µm)", description="The distance between pixel centres.")
    sensor_px: int = Field(2048, ge=8, title="Sensor (px)", description="Camera pixels along the sensor's side.")
    distance_mm: float | None = Field(
        None,
        gt=0,
        title="Propagation distance (mm)",
        description="The focal length or, without a lens, from target to sensor. None: for an oversampling of 2.",
    )
    lens: bool = Field(True, title="Lens", description="The sensor is in the focal plane of a lens.")
    magnification: float = Field(
        1, gt=0, title="Magnification", description="Of a microscope that images the specimen onto the field stop."
    )

    def get_distance_mm(self, shape: tuple[int, ...], pixel_size_um: PixelSize) -> float:
        """Return ``distance_mm`` or, if it is None, the distance for Nyquist sampling of a target of ``shape``."""
        return self.distance_mm or self._compute_nyquist_distance_mm(shape, pixel_size_um)

    def compute_frame_shape(self, shape: tuple[int, ...], pixel_size_um: PixelSize) -> tuple[int, int]:
        """Return the camera rows and columns that are needed to resolve the target's pixels."""
        field_of_view_um = self.wavelength_nm * self.get_distance_mm(shape, pixel_size_um) / self.pitch_um
        rows, columns = (round(field_of_view_um / (size * self.magnification)) for size in pixel_size_um)
        return rows, columns

    def compute_numerical_aperture(self, pixel_size_um: PixelSize) -> float:
        """Return the numerical aperture at the field stop that resolves the target's pixels."""
        return self.wavelength_nm / 1000 / (2 * min(pixel_size_um) * self.magnification)

    def compute_fresnel_phase(self, shape: tuple[int, ...], pixel_size_um: PixelSize) -> float:
        """Return the quadratic phase at the target's edge in radians, which is 0 with a lens."""
        if self.lens:
            return 0
        half_width_um = self._compute_width_um(shape, pixel_size_um) / 2
        return pi * half_width_um**2 / (self.wavelength_nm * self.get_distance_mm(shape, pixel_size_um))

    def compute_oversampling(self, shape: tuple[int, ...], pixel_size_um: PixelSize) -> float:
        """Return the number of camera pixels per target pixel along the target's longer side."""
        distance_mm = self.get_distance_mm(shape, pixel_size_um)
        return NYQUIST_OVERSAMPLING * distance_mm / self._compute_nyquist_distance_mm(shape, pixel_size_um)

    def require_feasible(self, shape: tuple[int, ...], pixel_size_um: PixelSize) -> None:
        """Raise InputError if the aperture is too large, or the pattern is undersampled or exceeds the sensor."""
        aperture = self.compute_numerical_aperture(pixel_size_um)
        if aperture > MAX_PARAXIAL_APERTURE:
            min_magnification = self.magnification * aperture / MAX_PARAXIAL_APERTURE
            raise InputError(
                f"Pixels of {min(pixel_size_um):.3g} µm require a numerical aperture of {aperture:.2g}, but the "
                f"maximum is {MAX_PARAXIAL_APERTURE}: set a magnification of at least {min_magnification + 0.05:.1f}, "
                "or use larger pixels."
            )
        nyquist_distance_mm = self._compute_nyquist_distance_mm(shape, pixel_size_um)
        oversampling = self.compute_oversampling(shape, pixel_size_um)
        if round(oversampling, 2) < NYQUIST_OVERSAMPLING:
            raise InputError(
                f"The pattern is undersampled ({oversampling:.2f}× instead of 2×) with `distance_mm`="
                f"{self.distance_mm:g}: use a distance of at least {nyquist_distance_mm:.3g} mm, or a smaller target."
            )
        frame_side_px = max(self.compute_frame_shape(shape, pixel_size_um))
        if frame_side_px > self.sensor_px:
            fits_at_nyquist = frame_side_px * NYQUIST_OVERSAMPLING / oversampling <= self.sensor_px
            remedy = f"use a distance of {nyquist_distance_mm:.3g} mm" if fits_at_nyquist else "use a smaller region"
            raise InputError(
                f"The pattern covers {frame_side_px:,} px, but `sensor_px` is {self.sensor_px:,}: {remedy}."
            )

    def _compute_width_um(self, shape: tuple[int, ...], pixel_size_um: PixelSize) -> float:
        """Return the longer side of the target's image at the field stop."""
        return self.magnification * max(shape[-2] * pixel_size_um[0], shape[-1] * pixel_size_um[1])

    def _compute_nyquist_distance_mm(self, shape: tuple[int, ...], pixel_size_um: PixelSize) -> float:
        return NYQUIST_OVERSAMPLING * self._compute_width_um(shape, pixel_size_um) * self.pitch_um / self.wavelength_nm


def compute_dose_j_per_cm2(photons: float, wavelength_nm: float, pixel_size_um: PixelSize) -> float:
    """Convert photons per pixel to a radiant exposure."""
    area_cm2 = pixel_size_um[0] * pixel_size_um[1] * 1e-8
    return photons * PLANCK_TIMES_LIGHT_SPEED_J_M / (wavelength_nm * 1e-9) / area_cm2
