"""COPY's options, and files as people save them. A real PostgreSQL gets each statement too, and says what is right."""

import gzip

import psycopg
import pytest

pytest_plugins = "routes"

WORDS = "a TEXT, b TEXT"
# The encodings of one byte a character, with Python's names for them.
SINGLE_BYTE = {"LATIN1": "latin-1", "LATIN2": "iso8859-2", "LATIN9": "iso8859-15", "KOI8R": "koi8-r"}
SINGLE_BYTE |= {f"WIN{page}": f"cp{page}" for page in range(1250, 1259)}
# In Shift JIS, the second bytes of the first two characters are a backslash and a bar.
MULTI_BYTE = {
    "SJIS": ("shift_jis", "表ポ東京"),
    "EUC_JP": ("euc-jp", "東京"),
    "GBK": ("gbk", "北京"),
    "UTF8": ("utf-8", "é😀"),
}
ROWS = """(1, 'plain', NULL), (2, '', 'NA'), (3, 'say "hi", it''s', 'back\\slash'), (4, E'two\\nlines', 'a\\"b')"""


@pytest.fixture(scope="module")
def both(postgres_server, shared_server):
    """A connection to PostgreSQL, and one to Viewmill."""
    with postgres_server.new_database() as postgres:
        yield postgres, shared_server.connect()


def attempt(db, columns, statement, data=None, rows=None):
    """The table's rows after a COPY in, the bytes of a COPY out, or else the SQLSTATE."""
    db.execute("DROP TABLE IF EXISTS t")
    db.execute(f"CREATE TABLE t ({columns})")
    if rows:
        db.execute(f"INSERT INTO t VALUES {rows}")
    try:
        with db.cursor().copy(statement) as copy:
            if data is None:
                return b"".join(copy)
            copy.write(data)
    except psycopg.Error as error:
        print(statement, error)
        assert error.sqlstate, error
        return error.sqlstate
    return sorted(db.execute("SELECT * FROM t", prepare=False).fetchall(), key=repr)


def copy_in(both, options, data, columns=WORDS):
    return [attempt(db, columns, f"COPY t FROM STDIN {options}", data) for db in both]


def copy_out(both, options, rows=ROWS):
    statement = f"COPY (SELECT * FROM t ORDER BY id) TO STDOUT {options}"
    return [attempt(db, f"id INT, {WORDS}", statement, rows=rows) for db in both]


@pytest.mark.parametrize(
    "options, data",
    [
        ("(FORMAT csv, ESCAPE '\\')", b'1,"say \\"hi\\", ok"\n2,"a\\\\"\n3,b\\c\n4,"d\\e"\n5,"f""g"\n6,"h\\"\ni"\n'),
        ("(FORMAT csv, QUOTE '''', ESCAPE '!')", b"1,'it!'s'\n2,\"b\n"),
        ("(FORMAT csv, QUOTE '''')", b"1,'it''s'\n"),
        ("WITH CSV HEADER QUOTE AS '''' ESCAPE AS '\\'", b"x,y\n1,'it\\'s'\n"),
        ("CSV ESCAPE '\\'", b'1,"\\""\n'),
        ("(FORMAT csv, HEADER MATCH)", b'a,"b"\n1,2\n'),
        ("(FORMAT csv, HEADER 'match')", b"a,b\r\n1,2\r\n"),
        ("(HEADER MATCH)", b"a\tb\n1\t2\n"),
        ("(FORMAT csv, FORCE_NULL (b))", b'"",""\n,\n'),
        ("(FORMAT csv, FORCE_NULL (a, b), NULL 'NA')", b'"NA",""\nNA,\n'),
        ("(FORMAT csv, FORCE_NOT_NULL (b))", b'"",""\n,\n'),
        ("(FORMAT csv, FORCE_NOT_NULL (A), NULL 'NA')", b"NA,NA\n"),
        ("(FORMAT csv, FORCE_NULL (a), FORCE_NOT_NULL (a))", b'"",1\n,2\n'),
        ("CSV FORCE NOT NULL a, b", b",\n"),
        ("CSV FORCE NULL b FORCE NOT NULL a", b',""\n'),
        ("CSV ENCODING 'LATIN1'", b"1,Jos\xe9\n"),
        ("(FORMAT csv, ENCODING 'iso-8859-1')", b"1,\x80\n"),
        ("(FORMAT csv, ENCODING 'windows-1252')", b"1,\x80\n"),
        ("(FORMAT csv, ENCODING 'WIN1252')", "1,José\n".encode()),
        ("(FORMAT csv, ENCODING 'WIN1252')", "\ufeff1,José\n".encode()),
        ("(FORMAT csv, HEADER)", "\ufeffa,b\nA,1\n\ufeffa,b\nB,2\n".encode()),
        ("(FORMAT csv, HEADER)", b"a,b\nA,x\na,b\nB,y\n"),
        ("(FORMAT csv, HEADER)", b"a,b\n1,2\n,\n3,4\n,\n"),
        ("(FORMAT csv, HEADER)", b"a,b\r1,2\r3,4\r"),
        ("(FORMAT text)", b"1\t2\r3\t4\r"),
        ("(FORMAT csv, DELIMITER E'\\t')", b'1\t"Weird\t5\n2\tPipe 5"\n'),
        ("(FORMAT csv, DELIMITER E'\\t')", b'1\t"Best" film\n'),
    ],
)
def test_what_postgresql_loads(both, options, data):
    want, got = copy_in(both, options, data)
    assert isinstance(want, list) and want
    assert got == want


@pytest.mark.parametrize(
    "options, data",
    [
        ("(FORMAT csv, ESCAPE '\\')", b'1,"a\\"\n'),
        ("(FORMAT csv)", b'1,"say \\"hi, there\\", ok"\n'),
        ("(FORMAT csv, HEADER MATCH)", b"b,a\n1,2\n"),
        ("(FORMAT csv, HEADER MATCH)", b"A,B\n1,2\n"),
        ("(FORMAT csv, HEADER MATCH)", b"a\n1,2\n"),
        ("(FORMAT csv, HEADER MATCH)", b"a,b,c\n1,2\n"),
        ("(FORMAT csv, HEADER MATCH)", b"a,\n1,2\n"),
        ("(FORMAT csv, FORCE_NULL (c))", b"1,2\n"),
        ("(FORMAT csv, FORCE_NOT_NULL (c))", b"1,2\n"),
        ("(FORMAT csv)", b"1,Jos\xe9\n"),
        ("(FORMAT csv, HEADER)", b"gr\xf6\xdfe,n\n1,2\n"),
        ("(FORMAT csv, ENCODING 'SJIS')", b"1,Jos\xe9\n"),
        ("(FORMAT csv, ENCODING 'WIN1252')", b"1,\x81\n"),
        ("(FORMAT csv, ENCODING 'klingon')", b"1,2\n"),
        ("(FORMAT csv, HEADER)", "a,b\n1,2\n".encode("utf-16-le")),
        pytest.param("(FORMAT csv)", gzip.compress(b"1,2\n", mtime=0), id="gzip"),
        ("(FORMAT csv)", b"1;2\n"),
        ("(FORMAT csv)", b"1,2\n\n3,4\n"),
        ("(FORMAT csv)", b"1,2\n\x1a"),
    ],
)
def test_what_postgresql_does_not_load(both, options, data):
    want, got = copy_in(both, options, data)
    assert isinstance(want, str)
    assert got == want


@pytest.mark.parametrize(
    "kind, data",
    [
        ("BIGINT", b"1\n\n3\n"),
        ("BIGINT", b"01234\n"),
        ("BIGINT", b"1\nTotal\n"),
        ("DECIMAL(10,2)", b"1.0049\n1.005\n-1.005\n"),
        ("DOUBLE PRECISION", b"9007199254740993\n"),
        ("BOOLEAN", b"7\n"),
        ("DATE", b"2025-03-01 23:59:00\n"),
        ("DATE", b"20250301\n"),
        ("TIMESTAMP", b"2025-03-01 10:00:00+02:00\n"),
        ("TIMESTAMP", b"9999-12-31 23:59:59\n"),
    ],
)
def test_values_are_converted_as_in_postgresql(both, kind, data):
    want, got = copy_in(both, "(FORMAT csv)", data, f"v {kind}")
    assert got == want


def test_the_options_go_by_the_statements_own_columns(both):
    for options, data in [
        ("HEADER MATCH", b"b,a\n1,2\n"),
        ("FORCE_NULL (a)", b'"",""\n'),
        ("FORCE_NULL (c)", b"1,2\n"),
    ]:
        want, got = (
            attempt(db, f"{WORDS}, c TEXT", f"COPY t (b, a) FROM STDIN (FORMAT csv, {options})", data) for db in both
        )
        assert got == want, options


@pytest.mark.parametrize(
    "options",
    [
        "(FORMAT csv, ESCAPE '\\')",
        "(FORMAT csv, QUOTE '''', ESCAPE '\\')",
        "(FORMAT csv, QUOTE '''')",
        "(FORMAT csv, FORCE_QUOTE (a))",
        "(FORMAT csv, FORCE_QUOTE (id, b), NULL 'NA')",
        "(FORMAT csv, FORCE_QUOTE *, HEADER)",
        "(FORMAT csv, FORCE_QUOTE *, ESCAPE '\\')",
        "CSV FORCE QUOTE *",
        "WITH CSV HEADER ESCAPE AS '\\' FORCE QUOTE id, b",
    ],
)
def test_what_postgresql_writes(both, options):
    want, got = copy_out(both, options)
    assert isinstance(want, bytes)
    assert got == want


@pytest.mark.parametrize("encoding", [*SINGLE_BYTE, *MULTI_BYTE])
@pytest.mark.parametrize("form", ["text", "csv"])
def test_an_encoding_there_and_back(both, encoding, form):
    codec, text = MULTI_BYTE.get(encoding) or (SINGLE_BYTE[encoding], None)
    text = text or bytes(range(128, 256)).decode(codec, "ignore")
    options = f"(FORMAT {form}, DELIMITER '|', ENCODING '{encoding}')"
    assert copy_in(both, options, f"{text}|x\n".encode(codec)) == [[(text, "x")]] * 2
    assert copy_out(both, options, f"(1, '{text}', 'x')") == [f"1|{text}|x\n".encode(codec)] * 2


@pytest.mark.parametrize("encoding, text", [("LATIN1", "€"), ("WIN1252", "東"), ("SJIS", "é")])
def test_a_character_that_the_encoding_lacks_is_not_written(both, encoding, text):
    want, got = copy_out(both, f"(ENCODING '{encoding}')", f"(1, '{text}', 'x')")
    assert isinstance(want, str)
    assert got == want


@pytest.mark.parametrize(
    "copy, options",
    [
        ("in", "(ESCAPE '\\')"),
        ("in", "(FORMAT csv, ESCAPE 'ab')"),
        ("in", "(FORCE_NULL (a))"),
        ("in", "(FORCE_NOT_NULL (a))"),
        ("in", "(FORMAT csv, FORCE_QUOTE *)"),
        ("out", "(FORCE_QUOTE *)"),
        ("out", "(FORMAT csv, FORCE_QUOTE (c))"),
        ("out", "(FORMAT csv, FORCE_NULL (a))"),
        ("out", "(FORMAT csv, FORCE_NOT_NULL (a))"),
        ("out", "(FORMAT csv, HEADER MATCH)"),
    ],
)
def test_options_that_do_not_go_together(both, copy, options):
    """The SQLSTATEs are not compared, because PostgreSQL's differ between its versions."""
    answers = copy_in(both, options, b"") if copy == "in" else copy_out(both, options)
    assert all(isinstance(answer, str) and not answer.startswith("XX") for answer in answers), answers
