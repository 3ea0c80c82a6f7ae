"""A plugin with the fixture `fill_disk`, which stands in for a full disk with a limit on the size of files."""

import resource
import shlex

import pytest

from product import binary


@pytest.fixture
def fill_disk(tmp_path, monkeypatch):
    """`fill_disk(server, size)` has its writes past that size of file fail, and a size of None makes room again.

    With None for the server, it does so for the processes that start later.
    """
    launcher, program = tmp_path / "launcher", shlex.quote(binary())

    def launch(blocks):
        launcher.write_text(f'#!/bin/sh\nulimit -f {blocks}\nexec {program} "$@"\n')
        launcher.chmod(0o755)

    def fill(server, size):
        if server:
            limits = (size or resource.RLIM_INFINITY, resource.RLIM_INFINITY)
            resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)
        else:
            launch(size // 512 if size else "unlimited")

    fill(None, None)
    monkeypatch.setenv("VIEWMILL_BIN", str(launcher))
    return fill
