"""Connections, secrets, SASL and TLS."""

import shutil

import pytest

from broker import Broker, free_port
from certificates import Authority
from product import command, run
from refusal import refused
from topics import comes_to, fails, has_status, numbered, parsed

PASSWORD = Broker.PASSWORD


def table(topic):
    return f"CREATE TABLE t (n INT) WITH (connector = 'kafka', connection = 'c', topic = '{topic}');"


def pipeline(topic):
    return f"{table(topic)} CREATE SINK s FROM t WITH (connector = 'kafka', connection = 'c', topic = '{topic}-out');"


@pytest.fixture
def topic(broker):
    """One that holds a 1."""
    name = broker.create_topic()
    broker.produce(name, numbered(1))
    return name


def connection(address, *options):
    listed = ", ".join([f"type = 'kafka', brokers = '{address}'", *options])
    return f"CREATE OR REPLACE CONNECTION c WITH ({listed});"


def sasl(broker, password, mechanism="PLAIN", authority=None):
    options = f"""
        "kafka.security.protocol" = 'SASL_SSL', "kafka.ssl.ca.location" = '{authority or broker.authority}',
        "kafka.sasl.mechanism" = '{mechanism}',
        "kafka.sasl.username" = '{broker.SUPERUSER}', "kafka.sasl.password" = {password}
    """
    return connection(broker.sasl_address, options)


def tls(authority, certificate, key):
    return f"""
        "kafka.security.protocol" = 'SSL', "kafka.ssl.ca.location" = '{authority}',
        "kafka.ssl.certificate.location" = '{certificate}', "kafka.ssl.key.location" = '{key}'
    """


def everything_shown(server):
    statements = ["SHOW CONNECTIONS", "SHOW CREATE CONNECTION c", "SHOW CREATE TABLE t"]
    statements += [f"SELECT * FROM information_schema.{name}" for name in ("sources", "sinks", "tables")]
    pages = [server.http("GET", path).text for path in ("/v1/status", "/metrics", "/readyz")]
    cells = [str(cell) for statement in statements for row in server.sql(statement) for cell in row]
    return "\n".join([*cells, *pages, server.stderr])


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_sasl(broker, topic, mechanism):
    script = sasl(broker, "env('SECRET')", mechanism) + pipeline(topic)
    assert run(script + "SELECT * FROM t", env={"SECRET": PASSWORD}) == numbered(1)
    assert [value["n"] for _, value in parsed(broker.read(f"{topic}-out"))] == [1]


def test_a_wrong_password_is_shown_and_can_be_mended(broker, topic, serve):
    script, env = sasl(broker, "env('OLD')") + table(topic), {"OLD": "out-of-date", "NEW": PASSWORD}
    server = serve(script, env=env)
    assert "out-of-date" not in fails(script, "Authentication failed", env=env)
    has_status(server, "sources", "retrying", "Authentication failed")
    shown = everything_shown(server)
    assert "env('OLD')" in shown and "out-of-date" not in shown
    server.sql(sasl(broker, "env('NEW')"))
    comes_to(server, 1)


def test_a_broker_that_another_authority_signed_is_refused(broker, topic, tmp_path):
    script = sasl(broker, f"'{PASSWORD}'", "SCRAM-SHA-512", Authority(tmp_path).pem) + table(topic)
    assert PASSWORD not in fails(script, "certificate")


def test_a_client_certificate(broker, topic, tmp_path):
    def script(certificate, key):
        return connection(broker.ssl_address, tls(broker.authority, certificate, key))

    own = script(broker.client_certificate, broker.client_key)
    assert run(own + pipeline(topic) + "SELECT * FROM t") == numbered(1)
    assert [value["n"] for _, value in parsed(broker.read(f"{topic}-out"))] == [1]
    fails(script(*Authority(tmp_path).issue("client")) + table(topic), broker.ssl_address)


def test_a_written_password_is_masked(broker, topic, serve):
    server = serve(sasl(broker, f"'{PASSWORD}'") + table(topic))
    comes_to(server, 1)
    shown = everything_shown(server)
    assert "'***'" in shown and PASSWORD not in shown


def test_a_value_from_the_environment_is_in_no_message(serve):
    address = f"127.0.0.1:{free_port()}"
    script = "CREATE CONNECTION c WITH (type = 'kafka', brokers = env('WHERE'));" + table("in")
    server = serve(script, env={"WHERE": address})
    has_status(server, "sources", "retrying")
    assert address not in everything_shown(server)
    for option in "on_error", '"kafka.security.protocol"':
        assert PASSWORD not in fails(
            script.replace("topic =", f"{option} = env('ODD'), topic ="), env={"WHERE": address, "ODD": PASSWORD}
        )
    fails(script, "WHERE")


def test_a_connection_is_shared_and_kept_while_it_is_used(broker, topic, serve):
    server = serve(connection(broker.address) + table(topic))
    comes_to(server, 1)
    assert [row[0] for row in server.sql("SHOW CONNECTIONS")] == ["c"]
    with refused("42", "exists"):
        server.sql(connection(f"127.0.0.1:{free_port()}").replace("OR REPLACE ", ""))
    with refused("2BP01"):
        server.sql("DROP CONNECTION c")
    server.sql("DROP TABLE t; DROP CONNECTION c; DROP CONNECTION IF EXISTS c")
    assert server.sql("SHOW CONNECTIONS") == []
    with refused("42", "c"):
        server.sql(table(topic))
    with refused("", '"brokers"'):
        server.sql(connection(broker.address).replace("brokers", "brokres"))


def test_the_data_folder_never_holds_a_password(broker, topic, tmp_path):
    folder = tmp_path / "data"
    done = command("run", "--data-dir", folder, "-c", sasl(broker, f"'{PASSWORD}'"))
    assert done.returncode == 1 and "env(" in done.stderr and PASSWORD not in done.stderr, done.stderr
    script = sasl(broker, "env('SECRET')") + pipeline(topic) + "SELECT * FROM t"
    assert run(script, "--data-dir", folder, env={"SECRET": PASSWORD}) == numbered(1)
    assert not any(PASSWORD.encode() in path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_a_registrys_url_may_hold_no_password(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    script = connection(address, f"schema_registry = 'http://ana:{PASSWORD}@{address}'")
    fails(script, "schema_registry_password", cwd=tmp_path, env={"VIEWMILL_DATA_DIR": "data"})
    assert not any(PASSWORD.encode() in path.read_bytes() for path in (tmp_path / "data").iterdir())


@pytest.mark.parametrize("holder", ["connection", "table"])
def test_a_certificate_is_found_from_the_script_and_its_loss_shuts_nothing_else(broker, topic, tmp_path, holder):
    shutil.copytree(broker.authority.parent, tmp_path / "scripts")
    address, data = broker.ssl_address, ("--data-dir", str(tmp_path / "data"))
    options = tls(broker.authority.name, broker.client_certificate.name, broker.client_key.name)
    scripts = {
        "connection": connection(address, options) + pipeline(topic),
        "table": connection(address) + pipeline(topic).replace("topic =", f"{options}, topic ="),
    }
    (tmp_path / "scripts/main.sql").write_text(scripts[holder])
    done = command("run", "scripts/main.sql", *data, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    (tmp_path / "elsewhere").mkdir()
    assert run("SELECT * FROM t", *data, cwd=tmp_path / "elsewhere") == numbered(1)
    (tmp_path / "scripts" / broker.authority.name).unlink()
    assert run("DROP TABLE t CASCADE; SELECT 2 AS n", *data) == numbered(2)
