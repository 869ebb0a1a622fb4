"""One module for each optical geometry, which builds its inverse problem."""

from collections.abc import Callable
from dataclasses import replace

from ...priors.denoiser import Denoiser, denoise
from ...runtime.errors import InputError
from ...schema.instrument import Instrument
from ...schema.optics import Hologram
from ...schema.solver import SolverSettings
from ..problem import InverseProblem
from .far_field import build_far_field_problem, is_aperture_reference
from .fresnel import build_fresnel_problem
from .hologram_components import SidebandPolicy
from .in_line import build_in_line_problem
from .off_axis import build_off_axis_problem

PROBLEM_BUILDERS: dict[str, Callable[[Instrument, SolverSettings, Denoiser], InverseProblem]] = {
    "far field": build_far_field_problem,
    "custom": build_far_field_problem,
    "off-axis": build_off_axis_problem,
    "in-line": build_in_line_problem,
    "fresnel": build_fresnel_problem,
    "fourier": build_fresnel_problem,
}
"""By the ``kind`` of the instrument's optics. Register a new geometry here."""


def build_problem(instrument: Instrument, settings: SolverSettings, denoiser: Denoiser = denoise) -> InverseProblem:
    build_geometry_problem = PROBLEM_BUILDERS[instrument.optics.kind]
    if settings.method == "direct" and settings.layers:
        raise InputError(f'method="direct" runs no iterations, so `layers` must be None or 0; got {settings.layers}.')
    if settings.method != "direct" or isinstance(instrument.optics, Hologram):
        return build_geometry_problem(instrument, settings, denoiser)
    reference = instrument.reference
    if instrument.optics.kind != "far field" or not is_aperture_reference(reference):
        raise InputError(
            'method="direct" requires a hologram, or a far field whose reference is a pinhole, slit or block beside '
            'the target; use method="default".'
        )
    problem = build_geometry_problem(instrument, settings.replace(method="default"), denoiser)
    return replace(problem, restart_policy=SidebandPolicy(0, problem.noise_sigma, has_prior=False))
