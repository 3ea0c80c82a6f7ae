"""Tables in each format, written and read back by libraries other than Viewmill's.

A writer works in a folder of its own, and then copies to the store what has changed there.
"""

import csv
import json
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any

import deltalake
import duckdb
import fastavro
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.io.pyarrow import PyArrowFileIO

from product import Server

if TYPE_CHECKING:
    from stores import Store

Row = dict[str, Any]

SHOPS = ["north", "süd", 'a "b", c']
LINE = pa.struct([("sku", pa.string()), ("price", pa.decimal128(9, 3))])
AVRO_LINE = [
    {"name": "sku", "type": ["null", "string"]},
    {"name": "price", "type": ["null", {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 3}]},
]
# Each column's type in SQL, Arrow and Avro.
TYPES: dict[str, tuple[str, pa.DataType, Any]] = {
    "id": ("BIGINT", pa.int64(), "long"),
    "shop": ("TEXT", pa.string(), "string"),
    "qty": ("INTEGER", pa.int32(), "int"),
    "paid": ("BOOLEAN", pa.bool_(), "boolean"),
    "weight": ("DOUBLE", pa.float64(), "double"),
    "amount": (
        "DECIMAL(28,4)",
        pa.decimal128(28, 4),
        {"type": "bytes", "logicalType": "decimal", "precision": 28, "scale": 4},
    ),
    "due": ("DATE", pa.date32(), {"type": "int", "logicalType": "date"}),
    "placed": ("TIMESTAMP", pa.timestamp("us"), {"type": "long", "logicalType": "local-timestamp-micros"}),
    "seen": ("TIMESTAMPTZ", pa.timestamp("us", "UTC"), {"type": "long", "logicalType": "timestamp-micros"}),
    "tags": ("TEXT[]", pa.list_(pa.string()), {"type": "array", "items": ["null", "string"]}),
    "best": ("STRUCT<sku TEXT, price DECIMAL(9,3)>", LINE, {"type": "record", "name": "best", "fields": AVRO_LINE}),
    "lines": (
        "STRUCT<sku TEXT, price DECIMAL(9,3)>[]",
        pa.list_(LINE),
        {"type": "array", "items": {"type": "record", "name": "line", "fields": AVRO_LINE}},
    ),
    "note": ("TEXT", pa.string(), "string"),
}
ADDED = "note"


def order(n: int) -> Row:
    """Each column but the first two is NULL in one row of 13."""
    line = {"sku": f"s{n}", "price": Decimal(n * 1001 - 5000).scaleb(-3)}
    # The times lie on both sides of 1970.
    placed = datetime(1968, 5, 6, 7, 8, 9, 123456) + timedelta(days=n * 397 % 20_000, microseconds=n)
    row = {
        "qty": n % 5 - 1,
        "paid": n % 2 == 0,
        "weight": n / 7,
        "amount": Decimal((-1) ** n * (10**22 + n)).scaleb(-4),
        "due": date(1969, 12, 25) + timedelta(days=n),
        "placed": placed,
        "seen": placed.replace(tzinfo=UTC) + timedelta(hours=5),
        "tags": ["new", None, "é"][: n % 4],
        "best": line | {"sku": None} if n % 3 == 0 else line,
        "lines": [line] * (n % 3),
        "note": f"note {n}",
    }
    return {"id": n, "shop": SHOPS[n % 3]} | {k: None if n % 13 == at else v for at, (k, v) in enumerate(row.items())}


def parquet(row_group_size: int | None = None, **columns: Any) -> bytes:
    out = pa.BufferOutputStream()
    pa.parquet.write_table(pa.table(columns), out, row_group_size=row_group_size)
    return out.getvalue().to_pybytes()


def arrow(server: Server, sql: str) -> pa.Table:
    """Unlike the PostgreSQL protocol, this keeps the types of nested values."""
    reply = server.http("POST", "/v1/sql", sql, {"Accept": "application/vnd.apache.arrow.stream"})
    assert reply.status == 200, reply.text
    return pa.ipc.open_stream(reply.body).read_all()


def by_id(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: row["id"])


class Writer:
    """A table of orders under `key`. It has the column ADDED only after `add_column`."""

    FORMAT = ""
    NEEDS_COLUMNS = False

    def __init__(self, store: "Store", scratch: Path, key: str = "orders") -> None:
        self.store, self.key, self.folder = store, key, scratch / "written" / key
        self.names = [name for name in TYPES if name != ADDED]
        self._published: dict[Path, bytes] = {}
        self.folder.mkdir(parents=True)

    @property
    def schema(self) -> pa.Schema:
        return pa.schema((name, TYPES[name][1]) for name in self.names)

    @property
    def columns(self) -> str:
        return ", ".join(f"{name} {TYPES[name][0]}" for name in self.names)

    def orders(self, ids: Iterable[int]) -> pa.Table:
        return pa.Table.from_pylist([order(n) for n in ids], self.schema)

    def table(self, name: str, *options: str, declared: bool = False) -> str:
        columns = self.columns if declared or self.NEEDS_COLUMNS else ""
        return self.store.table(name, self.FORMAT, self.key, *options, columns=columns)

    def _key(self, path: Path) -> str:
        return f"{self.key}/{path.relative_to(self.folder)}"

    def data_files(self) -> set[str]:
        """The keys of the Parquet files that hold or once held rows."""
        return {self._key(path) for path in self.folder.rglob("*.parquet") if "_delta_log" not in path.parts}

    def publish(self) -> None:
        """The JSON files go last and in order, as they commit a version."""
        now = {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}
        for path in sorted(now, key=lambda path: (path.suffix == ".json", path.name == "_last_checkpoint", path)):
            if self._published.get(path) != now[path]:
                self.store.put(self._key(path), now[path])
        for path in self._published.keys() - now.keys():
            self.store.delete(self._key(path))
        self._published = now

    def append(self, ids: Iterable[int]) -> None:
        raise NotImplementedError

    def delete(self, *ids: int) -> None:
        raise NotImplementedError

    def overwrite(self, ids: Iterable[int]) -> None:
        raise NotImplementedError

    def compact(self) -> None:
        raise NotImplementedError

    def add_column(self) -> None:
        self.names.append(ADDED)

    def read(self) -> list[Row]:
        raise NotImplementedError


class Files(Writer):
    """A folder of files, each of which keeps the columns that it was written with."""

    def save(self, rows: pa.Table, path: Path) -> None:
        raise NotImplementedError

    def load(self, path: Path) -> list[Row]:
        raise NotImplementedError

    def _replace(self, old: list[Path], rows: pa.Table) -> None:
        number = max((int(path.stem) for path in self.folder.iterdir()), default=0) + 1
        self.save(rows, self.folder / f"{number:03}.{self.FORMAT.lower()}")
        for path in old:
            path.unlink()
        self.publish()

    def append(self, ids: Iterable[int]) -> None:
        self._replace([], self.orders(ids))

    def delete(self, *ids: int) -> None:
        for path in list(self.folder.iterdir()):
            rows = self.load(path)
            if not (kept := [row for row in rows if row["id"] not in ids]):
                path.unlink()
            elif len(kept) < len(rows):
                self.save(pa.Table.from_pylist(kept, self.schema), path)
        self.publish()

    def overwrite(self, ids: Iterable[int]) -> None:
        self._replace(list(self.folder.iterdir()), self.orders(ids))

    def compact(self) -> None:
        self._replace(list(self.folder.iterdir()), pa.Table.from_pylist(self.read(), self.schema))

    def read(self) -> list[Row]:
        return by_id(dict.fromkeys(self.names) | row for path in self.folder.iterdir() for row in self.load(path))


class Parquet(Files):
    FORMAT = "PARQUET"

    def save(self, rows: pa.Table, path: Path) -> None:
        pa.parquet.write_table(rows, path, row_group_size=8)

    def load(self, path: Path) -> list[Row]:
        return pa.parquet.read_table(path).to_pylist()


class Orc(Files):
    FORMAT = "ORC"

    def orders(self, ids: Iterable[int]) -> pa.Table:
        """Times before 1970 are whole seconds, as Viewmill refuses their fractions in this format."""

        def readable(value: Any) -> Any:
            return value.replace(microsecond=0) if isinstance(value, datetime) and value.year < 1970 else value

        return pa.Table.from_pylist([{k: readable(v) for k, v in order(n).items()} for n in ids], self.schema)

    def save(self, rows: pa.Table, path: Path) -> None:
        pa.orc.write_table(rows, path, compression="zlib")

    def load(self, path: Path) -> list[Row]:
        rows = pa.orc.read_table(path)
        return rows.cast(pa.schema((name, TYPES[name][1]) for name in rows.column_names)).to_pylist()


class Avro(Files):
    FORMAT = "AVRO"

    def save(self, rows: pa.Table, path: Path) -> None:
        fields = [{"name": name, "type": ["null", TYPES[name][2]]} for name in self.names]
        with path.open("wb") as out:
            fastavro.writer(out, {"type": "record", "name": "order", "fields": fields}, rows.to_pylist(), "deflate")

    def load(self, path: Path) -> list[Row]:
        with path.open("rb") as file:
            return list(fastavro.reader(file))


class Text(Files):
    """Read back by DuckDB."""

    NEEDS_COLUMNS = True
    DUCKDB = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})

    @staticmethod
    def duckdb_type(name: str) -> str:
        return TYPES[name][0].replace("<", "(").replace(">", ")")


class Json(Text):
    FORMAT = "JSON"

    def save(self, rows: pa.Table, path: Path) -> None:
        path.write_text("".join(json.dumps(row, default=str) + "\n" for row in rows.to_pylist()))

    def load(self, path: Path) -> list[Row]:
        types = {name: self.duckdb_type(name) for name in self.names}
        return self.DUCKDB.sql(f"FROM read_json('{path}', columns = {types})").to_arrow_table().to_pylist()


class Csv(Text):
    FORMAT = "CSV"

    def save(self, rows: pa.Table, path: Path) -> None:
        with path.open("w", newline="", encoding="utf-8") as file:
            out = csv.writer(file)
            out.writerow(self.names)
            for row in rows.to_pylist():
                out.writerow(json.dumps(v, default=str) if isinstance(v, list | dict) else v for v in row.values())

    def load(self, path: Path) -> list[Row]:
        fields = self.DUCKDB.sql(f"FROM read_csv('{path}', header = true, all_varchar = true)")
        casts = [
            f"{name}{'::JSON' * pa.types.is_nested(TYPES[name][1])}::{self.duckdb_type(name)} AS {name}"
            for name in fields.columns
        ]
        return fields.select(", ".join(casts)).to_arrow_table().to_pylist()


class Delta(Writer):
    FORMAT = "DELTA_LAKE"

    def change(self, how: Callable[[deltalake.DeltaTable], Any]) -> None:
        how(deltalake.DeltaTable(self.folder))
        self.publish()

    def write(self, rows: pa.Table, mode: Any = "append", **options: Any) -> None:
        deltalake.write_deltalake(self.folder, rows, mode=mode, **options)
        self.publish()

    def append(self, ids: Iterable[int]) -> None:
        self.write(self.orders(ids))

    def delete(self, *ids: int) -> None:
        self.change(lambda table: table.delete(f"id IN ({', '.join(map(str, ids))})"))

    def overwrite(self, ids: Iterable[int]) -> None:
        self.write(self.orders(ids), "overwrite")

    def compact(self) -> None:
        self.change(lambda table: table.optimize.compact())

    def add_column(self) -> None:
        super().add_column()
        self.change(lambda table: table.alter.add_columns(deltalake.Field(ADDED, "string")))

    def read(self) -> list[Row]:
        return by_id(deltalake.DeltaTable(self.folder).to_pyarrow_dataset().to_table().to_pylist())

    def actions(self, kind: str) -> list[Row]:
        """Those of one kind in the whole log."""
        commits = sorted(self.folder.glob("_delta_log/*.json"))
        lines = [json.loads(line) for path in commits for line in path.read_text().splitlines()]
        return [line[kind] for line in lines if kind in line]

    def commit(self, *actions: Row) -> None:
        """A version that the library cannot write."""
        version = max(int(path.stem) for path in self.folder.glob("_delta_log/*.json")) + 1
        (self.folder / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))
        self.publish()


class ScratchIO(PyArrowFileIO):
    """Iceberg's metadata holds whole URIs. This keeps the files that they name in the writer's folder."""

    def parse_location(self, location: str, *_: Any) -> tuple[str, str, str]:
        return "file", "", self.properties["folder"] + location.removeprefix(self.properties["location"])


class Iceberg(Writer):
    FORMAT = "ICEBERG"

    def create(self, schema: pa.Schema | None = None, **properties: str) -> None:
        uri = self.store.uri(self.key)
        location = uri if "://" in uri else f"file://{uri}"
        settings = {"py-io-impl": f"{__name__}.ScratchIO", "folder": str(self.folder), "location": location}
        catalog = SqlCatalog("lake", uri=f"sqlite:///{self.folder}.db", **settings)
        catalog.create_namespace("shop")
        self.iceberg = catalog.create_table("shop.orders", schema or self.schema, location, properties=properties)
        self.publish()

    def path(self, uri: str) -> Path:
        return Path(self.iceberg.io.parse_location(uri)[2])

    def append(self, ids: Iterable[int]) -> None:
        if not self._published:
            self.create()
        self.iceberg.append(self.orders(ids))
        self.publish()

    def delete(self, *ids: int) -> None:
        self.iceberg.delete(f"id IN ({', '.join(map(str, ids))})")
        self.publish()

    def overwrite(self, ids: Iterable[int]) -> None:
        self.iceberg.overwrite(self.orders(ids))
        self.publish()

    def compact(self) -> None:
        self.iceberg.overwrite(pa.Table.from_pylist(self.read(), self.schema))
        self.publish()

    def add_column(self) -> None:
        super().add_column()
        with self.iceberg.update_schema() as update:
            update.union_by_name(self.schema)
        self.publish()

    def read(self) -> list[Row]:
        return by_id(self.iceberg.scan().to_arrow().to_pylist())


WRITERS: list[type[Writer]] = [Parquet, Csv, Json, Avro, Orc, Delta, Iceberg]
