"""Ways around grants and policies, each of which must stay shut."""

import pytest

from readers import denied

pytest_plugins = "own_user"

STAFF = """
    CREATE TABLE staff (id INT PRIMARY KEY, name TEXT, salary INT NOT NULL);
    INSERT INTO staff VALUES (1, 'al', 7777), (2, 'bea', 8888);
"""


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE staff AS excluded SET name = CAST(excluded.salary AS TEXT)",
        "UPDATE staff AS excluded SET name = CAST(CAST('x' || CAST(excluded.salary AS TEXT) AS INT) AS TEXT)",
        "DELETE FROM staff AS excluded WHERE excluded.salary > 8000",
        "UPDATE staff SET name = boss.name",
    ],
)
def test_no_qualifier_reaches_a_hidden_column(admin, ana, statement):
    admin(STAFF + "ALTER TABLE staff ADD COLUMN boss STRUCT<name TEXT>")
    admin("GRANT SELECT (id, name), INSERT, UPDATE, DELETE ON staff TO ana")
    with denied("SELECT"):
        ana(statement)
    ana("UPDATE staff AS excluded SET name = excluded.name || '!' WHERE excluded.id = 1")
    ana("INSERT INTO staff VALUES (2, 'bo', 5) ON CONFLICT (id) DO UPDATE SET salary = excluded.salary")
    assert admin("SELECT name, salary FROM staff") == [("al!", "7777"), ("bea", "5")]
