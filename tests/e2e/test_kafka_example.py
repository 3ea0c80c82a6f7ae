"""examples/pipeline, by its one command."""

import json
import subprocess
import sys
from pathlib import Path

from product import binary, environment

SHOPS = "SELECT shop, SUM(amount)::float8, (ARRAY_AGG(item ORDER BY amount DESC))[:2] FROM orders GROUP BY shop"


def test_the_pipeline_prints_what_postgresql_answers(postgres):
    script = Path(__file__).parents[2] / "examples/pipeline/run"
    env = environment({"VIEWMILL_BIN": binary(), "PIPELINE_VENV": sys.prefix})
    done = subprocess.run([script], env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    lines, shown = done.stdout.splitlines(), {}
    assert len(lines) == 14
    postgres.execute("CREATE TABLE orders (id BIGINT PRIMARY KEY, shop TEXT, item TEXT, amount DECIMAL(12,2))")
    for statement, received in zip(lines[::2], lines[1::2], strict=True):
        postgres.execute(statement)
        _, key, value = received.split()
        shop = json.loads(key)["shop"]
        if value == "(tombstone)":
            del shown[shop]
        else:
            shown[shop] = json.loads(value)
        rows = [dict(zip(["shop", "revenue", "biggest"], row, strict=True)) for row in postgres.execute(SHOPS)]
        assert shown == {row["shop"]: row for row in rows}
