"""Kafka Connect on loopback, with Debezium's connectors."""

import http.client
import json
import subprocess
from pathlib import Path
from typing import Any

from broker import free_port
from kafka_node import JARS, java
from product import PATIENCE_SECONDS, eventually

CONNECTOR = Path(__file__).parents[2] / "examples/pipeline/connector.json"
# The configuration that the manual gives.
DOCUMENTED: dict[str, str] = json.loads(CONNECTOR.read_text())["config"]


def postgres_connector(database: Any, prefix: str) -> dict[str, str]:
    """The documented configuration, aimed at the database of a psycopg connection. Its topics start with `prefix`."""
    name = prefix.replace("-", "_")
    return DOCUMENTED | {
        "database.hostname": "127.0.0.1",
        "database.port": str(database.info.port),
        "database.dbname": database.info.dbname,
        "slot.name": name,
        "publication.name": name,
        "topic.prefix": prefix,
        "poll.interval.ms": "20",
    }


class Connect:
    """A standalone worker. It starts at once, and after `kill` again with the same connectors and stored offsets."""

    def __init__(self, folder: Path, brokers: str, jars: Path = JARS) -> None:
        self.folder, self.port, self._jars = folder, free_port(), jars
        self.process: subprocess.Popen[bytes] | None = None
        self._connectors: dict[str, dict[str, str]] = {}
        settings = {
            "bootstrap.servers": brokers,
            "listeners": f"http://127.0.0.1:{self.port}",
            "plugin.discovery": "service_load",
            "key.converter": "org.apache.kafka.connect.json.JsonConverter",
            "value.converter": "org.apache.kafka.connect.json.JsonConverter",
            "offset.storage.file.filename": folder / "offsets",
            # What was sent since the last flush is sent again after a kill.
            "offset.flush.interval.ms": 2000,
        }
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "connect.properties").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        self.start()

    def start(self) -> None:
        """Starts it, unless it runs."""
        if self.process and self.process.poll() is None:
            return
        main = "org.apache.kafka.connect.cli.ConnectStandalone"
        # Java takes the last class path that it is given.
        line = java("-cp", f"{self._jars}/*", main, self.folder / "connect.properties")
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(line, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            eventually(self._is_ready)
            # A standalone worker stores offsets, but not connectors.
            for name, config in self._connectors.items():
                self.add(name, config)
        except BaseException:
            self.kill()
            raise

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def _request(self, method: str, path: str, body: Any = None) -> tuple[int, str]:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_SECONDS)
        try:
            connection.request(method, path, body and json.dumps(body), {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def _is_ready(self) -> bool:
        assert self.process and self.process.poll() is None, (self.folder / "log").read_text()[-5000:]
        try:
            return self._request("GET", "/health")[0] == 200
        except ConnectionError:
            return False

    def add(self, name: str, config: dict[str, str]) -> None:
        status, answer = self._request("POST", "/connectors", {"name": name, "config": config})
        assert status == 201, answer
        self._connectors[name] = config
        eventually(lambda: self.is_running(name))

    def is_running(self, name: str) -> bool:
        """Fails, with Java's trace, if the connector has."""
        status, answer = self._request("GET", f"/connectors/{name}/status")
        tasks = json.loads(answer)["tasks"] if status == 200 else []
        for task in tasks:
            assert task["state"] != "FAILED", task["trace"]
        return [task["state"] for task in tasks] == ["RUNNING"]

    def remove(self, name: str) -> None:
        status, answer = self._request("DELETE", f"/connectors/{name}")
        assert status == 204, answer
        del self._connectors[name]

    def remove_all(self) -> None:
        for name in list(self._connectors):
            self.remove(name)
