"""The committed folder of format version 1 opens, whole, and goes on. It must never be made again."""

import json
import shutil
from collections import Counter
from pathlib import Path

from product import PATIENCE_SECONDS, eventually
from topics import parsed

FIXTURE = Path(__file__).parent.parent / "fixtures" / "version-1"
TABLES = ["shop.orders", "regions", "lines", "events"]
VIEWS = ["paid", "totals", "managed", "ranked", "dearest", "current", "pages", "overall", "words"]
METRICS = "(SELECT region, MEASURE(mean), MEASURE(revenue) FROM takings GROUP BY ALL) AS m"
RELATIONS = [*TABLES, *VIEWS, '"takings$items"', METRICS]
LATER = """
    DELETE FROM shop.orders WHERE id IN (2, 5);
    INSERT INTO shop.orders (id, item, amount, weight, units, paid) VALUES (6, 'cup', 8, 2.5, 8, true);
    DELETE FROM regions WHERE manager = 'b';
    INSERT INTO regions (region, manager) VALUES ('west', 'c');
    INSERT INTO clicks VALUES ('home', 8);
"""


def send_events(broker, topic, numbers):
    """With fixed times, as the folder remembers its last message."""
    producer = broker.producer()
    for n in numbers:
        producer.produce(topic, json.dumps({"n": n}), timestamp=4_000_000_000_000 + n)
    assert producer.flush(PATIENCE_SECONDS) == 0


def variables(folder, broker, topic, out):
    return {
        "FIXTURE_LINES": str(folder / "lines"),
        "FIXTURE_OUT": str(folder / out),
        "FIXTURE_BROKERS": broker.address,
        "FIXTURE_TOPIC": topic,
        "FIXTURE_SINK_BROKERS": broker.address,
        "FIXTURE_SINK_TOPIC": f"{topic}-{out}",
    }


def contents(server):
    return {name: sorted(server.sql(f"SET freshness = 'source'; SELECT * FROM {name}"), key=repr) for name in RELATIONS}


def test_version_1_opens_and_goes_on(serve, broker, tmp_path):
    shutil.copytree(FIXTURE, tmp_path, dirs_exist_ok=True)
    topic = broker.create_topic()
    send_events(broker, topic, [1, 2, 3, 4])
    stored = serve(None, "--data-dir", "data", "--workers", "3", env=variables(tmp_path, broker, topic, "out"))
    script = (FIXTURE / "checkpointed.sql").read_text() + (FIXTURE / "logged.sql").read_text()
    fresh = serve(script, env=variables(tmp_path, broker, topic, "fresh"))
    assert contents(stored) == contents(fresh)
    assert stored.sql("SELECT n FROM events ORDER BY n") == [(1,), (2,), (3,), (4,)]
    assert stored.sql("SELECT text FROM information_schema.rejected_records") == [("x,bad",)]
    assert stored.sql("SELECT name FROM information_schema.materialized_views WHERE status = 'failing'") == [
        ("shares",)
    ]

    (tmp_path / "lines" / "a.csv").write_text("n,word\n5,five\n")
    for server in (stored, fresh):
        server.sql(LATER)
    assert contents(stored) == contents(fresh)
    assert stored.sql("SELECT * FROM pages ORDER BY page") == [("cart", 4, [3, 1]), ("home", 29, [9, 8])]
    assert stored.sql("SELECT * FROM words") == [("five", 5)]

    def shares():
        return {key["id"]: value and value["share"] for key, value in parsed(broker.read(f"{topic}-out"))}

    eventually(shares, {1: 10, 2: None, 3: 2, 4: 2.5, 6: 1.25})
    assert stored.stop() == 0
    sums = Counter()
    for line in "".join(path.read_text() for path in (tmp_path / "out").glob("*.json")).splitlines():
        change = json.loads(line)
        sums[change["region"], change["revenue"]] += change["_diff"]
    assert {row: count for row, count in sums.items() if count} == {("east", 78.5): 1, ("west", 50): 1}
