"""Starts a broker and Viewmill, sends what Debezium would, and prints each message that comes out."""

import base64
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

PATIENCE_SECONDS = 30

# Debezium's op, and the order's id, shop, item and cents. Each changes one row of the view.
CHANGES = [
    ("c", 1, "north", "kettle", 4000),
    ("c", 2, "north", "teapot", 2550),
    ("c", 3, "north", "mug", 800),
    ("c", 4, "south", "grinder", 6000),
    ("u", 2, "north", "teapot", 4500),
    ("d", 1, "north", "kettle", 4000),
    ("d", 4, "south", "grinder", 6000),
]
VERBS = {"c": "insert", "u": "update", "d": "delete"}


@contextmanager
def running(*command: str | Path, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def broker() -> Iterator[str]:
    """The address of a new broker, which has the two topics."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    program = Path(str(distribution("noida-db").locate_file("noida_db/noida-db")))
    if not os.access(program, os.X_OK):
        program.chmod(0o755)
    arguments = f"start --only kafka --host 127.0.0.1 --kafka-port {port} --data-dir".split()
    with (
        tempfile.TemporaryDirectory() as folder,
        running(program, *arguments, folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL),
    ):
        admin = AdminClient({"bootstrap.servers": f"127.0.0.1:{port}", "log_level": 0})
        topics = [NewTopic(name, 1) for name in ("orders", "shops")]
        for made in admin.create_topics(topics, request_timeout=PATIENCE_SECONDS).values():
            made.result()
        yield f"127.0.0.1:{port}"


def send(producer: Producer, op: str, number: int, shop: str, item: str, cents: int) -> None:
    key = {"id": number}
    row = key | {"shop": shop, "item": item, "amount": base64.b64encode(cents.to_bytes(4, signed=True)).decode()}
    before, after = (key, None) if op == "d" else (None, row)
    event = {"before": before, "after": after, "op": op, "ts_ms": int(time.time() * 1000)}
    producer.produce("orders", json.dumps(event), json.dumps(key))
    if op == "d":
        producer.produce("orders", None, json.dumps(key))
    producer.flush(PATIENCE_SECONDS)


def main(viewmill: str) -> None:
    with ExitStack() as stack:
        address, script = stack.enter_context(broker()), Path(__file__).with_name("pipeline.sql")
        serve = viewmill, "serve", script, "--in-memory", "--pg", "127.0.0.1:0", "--http", "127.0.0.1:0"
        server = stack.enter_context(running(*serve, stdout=subprocess.PIPE, env=os.environ | {"BROKERS": address}))
        if not (server.stdout and server.stdout.readline()):
            sys.exit("viewmill did not start")
        settings: dict[str, Any] = {"bootstrap.servers": address, "log_level": 0}
        producer = Producer(settings)
        consumer = stack.enter_context(closing(Consumer(settings | {"group.id": "example"})))
        consumer.assign([TopicPartition("shops", 0, OFFSET_BEGINNING)])
        for op, number, shop, item, cents in CHANGES:
            print(f"orders: {VERBS[op]} {number}, {shop}, {item}, {cents / 100:.2f}")
            send(producer, op, number, shop, item, cents)
            message = consumer.poll(PATIENCE_SECONDS)
            if message is None or message.error():
                sys.exit(f"nothing came out: {message.error() if message else 'timed out'}")
            key, value = message.key() or b"", message.value() or b"(tombstone)"
            print(f" shops: {key.decode()} {value.decode()}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
