"""What noida-db lacks, as a proxy in front of it: TLS, SASL PLAIN and SCRAM, and a connection that hangs."""

import base64
import hashlib
import hmac
import os
import socket
import ssl
import struct
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

PRODUCE, METADATA, FIND_COORDINATOR, SASL_HANDSHAKE, API_VERSIONS, SASL_AUTHENTICATE = 0, 3, 10, 17, 18, 36
AUTHENTICATION_FAILED = 58
MECHANISMS = {"PLAIN": "", "SCRAM-SHA-256": "sha256", "SCRAM-SHA-512": "sha512"}


def certify(folder: Path) -> tuple[ssl.SSLContext, Path]:
    """A server's context for 127.0.0.1, and the PEM file of the new authority that signed its certificate."""
    folder.mkdir()
    new = "openssl req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
    leaf = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    for command in (
        f"{new} -subj /CN=authority -keyout ca.key -out ca.pem",
        f"{new} -subj /CN=127.0.0.1 -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key {leaf}",
    ):
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    return context, folder / "ca.pem"


def receive(connection: socket.socket) -> bytes:
    def exactly(count: int) -> bytes:
        data = bytearray()
        while len(data) < count:
            if not (more := connection.recv(min(count - len(data), 1 << 20))):
                raise ConnectionError
            data += more
        return bytes(data)

    return exactly(int.from_bytes(exactly(4)))


def sized(data: bytes, width: int = 4) -> bytes:
    return len(data).to_bytes(width) + data


def body(request: bytes) -> bytes:
    return request[10 + int.from_bytes(request[8:10]) :]


def with_sasl(response: bytes, version: int) -> bytes:
    """An ApiVersions response that offers SaslHandshake and SaslAuthenticate."""
    if response[4:6] != b"\0\0":
        return response
    compact = version >= 3
    start, width = (7, 7) if compact else (10, 6)
    end = start + width * (int.from_bytes(response[6:start]) - compact)
    offers = {int.from_bytes(response[at : at + 2]): response[at : at + width] for at in range(start, end, width)}
    for key, newest in (SASL_HANDSHAKE, 1), (SASL_AUTHENTICATE, 0):
        offers[key] = struct.pack(">hhh", key, 0, newest).ljust(width, b"\0")
    count = (len(offers) + compact).to_bytes(start - 6)
    return response[:6] + count + b"".join(offers[key] for key in sorted(offers)) + response[end:]


class Gateway:
    """It names itself as the broker, so that clients never go round it."""

    def __init__(self, port: int, login: tuple[str, str] | None = None, tls: ssl.SSLContext | None = None) -> None:
        self.login, self._behind, self._tls = login, port, tls
        self.takes_messages = threading.Event()
        self.takes_messages.set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._port = int(self._listener.getsockname()[1])
        self.address = f"127.0.0.1:{self._port}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self.takes_messages.set()
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, plain: socket.socket) -> None:
        with (
            suppress(OSError),
            plain,
            self._tls.wrap_socket(plain, server_side=True) if self._tls else plain as client,
            socket.create_connection(("127.0.0.1", self._behind)) as broker,
        ):
            admitted = self.login is None
            while True:
                request = receive(client)
                key, version = struct.unpack_from(">hh", request)
                if key == SASL_HANDSHAKE and self.login:
                    self._authenticate(client, request, *self.login)
                    admitted = True
                    continue
                if key != API_VERSIONS and not admitted:
                    return
                if key == PRODUCE:
                    self.takes_messages.wait()
                broker.sendall(sized(request))
                response = receive(broker)
                if key == API_VERSIONS:
                    response = with_sasl(response, version)
                elif key in (METADATA, FIND_COORDINATOR):
                    real, own = (b"127.0.0.1" + port.to_bytes(4) for port in (self._behind, self._port))
                    response = response.replace(real, own)
                client.sendall(sized(response))

    @staticmethod
    def _authenticate(client: socket.socket, request: bytes, user: str, password: str) -> None:
        def answer(data: bytes, accepted: bool = True) -> None:
            refusal = AUTHENTICATION_FAILED.to_bytes(2) + sized(b"Authentication failed: invalid credentials", 2)
            client.sendall(sized(request[4:8] + (b"\0\0\xff\xff" + sized(data) if accepted else refusal + sized(b""))))
            if not accepted:
                raise ConnectionError

        digest = MECHANISMS[body(request)[2:].decode()]
        offered = len(MECHANISMS).to_bytes(4) + b"".join(sized(name.encode(), 2) for name in MECHANISMS)
        client.sendall(sized(request[4:8] + b"\0\0" + offered))
        request = receive(client)
        first = body(request)[4:].decode()
        if not digest:
            return answer(b"", first.split("\0")[1:] == [user, password])
        # RFC 5802.
        first, salt = first.split(",", 2)[2], os.urandom(16)
        given = dict(part.split("=", 1) for part in first.split(","))
        challenge = f"r={given['r']}{salt.hex()},s={base64.b64encode(salt).decode()},i=4096"
        answer(challenge.encode(), given["n"] == user)
        request = receive(client)
        last, proof = body(request)[4:].decode().rsplit(",p=", 1)
        said, salted = (
            f"{first},{challenge},{last}".encode(),
            hashlib.pbkdf2_hmac(digest, password.encode(), salt, 4096),
        )
        client_key, server_key = (hmac.digest(salted, name, digest) for name in (b"Client Key", b"Server Key"))
        signature = hmac.digest(hashlib.new(digest, client_key).digest(), said, digest)
        is_right = base64.b64decode(proof) == bytes(a ^ b for a, b in zip(client_key, signature, strict=True))
        return answer(b"v=" + base64.b64encode(hmac.digest(server_key, said, digest)), is_right)
