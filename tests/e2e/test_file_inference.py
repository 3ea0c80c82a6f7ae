"""Columns that come from the files: no type changes a value, and no field is lost."""

from decimal import Decimal

import pytest

from file_bytes import PAST_THE_SAMPLE, WRITERS, append, jsonl, parquet, save
from product import eventually, run
from topics import fresh

pytest_plugins = "routes"

DATA = ("--data-dir", "data")
# Each column's two values, and the type that keeps both.
KEPT = {
    "fraction": (["0.1", "2.5"], "DOUBLE"),
    "exponent": (["1.5e-3", "2.5"], "DOUBLE"),
    "id": (["9007199254740993", "1.5"], "DECIMAL(38,1)"),
    "money": (["12345678901234567.89", "1"], "DECIMAL(38,2)"),
    "huge": (["1" * 30 + "." + "1" * 12, "1"], "TEXT"),
    "acct": (["0012.50", "0013.50"], "TEXT"),
    "code": (["12E3", "4e10"], "TEXT"),
    "name": (["Nan", "Inf"], "TEXT"),
    "at": (["2025-03-01 10:00:00", "2025-03-01 10:00:00+02:00"], "TEXT"),
}


def test_each_type_keeps_the_values_that_were_sampled(scan):
    rows = [[values[at] for values, _ in KEPT.values()] for at in (0, 1)]
    outcome = scan("".join(",".join(row) + "\n" for row in [KEPT, *rows]))
    assert outcome.types == {name: kind for name, (_, kind) in KEPT.items()}, outcome
    kept = [values if kind == "TEXT" else map(Decimal, values) for values, kind in KEPT.values()]
    outcome.gives(*zip(*kept, strict=True))


def test_jsons_numbers_keep_their_digits_at_any_depth(scan):
    text = '{"id": 9007199254740993, "s": {"l": [12345678901234567.89]}}\n{"id": 1.5, "s": {"l": [1]}}\n'
    scan(text, name="a.jsonl").gives((9007199254740993, {"l": [Decimal("12345678901234567.89")]}), (1.5, {"l": [1]}))


def test_two_spellings_of_a_number_give_a_warning(scan):
    scan("version\n1.10\n1.1\n").warns("version")
    scan("price\n1.10\n1.25\n").gives((Decimal("1.1"),), (1.25,)).silently()


def test_points_that_may_part_thousands_need_the_option(scan):
    text, total = "ort;einwohner\nA;12.500\nB;950\nC;1.250\n", "SELECT SUM(einwohner) FROM t"
    scan(text, query=total).fails("einwohner", "decimal_comma")
    scan(text, query=total, decimal_comma=True).gives((14700,))
    scan(text, query=total, decimal_comma=False).gives((963.75,))
    scan(text + "D;0.25\n", query=total).gives((964,))
    scan(text.replace(";", ","), query=total).gives((963.75,))


def test_a_first_row_that_reads_as_data_needs_the_option(scan):
    files = {"part-0.csv": "1,2025-03-01,10.5\n2,2025-03-02,20.5\n3,2025-03-03,30.5\n"}
    rows = [(1, "2025-03-01", 10.5), (2, "2025-03-02", 20.5), (3, "2025-03-03", 30.5)]
    scan(files).fails("part-0.csv", "header")
    scan(files, header=False).gives(*rows)
    scan(files, header=True).gives(*rows[1:])


def test_a_header_of_words_over_words_is_a_header(scan):
    assert list(scan("name,city\nAl,Oslo\n").gives(("Al", "Oslo")).types) == ["name", "city"]


@pytest.mark.parametrize(
    "usual, late",
    [
        ("90210", "01234"),
        ("1.5", "12345678901234567.89"),
        ("12345678901234567.89", "1.234"),
        ("2025-03-01 10:00:00+02:00", "2025-03-01 10:00:00"),
    ],
    ids=["zero", "digits", "places", "zone"],
)
def test_a_late_value_that_its_inferred_type_would_change_is_a_bad_record(scan, usual, late):
    text = "v\n" + f"{usual}\n" * PAST_THE_SAMPLE + f"{late}\n"
    scan(text, query="SELECT DISTINCT v FROM t").fails(late, "declare", line=PAST_THE_SAMPLE + 2)


def test_a_declared_integer_takes_leading_zeros(read):
    read("zip\n01234\n", "zip BIGINT").gives((1234,))


@pytest.mark.parametrize("ending", WRITERS)
def test_the_columns_are_the_union_over_all_files(scan, ending):
    records = [{"id": 0}, {"id": 1, "refund": 5}, {"id": 2}]
    outcome = scan({f"{n}.{ending}": WRITERS[ending](record) for n, record in enumerate(records)})
    assert outcome.gives((0, None), (1, 5), (2, None)).types == {"id": "BIGINT", "refund": "BIGINT"}


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_every_header_and_footer_is_looked_at(external, ending):
    """Each file adds a column to those of the first, so no sample of the files has them all."""
    write = WRITERS[ending]
    files = {f"{n}.{ending}": write({"id": n} | ({f"c{n}": n} if n else {})) for n in range(40)}
    outcome = external(files, query="SELECT COUNT(*) FROM t WHERE false")
    assert set(outcome.gives((0,)).types) == {"id", *(f"c{n}" for n in range(1, 40))}
    save(external.folder / "d", {f"20a.{ending}": write({"id": 99, "refund": 5})})
    assert "refund" in external.ask("ALTER EXTERNAL TABLE t REFRESH").gives().types


def late_field():
    return jsonl({"id": 1}) * PAST_THE_SAMPLE + jsonl({"id": 2, "refund": 5})


def test_a_field_past_the_sample_becomes_a_sources_column(source):
    source(late_field(), name="a.jsonl", query="SELECT DISTINCT * FROM t").gives((1, None), (2, 5))


def test_a_field_that_a_query_meets_is_a_column_from_the_next_statement_on(external):
    external(late_field(), name="a.jsonl", query="SELECT MAX(id) FROM t").gives((2,)).warns("refund")
    external.ask("SELECT DISTINCT * FROM t").gives((1, None), (2, 5)).silently()


@pytest.mark.parametrize("ending", WRITERS)
def test_a_later_files_field_becomes_an_external_tables_column(external, ending):
    external({f"1.{ending}": WRITERS[ending]({"id": 1})}).gives((1,))
    save(external.folder / "d", {f"2.{ending}": WRITERS[ending]({"id": 2, "refund": 5})})
    external.ask("SELECT id FROM t").gives((1,), (2,)).warns("refund")
    external.ask().gives((1, None), (2, 5))


@pytest.mark.parametrize("ending", WRITERS)
def test_a_later_files_field_becomes_a_column_under_serve_and_lasts(serve, tmp_path, ending):
    write, rows = WRITERS[ending], "SELECT * FROM t ORDER BY id"
    script = """
        CREATE TABLE t WITH (connector = 'file', path = 'in');
        CREATE MATERIALIZED VIEW total AS SELECT SUM(id) FROM t;
    """
    save(tmp_path, {f"in/1.{ending}": write({"id": 1})})
    server = serve(script, *DATA)
    assert fresh(server, rows) == [(1,)]
    with server.frozen():
        save(tmp_path, {f"in/2.{ending}": write({"id": 2, "refund": 5})})
    eventually(lambda: server.sql("SELECT * FROM total"), [(3,)])
    assert server.sql(rows) == [(1, None), (2, 5)]
    server.kill()
    (tmp_path / f"in/2.{ending}").unlink()
    save(tmp_path, {f"in/3.{ending}": write({"id": 3})})
    expected = [{"id": 1, "refund": None}, {"id": 2, "refund": 5}, {"id": 3, "refund": None}]
    assert run(script + rows, *DATA, cwd=tmp_path) == expected


def test_a_field_in_an_appended_line_becomes_a_column(tmp_path):
    script = "CREATE TABLE t WITH (connector = 'file', path = 'a.jsonl'); SELECT * FROM t ORDER BY id"
    append(tmp_path / "a.jsonl", jsonl({"id": 1}))
    assert run(script, *DATA, cwd=tmp_path) == [{"id": 1}]
    append(tmp_path / "a.jsonl", jsonl({"id": 2, "refund": 5}))
    assert run(script, *DATA, cwd=tmp_path) == [{"id": 1, "refund": None}, {"id": 2, "refund": 5}]


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_a_file_that_lacks_a_column_and_has_a_new_one_stops_a_source(source, ending):
    write = WRITERS[ending]
    files = {f"1.{ending}": write({"id": 1, "amount": 10}), f"2.{ending}": write({"id": 2, "amount_eur": 20})}
    source(files).fails(f"2.{ending}", "amount_eur")


def test_a_late_field_inside_a_struct_gives_a_warning(scan):
    text = jsonl({"pay": {"net": 1}}) * PAST_THE_SAMPLE + jsonl({"pay": {"net": 2, "tip": 5}})
    scan(text, name="a.jsonl", query="SELECT MAX((pay).net) FROM t").gives((2,)).warns("tip")


def test_declared_columns_gain_no_field(scan):
    assert scan("id,refund\n2,5\n", "id BIGINT").gives((2,)).types == {"id": "BIGINT"}


@pytest.mark.parametrize(
    "values", [["01234", "90210"], ["007", "7"], ["1.10", "1.1"], ["12E3", "5"]], ids=["zip", "same", "version", "code"]
)
def test_the_value_in_a_folders_name_is_not_changed(external, values):
    files = {f"code={value}/a.parquet": parquet({"n": n}) for n, value in enumerate(values)}
    external(files, format="parquet", partitioned=True).gives(*enumerate(values))


def test_a_later_folders_value_that_would_change_is_an_error(external):
    external({"zip=90210/a.parquet": parquet({"n": 1})}, partitioned=True).gives((1, 90210))
    save(external.folder / "d", {"zip=01234/a.parquet": parquet({"n": 2})})
    external.ask().fails("01234", "declare")


def test_a_parquet_column_with_only_nulls_takes_its_type_from_another_file(scan):
    files = {"a.parquet": parquet({"id": 1, "n": None}), "b.parquet": parquet({"id": 2, "n": 5})}
    assert scan(files).gives((1, None), (2, 5)).types["n"] == "BIGINT"
