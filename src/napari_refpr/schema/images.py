"""Image stacks with their axes and calibration, and the validation of array arguments."""

from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np

from ..runtime.errors import InputError
from ..runtime.messages import format_count
from .limits import require_image_shape
from .settings import Settings
from .tile_sources import TileSources

type Array = np.ndarray
"""A NumPy array, or a dask array with the same interface."""


class Images(Protocol):
    """A NumPy or dask array, or an ImageStack."""

    def __array__(self) -> np.ndarray: ...


class Grid(Settings):
    """The axes of an array and the physical coordinates of its pixels."""

    axes: str = "YX"
    pixel_size_um: tuple[float, float] | None = None
    z_step_um: float | None = None
    time_step_s: float | None = None
    origin: tuple[int, int] = (0, 0)
    """The row and column of the first pixel in the source image that the array was cropped from."""
    position_um: tuple[float, float, float] = (0, 0, 0)
    """The (z, y, x) position of the source image's first pixel."""
    channel_names: tuple[str, ...] = ()
    is_rendered: bool = False
    """Whether the array is a histogram of localizations, whose world coordinates are those of their table."""

    @property
    def corner_um(self) -> tuple[float, float, float]:
        """The (z, y, x) position of the array's first pixel."""
        z, y, x = self.position_um
        pixel_height, pixel_width = self.pixel_size_um or (0, 0)
        return z, y + self.origin[0] * pixel_height, x + self.origin[1] * pixel_width

    def get_channel_labels(self, count: int) -> list[str]:
        """Return the names of ``count`` channels, with "channel i" for those that have none."""
        names = self.channel_names if len(self.channel_names) == count else [""] * count
        return [name or f"channel {index}" for index, name in enumerate(names)]

    def with_rank(self, rank: int) -> Self:
        """Return a copy with ``rank`` axes, by removing leading axes or prepending unnamed ones (Q)."""
        return self.replace(axes=self.axes[-rank:].rjust(rank, "Q"))


@dataclass(frozen=True, eq=False)
class ImageStack:
    """Grayscale images with their axes and calibration, as ``read_images`` and ``calibrated`` return them.

    Indexing keeps the calibration. It accepts slices with a step of 1, and integers on the leading axes.

    Parameters
    ----------
    data : array, shape (..., Y, X)
        A NumPy or dask array.
    grid : Grid
        The axes, pixel size, step sizes, position and channel names.
    name : str
        The name that messages and napari layers use.
    display_settings : dict, optional
        The settings of the napari layer that it was saved from.
    sources : TileSources, optional
        For a stack of tiles, the image and the position of each index of the first axis.

    Examples
    --------
    >>> stack = calibrated(np.zeros((3, 8, 8)), axes="ZYX", pixel_size_um=0.5)
    >>> region = stack[1, :4]
    >>> region.data.shape, region.axes, region.pixel_size_um
    ((4, 8), 'YX', (0.5, 0.5))
    """

    data: Array
    grid: Grid
    name: str = ""
    display_settings: dict[str, Any] = field(default_factory=dict)
    sources: TileSources | None = None

    @property
    def axes(self) -> str:
        """One letter per axis, such as "TZCYX". Q is an unnamed axis."""
        return self.grid.axes

    @property
    def pixel_size_um(self) -> tuple[float, float] | None:
        """The (y, x) pixel size, or None if it is unknown."""
        return self.grid.pixel_size_um

    @property
    def channel_count(self) -> int:
        return self.data.shape[self.axes.index("C") - len(self.axes)] if "C" in self.axes else 1

    def channel(self, index: int | None) -> ImageStack:
        """Select one channel.

        Parameters
        ----------
        index : int or None
            The zero-based channel index. None is accepted if there is only one channel.

        Returns
        -------
        ImageStack
            The channel, without the C axis.

        Examples
        --------
        >>> calibrated(np.zeros((2, 8, 8)), axes="CYX").channel(1).axes
        'YX'
        """
        count = self.channel_count
        if index is None and count > 1:
            raise InputError(
                f"{self.name or 'The image'} has {count} channels, so `channel` must be from 0 to {count - 1}; "
                "got None."
            )
        index = index or 0
        if not 0 <= index < count:
            raise InputError(
                f"There is no channel {index}: {self.name or 'the image'} has {format_count(count, 'channel')}."
            )
        if "C" not in self.axes:
            return self
        leading_slices = [slice(None)] * self.axes.index("C")
        selected = self[(*leading_slices, index)]
        return replace(selected, grid=selected.grid.replace(channel_names=self.grid.channel_names[index : index + 1]))

    def __getitem__(self, key: Any) -> ImageStack:
        indices = _expand_ellipsis(key, self.data.ndim)
        is_contiguous = all(getattr(index, "step", None) in (None, 1) for index in indices)
        if not is_contiguous or not all(isinstance(index, slice) for index in indices[-2:]):
            raise InputError(
                f"An ImageStack accepts slices with a step of 1, and integers on its leading axes; got {key!r}. "
                "Use `.data` for any other index."
            )
        axes = "".join(axis for axis, index in zip(self.axes, indices, strict=True) if isinstance(index, slice))

        def get_start(axis: int) -> int:
            return indices[axis].indices(self.data.shape[axis])[0]

        top, left = self.grid.origin
        grid = self.grid.replace(axes=axes, origin=(top + get_start(-2), left + get_start(-1)))
        if "Z" in axes and grid.z_step_um:
            z, y, x = grid.position_um
            grid = grid.replace(position_um=(z + get_start(self.axes.index("Z")) * grid.z_step_um, y, x))
        sources = self.sources[indices[0]] if self.sources and isinstance(indices[0], slice) else None
        return ImageStack(self.data[tuple(indices)], grid, self.name, sources=sources)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.data, dtype, copy=copy)


def calibrated(
    images: Images,
    *,
    axes: str | None = None,
    pixel_size_um: float | tuple[float, float] | None = None,
    z_step_um: float | None = None,
    time_step_s: float | None = None,
) -> ImageStack:
    """Set the axes and calibration of images. An argument that is None keeps the value that the images have.

    Parameters
    ----------
    images : array or ImageStack, shape (..., Y, X)
        The images, which are not copied.
    axes : str, optional
        One letter per axis, ending in "YX", such as "ZCYX".
    pixel_size_um : float or (float, float), optional
        The pixel size, as one value or as (y, x).
    z_step_um : float, optional
        The distance between planes along Z.
    time_step_s : float, optional
        The interval between planes along T.

    Returns
    -------
    ImageStack

    Raises
    ------
    InputError
        If ``axes`` does not match the images, or a size or step is not positive.

    Examples
    --------
    >>> calibrated(np.zeros((5, 16, 16)), axes="TYX", pixel_size_um=0.25, time_step_s=2).pixel_size_um
    (0.25, 0.25)
    """
    stack = as_stack(images, "`images`")
    if axes is not None and (len(axes) != stack.data.ndim or not axes.endswith("YX")):
        raise InputError(f"`axes` must be {stack.data.ndim} letters that end in YX; got {axes!r}.")
    spacings = {"pixel_size_um": pixel_size_um, "z_step_um": z_step_um, "time_step_s": time_step_s}
    changes: dict[str, Any] = {name: value for name, value in spacings.items() if value is not None}
    for name, value in changes.items():
        if not np.greater(value, 0).all():
            raise InputError(f"`{name}` must be positive; got {value}.")
    if pixel_size_um is not None:
        changes["pixel_size_um"] = np.broadcast_to(pixel_size_um, 2).tolist()
    if axes is not None:
        changes["axes"] = axes
    return replace(stack, grid=stack.grid.replace(**changes))


def as_stack(images: Any, label: str) -> ImageStack:
    """Convert an array or an ImageStack to a validated ImageStack. ``label`` names it in error messages."""
    stack = images if isinstance(images, ImageStack) else ImageStack(images, Grid())
    data = as_numeric_array(stack.data, label)
    require_image_shape(data.shape, label)
    return ImageStack(data, stack.grid.with_rank(data.ndim), stack.name, sources=stack.sources)


def as_numeric_array(values: Any, label: str) -> Array:
    """Convert ``values`` to a boolean or numeric array. A lazy array stays lazy."""
    try:
        array = values if is_lazy(values) else np.asarray(values)
    except ValueError:
        raise InputError(f"{label} must be images of one size; got a ragged sequence.") from None
    if array.dtype.kind not in "biufc":
        raise InputError(f"{label} must be an array of numbers; got {type(values).__name__}.")
    return array


def is_lazy(array: Array) -> bool:
    return hasattr(array, "__dask_graph__")


def as_lazy(array: Array) -> Array:
    import dask.array

    return array if is_lazy(array) else dask.array.from_array(array, name=False)


def require_finite(array: Array, label: str) -> None:
    if array.dtype.kind in "fc" and (count := int((~np.isfinite(array)).sum())):
        raise InputError(
            f"{label} must be finite; got {format_count(count, 'NaN or infinite pixel')}: replace or crop them."
        )


def _expand_ellipsis(key: Any, rank: int) -> list[Any]:
    """Return one index per axis, with full slices for an explicit or a trailing implicit ellipsis."""
    indices = list(np.index_exp[key])
    if ... not in indices:
        indices.append(...)
    position = indices.index(...)
    indices[position : position + 1] = [slice(None)] * (rank - len(indices) + 1)
    return indices
