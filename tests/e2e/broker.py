"""A Kafka broker on loopback, and an independent client of it."""

import atexit
import json
import os
import socket
import subprocess
import time
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewPartitions, NewTopic

from product import PATIENCE_SECONDS, eventually


@dataclass(frozen=True)
class Message:
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None


def to_bytes(value: Any) -> bytes | None:
    if value is None or isinstance(value, bytes):
        return value
    return (value if isinstance(value, str) else json.dumps(value)).encode()


def free_port() -> int:
    """One that refuses connections until a server asks for it by number. The system gives it to nobody else."""
    holder = socket.socket()
    atexit.register(holder.close)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return int(holder.getsockname()[1])


class Cluster:
    """Whatever answers at `address`, as confluent-kafka sees it."""

    def __init__(self, address: str) -> None:
        self.address = address
        self._producer: Producer | None = None

    def _settings(self, more: dict[str, Any] | None = None) -> dict[str, Any]:
        return {"bootstrap.servers": self.address, "log_level": 0} | (more or {})

    def admin(self) -> AdminClient:
        return AdminClient(self._settings())

    def producer(self, settings: dict[str, Any] | None = None) -> Producer:
        return Producer(self._settings({"linger.ms": 1, "message.max.bytes": 64 << 20} | (settings or {})))

    def consumer(self, settings: dict[str, Any] | None = None) -> Consumer:
        usual = {
            "group.id": uuid.uuid4().hex,
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "isolation.level": "read_committed",
            "auto.offset.reset": "earliest",
            "fetch.wait.max.ms": 10,
        }
        return Consumer(self._settings(usual | (settings or {})))

    def partitions(self, topic: str) -> int:
        """0 if there is no such topic."""
        found = self.admin().list_topics(timeout=PATIENCE_SECONDS).topics.get(topic)
        return len(found.partitions) if found else 0

    def create_topic(self, name: str | None = None, partitions: int = 1, config: dict[str, str] | None = None) -> str:
        """Its name, which by default is one that no other test has."""
        name, admin = name or topic_name(), self.admin()
        admin.create_topics([NewTopic(name, partitions, config=config or {})])[name].result(PATIENCE_SECONDS)
        eventually(lambda: self.partitions(name), partitions)
        return name

    def grow_topic(self, topic: str, partitions: int) -> None:
        admin, self._producer = self.admin(), None
        admin.create_partitions([NewPartitions(topic, partitions)])[topic].result(PATIENCE_SECONDS)
        eventually(lambda: self.partitions(topic), partitions)

    def delete_topic(self, topic: str) -> None:
        admin, self._producer = self.admin(), None
        admin.delete_topics([topic])[topic].result(PATIENCE_SECONDS)
        eventually(lambda: self.partitions(topic), 0)

    def expire(self, topic: str, before: int, partition: int = 0) -> None:
        """Drops the messages before an offset, as retention would."""
        admin = self.admin()
        for outcome in admin.delete_records([TopicPartition(topic, partition, before)]).values():
            outcome.result(PATIENCE_SECONDS)

    def produce(self, topic: str, messages: Iterable[Any], producer: Producer | None = None, **options: Any) -> None:
        """Each is a value or a (key, value) tuple: bytes, text, None, or else something to write as JSON.

        `options`, such as `partition` and `timestamp`, apply to them all.
        """
        if producer is None:
            producer = self._producer = self.producer() if self._producer is None else self._producer
        outcomes: list[KafkaError | None] = []
        for message in messages:
            key, value = message if isinstance(message, tuple) else (None, message)
            producer.produce(
                topic, to_bytes(value), to_bytes(key), on_delivery=lambda error, _: outcomes.append(error), **options
            )
        assert producer.flush(PATIENCE_SECONDS) == 0
        assert not any(outcomes), next(filter(None, outcomes))

    def read(self, topic: str) -> list[Message]:
        """Every committed message, by partition and offset. A missing topic has none."""
        unread, messages = set(range(self.partitions(topic))), []
        consumer, deadline = self.consumer(), time.monotonic() + PATIENCE_SECONDS
        try:
            # Knowing the leaders saves half a second.
            consumer.list_topics(timeout=PATIENCE_SECONDS)
            consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in unread])
            while unread:
                assert time.monotonic() < deadline, f"partitions {unread} of {topic} did not end"
                if (got := consumer.poll(0.1)) is None:
                    continue
                error, partition = got.error(), got.partition() or 0
                if error is None:
                    messages.append(Message(partition, got.offset() or 0, got.key(), got.value()))
                elif error.code() == KafkaError._PARTITION_EOF:
                    unread.discard(partition)
                else:
                    raise KafkaException(error)
        finally:
            consumer.close()
        return sorted(messages, key=lambda message: (message.partition, message.offset))

    def options(self, topic: str) -> str:
        """What a source or a sink needs in its WITH clause."""
        return f"connector = 'kafka', brokers = '{self.address}', topic = '{topic}'"


class Broker(Cluster):
    """A noida-db process. It starts at once, and again on the same port and folder after `stop`."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.port = folder, free_port()
        super().__init__(f"127.0.0.1:{self.port}")
        self.start()

    def start(self) -> None:
        program = Path(str(distribution("noida-db").locate_file("noida_db/noida-db")))
        if not os.access(program, os.X_OK):
            program.chmod(0o755)
        self.folder.mkdir(parents=True, exist_ok=True)
        arguments = ["--only", "kafka", "--host", "127.0.0.1", "--kafka-port", str(self.port)]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [str(program), "start", *arguments, "--data-dir", str(self.folder / "data")],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            eventually(self._listens)
        except BaseException:
            self.stop()
            raise

    def _listens(self) -> bool:
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self) -> None:
        """By SIGTERM, since SIGKILL would lose its latest writes."""
        self._producer = None
        self.process.terminate()
        self.process.wait(PATIENCE_SECONDS)

    def restart(self) -> None:
        self.stop()
        self.start()


def topic_name() -> str:
    return f"t-{uuid.uuid4().hex[:12]}"
