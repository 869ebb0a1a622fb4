"""The public interface of the solver."""

import warnings

from ..priors.denoiser import Denoiser
from ..results.reconstruction import Reconstruction
from ..runtime.errors import NotConvergedWarning, convert_memory_errors, require_type
from ..runtime.progress import ProgressCallback, ignore_progress
from ..schema.images import Images, is_lazy
from ..schema.measurement import Measurement
from ..schema.settings import DeviceName
from ..schema.solver import Method, SolverSettings
from .eager import EagerSolver
from .lazy import LazySolver
from .overrides import SolverOverrides


@convert_memory_errors()
def reconstruct(
    measurement: Measurement,
    *,
    layers: int | None = None,
    method: Method = "default",
    prior: bool = True,
    keep_layers: bool = False,
    uncertainty: bool = False,
    device: DeviceName = "auto",
    denoiser: Denoiser | None = None,
    initial_estimate: Images | None = None,
) -> Reconstruction:
    """Reconstruct the target of a measurement by unrolled phase retrieval.

    Parameters
    ----------
    measurement : Measurement
        Counts of shape (..., rows, columns) with their instrument. Dask counts give a lazy result.
    layers : int, optional
        The exact number of iterations. By default each plane runs until it passes a goodness-of-fit test.
    method : {"default", "direct", "paper", "squared", "hio", "amplitude-flow"}
        The default, or a baseline: gradient descent (Hyder et al.), Wirtinger flow, hybrid input-output, or amplitude
        flow from a random start. "direct" is the Fourier filter or back-propagation of a hologram, with no iteration.
    prior : bool
        Whether to apply the plug-and-play denoiser. It has no effect on noise-free frames.
    keep_layers : bool
        Whether to return the initial estimate and every iterate in ``stack``, of shape (iterations + 1, ..., Y, X).
    uncertainty : bool
        Whether to estimate each pixel's RMS error, in the image's units. This requires noisy frames.
    device : {"auto", "cpu", "cuda", "mps"}
        Where to compute.
    denoiser : callable, optional
        Replaces the built-in denoiser. ``denoiser(images, sigma)`` takes a real tensor of shape (planes, Y, X), in
        transmittance or radians, and returns one of the same shape. ``sigma`` is the standard deviation of the noise:
        a float, or a tensor of shape (planes, 1, 1).
    initial_estimate : array, shape (..., Y, X) or (Y, X), optional
        Iteration 0, in the units of the result's ``image``.

    Returns
    -------
    Reconstruction
        Its ``image`` has shape (..., Y, X) and the units of the target. For a hologram it is the complex field.

    Warns
    -----
    NotConvergedWarning
        If ``layers`` is None and a plane fails the test.

    Examples
    --------
    >>> target = np.random.default_rng(0).random((32, 32))
    >>> result = reconstruct(simulate(target, make_reference(target.shape), photons=1e4, seed=0))
    >>> result.image.shape, bool(result.converged)
    ((32, 32), True)
    """
    solver = make_solver(measurement, SolverSettings.from_keywords(locals()), denoiser, initial_estimate)
    solver.advance_to()
    result = solver.get_result()
    if layers is None and not is_lazy(result.statuses) and not result.converged.all():
        warnings.warn(result.summary(), NotConvergedWarning, stacklevel=3)  # one level is the decorator
    return result


@convert_memory_errors()
def run_reconstruction(
    measurement: Measurement, settings: SolverSettings, on_progress: ProgressCallback = ignore_progress
) -> Reconstruction:
    solver = make_solver(measurement, settings)
    solver.advance_to(on_progress=on_progress)
    return solver.get_result()


def make_solver(
    measurement: Measurement,
    settings: SolverSettings,
    denoiser: Denoiser | None = None,
    initial_estimate: Images | None = None,
) -> EagerSolver | LazySolver:
    require_type(
        measurement, Measurement, "a Measurement, from simulate, from_frames, from_hologram or load", name="measurement"
    )
    overrides = SolverOverrides.from_arguments(measurement, settings, denoiser, initial_estimate)
    return (LazySolver if is_lazy(measurement.counts) else EagerSolver)(measurement, settings, overrides=overrides)


class Solver:
    """A reconstruction that advances one iteration at a time, and can be extended.

    A call that raised ResourceError can be repeated. With dask counts, nothing is computed until the result is read,
    unless ``layers`` is None and the iteration count must be known, as for ``done``.

    Parameters
    ----------
    measurement : Measurement
        Counts of shape (..., rows, columns) with their instrument.
    layers, method, prior, keep_layers, uncertainty, device, denoiser, initial_estimate
        As for ``reconstruct``.

    Examples
    --------
    >>> target = np.random.default_rng(0).random((32, 32))
    >>> solver = Solver(simulate(target, make_reference(target.shape)), layers=3)
    >>> while not solver.done:
    ...     solver.step()
    >>> solver.result().residuals.shape
    (4,)
    """

    @convert_memory_errors()
    def __init__(
        self,
        measurement: Measurement,
        *,
        layers: int | None = None,
        method: Method = "default",
        prior: bool = True,
        keep_layers: bool = False,
        uncertainty: bool = False,
        device: DeviceName = "auto",
        denoiser: Denoiser | None = None,
        initial_estimate: Images | None = None,
    ) -> None:
        self._solver = make_solver(measurement, SolverSettings.from_keywords(locals()), denoiser, initial_estimate)

    @property
    def done(self) -> bool:
        """Whether no plane has an iteration left."""
        return self._solver.done

    def step(self) -> None:
        """Run one iteration on each plane that is not done."""
        self._solver.advance_to(max(self._solver.iteration_count, 0) + 1)

    @convert_memory_errors()
    def extend(self, layers: int) -> None:
        """Replace the remaining iterations of every plane.

        Parameters
        ----------
        layers : int
            The number of iterations that further calls to ``step`` run from the current images.
        """
        self._solver.extend_run(SolverSettings(layers=layers).layers or 0)

    @convert_memory_errors()
    def result(self) -> Reconstruction:
        """Return the reconstruction after the iterations so far."""
        return self._solver.get_result()
