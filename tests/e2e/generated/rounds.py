"""All that one seed gives: tables, the writes that change them, and the statements to try on them."""

from dataclasses import dataclass, replace

from generated.marks import QUERY, SORTED, mark
from generated.queries import Queries
from generated.scope import Column, Relation, Scope
from generated.tables import TABLE_NAMES, Table
from generated.values import Dice, wider

STEPS_OF_WRITES = 2


@dataclass
class Case:
    """A query, and a DELETE from `target` that has the query in its condition. Both texts hold marks."""

    query: str
    delete: str
    target: str


class Round:
    def __init__(self, seed: int, size: int) -> None:
        self.seed = seed
        self.dice = Dice(seed)
        self.queries = Queries(self.dice)
        self.tables = [Table(self.dice, name) for name in TABLE_NAMES]
        self.setup = [statement for table in self.tables for statement in (table.create, table.fill)]
        self.steps = [[write for table in self.tables for write in table.writes()] for _ in range(STEPS_OF_WRITES)]
        self.scope = Scope({table.name: self._relation(table) for table in self.tables})
        self.cases = [self._case() for _ in range(size)]

    @staticmethod
    def _relation(table: Table) -> Relation:
        columns = table.columns.items()
        return Relation([Column(name, of, stored=True, is_key=table.keyed and name == "id") for name, of in columns])

    def _case(self) -> Case:
        dice = self.dice
        dice.tables_left = dice.weighted({1: 1, 2: 4, 3: 4, 4: 3, 5: 1, 6: 0.5})
        target = dice.choice([table.name for table in self.tables if not table.append_only])
        alias = dice.choice([target, target, "x"])
        source = target if alias == target else f"{target} AS {alias}"
        columns = [replace(column, table=alias) for column in self.scope.relations[target].columns]

        # Here the condition is the heart of the query, so that a DELETE's subqueries read its rows at any depth.
        if dice.chance(0.2):
            condition = self.queries.expressions.subquery_test(self.scope.with_columns(columns), 1)
            query = mark(QUERY, f"SELECT * FROM {source} WHERE {condition}")
            return Case(query, f"DELETE FROM {source} WHERE {condition}", target)

        query = self.queries.query(self.scope, top=True)
        names = ", ".join(f"c{at}" for at in range(len(query.columns)))
        found = f"FROM ({query.sql.replace(SORTED, '')}) AS found({names})"
        pairs = [
            (f"{alias}.{column.name}", f"c{at}")
            for column in columns
            for at, result in enumerate(query.columns)
            if wider(column.type, result.type)
        ]
        conditions = [f"{alias}.id <= (SELECT count(c0) {found})"]
        if pairs:
            own, other = dice.choice(pairs)
            conditions += [f"{own} {word} (SELECT {other} {found})" for word in ("IN", "IN", "NOT IN")]
            conditions += [f"{word} (SELECT 1 {found} WHERE {other} = {own})" for word in ("EXISTS", "NOT EXISTS")]
        return Case(query.sql, f"DELETE FROM {source} WHERE {dice.choice(conditions)}", target)
