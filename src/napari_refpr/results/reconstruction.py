"""The result of a reconstruction."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from math import inf
from typing import Any

import numpy as np

from ..metrics.dry_mass import measure_dry_mass, require_measurable_width
from ..numerics.phase_unwrapping import MAX_UNAMBIGUOUS_PHASE_RAD, compute_unwrapped_phase
from ..reporting.plots import Plot
from ..reporting.reconstruction import ConvergenceFindings, describe_convergence, describe_failures, make_residual_plot
from ..runtime.errors import InputError
from ..schema.convergence import ConvergenceStatus
from ..schema.images import Array, Grid, is_lazy
from ..schema.optics import Hologram
from ..schema.value_map import ValueMap


@dataclass(eq=False)
class Reconstruction:
    """The image that ``reconstruct`` recovered, with its convergence status. The arrays may be lazy.

    Parameters
    ----------
    image : array, shape (..., Y, X)
        In the target's units. For a hologram, the complex field relative to the background.
    residuals : array, shape (iterations + 1, ...)
        The norm of predicted minus measured amplitudes, relative to that of the measured ones. A plane that finished
        early repeats its last value.
    statuses : array, shape (...)
        The ``ConvergenceStatus`` of each plane.
    stack : array, shape (iterations + 1, ..., Y, X), optional
        With ``keep_layers``, the initial estimate and every iterate.
    value_map : ValueMap
        The mapping of image values to transmittance or phase.
    grid : Grid
        The axes and pixel size.
    provenance : dict
        The settings of the measurement and of the solver.
    uncertainty : array, shape (..., Y, X), optional
        With ``uncertainty=True``, the expected RMS error of each pixel, in the image's units.
    stages : tuple of (int, str)
        The first iteration and the name of each stage of the solver.
    hologram : Hologram, optional
        The recording geometry, if the measurement is a hologram.
    is_ideal : bool
        Whether the frames were simulated without system imperfections.

    Examples
    --------
    >>> result = reconstruct(simulate(np.eye(16), make_reference((16, 16))), layers=5)
    >>> result.image.shape, result.residuals.shape
    ((16, 16), (6,))
    """

    image: Array
    residuals: Array
    statuses: Array
    stack: Array | None = None
    value_map: ValueMap = field(default_factory=ValueMap)
    grid: Grid = field(default_factory=Grid)
    provenance: dict[str, Any] = field(default_factory=dict)
    uncertainty: Array | None = None
    stages: tuple[tuple[int, str], ...] = ()
    hologram: Hologram | None = None
    is_ideal: bool = False

    @property
    def converged(self) -> Array:
        """Whether each plane passed the goodness-of-fit test; shape (...)."""
        return self.statuses == ConvergenceStatus.CONVERGED

    @property
    def amplitude(self) -> Array:
        """The amplitude transmittance, which is 1 for a transparent pixel; shape (..., Y, X)."""
        return compute_amplitude(self.image, self.value_map)

    @property
    def has_smooth_phase(self) -> bool:
        return is_phase_smooth(self.value_map, self.hologram)

    @cached_property
    def phase(self) -> Array:
        """The phase in radians, unwrapped if it is smooth; shape (..., Y, X)."""
        return compute_phase(self.image, self.value_map, self.hologram, is_iterated=len(self.residuals) > 1)

    @property
    def optical_path_nm(self) -> Array:
        """The optical path difference; shape (..., Y, X). Raises InputError without a hologram's wavelength."""
        if not (self.hologram and self.hologram.wavelength_nm):
            raise InputError(
                "The optical path difference requires a hologram with a wavelength; got `wavelength_nm`=None."
            )
        return self.phase * np.float32(self.hologram.wavelength_nm / (2 * np.pi))

    def dry_mass_pg(self, labels: np.ndarray) -> dict[int, np.ndarray]:
        """Measure the dry mass of labelled objects in a hologram, with a refractive increment of 0.18 mL/g.

        Parameters
        ----------
        labels : array of int, shape (Y, X) or (..., Y, X)
            The objects, for all planes or for each plane. 0 is the background.

        Returns
        -------
        dict
            For each positive label, the mass in picograms in each plane, as an array of shape (...).

        Raises
        ------
        InputError
            If the wavelength or pixel size is unknown, or an object is too wide for an in-line hologram.

        Examples
        --------
        >>> hologram = from_hologram(sample("off-axis"), wavelength_nm=532, distance_mm=0)
        >>> result = reconstruct(hologram, layers=0)
        >>> list(result.dry_mass_pg((result.phase > 0.5).astype(int)))
        [1]
        """
        optical_path_um = np.asarray(self.optical_path_nm) / 1000
        labels = np.asarray(labels)
        if not self.grid.pixel_size_um:
            raise InputError("The dry mass requires the hologram's pixel size; got `pitch_um`=None.")
        if labels.shape not in (optical_path_um.shape, optical_path_um.shape[-2:]):
            raise InputError(
                f"`labels` must have the shape of the phase image, {optical_path_um.shape}; got {labels.shape}."
            )
        require_measurable_width(labels, self._max_phase_object_width_px)
        return measure_dry_mass(optical_path_um, labels, self.grid.pixel_size_um)

    def plot(self, plane: int = 0) -> Plot:
        """Plot the residual after each iteration.

        Parameters
        ----------
        plane : int
            The index of the plane in the flattened leading axes.

        Returns
        -------
        Plot
            The data to pass to ``save_plot``.

        Examples
        --------
        >>> result = reconstruct(simulate(np.eye(16), make_reference((16, 16))), layers=5)
        >>> save_plot(result.plot(), "residuals.csv")
        """
        residuals = np.asarray(self.residuals.reshape(len(self.residuals), -1)[:, plane])
        return make_residual_plot(residuals[: self._count_iterations(residuals) + 1], self.stages)

    def summary(self) -> str:
        """Describe whether the planes converged and, if not, the probable cause.

        Examples
        --------
        >>> reconstruct(simulate(np.eye(16), make_reference((16, 16))), layers=1).summary()
        'Not converged: iteration limit reached; run more iterations.'
        """
        statuses = np.ravel(np.asarray(self.statuses))
        if (statuses != ConvergenceStatus.CONVERGED).any():
            return describe_failures(statuses)
        max_width_px = self._max_phase_object_width_px
        findings = ConvergenceFindings(
            plane_count=len(statuses),
            iteration_count=self._count_iterations(np.asarray(self.residuals)),
            is_ideal=self.is_ideal,
            max_phase_object_width_px=max_width_px if max_width_px < min(self.image.shape[-2:]) else None,
            can_phase_wrap=self.value_map.specimen == "phase" and self.value_map.max_phase > MAX_UNAMBIGUOUS_PHASE_RAD,
        )
        return describe_convergence(findings)

    def _count_iterations(self, residuals: np.ndarray) -> int:
        """Return the last iteration that changed any plane of ``residuals`` (iterations + 1, ...)."""
        if self.hologram:  # it runs all its iterations, and its residual stays constant at the noise level
            return len(residuals) - 1
        has_changed = np.diff(residuals.reshape(len(residuals), -1), axis=0).any(1)
        return int(np.flatnonzero(has_changed).max(initial=-1)) + 1

    @property
    def _max_phase_object_width_px(self) -> float:
        return self.hologram.max_phase_object_width_px if self.hologram else inf


def compute_amplitude(image: Array, value_map: ValueMap) -> Array:
    """Return the amplitude transmittance of ``image`` (..., Y, X), which is in the target's units."""
    if value_map.specimen == "phase":
        return np.ones_like(image)
    if value_map.specimen == "complex":
        return abs(image) / value_map.span
    return (image - value_map.from_normalized(np.zeros((), np.float32))) / value_map.span


def is_phase_smooth(value_map: ValueMap, hologram: Hologram | None) -> bool:
    """Return whether the phase can be unwrapped, unlike a Fresnel hologram's speckle or a complex target's phase."""
    return value_map.specimen == "phase" or bool(hologram and not hologram.is_single_transform)


def compute_phase(image: Array, value_map: ValueMap, hologram: Hologram | None, is_iterated: bool) -> Array:
    """Return the phase of ``image`` (..., Y, X) in radians, unwrapped if it is smooth.

    ``is_iterated`` is False for the initial estimate. Only the iterations constrain an in-line phase to be positive.
    """
    if hologram and is_phase_smooth(value_map, hologram):
        unwrap_fields = partial(
            compute_unwrapped_phase,
            is_nonnegative=hologram.kind == "in-line" and is_iterated,
            bandwidth=hologram.pupil or 0.5,
            is_offset_known=hologram.background_fit is not None,
        )
        if is_lazy(image):
            whole_planes = image.rechunk({-2: -1, -1: -1})  # type: ignore[attr-defined]
            return whole_planes.map_blocks(unwrap_fields, meta=np.empty(0, np.float32))
        return unwrap_fields(image)
    if value_map.specimen == "phase":
        return value_map.to_radians(image)
    return np.angle(image) if value_map.specimen == "complex" else np.zeros_like(image)
