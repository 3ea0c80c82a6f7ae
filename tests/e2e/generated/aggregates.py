"""Calls of aggregates whose results do not depend on the order of a group's rows."""

from generated.expressions import Expressions
from generated.marks import mark, optional
from generated.scope import Scope, Term
from generated.values import SORTABLE, Type

# Each call is followed by `@`, where its FILTER and OVER go.
EXTREMES = ["min(<SAME>)@", "max(<SAME>)@"]
CALLS = {
    Type.INT: [*EXTREMES * 3, "count(*)@::int", "CAST(sum(<INT>)@ AS INT)", "bit_and(<INT>)@", "bit_or(<INT>)@"],
    Type.BIGINT: [*["count(*)@", "count(<SAME>)@", "count(<TEXT>)@", "sum(<INT>)@::bigint"] * 2, "bit_xor(<BIGINT>)@"],
    Type.DECIMAL: [*EXTREMES, "sum(<DECIMAL>)@", "sum(<BIGINT>)@"],
    Type.FLOAT: [*EXTREMES, "sum(<FLOAT>)@"],
    Type.BOOLEAN: ["bool_and(<BOOLEAN>)@", "bool_or(<BOOLEAN>)@", "every(<BOOLEAN>)@"],
    Type.INTERVAL: [*EXTREMES, "sum(<INTERVAL>)@"],
    # PostgreSQL has no least or greatest of these.
    Type.JSON: ["to_jsonb(count(<JSON>)@)", "min(<JSON>::text)@::jsonb"],
    Type.UUID: ["min(<UUID>::text)@::uuid"],
}
INEXACT_CALLS = [
    *["avg(<INT>)@", "avg(<DECIMAL>)@", "avg(<FLOAT>)@"] * 4,
    *["variance(<INT>)@", "var_pop(<INT>)@", "var_samp(<DECIMAL>)@"],
    *["stddev(<INT>)@", "stddev_pop(<FLOAT>)@", "stddev_samp(<INT>)@"],
    *["corr(<INT>, <INT>)@", "covar_pop(<INT>, <INT>)@", "covar_samp(<INT>, <FLOAT>)@"],
    *["regr_count(<INT>, <INT>)@", "regr_avgx(<INT>, <INT>)@", "regr_avgy(<INT>, <INT>)@"],
    *["regr_slope(<INT>, <INT>)@", "regr_intercept(<INT>, <INT>)@", "regr_r2(<INT>, <INT>)@"],
    *["regr_sxx(<INT>, <INT>)@", "regr_syy(<INT>, <INT>)@", "regr_sxy(<INT>, <INT>)@"],
]


def rounded(inexact: str) -> str:
    """The servers differ in the last digits. The odd addend keeps a result such as 0.0625 off the edge of rounding."""
    return f"CAST({inexact} + 0.0001237 AS DECIMAL(18,3))"


class Aggregates:
    def __init__(self, expressions: Expressions) -> None:
        self.dice = expressions.dice
        self.expressions = expressions

    def form(self, of: Type) -> str:
        """A call that takes no order, for a group or a window. No such call gives an array."""
        if of == Type.DECIMAL and self.dice.chance(0.4):
            return rounded(self.dice.choice(INEXACT_CALLS))
        return self.dice.choice(CALLS.get(of, EXTREMES))

    def filter(self, scope: Scope) -> str:
        if self.dice.chance(0.8):
            return ""
        return optional(f" FILTER (WHERE {self.expressions.condition(scope, 0)})")

    def call(self, of: Type, rows: Scope) -> Term:
        """An aggregate that reads only outer columns would belong to the outer query, so none does."""
        dice = self.dice
        own = rows.uncorrelated()
        if of == Type.ARRAY or (of in (Type.INT, Type.TEXT) and dice.chance(0.15)):
            form = self._collected(of, own)
        elif of in SORTABLE and of != Type.BOOLEAN and dice.chance(0.05):
            form = self._percentile(of, own)
        else:
            form = self.form(of)
            if form.count("<") == 1 and dice.chance(0.15):
                form = form.replace("(<", "(DISTINCT <")
            form = self._with_outer_columns(form, of, rows)
            form = self.expressions.fill(form, own, 1, of)
        return Term(mark(of.name, form.replace(")@", f"){self.filter(own)}")), of)

    def _with_outer_columns(self, form: str, of: Type, rows: Scope) -> str:
        """Sometimes the argument becomes one that mixes the group's columns with an outer query's."""
        if not rows.outer or not rows.own or self.dice.chance(0.6):
            return form
        anchor = self.expressions.spell(self.dice.choice(rows.own))
        for hole, argument in (("<SAME>", of), ("<INT>", Type.INT)):
            if hole in form:
                value = self.expressions.value(argument, rows, 2)
                return form.replace(hole, f"CASE WHEN {anchor} IS NOT NULL THEN {value} END", 1)
        return form

    def _collected(self, of: Type, own: Scope) -> str:
        dice = self.dice
        value = self.expressions.value(Type.TEXT if of == Type.TEXT else Type.INT, own, 1)
        keys = [value + dice.direction()]
        distinct = "DISTINCT " if dice.chance(0.25) else ""
        if not distinct and dice.chance(0.6):
            keys.insert(0, self.expressions.value(self.expressions.a_type(own, SORTABLE), own, 0) + dice.direction())
        if of == Type.TEXT:
            return f"string_agg({distinct}{value}, ',' ORDER BY {', '.join(keys)})@"
        array = f"array_agg({distinct}{value} ORDER BY {', '.join(keys)})@"
        return array if of == Type.ARRAY else f"({array})[{dice.randint(0, 2)}]"

    def _percentile(self, of: Type, own: Scope) -> str:
        function = "percentile_cont(" if of == Type.FLOAT else "percentile_disc("
        order = self.expressions.value(of, own, 0) + self.dice.choice(["", " DESC"])
        return f"{function}{self.dice.choice(['0', '0.25', '0.5', '1'])}) WITHIN GROUP (ORDER BY {order})@"
