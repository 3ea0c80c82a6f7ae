"""A subscriber that comes back with its last epoch misses nothing and is sent nothing twice, or is told so."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from product import eventually
from readers import denied, new_user
from subscribers import OverHttp, OverSql, changes_path, write

SCRIPT = """
    CREATE TABLE scores (id INT PRIMARY KEY, team INT, points INT);
    CREATE TABLE teams (team INT PRIMARY KEY, league INT);
    CREATE MATERIALIZED VIEW totals AS SELECT team, SUM(points) AS points FROM scores GROUP BY team;
"""
TEAMS = 4
STEPS = 200
BOTH_SHAPES = pytest.mark.parametrize(
    "query", ["SELECT id FROM scores WHERE team = 1", "SELECT DISTINCT id FROM scores"], ids=["filter", "dataflow"]
)


def totals(scores):
    return [(team, sum(p for t, p in scores.values() if t == team)) for team in {t for t, _ in scores.values()}]


# Each query, and its rows given `scores` as {id: (team, points)} and `leagues` as {team: league}.
MODELS = {
    "SELECT * FROM scores": lambda scores, _: [(key, *row) for key, row in scores.items()],
    "SELECT id, points FROM scores WHERE team = 1": lambda scores, _: [
        (key, points) for key, (team, points) in scores.items() if team == 1
    ],
    "SELECT team FROM scores WHERE points > 4": lambda scores, _: [
        (team,) for team, points in scores.values() if points > 4
    ],
    "SELECT * FROM totals WHERE team IN (0, 2)": lambda scores, _: [row for row in totals(scores) if row[0] in (0, 2)],
    "SELECT team, SUM(points) AS points FROM scores GROUP BY team": lambda scores, _: totals(scores),
    "SELECT COUNT(*) AS n FROM scores WHERE team = 3": lambda scores, _: [
        (sum(team == 3 for team, _ in scores.values()),)
    ],
    "SELECT * FROM totals ORDER BY points DESC, team LIMIT 2": lambda scores, _: sorted(
        totals(scores), key=lambda row: (-row[1], row[0])
    )[:2],
    "SELECT id, league FROM scores JOIN teams USING (team)": lambda scores, leagues: [
        (key, leagues[team]) for key, (team, _) in scores.items() if team in leagues
    ],
}


def plan_writes(chance):
    """Statements, and each query's rows before the first of them and after each."""
    scores, leagues = {}, {}
    statements, results = [], []
    for step in range(STEPS + 1):
        results.append({query: Counter(model(scores, leagues)) for query, model in MODELS.items()})
        key, team, number = chance.randrange(12), chance.randrange(TEAMS), chance.randrange(10)
        kind = chance.choices(["put", "delete", "raise", "league", "empty"], [50, 15, 15, 18, 2])[0]
        if kind == "put":
            statement = f"DELETE FROM scores WHERE id = {key}; INSERT INTO scores VALUES ({key}, {team}, {number})"
            scores[key] = (team, number)
        elif kind == "delete":
            statement = f"DELETE FROM scores WHERE id = {key}"
            scores.pop(key, None)
        elif kind == "raise":
            statement = f"UPDATE scores SET points = points + 1 WHERE team = {team}"
            scores = {key: (t, points + (t == team)) for key, (t, points) in scores.items()}
        elif kind == "league":
            statement = f"DELETE FROM teams WHERE team = {team}; INSERT INTO teams VALUES ({team}, {number})"
            leagues[team] = number
        else:
            statement = "DELETE FROM scores"
            scores = {}
        if step < STEPS:
            statements.append(statement)
    return statements, results


def follow_with_drops(server, query, subscriber, changes, chance):
    """Each epoch and the rows at it. The subscriber is dropped at random, often with changes on their way to it."""
    seen = []
    while len(seen) < changes:
        if chance.random() < 0.3:
            subscriber.close()
            epoch, rows = subscriber.epoch, subscriber.rows
            # Now and then it has lost its latest rows too, and goes back to earlier ones.
            if len(seen) > 5 and chance.random() < 0.2:
                del seen[-chance.randrange(1, 4) :]
                epoch, rows = seen[-1]
            subscriber = chance.choice([OverHttp, OverSql])(server, query, after=epoch, rows=rows)
            subscriber.epoch = epoch
            continue
        event = subscriber.next_event()
        assert event.kind == "message", (query, event)
        seen.append((event.epoch, subscriber.rows.copy()))
    subscriber.close()
    return seen


@pytest.mark.parametrize("seed, flags", [(1, ()), (2, ("--data-dir", "data")), (3, ("--workers", "3"))])
def test_subscribers_that_drop_at_random_hold_their_querys_rows_at_every_epoch(serve, seed, flags):
    server = serve(SCRIPT, *flags)
    chance = random.Random(seed)
    statements, results = plan_writes(chance)
    changing = {query: [at for at in range(STEPS) if results[at][query] != results[at + 1][query]] for query in MODELS}
    # Some queries have one subscriber, and so at times none, and the others have two.
    queries = [*MODELS, *chance.sample(list(MODELS), len(MODELS) // 2)]
    subscribers = [OverHttp(server, query) for query in queries]
    assert [subscriber.rows for subscriber in subscribers] == [results[0][query] for query in queries]

    with ThreadPoolExecutor(len(queries)) as pool:
        following = [
            pool.submit(follow_with_drops, server, query, each, len(changing[query]), random.Random(chance.random()))
            for query, each in zip(queries, subscribers, strict=True)
        ]
        epochs = [write(server, statement) for statement in statements]
    for query, seen in zip(queries, following, strict=True):
        assert len(changing[query]) > 10
        assert seen.result() == [(epochs[at], results[at + 1][query]) for at in changing[query]], query


def insert(server, key):
    return write(server, f"INSERT INTO scores VALUES ({key}, 1, 0)")


def assert_starts_over(server, query, epoch, rows):
    """SQL refuses the epoch, and HTTP gives `rows` in a reset and then goes on."""
    with denied(str(epoch), "without AS OF", sqlstate="72000"):
        OverSql(server, query, after=epoch).next_event()
    subscriber = OverHttp(server, query, after=epoch, rows=[(-1,)])
    assert subscriber.next_event().kind == "reset"
    assert subscriber.rows == Counter(rows)
    reset = subscriber.epoch
    later = insert(server, 99)
    subscriber.expect([*rows, (99,)], later)
    OverSql(server, query, after=reset, rows=rows).expect([*rows, (99,)], later)


@BOTH_SHAPES
def test_an_epoch_from_before_anyone_subscribed_is_too_old(serve, query):
    server = serve(SCRIPT, "--data-dir", "data")
    epoch = insert(server, 1)
    insert(server, 2)
    assert_starts_over(server, query, epoch, [(1,), (2,)])


@BOTH_SHAPES
def test_an_epoch_that_has_not_been_is_refused(serve, query):
    server = serve(SCRIPT)
    insert(server, 1)
    assert_starts_over(server, query, OverHttp(server, query).epoch + 1000, [(1,)])


@BOTH_SHAPES
@pytest.mark.parametrize("flags", [(), ("--data-dir", "data")], ids=["memory", "folder"])
def test_an_epoch_from_before_a_restart_gives_a_reset(serve, query, flags):
    server = serve(SCRIPT, *flags)
    subscriber = OverHttp(server, query)
    subscriber.expect([(1,)], insert(server, 1))
    server.sql("DELETE FROM scores")
    server.kill()
    server = serve(SCRIPT, *flags)
    # The new run has the query too, and has had more epochs than the old one.
    OverHttp(server, query)
    for key in range(2, 12):
        insert(server, key)
    assert_starts_over(server, query, subscriber.epoch, [(key,) for key in range(2, 12)])


@BOTH_SHAPES
def test_no_query_resumes_across_a_change_in_what_its_name_means(serve, query):
    server = serve(SCRIPT)
    subscriber = OverHttp(server, query)
    subscriber.expect([(1,)], insert(server, 1))
    subscriber.close()
    server.sql("CREATE TABLE others (id INT, team INT, points INT); INSERT INTO others VALUES (2, 1, 0)")
    server.sql("ALTER TABLE scores RENAME TO old_scores; ALTER TABLE others RENAME TO scores")
    assert_starts_over(server, query, subscriber.epoch, [(2,)])


@BOTH_SHAPES
def test_a_query_resumes_across_definitions_that_do_not_touch_it(serve, query):
    server = serve(SCRIPT)
    subscriber = OverHttp(server, query)
    subscriber.close()
    first = insert(server, 1)
    server.sql("CREATE TABLE others (n INT)")
    second = insert(server, 2)
    resumed = OverSql(server, query, after=subscriber.epoch)
    resumed.expect([(1,)], first)
    resumed.expect([(1,), (2,)], second)


def test_a_new_filter_starts_at_the_epoch_of_a_query_while_its_table_is_followed(serve):
    server = serve(SCRIPT)
    OverHttp(server, "SELECT id FROM scores WHERE team = 2")
    insert(server, 1)
    query = "SELECT id FROM scores WHERE team = 1"
    answer = server.http("POST", "/v1/sql", query).json()
    assert answer["rows"] == [[1]]
    epoch = insert(server, 2)
    subscriber = OverHttp(server, query, rows=[(1,)], path=changes_path(query, as_of=answer["epoch"]))
    subscriber.expect([(1,), (2,)], epoch)


def test_the_last_event_id_wins_over_the_address(serve):
    server = serve(SCRIPT)
    query = "SELECT id FROM scores"
    start = OverHttp(server, query).epoch
    first, second = insert(server, 1), insert(server, 2)
    for path in (changes_path(query, as_of=start), changes_path(query, snapshot="false")):
        event = OverHttp(server, query, after=first, path=path).next_event()
        assert (event.kind, event.epoch, event.changes) == ("message", second, [(1, 2)])


def test_a_browser_whose_login_has_changed_is_not_left_with_the_first_users_rows(serve):
    server = serve(SCRIPT)
    server.sql(f"""{new_user("one")}; {new_user("two")};
        GRANT SELECT ON scores TO one, two;
        CREATE ROW ACCESS POLICY of_one ON scores GRANT TO (one) FILTER USING (team = 1);
        CREATE ROW ACCESS POLICY of_two ON scores GRANT TO (two) FILTER USING (team = 2);
        INSERT INTO scores VALUES (1, 1, 0), (2, 2, 0)""")
    query = "SELECT id FROM scores"

    def again(before, user):
        cookie = before.response.headers["Set-Cookie"].partition(";")[0]
        return OverHttp(server, query, user=user, after=before.epoch, rows=before.rows, cookie=f"theme=dark; {cookie}")

    first = OverHttp(server, query, user="one")
    write(server, "INSERT INTO scores VALUES (3, 1, 0)")
    same = again(first, "one")
    assert (same.next_event().kind, set(same.rows)) == ("message", {(1,), (3,)})
    other = again(same, "two")
    assert (other.next_event().kind, set(other.rows)) == ("reset", {(2,)})
    # Another tab of that browser may still hold the first user's rows.
    assert again(other, "two").next_event().kind == "reset"


def test_a_relations_route_resumes_only_when_asked_to(serve):
    server = serve(SCRIPT)
    path = "/v1/views/scores/changes"
    OverHttp(server, "", path=path).next_event()
    first, second = insert(server, 1), insert(server, 2)
    again = OverHttp(server, "", after=first, path=path).next_event()
    assert (again.kind, sorted(again.changes)) == ("message", [(1, 1, 1, 0), (1, 2, 1, 0)])
    for after, options in ((first, "resume=true"), (None, f"as_of={first}")):
        event = OverHttp(server, "", after=after, path=f"{path}?{options}").next_event()
        assert (event.epoch, event.changes) == (second, [(1, 2, 1, 0)])


def test_rows_that_left_a_filter_on_the_clock_meanwhile_are_retracted(serve):
    server = serve("CREATE TABLE t (id INT, ts TIMESTAMPTZ)")
    query = "SELECT id FROM t WHERE ts > now() - INTERVAL '1 second'"
    subscriber = OverHttp(server, query)
    subscriber.expect([(1,)], write(server, "INSERT INTO t VALUES (1, now())"))
    subscriber.close()
    eventually(lambda: server.sql(query), [])
    event = OverHttp(server, query, after=subscriber.epoch).next_event()
    assert (event.kind, event.changes) == ("message", [(-1, 1)])


def test_a_query_whose_dataflow_made_way_for_another_starts_over(serve):
    server = serve(SCRIPT, "--max-subscriptions", "10")
    query = "SELECT DISTINCT id FROM scores"
    first = OverSql(server, query)
    first.expect([(1,)], insert(server, 1))
    first.db.execute("CLOSE changes")
    second = OverSql(server, "SELECT COUNT(*) AS n FROM scores")
    insert(server, 2)
    second.db.execute("CLOSE changes")
    assert_starts_over(server, query, first.epoch, [(1,), (2,)])


@BOTH_SHAPES
def test_after_a_restart_the_folders_last_epoch_still_gives_the_right_rows(serve, query):
    server = serve(SCRIPT, "--data-dir", "data")
    subscriber = OverHttp(server, query)
    subscriber.expect([(1,)], insert(server, 1))
    server.kill()
    server = serve(None, "--data-dir", "data")
    resumed = OverHttp(server, query, after=subscriber.epoch, rows=subscriber.rows)
    epoch = insert(server, 2)
    while resumed.next_event().epoch < epoch:
        assert resumed.rows == subscriber.rows
    assert resumed.rows == Counter([(1,), (2,)])
