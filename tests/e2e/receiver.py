"""A webhook's receiver on loopback, which keeps each request and answers as its test says."""

import json
import ssl
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes
    arrived: float
    # Whether it was given a 2xx answer.
    taken: bool = False

    @property
    def key(self) -> str:
        return self.headers["Idempotency-Key"]

    @property
    def complete(self) -> bool:
        return {"true": True, "false": False}[self.headers["Viewmill-Epoch-Complete"]]

    @property
    def epoch(self) -> int:
        return json.loads(self.body)["epoch"]

    @property
    def changes(self) -> list[dict[str, Any]]:
        return json.loads(self.body)["changes"]


@dataclass(frozen=True)
class Answer:
    status: int
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes = b""


# The connection is closed with no answer.
DROP = "drop"
# The connection stays open, with no answer, until the sender closes it.
HANG = "hang"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError, ssl.SSLError):
            super().handle()

    def do_POST(self) -> None:
        receiver = self.server.receiver
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            self.close_connection = True
            return
        request = Request(self.command, self.path, self.headers, body, time.monotonic())
        with receiver.lock:
            answer = receiver.answer(request)
            answer = Answer(answer) if isinstance(answer, int) else answer
            request.taken = isinstance(answer, Answer) and 200 <= answer.status < 300
            receiver.requests.append(request)
        if answer == HANG:
            self.rfile.read()
        if answer in (DROP, HANG):
            self.close_connection = True
            return
        self.send_response(answer.status)
        for name, value in {"Content-Length": str(len(answer.body)), **answer.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.body)

    # A sender that follows a redirect may change the method.
    do_GET = do_POST

    def log_message(self, *_: Any) -> None:
        pass


class Receiver:
    """It holds its port from the start, and refuses connections until `listen`.

    `answer` gives each request a status, an `Answer`, `DROP` or `HANG`. `identity` is a certificate and its key.
    """

    def __init__(self, identity: tuple[Path, Path] | None = None) -> None:
        self.requests: list[Request] = []
        self.answer: Callable[[Request], int | Answer | str] = lambda _: 200
        self.lock = threading.Lock()
        self._listening = False
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self._server.receiver = self
        self._server.socket.bind(("127.0.0.1", 0))
        self.port = self._server.socket.getsockname()[1]
        self.url = f"{'https' if identity else 'http'}://127.0.0.1:{self.port}/hook"
        if identity:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*identity)
            plain = self._server.socket
            self._server.socket = context.wrap_socket(plain, server_side=True, do_handshake_on_connect=False)

    def listen(self) -> None:
        self._server.server_activate()
        self._listening = True
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def answer_in_turn(self, *answers: int | Answer | str, then: int | Answer | str = 200) -> None:
        waiting = iter(answers)
        self.answer = lambda _: next(waiting, then)

    def distinct(self) -> list[Request]:
        """The first request that was taken under each key. A key that came with two bodies fails the test."""
        bodies: dict[str, tuple[bytes, bool]] = {}
        firsts: dict[str, Request] = {}
        for request in list(self.requests):
            sent = (request.body, request.complete)
            assert bodies.setdefault(request.key, sent) == sent, f"two requests have the key {request.key}"
            if request.taken:
                firsts.setdefault(request.key, request)
        return list(firsts.values())

    def changes(self) -> list[dict[str, Any]]:
        """What a receiver that keeps the keys would apply, in order."""
        return [change for request in self.distinct() for change in request.changes]

    def stop(self) -> None:
        if self._listening:
            self._server.shutdown()
        self._server.server_close()
