"""One wide value that is copied to many rows comes to over 2 GiB, which is more than an Arrow column of text holds."""

import pytest

from builds import view_state

DATA = ("--data-dir", "data")
HITS = 9000
TABLES = f"""
CREATE TABLE docs (id BIGINT PRIMARY KEY, body TEXT);
CREATE TABLE hits (id BIGINT PRIMARY KEY, doc BIGINT, word TEXT);
CREATE MATERIALIZED VIEW counted AS SELECT COUNT(*) AS n FROM docs;
INSERT INTO hits SELECT i, 1, CASE WHEN i % 3 = 0 THEN 'a' ELSE 'a' || CAST(i AS TEXT) END
FROM generate_series(1, {HITS}) AS g(i);
"""
WIDE_ROW = "INSERT INTO docs VALUES (1, repeat('a', 270000))"
JOINED = "hits h JOIN docs d ON h.doc = d.id"
BOTH_TABLES = "SELECT 0 AS id, body, NULL AS word FROM docs UNION ALL SELECT id, NULL, word FROM hits"


def assert_all_else_works(serve, server, *flags):
    """Gives a server that was started on a backup. The first start replays the wide row's epoch."""
    server.kill()
    server = serve(None, *DATA, *flags)
    assert server.sql("SELECT * FROM counted") == [(1,)]
    assert server.http("GET", "/healthz").status == 200
    server.sql("CHECKPOINT")
    server.sql("BACKUP TO 'copy'")
    server.sql("DROP MATERIALIZED VIEW found")
    server.kill()
    return serve(None, "--data-dir", "copy", *flags)


@pytest.mark.parametrize(
    "query",
    [
        f"SELECT COUNT(*) AS n FROM {JOINED} WHERE starts_with(d.body, h.word)",
        # A WHERE clause would make an inner join of it.
        "SELECT COUNT(*) FILTER (WHERE starts_with(d.body, h.word)) AS n FROM hits h LEFT JOIN docs d ON h.doc = d.id",
    ],
    ids=["inner", "left"],
)
def test_a_join_streams_its_wide_pairs(serve, query):
    server = serve(f"{TABLES} CREATE MATERIALIZED VIEW found AS {query}", *DATA)
    server.sql(WIDE_ROW)
    assert server.sql("SELECT * FROM found") == [(HITS // 3,)]
    restored = assert_all_else_works(serve, server)
    restored.sql("DELETE FROM hits WHERE id = 3")
    assert restored.sql("SELECT * FROM found") == [(HITS // 3 - 1,)]


@pytest.mark.parametrize(
    "rows",
    [
        f"SELECT h.id, MIN(h.word) AS word, (ARRAY_AGG(d.body))[1] AS body FROM {JOINED} GROUP BY h.id",
        f"SELECT word, FIRST_VALUE(body) OVER (ORDER BY id) AS body FROM ({BOTH_TABLES}) AS everything",
        f"SELECT h.word, d.body FROM {JOINED} ORDER BY h.id LIMIT {HITS}",
    ],
    ids=["array_agg", "window", "top_n"],
)
def test_an_operator_that_would_hold_every_copy_is_exact_or_suspended(serve, rows):
    limit = ("--memory-limit", "600MiB")
    query = f"SELECT COUNT(*) AS n FROM ({rows}) AS copies WHERE starts_with(body, word)"
    server = serve(f"{TABLES} CREATE MATERIALIZED VIEW found AS {query}", *DATA, *limit)
    server.sql(WIDE_ROW)
    status, error = view_state(server, "found", "status, error")
    if status == "suspended":
        assert "memory" in error
    else:
        assert server.sql("SELECT * FROM found") == [(HITS // 3,)]
    restored = assert_all_else_works(serve, server, *limit)
    assert view_state(restored, "found") == (status,)
