"""A real PostgreSQL on loopback, and the rules by which Viewmill's answers are held against its answers."""

import decimal
import itertools
import math
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psycopg

from broker import free_port
from product import PATIENCE_SECONDS, environment, eventually

Connection = psycopg.Connection[Any]
Row = tuple[str | None, ...]

# The protocol's numbers for these types, and for arrays of them.
INTEGER = {20, 21, 23, 1005, 1007, 1016}
REAL = {700, 1021}
DOUBLE = {701, 1022}
DECIMAL = {1700, 1231}
NUMBER = INTEGER | REAL | DOUBLE | DECIMAL

# PostgreSQL gives a quotient or a root at least this many digits, where Viewmill gives a fixed scale.
QUOTIENT_DIGITS = 16
EXACT = decimal.Context(prec=decimal.MAX_PREC, rounding=decimal.ROUND_HALF_UP)

USUAL_SETTINGS = {
    "unix_socket_directories": "",
    "timezone": "UTC",
    "jit": "off",
    "fsync": "off",
    "wal_level": "logical",
    "log_min_messages": "fatal",
    "statement_timeout": f"{PATIENCE_SECONDS}s",
}


def programs() -> Path:
    """The folder of `initdb` and `postgres`. Debian keeps it off the PATH. tests/run looks in the same places."""
    if "POSTGRES_PROGRAMS" in os.environ:
        return Path(os.environ["POSTGRES_PROGRAMS"])
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    found = debian[-1] if debian else shutil.which("initdb")
    assert found, "install PostgreSQL's server, or use tests/run"
    return Path(found).resolve().parent


class Postgres:
    """A server with a data folder of its own, which goes when it stops.

    `settings` are laid over the usual ones. Every role but `postgres` needs a password, by SCRAM.
    """

    def __init__(self, settings: Mapping[str, str] | None = None) -> None:
        self.port = free_port()
        self.settings = USUAL_SETTINGS | dict(settings or {})
        self._databases = itertools.count()
        # PostgreSQL will not run as root, and no other user can enter root's folders under pytest's.
        self._folder = Path(tempfile.mkdtemp(prefix="viewmill-oracle-"))
        self._options: dict[str, Any] = {"cwd": self._folder, "env": environment(), "stdin": subprocess.DEVNULL}
        if os.geteuid() == 0:
            shutil.chown(self._folder, "postgres", "postgres")
            self._options |= {"user": "postgres", "group": "postgres", "extra_groups": []}

        self.data = self._folder / "data"
        self._log = self._folder / "log"
        self._run(programs() / "initdb", "-N", "-U", "postgres", "--auth=trust", "--locale=C.UTF-8", self.data)
        rules = "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        (self.data / "pg_hba.conf").write_text(rules)
        try:
            self.start()
        except BaseException:
            self.stop()
            raise

    def _run(self, *line: str | Path) -> None:
        done = subprocess.run(line, capture_output=True, text=True, check=False, **self._options)
        assert done.returncode == 0, done.stderr

    def start(self) -> None:
        line = [programs() / "postgres", "-D", self.data, f"--port={self.port}", "--listen_addresses=127.0.0.1"]
        line += [f"--{name}={value}" for name, value in self.settings.items()]
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(line, stdout=log, stderr=log, **self._options)
        eventually(self._is_ready)

    def halt(self, number: signal.Signals = signal.SIGQUIT) -> None:
        """Ends it and keeps its data. By default it writes nothing more, and recovers as from a crash."""
        self._process.send_signal(number)
        self._process.wait(PATIENCE_SECONDS)

    def copy_data(self, source: str, target: str) -> None:
        """Puts one folder beside `data` in the place of another, as a file system's snapshot would."""
        shutil.rmtree(self._folder / target, ignore_errors=True)
        self._run("cp", "-a", source, target)

    def adopt(self, file: Path) -> str:
        """The path of a copy of `file` that only the server can read."""
        copy = self._folder / file.name
        shutil.copy(file, copy)
        copy.chmod(0o600)
        os.chown(copy, self._folder.stat().st_uid, -1)
        return str(copy)

    def _is_ready(self) -> bool:
        assert self._process.poll() is None, self._log.read_text()
        try:
            self.connect("postgres").close()
        except psycopg.OperationalError:
            return False
        return True

    def connect(self, database: str) -> Connection:
        return psycopg.connect(host="127.0.0.1", port=self.port, user="postgres", dbname=database, autocommit=True)

    def new_database(self) -> Connection:
        """A connection, in autocommit, to an empty database."""
        name = f"test_{next(self._databases)}"
        with self.connect("postgres") as connection:
            connection.execute(f"CREATE DATABASE {name}".encode())
        return self.connect(name)

    def stop(self) -> None:
        self.halt()
        shutil.rmtree(self._folder)


@dataclass
class Answer:
    """What a server said to a statement: rows in the protocol's text, or else an error."""

    names: list[str] = field(default_factory=list)
    types: list[int] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    sqlstate: str | None = None
    message: str = ""

    def __str__(self) -> str:
        if self.sqlstate:
            return f"error {self.sqlstate}: {self.message}"
        return f"{self.names} {self.rows}"


def ask(connection: Connection, sql: str) -> Answer:
    """The answer to the last statement of `sql`, or the first error. A lost connection is the error 08006."""
    try:
        cursor = connection.execute(sql.encode(), prepare=False)
    except psycopg.Error as error:
        return Answer(sqlstate=error.sqlstate or "08006", message=error.diag.message_primary or str(error))
    while cursor.nextset():
        pass
    result = cursor.pgresult
    columns = range(result.nfields)
    answer = Answer([result.fname(at).decode() for at in columns], [result.ftype(at) for at in columns])
    for row in range(result.ntuples):
        values = [result.get_value(row, at) for at in columns]
        answer.rows.append(tuple(None if value is None else value.decode() for value in values))
    return answer


def must(connection: Connection, sql: str) -> Answer:
    """The answer to a statement that has to succeed."""
    answer = ask(connection, sql)
    assert not answer.sqlstate, f"{connection.info.dbname}: {sql}\n{answer}"
    return answer


def same_value(want: str | None, want_type: int, got: str | None, got_type: int) -> bool:
    """Numbers, in arrays too, are compared as numbers, and all else as text."""
    if want == got:
        return True
    if want is None or got is None or want_type not in NUMBER or got_type not in NUMBER:
        return False
    wanted_parts = re.split(r"([{},]|NULL)", want)
    got_parts = re.split(r"([{},]|NULL)", got)
    if len(wanted_parts) != len(got_parts):
        return False
    return all(a == b or same_number(a, want_type, b, got_type) for a, b in zip(wanted_parts, got_parts, strict=True))


def same_number(want_text: str, want_type: int, got_text: str, got_type: int) -> bool:
    try:
        want = decimal.Decimal(want_text)
        got = decimal.Decimal(got_text)
    except decimal.InvalidOperation:
        return False
    if not want.is_finite() or not got.is_finite():
        return str(want) == str(got)
    if got_type in DECIMAL and EXACT.quantize(want, got) == got:
        return True
    if {want_type, got_type} & REAL:
        return math.isclose(want, got, rel_tol=1e-6)
    if {want_type, got_type} & DOUBLE:
        return math.isclose(want, got, rel_tol=1e-12)
    if want_type in DECIMAL and got_type in DECIMAL and len(want.as_tuple().digits) >= QUOTIENT_DIGITS:
        return EXACT.quantize(got, want) == want
    return want == got
