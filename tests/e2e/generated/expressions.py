"""Expressions of a given type, and conditions. None of them can fail, whichever rows it is run on."""

import re

from generated.marks import CONDITION, dialect, for_viewmill, mark, optional
from generated.scope import Reference, Scope
from generated.values import SORTABLE, Dice, Type, wider

# `<TYPE>` is an expression, `<TYPE leaf>` a column or a literal, and `<TYPE untyped>` a quoted literal or NULL.
# Only leaves are multiplied, which keeps numbers far from overflow.
FORMS = {
    Type.INT: [
        "(<INT> + <INT>)",
        "(<INT> - <INT>)",
        "(<INT> + <INT leaf> * 2)",
        "(<INT leaf> * <INT leaf>)",
        "(- <INT>)",
        "abs(<INT>)",
        "(<INT> % 2)",
        "(<INT> % NULLIF(<INT>, 0))",
        "CAST(div(<INT>, NULLIF(<INT>, 0)) AS INT)",
        "length(<TEXT>)",
        "CAST(<BIGINT> AS INT)",
        "<NUMERAL>::int",
        "<DECIMAL>::int",
        "CAST(<FLOAT> AS INTEGER)",
        "<BOOLEAN>::int",
        "(<DATE> - <DATE>)",
        "CAST(EXTRACT(DAY FROM <TIMESTAMP>) AS INT)",
        "CAST(EXTRACT(DAY FROM <TERM>) AS INT)",
        "(<ARRAY>)[<INT>]",
        "(<ARRAY>)[1]",
        "cardinality(<ARRAY>)",
        "array_length(<ARRAY>, 1)",
        "array_position(<ARRAY>, <INT>)",
    ],
    Type.BIGINT: ["(<BIGINT> + <INT>)", "(<INT> - <BIGINT>)", "(<BIGINT> % 3)", "<INT>::bigint", "abs(<BIGINT>)"],
    Type.DECIMAL: [
        "(<DECIMAL> + <DECIMAL>)",
        "(<DECIMAL> - <INT>)",
        "(<DECIMAL leaf> * <INT leaf>)",
        "(<INT> * 0.5)",
        "round(<DECIMAL>, 1)",
        "CAST(<BIGINT> AS NUMERIC)",
        "<DECIMAL>::decimal(12,1)",
    ],
    Type.FLOAT: [
        "(<FLOAT> + <FLOAT>)",
        "(<FLOAT> - <INT>)",
        "(- <FLOAT>)",
        "(<FLOAT> * <INT leaf>)",
        f"(<INT>{dialect('', '::float8')} / 2)",
        "<INT>::float8",
        "floor(<FLOAT>)",
    ],
    Type.TEXT: [
        "(<TEXT> || <TEXT>)",
        "(<TEXT> || <INT>)",
        "(<TEXT> || <TEXT untyped>)",
        "upper(<TEXT>)",
        "left(<TEXT>, <INT>)",
        "concat(<TEXT>, <INT>)",
        "<INT>::text",
        "CAST(<DATE> AS TEXT)",
        "<BOOLEAN>::text",
        "<TERM>::text",
        "<ARRAY>::text",
        "array_to_string(<ARRAY>, '-')",
        "(<JSON> ->> 'a')",
        "(<JSON> #>> '{b,1}')",
        "<JSON>::text",
        "jsonb_typeof(<JSON>)",
        "<UUID>::text",
        "<INSTANT>::text",
    ],
    Type.NUMERAL: ["<INT>::text", "CAST(<BIGINT> AS TEXT)"],
    Type.DATE: ["(<DATE> + <INT> % 40)", "(<DATE> - 1)", "<TIMESTAMP>::date", "<INSTANT>::date"],
    Type.TIMESTAMP: [
        "(<TIMESTAMP> + <TERM>)",
        "(<DATE> - <TERM>)",
        "<DATE>::timestamp",
        "date_trunc('month', <TIMESTAMP>)",
    ],
    Type.INTERVAL: ["(<INTERVAL> + <INTERVAL>)", "(- <INTERVAL>)", "(<INTERVAL> * 2)", "(<TIMESTAMP> - <TIMESTAMP>)"],
    Type.TERM: [],
    Type.JSON: [
        "(<JSON> -> 'a')",
        "(<JSON> -> 'b')",
        "(<JSON> || <JSON>)",
        "(<JSON>)['a']",
        "to_jsonb(<INT>)",
        "to_jsonb(<ARRAY>)",
        "jsonb_build_object('a', <INT>, 'b', <JSON>)",
        "jsonb_build_array(<TEXT>, <BOOLEAN>)",
        "jsonb_path_query_array(<JSON>, '$.b[*] ? (@ > 1)')",
    ],
    Type.UUID: ["md5(<TEXT>)::uuid"],
    Type.INSTANT: ["(<INSTANT> + <TERM>)", "date_trunc('day', <INSTANT>)", "<TIMESTAMP>::timestamptz"],
    Type.ARRAY: [
        "ARRAY[<INT>, <INT>]",
        "ARRAY[<INT>, NULL]",
        "ARRAY[<INT>]",
        "(<ARRAY> || <ARRAY>)",
        "array_append(<ARRAY>, <INT>)",
        "array_remove(<ARRAY>, <INT>)",
        "(<ARRAY>)[<INT leaf>:2]",
    ],
}
# `<SAME>` has the type that is wanted, and `<NARROWER>` may have one that it takes in.
FORMS_OF_ANY_TYPE = [
    "COALESCE(<SAME>, <NARROWER>)",
    "COALESCE(<NARROWER>, <SAME>)",
    "COALESCE(<SAME>, <SAME untyped>)",
    "NULLIF(<SAME>, <SAME>)",
    "CASE WHEN <CONDITION> THEN <SAME> END",
    "CASE WHEN <CONDITION> THEN <NARROWER> ELSE <SAME> END",
    "CASE WHEN <CONDITION> THEN <SAME untyped> WHEN <CONDITION> THEN <SAME> END",
    "CASE <INT> WHEN <INT> THEN <SAME> WHEN <INT untyped> THEN <NARROWER> END",
]
FORMS_OF_SORTABLE_TYPES = ["GREATEST(<SAME>, <NARROWER>)", "LEAST(<SAME>, <SAME>, <SAME untyped>)"]
# These stand in for a column of a type that the scope lacks, as a literal would be the same in every row.
FROM_AN_INTEGER = {
    Type.BIGINT: "{}::bigint",
    Type.DECIMAL: "({} * 0.5)",
    Type.FLOAT: "{}::float8",
    Type.TEXT: "{}::text",
    Type.NUMERAL: "{}::text",
    Type.BOOLEAN: "({} > 1)",
    Type.DATE: "(DATE '2024-01-31' + {} % 40)",
    Type.TIMESTAMP: "(DATE '2024-01-31' + {} % 40)::timestamp",
    Type.INTERVAL: "CASE {} WHEN 1 THEN INTERVAL '1 mon' WHEN 2 THEN '30 days' WHEN 3 THEN '1 day' END",
    Type.ARRAY: "ARRAY[{}, 2]",
    Type.JSON: "jsonb_build_object('a', {})",
}
TESTS = {
    Type.TEXT: ["<TEXT> LIKE 'a%'", "<TEXT> NOT LIKE <TEXT>", "<TEXT> ILIKE '_b'"],
    Type.JSON: ["<JSON> ? 'a'", "<JSON> @> <JSON>", "<JSON> <@ <JSON untyped>", "<JSON> @? '$.b[1]'"],
    Type.BOOLEAN: ["<BOOLEAN>", "<BOOLEAN> IS NOT TRUE", "<BOOLEAN> IS FALSE", "<BOOLEAN> IS UNKNOWN"],
    Type.INT: [
        "<INT> = ANY (<ARRAY leaf>)",
        "<INT> <> ALL (<ARRAY leaf>)",
        "<INT> < ANY (<ARRAY leaf>)",
        "<INT> = ANY ('{1,3}')",
    ],
    Type.ARRAY: [
        "<ARRAY> @> <ARRAY>",
        "<ARRAY> && <ARRAY untyped>",
        "<INT> >= ALL (<ARRAY leaf>)",
        "<INT> = ANY (<ARRAY leaf>)",
    ],
}
HOLE = re.compile(r"<([A-Z]+)(?: (\w+))?>")
EQUALITIES = ["=", "=", "<>"]
ORDERINGS = ["<", "<=", ">", ">="]
DISTINCTIONS = ["IS DISTINCT FROM", "IS NOT DISTINCT FROM"]


class Expressions:
    """`queries` writes the subqueries. An expression binds as tightly as a name does, and a condition does not."""

    def __init__(self, dice: Dice, queries) -> None:
        self.dice = dice
        self.queries = queries

    def spell(self, reference: Reference) -> str:
        return self.dice.choice(reference.spellings)

    def a_type(self, scope: Scope, among: list[Type] | None = None) -> Type:
        """Mostly one that the scope has a value of."""
        among = among or list(Type)
        present = [reference.column.type for reference in scope.references] + [term.type for term in scope.terms] * 3
        present = [of for of in present if of in among]
        return self.dice.choice(present if present and self.dice.chance(0.9) else among)

    def leaf(self, of: Type, scope: Scope) -> str:
        terms = [term.sql for term in scope.terms if term.type == of]
        references = [reference for reference in scope.references if reference.column.type == of]
        if terms and (not references or self.dice.chance(0.7)):
            return self.dice.choice(terms)
        if references and self.dice.chance(0.88):
            own = [reference for reference in references if reference.local]
            return self.spell(self.dice.choice(own if own and self.dice.chance(0.6) else references))
        integer = self._an_integer(scope)
        if not references and integer and of in FROM_AN_INTEGER and self.dice.chance(0.7):
            return FROM_AN_INTEGER[of].format(self.spell(integer))
        return self.dice.literal(of)

    def value(self, of: Type, scope: Scope, depth: int) -> str:
        if depth <= 0 or self.dice.chance(0.4):
            return mark(of.name, self.leaf(of, scope))
        return mark(of.name, self._compound(of, scope, depth - 1))

    def fill(self, form: str, scope: Scope, depth: int, same: Type = Type.INT) -> str:
        def part(hole: re.Match) -> str:
            name, manner = hole.groups()
            if name == "CONDITION":
                return self.condition(scope, depth)
            of = same if name == "SAME" else self.dice.narrower(same) if name == "NARROWER" else Type[name]
            if manner == "untyped":
                return self.dice.untyped(of)
            return self.value(of, scope, 0 if manner == "leaf" else depth)

        return HOLE.sub(part, form)

    def _can_nest(self, scope: Scope) -> bool:
        return scope.takes_subqueries and self.dice.tables_left > 0

    def _compound(self, of: Type, scope: Scope, depth: int) -> str:
        dice = self.dice
        if self._can_nest(scope) and dice.chance(0.3):
            return f"({self.queries.single_row(scope.inner(), [of]).sql})"
        if of == Type.BOOLEAN and dice.chance(0.8):
            return f"({self.condition(scope, depth)})"
        if of == Type.INT and dice.chance(0.1) and (guarded := self._guarded_value(scope, depth)):
            return guarded
        for reference in scope.references:
            column = reference.column
            if of == Type.INT and column.nonzero and dice.chance(0.7):
                return f"({self.value(of, scope, depth)} % {self.spell(reference)})"
            if column.type == Type.INTERVAL and column.stored and dice.chance(0.4):
                if of == Type.TIMESTAMP:
                    return f"({self.value(of, scope, depth)} + {self.spell(reference)})"
                if of == Type.TEXT:
                    return f"{self.spell(reference)}::text"
        if FORMS.get(of) and dice.chance(0.65):
            return self.fill(dice.choice(FORMS[of]), scope, depth)
        return self.fill(dice.choice(FORMS_OF_ANY_TYPE + FORMS_OF_SORTABLE_TYPES * (of in SORTABLE)), scope, depth, of)

    def _an_integer(self, scope: Scope) -> Reference | None:
        integers = [reference for reference in scope.references if reference.column.type == Type.INT]
        return self.dice.choice(integers) if integers else None

    def _guarded_value(self, scope: Scope, depth: int) -> str | None:
        divisor = self._an_integer(scope)
        if not divisor:
            return None
        name = self.spell(divisor)
        value = self._compound(Type.INT, scope.knowing_nonzero(divisor.column), depth + 1)
        if self.dice.chance(0.5):
            return f"CASE WHEN {name} <> 0 THEN {value} END"
        return f"CASE WHEN {name} = 0 THEN {self.value(Type.INT, scope, 0)} ELSE {value} END"

    def _guarded_test(self, scope: Scope, depth: int) -> str:
        divisor = self._an_integer(scope)
        if not divisor:
            return self._comparison(scope, depth)
        name = self.spell(divisor)
        test = f"{self.value(Type.INT, scope, 0)} % {name} = 0"
        return f"({name} <> 0 AND {test})" if self.dice.chance(0.5) else f"({name} = 0 OR {test})"

    def over(self, reference: Reference, scope: Scope) -> tuple[str, Type]:
        """An expression that is sure to read the column, as a key or an aggregate's argument must, and its type."""
        name = self.spell(reference)
        of = reference.column.type
        forms = [(f"({name} IS NULL)", Type.BOOLEAN), (f"COALESCE({name}, <SAME leaf>)", of)]
        if of in (Type.INT, Type.BIGINT):
            forms += [(f"({name} % 2)", of), (f"({name} + <INT>)", of), (f"abs({name} - 2)", of)]
            forms += [(f"{name}::text", Type.NUMERAL), (f"({name} > <INT leaf>)", Type.BOOLEAN)]
        if of == Type.ARRAY:
            forms += [(f"{name}[1]", Type.INT), (f"cardinality({name})", Type.INT)]
        if of == Type.TIMESTAMP:
            forms += [(f"{name}::date", Type.DATE), (f"({name} - <TIMESTAMP leaf>)", Type.INTERVAL)]
        form, result = self.dice.choice(forms)
        return self.fill(form, scope, 1, of), result

    def condition(self, scope: Scope, depth: int) -> str:
        kinds = {self._comparison: 8, self._test: 5, self._rows: 1, self._guarded_test: 0.5}
        if depth > 0:
            kinds[self._logic] = 6
        if self._can_nest(scope):
            kinds[self.subquery_test] = 9 if depth > 0 else 2
        return mark(CONDITION, self.dice.weighted(kinds)(scope, depth - 1))

    def _logic(self, scope: Scope, depth: int) -> str:
        forms = ["<CONDITION> AND <CONDITION>", "(<CONDITION> OR <CONDITION>)", "(<CONDITION> OR <CONDITION>)"]
        forms += ["NOT (<CONDITION>)", "(<CONDITION>) IS NOT FALSE", "(<CONDITION> OR NOT <CONDITION>)"]
        return self.fill(self.dice.choice(forms), scope, depth)

    def _operator(self, types: list[Type], more: list[str]) -> str:
        return self.dice.choice(EQUALITIES + more + ORDERINGS * (Type.ARRAY not in types))

    def _beside(self, of: Type, scope: Scope, depth: int) -> str:
        """Something to compare with a value of the type."""
        if self.dice.chance(0.2):
            return self.dice.untyped(of, nulls=0.05)
        if self.dice.chance(0.2):
            return self.dice.literal(self.dice.narrower(of))
        return self.value(self.dice.narrower(of), scope, depth)

    def _comparison(self, scope: Scope, depth: int) -> str:
        of = self.a_type(scope)
        sides = [self.value(of, scope, depth), self._beside(of, scope, depth)]
        # A column beside itself tells no rows apart.
        if for_viewmill(sides[0]).rpartition(".")[2] == for_viewmill(sides[1]).rpartition(".")[2]:
            sides[1] = self.dice.literal(of)
        self.dice.shuffle(sides)
        return f"{sides[0]} {self._operator([of], DISTINCTIONS)} {sides[1]}"

    def _test(self, scope: Scope, depth: int) -> str:
        dice = self.dice
        of = self.a_type(scope)
        if of in TESTS and dice.chance(0.15 if of == Type.INT else 0.6):
            return self.fill(dice.choice(TESTS[of]), scope, depth)
        value = self.value(of, scope, depth)
        negation = dice.choice(["", "NOT "])
        if of == Type.ARRAY or dice.chance(0.4):
            return f"{value} IS {dice.choice(['', 'NOT ', 'NOT '])}NULL"
        if dice.chance(0.3):
            return f"{value} {negation}BETWEEN {self._beside(of, scope, 0)} AND {self._beside(of, scope, 0)}"
        return f"{value} {negation}IN ({', '.join(self._beside(of, scope, 0) for _ in range(dice.randint(1, 4)))})"

    def _row(self, values: list[str]) -> str:
        return values[0] if len(values) == 1 else f"{self.dice.choice(['', '', 'ROW'])}({', '.join(values)})"

    def _rows(self, scope: Scope, depth: int) -> str:
        types = [self.a_type(scope, SORTABLE) for _ in range(self.dice.randint(2, 3))]
        left = self._row([self.value(of, scope, depth) for of in types])
        rights = [self._row([self._beside(of, scope, 0) for of in types]) for _ in range(2)]
        if self.dice.chance(0.15):
            return f"{left} IS {self.dice.choice(['', 'NOT '])}NULL"
        if self.dice.chance(0.25):
            return f"{left} {self.dice.choice(['', 'NOT '])}IN ({', '.join(rights)})"
        return f"{left} {self._operator(types, DISTINCTIONS)} {rights[0]}"

    def subquery_test(self, scope: Scope, depth: int) -> str:
        dice = self.dice
        negation = dice.choice(["", "", "NOT "])
        kind = dice.weighted({"exists": 3, "in": 4, "quantified": 2, "single": 3})
        if kind == "exists":
            return f"{negation}EXISTS ({self.queries.query(scope.inner()).sql})"
        types = [self.a_type(scope, SORTABLE) for _ in range(dice.weighted({1: 5, 2: 1}))]
        left = self._row([self.value(dice.narrower(of), scope, depth) for of in types])
        if kind == "single":
            operator = self._operator(types, DISTINCTIONS * (len(types) == 1))
            return f"{left} {operator} ({self.queries.single_row(scope.inner(), types).sql})"
        operator = f"{negation}IN"
        if kind == "quantified":
            operator = f"{self._operator(types, [])} {dice.choice(['ANY', 'ALL', 'ALL', 'SOME'])}"
        return f"{left} {operator} ({self.queries.query(scope.inner(), types).sql})"

    def link(self, lefts: list[Reference], rights: list[Reference], equal: bool = False) -> str | None:
        """A comparison of a column from each list, as joins and correlations have, if any two can be compared."""
        dice = self.dice
        pairs = [(left, right) for left in lefts for right in rights if wider(left.column.type, right.column.type)]
        if not pairs:
            return None
        # Integers are the most common by far, and would crowd out the other keys.
        rare = [pair for pair in pairs if pair[0].column.type not in (Type.INT, Type.BIGINT)]
        pair = dice.sample(dice.choice(rare if rare and dice.chance(0.35) else pairs), 2)
        operator = "="
        if not equal and dice.chance(0.4):
            operator = self._operator([pair[0].column.type], ["IS NOT DISTINCT FROM"] * 5 + ["IS DISTINCT FROM"])
        test = f"{self.spell(pair[0])} {operator} {self.spell(pair[1])}"
        return test if equal else mark(CONDITION, test)

    def where(self, scope: Scope) -> str:
        """A WHERE clause or nothing. That of a subquery mostly ties it to an outer query."""
        outer = [reference for reference in scope.references if not reference.local]
        tests = [self.link(scope.own, outer) for probability in (0.7, 0.12) if self.dice.chance(probability)]
        tests = [test for test in tests if test]
        if self.dice.chance(0.25 if tests else 0.45):
            tests.append(self.condition(scope, 2))
        if not tests:
            return ""
        self.dice.shuffle(tests)
        return optional(f" WHERE {self.dice.choice([' AND '] * 7 + [' OR ']).join(tests)}")
