"""Writing CSV tables, and reading the text tables that spreadsheets and analysis programs save.

The first lines of a file give its header and its dialect. pandas then parses the rows in chunks.
"""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..runtime.errors import InputError
from .files import PathLike, guard_read, write_atomically
from .table_numbers import infer_decimal_separator, list_interpretations, parse_number

UNICODE_ENCODINGS = ["utf_8", "utf_16"]
"""Any other text is read as Windows-1252, which Excel writes."""
WHITESPACE = r"\s+"
DELIMITERS = ("\t", ";", ",", WHITESPACE)
SUMMARY_LABELS = ("total", "sum", "mean", "average", "sd", "min", "max")
"""The labels of the rows that Fiji's Summarize command and spreadsheets append to the data."""
UNIT_CELL = re.compile(r"\s*([\[(].*[\])]|[nuµμm]?m|px|deg|rad|°)\s*")
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
"""A spreadsheet evaluates text that starts with one of these."""
HEAD_BYTE_COUNT = 2**15
CHUNK_ROW_COUNT = 2**14

type Chunk = Any
"""A pandas DataFrame, whose index is the line number and whose column labels are 0, 1, 2 …"""


def write_table(
    path: PathLike, header: Sequence[str], rows: Iterable[Sequence[Any]], overwrite: bool = False, comment: str = ""
) -> None:
    """Write a UTF-8 CSV file, with an optional ``comment`` line above the header."""
    header_rows = [[comment], header] if comment else [header]
    with (
        write_atomically(path, overwrite) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8-sig") as file,
    ):
        csv.writer(file).writerows(map(_escape_formula, row) for row in chain(header_rows, rows))


def _escape_formula(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_PREFIXES) else value


class _Row(NamedTuple):
    line_index: int
    cells: list[str]

    def count_numbers(self) -> int:
        return sum(bool(list_interpretations(cell)) for cell in self.cells)


@dataclass(frozen=True)
class Table:
    """The header and the dialect of a text table, whose rows are read on demand."""

    path: Path
    encoding: str
    delimiter: str
    header: list[str]
    """As written in the file."""
    preamble: list[str]
    """The lines before the first data row."""
    head_rows: list[list[str]]
    """The cells of the first data rows."""

    @property
    def column_names(self) -> list[str]:
        return [normalize_column_name(cell) for cell in self.header]

    @property
    def row_count(self) -> int:
        return sum(len(chunk) for chunk in self.iterate_chunks())

    def parse_column(self, name: str, allow_missing: bool = False) -> np.ndarray:
        """Return the numbers of a column. A missing value is NaN if ``allow_missing``, and otherwise an error."""
        index = self.column_names.index(name)
        return np.concatenate([self.parse_cells(chunk[index], allow_missing) for chunk in self.iterate_chunks()])

    def parse_optional_column(self, *names: str) -> np.ndarray | None:
        """Parse the first of the columns ``names`` that exists."""
        name = next((name for name in names if name in self.column_names), None)
        return None if name is None else self.parse_column(name)

    def parse_cells(self, cells: Any, allow_missing: bool) -> np.ndarray:
        """Convert one column of a chunk to numbers."""
        column_name = self.column_names[cells.name]
        values = cells.to_numpy(float) if cells.dtype.kind in "biuf" else self._parse_text_cells(cells, column_name)
        if not allow_missing and (is_missing := ~np.isfinite(values)).any():
            raise InputError(f"Line {cells.index[is_missing.argmax()]} has no number in column {column_name}.")
        return values

    def iterate_chunks(self) -> Iterator[Chunk]:
        """Yield the data rows, without blank lines, notes and summary rows."""
        import pandas as pd

        with guard_read(self.path), self.path.open(encoding=self.encoding, errors="replace") as file:
            line_count = len(list(islice(file, len(self.preamble))))
            for chunk in pd.read_csv(
                file,
                sep=self.delimiter,
                decimal=self.decimal_separator if self.decimal_separator and self.delimiter != "," else ".",
                names=range(max(map(len, [self.header, *self.head_rows])) + 1),
                index_col=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                chunksize=CHUNK_ROW_COUNT,
                low_memory=False,
            ):
                chunk.index += line_count + 1
                yield self._select_data_rows(chunk)

    @cached_property
    def decimal_separator(self) -> str | None:
        """The separator that the first rows show, or None. Semicolons delimit the tables of decimal-comma locales."""
        cells = list(chain.from_iterable(self.head_rows))
        has_only_commas = self.delimiter == ";" and not any(
            "." in cell and list_interpretations(cell) for cell in cells
        )
        return "," if has_only_commas else infer_decimal_separator(cells)

    def _select_data_rows(self, chunk: Chunk) -> Chunk:
        has_value = chunk.notna().to_numpy()
        is_data = has_value.any(1)
        for index in (0, 1):
            if chunk[index].dtype.kind in "biuf":
                continue
            labels = chunk[index].astype(str).str.strip(" :").str.lower()
            if self._has_summary_rows:
                is_data &= ~labels.isin(SUMMARY_LABELS).to_numpy()
            if index == 0 and len(self.header) > 1:  # a note is a line with only one cell, of text
                is_data &= has_value[:, 1:].any(1) | labels.str.match(r"[\d.,+−-]").to_numpy(bool)
        if (is_too_long := is_data & has_value[:, len(self.header) :].any(1)).any():
            raise InputError(
                f"Line {chunk.index[is_too_long.argmax()]} has more values than the header has columns "
                f"({len(self.header)}): quote numbers that have decimal commas."
            )
        return chunk if is_data.all() else chunk[is_data]

    @property
    def _has_summary_rows(self) -> bool:
        """False if the first row has a summary label, which then names a measurement."""
        return not any(cell.strip(" :").lower() in SUMMARY_LABELS for cell in self.head_rows[0][:2])

    def _parse_text_cells(self, cells: Any, column_name: str) -> np.ndarray:
        values = np.full(len(cells), np.nan)
        for index in np.flatnonzero(cells.notna()):
            text = str(cells.array[index])
            try:
                values[index] = parse_number(text, self.decimal_separator)
            except ValueError as reason:
                raise InputError(f"Line {cells.index[index]}: {text!r} in column {column_name} {reason}.") from None
        return values


def read_table(path: PathLike, is_required_column: Callable[[str], Any], required_description: str) -> Table:
    """Return the table whose header has a required column, or raise InputError."""
    if table := try_read_table(path, is_required_column):
        return table
    raise InputError(f"{Path(path).name} needs a header row with {required_description}, and data rows below it.")


def try_read_table(path: PathLike, is_required_column: Callable[[str], Any]) -> Table | None:
    """Return the table whose header is the longest row that has a required column, for any delimiter."""
    with guard_read(path) as source:
        encoding, lines = _read_head(source)
        tables = []
        for delimiter in DELIMITERS:
            rows = _split_rows(lines, delimiter)
            for index, row in enumerate(rows):
                if not any(is_required_column(normalize_column_name(cell)) for cell in row.cells):
                    continue
                header, data_rows = _merge_unit_rows(row.cells, rows[index + 1 :])
                # Any title can be split at whitespace, so such a header must match the data exactly.
                if data_rows and (delimiter != WHITESPACE or len(header) == data_rows[0].count_numbers()):
                    tables.append(_build_table(source, encoding, delimiter, header, lines, data_rows))
        return max(tables, key=lambda table: sum(map(bool, table.column_names)), default=None)


def try_read_numeric_table(path: PathLike) -> Table | None:
    """Return the table that starts at the first row with two numbers. Without a header, its columns are 0, 1, 2 …"""
    with guard_read(path) as source:
        encoding, lines = _read_head(source)
        for delimiter in DELIMITERS:
            rows = _split_rows(lines, delimiter)
            for index, row in enumerate(rows):
                if row.count_numbers() > 1 and not row.cells[0].startswith("#"):
                    has_header = index > 0 and len(rows[index - 1].cells) == len(row.cells)
                    header = rows[index - 1].cells if has_header else list(map(str, range(len(row.cells))))
                    return _build_table(source, encoding, delimiter, header, lines, rows[index:])
    return None


def normalize_column_name(cell: str) -> str:
    """Return ``cell`` in lowercase, with _ for each run of characters but letters and digits: "X [µm]" is "x_µm"."""
    return re.sub(r"[\W_]+", "_", cell.lower().replace("°", "deg")).strip("_")


def _read_head(path: Path) -> tuple[str, list[str]]:
    """Return the encoding and the first lines of a file."""
    from charset_normalizer import from_bytes

    with path.open("rb") as file:
        head = b"".join(file.readlines(HEAD_BYTE_COUNT))
        head += b"\0" if file.read(1) == b"\0" else b""  # completes a line feed in UTF-16
    match = from_bytes(head, cp_isolation=UNICODE_ENCODINGS, threshold=1).best()
    encoding = match.encoding.replace("utf_8", "utf_8_sig") if match else "cp1252"
    with path.open(encoding=encoding, errors="replace") as text_file:
        return encoding, text_file.readlines(HEAD_BYTE_COUNT)


def _split_rows(lines: list[str], delimiter: str) -> list[_Row]:
    """Return the rows that are not blank."""
    if delimiter == WHITESPACE:  # a unit in brackets belongs to the preceding name
        rows = [_Row(index, re.split(r"\s+(?![\s\[(])", line.strip())) for index, line in enumerate(lines)]
        rows = [row._replace(cells=row.cells[1:]) if row.cells[0] == "#" else row for row in rows]
    else:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows = []
        line_index = 0
        for cells in reader:
            is_quoted_row = len(cells) == 1 and f'{delimiter}"' in cells[0]
            rows.append(_Row(line_index, next(csv.reader(cells, delimiter=delimiter)) if is_quoted_row else cells))
            line_index = reader.line_num
    return [row for row in rows if "".join(row.cells).strip()]


def _merge_unit_rows(header: list[str], rows: list[_Row]) -> tuple[list[str], list[_Row]]:
    """Append the units in the rows below ``header`` to its names, and return it with the data rows."""
    for index, row in enumerate(rows):
        if row.count_numbers():
            return header, rows[index:]
        units = {column: cell for column, cell in enumerate(row.cells) if UNIT_CELL.fullmatch(cell)}
        header = [f"{name} {units[column]}" if column in units else name for column, name in enumerate(header)]
    return header, []


def _build_table(
    path: Path, encoding: str, delimiter: str, header: list[str], lines: list[str], data_rows: list[_Row]
) -> Table:
    return Table(path, encoding, delimiter, header, lines[: data_rows[0].line_index], [row.cells for row in data_rows])
