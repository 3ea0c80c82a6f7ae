"""Recursive views give PostgreSQL's rows as edges come and go."""

import pytest

from histories import SEEDS, History, bag, literals
from product import eventually

NODES = 12
TABLES = "CREATE TABLE e (a BIGINT, b BIGINT, w BIGINT); CREATE TABLE roots (n BIGINT); CREATE TABLE shut (n BIGINT)"
ROOTS = "SELECT n FROM roots"
STEP = "SELECT e.b FROM r JOIN e ON e.a = r.n"
CLOSURE = "SELECT a, b FROM e UNION SELECT r.a, e.b FROM r JOIN e ON e.a = r.b"


def recursive(columns, body, result="SELECT * FROM r"):
    return f"WITH RECURSIVE r({columns}) AS ({body}) {result}"


REACHED = recursive("n", f"{ROOTS} UNION {STEP}")
DISTANCES = "SELECT n, 0::BIGINT FROM roots UNION SELECT e.b, r.d + e.w FROM r JOIN e ON e.a = r.n WHERE r.d < 9"
UNIONS = [
    REACHED,
    recursive("n", f"SELECT 1::BIGINT UNION {STEP}"),
    recursive("a, b", CLOSURE),
    recursive("a, b", CLOSURE, "SELECT a, COUNT(*), MAX(b) FROM r GROUP BY a"),
    recursive("a, b", CLOSURE, "SELECT b FROM r WHERE a = 2"),
    recursive("a, b", CLOSURE, "SELECT x.a, x.b FROM r x JOIN r y ON x.a = y.b AND x.b = y.a"),
    recursive("n, d", DISTANCES, "SELECT n, MIN(d) FROM r GROUP BY n"),
    recursive("n", f"{ROOTS} UNION SELECT CASE WHEN e.a = r.n THEN e.b ELSE e.a END FROM r, e WHERE r.n IN (e.a, e.b)"),
    recursive("n", f"{ROOTS} UNION SELECT y.b FROM e x JOIN r ON x.a = r.n JOIN e y ON y.a = x.b AND y.w >= x.w"),
    recursive("n", f"{ROOTS} UNION SELECT m.b FROM r JOIN (SELECT a, MAX(b) AS b FROM e GROUP BY a) m ON m.a = r.n"),
    f"SELECT * FROM e WHERE NOT EXISTS (SELECT 1 FROM ({REACHED}) q WHERE q.n = e.a)",
    f"""WITH RECURSIVE r(n) AS ({ROOTS} UNION {STEP}),
        back(n) AS (SELECT MAX(n) FROM r UNION SELECT e.a FROM back JOIN e ON e.b = back.n) SELECT * FROM back""",
]
BAGS = [
    recursive("n", f"{ROOTS} UNION ALL {STEP} WHERE e.b > e.a"),
    recursive("n, d", "SELECT n, 0::BIGINT FROM roots UNION ALL SELECT b, d + 1 FROM r JOIN e ON a = n WHERE d < 4"),
    recursive(
        "n, path",
        """SELECT n, ARRAY[n] FROM roots UNION ALL SELECT e.b, r.path || e.b FROM r JOIN e ON e.a = r.n
           WHERE e.b <> ALL (r.path) AND cardinality(r.path) < 5""",
    ),
    recursive(
        "n, path",
        "SELECT n, n::TEXT FROM roots UNION ALL SELECT b, path || '/' || b::TEXT FROM r JOIN e ON a = n AND b < a",
    ),
    recursive(
        "n, parts",
        "SELECT n, 1::BIGINT FROM roots UNION ALL SELECT b, parts * w FROM r JOIN e ON a = n AND b > a",
        "SELECT n, SUM(parts), COUNT(*) FROM r GROUP BY n",
    ),
    recursive("n", f"{ROOTS} UNION ALL SELECT n + 1 FROM r WHERE n < 15"),
    recursive("n", "SELECT 1::BIGINT UNION ALL SELECT n + 1 FROM r WHERE n < (SELECT COUNT(*) FROM e)"),
]
STEPS = [
    recursive("n", f"{ROOTS} UNION SELECT e.b FROM r LEFT JOIN e ON e.a = r.n"),
    recursive("n", f"{ROOTS} UNION SELECT COALESCE(b, (n + 1) % {NODES}) FROM r LEFT JOIN e ON a = n AND w > 1"),
    recursive("n", f"{ROOTS} UNION {STEP} LEFT JOIN shut ON shut.n = e.b WHERE shut.n IS NULL"),
    recursive(
        "n, d", "SELECT n, 0::BIGINT FROM roots UNION ALL SELECT b, d + 1 FROM r LEFT JOIN e ON a = n WHERE d < 3"
    ),
    recursive("n", f"{ROOTS} UNION {STEP} WHERE EXISTS (SELECT 1 FROM e onward WHERE onward.a = e.b)"),
    recursive("n", f"{ROOTS} UNION {STEP} WHERE NOT EXISTS (SELECT 1 FROM shut WHERE shut.n = r.n)"),
    recursive("n", f"{ROOTS} UNION {STEP} WHERE NOT EXISTS (SELECT 1 FROM shut WHERE shut.n = r.n + e.w)"),
    recursive("n", f"{ROOTS} UNION ALL SELECT n + 1 FROM r WHERE EXISTS (SELECT 1 FROM e WHERE e.a = r.n)"),
    recursive("n", f"{ROOTS} UNION SELECT n + 1 FROM r WHERE n < 20 AND n + 1 IN (SELECT b FROM e)"),
    recursive("n", f"{ROOTS} UNION {STEP} WHERE e.b NOT IN (SELECT n FROM shut)"),
]


def graph(serve, postgres, seed):
    history = History(serve, seed, postgres)
    history.write(TABLES)
    return history


def change(history, weights=(1, 1, 2, 3, None)):
    chance = history.random

    def node():
        return chance.randrange(NODES)

    def edges(count):
        rows = [(node(), node() if chance.random() < 0.95 else None, chance.choice(weights)) for _ in range(count)]
        return f"INSERT INTO e VALUES {literals([*rows, rows[0]])}"

    ring = literals((n, n % 5 + 1, 1) for n in range(1, 6))
    writes = [
        edges(3),
        edges(4),
        edges(1),
        "INSERT INTO roots VALUES (2), (2), (NULL)",
        "DELETE FROM roots WHERE n = 0",
    ]
    writes += [f"DELETE FROM e WHERE a = {node()} OR b = {node()}", f"DELETE FROM e WHERE b = 3; {edges(2)}"]
    writes += [f"UPDATE e SET a = b, b = a WHERE a % 3 = {node() % 3}", f"UPDATE shut SET n = {node()}"]
    chance.shuffle(writes)
    # The ring must not hold itself up once the one edge into it has gone.
    opening = [f"INSERT INTO roots VALUES (0); INSERT INTO shut VALUES (4); INSERT INTO e VALUES (0, 1, 1), {ring}"]
    opening += ["DELETE FROM e WHERE a = 0", f"INSERT INTO e VALUES (0, 2, 2); {edges(8)}"]
    writes = [*opening, *writes, "DELETE FROM roots; DELETE FROM shut"]
    for epoch in history.epochs(len(writes)):
        history.write(writes[epoch])
        yield epoch


@SEEDS
@pytest.mark.parametrize("queries", [UNIONS, BAGS, STEPS], ids=["union", "union all", "joins in the step"])
def test_recursive_views(serve, postgres, seed, queries):
    history = graph(serve, postgres, seed)
    for query in queries:
        history.keep(query, one_off=seed == 0)
    for epoch in change(history):
        if epoch == 7:
            history.keep(queries[0])


@SEEDS
def test_views_under_and_over_a_recursive_one(serve, postgres, seed):
    history = graph(serve, postgres, seed)
    for name, query in [
        ("light", "SELECT DISTINCT a, b FROM e WHERE w < 3"),
        ("reach", recursive("a, b", CLOSURE.replace("FROM e", "FROM light").replace("JOIN e", "JOIN light e"))),
        ("sizes", "SELECT a, COUNT(*), MIN(b) FROM reach GROUP BY a"),
    ]:
        history.peer.execute(f"CREATE VIEW {name} AS {query}")
        history.keep(query, name=name)
    for epoch in change(history):
        if epoch == 6:
            history.sql("ALTER MATERIALIZED VIEW reach REBUILD")


@SEEDS
def test_a_failing_row_fails_the_view_only_while_it_is_reached(serve, postgres, seed):
    history = graph(serve, postgres, seed)
    queries = [
        recursive("n", f"{ROOTS} UNION SELECT e.b + 0 * (r.n % e.w) FROM r JOIN e ON e.a = r.n"),
        recursive("n", f"{ROOTS} UNION ALL SELECT e.b + 0 * (r.n % e.w) FROM r JOIN e ON e.a = r.n AND e.b > e.a"),
        # Here the expression that fails reads only the edge.
        recursive("n", f"{ROOTS} UNION SELECT e.b + 0 * (1 % e.w) FROM r JOIN e ON e.a = r.n"),
    ]
    for query in queries:
        history.keep(query)
    history.keep("SELECT COUNT(*) FROM v0", f"SELECT COUNT(*) FROM ({queries[0]}) q")
    writes = [
        ("INSERT INTO roots VALUES (0); INSERT INTO e VALUES (1, 2, 1), (2, 1, 1), (2, 3, 0)", False),
        ("INSERT INTO e VALUES (0, 1, 1)", True),
        ("INSERT INTO e VALUES (0, 2, 1)", True),
        ("DELETE FROM e WHERE a = 0", False),
        ("INSERT INTO roots VALUES (1)", True),
        ("UPDATE e SET w = 5 WHERE w = 0", False),
        ("UPDATE e SET w = 0 WHERE a = 1", True),
        ("DELETE FROM roots", False),
    ]
    for epoch in history.epochs(len(writes)):
        write, fails = writes[epoch]
        history.write(write)
        assert isinstance(history.want(queries[0]), Exception) == fails
        assert status(history, "v0") == ("failing" if fails else "fresh")


def status(history, view):
    return history.sql(f"SELECT status FROM information_schema.materialized_views WHERE name = '{view}'")[0][0]


def chain(first, last):
    return f"INSERT INTO e SELECT n, n + 1, 1 FROM generate_series({first}, {last}) s(n)"


@SEEDS
@pytest.mark.parametrize(
    ("query", "harm", "cure"),
    [
        (REACHED, chain(15, 60), "DELETE FROM e WHERE a = 17"),
        (recursive("n", f"{ROOTS} UNION ALL {STEP}"), "INSERT INTO e VALUES (9, 3, 1)", "DELETE FROM e WHERE a > b"),
    ],
    ids=["long chain", "endless cycle"],
)
def test_a_view_that_does_not_settle_is_suspended(serve, postgres, seed, query, harm, cure):
    history = graph(serve, postgres, seed)
    history.keep(REACHED)
    history.view(query, "max_recursion = 30", "limited")
    history.write(f"INSERT INTO roots VALUES (0); {chain(0, 14)}")
    assert history.got("SELECT * FROM limited") == history.want(query)

    history.write(harm)
    eventually(lambda: status(history, "limited"), "suspended", 30)
    history.refuses("SELECT * FROM limited", "max_recursion")
    history.check()
    history.restart(checkpoint=seed == 1)
    assert status(history, "limited") == "suspended"

    history.write(cure)
    history.sql("ALTER MATERIALIZED VIEW limited REBUILD")
    history.expect("SELECT * FROM limited", query)
    history.check()
    history.write("DELETE FROM e WHERE a = 5")
    history.check()


def test_many_rounds(serve, postgres):
    history = graph(serve, postgres, 0)
    history.keep(REACHED)
    for write in f"INSERT INTO roots VALUES (0); {chain(0, 400)}", "DELETE FROM e WHERE a = 200", chain(200, 200):
        history.write(write)
        history.check()


def test_a_view_of_constants(serve):
    history = History(serve, 1)
    history.view(recursive("n", "SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 20"), name="v")
    for checkpoint in False, True:
        history.restart(checkpoint, other_workers=True)
        assert history.got("SELECT * FROM v") == bag((n,) for n in range(1, 21))


def test_bad_limits(serve, postgres):
    history = graph(serve, postgres, 0)
    for limit in "0", "-1", "'many'", "1.5":
        history.refuses(f"CREATE MATERIALIZED VIEW v OPTIONS (max_recursion = {limit}) AS {REACHED}", "max_recursion")
