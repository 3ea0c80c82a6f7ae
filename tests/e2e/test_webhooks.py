"""Sinks that post to a URL: what a receiver gets, held against a model, through faults of either side."""

import itertools
import random
import shutil
import time
from collections import Counter

import psycopg
import pytest

from certificates import Authority
from product import command, eventually, run
from receiver import DROP, HANG, Answer, Receiver
from refusal import refused

TABLE = "CREATE TABLE t (id INT PRIMARY KEY, v TEXT);"
DURABLE = ("--data-dir", "data")
SECRET = "hush-7f3a9c"


@pytest.fixture
def receivers():
    """Makes receivers. A test names it before `serve`, so that its servers are gone before the ports are free."""
    made = []

    def make(identity=None, listening=True):
        made.append(Receiver(identity))
        if listening:
            made[-1].listen()
        return made[-1]

    yield make
    for each in made:
        each.stop()


@pytest.fixture
def receiver(receivers):
    return receivers()


def hook(url, *options, source="FROM t", name="s", verb="CREATE"):
    listed = ", ".join(["connector = 'http'", f"url = '{url}'", *options])
    return f"{verb} SINK {name} {source} WITH ({listed});"


def change(number, text, diff=1):
    return {"id": number, "v": text, "_diff": diff}


def state(server):
    return server.sql("SELECT status, error FROM information_schema.sinks WHERE name = 's'")[0]


def stall(server):
    """The cause, once the sink has stalled."""
    return eventually(lambda: (now := state(server))[0] == "stalled" and now[1])


def wait_for(receiver, number):
    """Requests come in order, so all that was written before the row of that id has come as well."""
    eventually(lambda: any(each["id"] == number for each in receiver.changes()))


def applied(changes):
    """The rows that the changes leave. No row may ever go more often than it came."""
    rows = Counter()
    for each in changes:
        row = tuple(value for name, value in each.items() if name != "_diff")
        rows[row] += each["_diff"]
        assert each["_diff"] != 0 and rows[row] >= 0, each
    return +rows


def epochs(receiver):
    """The changes of each epoch, once their order and their headers have been checked."""
    groups = [list(group) for _, group in itertools.groupby(receiver.distinct(), lambda request: request.epoch)]
    numbers = [group[0].epoch for group in groups]
    assert numbers == sorted(set(numbers))
    found = []
    for group in groups:
        assert [request.complete for request in group] == [False] * (len(group) - 1) + [True]
        found.append([each for request in group for each in request.changes])
        signs = [each["_diff"] > 0 for each in found[-1]]
        assert signs == sorted(signs), "retractions come first"
    return found


def stored(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def shown(server):
    """All that a server says of the sink `s`."""
    answers = [server.sql("SHOW CREATE SINK s"), server.sql("SELECT * FROM information_schema.sinks")]
    pages = [server.http("GET", path).text for path in ("/v1/status", "/metrics")]
    return f"{answers} {pages} {server.printed} {server.stderr}"


def test_the_manuals_example_gives_the_manuals_body(receiver, serve):
    alerts = hook(
        f"{receiver.url}?shop=a%20b",
        "\"header.Authorization\" = env('HOOK_TOKEN')",
        "\"header.X-Shop\" = 'Oslo'",
        source="AS SELECT item, units FROM stock WHERE units < 5",
    )
    serve(
        f"CREATE TABLE stock (item TEXT PRIMARY KEY, units INT); {alerts} INSERT INTO stock VALUES ('kettle', 3);",
        env={"HOOK_TOKEN": "Bearer abc"},
    )
    eventually(receiver.changes)
    (request,) = receiver.requests
    assert request.body == b'{"epoch":%d,"changes":[{"item":"kettle","units":3,"_diff":1}]}' % request.epoch
    assert (request.method, request.path, request.complete) == ("POST", "/hook?shop=a%20b", True)
    wanted = {"Content-Type": "application/json", "Authorization": "Bearer abc", "X-Shop": "Oslo"}
    assert {name: request.headers[name] for name in wanted} == wanted


def test_odd_names_and_values_make_valid_json(receiver, serve):
    text = 'a"b\\c\n\t\x01\x7f\u2028 é 😀'
    server = serve(f"""
        CREATE TABLE t ("a""b\\" TEXT, epoch BIGINT, changes DOUBLE[], pair STRUCT<n INT, word TEXT>, doc JSONB);
        {hook(receiver.url)}
    """)
    values = """%s, 9223372036854775807, '{NaN,Infinity,-Infinity,0.1,NULL}', ROW(1, NULL), '{"a": [null]}'"""
    server.sql(f"INSERT INTO t VALUES ({values})", [text])
    floats = ["NaN", "Infinity", "-Infinity", 0.1, None]
    row = {'a"b\\': text, "epoch": 2**63 - 1, "changes": floats, "pair": {"n": 1, "word": None}, "doc": {"a": [None]}}
    assert eventually(receiver.changes) == [row | {"_diff": 1}]


def test_each_transaction_is_one_netted_epoch_as_in_a_model(receiver, serve):
    server = serve(f"""{TABLE} INSERT INTO t VALUES (0, 'a'), (1, 'a'), (2, NULL);
        {hook(receiver.url, source="AS SELECT id % 3 AS id, v FROM t")}
    """)
    dice, db = random.Random(1), server.connect()
    model, before, wanted = {0: "a", 1: "a", 2: None}, Counter(), []

    def note():
        nonlocal before
        after = Counter((number % 3, text) for number, text in model.items())
        difference = {row: after[row] - before[row] for row in after | before if after[row] != before[row]}
        wanted.extend([difference] if difference else [])
        before = after

    note()
    for _ in range(120):
        with db.transaction():
            for _ in range(dice.randrange(1, 6)):
                number = dice.randrange(12)
                db.execute("DELETE FROM t WHERE id = %s", [number])
                model.pop(number, None)
                if dice.random() < 0.7:
                    model[number] = dice.choice(["a", "b", None])
                    db.execute("INSERT INTO t VALUES (%s, %s)", [number, model[number]])
        note()
    db.execute("INSERT INTO t VALUES (99, 'last')")
    wanted.append({(0, "last"): 1})
    eventually(lambda: change(0, "last") in receiver.changes())
    got = epochs(receiver)
    assert [{(each["id"], each["v"]): each["_diff"] for each in changes} for changes in got] == wanted
    assert [len(changes) for changes in got] == [len(difference) for difference in wanted]
    assert len(receiver.requests) == len(wanted)


@pytest.mark.parametrize("limit", [256, 5000])
def test_a_large_epoch_is_cut_under_the_limit(receiver, serve, limit):
    server = serve(TABLE + hook(receiver.url, f"max_request_bytes = {limit}"))
    server.sql("INSERT INTO t SELECT n, repeat('é\"', n % 30) FROM generate_series(1, 400) g(n)")
    server.sql("UPDATE t SET v = v || '!'")
    server.sql("INSERT INTO t VALUES (0, '')")
    wait_for(receiver, 0)
    assert max(len(request.body) for request in receiver.requests) <= limit
    assert len(receiver.requests) == len(receiver.distinct()) > 3
    assert [len(changes) for changes in epochs(receiver)] == [400, 800, 1]
    assert applied(receiver.changes()) == Counter([(0, ""), *((n, 'é"' * (n % 30) + "!") for n in range(1, 401))])


def test_a_row_that_just_fits_is_sent(receiver, serve):
    size = 256 - len('{"epoch":9,"changes":[{"id":1,"v":"","_diff":1}]}')
    server = serve(f"{TABLE} {hook(receiver.url, 'max_request_bytes = 256')}")
    server.sql(f"INSERT INTO t VALUES (1, repeat('x', {size}))")
    eventually(lambda: receiver.requests or state(server)[0] == "stalled")
    assert receiver.changes() == [change(1, "x" * size)], state(server)


@pytest.mark.parametrize("flags", [(), DURABLE], ids=["memory", "folder"])
def test_a_row_that_is_too_large_stalls_until_the_limit_is_raised(receiver, serve, flags):
    server = serve(TABLE + hook(receiver.url, "max_request_bytes = 256"), *flags)
    server.sql("INSERT INTO t VALUES (-1, 'before')")
    server.sql("INSERT INTO t SELECT n, repeat('x', IF(n = 30, 1000, 20)) FROM generate_series(1, 60) g(n)")
    server.sql("INSERT INTO t VALUES (0, 'after')")
    assert "max_request_bytes" in stall(server)
    server.sql(hook(receiver.url, "max_request_bytes = 2000", verb="CREATE OR REPLACE"))
    wait_for(receiver, 0)
    rows = [(-1, "before"), (0, "after"), *((n, "x" * (1000 if n == 30 else 20)) for n in range(1, 61))]
    assert applied(receiver.changes()) == Counter(rows)
    assert [len(changes) for changes in epochs(receiver)] == [1, 60, 1]
    eventually(lambda: state(server), ("running", None))


@pytest.mark.parametrize("limits", [(256, 2000), (2000, 256)], ids=["raised", "lowered"])
def test_a_limit_that_changes_within_an_epoch_sends_no_change_under_two_keys(receiver, serve, limits):
    receiver.answer_in_turn(200, 200, then=413)
    server = serve(TABLE + hook(receiver.url, f"max_request_bytes = {limits[0]}"), *DURABLE)
    server.sql("INSERT INTO t SELECT n, 'x' FROM generate_series(1, 300) g(n)")
    assert "413" in stall(server)
    server.sql(hook(receiver.url, f"max_request_bytes = {limits[1]}", verb="CREATE OR REPLACE"))
    receiver.answer_in_turn()
    server.sql("INSERT INTO t VALUES (0, 'x')")
    wait_for(receiver, 0)
    assert applied(receiver.changes()) == Counter((n, "x") for n in range(301))


def test_a_lower_limit_gets_past_a_receiver_that_refuses_large_bodies(receiver, serve):
    receiver.answer = lambda request: 413 if len(request.body) > 1000 else 200
    server = serve(TABLE + hook(receiver.url), *DURABLE)
    server.sql("INSERT INTO t SELECT n, 'x' FROM generate_series(1, 300) g(n)")
    assert "413" in stall(server)
    server.sql(hook(receiver.url, "max_request_bytes = 1000", verb="CREATE OR REPLACE"))
    eventually(lambda: applied(receiver.changes()), Counter((n, "x") for n in range(1, 301)))


@pytest.mark.parametrize("fault", [500, 404, 429, DROP, HANG])
def test_a_request_that_fails_is_sent_again_as_it_was_and_holds_up_the_next(receiver, serve, fault):
    receiver.answer_in_turn(204, fault, fault, Answer(202, body=b"x" * 100_000), fault, 299)
    timeout = "timeout = '300ms'" if fault == HANG else "timeout = '100s'"
    server = serve(TABLE + hook(receiver.url, timeout, "max_request_bytes = 256"))
    server.sql("INSERT INTO t SELECT n, repeat('x', 150) FROM generate_series(1, 3) g(n)")
    server.sql("INSERT INTO t VALUES (0, '')")
    wait_for(receiver, 0)
    requests = list(receiver.requests)
    for request, following in itertools.pairwise(requests):
        if not request.taken:
            assert (following.key, following.body) == (request.key, request.body)
    if fault != HANG:
        assert sum(request.taken for request in requests) == 4
    assert applied(receiver.changes()) == Counter([(0, ""), *((n, "x" * 150) for n in (1, 2, 3))])
    eventually(lambda: state(server), ("running", None))


def test_keys_differ_between_sinks_and_between_servers(receiver, serve):
    script = f"{TABLE} INSERT INTO t VALUES (1, 'a'); {hook(receiver.url)} {hook(receiver.url, name='other')}"
    run(script)
    run(script)
    server = serve(script)
    eventually(lambda: len(receiver.requests), 6)
    server.sql(f"DROP SINK s; {hook(receiver.url)}")
    eventually(lambda: len(receiver.requests), 7)
    assert receiver.changes() == [change(1, "a")] * 7


@pytest.mark.parametrize("checkpoint", [False, True], ids=["log", "checkpoint"])
@pytest.mark.parametrize("workers", ["1", "3"])
def test_an_epoch_that_a_kill_cut_short_comes_again_in_the_same_requests(receiver, serve, workers, checkpoint):
    receiver.answer_in_turn(200, 200, 200, then=HANG)
    sums = "AS SELECT id % 150 AS id, MAX(v) AS v FROM t GROUP BY 1"
    script = f"""{TABLE} INSERT INTO t SELECT n, 'v' || n FROM generate_series(100, 399) g(n);
        {hook(receiver.url, "max_request_bytes = 400", source=sums)}
    """
    server = serve(script, *DURABLE, "--workers", "1")
    eventually(lambda: len(receiver.requests) > 3)
    server.sql("UPDATE t SET v = 'w' WHERE id < 200")
    if checkpoint:
        server.sql("CHECKPOINT")
    server.kill()
    receiver.answer_in_turn()
    server = serve(script, *DURABLE, "--workers", workers)
    server.sql("INSERT INTO t VALUES (-1, 'last')")
    wait_for(receiver, -1)
    assert [len(changes) for changes in epochs(receiver)] == [150, 200, 1]
    rows = [(n % 150, "w" if n < 200 else f"v{n + 150}") for n in range(100, 250)]
    assert applied(receiver.changes()) == Counter([*rows, (-1, "last")])


def test_a_receiver_that_keeps_the_keys_applies_each_change_once_through_random_kills(receiver, serve):
    dice, faults = random.Random(2), random.Random(3)
    receiver.answer = lambda _: faults.choices([200, 503, DROP], [60, 1, 1])[0]
    script, model = TABLE + hook(receiver.url, "max_request_bytes = 300"), {}
    for life in range(5):
        server = serve(script, *DURABLE, "--workers", str(1 + life % 3))
        db = server.connect()
        for step in range(15):
            rows = dict.fromkeys(dice.sample(range(1, 40), dice.randrange(1, 12)), f"{life}.{step}")
            values = ", ".join(map(repr, rows.items()))
            db.execute(f"INSERT INTO t VALUES {values} ON CONFLICT (id) DO UPDATE SET v = excluded.v")
            model |= rows
            if dice.random() < 0.05:
                db.execute("CHECKPOINT")
        server.kill()
    serve(script, *DURABLE).sql("INSERT INTO t VALUES (0, 'last')")
    wait_for(receiver, 0)
    assert len(epochs(receiver)) == 5 * 15 + 1
    assert applied(receiver.changes()) == Counter([*model.items(), (0, "last")])


@pytest.mark.parametrize("ending", ["kill", "kill while stalled", "stop"])
def test_a_restart_does_not_send_old_epochs_again(receiver, serve, ending):
    script = TABLE + hook(receiver.url)
    server = serve(script, *DURABLE)
    for number in range(1, 6):
        server.sql(f"INSERT INTO t VALUES ({number}, 'old')")
    wait_for(receiver, 5)
    if ending == "kill while stalled":
        receiver.answer_in_turn(then=503)
        server.sql("INSERT INTO t VALUES (6, 'refused')")
    if ending == "stop":
        assert server.stop() == 0
    else:
        # The manual lets the requests of about the last second come again.
        time.sleep(3)
    server.kill()
    receiver.answer_in_turn()
    serve(script, *DURABLE).sql("INSERT INTO t VALUES (0, 'new')")
    wait_for(receiver, 0)
    sent = [each["id"] for request in receiver.requests for each in request.changes if each["v"] == "old"]
    assert sent == [1, 2, 3, 4, 5]


def test_retry_after_is_kept_to_while_writes_go_on(receiver, serve):
    receiver.answer_in_turn(Answer(429, {"Retry-After": "2"}))
    server = serve(f"{TABLE} {hook(receiver.url)} INSERT INTO t VALUES (1, 'a');")
    eventually(lambda: receiver.requests)
    server.sql("INSERT INTO t VALUES (2, 'b')")
    wait_for(receiver, 2)
    first, second, _ = receiver.requests
    assert second.arrived - first.arrived >= 2


def test_resume_and_a_stop_do_not_wait_for_a_long_retry_after(receiver, serve):
    receiver.answer_in_turn(then=Answer(503, {"Retry-After": "300"}))
    server = serve(f"{TABLE} {hook(receiver.url)} INSERT INTO t VALUES (1, 'a');", *DURABLE)
    assert "503" in stall(server)
    server.sql("ALTER SINK s RESUME")
    eventually(lambda: len(receiver.requests), 2)
    assert server.stop() == 0


def test_a_retry_after_that_is_not_a_number_of_seconds_stops_nothing(receiver, serve):
    values = ["-1", "soon", "NaN", "Sun, 06 Nov 1994 08:49:37 GMT"]
    receiver.answer_in_turn(*(Answer(503, {"Retry-After": value}) for value in values))
    serve(f"{TABLE} {hook(receiver.url)} INSERT INTO t VALUES (1, 'a');")
    assert eventually(receiver.changes) == [change(1, "a")]


@pytest.mark.parametrize("status", [302, 307])
def test_no_redirect_is_followed(receivers, serve, status):
    receiver, elsewhere = receivers(), receivers()
    receiver.answer_in_turn(then=Answer(status, {"Location": f"{elsewhere.url}/{SECRET}"}))
    server = serve(f"{TABLE} {hook(receiver.url)} INSERT INTO t VALUES (1, 'a');")
    assert str(status) in stall(server)
    eventually(lambda: len(receiver.requests) > 1)
    assert not elsewhere.requests
    assert SECRET not in shown(server)


def test_tls_trusts_only_the_given_authority_and_keeps_the_backlog(receivers, serve, tmp_path):
    receiver = receivers(Authority(tmp_path / "right").issue("receiver"))
    Authority(tmp_path / "wrong")
    server = serve(f"{TABLE} {hook(receiver.url)} INSERT INTO t VALUES (1, 'a');", *DURABLE)
    assert "certificate" in stall(server).lower()
    done = command(
        "run", "-c", f"{TABLE} INSERT INTO t VALUES (1, 'a');" + hook(receiver.url, "ca = 'wrong/ca.pem'"), cwd=tmp_path
    )
    assert done.returncode == 1 and "certificate" in done.stderr.lower(), done.stderr
    assert not receiver.requests
    server.sql(hook(receiver.url, "ca = 'right/ca.pem'", verb="CREATE OR REPLACE"))
    assert eventually(receiver.changes) == [change(1, "a")]


BAD_OPTIONS = {
    "a line break in a value": ("\"header.X-A\" = E'a\\r\\nX-B: b'", "X-A"),
    "a line break from the environment": ("\"header.X-A\" = env('BROKEN')", "X-A"),
    "a line break in a name": ("\"header.X-A: a\r\nX-B\" = 'b'", "header"),
    "a space in a name": ("\"header.X A\" = 'b'", "header"),
    "no name": ("\"header.\" = 'b'", "header"),
    "the length": ("\"header.Content-Length\" = '1'", "Content-Length"),
    "the framing": ("\"header.Transfer-Encoding\" = 'chunked'", "Transfer-Encoding"),
    "the key": ("\"header.Idempotency-Key\" = 'same'", "Idempotency-Key"),
    "the last request's mark": ("\"header.Viewmill-Epoch-Complete\" = 'true'", "Viewmill-Epoch-Complete"),
    "a missing variable": ("\"header.X-A\" = env('NOT_SET')", "NOT_SET"),
    "a low limit": ("max_request_bytes = 255", "max_request_bytes"),
    "a high limit": ("max_request_bytes = 67108865", "max_request_bytes"),
    "a word for a limit": ("max_request_bytes = 'many'", "max_request_bytes"),
    "a word for a timeout": ("timeout = 'soon'", "timeout"),
    "a long timeout": ("timeout = '301s'", "timeout"),
    "no time": ("timeout = '0s'", "timeout"),
    "an unknown option": ("method = 'PUT'", "method"),
    "a format": ("format = 'csv'", "format"),
    "a missing authority": ("ca = 'missing.pem'", "missing.pem"),
    "an empty authority": ("ca = 'empty.pem'", "empty.pem"),
}


def test_bad_options_are_refused_by_name(receivers, serve, tmp_path):
    receiver = receivers(Authority(tmp_path / "own").issue("receiver"))
    (tmp_path / "empty.pem").touch()
    server = serve(TABLE, env={"BROKEN": f"{SECRET}\r\nX-B: b"})
    statements = {case: (hook(receiver.url, option), word) for case, (option, word) in BAD_OPTIONS.items()} | {
        "no url": ("CREATE SINK s FROM t WITH (connector = 'http')", "url"),
        "another scheme": (hook(receiver.url.replace("https", "ftp")), "url"),
        "no scheme": (hook(receiver.url.removeprefix("https://")), "url"),
        "a line break in the url": (hook(f"{receiver.url} HTTP/1.1\r\nX-B: b"), "url"),
        "a column named _diff": (hook(receiver.url, source="AS SELECT id AS _diff FROM t"), "_diff"),
    }
    wrong = {}
    for case, (statement, word) in statements.items():
        try:
            server.sql(statement)
        except psycopg.Error as error:
            if word.lower() not in str(error).lower() or SECRET in str(error) or error.sqlstate.startswith("XX"):
                wrong[case] = f"{error.sqlstate}: {error}"
        else:
            wrong[case] = "accepted"
            server.sql("DROP SINK s")
    assert not wrong
    assert server.sql("SHOW SINKS") == []


@pytest.mark.parametrize("fault", ["down", "refuses", "repeats the request", DROP])
def test_secrets_from_the_environment_are_sent_but_never_shown_or_stored(receivers, serve, tmp_path, fault):
    receiver = receivers(listening=fault != "down")

    def repeat(request):
        return Answer(401, body=f"no {request.path} for {request.headers['X-Api-Key']}".encode())

    receiver.answer = {"repeats the request": repeat, DROP: lambda _: DROP}.get(fault, lambda _: 401)
    script = f"""{TABLE} INSERT INTO t VALUES (1, 'a');
        CREATE SINK s FROM t WITH (connector = 'http', url = env('URL'), "header.X-Api-Key" = env('KEY'));
    """
    env = {"URL": f"{receiver.url}/{SECRET}-path?t={SECRET}-query", "KEY": f"{SECRET}-key"}
    server = serve(script, *DURABLE, "--log-level", "trace", env=env)
    assert SECRET not in stall(server)
    assert SECRET not in shown(server) and "env('URL')" in shown(server)
    receiver.answer_in_turn()
    if fault == "down":
        receiver.listen()
    (request,) = eventually(receiver.distinct)
    assert (request.path, request.headers["X-Api-Key"]) == (f"/hook/{SECRET}-path?t={SECRET}-query", env["KEY"])
    server.sql("CHECKPOINT")
    assert SECRET.encode() not in stored(tmp_path / "data")


def test_a_secret_header_that_is_written_out_is_hidden_and_is_refused_with_a_data_folder(receiver, serve, tmp_path):
    memory, durable = serve(TABLE), serve(TABLE, *DURABLE)
    for name in "Authorization", "COOKIE", "X-Api-Key", "x-password", "X-Secret", "X-Signature", "X-Token":
        statement = hook(receiver.url, f"\"header.{name}\" = '{SECRET}'", verb="CREATE OR REPLACE")
        memory.sql(statement)
        assert SECRET not in shown(memory) and "'***'" in shown(memory)
        with refused("", "env("):
            durable.sql(statement)
    assert SECRET not in durable.stderr
    assert SECRET.encode() not in stored(tmp_path / "data")


def test_a_password_that_is_written_in_the_url_is_not_shown_or_stored(receiver, tmp_path):
    script = f"{TABLE} {hook(receiver.url.replace('://', f'://user:{SECRET}@'))} SHOW CREATE SINK s"
    for flags in (), DURABLE:
        done = command("run", *flags, "-c", script, cwd=tmp_path)
        assert SECRET not in done.stdout + done.stderr
    assert SECRET.encode() not in stored(tmp_path / "data")


def test_run_delivers_all_before_it_ends_and_goes_on_in_a_data_folder(receiver, tmp_path):
    receiver.answer_in_turn(500, DROP, 503)
    for number in 1, 2:
        run(f"{TABLE} {hook(receiver.url)} INSERT INTO t VALUES ({number}, 'a')", *DURABLE, cwd=tmp_path)
    assert [request.changes for request in receiver.requests if request.taken] == [[change(1, "a")], [change(2, "a")]]


@pytest.mark.parametrize(("answer", "tries"), [(500, 4), (429, 4), (DROP, 4), (404, 1), (401, 1)])
def test_run_fails_after_its_tries_and_the_next_run_delivers(receiver, tmp_path, answer, tries):
    receiver.answer_in_turn(then=answer)
    script = TABLE + hook(f"{receiver.url}/{SECRET}")
    done = command("run", *DURABLE, "-c", f"{script} INSERT INTO t VALUES (1, 'a')", cwd=tmp_path)
    assert (done.returncode, len(receiver.requests)) == (1, tries), done.stderr
    assert "127.0.0.1" in done.stderr and SECRET not in done.stderr
    receiver.answer_in_turn()
    run(script, *DURABLE, cwd=tmp_path)
    assert receiver.changes() == [change(1, "a")]
    assert len({request.key for request in receiver.requests}) == 1


@pytest.mark.parametrize("fault", ["down", HANG])
def test_a_stop_does_not_wait_for_the_receiver_and_loses_nothing(receivers, serve, fault):
    receiver = receivers(listening=fault != "down")
    receiver.answer_in_turn(then=HANG)
    script = f"""{TABLE} {hook(receiver.url, "timeout = '300s'")} INSERT INTO t VALUES (1, 'a');"""
    server = serve(script, *DURABLE)
    eventually(lambda: receiver.requests or state(server)[0] == "stalled")
    server.sql("UPDATE t SET v = 'b'")
    assert server.stop() == 0
    receiver.answer_in_turn()
    if fault == "down":
        receiver.listen()
    serve(script, *DURABLE)
    eventually(receiver.changes, [change(1, "a"), change(1, "a", -1), change(1, "b")])


def test_a_sink_can_be_replaced_or_dropped_while_its_request_has_no_answer(receiver, serve):
    receiver.answer = lambda request: 200 if request.headers["X-Try"] and request.changes[0]["id"] == 1 else HANG
    # Requests are sent one at a time, so the new options count once the first request has timed out.
    server = serve(f"""{TABLE} {hook(receiver.url, "timeout = '1s'")} INSERT INTO t VALUES (1, 'a');""")
    eventually(lambda: receiver.requests)
    server.sql(hook(receiver.url, "timeout = '299s'", "\"header.X-Try\" = 'two'", verb="CREATE OR REPLACE"))
    (request,) = eventually(receiver.distinct)
    assert (request.key, request.headers["X-Try"]) == (receiver.requests[0].key, "two")
    server.sql("INSERT INTO t VALUES (2, 'b')")
    eventually(lambda: receiver.requests[-1].changes, [change(2, "b")])
    server.sql("DROP SINK s")
    assert server.sql("SHOW SINKS") == []


def test_a_sink_with_another_url_starts_from_the_current_rows(receivers, serve):
    old, new = receivers(), receivers()
    server = serve(f"{TABLE} {hook(old.url)} INSERT INTO t VALUES (1, 'a'); UPDATE t SET v = 'b';")
    eventually(lambda: len(old.requests), 2)
    server.sql(hook(new.url, verb="CREATE OR REPLACE"))
    server.sql("INSERT INTO t VALUES (2, 'c')")
    eventually(new.changes, [change(1, "b"), change(2, "c")])
    assert len(old.requests) == 2


def test_a_copied_data_folder_sends_nothing_until_resumed_and_uses_no_key_for_other_changes(receiver, serve, tmp_path):
    script = TABLE + hook(receiver.url)
    run(f"{script} INSERT INTO t VALUES (1, 'both')", *DURABLE, cwd=tmp_path)
    shutil.copytree(tmp_path / "data", tmp_path / "copy")
    original = serve(None, *DURABLE)
    original.sql("INSERT INTO t VALUES (2, 'original')")
    wait_for(receiver, 2)
    assert original.stop() == 0
    copy = serve(None, "--data-dir", "copy")
    copy.sql("INSERT INTO t VALUES (3, 'copy')")
    assert "copy" in stall(copy)
    assert len(receiver.requests) == 2
    copy.sql("ALTER SINK s RESUME")
    wait_for(receiver, 3)
    assert receiver.changes() == [change(1, "both"), change(2, "original"), change(3, "copy")]
