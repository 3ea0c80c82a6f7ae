"""The part of Iceberg's REST catalog protocol that a reader uses, on loopback, over one of pyiceberg's catalogs."""

import json
import re
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from pyiceberg.catalog import Catalog
from pyiceberg.exceptions import NoSuchTableError

Answer = tuple[int, dict[str, Any]]

BASE = "/catalog"
WAREHOUSE = "s3://main store"


def failure(status: int, kind: str, message: str) -> Answer:
    return status, {"error": {"message": message, "type": kind, "code": status}}


class CatalogServer:
    """It is open to all until `tokens` is a set. `credential` is then the client that may ask for one."""

    def __init__(self, tables: Catalog) -> None:
        self.tables = tables
        self.config: dict[str, dict[str, str]] = {"defaults": {}, "overrides": {}}
        self.tokens: set[str] | None = None
        self.credential: str | None = None
        self.is_down = False
        catalog = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
                status, answer = catalog._answer(self.command, self.path, self.headers.get("Authorization", ""), body)
                text = json.dumps(answer).encode()
                self.send_response_only(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(text)))
                self.end_headers()
                self.wfile.write(text)

            do_POST = do_GET

            def log_message(self, *_: Any) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.uri = f"http://127.0.0.1:{self._server.server_port}{BASE}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def _answer(self, method: str, target: str, authorization: str, body: str) -> Answer:
        url = urlsplit(target)
        route = f"{method} {url.path}"
        if self.is_down:
            return failure(503, "ServiceUnavailableException", "The catalog is down")
        if route == f"POST {BASE}/v1/oauth/tokens":
            return self._grant(dict(parse_qsl(body)))
        if self.tokens is not None and authorization not in {f"Bearer {token}" for token in self.tokens}:
            # A server may quote what it was sent, and a client must not pass that on.
            return failure(401, "NotAuthorizedException", f"Not accepted: {authorization}")
        if route == f"GET {BASE}/v1/config":
            if dict(parse_qsl(url.query)).get("warehouse") != WAREHOUSE:
                return failure(404, "NoSuchWarehouseException", "The warehouse does not exist")
            return 200, self.config
        prefix = (self.config["defaults"] | self.config["overrides"]).get("prefix")
        start = f"GET {BASE}/v1/{prefix}" if prefix else f"GET {BASE}/v1"
        if found := re.fullmatch(f"{re.escape(start)}/namespaces/([^/]+)/tables/([^/]+)", route):
            return self._load(unquote(found[1]).split("\x1f"), unquote(found[2]))
        return failure(400, "BadRequestException", f"No route for {route}")

    def _grant(self, form: dict[str, str]) -> Answer:
        if form.get("grant_type") != "client_credentials":
            return 400, {"error": "unsupported_grant_type"}
        if self.tokens is None or f"{form.get('client_id')}:{form.get('client_secret')}" != self.credential:
            return 401, {"error": "invalid_client", "error_description": "The client is not known"}
        token = f"granted-{uuid.uuid4().hex}"
        self.tokens.add(token)
        return 200, {"access_token": token, "token_type": "bearer", "expires_in": 3600}

    def _load(self, levels: list[str], name: str) -> Answer:
        missing = failure(404, "NoSuchTableException", "The table does not exist")
        # pyiceberg joins levels with dots, and so would find the table for a client that had not split them.
        if any("." in level for level in levels):
            return missing
        try:
            table = self.tables.load_table((*levels, name))
        except NoSuchTableError:
            return missing
        metadata = json.loads(table.metadata.model_dump_json())
        return 200, {"metadata-location": table.metadata_location, "metadata": metadata, "config": {}}

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
