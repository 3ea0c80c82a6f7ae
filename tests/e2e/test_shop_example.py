"""examples/shop, by its one command."""

import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from decimal import Decimal
from http.client import HTTPConnection
from pathlib import Path

import psycopg
import pytest

from product import PATIENCE_SECONDS, binary, environment, eventually

SCRIPT = Path(__file__).parents[2] / "examples/shop/run"
VERDICT = "The leaderboard that Viewmill wrote equals the one that PostgreSQL computes."


@pytest.fixture
def temporary() -> Iterator[Path]:
    """The example's temporary folder, which it must leave empty. PostgreSQL's user could not enter pytest's."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o711)
        yield Path(folder)


def variables(temporary: Path) -> dict[str, str]:
    return environment({"VIEWMILL_BIN": binary(), "SHOP_VENV": sys.prefix, "TMPDIR": str(temporary)})


def test_the_shop_prints_a_leaderboard_that_changes(temporary: Path) -> None:
    done = subprocess.run([SCRIPT], env=variables(temporary), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    *boards, verdict = done.stdout.strip().split("\n\n")
    assert verdict == VERDICT
    assert len({board.partition("\n")[2] for board in boards}) == 4
    for board in boards:
        title, *lines = board.splitlines()
        assert re.search(r"placed: [1-9]\d*, changed: [1-9]\d*, cancelled: [1-9]", title)
        spent = [Decimal(line.split()[-1]) for line in lines]
        assert len(spent) == 5
        assert spent == sorted(spent, reverse=True)
    assert list(temporary.iterdir()) == []


def test_the_shop_stays_open_until_ctrl_c(temporary: Path) -> None:
    line, pipe = [str(SCRIPT), "--keep-running"], subprocess.PIPE
    with subprocess.Popen(line, env=variables(temporary), stdout=pipe, stderr=pipe, text=True, process_group=0) as shop:
        try:
            assert shop.stdout and shop.stderr
            printed = ""
            while "-U postgres" not in printed:
                printed += (text := shop.stdout.readline())
                assert text, shop.stderr.read()
            assert VERDICT in printed
            ports = [int(port) for port in re.findall(r"127\.0\.0\.1(?::| -p )(\d+)", printed)]
            with closing(HTTPConnection("127.0.0.1", ports[0])) as dashboard:
                dashboard.request("GET", "/")
                assert dashboard.getresponse().status == 200
            with psycopg.connect(host="127.0.0.1", port=ports[2], user="postgres", dbname="shop") as database:
                total = "SELECT SUM(spent) FROM reports.leaderboard"
                before = database.execute(total).fetchone()
                eventually(lambda: database.execute(total).fetchone() != before)
        finally:
            # A terminal sends it to the whole group.
            with suppress(ProcessLookupError):
                os.killpg(shop.pid, signal.SIGINT)
        _, errors = shop.communicate(timeout=PATIENCE_SECONDS)
    assert (shop.returncode, errors) == (0, "starting PostgreSQL and Viewmill\n")
    assert list(temporary.iterdir()) == []
    for port in ports:
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", port))
