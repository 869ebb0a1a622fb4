"""Size limits, checked before anything is allocated."""

from ..runtime.errors import InputError
from ..runtime.messages import format_shape

MIN_SIDE_PX = 4
MAX_SIDE_PX = 65_536


def require_image_shape(shape: tuple[int, ...], label: str, min_side: int = MIN_SIDE_PX) -> None:
    """Raise InputError, naming the array ``label``, unless ``shape`` is that of images of a supported size."""
    if len(shape) < 2 or 0 in shape:
        raise InputError(f"{label} must contain at least one 2-D image; got shape {tuple(shape)}.")
    if not min_side <= min(shape[-2:]) <= max(shape[-2:]) <= MAX_SIDE_PX:
        raise InputError(
            f"{label}: each side must be {min_side} to {MAX_SIDE_PX:,} px; got {format_shape(shape[-2:])} px."
        )
