"""A real PostgreSQL reads and writes through `postgres_fdw`: another of its own databases, and then Viewmill."""

import pytest

from control import SHOP, pair, require_same
from oracle import ask, must

KINDS = """
CREATE TABLE kinds (id INT PRIMARY KEY, key UUID, tags TEXT[], body JSONB, seen TIMESTAMPTZ, took INTERVAL,
                    raw BYTEA, ratio DOUBLE PRECISION, day DATE, valid BOOLEAN);
INSERT INTO kinds VALUES (1, '00000000-0000-0000-0000-000000000abc', '{a,"b c"}', '{"a": 1}',
                          '2025-03-01 12:00:00+00', '1 day 2 hours', '\\x00ff', 0.1, '1969-07-20', true);
"""


@pytest.fixture
def through_wrapper(postgres_server, postgres, server):
    """Takes statements for a database that has imported the remote schema, and compares their answers."""

    def compare(*statements):
        def scenario(remote):
            remote.sql(SHOP + KINDS)
            with postgres_server.new_database() as local:
                must(
                    local,
                    f"""
                    CREATE EXTENSION postgres_fdw;
                    CREATE SERVER remote FOREIGN DATA WRAPPER postgres_fdw
                    OPTIONS (host '127.0.0.1', port '{remote.port}', dbname '{remote.name}', fetch_size '2');
                    CREATE USER MAPPING FOR postgres SERVER remote OPTIONS (user '{remote.user}');
                    IMPORT FOREIGN SCHEMA public FROM SERVER remote INTO public;
                    """,
                )
                for statement in statements:
                    yield statement, must(local, statement).rows
                yield ask(local, "INSERT INTO kinds (id) VALUES (1)").sqlstate
            yield remote.sql("SELECT * FROM orders ORDER BY id")

        require_same(scenario, *pair(postgres, server))

    return compare


def test_imported_tables(through_wrapper):
    through_wrapper(
        "CREATE SCHEMA few",
        "IMPORT FOREIGN SCHEMA public LIMIT TO (orders) FROM SERVER remote INTO few OPTIONS (import_default 'true')",
        """SELECT table_schema, table_name, column_name, udt_name, character_maximum_length, is_nullable, column_default
           FROM information_schema.columns WHERE table_schema IN ('public', 'few') ORDER BY 1, 2, ordinal_position""",
    )


def test_queries(through_wrapper):
    through_wrapper(
        "SELECT * FROM shops ORDER BY shop",
        "SELECT * FROM kinds",
        "SELECT id FROM kinds WHERE key = '00000000-0000-0000-0000-000000000abc' AND seen > '2025-01-01' AND valid",
        "SELECT id FROM kinds WHERE 'a' = ANY (tags) AND body ->> 'a' = '1'",
        "SELECT * FROM orders WHERE id IN (1, 3) AND item LIKE 'k%' AND item NOT ILIKE 'P%'",
        "SELECT id FROM orders ORDER BY amount DESC LIMIT 2 OFFSET 1",
        "SELECT shop, count(*), sum(amount) FROM orders GROUP BY shop HAVING max(amount) > 10 ORDER BY shop",
        "SELECT o.id, d.shop FROM orders o LEFT JOIN dear d USING (id) ORDER BY o.id",
        "SELECT n, (SELECT item FROM orders WHERE id = n) FROM generate_series(1, 4) n",
    )


def test_writes(through_wrapper):
    through_wrapper(
        "INSERT INTO orders VALUES (4, 'east', 'lamp', 12), (5, 'east', NULL, 3) RETURNING id, amount",
        "INSERT INTO orders VALUES (4, 'west', 'again', 1) ON CONFLICT DO NOTHING",
        "UPDATE orders SET amount = amount * 2 WHERE id = 4 RETURNING *",
        "DELETE FROM orders WHERE shop = 'north' AND amount < 10",
        "BEGIN; DELETE FROM orders WHERE id = 5; SAVEPOINT s; DELETE FROM orders; ROLLBACK TO s; COMMIT",
        "ALTER SERVER remote OPTIONS (ADD batch_size '10')",
        "INSERT INTO orders SELECT n, 'west', 'cup', n FROM generate_series(10, 24) n",
    )
