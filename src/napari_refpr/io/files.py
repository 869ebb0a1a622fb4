"""Error handling for reads, validation of output paths, and atomic writes."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..runtime.errors import InputError, ResourceError, convert_memory_errors
from .cancellation import raise_if_cancelled

PathLike = str | os.PathLike[str]
TEMPORARY_DIRECTORY_PREFIX = ".refpr-"
ZARR_METADATA_FILES = ("zarr.json", ".zgroup", ".zarray")


@contextmanager
def guard_read(path: PathLike) -> Iterator[Path]:
    """Yield the absolute ``path``, and convert the arbitrary exceptions of decoders to InputError."""
    path = Path(path).expanduser().absolute()
    try:
        if not _check_exists(path):
            raise InputError(f"There is no file {path}.")
        if path.is_file() and not path.stat().st_size:
            raise InputError(f"{path.name} is empty.")
        with convert_memory_errors():
            yield path
    except InputError, ResourceError:
        raise
    except PermissionError:
        raise InputError(f"You have no permission to read {path}.") from None
    except Exception as error:
        detail = next(iter(str(error).splitlines()), type(error).__name__).rstrip(".")
        raise InputError(f"{path.name} is damaged or has an unsupported format ({detail}).") from error


def _check_exists(path: Path) -> bool:
    """Raise the OSError that ``Path.exists`` hides, such as a denied permission or a name that is too long."""
    try:
        path.stat()
    except FileNotFoundError, NotADirectoryError:
        return False
    return True


def require_writable(path: PathLike, overwrite: bool, inputs: Iterable[PathLike | None] = ()) -> Path:
    """Return the resolved ``path``, or raise InputError if it cannot be written or would overwrite an input."""
    path = Path(path).expanduser().resolve()
    try:
        _require_distinct_from_inputs(path, inputs)
        _require_available(path, overwrite)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InputError(f"{path.name} cannot be written to {path.parent}: {error.strerror}.") from error
    return path


def _require_distinct_from_inputs(path: Path, inputs: Iterable[PathLike | None]) -> None:
    for input_path in filter(None, inputs):
        source = Path(input_path).expanduser().resolve()
        if not (path.exists() and source.exists()):
            continue
        if path.samefile(source) or source in path.parents or path in source.parents:
            raise InputError(f"{path.name} is an input, which is never overwritten: choose another name.")


def _require_available(path: Path, overwrite: bool) -> None:
    if path.is_dir() and not is_zarr(path):
        raise InputError(f"{path} is a directory: specify a file name.")
    if _check_exists(path) and not overwrite:
        raise InputError(f"{path.name} exists: choose another name, or set `overwrite`.")
    if not path.parent.is_dir():
        raise InputError(f"There is no directory {path.parent} to write to.")


def require_suffix(path: PathLike, *suffixes: str) -> str:
    """Return the lowercase suffix of ``path``, or raise InputError if it is not one of ``suffixes``."""
    if (suffix := Path(path).suffix.lower()) not in suffixes:
        raise InputError(f"{Path(path).name} must end in {' or '.join(suffixes)}.")
    return suffix


def is_zarr(path: Path) -> bool:
    return any((path / name).exists() for name in ZARR_METADATA_FILES)


@contextmanager
def _create_temporary_directory(destination: Path) -> Iterator[Path]:
    """Yield a hidden directory on the file system of ``destination``, and remove it afterward."""
    directory = destination.with_name(f"{TEMPORARY_DIRECTORY_PREFIX}{secrets.token_hex(4)}")
    directory.mkdir()
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def remove_temporary_output(temporary_path: Path) -> None:
    """Remove the output of an aborted write, together with its hidden directory."""
    is_in_temporary_directory = temporary_path.parent.name.startswith(TEMPORARY_DIRECTORY_PREFIX)
    shutil.rmtree(temporary_path.parent if is_in_temporary_directory else temporary_path, ignore_errors=True)


@contextmanager
def write_atomically(path: PathLike, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary path, which is renamed to ``path`` once the block has completed."""
    path = require_writable(path, overwrite)
    try:
        with convert_memory_errors(), _create_temporary_directory(path) as temporary_directory:
            temporary_path = temporary_directory / path.name
            yield temporary_path
            require_writable(path, overwrite)
            if temporary_path.is_file():
                with temporary_path.open("rb+") as file:
                    os.fsync(file.fileno())
            raise_if_cancelled()
            if path.is_dir():
                _replace_directory(temporary_path, path, temporary_directory / "old")
            else:
                temporary_path.replace(path)
    except OSError as error:
        cause = error.strerror or f"the disk may be full ({error})"  # NumPy's short writes have no errno
        raise InputError(f"{path.name} could not be written: {cause}.") from error


def _replace_directory(source: Path, destination: Path, backup_path: Path) -> None:
    try:
        destination.rename(backup_path)
        source.rename(destination)
    finally:
        if not destination.exists():
            backup_path.rename(destination)
