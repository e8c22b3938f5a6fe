"""Numbers, dates and labels from a table's cells, as people and spreadsheets write them."""

import datetime
import re
import unicodedata
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from doubledescent.data.names import loose
from doubledescent.errors import InputError

NO_VALUE = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "<na>", "nat", "?", "\\n"})
# These can be labels, so they mean an empty cell only among numbers or dates.
NO_NUMBER = NO_VALUE | {"none", "missing", "n.a.", "-", "--", "–", "—", ".", "..", "#div/0!", "#value!", "#num!"}

_UNITS = "$€£¥₹%"
_TIDY = str.maketrans({"−": "-", "’": " ", "'": " ", "\xa0": " ", "\u202f": " ", "\u2009": " "})
NUMBER_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group} ]\d{{3}})+|[1-9]\d?(?:[{group}]\d\d)+[{group}]\d{{3}})"
        rf"(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?|[+-]?inf(?:inity)?",
        re.IGNORECASE | re.ASCII,
    )
    for mark, group in (".,", ",.")
}
_PLAIN_NUMBER = re.compile(r"-?\d+(?:\.\d+)?", re.ASCII)  # most cells, which need no tidying
_CLOCK = r"(?:[T ,]+\d{1,2}:\d\d.*)?"
_YEAR_FIRST = re.compile(rf"\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}{_CLOCK}|\d{{4}}-(?:0\d|1[0-2])")
_YEAR_LAST = re.compile(rf"(\d{{1,2}})([-/.])(\d{{1,2}})\2(?:\d{{4}}|\d\d){_CLOCK}")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_NAMED_MONTH = re.compile(
    rf"(?:[a-z]+day,? )?(?:\d{{1,2}}[- ]{_MONTH}[- ,]+\d{{2,4}}|{_MONTH} (?:\d{{1,2}},? )?\d{{4}}){_CLOCK}",
    re.IGNORECASE,
)


def label(value: Any) -> str:
    """A cell as text, so that 1, 1.0 and " 1" are one label."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return unicodedata.normalize("NFC", " ".join(str(value).replace("\0", "").split()))


def distinct_labels(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """(codes, labels) with labels[codes] the column as text. The labels are sorted, and "" is an empty cell."""
    try:
        codes, values = pd.factorize(column)
    except TypeError as error:
        raise InputError(
            f"Column {column.name!r} holds lists or other nested values. Expand it into plain columns, or drop it."
        ) from error
    texts = [label(value) for value in values.tolist()] + [""] * bool((codes < 0).any())
    merged, labels = pd.factorize(np.array(texts, dtype=object), sort=True)
    return merged[codes], labels


def distinct_categories(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """As `distinct_labels`, with "Oslo", "OSLO" and "Oslo." as one. Codes as short as "Aa" and "aa" stay apart."""
    codes, labels = distinct_labels(column)
    plain = [loose(text).rstrip(".") for text in labels]
    folded = [word if len(word) > 2 or word == "no" else text for word, text in zip(plain, labels, strict=True)]
    merged, categories = pd.factorize(np.array(folded, dtype=object), sort=True)
    return merged[codes], categories


def parse_number(text: str, mark: str) -> float | None:
    """The number that `text` spells with this decimal mark, NaN for no value, and None if it spells none.

    >>> parse_number("1.234,5 €", ","), parse_number("(12.5%)", "."), parse_number("1,5", ".")
    (1234.5, -0.125, None)
    """
    if mark == "." and _PLAIN_NUMBER.fullmatch(text):
        return float(text)
    if text.lower() in NO_NUMBER:
        return np.nan
    bare = text.translate(_TIDY).strip(_UNITS + " ")
    if bare.startswith("(") and bare.endswith(")"):
        bare = "-" + bare[1:-1]
    elif bare.endswith("-"):
        bare = "-" + bare[:-1]
    sign = "-" if bare.startswith("-") else ""
    bare = sign + bare.removeprefix("-").strip(_UNITS + " ")
    if not NUMBER_PATTERNS[mark].fullmatch(bare):
        return None
    number = float(bare.replace(" ", "").replace("," if mark == "." else ".", "").replace(",", "."))
    return number / 100 if "%" in text else number


def parse_numbers(labels: Iterable[str], mark: str) -> np.ndarray | None:
    """All the labels as numbers, or None as soon as one is not."""
    numbers = []
    for text in labels:
        if (number := parse_number(text, mark)) is None:
            return None
        numbers.append(number)
    return np.array(numbers, dtype=np.float64)


def is_number(text: str) -> bool:
    """Whether the text spells a number with either decimal mark."""
    spelled = parse_number(text, ".") is not None or parse_number(text, ",") is not None
    return spelled and text.lower() not in NO_NUMBER


def is_date(text: str) -> bool:
    """Whether the text is laid out as a date."""
    return any(pattern.fullmatch(text) for pattern in (_YEAR_FIRST, _YEAR_LAST, _NAMED_MONTH))


def kind_of(column: pd.Series) -> str:
    """One of "number", "date" and "category", by the dtype or else by what most of the filled cells hold."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "category"
    if column.dtype.kind in "biufcmM":
        return "date" if column.dtype.kind == "M" else "number"
    codes, labels = distinct_labels(column.dropna().iloc[:: 1 + int(column.count()) // 1000])
    counts = np.bincount(codes, minlength=len(labels)) * [text.lower() not in NO_NUMBER for text in labels]
    for kind, holds in (("number", is_number), ("date", is_date)):
        fits = np.array([holds(text) for text in labels], dtype=bool)
        # A few numbers among other labels, as in 2, 3, 4, "5+", are categories.
        clean, many = not counts[~fits].any(), fits.sum() > 10 or kind == "date"
        if fits.any() and (clean or (many and counts[fits].sum() > 0.8 * counts.sum())):
            return kind
    # Taking "12.5 kg" for a category would hide a quantity. As a number, it gets a message that names the cell.
    units = [unit for amount, _, unit in (text.rpartition(" ") for text in labels) if is_number(amount)]
    return "number" if len(units) > max(10, 0.8 * len(labels)) and len(set(units)) <= 3 else "category"


def as_numbers(column: pd.Series) -> np.ndarray:
    """The column in float64, with NaN for empty cells. A cell that is no number, or could be two, is an error."""
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    if column.dtype.kind in "biuf":
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    if column.dtype == object and all(isinstance(value, Real | np.bool_) for value in column.dropna()):
        return column.where(column.notna(), np.nan).to_numpy(dtype=np.float64)
    codes, labels = distinct_labels(column)
    point, comma = parse_numbers(labels, "."), parse_numbers(labels, ",")
    if point is not None and comma is not None:
        differs = (point != comma) & ~np.isnan(point)
        if differs.any() and (column.attrs.get("decimal_mark_unknown") or any("," in text for text in labels)):
            row = int(np.argmax(differs[codes]))
            reason = f"could be {point[codes[row]]:g} or {comma[codes[row]]:g}"
            raise cell_error(column, row, reason, "Save numbers with a decimal point and no thousands separators.")
    if (numbers := point if point is not None else comma) is not None:
        return numbers[codes]
    misfits = min((np.array([parse_number(text, mark) is None for text in labels])[codes] for mark in ".,"), key=np.sum)
    row = int(np.argmax(misfits))
    reason = "has another decimal mark than other cells" if is_number(labels[codes[row]]) else "is not a number"
    raise cell_error(column, row, reason, "Correct or empty the cell, or drop the column.")


def as_days(column: pd.Series, day_first: bool | None = None) -> np.ndarray:
    """Dates as float64 days since 1970 in UTC, with NaN for empty cells."""
    if column.dtype.kind == "M":
        return _days(pd.to_datetime(column, utc=True))
    codes, labels = distinct_labels(column)
    dated = np.array([is_date(text) for text in labels], dtype=bool)
    if day_first is None:
        day_first = is_day_first(column)
    texts = pd.Series(labels).where(dated)
    days = _days(pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce"))
    for position in np.flatnonzero(dated & np.isnan(days)):
        first = bool(day_first and _YEAR_LAST.fullmatch(labels[position]))
        moment = pd.to_datetime(labels[position], format="mixed", dayfirst=first, utc=True, errors="coerce")
        days[position] = np.nan if pd.isna(moment) else moment.timestamp() / 86_400
    bad = np.isnan(days) & np.array([text.lower() not in NO_NUMBER for text in labels], dtype=bool)
    if bad.any():
        raise cell_error(column, int(np.argmax(bad[codes])), "is not a date", "Write dates as 2024-12-31.")
    return days[codes]


def is_day_first(column: pd.Series) -> bool | None:
    """Whether dates such as 01/02/2024 put the day first, as the column's other dates show. None if it has none."""
    if column.dtype.kind == "M":
        return None
    codes, labels = distinct_labels(column)
    matches = [_YEAR_LAST.fullmatch(text) for text in labels]
    first, second = (
        np.array([(int(match[1]), int(match[3])) if match else (0, 0) for match in matches]).reshape(-1, 2).T
    )
    if (first == second).all():
        return None
    day_first, month_first = bool((first > 12).any()), bool((second > 12).any())
    if day_first != month_first:
        return day_first
    if not day_first and all(match[2] == "." for match in matches if match):  # nobody puts the month first with dots
        return True
    row = int(np.argmax((second > 12 if day_first else first != second)[codes]))
    reason = "puts the month first, unlike other cells" if day_first else "could have the day or the month first"
    raise cell_error(column, row, reason, "Write dates as 2024-12-31, or drop the column.")


def _days(moments: pd.Series) -> np.ndarray:
    seconds = (moments - datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)).dt.total_seconds()
    return seconds.to_numpy(dtype=np.float64, na_value=np.nan) / 86_400


def cell_error(column: pd.Series, position: int, reason: str, remedy: str) -> InputError:
    """An error that names the cell. The index of a table read from a file is the file's row numbers."""
    value = label(column.iloc[position])[:40]
    return InputError(f"Column {column.name!r}, row {column.index[position]}: {value!r} {reason}. {remedy}")
