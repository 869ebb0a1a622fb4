"""Camera frames together with the instrument that recorded them."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any, Self

import numpy as np

from ..runtime.errors import InputError
from ..runtime.messages import format_shape
from .calibration import Calibration
from .images import Array, Grid, as_numeric_array
from .instrument import Instrument
from .limits import require_image_shape
from .optics import CustomOptics, Hologram, Optics
from .reference import Reference


class InstrumentField[T]:
    """A descriptor that exposes the field of the same name of ``Measurement.instrument``."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, measurement: Measurement | None, owner: type) -> T:
        return self if measurement is None else getattr(measurement.instrument, self.name)  # type: ignore[return-value]

    def __set__(self, measurement: Measurement, value: T) -> None:
        changes: dict[str, Any] = {self.name: value}
        measurement.instrument = replace(measurement.instrument, **changes)


@dataclass(eq=False, init=False)
class Measurement:
    """Camera frames, with everything that is needed to reconstruct them.

    Parameters
    ----------
    counts : array, shape (..., rows, columns)
        The frames, with zero frequency at ``shape // 2``. NaN marks a pixel to ignore. A detector with several
        exposures adds an axis before the last two.
    reference : Reference or array, shape (Y, X)
        The reference pattern. The frames are normally (2Y, 2X).
    photons : float, optional
        Incident photons per target pixel. By default the counts are noise-free intensities.
    instrument : Instrument, optional
        Replaces ``reference``, ``photons`` and ``instrument_fields``.
    grid : Grid, optional
        The axes and pixel size of the target.
    is_ideal : bool
        Whether the frames were simulated without system imperfections.
    calibration : Calibration, optional
        The instrument parameters that were estimated from raw frames.
    blank, flat : array, optional
        The calibration frames of a simulated bench.
    provenance : dict, optional
        The settings that produced the measurement. No computation reads them.
    **instrument_fields
        Other fields of ``Instrument``, such as ``mask`` (rows, columns), which is True at pixels to ignore.

    Examples
    --------
    >>> measurement = Measurement(np.ones((64, 64)), make_reference((32, 32)), photons=100)
    >>> measurement.image_shape
    (32, 32)
    """

    counts: Array
    instrument: Instrument
    grid: Grid
    is_ideal: bool
    calibration: Calibration | None
    blank: np.ndarray | None
    flat: np.ndarray | None
    provenance: dict[str, Any]

    reference = InstrumentField[Reference]()
    photons = InstrumentField[float | None]()
    mask = InstrumentField[np.ndarray | None]()
    optics = InstrumentField[Optics]()

    def __init__(
        self,
        counts: Array,
        reference: Reference | None = None,
        photons: float | None = None,
        *,
        instrument: Instrument | None = None,
        grid: Grid | None = None,
        is_ideal: bool = False,
        calibration: Calibration | None = None,
        blank: np.ndarray | None = None,
        flat: np.ndarray | None = None,
        provenance: dict[str, Any] | None = None,
        **instrument_fields: Any,
    ) -> None:
        self.counts = as_numeric_array(counts, "`counts`")
        require_image_shape(self.counts.shape, "`counts`", min_side=1)
        if self.counts.dtype.kind == "c":
            raise InputError(f"`counts` must be real intensities; got dtype {self.counts.dtype}.")
        if instrument is None:
            if reference is None:
                raise InputError("`reference` must be a Reference or an array; got None.")
            instrument = Instrument(reference, self.frame_shape, photons, **instrument_fields)
        elif reference is not None or photons is not None or instrument_fields:
            raise TypeError("`instrument` cannot be combined with its fields; use `replace_instrument`.")
        if self.frame_shape != instrument.frame_shape:
            raise InputError(
                f"`counts` must be {format_shape(instrument.frame_shape)} px; got {format_shape(self.frame_shape)}."
            )
        if instrument.exposure_count > 1 and self.counts.shape[-3:-2] != (instrument.exposure_count,):
            raise InputError(
                f"{instrument.exposure_count} exposures require an axis of that length before the last two; "
                f"got frames of shape {self.counts.shape}."
            )
        self.instrument = instrument
        self.grid = (grid or Grid()).with_rank(len(self.image_shape))
        self.is_ideal = is_ideal
        self.calibration = calibration
        self.blank = blank
        self.flat = flat
        self.provenance = {} if provenance is None else provenance

    @property
    def frame_shape(self) -> tuple[int, int]:
        return self.counts.shape[-2], self.counts.shape[-1]

    @property
    def stack_shape(self) -> tuple[int, ...]:
        """The leading axes, which index the target's planes."""
        return tuple(self.counts.shape[: -3 if self.instrument.exposure_count > 1 else -2])

    @property
    def image_shape(self) -> tuple[int, ...]:
        return (*self.stack_shape, *self.instrument.target_shape)

    @property
    def plane_count(self) -> int:
        return prod(self.stack_shape)

    @property
    def frames(self) -> Array:
        """The counts with shape (planes, exposures, rows, columns)."""
        return self.counts.reshape(self.plane_count, self.instrument.exposure_count, *self.frame_shape)

    @property
    def frame_grid(self) -> Grid:
        """The grid of the camera pixels, which differs from that of the target."""
        pitch_um = None if isinstance(self.optics, CustomOptics) else self.optics.pitch_um
        axes = self.grid.axes[:-2].ljust(self.counts.ndim - 2, "E") + "YX"
        pixel_aspect = self.optics.pixel_aspect if isinstance(self.optics, Hologram) else 1
        grid = self.grid.replace(axes=axes, pixel_size_um=pitch_um and (pitch_um * pixel_aspect, pitch_um))
        if self.optics.kind in ("off-axis", "in-line"):
            return grid
        return grid.replace(origin=(0, 0), position_um=(grid.position_um[0], 0, 0))

    def replace_instrument(self, **changes: Any) -> Self:
        """Return a copy in which these fields of the instrument are replaced."""
        return replace(self, instrument=replace(self.instrument, **changes))

    def select_planes(self, planes: slice) -> Self:
        """Return the measurement of a range of planes, which are flattened to one axis."""
        frames = self.frames[planes]
        value_map = self.instrument.value_map.select_planes(self.stack_shape, planes)
        counts = frames if self.instrument.exposure_count > 1 else frames[:, 0]
        return replace(self, counts=counts, instrument=replace(self.instrument, value_map=value_map))
