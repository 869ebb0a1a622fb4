"""The settings for constructing and for learning a reference."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ..runtime.errors import InputError
from .settings import Channel, Device, MaxPhase, Photons, Seed, Settings

ReferenceKind = Literal["default", "flat", "uniform", "binary", "none", "pinhole", "slit", "block"]
SEPARATED_KINDS = ("pinhole", "slit", "block")
"""The kinds that are an aperture at a distance from the target."""
PlacementName = Literal["overlapping", "adjacent"]
Placement = Annotated[
    PlacementName,
    Field(
        title="Placement",
        description="On the target, or to its right. Adjacent needs less dose and twice the camera pixels.",
    ),
]
Modulation = Annotated[
    Literal["amplitude", "phase"],
    Field(title="Modulation", description="Whether the reference modulates the amplitude, or the phase by up to π."),
]
FeatureSize = Annotated[
    int,
    Field(ge=1, le=64, title="Minimum feature (px)", description="The side of the squares that the mask consists of."),
]
MaskPixelSize = Annotated[
    float | None,
    Field(gt=0, title="Mask pixel (µm)", description="It is stored in exported masks. None: the images' pixel size."),
]
RelativePosition = Annotated[float, Field(ge=0, le=1)]


class ReferenceSettings(Settings):
    kind: ReferenceKind = Field(
        "default", title="Pattern", description="The default suits any image. The last three lie beside the target."
    )
    placement: Placement = "overlapping"
    seed: Seed = 0
    modulation: Modulation = "amplitude"
    width: int | None = Field(
        None,
        ge=1,
        title="Width (px)",
        description="The width of a pinhole, slit or block. None: 1 px, or for a block the target's width.",
    )
    gap: int | None = Field(
        None, ge=0, title="Gap (px)", description="From the target to a reference beside it. None: the target's width."
    )
    feature: FeatureSize = 1
    pixel_size_um: MaskPixelSize = None

    @model_validator(mode="after")
    def _validate_placement(self) -> Self:
        if self.placement == "adjacent" and self.kind in (*SEPARATED_KINDS, "none"):
            raise InputError(
                f"`placement` does not apply to kind={self.kind!r}; got {self.placement!r}. "
                "To move a pinhole, slit or block, set `gap`."
            )
        return self


class LearningSettings(Settings):
    recipe: Literal["default", "paper"] = Field(
        "default",
        title="Training method",
        description="The default also learns each iteration's parameters; paper is Algorithm 1 of Hyder et al.",
    )
    placement: Placement = "overlapping"
    layers: int | None = Field(
        None,
        ge=1,
        le=200,
        title="Iterations",
        description="The number of unrolled solver iterations. None: 10, or 50 for the method of Hyder et al.",
    )
    steps: int | None = Field(
        None, ge=1, le=10**6, title="Training steps", description="Optimizer steps. None: chosen by the image size."
    )
    crop: int | None = Field(
        None, ge=4, title="Crop (px)", description="Learn a reference of this size from crops. None: whole images."
    )
    channel: Channel = None
    units: Literal["auto", "transmittance", "arbitrary"] = Field(
        "auto",
        title="Input units",
        description="Transmittance is not rescaled, and arbitrary units are scaled to the range of each stack. "
        "Auto: transmittance for floats within 0 to 1, otherwise arbitrary.",
    )
    seed: Seed = 0
    photons: Photons = None
    specimen: Literal["amplitude", "phase"] = Field(
        "amplitude", title="Specimen", description="Whether the images represent transmittance or phase."
    )
    max_phase: MaxPhase = 1
    modulation: Modulation = "amplitude"
    value_range: tuple[float, float] = Field(
        (0, 1), title="Value range", description="The reference's minimum and maximum transmittance."
    )
    levels: int | None = Field(
        None, ge=2, le=65_536, title="Levels", description="The number of quantization levels; 2 is a binary mask."
    )
    sparsity: float | None = Field(
        None, gt=0, le=1, title="Maximum open fraction", description="The maximum fraction of transmitting pixels."
    )
    block: int | None = Field(
        None, ge=1, title="Block (px)", description="Restrict the reference to a square of this size."
    )
    block_position: tuple[RelativePosition, RelativePosition] = Field(
        (0, 0), title="Block position", description="Relative (y, x): 0, 0 is the top left; 0.5, 0.5 the centre."
    )
    feature: FeatureSize = 1
    pixel_size_um: MaskPixelSize = None
    device: Device = "auto"

    @model_validator(mode="after")
    def _validate_value_range(self) -> Self:
        if self.value_range[0] >= self.value_range[1]:
            raise InputError(f"`value_range` must be ordered from low to high; got {self.value_range}.")
        return self

    @property
    def depth(self) -> int:
        """The number of unrolled iterations."""
        return self.layers or (50 if self.recipe == "paper" else 10)
