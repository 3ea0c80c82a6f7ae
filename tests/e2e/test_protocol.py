"""The order of messages, and messages that are wrong."""

import struct

import pytest

from shop import SHOP
from wire import Wire


@pytest.fixture
def server(serve):
    return serve(SHOP)


def test_describing_a_statement_infers_its_parameters(server):
    wire = Wire(server)
    for sql, oids in [
        ("SELECT * FROM orders WHERE id = $1 AND shop = $2 AND amount > $3", (20, 25, 1700)),
        ("INSERT INTO orders (amount, id, shop) VALUES ($1, $2, $3)", (1700, 20, 25)),
        ("UPDATE orders SET amount = $2 WHERE id = $1", (20, 1700)),
        ("SELECT * FROM orders WHERE id = ANY($1) LIMIT $2", (1016, 20)),
    ]:
        wire.parse(sql)
        wire.send(b"D", b"S\0")
        wire.send(b"S")
        answer = dict(wire.until("Z"))
        assert struct.unpack(f"!{len(oids)}i", answer["t"][2:]) == oids, sql
        assert ("T" if sql.startswith("SELECT") else "n") in answer
    assert server.sql("SELECT COUNT(*) FROM orders") == [(3,)]


def test_a_portal_is_suspended_and_goes_on(server):
    wire = Wire(server)
    wire.parse("SELECT id FROM orders")
    wire.bind()
    wire.execute(2)
    wire.execute(2)
    wire.send(b"S")
    assert wire.kinds() == "12DDsDCZ"


def test_flush_sends_a_writes_answer_before_sync(server):
    wire = Wire(server)
    wire.parse("DELETE FROM orders WHERE id = $1")
    wire.bind("1")
    wire.execute()
    wire.send(b"H")
    assert wire.until("C")[-1][1] == b"DELETE 1\0"
    assert server.sql("SELECT COUNT(*) FROM orders") == [(3,)]
    wire.send(b"S")
    assert wire.kinds() == "Z"
    assert server.sql("SELECT COUNT(*) FROM orders") == [(2,)]


def test_after_an_error_all_is_ignored_up_to_sync(server):
    wire = Wire(server)
    wire.bind(name="never_prepared")
    wire.parse("DELETE FROM orders")
    wire.bind()
    wire.execute()
    wire.send(b"S")
    assert wire.error()["C"] == "26000"
    assert wire.kinds() == "Z"
    wire.query("SELECT * FROM orders")
    assert wire.kinds() == "TDDDCZ"


def test_too_few_parameters(server):
    wire = Wire(server)
    wire.parse("SELECT $1, $2")
    wire.bind("1")
    wire.send(b"S")
    assert wire.error()["C"] == "08P01"
    assert wire.kinds() == "Z"


def test_a_statement_that_is_not_utf8(server):
    wire = Wire(server)
    wire.send(b"Q", b"SELECT 'caf\xe9'\0")
    assert wire.error()["C"].startswith("22")
    assert wire.kinds() == "Z"


@pytest.mark.parametrize(
    "message", [b"?\0\0\0\4", b"B\0\0\0\5\0", b"Q\0\0\0\1", b"E\0\0\0\4"], ids=["unknown", "bind", "length", "execute"]
)
def test_a_damaged_message_is_a_protocol_violation(server, message):
    wire = Wire(server)
    wire.socket.sendall(message)
    assert wire.error()["C"] == "08P01"
    assert server.sql("SELECT COUNT(*) FROM orders") == [(3,)]


def test_http_on_the_postgresql_port_is_told_so(server):
    wire = Wire(server, log_in=False)
    wire.socket.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
    assert "PostgreSQL protocol" in wire.error()["H"]


def test_a_newer_minor_version_is_negotiated_down(server):
    assert server.connect(max_protocol_version="latest").execute("SELECT 1").fetchone() == (1,)
