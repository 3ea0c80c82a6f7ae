"""Changes a table in PostgreSQL, and prints each message that comes out of Debezium, Kafka and Viewmill for it.

The servers are the real ones, on loopback and in temporary folders. They start as in the tests, by the classes in
tests/e2e, and Debezium has the configuration in connector.json.
"""

import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from broker import Broker
from connect import Connect, postgres_connector
from oracle import Postgres
from product import PATIENCE_SECONDS, Server

TABLE = "CREATE TABLE orders (id BIGINT PRIMARY KEY, shop TEXT, item TEXT, amount DECIMAL(12,2))"
# Each changes one row of the view.
CHANGES = [
    "INSERT INTO orders VALUES (1, 'north', 'kettle', 40.00)",
    "INSERT INTO orders VALUES (2, 'north', 'teapot', 25.50)",
    "INSERT INTO orders VALUES (3, 'north', 'mug', 8.00)",
    "INSERT INTO orders VALUES (4, 'south', 'grinder', 60.00)",
    "UPDATE orders SET amount = 45.00 WHERE id = 2",
    "DELETE FROM orders WHERE id = 1",
    "DELETE FROM orders WHERE id = 4",
]


def main() -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        print("starting PostgreSQL, Kafka, Debezium and Viewmill", file=sys.stderr)

        postgres = Postgres()
        stack.callback(postgres.stop)
        database = stack.enter_context(postgres.new_database())
        database.execute(TABLE.encode())

        broker = Broker(folder / "kafka")
        stack.callback(broker.kill)
        broker.create_topic("shop.public.orders")
        broker.create_topic("shops", config={"cleanup.policy": "compact"})

        connect = Connect(folder / "connect", broker.address)
        stack.callback(connect.kill)
        connect.add("shop", postgres_connector(database, "shop"))

        script = Path(__file__).with_name("pipeline.sql").read_text()
        viewmill = Server(folder, script, env={"BROKERS": broker.address})
        stack.callback(viewmill.kill)

        consumer = stack.enter_context(closing(broker.consumer({"enable.partition.eof": False})))
        consumer.assign([TopicPartition("shops", 0, OFFSET_BEGINNING)])
        for change in CHANGES:
            print(change)
            database.execute(change.encode())
            message = consumer.poll(PATIENCE_SECONDS)
            if message is None or message.error():
                sys.exit(f"nothing came out: {message.error() if message else 'timed out'}\n{viewmill.stderr}")
            key = message.key() or b""
            value = message.value() or b"(tombstone)"
            print(f"  shops: {key.decode()} {value.decode()}", flush=True)


if __name__ == "__main__":
    main()
