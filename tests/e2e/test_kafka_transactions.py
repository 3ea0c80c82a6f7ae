"""Tables with a `transaction_topic`, given Debezium's recorded messages in awkward orders."""

import time

import pytest

import recorded
from broker import topic_name
from product import eventually, run
from topics import fails, fresh, parsed

COLUMNS = {"accounts": "id INT PRIMARY KEY, balance INT", "transfers": "id INT PRIMARY KEY, amount INT"}
# The rows of both tables after the snapshot and after each transaction, as recorded/postgres.sql makes them.
STATES = [
    ([(1, 100), (2, 100), (3, 100)], []),
    ([(1, 90), (2, 90), (3, 90)], [(1, 10), (2, 20)]),
    ([(2, 90), (3, 90), (4, 100)], [(2, 20)]),
    ([(3, 90), (4, 100)], [(2, 20), (3, 90)]),
]


def txid(text):
    return text.split(":")[0]


def steps():
    """For the snapshot and each transaction, the messages of each topic."""
    boundaries = recorded.messages("postgres", "split", "transaction")
    ids = [
        txid(message.payload["id"])
        for message in boundaries
        if any(part["data_collection"] == "public.accounts" for part in message.payload["data_collections"] or [])
    ]
    found = [{name: [] for name in [*COLUMNS, "transaction"]} for _ in STATES]
    for message in boundaries:
        if txid(message.payload["id"]) in ids:
            found[1 + ids.index(txid(message.payload["id"]))]["transaction"].append(message)
    for name in COLUMNS:
        step = 0
        for message in recorded.messages("postgres", "split", name):
            # A tombstone goes with the delete before it.
            if event := message.payload:
                step = 1 + ids.index(txid(event["transaction"]["id"])) if event["transaction"] else 0
            found[step][name].append(message)
    return found


STEPS = steps()


class Database:
    """The topics of one connector, named as Debezium names them."""

    def __init__(self, broker):
        self.broker, prefix = broker, topic_name()
        self.topics = {name: broker.create_topic(f"{prefix}.public.{name}", 3) for name in COLUMNS}
        self.topics["transaction"] = f"{prefix}.transaction"

    def send(self, *numbers, to=("accounts", "transfers", "transaction")):
        for name in to:
            if not self.broker.partitions(self.topics[name]):
                self.broker.create_topic(self.topics[name])
            for number in numbers:
                for message in STEPS[number][name]:
                    options = {"partition": message.partition, "headers": message.headers}
                    self.broker.produce(self.topics[name], [(message.key, message.value)], **options)

    def table(self, name):
        together = f"envelope = 'debezium', transaction_topic = '{self.topics['transaction']}'"
        return f"CREATE TABLE {name} ({COLUMNS[name]}) WITH ({self.broker.options(self.topics[name])}, {together});"

    def tables(self):
        return self.table("accounts") + self.table("transfers")


@pytest.fixture
def database(broker):
    """Its snapshot has been sent, and it has no transaction topic yet."""
    made = Database(broker)
    made.send(0, to=["accounts"])
    return made


def state(server):
    """Once all that can be applied has been."""
    return tuple(fresh(server, f"SELECT * FROM {name} ORDER BY id") for name in COLUMNS)


def test_a_snapshot_needs_no_transaction_topic_but_an_event_does(database):
    assert run(database.tables() + "SELECT SUM(balance) AS n FROM accounts") == [{"n": 300}]
    database.send(1, to=COLUMNS)
    fails(database.tables(), database.topics["transaction"], "does not exist")


def test_events_wait_for_their_end_through_a_kill(database, serve):
    database.send(1)
    database.send(2, 3, to=COLUMNS)
    server = serve(database.tables(), "--data-dir", "data")
    eventually(lambda: state(server), STATES[1])
    server.kill()
    server = serve(database.tables(), "--data-dir", "data")
    assert state(server) == STATES[1]
    for number in 2, 3:
        database.send(number, to=["transaction"])
        eventually(lambda: state(server), STATES[number])


def test_an_end_waits_for_the_first_event_of_a_topic(database, serve):
    server = serve(database.tables())
    eventually(lambda: state(server), STATES[0])
    database.send(1, to=["transaction", "accounts"])
    assert state(server) == STATES[0]
    database.send(1, to=["transfers"])
    eventually(lambda: state(server), STATES[1])


@pytest.mark.parametrize("restarts", [False, True])
def test_connects_repeats_take_no_row_back(broker, database, serve, restarts):
    database.send(1, 2)
    flags = "--data-dir", "data", "--epoch-rows", "1"
    server = serve(database.tables(), *flags)
    eventually(lambda: state(server), STATES[2])
    out = broker.create_topic()
    server.sql(f"CREATE SINK s FROM accounts WITH ({broker.options(out)})")
    database.send(1, to=["transaction", *COLUMNS])
    if restarts:
        assert server.stop() == 0
        server = serve(database.tables(), *flags)
    # Repeats that nothing follows are due after two seconds, but these are only half of them.
    time.sleep(2.5)
    assert state(server) == STATES[2]
    database.send(2, 3)
    eventually(lambda: state(server), STATES[3])
    eventually(lambda: server.sql("SELECT lag_records FROM information_schema.sources"), [(0,), (0,)])
    assert server.stop() == 0
    changes = [(value["id"], value["balance"], value["_diff"]) for _, value in parsed(broker.read(out))]
    assert sorted(changes) == sorted([*((*row, 1) for row in STATES[2][0]), (2, 90, -1)])


def test_a_table_that_joins_late_catches_up_and_then_keeps_step(database, serve):
    database.send(1, 2)
    server = serve(database.table("accounts"))
    eventually(lambda: fresh(server, "SELECT * FROM accounts ORDER BY id"), STATES[2][0])
    server.sql(database.table("transfers"))
    eventually(lambda: state(server), STATES[2])
    database.send(3, to=["transaction", "accounts"])
    assert state(server) == STATES[2]
    database.send(3, to=["transfers"])
    eventually(lambda: state(server), STATES[3])


def test_a_table_with_no_topic_holds_the_others_up_only_once_it_has_events(broker, database, serve):
    broker.delete_topic(database.topics["transfers"])
    server = serve(database.tables())
    eventually(lambda: state(server), STATES[0])
    assert "is empty until Debezium makes the topic" in server.stderr
    database.send(1, to=["transaction", "accounts"])
    statuses = "SELECT DISTINCT status, error LIKE '%does not exist%' FROM information_schema.sources"
    eventually(lambda: server.sql(statuses), [("retrying", True)])
    assert state(server) == STATES[0]
    broker.create_topic(database.topics["transfers"], 3)
    database.send(1, to=["transfers"])
    eventually(lambda: state(server), STATES[1])


def test_events_whose_ends_have_expired(broker, database, serve):
    for number in 1, 2, 3:
        database.send(number)
    broker.expire(database.topics["transaction"], 2)
    server = serve(database.tables())
    eventually(lambda: state(server), STATES[3])


def test_an_old_end_whose_events_have_expired_is_not_waited_for(broker, database, serve):
    database.send(1, to=["accounts"])
    topic, long_ago = broker.create_topic(database.topics["transaction"]), int(time.time() - 60) * 1000
    broker.produce(topic, [(message.key, message.value) for message in STEPS[1]["transaction"]], timestamp=long_ago)
    server = serve(database.tables())
    eventually(lambda: state(server), (STATES[1][0], []))
    eventually(lambda: "lacks events of the transaction" in server.stderr)


def test_a_bad_record_holds_its_transaction_back_in_every_table(broker, database, serve):
    database.send(1)
    server = serve(database.tables())
    eventually(lambda: state(server), STATES[1])
    database.send(2, to=COLUMNS)
    (event,) = STEPS[3]["transfers"]
    spoilt = event.value.replace(b'"amount":90', b'"amount":"ninety"')
    broker.produce(database.topics["transfers"], [(event.key, spoilt)], partition=event.partition)
    database.send(3, to=["accounts"])
    database.send(2, 3, to=["transaction"])
    eventually(lambda: server.sql("SELECT status FROM information_schema.sources"), [("stopped",)] * 2)
    errors = [error for (error,) in server.sql("SELECT error FROM information_schema.sources")]
    assert all(database.topics["transfers"] in error and "ninety" in error for error in errors)
    assert state(server) == STATES[2]
    server.sql("ALTER TABLE transfers RESUME SKIP")
    eventually(lambda: state(server), (STATES[3][0], STATES[2][1]))


def test_what_is_refused(broker, database):
    plain = f"{broker.options(database.topics['accounts'])}, transaction_topic = 'a'"
    fails(f"CREATE TABLE t (id INT PRIMARY KEY) WITH ({plain})", "transaction_topic", "debezium")
    broker.create_topic(database.topics["transaction"], 2)
    fails(database.tables(), database.topics["transaction"], "2 partitions")
