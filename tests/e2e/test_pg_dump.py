"""`pg_dump` cannot describe what Viewmill holds, so it is told what can."""

import subprocess

import pytest

from control import SHOP, pair
from oracle import programs
from product import PATIENCE_SECONDS, environment


def dump(database, flags):
    database.sql(SHOP)
    line = [programs() / "pg_dump", *flags, database.url]
    return subprocess.run(
        line, capture_output=True, text=True, env=environment(), timeout=PATIENCE_SECONDS, check=False
    )


@pytest.mark.parametrize("flags", [["--schema-only"], ["--table=orders"], []], ids=["schema", "table", "all"])
def test_its_one_refusal_names_show_create(postgres, server, flags):
    control, viewmill = pair(postgres, server)
    done = dump(control, flags)
    assert done.returncode == 0 and "CREATE TABLE public.orders" in done.stdout, done.stderr

    done = dump(viewmill, flags)
    [error] = done.stderr.splitlines()
    assert done.returncode == 1 and "SHOW CREATE" in error
    assert not done.stdout
    assert "CREATE TABLE" in str(viewmill.sql("SHOW CREATE orders"))
