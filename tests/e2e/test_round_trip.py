"""Every sink's output gives the view again, to a source and to readers that share no code with it."""

import csv
import json
import math
import re
from collections import Counter
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import fastavro
import pyarrow as pa
import pyarrow.parquet
import pytest

from broker import topic_name
from product import eventually, run
from test_types import TYPES

VALUES = {name: values for name, (_, values) in TYPES.items()}
VALUES["DOUBLE PRECISION"] = [*VALUES["DOUBLE PRECISION"], math.nan]
VALUES |= {f"{name}[]": [[None, *values], []] for name, values in VALUES.items()}
STRUCT = "STRUCT<day DATE, price DECIMAL(12,2), words TEXT[]>"
NAMES = [f"c{at}" for at in range(len(VALUES))]
COLUMNS = ", ".join(f"{column} {name}" for column, name in zip(NAMES, VALUES, strict=True))

OUTLETS = [("file", form) for form in ("json", "csv", "parquet", "arrow", "avro")] + [
    ("kafka", "json"),
    ("kafka", "avro"),
]
EVERY_SINK = pytest.mark.parametrize(
    "connector, form, envelope",
    [(*outlet, envelope) for outlet in OUTLETS for envelope in ("diff", "upsert", "debezium")],
)


def sample(n):
    return [[*values, None][n % (len(values) + 1)] for values in VALUES.values()]


def interval(text):
    days, sign, hours, minutes, seconds = re.fullmatch(
        r"(?:(-?\d+) days? ?)?(?:([-+]?)(\d+):(\d+):(.+))?", text
    ).groups("0")
    clock = timedelta(hours=int(hours), minutes=int(minutes), seconds=float(seconds))
    return timedelta(int(days)) + (-clock if sign == "-" else clock)


PARSERS = {
    "BOOLEAN": {"true": True, "false": False}.get,
    "SMALLINT": int,
    "INTEGER": int,
    "BIGINT": int,
    "REAL": float,
    "DOUBLE PRECISION": float,
    "DECIMAL": Decimal,
    "TEXT": str,
    "BYTEA": lambda text: bytes.fromhex(text.removeprefix("\\x")),
    "DATE": date.fromisoformat,
    "TIME": time.fromisoformat,
    "TIMESTAMP": datetime.fromisoformat,
    "TIMESTAMPTZ": datetime.fromisoformat,
    "INTERVAL": interval,
}


def from_json(text):
    return json.loads(text, parse_float=str)


def meant(name, value):
    """What a reader's value stands for in a column of that type, in a form that can be hashed and compared."""
    if value is not None and name.endswith("[]"):
        return tuple(meant(name[:-2], item) for item in (from_json(value) if isinstance(value, str) else value))
    if isinstance(value, pa.MonthDayNano):
        return timedelta(value.days, microseconds=value.nanoseconds // 1000)
    if isinstance(value, str):
        value = PARSERS[name.split("(")[0]](value)
    return "NaN" if isinstance(value, float) and math.isnan(value) else value


def plain(key, values):
    return (int(key), *(meant(name, value) for name, value in zip(VALUES, values, strict=True)))


def file_records(path):
    match path.suffix:
        case ".json":
            return [from_json(line) for line in path.read_bytes().splitlines()]
        case ".csv":
            # Python's reader cannot tell "" from an empty field, so the first is given a mark.
            text = re.sub(r'"(?:[^"]|"")*"', lambda m: "∅" if m[0] == '""' else m[0], path.read_bytes().decode())
            records = csv.DictReader(re.findall(r"[^\n]*\n", text))
            return [{name: {"": None, "∅": ""}.get(cell, cell) for name, cell in r.items()} for r in records]
        case ".parquet":
            return pa.parquet.read_table(path).to_pylist()
        case ".arrow":
            return pa.ipc.open_file(path).read_all().to_pylist()
    with path.open("rb") as file:
        return list(fastavro.reader(file))


def replayed(envelope, messages):
    """The rows that are left after each (key, value) is applied."""

    def row(value):
        value = from_json(value) if isinstance(value, str) else value
        return plain(value["id"], [value[name] for name in NAMES])

    counts, keyed = Counter(), {}
    for key, value in messages:
        if envelope == "diff":
            counts[row(value)] += int(value["_diff"])
        elif value is None or value.get("_op") == "d":
            keyed.pop(int((key or value)["id"]), None)
        elif envelope == "upsert":
            keyed[int((key or value)["id"])] = row(value)
        else:
            if value["before"]:
                assert keyed.pop(row(value["before"])[0]) == row(value["before"])
            if value["after"]:
                keyed[row(value["after"])[0]] = row(value["after"])
    assert min(counts.values(), default=0) >= 0
    return sorted([*counts.elements(), *keyed.values()], key=lambda row: row[0])


class Outlet:
    def __init__(self, connector, form, envelope, broker, registry, folder):
        self.broker, self.folder, self.topic = broker, folder, topic_name() if connector == "kafka" else None
        self.decode = registry.decode if form == "avro" else from_json
        where = broker.options(self.topic) if self.topic else f"connector = 'file', path = '{folder}'"
        how = registry.options if self.topic and form == "avro" else f"format = '{form}'"
        self.options = f"{where}, {how}, envelope = '{envelope}'"

    def messages(self):
        if self.topic:
            return [
                (m.key and self.decode(m.key), m.value and self.decode(m.value)) for m in self.broker.read(self.topic)
            ]
        return [(None, record) for path in sorted(self.folder.glob("0*")) for record in file_records(path)]


@pytest.fixture
def outlet(connector, form, envelope, broker, registry, tmp_path):
    return Outlet(connector, form, envelope, broker, registry, tmp_path / "out")


@EVERY_SINK
def test_every_column_type(outlet, envelope, server, db):
    model = {}

    def put(samples):
        model.update({key: sample(n) for key, n in samples.items()})
        with db.transaction():
            db.execute("DELETE FROM t WHERE id = ANY(%s)", [list(samples)])
            with db.cursor().copy("COPY t FROM STDIN") as copy:
                for key in samples:
                    copy.write_row([key, *model[key]])

    db.execute(f"CREATE TABLE t (id INT PRIMARY KEY, {COLUMNS})")
    put({n: n for n in range(9)})
    db.execute(f"CREATE SINK s FROM t WITH ({outlet.options})")
    put({1: 20, 2: 21, 9: 1, 10: 2})
    db.execute("DELETE FROM t WHERE id IN (2, 3)")
    del model[2], model[3]
    put({3: 4, 11: 3})
    expected = [plain(key, model[key]) for key in sorted(model)]
    eventually(lambda: replayed(envelope, outlet.messages()), expected)
    key = "" if envelope == "diff" else "PRIMARY KEY"
    db.execute(f"CREATE TABLE back (id INT {key}, {COLUMNS}) WITH ({outlet.options}); SET freshness = 'source'")
    assert [plain(key, values) for key, *values in db.execute("SELECT * FROM back ORDER BY id")] == expected


@EVERY_SINK
def test_a_view_with_structs_and_a_null_group(outlet, envelope):
    run(f"""
        CREATE TABLE t (shop TEXT, day DATE, price DECIMAL(12,2));
        CREATE MATERIALIZED VIEW v AS
        SELECT shop, day, ARRAY_AGG(STRUCT(day, price, [shop] AS words) ORDER BY price DESC LIMIT 2) AS top,
               INTERVAL '1 month -2 days' AS span
        FROM t GROUP BY shop, day;
        CREATE SINK s FROM v WITH ({outlet.options});
        INSERT INTO t VALUES (NULL, NULL, 1), (NULL, '2025-03-01', 2), ('', NULL, 3), ('a', '2025-03-01', 4);
        INSERT INTO t VALUES (NULL, NULL, 5.25);
        DELETE FROM t WHERE price IN (2, 4);
    """)
    key = "" if envelope == "diff" else ", PRIMARY KEY (shop, day)"
    back = run(f"""
        CREATE TABLE back (shop TEXT, day DATE, top ARRAY<{STRUCT}>, span INTERVAL {key}) WITH ({outlet.options});
        SELECT shop, day, top, span::TEXT = (INTERVAL '1 month -2 days')::TEXT AS same FROM back ORDER BY shop
    """)
    assert back == [
        {"shop": shop, "day": None, "top": [{"day": None, "price": p, "words": [shop]} for p in prices], "same": True}
        for shop, prices in [(None, [5.25, 1]), ("", [3])]
    ]
