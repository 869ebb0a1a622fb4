"""Detection of a hologram's geometry from its sidebands."""

from dataclasses import dataclass

from ..runtime.errors import InputError
from ..schema.hologram import HologramSettings
from ..schema.optics import HologramGeometry
from .frame_analysis import FrameAnalysis
from .spectrum import Sideband
from .wavefront import measure_coherent_fraction

MIN_PEAK_RATIO = 50
"""Straight edges and the illumination's stray fringes give narrow peaks of up to half this ratio."""
MIN_BROAD_AREA = 0.005
"""The unscattered wave of a telecentric microscope is narrower than this fraction of the spectrum."""
MIN_COHERENT_FRACTION = 0.3
"""A diffuse object has less of its sideband's power in one smooth wave."""
MIN_VISIBILITY = 0.15
MIN_WING_RATIO = 0.03
"""Fringes of visibility v on an in-line hologram copy its spectrum with a relative power of v² / 4. For v = 0.3 that
is still below this ratio, which is about 1/4 for two equal beams."""
MIN_DECISIVE_WING_RATIO = 2
"""Only a strong reference beam gives more detail around the carrier than around zero frequency."""
MIN_DOMINANT_PEAK_RATIO = 1000
"""Weak fringes are more probably a carrier than a periodic specimen if they are this regular."""
GEOMETRY_OF_SETTING: dict[str, HologramGeometry] = {
    "source_mm": "in-line",
    "carrier": "off-axis",
    "pupil": "off-axis",
    "numerical_aperture": "off-axis",
    "phase_sign": "off-axis",
    "background_fit": "off-axis",
    "background_mask": "off-axis",
}


@dataclass(frozen=True)
class Classification:
    kind: HologramGeometry
    """The autofocus may still find that a Fresnel hologram is a Fourier hologram."""
    sideband: Sideband | None
    alternative_kind: HologramGeometry | None = None


def classify_geometry(analysis: FrameAnalysis) -> Classification:
    """Explicit settings decide the geometry. Without them, the strongest sideband that is significant does."""
    kind = _get_explicit_kind(analysis.settings, analysis.background_mask is not None)
    if kind == "in-line":
        return Classification(kind, None)
    sidebands = analysis.spectrum.detect_sidebands()
    significant = [band for band in sidebands if band.peak_ratio > MIN_PEAK_RATIO or _is_broad(band, analysis)]
    if kind:
        return Classification(kind, next(iter(significant or sidebands), None))
    if not significant:
        return Classification("in-line", None)
    sideband = significant[0]
    if sideband.area > MIN_BROAD_AREA and measure_coherent_fraction(analysis.frame, sideband) < MIN_COHERENT_FRACTION:
        return Classification("fresnel", sideband)
    is_strong = sideband.visibility > MIN_VISIBILITY or sideband.wing_ratio > MIN_DECISIVE_WING_RATIO
    has_detail = sideband.wing_ratio > MIN_WING_RATIO
    if is_strong == has_detail or analysis.settings.distance_mm == 0:  # an in-line hologram is never in focus
        return Classification("off-axis" if is_strong or has_detail else "in-line", sideband)
    if has_detail and sideband.peak_ratio > MIN_DOMINANT_PEAK_RATIO:
        return Classification("off-axis", sideband, "in-line")
    return Classification("in-line", sideband, "off-axis")


def _is_broad(sideband: Sideband, analysis: FrameAnalysis) -> bool:
    """Return whether a sideband is significant by its extent: twice the area of a peak in this spectrum."""
    return sideband.area > 2 * max(MIN_BROAD_AREA, analysis.spectrum.peak_area)


def _get_explicit_kind(settings: HologramSettings, has_background_mask: bool) -> HologramGeometry | None:
    given = settings.get_non_default_values().keys() | ({"background_mask"} if has_background_mask else set())
    kinds = {name: kind for name, kind in GEOMETRY_OF_SETTING.items() if name in given}
    if settings.kind != "auto":
        return settings.kind
    if len(set(kinds.values())) > 1:
        first, second = list(kinds)[:2]
        raise InputError(f"`{first}` is for in-line holograms and `{second}` for off-axis ones; got both. Give `kind`.")
    return next(iter(kinds.values()), None)
