"""`GET /v1/status` gives each relation one of seven states, with its cause and a statement that mends it."""

import json

import pytest

from builds import LARGE, LONG_QUERY, slow
from product import basic, eventually
from readers import new_user, password

LIVE = {"state": "live", "problems": []}
SOURCE = """
    CREATE TABLE "Odd 'lines" (n INT) WITH (connector = 'file', path = 'private.csv', on_error = '{}');
    CREATE MATERIALIZED VIEW total AS SELECT SUM(n) AS n FROM "Odd 'lines";
    CREATE VIEW plain AS SELECT * FROM total;
    CREATE SINK copy FROM total WITH (connector = 'file', path = 'out');
    CREATE TABLE apart (n INT);
"""
LINES = "Odd 'lines"
SHARES = """
    CREATE TABLE t (owner TEXT, n INT);
    INSERT INTO t VALUES ('ana', 1);
    CREATE MATERIALIZED VIEW shares {} AS SELECT owner, DIV(12, n) AS share FROM t;
    CREATE MATERIALIZED VIEW above AS SELECT owner, SUM(share) AS share FROM shares GROUP BY owner;
"""
OWN = f"""
    {new_user("ana")}
    GRANT SELECT ON SCHEMA public TO ana;
    CREATE ROW ACCESS POLICY own ON t GRANT TO (ana) FILTER USING (owner = current_user());
"""


def status(server, user=None):
    reply = server.http("GET", "/v1/status", None, basic(user, password(user)) if user else None)
    assert reply.status == 200, reply.text
    return reply.json()


def health(server, user=None):
    return {found["name"]: found["health"] for found in status(server, user)["objects"]}


def states(server, user=None):
    return {name: found["state"] for name, found in health(server, user).items()}


def comes_alive(server):
    eventually(lambda: [found for found in health(server).values() if found != LIVE], [])


def source_problem(server, state):
    """The source's one problem, once all that reads it has that too."""
    eventually(lambda: states(server), dict.fromkeys([LINES, "total", "plain", "copy"], state) | {"apart": "live"})
    found = health(server)
    (problem,) = found[LINES]["problems"]
    assert found["total"] == found["plain"] == found["copy"] == found[LINES]
    assert (problem["relation"], problem["state"]) == (LINES, state)
    return problem


@pytest.fixture
def file(tmp_path):
    return tmp_path / "private.csv"


def test_a_source_that_keeps_no_rows_is_live_and_never_said_to_catch_up_while_nothing_reads_it(serve, file):
    file.write_text("n\n1\n")
    server = serve("CREATE TABLE unkept (n INT) WITH (connector = 'file', path = 'private.csv', retain = false)")
    unread = health(server)["unkept"]
    server.sql("CREATE MATERIALIZED VIEW total AS SELECT SUM(n) AS n FROM unkept")
    eventually(lambda: health(server), {"unkept": LIVE, "total": LIVE})
    assert server.sql("SELECT n FROM total") == [(1,)]
    assert "by itself" not in json.dumps(unread)


def test_behind_while_a_last_line_has_no_end(serve, file):
    file.write_text("n\n1\n")
    server = serve(SOURCE.format("stop"))
    comes_alive(server)
    with file.open("a") as lines:
        lines.write("2")
    problem = source_problem(server, "behind")
    assert "private.csv" in problem["cause"] and "line break" in problem["remedy"]
    with file.open("a") as lines:
        lines.write("0\n")
    comes_alive(server)
    assert server.sql("SELECT n FROM plain") == [(21,)]


def test_skipping_until_the_rejected_records_are_cleared(serve, file):
    file.write_text("n\n1\nbad\n2\n")
    server = serve(SOURCE.format("skip"))
    problem = source_problem(server, "skipping")
    assert "1" in problem["cause"] and problem["remedy"]
    ((error, text),) = server.sql(problem["inspect"])
    assert "private.csv:3" in error and text.strip() == "bad"
    server.sql(problem["statement"])
    comes_alive(server)
    assert server.sql("SELECT n FROM plain") == [(3,)]


def test_stopped_at_a_bad_record_until_it_is_resumed(serve, file):
    file.write_text("n\n1\n")
    server = serve(SOURCE.format("stop"))
    comes_alive(server)
    with file.open("a") as lines:
        lines.write("bad\n2\n")
    problem = source_problem(server, "stopped")
    assert "private.csv:3" in problem["cause"] and "bad" in problem["cause"]
    file.write_text("n\n1\n100\n2\n")
    server.sql(problem["statement"])
    comes_alive(server)
    assert server.sql("SELECT n FROM plain") == [(103,)]
    assert "RESUME SKIP" in str(problem["remedy"])


def test_stopped_while_a_view_is_inactive(serve):
    server = serve(SHARES.format(""))
    server.sql("ALTER MATERIALIZED VIEW shares INACTIVE")
    server.sql("UPDATE t SET n = 2")
    assert states(server) == {"t": "live", "shares": "stopped", "above": "stopped"}
    (problem,) = health(server)["above"]["problems"]
    assert problem["relation"] == "shares" and "inactive" in problem["cause"]
    server.sql(problem["statement"])
    comes_alive(server)
    assert server.sql("SELECT share FROM above") == [(6,)]


def test_stopped_while_a_copied_folders_sink_is_held(serve, tmp_path):
    sink = "CREATE SINK copy FROM above WITH (connector = 'file', path = 'out')"
    serve(SHARES.format("") + sink, "--data-dir", "data").stop()
    (tmp_path / "data").rename(tmp_path / "moved")
    server = serve(None, "--data-dir", "moved")
    eventually(lambda: states(server), {"t": "live", "shares": "live", "above": "live", "copy": "stopped"})
    (problem,) = health(server)["copy"]["problems"]
    assert "moved" in problem["cause"]
    server.sql(problem["statement"])
    comes_alive(server)


def test_waiting_for_a_refresh_for_a_user_under_a_policy_too(serve):
    server = serve(SHARES.format("REFRESH MANUAL") + OWN)
    comes_alive(server)
    server.sql("UPDATE t SET n = 2")
    assert states(server) == states(server, "ana") == {"t": "live", "shares": "waiting", "above": "waiting"}
    (problem,) = health(server)["above"]["problems"]
    assert problem["relation"] == "shares" and "refresh" in problem["cause"]
    assert health(server, "ana")["above"]["problems"] == [problem | {"statement": None}]
    server.sql(problem["statement"])
    assert health(server)["above"] == health(server, "ana")["above"] == LIVE
    assert server.sql("SELECT share FROM above") == [(6,)]


def test_a_manual_view_that_has_begun_to_fail_is_not_live(serve):
    server = serve(SHARES.format("REFRESH MANUAL"))
    server.sql("UPDATE t SET n = 0")
    assert states(server) == {"t": "live", "shares": "failing", "above": "failing"}
    assert server.http("POST", "/v1/sql", "REFRESH MATERIALIZED VIEW shares").status == 400
    failing, waiting = health(server)["above"]["problems"]
    assert "division by zero" in failing["cause"] and "refresh failed" in waiting["cause"]
    server.sql("UPDATE t SET n = 3")
    assert states(server)["above"] == "waiting"
    server.sql(waiting["statement"])
    assert health(server)["above"] == LIVE


def test_failing_names_the_row_until_it_is_changed(serve):
    server = serve(SHARES.format(""))
    server.sql("INSERT INTO t VALUES ('culprit', 0)")
    assert states(server) == {"t": "live", "shares": "failing", "above": "failing"}
    (problem,) = health(server)["above"]["problems"]
    assert problem["relation"] == "shares" and "division by zero" in problem["cause"]
    assert "culprit" in f"{problem['cause']} {problem['remedy']}"
    server.sql("DELETE FROM t WHERE n = 0")
    assert health(server)["above"] == LIVE


def test_building_while_a_view_is_built_again(serve):
    server = serve(f"""
        CREATE TABLE t AS SELECT id FROM generate_series(1, 100000) AS g(id);
        CREATE MATERIALIZED VIEW v AS SELECT SUM({slow(1, 6)}) AS n FROM t;
        CREATE VIEW above AS SELECT * FROM v;
    """)
    server.connect().pgconn.send_query(b"ALTER MATERIALIZED VIEW v REBUILD")
    found = eventually(lambda: (now := health(server))["v"] != LIVE and now)
    assert found["t"] == LIVE and found["above"] == found["v"]
    assert (found["v"]["state"], found["v"]["problems"][0]["relation"]) == ("building", "v")
    comes_alive(server)


def test_building_while_a_view_is_first_made(serve):
    server = serve(LARGE)
    server.connect().pgconn.send_query(f"CREATE MATERIALIZED VIEW v AS {LONG_QUERY}".encode())
    assert eventually(lambda: states(server).get("v")) == "building"


def test_the_worst_problem_gives_the_state_and_comes_first(serve, file):
    file.write_text("n\n1\nbad\n")
    held = "CREATE MATERIALIZED VIEW held REFRESH MANUAL AS SELECT n FROM apart;"
    both = "CREATE MATERIALIZED VIEW mixed AS SELECT DIV(total.n, held.n) FROM total, held"
    server = serve(SOURCE.format("skip") + held + both)
    eventually(lambda: states(server)["mixed"], "skipping")
    server.sql("INSERT INTO apart VALUES (0)")
    server.sql("REFRESH MATERIALIZED VIEW held")
    server.sql("INSERT INTO apart VALUES (1)")
    found = health(server)["mixed"]
    problems = [(problem["relation"], problem["state"]) for problem in found["problems"]]
    assert (found["state"], problems) == ("failing", [("mixed", "failing"), ("held", "waiting"), (LINES, "skipping")])


@pytest.mark.parametrize(
    "on_error, text, state",
    [("stop", "secret\n", "stopped"), ("skip", "secret\n", "skipping"), ("stop", "2", "behind")],
)
def test_a_user_hears_a_hidden_sources_state_and_nothing_else_of_it(serve, file, on_error, text, state):
    file.write_text("n\n1\n")
    server = serve(SOURCE.format(on_error) + new_user("ana") + "GRANT SELECT ON plain TO ana")
    comes_alive(server)
    with file.open("a") as lines:
        lines.write(text)
    source_problem(server, state)
    assert states(server, "ana") == {"plain": state}
    (problem,) = health(server, "ana")["plain"]["problems"]
    assert (problem["relation"], problem["statement"], problem["inspect"]) == (None, None, None)
    told = json.dumps(status(server, "ana"))
    assert not any(word in told for word in ("secret", "private", "Odd", "total")), told


def test_a_user_is_not_told_of_a_failing_row_that_is_hidden(serve):
    server = serve(SHARES.format("") + OWN + new_user("bo") + new_user("cy"))
    server.sql("GRANT SELECT ON above TO bo; CREATE ROW ACCESS POLICY every ON t GRANT TO (bo, cy) FILTER USING (true)")
    server.sql("GRANT SELECT ON SCHEMA public TO cy")
    server.sql("INSERT INTO t VALUES ('culprit', 0)")
    assert health(server, "ana") == dict.fromkeys(["t", "shares", "above"], LIVE)
    assert states(server, "bo") == {"above": "failing"}
    for user, words in (("ana", ["culprit", "zero"]), ("bo", ["culprit", "zero", "shares"])):
        told = json.dumps(status(server, user))
        assert not any(word in told for word in words), told
    assert "division by zero" in health(server, "cy")["above"]["problems"][0]["cause"]
