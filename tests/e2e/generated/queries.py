"""Whole queries: SELECT, VALUES, set operations and WITH.

Each method takes the scope that the query starts from, and the types of its columns if its reader needs certain ones.
A `named` query is read by its columns' names, so it has none whose name the dialects might choose differently.
"""

from dataclasses import dataclass, replace

from generated.aggregates import Aggregates
from generated.expressions import Expressions
from generated.marks import QUERY, SORTED, listed, mark, optional
from generated.scope import Column, Query, Relation, Scope, Term
from generated.sources import COLUMN_NAMES, Sources
from generated.values import NARROWER, SORTABLE, Dice, Type
from generated.windows import Windows

CTE_NAMES = ["c", "c", "e", "t", "u"]
SET_OPERATIONS = ["UNION", "UNION", "UNION ALL", "UNION ALL", "INTERSECT", "INTERSECT ALL", "EXCEPT", "EXCEPT ALL"]
UNNAMED = "?column?"


@dataclass
class Item:
    """An entry of a select list. Only a star has more than one column."""

    sql: str
    columns: list[Column]


@dataclass
class Grouping:
    scope: Scope
    keys: list[Term]
    has_sets: bool


class Queries:
    def __init__(self, dice: Dice) -> None:
        self.dice = dice
        self.expressions = Expressions(dice, self)
        self.sources = Sources(self.expressions)
        self.aggregates = Aggregates(self.expressions)
        self.windows = Windows(self.aggregates)

    def query(self, scope: Scope, types: list[Type] | None = None, named: bool = False, top: bool = False) -> Query:
        dice = self.dice
        ctes = ""
        if dice.tables_left > 1 and dice.chance(0.15):
            dice.tables_left -= 0.5
            ctes, scope = self._with(scope)
        if dice.tables_left > 1 and dice.chance(0.14):
            dice.tables_left -= 0.5
            query = self._set_operation(scope, types, top)
        elif types and dice.chance(0.03):
            query = self.values(scope, types)
        else:
            query = self._select(scope, types, named, top)
        return Query(mark(QUERY, ctes + query.sql), query.columns)

    def single_row(self, scope: Scope, types: list[Type]) -> Query:
        """A query of at most one row."""
        dice = self.dice
        if Type.ARRAY not in types and dice.chance(0.3):
            query = self._select(
                scope, types, named=False, top=False, limit=dice.choice([" LIMIT 1", " LIMIT 1 OFFSET 1"])
            )
            return Query(mark(QUERY, query.sql), query.columns)
        if dice.chance(0.08):
            dice.tables_left -= 1
            items = [self._item(of, scope, named=False) for of in types]
            return Query(f"SELECT {', '.join(item.sql for item in items)}{self.expressions.where(scope)}", [])

        source = self.sources.clause(scope)
        rows = scope.with_columns(source.columns)
        keys = [reference for reference in rows.own if reference.column.is_key]
        if keys and len({column.table for column in source.columns}) == 1:
            wanted = self.expressions.leaf(Type.INT, rows.only([]))
            if dice.chance(0.4):
                values = ", ".join(self.expressions.value(of, rows, 1) for of in types)
                return Query(f"SELECT {values} FROM {source.sql} WHERE {keys[0].spellings[-1]} = {wanted}", [])

        rest = f" FROM {source.sql}{self.expressions.where(rows)}"
        calls = [self.aggregates.call(of, rows) for of in types]
        group = rows.only([]).with_terms(calls)
        forms = ["{}"] * 5 + ["COALESCE({}, <SAME>)", "NULLIF({}, <SAME leaf>)"]
        values = [
            self.expressions.fill(dice.choice(forms), group, 0, call.type).replace("{}", call.sql, 1) for call in calls
        ]
        if dice.chance(0.12):
            rest += self._having(group, rows)
        return Query(mark(QUERY, f"SELECT {', '.join(values)}{rest}"), [])

    def values(self, scope: Scope, types: list[Type] | None) -> Query:
        dice = self.dice
        scope = scope.without_subqueries()
        types = types or [Type.INT, *dice.some(list(Type), 0, 2)]
        rows = [[self.expressions.value(of, scope, dice.choice([0, 0, 1])) for of in types]]
        for _ in range(dice.randint(0, 3)):
            rows.append(
                [dice.untyped(of, 0.5) if dice.chance(0.2) else dice.literal(dice.narrower(of)) for of in types]
            )
        dice.shuffle(rows)
        columns = [Column(f"column{at + 1}", of) for at, of in enumerate(types)]
        return Query("VALUES " + listed([f"({', '.join(row)})" for row in rows]), columns)

    def _with(self, scope: Scope) -> tuple[str, Scope]:
        dice = self.dice
        if dice.chance(0.04):
            step = f"SELECT a + 1 FROM c WHERE a < {dice.randint(1, 4)}"
            sql = f"WITH RECURSIVE c(a) AS (SELECT 1 {dice.choice(['UNION', 'UNION ALL'])} {step}) "
            return optional(sql), self._with_relation(scope, "c", Relation([Column("a", Type.INT)]))
        definitions = []
        for name in dict.fromkeys(dice.some(CTE_NAMES, 1, 2)):
            correlated = scope.outer is not None and dice.chance(0.3)
            query = self.query(scope if correlated else scope.uncorrelated(), named=True)
            names, columns = self.sources.renamed(query.columns, 0.2)
            definitions.append(f"{name}{names} AS {dice.choice([''] * 9 + ['MATERIALIZED '])}({query.sql})")
            scope = self._with_relation(scope, name, Relation(columns, correlated))
        return optional(f"WITH {listed(definitions)} "), scope

    @staticmethod
    def _with_relation(scope: Scope, name: str, relation: Relation) -> Scope:
        others = {other: known for other, known in scope.relations.items() if other != name}
        return replace(scope, relations=others | {name: relation})

    def _set_operation(self, scope: Scope, types: list[Type] | None, top: bool) -> Query:
        dice = self.dice
        first = self._branch(scope, types)
        columns = list(first.columns)
        sql = first.sql
        for at, column in enumerate(columns):
            widenings = [of for of, narrower in NARROWER.items() if column.type in narrower]
            if not types and widenings and dice.chance(0.15):
                columns[at] = replace(column, type=dice.choice(widenings))
        wanted = [column.type for column in columns]
        sql += optional(f" {dice.choice(SET_OPERATIONS)} {self._branch(scope, wanted).sql}")
        if dice.chance(0.2):
            third = self._branch(scope, [dice.narrower(of) for of in wanted])
            sql += optional(f" {dice.choice(SET_OPERATIONS)} {third.sql}")
        if Type.ARRAY not in wanted and dice.chance(0.25):
            sql += optional(self._order(columns, [], top) + self._limit())
        return Query(sql, columns)

    def _branch(self, scope: Scope, types: list[Type] | None) -> Query:
        if self.dice.chance(0.3):
            query = self.query(scope, types, named=True)
            return Query(f"({query.sql})", query.columns)
        query = self._select(scope, types, named=True, top=False, can_sort=False)
        return Query(mark(QUERY, query.sql), query.columns)

    def _select(
        self, scope: Scope, types: list[Type] | None, named: bool, top: bool, limit: str = "", can_sort: bool = True
    ) -> Query:
        dice = self.dice
        if not limit and dice.chance(0.08 if scope.outer else 0.01):
            dice.tables_left -= 1
            items = self._items(scope, types, named, star=False)
            return Query(f"SELECT {listed([item.sql for item in items])}", [item.columns[0] for item in items])

        source = self.sources.clause(scope)
        rows = scope.with_columns(source.columns)
        rest = f" FROM {source.sql}{self.expressions.where(rows)}"
        grouping = self._grouping(rows, types) if dice.chance(0.27) else None
        scope = grouping.scope if grouping else rows
        having = self._having(scope, rows) if grouping and dice.chance(0.3) else ""
        windowed = dice.chance(0.17)
        window_clause = ""
        if windowed:
            wanted = types or [self._result_type(scope) for _ in range(dice.randint(1, 2))]
            scope, window_clause = self.windows.add(scope, wanted[:2], grouped=grouping is not None)

        plain = not grouping and not windowed
        items = self._items(scope, types, named, star=plain)
        returns_sets = plain and not types and dice.chance(0.05)
        if returns_sets:
            name = dice.choice(COLUMN_NAMES)
            items.append(Item(f"{self.sources.set_of_integers(scope)} AS {name}", [Column(name, Type.INT)]))
        if grouping:
            rest += self._group_by(grouping, items, rows) + having
        columns = [column for item in items for column in item.columns]

        distinct = ""
        order = ""
        sortable = can_sort and all(column.type in SORTABLE for column in columns)
        if sortable and not returns_sets and dice.chance(0.08) and (keys := self._sort_keys(scope, columns, 1)):
            distinct = f"DISTINCT ON ({', '.join(keys)}) "
            order = self._order(columns, keys + self._sort_keys(scope, columns, 0), top) + (limit or self._limit())
        else:
            distinct = optional("DISTINCT ") if dice.chance(0.13) else ""
            if limit or (sortable and dice.chance(0.3 if top else 0.17)):
                keys = [] if distinct else self._sort_keys(scope, columns, 0)
                order = optional(self._order(columns, keys, top) + (limit or self._limit()))
        return Query(f"SELECT {distinct}{listed([item.sql for item in items])}{rest}{window_clause}{order}", columns)

    def _result_type(self, scope: Scope) -> Type:
        """A type for an aggregate or a window function."""
        if self.dice.chance(0.5):
            return self.dice.weighted({Type.BIGINT: 5, Type.DECIMAL: 2, Type.ARRAY: 1, Type.BOOLEAN: 0.5})
        return self.expressions.a_type(scope)

    def _items(self, scope: Scope, types: list[Type] | None, named: bool, star: bool) -> list[Item]:
        dice = self.dice
        if types:
            return [self._item(of, scope, named) for of in types]
        items = []
        if star and dice.chance(0.2):
            table = dice.choice([None, dice.choice(scope.columns).table])
            shown = [column for column in scope.columns if (column.table == table if table else column.bare)]
            items.append(Item(f"{table}.*" if table else "*", [Column(column.name, column.type) for column in shown]))
        for term in dice.some(scope.terms, 2, 3):
            items.append(self._named(term.sql, term.type, named))
        for _ in range(dice.randint(0, 1) if items else dice.randint(1, 3)):
            items.append(self._item(self.expressions.a_type(scope), scope, named))
        dice.shuffle(items)
        return items

    def _item(self, of: Type, scope: Scope, named: bool) -> Item:
        """A column that is only cast or bracketed keeps its name."""
        dice = self.dice
        casts = [of, *NARROWER.get(of, []), *[Type.NUMERAL, Type.BIGINT] * (of == Type.INT)]
        references = [reference for reference in scope.references if reference.column.type in casts]
        if not references or dice.chance(0.75 if scope.terms else 0.45):
            return self._named(self.expressions.value(of, scope, 2), of, named)
        reference = dice.choice([one for one in references if one.local or dice.chance(0.4)] or references)
        forms = ["{}::" + of.sql, "CAST({} AS " + of.sql + ")", "({})::" + of.sql]
        if reference.column.type == of:
            forms += ["{}"] * 9 + ["({})", "(({}))"]
        sql = dice.choice(forms).format(self.expressions.spell(reference))
        if dice.chance(0.2):
            return self._named(sql, of, named=True)
        return Item(sql, [Column(reference.column.name, of)])

    def _named(self, sql: str, of: Type, named: bool) -> Item:
        if not named and self.dice.chance(0.5):
            return Item(sql, [Column(UNNAMED, of)])
        name = self.dice.choice(COLUMN_NAMES)
        return Item(f"{sql} AS {name}", [Column(name, of)])

    def _grouping(self, rows: Scope, types: list[Type] | None) -> Grouping:
        dice = self.dice
        # Viewmill refuses grouping sets in a correlated subquery.
        has_sets = rows.outer is None and dice.chance(0.25)
        # PostgreSQL takes `a` and `x.a` for one key if USING merged them, which matters to grouping sets.
        by_name = {reference.column.name: reference for reference in dice.sample(rows.own, len(rows.own))}
        chosen = dice.some(list(by_name.values()), 1, 3 if has_sets else 2) if dice.chance(0.85) else []
        keys = []
        kept = []
        computed = []
        for reference in chosen:
            key = Term(*self.expressions.over(reference, rows.uncorrelated().without_subqueries()))
            # PostgreSQL 15 rewrites `NOT (a IS NULL)`, and then no longer knows it for a key that a set leaves out.
            if dice.chance(0.25) and not (has_sets and key.type == Type.BOOLEAN):
                computed.append(key)
                keys.append(key)
                continue
            keys.append(Term(self.expressions.spell(reference), reference.column.type))
            kept.append(reference.column)
            if reference.column.is_key and not has_sets and dice.chance(0.5):
                kept += [column for column in rows.columns if column.table == reference.column.table]

        wanted = types or [self._result_type(rows) for _ in range(dice.randint(1, 2))]
        terms = computed + [self.aggregates.call(of, rows) for of in wanted[:2]]
        if has_sets and keys and dice.chance(0.5):
            terms.append(Term(f"grouping({', '.join(key.sql for key in dice.some(keys, 1, 2))})", Type.INT))
        return Grouping(rows.only(kept).with_terms(terms), keys, has_sets and bool(keys))

    def _group_by(self, grouping: Grouping, items: list[Item], rows: Scope) -> str:
        """A key may be given by its place or its alias in the select list."""
        dice = self.dice
        names = [item.columns[0].name for item in items]
        keys = []
        for key in grouping.keys:
            spellings = [key.sql]
            for at, item in enumerate(items):
                if item.sql in (key.sql, f"{key.sql} AS {names[at]}"):
                    spellings.append(str(at + 1))
                    is_input = any(column.name == names[at] for column in rows.columns)
                    if names[at] != UNNAMED and names.count(names[at]) == 1 and not is_input:
                        spellings.append(names[at])
            keys.append(dice.choice(spellings[:1] if grouping.has_sets and dice.chance(0.8) else spellings))
        if not keys:
            return " GROUP BY ()" if dice.chance(0.1) else ""
        if not grouping.has_sets:
            return f" GROUP BY {', '.join(keys)}"
        every = ", ".join(keys)
        subsets = ", ".join(f"({', '.join(dice.some(keys, 0, 2))})" for _ in range(dice.randint(1, 2)))
        forms = [f"ROLLUP ({every})", f"CUBE ({every})", f"GROUPING SETS (({every}), {subsets})"]
        if len(keys) > 1:
            forms.append(f"{keys[0]}, ROLLUP ({', '.join(keys[1:])})")
        return f" GROUP BY {dice.choice(forms)}"

    def _having(self, group: Scope, rows: Scope) -> str:
        scope = group.with_terms([self.aggregates.call(self._result_type(rows), rows)])
        return optional(f" HAVING {self.expressions.condition(scope, 1)}")

    def _sort_keys(self, scope: Scope, columns: list[Column], least: int) -> list[str]:
        """Keys that need not be in the select list. A bare name means an output column if there is one."""
        names = [column.name for column in columns]
        keys = [term.sql for term in scope.terms if term.type in SORTABLE]
        for reference in self.dice.some(scope.own, 2, 2):
            sql, of = self.expressions.spell(reference), reference.column.type
            if self.dice.chance(0.3):
                sql, of = self.expressions.over(reference, scope.without_subqueries())
            if of in SORTABLE and names.count(sql) < 2:
                keys.append(sql)
        return self.dice.some(keys, least, least + 1)

    def _order(self, columns: list[Column], first: list[str], top: bool) -> str:
        """A total order, as every output column is among its keys."""
        names = [column.name for column in columns]
        keys = list(first)
        for at in self.dice.sample(range(len(names)), len(names)):
            by_name = UNNAMED not in names and names.count(names[at]) == 1 and self.dice.chance(0.5)
            keys.append(names[at] if by_name else str(at + 1))
        return f" ORDER BY {', '.join(key + self.dice.direction() for key in keys)}{SORTED * top}"

    def _limit(self) -> str:
        count = self.dice.weighted({0: 0.2, 1: 3, 2: 4, 3: 3, 5: 1})
        limits = {"": 3, f" LIMIT {count}": 6, f" LIMIT {count} OFFSET 1": 2, " OFFSET 2": 1}
        return optional(self.dice.weighted(limits | {f" FETCH FIRST {count} ROWS ONLY": 0.5}))
