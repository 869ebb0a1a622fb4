"""Conversion of the solver's arrays to a Reconstruction."""

from dataclasses import dataclass

from ..results.reconstruction import Reconstruction
from ..schema.images import Array
from ..schema.measurement import Measurement
from ..schema.optics import Hologram
from ..schema.solver import SolverSettings
from .overrides import SolverOverrides


@dataclass(frozen=True)
class SolverOutputs:
    """Normalized NumPy or dask arrays, in which the planes lie along one axis."""

    images: Array
    statuses: Array
    iteration_counts: Array
    residuals: Array
    """(iterations + 1, planes)."""
    iterates: Array | None = None
    """(iterations + 1, planes, Y, X)."""
    uncertainty: Array | None = None


def build_reconstruction(
    measurement: Measurement,
    settings: SolverSettings,
    overrides: SolverOverrides,
    outputs: SolverOutputs,
    stages: tuple[tuple[int, str], ...] = (),
) -> Reconstruction:
    value_map = measurement.instrument.value_map
    shape = measurement.image_shape
    uncertainty = outputs.uncertainty
    if uncertainty is not None:
        normalization = value_map.max_phase if value_map.specimen == "phase" else 1
        uncertainty = uncertainty.reshape(shape) * value_map.span / normalization
    return Reconstruction(
        image=value_map.from_normalized(outputs.images.reshape(shape)),
        residuals=outputs.residuals.reshape(-1, *measurement.stack_shape),
        statuses=outputs.statuses.reshape(measurement.stack_shape),
        stack=None if outputs.iterates is None else value_map.from_normalized(outputs.iterates.reshape(-1, *shape)),
        value_map=value_map,
        grid=measurement.grid,
        provenance=measurement.provenance | {"solver": settings.model_dump(mode="json")} | overrides.get_provenance(),
        uncertainty=uncertainty,
        stages=stages,
        hologram=measurement.optics if isinstance(measurement.optics, Hologram) else None,
        is_ideal=measurement.is_ideal,
    )
