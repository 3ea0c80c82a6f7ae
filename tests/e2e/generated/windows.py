"""Window functions with every kind of frame.

A function that treats peers alike can take any order. One that counts rows needs an order in which tied rows cannot
be told apart, so its query reads only the columns of that order, and has just one such order.
"""

from dataclasses import replace

from generated.aggregates import Aggregates, rounded
from generated.marks import mark
from generated.scope import Scope, Term
from generated.values import SORTABLE, Type

RANKS = {
    Type.BIGINT: ["rank()@", "dense_rank()@"],
    Type.INT: ["rank()@::int"],
    Type.DECIMAL: [rounded("percent_rank()@"), rounded("cume_dist()@")],
}
BY_POSITION = [
    *["lag(<SAME>)@", "lead(<SAME>)@", "lag(<SAME>, 2, <SAME>)@", "lead(<SAME>, <INT leaf>)@"],
    *["lead(<SAME>, 1, <SAME untyped>)@", "lag(<NARROWER>, -1, <SAME>)@"],
    *["first_value(<SAME>)@", "last_value(<SAME>)@", "nth_value(<SAME>, 2)@"] * 2,
]
BY_POSITION_OF_TYPE = {
    Type.BIGINT: ["row_number()@"],
    Type.INT: ["row_number()@::int", "ntile(3)@"],
    Type.TEXT: ["string_agg(<TEXT>, '-')@"],
    Type.ARRAY: ["array_agg(<INT>)@"],
}
COUNTS = ["0", "1", "1", "2", "3"]
TIMES = ["INTERVAL '1 day'", "INTERVAL '12 hours'", "'29 days'", "INTERVAL '0 days'"]
RANGE_OFFSETS = {
    Type.INT: COUNTS,
    Type.BIGINT: COUNTS,
    Type.DECIMAL: ["0.5", "1", "0.495", "0"],
    Type.FLOAT: ["0.5", "1", "2.25"],
    Type.DATE: TIMES,
    Type.TIMESTAMP: TIMES,
    Type.INTERVAL: TIMES,
    Type.TERM: TIMES,
}
BOUNDS = ["UNBOUNDED PRECEDING", "{} PRECEDING", "CURRENT ROW", "{} FOLLOWING", "UNBOUNDED FOLLOWING"]


class Windows:
    def __init__(self, aggregates: Aggregates) -> None:
        self.dice = aggregates.dice
        self.expressions = aggregates.expressions
        self.aggregates = aggregates

    def add(self, scope: Scope, types: list[Type], grouped: bool) -> tuple[Scope, str]:
        """The scope with a window function of each type among its terms, and the WINDOW clause that they need."""
        dice = self.dice
        sortable = [reference for reference in scope.own if reference.column.type in SORTABLE]
        if grouped or not sortable or dice.chance(0.45):
            return scope.with_terms([self._among_peers(of, scope) for of in types if of != Type.ARRAY]), ""

        kept = dice.some(sortable, 1, 3)
        order = ", ".join(self.expressions.spell(reference) + dice.direction() for reference in kept)
        scope = scope.only([reference.column for reference in kept])
        window = f"{self._partition(scope)}ORDER BY {order}"
        clause = ""
        if dice.chance(0.25):
            clause = f" WINDOW w AS ({window})"
            window = "w"
        return scope.with_terms([self._by_position(of, scope, window) for of in types]), clause

    def _partition(self, scope: Scope) -> str:
        keys = [self._key(scope, list(Type))[0] for _ in range(self.dice.weighted({0: 4, 1: 5, 2: 1}))]
        return f"PARTITION BY {', '.join(keys)} " if keys else ""

    def _key(self, scope: Scope, among: list[Type]) -> tuple[str, Type]:
        of = self.expressions.a_type(scope, among)
        return self.expressions.value(of, scope, self.dice.choice([0, 0, 1])), of

    def _frame(self, unit: str, offsets: list[str] | None) -> str:
        places = [0, 1, 2, 3, 4] if offsets else [0, 2, 4]
        start = self.dice.choice(places[:-1])
        end = self.dice.choice([place for place in places[1:] if place >= start])
        first, last = (BOUNDS[place].format(self.dice.choice(offsets or [""])) for place in (start, end))
        if end == 2 and self.dice.chance(0.4):
            return f" {unit} {first}"
        return f" {unit} BETWEEN {first} AND {last}"

    def _term(self, form: str, of: Type, scope: Scope, window: str, filtered: bool = False) -> Term:
        call = self.expressions.fill(form.replace(")@", ")§"), scope.without_subqueries(), 1, of)
        condition = self.aggregates.filter(replace(scope.without_subqueries(), terms=[])) if filtered else ""
        over = "w" if window == "w" else f"({window.strip()})"
        return Term(mark(of.name, call.replace("§", f"{condition} OVER {over}")), of)

    def _among_peers(self, of: Type, scope: Scope) -> Term:
        dice = self.dice
        keys = [self._key(scope, SORTABLE) for _ in range(dice.weighted({0: 1, 1: 6, 2: 2}))]
        window = self._partition(scope)
        if keys:
            window += "ORDER BY " + ", ".join(key + dice.direction() for key, _ in keys)
        if of in RANKS and dice.chance(0.3):
            return self._term(dice.choice(RANKS[of]), of, scope, window)
        if keys and dice.chance(0.3):
            window += self._frame("GROUPS", COUNTS)
        elif dice.chance(0.75):
            window += self._frame("RANGE", RANGE_OFFSETS.get(keys[0][1]) if len(keys) == 1 else None)
        return self._term(self.aggregates.form(of), of, scope, window, filtered=True)

    def _by_position(self, of: Type, scope: Scope, window: str) -> Term:
        dice = self.dice
        if dice.chance(0.7):
            unit = dice.weighted({"ROWS": 5, "GROUPS": 1, "RANGE": 1})
            window += self._frame(unit, None if unit == "RANGE" else COUNTS)
        if of in BY_POSITION_OF_TYPE and dice.chance(0.35):
            return self._term(dice.choice(BY_POSITION_OF_TYPE[of]), of, scope, window)
        if of == Type.ARRAY or dice.chance(0.55):
            return self._term(dice.choice(BY_POSITION), of, scope, window)
        return self._term(self.aggregates.form(of), of, scope, window, filtered=True)
