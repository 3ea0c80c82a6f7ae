"""Debezium's events from a Kafka topic, through a grouped view, into an upsert topic, beside Flink."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from peers import flink, oracle, sides, topics
from peers.case import Case, Setting, Side, quoted, sql
from peers.flights import Flights, parquet
from peers.process import Sample, pinned

NAME = "debezium-kafka"
CHANGES, MIN_CHANGES = 2_000_000, 1_000


def beside_flink(setting: Setting) -> dict[str, Side]:
    count = max(round(CHANGES * setting.scale), MIN_CHANGES)
    # 50% are inserts, 40% updates and 10% deletes.
    changes = parquet(setting.cache, Flights(count, count // 2, "sparse"))
    setup, query = sql("debezium/changes.duckdb", changes=quoted(changes)), sql("debezium/carriers")
    # The broker starts, and the topic is filled, when a side first runs.
    broker = partial(topics.broker, setting)
    events = partial(topics.of_events, setting, setup, sql("debezium/messages.duckdb"))

    def new_sink() -> str:
        return broker().create_topic(config={"cleanup.policy": "compact"})

    def run_viewmill(sink: str) -> Sample:
        script = sql("debezium/pipeline", brokers=broker().address, source=events(), sink=sink, query=query)
        return sides.time_viewmill(pinned([setting.viewmill, "run", "--workers", "1", "--stats", "-c", script], 1))

    def job(source: str, sink: str) -> flink.Job:
        declare = partial(sql, dialect="flink", brokers=broker().address, source=source, sink=sink)
        return flink.Job([declare("debezium/source"), declare("debezium/sink")], query, sink="carriers")

    def run_flink(sink: str) -> Sample:
        return flink.time(setting, job(events(), sink), job(broker().create_topic(), new_sink()))

    def side(who: str, run: Callable[[str], Sample]) -> Side:
        def verify() -> None:
            sink = new_sink()
            run(sink)
            with tempfile.TemporaryDirectory(dir=setting.cache) as folder:
                result = Path(folder, "result.csv")
                topics.write_compacted(setting, who, sink, result)
                oracle.compare(who, result, setup, query, has_header=False)

        return Side(count, lambda: run(new_sink()), verify)

    ours = {"viewmill": side(f"{NAME}: Viewmill", run_viewmill)}
    return ours | {"flink": side(f"{NAME}: Flink", run_flink)} if setting.has_peers else ours


def cases() -> Iterator[Case]:
    yield Case(NAME, beside_flink)
