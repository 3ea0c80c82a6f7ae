"""Aggregates give PostgreSQL's answers over NULLs and extreme values, once and as views under changes."""

import pytest

from extremes import Extremes

# Groups of one row, of a few and of many, and one of none.
GROUPINGS = [
    "SELECT id, {} FROM t GROUP BY id",
    "SELECT id % 23 AS k, {} FROM t GROUP BY 1",
    "SELECT p, {} FROM t GROUP BY p",
    "SELECT 1 AS k, {} FROM t WHERE id < 0",
]
REGRESSIONS = ["corr", "covar_pop", "covar_samp"]
REGRESSIONS += [f"regr_{name}" for name in ("count", "r2", "slope", "intercept", "avgx", "avgy", "sxx", "syy", "sxy")]


def each(names, arguments):
    return [f"{name}({argument})" for name in names for argument in arguments]


def percentiles(name, columns):
    return [
        f"{name}({fraction}) WITHIN GROUP (ORDER BY {column} {direction})"
        for column in columns
        for fraction, direction in [("0", "ASC"), ("0.3", "ASC"), ("0.3", "DESC"), ("0.5", "ASC"), ("1", "DESC")]
    ]


CALLS = {
    "counts": ["count(*)", "count(NULL)", *each(["count"], ["s", "DISTINCT odd", "DISTINCT same", "DISTINCT list"])],
    "sums": each(["sum", "avg"], ["small", "i", "big", "d", "f", "odd", "span", "same", "DISTINCT n", "DISTINCT odd"]),
    "variances": each(["var_pop", "var_samp", "stddev_pop", "stddev_samp"], ["small", "i", "d", "f", "odd"]),
    "regressions": each(REGRESSIONS, ["f, n", "odd, f", "f, odd", "odd, odd"]),
    "ends": each(["min", "max"], ["big", "d", "odd", "r", "s", "day", "clock", "tz", "span", "list"]),
    "bits": [*each(["bit_and", "bit_or", "bit_xor"], ["small", "i", "big"]), *each(["bool_and", "bool_or"], ["b"])],
    "collections": [
        "array_agg(odd ORDER BY id)",
        "array_agg(same ORDER BY same DESC NULLS LAST, id)",
        "array_agg(DISTINCT s ORDER BY s NULLS LAST)",
        "string_agg(s, ', ' ORDER BY id DESC) FILTER (WHERE b)",
        "string_agg(s, NULL ORDER BY id)",
        "string_agg(DISTINCT s, '' ORDER BY s)",
        "string_agg(bytes, CAST('\\xfe00' AS BYTEA) ORDER BY id)",
    ],
    "continuous percentiles": percentiles("percentile_cont", ["i", "d", "odd", "span"]),
    "discrete percentiles": percentiles("percentile_disc", ["big", "odd", "s", "span"]),
    "modes": [f"mode() WITHIN GROUP (ORDER BY {key})" for key in ("n", "n DESC", "s", "odd", "span")],
}


@pytest.fixture
def table(db, postgres):
    return Extremes(db, postgres)


@pytest.mark.parametrize("kind", CALLS)
def test_values(table, kind):
    for grouping in GROUPINGS:
        table.check(grouping, CALLS[kind])


@pytest.mark.parametrize(
    "call",
    [
        "sum(CAST('1e308' AS DOUBLE PRECISION) + f)",
        "var_pop(CAST('1e200' AS DOUBLE PRECISION) * f)",
        "sum(INTERVAL '2000000000 days' + span)",
        "percentile_cont(1.5) WITHIN GROUP (ORDER BY f)",
        "percentile_disc(-1) WITHIN GROUP (ORDER BY f)",
        "sum(s)",
        "avg(day)",
        "bit_and(f)",
        "bool_or(n)",
    ],
)
def test_errors(table, call):
    table.check_error(f"SELECT {call} AS c FROM t")
