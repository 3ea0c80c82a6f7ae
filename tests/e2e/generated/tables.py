"""A few small tables that share their columns' names, with NULLs and duplicates, and writes that change them."""

from generated.marks import dialect
from generated.values import Dice, Type

TABLE_NAMES = ("t", "u", "v")
# The types that a column of each name can have. Every table has the first two.
COLUMNS = {
    "id": [Type.INT],
    "a": [Type.INT, Type.INT, Type.BIGINT],
    "b": [Type.INT, Type.INT, Type.NUMERAL, Type.DECIMAL],
    "s": [Type.TEXT],
    "n": [Type.DECIMAL, Type.FLOAT],
    "ok": [Type.BOOLEAN],
    "d": [Type.DATE, Type.TIMESTAMP],
    "i": [Type.INTERVAL, Type.INTERVAL, Type.TERM],
    "xs": [Type.ARRAY],
    "j": [Type.JSON],
    "k": [Type.UUID, Type.INSTANT],
}


class Table:
    def __init__(self, dice: Dice, name: str) -> None:
        self.dice = dice
        self.name = name
        names = ["id", "a", *dice.some(list(COLUMNS)[2:], 2, 5)]
        self.columns = {name: dice.choice(COLUMNS[name]) for name in names}
        self.keyed = name == "t" or (name == "u" and dice.chance(0.3))
        self.append_only = name == "v" and dice.chance(0.25)
        self.not_null = [name for name in names if dice.chance(0.1)]
        self.unused_keys = dice.sample(range(8), 8) + list(range(8, 30))
        self.create = self._create()
        self.fill = self._insert(dice.randint(5, 7))

    def _create(self) -> str:
        columns = [f"{name} {of.sql}{' NOT NULL' * (name in self.not_null)}" for name, of in self.columns.items()]
        if self.keyed:
            columns.append("PRIMARY KEY (id)")
        options = dialect(" WITH (envelope = 'append')", "") if self.append_only else ""
        return f"CREATE TABLE {self.name} ({', '.join(columns)}){options}"

    def _value(self, name: str) -> str:
        if name == "id" and self.keyed:
            return str(self.unused_keys.pop(0))
        if name not in self.not_null and self.dice.chance(0.2):
            return "NULL"
        of = self.columns[name]
        value = self.dice.choice(of.values)
        return value if of in (Type.INT, Type.BIGINT, Type.DECIMAL, Type.FLOAT, Type.BOOLEAN) else f"'{value}'"

    def _insert(self, count: int) -> str:
        rows = []
        for _ in range(count):
            if rows and not self.keyed and self.dice.chance(0.2):
                rows.append(self.dice.choice(rows))
            else:
                rows.append(f"({', '.join(self._value(name) for name in self.columns)})")
        return f"INSERT INTO {self.name} VALUES {', '.join(rows)}"

    def writes(self) -> list[str]:
        """Statements that run as one transaction. They are plain, as they are not what is being tested."""
        dice = self.dice
        if self.append_only:
            return [self._insert(dice.randint(1, 2))]
        if dice.chance(0.05):
            return [f"DELETE FROM {self.name}"]
        tests = ["id = 1", "id = 2", "id IN (0, 3)", "id > 3", "a = 1", "a = 2", "a IS NULL", "a < 1"]
        column = dice.choice(list(self.columns)[1:])
        return [
            f"DELETE FROM {self.name} WHERE {dice.choice(tests)}",
            f"UPDATE {self.name} SET {column} = {self._value(column)} WHERE {dice.choice(tests)}",
            self._insert(dice.randint(1, 2)),
        ]
