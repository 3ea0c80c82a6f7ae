"""REPEATABLE READ: two sessions take the same steps here and on a real PostgreSQL, and get the same answers.

PostgreSQL has plain views in the place of the materialized ones. It finds a conflict at the write where Viewmill
finds it at the commit, so a write that may conflict is in one step with its COMMIT.
"""

import pytest

from oracle import ask, must
from readers import Simple, denied, new_user

SCRIPT = """
CREATE TABLE t (id INT PRIMARY KEY, g INT, n INT);
CREATE TABLE bag (n INT);
INSERT INTO t VALUES (1, 1, 10), (2, 1, 20), (3, 2, 30);
INSERT INTO bag VALUES (1), (1), (2);
CREATE MATERIALIZED VIEW sums AS SELECT g, SUM(n) AS n FROM t GROUP BY g;
CREATE MATERIALIZED VIEW joined AS SELECT t.id, bag.n FROM t JOIN bag ON t.g = bag.n;
CREATE MATERIALIZED VIEW above AS SELECT MAX(n) AS n FROM sums;
"""
BEGIN = "A: BEGIN ISOLATION LEVEL REPEATABLE READ"
FIRST_READ = "A: SELECT COUNT(*) FROM t"
READS = [
    "A: SELECT * FROM t",
    "A: SELECT n FROM t WHERE id = 1",
    "A: SELECT n FROM t WHERE id IN (3, 4)",
    "A: SELECT * FROM bag",
    "A: SELECT * FROM sums",
    "A: SELECT n FROM sums WHERE g = 1",
    "A: SELECT * FROM joined",
    "A: SELECT * FROM above",
    # A view could answer this one.
    "A: SELECT g, SUM(n) FROM t GROUP BY g",
]
WRITES = [
    "B: UPDATE t SET n = n + 1 WHERE id = 1",
    "B: DELETE FROM t WHERE id = 3",
    "B: INSERT INTO t VALUES (4, 3, 40)",
    "B: DELETE FROM bag WHERE n = 2",
    "B: INSERT INTO bag VALUES (3)",
]
OTHERS_READS = [read.replace("A:", "B:") for read in READS]
SHOW = "A: SHOW transaction_isolation"

SCHEDULES = {
    "reads repeat": [BEGIN, *READS, *WRITES, *OTHERS_READS, *READS, "A: COMMIT", *READS],
    "what was not yet read is as old": [BEGIN, FIRST_READ, *WRITES, *OTHERS_READS, *READS],
    "a keyless table that had lost rows": ["B: DELETE FROM bag WHERE n = 1", BEGIN, FIRST_READ, *WRITES, *READS],
    "the first query takes the snapshot": [BEGIN, WRITES[0], FIRST_READ, *WRITES, *READS],
    "its own writes show": [
        *(BEGIN, FIRST_READ, *WRITES),
        *("A: UPDATE t SET n = 0 WHERE id = 2", "A: INSERT INTO bag VALUES (1)", *READS, *OTHERS_READS),
        *("A: COMMIT", *READS),
    ],
    "a write reads the snapshot": [BEGIN, FIRST_READ, *WRITES, "A: INSERT INTO bag SELECT n FROM t; COMMIT", *READS],
    "a savepoint keeps the snapshot": [BEGIN, "A: SAVEPOINT a", FIRST_READ, *WRITES, "A: ROLLBACK TO a", *READS],
    "no update is lost": [
        *(BEGIN, FIRST_READ, *WRITES),
        *("A: UPDATE t SET n = n + 100 WHERE id = 1; COMMIT", "A: ROLLBACK", *READS),
    ],
    "a row that is gone cannot be deleted": [
        *(BEGIN, FIRST_READ, *WRITES),
        *("A: DELETE FROM t WHERE id = 3; COMMIT", "A: ROLLBACK"),
        *(BEGIN, FIRST_READ, "B: DELETE FROM bag WHERE n = 3"),
        *("A: DELETE FROM bag WHERE n = 3; COMMIT", "A: ROLLBACK", *READS),
    ],
    "write skew is allowed": [
        *(BEGIN, BEGIN.replace("A:", "B:")),
        "A: UPDATE t SET n = (SELECT n FROM t WHERE id = 2) WHERE id = 1",
        "B: UPDATE t SET n = (SELECT n FROM t WHERE id = 1) WHERE id = 2",
        *("A: COMMIT", "B: COMMIT", *READS),
    ],
    "set transaction": [
        *("A: BEGIN", "A: SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", SHOW),
        *(FIRST_READ, *WRITES, *READS, "A: COMMIT", SHOW),
    ],
    "set transaction comes too late": ["A: BEGIN", FIRST_READ, "A: SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"],
    "the session's default": [
        "A: SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL REPEATABLE READ",
        *("A: BEGIN", "A: SHOW TRANSACTION ISOLATION LEVEL", FIRST_READ, *WRITES, *READS, "A: COMMIT"),
        *("A: BEGIN ISOLATION LEVEL READ COMMITTED", SHOW, FIRST_READ, WRITES[0], *READS),
    ],
    "read only": [f"{BEGIN}, READ ONLY", FIRST_READ, *WRITES, *READS, "A: DELETE FROM t"],
}


def answers(connect, script, steps):
    """Each step, with its SQLSTATE and its sorted rows."""
    sessions = {"A": connect(), "B": connect()}
    must(sessions["A"], script)
    found = []
    for step in steps:
        name, sql = step.split(": ", 1)
        answer = ask(sessions[name], sql)
        found.append((step, answer.sqlstate, sorted(answer.rows, key=str)))
    return found


@pytest.mark.parametrize("name", SCHEDULES)
def test_two_sessions_get_postgresqls_answers(server, connect_to_postgres, name):
    expected = answers(connect_to_postgres, SCRIPT.replace("MATERIALIZED ", ""), SCHEDULES[name])
    assert {sqlstate for _, sqlstate, _ in expected} <= {None, "40001", "25001", "25006"}, expected
    assert answers(server.connect, SCRIPT, SCHEDULES[name]) == expected


def test_an_old_snapshot_keeps_no_revoked_grant(serve):
    server = serve(SCRIPT + new_user("ana") + "GRANT SELECT ON t TO ana")
    ana = Simple(server, "ana")
    assert ana.column("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT COUNT(*) FROM t") == ["3"]
    server.sql("REVOKE SELECT ON t FROM ana")
    with denied("SELECT"):
        ana("SELECT COUNT(*) FROM t")
