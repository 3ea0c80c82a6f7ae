"""The dashboard's own login: its routes, its cookie, and all that ends it."""

import json
from http.cookies import SimpleCookie

import pytest

from product import basic, eventually, tls_flags
from readers import new_user, password
from refusal import assert_refused

SCRIPT = f"""
    CREATE TABLE notes (owner TEXT);
    INSERT INTO notes VALUES ('ana'), ('bo');
    {new_user("ana")} {new_user("bo")}
    GRANT SELECT ON notes TO PUBLIC;
    CREATE ROW ACCESS POLICY own ON notes GRANT TO (ana, bo) FILTER USING (owner = current_user());
"""
GUARDED = {"VIEWMILL_ADMIN_PASSWORD": password("admin")}
OTHER_ORIGIN = "https://app.example"


class Browser:
    """It keeps the cookie that it is given, and sends no password but in a login."""

    def __init__(self, server, cookie=""):
        self.server = server
        self.cookie = cookie

    def send(self, method, path, body=None, **headers):
        own = {"Viewmill-Page": "1", "Content-Type": "application/json", "Cookie": self.cookie, "Authorization": ""}
        reply = self.server.http(method, path, None if body is None else json.dumps(body), own | headers)
        if "Set-Cookie" in reply.headers:
            self.cookie = reply.headers["Set-Cookie"].partition(";")[0]
        return reply

    def log_in(self, user):
        reply = self.send("POST", "/v1/login", {"user": user, "password": password(user)})
        assert reply.status == 200, reply.text
        return self

    def view_as(self, user):
        return self.send("POST", "/v1/login/as", {"user": user})

    def notes(self, **headers):
        """Whose notes it is shown, or else the status of the refusal."""
        reply = self.send("POST", "/v1/sql", {"sql": "SELECT owner FROM notes ORDER BY owner"}, **headers)
        return [owner for (owner,) in reply.json()["rows"]] if reply.status == 200 else reply.status

    def copy(self):
        return Browser(self.server, self.cookie)


@pytest.fixture
def server(serve):
    return serve(SCRIPT, env=GUARDED)


@pytest.mark.parametrize("has_tls", [False, True])
def test_a_login_gives_a_cookie_that_no_script_or_other_site_gets(serve, tmp_path, has_tls):
    browser = Browser(serve(SCRIPT, *(tls_flags(tmp_path) if has_tls else ()), env=GUARDED))
    reply = browser.send("POST", "/v1/login", {"user": "ana", "password": password("ana")})
    identity = {"user": "ana", "viewer": None, "can_log_out": True}
    assert reply.json() == browser.send("GET", "/v1/login").json() == identity
    (cookie,) = SimpleCookie(reply.headers["Set-Cookie"]).values()
    assert (cookie["httponly"], cookie["samesite"], bool(cookie["secure"])) == (True, "Strict", has_tls)
    assert len(cookie.value) >= 32 and cookie.value not in reply.text + browser.server.stderr
    assert browser.notes() == ["ana"]


def test_the_page_is_refused_with_no_prompt_and_other_clients_with_one(server):
    browser = Browser(server)
    assert browser.send("GET", "/").status == 200
    for path in ("/v1/login", "/v1/status"):
        reply = browser.send("GET", path)
        assert_refused(reply, 401, "28")
        assert "WWW-Authenticate" not in reply.headers and "Set-Cookie" not in reply.headers
    assert server.http("GET", "/v1/status", None, {"Authorization": ""}).headers["WWW-Authenticate"].startswith("Basic")


def test_a_password_that_the_browser_remembers_does_not_outrank_the_pages_login(server):
    remembered = basic("bo", password("bo"))
    assert Browser(server).notes(**remembered) == 401
    assert Browser(server).log_in("ana").notes(**remembered) == ["ana"]


def test_a_wrong_password_and_an_unknown_user_get_the_same_answer(server):
    browser = Browser(server)
    wrong, unknown = (browser.send("POST", "/v1/login", {"user": user, "password": "no"}) for user in ("ana", "cy"))
    assert_refused(wrong, 401, "28")
    assert (unknown.status, unknown.body) == (401, wrong.body)
    assert browser.cookie == ""


@pytest.mark.parametrize("body", [None, "hunter2", {"password": "hunter2"}, {"user": "ana", "password": ["hunter2"]}])
def test_a_malformed_login_is_refused_and_not_repeated(server, body):
    reply = Browser(server).send("POST", "/v1/login", body)
    assert_refused(reply, 400, "22", "user and password")
    assert "hunter2" not in reply.text + server.stderr


def test_a_logout_ends_that_login_on_the_server_and_no_other(server):
    browser, other = Browser(server).log_in("ana"), Browser(server).log_in("ana")
    kept = browser.copy()
    reply = browser.send("POST", "/v1/logout")
    assert reply.json() == {} and "Max-Age=0" in reply.headers["Set-Cookie"]
    assert (browser.notes(), kept.notes(), other.notes()) == (401, 401, ["ana"])
    assert browser.send("POST", "/v1/logout").status == 200


def test_another_login_ends_the_last(server):
    browser = Browser(server).log_in("ana")
    kept = browser.copy()
    assert (browser.log_in("bo").notes(), kept.notes()) == (["bo"], 401)


@pytest.mark.parametrize(
    "change",
    [
        f"ALTER USER ana PASSWORD '{password('bo')}'",
        f"DROP ALL ROW ACCESS POLICIES ON notes; DROP USER ana; {new_user('ana')}",
    ],
)
def test_a_new_password_or_a_dropped_user_ends_the_login(server, change):
    ana, bo = Browser(server).log_in("ana"), Browser(server).log_in("bo")
    server.sql(change)
    assert (ana.notes(), ana.send("GET", "/v1/login").status) == (401, 401)
    assert bo.send("GET", "/v1/login").json()["user"] == "bo"


def test_a_user_who_changes_their_password_in_the_page_ends_their_other_logins(server):
    one, other = Browser(server).log_in("ana"), Browser(server).log_in("ana")
    assert one.send("POST", "/v1/sql", {"sql": "ALTER USER ana PASSWORD 'another'"}).status == 200
    assert (one.notes(), other.notes()) == (401, 401)


def test_a_logout_ends_the_logins_subscriptions(server):
    browser = Browser(server).log_in("ana")
    with server.request(
        "GET", "/v1/views/notes/changes", None, {"Viewmill-Page": "1", "Cookie": browser.cookie}
    ) as events:
        assert b'"changes":[{"owner":"ana","_diff":1}]' in events.readline()
        browser.send("POST", "/v1/logout")
        server.sql("INSERT INTO notes VALUES ('ana')")
        rest = events.read().decode()
    assert "event: error" in rest and "owner" not in rest


def test_a_restart_ends_every_login(serve):
    server = serve(SCRIPT, "--data-dir", "data", env=GUARDED)
    token = Browser(server).log_in("ana").cookie.partition("=")[2]
    server.kill()
    server = serve(None, "--data-dir", "data", env=GUARDED)
    name = Browser(server).log_in("ana").cookie.partition("=")[0]
    assert Browser(server, f"{name}={token}").notes() == 401


def test_admin_views_as_another_user_and_comes_back(server):
    browser = Browser(server).log_in("admin")
    as_admin = browser.copy()
    assert browser.view_as("ana").json() == {"user": "ana", "viewer": "admin", "can_log_out": True}
    assert (browser.notes(), as_admin.notes()) == (["ana"], 401)
    assert_refused(browser.send("POST", "/v1/sql", {"sql": "DELETE FROM notes"}), 403, "42501")
    assert not browser.send("GET", "/v1/status").json()["users"]
    assert_refused(browser.view_as("cy"), 404, "42704", "cy")
    assert browser.view_as("bo").status == 200
    assert browser.notes() == ["bo"]
    assert browser.view_as(None).json() == {"user": "admin", "viewer": None, "can_log_out": True}
    assert browser.notes() == ["ana", "bo"]
    assert {"ana", "bo"} <= set(browser.send("GET", "/v1/status").json()["users"])
    eventually(lambda: "admin views the dashboard as bo" in server.stderr)


def test_only_admin_views_as_another(server):
    ana = Browser(server).log_in("ana")
    for user in ("bo", "admin", "cy", None):
        assert_refused(ana.view_as(user), 403, "42501")
        assert_refused(Browser(server).view_as(user), 401, "28")
    assert ana.notes() == ["ana"]


@pytest.mark.parametrize("user", ["admin", "ana"])
def test_viewing_as_another_ends_with_either_password(server, user):
    browser = Browser(server).log_in("admin")
    assert browser.view_as("ana").status == 200
    server.sql(f"ALTER USER {user} PASSWORD 'another'")
    assert (browser.notes(), browser.view_as(None).status) == (401, 401)


def test_with_no_password_the_page_is_admins_until_another_logs_in(serve):
    browser = Browser(serve(SCRIPT))
    admin = {"user": "admin", "viewer": None, "can_log_out": False}
    assert browser.send("GET", "/v1/login").json() == admin
    assert browser.cookie and browser.notes() == ["ana", "bo"]
    assert browser.log_in("ana").notes() == ["ana"]
    assert_refused(browser.view_as("bo"), 403, "42501")
    browser.send("POST", "/v1/logout")
    assert browser.send("GET", "/v1/login").json() == admin


def test_another_origin_neither_uses_the_cookie_nor_gets_one(serve):
    server = serve(SCRIPT, "--allow-origin", OTHER_ORIGIN, env=GUARDED)
    browser = Browser(server).log_in("admin")
    cookie = browser.cookie
    assert browser.notes(Origin="https://unlisted.example") == 403
    assert browser.notes(**{"Sec-Fetch-Site": "same-site"}) == 403
    assert browser.notes(Origin=OTHER_ORIGIN) == 401
    assert browser.send("POST", "/v1/login/as", {"user": "ana"}, Origin=OTHER_ORIGIN).status == 401
    browser.send("POST", "/v1/login", {"user": "bo", "password": password("bo")}, Origin=OTHER_ORIGIN)
    browser.send("POST", "/v1/logout", Origin=OTHER_ORIGIN)
    assert browser.cookie == cookie
    assert browser.notes(Origin=f"http://{server.host}:{server.http_port}") == ["ana", "bo"]


def test_two_servers_on_one_host_keep_their_logins_apart(serve):
    ana, bo = (Browser(serve(SCRIPT, env=GUARDED)).log_in(user) for user in ("ana", "bo"))
    assert ana.cookie.partition("=")[0] != bo.cookie.partition("=")[0]
    ana.cookie = bo.cookie = f"{ana.cookie}; {bo.cookie}"
    assert (ana.notes(), bo.notes()) == (["ana"], ["bo"])
