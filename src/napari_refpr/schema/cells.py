"""The settings for segmenting and measuring cells."""

from pydantic import Field

from .settings import Settings

REFRACTIVE_INCREMENT_ML_PER_G = 0.18
"""dn/dc of protein solutions; 1 mL/g is 1 µm³/pg. The value for most cells is within 5 % of it."""


class SegmentationSettings(Settings):
    """Which peaks of a phase image are cells."""

    min_peak_rad: float | None = Field(
        None,
        gt=0,
        title="Minimum peak (rad)",
        description="The phase that a cell must exceed. None: above the background's noise, and at least 0.18.",
    )
    min_diameter_px: float | None = Field(
        None,
        ge=0,
        title="Minimum diameter (px)",
        description="Smaller objects are debris. None: a tenth of the typical cell's diameter.",
    )
    split_ratio: float = Field(
        0.7,
        ge=0,
        lt=1,
        title="Split ratio",
        description="Two peaks are two cells if the saddle is below this fraction of the lower one. 0 never splits.",
    )


class DryMassSettings(Settings):
    """The conversion of phase to dry mass, and of frames to time."""

    refractive_increment_ml_per_g: float = Field(
        REFRACTIVE_INCREMENT_ML_PER_G,
        gt=0,
        title="Refractive increment (mL/g)",
        description="dn/dc of the cells' dry matter.",
    )
    time_step_s: float | None = Field(
        None, gt=0, title="Frame interval (s)", description="The time between frames. None: from the file."
    )
