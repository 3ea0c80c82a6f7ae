"""Who is let in: passwords, web origins, the Host header and the addresses listened on."""

import base64
import socket

import psycopg
import pytest

from product import command
from refusal import assert_refused

PASSWORD = "sé:same 1"
APP = "https://app.example"
ROUTES = [
    ("POST", "/v1/sql", "INSERT INTO t VALUES (1)"),
    ("POST", "/v1/tables/t", '{"n": 1}'),
    ("GET", "/v1/views/t/changes", None),
    ("GET", "/v1/status", None),
    ("GET", "/metrics", None),
    ("GET", "/v1/changes?sql=SELECT+1", None),
    ("GET", "/v1/window", None),
    ("GET", "/v1/results/any", None),
]


@pytest.fixture
def server(serve):
    return serve("CREATE TABLE t (n INT)", "--allow-origin", APP)


@pytest.fixture
def locked(serve):
    return serve("CREATE TABLE t (n INT)", env={"VIEWMILL_ADMIN_PASSWORD": PASSWORD})


def assert_all_refused(server, headers, *refusal):
    for route in ROUTES:
        assert_refused(server.http(*route, headers), *refusal)
    assert server.sql("SELECT * FROM t") == []


def basic(text):
    return "Basic " + base64.b64encode(text.encode()).decode()


def test_another_origin_is_refused(server):
    for origin in ("https://other.example", "null", "http://127.0.0.1:1", f"{APP}.other.example"):
        assert_all_refused(server, {"Origin": origin}, 403, "42501", "--allow-origin")
    reply = server.http("OPTIONS", "/v1/sql", None, {"Origin": "https://other.example"})
    assert "Access-Control-Allow-Origin" not in reply.headers


def test_another_site_may_only_link_to_the_dashboard(server):
    headers = {"Sec-Fetch-Site": "cross-site"}
    assert server.http("GET", "/", None, headers).status == 200
    assert_refused(server.http("GET", "/v1/status", None, headers), 403, "42501")


def test_its_own_origin_and_a_listed_one_are_served(server):
    own = server.http("POST", "/v1/sql", "SELECT 1", {"Origin": f"http://127.0.0.1:{server.http_port}"})
    assert own.status == 200
    asked = server.http("OPTIONS", "/v1/sql", None, {"Origin": APP, "Access-Control-Request-Method": "POST"})
    assert asked.status == 204 and "content-type" in asked.headers["Access-Control-Allow-Headers"]
    for reply in (asked, *(server.http("POST", "/v1/sql", sql, {"Origin": APP}) for sql in ("SELECT 1", "SELEC"))):
        assert reply.headers["Access-Control-Allow-Origin"] == APP


def test_a_foreign_host_needs_a_password(server, locked):
    for host in ("shop.example", "localhost.shop.example", "127.0.0.1.shop.example"):
        assert_all_refused(server, {"Host": host, "Origin": f"http://{host}"}, 403, "42501", "VIEWMILL_ADMIN_PASSWORD")
        assert [server.http("GET", path, None, {"Host": host}).status for path in ("/", "/v1/login")] == [403, 403]
    for host in ("localhost:8642", "[::1]:8642"):
        assert server.http("GET", "/", None, {"Host": host}).status == 200
    assert locked.http("GET", "/", None, {"Host": "shop.example"}).status == 200


def test_the_password_over_http(locked):
    for given in ("", "Basic ???", basic("admin:"), basic("admin:wrong"), basic(f"ana:{PASSWORD}")):
        assert_all_refused(locked, {"Authorization": given}, 401, "28P01")
    nobody = {"Authorization": ""}
    assert locked.http("GET", "/v1/status", None, nobody).headers["WWW-Authenticate"].startswith("Basic ")
    assert [locked.http("GET", path, None, nobody).status for path in ("/healthz", "/readyz", "/")] == [200] * 3
    assert locked.http("POST", "/v1/sql", "SELECT 1").json()["rows"] == [[1]]
    assert_all_refused(locked, {"Origin": APP}, 403, "42501")


def test_the_password_over_the_postgresql_protocol(locked):
    assert locked.connect(require_auth="scram-sha-256").execute("SELECT 1").fetchone() == (1,)
    for wrong in ({"password": "wrong"}, {"user": "ana"}):
        with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
            locked.connect(**wrong)
    with pytest.raises(psycopg.OperationalError, match="no password supplied"):
        locked.connect(password=None)
    assert PASSWORD not in locked.stderr


def test_the_only_user_is_admin(server):
    with pytest.raises(psycopg.OperationalError, match="connect as admin"):
        server.connect(user="ana")


@pytest.mark.parametrize("env", [{}, {"VIEWMILL_ADMIN_PASSWORD": ""}], ids=["unset", "empty"])
@pytest.mark.parametrize("flag, other", [("--pg", "--http"), ("--http", "--pg")])
def test_beyond_loopback_it_refuses_before_binding(flag, other, env):
    # The port is taken, so a server with no such check would fail to bind rather than listen.
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"0.0.0.0:{taken.getsockname()[1]}"
        done = command("serve", "--in-memory", flag, address, other, "127.0.0.1:0", env=env)
    assert (done.returncode, done.stdout) == (1, "")
    assert flag in done.stderr and "VIEWMILL_ADMIN_PASSWORD" in done.stderr
    assert "cannot listen" not in done.stderr
