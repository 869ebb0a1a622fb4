"""Settings for picking, synchronization and averaging."""

from typing import Literal

from pydantic import Field

from .settings import Channel, Device, Settings

DEFAULT_FREQUENCY_COUNT = 32
MAX_TILE_FREQUENCY_COUNT = 256
MAX_CLASS_COUNT = 16
MAX_SYMMETRY_ORDER = 32
TILE_TO_DIAMETER_RATIO = 1.5
DEFAULT_TILE_SIZE_PX = 64
MIN_TILE_SIZE_PX = 8

AlignmentMode = Literal["detail", "centre", "nothing", "given poses"]
"""Rotation and translation; translation only, as for a circularly symmetric particle; none; or the caller's poses."""


class SynchronizationSettings(Settings):
    k_max: int = Field(
        DEFAULT_FREQUENCY_COUNT,
        ge=1,
        le=8192,
        title="Frequencies",
        description="1 is the classical eigenvector method.",
    )
    refine: bool = Field(True, title="Refine", description="Off: only the published initialization.")


class AverageSettings(Settings):
    classes: int | None = Field(
        None,
        ge=1,
        le=MAX_CLASS_COUNT,
        title="Classes",
        description="The number of particle classes. None: estimated from the tiles.",
    )
    symmetry: int = Field(
        1,
        ge=1,
        le=MAX_SYMMETRY_ORDER,
        title="Symmetry",
        description="The particle's known rotational order; 1 assumes none.",
    )
    max_shift: float | None = Field(
        None,
        ge=0,
        title="Maximum shift (px)",
        description="Along each axis. None: a twelfth of the tile, or twice that if needed.",
    )
    mirror: bool | None = Field(
        None, title="Mirror images", description="Whether particles may be mirrored. None: detected from the tiles."
    )
    k_max: int | None = Field(
        None,
        ge=1,
        le=MAX_TILE_FREQUENCY_COUNT,
        title="Frequencies",
        description="Of the synchronization that initializes the angles; 1 is the classical eigenvector method. "
        "None: all that the tiles contain.",
    )
    channel: Channel = Field(None, description="The channel to align on, from 0. All channels are averaged.")
    force: bool = Field(
        False, title="Align even if not significant", description="The result is then marked as not validated."
    )
    keep_iterations: bool = Field(False, title="Keep iterations", description="Keep the average of each iteration.")
    device: Device = "auto"


class PickingSettings(Settings):
    diameter: float | None = Field(None, ge=3, title="Diameter (px)", description="The particles' outer diameter.")
    threshold: float | None = Field(
        None,
        gt=0,
        title="Threshold (σ)",
        description="The minimum score of a pick, relative to the noise. None: a false discovery rate of 1 %.",
    )
    dark: bool | None = Field(
        None,
        title="Dark particles",
        description="Whether the particles are darker than the background. None: detected from the image.",
    )
    tile_size: int | None = Field(
        None, ge=MIN_TILE_SIZE_PX, title="Box size (px)", description="None: 1.5 diameters or, without a diameter, 64."
    )
    pixel_size_nm: float | None = Field(
        None, gt=0, title="Pixel size (nm)", description="For uncalibrated images, and for rendering localizations."
    )
    camera_pixel_nm: float | None = Field(
        None,
        gt=0,
        title="Camera pixel (nm)",
        description="For localizations in camera pixels. None: from Picasso's metadata.",
    )

    @property
    def effective_tile_size(self) -> int:
        """``tile_size``, or its default for this ``diameter``."""
        if self.tile_size:
            return self.tile_size
        if not self.diameter:
            return DEFAULT_TILE_SIZE_PX
        return max(2 * round(TILE_TO_DIAMETER_RATIO * self.diameter / 2), MIN_TILE_SIZE_PX)

    @property
    def pixel_size_um(self) -> float | None:
        return self.pixel_size_nm and self.pixel_size_nm / 1000
