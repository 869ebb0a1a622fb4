"""Inference of a stack's leading axes from the numbers in its file names."""

import re
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from ..runtime.errors import InputError, MissingPlanesError

AXIS_BY_PREFIX = {
    "z": "Z",
    "slice": "Z",
    "t": "T",
    "time": "T",
    "frame": "T",
    "c": "C",
    "ch": "C",
    "channel": "C",
    "w": "C",
}
"""The axis that a number indexes, by the word that precedes it."""


def infer_sequence_layout(files: list[Path]) -> tuple[str, tuple[int, ...]]:
    """Return the axes and the shape of naturally sorted ``files``, or raise MissingPlanesError if one is missing."""
    directory_name = files[0].parent.name
    flat_layout = "Q", (len(files),)
    # Text tokens have even indices, and numbers have odd ones.
    tokenized_names = [re.split(r"(\d+)", file.stem.lower()) for file in files]
    token_counts = {len(tokens) for tokens in tokenized_names}
    if len(token_counts) > 1:
        for count in token_counts:  # each naming pattern must be complete
            infer_sequence_layout(
                [file for file, tokens in zip(files, tokenized_names, strict=True) if len(tokens) == count]
            )
        return flat_layout

    columns: list[list[Any]] = [
        [int(token) for token in tokens] if _is_numeric(index) else list(tokens)
        for index, tokens in enumerate(zip(*tokenized_names, strict=True))
    ]
    varying_indices = _find_independent_columns(columns)
    shape = tuple(len(set(columns[index])) for index in varying_indices)
    if prod(shape) < len(files):
        raise InputError(f"{directory_name} has several files for one plane: remove the duplicates.")

    # One number may count the files, while another one, such as a timestamp, indexes nothing.
    counter_columns = [numbers for numbers in columns[1::2] if len(set(numbers)) == len(files) > 1]
    is_full_grid = prod(shape) == len(files)
    if not (is_full_grid or counter_columns):
        raise MissingPlanesError(
            f"{directory_name} has planes missing: its file names imply {prod(shape)} files; got {len(files)}."
        )
    index_columns = [columns[index] for index in varying_indices if _is_numeric(index)]
    if counter_columns and index_columns and (len(varying_indices) == 1 or not is_full_grid):
        index_columns = [min(counter_columns, key=lambda numbers: max(numbers) - min(numbers))]
    for numbers in index_columns:
        _require_uniform_steps(files, numbers)

    if not (varying_indices and is_full_grid):
        return flat_layout
    axes = [_parse_axis(tokenized_names[0][index - 1]) if _is_numeric(index) else "Q" for index in varying_indices]
    return "".join(axis if axes.count(axis) == 1 else "Q" for axis in axes), shape


def _is_numeric(token_index: int) -> bool:
    return token_index % 2 == 1


def _find_independent_columns(columns: list[list[Any]]) -> list[int]:
    """Return the indices of the tokens that vary independently of earlier ones, unlike the dye in w1DAPI and w2GFP."""
    distinct_prefix_counts = [len(set(zip(*columns[: index + 1], strict=True))) for index in range(len(columns))]
    return np.flatnonzero(np.diff([1, *distinct_prefix_counts])).tolist()


def _parse_axis(preceding_text: str) -> str:
    prefix = re.split("[^a-z]", preceding_text.rstrip(" _-.="))[-1]
    return AXIS_BY_PREFIX.get(prefix, "Q")


def _require_uniform_steps(files: list[Path], numbers: list[int]) -> None:
    values = np.array(sorted(set(numbers)), object)  # a timestamp can exceed 64 bits
    steps = np.diff(values)
    if steps.min() < steps.max():
        file_before_gap = files[numbers.index(values[np.argmax(steps > steps.min())])]
        raise MissingPlanesError(f"{file_before_gap.parent.name} has planes missing after {file_before_gap.name}.")
