"""The generator's types and their few values, which are chosen to meet one another often."""

import random
from enum import Enum


class Type(Enum):
    """An expression has exactly this type in PostgreSQL. In Viewmill an INT may be a BIGINT, as its literals are."""

    INT = "INT", ("1", "1", "2", "2", "0", "3", "-1", "4")
    BIGINT = "BIGINT", ("1", "2", "2", "0", "3", "-2")
    DECIMAL = "DECIMAL(12,2)", ("1.50", "1.00", "2.00", "0.00", "-0.25", "2.10")
    # Sums of these are exact, in any order.
    FLOAT = "DOUBLE PRECISION", ("0.5", "1", "2", "0", "-2.25", "1.5")
    TEXT = "TEXT", ("a", "a", "b", "ab", "", "B", "é", "1")
    # Text that can be cast to an integer.
    NUMERAL = "TEXT", ("1", "2", "2", "0", "3", "02")
    BOOLEAN = "BOOLEAN", ("true", "false")
    DATE = "DATE", ("2024-01-31", "2024-02-01", "2024-02-01", "2024-02-29", "2024-03-01")
    TIMESTAMP = "TIMESTAMP", ("2024-01-31 00:00", "2024-02-01 00:00", "2024-02-01 12:30", "2024-03-01 00:00")
    # Some are equal but spelled differently. Either may stand for a group, so only a table's own is taken apart.
    INTERVAL = "INTERVAL", ("1 mon", "30 days", "1 day", "24 hours", "0 days", "-12 hours", "29 days")
    # Intervals of which no two are equal, so that each keeps its spelling through any grouping.
    TERM = "INTERVAL", ("30 days", "45 days", "2 mons", "36 hours", "1 day")
    ARRAY = "INT[]", ("{1,2}", "{1}", "{}", "{2,1}", "{2,2,3}", "{1,NULL}", "{NULL}")
    # The first two are equal.
    JSON = (
        "JSONB",
        ('{"a": 1, "b": [1, 2]}', '{"b":[1,2],"a":1}', '{"a": 2}', '{"a": null}', '[1, "a"]', '"a"', "1", "null", "{}"),
    )
    UUID = "UUID", (f"{1:032x}", f"{1:032x}", "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11", "f" * 32)
    # The clocks of the generator's zone change among these.
    INSTANT = "TIMESTAMPTZ", ("2024-03-09 02:30", "2024-03-10 04:00+00", "2024-03-09 23:00", "2024-11-03 05:30+00")

    def __init__(self, sql: str, values: tuple[str, ...]) -> None:
        self.sql = sql
        self.values = values

    def literal(self, value: str) -> str:
        if self in (Type.INT, Type.DECIMAL, Type.BOOLEAN):
            return f"({value})" if value.startswith("-") else value
        if self in (Type.DATE, Type.TIMESTAMP, Type.INTERVAL, Type.TERM):
            return f"{self.sql} '{value}'"
        return f"'{value}'::{self.sql}"


# The types that each type takes in without a cast.
NARROWER = {
    Type.BIGINT: [Type.INT],
    Type.DECIMAL: [Type.INT, Type.BIGINT],
    Type.FLOAT: [Type.INT, Type.BIGINT],
    Type.TEXT: [Type.NUMERAL],
    Type.TIMESTAMP: [Type.DATE],
    Type.INTERVAL: [Type.TERM],
}
# The two dialects sort a NULL inside an array differently.
SORTABLE = [of for of in Type if of != Type.ARRAY]


def wider(one: Type, other: Type) -> Type | None:
    """The type that both can take, if they can be compared."""
    if one == other or other in NARROWER.get(one, []):
        return one
    return other if one in NARROWER.get(other, []) else None


class Dice(random.Random):
    """The source of every choice. `tables_left` bounds the query being written, in which other sources count half."""

    tables_left = 0.0

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def weighted(self, weights: dict):
        return self.choices(list(weights), list(weights.values()))[0]

    def some(self, items: list, least: int, most: int) -> list:
        return self.sample(items, min(len(items), self.randint(least, most)))

    def literal(self, of: Type) -> str:
        if self.chance(0.06):
            return f"CAST(NULL AS {of.sql})"
        return of.literal(self.choice(of.values))

    def untyped(self, of: Type, nulls: float = 0.1) -> str:
        """A literal that takes its type from what is beside it."""
        return "NULL" if self.chance(nulls) else f"'{self.choice(of.values)}'"

    def narrower(self, of: Type) -> Type:
        """Mostly the type itself."""
        if of in NARROWER and self.chance(0.3):
            return self.choice(NARROWER[of])
        return of

    def direction(self) -> str:
        """It always places NULLs, as the dialects' defaults differ."""
        return self.choice(["", "", " ASC", " DESC", " DESC"]) + self.choice([" NULLS FIRST", " NULLS LAST"])
