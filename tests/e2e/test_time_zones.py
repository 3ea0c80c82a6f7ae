"""A session's zone decides days as in PostgreSQL, and a view, a table's partitions and the cache keep theirs."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import psycopg
import pytest

from oracle import ask, must
from refusal import refused

DATA = ("--data-dir", "data")
# They lie around changes of the clocks. In São Paulo those were at midnight, and on Lord Howe are half an hour.
STARTS = ["2025-03-08 20:00", "2025-11-01 20:00", "2017-10-14 20:00", "2018-02-17 20:00", "2025-04-05 08:00"]
INSTANTS = [datetime.fromisoformat(f"{it}+00") + timedelta(minutes=50 * n) for it in STARTS for n in range(16)]
TABLE = "CREATE TABLE t (at TIMESTAMPTZ); INSERT INTO t VALUES " + ", ".join(f"('{at}')" for at in INSTANTS)
VALUES = """
    at, at::text AS a, at::date AS b, at::timestamp AS c, at::time AS d, at::timestamp::timestamptz AS e,
    at::date::timestamptz AS f, date_trunc('day', at) AS g, date_trunc('hour', at) AS h,
    date_trunc('week', at, 'Asia/Tokyo') AS i, at + INTERVAL '1 day' AS j, at - INTERVAL '1 month 2 hours' AS k,
    extract(hour FROM at)::int AS l, extract(timezone FROM at)::int AS m, to_char(at, 'DD HH24:MI TZ OF') AS n,
    to_jsonb(at) AS o, ARRAY[at] AS p, at || '' AS q, at > DATE '2025-03-09' AS r, at < '2025-11-02 01:30' AS s,
    age(at, '2017-01-31') AS u, to_timestamp(to_char(at, 'YYYY-MM-DD HH24'), 'YYYY-MM-DD HH24') AS v,
    make_timestamptz(2025, 3, 9, extract(hour FROM at)::int, 30, 0) AS w, concat(at) AS x
"""


@pytest.mark.parametrize("zone", ["America/New_York", "America/Sao_Paulo", "Australia/Lord_Howe", "Asia/Kolkata"])
def test_as_postgresql_and_a_view_keeps_its_zone(serve, postgres, zone):
    server = serve(None, *DATA)
    db = server.connect()
    for connection in db, postgres:
        must(connection, f"SET timezone = '{zone}'; {TABLE}")
    assert db.info.parameter_status("TimeZone") == zone
    query = f"SELECT {VALUES} FROM t"
    assert must(db, f"{query} ORDER BY at").rows == must(postgres, f"{query} ORDER BY at").rows
    must(db, f"CREATE MATERIALIZED VIEW kept AS {query}; CREATE VIEW plain AS {query}")
    must(postgres, f"CREATE TABLE kept AS {query}; RESET timezone; SET timezone = 'UTC'")
    server.kill()
    db = serve(None, *DATA).connect()
    for view in "kept", "plain":
        assert (
            must(db, f"SELECT * FROM {view} ORDER BY at").rows == must(postgres, "SELECT * FROM kept ORDER BY at").rows
        )


def test_rewrite_the_cache_and_prepared_plans_tell_zones_apart(db, postgres):
    days = "SELECT date_trunc('day', at) AS day, at::date AS date, count(*) AS n FROM t GROUP BY 1, 2"
    must(postgres, TABLE)
    must(db, f"{TABLE}; CREATE MATERIALIZED VIEW utc AS {days}; SET timezone = 'Asia/Kolkata'")
    must(db, f"CREATE MATERIALIZED VIEW india AS {days}")
    months = "SELECT date_trunc('month', at), count(*) FROM t WHERE at >= '2025-03-09' GROUP BY 1"
    for zone in ["UTC", "Asia/Kolkata", "America/New_York"] * 2:
        for connection in db, postgres:
            must(connection, f"SET TIME ZONE '{zone}'")
        for query in f"{days} ORDER BY 1", f"{months} ORDER BY 1":
            assert must(db, query).rows == must(postgres, query).rows
        count = "SELECT count(*) FROM t WHERE at < %s"
        answers = [it.execute(count, ["2025-03-09"], prepare=True).fetchall() for it in (db, postgres)]
        assert answers[0] == answers[1]
    must(db, "SET timezone = 'Asia/Kolkata'")
    assert "india" in str(must(db, f"EXPLAIN {days}").rows)


def test_a_metric_view_keeps_its_zone(server):
    server.sql("""
        CREATE TABLE t (at TIMESTAMPTZ); INSERT INTO t VALUES ('2025-03-01 02:00+00'), ('2025-03-01 12:00+00');
        SET timezone = 'America/New_York';
        CREATE VIEW m WITH METRICS LANGUAGE YAML AS $$
          {source: t, filter: "at >= '2025-02-28 21:00'", fields: [{name: day, expr: "at::date"}],
           measures: [{name: days, expr: "count(DISTINCT at::date)"}, {name: first, expr: "min(at)::date"}]}
        $$
    """)
    assert server.sql("SELECT MEASURE(days), MEASURE(first) FROM m") == [(2, date(2025, 2, 28))]
    assert server.sql("SELECT day FROM m GROUP BY day ORDER BY day") == [(date(2025, 2, 28),), (date(2025, 3, 1),)]


@pytest.mark.parametrize("zone", ["America/New_York", "America/Sao_Paulo"])
@pytest.mark.parametrize("is_named", [False, True], ids=["the session's", "named"])
def test_partitions_are_local_days(db, zone, is_named):
    setting, argument = ("UTC", f", '{zone}'") if is_named else (zone, "")
    must(db, f"SET timezone = '{setting}'; {TABLE}")
    must(db, f"CREATE TABLE p (at TIMESTAMPTZ) PARTITION BY DATE(at{argument}); RESET timezone")
    must(db, "INSERT INTO p SELECT * FROM t; INSERT INTO p VALUES ('infinity')")
    names = {f"p{at.astimezone(ZoneInfo(zone)):%Y%m%d}" for at in INSTANTS}
    assert {row[0] for row in db.execute("SHOW PARTITIONS FROM p")} == names | {"p$outside"}
    for at in INSTANTS[::3]:
        assert db.execute("SELECT count(*) FROM p WHERE at = %s", [at]).fetchall() == [(1,)]
        later = sum(other > at for other in INSTANTS) + 1
        assert db.execute("SELECT count(*) FROM p WHERE at > %s", [at]).fetchall() == [(later,)]


def test_copy_and_subscriptions_use_the_sessions_zone(db):
    must(db, "SET TIME ZONE INTERVAL '+05:30' HOUR TO MINUTE; CREATE TABLE t (at TIMESTAMPTZ(0))")
    with db.cursor().copy("COPY t FROM STDIN") as copy:
        copy.write("2025-03-01 05:30:00.4\n")
    assert db.execute("SELECT at FROM t", binary=True).fetchall() == [(datetime(2025, 3, 1, tzinfo=UTC),)]
    changes = must(db, "BEGIN; DECLARE c CURSOR FOR SUBSCRIBE t; FETCH 1 c")
    assert changes.rows[0][-1] == "2025-03-01 05:30:00+05:30"


def test_an_unknown_zone_is_refused_and_changes_nothing(db):
    with refused("22023", "Mars/Olympus"):
        db.execute("SET timezone = 'Mars/Olympus'")
    assert ask(db, "SHOW timezone").rows == [("UTC",)]


def test_a_default_is_read_in_the_zone_that_wrote_it(serve, postgres):
    server = serve(None, *DATA)
    script = """
        SET timezone = 'America/New_York';
        CREATE TABLE d (n INT, a TIMESTAMPTZ DEFAULT '2025-01-01', b TIMESTAMPTZ[] DEFAULT '{2025-01-01}',
                        c TIMESTAMPTZ DEFAULT TIMESTAMPTZ '2025-03-09' + INTERVAL '1 day',
                        e TIMESTAMPTZ DEFAULT DATE '2025-01-01',
                        h TIMESTAMPTZ DEFAULT date_trunc('day', least(now(), '2025-01-01 20:00')),
                        i INT[] DEFAULT ARRAY[1, 2], j TEXT DEFAULT ('x'));
        SET timezone = 'UTC'; ALTER TABLE d ADD COLUMN f TIMESTAMPTZ DEFAULT '2025-01-01'::timestamptz;
        SET timezone = 'Europe/Oslo'; ALTER TABLE d ADD COLUMN g TIMESTAMPTZ DEFAULT '2025-01-01'
    """
    for connection in server.connect(), postgres:
        must(connection, script)
    server.kill()
    db = serve(None, *DATA).connect()
    for connection in db, postgres:
        for n, zone in enumerate(["Asia/Tokyo", "America/New_York", "UTC"]):
            must(connection, f"SET timezone = '{zone}'; INSERT INTO d (n) VALUES ({n})")
    assert must(db, "SELECT * FROM d ORDER BY n").rows == must(postgres, "SELECT * FROM d ORDER BY n").rows


def test_a_check_holds_in_the_zone_that_wrote_it(db):
    must(db, "SET timezone = 'America/New_York'; CREATE TABLE c (at TIMESTAMPTZ CHECK (extract(hour FROM at) < 9))")
    for zone in "America/New_York", "Asia/Tokyo":
        must(db, f"SET timezone = '{zone}'; INSERT INTO c VALUES ('2025-01-01 08:00-05')")
        with pytest.raises(psycopg.errors.CheckViolation):
            db.execute("INSERT INTO c VALUES ('2025-01-01 22:00-05')")


def test_an_infinite_time_has_a_window_of_its_own(db):
    must(db, "CREATE TABLE w (at TIMESTAMP); INSERT INTO w VALUES ('infinity'), ('-infinity')")
    for call in "TUMBLE(w, at, INTERVAL '1 day')", "HOP(w, at, INTERVAL '1 hour', INTERVAL '1 day')":
        query = f"SELECT count(*) FROM {call} WHERE window_start = at AND window_end = at"
        assert db.execute(query).fetchall() == [(2,)]


def test_msk_means_what_it_did_at_the_time(db, postgres):
    query = """
        SELECT at AT TIME ZONE 'MSK', (at::text || ' MSK')::timestamptz, at::timestamptz AT TIME ZONE 'MSK'
        FROM unnest(ARRAY['2010-07-01', '2011-03-26 22:00', '2014-10-25 21:00']::timestamp[]) AS days(day),
             generate_series(day, day + INTERVAL '6 hours', INTERVAL '30 minutes') AS times(at)
        ORDER BY at
    """
    assert must(db, query).rows == must(postgres, query).rows
