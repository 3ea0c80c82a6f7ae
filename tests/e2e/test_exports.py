"""A result as an `.xlsx` file or as CSV for a spreadsheet: every value arrives, and none can be run."""

import csv
import io
import itertools
import re
import zipfile
from datetime import datetime
from xml.etree import ElementTree

import openpyxl
import pytest

from refusal import assert_refused

XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
SHEET_ROWS = 2**20
FORMULAS = ["=1+1", "+1+1", "-1+1", "@SUM(1)", "\t=1+1", "\r=1+1", " =1+1", "{=1+1}"]


def export(server, sql, accept=XLSX, path="/v1/sql"):
    return server.http("POST", path, sql, {"Accept": accept})


def sheet(server, sql):
    reply = export(server, sql)
    assert (reply.status, reply.headers["Content-Type"]) == (200, XLSX), reply.body[:500]
    (only,) = openpyxl.load_workbook(io.BytesIO(reply.body)).worksheets
    return only


def store(server, texts):
    """A query that gives the texts in order."""
    db = server.connect()
    db.execute("CREATE TABLE texts (id INT, text TEXT)")
    db.execute("INSERT INTO texts SELECT i, text FROM UNNEST(%s::text[]) WITH ORDINALITY AS u(text, i)", [texts])
    return "SELECT text FROM texts ORDER BY id"


def stored_texts(body):
    """The first sheet's texts as ECMA-376 has them read. openpyxl undoes only some of their `_xHHHH_` escapes."""
    with zipfile.ZipFile(io.BytesIO(body)) as file:
        cells = ElementTree.fromstring(file.read("xl/worksheets/sheet1.xml")).findall(".//{*}c")
    assert {cell.get("t") for cell in cells} == {"inlineStr"}
    # A cell's text may be in several runs, each of which is escaped by itself.
    return ["".join(unescaped(run.text) for run in cell.iterfind(".//{*}t")) for cell in cells]


def unescaped(text):
    return re.sub("_x([0-9A-Fa-f]{4})_", lambda escape: chr(int(escape[1], 16)), text)


def test_text_stays_text(server):
    texts = ["=1+1", "+1", "-1", "@SUM(1)", "{=1+1}", "007", "1e5", "2025-01-31", "TRUE", "#N/A", "'quoted", "1/2"]
    texts += ["  padded ", "a\nb", "<b>&amp;</b>", "<r>rich</r>", "é😀", "https://example.com/", "=" + "1+" * 200 + "1"]
    cells = [cell for (cell,) in sheet(server, store(server, texts)).iter_rows(min_row=2)]
    assert [(cell.data_type, cell.value, cell.hyperlink) for cell in cells] == [("s", text, None) for text in texts]


def test_control_characters_and_what_looks_like_their_escapes_arrive(server):
    texts = [f"a{chr(code)}b" for code in range(1, 32)]
    texts += ["a\r\nb", "_x000D_", "_x005F_", "_x005F_x000D_", "_x0041__x0042_", "_x000d_", "\x7f", "\ufffe\uffff"]
    texts += ["_x0041_x0042_"]
    assert stored_texts(export(server, store(server, texts)).body) == ["text", *texts]


def test_an_escapes_start_before_a_control_character_arrives(server):
    assert stored_texts(export(server, store(server, ["_x0041\r"])).body) == ["text", "_x0041\r"]


def test_names_stay_text_and_an_empty_result_has_them(server):
    found = sheet(server, 'SELECT 1 AS "=1+1", 2 AS "<a>", 3 AS "007" WHERE false')
    assert [[(cell.data_type, cell.value) for cell in row] for row in found] == [
        [("s", "=1+1"), ("s", "<a>"), ("s", "007")]
    ]


def moment(text):
    return datetime.fromisoformat(text)


def test_a_value_is_a_number_or_a_date_only_if_a_spreadsheet_holds_it_exactly(server):
    cells = {
        "true": True,
        "NULL::int": None,
        "-42": -42,
        "999999999999999": 999_999_999_999_999,
        "1234567890123456": "1234567890123456",
        "-9223372036854775807": "-9223372036854775807",
        "12.50::decimal(38,18)": 12.5,
        "0.000000000000000001": 1e-18,
        "12345678901234.567": "12345678901234.567",
        "0.1::double precision": 0.1,
        "0.1::real": 0.1,
        "'1.5e-300'::double precision": 1.5e-300,
        "'NaN'::double precision": "NaN",
        "'-Infinity'::double precision": "-Infinity",
        "DATE '2025-01-31'": moment("2025-01-31"),
        "DATE '1900-03-01'": moment("1900-03-01"),
        "DATE '1900-02-28'": "1900-02-28",
        "DATE '1815-06-18'": "1815-06-18",
        "DATE '9999-12-31'": moment("9999-12-31"),
        "TIMESTAMP '2025-01-31 23:59:59'": moment("2025-01-31 23:59:59"),
        "TIMESTAMP '1969-12-31 10:00:00.125'": moment("1969-12-31 10:00:00.125"),
        "TIMESTAMP '2025-01-31 10:00:00.000001'": "2025-01-31 10:00:00.000001",
        "TIMESTAMPTZ '2025-01-31 12:00:00+02'": "2025-01-31 10:00:00+00:00",
        "INTERVAL '-1 day'": "-1 days",
        "ARRAY[1, 2]": "[1,2]",
        "'\"=1\"'::jsonb": '"=1"',
    }
    columns = ", ".join(f"{value} AS c{at}" for at, value in enumerate(cells))
    _, row = sheet(server, f"SELECT {columns}").values
    assert {sql: (type(value), value) for sql, value in zip(cells, row, strict=True)} == {
        sql: (type(value), value) for sql, value in cells.items()
    }


def test_the_longest_text_that_a_cell_holds_and_one_longer(server):
    for letter, count in (("x", 32_767), ("é", 32_767), ("😀", 16_383)):
        assert sheet(server, f"SELECT repeat('{letter}', {count})")["A2"].value == letter * count
        longer = f"SELECT repeat('{letter}', n) AS essay FROM (VALUES (1), ({count + 1})) AS v(n) ORDER BY n"
        assert_refused(export(server, longer), 400, "54", "essay", "row 2", "CSV")


def test_rows_that_a_sheet_cannot_hold_go_on_to_the_next(server):
    # Only the rows around the break have a value, which keeps the file small.
    last = SHEET_ROWS + 1
    reply = export(
        server, f"SELECT CASE WHEN n > {last - 4} THEN n END AS n FROM generate_series(1, {last}) AS g(n) ORDER BY g.n"
    )
    assert reply.status == 200, reply.text
    first, second = openpyxl.load_workbook(io.BytesIO(reply.body), read_only=True).worksheets
    ending = first.iter_rows(min_row=SHEET_ROWS - 1, values_only=True)
    assert list(ending) == [(last - 3,), (last - 2,)]
    assert list(second.values) == [("n",), (last - 1,), (last,)]


def test_a_result_of_many_batches_is_whole(server):
    found = sheet(server, "SELECT n, 'row ' || n AS text FROM generate_series(1, 20000) AS g(n) ORDER BY n")
    assert list(found.values) == [("n", "text"), *((n, f"row {n}") for n in range(1, 20_001))]


def test_a_failing_query_gives_its_error_and_no_file(server):
    assert_refused(export(server, "SELECT 1 / (n - 20000) FROM generate_series(1, 20000) AS g(n)"), 400, "22012")


def guarded_csv(server, sql, separator=","):
    reply = export(server, sql, "text/csv", "/v1/sql?escape_formulas=all")
    assert reply.status == 200, reply.text
    return list(csv.reader(io.StringIO(reply.text, newline=""), delimiter=separator))


def formulas_among(rows):
    return [cell for row in rows for cell in row if cell.lstrip().startswith(("=", "+", "-", "@"))]


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_no_cell_of_a_guarded_csv_is_a_formula_whatever_its_separator(server, separator):
    pieces = ["", "a", ",", ";", "\t", "\n", "\r", '"', " "]
    texts = [f"{a}{b}{c}{sign}1+1" for a, b, c in itertools.product(pieces, repeat=3) for sign in "=+-@"]
    store(server, texts)
    for columns in ('text AS "=a;=b"', "id, text, text AS again", "ARRAY[text], to_jsonb(text), STRUCT(text AS a)"):
        rows = guarded_csv(server, f"SELECT {columns} FROM texts", separator)
        assert len(rows) > len(texts)
        assert formulas_among(rows) == [], columns


def test_a_guard_adds_only_apostrophes_and_only_where_they_are_needed(server):
    texts = [*FORMULAS, "a;=1", "a\n-1", "a=1", "a-b", "a;b", 'say "hi"', "é"]
    rows = guarded_csv(server, store(server, texts))[1:]
    assert [text.replace("'", "") for (text,) in rows] == texts
    assert [text for (text,) in rows[-5:]] == texts[-5:]
    assert guarded_csv(server, "SELECT -1 AS a, -1.5 AS b, '-1' AS c")[1] == ["-1", "-1.5", "'-1"]


def test_an_enums_label_is_guarded_too(server):
    server.sql("CREATE TYPE sign AS ENUM ('=1+1')")
    assert guarded_csv(server, "SELECT '=1+1'::sign AS s") == [["s"], ["'=1+1"]]


def test_an_unknown_way_of_guarding_is_refused(server):
    assert_refused(
        export(server, "SELECT '=1'", "text/csv", "/v1/sql?escape_formulas=some"), 400, "", "escape_formulas"
    )
