"""READ COMMITTED, savepoints, and clients that go away."""

import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg.pq import TransactionStatus

from metrics import metrics
from product import eventually
from refusal import assert_refused, refused
from shop import SHOP
from wire import Wire

NORTH = "SELECT revenue FROM shops WHERE shop = 'north'"


@pytest.fixture
def server(serve):
    return serve(SHOP)


def ids(db):
    return [n for (n,) in db.execute("SELECT id FROM orders ORDER BY id")]


def add(db, n):
    db.execute("INSERT INTO orders (id, shop) VALUES (%s, 'north')", [n])


@pytest.mark.parametrize("end, revenue", [("commit", 39), ("rollback", 38)])
def test_only_the_writer_sees_its_writes_until_the_commit(server, end, revenue):
    db = server.connect(autocommit=False, prepare_threshold=0)
    assert db.execute(NORTH).fetchall() == [(38,)]
    add(db, 4)
    assert db.info.transaction_status == TransactionStatus.INTRANS
    assert db.execute(NORTH).fetchall() == [(39,)]
    assert server.sql(NORTH) == [(38,)]
    getattr(db, end)()
    assert server.sql(NORTH) == db.execute(NORTH).fetchall() == [(revenue,)]


def test_each_statement_sees_what_others_have_committed(server, db):
    with db.transaction():
        add(db, 4)
        server.sql("DELETE FROM orders WHERE id = 1")
        assert ids(db) == [2, 3, 4]
        assert db.execute(NORTH).fetchall() == [(9,)]


def test_a_failed_transaction_can_only_be_rolled_back(db):
    db.execute("BEGIN")
    add(db, 4)
    with refused("23505"):
        add(db, 1)
    assert db.info.transaction_status == TransactionStatus.INERROR
    with refused("25P02"):
        db.execute("SELECT 1")
    assert db.execute("COMMIT").statusmessage == "ROLLBACK"
    assert ids(db) == [1, 2, 3]


def test_one_message_is_one_transaction(db):
    with refused("22012"):
        db.execute("DELETE FROM orders; CREATE TABLE more (n INT); SELECT 1 / 0")
    assert ids(db) == [1, 2, 3]
    with refused("42P01"):
        db.execute("SELECT * FROM more")


@pytest.mark.parametrize("by_http", [False, True], ids=["postgresql", "http"])
@pytest.mark.parametrize("was_failing", [False, True], ids=["made to fail", "already failing"])
def test_a_message_that_ends_by_reading_a_failing_view_changes_nothing(server, db, was_failing, by_http):
    db.execute("CREATE MATERIALIZED VIEW shares AS SELECT id, 90 / amount AS share FROM orders")
    if was_failing:
        db.execute("UPDATE orders SET amount = 0 WHERE id = 3")
    message = f"INSERT INTO orders VALUES (4, 'north', '', {int(was_failing)}); SELECT * FROM shares"
    if by_http:
        assert_refused(server.http("POST", "/v1/sql", message), 400, "22012")
    else:
        with refused("22012"):
            db.execute(message)
    assert ids(db) == [1, 2, 3]
    assert db.execute(NORTH).fetchall() == [(38,)]


def test_savepoints(db):
    with db.transaction():
        add(db, 4)
        with refused("23505"), db.transaction():
            add(db, 5)
            db.execute("DELETE FROM orders WHERE id = 4")
            add(db, 1)
        with db.transaction():
            add(db, 6)
        assert db.execute(NORTH).fetchall() == [(40,)]
    assert ids(db) == [1, 2, 3, 4, 6]


def test_a_savepoint_can_be_returned_to_twice_until_it_is_released(db):
    db.execute("BEGIN; SAVEPOINT a")
    for n in (4, 5):
        add(db, n)
        db.execute("ROLLBACK TO SAVEPOINT a")
        assert ids(db) == [1, 2, 3]
    db.execute("RELEASE a")
    with refused("", 'savepoint "a" does not exist'):
        db.execute("ROLLBACK TO a")


def test_create_and_drop_are_rolled_back(db):
    with db.transaction(force_rollback=True):
        db.execute("DROP TABLE orders CASCADE")
        db.execute("CREATE TABLE orders (id TEXT); INSERT INTO orders VALUES ('new')")
        assert ids(db) == ["new"]
    add(db, 4)
    assert db.execute(NORTH).fetchall() == [(39,)]


def test_a_table_and_its_view_are_made_and_filled_in_one_transaction(server, db):
    with db.transaction():
        db.execute("CREATE TABLE t (n INT)")
        db.execute("INSERT INTO t VALUES (1), (2)")
        db.execute("CREATE MATERIALIZED VIEW total AS SELECT SUM(n) FROM t")
        assert db.execute("SELECT * FROM total").fetchall() == [(3,)]
    assert server.sql("SELECT * FROM total") == [(3,)]


def test_read_only_and_other_isolation_levels(db):
    db.execute("BEGIN READ ONLY")
    with refused("25006"):
        add(db, 4)
    db.execute("ROLLBACK")
    with refused("0A000"):
        db.execute("BEGIN ISOLATION LEVEL SERIALIZABLE")
    db.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
    add(db, 4)
    db.execute("COMMIT")
    assert ids(db) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    "write, sqlstate",
    [
        ("UPDATE orders SET amount = amount + 1 WHERE id = 1", "40"),
        ("INSERT INTO orders VALUES (4, 'north', '', 1)", "40"),
    ],
    ids=["update", "insert"],
)
def test_the_second_of_two_conflicting_commits_fails(server, db, write, sqlstate):
    db.execute(f"BEGIN; DELETE FROM orders WHERE id = 2; {write}")
    server.sql(write)
    with refused(sqlstate):
        db.execute("COMMIT")
    assert db.info.transaction_status == TransactionStatus.IDLE
    assert db.execute(NORTH).fetchall() == [(39,)]


def test_lone_statements_never_conflict(server):
    def count(db):
        for _ in range(50):
            db.execute("UPDATE orders SET amount = amount + %s WHERE id = 1", [1])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, [server.connect() for _ in range(4)]))
    assert server.sql(NORTH) == [(238,)]


@pytest.mark.parametrize("in_copy", [False, True], ids=["transaction", "copy"])
def test_a_client_that_vanishes_leaves_nothing(server, in_copy):
    wire = Wire(server)
    if in_copy:
        wire.query("COPY orders FROM STDIN")
        wire.until("G")
        wire.send(b"d", b"4\tnorth\tcup\t1\n")
    else:
        wire.query("BEGIN; DELETE FROM orders; CREATE TABLE more (n INT)")
        assert wire.kinds() == "CCCZ"
    wire.vanish()
    eventually(lambda: metrics(server)["clients"], 0)
    assert server.sql(NORTH) == [(38,)]
    assert server.sql(f"CREATE TABLE more (n INT); INSERT INTO orders VALUES (4, 'north', '', 2); {NORTH}") == [(40,)]


@pytest.mark.parametrize("workers", ["1", "3"])
def test_the_bank(serve, workers):
    accounts, opening, transfers = 8, 1000, 40
    server = serve(
        f"""
        CREATE TABLE accounts (id INT PRIMARY KEY, branch INT, balance BIGINT);
        INSERT INTO accounts VALUES {", ".join(f"({n}, {n % 3}, {opening})" for n in range(accounts))};
        CREATE MATERIALIZED VIEW branches AS SELECT branch, SUM(balance) AS held FROM accounts GROUP BY branch;
        CREATE MATERIALIZED VIEW ledger AS SELECT ARRAY_AGG(balance ORDER BY id) AS balances FROM accounts;
        """,
        *("--workers", workers),
    )
    # Each is set once its reader has seen the balances change, or has failed.
    witnessed = [threading.Event() for _ in range(2)]

    def write(seed):
        db, chance, moved, done = server.connect(), random.Random(seed), Counter(), 0
        while done < transfers or not all(event.is_set() for event in witnessed):
            (payer, payee), amount = chance.sample(range(accounts), 2), chance.randint(1, 50)
            try:
                with db.transaction():
                    for change in ((-amount, payer), (amount, payee)):
                        assert db.execute("UPDATE accounts SET balance = balance + %s WHERE id = %s", change).rowcount
            except psycopg.Error as error:
                assert (error.sqlstate or "").startswith("40"), error
                continue
            moved.update({payer: -amount, payee: amount})
            done += 1
        return moved

    def read(writers, event):
        db, seen = server.connect(), set()
        while not all(writer.done() for writer in writers):
            rows = db.execute("SELECT held, balances FROM branches, ledger ORDER BY branch").fetchall()
            balances = rows[0][1]
            assert sum(balances) == accounts * opening
            assert [held for held, _ in rows] == [sum(balances[branch::3]) for branch in range(3)]
            seen.add(tuple(balances))
            if len(seen) > 1:
                event.set()
        return seen

    with ThreadPoolExecutor(6) as pool:
        writers = [pool.submit(write, seed) for seed in range(4)]
        readers = [pool.submit(read, writers, event) for event in witnessed]
        for reader, event in zip(readers, witnessed, strict=True):
            reader.add_done_callback(lambda _, event=event: event.set())
    expected = [opening + sum(writer.result()[n] for writer in writers) for n in range(accounts)]
    assert all(len(reader.result()) > 1 for reader in readers)
    assert server.sql("SELECT balances FROM ledger") == [(expected,)]
    assert server.sql("SELECT balance FROM accounts ORDER BY id") == [(balance,) for balance in expected]
