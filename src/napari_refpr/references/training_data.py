"""The training and validation images for reference learning."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from ..metrics.value_range import estimate_value_map
from ..runtime.errors import InputError
from ..runtime.memory import require_memory
from ..runtime.messages import format_shape
from ..schema.images import Images, ImageStack, as_stack
from ..schema.reference_settings import LearningSettings
from ..schema.value_map import InputUnits
from .textures import make_texture

type ImageCollection = Images | Sequence[Images]

MIN_CROP_COUNT_WITHOUT_SYNTHESIS = 16
"""With fewer training images, or non-overlapping crops, synthetic textures are mixed in."""
VALIDATION_DIVISOR = 8
"""One in this many images is reserved for validation."""
VALIDATION_PIXEL_COUNT = 2**18
MIN_VALIDATION_CROP_COUNT = 2
MAX_VALIDATION_CROP_COUNT = 32


class TrainingData:
    """Normalized images, split into a training set and a fixed validation set."""

    def __init__(self, images: ImageCollection, settings: LearningSettings, rng: np.random.Generator) -> None:
        stacks = _as_stacks(images, settings.channel)
        planes = [plane for stack in stacks for plane in _normalize_planes(stack, settings.units)]
        self.rng = rng
        self.uses_augmentation = settings.recipe == "default"
        self.pixel_size_um = stacks[0].pixel_size_um
        self.crop_shape = _determine_crop_shape(planes, settings.crop)
        self.training_planes, validation_planes = self._split_planes(planes)
        if not (self.training_planes or self.uses_augmentation):
            raise InputError(
                'recipe="paper" requires at least two `images`, or one of twice the size of `crop`; '
                f"got one of {format_shape(planes[0].shape)} px."
            )
        self.validation_plane_count = len(validation_planes)
        self.validation_crops = self._sample_validation_crops(validation_planes)
        crop_count = sum(plane.size for plane in self.training_planes) // prod(self.crop_shape)
        deficit_fraction = max(0, 1 - crop_count / MIN_CROP_COUNT_WITHOUT_SYNTHESIS)
        self.synthetic_fraction = deficit_fraction**2 if self.uses_augmentation else 0

    def sample_batch(self, batch_size: int) -> np.ndarray:
        """Return (``batch_size``, Y, X) training crops, each of which may be replaced by a synthetic texture."""
        plane_indices = iter(np.resize(self.rng.permutation(len(self.training_planes)), batch_size))
        batch = []
        for _ in range(batch_size):
            if self.rng.random() < self.synthetic_fraction:
                batch.append(make_texture(self.crop_shape, self.rng))
            else:
                plane = self.training_planes[next(plane_indices)]
                batch.append(self._sample_crop(plane, augment=self.uses_augmentation))
        return np.array(batch)

    def _split_planes(self, planes: list[np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return the training and the validation planes. A single plane is divided if it is large enough."""
        if len(planes) > 1:
            shuffled = [planes[index] for index in self.rng.permutation(len(planes))]
            validation_count = int(np.clip(len(planes) // VALIDATION_DIVISOR, 1, MAX_VALIDATION_CROP_COUNT))
            return shuffled[validation_count:], shuffled[:validation_count]
        axis = int(np.argmax(planes[0].shape))
        length = planes[0].shape[axis]
        if length < 2 * self.crop_shape[axis]:
            return [], planes
        validation_length = max(self.crop_shape[axis], length // VALIDATION_DIVISOR)
        validation_region, training_region = np.split(planes[0], [validation_length], axis)
        return [training_region], [validation_region]

    def _sample_validation_crops(self, planes: list[np.ndarray]) -> np.ndarray:
        """Cycle through ``planes``, with augmentation after the first cycle."""
        crop_count = VALIDATION_PIXEL_COUNT // prod(self.crop_shape)
        crop_count = int(np.clip(crop_count, MIN_VALIDATION_CROP_COUNT, MAX_VALIDATION_CROP_COUNT))
        return np.array(
            [
                self._sample_crop(planes[index % len(planes)], augment=index >= len(planes))
                for index in range(crop_count)
            ]
        )

    def _sample_crop(self, plane: np.ndarray, *, augment: bool) -> np.ndarray:
        """Return a crop at a random position; with ``augment``, randomly flipped and transposed."""
        height, width = self.crop_shape
        top, left = self.rng.integers(np.subtract(plane.shape, self.crop_shape) + 1)
        crop = plane[top : top + height, left : left + width]
        if not augment:
            return crop
        flip_y, flip_x, transpose = self.rng.integers(2, size=3)
        crop = crop[:: -1 if flip_y else 1, :: -1 if flip_x else 1]
        return crop.T if transpose and height == width else crop


def _as_stacks(images: ImageCollection, channel: int | None) -> list[ImageStack]:
    # A nested list is one array; a flat list holds several.
    is_collection = isinstance(images, list | tuple) and not any(isinstance(item, list | tuple) for item in images)
    items: Any = images if is_collection else [images]
    if not len(items):
        raise InputError(f"`images` must contain at least one image; got {images!r}.")
    return [as_stack(item, "`images`").channel(channel) for item in items]


def _normalize_planes(stack: ImageStack, units: InputUnits) -> np.ndarray:
    """Return (planes, Y, X), mapped to [0, 1] in the same way as by ``simulate``."""
    if stack.data.dtype.kind == "c":
        raise InputError(
            f'`images` must be real; got dtype {stack.data.dtype}. For phase images, set specimen="phase".'
        )
    require_memory(16 * stack.data.size, "Loading the training images")
    normalized = estimate_value_map(stack, "`images`", units, supports_value_range=False).to_normalized(stack.data)
    return normalized.astype(np.float32).reshape(-1, *stack.data.shape[-2:])


def _determine_crop_shape(planes: list[np.ndarray], crop_size: int | None) -> tuple[int, ...]:
    shape = (crop_size, crop_size) if crop_size else planes[0].shape
    for plane in planes:
        if crop_size and min(plane.shape) < crop_size:
            raise InputError(f"`crop` must fit in an image of {format_shape(plane.shape)} px; got {crop_size}.")
        if not crop_size and plane.shape != shape:
            raise InputError(
                f"`images` must have equal sizes unless `crop` is set; got {format_shape(shape)} and "
                f"{format_shape(plane.shape)} px."
            )
    return shape
