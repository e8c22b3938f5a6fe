"""Typed columns from a file's text. The decimal mark is settled for the file as a whole."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from doubledescent.data.cells import NO_NUMBER, NO_VALUE, NUMBER_PATTERNS, parse_numbers

_GLANCE = 50  # cells that are tried before a whole column is
_SWAPPED_MARKS = bytes.maketrans(b".,", b",.")
_WORTH_THREADS = 200_000  # cells
_EXACT = 2**53  # larger whole numbers are identifiers, which floats would merge


def typed_columns(texts: list[pa.ChunkedArray], usual_mark: str | None, fixed: bool = False) -> list[Any]:
    """Numbers, booleans or text. A column that reads two ways, as 1,234 does, stays text unless others settle it.

    `usual_mark` is how to read 1.234 where no column shows the mark. If it is `fixed`, no column can overrule it.
    """
    if sum(map(len, texts)) < _WORTH_THREADS:
        readings = list(map(_readings, texts))
    else:
        with ThreadPoolExecutor(pa.cpu_count()) as pool:  # Arrow's kernels release the interpreter lock
            readings = list(pool.map(_readings, texts))
    shown = {mark for found in readings if len(found) == 1 for mark in found if mark}
    mark = next(iter(shown)) if len(shown) == 1 else None
    columns = []
    for text, found in zip(texts, readings, strict=True):
        if len(found) == 2:
            points = not pc.any(pc.match_substring(text, ",")).as_py()
            chosen = usual_mark if points and (fixed or not shown) else mark
            found = {chosen: found[chosen]} if chosen else {}
        columns.append(next(iter(found.values())) if found else _words(text))
    return columns


def _readings(text: pa.ChunkedArray) -> dict[str, np.ndarray]:
    """The column's numbers under each decimal mark that fits. The key is "" where the mark makes no difference."""
    glance = [cell.strip() for cell in (text.drop_null() if text.null_count else text)[:_GLANCE].to_pylist()]
    if not glance:
        return {"": np.full(len(text), np.nan)}
    if all(cell.lstrip("-").isdigit() for cell in glance) and (whole := _cast(text, pa.int64())) is not None:
        return {} if whole.dtype.kind == "f" and np.nanmax(np.abs(whole)) >= _EXACT else {"": whole}
    if all(cell.isdigit() and len(cell) > 15 for cell in glance):
        return {}
    attempts = {mark: _numbers(text, mark) for mark in ".," if parse_numbers(glance, mark) is not None}
    found = {mark: numbers for mark, numbers in attempts.items() if numbers is not None}
    if len(found) == 2 and np.array_equal(found["."], found[","], equal_nan=True):
        return {"": found["."]}
    return found


def _cast(text: pa.ChunkedArray, kind: pa.DataType) -> np.ndarray | None:
    try:
        return text.cast(kind).to_numpy()
    except pa.ArrowInvalid:
        return None


def _numbers(text: pa.ChunkedArray, mark: str) -> np.ndarray | None:
    """By the quickest of three routes that agree: a cast, a cast without separators, and cell by cell."""
    plain = text if mark == "." else _marks_swapped(text)
    if (numbers := _cast(plain, pa.float64())) is not None:
        return numbers
    text = _without(pc.utf8_trim_whitespace(text), NO_NUMBER)
    if pc.all(pc.match_substring_regex(text, f"^(?:{NUMBER_PATTERNS[mark].pattern})$"), min_count=0).as_py():
        for old, new in ((" ", ""), ("," if mark == "." else ".", ""), (",", ".")):
            text = pc.replace_substring(text, old, new)
        return _cast(text, pa.float64())
    encoded = text.fill_null("").combine_chunks().dictionary_encode()
    numbers = parse_numbers(encoded.dictionary.to_pylist(), mark)
    return None if numbers is None else numbers[encoded.indices.to_numpy()]


def _marks_swapped(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Points for commas and commas for points, in one pass over the cells' bytes."""
    chunks = []
    for chunk in text.chunks:
        validity, offsets, letters = chunk.buffers()
        buffers = [validity, offsets, letters and pa.py_buffer(letters.to_pybytes().translate(_SWAPPED_MARKS))]
        chunks.append(pa.Array.from_buffers(chunk.type, len(chunk), buffers, offset=chunk.offset))
    return pa.chunked_array(chunks, text.type)


def _without(text: pa.ChunkedArray, empty: frozenset[str]) -> pa.ChunkedArray:
    return pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(sorted(empty))), None, text)


def _words(text: pa.ChunkedArray) -> Any:
    text = pc.utf8_trim_whitespace(text)
    # Beside codes such as EU or Fe, NA is North America or sodium.
    codes = pc.any(pc.match_substring_regex(_without(text, NO_VALUE), "^[A-Z][A-Za-z]$")).as_py()
    answers = pc.any(pc.is_in(pc.ascii_lower(text), pa.array(["yes", "true"]))).as_py()
    text = _without(text, NO_VALUE - {"na"} if codes and not answers else NO_VALUE)
    lower = pc.ascii_lower(text)
    if pc.all(pc.is_in(lower.drop_null(), pa.array(["true", "false"]))).as_py():
        flags = pc.equal(lower, "true")
        return pd.array(flags.to_pylist(), dtype="boolean") if flags.null_count else flags.to_numpy()
    return text.to_pandas().array
