"""A connection that works in one schema, and asks about its partitions and refreshes."""

from typing import Any

from product import PATIENCE_SECONDS, Server


class Schema:
    def __init__(self, server: Server, name: str = "public") -> None:
        self.server, self.name, self.db = server, name, server.connect()
        self.db.execute(f"CREATE SCHEMA IF NOT EXISTS {name}; USE {name}".encode())
        self._seen_runs: set[Any] = set()

    def sql(self, *statements: str) -> list[tuple[Any, ...]]:
        """Each commits by itself. The last one's rows."""
        cursor = [self.db.execute(statement.encode(), prepare=False) for statement in statements][-1]
        return cursor.fetchall() if cursor.description else []

    def lines(self, query: str) -> list[str]:
        """The rows, sorted, each with spaces between its values."""
        return sorted(" ".join(map(str, row)) for row in self.sql(query))

    def about(self, table: str, name: str, columns: str) -> list[tuple[Any, ...]]:
        """A relation's rows in a table of `information_schema`."""
        schema = '"database"' if table == "task_runs" else "table_schema"
        chosen = f"{schema} = '{self.name}' AND table_name = '{name}'"
        return self.sql(f"SELECT {columns} FROM information_schema.{table} WHERE {chosen}")

    def partitions(self, name: str, column: str = "total_rows") -> dict[str, Any]:
        return dict(self.about("partitions", name, f"partition_name, {column}"))

    def state(self, view: str, columns: str = "status") -> tuple[Any, ...]:
        (row,) = self.about("materialized_views", view, columns)
        return row

    def new_runs(self, view: str, columns: str = "partitions") -> list[tuple[Any, ...]]:
        """The view's task runs that no earlier call has given, sorted."""
        runs = [run for run in self.about("task_runs", view, f"query_id, {columns}") if run[0] not in self._seen_runs]
        self._seen_runs.update(run[0] for run in runs)
        return sorted((run[1:] for run in runs), key=str)

    def follow(self, relation: str) -> "Subscriber":
        return Subscriber(self.server, relation if "." in relation else f"{self.name}.{relation}")


class Subscriber:
    def __init__(self, server: Server, relation: str) -> None:
        self.db = server.connect()
        self.db.execute(f"DECLARE changes CURSOR FOR SUBSCRIBE {relation}".encode())
        self._waiting: list[tuple[Any, ...]] = []

    def next_epoch(self, count: int) -> tuple[int, list[str]]:
        """Waits for so many changes, which must be all of one epoch. Its number, and each diff and row."""
        while len(self._waiting) < count:
            fetched = self.db.execute(f"FETCH ALL changes WITH (timeout = '{PATIENCE_SECONDS}s')".encode()).fetchall()
            assert fetched, f"only {self._waiting} came"
            self._waiting += fetched
        epoch = self._waiting[0][0]
        taken = [row[1:] for row in self._waiting if row[0] == epoch]
        assert len(taken) == count, self._waiting
        del self._waiting[:count]
        return epoch, sorted(" ".join(map(str, row)) for row in taken)
