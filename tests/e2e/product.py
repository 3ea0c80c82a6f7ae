"""Runs the binary that VIEWMILL_BIN names, as a user would. Every server listens on loopback."""

import base64
import http.client
import json
import os
import select
import signal
import ssl
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg

# Only ends a wait that would never end.
PATIENCE_SECONDS = 120
ANY_PORTS = ("--pg", "127.0.0.1:0", "--http", "127.0.0.1:0")

Variables = Mapping[str, str] | None


def binary() -> str:
    path = os.environ.get("VIEWMILL_BIN")
    assert path, "set VIEWMILL_BIN to the viewmill binary, or use tests/run"
    return str(Path(path).resolve())


def environment(extra: Variables = None) -> dict[str, str]:
    """This process's variables, less those that would change the product or a client."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("VIEWMILL_", "PG"))}
    return kept | dict(extra or {})


def command(
    *arguments: str | Path, cwd: Path | None = None, env: Variables = None, timeout: float = PATIENCE_SECONDS
) -> subprocess.CompletedProcess[str]:
    """Runs `viewmill ARGUMENTS` to its end, whatever its exit status."""
    return subprocess.run(
        [binary(), *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        cwd=cwd,
        env=environment(env),
        timeout=timeout,
        check=False,
    )


def run(
    sql: str, *flags: str, cwd: Path | None = None, env: Variables = None, timeout: float = PATIENCE_SECONDS
) -> list[dict[str, Any]]:
    """The rows that `viewmill run` prints. It must succeed."""
    done = command("run", "--format", "json", *flags, "-c", sql, cwd=cwd, env=env, timeout=timeout)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines() if line]


def eventually(probe: Callable[[], Any], expected: Any = ..., timeout: float = PATIENCE_SECONDS) -> Any:
    """Polls until `probe` returns `expected`, or with none given anything true, and returns that."""
    deadline = time.monotonic() + timeout
    while True:
        got = probe()
        if got if expected is ... else got == expected:
            return got
        wanted = "something true" if expected is ... else repr(expected)
        assert time.monotonic() < deadline, f"after {timeout} s: {got!r}, not {wanted}"
        time.sleep(0.03)


def basic(user: str, password: str) -> dict[str, str]:
    return {"Authorization": "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()}


def tls_flags(folder: Path) -> tuple[str, ...]:
    """Makes a key and a certificate for 127.0.0.1 that signs itself."""
    certificate, key = str(folder / "certificate.pem"), str(folder / "key.pem")
    line = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "2"]
    line += ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run(line, capture_output=True, check=True)
    return "--tls-cert", certificate, "--tls-key", key


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode()

    def json(self) -> Any:
        return json.loads(self.body)


class Server:
    """`viewmill serve`, on free ports, from its ready line on. `script` is SQL, saved in `folder`.

    With no `--data-dir` it runs in memory, unless `default_folder` leaves the choice to the product.
    """

    def __init__(
        self,
        folder: Path,
        script: str | None = None,
        *flags: str,
        env: Variables = None,
        subcommand: str = "serve",
        default_folder: bool = False,
    ) -> None:
        if subcommand == "serve" and "--data-dir" not in flags and not default_folder:
            flags = (*flags, "--in-memory")
        self.folder = folder
        self.password = (env or {}).get("VIEWMILL_ADMIN_PASSWORD")
        self.certificate = flags[flags.index("--tls-cert") + 1] if "--tls-cert" in flags else None
        self.pg_tls = {"sslmode": "verify-full", "sslrootcert": self.certificate} if self.certificate else {}
        self._connections: list[psycopg.Connection[Any]] = []
        own = Path(tempfile.mkdtemp(prefix=".server-", dir=folder))
        self._log = own / "stderr"
        files = []
        if script is not None:
            files = [folder / f"{own.name}.sql"]
            files[0].write_text(script)
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [binary(), subcommand, *map(str, files), *flags, *ANY_PORTS],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                cwd=folder,
                env=environment(env),
            )
        try:
            self.printed, addresses = self._wait_until_ready()
        except BaseException:
            self.kill()
            raise
        self.host = "127.0.0.1"
        self.pg_port, self.http_port = (int(word.rsplit(":", 1)[1]) for word in addresses.split())

    def _wait_until_ready(self) -> tuple[str, str]:
        """What the script printed, and the rest of the ready line."""
        stdout, printed = self.process.stdout, ""
        assert stdout
        while True:
            assert select.select([stdout], [], [], PATIENCE_SECONDS)[0], f"no ready line: {self.stderr}"
            line = stdout.readline().decode()
            assert line, f"it exited with {self.process.wait()}: {self.stderr}"
            if line.startswith("viewmill ready "):
                return printed, line.removeprefix("viewmill ready ")
            printed += line

    @property
    def stderr(self) -> str:
        return self._log.read_text()

    @property
    def processor_seconds(self) -> float:
        """What its threads have used, which unlike the time of day does not depend on the machine's load."""
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    @property
    def peak_bytes(self) -> int:
        """The most memory that has been resident."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024

    def _open(self, **options: Any) -> psycopg.Connection[Any]:
        usual = {"user": "admin", "password": self.password, "dbname": "viewmill", "autocommit": True}
        return psycopg.connect(host=self.host, port=self.pg_port, **usual | self.pg_tls | options)

    def connect(self, **options: Any) -> psycopg.Connection[Any]:
        """A psycopg connection, in autocommit unless told otherwise, that closes with the server."""
        self._connections.append(self._open(**options))
        return self._connections[-1]

    def sql(self, sql: str, parameters: Any = None) -> list[tuple[Any, ...]]:
        """The last statement's rows, on a connection of its own."""
        with self._open() as connection:
            cursor = connection.execute(sql.encode(), parameters)
            while cursor.nextset():
                pass
            return cursor.fetchall() if cursor.description else []

    def http_connection(self) -> http.client.HTTPConnection:
        if self.certificate:
            trust = ssl.create_default_context(cafile=self.certificate)
            return http.client.HTTPSConnection(self.host, self.http_port, timeout=PATIENCE_SECONDS, context=trust)
        return http.client.HTTPConnection(self.host, self.http_port, timeout=PATIENCE_SECONDS)

    def idle_connections(self, count: int) -> list[http.client.HTTPConnection]:
        """HTTP connections that have been answered once, and are kept open."""
        connections = [self.http_connection() for _ in range(count)]
        for connection in connections:
            connection.request("GET", "/healthz")
            connection.getresponse().read()
        return connections

    def request(
        self, method: str, path: str, body: str | bytes | None = None, headers: Variables = None
    ) -> http.client.HTTPResponse:
        """A response that is not yet read. It carries the password unless `headers` has its own."""
        sent = {"Connection": "close"}
        if self.password:
            sent |= basic("admin", self.password)
        connection = self.http_connection()
        connection.request(method, path, body.encode() if isinstance(body, str) else body, sent | dict(headers or {}))
        return connection.getresponse()

    def http(self, method: str, path: str, body: str | bytes | None = None, headers: Variables = None) -> Reply:
        with self.request(method, path, body, headers) as response:
            return Reply(response.status, response.headers, response.read())

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """It does not run during the block, and so sees all that the block does as one step."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def stop(self, number: signal.Signals = signal.SIGTERM) -> int:
        """Its exit status after the signal."""
        self.process.send_signal(number)
        return self.process.wait(PATIENCE_SECONDS)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        for opened in (*self._connections, self.process.stdout):
            if opened:
                opened.close()
