"""Each masking rule against BigQuery's account of it."""

import hashlib
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from masks import RULES, hashed, masked
from readers import Cursor, Events, spelled

pytest_plugins = "own_user"

TEXTS = ["randomtext", "ana@shop.example", "a@b@c", "no address", "@", "", "abcd", "abcde", "éèêë", "żółwie🐢", None]


def mask(admin, rule, columns="v", name="m"):
    admin(f"GRANT SELECT ON t TO ana; CREATE OR REPLACE MASKING POLICY {name} ON t ({columns}) USING {rule}")


def test_the_rules_for_text(guarded, admin, ana, schema):
    assert hashed("randomtext") == "jQHDyQuj7vJcveEe59ygb3Zcvj0B5FJINBzgM6Bypgw="
    admin("CREATE TABLE t (id INT, v TEXT)")
    admin.db.cursor().executemany("INSERT INTO t VALUES (%s, %s)", list(enumerate(TEXTS)))
    for rule in (*RULES, "DEFAULT", "NULL"):
        mask(admin, rule)
        expected = spelled((at, masked(rule, text)) for at, text in enumerate(TEXTS))
        assert ana("SELECT * FROM t") == expected, rule
        for kind in (Cursor, Events):
            assert kind(guarded, "ana", f"{schema}.t").next_epoch() == [("1", *row) for row in expected], rule
    assert admin("SELECT * FROM t") == spelled(enumerate(TEXTS))


@pytest.mark.parametrize(
    "rule, cases",
    [
        ("SHA256", [("BYTEA", "x'00ff'", hashlib.sha256(b"\x00\xff").digest())]),
        (
            "YEAR",
            [
                ("DATE", "'2030-07-17'", date(2030, 1, 1)),
                ("DATE", "'9999-12-31'", date(9999, 1, 1)),
                ("TIMESTAMP", "'1969-07-17 01:45:06'", datetime.fromisoformat("1969-01-01")),
                ("TIMESTAMPTZ", "'2031-01-01 01:00:00+02'", datetime(2030, 1, 1, tzinfo=UTC)),
            ],
        ),
        (
            "DEFAULT",
            [
                ("BYTEA", "x'01'", b""),
                ("SMALLINT", "7", 0),
                ("DOUBLE", "1.5", 0.0),
                ("DECIMAL(5,2)", "1.5", Decimal(0)),
                ("BOOLEAN", "true", False),
                ("DATE", "'2030-07-17'", date(1970, 1, 1)),
                ("TIMESTAMPTZ", "'2030-07-17 01:00:00'", datetime(1970, 1, 1, tzinfo=UTC)),
                ("INT[]", "[1, 2]", []),
            ],
        ),
        ("NULL", [("INT NOT NULL", "1", None), ("TEXT[]", "['a']", None), ("STRUCT<a INT>", "STRUCT(1 AS a)", None)]),
        ("(DIV(c0, 10) * 10)", [("INT", "47", 40)]),
    ],
)
def test_a_rule_keeps_the_type(admin, ana, rule, cases):
    types, values, expected = zip(*cases, strict=True)
    names = [f"c{at}" for at in range(len(cases))]
    admin(f"CREATE TABLE t ({', '.join(map(' '.join, zip(names, types, strict=True)))})")
    admin(f"INSERT INTO t VALUES ({', '.join(values)})")
    mask(admin, rule, ", ".join(names))
    hers, raw = (session.db.execute("SELECT * FROM t") for session in (ana, admin))
    assert hers.fetchall() == [expected]
    assert [column.type_display for column in hers.description] == [column.type_display for column in raw.description]
    assert ana("SELECT COUNT(c0) FROM t WHERE c0 IS NOT NULL") == [(str(int(rule != "NULL")),)]


def test_the_earliest_rule_wins(admin, ana):
    text, rules = "ana@shop.example", ["NULL", "DEFAULT", "FIRST_FOUR", "LAST_FOUR", "EMAIL", "SHA256"]
    admin(f"CREATE TABLE t AS SELECT '{text}' AS v")
    for at, rule in enumerate(rules):
        mask(admin, rule, name=f"m{at * 5 % 7}")
        assert ana("SELECT v FROM t") == spelled([[masked(rule, text)]])
    mask(admin, "(upper(v))")
    mask(admin, "NULL", name="last")
    assert ana.column("SELECT v FROM t") == [text.upper()]


def test_a_mask_comes_before_everything_else(admin, ana):
    admin("CREATE TABLE t (v TEXT PRIMARY KEY); INSERT INTO t VALUES ('a@x.example'), ('b@x.example')")
    admin("CREATE MATERIALIZED VIEW once AS SELECT v, COUNT(*) AS n FROM t GROUP BY v; GRANT SELECT ON once TO ana")
    mask(admin, "EMAIL")
    for relation in ("t", "once"):
        assert ana(f"SELECT v FROM {relation} WHERE v = 'a@x.example'") == []
        assert ana.db.execute(f"SELECT v FROM {relation} WHERE v = %s", ["a@x.example"], prepare=True).fetchall() == []
    assert ana("SELECT DISTINCT v FROM t") == [("XXXXX@x.example",)]
    assert ana("SELECT COUNT(*) FROM t WHERE v = 'XXXXX@x.example'") == [("2",)]
    assert ana("SELECT COUNT(*) FROM t a JOIN t b USING (v)") == [("4",)]
    assert ana("SELECT * FROM once") == [("XXXXX@x.example", "2")]
    admin("CREATE ROLE support; CREATE OR REPLACE MASKING POLICY m ON t (v) USING EMAIL EXCEPT (support)")
    admin("GRANT support TO ana")
    assert ana.column("SELECT v FROM t") == ["a@x.example", "b@x.example"]
    admin("DROP ROLE support")
    assert ana.column("SELECT v FROM t") == ["XXXXX@x.example"] * 2
    admin("DROP MASKING POLICY m ON t")
    assert ana.column("SELECT v FROM t") == ["a@x.example", "b@x.example"]
