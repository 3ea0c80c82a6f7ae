"""As much of the Confluent schema registry's documented API as its clients use, on loopback.

Unlike the real one, it gives a Protobuf schema back as it was registered, whether as text or compiled.
"""

import base64
import io
import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import avro.schema
import fastavro
from avro.compatibility import ReaderWriterCompatibilityChecker, SchemaCompatibilityType

from broker import free_port

Answer = tuple[int, dict[str, Any] | list[int]]


class Registry:
    """It starts at once, and again on the same port and with the same schemas after `stop`."""

    def __init__(self) -> None:
        self.login: tuple[str, str] | None = None
        self.tls: ssl.SSLContext | None = None
        # Whether a posted Avro schema must be able to read its subject's latest, as by default in the real one.
        self.checks_compatibility = False
        self.schemas: list[dict[str, Any]] = []
        self.subjects: dict[str, list[int]] = {}
        self.requests: list[str] = []
        self.port = free_port()
        self._lock = threading.Lock()
        self.start()

    @property
    def url(self) -> str:
        return f"{'https' if self.tls else 'http'}://127.0.0.1:{self.port}"

    @property
    def options(self) -> str:
        """What a source or a sink needs in its WITH clause."""
        return f"format = 'avro', schema_registry = '{self.url}'"

    def start(self) -> None:
        registry = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                body = self.rfile.read(int(self.headers["Content-Length"] or 0))
                status, answer = registry.answer(self.command, self.path, self.headers["Authorization"], body)
                data = json.dumps(answer).encode()
                self.send_response(status)
                self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)

            do_POST = do_GET

            def log_message(self, *_: Any) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        if self.tls:
            self._server.socket = self.tls.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def stop(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def answer(self, method: str, path: str, authorization: str | None, body: bytes) -> Answer:
        self.requests.append(f"{method} {path}")
        if self.login and authorization != "Basic " + base64.b64encode(":".join(self.login).encode()).decode():
            return 401, {"error_code": 401, "message": "Unauthorized"}
        match method, [unquote(part) for part in path.split("?")[0].strip("/").split("/")]:
            case "GET", ["schemas", "ids", number]:
                if 0 < int(number) <= len(self.schemas):
                    return 200, self.schemas[int(number) - 1]
                return 404, {"error_code": 40403, "message": "Schema not found"}
            case "GET", ["subjects", subject, "versions"]:
                if subject not in self.subjects:
                    return 404, {"error_code": 40401, "message": "Subject not found"}
                return 200, list(range(1, len(self.subjects[subject]) + 1))
            case "GET", ["subjects", subject, "versions", version]:
                if not (ids := self.subjects.get(subject)):
                    return 404, {"error_code": 40401, "message": "Subject not found"}
                at = len(ids) if version == "latest" else int(version)
                return 200, {"subject": subject, "version": at, "id": ids[at - 1]} | self.schemas[ids[at - 1] - 1]
            case "POST", ["subjects", subject, "versions"]:
                entry = posted(body)
                if "schemaType" not in entry:
                    fastavro.parse_schema(json.loads(entry["schema"]))
                    if self.checks_compatibility and not self._reads_latest(subject, entry["schema"]):
                        return 409, {"error_code": 409, "message": "Schema is incompatible with an earlier schema"}
                return 200, {"id": self._add(subject, entry)}
            case "POST", ["subjects", subject]:
                for at, number in enumerate(self.subjects.get(subject, []), 1):
                    if self.schemas[number - 1] == posted(body):
                        return 200, {"subject": subject, "version": at, "id": number} | self.schemas[number - 1]
                return 404, {"error_code": 40403, "message": "Schema not found"}
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}

    def _reads_latest(self, subject: str, schema: str) -> bool:
        if not (ids := self.subjects.get(subject)):
            return True
        reader, writer = avro.schema.parse(schema), avro.schema.parse(self.schemas[ids[-1] - 1]["schema"])
        verdict = ReaderWriterCompatibilityChecker().get_compatibility(reader, writer)
        return verdict.compatibility is SchemaCompatibilityType.compatible

    def register(self, subject: str, schema: Any, **more: Any) -> int:
        """The schema's id. `more` may hold `references` or a `schemaType`. Protobuf's schema is its text."""
        text = schema if more.get("schemaType") == "PROTOBUF" else json.dumps(schema)
        return self._add(subject, {"schema": text} | more)

    def _add(self, subject: str, entry: dict[str, Any]) -> int:
        with self._lock:
            if entry not in self.schemas:
                self.schemas.append(entry)
            number, ids = self.schemas.index(entry) + 1, self.subjects.setdefault(subject, [])
            if number not in ids:
                ids.append(number)
        return number

    def encode(self, subject: str, schema: Any, value: Any) -> bytes:
        return framed(self.register(subject, schema), schema, value)

    def decode(self, message: bytes) -> Any:
        assert message[0] == 0
        schema, rest = self.schemas[int.from_bytes(message[1:5]) - 1]["schema"], io.BytesIO(message[5:])
        value = fastavro.schemaless_reader(rest, json.loads(schema), None)
        assert not rest.read()
        return value


def posted(body: bytes) -> dict[str, Any]:
    """A request's schema as the registry keeps it: Avro's has no type, and JSON's spacing does not count."""
    given = json.loads(body)
    entry = {name: given[name] for name in ("schema", "schemaType", "references") if given.get(name)}
    if entry.get("schemaType") == "AVRO":
        del entry["schemaType"]
    if entry.get("schemaType") != "PROTOBUF":
        entry["schema"] = json.dumps(json.loads(entry["schema"]))
    return entry


def framed(number: int, schema: Any, value: Any) -> bytes:
    out = io.BytesIO()
    fastavro.schemaless_writer(out, schema, value)
    return b"\0" + number.to_bytes(4) + out.getvalue()


def certify(folder: Path) -> tuple[ssl.SSLContext, Path]:
    """A server's context for 127.0.0.1, and the PEM file of the new authority that signed its certificate."""
    folder.mkdir()
    new = "openssl req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
    leaf = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    for command in (
        f"{new} -subj /CN={folder.name} -keyout ca.key -out ca.pem",
        f"{new} -subj /CN=127.0.0.1 -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key {leaf}",
    ):
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    return context, folder / "ca.pem"
