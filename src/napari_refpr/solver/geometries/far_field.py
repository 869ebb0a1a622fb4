"""The far field of target plus reference, and its generalization to custom linear operators."""

from dataclasses import replace
from functools import partial
from math import prod

import numpy as np
from scipy import fft

from ...numerics.devices import choose_device, to_tensor
from ...operators.factory import build_operator
from ...operators.fourier import FourierOperator
from ...priors.constraints import BoxConstraint, Constraint, UnitModulusConstraint, build_constraint
from ...priors.denoiser import Denoiser, denoise
from ...priors.phase_drift import PhaseDriftConstraint, TargetPhaseDriftConstraint
from ...schema.instrument import Instrument
from ...schema.optics import FarField
from ...schema.reference import Reference
from ...schema.solver import SolverSettings
from ..coarse_search import CoarseSearch, get_level_shapes
from ..goodness_of_fit import FITTED_PIXELS_PER_UNKNOWN, FarFieldConvergenceTest, compute_allowances
from ..initialization import FarFieldInitializer
from ..likelihood import Likelihood
from ..missing_modes import MissingModeEstimator
from ..problem import InverseProblem
from ..reference_crosstalk import CrosstalkDetector
from ..restart_policy import FarFieldRestartPolicy

CROSSTALK_TOLERANCE_SIGMAS = 0.7
"""The accepted RMS of reference crosstalk, relative to the shot-noise limit."""
ILL_CONDITIONED_NOISE_FACTOR = 3
"""The image of an ill-conditioned problem has about this many times more noise."""
NO_PRIOR_CROSSTALK_FACTOR = 4
"""Without the denoiser, shot noise at a low dose itself causes up to this many times more crosstalk."""
SYMMETRY_TOLERANCE = 1e-3
"""In transmittance."""
MAX_APERTURE_POWER = 0.005
"""Of the median spectral power per target pixel: about 1 / pixels for an aperture, and 0.05 for a speckled pattern."""
WEAK_REFERENCE_INTENSITY = 0.1
"""A reference with a lower total intensity per target pixel may leave several solutions."""


def build_far_field_problem(
    instrument: Instrument,
    settings: SolverSettings,
    denoiser: Denoiser = denoise,
    *,
    bounds: BoxConstraint = BoxConstraint(),  # noqa: B008 (immutable)
    max_attempt_count: int | None = None,
) -> InverseProblem:
    """``bounds`` is the feasible range of an amplitude specimen."""
    device = choose_device(settings.device)
    operator = build_operator(instrument, device=device)
    reference = instrument.reference
    shape = instrument.target_shape
    specimen = instrument.value_map.specimen
    is_fourier = isinstance(instrument.optics, FarField)
    has_phase_drift = isinstance(instrument.optics, FarField) and instrument.optics.has_phase_drift
    overlapping_reference = to_tensor(reference.image[reference.target_slices], device)

    bounds = replace(bounds, denoiser=denoiser)
    has_default_prior = settings.prior and denoiser is denoise
    constraint: Constraint
    if specimen != "amplitude":
        constraint = build_constraint(instrument.value_map, has_phase_drift, denoiser)
    elif not has_phase_drift:
        constraint = bounds
    elif reference.image.shape == shape:
        constraint = PhaseDriftConstraint(overlapping_reference, bounds)
    else:
        constraint = TargetPhaseDriftConstraint(bounds)

    is_aperture = is_aperture_reference(reference)
    is_fourier_amplitude = specimen == "amplitude" and is_fourier
    reference_intensity = float(np.sum(abs(reference.image) ** 2))
    is_reference_weak = reference_intensity < WEAK_REFERENCE_INTENSITY * prod(shape)
    has_weak_reference = is_reference_weak and is_fourier and bool(instrument.photons)
    policy = FarFieldRestartPolicy(
        instrument,
        settings,
        supports_coarse_search=is_fourier_amplitude and not is_aperture and bool(get_level_shapes(shape)),
        has_unbounded_phase=isinstance(constraint, UnitModulusConstraint),
        always_restarts=has_weak_reference,
        max_attempt_count=max_attempt_count,
    )
    noise_sigma = policy.noise_sigma

    coarse_search = None
    if policy.uses_coarse_search(settings.layers):
        assert isinstance(operator, FourierOperator)
        coarse_search = CoarseSearch(operator, shape, bounds, has_phase_drift)
    initializer = FarFieldInitializer(
        instrument,
        operator,
        constraint,
        settings.method,
        coarse_search,
        is_aperture and is_fourier,
        has_weak_reference,
        device,
    )

    crosstalk_detector = None
    if is_fourier_amplitude and reference.image.shape == shape:
        tolerance = _compute_crosstalk_tolerance(policy, has_default_prior)
        crosstalk_detector = CrosstalkDetector(overlapping_reference, constraint, noise_sigma, tolerance)
    unknown_count = prod(shape) * (2 if specimen == "complex" else 1)
    convergence_test = FarFieldConvergenceTest(
        allowances=compute_allowances(unknown_count, instrument.electrons, has_default_prior, is_aperture),
        fitted_fraction=FITTED_PIXELS_PER_UNKNOWN * prod(shape) / prod(instrument.frame_shape),
        missing_mode_estimator=MissingModeEstimator(operator, shape, unknown_count),
        crosstalk_detector=crosstalk_detector,
        diagnoses_noise_free_fits=settings.layers is None,
        is_always_marginal=policy.has_low_total_dose,
        prior_noise_sigma=noise_sigma if settings.prior else 0,
        has_unique_solution=not _has_twin_ambiguity(instrument),
        weak_reference_electrons=reference_intensity * instrument.electrons if has_weak_reference else None,
    )
    make_likelihood = partial(
        Likelihood.from_frames,
        instrument,
        operator=operator,
        device=device,
        pool_amplitudes=settings.method != "default",
    )
    return InverseProblem(
        operator, make_likelihood, constraint, initializer, convergence_test, policy, device, noise_sigma
    )


def get_crosstalk_detector(problem: InverseProblem) -> CrosstalkDetector | None:
    """Return None unless the problem has an amplitude specimen under an overlapping reference."""
    test = problem.convergence_test
    return test.crosstalk_detector if isinstance(test, FarFieldConvergenceTest) else None


def _compute_crosstalk_tolerance(policy: FarFieldRestartPolicy, has_default_prior: bool) -> float:
    tolerance = CROSSTALK_TOLERANCE_SIGMAS * policy.noise_sigma
    if not has_default_prior:
        return NO_PRIOR_CROSSTALK_FACTOR * tolerance
    return ILL_CONDITIONED_NOISE_FACTOR * tolerance if policy.is_ill_conditioned else tolerance


def _has_twin_ambiguity(instrument: Instrument) -> bool:
    """If the reference equals its own twin, a target and its twin give the same pattern."""
    reference = instrument.reference
    if reference.window or not isinstance(instrument.optics, FarField):
        return False
    return np.allclose(reference.image, np.conj(reference.image[::-1, ::-1]), atol=SYMMETRY_TOLERANCE)


def is_aperture_reference(reference: Reference) -> bool:
    """Return whether the reference lies beside the target and is dark at most frequencies, as a pinhole or slit is."""
    if not reference.is_beside:
        return False
    return np.median(abs(fft.fft2(reference.image))) ** 2 < MAX_APERTURE_POWER * prod(reference.target_shape)
