"""Logging in: passwords, slowed failures, TLS, the log, and what outlasts a restart."""

import http.client
import time

import psycopg
import pytest

from log_lines import logged
from product import ANY_PORTS, basic, command, eventually, tls_flags
from readers import Http, Simple, denied, new_user, password
from refusal import assert_refused

ADMIN = {"VIEWMILL_ADMIN_PASSWORD": "the admin's own"}
SHOP = f"""
CREATE TABLE t (id INT PRIMARY KEY, team TEXT, email TEXT, pay INT);
CREATE MATERIALIZED VIEW teams AS SELECT team, SUM(pay) AS pay FROM t GROUP BY team;
{new_user("ana")}
CREATE USER bo WITH PASSWORD env('BO_PASSWORD');
CREATE ROLE eu; GRANT eu TO ana, bo;
GRANT SELECT (id, email) ON t TO eu; GRANT SELECT ON MATERIALIZED VIEW teams TO eu;
CREATE ROW ACCESS POLICY own ON t GRANT TO (eu) FILTER USING (team = current_user());
CREATE MASKING POLICY hide ON t (email) USING EMAIL EXCEPT (bo);
"""
BO = {"BO_PASSWORD": password("bo")}


def failure(server, user, given):
    with pytest.raises(psycopg.OperationalError) as caught:
        server.connect(user=user, password=given, sslmode="disable")
    return str(caught.value).replace(user, "NAME")


@pytest.mark.parametrize("env", [{}, ADMIN], ids=["open", "locked"])
def test_a_wrong_password_and_an_unknown_user_get_one_answer(serve, env):
    server = serve(new_user("ana") + "CREATE ROLE a_role", env=env)
    names = ("ana", "nobody", "a_role")
    (said,) = {failure(server, user, "wrong") for user in names}
    assert "password authentication failed" in said
    replies = {user: server.http("POST", "/v1/sql", "SELECT 1", basic(user, "wrong")) for user in names}
    for reply in replies.values():
        assert_refused(reply, 401, "28P01")
        assert reply.headers["WWW-Authenticate"].startswith("Basic ")
    assert len({reply.text.replace(user, "NAME") for user, reply in replies.items()}) == 1
    ana = server.connect(user="ana", password=password("ana"), require_auth="scram-sha-256")
    assert ana.execute("SELECT current_user()").fetchone() == ("ana",)
    assert server.http("POST", "/v1/sql", "SELECT current_user()").json()["rows"] == [["admin"]]


def test_repeated_failures_are_slowed(serve):
    server = serve(new_user("ana"))
    attempts = {
        "ana": lambda: failure(server, "ana", "wrong"),
        "nobody": lambda: assert_refused(server.http("GET", "/metrics", None, basic("nobody", "wrong")), 401, "28P01"),
    }
    for attempt in attempts.values():
        for _ in range(5):
            attempt()
        started = time.monotonic()
        attempt()
        assert time.monotonic() - started >= 0.4
    assert Simple(server, "ana")("SELECT 1") == [("1",)]


def test_with_tls_both_ports_take_nothing_else(serve, tmp_path):
    server = serve(new_user("ana"), *tls_flags(tmp_path))
    assert Simple(server, "ana").db.pgconn.ssl_in_use
    assert "TLS" in failure(server, "ana", password("ana"))
    with pytest.raises((OSError, http.client.HTTPException)):
        plain = http.client.HTTPConnection(server.host, server.http_port)
        plain.request("GET", "/v1/status")
        plain.getresponse()
    assert Http(server, "ana")("SELECT current_user()") == [("ana",)]
    origin = {"Origin": f"https://{server.host}:{server.http_port}"}
    assert server.http("POST", "/v1/sql", "SELECT 1", origin).status == 200


def test_bad_tls_files_stop_the_start(tmp_path):
    (tmp_path / "other").mkdir()
    (_, certificate, _, key), other_key = tls_flags(tmp_path), tls_flags(tmp_path / "other")[3]
    for flags, status, word in (
        (["--tls-cert", certificate], 2, "--tls-key"),
        (["--tls-cert", "absent.pem", "--tls-key", key], 1, "absent.pem"),
        (["--tls-cert", key, "--tls-key", key], 1, "key.pem"),
        (["--tls-cert", certificate, "--tls-key", certificate], 1, "certificate.pem"),
        (["--tls-cert", certificate, "--tls-key", other_key], 1, "key"),
    ):
        done = command("serve", "--in-memory", *ANY_PORTS, *flags, cwd=tmp_path)
        assert (done.returncode, done.stdout) == (status, "") and word in done.stderr, done.stderr


def test_the_log_has_logins_refusals_and_changes_but_no_secrets(serve):
    server = serve(SHOP, env=ADMIN | BO)

    def is_logged(*words):
        return any(line.target == "access" for line in logged(server, *words))

    session = Simple(server, "ana")
    failure(server, "stranger", "a guess")
    server.http("GET", "/metrics", None, basic("x\naccess: forged", "a guess"))
    with denied():
        session("SELECT pay FROM t")
    session("ALTER USER ana PASSWORD 'her second'")
    with denied(sqlstate="42601"):
        session("ALTER USER ana PASSWORD 'her third' oops")
    server.sql("REVOKE eu FROM bo")
    for words in (
        ("ana", "127.0.0.1"),
        ("failed login", "unknown"),
        ("ana", "SELECT"),
        ("ALTER USER", "ana"),
        ("REVOKE", "bo"),
    ):
        eventually(lambda words=words: is_logged(*words))
    secrets = ["sésame", "a guess", "her second", "her third", *ADMIN.values(), "\naccess: forged"]
    assert [secret for secret in secrets if secret in server.stderr] == []


@pytest.mark.parametrize("script", [SHOP, None], ids=["with the script", "without"])
def test_access_outlasts_a_restart(serve, tmp_path, script):
    server = serve(SHOP, "--data-dir", "data", env=BO)
    server.sql("INSERT INTO t VALUES (1, 'ana', 'a@x.example', 10), (2, 'bo', 'b@x.example', 20)")
    server.sql(new_user("gone") + "CHECKPOINT")
    server.sql("DROP USER gone")
    server.sql(new_user("late") + "GRANT eu TO late")
    listings = ("SHOW USERS", "SHOW ROLES", "SHOW GRANTS", "SHOW POLICIES")
    before = [server.sql(listing) for listing in listings]
    server.kill()
    stored = b"".join(path.read_bytes() for path in (tmp_path / "data").rglob("*") if path.is_file())
    assert "sésame".encode() not in stored

    server = serve(script, "--data-dir", "data", env=BO if script else None)
    assert [server.sql(listing) for listing in listings] == before
    ana, bo = Simple(server, "ana"), Http(server, "bo")
    assert ana("SELECT id, email FROM t") == [("1", "XXXXX@x.example")]
    assert bo("SELECT id, email FROM t") == [("2", "b@x.example")]
    assert ana("SELECT * FROM teams") == [("ana", "10")]
    assert Simple(server, "late")("SELECT * FROM teams") == []
    with denied("SELECT"):
        ana("SELECT pay FROM t")
    assert "password authentication failed" in failure(server, "gone", password("gone"))
