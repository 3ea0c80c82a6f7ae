"""Runs `THREADS SETUP QUERY` in DuckDB, and prints as JSON what the query took. The result stays in DuckDB."""

import json
import sys
import time

import duckdb


def main() -> None:
    threads, setup, query = sys.argv[1:]
    database = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": threads})
    database.execute(f"SET enable_progress_bar = false; SET preserve_insertion_order = false; {setup}")
    wall, cpu = time.perf_counter(), time.process_time()
    database.execute(f"CREATE TEMP TABLE result AS {query}")
    print(json.dumps({"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}))


if __name__ == "__main__":
    main()
