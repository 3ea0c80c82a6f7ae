"""Clusters of real processes: their results, their meeting, their secret, and the loss of one."""

import hmac
import json
import random
import signal
import socket
import ssl
import struct
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count, islice
from unittest.mock import patch

import psycopg
import pytest

from members import HOST, Members, assert_ends
from product import PATIENCE_SECONDS, command, environment, eventually, run, tls_flags
from refusal import refused

SHOPS = 40
REGIONS = {shop: f"r{shop % 3}" for shop in range(SHOPS - 5)}
SCRIPT = """
CREATE TABLE orders (id INT PRIMARY KEY, shop INT, amount INT, due TIMESTAMPTZ) {source};
CREATE TABLE shops (shop INT PRIMARY KEY, region TEXT);
INSERT INTO shops VALUES {shops};
CREATE MATERIALIZED VIEW sums AS SELECT shop, COUNT(*) AS n, SUM(amount) AS total FROM orders GROUP BY shop;
CREATE MATERIALIZED VIEW whole AS SELECT COUNT(*) AS n, MAX(amount) AS most FROM orders;
CREATE MATERIALIZED VIEW tops AS
SELECT shop, ARRAY_AGG(amount ORDER BY amount DESC LIMIT 3) AS top FROM orders GROUP BY shop;
CREATE MATERIALIZED VIEW leaders AS SELECT id, amount FROM orders ORDER BY amount DESC, id LIMIT 5;
CREATE MATERIALIZED VIEW regions AS
SELECT region, SUM(amount) AS total FROM orders LEFT JOIN shops USING (shop) GROUP BY region;
CREATE MATERIALIZED VIEW pending AS SELECT id, shop FROM orders WHERE due > now();
CREATE SINK sums_out FROM sums WITH (connector = 'file', path = 'sums');
"""
DUE = {False: "2001-01-01 00:00:00", True: "2201-01-01 00:00:00"}
COUNT = "CREATE TABLE t (n INT); CREATE MATERIALIZED VIEW v AS SELECT COUNT(*) AS n FROM t; "
ONE_COUNT = COUNT + "INSERT INTO t VALUES (1), (2), (3); SELECT * FROM v"
SECRET = "a secret of the tests"
UNPROVED = "it did not prove the same VIEWMILL_CLUSTER_SECRET"
# A process that has sent nothing for this long is lost.
SILENCE_SECONDS = 10


def script(source=""):
    return SCRIPT.format(source=source, shops=", ".join(map(str, REGIONS.items())))


def bag(rows):
    return Counter(tuple(tuple(value) if isinstance(value, list) else value for value in row) for row in rows)


class Orders:
    """A model of the table and its views."""

    def __init__(self):
        self.chance, self.ids, self.rows = random.Random(12), count(), {}

    def add(self, rows):
        draw = self.chance.randrange
        added = {key: (draw(SHOPS), draw(10_000), DUE[draw(4) == 0]) for key in islice(self.ids, rows)}
        self.rows |= added
        return [(key, *row) for key, row in added.items()]

    def change(self, rows):
        """One transaction that adds, changes and deletes orders, the greatest among them."""
        values, shop = ", ".join(map(str, self.add(rows))), self.chance.randrange(SHOPS)
        floor = sorted(amount for _, amount, _ in self.rows.values())[-rows // 10]
        self.rows = {
            key: (shop if key % 11 == shop % 11 else old, amount, due)
            for key, (old, amount, due) in self.rows.items()
            if amount < floor
        }
        return f"""BEGIN; INSERT INTO orders VALUES {values}; DELETE FROM orders WHERE amount >= {floor};
            UPDATE orders SET shop = {shop} WHERE id % 11 = {shop % 11}; COMMIT"""

    def views(self):
        shops, regions = defaultdict(list), Counter()
        for shop, amount, _ in self.rows.values():
            shops[shop].append(amount)
            regions[REGIONS.get(shop)] += amount
        ranked = sorted(((key, row[1]) for key, row in self.rows.items()), key=lambda pair: (-pair[1], pair[0]))
        return {
            "sums": bag((shop, len(amounts), sum(amounts)) for shop, amounts in shops.items()),
            "whole": bag([(len(ranked), ranked[0][1])]),
            "tops": bag((shop, sorted(amounts, reverse=True)[:3]) for shop, amounts in shops.items()),
            "leaders": bag(ranked[:5]),
            "regions": bag(regions.items()),
            "pending": bag((key, shop) for key, (shop, _, due) in self.rows.items() if due == DUE[True]),
        }

    def check(self, db):
        """Whole views, and then each group by its key."""
        views = self.views()
        assert {name: bag(db.execute(f"SELECT * FROM {name}")) for name in views} == views
        for name in ("sums", "tops"):
            keys = range(0, SHOPS + 1, 4)
            found = bag(row for key in keys for row in db.execute(f"SELECT * FROM {name} WHERE shop = {key}"))
            assert found == bag(row for row in views[name] if row[0] in keys)


def summed(changes):
    """The rows that pairs of a diff and a row leave. One that is lost or repeated shows in a count."""
    counts = Counter()
    for diff, row in changes:
        counts[tuple(row)] += diff
    return {row: times for row, times in counts.items() if times}


def delivered(folder):
    lines = (line for path in (folder / "sums").glob("[0-9]*") for line in path.read_text().splitlines())
    return summed((r["_diff"], (r["shop"], r["n"], int(r["total"]))) for r in map(json.loads, lines))


@pytest.fixture
def cluster(tmp_path):
    """`cluster(size, workers=1)` chooses addresses, and starts nothing."""
    with ExitStack() as stack:
        yield partial(Members, stack, tmp_path)


def finish(members):
    """The rows of the first process's `run`."""
    for member in members.started.values():
        assert_ends(member, 0)
    return [json.loads(line) for line in members.started[0].stdout.splitlines() if line]


@pytest.mark.parametrize(("size", "workers"), [(2, 2), (3, 1)])
def test_run_gives_one_machines_results(cluster, tmp_path, size, workers):
    orders, alone = Orders(), tmp_path / "alone"
    # The later records replace earlier ones.
    records = orders.add(5000)
    orders.ids = count(0, 3)
    records += orders.add(1000)
    alone.mkdir()
    for folder in (tmp_path, alone):
        lines = (",".join(map(str, record)) + "\n" for record in records)
        (folder / "orders.csv").write_text("id,shop,amount,due\n" + "".join(lines))
    views = orders.views()
    sql = script("WITH (connector = 'file', path = 'orders.csv')")
    sql += "".join(f"SELECT '{name}' AS name, * FROM {name} ORDER BY 2, 3;" for name in views)
    members = cluster(size, workers)
    members.start_workers()
    members.start(0, "run", "--format", "json", "--epoch-rows", "2500", *members.flags(), "-c", sql)
    rows = finish(members)
    assert rows == run(sql, "--workers", "1", cwd=alone)
    assert len(rows) == sum(map(len, views.values()))
    assert delivered(tmp_path) == views["sums"]


def test_serve_keeps_views_subscribers_and_sinks_fresh(cluster, tmp_path):
    orders, members = Orders(), cluster(2, 2)
    server = members.serve(script())
    db, seen = server.connect(), []
    db.execute(orders.change(1500))
    with server.request("GET", "/v1/views/tops/changes") as response:
        events = (json.loads(line[5:]) for line in response if line.startswith(b"data:"))
        for _ in range(3):
            seen += [(change["_diff"], (change["shop"], tuple(change["top"]))) for change in next(events)["changes"]]
            assert summed(seen) == orders.views()["tops"]
            db.execute(orders.change(200))
            orders.check(db)
    eventually(lambda: delivered(tmp_path), orders.views()["sums"])
    members.stop()


def test_rows_leave_and_errors_heal_on_every_process(cluster):
    sql = """
        CREATE TABLE t (id INT, until TIMESTAMPTZ);
        CREATE MATERIALIZED VIEW live AS SELECT id FROM t WHERE until > now();
        CREATE MATERIALIZED VIEW shares AS SELECT id, DIV(6, COUNT(*) - 2) AS share FROM t GROUP BY id;
    """
    server = cluster(2).serve(sql)
    db = server.connect()
    db.execute("INSERT INTO t VALUES " + ", ".join(f"({key}, now() + INTERVAL '1 day')" for key in range(20)))
    changes = server.connect().cursor().stream("SUBSCRIBE live")
    assert sorted(row[1:] for row in islice(changes, 20)) == [(1, key) for key in range(20)]
    # No statement follows this one, so only the clock can retract the rows.
    db.execute("UPDATE t SET until = now() + INTERVAL '0.3 seconds'")
    assert sorted(row[1:] for row in islice(changes, 20)) == [(-1, key) for key in range(20)]
    changes.close()
    for key in range(6):
        db.execute(f"INSERT INTO t VALUES ({key}, NULL)")
        with refused("22012"):
            db.execute("SELECT * FROM shares")
        db.execute(f"INSERT INTO t VALUES ({key}, NULL)")
        assert db.execute(f"SELECT share FROM shares WHERE id = {key}").fetchall() == [(6,)]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 0, 2), (2, 0, 1)], ids=str)
def test_processes_start_in_any_order_and_say_whom_they_wait_for(cluster, order):
    members = cluster(3)
    for turn, index in enumerate(order, 1):
        members.worker(index) if index else members.run(ONE_COUNT)
        if missing := ", ".join(map(members.name, sorted(order[turn:]))):
            for member in members.started.values():
                member.says(f"waiting for {missing}\n")
    assert finish(members) == [{"n": 3}]


def test_a_process_that_leaves_before_the_meeting_is_waited_for_again(cluster):
    members = cluster(3)
    first, early = members.run(ONE_COUNT), members.worker(1)
    first.says(f"waiting for {members.name(2)}\n")
    early.kill()
    eventually(lambda: first.stderr.endswith(f"waiting for {members.name(1)}, {members.name(2)}\n"))
    members.start_workers()
    assert finish(members) == [{"n": 3}]


def test_different_workers_are_refused_on_both_sides(cluster):
    members = cluster(2, 1)
    first = members.run(ONE_COUNT)
    members.workers = 3
    assert_ends(members.worker(1), 1, f"{members.name(0)} has --workers 1, and this one 3")
    assert_ends(first, 1, f"{members.name(1)} has --workers 3, and this one 1")


def test_a_different_number_of_peers_is_refused_on_both_sides(cluster):
    members = cluster(3)
    worker = members.worker(1)
    members.addresses.pop()
    assert_ends(members.run(ONE_COUNT), 1, f"{members.name(1)} has 3 addresses in --peers, and this one 2")
    assert_ends(worker, 1, f"{members.name(0)} has 2 addresses in --peers, and this one 3")


@contextmanager
def call(members, index):
    """A connection to a process that is waiting, and its greeting."""
    members.started[index].says("waiting for")
    with socket.create_connection((HOST, members.ports[index]), PATIENCE_SECONDS) as caller:
        with caller.makefile("rb") as lines:
            greeting = lines.readline()
        yield caller, greeting


def amended(greeting, words):
    """The greeting with other words at some places. Place 2 has the index of its process."""
    return b" ".join(words.get(place, word) for place, word in enumerate(greeting.split())) + b"\n"


def proof(secret, role, transcript):
    """A frame with a proof, as it is sent without TLS."""
    return struct.pack("<I", 32) + hmac.digest(b"viewmill " + secret.encode(), role + transcript, "sha256")


def prove(caller, heard, said, secret):
    """Plays a caller to the end of the handshake, and returns the answer to its proof."""
    caller.sendall(said + proof(secret, b"caller", said + heard))
    with caller.makefile("rb") as answer:
        return answer.read(36)


def with_secret(secret):
    """The workers and runs that are started in the block have it."""
    return patch("members.environment", partial(environment, {"VIEWMILL_CLUSTER_SECRET": secret}))


@pytest.mark.parametrize(
    ("place", "word", "complaint"),
    [(1, b"99.0.0", "runs version 99.0.0, and this one {}"), (5, b"7", "runs another build of version {}")],
    ids=["version", "hash"],
)
def test_another_build_is_refused(cluster, place, word, complaint):
    members, version = cluster(2), command("--version").stdout.split()[1]
    first = members.run(ONE_COUNT)
    with call(members, 0) as (caller, heard):
        prove(caller, heard, amended(heard, {2: b"1", place: word}), "")
        assert_ends(first, 1, f"{members.name(1)} {complaint.format(version)}")


def test_an_address_that_is_some_other_server_is_refused(cluster):
    members = cluster(2)
    with socket.create_server((HOST, members.ports[0])) as other:
        other.settimeout(PATIENCE_SECONDS)
        worker = members.worker(1)
        with other.accept()[0] as caller:
            caller.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            assert_ends(worker, 1, f"{members.addresses[0]} is not a Viewmill peer")


def test_an_address_that_is_in_use_is_named(cluster):
    members = cluster(2)
    with socket.create_server((HOST, members.ports[1])):
        assert_ends(members.worker(1), 1, f"listening on {members.addresses[1]}")


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("run --peers {0}", "from 2 to 256 addresses"),
        ("run --peers " + ",".join(["{0}"] * 257), "from 2 to 256 addresses"),
        ("run --peers {0},127.0.0.1", 'has "127.0.0.1"'),
        ("run --peers {0},127.0.0.1:0", 'has "127.0.0.1:0"'),
        ("run --peers {0},127.0.0.1:65536", 'has "127.0.0.1:65536"'),
        ("run --peers {0},{1},", 'has ""'),
        ("run --peers {0},{1},{0}", "has {0} twice"),
        ("run --peers {0},0.0.0.0:1", "set VIEWMILL_CLUSTER_SECRET"),
        ("worker --peers {0},{1} --index 1 --tls-cert certificate.pem", "--tls-key"),
        ("worker --peers {0},{1} --index 2", "--index must be from 1 to 1"),
        ("worker --peers {0},{1} --index 0", "--index"),
        ("worker --peers {0},{1}", "--index"),
        ("worker --index 1", "--peers"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_flags_are_refused(cluster, line, complaint):
    members = cluster(2)
    member = members.start(0, *line.format(*members.addresses).split())
    assert_ends(member, 2, complaint.format(*members.addresses))


@pytest.mark.parametrize("waiting", [0, 1])
def test_stray_clients_change_nothing(cluster, waiting):
    members = cluster(2)
    starts = [partial(members.run, ONE_COUNT), partial(members.worker, 1)]
    starts[waiting]()
    with ExitStack() as strays:
        for sent in (b"", b"viewmill", b"viewmill 1 x\n", b"GET / HTTP/1.1\r\n\r\n", b"\xff\xfe\n", bytes(1000)):
            strays.enter_context(call(members, waiting))[0].sendall(sent)
        for resets in (False, True):
            with call(members, waiting) as (caller, _):
                caller.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", resets, 0))
        members.started[waiting].says(f"turned away a caller from {HOST}: it is not a Viewmill peer")
        starts[1 - waiting]()
        assert finish(members) == [{"n": 3}]


def test_more_silent_callers_than_are_kept_do_not_stop_the_meeting(cluster):
    members = cluster(2)
    members.run(ONE_COUNT).says("waiting for")
    with ExitStack() as strays:
        for _ in range(550):
            strays.enter_context(socket.create_connection((HOST, members.ports[0]), PATIENCE_SECONDS))
        members.worker(1)
        assert finish(members) == [{"n": 3}]


@pytest.mark.parametrize("other", ["another secret", ""], ids=["wrong", "none"])
def test_a_worker_without_the_secret_is_turned_away_and_displaces_no_one(cluster, other):
    members = cluster(3)
    with with_secret(SECRET):
        first, real = members.run(ONE_COUNT), members.worker(1)
    first.says(f"waiting for {members.name(2)}\n")
    # It claims the place of one that has been met, and its --workers would end the meeting if it were believed.
    elsewhere = [members.addresses[0], *cluster(2).addresses]
    with with_secret(other):
        impostor = members.start(1, "worker", "--index", "1", "--workers", "7", "--peers", ",".join(elsewhere))
    members.started[1] = real
    first.says(f"turned away a caller from {HOST}: {UNPROVED}")
    impostor.says(f"could not meet {members.name(0)}: {UNPROVED}")
    assert impostor.process.poll() is None
    with with_secret(SECRET):
        members.worker(2)
    assert finish(members) == [{"n": 3}]
    assert all(SECRET not in member.stderr for member in members.started.values())


def test_a_proof_is_answered_only_if_it_is_right_and_holds_only_once(cluster):
    members = cluster(3)
    with with_secret(SECRET):
        first = members.run(ONE_COUNT)
    refusal = struct.pack("<I", 32) + bytes(32)
    with call(members, 0) as (caller, heard):
        said = amended(heard, {2: b"1"})
        assert SECRET.encode() not in heard
        assert prove(caller, heard, said, SECRET) == proof(SECRET, b"called", said + heard)
    with call(members, 0) as (caller, _):
        assert prove(caller, heard, said, SECRET) == refusal
    with call(members, 0) as (caller, heard):
        assert prove(caller, heard, said, "a guess") == refusal
    first.says(UNPROVED)


def test_a_worker_does_not_trust_a_first_process_that_sends_its_proof_back(cluster):
    members = cluster(2)
    with socket.create_server((HOST, members.ports[0])) as impostor, with_secret(SECRET):
        impostor.settimeout(PATIENCE_SECONDS)
        worker = members.worker(1)
        with impostor.accept()[0] as caller, caller.makefile("rb") as heard:
            caller.sendall(amended(heard.readline(), {2: b"0"}))
            caller.sendall(heard.read(36))
            worker.says(f"could not meet {members.name(0)}: {UNPROVED}")
    with with_secret(SECRET):
        members.run(ONE_COUNT)
    assert finish(members) == [{"n": 3}]


def own_certificate(folder, name):
    (folder / name).mkdir()
    return tls_flags(folder / name)


def start_with_tls(members, index, sql=None):
    """Each process has a certificate of its own, which no one vouches for."""
    words = ["worker", "--index", str(index)] if index else ["run", "--format", "json", "-c", sql]
    with with_secret(SECRET):
        return members.start(index, *words, *members.flags(), *own_certificate(members.folder, f"tls-{index}"))


def test_rows_cross_tls(cluster):
    members = cluster(3)
    sql = """
        CREATE TABLE t (n BIGINT, body TEXT);
        CREATE MATERIALIZED VIEW v AS SELECT n, MAX(body) AS body FROM t GROUP BY n;
        INSERT INTO t SELECT n, repeat('x', 500) FROM generate_series(1, 20000) AS g(n);
        SELECT COUNT(*) AS n, MIN(length(body)) AS shortest FROM v
    """
    for index in range(3):
        start_with_tls(members, index, sql)
    assert finish(members) == [{"n": 20000, "shortest": 500}]


def test_a_worker_without_tls_is_turned_away(cluster):
    members = cluster(2)
    first = start_with_tls(members, 0, ONE_COUNT)
    with with_secret(SECRET):
        plain = members.worker(1)
    first.says("only this process has --tls-cert")
    plain.says("only it has --tls-cert")
    plain.kill()
    start_with_tls(members, 1)
    assert finish(members) == [{"n": 3}]


def test_a_proof_holds_only_in_its_own_tls_session(cluster, tmp_path):
    """A proxy that ends TLS stands between the two, and passes on all that they say."""
    members, proxied = cluster(2), cluster(2)
    first = start_with_tls(members, 0, ONE_COUNT)
    _, certificate, _, key = own_certificate(tmp_path, "proxy")
    as_server, as_client = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    as_server.load_cert_chain(certificate, key)
    as_client.check_hostname, as_client.verify_mode = False, ssl.CERT_NONE
    with ExitStack() as stack:
        proxy = stack.enter_context(socket.create_server((HOST, proxied.ports[0])))
        proxy.settimeout(PATIENCE_SECONDS)
        first.says("waiting for")
        worker = start_with_tls(proxied, 1)
        to_worker = stack.enter_context(proxy.accept()[0])
        to_first, greeting = stack.enter_context(call(members, 0))
        with to_worker.makefile("rb") as lines:
            to_first.sendall(lines.readline())
        to_worker.sendall(greeting)
        to_worker = stack.enter_context(as_server.wrap_socket(to_worker, server_side=True))
        to_first = stack.enter_context(as_client.wrap_socket(to_first))
        for source, target in [(to_worker, to_first), (to_first, to_worker)]:
            with source.makefile("rb") as frames:
                target.sendall(frames.read(36))
        first.says(UNPROVED)
        worker.says(UNPROVED)


@pytest.mark.parametrize(
    ("size", "lost", "is_busy"),
    [(2, 0, False), (2, 1, False), (2, 0, True), (2, 1, True), (3, 0, False), (3, 2, True)],
)
def test_a_lost_process_stops_the_others(cluster, size, lost, is_busy):
    members, written = cluster(size), []
    db = members.serve(COUNT).connect()

    def write():
        with pytest.raises(psycopg.OperationalError):
            while True:
                written.append(db.execute("INSERT INTO t VALUES " + ", ".join(["(1)"] * 100)).rowcount)

    with ThreadPoolExecutor(1) as pool:
        writers = [pool.submit(write)] if is_busy else []
        try:
            eventually(lambda: len(written) >= 3 or not is_busy)
            members.started[lost].process.kill()
            members.assert_lost(lost)
        finally:
            members.started[0].process.kill()
    for writer in writers:
        writer.result()


@pytest.mark.parametrize(("size", "frozen"), [(2, 0), (2, 1), (3, 2)])
def test_a_frozen_process_is_named(cluster, size, frozen):
    members = cluster(size)
    members.serve(COUNT)
    members.started[frozen].process.send_signal(signal.SIGSTOP)
    started = time.monotonic()
    for index in set(range(size)) - {frozen}:
        assert_ends(
            members.started[index], 1, f"error: the cluster has lost {members.name(frozen)}: it has been silent"
        )
    assert time.monotonic() - started < 3 * SILENCE_SECONDS


def test_a_frozen_worker_holds_up_no_query_or_signal_for_ever(cluster):
    members = cluster(2)
    server = members.serve(COUNT)
    db = server.connect()
    members.started[1].process.send_signal(signal.SIGSTOP)
    assert db.execute("SELECT 1").fetchall() == [(1,)]
    server.stop()
    assert f"has lost {members.name(1)}" in server.stderr


def test_neither_a_quiet_cluster_nor_a_paused_one_raises_an_alarm(cluster):
    quiet, paused = cluster(2), cluster(2)
    servers = [members.serve(COUNT) for members in (quiet, paused)]
    for member in paused.started.values():
        member.process.send_signal(signal.SIGSTOP)
    time.sleep(SILENCE_SECONDS + 3)
    # The first to wake has heard nothing for longer than the limit, by any clock.
    for member in paused.started.values():
        member.process.send_signal(signal.SIGCONT)
        time.sleep(2)
    for members, server in zip((quiet, paused), servers, strict=True):
        assert server.sql("INSERT INTO t VALUES (1); SELECT n FROM v") == [(1,)]
        members.stop()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
def test_a_waiting_worker_ends_cleanly_at_a_signal(cluster, number):
    worker = cluster(2).worker(1)
    worker.says("waiting for")
    worker.process.send_signal(number)
    assert_ends(worker, 0, "stopping at a signal")


def test_a_worker_that_is_stopped_alone_is_lost_to_the_first(cluster):
    members = cluster(2)
    server, worker = members.serve(COUNT), members.started[1]
    worker.process.terminate()
    assert_ends(worker, 0, "stopping at a signal")
    assert_ends(server, 1, f"has lost {members.name(1)}")


def test_a_signal_to_every_process_at_once_ends_them_in_order(cluster):
    members = cluster(3)
    members.serve(COUNT)
    for index in (1, 2):
        members.started[index].says("the cluster has met")
    for index in (1, 2):
        members.started[index].process.terminate()
    members.stop()


def test_a_run_that_fails_lets_its_workers_go(cluster):
    members = cluster(2)
    worker = members.worker(1)
    assert_ends(members.run(COUNT + "SELECT * FROM absent"), 1, "absent")
    assert_ends(worker, 0, "the first process has stopped")


def test_a_restart_at_another_size_loses_and_repeats_nothing(cluster, tmp_path):
    orders = Orders()
    for turn, (size, workers) in enumerate([(2, 2), (3, 1), (1, 2)]):
        members = cluster(size, workers)
        db = members.serve(None if turn else script(), "--data-dir", "data").connect()
        if turn:
            orders.check(db)
        # The next start finds some changes in a checkpoint, and after a kill some only in the log.
        db.execute(orders.change(400))
        db.execute("CHECKPOINT")
        db.execute(orders.change(100))
        orders.check(db)
        if turn:
            members.stop()
            assert delivered(tmp_path) == orders.views()["sums"]
        else:
            members.started[1].process.kill()
            members.assert_lost(1)
