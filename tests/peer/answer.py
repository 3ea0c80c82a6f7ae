"""DuckDB as the tests' independent engine: a JSON string of SQL in, a line of JSON out."""

import json
import sys

import duckdb


def main() -> None:
    db = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
    db.execute("SET default_null_order = 'nulls_first_on_asc_last_on_desc'")
    for line in sys.stdin:
        try:
            answer: dict[str, object] = {"rows": db.execute(json.loads(line)).fetchall()}
        except duckdb.Error as error:
            answer = {"error": str(error)}
        print(json.dumps(answer, default=str), flush=True)


if __name__ == "__main__":
    main()
