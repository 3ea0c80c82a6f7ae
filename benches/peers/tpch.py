"""The queries of TPC-H as views, while the tables stream in and a tenth of the orders then leave with their items.

Some parameters differ from the usual ones, which select nothing at the smallest scale factor.
"""

import subprocess
import sysconfig
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq  # type: ignore[import-untyped]

from peers import oracle, sides
from peers.case import Case, Setting, Side, quoted, sql, tables_in, whole

SCALE_FACTOR, MIN_SCALE_FACTOR = 0.2, 0.005
TABLES = ("region", "nation", "supplier", "part", "partsupp", "customer", "orders", "lineitem")
ORDER_KEYS = {"orders": "o_orderkey", "lineitem": "l_orderkey"}


def generate(cache: Path, scale_factor: float) -> Path:
    folder = cache / f"tpch-{scale_factor:g}"
    if not folder.exists():
        with whole(folder) as part, oracle.connect() as database:
            generator = Path(sysconfig.get_path("scripts"), "tpchgen-cli")
            flags = ["--scale-factor", str(scale_factor), "--output-dir", str(part), "--overwrite", "--quiet"]
            subprocess.run([generator, "parquet", *flags], check=True)
            for name, key in ORDER_KEYS.items():
                paths = {kind: quoted(part / f"{name}-{kind}.parquet") for kind in ("inserted", "retracted", "left")}
                database.execute(sql("tpch/split.duckdb", generated=quoted(part / f"{name}.parquet"), key=key, **paths))
    return folder


def beside_duckdb(number: int, setting: Setting) -> dict[str, Side]:
    folder = generate(setting.cache, max(SCALE_FACTOR * setting.scale, MIN_SCALE_FACTOR))
    query = sql(f"tpch/q{number}")
    tables, retractions, views, changes = [], [], [], 0
    for name in tables_in(query, TABLES):
        if name in ORDER_KEYS:
            inserted, retracted, left = (f"{folder.name}/{name}-{x}.parquet" for x in ("inserted", "retracted", "left"))
            retractions.append(sql("tpch/retract", name=name, path=retracted))
            changes += pq.read_metadata(setting.cache / retracted).num_rows
        else:
            inserted = left = f"{folder.name}/{name}.parquet"
        tables.append(sql("tpch/table", name=name, path=inserted, envelope="diff" if name in ORDER_KEYS else "append"))
        views.append(sql("tpch/table.duckdb", name=name, path=quoted(setting.cache / left)))
        changes += pq.read_metadata(setting.cache / inserted).num_rows

    script = "\n\n".join([*tables, sql("result", query=query), sql("tpch/loaded"), *retractions])
    judge = partial(oracle.compare, setup="".join(views), query=query)
    ours = {"viewmill": sides.viewmill(setting, f"tpch-q{number}", script, changes, judge)}
    return ours | {"duckdb": sides.duckdb("".join(views), query, changes)} if setting.has_peers else ours


def cases() -> Iterator[Case]:
    return (Case(f"tpch-q{number}", partial(beside_duckdb, number)) for number in range(1, 23))
