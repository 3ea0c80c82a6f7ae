"""A folder that another build wrote, imitated by changing words in a checkpoint of this one's."""

import re
import struct
import zlib

import pytest

from contents import delivered, failing, shows, summed
from product import eventually
from readers import Simple, denied, new_user
from refusal import refused

DATA = ("--data-dir", "data")
TABLE = "CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 10), (2, 20);"
HEADER = struct.Struct("<3sBQQII")


@pytest.fixture
def reopened(serve, tmp_path):
    """`reopened(script, {old: new})` runs the script, changes each text to one as long, and starts again."""

    def reopen(script, texts, is_older=True):
        server = serve(script, *DATA)
        server.sql("CHECKPOINT")
        assert server.stop() == 0
        (path,) = (tmp_path / "data").glob("checkpoint-*")
        data = path.read_bytes()
        for old, new in texts.items():
            assert old.encode() in data and len(old) == len(new), old
            data = data.replace(old.encode(), new.encode())
        if is_older:
            data = re.sub(rb"isemantics.", b"isemantics\x01", data, flags=re.DOTALL)
        frames = b""
        while len(frames) < len(data):
            offset = len(frames)
            *start, length, synced, _, _ = HEADER.unpack_from(data, offset)
            record = data[offset + HEADER.size :][:length]
            header = HEADER.pack(*start, length, synced, zlib.crc32(record), 0)[:-4]
            place = struct.pack("<QQ", int(path.name.split("-")[1]), offset)
            frames += header + struct.pack("<I", zlib.crc32(header + place)) + record
        path.write_bytes(frames)
        return serve(None, *DATA)

    return reopen


def restarted(serve, server):
    server.kill()
    return serve(None, *DATA)


def test_dependants_and_sinks_get_the_difference_in_one_epoch(reopened, serve, tmp_path):
    script = """
        CREATE MATERIALIZED VIEW low AS SELECT id, n + 100 AS n FROM t;
        CREATE MATERIALIZED VIEW high AS SELECT id, n + 5000 AS n FROM low WHERE id = 1;
        CREATE MATERIALIZED VIEW same AS SELECT SUM(n) AS n FROM low;
        CREATE MATERIALIZED VIEW parted PARTITION BY id AS SELECT id, n + 100 AS n FROM t;
        CREATE MATERIALIZED VIEW held REFRESH MANUAL AS SELECT id, n + 100 AS n FROM t;
        CREATE MATERIALIZED VIEW recent AS
        SELECT n + 100 AS n FROM t WHERE TIMESTAMPTZ '2999-01-01' + n * INTERVAL '1 day' > now();
        CREATE SINK s FROM high WITH (connector = 'file', path = 'out');
    """
    server = reopened(TABLE + script, {"n + 100": "n + 200", "n + 5000": "n + 7000"})
    old, new = [(1, 110), (2, 120)], [(1, 210), (2, 220)]
    expected = {"low": new, "high": [(1, 7210)], "same": [(430,)], "parted": new, "held": old}
    expected["recent"] = [(210,), (220,)]
    shows(server, expected)
    (rebuilt,) = re.findall("built again for this version: (.*)", server.stderr)
    assert set(rebuilt.split(", ")) == {"low", "high", "parted", "held", "recent"}
    server = restarted(serve, server)
    shows(server, expected)
    assert "built again" not in server.stderr
    server.sql("REFRESH MATERIALIZED VIEW held WITH SYNC MODE")
    shows(server, {"held": new})
    assert server.stop() == 0
    assert [(row["n"], row["_diff"]) for row in delivered(tmp_path / "out")] == [(5110, 1), (5110, -1), (7210, 1)]


def test_an_upgrade_that_is_cut_off_starts_over(reopened, serve, tmp_path):
    script = """
        CREATE MATERIALIZED VIEW a AS SELECT n + 100 AS n FROM t;
        CREATE MATERIALIZED VIEW b AS SELECT SUM(n) FROM a;
    """
    server = reopened(TABLE + script, {"n + 100": "n + 200"})
    server.kill()
    (log,) = (tmp_path / "data").glob("log-*")
    whole = log.read_bytes()
    for tenths in range(3, 11):
        log.write_bytes(whole[: len(whole) * tenths // 10])
        server = serve(None, *DATA)
        server.sql("DELETE FROM t WHERE id = 1")
        shows(server, {"a": [(220,)], "b": [(220,)]})
        server.kill()


def test_stored_columns_keep_their_names_and_types(reopened):
    query = "SELECT CAST(n AS BIGINT) AS first FROM t ORDER BY 1 DESC"
    script = f"CREATE VIEW plain AS {query}; CREATE MATERIALIZED VIEW kept AS {query};"
    server = reopened(TABLE + script, {"AS BIGINT) AS first": "AS FLOAT8) AS other"})
    for name in ("plain", "kept"):
        cursor = server.connect().execute(f"SELECT * FROM {name}")
        assert [(column.name, column.type_display) for column in cursor.description] == [("first", "int8")]
        assert cursor.fetchall() == [(20,), (10,)]


@pytest.mark.parametrize("broken", ["nil(n)", "abs(n("], ids=["unbound", "unparsed"])
def test_a_refused_definition_fails_until_it_is_replaced(reopened, serve, tmp_path, broken):
    metrics = """VIEW m WITH METRICS LANGUAGE YAML AS $$
source: t
measures: [{name: total, expr: SUM(abs(n))}]
materialization: {materialized_views: [{name: whole, type: aggregated, measures: [total]}]}
$$;"""
    script = f"""
        CREATE VIEW plain AS SELECT id, abs(n) AS n FROM t;
        CREATE VIEW spare AS SELECT abs(n) FROM plain;
        CREATE VIEW above AS SELECT * FROM plain;
        CREATE MATERIALIZED VIEW summed AS SELECT SUM(n) AS n FROM above;
        CREATE MATERIALIZED VIEW kept AS SELECT id, abs(n) AS n FROM t;
        CREATE MATERIALIZED VIEW counted AS SELECT COUNT(*) AS n FROM kept;
        CREATE SINK s FROM kept WITH (connector = 'file', path = 'out');
        CREATE {metrics}
        CREATE VIEW measure AS SELECT MEASURE(total) AS total FROM m;
    """
    server = reopened(TABLE + script, {"abs(n)": broken})
    server.sql("INSERT INTO t VALUES (3, 30)")
    for _ in range(2):
        for name in ("plain", "above", "summed", "kept", "counted", "measure"):
            with refused("42", "stored definition", "CREATE OR REPLACE"):
                server.sql(f"SELECT * FROM {name}")
        with refused("42", "stored definition", "CREATE OR REPLACE"):
            server.sql("SELECT MEASURE(total) FROM m")
        with refused("42", "stored definition"):
            server.sql("CREATE MATERIALIZED VIEW another AS SELECT * FROM above")
        assert failing(server) == {"summed", "kept", "counted", "m$whole"}
        assert server.sql("SELECT SUM(abs(n)) FROM t") == [(60,)]
        server = restarted(serve, server)
    assert summed(tmp_path / "out") == [(1, 10), (2, 20)]

    server.sql("CREATE OR REPLACE VIEW plain AS SELECT id, -n AS n FROM t")
    server.sql("CREATE OR REPLACE MATERIALIZED VIEW kept AS SELECT id, n FROM t WHERE id > 1")
    server.sql(f"CREATE OR REPLACE {metrics}")
    server.sql("DROP VIEW spare")
    for _ in range(2):
        shows(server, {"summed": [(-60,)], "counted": [(2,)], "measure": [(60,)], '"m$whole"': [(60,)]})
        assert failing(server) == set()
        eventually(lambda: summed(tmp_path / "out"), [(2, 20), (3, 30)])
        server = restarted(serve, server)


@pytest.mark.parametrize("broken", ["nil(1)", "abs(1("], ids=["unbound", "unparsed"])
def test_a_refused_default_or_policy_fails_where_it_is_used(reopened, broken):
    script = f"""
        CREATE TABLE d (id INT, n INT DEFAULT abs(1));
        CREATE TABLE masked AS SELECT * FROM t;
        CREATE MATERIALIZED VIEW held REFRESH MANUAL AS SELECT id, abs(1) FROM t;
        {new_user("ana")} GRANT SELECT ON SCHEMA public TO ana;
        CREATE ROW ACCESS POLICY p ON t GRANT TO (ana) FILTER USING (id = abs(1));
        CREATE MASKING POLICY m ON masked (n) USING (abs(1));
    """
    server = reopened(TABLE + script, {"abs(1)": broken})
    with refused("55000"):
        server.sql("INSERT INTO d (id) VALUES (1)")
    assert server.sql("INSERT INTO d VALUES (1, 2); SELECT * FROM d") == [(1, 2)]
    assert 'policy "p"' in server.stderr and 'policy "m"' in server.stderr
    ana = Simple(server, "ana")
    assert ana("SELECT * FROM t") == []
    with denied():
        ana("SELECT * FROM held")
    if broken == "nil(1)":
        assert ana("SELECT * FROM masked") == []
    else:
        with denied("admin is shown the cause", sqlstate="42"):
            ana("SELECT * FROM masked")
    server.sql("CREATE OR REPLACE ROW ACCESS POLICY p ON t GRANT TO (ana) FILTER USING (id = 2)")
    assert ana("SELECT * FROM t") == [("2", "20")]


@pytest.mark.parametrize("text", ["n + 200", "nil(10)"], ids=["corrected", "refused"])
def test_a_view_over_rows_that_are_gone_keeps_its_plan(reopened, text):
    script = """
        CREATE TABLE t (n INT) WITH (retain = false);
        CREATE MATERIALIZED VIEW v AS SELECT SUM(n + 100) AS n FROM t;
        CREATE MATERIALIZED VIEW w AS SELECT n + 5000 AS n FROM v;
        INSERT INTO t VALUES (1);
    """
    server = reopened(script, {"n + 100": text, "n + 5000": "n + 7000"})
    server.sql("INSERT INTO t VALUES (2)")
    shows(server, {"v": [(203,)], "w": [(7203,)]})
    assert '"v" goes on as an earlier version planned it' in server.stderr


def test_a_stored_error_survives_a_new_wording(reopened, serve):
    texts = {"division by zero": "a divisor is nil"}
    script = "CREATE MATERIALIZED VIEW v AS SELECT id, n % (n - 20) AS n FROM t; INSERT INTO t VALUES (3, 20);"
    server = reopened(TABLE + script, texts, is_older=False)
    server.sql("INSERT INTO t VALUES (4, 20)")
    for key in (2, 4, 3):
        assert failing(server) == {"v"}
        server.sql(f"DELETE FROM t WHERE id = {key}")
    shows(server, {"v": [(1, 0)]})
    shows(restarted(serve, server), {"v": [(1, 0)]})
