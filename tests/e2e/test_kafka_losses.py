"""Topics that lose what a source needs, partitions with no leader, and topic patterns."""

import json
import re
import time
from pathlib import Path

import pytest

from broker import topic_name
from product import eventually, run
from topics import comes_to, fails, fresh, has_status, numbered, rejected

FOLDER = ("--data-dir", "data")
BRIEF_TOMBSTONES = {"cleanup.policy": "compact", "delete.retention.ms": "100"}


def table(options, columns="n INT"):
    return f"CREATE TABLE t ({columns}) WITH ({options});"


def read_and_stop(serve, script, *numbers):
    server = serve(script, *FOLDER)
    comes_to(server, *numbers)
    assert server.stop() == 0


def keyed(*numbers):
    return [(str(n), {"n": n}) for n in numbers]


def pattern(broker, prefix):
    return f"connector = 'kafka', brokers = '{broker.address}', topic_pattern = '{prefix}-.*'"


def test_the_manual(broker):
    page, prefix = (Path(__file__).parents[2] / "docs/kafka.md").read_text(), topic_name()
    (sql,) = re.findall(r"^```sql\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)
    for region, count in ("east", 2), ("west", 1):
        broker.produce(broker.create_topic(f"{prefix}-{region}"), [{"url": "/"}] * count)
    rows = run(sql.replace("localhost:9092", broker.address).replace("clicks-", f"{prefix}-"))
    assert rows == [{"region": f"{prefix}-east", "clicks": 2}, {"region": f"{prefix}-west", "clicks": 1}]


def test_a_lost_tail_stops_a_running_source_and_doubles_nothing(own_broker, serve):
    topic = own_broker.create_topic("in", 2)
    own_broker.produce(topic, numbered(0, 1, 2), partition=0)
    for n in 3, 4, 5, 6:
        own_broker.produce(topic, numbered(n), partition=1)
    server = serve(table(f"{own_broker.options(topic)}, on_error = 'skip'"))
    comes_to(server, *range(7))
    own_broker.lose_tail(topic, 1, 2)
    said = has_status(server, "sources", "stopped", "partition 1", "lost its tail")
    assert "made again" not in said
    comes_to(server, *range(7))
    server.sql("ALTER TABLE t RESUME SKIP")
    own_broker.produce(topic, numbered(7), partition=1)
    comes_to(server, *range(8))
    server.sql("ALTER TABLE t RESUME SNAPSHOT")
    comes_to(server, 0, 1, 2, 3, 4, 7)


def test_a_tail_that_was_lost_and_written_again_while_viewmill_was_stopped(own_broker, serve):
    topic = own_broker.create_topic("in", 2)
    for n in range(4):
        own_broker.produce(topic, numbered(n), partition=0)
    script = table(own_broker.options(topic))
    server = serve(script, *FOLDER)
    comes_to(server, 0, 1, 2, 3)
    # The last message that it reads is then in a partition that loses nothing.
    own_broker.produce(topic, numbered(4), partition=1)
    comes_to(server, 0, 1, 2, 3, 4)
    assert server.stop() == 0
    own_broker.lose_tail(topic, 0, 2)
    own_broker.produce(topic, numbered(10, 11, 12), partition=0)
    server = serve(script, *FOLDER)
    has_status(server, "sources", "stopped", "partition 0", "lost its tail")
    comes_to(server, 0, 1, 2, 3, 4)
    server.sql("ALTER TABLE t RESUME SNAPSHOT")
    comes_to(server, 0, 1, 4, 10, 11, 12)


@pytest.mark.parametrize("how", ["marker", "trimmed"])
def test_a_topic_made_again_with_no_message_where_the_last_was_read(broker, serve, tmp_path, how):
    topic = broker.create_topic()
    broker.produce(topic, numbered(*range(10)))
    script = table(f"{broker.options(topic)}, on_error = 'skip'")
    read_and_stop(serve, script, *range(10))
    broker.delete_topic(topic)
    broker.create_topic(topic)
    if how == "marker":
        producer = broker.producer({"transactional.id": topic})
        producer.init_transactions(60)
        for first in 100, 109:
            producer.begin_transaction()
            broker.produce(topic, numbered(*range(first, first + 9)), producer)
            producer.commit_transaction(60)
        left = range(100, 118)
        eventually(lambda: len(broker.read(topic)), 18)
    else:
        broker.produce(topic, numbered(*range(100, 115)))
        broker.expire(topic, 10)
        left = range(110, 115)
    words = topic, "made again", "ALTER TABLE t RESUME SNAPSHOT"
    fails(script, *words, cwd=tmp_path, env={"VIEWMILL_DATA_DIR": "data"})
    server = serve(script, *FOLDER)
    has_status(server, "sources", "stopped", "made again")
    comes_to(server, *range(10))
    server.sql("ALTER TABLE t RESUME SNAPSHOT")
    comes_to(server, *left)


@pytest.mark.parametrize("remedy, left", [("SNAPSHOT", [0, 3, 4]), ("SKIP", [0, 1, 2, 3, 4])])
def test_tombstones_that_were_purged_unread(broker, serve, remedy, left):
    topic = broker.create_topic(config=BRIEF_TOMBSTONES)
    broker.produce(topic, keyed(0, 1, 2, 3))
    script = table(f"{broker.options(topic)}, on_error = 'skip'", "n INT PRIMARY KEY")
    read_and_stop(serve, script, 0, 1, 2, 3)
    broker.produce(topic, [("1", None), ("2", None), *keyed(4)])
    broker.compact(topic)
    server = serve(script, *FOLDER)
    has_status(server, "sources", "stopped", topic, "partition 0", "tombstones", "delete.retention.ms")
    comes_to(server, 0, 1, 2, 3)
    server.sql(f"ALTER TABLE t RESUME {remedy}")
    broker.produce(topic, keyed(5))
    comes_to(server, *left, 5)
    has_status(server, "sources", "running")


def test_compaction_stops_nothing_while_tombstones_are_sure_to_be_there(broker, serve):
    topic = broker.create_topic(config={"cleanup.policy": "compact"})
    broker.produce(topic, keyed(0, 1, 2))
    script = table(broker.options(topic), "n INT PRIMARY KEY")
    read_and_stop(serve, script, 0, 1, 2)
    broker.produce(topic, [*keyed(3, 3, 2), ("2", None), *keyed(4)])
    broker.compact(topic)
    comes_to(serve(script, *FOLDER), 0, 1, 3, 4)


def test_a_long_absence_stops_nothing_if_no_offset_is_missing(broker, serve):
    topic = broker.create_topic(config=BRIEF_TOMBSTONES)
    broker.produce(topic, keyed(0, 1))
    script = table(broker.options(topic), "n INT PRIMARY KEY")
    read_and_stop(serve, script, 0, 1)
    broker.produce(topic, [("0", None), *keyed(2)])
    time.sleep(0.3)
    comes_to(serve(script, *FOLDER), 1, 2)


def test_a_partition_that_was_added_and_has_lost_its_first_messages(broker, serve):
    topic = broker.create_topic()
    broker.produce(topic, numbered(0))
    script = table(broker.options(topic))
    read_and_stop(serve, script, 0)
    broker.grow_topic(topic, 2)
    broker.produce(topic, numbered(1, 2, 3), partition=1)
    broker.expire(topic, 2, partition=1)
    server = serve(script, *FOLDER)
    has_status(server, "sources", "stopped", "partition 1, offsets 0 to 1", "expired")
    server.sql("ALTER TABLE t RESUME SKIP")
    comes_to(server, 0, 3)


def test_a_partition_with_no_leader_holds_up_no_other(replicated, serve):
    topic = replicated.create_topic(partitions=3, replicas=1)
    node = replicated.leader(topic, 0)
    others = [partition for partition in (1, 2) if replicated.leader(topic, partition) != node]
    replicated.produce(topic, numbered(0), partition=0)
    script = table(replicated.options(topic))
    early = serve(script)
    comes_to(early, 0)
    replicated.kill(node)
    try:
        eventually(lambda: replicated.leader(topic, 0), -1)
        late = serve(script)
        for partition in others:
            replicated.produce(topic, numbered(partition), partition=partition)
        comes_to(early, 0, *others)
        comes_to(late, *others)
        has_status(early, "sources", "retrying", topic, "partition 0 has no leader")
        fails(script, topic, "partition 0 has no leader")
    finally:
        replicated.start(node)
    replicated.produce(topic, numbered(3), partition=0)
    for server in early, late:
        comes_to(server, 0, *others, 3)
        has_status(server, "sources", "running")


def test_a_pattern_reads_each_topic_once_as_they_come_and_go(broker, serve):
    prefix = topic_name()
    script = table(pattern(broker, prefix))
    server = serve(script, *FOLDER)
    has_status(server, "sources", "retrying", "matches")
    for name, n in (f"{prefix}-a", 1), (f"x{prefix}-a", 8), (f"{prefix}-a.viewmill-progress", 9):
        broker.produce(broker.create_topic(name), numbered(n))
    comes_to(server, 1)
    broker.produce(broker.create_topic(f"{prefix}-b", 2), numbered(2, 3))
    comes_to(server, 1, 2, 3)
    broker.delete_topic(f"{prefix}-a")
    broker.produce(f"{prefix}-b", numbered(4))
    assert fresh(server, "SELECT COUNT(*) FROM t") == [(4,)]
    assert server.stop() == 0
    broker.produce(broker.create_topic(f"{prefix}-c"), numbered(5))
    server = serve(script, *FOLDER)
    comes_to(server, 1, 2, 3, 4, 5)
    assert rejected(server) == []


def test_a_patterns_topic_that_was_deleted_while_viewmill_was_stopped(broker, serve):
    prefix = topic_name()
    for name, n in ("a", 1), ("b", 2):
        broker.produce(broker.create_topic(f"{prefix}-{name}"), numbered(n))
    script = table(pattern(broker, prefix))
    read_and_stop(serve, script, 1, 2)
    broker.delete_topic(f"{prefix}-a")
    broker.produce(f"{prefix}-b", numbered(3))
    server = serve(script, *FOLDER)
    has_status(server, "sources", "stopped", f"{prefix}-a", "deleted")
    server.sql("ALTER TABLE t RESUME SKIP")
    comes_to(server, 1, 2, 3)


def test_start_applies_to_each_topic_of_a_pattern(broker):
    prefix = topic_name()
    now = int(time.time()) * 1000
    for name, n in ("a", 1), ("b", 2):
        topic = broker.create_topic(f"{prefix}-{name}")
        broker.produce(topic, numbered(-n), timestamp=now - 60_000)
        broker.produce(topic, numbered(n), timestamp=now)
    start = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(now // 1000 - 30))
    assert run(table(f"{pattern(broker, prefix)}, start = '{start}'") + "SELECT * FROM t ORDER BY n") == numbered(1, 2)


def test_patterns_that_are_refused(broker):
    fails(table(pattern(broker, "(")), "topic_pattern", "regular expression")
    fails(table(f"{broker.options('a')}, topic_pattern = 'a.*'"), "topic_pattern", "exclude each other")


def test_only_the_headers_column_decides_which_headers_a_row_has(broker):
    topic, headers = broker.create_topic(), {"__debezium.context.runId": "r", "trace": "7"}
    broker.produce(topic, keyed(1), headers=headers)
    (row,) = run(table(broker.options(topic), "n INT PRIMARY KEY, headers TEXT METADATA") + "SELECT headers FROM t")
    assert json.loads(row["headers"]) == headers
