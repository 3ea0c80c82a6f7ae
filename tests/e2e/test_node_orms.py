"""Sequelize and TypeORM. Their scenarios are in tests/node/orms.js, and are run from here for the control."""

import json
import subprocess
from pathlib import Path

import pytest

from control import pair, require_same
from product import PATIENCE_SECONDS, environment

SCENARIOS = Path(__file__).parents[1] / "node" / "orms.js"


@pytest.mark.parametrize("name", ["sequelize", "sequelizeMigration", "typeorm", "typeormMigration"])
def test_orm(postgres, server, name):
    def scenario(database):
        line = ["node", SCENARIOS, name, database.url]
        done = subprocess.run(
            line, capture_output=True, text=True, env=environment(), timeout=PATIENCE_SECONDS, check=False
        )
        yield from map(json.loads, done.stdout.splitlines())
        assert done.returncode == 0, done.stderr

    require_same(scenario, *pair(postgres, server))
