"""psql, with its backslash commands."""

import subprocess

import pytest

from product import environment
from shop import SHOP


@pytest.fixture
def psql(serve, tmp_path):
    server = serve(SHOP)

    def call(*commands, status=0, flags=("-At",)):
        address = f"host={server.host} port={server.pg_port} user=admin dbname=anything"
        line = ["psql", "-X", *flags, "-v", "ON_ERROR_STOP=1", address, *(f"--command={c}" for c in commands)]
        done = subprocess.run(line, capture_output=True, text=True, cwd=tmp_path, env=environment(), check=False)
        assert done.returncode == status, done.stderr
        assert status or not done.stderr
        return (done.stderr if status else done.stdout).splitlines()

    return call


def test_a_write_shows_in_the_view(psql):
    assert psql("SELECT * FROM shops ORDER BY shop") == ["north|2|38.00|{kettle,mug}", "south|1|45.50|{pan}"]
    assert psql(
        "INSERT INTO orders VALUES (4, 'north', 'tea pot', 50)",
        "UPDATE orders SET amount = 31 WHERE id = 1",
        "DELETE FROM orders WHERE shop = 'south'",
        "SELECT * FROM shops",
    ) == ["INSERT 0 1", "UPDATE 1", "DELETE 1", 'north|3|89.00|{"tea pot",kettle}']


def test_values_are_spelled_as_postgresql_spells_them(psql):
    spellings = {
        "true": "t",
        "1.50": "1.50",
        "1e0": "1",
        "1e20": "1e+20",
        "0.1::double precision": "0.1",
        "'-Infinity'::double precision": "-Infinity",
        "x'00ff'": "\\x00ff",
        "DATE '2025-03-01'": "2025-03-01",
        "TIME '10:02:00.25'": "10:02:00.25",
        "TIMESTAMP '2025-03-01 10:02:00'": "2025-03-01 10:02:00",
        "TIMESTAMPTZ '2025-03-01 10:02:00.5+02'": "2025-03-01 08:02:00.5+00",
        "INTERVAL '14 months 3 days 4 hours'": "1 year 2 mons 3 days 04:00:00",
        "INTERVAL '0 seconds'": "00:00:00",
        "ARRAY['a b', NULL, 'NULL', '', 'q\"']": '{"a b",NULL,"NULL","","q\\""}',
    }
    assert psql(*(f"SELECT {literal}" for literal in spellings)) == list(spellings.values())


def test_an_error_points_at_its_place(psql):
    lines = psql("SELECT 'é', amont FROM orders", status=1)
    assert lines[0].startswith("ERROR:") and "amont" in lines[0]
    assert lines[2].index("^") == lines[1].index("amont")
    assert lines[3].startswith("HINT:") and "amount" in lines[3]


def test_lists_of_relations(psql):
    assert psql(r"\dt") == ["public|orders|table|admin"]
    assert psql(r"\dm") == ["public|shops|materialized view|admin"]
    assert psql(r"\dv") == ["public|dear|view|admin"]
    assert [line.split("|")[1] for line in psql(r"\d")] == ["dear", "orders", "shops"]
    assert [line.split("|")[1] for line in psql(r"\dt+ ord*")] == ["orders"]


def test_another_schema(psql):
    psql("CREATE SCHEMA sales", 'CREATE TABLE sales."Big One" (n INT)')
    assert [line.split("|")[0] for line in psql(r"\dn")] == ["public", "sales"]
    assert psql(r"\dt") == ["public|orders|table|admin"]
    assert psql(r"\dt sales.*") == ["sales|Big One|table|admin"]
    assert psql(r'\d sales."Big One"') == ["n|integer|||"]


def test_describing_a_table(psql):
    assert psql(r"\d orders") == [
        "id|bigint||not null|",
        "shop|text||not null|",
        "item|character varying(20)|||",
        "amount|numeric(12,2)|||1",
    ]
    page = "\n".join(psql(r"\d orders", flags=()))
    assert 'Table "public.orders"' in page
    assert '"orders_pkey" PRIMARY KEY' in page and "(id)" in page
    assert 'Did not find any relation named "nothing"' in psql(r"\d nothing", status=1)[0]


def test_describing_views(psql):
    assert [line.split("|")[:2] for line in psql(r"\d shops")] == [
        ["shop", "text"],
        ["orders", "bigint"],
        ["revenue", "numeric(38,2)"],
        ["biggest", "text[]"],
    ]
    assert "GROUP BY shop" in "\n".join(psql(r"\d+ shops", flags=()))
    assert "amount > 20" in "\n".join(psql(r"\d+ dear", flags=()))
    assert "amount" in "\n".join(psql(r"\d+ orders", flags=()))


def test_copy_through_files(psql, tmp_path):
    (tmp_path / "in.csv").write_text('id,shop,item,amount\n7,east,"a,""b""",2.5\n8,east,,3\n9,east,"",4\n')
    assert psql(r"\copy orders FROM in.csv CSV HEADER") == ["COPY 3"]
    assert psql("SELECT orders, revenue FROM shops WHERE shop = 'east'") == ["3|9.50"]
    psql(r"\copy (SELECT id, item FROM orders WHERE id > 6 ORDER BY id) TO out.csv WITH (FORMAT csv, HEADER)")
    assert (tmp_path / "out.csv").read_text() == 'id,item\n7,"a,""b"""\n8,\n9,""\n'


def test_fetch_count_pages_through_a_cursor(psql):
    assert psql("SELECT id FROM orders ORDER BY id", flags=("-At", "-v", "FETCH_COUNT=2")) == ["1", "2", "3"]
