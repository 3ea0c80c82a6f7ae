"""A timeout, a cancel, a vanished client or SIGTERM ends long work, which then leaves nothing behind."""

import re

import pytest

from builds import LARGE, LARGE_ROWS, LONG_QUERY, comes_to_rest, is_building, view_state, works_for
from pending import Pending
from product import eventually
from refusal import refused
from shop import ENDLESS
from wire import Wire

DATA = ("--data-dir", "data")
CREATE = f"CREATE MATERIALIZED VIEW v AS {LONG_QUERY}"
REPLACE = f"CREATE OR REPLACE MATERIALIZED VIEW v AS {LONG_QUERY}"
QUICK_VIEW = "CREATE MATERIALIZED VIEW v AS SELECT SUM(n) AS n FROM small"


def by_timeout(server, statement, has_begun):
    db = server.connect()
    db.execute("SET statement_timeout = '500ms'")
    Pending(db, statement).fails("57014", "statement_timeout")


def by_cancel(server, statement, has_begun):
    work = Pending(server.connect(), statement)
    has_begun()
    work.db.cancel_safe()
    work.fails("57014")
    assert work.db.execute("SELECT 1").fetchall() == [(1,)]


def by_termination(server, statement, has_begun):
    work = Pending(server.connect(), statement)
    has_begun()
    assert server.sql(f"SELECT pg_terminate_backend({work.pid})") == [(True,)]
    work.fails("57P01")


def by_vanishing(server, statement, has_begun):
    wire = Wire(server)
    wire.query(statement)
    has_begun()
    wire.vanish()


@pytest.fixture(params=[by_timeout, by_cancel, by_termination, by_vanishing], ids=lambda way: way.__name__)
def stop(request):
    """`stop(server, statement, has_begun)` sends the statement, and ends it once `has_begun` has returned."""
    return request.param


def test_a_build_is_ended(serve, stop):
    server = serve(LARGE, "--workers", "2")
    stop(server, CREATE, lambda: eventually(lambda: is_building(server, "v")))
    comes_to_rest(server)
    assert view_state(server, "v") is None
    server.sql(QUICK_VIEW)
    assert server.sql("SELECT * FROM v") == [(30,)]


def test_a_view_outlasts_a_replacement_that_is_ended(serve):
    server = serve(LARGE + QUICK_VIEW)
    by_cancel(server, REPLACE, lambda: eventually(lambda: is_building(server, "v")))
    comes_to_rest(server)
    assert view_state(server, "v") == ("fresh",)
    server.sql("INSERT INTO small VALUES (3, 5)")
    assert server.sql("SELECT * FROM v") == [(35,)]


def test_a_build_is_ended_in_the_middle_of_a_join(serve):
    """Each row meets 200,000 others, so even one batch of them is minutes of work."""
    script = "CREATE TABLE t AS SELECT i AS id, 0 AS k FROM generate_series(1, 200000) AS g(i)"
    server = serve(script, "--memory-limit", "1GiB")
    join = "CREATE MATERIALIZED VIEW v AS SELECT SUM(a.id % b.id) FROM t a JOIN t b USING (k)"
    by_cancel(server, join, lambda: works_for(server, 1))
    comes_to_rest(server)
    assert view_state(server, "v") is None


def test_sigterm_ends_a_build(serve):
    server = serve(LARGE, *DATA)
    build = Pending(server.connect(), CREATE)
    eventually(lambda: is_building(server, "v"))
    assert server.stop() == 0
    build.fails("57P01")
    server = serve(None, *DATA)
    assert view_state(server, "v") is None
    assert server.sql("SELECT COUNT(*) FROM large") == [(LARGE_ROWS,)]


def test_a_slow_write_is_ended(serve, stop):
    server = serve("CREATE TABLE t (n BIGINT)")
    stop(server, f"INSERT INTO t {ENDLESS}", lambda: works_for(server, 0.2))
    comes_to_rest(server)
    assert server.sql("INSERT INTO t VALUES (1); SELECT * FROM t") == [(1,)]


def test_a_timeout_ends_a_waiting_fetch(db):
    db.execute("CREATE TABLE t (n INT)")
    db.execute("DECLARE changes CURSOR FOR SUBSCRIBE t")
    db.execute("SET statement_timeout = '200ms'")
    # With no statement_timeout it would give no rows, and no error.
    with refused("57014", "statement_timeout"):
        db.execute("FETCH changes WITH (timeout = '30s')")


def test_one_match_of_a_regular_expression_is_ended(serve, stop):
    """Its automaton has too many states to keep, so each byte of the text costs thousands of steps."""
    text = "SELECT string_agg(translate(md5(CAST(i AS TEXT)), '0123456789cdef', 'aaaaaaabbbbbbb'), '') AS s"
    server = serve(f"CREATE TABLE t AS {text} FROM generate_series(1, 100000) AS g(i)")
    gap = "([ab]{250}){10}"
    stop(server, f"SELECT s ~ 'a{gap}[^ab]|[^ab]{gap}a' FROM t", lambda: works_for(server, 0.5))
    comes_to_rest(server)


def test_a_long_text_gives_the_matches_of_a_short_one(db):
    """A text of this length, for a pattern of this width, is searched in the way that can be stopped."""
    text, pattern = "-" * 140_000 + "ab12 é3", r"([a-zé]{1,250})([0-9]+)"
    found = db.execute("SELECT regexp_matches(%s, %s, 'g')", [text, pattern]).fetchall()
    assert [tuple(groups) for (groups,) in found] == re.findall(pattern, text)


def test_one_pass_of_a_window_function_is_ended(serve):
    server = serve(LARGE)
    query = "SELECT MEDIAN(id * 7919::BIGINT % 1000003) OVER (ROWS 100000 PRECEDING) FROM large"
    by_cancel(server, query, lambda: works_for(server, 1.5))
    comes_to_rest(server)
