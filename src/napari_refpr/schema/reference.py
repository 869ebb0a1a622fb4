"""The reference pattern."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..runtime.errors import InputError
from ..runtime.messages import format_shape
from .images import as_numeric_array, require_finite
from .limits import require_image_shape
from .value_map import ValueMap


@dataclass(eq=False)
class Reference:
    """A known transmission pattern, whose field is added to the target's.

    Parameters
    ----------
    image : array, shape (Y, X)
        The amplitude transmittance. Floats and complex numbers are not rescaled; integers are divided by their maximum.
    schedule : array, shape (iterations, 3), optional
        The step size, momentum and reflection of each solver iteration, if they were learned with the image.
    window : tuple of int, optional
        The target's top, left, height and width in pixels, if the reference is larger than the target.
    provenance : dict, optional
        The settings with which it was constructed or learned.
    pixel_size_um : tuple of float, optional
        The (y, x) pixel size of the mask to fabricate.
    training_value_map : ValueMap, optional
        The kind of specimen that it was learned for.

    Raises
    ------
    InputError
        If ``image`` is not a single finite plane, or ``schedule`` or ``window`` is invalid.

    Examples
    --------
    >>> reference = Reference(255 * np.eye(8, dtype=np.uint8))
    >>> float(reference.image.max()), reference.target_shape
    (1.0, (8, 8))
    """

    image: np.ndarray
    schedule: np.ndarray | None = None
    window: tuple[int, int, int, int] | None = None
    provenance: dict[str, Any] = field(default_factory=dict)
    pixel_size_um: tuple[float, float] | None = None
    training_value_map: ValueMap | None = None

    def __post_init__(self) -> None:
        self.image = _as_transmittance(self.image)
        if self.schedule is not None:
            self.schedule = np.array(self.schedule, np.float32)
            if self.schedule.shape[1:] != (3,):
                raise InputError(f"`schedule` must have shape (iterations, 3); got {self.schedule.shape}.")
            if not (is_finite := np.isfinite(self.schedule)).all():
                raise InputError(f"`schedule` must be finite; got {self.schedule[~is_finite][0]}.")
        if self.window is not None:
            top, left, height, width = self.window
            self.window = (top, left, height, width)
            if min(top, left) < 0 or self.image[self.target_slices].shape != (height, width):
                raise InputError(
                    f"`window` must lie within the reference ({format_shape(self.image.shape)} px); got {self.window}."
                )

    @property
    def target_slices(self) -> tuple[slice, slice]:
        """The rows and columns of the reference that the target covers."""
        top, left, height, width = self.window or (0, 0, *self.image.shape)
        return slice(top, top + height), slice(left, left + width)

    @property
    def target_shape(self) -> tuple[int, int]:
        height, width = self.image[self.target_slices].shape
        return height, width

    @property
    def is_beside(self) -> bool:
        """Whether the reference lies beside the target, with no overlap."""
        return self.window is not None and not self.image[self.target_slices].any()

    @property
    def is_adjacent(self) -> bool:
        """Whether the reference is a pattern of the target's size that adjoins the target's right edge."""
        height, width = self.target_shape
        return self.is_beside and self.window == (0, 0, height, width) and self.image.shape == (height, 2 * width)

    def require_target_shape(self, shape: tuple[int, ...]) -> None:
        """Raise InputError unless the last two axes of ``shape`` equal ``target_shape``."""
        if tuple(shape[-2:]) != self.target_shape:
            raise InputError(
                f"The reference is for targets of {format_shape(self.target_shape)} px; "
                f"got images of {format_shape(shape[-2:])} px: "
                "resize the reference (Resize to fit, --resize or resize_reference), or make a new one."
            )


def as_reference(reference: Any) -> Reference:
    return reference if isinstance(reference, Reference) else Reference(reference)


def as_named_references(references: Any) -> dict[str, Reference]:
    """Convert a mapping of references, a list of them, or a single one to a dict by name."""
    if isinstance(references, Mapping):
        return {name: as_reference(reference) for name, reference in references.items()}
    if isinstance(references, list | tuple):
        return {f"reference {number}": as_reference(reference) for number, reference in enumerate(references, 1)}
    return {"this reference": as_reference(references)}


def _as_transmittance(values: Any) -> np.ndarray:
    """Validate one plane, and return a single-precision (Y, X) copy in which integers are scaled to a maximum of 1."""
    label = "The reference"
    image = np.asarray(as_numeric_array(values, label))
    require_image_shape(image.shape, label)
    if image.size != image.shape[-2] * image.shape[-1]:
        raise InputError(f"{label} must be one plane; got shape {image.shape}.")
    require_finite(image, label)
    if image.dtype.kind in "iu":
        image = image / max(int(image.max()), 1)
    return np.array(image.reshape(image.shape[-2:]), np.complex64 if image.dtype.kind == "c" else np.float32)
