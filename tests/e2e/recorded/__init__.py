"""What Debezium sent for known changes to PostgreSQL, MySQL and MongoDB. `record.py` makes the files.

Each database has a folder. `rows.json` holds the rows of its tables at the end, as the database's own text. Each
`FORM.tsv` holds what one connector wrote, whose settings are under that name in `record.py`. A line is a message:
its table (or `transaction`), partition, headers, key and value, with nothing for a null. The bytes are Connect's,
except that a schema is given by its line in `schemas.jsonl`, counted from 0.
"""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from oracle import Connection, must

FOLDER = Path(__file__).parent
# The protocol's number for the type.
MONEY = 790


@dataclass(frozen=True)
class Recorded:
    partition: int
    headers: dict[str, str]
    key: bytes | None
    value: bytes | None

    @property
    def payload(self) -> Any:
        """The value, parsed and without its schema. None for a tombstone."""
        value = json.loads(self.value or "null")
        return value["payload"] if value and "schema" in value else value

    def changed(self, **members: Any) -> "Recorded":
        """The same message with these members in its value, which must have no schema."""
        return replace(self, value=json.dumps(self.payload | members).encode())


def messages(database: str, form: str, table: str) -> list[Recorded]:
    """One topic's, by partition and offset."""
    schemas = (FOLDER / database / "schemas.jsonl").read_text().splitlines()

    def whole(text: str) -> bytes | None:
        text = re.sub(r'^\{"schema":(\d+)', lambda number: '{"schema":' + schemas[int(number[1])], text)
        return text.encode() or None

    found = []
    for line in (FOLDER / database / f"{form}.tsv").read_text().splitlines():
        name, partition, headers, key, value = line.split("\t")
        if name == table:
            found.append(Recorded(int(partition), json.loads(headers), whole(key), whole(value)))
    assert found, f"{database}/{form}.tsv has nothing of {table}"
    return found


def rows(database: str, table: str) -> list[dict[str, str | None]]:
    """In the order of their ids."""
    return json.loads((FOLDER / database / "rows.json").read_text())[table]


def postgres_rows(database: Connection, table: str) -> list[dict[str, str | None]]:
    """What `rows` gives, from a PostgreSQL that is running. Money is a plain number."""
    described = must(database, f"SELECT * FROM {table} LIMIT 0")
    columns = zip(described.names, described.types, strict=True)
    selected = ", ".join(f"{name}::NUMERIC" if kind == MONEY else name for name, kind in columns)
    answer = must(database, f"SELECT {selected} FROM {table} ORDER BY id")
    return [dict(zip(answer.names, row, strict=True)) for row in answer.rows]


def statements(database: str) -> tuple[list[str], list[str]]:
    """Those of its script that run before the connectors start, and those that run after."""
    before, after = (FOLDER / f"{database}.sql").read_text().split("-- The connectors start here.")
    return before.split(";\n")[:-1], after.split(";\n")[:-1]
