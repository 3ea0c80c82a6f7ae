"""How bytes become records: encodings, compression, quotes, line ends, headers and empty rows."""

import gzip

import pytest

from file_bytes import COMPRESSORS, append, save
from product import command, run
from topics import fails, fresh

pytest_plugins = "routes"

NAMES = "id BIGINT, name TEXT"
PAIRS = "a BIGINT, b BIGINT"
JOSE = {"a.csv": "id,name\n1,José\n", "a.jsonl": '{"id": 1, "name": "José"}\n'}
DATA = ("--data-dir", "data")


@pytest.mark.parametrize("name, codec", [("a.csv", "utf-8"), ("a.csv", "utf-16-le"), ("a.jsonl", "utf-16-be")])
def test_a_byte_order_mark_wins_over_the_option(read, name, codec):
    read(("\ufeff" + JOSE[name]).encode(codec), NAMES, name, encoding="windows-1252").gives((1, "José"))


def test_the_declared_encoding_is_not_doubted(read):
    data = JOSE["a.csv"].encode()
    read(data, NAMES, encoding="windows-1252").gives((1, "José".encode().decode("cp1252")))


@pytest.mark.parametrize(
    "name, data, options",
    [
        ("a.csv", b"id,name\n1,Jos\xe9\n2,Al\n", {}),
        ("a.csv", b"id,name\n1,Jos\xe9\n2,Al\n", {"encoding": "shift_jis"}),
        ("a.csv", "\ufeffid,name\n1,\ud800x\n2,Al\n".encode("utf-16-le", "surrogatepass"), {}),
        ("a.jsonl", b'\n{"id": 1, "name": "Jos\xe9"}\n{"id": 2, "name": "Al"}\n', {"encoding": "shift_jis"}),
    ],
    ids=["utf_8", "shift_jis", "utf_16", "json"],
)
def test_invalid_bytes_make_a_bad_record(read, name, data, options):
    read(data, NAMES, name, "SELECT SUM(id) FROM t", **options).fails("encoding", line=2)


def test_invalid_bytes_cost_only_their_record(scan):
    data = b"id,name\n1,Jos\xe9\n" + "2,東京\n".encode("shift_jis")
    scan(data, NAMES, skip=True, encoding="shift_jis").gives((2, "東京")).warns()


def test_a_replacement_character_that_the_file_holds_is_text(read):
    read("id,name\n1,\ufffd\n".encode("utf-16"), NAMES).gives((1, "\ufffd"))


def test_invalid_bytes_in_a_header_fail_the_file(scan):
    data = "größe,n\n1,2\n".encode("cp1252")
    scan(data).fails("a.csv", "encoding")
    scan(data, "n BIGINT", skip=True).fails("a.csv", "encoding")
    assert list(scan(data, encoding="windows-1252").gives((1, 2)).types) == ["größe", "n"]


def test_invalid_bytes_in_a_header_fail_a_load(upload):
    upload("größe,n\n1,2\n".encode("cp1252"), '"größe" BIGINT, n BIGINT').fails("encoding")


def test_an_encoding_that_is_not_known_is_named(read):
    read(JOSE["a.csv"].encode("cp850"), NAMES, encoding="cp850").fails("encoding", "cp850")


@pytest.mark.parametrize("name, codec", [("a.csv", "utf-16le"), ("a.jsonl", "utf-16be")])
def test_utf_16_with_no_mark_needs_the_option(read, name, codec):
    data = JOSE[name].replace("é", "e").encode(codec)
    read(data, NAMES, name).fails("utf-16")
    read(data, NAMES, name, encoding=codec).gives((1, "Jose"))


def test_no_columns_are_inferred_from_utf_16_with_no_mark(scan):
    scan("id,n\n1,2\n".encode("utf-16-le")).fails("a.csv", "utf-16")


@pytest.mark.parametrize("codec, name, form", [("gzip", "a.csv", "csv"), ("zstd", "a.jsonl", "json")])
def test_compressed_bytes_with_no_extension_need_the_option(read, codec, name, form):
    data = COMPRESSORS[codec](JOSE[name].encode())
    read(data, NAMES, "2025-03-01-part", format=form).fails(codec, "compression")
    read(data, NAMES, "2025-03-01-part", format=form, compression=codec).gives((1, "José"))


def test_no_columns_are_inferred_from_compressed_bytes(scan):
    files = {"2025-03-01-part": gzip.compress(JOSE["a.csv"].encode())}
    scan(files, format="csv").fails("2025-03-01-part", "gzip", "compression")
    scan(files, format="csv", compression="gzip").gives((1, "José"))


def test_no_compression_overrides_the_extension(read):
    read(JOSE["a.csv"], NAMES, "a.csv.gz", compression="none").gives((1, "José"))


def test_a_compressed_body_that_is_cut_short_is_an_error(upload):
    data = gzip.compress(b"a,b\n" + b"1,2\n" * 1000)
    upload(data[:-10], PAIRS, compression="gzip").fails("body")


def test_backslashes_before_quotes_need_the_option(read):
    data = 'id,name\n1,"say \\"hi\\", ok"\n2,"a\\\\"\n3,b\\c\n'
    read(data, NAMES).fails("text follows a closing quote", "escape", "quote", line=2)
    read(data, NAMES, escape="\\").gives((1, 'say "hi", ok'), (2, "a\\"), (3, "b\\c"))


def test_columns_are_inferred_with_the_escape_and_the_quote(scan):
    outcome = scan("id,name\n1,'it\\'s, \"so\"'\n", quote="'", escape="\\").gives((1, 'it\'s, "so"'))
    assert outcome.types == {"id": "BIGINT", "name": "TEXT"}


def test_another_quote(read):
    read("id,name\n1,'a,''b''\nc'\n2,\"d\n", NAMES, quote="'").gives((1, "a,'b'\nc"), (2, '"d'))


def test_a_quote_that_starts_a_tab_separated_value(read):
    data = 'id\tname\n1\t"Best" film\n'
    read(data, NAMES, "a.tsv").fails("text follows a closing quote", "escape", line=2)
    read(data, NAMES, "a.tsv", quote="").gives((1, '"Best" film'))


def test_stray_quotes_do_not_join_tab_separated_records(read):
    data, columns = 'id\ttitle\tn\n1\t"Weird\t5\n2\tPipe 5"\t6\n3\tok\t7\n', "id BIGINT, title TEXT, n BIGINT"
    read(data, columns, "a.tsv").fails("quote", line=2)
    read(data, columns, "a.tsv", quote="").gives((1, '"Weird', 5), (2, 'Pipe 5"', 6), (3, "ok", 7))
    read(data, columns, "a.tsv", quote='"').gives((1, "Weird\t5\n2\tPipe 5", 6), (3, "ok", 7))


def test_a_tab_separated_value_may_still_have_a_line_break(read):
    data = 'id\tname\tn\n1\t"two\nlines"\t5\n'
    read(data, f"{NAMES}, n BIGINT", "a.tsv").gives((1, "two\nlines", 5))


@pytest.mark.parametrize("option", ["quote", "escape"])
def test_a_quote_or_an_escape_is_one_character(read, option):
    read(JOSE["a.csv"], NAMES, **{option: "ab"}).fails(option)


@pytest.mark.parametrize(
    "name, text",
    [("a.csv", "a,b\r1,2\r3,4\r"), ("a.jsonl", '{"a": 1, "b": 2}\r{"a": 3, "b": 4}\r')],
    ids=["csv", "json"],
)
def test_a_return_alone_ends_a_line(read, name, text):
    read(text, PAIRS, name).gives((1, 2), (3, 4))
    read(f"Report\rof March\r{text}", PAIRS, name, skip_rows=2).gives((1, 2), (3, 4))
    read(text.replace("4", '"x"'), PAIRS, name).fails(line=text.count("\r"))


@pytest.mark.parametrize("name", JOSE)
def test_a_last_line_of_ctrl_z_is_passed_over(read, name):
    read(JOSE[name].replace("\n", "\r\n") + "\x1a", NAMES, name).gives((1, "José"))


@pytest.mark.parametrize(
    "text, columns",
    [
        ("name,city\nA,x\nname,city\nB,y\n\x1a", "name TEXT, city TEXT"),
        ("\ufeffname,n\nA,1\n\ufeffname,n\nB,2\n", "name TEXT, n TEXT"),
        ("\ufeffname\nA\n\ufeffname\nB\n", "name TEXT"),
    ],
    ids=["plain", "marked", "one_column"],
)
def test_a_repeated_header_is_a_bad_record(read, text, columns):
    read(text, columns).fails("header", line=3)


def test_a_repeated_header_does_not_spoil_inference(scan):
    text = "\ufeffname,n\nA,1\n\ufeffname,n\nB,2\n"
    scan(text).fails("header", line=3)
    scan(text, skip=True).gives(("A", 1), ("B", 2))


def test_the_value_of_a_lone_column_may_be_its_name(read):
    read("name\nA\nname\n", "name TEXT").gives(("A",), ("name",))


def test_blank_lines_between_wider_records_are_passed_over(read):
    read("a,b\n1,2\n\n3,4\n\n", PAIRS).gives((1, 2), (3, 4)).silently()


@pytest.mark.parametrize(
    "text, columns, rows, empty",
    [
        ("score\n1\n\n3\n", "score BIGINT", [(1,), (3,)], (None,)),
        ("a,b\n1,2\n,\n3,4\n", PAIRS, [(1, 2), (3, 4)], (None, None)),
    ],
    ids=["blank", "commas"],
)
def test_an_empty_record_between_others_is_a_row_of_nulls(read, text, columns, rows, empty):
    read(text, columns).gives(*rows, empty).warns("empty_rows")
    read(text, columns, empty_rows="null").gives(*rows, empty).silently()
    read(text, columns, empty_rows="skip").gives(*rows).silently()


@pytest.mark.parametrize("text", ["score\n1\n\n3\n", "a,b\n1,2\n,\n3,4\n"], ids=["blank", "commas"])
def test_an_empty_record_counts_with_inferred_columns(scan, text):
    scan(text, query="SELECT COUNT(*) FROM t").gives((3,)).warns("empty_rows")


def test_empty_records_at_the_end_are_passed_over(read):
    text = "a,b\n1,2\n,\n,\n"
    read(text, PAIRS).gives((1, 2)).warns()
    read(text, PAIRS, empty_rows="null").gives((1, 2), (None, None), (None, None)).silently()


@pytest.mark.parametrize("read", ["source", "upload"], indirect=True)
@pytest.mark.parametrize("constraint", ["NOT NULL", "PRIMARY KEY"])
def test_an_empty_record_that_cannot_be_a_row_is_passed_over(read, constraint):
    read("a,b\n1,2\n,\n3,4\n", f"a BIGINT {constraint}, b BIGINT").gives((1, 2), (3, 4)).silently()


def test_an_empty_record_among_diffs_is_passed_over(source):
    source("a,_diff\n1,1\n,\n3,1\n", "a BIGINT", envelope="diff").gives((1,), (3,)).silently()


@pytest.mark.parametrize("restarts", [False, True], ids=["serve", "run"])
@pytest.mark.parametrize(
    "header, start, later, added",
    [
        ("false", "x,y\n", "c;d\n" * 60 + "e,f\n", [("e", "f")]),
        ("true", "Report\na,b\nx,y\n", "a;b\n" + "c;d\n" * 60 + "e;f,g\n", [("e;f", "g")]),
    ],
    ids=["delimiter", "header"],
)
def test_the_layout_stays_as_the_file_grows(serve, tmp_path, restarts, header, start, later, added):
    """Most of the later lines have semicolons, which a fresh look at the file would take for its delimiter."""
    save(tmp_path, {"a.csv": start})
    table = f"""
        CREATE TABLE t (a TEXT, b TEXT) WITH (connector = 'file', path = 'a.csv', header = {header}, on_error = 'skip');
    """
    server, query = None if restarts else serve(table), "SELECT * FROM t ORDER BY a"

    def rows():
        if server:
            return fresh(server, query)
        return [tuple(row.values()) for row in run(table + query, *DATA, cwd=tmp_path)]

    assert rows() == [("x", "y")]
    append(tmp_path / "a.csv", later)
    assert rows() == [*added, ("x", "y")]


@pytest.mark.parametrize("codec", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_scripts_byte_order_mark_is_honoured(tmp_path, codec):
    save(tmp_path, {"report.sql": "\ufeffSELECT 'José' AS name;\r\n".encode(codec)})
    done = command("run", "--format", "csv", "report.sql", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "name\nJosé\n"), done.stderr


def test_a_script_in_another_encoding_is_refused_with_its_place(tmp_path):
    save(tmp_path, {"report.sql": "SELECT 1;\n\nSELECT 'José';\n".encode("cp1252")})
    done = command("run", "report.sql", cwd=tmp_path)
    assert done.returncode != 0 and done.stdout == ""
    assert "report.sql:3" in done.stderr and "UTF-8" in done.stderr, done.stderr


def test_the_hint_for_an_unknown_option_lists_the_text_options(tmp_path):
    statement = "CREATE TABLE t (a INT) WITH (connector = 'file', path = 'a.csv', colour = 'red')"
    fails(statement, "colour", "quote", "escape", "compression", "empty_rows", cwd=tmp_path)


@pytest.mark.parametrize("kind", ["BIGINT", "DOUBLE", "DECIMAL(10,3)"])
def test_a_point_that_may_part_thousands_is_not_guessed_in_a_declared_column(read, kind):
    text, columns = "id;n\n1;950\n2;12.000\n", f"id INT, n {kind}"
    read(text, columns).fails("12.000", "decimal_comma", line=3)
    read(text, columns, query="SELECT id FROM t").fails("12.000", line=3)
    read(text, columns, decimal_comma=True).gives((1, 950), (2, 12000))
    read(text, columns, decimal_comma=False).gives((1, 950), (2, 12))


def test_a_sure_decimal_point_settles_the_others(read):
    read("a;b\n12.000;0.5\n", "a DOUBLE, b DOUBLE").gives((12, 0.5))


def test_two_delimiters_that_both_fit_are_not_guessed_between(scan):
    text = "name;price,eur\ntea;1,5\njam;2,5\n"
    scan(text).fails("','", "';'", "set delimiter")
    scan(text, delimiter=";", decimal_comma=True).gives(("tea", 1.5), ("jam", 2.5))


def test_a_bad_record_of_several_lines_names_the_last_too(read):
    read('a,b\n1,"x\n2,y\n3,z",more\n', "a INT, b TEXT").fails("up to line 4", line=2)
