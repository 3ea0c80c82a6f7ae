"""Connections, secrets, SASL and TLS."""

import pytest

from broker import free_port
from gateway import MECHANISMS, Gateway, certify
from product import command, run
from refusal import refused
from topics import comes_to, fails, has_status, numbered, parsed

PASSWORD = "open-sesame-7"
TABLE = "CREATE TABLE t (n INT) WITH (connector = 'kafka', connection = 'c', topic = 'in');"
SINK = "CREATE SINK s FROM t WITH (connector = 'kafka', connection = 'c', topic = 'out');"


@pytest.fixture
def guard(own_broker):
    """`guard(login, tls)` is a gateway to a broker whose topic `in` holds a 1."""
    own_broker.produce(own_broker.create_topic("in"), numbered(1))
    gateways = []

    def start(login=None, tls=None):
        gateways.append(Gateway(own_broker.port, login, tls))
        return gateways[-1]

    yield start
    for gateway in gateways:
        gateway.close()


def connection(address, *options):
    listed = ", ".join([f"type = 'kafka', brokers = '{address}'", *options])
    return f"CREATE OR REPLACE CONNECTION c WITH ({listed});"


def sasl(password, mechanism="PLAIN", protocol="SASL_PLAINTEXT"):
    return f"""
        "kafka.security.protocol" = '{protocol}', "kafka.sasl.mechanism" = '{mechanism}',
        "kafka.sasl.username" = 'ana', "kafka.sasl.password" = {password}
    """


def everything_shown(server):
    statements = ["SHOW CONNECTIONS", "SHOW CREATE CONNECTION c", "SHOW CREATE TABLE t"]
    statements += [f"SELECT * FROM information_schema.{name}" for name in ("sources", "sinks", "tables")]
    pages = [server.http("GET", path).text for path in ("/v1/status", "/metrics", "/readyz")]
    cells = [str(cell) for statement in statements for row in server.sql(statement) for cell in row]
    return "\n".join([*cells, *pages, server.stderr])


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_sasl(guard, own_broker, mechanism):
    script = connection(guard(("ana", PASSWORD)).address, sasl("env('SECRET')", mechanism)) + TABLE + SINK
    assert run(script + "SELECT * FROM t", env={"SECRET": PASSWORD}) == numbered(1)
    assert [value["n"] for _, value in parsed(own_broker.read("out"))] == [1]


def test_a_wrong_password_is_shown_and_can_be_mended(guard, serve):
    address = guard(("ana", PASSWORD)).address
    script, env = connection(address, sasl("env('OLD')")) + TABLE, {"OLD": "out-of-date", "NEW": PASSWORD}
    server = serve(script, env=env)
    assert "out-of-date" not in fails(script, "Authentication failed", env=env)
    has_status(server, "sources", "retrying", "Authentication failed")
    shown = everything_shown(server)
    assert "env('OLD')" in shown and "out-of-date" not in shown
    server.sql(connection(address, sasl("env('NEW')")))
    comes_to(server, 1)


def test_tls_with_sasl(guard, tmp_path):
    (context, authority), (_, stranger) = certify(tmp_path / "ours"), certify(tmp_path / "theirs")
    address = guard(("ana", PASSWORD), context).address

    def script(trusted):
        options = sasl(f"'{PASSWORD}'", "SCRAM-SHA-512", "SASL_SSL"), f"\"kafka.ssl.ca.location\" = '{trusted}'"
        return connection(address, *options) + TABLE + SINK + "SELECT * FROM t"

    assert run(script(authority)) == numbered(1)
    assert PASSWORD not in fails(script(stranger), "certificate")


def test_a_written_password_is_masked(guard, serve):
    server = serve(connection(guard(("ana", PASSWORD)).address, sasl(f"'{PASSWORD}'")) + TABLE)
    comes_to(server, 1)
    shown = everything_shown(server)
    assert "'***'" in shown and PASSWORD not in shown


def test_a_value_from_the_environment_is_in_no_message(serve):
    address = f"127.0.0.1:{free_port()}"
    script = "CREATE CONNECTION c WITH (type = 'kafka', brokers = env('WHERE'));" + TABLE
    server = serve(script, env={"WHERE": address})
    has_status(server, "sources", "retrying")
    assert address not in everything_shown(server)
    for option in "on_error", '"kafka.security.protocol"':
        assert PASSWORD not in fails(
            script.replace("topic =", f"{option} = env('ODD'), topic ="), env={"WHERE": address, "ODD": PASSWORD}
        )
    fails(script, "WHERE")


def test_a_connection_is_shared_and_kept_while_it_is_used(broker, serve):
    topic = broker.create_topic()
    broker.produce(topic, numbered(1))
    server = serve(connection(broker.address) + TABLE.replace("'in'", f"'{topic}'"))
    comes_to(server, 1)
    assert [row[0] for row in server.sql("SHOW CONNECTIONS")] == ["c"]
    with refused("42", "exists"):
        server.sql(connection(f"127.0.0.1:{free_port()}").replace("OR REPLACE ", ""))
    with refused("2BP01"):
        server.sql("DROP CONNECTION c")
    server.sql("DROP TABLE t; DROP CONNECTION c; DROP CONNECTION IF EXISTS c")
    assert server.sql("SHOW CONNECTIONS") == []
    with refused("42", "c"):
        server.sql(TABLE)
    with refused("", '"brokers"'):
        server.sql(connection(broker.address).replace("brokers", "brokres"))


def test_the_data_folder_never_holds_a_password(guard, tmp_path):
    address, folder = guard(("ana", PASSWORD)).address, tmp_path / "data"
    done = command("run", "--data-dir", folder, "-c", connection(address, sasl(f"'{PASSWORD}'")))
    assert done.returncode == 1 and "env(" in done.stderr and PASSWORD not in done.stderr, done.stderr
    script = connection(address, sasl("env('SECRET')")) + TABLE + SINK + "SELECT * FROM t"
    assert run(script, "--data-dir", folder, env={"SECRET": PASSWORD}) == numbered(1)
    assert not any(PASSWORD.encode() in path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_a_registrys_url_may_hold_no_password(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    script = connection(address, f"schema_registry = 'http://ana:{PASSWORD}@{address}'")
    fails(script, "schema_registry_password", cwd=tmp_path, env={"VIEWMILL_DATA_DIR": "data"})
    assert not any(PASSWORD.encode() in path.read_bytes() for path in (tmp_path / "data").iterdir())


@pytest.mark.parametrize("holder", ["connection", "table"])
def test_a_certificate_is_found_from_the_script_and_its_loss_shuts_nothing_else(guard, tmp_path, holder):
    context, authority = certify(tmp_path / "scripts")
    address, data = guard(tls=context).address, ("--data-dir", str(tmp_path / "data"))
    tls = "\"kafka.security.protocol\" = 'SSL', \"kafka.ssl.ca.location\" = 'ca.pem'"
    scripts = {
        "connection": connection(address, tls) + TABLE + SINK,
        "table": connection(address) + (TABLE + SINK).replace("topic =", f"{tls}, topic ="),
    }
    (tmp_path / "scripts/main.sql").write_text(scripts[holder])
    done = command("run", "scripts/main.sql", *data, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    (tmp_path / "elsewhere").mkdir()
    assert run("SELECT * FROM t", *data, cwd=tmp_path / "elsewhere") == numbered(1)
    authority.unlink()
    assert run("DROP TABLE t CASCADE; SELECT 2 AS n", *data) == numbered(2)
