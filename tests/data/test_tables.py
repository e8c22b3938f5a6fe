import csv
import gzip
import json
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from doubledescent.data import limits
from doubledescent.data.cells import as_days, as_numbers, parse_number
from doubledescent.data.source import load_source
from doubledescent.data.tables import read_table, write_csv
from doubledescent.errors import InputError, TooLargeError

_rng = np.random.default_rng(0)
CLEAN = pd.DataFrame(
    {
        "age": _rng.integers(18, 80, 30),
        "income": _rng.normal(3000, 2000, 30).round(2),
        "city": _rng.choice(["Zürich", "Lima, Peru", "Oslo"], 30),
        "score": np.where(np.arange(30) == 4, np.nan, _rng.normal(size=30).round(3)),
        "Sale Price": _rng.uniform(1, 9, 30).round(2),
    }
)
COMMAS = CLEAN.to_csv(index=False, lineterminator="\n")
SEMICOLONS = CLEAN.to_csv(index=False, sep=";", decimal=",", lineterminator="\n")
HEADER, *LINES = COMMAS.splitlines(keepends=True)
BODY = "".join(LINES)

SAVED = {
    "semicolons and decimal commas": SEMICOLONS,
    "thousands points": re.sub(r"(\d)(\d{3},)", r"\1.\2", SEMICOLONS),
    "thousands spaces": re.sub(r"(\d)(\d{3},)", "\\1\u202f\\2", SEMICOLONS),
    "quoted decimal commas": CLEAN.to_csv(index=False, decimal=","),
    "tabs": CLEAN.to_csv(index=False, sep="\t"),
    "byte-order mark": COMMAS.encode("utf-8-sig"),
    "UTF-16": COMMAS.encode("utf-16"),
    "CRLF": COMMAS.replace("\n", "\r\n"),
    "CR": COMMAS.replace("\n", "\r"),
    "title": "Sales, by region; 2024\n\n" + COMMAS,
    "padded title": "Sales;;;;\nRows;30;;;\n;;;;\n" + SEMICOLONS,
    "comment": "# age, income, city, score, price, made by a script\n" + COMMAS,
    "separator line": "sep=;\n" + SEMICOLONS,
    "empty rows": HEADER + "\n".join(LINES) + ",,,,\n  \n",
    "spaces after separators": CLEAN.to_csv(index=False, sep="|", quoting=csv.QUOTE_ALL).replace("|", ", "),
    "trailing separators": HEADER + BODY.replace("\n", ",\n"),
    "units": HEADER + "years,EUR,,-,k€\n" + BODY,
    "totals": COMMAS + "Total,1,,2,3\n",
    "unlabelled totals": COMMAS + f"{CLEAN.age.sum()},{CLEAN.income.sum()},Yhteensä,,{CLEAN['Sale Price'].sum()}\n",
    "footnote": COMMAS + "\nSource: our survey\n",
    "repeated header": HEADER + "".join(LINES[:9]) + HEADER + "".join(LINES[9:]),
    "cut-off last line": COMMAS + "51,20",
    "n/a and typographic minus": COMMAS.replace(",,", ",n/a,").replace("-", "−"),
}


def saved(tmp_path, content, name="table.csv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


def assert_clean(path):
    pd.testing.assert_frame_equal(read_table(path).reset_index(drop=True), CLEAN, check_dtype=False, check_exact=True)
    assert load_source(path, target=" sale  PRICE").fingerprint == load_source(CLEAN, target="Sale Price").fingerprint


@pytest.mark.parametrize("way", SAVED)
def test_a_table_saved_in_any_way_reads_as_the_clean_one(way, tmp_path):
    assert_clean(saved(tmp_path, SAVED[way]))


def test_every_format_reads_alike(tmp_path):
    CLEAN.to_parquet(tmp_path / "a.parquet")
    CLEAN.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    CLEAN.to_json(tmp_path / "a.json", orient="records", indent=1)
    saved(tmp_path, gzip.compress(COMMAS.encode()), "A.CSV.GZ")
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"About": ["our sales"]}).to_excel(book, sheet_name="Notes")
        CLEAN.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
    for path in tmp_path.iterdir():
        assert_clean(path)


def test_rows_that_are_left_out_are_named(tmp_path):
    notes = repr(load_source(saved(tmp_path, "Sales\n" + SAVED["totals"]), target="Sale Price"))
    assert "column names of table.csv are in row 2" in notes and "row 33 of table.csv, which holds totals" in notes


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a;b\n1,234;2,5\n", [1.234]),
        ("a;b\n1.234;2,5\n", [1234]),
        ("a;b\n1.234;2.5\n", [1.234]),
        ('a,b\n"1,234",2.5\n', [1234]),
        ("a,b\n1.234,2\n", [1.234]),
        ("a\tb\n1.234\t2\n", [1.234]),
        ('a,b\n"$1,200.50",1\n(3),1\n12%,1\n-,1\n', [1200.5, -3, 0.12, np.nan]),
        ("a,b\n1,inf\n,2\n1e-3,\n", [1, np.nan, 0.001]),
        ("a\n1.5\n\n2\n", [1.5, 2]),
        ("Made by,Ann\n\na,b\n" + "1,2\n" * 5, [1] * 5),
        (",0,1,a\n0,5,6,7\n1,8,9,3\n", [7, 3]),
        ("kind,a\ngood,1\nbad,2\ngood,3\nbad,4\naverage,5\n", [1, 2, 3, 4, 5]),
    ],
)
def test_values(text, expected, tmp_path):
    np.testing.assert_array_equal(as_numbers(read_table(saved(tmp_path, text))["a"]), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;b\n7;1\n1,234;2\n", "row 3: '1,234' could be 1234 or 1.234"),
        ("a;b\n1.234;2\n", "row 2: '1.234' could be 1.234 or 1234"),
        ("a;b\n1.5;2\n2.5;2\n\n1,5;2\n", "row 5: '1,5' has another decimal mark"),
        ("a,b\n1,2\n1,5,2\n3,4\n", "Row 3 of table.csv has 3 cells, but the header in row 1 has 2"),
        ("a,b,c\n1,2\n3,4,5\n", "Row 2 of table.csv has 2 cells"),
        ('a,b\n1,x\n2,"y\n3,z\n', "from row 3 on.*quote"),
        ("a,b\n", "no rows"),
        (",,\n,,\n", "no table"),
        ("", "is empty"),
    ],
)
def test_an_ambiguous_or_broken_file_gets_its_cause(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        as_numbers(read_table(saved(tmp_path, text))["a"])


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.csv.gz", "a.jsonl", "a.pkl"])
def test_a_file_of_another_kind_is_refused(name, tmp_path):
    with pytest.raises(InputError, match=name):
        read_table(saved(tmp_path, COMMAS, name))


@pytest.mark.parametrize("word", ["ｒｏｕｎｄ", "−3 €", "é"])
def test_a_rare_or_late_character_in_utf8_is_read_as_written(word, tmp_path):
    for rows in (10, 30_000):
        assert read_table(saved(tmp_path, "a,b\n" + "blue,flat\n" * rows + f"red,{word}\n"))["b"].iloc[-1] == word


def test_a_windows_code_page_keeps_every_number_and_category(tmp_path):
    table = read_table(saved(tmp_path, COMMAS.encode("cp1252")))
    np.testing.assert_array_equal(table.drop(columns="city"), CLEAN.drop(columns="city"))
    np.testing.assert_array_equal(pd.factorize(table["city"])[0], pd.factorize(CLEAN["city"])[0])


def test_long_identifiers_and_codes_keep_their_text(tmp_path):
    table = read_table(saved(tmp_path, "id,region,ok\n90071992547409931234,NA,TRUE\n90071992547409931235,EU,\n"))
    assert table["id"].nunique() == 2 and list(table["region"]) == ["NA", "EU"]
    np.testing.assert_array_equal(as_numbers(table["ok"]), [1, np.nan])


def test_json_lines_may_be_sparse_nested_and_cut_off(tmp_path):
    records = [{"step": 1, "val": {"loss": 0.5}}, {"step": 2}, {"step": 3, "val": {"loss": "NaN"}}]
    table = read_table(saved(tmp_path, "\n".join(map(json.dumps, records)) + '\n{"step": 4, "va', "log.jsonl"))
    np.testing.assert_array_equal(table[["step", "val.loss"]], [[1, 0.5], [2, np.nan], [3, np.nan]])


@pytest.mark.parametrize(
    "layout", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y %H:%M"]
)
def test_dates(layout):
    days = pd.date_range("2024-01-02", periods=30, freq="5D")
    np.testing.assert_array_equal(as_days(pd.Series(days.strftime(layout))), 19_724 + 5 * np.arange(30))


def test_dates_that_read_two_ways_are_refused():
    with pytest.raises(InputError, match="row 1: '01/02/2024' could have the day or the month first"):
        as_days(pd.Series(["01/01/2024", "01/02/2024"], name="day"))


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=8), st.sampled_from([",.", ".,", " ,", "'."]))
def test_numbers_survive_any_separators(tmp_path_factory, numbers, marks):
    texts = [f"{number:,.2f}".translate(str.maketrans(",.", marks)) for number in numbers]
    expected = [float(f"{number:.2f}") for number in numbers]
    path = saved(tmp_path_factory.mktemp("numbers"), "a;b\n" + "".join(f"{text};1\n" for text in texts))
    assert read_table(path)["a"].tolist() == [parse_number(text, marks[1]) for text in texts] == expected


def test_users_text_stays_text_in_spreadsheets(tmp_path):
    write_csv(
        pd.DataFrame({"=1+1": [-1.5, 2], "<script>": ["@SUM(A1)", "a\r=b"], "mixed": [-3, " +4"]}), tmp_path / "a.csv"
    )
    with (tmp_path / "a.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.reader(file))
    assert rows == [["'=1+1", "<script>", "mixed"], ["-1.5", "'@SUM(A1)", "-3"], ["2.0", "a\r=b", "' +4"]]


def test_a_file_past_the_limit_is_refused_even_when_compressed(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 2000)
    for path in (saved(tmp_path, COMMAS * 9), saved(tmp_path, gzip.compress((COMMAS * 9).encode()), "a.csv.gz")):
        with pytest.raises(TooLargeError, match="limit"):
            read_table(path)


def test_a_header_that_numpy_writes_as_a_comment(tmp_path):
    numbers = CLEAN[["age", "income"]]
    np.savetxt(tmp_path / "log.csv", numbers, delimiter=",", header="Made today\nage,income")
    read = load_source(tmp_path / "log.csv", target="age", task="regression")
    np.testing.assert_allclose(np.column_stack([read.targets, read.features]), numbers)


def test_a_table_large_enough_for_threads_keeps_every_value_in_its_column(tmp_path):
    rows = "".join(f"{row},25;-{row},5;{row}\n" for row in range(70_000))
    table = read_table(saved(tmp_path, f"a;b;c\n{rows}\n1.000,5;;7\n"))
    expected = np.arange(70_000)[:, None] * [1, -1, 1] + [0.25, -0.5, 0]
    np.testing.assert_array_equal(table, [*expected, [1000.5, np.nan, 7]])
