"""JSON Lines and JSON documents as tables."""

import io
import json
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from doubledescent.data.layout import column_names
from doubledescent.data.limits import require_file, require_values
from doubledescent.data.text_columns import typed_columns
from doubledescent.errors import InputError


def read_json(text: str, name: str) -> pd.DataFrame:
    """One row per record. Nested keys become columns named outer.inner."""
    require_file(len(text), 12, name)
    records, notes = _json_records(text, name)
    for number, record in records.items():
        if not isinstance(record, dict):
            raise InputError(f"Row {number} of {name} is not a JSON object. Write one object of named values per line.")
    rows = [_flat(record) for record in records.values()]
    keys = list(dict.fromkeys(chain.from_iterable(rows)))
    require_values(len(rows) * len(keys), 32, name)
    columns = {key: _json_column([row.get(key) for row in rows]) for key in keys}
    frame = pd.DataFrame(columns, index=pd.Index(list(records))).set_axis(column_names(keys), axis=1)
    frame.attrs = {"notes": tuple(notes)}
    return frame


def _json_records(text: str, name: str) -> tuple[dict[int, Any], list[str]]:
    """Records by row number, from one object a line or from one JSON document."""
    lines = {number: line for number, line in enumerate(io.StringIO(text, newline=None), 1) if line.strip()}
    first = next(iter(lines.values())).strip()
    if len(lines) == 1 or first.startswith("[") or first == "{":
        return dict(enumerate(_document_records(_parse_json(text, 1, name)), 1)), []
    notes = []
    if not text.rstrip().endswith("}") and not text.endswith(("\n", "\r")):  # its writer was stopped in mid-line
        notes.append(f"Left out row {lines.popitem()[0]} of {name}, which is incomplete.")
    return {number: _parse_json(line.rstrip(), number, name) for number, line in lines.items()}, notes


def _parse_json(text: str, first_line: int, name: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line, reason = first_line + getattr(error, "lineno", 1) - 1, getattr(error, "msg", error)
        raise InputError(f"Row {line} of {name} is not valid JSON ({reason}). Correct or remove it.") from error


def _document_records(document: Any) -> list[Any]:
    """A list of records, an object that holds one such list, or an object of columns, as lists or by row label."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    lists = [value for value in document.values() if isinstance(value, list) and value]
    if len(tables := [value for value in lists if isinstance(value[0], dict)]) == 1:
        return tables[0]
    if len(lists) == len(document) and len(set(map(len, lists))) == 1:
        return [dict(zip(document, row, strict=True)) for row in zip(*lists, strict=True)]
    columns = [value for value in document.values() if isinstance(value, dict) and len(value) > 1]
    if columns and len(columns) == len(document) and all(column.keys() == columns[0].keys() for column in columns):
        return [{name: column[row] for name, column in document.items()} for row in columns[0]]  # as pandas writes
    return [document]


def _flat(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    if not prefix and dict not in map(type, record.values()):
        return record
    flat = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat.update(_flat(value, f"{prefix}{key}."))
        else:
            flat[prefix + key] = value
    return flat


def _json_column(values: list[Any]) -> Any:
    kinds = set(map(type, values))
    if float in kinds and kinds <= {float, int, type(None)}:
        return np.array(values, dtype=np.float64)
    if kinds == {int} and max(map(abs, values)) < 2**63:
        return np.array(values, dtype=np.int64)
    if list in kinds:
        return pd.Series(values, dtype=object).array
    text = pa.chunked_array([[None if value is None else str(value) for value in values]], pa.string())
    return typed_columns([text], ".", fixed=True)[0]
