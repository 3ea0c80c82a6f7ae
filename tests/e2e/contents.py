"""What a server's views and a file sink's folder hold."""

import json
from collections import Counter


def shows(server, expected):
    found = {name: sorted(server.sql(f"SELECT * FROM {name}")) for name in expected}
    assert found == expected, {name: rows for name, rows in found.items() if rows != expected[name]}


def failing(server):
    query = "SELECT name FROM information_schema.materialized_views WHERE status = 'failing'"
    return {name for (name,) in server.sql(query)}


def delivered(folder):
    return [json.loads(line) for path in sorted(folder.glob("[0-9]*")) for line in path.read_text().splitlines()]


def summed(folder):
    """The rows that a file sink's changes add up to. One whose count is wrong has that at its end."""
    counts = Counter()
    for change in delivered(folder):
        counts[tuple(value for name, value in change.items() if not name.startswith("_"))] += change["_diff"]
    return sorted(row if count == 1 else (*row, count) for row, count in counts.items() if count)
