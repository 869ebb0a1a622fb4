"""Splitting an array into parts of the types that other programs can display, and joining them again."""

from collections.abc import Callable

import numpy as np

from ..schema.images import Array, is_lazy

STORED_DTYPES = {"bool": "uint8", "float16": "float32", "float64": "float32", "int64": "int32", "uint64": "uint32"}
"""The stored type of each real type that OME or ImageJ lacks."""
REMAINDER_SUFFIX = " remainder"


def split_complex(name: str, array: Array) -> dict[str, Array]:
    """Return ``array`` by its name if it is real, and otherwise its amplitude and its phase."""
    if array.dtype.kind != "c":
        return {name: array}
    amplitude_name, phase_name = list_polar_names(name)
    return {amplitude_name: abs(array), phase_name: np.angle(array)}


def list_polar_names(name: str) -> list[str]:
    return [f"{name} amplitude", f"{name} phase"]


def join_polar(amplitude: Array, phase: Array) -> Array:
    return amplitude * np.exp(1j * phase)


def split_to_32_bits(name: str, array: Array) -> dict[str, Array]:
    """Return a real ``array`` in a type of up to 32 bits, followed by an int32 remainder if that is not exact."""
    parts = {name: _map_blocks(_round_to_stored_dtype, array)}
    if array.dtype.itemsize == 8:
        remainder = _map_blocks(_compute_remainder, array)
        if is_lazy(remainder) or remainder.any():
            parts[name + REMAINDER_SUFFIX] = remainder
    return parts


def add_remainder(values: Array, remainder: Array) -> Array:
    """Invert ``split_to_32_bits`` for 64-bit ``values`` that were converted from the stored type."""
    if values.dtype.kind == "f":
        return (values.view(np.int64) + remainder).view(np.float64)
    return values + (remainder.astype(values.dtype) << 32)


def _round_to_stored_dtype(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return values.astype(STORED_DTYPES.get(values.dtype.name, values.dtype.name), copy=False)


def _compute_remainder(values: np.ndarray) -> np.ndarray:
    """Return an integer's high word, or a float's rounding error in ulps, which is 0 beyond the range of float32."""
    values = values.astype(values.dtype.name, copy=False)  # in native byte order
    rounded = _round_to_stored_dtype(values).astype(values.dtype)
    if values.dtype.kind != "f":
        return ((values - rounded) >> 32).astype(np.int32)
    error_ulps = values.view(np.int64) - rounded.view(np.int64)
    return np.where(error_ulps == error_ulps.astype(np.int32), error_ulps, 0).astype(np.int32)


def _map_blocks(convert_block: Callable[[np.ndarray], np.ndarray], array: Array) -> Array:
    return array.map_blocks(convert_block) if is_lazy(array) else convert_block(array)  # type: ignore[attr-defined]
