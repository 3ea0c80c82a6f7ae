"""Records Debezium's events from real databases, into the folders beside this file.

After `tests/run --install`, in tests/e2e and with the Python of the tests:

    python -m recorded.record postgres
    python -m recorded.record mysql      # needs mysqld on the PATH, and the package PyMySQL
    python -m recorded.record mongodb    # needs mongod on the PATH, and the package pymongo

conda-forge has both servers, as mysql-server and mongodb.
"""

import getpass
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from broker import Broker, free_port
from connect import DOCUMENTED, Connect, postgres_connector
from kafka_node import JARS
from oracle import Postgres, must
from product import PATIENCE_SECONDS, eventually
from recorded import FOLDER, postgres_rows, statements

Settings = dict[str, str]

# What the documented configuration has that is not for PostgreSQL alone.
GENERAL = {name: value for name, value in DOCUMENTED.items() if "converter" in name or "topic.creation" in name}
NO_SCHEMAS = {"key.converter.schemas.enable": "false", "value.converter.schemas.enable": "false"}
NO_TRANSACTIONS = {"provide.transaction.metadata": "false"}
FLATTENED = NO_TRANSACTIONS | {
    "transforms": "flat",
    "transforms.flat.type": "io.debezium.transforms.ExtractNewRecordState",
}
AS_TEXT = {"decimal.handling.mode": "string", "time.precision.mode": "isostring"}
REWRITE = {"transforms.flat.delete.tombstone.handling.mode": "rewrite"}
# For each form, the tables that it has and how its settings differ from the documented ones.
FORMS: dict[str, tuple[str, Settings]] = {
    "schema": (".*", {}),
    "bare": ("types|edges|items|members", NO_SCHEMAS | NO_TRANSACTIONS | {"interval.handling.mode": "numeric"}),
    "text": ("types|edges", NO_SCHEMAS | NO_TRANSACTIONS | AS_TEXT),
    "split": ("notes|items|accounts|transfers", NO_SCHEMAS | {"topic.creation.default.partitions": "3"}),
    "flat": ("notes|items", FLATTENED),
    "rewritten": ("notes|items", NO_SCHEMAS | FLATTENED | REWRITE),
}
# This connector is of another release than the others, whose jars it cannot share.
MONGODB_POM = """<project><modelVersion>4.0.0</modelVersion>
<groupId>viewmill</groupId><artifactId>mongodb</artifactId><version>0</version>
<dependencies><dependency>
<groupId>org.apache.kafka</groupId><artifactId>connect-runtime</artifactId><version>4.3.0</version>
</dependency><dependency>
<groupId>io.debezium</groupId><artifactId>debezium-connector-mongodb</artifactId><version>3.6.1.Final</version>
</dependency></dependencies></project>"""


class Recorder:
    """A broker and a worker. Each form's connector is named after it, and so is the start of its topics' names."""

    def __init__(self, stack: ExitStack, scratch: Path, jars: Path = JARS) -> None:
        self.broker = Broker(scratch / "broker")
        stack.callback(self.broker.stop)
        self.connect = Connect(scratch / "connect", self.broker.address, jars)
        stack.callback(self.connect.kill)

    def read(self, topic: str) -> list[Any]:
        """Its messages, headers included, by partition and offset."""
        consumer, messages = self.broker.consumer(), []
        for partition in range(self.broker.partitions(topic)):
            consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING)])
            while not (message := consumer.poll(PATIENCE_SECONDS)).error():
                messages.append(message)
        consumer.close()
        return messages

    def wait_for(self, connector: str, topic: str, count: int) -> None:
        eventually(lambda: self.connect.is_running(connector) and len(self.read(topic)) >= count)

    def play(
        self, database: str, execute: Callable[[str], Any], schema: str, connector: Callable[[str], Settings]
    ) -> None:
        """Runs its script under a connector of each form. The rows of the table `steps` show how far each has come."""
        before, after = statements(database)
        for statement in [*before, "CREATE TABLE steps (id INT PRIMARY KEY)"]:
            execute(statement)
        execute("INSERT INTO steps VALUES (1)")
        for form, (tables, settings) in FORMS.items():
            included = {"table.include.list": rf"{schema}\.({tables}|steps)"}
            self.connect.add(form, connector(form) | included | settings)
            self.wait_for(form, f"{form}.{schema}.steps", 1)
        for statement in [*after, "INSERT INTO steps VALUES (2)"]:
            execute(statement)
        for form in FORMS:
            self.wait_for(form, f"{form}.{schema}.steps", 2)
            self.connect.remove(form)

    def snapshot_again(self, execute: Callable[[str], Any], schema: str, connector: Callable[[str], Settings]) -> None:
        """The form `again`: a connector is replaced by a new one, and changes are made while there is none.

        The new one then takes an incremental snapshot of one row.
        """
        execute("CREATE TABLE signals (id VARCHAR(64) PRIMARY KEY, type VARCHAR(32), data VARCHAR(2048))")
        for table in ("shelves", "stock"):
            execute(f"CREATE TABLE {table} (id INT PRIMARY KEY, shop TEXT, n INT)")
            execute(f"INSERT INTO {table} VALUES (1, 'a', 1), (2, 'a', 2), (3, 'b', 3), (4, 'b', 4)")
        common = NO_SCHEMAS | {
            "topic.prefix": "again",
            "table.include.list": rf"{schema}\.(shelves|stock|signals)",
            "signal.data.collection": f"{schema}.signals",
        }
        self.connect.add("first", connector("first") | common)
        self.wait_for("first", f"again.{schema}.stock", 4)
        execute("INSERT INTO stock VALUES (5, 'c', 5)")
        self.wait_for("first", f"again.{schema}.stock", 5)
        self.connect.remove("first")
        execute("DELETE FROM shelves WHERE id > 1")
        execute("DELETE FROM stock WHERE id IN (2, 5)")
        execute("UPDATE stock SET n = 30 WHERE id = 3")
        self.connect.add("second", connector("second") | common)
        self.wait_for("second", f"again.{schema}.stock", 8)
        execute("INSERT INTO stock VALUES (6, 'c', 6)")
        self.wait_for("second", f"again.{schema}.stock", 9)
        condition = {"data-collection": f"{schema}.stock", "filter": "id = 3"}
        request = json.dumps({"data-collections": [f"{schema}.stock"], "additional-conditions": [condition]})
        execute(f"INSERT INTO signals VALUES ('once', 'execute-snapshot', '{request}')")
        self.wait_for("second", f"again.{schema}.stock", 10)
        self.connect.remove("second")

    def save(self, database: str, forms: list[str], rows: dict[str, list[dict[str, Any]]]) -> None:
        schemas: dict[str, int] = {}

        def short(data: bytes | None) -> str:
            text, start = (data or b"").decode(), '{"schema":'
            if not text.startswith(start + "{"):
                return text
            end = json.JSONDecoder().raw_decode(text, len(start))[1]
            return f"{start}{schemas.setdefault(text[len(start) : end], len(schemas))}{text[end:]}"

        folder = FOLDER / database
        folder.mkdir(exist_ok=True)
        topics = sorted(self.broker.admin().list_topics(timeout=PATIENCE_SECONDS).topics)
        for form in forms:
            lines = []
            for topic in topics:
                table = topic.rpartition(".")[2]
                if topic.startswith(f"{form}.") and table in [*rows, "transaction", "message"]:
                    for message in self.read(topic):
                        headers = json.dumps({name: value.decode() for name, value in message.headers() or []})
                        cells = [table, str(message.partition()), headers, short(message.key()), short(message.value())]
                        lines.append("\t".join(cells) + "\n")
            (folder / f"{form}.tsv").write_text("".join(lines))
        (folder / "schemas.jsonl").write_text("".join(schema + "\n" for schema in schemas))
        tables = [f'"{table}": [\n' + ",\n".join(map(json.dumps, listed)) + "\n]" for table, listed in rows.items()]
        (folder / "rows.json").write_text("{\n" + ",\n".join(tables) + "\n}\n")


def serve(stack: ExitStack, line: list[Any], log: Path) -> None:
    with log.open("wb") as out:
        process = stack.enter_context(subprocess.Popen(line, stdin=subprocess.DEVNULL, stdout=out, stderr=out))
    stack.callback(process.kill)


def postgres(stack: ExitStack, scratch: Path) -> None:
    server = Postgres()
    stack.callback(server.stop)
    database, recorder = server.new_database(), Recorder(stack, scratch)
    arguments = (lambda sql: must(database, sql), "public", lambda name: postgres_connector(database, name))
    recorder.play("postgres", *arguments)
    recorder.snapshot_again(*arguments)
    listed = "SELECT tablename FROM pg_tables WHERE schemaname = 'public' AND tablename NOT IN ('steps', 'signals')"
    rows = {table: postgres_rows(database, table) for (table,) in must(database, listed).rows}
    recorder.save("postgres", [*FORMS, "again"], rows)


def mysql(stack: ExitStack, scratch: Path) -> None:
    import pymysql

    port = free_port()
    line = ["mysqld", "--no-defaults", f"--user={getpass.getuser()}", f"--datadir={scratch / 'mysql'}"]
    subprocess.run([*line, "--initialize-insecure"], check=True, capture_output=True)
    line += ["--bind-address=127.0.0.1", f"--port={port}", "--mysqlx=OFF", f"--socket={scratch / 'socket'}"]
    serve(stack, [*line, "--server-id=1", "--default-time-zone=+00:00"], scratch / "mysql.log")
    eventually(lambda: "ready for connections" in (scratch / "mysql.log").read_text())
    # With no conversions, each value is the server's text, or else bytes.
    cursor = pymysql.connect(host="127.0.0.1", port=port, user="root", autocommit=True, conv={}).cursor()
    cursor.execute("CREATE DATABASE shop")
    cursor.execute("USE shop")
    recorder, server_ids = Recorder(stack, scratch), iter(range(2, 100))

    def connector(name: str) -> Settings:
        return GENERAL | {
            "connector.class": "io.debezium.connector.mysql.MySqlConnector",
            "database.hostname": "127.0.0.1",
            "database.port": str(port),
            "database.user": "root",
            "database.server.id": str(next(server_ids)),
            "topic.prefix": name,
            "schema.history.internal.kafka.bootstrap.servers": recorder.broker.address,
            "schema.history.internal.kafka.topic": f"history-{name}",
            "skipped.operations": "none",
            "provide.transaction.metadata": "true",
            "bigint.unsigned.handling.mode": "precise",
        }

    recorder.play("mysql", cursor.execute, "shop", connector)
    recorder.snapshot_again(cursor.execute, "shop", connector)
    rows = {}
    cursor.execute("SHOW TABLES WHERE Tables_in_shop NOT IN ('steps', 'signals')")
    for (table,) in cursor.fetchall():
        cursor.execute(f"SELECT * FROM {table} ORDER BY id")
        names = [column[0] for column in cursor.description]
        texts = [[rf"\x{cell.hex()}" if isinstance(cell, bytes) else cell for cell in row] for row in cursor.fetchall()]
        rows[table] = [dict(zip(names, row, strict=True)) for row in texts]
    recorder.save("mysql", [*FORMS, "again"], rows)


def mongodb(stack: ExitStack, scratch: Path) -> None:
    import pymongo

    (scratch / "pom.xml").write_text(MONGODB_POM)
    line = ["mvn", "-B", "-q", "-f", scratch / "pom.xml", "dependency:copy-dependencies"]
    subprocess.run([*line, f"-DoutputDirectory={scratch / 'jars'}"], check=True)
    port = free_port()
    (scratch / "mongodb").mkdir()
    line = ["mongod", "--dbpath", scratch / "mongodb", "--bind_ip", "127.0.0.1", "--port", str(port)]
    serve(stack, [*line, "--nounixsocket", "--replSet", "one"], scratch / "mongodb.log")
    client = pymongo.MongoClient("127.0.0.1", port, directConnection=True)
    client.admin.command("replSetInitiate", {"_id": "one", "members": [{"_id": 0, "host": f"127.0.0.1:{port}"}]})
    eventually(lambda: client.admin.command("hello")["isWritablePrimary"])
    items = client.shop["items"]
    items.insert_many([{"_id": 1, "shop": "a", "n": 1}, {"_id": 2, "shop": "b", "n": 2}])
    recorder, forms = Recorder(stack, scratch, scratch / "jars"), ["schema", "bare"]
    for form in forms:
        settings = {
            "connector.class": "io.debezium.connector.mongodb.MongoDbConnector",
            "mongodb.connection.string": f"mongodb://127.0.0.1:{port}/?replicaSet=one",
            "topic.prefix": form,
        }
        recorder.connect.add(form, GENERAL | settings | FORMS[form][1])
        recorder.wait_for(form, f"{form}.shop.items", 2)
    items.insert_one({"_id": 3, "shop": "a", "n": 1 << 40})
    items.update_one({"_id": 1}, {"$set": {"n": 10}})
    items.delete_one({"_id": 2})
    for form in forms:
        recorder.wait_for(form, f"{form}.shop.items", 6)
    rows = [{name: str(value) for name, value in item.items()} for item in items.find().sort("_id")]
    recorder.save("mongodb", forms, {"items": rows})


if __name__ == "__main__":
    with ExitStack() as started:
        record = {"postgres": postgres, "mysql": mysql, "mongodb": mongodb}[sys.argv[1]]
        record(started, Path(started.enter_context(tempfile.TemporaryDirectory())))
