"""The processes of a cluster, all on loopback."""

import random
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from product import PATIENCE_SECONDS, Server, binary, environment, eventually

HOST = "127.0.0.1"
# Below those that the system hands out, to a caller or for port 0, so none is taken before its process starts.
PORTS = range(20_000, 30_000)


def claim_port(stack: ExitStack) -> int:
    """A free TCP port. The UDP port of its number is held, so that another run of these tests passes over it."""
    for port in random.SystemRandom().sample(PORTS, 1000):
        with suppress(OSError), ExitStack() as claim, socket.socket() as probe:
            claim.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind((HOST, port))
            probe.bind((HOST, port))
            stack.enter_context(claim.pop_all())
            return port
    raise AssertionError(f"no port is free in {PORTS}")


class Member:
    """`viewmill ARGUMENTS`, started and not waited for."""

    def __init__(self, folder: Path, *arguments: str) -> None:
        self._own = Path(tempfile.mkdtemp(prefix=".member-", dir=folder))
        with (self._own / "stdout").open("wb") as stdout, (self._own / "stderr").open("wb") as stderr:
            self.process = subprocess.Popen(
                [binary(), *arguments],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                cwd=folder,
                env=environment(),
            )

    @property
    def stdout(self) -> str:
        return (self._own / "stdout").read_text()

    @property
    def stderr(self) -> str:
        return (self._own / "stderr").read_text()

    def says(self, words: str) -> None:
        eventually(lambda: words in self.stderr or self.process.poll() is not None)
        assert words in self.stderr, self.stderr

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


def assert_ends(member: Member | Server, status: int, *words: str) -> None:
    assert member.process.wait(PATIENCE_SECONDS) == status, member.stderr
    assert all(word in member.stderr for word in words), member.stderr
    assert "panic" not in member.stderr and "backtrace" not in member.stderr.lower(), member.stderr


class Members:
    """The addresses of a cluster of `size`, and the processes last started on them. At size 1 there are no peers."""

    def __init__(self, stack: ExitStack, folder: Path, size: int, workers: int = 1) -> None:
        self.stack, self.folder, self.workers = stack, folder, workers
        self.ports = [claim_port(stack) for _ in range(size)]
        self.addresses = [f"{HOST}:{port}" for port in self.ports]
        self.started: dict[int, Member | Server] = {}

    def name(self, index: int) -> str:
        return f"process {index} at {self.addresses[index]}"

    def flags(self) -> list[str]:
        peers = ["--peers", ",".join(self.addresses)] if len(self.addresses) > 1 else []
        return ["--workers", str(self.workers), *peers]

    def start(self, index: int, *arguments: str) -> Member:
        self.started[index] = member = Member(self.folder, *arguments)
        self.stack.callback(member.kill)
        return member

    def worker(self, index: int) -> Member:
        return self.start(index, "worker", "--index", str(index), *self.flags())

    def start_workers(self) -> list[Member]:
        return [self.worker(index) for index in range(1, len(self.addresses))]

    def run(self, sql: str) -> Member:
        """The first process alone."""
        return self.start(0, "run", "--format", "json", *self.flags(), "-c", sql)

    def serve(self, script: str | None = None, *flags: str) -> Server:
        """All of the processes."""
        self.start_workers()
        self.started[0] = server = Server(self.folder, script, *self.flags(), *flags)
        self.stack.callback(server.kill)
        return server

    def assert_lost(self, lost: int) -> None:
        """That process ended by SIGKILL, and the others for want of it."""
        assert_ends(self.started[lost], -signal.SIGKILL)
        others = [member for index, member in self.started.items() if index != lost]
        eventually(lambda: all("error:" in member.stderr or member.process.poll() is not None for member in others))
        # One that gets no time to run until another has stopped has lost both, and may name either.
        must_name = all if all(member.process.poll() is None for member in others) else any
        for member in others:
            assert_ends(member, 1, "error: the cluster has lost process ")
        said = [member.stderr for member in others]
        assert must_name(f"has lost {self.name(lost)}: " in text for text in said), said

    def stop(self) -> None:
        """SIGTERM to the first process ends them all."""
        self.started[0].process.terminate()
        for member in self.started.values():
            assert_ends(member, 0)
            assert "error:" not in member.stderr, member.stderr
