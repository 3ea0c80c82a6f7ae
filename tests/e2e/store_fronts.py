"""What Viewmill talks to in place of a cloud: HTTP servers on loopback that record each request and can fail it."""

import hashlib
import http.client
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Literal
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

# A status to answer with, a connection closed before the answer, or one closed halfway through it.
Fault = int | Literal["drop", "cut"] | None


@dataclass(frozen=True)
class Request:
    method: str
    target: str
    headers: dict[str, str]

    @property
    def path(self) -> str:
        return unquote(urlsplit(self.target).path)

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(urlsplit(self.target).query))

    @property
    def is_list(self) -> bool:
        return "list-type" in self.query or self.query.get("comp") == "list"

    @property
    def is_later_page(self) -> bool:
        return "continuation-token" in self.query or "marker" in self.query


@dataclass
class Answer:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)


def failure(status: int, code: str) -> Answer:
    return Answer(status, f"<Error><Code>{code}</Code></Error>".encode())


class Front:
    """It serves only GET and HEAD, so a write to a store fails."""

    def __init__(self) -> None:
        self.requests: list[Request] = []
        self.fault: Callable[[Request], Fault] = lambda _: None
        front = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def handle(self) -> None:
                with suppress(OSError, http.client.HTTPException):
                    super().handle()

            def do_GET(self) -> None:
                request = Request(self.command, self.path, {k.lower(): v for k, v in self.headers.items()})
                fault = front.fault(request)
                front.requests.append(request)
                self.close_connection = fault in ("drop", "cut")
                if fault == "drop":
                    return
                answer = failure(fault, "MadeToFail") if isinstance(fault, int) else front.answer(request)
                self.send_response_only(answer.status)
                for name, value in ({"content-length": str(len(answer.body))} | answer.headers).items():
                    self.send_header(name, value)
                self.end_headers()
                if request.method == "GET":
                    self.wfile.write(answer.body[: len(answer.body) // 2] if fault == "cut" else answer.body)

            do_HEAD = do_GET

            def log_message(self, *_: Any) -> None:
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 256

        self._server = Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def answer(self, request: Request) -> Answer:
        raise NotImplementedError

    def heal(self) -> None:
        self.fault = lambda _: None

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()


class Proxy(Front):
    """It passes on the Host header as it came, which keeps a request's signature valid."""

    def __init__(self, port: int) -> None:
        self._behind = port
        super().__init__()

    def answer(self, request: Request) -> Answer:
        with closing(http.client.HTTPConnection("127.0.0.1", self._behind)) as connection:
            connection.request(request.method, request.target, headers=request.headers)
            response = connection.getresponse()
            headers = {name.lower(): value for name, value in response.getheaders()}
            for name in "connection", "keep-alive", "transfer-encoding":
                headers.pop(name, None)
            return Answer(response.status, response.read(), headers)


class Gcs(Front):
    """As much of Cloud Storage's XML API as object_store reads through. Each folder in `root` is a bucket."""

    PAGE_KEYS = 5

    def __init__(self, root: Path) -> None:
        self._root = root
        super().__init__()

    def answer(self, request: Request) -> Answer:
        bucket, _, key = request.path.removeprefix("/").partition("/")
        if not (self._root / bucket).is_dir():
            return failure(404, "NoSuchBucket")
        if request.is_list:
            return self._list(self._root / bucket, request.query)
        try:
            return self._get(self._root / bucket / key, request.headers)
        except (FileNotFoundError, IsADirectoryError):
            return failure(404, "NoSuchKey")

    @staticmethod
    def _tag(data: bytes) -> str:
        return f'"{hashlib.md5(data).hexdigest()}"'

    def _list(self, bucket: Path, query: dict[str, str]) -> Answer:
        prefix, entries = query.get("prefix", ""), {}
        for path in bucket.rglob("*"):
            key = path.relative_to(bucket).as_posix()
            if not key.startswith(prefix) or key <= query.get("start-after", ""):
                continue
            folder, slash, _ = key.removeprefix(prefix).partition("/")
            with suppress(FileNotFoundError, IsADirectoryError):
                data, modified = path.read_bytes(), datetime.fromtimestamp(path.stat().st_mtime, UTC)
                if slash and "delimiter" in query:
                    key = f"{prefix}{folder}/"
                    entries[key] = f"<CommonPrefixes><Prefix>{escape(key)}</Prefix></CommonPrefixes>"
                else:
                    entries[key] = (
                        f"<Contents><Key>{escape(key)}</Key><Size>{len(data)}</Size><ETag>{self._tag(data)}</ETag>"
                        f"<LastModified>{modified.isoformat(timespec='milliseconds')}</LastModified></Contents>"
                    )
        after = bytes.fromhex(query.get("continuation-token", "")).decode()
        keys = sorted(key for key in entries if key > after)
        page = keys[: self.PAGE_KEYS]
        parts = sorted(entries[key] for key in page)
        if page != keys:
            parts.append(f"<NextContinuationToken>{page[-1].encode().hex()}</NextContinuationToken>")
        return Answer(200, f"<ListBucketResult>{''.join(parts)}</ListBucketResult>".encode())

    def _get(self, path: Path, asked: dict[str, str]) -> Answer:
        data = path.read_bytes()
        headers = {"etag": self._tag(data), "last-modified": formatdate(path.stat().st_mtime, usegmt=True)}
        if asked.get("if-match", headers["etag"]) != headers["etag"]:
            return failure(412, "PreconditionFailed")
        if "range" not in asked:
            return Answer(200, data, headers)
        first, last = asked["range"].removeprefix("bytes=").split("-")
        start = int(first) if first else max(len(data) - int(last), 0)
        part = data[start : int(last) + 1 if first and last else None]
        if not part:
            return failure(416, "InvalidRange")
        return Answer(206, part, headers | {"content-range": f"bytes {start}-{start + len(part) - 1}/{len(data)}"})
