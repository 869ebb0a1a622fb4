"""Template matching of the reference's speckle, which gives the camera's orientation, centre and sampling."""

from dataclasses import dataclass
from typing import get_args

import numpy as np
from scipy import fft

from ..numerics.devices import to_tensor
from ..numerics.local_means import compute_masked_local_mean
from ..numerics.statistics import estimate_mad_sigma
from ..operators.fourier import GeneralFourierOperator
from ..runtime.errors import InputError
from ..runtime.messages import format_shape
from ..schema.calibration import CalibrationSettings, Orientation
from ..schema.optics import Alignment
from ..schema.reference import Reference
from .pixels import orient_upright

MIN_MATCH_SCORE = 12
"""In standard deviations of the correlation. A frame without the pattern reaches about 6."""
MIN_MATCH_SCORE_AT_KNOWN_CENTER = 6
"""Without a search over all positions, it stays below about 3. A reference of 16 px cannot score much above 12."""
TEMPLATE_RADIUS_SPECKLES = 32
TIE_TOLERANCE = 0.03
"""Scores within this relative difference are equal, and the first such orientation is selected."""
DEFOCUS_CANDIDATES = np.arange(-24, 25, 1.5)
OVERSAMPLING_CANDIDATES = np.geomspace(1.5, 8, 110)
CONTRAST_RANGE = -1, 1.5
OFFSET_QUANTILE = 0.01
ENVELOPE_SIGMA_PX = 4
"""Speckle averages out over this scale."""


@dataclass(frozen=True)
class PatternMatch:
    orientation: Orientation
    alignment: Alignment
    score: float
    is_significant: bool


def locate_pattern(
    frame: np.ndarray, reference: Reference, target: np.ndarray, settings: CalibrationSettings
) -> PatternMatch:
    """Return the best match, to the nearest pixel. ``target`` is zero for a blank, and otherwise a uniform image."""
    orientations = _select_orientations(frame, settings)
    contrast = _compute_speckle_contrast(np.sqrt((frame - np.nanquantile(frame, OFFSET_QUANTILE)).clip(0)))
    fft_size = fft.next_fast_len(max(frame.shape), real=True)
    fft_shape = fft_size, fft_size
    spectra = {orientation: fft.rfft2(orient_upright(contrast, orientation), fft_shape) for orientation in orientations}
    reference_shape = np.array(reference.image.shape)
    min_score = MIN_MATCH_SCORE_AT_KNOWN_CENTER if settings.centre else MIN_MATCH_SCORE

    def match_template(period: np.ndarray, defocus: float) -> PatternMatch:
        radius = np.minimum(period * TEMPLATE_RADIUS_SPECKLES / reference_shape, period / 2)
        radius = np.minimum(radius, fft_size / 2 - 1).astype(int)
        alignment = Alignment(centre=tuple(radius), period=tuple(period), defocus=defocus)
        template = _compute_speckle_contrast(_predict_amplitude(reference, target, alignment, tuple(2 * radius + 1)))
        matched_filter = fft.rfft2(template, fft_shape).conj()
        matches = []
        for orientation, spectrum in spectra.items():
            correlation = np.roll(fft.irfft2(spectrum * matched_filter, fft_shape), radius, (0, 1))
            row_count, column_count = orient_upright(frame, orientation).shape
            scores = correlation[:row_count, :column_count] / (estimate_mad_sigma(correlation) + 1e-12)
            center = settings.centre or np.unravel_index(scores.argmax(), scores.shape)
            score = scores[round(center[0]), round(center[1])]
            matches.append(PatternMatch(orientation, alignment.replace(centre=center), score, score >= min_score))
        return _select_best_match(matches)

    nominal_period = reference_shape * (settings.oversampling or 2)
    nominal_defocus = settings.defocus or 0
    nominal_match = match_template(nominal_period, nominal_defocus)
    candidates = []
    if settings.defocus is None:
        candidates += [(nominal_period, float(defocus)) for defocus in DEFOCUS_CANDIDATES]
    if not settings.oversampling:
        # With square camera pixels, a physical bench has the same period along both axes.
        shapes = {tuple(reference_shape), (reference_shape.max(), reference_shape.max())}
        candidates += [
            (oversampling * np.array(shape), nominal_defocus)
            for shape in shapes
            for oversampling in OVERSAMPLING_CANDIDATES
        ]
    if nominal_match.score < 2 * MIN_MATCH_SCORE:
        return _select_best_match([nominal_match, *(match_template(*candidate) for candidate in candidates)])
    return nominal_match


def _select_orientations(frame: np.ndarray, settings: CalibrationSettings) -> list[Orientation]:
    """Return the candidate orientations in which the upright frame contains ``settings.centre``."""
    center = np.round(settings.centre or (0, 0))
    orientations = [
        orientation
        for orientation in ([settings.orientation] if settings.orientation else get_args(Orientation))
        if np.all((center >= 0) & (center < orient_upright(frame, orientation).shape))
    ]
    if not orientations:
        upright_shape = orient_upright(frame, settings.orientation or "upright").shape
        raise InputError(f"`centre` must lie within the {format_shape(upright_shape)} px frame; got {settings.centre}.")
    return orientations


def _predict_amplitude(
    reference: Reference, target: np.ndarray, alignment: Alignment, frame_shape: tuple[int, int]
) -> np.ndarray:
    operator = GeneralFourierOperator(
        to_tensor(reference.image), reference.target_slices, frame_shape, alignment, real_target=False
    )
    return operator.forward(to_tensor(target[None]))[0].abs().numpy()


def _select_best_match(matches: list[PatternMatch]) -> PatternMatch:
    """Break ties by orientation: a rotation by 180° with the opposite defocus gives the same pattern."""
    max_score = max(match.score for match in matches)
    tied = [match for match in matches if match.score >= max_score - TIE_TOLERANCE * abs(max_score)]
    return min(tied, key=lambda match: (get_args(Orientation).index(match.orientation), -match.score))


def _compute_speckle_contrast(amplitude: np.ndarray) -> np.ndarray:
    """Divide out the envelope, so that all frequencies have equal weight in the correlation."""
    envelope = compute_masked_local_mean(amplitude, ENVELOPE_SIGMA_PX)
    return np.nan_to_num(amplitude / envelope - 1).clip(*CONTRAST_RANGE)
