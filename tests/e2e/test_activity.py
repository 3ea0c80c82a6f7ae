"""`pg_stat_activity`, the functions that end what it shows, and the timeout for idle transactions.

A test that takes `connect` also runs on a real PostgreSQL, which is what shows that it expects the right thing.
"""

import psycopg
import pytest

from pending import Pending
from product import eventually
from readers import new_user, password
from refusal import refused
from wire import Wire

# Unlike one long series, it fills no disk in PostgreSQL.
LONG = "SELECT COUNT(*) FROM generate_series(1, 1000000) AS s(a), generate_series(1, 1000000) AS t(b) WHERE a + b < 0"


@pytest.fixture(params=["viewmill", "postgresql"])
def connect(request):
    if request.param == "postgresql":
        return request.getfixturevalue("connect_to_postgres")
    return request.getfixturevalue("server").connect


@pytest.fixture
def ana(connect):
    """A session of a user with no privileges. PostgreSQL's users outlast a test's database."""
    admin = connect()
    admin.execute(new_user("ana"))
    yield connect(user="ana", password=password("ana"))
    admin.execute("DROP USER ana")


def activity(db, pid, columns="state"):
    return db.execute(f"SELECT {columns} FROM pg_stat_activity WHERE pid = %s", [pid]).fetchall()


def started(watcher, db):
    query = Pending(db, LONG)
    eventually(lambda: activity(watcher, query.pid, "state, query"), [("active", LONG)])
    return query


def test_a_session_is_listed_with_its_state_until_it_ends(connect):
    watcher, db = connect(), connect(application_name="till")
    pid = db.info.backend_pid
    assert db.execute("SELECT pg_backend_pid()").fetchall() == [(pid,)]
    assert pid != watcher.info.backend_pid
    assert activity(watcher, pid, "usename, application_name") == [(db.info.user, "till")]
    for statement, state in [
        ("SELECT 41 + 1", "idle"),
        ("BEGIN", "idle in transaction"),
        ("SELECT 1 / 0", "idle in transaction (aborted)"),
        ("ROLLBACK", "idle"),
    ]:
        Pending(db, statement).error()
        eventually(lambda: activity(watcher, pid, "state, query"), [(state, statement)])
    db.execute("SET application_name = 'office'")
    eventually(lambda: activity(watcher, pid, "application_name"), [("office",)])
    own = "SELECT state, query FROM pg_catalog.pg_stat_activity WHERE pid = pg_backend_pid()"
    assert db.execute(own).fetchall() == [("active", own)]
    db.close()
    eventually(lambda: activity(watcher, pid), [])


def test_a_user_is_not_told_who_else_is_there(serve):
    server = serve("CREATE USER ana PASSWORD 'a'; CREATE USER bo PASSWORD 'b'")
    ana, bo = server.connect(user="ana", password="a"), server.connect(user="bo", password="b")
    assert activity(ana, bo.info.backend_pid, "usename, application_name") == [(None, None)]


def test_cancel_ends_a_query_and_keeps_the_session(connect):
    watcher = connect()
    query = started(watcher, connect())
    assert watcher.execute("SELECT pg_cancel_backend(%s)", [query.pid]).fetchall() == [(True,)]
    query.fails("57014")
    assert query.db.execute("SELECT 1").fetchall() == [(1,)]


def test_terminate_ends_the_sessions_that_a_filter_chooses(connect):
    watcher = connect()
    chosen = [started(watcher, connect(application_name="chosen")) for _ in range(2)]
    spared = connect(application_name="spared")
    sql = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'chosen'"
    watcher.execute(f"EXPLAIN {sql}")
    assert all(query.is_running() for query in chosen)
    assert watcher.execute(sql).fetchall() == [(True,), (True,)]
    for query in chosen:
        query.fails("57P01")
        eventually(lambda pid=query.pid: activity(watcher, pid), [])
    assert spared.execute("SELECT 1").fetchall() == [(1,)]


def test_terminate_rolls_back_an_idle_transaction(connect):
    watcher, db = connect(), connect()
    pid = db.info.backend_pid
    db.execute("CREATE TABLE t (n INT)")
    db.execute("BEGIN; INSERT INTO t VALUES (1)")
    assert watcher.execute("SELECT pg_terminate_backend(%s)", [pid]).fetchall() == [(True,)]
    eventually(lambda: activity(watcher, pid), [])
    with pytest.raises(psycopg.OperationalError):
        db.execute("COMMIT")
    assert watcher.execute("SELECT * FROM t").fetchall() == []


@pytest.mark.parametrize("function", ["pg_cancel_backend", "pg_terminate_backend"])
def test_no_such_session(connect, function):
    assert connect().execute(f"SELECT {function}(2000000000), {function}(NULL)").fetchall() == [(False, None)]


def test_a_user_neither_sees_nor_ends_the_queries_of_another(connect, ana):
    admin = connect()
    query = started(admin, connect())
    assert "generate_series" not in str(ana.execute("SELECT * FROM pg_stat_activity").fetchall())
    assert activity(ana, query.pid, "query") == [("<insufficient privilege>",)]
    for function in ("pg_cancel_backend", "pg_terminate_backend"):
        with refused("42501"):
            ana.execute(f"SELECT {function}({query.pid})")
    assert query.is_running()

    own = started(ana, connect(user="ana", password=password("ana")))
    assert ana.execute(f"SELECT pg_cancel_backend({own.pid})").fetchall() == [(True,)]
    own.fails("57014")


def test_only_a_session_that_idles_in_a_transaction_is_timed_out(connect):
    watcher, outside, inside = connect(), connect(), connect()
    pid = inside.info.backend_pid
    watcher.execute("CREATE TABLE t (n INT)")
    for db in (outside, inside):
        db.execute("SET idle_in_transaction_session_timeout = '200ms'")
    inside.execute("BEGIN; INSERT INTO t VALUES (1)")
    eventually(lambda: activity(watcher, pid), [])
    with pytest.raises(psycopg.Error):
        inside.execute("COMMIT")
    assert outside.execute("SHOW idle_in_transaction_session_timeout").fetchall() == [("200ms",)]
    assert outside.execute("SELECT * FROM t").fetchall() == []


def test_an_idle_client_is_told_why_it_was_dropped(server):
    timed_out, terminated = Wire(server), Wire(server)
    timed_out.query("SET idle_in_transaction_session_timeout = 100; BEGIN")
    terminated.query("SET application_name = 'chosen'")
    terminated.until("Z")
    eventually(
        lambda: server.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'chosen'")
    )
    for wire, sqlstate in ((timed_out, "25P03"), (terminated, "57P01")):
        error = wire.error()
        assert (error["S"], error["C"]) == ("FATAL", sqlstate)
        assert wire.input.read() == b""


@pytest.mark.parametrize(
    "statement",
    [
        "CREATE USER bo PASSWORD 'hunter2'",
        "CREATE USER bo PASSWORD 'hunter2' and a slip",
        "SELECT 1; CREATE USER bo PASSWORD 'hunter2'",
        "CREATE CONNECTION bo WITH (type = 'kafka', brokers = '127.0.0.1:1', \"kafka.sasl.password\" = 'hunter2')",
    ],
    ids=["user", "unparsed", "second", "connection"],
)
def test_no_password_is_shown(server, db, statement):
    sent = Pending(server.connect(), statement)
    sent.error()
    ((query,),) = activity(db, sent.pid, "query")
    if statement.endswith("a slip"):
        assert query == ""
    else:
        assert " bo " in query and "'***'" in query and "hunter2" not in query
    assert "hunter2" not in server.stderr


def test_a_view_cannot_end_a_session(db):
    db.execute("CREATE TABLE pids (pid INT)")
    for kind in ("VIEW", "MATERIALIZED VIEW"):
        with refused("", "pg_terminate_backend"):
            db.execute(f"CREATE {kind} v AS SELECT pg_terminate_backend(pid) FROM pids")
