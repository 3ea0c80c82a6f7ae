"""What a source needs to be let in: ACLs, the system's certificate authorities, and OAuth's tokens."""

import base64
import json
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import pytest
from confluent_kafka import TopicPartition

from broker import Broker
from certificates import Authority
from product import basic, eventually, run
from topics import comes_to, fails, has_status, numbered, parsed

CLIENT, SECRET = "viewmill", "a-dummy-secret"


def table(options, columns="n INT"):
    return f"CREATE TABLE t ({columns}) WITH ({options});"


@pytest.fixture
def topic(broker):
    """One that holds a 1."""
    name = broker.create_topic()
    broker.produce(name, numbered(1))
    return name


class Issuer:
    """An OAuth server with TLS, whose unsigned tokens name the broker's superuser."""

    def __init__(self, folder):
        self.authority = Authority(folder)
        self.life_seconds = 600
        self.forms = []
        issuer = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                issuer.forms.append(parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode()))
                is_known = self.headers["Authorization"] == basic(CLIENT, SECRET)["Authorization"]
                data = json.dumps(issuer.grant() if is_known else {"error": "invalid_client"}).encode()
                self.send_response(200 if is_known else 401)
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)

            def log_message(self, *_):
                pass

        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*self.authority.issue("issuer"))
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.socket = tls.wrap_socket(self.server.socket, server_side=True)
        self.url = f"https://127.0.0.1:{self.server.server_port}/token"
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()

    def grant(self):
        now = int(time.time())
        parts = {"alg": "none"}, {"sub": Broker.SUPERUSER, "iat": now - 1, "exp": now + self.life_seconds}
        token = "".join(
            base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts
        )
        return {"access_token": token, "token_type": "Bearer", "expires_in": self.life_seconds}

    def options(self, broker, topic, secret=SECRET):
        return f"""{bearer(broker, topic)}, "kafka.sasl.oauthbearer.method" = 'oidc',
            "kafka.sasl.oauthbearer.token.endpoint.url" = '{self.url}',
            "kafka.https.ca.location" = '{self.authority.pem}', "kafka.sasl.oauthbearer.scope" = 'read write',
            "kafka.sasl.oauthbearer.client.id" = '{CLIENT}', "kafka.sasl.oauthbearer.client.secret" = '{secret}'"""


@pytest.fixture
def issuer(tmp_path):
    started = Issuer(tmp_path / "issuer")
    yield started
    started.server.shutdown()
    started.server.server_close()


def bearer(broker, topic):
    return f"""connector = 'kafka', brokers = '{broker.sasl_address}', topic = '{topic}',
        "kafka.security.protocol" = 'SASL_SSL', "kafka.ssl.ca.location" = '{broker.authority}',
        "kafka.sasl.mechanism" = 'OAUTHBEARER'"""


@pytest.mark.parametrize("columns", ["n INT", "n INT PRIMARY KEY"])
def test_a_source_needs_only_read_on_its_topic(broker, topic, serve, columns):
    user = broker.new_user()
    broker.allow(user, "Read", "topic", topic)
    server = serve(table(user.options(topic), columns))
    comes_to(server, 1)
    broker.produce(topic, numbered(2))
    comes_to(server, 1, 2)
    assert has_status(server, "sources", "running") == ""
    assert "retrying" not in server.stderr


def test_a_missing_acl_is_named_and_can_be_granted(broker, topic, serve):
    user = broker.new_user()
    fails(table(user.options(topic)), topic, "ACL")
    broker.allow(user, "Describe", "topic", topic)
    server = serve(table(user.options(topic)))
    has_status(server, "sources", "retrying", topic, "partition 0", "ACL")
    broker.allow(user, "Read", "topic", topic)
    comes_to(server, 1)
    has_status(server, "sources", "running")


def test_commits_that_the_acls_deny_are_logged_and_stop_nothing(broker, topic, serve):
    user, group = broker.new_user(), f"group-{topic}"
    broker.allow(user, "Read", "topic", topic)
    broker.allow(user, "Describe", "group", group)
    server = serve(table(f"""{user.options(topic)}, "kafka.group.id" = '{group}'"""))
    eventually(lambda: f'offsets are not committed to group "{group}"' in server.stderr)
    broker.allow(user, "Read", "group", group)
    broker.produce(topic, numbered(2))
    comes_to(server, 1, 2)
    consumer = broker.consumer({"group.id": group})
    eventually(lambda: consumer.committed([TopicPartition(topic, 0)], 60)[0].offset, 2)
    consumer.close()


def test_the_systems_authorities_are_trusted(broker, topic, tmp_path):
    options = f"""connector = 'kafka', brokers = '{broker.sasl_address}', topic = '{topic}',
        "kafka.security.protocol" = 'SASL_SSL', "kafka.sasl.mechanism" = 'PLAIN',
        "kafka.sasl.username" = '{Broker.SUPERUSER}', "kafka.sasl.password" = '{Broker.PASSWORD}'"""
    script, stranger = table(options) + "SELECT * FROM t", Authority(tmp_path / "stranger").pem
    # OpenSSL reads SSL_CERT_DIR too, but finds nothing there that is not named by its hash.
    system = tmp_path / "system"
    system.mkdir()
    env = {"SSL_CERT_FILE": str(stranger), "SSL_CERT_DIR": str(system)}
    fails(script, "certificate", env=env)
    (system / "broker.pem").write_bytes(broker.authority.read_bytes())
    assert run(script, env=env) == numbered(1)


def test_a_source_and_a_sink_log_in_by_oauth(broker, topic, issuer):
    out = f"{topic}-out"
    run(f"{table(issuer.options(broker, topic))} CREATE SINK s FROM t WITH ({issuer.options(broker, out)})")
    assert [value["n"] for _, value in parsed(broker.read(out))] == [1]
    assert issuer.forms[0] == {"grant_type": ["client_credentials"], "scope": ["read write"]}


def test_a_token_is_renewed_before_it_expires(broker, topic, issuer, serve):
    issuer.life_seconds = 4
    server = serve(table(issuer.options(broker, topic)))
    comes_to(server, 1)
    eventually(lambda: len(issuer.forms) >= 3)
    broker.produce(topic, numbered(2))
    comes_to(server, 1, 2)


def test_a_wrong_client_secret_is_named_and_not_shown(broker, topic, issuer, serve):
    script = table(issuer.options(broker, topic, "out-of-date"))
    assert "out-of-date" not in fails(script, issuer.url, "401", "invalid_client")
    has_status(serve(script), "sources", "retrying", "OAuth", "invalid_client")


def test_oauth_options_that_are_refused(broker, topic, issuer):
    fails(table(bearer(broker, topic)), "sasl.oauthbearer.method", "oidc")
    fails(table(f"""{bearer(broker, topic)}, "kafka.sasl.oauthbearer.method" = 'oidc'"""), "token.endpoint.url")
    extensions = "\"kafka.sasl.oauthbearer.extensions\" = 'a=b'"
    fails(table(f"{issuer.options(broker, topic)}, {extensions}"), "extensions", "not supported")
    assert issuer.forms == []
