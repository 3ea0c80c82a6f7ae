"""The committed folder with partitions, held views, lake tables and users opens and goes on.

It must never be made again. The expected rows are worked out from its scripts.
"""

import shutil
from datetime import date
from pathlib import Path

import deltalake
import psycopg
import pytest

from lake_writers import parquet
from refusal import refused

FIXTURE = Path(__file__).parent.parent / "fixtures" / "partitions-lakes-access"
PASSWORD = "not a secret"
MASKED = "XXXXX@shop.example"


@pytest.fixture(params=["1", "3"], ids=["fewer workers", "more workers"])
def stored(request, serve, tmp_path):
    """A server on a copy of the folder. The lake's files are not there, so its views have only what was stored."""
    shutil.copytree(FIXTURE / "data", tmp_path / "data")
    return serve(None, "--data-dir", "data", "--workers", request.param)


def shows(db, **expected):
    assert {name: sorted(db.execute(f"SELECT * FROM {name}")) for name in expected} == expected


def partitions(db, table):
    query = "SELECT partition_name, total_rows FROM information_schema.partitions WHERE table_name = %s"
    return dict(db.execute(query, [table]).fetchall())


def sums(db):
    return dict(db.execute("SELECT * FROM parted").fetchall())


def check_partitions(db):
    assert partitions(db, "days") == {"p29990101": 1, "p$null": 1}
    assert partitions(db, "slices") == {"p2001010112": 1, "p2001010118": 1}
    assert partitions(db, "pairs") == {"poslo_1": 1, "prome_1": 1}
    assert partitions(db, "buckets") == {"p0": 1, "p20": 1, "p$outside": 1}
    assert partitions(db, "ranges") == {"mid": 1, "high": 1}
    assert partitions(db, "lists") == {"north": 2, "south": 0}
    assert sums(db) == {"days": 10, "slices": 12, "pairs": 5, "buckets": 129, "ranges": 40, "lists": 3}
    with refused("", "buckets", "filter"):
        db.execute("SELECT * FROM buckets")
    with refused("", "5", "partition"):
        db.execute("INSERT INTO ranges VALUES (5)")

    db.execute("""
        INSERT INTO days VALUES ('2002-01-01', 16), ('2999-01-02', 32);
        INSERT INTO slices VALUES ('2001-01-01 08:00:00', 32);
        INSERT INTO slices VALUES ('2001-01-02 01:00:00', 64);
        UPDATE pairs SET city = 'rome' WHERE n = 1;
        INSERT INTO lists VALUES ('rome', 8)
    """)
    for table, partition in {"pairs": "prome_1", "buckets": "p20", "ranges": "mid", "lists": "north"}.items():
        db.execute(f"ALTER TABLE {table} DROP PARTITION {partition}")
    assert sums(db) == {"days": 42, "slices": 72, "pairs": None, "buckets": 104, "ranges": 25, "lists": 8}
    expired = "SELECT table_name, expired_records FROM information_schema.tables WHERE expired_records > 0"
    assert dict(db.execute(expired).fetchall()) == {"days": 2, "slices": 2}


def check_access(server):
    ana, bob = (server.connect(user=user, password=PASSWORD) for user in ("ana", "bob"))
    shows(
        ana,
        orders=[(1, 2001, "eu", MASKED, 11), (3, 2002, "eu", MASKED, 31), (4, 2002, "eu", MASKED, 40)],
        extremes=[("eu", 11, 40)],
    )
    shows(
        bob,
        orders=[(4, 2002, "eu", "d@shop.example", 40), (5, 2003, "us", "e@shop.example", 50)],
        regions=[("asia", "ABE"), ("eu", "ELI"), ("us", "UMA"), ("us", "UMA")],
    )
    assert ana.execute("SELECT COUNT(region) FROM regions").fetchall() == [(4,)]
    assert ana.execute("INSERT INTO ranges VALUES (26)").rowcount == 1
    for statement in ("SELECT manager FROM regions", "SELECT * FROM lists", "DELETE FROM ranges"):
        with refused("42501"):
            ana.execute(statement)
    for user, password in (("gone", PASSWORD), ("bob", "replaced in the log")):
        with pytest.raises(psycopg.OperationalError, match="password"):
            server.connect(user=user, password=password)

    server.sql("REVOKE eu FROM ana; GRANT support TO ana")
    assert ana.execute("SELECT email FROM orders ORDER BY id").fetchall() == [("d@shop.example",), ("e@shop.example",)]


def check_operators(db):
    shows(
        db,
        managed=[
            (1, "eu", "eli"),
            *[(2, "us", "uma")] * 2,
            (3, "eu", "eli"),
            (4, "eu", "eli"),
            *[(5, "us", "uma")] * 2,
        ],
        extremes=[("eu", 11, 40), ("us", 20, 50)],
        slow=[("cart", 7), ("cart", 8), ("home", 9), ("home", 9)],
    )
    db.execute("""
        DELETE FROM orders WHERE id IN (1, 4);
        INSERT INTO orders VALUES (6, 2003, 'asia', 'f@shop.example', 60);
        DELETE FROM regions WHERE region = 'us';
        INSERT INTO clicks VALUES ('home', 9), ('home', 3)
    """)
    shows(
        db,
        managed=[(3, "eu", "eli"), (6, "asia", "abe")],
        extremes=[("asia", 60, 60), ("eu", 31, 31), ("us", 20, 50)],
        slow=[("cart", 7), ("cart", 8), *[("home", 9)] * 3],
    )


def runs(db, view):
    query = "SELECT trigger, state FROM information_schema.task_runs WHERE table_name = %s ORDER BY job_id"
    return db.execute(query, [view]).fetchall()


def check_held(db):
    shows(db, yearly=[(2001, 31), (2002, 70)], overall=[(101,)], nightly=[(100,)], frozen=[(100,)], deferred=[])
    shows(db, staffed=[("eu", "eve", 3), ("us", "uma", 4)])
    assert runs(db, "yearly") == [("CREATE", "SUCCESS"), ("MANUAL", "SUCCESS")]
    assert db.execute("""
        SELECT name, status, CAST(next_refresh_time AS DATE) FROM information_schema.materialized_views
        WHERE name IN ('frozen', 'nightly', 'yearly') ORDER BY name
    """).fetchall() == [
        ("frozen", "inactive", None),
        ("nightly", "waiting", date(2999, 1, 1)),
        ("yearly", "waiting", None),
    ]


def check_refreshes(db):
    db.execute("ALTER MATERIALIZED VIEW frozen ACTIVE")
    for view in ("yearly", "nightly", "frozen", "deferred", "staffed FORCE"):
        db.execute(f"REFRESH MATERIALIZED VIEW {view}")
    totals = {view: [(161,)] for view in ("overall", "nightly", "frozen", "deferred")}
    shows(db, yearly=[(2001, 20), (2002, 31), (2003, 110)], staffed=[("asia", "abe", 1), ("eu", "eli", 1)], **totals)
    assert runs(db, "yearly") == [("CREATE", "SUCCESS"), ("MANUAL", "SUCCESS"), ("MANUAL", "SUCCESS")]


def check_lakes(db, lake):
    first, second, third = (date(2001, 1, day) for day in (1, 2, 3))
    rows = {
        "daily": [(first, 3), (second, 8), (third, 16)],
        "sold": [("cup", 17), ("rug", 10)],
        "stocked": [("cup", 5), ("rug", 2)],
    }
    shows(db, **rows)
    # A poll must not find half a table.
    shutil.copytree(FIXTURE / "lake", lake.with_name("draft")).rename(lake)
    refresh = "CALL BQ.REFRESH_EXTERNAL_METADATA_CACHE('sales'); ALTER EXTERNAL TABLE stock REFRESH"
    db.execute(refresh)
    shows(db, **rows, sales=[("cup", 1, first), ("cup", 16, third), ("rug", 2, first), ("rug", 8, second)])

    (lake / "sales/day=2001-01-02/a.parquet").unlink()
    (lake / "draft").write_bytes(parquet(item=["pin"], amount=[32]))
    (lake / "draft").rename(lake / "sales/day=2001-01-03/b.parquet")
    deltalake.DeltaTable(lake / "stock").delete("units = 1")
    db.execute(refresh)
    shows(
        db,
        daily=[(first, 3), (third, 48)],
        sold=[("cup", 17), ("pin", 32), ("rug", 2)],
        stocked=[("cup", 4), ("rug", 2)],
    )


def test_it_opens_and_goes_on(stored, tmp_path):
    db = stored.connect()
    db.execute("SET rewrite = off")
    check_held(db)
    check_partitions(db)
    check_access(stored)
    check_operators(db)
    check_refreshes(db)
    check_lakes(db, tmp_path / "lake")
