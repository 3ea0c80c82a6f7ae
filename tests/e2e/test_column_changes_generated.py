"""Seeded writes, changes of columns and restarts, under a join, two levels of materialized views and a sink.

PostgreSQL changes no column that a view uses, so it has the tables alone, and answers each view's query.
"""

import itertools
import random
from collections import Counter

import pytest

from contents import delivered
from oracle import ask, must
from product import eventually
from twins import DATA, same_answer

STEPS = 60
INTEGERS = ["SMALLINT", "INT", "BIGINT"]
NUMBERS = [*INTEGERS, "DECIMAL(12,2)", "DECIMAL(6,0)"]
TABLES = """
CREATE TABLE t (spare0 INT, id INT PRIMARY KEY, k SMALLINT, n INT, w SMALLINT, note TEXT);
CREATE TABLE d (g INT PRIMARY KEY, label TEXT);
INSERT INTO d VALUES (0, 'a'), (1, 'b'), (2, 'a'), (3, 'c');
"""
VIEWS = {
    "joined": "SELECT {id} AS id, {n} AS n, {w} AS w, {note} AS note, label FROM {t} JOIN d ON {k} = g",
    "large": "SELECT * FROM joined WHERE n > 5",
    "summed": "SELECT label, MAX(w) AS most, (SUM(n) * 100)::BIGINT AS total FROM large GROUP BY label",
    "least": "SELECT MIN(n) AS n, MIN(note) AS note FROM large",
}


class World:
    """Each method that is a step gives a statement for both servers."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.names = {name: name for name in ("t", "id", "k", "n", "w", "note")}
        self.spares, self.widths, self.numbers = ["spare0"], INTEGERS[1:], itertools.count(1)

    def put(self):
        below = self.chance.randrange
        ids = self.chance.sample(range(20), 4)
        rows = ", ".join(f"({key}, {below(5)}, {below(900)}, {below(50)}, '{below(120)}')" for key in ids)
        columns = "{id}, {k}, {n}, {w}, {note}"
        return f"INSERT INTO {{t}} ({columns}) VALUES {rows} ON CONFLICT ({{id}}) DO UPDATE SET {{n}} = excluded.{{n}}"

    def write(self):
        key = self.chance.randrange(5)
        return self.chance.choice(
            [
                f"DELETE FROM {{t}} WHERE {{k}} = {key}",
                f"UPDATE {{t}} SET {{k}} = {key}, {{w}} = {{w}} + 1 WHERE {{id}} % 3 = 0",
                f"UPDATE d SET label = '{self.chance.choice('abc')}' WHERE g = {key}",
            ]
        )

    def retype(self):
        pick = self.chance.choice
        using = pick(["", "", "USING {n} * 0.25", "USING {n} + {id}", "USING {n} * 100"])
        return pick(
            [
                *[f"ALTER TABLE {{t}} ALTER {{n}} TYPE {pick(NUMBERS)} {using}"] * 3,
                f"ALTER TABLE {{t}} ALTER {{k}} TYPE {pick(NUMBERS)}",
                f"ALTER TABLE {{t}} ALTER {{id}} TYPE {pick(INTEGERS)} USING 19 - {{id}}",
                f"ALTER TABLE d ALTER g TYPE {pick(INTEGERS)}",
                f"ALTER TABLE {{t}} ALTER {{note}} TYPE {pick(['TEXT', 'INT'])} USING {{note}}::int",
            ]
        )

    def widen_the_sinks_column(self):
        return f"ALTER TABLE {{t}} ALTER {{w}} TYPE {self.widths.pop(0)}" if self.widths else self.retype()

    def add_or_drop(self):
        if self.spares and self.chance.random() < 0.6:
            return f"ALTER TABLE {{t}} DROP COLUMN {self.spares.pop(0)}"
        self.spares.append(f"spare{next(self.numbers)}")
        return f"ALTER TABLE {{t}} ADD COLUMN {self.spares[-1]} INT DEFAULT 7"

    def rename(self):
        which = self.chance.choice(list(self.names))
        table, old = self.names["t"], self.names[which]
        self.names[which] = f"{which}{next(self.numbers)}"
        return f"ALTER TABLE {table} RENAME {old * (which != 't')} TO {self.names[which]}"

    def statement(self):
        steps = {self.put: 4, self.write: 3, self.retype: 6, self.widen_the_sinks_column: 1}
        steps |= {self.add_or_drop: 2, self.rename: 2}
        (step,) = self.chance.choices(list(steps), list(steps.values()))
        return step().format(**self.names)

    def with_views(self, query):
        return f"WITH {', '.join(f'{name} AS ({view})' for name, view in VIEWS.items()).format(**self.names)} {query}"


def epochs(folder):
    """Each epoch's changes, as rows of text with their counts."""
    for _, changes in itertools.groupby(delivered(folder), lambda change: change["_epoch"]):
        yield sorted((each["label"], str(each["most"]), str(each["total"]), each["_diff"]) for each in changes)


@pytest.mark.parametrize("seed", [1, 2])
def test_views_and_a_sink_follow_every_change(serve, postgres, tmp_path, seed):
    world = World(seed)
    must(postgres, TABLES)
    views = "".join(
        f"CREATE {'MATERIALIZED' * (name != 'large')} VIEW {name} AS {view};" for name, view in VIEWS.items()
    )
    sink = "CREATE SINK s FROM summed WITH (connector = 'file', path = 'out')"
    server = serve(TABLES + views.format(**world.names) + sink, *DATA)
    db, history, held, differences = server.connect(), [], Counter(), []
    for _ in range(STEPS):
        history.append(world.statement())
        want, got = ask(postgres, history[-1]), ask(db, history[-1])
        assert want.sqlstate in (None, "22003") and got.sqlstate == want.sqlstate, (want, got, history)
        if world.chance.random() < 0.1:
            history.append("CHECKPOINT")
            must(db, history[-1])
        if world.chance.random() < 0.15:
            history.append("-- restart")
            server.kill()
            server = serve(None, *DATA)
            db = server.connect()
        for relation in (world.names["t"], *VIEWS):
            query = f"SELECT * FROM {relation}"
            want, got = must(postgres, world.with_views(query)), ask(db, query)
            assert same_answer(want, got, is_ordered=False, is_typed=True), (relation, want, got, history)
        now = Counter(must(postgres, world.with_views("SELECT * FROM summed")).rows)
        if now != held:
            differences.append(sorted([(*row, 1) for row in now - held] + [(*row, -1) for row in held - now]))
        held = now
    assert len(differences) > STEPS / 10
    eventually(lambda: list(epochs(tmp_path / "out")), differences, timeout=30)
