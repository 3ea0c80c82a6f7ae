"""examples/pipeline, by its one command."""

import json
import subprocess
import sys
from pathlib import Path

from product import binary, environment


def test_the_pipeline_prints_its_upsert_topic():
    script = Path(__file__).parents[2] / "examples/pipeline/run"
    env = environment({"VIEWMILL_BIN": binary(), "PIPELINE_VENV": sys.prefix})
    done = subprocess.run([script], env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    lines, orders = done.stdout.splitlines(), {}
    assert len(lines) == 14
    for sent, received in zip(lines[::2], lines[1::2], strict=True):
        _, verb, number, shop, item, amount = sent.replace(",", "").split()
        orders[number] = (float(amount), item, None if verb == "delete" else shop)
        own = sorted((order for order in orders.values() if order[2] == shop), reverse=True)
        row = {"shop": shop, "revenue": sum(order[0] for order in own), "biggest": [order[1] for order in own[:2]]}
        _, key, value = received.split()
        assert json.loads(key) == {"shop": shop}
        assert json.loads(value) == row if own else value == "(tombstone)"
