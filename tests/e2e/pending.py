"""A statement that has been sent and not waited for, so that a test can do other things while it runs."""

from contextlib import suppress
from typing import Any

import psycopg

from product import eventually


class Pending:
    def __init__(self, db: psycopg.Connection[Any], sql: str) -> None:
        self.db = db
        self.pid = db.info.backend_pid
        self._errors: list[str] = []
        self._has_ended = False
        db.pgconn.send_query(sql.encode())
        eventually(db.pgconn.flush, 0)

    def is_running(self) -> bool:
        libpq = self.db.pgconn
        if not self._has_ended:
            # If the connection is lost, the next result says so.
            with suppress(psycopg.OperationalError):
                libpq.consume_input()
        while not self._has_ended and not libpq.is_busy():
            result = libpq.get_result()
            if result is None:
                self._has_ended = True
            elif result.status == psycopg.pq.ExecStatus.FATAL_ERROR:
                sqlstate = result.error_field(psycopg.pq.DiagnosticField.SQLSTATE) or b"08006"
                self._errors.append(f"{sqlstate.decode()}: {result.get_error_message()}")
        return not self._has_ended

    def error(self) -> str | None:
        """Waits for its end. An error starts with its SQLSTATE, which is 08006 for a lost connection."""
        eventually(self.is_running, False)
        return self._errors[0] if self._errors else None

    def succeeds(self) -> None:
        assert self.error() is None

    def fails(self, sqlstate: str, *words: str) -> None:
        error = self.error()
        assert error and error.startswith(sqlstate) and all(word in error for word in words), error
