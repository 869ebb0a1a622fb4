"""The settings of a simulated measurement and of a dose sweep."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ..runtime.errors import InputError
from .bench import Bench
from .detector import Detector
from .geometry import MIN_OVERSAMPLING, Geometry
from .hologram import HolographicMicroscope
from .settings import Device, MaxPhase, Photons, Seed, Settings, Specimen
from .value_map import InputUnits


class SimulationSettings(Settings):
    photons: Photons = None
    seed: Seed | None = Field(None, title="Seed", description="The seed of the noise. None: random, and recorded.")
    oversampling: float = Field(
        2, ge=MIN_OVERSAMPLING, le=16, title="Oversampling", description="Camera pixels per target pixel, per axis."
    )
    units: InputUnits = Field(
        "auto",
        title="Input units",
        description="Transmittance is not rescaled, arbitrary units are scaled to each channel's range, and radians "
        "are a phase specimen. Auto: transmittance for floats within 0 to 1, otherwise arbitrary.",
    )
    value_range: tuple[float, float] | None = Field(
        None, title="Value range", description="The values that map to transmittance 0 and 1. None: by the input units."
    )
    specimen: Specimen = "amplitude"
    max_phase: MaxPhase = 1
    copies: int | None = Field(
        None, ge=1, le=100_000, title="Randomly rotated copies", description="The number of copies to expose."
    )
    amplitude_noise: Literal["none", "gaussian", "signal-dependent"] = Field(
        "none", title="Noise model", description="Noise on the amplitudes (Hyder et al.), instead of shot noise."
    )
    noise_level: float = Field(
        0.01, gt=0, le=10, title="Noise level", description="σ of the Gaussian model, or λ of the signal-dependent one."
    )
    pixel_size_um: float | None = Field(
        None, gt=0, title="Target pixel (µm)", description="The target's pixel size. None: from the image."
    )
    detector: Detector = Field(default_factory=Detector)
    bench: Bench = Field(default_factory=Bench)
    geometry: Geometry | None = None
    hologram: HolographicMicroscope | None = None
    device: Device = "auto"

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.value_range and self.value_range[0] >= self.value_range[1]:
            raise InputError(f"`value_range` must be ordered from low to high; got {self.value_range}.")
        if self.units == "transmittance" and self.value_range:
            raise InputError(f"`value_range` does not apply to units='transmittance'; got {self.value_range}.")
        if (self.units, self.specimen) in (("transmittance", "phase"), ("radians", "complex")):
            raise InputError(f"`units` must suit specimen={self.specimen!r}; got {self.units!r}.")
        if self.photons and self.amplitude_noise != "none":
            raise InputError(
                "`photons` and `amplitude_noise` are mutually exclusive; "
                f"got {self.photons:g} and {self.amplitude_noise!r}."
            )
        if not self.photons:
            self._require_noise_free_instrument()
        if self.hologram and self.geometry:
            raise InputError(f"`geometry` applies only to the far field; got `hologram`={self.hologram.kind!r}.")
        if self.hologram and len(self.detector.exposures) > 1:
            raise InputError(f"`hologram` requires a single exposure; got `exposures`={self.detector.exposures}.")
        return self

    def _require_noise_free_instrument(self) -> None:
        readout = self.detector.replace(
            beam_stop_radius=0, dead_fraction=0, hot_fraction=0, defect_seed=0, fill_factor=0, binning=1
        )
        if readout != Detector():
            names = ", ".join(readout.get_non_default_values())
            raise InputError(f"`detector` ({names}) requires `photons`; got None: set the photons per pixel.")
        if not self.bench.is_ideal:
            raise InputError(
                "A `bench` with imperfections is calibrated from noisy frames and requires `photons`; got None: "
                "set the photons per pixel."
            )


class DoseSettings(Settings):
    doses: tuple[Annotated[float, Field(ge=1e-3, le=1e12)], ...] = Field(
        (10, 100, 1e3, 1e4, 1e5), min_length=1, title="Doses", description="The photons per pixel to simulate."
    )
    wanted_db: float = Field(
        35, gt=0, title="Target PSNR (dB)", description="The PSNR for which the required dose is estimated."
    )
    draws: int = Field(3, ge=1, le=100, title="Noise realizations", description="The number of simulations per dose.")
    adjacent: bool = Field(
        False,
        title="Include adjacent",
        description="Also simulate the default pattern adjacent to the target, which trades camera pixels for dose.",
    )
    holograms: bool = Field(
        False, title="Include holograms", description="Also simulate off-axis and in-line holography."
    )
