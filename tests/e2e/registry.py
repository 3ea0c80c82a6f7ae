"""As much of the Confluent schema registry as a client uses, on loopback. fastavro does the Avro."""

import base64
import io
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import unquote

import fastavro

from broker import free_port

Answer = tuple[int, dict[str, Any]]


class Registry:
    """It starts at once, and again on the same port and with the same schemas after `stop`."""

    def __init__(self) -> None:
        self.login: tuple[str, str] | None = None
        self.tls: ssl.SSLContext | None = None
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
            case "GET", ["subjects", subject, "versions", version]:
                if not (ids := self.subjects.get(subject)):
                    return 404, {"error_code": 40401, "message": "Subject not found"}
                at = len(ids) if version == "latest" else int(version)
                return 200, {"subject": subject, "version": at, "id": ids[at - 1]} | self.schemas[ids[at - 1] - 1]
            case "POST", ["subjects", subject, "versions"]:
                schema = json.loads(json.loads(body)["schema"])
                fastavro.parse_schema(schema)
                return 200, {"id": self.register(subject, schema)}
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}

    def register(self, subject: str, schema: Any, **more: Any) -> int:
        """The schema's id. `more` may hold `references` or a `schemaType`."""
        entry = {"schema": json.dumps(schema)} | more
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


def framed(number: int, schema: Any, value: Any) -> bytes:
    out = io.BytesIO()
    fastavro.schemaless_writer(out, schema, value)
    return b"\0" + number.to_bytes(4) + out.getvalue()
