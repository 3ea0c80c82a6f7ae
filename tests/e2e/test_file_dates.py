"""Dates and times in text: the order of day and month, patterns and zones."""

import pytest

from file_bytes import PAST_THE_SAMPLE, jsonl, save
from product import command, run

pytest_plugins = "routes"

DATA = ("--data-dir", "data")


def days(*values):
    return "d\n" + "".join(f"{value}\n" for value in values)


@pytest.mark.parametrize(
    "values, expected",
    [
        (["13/02/2025", "01/03/2025"], ["2025-02-13", "2025-03-01"]),
        (["01/03/2025", "02/14/2025"], ["2025-01-03", "2025-02-14"]),
        (["01-03-2025", "13-02-2025"], ["2025-03-01", "2025-02-13"]),
        (["03.01.2025", "12.25.2025"], ["2025-03-01", "2025-12-25"]),
        (["03.01.2025", "12.11.2025"], ["2025-01-03", "2025-11-12"]),
    ],
    ids=["day_first", "month_first", "dashes", "dots_month_first", "dots_with_no_evidence"],
)
def test_one_value_settles_the_order_of_its_column(read, values, expected):
    read(days(*values), "d DATE").gives(*[(day,) for day in expected])


def test_the_order_is_settled_for_an_inferred_column(scan):
    assert scan(days("13/02/2025", "01/03/2025")).gives(("2025-02-13",), ("2025-03-01",)).types == {"d": "DATE"}


def test_each_column_has_its_own_order_in_json_and_in_times(read):
    text = jsonl({"d": "01/03/2025", "at": "01/03/2025 10:00"}, {"d": "13/02/2025", "at": "02/14/2025 11:30"})
    outcome = read(text, "d DATE, at TIMESTAMP", "a.jsonl")
    outcome.gives(("2025-03-01", "2025-01-03 10:00:00"), ("2025-02-13", "2025-02-14 11:30:00"))


def test_the_value_that_settles_the_order_may_be_far_ahead(read):
    text = days(*["01.03.2025"] * PAST_THE_SAMPLE, "02.14.2025")
    outcome = read(text, "d DATE", query="SELECT d, COUNT(*) FROM t GROUP BY d")
    outcome.gives(("2025-01-03", PAST_THE_SAMPLE), ("2025-02-14", 1))


def test_a_value_in_the_other_order_is_a_bad_record(read):
    read(days("13/02/2025", "02/14/2025"), "d DATE").fails("02/14/2025", line=3)


def test_an_inferred_column_is_never_read_in_both_orders(scan):
    outcome = scan(days("13/02/2025", "02/14/2025"))
    if outcome.error:
        outcome.fails("02/14/2025", line=3)
    else:
        outcome.gives(("13/02/2025",), ("02/14/2025",)).warns('"d"')


def test_skipping_keeps_the_dates_of_the_first_order(scan):
    text = days("03.01.2025", "12.25.2025", "25.12.2025")
    scan(text, "d DATE", skip=True).gives(("2025-03-01",), ("2025-12-25",)).warns()


@pytest.mark.parametrize("value", ["01/03/2025", "01-03-2025"])
def test_with_no_evidence_slashes_and_dashes_need_the_option(read, value):
    read(days(value), "d DATE").fails("date_format", line=2)


def test_the_order_holds_across_files(scan):
    files = {"1.csv": days("02.14.2025"), "2.csv": days("01.03.2025")}
    scan(files).gives(("2025-02-14",), ("2025-01-03",))
    scan(files, "d DATE").gives(("2025-02-14",), ("2025-01-03",))
    scan(files | {"2.csv": days("13.02.2025")}, "d DATE").fails("2.csv:2")


def test_the_order_holds_across_restarts(tmp_path):
    script = "CREATE TABLE t (d DATE) WITH (connector = 'file', path = 'in'); SELECT d FROM t ORDER BY d"
    save(tmp_path, {"in/1.csv": days("02/14/2025")})
    assert run(script, *DATA, cwd=tmp_path) == [{"d": "2025-02-14"}]
    (tmp_path / "in/1.csv").unlink()
    save(tmp_path, {"in/2.csv": days("01/03/2025")})
    assert run(script, *DATA, cwd=tmp_path) == [{"d": "2025-01-03"}, {"d": "2025-02-14"}]
    save(tmp_path, {"in/3.csv": days("13/02/2025")})
    done = command("run", *DATA, "-c", script, cwd=tmp_path)
    assert done.returncode == 1 and "3.csv:2" in done.stderr, done.stdout + done.stderr


def test_the_name_of_a_zone_is_never_dropped(read):
    text = "at\n2025-03-01 10:00:00 EST\n2025-03-01 10:00:00 PST\n"
    read(text, "at TIMESTAMPTZ", timestamp_format="%Y-%m-%d %H:%M:%S %Z").fails("%Z")
    outcome = read(text, "at TIMESTAMPTZ")
    if outcome.error:
        outcome.fails("TIMESTAMPTZ")
    else:
        outcome.gives(("2025-03-01 15:00:00+00:00",), ("2025-03-01 18:00:00+00:00",))


def test_a_given_pattern_is_tried_first_in_inference(scan):
    outcome = scan("d,n\n20250301,7\n", date_format="%Y%m%d").gives(("2025-03-01", 7))
    assert outcome.types == {"d": "DATE", "n": "BIGINT"}


def test_years_of_two_digits_are_postgresqls(read, postgres):
    values = [f"01/03/{year:02}" for year in range(100)]
    expected = postgres.execute("SELECT to_date(v, 'DD/MM/YY')::text FROM unnest(%s::text[]) v", [values]).fetchall()
    read(days(*values), "d DATE", date_format="%d/%m/%y").gives(*expected)


@pytest.mark.parametrize(
    "kind, good, expected, bad",
    [
        ("TIMESTAMP", "2025-03-01 10:00:00+00:00", "2025-03-01 10:00:00", "2025-03-01 10:00:00+02:00"),
        ("DATE", "2025-03-01 00:00:00", "2025-03-01", "2025-03-01 23:59:00"),
    ],
    ids=["offset", "time"],
)
def test_text_that_says_more_than_its_column_holds_is_a_bad_record(read, kind, good, expected, bad):
    read(days(good), f"d {kind}").gives((expected,))
    read(days(good, bad), f"d {kind}").fails('"d"', line=3)
    read(jsonl({"s": [{"d": good}]}, {"s": [{"d": bad}]}), f"s STRUCT<d {kind}>[]", "a.jsonl").fails(line=2)


@pytest.mark.parametrize(
    "option, pattern, value",
    [
        ("timestamp_format", "%d/%m/%Y %H", "01/03/2025 15"),
        ("timestamp_format", "%Y%m%d%H", "2025030115"),
        ("timestamp_format", "%d/%m/%Y %I %p", "01/03/2025 03 PM"),
        ("date_format", "%d/%m/%Y %H:%M", "01/03/2025 15:00"),
    ],
)
def test_a_pattern_keeps_its_time_of_day(read, option, pattern, value):
    read(days(value), "d TIMESTAMP", **{option: pattern}).gives(("2025-03-01 15:00:00",))


def test_a_time_of_day_in_a_pattern_is_never_dropped(read):
    read(days("01/03/2025 03:30"), "d TIMESTAMP", timestamp_format="%d/%m/%Y %I:%M").fails("%p", line=2)
    read(days("01/03/2025 15:30"), "d DATE", date_format="%d/%m/%Y %H:%M").fails("as TIMESTAMP", line=2)
