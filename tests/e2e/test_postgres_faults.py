"""A source on a PostgreSQL that is set up wrongly, is altered, or loses its history; and what is left there."""

import shutil
import signal

import pytest

from certificates import Authority
from metrics import metrics
from product import eventually
from refusal import refused
from upstream import table, troubles

pytest_plugins = "upstream"

TWO_TABLES = """
    CREATE TABLE t (id INT PRIMARY KEY, n INT, note TEXT); INSERT INTO t VALUES (1, 1, 'a'), (2, 2, 'b');
    CREATE TABLE other (id INT PRIMARY KEY)
"""
ROWS = "SELECT * FROM t ORDER BY id"
DURABLE = ("--data-dir", "data")


def start(serve, upstream, *flags, **options):
    server = serve(upstream.connection(**options) + table("t") + table("other"), *flags)
    upstream.assert_same(server, ROWS)
    return server


def stopped(server, name):
    """The cause, once the table has stopped."""
    eventually(lambda: troubles(server).get(name, [None])[0], "stopped")
    return troubles(server)[name][1]


def test_each_missing_setting_or_privilege_names_its_remedy_and_the_remedy_works(own_upstream, serve):
    upstream = own_upstream
    upstream.sql(f"""
        CREATE ROLE owner; CREATE ROLE reader LOGIN PASSWORD 'right horse'; CREATE SCHEMA shop;
        CREATE TABLE shop.t (id INT); INSERT INTO shop.t VALUES (1);
        ALTER TABLE shop.t OWNER TO owner, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
        REVOKE CREATE ON DATABASE {upstream.name} FROM PUBLIC
    """)
    upstream.halt()
    upstream.server.settings["wal_level"] = "replica"
    upstream.server.start()
    server = serve(None, *DURABLE, env={"RIGHT": "right horse", "WRONG": "wrong horse"})
    create = table("t", source="shop.t")

    def connect(**options):
        server.sql(upstream.connection(**{"user": "'reader'"} | options).replace("CREATE", "CREATE OR REPLACE"))

    for options, sqlstate, words in [
        ({}, "28P01", ["password = env("]),
        ({"password": "env('WRONG')"}, "28P01", ["password authentication failed", "check the connection's user"]),
        ({"password": "env('RIGHT')", "database": "'nowhere'"}, "42704", ['"nowhere"']),
        ({"password": "env('RIGHT')", "sslmode": "'require'"}, "08006", ["turn ssl on"]),
        ({"password": "env('RIGHT')"}, "55000", ["wal_level = replica", "ALTER SYSTEM SET wal_level = logical"]),
    ]:
        connect(**options)
        with refused(sqlstate, *words):
            server.sql(create)
    upstream.halt()
    upstream.server.settings["wal_level"] = "logical"
    upstream.server.start()
    for sqlstate, remedy in [
        ("42501", "ALTER ROLE reader REPLICATION"),
        ("42501", f"GRANT CREATE ON DATABASE {upstream.name} TO reader"),
        ("55000", "ALTER TABLE shop.t REPLICA IDENTITY FULL"),
        ("42501", "GRANT USAGE ON SCHEMA shop TO reader"),
        ("42501", "GRANT SELECT ON shop.t TO reader"),
        ("42501", "ALTER ROLE reader BYPASSRLS"),
    ]:
        with refused(sqlstate, remedy):
            server.sql(create)
        upstream.sql(remedy)
    with refused("42501", "does not own shop.t"):
        server.sql(create)
    assert (upstream.slots(), upstream.publications()) == ([], [])
    upstream.sql("GRANT owner TO reader")
    server.sql(create)
    upstream.assert_same(server, "SELECT * FROM shop.t", "SELECT * FROM t")
    assert server.stop() == 0
    stored = b"".join(path.read_bytes() for path in (server.folder / "data").iterdir() if path.is_file())
    assert b"horse" not in stored
    assert "horse" not in server.stderr


def test_a_certificate_is_checked_by_its_authority_and_its_name(own_upstream, serve, tmp_path):
    upstream = own_upstream
    authority, stranger = Authority(tmp_path / "ours"), Authority(tmp_path / "theirs")
    certificate, key = map(upstream.server.adopt, authority.issue("server"))
    upstream.sql(f"{TWO_TABLES}; CREATE ROLE reader LOGIN SUPERUSER PASSWORD 'pässword'")
    upstream.halt()
    upstream.server.settings |= {"ssl": "on", "ssl_cert_file": certificate, "ssl_key_file": key}
    upstream.server.start()
    server = serve(None, env={"PASSWORD": "pässword"})
    login = {"user": "'reader'", "password": "env('PASSWORD')"}
    for options, remedy in [
        ({"sslmode": "'verify-full'"}, "sslrootcert"),
        ({"sslrootcert": f"'{stranger.pem}'"}, "sslrootcert"),
        ({"sslrootcert": "'missing.pem'"}, "check the files"),
        ({"sslrootcert": f"'{authority.pem}'", "host": "'localhost'"}, "a name that the certificate has"),
    ]:
        with refused("08006", remedy):
            server.sql(upstream.connection(**login | options) + table("t"))
    server.sql(upstream.connection(**login, sslrootcert=f"'{authority.pem}'") + table("t"))
    upstream.assert_same(server, ROWS)
    sessions = "SELECT DISTINCT backend_type, ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)"
    assert upstream.sql(f"{sessions} WHERE usename = 'reader' ORDER BY 1") == [
        ("client backend", True),
        ("walsender", True),
    ]


@pytest.mark.parametrize(
    ("definition", "words"),
    [
        ("CREATE TABLE t (id INT)", ["would fail once it is published", "REPLICA IDENTITY FULL"]),
        ("CREATE TABLE t (id INT PRIMARY KEY DEFERRABLE)", ["not deferrable"]),
        ("CREATE TABLE t (id INT PRIMARY KEY); ALTER TABLE t REPLICA IDENTITY NOTHING", ["no replica identity"]),
        ("CREATE TABLE t (id INT) PARTITION BY LIST (id); CREATE TABLE p PARTITION OF t DEFAULT", ["public.p"]),
        ("CREATE UNLOGGED TABLE t (id INT PRIMARY KEY)", ["SET LOGGED"]),
        ("CREATE VIEW t AS SELECT 1", ["not a table"]),
        ("CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE heir () INHERITS (t)", ["inherit"]),
        ("SELECT 1", ["no table public.t"]),
    ],
)
def test_a_table_that_cannot_be_followed_is_refused_and_not_published(upstream, serve, definition, words):
    upstream.sql(definition)
    with refused("", *words):
        serve(upstream.connection()).sql(table("t"))
    assert (upstream.slots(), upstream.publications()) == ([], [])


def test_options_that_mean_nothing_here_are_refused_by_name(upstream, serve):
    upstream.sql(TWO_TABLES)
    server = serve(upstream.connection())
    for option in "on_error = 'skip'", "envelope = 'append'", "retain = true", "host = 'db'":
        with refused("22023", option.split()[0]):
            server.sql(table("t").replace(");", f", {option});"))
    with refused("22023", '"connection" is required'):
        server.sql("CREATE TABLE t WITH (connector = 'postgres', table = 't')")
    with refused("42809", "not to Kafka"):
        server.sql("CREATE TABLE t WITH (connector = 'kafka', connection = 'shop', topic = 't')")
    for options, word in [({"slot": "'s'"}, "publication"), ({"port": "70000"}, "port"), ({"pasword": "1"}, "pasword")]:
        with refused("22023", word):
            server.sql(upstream.connection("second", **options))


@pytest.mark.parametrize("is_down", [False, True])
@pytest.mark.parametrize(
    ("change", "cause", "mended"),
    [
        ("ALTER TABLE t DROP note", '"note" has been dropped', "SELECT id, n, NULL FROM t"),
        ("ALTER TABLE t RENAME note TO remark", '"note"', "SELECT * FROM t"),
        ("ALTER TABLE t ALTER n TYPE BIGINT USING n * 10", '"n"', "SELECT * FROM t"),
        ("ALTER TABLE t DROP n, ADD n INT DEFAULT 7", "column", "SELECT id, n, note FROM t"),
        (
            "ALTER TABLE t RENAME TO old; CREATE TABLE t (LIKE old INCLUDING ALL)",
            "another table",
            "SELECT * FROM t",
        ),
    ],
)
def test_a_change_of_schema_stops_its_table_alone_until_a_new_snapshot(upstream, serve, change, cause, mended, is_down):
    upstream.sql(TWO_TABLES)
    server = start(serve, upstream, *DURABLE)
    if is_down:
        server.kill()
    upstream.sql(f"{change}; INSERT INTO t (id) VALUES (3); INSERT INTO other VALUES (1)")
    if is_down:
        server = serve(None, *DURABLE)
    said = stopped(server, "t")
    assert cause in said
    assert "ALTER TABLE t RESUME SNAPSHOT" in said
    upstream.sql("INSERT INTO other VALUES (2); INSERT INTO t (id) VALUES (4)")
    upstream.assert_same(server, "SELECT * FROM other ORDER BY 1")
    eventually(upstream.published, ["other"])
    server.kill()
    server = serve(None, *DURABLE)
    assert stopped(server, "t") == said
    with refused("55000", "RESUME SNAPSHOT"):
        server.sql("ALTER TABLE t RESUME")
    server.sql("ALTER TABLE t RESUME SNAPSHOT")
    upstream.sql("DELETE FROM t WHERE id = 3")
    upstream.assert_same(server, f"{mended} ORDER BY id", ROWS)
    assert not troubles(server)


def test_an_added_column_stops_nothing_and_can_be_taken_in(upstream, serve):
    upstream.sql(TWO_TABLES)
    server = start(serve, upstream)
    upstream.sql("BEGIN; UPDATE t SET n = 5; ALTER TABLE t ADD size INT DEFAULT 9; INSERT INTO t VALUES (3); COMMIT")
    upstream.sql("VACUUM FULL t")
    upstream.assert_same(server, "SELECT id, n, note FROM t ORDER BY id", ROWS)
    assert "read again" not in server.stderr
    with refused("42703", '"colour"'):
        server.sql("ALTER TABLE t ADD COLUMN colour TEXT")
    server.sql("ALTER TABLE t ADD COLUMN size INT")
    upstream.assert_same(server, ROWS)
    # The stream has nothing of a rewrite that keeps the type.
    upstream.sql("ALTER TABLE t ALTER n TYPE INT USING n + 1")
    upstream.assert_same(server, ROWS)
    upstream.sql("ALTER TABLE t RENAME TO renamed")
    assert "SET OPTIONS (table" in stopped(server, "t")
    server.sql("ALTER TABLE t SET OPTIONS (table = 'renamed')")
    server.sql("ALTER TABLE t RESUME SNAPSHOT")
    upstream.assert_same(server, "SELECT * FROM renamed ORDER BY id", ROWS)


@pytest.mark.parametrize("value", ["1 / 3.0", "'NaN'", "1e30"])
def test_a_number_that_would_change_stops_the_table_before_its_transaction(upstream, serve, value):
    upstream.sql("CREATE TABLE t (id INT PRIMARY KEY, n NUMERIC); INSERT INTO t VALUES (1, 1)")
    server = serve(upstream.connection() + table("t"))
    upstream.assert_same(server, ROWS)
    upstream.sql(f"INSERT INTO t SELECT generate_series(2, 10000), 0; INSERT INTO t VALUES (0, {value})")
    assert 'column "n"' in stopped(server, "t")
    assert server.sql("SELECT id FROM t") == [(1,)]
    with refused("22", 'column "n"'):
        server.sql("ALTER TABLE t RESUME SNAPSHOT")
    server.sql(table("texts", "id INT, n TEXT", "t"))
    upstream.assert_same(server, "SELECT id, n::text FROM t ORDER BY id", "SELECT * FROM texts ORDER BY id")


def test_the_slot_moves_on_while_the_tables_are_idle_and_its_size_is_shown(upstream, serve):
    upstream.sql(f"{TWO_TABLES}; CREATE TABLE busy (n INT)")
    server = start(serve, upstream, *DURABLE, slot_warning_bytes="2000000")
    with upstream.server.connect(upstream.name) as slow, slow.transaction():
        # The slot must keep the log of a transaction that may yet commit.
        slow.execute("INSERT INTO busy VALUES (0)")
        upstream.sql("INSERT INTO busy SELECT generate_series(1, 100000)")
        [(end,)] = upstream.sql("SELECT pg_current_wal_lsn()")
        eventually(lambda: upstream.sql(f"SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots"), [(True,)])
        eventually(lambda: f"of its log for the slot {upstream.slots()[0]}" in server.stderr)
        [(held,)] = upstream.sql(f"SELECT '{end}' - restart_lsn FROM pg_replication_slots")
        eventually(lambda: server.sql("SELECT MIN(slot_bytes) FROM information_schema.sources")[0][0] >= held)
        assert metrics(server)['slot_bytes{name="t"}'] >= held


def test_what_was_made_goes_with_the_tables_and_the_connection(upstream, serve):
    upstream.sql(TWO_TABLES)
    server = start(serve, upstream, *DURABLE)
    server.sql("BEGIN; DROP CONNECTION shop CASCADE; ROLLBACK")
    assert (len(upstream.slots()), upstream.published()) == (1, ["other", "t"])
    server.sql("DROP TABLE other")
    eventually(upstream.published, ["t"])
    server.sql("DROP TABLE t")
    assert (upstream.slots(), upstream.publications()) == ([], [])
    with upstream.server.connect(upstream.name) as slow, slow.transaction():
        # The slot cannot be finished while this is open.
        slow.execute("INSERT INTO other VALUES (1)")
        server.sql(table("t"))
        eventually(upstream.slots)
        server.sql("DROP CONNECTION shop CASCADE")
    assert (upstream.slots(), upstream.publications()) == ([], [])
    eventually(lambda: upstream.sql("SELECT * FROM pg_stat_activity WHERE application_name LIKE 'viewmill%'"), [])


def test_with_no_data_folder_a_stop_leaves_nothing_and_the_next_start_clears_up_after_a_kill(upstream, serve):
    upstream.sql(TWO_TABLES)
    start(serve, upstream).kill()
    eventually(upstream.slots, [])
    eventually(lambda: upstream.sql("SELECT * FROM pg_stat_activity WHERE application_name LIKE 'viewmill%'"), [])
    first, second = start(serve, upstream), start(serve, upstream)
    assert len(upstream.publications()) == 2
    upstream.sql("SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots; DELETE FROM t WHERE id = 1")
    for server in first, second:
        eventually(lambda server=server: server.sql("SELECT id FROM t"), [(2,)])
        assert server.stop() == 0
    eventually(upstream.slots, [])
    assert upstream.publications() == []


def test_a_named_slot_and_publication_are_used_as_they_are_and_left(upstream, serve):
    upstream.sql(f"{TWO_TABLES}; CREATE TABLE third (id INT PRIMARY KEY)")
    names = {"slot": "'mine'", "publication": "'My Tables'"}
    server = serve(upstream.connection(**names), *DURABLE)
    for words, remedy in [
        ("pg_create_logical_replication_slot('mine'", """CREATE PUBLICATION "My Tables" WITH (publish = 'insert')"""),
        ("pg_create_logical_replication_slot('mine'", "SELECT pg_create_logical_replication_slot('mine', 'pgoutput')"),
        ("SET (publish =", """ALTER PUBLICATION "My Tables" SET (publish = 'insert, update, delete, truncate')"""),
        ("ADD TABLE public.t", 'ALTER PUBLICATION "My Tables" ADD TABLE t WHERE (id > 1), third'),
        ("row filter", 'ALTER PUBLICATION "My Tables" SET TABLE t, third'),
    ]:
        with refused("", words):
            server.sql(table("t"))
        upstream.sql(remedy)
    server.sql(table("t"))
    upstream.assert_same(server, ROWS)
    upstream.sql("""
        ALTER PUBLICATION "My Tables" DROP TABLE t; DELETE FROM t WHERE id = 1; ALTER PUBLICATION "My Tables" ADD TABLE t;
        INSERT INTO third VALUES (1)
    """)
    upstream.assert_same(server, ROWS)
    server.sql("DROP CONNECTION shop CASCADE")
    assert (upstream.slots(), upstream.published()) == (["mine"], ["t", "third"])


def assert_replaced_in_one_epoch(upstream, server, cause):
    for name in "t", "other":
        assert cause in stopped(server, name)
    view = "SELECT (SELECT SUM(n) FROM t), (SELECT COUNT(*) FROM other)"
    server.sql(f"CREATE MATERIALIZED VIEW v (n, others) AS {view}")
    changes = server.connect().cursor().stream("SUBSCRIBE v")
    old = next(changes)[2:]
    upstream.sql("INSERT INTO t VALUES (50, 50); INSERT INTO other VALUES (50)")
    server.sql("ALTER TABLE other RESUME SNAPSHOT")
    assert [next(changes)[1:], next(changes)[1:]] == [(-1, *old), (1, *upstream.sql(view)[0])]
    upstream.sql("DELETE FROM t WHERE id = 50")
    upstream.assert_same(server, ROWS)
    assert not troubles(server)


@pytest.mark.parametrize("loss", ["slot", "publication"])
def test_a_lost_slot_or_publication_stops_all_tables_until_a_new_snapshot(upstream, serve, loss):
    upstream.sql(TWO_TABLES)
    start(serve, upstream, *DURABLE).stop()
    eventually(lambda: upstream.sql("SELECT active FROM pg_replication_slots"), [(False,)])
    [name] = upstream.slots()
    upstream.sql(f"SELECT pg_drop_replication_slot('{name}')" if loss == "slot" else f"DROP PUBLICATION {name}")
    upstream.sql("DELETE FROM t WHERE id = 1")
    assert_replaced_in_one_epoch(upstream, serve(None, *DURABLE), f"{loss} {name} is gone")


def test_a_slot_whose_log_was_removed_stops_all_tables(own_upstream, serve):
    upstream = own_upstream
    upstream.sql(TWO_TABLES)
    start(serve, upstream, *DURABLE).stop()
    for statement in "ALTER SYSTEM SET max_slot_wal_keep_size = 0", "SELECT pg_reload_conf()":
        upstream.sql(statement)
    while upstream.sql("SELECT wal_status FROM pg_replication_slots") != [("lost",)]:
        upstream.sql("UPDATE t SET n = n + 1; SELECT pg_switch_wal(); CHECKPOINT")
    assert_replaced_in_one_epoch(upstream, serve(None, *DURABLE), "max_slot_wal_keep_size")


@pytest.mark.parametrize("later_rows", [0, 50000])
def test_a_database_that_was_restored_is_noticed_even_once_its_log_has_grown_again(own_upstream, serve, later_rows):
    upstream = own_upstream
    upstream.sql(f"{TWO_TABLES}; CREATE TABLE busy (n INT)")
    server = start(serve, upstream, *DURABLE)
    upstream.halt()
    upstream.server.copy_data("data", "earlier")
    upstream.server.start()
    upstream.sql("INSERT INTO busy SELECT generate_series(1, 5000); UPDATE t SET n = 99")
    eventually(lambda: server.sql("SELECT MIN(n) FROM t"), [(99,)])
    server.stop()
    upstream.halt()
    upstream.server.copy_data("earlier", "data")
    upstream.server.start()
    upstream.sql(f"INSERT INTO busy SELECT generate_series(1, {later_rows})")
    assert_replaced_in_one_epoch(upstream, serve(None, *DURABLE), "restored to an earlier point")


def test_an_older_copy_of_the_data_folder_takes_nothing_from_the_original(upstream, serve, tmp_path):
    upstream.sql(TWO_TABLES)
    original = start(serve, upstream, *DURABLE)
    original.sql("BACKUP TO 'backup'")
    shutil.copytree(tmp_path / "backup", tmp_path / "copy")
    upstream.sql("DELETE FROM t WHERE id = 1")
    [(end,)] = upstream.sql("SELECT pg_current_wal_lsn()")
    eventually(lambda: upstream.sql(f"SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots"), [(True,)])
    copy = serve(None, "--data-dir", "copy")
    eventually(lambda: "another process is reading" in troubles(copy).get("t", ("", ""))[1])
    copy.sql("DROP CONNECTION shop CASCADE")
    upstream.sql("INSERT INTO t VALUES (3, 3)")
    upstream.assert_same(original, ROWS)
    assert not troubles(original)
    original.stop()
    assert_replaced_in_one_epoch(upstream, serve(None, "--data-dir", "backup"), "older copy")


def test_the_database_can_shut_down_under_a_source_which_then_goes_on(own_upstream, serve):
    upstream = own_upstream
    upstream.sql(TWO_TABLES)
    server = start(serve, upstream, *DURABLE)
    # This is a fast shutdown, which waits until the source has confirmed all of the log.
    upstream.halt(signal.SIGINT)
    eventually(lambda: {status for status, _ in troubles(server).values()}, {"retrying"})
    upstream.server.start()
    upstream.sql("DELETE FROM t WHERE id = 1")
    upstream.assert_same(server, ROWS)
    assert server.sql("SELECT records FROM information_schema.sources WHERE name = 't'") == [(3,)]


def test_only_admin_can_reach_a_database(upstream, serve):
    upstream.sql(TWO_TABLES)
    server = serve(f"{upstream.connection()} CREATE USER guest PASSWORD 'a password';", env={"VIEWMILL_ADMIN_PASSWORD": "x"})
    guest = server.connect(user="guest", password="a password")
    for statement in table("t"), "IMPORT FOREIGN SCHEMA public FROM SERVER shop INTO public", upstream.connection("own"):
        with refused("42501"):
            guest.execute(statement)


def test_a_text_that_the_stream_cannot_send_stops_the_tables_and_frees_the_log(own_upstream, serve):
    upstream = own_upstream
    upstream.sql(f"UPDATE pg_database SET encoding = pg_char_to_encoding('SQL_ASCII') WHERE datname = '{upstream.name}'")
    upstream.halt()
    upstream.server.start()
    upstream.sql(f"ALTER DATABASE {upstream.name} SET client_encoding = 'UTF8'; SET client_encoding = 'UTF8'; {TWO_TABLES}")
    server = start(serve, upstream, *DURABLE)
    upstream.sql(r"INSERT INTO t VALUES (3, 3, E'\xe9')")
    assert "mend the text" in stopped(server, "other")
    assert upstream.slots() == []
    upstream.sql("DELETE FROM t WHERE id = 3")
    assert_replaced_in_one_epoch(upstream, server, "0xe9")


def test_a_source_never_becomes_a_synchronous_standby(own_upstream, serve):
    upstream = own_upstream
    upstream.sql(TWO_TABLES)
    server = start(serve, upstream, *DURABLE)
    for statement in "ALTER SYSTEM SET synchronous_standby_names = 'ANY 1 (*)'", "SELECT pg_reload_conf()":
        upstream.sql(statement)
    eventually(lambda: "list the standbys by name" in troubles(server).get("t", ("", ""))[1])
    eventually(lambda: upstream.sql("SELECT * FROM pg_stat_replication WHERE state = 'streaming'"), [])
    with refused("55000", "synchronous_standby_names"):
        server.sql(table("again", source="t"))


def test_a_sender_that_waits_for_a_long_transaction_ends_with_the_process(upstream, serve):
    upstream.sql(f"{TWO_TABLES}; ALTER DATABASE {upstream.name} SET lock_timeout = '10ms'")
    with upstream.server.connect(upstream.name) as slow, slow.transaction():
        slow.execute("INSERT INTO other VALUES (1)")
        server = serve(upstream.connection() + table("t"), *DURABLE)
        eventually(lambda: upstream.sql("SELECT pid FROM pg_stat_activity WHERE wait_event = 'transactionid'"))
        server.kill()
        eventually(upstream.slots, [])
    upstream.assert_same(serve(None, *DURABLE), ROWS)


def test_a_query_that_wants_the_present_waits_while_a_lock_puts_the_inspection_off(upstream, serve):
    upstream.sql("""
        CREATE TABLE t (id INT PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE part PARTITION OF t DEFAULT;
        INSERT INTO t VALUES (1);
        CREATE TABLE other (id INT PRIMARY KEY, twice INT GENERATED ALWAYS AS (2 * id) STORED)
    """)
    server = start(serve, upstream)
    with upstream.server.connect(upstream.name) as slow, slow.transaction(), server.connect() as db:
        slow.execute("LOCK other")
        upstream.sql("TRUNCATE part")
        db.execute("SET freshness = 'source'; SET statement_timeout = '1s'")
        with refused("57014"):
            db.execute(ROWS)
    upstream.assert_same(server, ROWS)


@pytest.mark.parametrize("option", ["identity", "identity_file"])
def test_a_connection_refuses_options_that_are_named_like_its_own(upstream, server, option):
    with refused("", f'unknown option "{option}"'):
        server.sql(upstream.connection(**{option: "'x'"}))


def test_a_table_is_published_while_a_synchronous_standby_is_away(own_upstream, serve):
    upstream = own_upstream
    upstream.sql(TWO_TABLES)
    for statement in "ALTER SYSTEM SET synchronous_standby_names = 'away'", "SELECT pg_reload_conf()":
        upstream.sql(statement)
    eventually(lambda: upstream.sql("SHOW synchronous_standby_names"), [("away",)])
    start(serve, upstream, *DURABLE)
