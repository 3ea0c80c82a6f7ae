"""PostgreSQL's JDBC driver, logging in with a password from a machine that is not on UTC."""

import os
import subprocess
from pathlib import Path

import pytest

from product import PATIENCE_SECONDS, Server
from shop import ENDLESS, SHOP

EXPECTED = {
    "session": "true public 2",
    "schemas": "[public]",
    "tables": "[shops|MATERIALIZED VIEW, orders|TABLE, dear|VIEW]",
    "columns": "[1|id|int8|19|NO, 2|shop|text|2147483647|NO, 3|item|varchar|20|YES, 4|amount|numeric|12|YES]",
    "view_columns": "[shop|12, orders|-5, revenue|2, biggest|2003]",
    "keys": "[id|1|orders_pkey]",
    "foreign_keys": "[]",
    "indexes": "[orders_pkey|id]",
    "type_info": "true",
    "result_columns": "numeric 12 2",
    "types": "[]",
    "batch": '20 [390.00|{"item 29","item 28"}]',
    "pages": "[1, 2, 3, 4, 5]",
    "subscription": "1 5.00",
    "duplicate": "23505",
    "timeout": "57014",
}


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    jar = Path(os.environ.get("POSTGRESQL_JDBC_JAR", "/usr/share/java/postgresql.jar"))
    assert jar.exists(), "install libpostgresql-jdbc-java, or set POSTGRESQL_JDBC_JAR"
    server = Server(tmp_path_factory.mktemp("jdbc"), SHOP, env={"VIEWMILL_ADMIN_PASSWORD": "sesame"})
    options = f"user=admin&password=sesame&socketTimeout={PATIENCE_SECONDS}"
    url = f"jdbc:postgresql://{server.host}:{server.pg_port}/shop?{options}"
    line = ["java", "-Duser.timezone=Asia/Tokyo", "-cp", jar, Path(__file__).with_name("Jdbc.java"), url, ENDLESS]
    try:
        done = subprocess.run(line, capture_output=True, text=True, check=False)
    finally:
        server.kill()
    assert done.returncode == 0, done.stderr
    return dict(line.split("=", 1) for line in done.stdout.splitlines())


@pytest.mark.parametrize("name", EXPECTED)
def test_jdbc(found, name):
    assert found[name] == EXPECTED[name]
