"""What a refusal must look like on each port."""

from collections.abc import Iterator
from contextlib import contextmanager

import psycopg
import pytest

from product import Reply


@contextmanager
def refused(sqlstate: str, *words: str) -> Iterator[None]:
    """The block fails with a SQLSTATE that starts so, and its message and hint hold the words."""
    with pytest.raises(psycopg.Error) as caught:
        yield
    said = f"{caught.value.sqlstate}: {caught.value}"
    assert said.startswith(sqlstate), said
    assert all(word in said for word in words), said


def assert_refused(reply: Reply, status: int, sqlstate: str, *words: str) -> None:
    assert reply.status == status, reply.text
    assert reply.headers["Content-Type"] == "application/json"
    error = reply.json()["error"]
    assert error["code"].startswith(sqlstate), error
    assert all(word in f"{error['message']} {error['hint']}" for word in words), error
