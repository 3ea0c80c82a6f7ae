"""Draws tables' changes, views, and queries that those views can answer or just fail to.

An expression names its tables by placeholders, so that each query can choose its own aliases:
{s} is sales, {i} items, {t} tags, and {o} sales again.
"""

import random
import re
from dataclasses import dataclass, field, replace

TABLES = """
CREATE TABLE sales (id BIGINT PRIMARY KEY, shop TEXT, item INT, at TIMESTAMP, due DATE, qty INT, code BIGINT,
                    price DECIMAL(10,2), score DOUBLE, weight DOUBLE, paid BOOLEAN, note TEXT, wait INTERVAL);
CREATE TABLE items (item INT PRIMARY KEY, brand TEXT, size INT);
CREATE TABLE tags (item INT, shop TEXT, tag TEXT)"""
TABLE_OF = {"s": "sales", "i": "items", "t": "tags", "o": "sales"}


def literals(kind: str, values: str) -> list[str]:
    return [f"CAST('{value}' AS {kind})" for value in values.split(",")]


# Few values, for ties, and on both sides of the edges of days, weeks, months and years.
SHOPS, ITEMS = ["'a'", "'b'", "'c'", "''"], ["1", "2", "3", "4"]
TIMES = (
    "1969-12-31 23:30:00,2023-12-31 23:59:59.999999,2024-01-01 00:00:00,2024-01-01 00:07:00,2024-01-01 13:00:00,"
    "2024-01-31 12:00:00,2024-02-01 00:00:00,2024-02-01 06:30:00,2024-02-29 23:00:00,2024-03-31 10:00:00,"
    "2024-04-01 00:00:01,2024-12-30 08:00:00,2025-01-02 09:00:00"
)
VALUES = {
    "sales": {
        "shop": SHOPS,
        "item": ITEMS,
        "at": literals("TIMESTAMP", TIMES),
        "due": literals("DATE", "2023-12-31,2024-01-01,2024-01-31,2024-02-01,2024-02-02,2024-04-01"),
        "qty": ["-1", "0", "1", "2", "3", "5"],
        "code": ["-7", "0", "6", "12", "9223372036854775807", "9007199254740993"],
        "price": ["-0.01", "0", "1.50", "2.00", "3.33", "99999999.99"],
        "score": literals("DOUBLE", "0.1,0.2,0.3,1e16,-1e16,1e100,-1e100,1,-0.0,0.0,3e-9,0.1,0.7,1," * 3 + "NaN,inf"),
        "weight": literals("DOUBLE", "-0.0,0.0,NaN,1.5,-inf"),
        "paid": ["true", "false"],
        "note": ["'x'", "'y'", "'xy'", "'é'"],
        "wait": literals("INTERVAL", "1 day,24 hours,1 month,30 days,7 seconds"),
    },
    "items": {"brand": ["'p'", "'q'"], "size": ["1", "2", "3"]},
    "tags": {"item": [*ITEMS, "9"], "shop": SHOPS, "tag": ["'m'", "'n'"]},
}
KEYS = {"sales": ("id", 60), "items": ("item", 5)}

GRAINS = [
    *(f"date_trunc('{unit}', {{s}}.at)" for unit in ("minute", "hour", "day", "week", "month", "quarter", "year")),
    *(f"date_bin(INTERVAL '{length}', {{s}}.at)" for length in ("5 minutes", "6 hours", "7 hours", "7 days")),
    *(f"EXTRACT({part} FROM {{s}}.at)" for part in ("YEAR", "MONTH", "WEEK", "DOW", "HOUR")),
    "CAST({s}.at AS DATE)",
    "CAST({s}.at AS DATE)",
    "date_trunc('month', CAST({s}.at AS DATE))",
    "{s}.at",
]
# A key may give way to another of its family, which may or may not follow from it.
KEY_FAMILIES = [
    ["{s}.shop", "{s}.shop", "upper({s}.shop)", "COALESCE({s}.shop, 'a')", "{s}.shop IS NULL"],
    ["{s}.item", "{s}.item", "{s}.item", "{s}.item % 2"],
    ["{s}.qty", "{s}.qty", "{s}.qty + 1", "CASE WHEN {s}.qty > 1 THEN 'many' ELSE 'few' END"],
    ["{s}.weight", "{s}.weight", "CAST({s}.weight AS TEXT)", "{s}.weight > 0", "-{s}.weight"],
    ["{s}.due", "{s}.due", "date_trunc('month', {s}.due)", "date_trunc('week', {s}.due)"],
    ["{s}.wait", "{s}.wait", "CAST({s}.wait AS TEXT)"],
    ["{s}.paid"],
    ["{s}.price"],
    GRAINS,
    GRAINS,
    ["{i}.brand", "{i}.brand", "{i}.brand IS NULL"],
    ["{i}.size"],
    ["{i}.item"],
    ["{t}.tag"],
    ["{o}.shop"],
    ["{o}.qty"],
]
COMPARISONS = ["=", "<>", "<", "<=", ">", ">=", ">=", "<"]
MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
DATES = [f"DATE '2024-{day}'" for day in ("01-01", "01-31", "02-01", "02-02", "03-31", "04-01")]
MOMENTS = [f"TIMESTAMP '2024-{at}'" for at in ("01-01 00:00", "01-01 13:00", "02-01 00:00", "02-01 06:30:01")]
TESTED = {
    "{s}.shop": SHOPS,
    "{s}.item": ITEMS,
    "{s}.qty": ["0", "1", "2", "3", "1.5"],
    "{s}.price": ["0", "1.5", "2", "3.333"],
    "{s}.weight": ["0", *literals("DOUBLE", "-0.0,NaN,1.5")],
    "{s}.paid": ["true", "false"],
    "{s}.due": DATES + MOMENTS[1:3],
    "{s}.at": MOMENTS + DATES[:3],
    "CAST({s}.at AS DATE)": DATES,
    "{i}.brand": ["'p'", "'q'"],
    "{i}.size": ["1", "2"],
    "{t}.tag": ["'m'", "'n'"],
    "{o}.qty": ["1", "2"],
}
JOINS = {
    "i": [["{s}.item = {i}.item"]] * 4 + [["{s}.item = {i}.item", "{i}.size > 1"], ["{s}.qty = {i}.size"]],
    "t": [["{s}.item = {t}.item"], ["{s}.shop = {t}.shop"], ["{s}.item = {t}.item", "{s}.shop = {t}.shop"]],
    "o": [["{s}.item = {o}.item"], ["{s}.qty = {o}.item"], ["{s}.weight = {o}.weight"], ["{s}.qty = {o}.id"]],
}
NUMBERS = ["{s}.qty", "{s}.price", "{s}.score", "{s}.score", "{s}.code", "{s}.qty * {s}.price", "{s}.weight"]
NUMBERS += ["{i}.size", "{o}.qty"]
ANYTHING = ["{s}.qty", "{s}.note", "{s}.price", "{s}.weight", "{s}.shop", "{s}.item", "{s}.at", "{i}.brand", "{t}.tag"]
STATISTICS = ["VARIANCE", "STDDEV", "VAR_POP", "VAR_SAMP", "STDDEV_POP", "STDDEV_SAMP"]
PAIRED = ["CORR", "COVAR_POP", "COVAR_SAMP", "REGR_SLOPE", "REGR_INTERCEPT", "REGR_COUNT", "REGR_R2", "REGR_AVGX"]
PAIRED += ["REGR_AVGY", "REGR_SXX", "REGR_SYY", "REGR_SXY"]
HAVINGS = ["COUNT(*) > 1", "COUNT(*) > 2", "COUNT(*) >= 2", "SUM({s}.qty) > 1", "MAX({s}.qty) < 5"]
SWAPS = [
    ("SUM(", "AVG("),
    ("AVG(", "SUM("),
    ("MIN(", "MAX("),
    ("(DISTINCT ", "("),
    (" IGNORE NULLS", ""),
    (" DESC", ""),
    (" DESC", " DESC NULLS FIRST"),
    ("LIMIT 3", "LIMIT 2"),
    ("LIMIT 3", "LIMIT 1"),
    ("LIMIT 3", "LIMIT 4"),
    ("'-'", "'+'"),
    ("_POP", "_SAMP"),
    ("{s}.qty * {s}.price", "{s}.price * {s}.qty"),
    ("{s}.qty", "{o}.qty"),
]


def tables_in(expression: str) -> set[str]:
    return set(re.findall(r"\{(\w)\}", expression))


@dataclass(frozen=True)
class Join:
    table: str
    kind: str
    on: list[str]


@dataclass(frozen=True)
class Select:
    joins: list[Join] = field(default_factory=list)
    tests: list[str] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)
    calls: list[str] = field(default_factory=list)
    # How the keys are used: GROUP, ROLLUP, CUBE, SETS, DISTINCT, or ROWS for not at all.
    form: str = "GROUP"
    having: str | None = None
    qualify: str | None = None
    order: list[tuple[str, str]] = field(default_factory=list)
    limit: str | None = None

    @property
    def tables(self) -> set[str]:
        return {"s", *(join.table for join in self.joins)}

    @property
    def outputs(self) -> list[str]:
        return self.keys + self.calls

    @property
    def is_grouped(self) -> bool:
        return self.form not in ("ROWS", "DISTINCT")

    def settled(self) -> "Select":
        """Without repeats, and without whatever names a table or column that has gone."""

        def kept(expressions: list[str]) -> list[str]:
            return [each for each in dict.fromkeys(expressions) if tables_in(each) <= self.tables]

        keys, calls = kept(self.keys), kept(self.calls) if self.is_grouped else []
        if not keys and not calls:
            keys = ["{s}.shop"]
        return replace(
            self,
            tests=kept(self.tests),
            keys=keys,
            calls=calls,
            form=self.form if keys else "GROUP",
            having=self.having if self.is_grouped else None,
            qualify=self.qualify if self.form == "ROWS" else None,
            order=[key for key in self.order if key[0] in keys + calls] or [((keys + calls)[0], "")],
        )


class Generator:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.pick = self.random.choice

    def chance(self, share: float) -> bool:
        return self.random.random() < share

    def shuffled(self, values: list[str]) -> list[str]:
        return self.random.sample(values, len(values))

    def value(self, table: str, column: str) -> str:
        return "NULL" if self.chance(0.12) else self.pick(VALUES[table][column])

    def insert(self, table: str, count: int) -> str:
        rows = [[self.value(table, column) for column in VALUES[table]] for _ in range(count)]
        if table in KEYS:
            rows = [[str(key), *row] for key, row in zip(self.random.sample(range(KEYS[table][1]), count), rows)]
        ending = " ON CONFLICT DO NOTHING" if table in KEYS else ""
        return f"INSERT INTO {table} VALUES " + ", ".join(f"({', '.join(row)})" for row in rows) + ending

    def fill(self) -> list[str]:
        return [self.insert("sales", 24), self.insert("items", 4), self.insert("tags", 6)]

    def changes(self) -> list[str]:
        """An insert, an update and a delete, of the facts and of another table."""
        made = []
        for table in ("sales", self.pick(["items", "tags"])):
            column, key = self.pick(list(VALUES[table])), "id" if table == "sales" else "item"
            made += [
                self.insert(table, 6 if table == "sales" else 2),
                f"UPDATE {table} SET {column} = {self.value(table, column)} WHERE {key} % 3 = {self.pick('012')}",
                f"DELETE FROM {table} WHERE {key} % 4 = {self.pick('0123')}",
            ]
        return made

    def over(self, select: Select, expressions: list[str]) -> str:
        return self.pick([each for each in expressions if tables_in(each) <= select.tables])

    def key(self, select: Select) -> str:
        return self.pick(self.pick([family for family in KEY_FAMILIES if tables_in(family[0]) <= select.tables]))

    def test_of(self, value: str) -> str:
        a, b = self.random.sample(TESTED[value], 2)
        operator = self.pick(COMPARISONS)
        return self.pick(
            [f"{value} {operator} {a}"] * 6
            + [f"{a} {MIRRORED.get(operator, operator)} {value}"] * 2
            + [
                f"{value} IN ({a}, {b})",
                f"{value} NOT IN ({a}, {self.pick([b, b, 'NULL'])})",
                f"{value} {self.pick(['', '', 'NOT '])}BETWEEN {min(a, b)} AND {max(a, b)}",
                f"({value} = {a} OR {value} {operator} {b})",
                f"({value} {operator} {a} OR {value} IS NULL)",
                f"NOT ({value} {operator} {a})",
                f"{value} IS DISTINCT FROM {a}",
                f"{value} IS {self.pick(['NOT ', 'NOT ', ''])}NULL",
            ]
        )

    def test(self, select: Select, near: list[str] | None = None) -> str:
        """Mostly of a column that one of `near` uses."""
        columns = re.findall(r"\{\w\}\.\w+\b", " ".join(near or []))
        values = [value for value in TESTED if any(column in value for column in columns)]
        values = [value for value in values if tables_in(value) <= select.tables]
        if self.chance(0.1):
            return f"({self.test(select, near)} {self.pick(['OR', 'OR', 'AND'])} {self.test(select, near)})"
        return self.test_of(self.over(select, values if values and self.chance(0.9) else list(TESTED)))

    def call(self, select: Select) -> str:
        number, other, value, by = (self.over(select, among) for among in (NUMBERS, NUMBERS, ANYTHING, ANYTHING))
        nulls, order = self.pick(["", " IGNORE NULLS"]), f"ORDER BY {by}{self.pick(['', ' DESC'])}"
        call = self.pick(
            ["COUNT(*)", f"SUM({number})", f"AVG({number})", f"{self.pick(['MIN', 'MAX'])}({value})"] * 4
            + [f"ARRAY_AGG({value}{nulls} {order} LIMIT 3)"] * 3
            + [
                f"COUNT({self.pick([value, number])})",
                f"{self.pick(['SUM', 'AVG', 'MIN'])}({{s}}.wait)",
                f"COUNTIF({self.test(select)})",
                f"{self.pick(['BIT_AND', 'BIT_OR', 'BIT_XOR'])}({self.pick(['{s}.qty', '{s}.code', '{s}.item'])})",
                f"{self.pick(['BOOL_AND', 'BOOL_OR', 'LOGICAL_AND', 'LOGICAL_OR', 'EVERY'])}({{s}}.paid)",
                f"{self.pick(STATISTICS)}({number})",
                f"{self.pick(PAIRED)}({number}, {other})",
                f"{self.pick(['MIN_BY', 'MAX_BY'])}({value}, {by})",
                f"{self.pick(['FIRST_VALUE', 'LAST_VALUE'])}({value} {order})",
                f"{self.pick(['ANY_VALUE', 'APPROX_COUNT_DISTINCT'])}({value})",
                f"COUNT(DISTINCT {value})",
                f"{self.pick(['SUM', 'AVG'])}(DISTINCT {number})",
                f"ARRAY_AGG(DISTINCT {value}{nulls}{self.pick(['', ' LIMIT 3'])})",
                f"ARRAY_AGG({value} {order})",
                f"STRING_AGG({{s}}.note, '-' {order}{self.pick(['', ' LIMIT 3', ' LIMIT 3'])})",
                self.pick([f"MEDIAN({number})", f"PERCENTILE_DISC(0.3) WITHIN GROUP (ORDER BY {number})"]),
            ]
        )
        if self.chance(0.1):
            return f"{call} FILTER (WHERE {self.test(select)})"
        if self.chance(0.08):
            return f"SAFE_DIVIDE(SUM({number}), {self.pick(['COUNT(*)', 'SUM({s}.qty)'])})"
        return call

    def join(self, table: str) -> Join:
        return Join(table, self.pick(["INNER"] * 6 + ["LEFT"] * 4 + ["RIGHT", "FULL"]), self.pick(JOINS[table]))

    def with_top(self, select: Select) -> Select:
        order = [(each, self.pick(["", " DESC"])) for each in self.shuffled(select.outputs) if "ARRAY" not in each]
        return replace(select, order=order[: self.pick([1, 1, 2, 9])], limit=self.pick(["3", "5"]))

    def view(self) -> Select:
        view = Select(joins=[self.join(table) for table in self.random.sample("ito", self.pick([0, 0, 0, 1, 1, 2]))])
        form = self.pick(["GROUP"] * 14 + ["ROWS"] * 3 + ["DISTINCT", "ROLLUP"])
        keys = [self.key(view) for _ in range(self.pick([0, 1, 2, 2, 2, 3, 3, 4]))]
        if not view.joins and self.chance(0.4):
            keys.append("{s}.item")
        if form == "ROWS":
            keys += [self.over(view, NUMBERS), self.over(view, ANYTHING)]
        view = replace(
            view,
            form=form,
            keys=keys,
            calls=[self.call(view) for _ in range(self.random.randint(1, 5))],
            tests=[self.test(view, keys) for _ in range(self.pick([0, 0, 0, 1, 1, 2]))],
            having=self.pick(HAVINGS) if self.chance(0.1) else None,
            qualify=self.rank() if self.chance(0.3) else None,
        ).settled()
        return self.with_top(view).settled() if self.chance(0.1) else view

    def rank(self) -> str:
        function = self.pick(["ROW_NUMBER", "RANK"])
        return f"{function}() OVER (PARTITION BY {{s}}.shop ORDER BY {{s}}.qty DESC) <= {self.pick('23')}"

    def varied(self, query: Select, view: Select) -> Select:
        """With one change, which the view may or may not be able to follow."""
        keys, calls, tests, joins = query.keys[:], query.calls[:], query.tests[:], query.joins[:]
        kinds = {"fewer keys": 6, "other key": 5, "narrower": 5, "other test": 3, "fewer calls": 3, "other call": 4}
        kinds |= {"call of key": 2, "filter": 2, "star": 4, "other join": 2, "form": 3, "having": 2, "top": 2, "far": 2}
        match self.random.choices(list(kinds), list(kinds.values()))[0]:
            case "fewer keys" if keys:
                keys = self.random.sample(keys, self.random.randrange(len(keys)))
            case "other key" if keys:
                at = self.random.randrange(len(keys))
                keys[at] = self.pick(next((family for family in KEY_FAMILIES if keys[at] in family), keys))
            case "narrower":
                tests.append(self.test(query, view.keys))
            case "other test" if tests:
                tests.append(self.test(query, [tests.pop(self.random.randrange(len(tests)))]))
            case "fewer calls" if calls:
                calls = self.random.sample(calls, self.random.randint(1, len(calls)))
            case "other call" if swaps := [(at, *swap) for swap in SWAPS for at, c in enumerate(calls) if swap[0] in c]:
                at, old, new = self.pick(swaps)
                calls[at] = calls[at].replace(old, new)
            case "call of key":
                call = self.pick(["MIN({})", "MAX({})", "COUNT(DISTINCT {})", "COUNT({})", "ARRAY_AGG(DISTINCT {})"])
                calls.append(call.format(self.pick(view.keys or ["{s}.qty"])))
            case "filter" if calls and "FILTER" not in calls[0] and "SAFE_DIVIDE" not in calls[0]:
                calls[0] += f" FILTER (WHERE {self.test(query, view.keys)})"
            case "star" if (table := self.pick("iiitto")) not in query.tables:
                joins.append(self.join(table))
                keys = [*keys[1:], self.pick([f[0] for f in KEY_FAMILIES if tables_in(f[0]) == {table}])]
                if self.chance(0.3):
                    calls.append(f"{self.pick(['MAX', 'COUNT', 'SUM'])}({{{table}}}.item)")
            case "other join" if joins:
                gone = joins.pop(self.random.randrange(len(joins)))
                joins += self.pick([[], [self.join(gone.table)], [replace(gone, kind=self.pick(["INNER", "LEFT"]))]])
            case "form":
                form = self.pick(["ROLLUP", "CUBE", "SETS", "DISTINCT", "GROUP", "ROWS"])
                return replace(query, form=form, calls=calls or ["COUNT(*)"]).settled()
            case "having":
                qualify = query.qualify and self.rank()
                return replace(query, having=self.pick([*HAVINGS, None]), qualify=qualify).settled()
            case "top" if query.limit:
                return replace(query, limit=self.pick(["1", "2", "2 OFFSET 1", "4", "3 OFFSET 3", None]))
            case "top":
                return self.with_top(query).settled()
            case "far":
                self.pick([keys, calls]).clear()
                keys, calls = keys or [self.key(query)], calls or [self.call(query)]
        return replace(query, keys=keys, calls=calls, tests=tests, joins=joins).settled()

    def source(self, select: Select) -> tuple[str, list[str]]:
        """A FROM clause, and the conditions that it leaves to WHERE."""

        def table(name: str) -> str:
            stored = TABLE_OF[name]
            return f"{f'(SELECT * FROM {stored})' if self.chance(0.08) else stored} {{{name}}}"

        def on(join: Join) -> list[str]:
            return [" = ".join(self.shuffled(test.split(" = "))) for test in self.shuffled(join.on)]

        if all(join.kind == "INNER" for join in select.joins) and self.chance(0.5):
            tables = self.shuffled(sorted(select.tables))
            return ", ".join(map(table, tables)), [test for join in select.joins for test in on(join)]
        joined = "".join(f" {join.kind} JOIN {table(join.table)} ON {' AND '.join(on(join))}" for join in select.joins)
        return table("s") + joined, []

    def written(self, select: Select, outputs: list[str]) -> str:
        """Its SQL, with the columns c0, c1 and so on."""
        source, tests = self.source(select)
        tests, keys = self.shuffled(tests + select.tests), ", ".join(self.shuffled(select.keys))
        columns = [f"{output} AS c{at}" for at, output in enumerate(outputs)]
        if select.form in ("ROLLUP", "CUBE", "SETS") and self.chance(0.5):
            columns.append(f"GROUPING({select.keys[0]}) AS level")
        sql = f"SELECT {'DISTINCT ' * (select.form == 'DISTINCT')}{', '.join(columns)} FROM {source}"
        if tests:
            sql += f" WHERE {' AND '.join(tests)}"
        if keys and select.is_grouped:
            sets = f"GROUPING SETS (({keys}), ({select.keys[0]}), ())"
            sql += " GROUP BY " + {"GROUP": keys, "SETS": sets}.get(select.form, f"{select.form} ({keys})")
        sql += f" HAVING {select.having}" if select.having else ""
        sql += f" QUALIFY {select.qualify}" if select.qualify else ""
        if select.limit:
            order = [f"c{outputs.index(key)}{way}" if key in outputs else key + way for key, way in select.order]
            sql += f" ORDER BY {', '.join(order)} LIMIT {select.limit}"
        return sql.format(**dict(zip("sito", self.shuffled(["s", "i", "t", "o", "x", "y"]))))

    def definition(self, view: Select) -> tuple[str, int]:
        """Its SQL and its number of columns, which may lack one of the keys."""
        outputs = view.outputs[1:] if view.keys and view.calls and self.chance(0.06) else view.outputs
        return self.written(view, outputs), len(outputs)

    def stacked(self, name: str, view: Select, width: int) -> tuple[str, Select] | None:
        """A view over the view `name`, and what it comes to over the tables."""
        if view.form != "GROUP" or not view.keys or width != len(view.outputs):
            return None
        keys = self.random.sample(view.keys, max(1, len(view.keys) - 1))
        outer = {"COUNT": "SUM", "SUM": "SUM", "MIN": "MIN", "MAX": "MAX", "BIT_XOR": "BIT_XOR"}
        calls = [call for call in view.calls if call.split("(")[0] in outer]
        columns = [f"c{view.outputs.index(key)}" for key in keys]
        rolled = [f"{outer[call.split('(')[0]]}(c{view.outputs.index(call)})" for call in calls]
        sql = f"SELECT {', '.join(columns + rolled)} FROM {name} GROUP BY {', '.join(columns)}"
        return sql, replace(view, keys=keys, calls=calls).settled()

    def query(self, view: Select) -> tuple[str, bool]:
        """Its SQL, and whether that settles the order of its rows."""
        query = view
        for _ in range(self.pick([0, 1, 1, 1, 2, 2, 3])):
            query = self.varied(query, view)
        outputs = self.shuffled(query.outputs) if self.chance(0.6) else query.outputs
        if query.form != "DISTINCT" and len(outputs) > 2 and self.chance(0.15):
            outputs = outputs[1:]
        sql = self.written(query, outputs)
        if self.chance(0.7):
            return sql, bool(query.limit) and query.form == "GROUP" and set(query.keys) <= set(dict(query.order))
        around = [
            f"WITH part AS ({sql}) SELECT * FROM part WHERE c0 IS NOT NULL",
            f"WITH part AS ({sql}) SELECT a.c0, COUNT(*) FROM part a JOIN part b ON a.c0 = b.c0 GROUP BY 1",
            f"SELECT c0 FROM ({sql}) part",
            f"SELECT COUNT(*), COUNT(c0) FROM ({sql}) part",
            f"SELECT *, RANK() OVER (ORDER BY c0), COUNT(*) OVER () FROM ({sql}) part",
            f"SELECT *, ROW_NUMBER() OVER (ORDER BY c0 DESC) FROM ({sql}) part",
            f"SELECT item, (SELECT COUNT(c0) FROM ({sql}) part) FROM items",
            f"SELECT item FROM items WHERE EXISTS (SELECT 1 FROM ({sql}) part WHERE c0 IS NULL)",
            f"SELECT size, c0 FROM items LEFT JOIN ({sql}) part ON size > 1",
            f"SELECT c0 FROM ({sql}) a UNION ALL SELECT c0 FROM ({self.written(query, outputs)}) b",
        ]
        return self.pick(around), False
