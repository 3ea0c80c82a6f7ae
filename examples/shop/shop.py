"""Runs a shop in PostgreSQL, and prints the leaderboard that Viewmill writes back to it as the orders change.

Both servers are the real ones, on loopback and in a temporary folder. They start as in the tests, by the classes in
tests/e2e. PostgreSQL runs database.sql, and Viewmill runs shop.sql.
"""

import argparse
import random
import secrets
import signal
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, closing
from decimal import Decimal
from pathlib import Path

from oracle import Connection, Postgres
from product import PATIENCE_SECONDS, Server

CUSTOMERS = ["Ada", "Bruno", "Chen", "Dara", "Emeka", "Farah", "Goran", "Hana", "Ines", "Jonas", "Kavya", "Luis"]
PRICES = {"kettle": "40.00", "teapot": "25.50", "mug": "8.00", "grinder": "60.00", "filters": "4.25"}
ROUNDS = 4
TRANSACTIONS_PER_ROUND = 50
REST_SECONDS = 0.02

WRITTEN_BACK = "SELECT customer, items, spent FROM reports.leaderboard ORDER BY spent DESC, customer"
COMPUTED = """
    SELECT c.name, SUM(l.quantity), SUM(l.quantity * l.price) AS spent
    FROM customers c JOIN orders o ON o.customer_id = c.id JOIN order_lines l ON l.order_id = o.id
    GROUP BY c.name ORDER BY spent DESC, c.name LIMIT 5
"""

# A signal only sets this, so that it cannot cut short the start of a server or the cleaning up.
stopping = threading.Event()


class Shop:
    """The application, which knows nothing of Viewmill."""

    def __init__(self, database: Connection) -> None:
        self.database = database
        self.draw = random.Random(1)
        self.orders: list[int] = []
        self.counts = {"placed": 0, "changed": 0, "cancelled": 0}
        database.cursor().executemany("INSERT INTO customers VALUES (%s, %s)", enumerate(CUSTOMERS))

    def place(self) -> None:
        insert = "INSERT INTO orders (customer_id) VALUES (%s) RETURNING id"
        ((order,),) = self.database.execute(insert, [self.draw.randrange(len(CUSTOMERS))])
        for item in self.draw.sample(list(PRICES), self.draw.randint(1, 3)):
            line = [order, item, self.draw.randint(1, 4), Decimal(PRICES[item])]
            self.database.execute("INSERT INTO order_lines VALUES (%s, %s, %s, %s)", line)
        self.orders.append(order)
        self.counts["placed"] += 1

    def change(self) -> None:
        order, quantity = self.draw.choice(self.orders), self.draw.randint(1, 6)
        self.database.execute("UPDATE orders SET placed_at = now() WHERE id = %s", [order])
        self.database.execute("UPDATE order_lines SET quantity = %s WHERE order_id = %s", [quantity, order])
        self.counts["changed"] += 1

    def cancel(self) -> None:
        """The order's lines go with it."""
        order = self.orders.pop(self.draw.randrange(len(self.orders)))
        self.database.execute("DELETE FROM orders WHERE id = %s", [order])
        self.counts["cancelled"] += 1

    def trade(self) -> None:
        """Makes one round of transactions."""
        for _ in range(TRANSACTIONS_PER_ROUND):
            if stopping.is_set():
                return
            action = self.draw.choice([self.place, self.place, self.change, self.cancel]) if self.orders else self.place
            with self.database.transaction():
                action()
            time.sleep(REST_SECONDS)


def show(shop: Shop, viewmill: Server) -> None:
    """Prints the written-back leaderboard, once it equals the one that PostgreSQL computes."""
    computed, deadline = shop.database.execute(COMPUTED).fetchall(), time.monotonic() + PATIENCE_SECONDS
    while (written := shop.database.execute(WRITTEN_BACK).fetchall()) != computed:
        if stopping.is_set():
            return
        if time.monotonic() > deadline or viewmill.process.poll() is not None:
            sys.exit(f"error: Viewmill wrote {written}, and PostgreSQL computes {computed}\n{viewmill.stderr}")
        time.sleep(REST_SECONDS)
    print("reports.leaderboard, with orders " + ", ".join(f"{what}: {count}" for what, count in shop.counts.items()))
    for rank, (customer, items, spent) in enumerate(written, 1):
        print(f"  {rank}. {customer:<6} {items:>4} items {spent:>9}")
    print(flush=True)


def run(stack: ExitStack, keep_running: bool) -> None:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="viewmill-shop-")))
    # PostgreSQL's folder is made in this one. If this runs as root, PostgreSQL runs as another user.
    folder.chmod(0o711)
    tempfile.tempdir = str(folder)
    print("starting PostgreSQL and Viewmill", file=sys.stderr)

    postgres, password = Postgres(), secrets.token_hex(16)
    stack.callback(postgres.stop)
    with postgres.connect("postgres") as connection:
        connection.execute("CREATE DATABASE shop")
        connection.execute(f"CREATE ROLE viewmill LOGIN REPLICATION PASSWORD '{password}'".encode())
    database = stack.enter_context(closing(postgres.connect("shop")))
    database.execute(Path(__file__).with_name("database.sql").read_bytes())
    shop = Shop(database)

    script = Path(__file__).with_name("shop.sql").read_text()
    viewmill = Server(folder, script, env={"SHOP_PORT": str(postgres.port), "SHOP_PASSWORD": password})
    stack.callback(viewmill.kill)

    for _ in range(ROUNDS):
        shop.trade()
        show(shop, viewmill)
        if stopping.is_set():
            return
    print("The leaderboard that Viewmill wrote equals the one that PostgreSQL computes.", flush=True)

    if keep_running:
        print("\nThe shop stays open until Ctrl-C.")
        print(f"  Dashboard:  http://{viewmill.host}:{viewmill.http_port}")
        print(f"  Viewmill:   psql -h {viewmill.host} -p {viewmill.pg_port} -U admin")
        print(f"  PostgreSQL: psql -h 127.0.0.1 -p {postgres.port} -U postgres shop", flush=True)
        while not stopping.is_set():
            shop.trade()


def main() -> None:
    parser = argparse.ArgumentParser(prog="examples/shop/run", description=__doc__)
    parser.add_argument("--keep-running", action="store_true", help="print the addresses, and trade until Ctrl-C")
    arguments = parser.parse_args()
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda *_: stopping.set())
    with ExitStack() as stack:
        try:
            run(stack, arguments.keep_running)
        except Exception:
            # Ctrl-C reaches the servers too, so whatever was using one may fail.
            if not stopping.is_set():
                raise


if __name__ == "__main__":
    main()
