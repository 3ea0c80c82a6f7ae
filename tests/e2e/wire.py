"""PostgreSQL's messages by hand, for what no driver sends or lets a test time."""

import socket
import struct

from product import PATIENCE_SECONDS, Server


def fields(body: bytes) -> dict[str, str]:
    """Those of an error or a notice."""
    return {chr(part[0]): part[1:].decode() for part in body.split(b"\0") if part}


class Wire:
    def __init__(self, server: Server, log_in: bool = True) -> None:
        self.socket = socket.create_connection((server.host, server.pg_port), PATIENCE_SECONDS)
        self.input = self.socket.makefile("rb")
        if log_in:
            self.send(b"", struct.pack("!i", 3 << 16) + b"user\0admin\0\0")
            self.until("Z")

    def send(self, kind: bytes, body: bytes = b"") -> None:
        self.socket.sendall(kind + struct.pack("!i", len(body) + 4) + body)

    def query(self, sql: str) -> None:
        self.send(b"Q", sql.encode() + b"\0")

    def parse(self, sql: str, name: str = "") -> None:
        self.send(b"P", f"{name}\0{sql}\0\0\0".encode())

    def bind(self, *values: str, name: str = "") -> None:
        texts = b"".join(struct.pack("!i", len(value)) + value.encode() for value in values)
        self.send(b"B", f"\0{name}\0".encode() + struct.pack("!hh", 0, len(values)) + texts + b"\0\0")

    def execute(self, max_rows: int = 0) -> None:
        self.send(b"E", b"\0" + struct.pack("!i", max_rows))

    def receive(self) -> tuple[str, bytes]:
        head = self.input.read(5)
        assert len(head) == 5, "the server closed the connection"
        return chr(head[0]), self.input.read(struct.unpack("!i", head[1:])[0] - 4)

    def until(self, kind: str) -> list[tuple[str, bytes]]:
        """The messages up to and with the next of that kind."""
        messages = [self.receive()]
        while messages[-1][0] != kind:
            messages.append(self.receive())
        return messages

    def kinds(self) -> str:
        """Of the messages up to ReadyForQuery."""
        return "".join(kind for kind, _ in self.until("Z"))

    def error(self) -> dict[str, str]:
        return fields(self.until("E")[-1][1])

    def vanish(self) -> None:
        """Resets the connection, with no goodbye."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.input.close()
        self.socket.close()
