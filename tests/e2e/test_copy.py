"""COPY in and out. The expected bytes are PostgreSQL's."""

import pytest

from refusal import refused


@pytest.fixture
def server(serve):
    return serve("""
        CREATE TABLE t (id INT PRIMARY KEY, word TEXT, n INT NOT NULL DEFAULT 7);
        CREATE MATERIALIZED VIEW total AS SELECT COUNT(*) AS rows, SUM(n) AS n FROM t;
    """)


def copy_in(db, sql, *parts):
    cursor = db.cursor()
    with cursor.copy(sql) as copy:
        for part in parts:
            copy.write(part)
    return cursor.rowcount


def copy_out(db, sql):
    with db.cursor().copy(sql) as copy:
        return b"".join(copy).decode()


@pytest.mark.parametrize(
    "options, data",
    [
        ("", '1\ta\\tb\\\\\n2\t\\N\n3\t\n4\tx\\n"y",z\n'),
        ("(FORMAT csv)", '1,a\tb\\\n2,\n3,""\n4,"x\n""y"",z"\n'),
        ("CSV HEADER DELIMITER ';' NULL 'NA'", 'id;word\n1;a\tb\\\n2;NA\n3;\n4;"x\n""y"",z"\n'),
    ],
    ids=["text", "csv", "options"],
)
def test_there_and_back_a_byte_at_a_time(db, options, data):
    assert copy_in(db, f"COPY t (id, word) FROM STDIN {options}", *data) == 4
    words = ["a\tb\\", None, "", 'x\n"y",z']
    assert db.execute("SELECT word, n FROM t ORDER BY id").fetchall() == [(word, 7) for word in words]
    assert copy_out(db, f"COPY (SELECT id, word FROM t ORDER BY id) TO STDOUT {options}") == data


def test_line_ends_and_the_end_marker(db):
    assert copy_in(db, "COPY t FROM STDIN CSV", "1,a,1\r\n2,b,2") == 2
    assert copy_in(db, "COPY t FROM STDIN", "3\tc\t3\n\\.\n") == 1
    assert copy_in(db, "COPY t FROM STDIN") == 0
    assert copy_out(db, "COPY total TO STDOUT") == "3\t6\n"


def test_many_rows(db):
    assert copy_in(db, "COPY t FROM STDIN", "".join(f"{n}\tw\t{n}\n" for n in range(30000))) == 30000
    assert db.execute("SELECT * FROM total").fetchall() == [(30000, sum(range(30000)))]
    assert sorted(map(int, copy_out(db, "COPY t (n) TO STDOUT").split())) == list(range(30000))


@pytest.mark.parametrize(
    "bad, sqlstate, words",
    [
        (b"2,b,many\n", "22P02", ["line 2", '"n"', "many"]),
        (b"2,b\n", "22", ["line 2"]),
        (b"2,b,\n", "23502", ["line 2", '"n"']),
        (b'2,"b,2\n', "22", ["line 2"]),
        (b"2,\xff,2\n", "22", ["line 2"]),
        (b"1,b,2\n", "23505", []),
    ],
    ids=["value", "short", "null", "quote", "encoding", "key"],
)
def test_a_bad_row_loads_nothing(db, bad, sqlstate, words):
    with refused(sqlstate, *words):
        copy_in(db, "COPY t FROM STDIN CSV", b"1,a,1\n", bad)
    assert db.execute("SELECT rows FROM total").fetchone() == (0,)


def test_a_client_may_give_up(db):
    with pytest.raises(KeyError), db.cursor().copy("COPY t FROM STDIN") as copy:
        copy.write_row([1, "a", 1])
        raise KeyError
    assert db.execute("SELECT rows FROM total").fetchone() == (0,)


def test_a_load_is_part_of_its_transaction(server, db):
    with db.transaction(force_rollback=True):
        copy_in(db, "COPY t FROM STDIN CSV", "1,a,1\n")
        assert db.execute("SELECT rows FROM total").fetchone() == (1,)
        assert server.sql("SELECT rows FROM total") == [(0,)]
    assert db.execute("SELECT rows FROM total").fetchone() == (0,)


def test_what_cannot_be_copied(db, tmp_path):
    with refused("0A000", "\\copy"):
        db.execute(f"COPY t TO '{tmp_path}/out.csv'")
    assert not (tmp_path / "out.csv").exists()
    for sql, sqlstate in [
        ("COPY total FROM STDIN", "42809"),
        ("COPY nothing FROM STDIN", "42P01"),
        ("COPY t (wort) FROM STDIN", "42703"),
        ("COPY t FROM STDIN (FORMAT xml)", "22023"),
    ]:
        with refused(sqlstate):
            copy_in(db, sql)
