"""One process of Apache Kafka, which is both a broker and a controller, from the jars that tests/install-kafka gets."""

import os
import shutil
import socket
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from product import PATIENCE_SECONDS

JARS = Path(__file__).parents[2] / os.environ.get("CARGO_TARGET_DIR", "target") / "tmp/kafka/lib"
CLUSTER_ID = "dmlld21pbGwtdGVzdHMtMQ"
# These trade the speed of a long run for that of the start.
QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")
USUAL = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.num.partitions": "1",
    "group.initial.rebalance.delay.ms": "0",
    "num.network.threads": "1",
    "num.io.threads": "4",
    # Only a topic that asks for it loses messages by their age, and a test may give them any timestamp.
    "log.retention.ms": "-1",
    "log.message.timestamp.after.max.ms": str(2**63 - 1),
    # What a real broker does every few minutes happens here within a second.
    "log.initial.task.delay.ms": "100",
    "log.retention.check.interval.ms": "500",
    "log.cleaner.backoff.ms": "200",
    "log.cleaner.dedupe.buffer.size": str(8 << 20),
    "log.segment.delete.delay.ms": "1000",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": "500",
    # A broker that was killed keeps its partitions, and cannot come back, until its session has ended.
    "broker.heartbeat.interval.ms": "300",
    "broker.session.timeout.ms": "3000",
}


def java(*arguments: str | Path, flags: Sequence[str] = QUICK_START) -> list[str]:
    """The command that runs a class, or a source file, with the jars."""
    assert JARS.is_dir(), f"{JARS} is missing: run tests/install-kafka, with the same CARGO_TARGET_DIR"
    usual = ["-Xmx512m", "-XX:-UsePerfData", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", f"{JARS}/*"]
    return ["java", *flags, *usual, *map(str, arguments)]


class Node:
    """It keeps its folder and its ports from one `launch` to the next. `settings` are those of a broker."""

    # The first folder that Kafka's tool formatted. Copying it saves starting Java for each of the others.
    _blank: ClassVar[Path | None] = None

    def __init__(
        self, folder: Path, number: int, port: int, settings: Mapping[str, str], flags: Sequence[str] = QUICK_START
    ) -> None:
        self.port, self.data, self._flags = port, folder / "data", flags
        self.process: subprocess.Popen[bytes] | None = None
        self._properties, self._log = folder / "server.properties", folder / "log"
        folder.mkdir(parents=True, exist_ok=True)
        every = USUAL | {"node.id": str(number), "log.dirs": str(self.data)} | dict(settings)
        self._properties.write_text("".join(f"{name}={value}\n" for name, value in every.items()))
        if Node._blank is None:
            line = java("kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c", self._properties)
            done = subprocess.run(line, capture_output=True, text=True, check=False)
            assert done.returncode == 0, done.stdout + done.stderr
            Node._blank = self.data.rename(folder / "blank")
        shutil.copytree(Node._blank, self.data)
        (self.data / "meta.properties").write_text(f"version=1\ncluster.id={CLUSTER_ID}\nnode.id={number}\n")

    @property
    def is_running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def launch(self) -> None:
        """Starts it, unless it runs, and does not wait."""
        if not self.is_running:
            with self._log.open("ab") as log:
                line = java("kafka.Kafka", self._properties, flags=self._flags)
                self.process = subprocess.Popen(line, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def listens(self) -> bool:
        assert self.is_running, self._log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self) -> None:
        """A controlled shutdown, in which it first hands its partitions over."""
        if self.process:
            self.process.terminate()
            self.process.wait(PATIENCE_SECONDS)

    def send_signal(self, number: int) -> None:
        assert self.process
        self.process.send_signal(number)

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
