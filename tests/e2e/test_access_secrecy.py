"""What is hidden stays out of catalogs, plans, metrics and errors. All that is hidden holds the word `covert`."""

import pytest

from product import Server
from readers import Denied, Events, Http, Psql, Simple, denied, new_user

SCRIPT = f"""
{new_user("ana")} {new_user("covert_user")} CREATE ROLE covert_role;
CREATE SCHEMA covert_schema;
CREATE TABLE covert_schema.t (n INT);
CREATE TABLE covert_files (n INT) WITH (connector = 'file', path = 'covert.csv', on_error = 'skip');
CREATE CONNECTION covert_connection WITH (type = 'kafka', brokers = '127.0.0.1:1');
CREATE TABLE covert_base (id INT PRIMARY KEY, is_open BOOLEAN, code TEXT);
INSERT INTO covert_base VALUES (1, true, '1'), (2, false, 'covert(');
CREATE SINK covert_sink FROM covert_base WITH (connector = 'null');
CREATE VIEW opened AS SELECT id, code FROM covert_base WHERE is_open AND code <> 'covert_constant';
CREATE VIEW joined AS SELECT b.id, b.code FROM covert_base b WHERE id IN (SELECT MIN(id) FROM covert_base);
CREATE VIEW measured WITH METRICS LANGUAGE YAML AS $$
source: covert_base
filter: is_open AND code <> 'covert_constant'
fields: [{{name: id, expr: id}}, {{name: code, expr: code}}]
measures: [{{name: n, expr: COUNT(*)}}]
$$;
CREATE TABLE narrow (id INT, covert_column TEXT DEFAULT 'covert', code TEXT, PRIMARY KEY (id, covert_column));
INSERT INTO narrow (id, code) VALUES (1, '1');

CREATE TABLE fenced (id INT PRIMARY KEY, team TEXT, code TEXT) PARTITION BY (team);
INSERT INTO fenced VALUES (1, 'ours', '1'), (2, 'covert_team', 'covert');
CREATE MATERIALIZED VIEW codes AS SELECT team, MIN(id) AS id, MAX(code) AS code FROM fenced GROUP BY team;
CREATE MATERIALIZED VIEW covert_view AS SELECT team, COUNT(*) AS n FROM fenced GROUP BY team;
CREATE MATERIALIZED VIEW broken AS SELECT team, CAST(code AS INT) AS n FROM fenced;
CREATE ROW ACCESS POLICY covert_policy ON fenced GRANT TO (ana) FILTER USING (lower(team) || '' <> 'covert_team');
CREATE TABLE looked_up AS SELECT * FROM fenced;
CREATE ROW ACCESS POLICY covert_policy ON looked_up GRANT TO (ana)
FILTER USING (id IN (SELECT id FROM covert_base WHERE is_open));
CREATE TABLE veiled AS SELECT 1 AS id, 'covert' AS code;
CREATE MASKING POLICY covert_mask ON veiled (code) USING (CASE WHEN code = 'covert' THEN '1' END);
CREATE TABLE faulty AS SELECT * FROM fenced;
CREATE ROW ACCESS POLICY covert_policy ON faulty GRANT TO (ana) FILTER USING (CAST(code AS INT) = 1);
CREATE TABLE faulty_mask AS SELECT * FROM veiled;
CREATE MASKING POLICY covert_mask ON faulty_mask (code) USING (CAST(CAST(code AS INT) AS TEXT));
GRANT SELECT (id, code), UPDATE ON narrow TO ana;
GRANT SELECT ON covert_base TO covert_role;
"""
# In each, ana sees one row, whose id is 1 and whose code is '1'.
READABLE = ["opened", "joined", "measured", "fenced", "codes", "looked_up", "veiled"]
GRANTED = [*READABLE, "broken", "faulty", "faulty_mask"]


@pytest.fixture(scope="module")
def vault(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vault")
    (folder / "covert.csv").write_text("n\n1\ncovert\n")
    server = Server(folder, SCRIPT + "".join(f"GRANT SELECT ON {name} TO ana;" for name in GRANTED), "--workers", "2")
    yield server
    server.kill()
    print(server.stderr)


@pytest.fixture(scope="module")
def reader(vault):
    return Simple(vault, "ana")


def told(session, statement):
    """All that comes back, be it rows, notices or an error."""
    session.notices.clear()
    try:
        return f"{session(statement)} {session.notices}"
    except Denied as error:
        assert not str(error).startswith("XX"), error
        return str(error)


def leaks(session, statements):
    return {statement: said for statement in statements if "covert" in (said := told(session, statement))}


def test_catalogs(vault, reader):
    tables = "schemata tables views columns table_constraints key_column_usage materialized_views partitions"
    statements = [f"SELECT * FROM information_schema.{table}" for table in tables.split()]
    statements += [f"SELECT * FROM pg_catalog.pg_{table}" for table in ("class", "attribute", "namespace", "roles")]
    statements += [f"SELECT * FROM pg_catalog.pg_{table}" for table in ("index", "constraint", "attrdef", "views")]
    statements += [f"SHOW {kind}" for kind in ("TABLES", "VIEWS", "MATERIALIZED VIEWS", "SINKS", "SCHEMAS", "GRANTS")]
    statements += ["SHOW CONNECTIONS", "SHOW PARTITIONS FROM fenced", "DESCRIBE EXTENDED measured"]
    statements += [f"DESCRIBE {name}" for name in ("narrow", "opened", "fenced")]
    admin = Simple(vault, "admin")
    assert len(leaks(admin, statements)) > len(statements) / 2
    assert leaks(reader, statements) == {}
    names = "SELECT table_name FROM information_schema.tables WHERE table_schema = 'public'"
    assert reader.column(names) == sorted([*GRANTED, "narrow"])
    assert [row[0] for row in reader("DESCRIBE narrow")] == ["code", "id"]
    for table in ("sources", "sinks", "task_runs"):
        assert reader(f"SELECT * FROM information_schema.{table}") == []


def test_psqls_listings(vault):
    psql = Psql(vault, "ana")
    listed = str([psql(f"{command}\nSELECT 1") for command in ("\\d", "\\d narrow", "\\d+ opened", "\\dn", "\\dm")])
    psql.close()
    assert "narrow" in listed and "covert" not in listed


def test_status_and_metrics(vault):
    client = Http(vault, "ana")
    status, metrics = client.send("GET", "/v1/status"), vault.http("GET", "/metrics", None, client.headers)
    assert "covert" not in status.text + metrics.text
    assert status.json()["user"] == "ana"
    objects = {found["name"]: found for found in status.json()["objects"]}
    assert sorted(objects) == sorted([*GRANTED, "narrow"])
    for name in ("fenced", "codes"):
        assert [objects[name][count] for count in ("state_rows", "state_bytes", "changes")] == [0, 0, 0]
        assert not [line for line in metrics.text.splitlines() if f'"{name}"' in line and not line.endswith(" 0")]


def test_plans(reader):
    queries = [f"SELECT id, code FROM {name} GROUP BY ALL" for name in (*READABLE, "narrow")]
    queries += ["SELECT team, COUNT(*) FROM fenced GROUP BY team", "SELECT * FROM broken"]
    assert leaks(reader, [f"EXPLAIN {verb} {query}" for query in queries for verb in ("", "ANALYZE")]) == {}
    assert "scan: (hidden)" in reader.column("EXPLAIN SELECT * FROM opened")
    assert "scan: codes" in reader.column("EXPLAIN SELECT * FROM codes")


@pytest.mark.parametrize("relation", ["opened", "fenced"])
def test_the_cost_of_a_hidden_row_is_that_of_an_absent_one(reader, relation):
    for verb in ("EXPLAIN", "EXPLAIN ANALYZE", "SET maximum_bytes = 1;"):
        hidden, absent = (told(reader, f"{verb} SELECT * FROM {relation} WHERE id = {key}") for key in (2, 3))
        reader("RESET maximum_bytes")
        assert hidden.replace("= 2", "= 3").replace("(2)", "(3)") == absent, verb


def test_hints_and_errors(reader):
    statements = ["SELECT * FROM cover_base", "SELECT cover_column FROM narrow", "SELECT absent FROM narrow"]
    statements += ["SELECT * FROM t", "USE cover_schema", "SELECT * FROM narrow", "SELECT * FROM faulty_mask"]
    statements += ["SELECT MEASURE(absent) FROM measured", "DECLARE c CURSOR FOR SUBSCRIBE opened; FETCH c", "SELECT * FROM broken"]
    statements += ["UPDATE narrow SET code = absent", "UPDATE narrow SET code = CAST(narrow AS TEXT)"]
    assert leaks(reader, statements) == {}
    reader("SET maximum_bytes = 1")
    assert leaks(reader, ["SELECT * FROM opened"]) == {}
    reader("RESET maximum_bytes")


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT * FROM {}",
        "SELECT absent FROM {}",
        "SELECT MEASURE(n) FROM {}",
        "DESCRIBE {}",
        "EXPLAIN SELECT * FROM {}",
        "SUBSCRIBE {}",
        "COPY {} TO STDOUT",
        "INSERT INTO {} VALUES (1)",
        "UPDATE {} SET absent = 1",
        "DELETE FROM {}",
        "TRUNCATE {}",
        "SHOW PARTITIONS FROM {}",
        "SHOW GRANTS ON {}",
    ],
)
def test_a_hidden_name_is_like_an_absent_one(reader, statement):
    names = ("covert_base", "covert_view", "covert_files", "covert_sink", "covert_schema.t", "nowhere", "nowhere.t")
    answers = {told(reader, statement.format(name)).split("\n")[0].replace(name, "NAME") for name in names}
    assert len(answers) == 1 and "covert" not in str(answers), answers


@pytest.mark.parametrize("relation", READABLE)
def test_an_expression_meets_only_what_its_user_sees(reader, relation):
    conditions = ["CAST(code AS INT) = 1", "DIV(1, id - 2) = -1", "id IN (1, 2) AND CAST(code AS INT) > 0"]
    conditions += ["'1' ~ code", "'1' ~* code"]
    queries = [f"SELECT id FROM {relation} WHERE {condition} GROUP BY id" for condition in conditions]
    rows = f"(SELECT id, code FROM {relation} GROUP BY ALL)"
    queries += [
        f"SELECT id FROM {rows} AS r JOIN (SELECT 1 AS n) AS one ON CAST(code AS INT) = n",
        f"SELECT n FROM (SELECT 1 AS n) AS one WHERE n IN (SELECT CAST(code AS INT) FROM {rows} AS r)",
        f"SELECT id FROM {relation} GROUP BY id, code HAVING CAST(code AS INT) = 1",
    ]
    for query in queries:
        assert reader.column(query) == ["1"], query
    bound = f"SELECT id FROM {relation} WHERE id = %s AND CAST(code AS INT) = 1 GROUP BY id"
    assert reader.db.execute(bound, [2], prepare=True).fetchall() == []


def test_a_policy_that_fails_shows_no_rows_and_says_so(vault, reader):
    for _ in range(2):
        reader.notices.clear()
        assert reader("SELECT * FROM faulty") == []
        assert "policy" in str(reader.notices) and "covert" not in str(reader.notices)
    answer = Http(vault, "ana").send("POST", "/v1/sql", "SELECT COUNT(*) FROM faulty").json()
    assert answer["rows"] == [[0]] and answer["warnings"]


def test_an_error_in_anothers_row_is_not_told(vault, reader):
    with denied("covert", sqlstate="22"):
        Simple(vault, "admin")("SELECT * FROM broken")
    assert reader("SELECT * FROM broken") == [("ours", "1")]
    with pytest.raises(Denied) as caught:
        Events(vault, "ana", "narrow")
    assert "covert" not in str(caught.value)
