"""FROM clauses. Their aliases come from a short list, so that inner ones often hide outer ones and tables."""

from dataclasses import replace

from generated.expressions import Expressions
from generated.marks import optional
from generated.scope import Column, Query, Scope
from generated.values import Type, wider

ALIASES = ["x", "y", "z", "t", "u", "p", "q", "r"]
COLUMN_NAMES = ["id", "a", "a", "b", "b", "s", "n", "k", "m", '"A"']
JOINS = {"JOIN": 4, "INNER JOIN": 1, "LEFT JOIN": 5, "LEFT OUTER JOIN": 1, "RIGHT JOIN": 2, "CROSS JOIN": 1.5}


class Sources:
    """A source is returned as a `Query`: its text, and the columns that it brings into scope."""

    def __init__(self, expressions: Expressions) -> None:
        self.dice = expressions.dice
        self.expressions = expressions
        self.queries = expressions.queries

    def clause(self, scope: Scope) -> Query:
        taken = set()
        first = self._joined(scope, [], taken)
        if self.dice.tables_left <= 0 or self.dice.chance(0.85):
            return first
        second = self._joined(scope, first.columns, taken)
        return Query(first.sql + optional(f", {second.sql}"), first.columns + second.columns)

    def _joined(self, scope: Scope, earlier: list[Column], taken: set[str], joins: int | None = None) -> Query:
        """A chain of joins. LATERAL can read the `earlier` columns, which come before a comma, and ON cannot."""
        dice = self.dice
        if joins is None:
            joins = min(dice.weighted({0: 12, 1: 6, 2: 2}), max(int(dice.tables_left) - 1, 0))
        kinds = [dice.weighted(JOINS | {"FULL JOIN": 2}) for _ in range(joins)]
        # Viewmill refuses an outer reference under a FULL JOIN.
        full = "FULL JOIN" in kinds
        if full:
            scope = scope.uncorrelated()
            earlier = [replace(column, readable=False) for column in earlier]
        left = self._source(scope, None if full else earlier, taken)
        for kind in kinds:
            if dice.tables_left > 1 and len(taken) < 3 and dice.chance(0.1):
                nested = self._joined(scope, [replace(one, readable=False) for one in earlier + left.columns], taken, 1)
                right = Query(f"({nested.sql})", nested.columns)
            else:
                right = self._source(scope, None if full or kind == "RIGHT JOIN" else earlier + left.columns, taken)
            left = self._join(scope, left, kind, right)
        return left

    def _source(self, scope: Scope, before: list[Column] | None, taken: set[str]) -> Query:
        """`before` holds the columns that it could read laterally, or is None where LATERAL is not allowed."""
        dice = self.dice
        kinds = {"relation": 10, "values": 0.7}
        if dice.tables_left > 0:
            kinds["derived"] = 5
        if before is not None:
            kinds["function"] = 2.5 if before else 0.6
        if before and dice.tables_left > 0:
            kinds["lateral"] = 5
        kind = dice.weighted(kinds)
        dice.tables_left -= 1 if kind == "relation" else 0.5

        if kind == "relation":
            return self._relation(scope, taken)
        if kind == "function":
            return self._function(scope.with_columns(before), taken)
        if kind == "lateral":
            query = self.queries.query(scope.with_columns(before).inner(), named=True)
            return self._aliased(f"LATERAL ({query.sql})", query.columns, taken)
        query = self.queries.values(scope, None) if kind == "values" else self.queries.query(scope, named=True)
        return self._aliased(f"({query.sql})", query.columns, taken)

    def _relation(self, scope: Scope, taken: set[str]) -> Query:
        names = [name for name, relation in scope.relations.items() if relation.readable]
        if not names:
            query = self.queries.values(scope, None)
            return self._aliased(f"({query.sql})", query.columns, taken)
        # The latest CTE comes last, and should not go unread.
        latest = names[-1]
        is_cte = not scope.relations[latest].columns[0].stored
        name = latest if is_cte and self.dice.chance(0.5) else self.dice.choice(names)
        columns = scope.relations[name].columns
        if name not in taken and self.dice.chance(0.4):
            taken.add(name)
            return Query(name, [replace(column, table=name) for column in columns])
        return self._aliased(name, columns, taken)

    def _alias(self, taken: set[str]) -> str:
        free = [alias for alias in ALIASES if alias not in taken] or [f"x{len(taken)}"]
        alias = self.dice.choice(free[:5])
        taken.add(alias)
        return alias

    def renamed(self, columns: list[Column], probability: float) -> tuple[str, list[Column]]:
        """Sometimes a list of new names for the first few columns, and the columns under their names."""
        if not self.dice.chance(probability):
            return "", columns
        names = self.dice.some(sorted(set(COLUMN_NAMES)), 1, len(columns))
        changed = [replace(column, name=name) for column, name in zip(columns, names, strict=False)]
        return f"({', '.join(names)})", changed + columns[len(names) :]

    def _aliased(self, sql: str, columns: list[Column], taken: set[str]) -> Query:
        alias = self._alias(taken)
        names, columns = self.renamed(columns, 0.7 if columns[0].name == "column1" else 0.08)
        sql = f"{sql}{self.dice.choice([' ', ' ', ' AS '])}{alias}{names}"
        return Query(sql, [replace(column, table=alias) for column in columns])

    def set_of_integers(self, scope: Scope) -> str:
        form = self.dice.weighted({"unnest(<ARRAY>)": 4, "generate_series(<INT leaf> % 2, <INT> % 4)": 1})
        return self.expressions.fill(form, scope.without_subqueries(), 1)

    def _function(self, scope: Scope, taken: set[str]) -> Query:
        call = self.dice.choice(["", "", "LATERAL "]) + self.set_of_integers(scope)
        alias = self._alias(taken)
        if self.dice.chance(0.15):
            return Query(f"{call} {alias}", [Column(alias, Type.INT, alias)])
        columns = [Column(self.dice.choice(COLUMN_NAMES), Type.INT, alias)]
        if self.dice.chance(0.2):
            call += " WITH ORDINALITY"
            columns.append(Column("place", Type.BIGINT, alias))
        return Query(f"{call} AS {alias}({', '.join(column.name for column in columns)})", columns)

    def _join(self, scope: Scope, left: Query, kind: str, right: Query) -> Query:
        dice = self.dice
        columns = left.columns + right.columns
        if kind == "CROSS JOIN":
            return Query(left.sql + optional(f" {kind} {right.sql}"), columns)

        shared = self._shared(left.columns, right.columns)
        usable = [name for name, of in shared.items() if of]
        if len(usable) == len(shared) and dice.chance(0.25 if 0 < len(shared) < 3 else 0.04):
            text = f" NATURAL {kind} {right.sql}"
        elif usable and dice.chance(0.3):
            usable = dice.some(usable, 1, dice.choice([1, 1, 2]))
            text = f" {kind} {right.sql} USING ({', '.join(usable)})"
        else:
            usable = []
            text = f" {kind} {right.sql} ON {self._on(scope.with_columns(columns), left.columns, kind)}"
        merged = [Column(name, shared[name]) for name in usable]
        others = [replace(column, bare=False) if column.name in usable else column for column in columns]
        return Query(left.sql + optional(text), merged + others)

    @staticmethod
    def _shared(left: list[Column], right: list[Column]) -> dict[str, Type | None]:
        """The names on both sides, each with the type of its merged column, or None if USING cannot take it."""
        shared = {}
        for column in left:
            matches = [other for other in right if other.bare and other.name == column.name]
            if column.bare and matches:
                repeated = column.name in shared or len(matches) > 1
                shared[column.name] = None if repeated else wider(column.type, matches[0].type)
        return shared

    def _on(self, scope: Scope, left: list[Column], kind: str) -> str:
        dice = self.dice
        lefts = [reference for reference in scope.own if reference.column in left]
        rights = [reference for reference in scope.own if reference.column not in left]
        # PostgreSQL runs a FULL JOIN only on an equality.
        full = kind == "FULL JOIN"
        link = self.expressions.link(lefts, rights, equal=full)
        if not link or (not full and dice.chance(0.12)):
            if full or dice.chance(0.5):
                return "true"
            link = self._further_test(scope, lefts, rights, kind)
        if dice.chance(0.15) and (second := self.expressions.link(lefts, rights)):
            link += optional(f" AND {second}")
        if dice.chance(0.3):
            word = "OR" if not full and dice.chance(0.2) else "AND"
            link += optional(f" {word} {self._further_test(scope, lefts, rights, kind)}")
        return link

    def _further_test(self, scope: Scope, lefts: list, rights: list, kind: str) -> str:
        if kind in ("JOIN", "INNER JOIN"):
            return self.expressions.condition(scope, 1)
        if self.dice.chance(0.5):
            return self.expressions.condition(scope.without_subqueries(), 1)
        # Viewmill refuses a subquery that uses both sides of an outer join.
        side = [reference.column for reference in self.dice.choice([lefts, rights])]
        return self.expressions.condition(scope.only(side).uncorrelated(), 1)
