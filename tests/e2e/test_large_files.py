"""Files large enough to be read by the quicker paths: Parquet on several threads, and CSV a line at a time."""

import csv
import random
from datetime import datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from product import command, run

ROWS = 150_000
PARQUET = "CREATE TABLE t WITH (connector = 'file', path = 't.parquet');"


@pytest.fixture
def parquet(tmp_path):
    columns = {f"c{at}": range(at, ROWS + at) for at in range(10)} | {"pair": [[n, None] for n in range(ROWS)]}
    pq.write_table(pa.table(columns), tmp_path / "t.parquet", row_group_size=40_001, write_page_checksum=True)
    return tmp_path / "t.parquet"


def test_the_columns_of_a_row_stay_together(parquet):
    query = "SELECT COUNT(*) AS n, SUM(c0) AS total FROM t WHERE c9 = c0 + 9 AND c4 = c0 + 4 AND pair[1] = c0"
    assert run(PARQUET + query, cwd=parquet.parent) == [{"n": ROWS, "total": sum(range(ROWS))}]


def test_a_damaged_page_stops_the_table(parquet):
    place, data = pq.read_metadata(parquet).row_group(2).column(7).data_page_offset, bytearray(parquet.read_bytes())
    data[place + 200 : place + 300] = bytes(100)
    parquet.write_bytes(data)
    done = command("run", "-c", PARQUET + "SELECT SUM(c7) FROM t", cwd=parquet.parent)
    assert (done.returncode, done.stdout) == (1, "")
    assert "t.parquet" in done.stderr and "cannot be read as" in done.stderr


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_plain_and_quoted_lines_mix(tmp_path, ending):
    pick = random.Random(1)
    rows = [
        {
            "n": n,
            "note": "x" + "é" * pick.randrange(70) + pick.choice(["", "", "", ",", '"', "\n"]) + "y",
            "at": datetime(1969, 12, 30) + timedelta(microseconds=pick.randrange(300_000) * 1_250_001 * (n % 3)),
        }
        for n in range(6_000)
    ]
    with open(tmp_path / "t.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator=ending).writerows([["n", "note", "at"], *(row.values() for row in rows)])
    table = "CREATE TABLE t (n INT, note TEXT, at TIMESTAMP) WITH (connector = 'file', path = 't.csv');"
    found = run(table + "SELECT *, CAST(at AS DATE) AS day FROM t ORDER BY n", cwd=tmp_path)
    assert [row.pop("day") for row in found] == [str(row["at"].date()) for row in rows]
    assert [row | {"at": datetime.fromisoformat(row["at"])} for row in found] == rows
