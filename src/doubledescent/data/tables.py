"""Reading and writing table files."""

import gzip
import math
import os
import re
import zipfile
import zlib
from itertools import islice
from pathlib import Path
from typing import Any

import chardet
import numpy as np
import pandas as pd
import pyarrow as pa

from doubledescent.data.cells import label
from doubledescent.data.delimited import find_separator, read_grid
from doubledescent.data.json_tables import read_json
from doubledescent.data.layout import HEAD_ROWS, Grid, column_names, data_rows, find_header, grid_from_rows
from doubledescent.data.limits import MAX_FILE_BYTES, require_file, require_values
from doubledescent.data.names import listed
from doubledescent.data.text_columns import typed_columns
from doubledescent.errors import InputError
from doubledescent.files import atomic_path

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_JSON = (".jsonl", ".ndjson", ".json")
_NOT_TABLES = (".npy", ".npz", ".pkl", ".pickle", ".pt", ".pth", ".h5", ".zip", ".feather")
_FORMATS = "CSV, TSV, Parquet, xlsx or JSON Lines"


def read_table(path: str | os.PathLike[str]) -> pd.DataFrame:
    """A CSV, TSV, Parquet, xlsx or JSON Lines file. Text files may be gzipped.

    Empty cells are NaN. The index is the file's own row numbers, and `.attrs["notes"]` says what was left out. A column
    with a cell that is no number, or whose decimal mark is in doubt, stays text: `as_numbers` then names the cell.
    """
    path = Path(path).expanduser()
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in _NOT_TABLES:
        raise InputError(f"{path.name} is not a table file. Save it as {_FORMATS}, or arrays as X and y in an .npz.")
    try:
        if suffix in (".parquet", ".pq"):
            frame = _read_parquet(path)
        elif suffix in _WORKBOOKS:
            frame = _read_workbook(path)
        else:
            frame = _read_text(path, is_json=suffix in _JSON)
    except InputError:
        raise
    except (OSError, EOFError, UnicodeError, OverflowError, zlib.error, zipfile.BadZipFile, pa.ArrowException) as error:
        reason = getattr(error, "strerror", None) or label(error)
        raise InputError(f"{path} cannot be read ({reason}). Give the path of a {_FORMATS} file.") from error
    pa.default_memory_pool().release_unused()  # Arrow would keep the cells' text for as long as the sweep runs
    if frame.empty:
        raise InputError(f"There are no rows of data in {path.name}.")
    frame.attrs.setdefault("notes", ())
    return frame


def write_csv(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write UTF-8 CSV atomically, without the index. Text that a spreadsheet would evaluate gets a leading '."""
    safe = frame.copy(deep=False)
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "biufmM":
            safe.isetitem(position, frame.iloc[:, position].astype(object).map(_inert))
    safe.columns = pd.Index([_inert(name) for name in frame.columns])
    with atomic_path(Path(path)) as temporary:
        safe.to_csv(temporary, index=False, encoding="utf-8", lineterminator="\r\n")


def _inert(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) else value


def _read_text(path: Path, is_json: bool) -> pd.DataFrame:
    text = _as_utf8(path)
    if is_json or text.startswith(b'{"'):
        return read_json(text.decode(), path.name)
    separator = find_separator(text)
    grid, notes = read_grid(text, separator, path.name)
    del text  # as large as the numbers that are about to be made
    return _frame(grid, path.name, notes, None if separator == ";" else ".", fixed=separator == ",")


def _as_utf8(path: Path) -> bytes:
    require_file(path.stat().st_size, 6, path.name)
    if path.suffix.lower() == ".gz":
        with gzip.open(path) as stream:
            require_file(stream.seek(MAX_FILE_BYTES + 1), 6, path.name)  # seeking measures without keeping
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        raw = file.read()
    encoding = chardet.detect(raw, max_bytes=len(raw) + 1)["encoding"]  # the first accent may come late
    if encoding is None:
        raise InputError(f"{path.name} is not text in a known encoding. Save it as UTF-8, in {_FORMATS}.")
    text = raw if encoding in ("ascii", "utf-8") else raw.decode(encoding).encode()
    if not text or text.isspace():
        raise InputError(f"{path.name} is empty.")
    return text


def _frame(grid: Grid, name: str, notes: list[str], usual_mark: str | None, fixed: bool) -> pd.DataFrame:
    kept, row_notes = data_rows(grid, name)
    require_values(len(kept) * len(grid.columns), 8, name)
    texts = grid.columns if kept.all() else [column.filter(pa.array(kept)) for column in grid.columns]
    columns = {
        column_name: values
        for column_name, heading, values in zip(
            column_names(grid.header), grid.header, typed_columns(texts, usual_mark, fixed), strict=True
        )
        if heading.strip() or not pd.isna(values).all()
    }
    frame = pd.DataFrame(columns, index=pd.Index(grid.first_row + np.flatnonzero(kept)), copy=False)
    notes = [*notes, *row_notes]
    if grid.first_row > 2:
        notes.insert(0, f"The column names of {name} are in row {grid.first_row - 1}. The rows above are left out.")
    if _ends_with_sums(frame):
        notes.append(f"Left out row {frame.index[-1]} of {name}, which holds totals.")
        frame = frame.iloc[:-1]
    frame.attrs = {"notes": tuple(notes), "decimal_mark_unknown": True}
    return frame


def _ends_with_sums(frame: pd.DataFrame) -> bool:
    """Whether most numbers in the last row are their columns' sums, under whatever label."""

    def is_sum(last: float, above: np.ndarray) -> bool:
        finite = np.isfinite(above)
        return math.isclose(last, above.sum(where=finite), rel_tol=1e-5) and int(np.count_nonzero(above[finite])) > 5

    if len(frame) < 10:
        return False
    columns = (cells.to_numpy(np.float64) for _, cells in islice(frame.items(), 50) if cells.dtype.kind in "iuf")
    sums = [is_sum(values[-1], values[:-1]) for values in columns if np.isfinite(values[-1]) and values[-1]]
    return 2 * sum(sums) > len(sums)


def _read_workbook(path: Path) -> pd.DataFrame:
    from python_calamine import CalamineError, CalamineWorkbook

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            require_file(sum(member.file_size for member in archive.infolist()), 6, path.name)
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names]
    except CalamineError as error:
        raise InputError(
            f"{path.name} cannot be read as a workbook ({label(error)}). Save it again as xlsx."
        ) from error
    sheet = max(sheets, key=lambda sheet: sheet.height * sheet.width)
    require_values(sheet.total_height * sheet.total_width, 100, path.name)
    rows = [[label(cell) for cell in row] for row in sheet.to_python(skip_empty_area=False)]
    if not any(map(any, rows[:HEAD_ROWS])):
        raise InputError(f"There is no table in the first {HEAD_ROWS} rows of {path.name}.")
    grid, notes = grid_from_rows(rows, find_header(rows), path.name)
    if len(sheets) > 1:
        notes.append(f"Of the sheets {listed(other.name for other in sheets)}, the largest is read: {sheet.name!r}.")
    return _frame(grid, path.name, notes, ".", fixed=True)


def _read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet as parquet

    with parquet.ParquetFile(path) as file:
        require_values(file.metadata.num_rows * file.metadata.num_columns, 24, path.name)
        groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
        require_file(sum(group.total_byte_size for group in groups), 3, path.name)
        frame = file.read().to_pandas()
    named_index = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(named_index) if named_index else frame
    frame.columns, frame.index = pd.Index(column_names(list(map(str, frame.columns)))), pd.RangeIndex(1, len(frame) + 1)
    frame.attrs = {}
    return frame
