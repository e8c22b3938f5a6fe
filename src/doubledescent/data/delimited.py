"""CSV and TSV text as a grid of cells. The text stays in UTF-8 bytes, which Arrow reads without a copy."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

import pyarrow as pa
import pyarrow.csv as arrow_csv

from doubledescent.data.layout import HEAD_ROWS, Grid, find_header, grid_from_rows
from doubledescent.data.limits import require_file
from doubledescent.errors import InputError

_SEPARATORS = "\t;|,"  # commas come last in a tie, since they also occur in numbers and names
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


def find_separator(text: bytes) -> str:
    """The separator that cuts the most of the first lines into the same number of cells.

    >>> find_separator(b"Prices, 2024\\na;b\\n1,5;2,5\\n")
    ';'
    """

    def agreement(separator: str) -> int:
        try:
            widths = Counter(len(row) for row in islice(_reader(text, separator), HEAD_ROWS) if len(row) > 1)
        except csv.Error:
            return 0
        return max(widths.values(), default=0)

    return max(_SEPARATORS, key=agreement)


def read_grid(text: bytes, separator: str, name: str) -> tuple[Grid, list[str]]:
    """The cells, and notes on rows that were left out."""
    reader = _reader(text, separator)
    try:
        head, line_counts = zip(*((row, reader.line_num) for row in islice(reader, HEAD_ROWS)), strict=True)  # type: ignore[attr-defined]
    except csv.Error as error:
        raise _broken_quotes(name, error, 1) from error
    if not any(cell.strip() for row in head for cell in row):
        raise InputError(f"There is no table in the first {HEAD_ROWS} rows of {name}.")
    start = find_header(list(head))
    *_, header_end = islice(_LINE.finditer(text), line_counts[start])
    if (columns := _regular_columns(text, header_end.end(), separator, len(head[start]))) is not None:
        return Grid(head[start], columns, start + 2), []
    require_file(len(text), 20, name)
    rows: list[list[str]] = []
    try:
        rows.extend(_reader(text, separator, strict=True))
    except csv.Error as error:
        raise _broken_quotes(name, error, len(rows) + 1) from error
    return grid_from_rows(rows, start, name)


def _regular_columns(text: bytes, offset: int, separator: str, width: int) -> list[pa.ChunkedArray] | None:
    """Arrow's fast reading of the text from `offset` on, if every row is as wide as the header and quotes are plain."""
    quoted = b'"' in text
    if quoted and (text.count(b'"') % 2 or f'{separator} "'.encode() in text):
        return None
    names = [str(position) for position in range(width)]
    try:
        return arrow_csv.read_csv(
            pa.py_buffer(text)[offset:],
            arrow_csv.ReadOptions(column_names=names, block_size=max(2**22, 2**12 * width)),
            arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=quoted, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        ).columns
    except pa.ArrowInvalid:
        return None


def _reader(text: bytes, separator: str, strict: bool = False) -> Iterator[list[str]]:
    lines = io.TextIOWrapper(io.BytesIO(text), encoding="utf-8", newline="")
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _broken_quotes(name: str, error: csv.Error, row: int) -> InputError:
    return InputError(f"{name} cannot be read from row {row} on ({error}). Look for a quote that is not closed.")
