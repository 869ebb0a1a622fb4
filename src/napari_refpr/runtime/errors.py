"""The exception types, and the conversion of other libraries' errors to them."""

import errno
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

ALLOCATION_FAILURE = re.compile(
    r"(can't allocate|not enough|out of) memory|memory error|bad[_ ]alloc|ALLOC_FAILED", re.IGNORECASE
)
"""torch, MKL, cuFFT, cuBLAS and SciPy report a failed allocation as a RuntimeError with such a message."""
GPU_BACKEND = re.compile(r"CUDA|CUFFT|CUBLAS|CUSOLVER|CUDNN|MPS")


class InputError(ValueError):
    """An argument or an input file is invalid. The message names the parameter and its value.

    Examples
    --------
    >>> try:
    ...     calibrated(np.zeros((8, 8)), z_step_um=-0.5)
    ... except InputError as error:
    ...     print(error)
    `z_step_um` must be positive; got -0.5.
    """


class MissingPlanesError(InputError):
    """A file or a directory lacks some of its planes."""


class NewerFormatError(InputError):
    """A file was saved by a later version."""


class ResourceError(MemoryError):
    """The job needs more memory than is available. The input is valid, so this is not an InputError.

    Examples
    --------
    >>> issubclass(ResourceError, MemoryError), issubclass(ResourceError, InputError)
    (True, False)
    """


class NotConvergedWarning(UserWarning):
    """A plane failed the solver's goodness-of-fit test, so its image may be wrong.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="error", category=NotConvergedWarning):
    ...     result = reconstruct(simulate(np.eye(16), make_reference((16, 16))))
    """


def to_resource_error(error: BaseException) -> ResourceError | None:
    """Return the ResourceError for a failed allocation in any library, or None if ``error`` has another cause."""
    match error:
        case ResourceError():
            return error
        case MemoryError() | OSError(errno=errno.ENOMEM):
            is_gpu = False
        case RuntimeError() if ALLOCATION_FAILURE.search(str(error)):
            is_gpu = bool(GPU_BACKEND.search(str(error)))
        case _:
            return None
    if is_gpu:
        return ResourceError("The GPU ran out of memory: use a smaller region, or set the device to cpu.")
    return ResourceError("The computer ran out of memory: use fewer planes or a smaller region.")


@contextmanager
def convert_memory_errors() -> Iterator[None]:
    """Raise every failed allocation as ResourceError. Also usable as a decorator."""
    try:
        yield
    except Exception as error:
        if (resource_error := to_resource_error(error)) and resource_error is not error:
            raise resource_error from error
        raise


def format_error_message(error: BaseException) -> str:
    """Return the single line that a widget or the command shows. An unexpected error's traceback is logged."""
    if expected_error := error if isinstance(error, InputError) else to_resource_error(error):
        return " ".join(str(expected_error).splitlines())
    logging.getLogger("napari_refpr").debug("Unexpected error", exc_info=error)
    first_line = str(error).strip().partition("\n")[0]
    return f"Unexpected {type(error).__name__}: {first_line or 'no message'}"


def require_type(value: Any, expected_type: Any, description: str, *, name: str = "") -> None:
    """Raise InputError unless the parameter ``name`` has the expected type."""
    if not isinstance(value, expected_type):
        subject = f"`{name}`" if name else "The argument"
        raise InputError(f"{subject} must be {description}; got {type(value).__name__}.")
