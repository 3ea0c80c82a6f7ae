"""Creating and dropping lake tables and their connections, and where keys may show."""

import re

import pytest

from lake_writers import parquet
from product import command, eventually, run
from refusal import refused
from topics import fails, has_status

pytest_plugins = "stores"

VIEW = "CREATE MATERIALIZED VIEW v AS SELECT n FROM t;"
REFRESH = "ALTER EXTERNAL TABLE t REFRESH;"


def shown(server):
    statements = ["SHOW CONNECTIONS", "SHOW CREATE TABLE t", "SHOW CREATE MATERIALIZED VIEW v"]
    statements += [f"SHOW CREATE CONNECTION {row[0]}" for row in server.sql("SHOW CONNECTIONS")]
    statements += [f"SELECT * FROM information_schema.{name}" for name in ("sources", "tables")]
    pages = [server.http("GET", path).text for path in ("/v1/status", "/metrics", "/readyz")]
    pages += [server.http("POST", "/v1/sql", f"{verb} SELECT * FROM t").text for verb in ("", "EXPLAIN ANALYZE")]
    return "\n".join([*(str(server.sql(statement)) for statement in statements), *pages, server.stderr])


def test_a_tables_lifetime(local, lake):
    local.put_all({"a": parquet(n=[1]), "b": parquet(n=[2], s=["x"])})
    server = lake("CREATE SCHEMA `my-project.raw`;" + local.table("`my-project.raw.t`", "parquet", "a"))
    assert server.sql("SELECT * FROM `my-project`.raw.t") == [(1,)]
    first, second = local.table("t", "PARQUET", "a"), local.table("t", "PARQUET", "b")
    server.sql(first)
    with refused("42P07", '"t"'):
        server.sql(second)
    assert server.sql(second.replace("TABLE", "TABLE IF NOT EXISTS") + "SELECT * FROM t") == [(1,)]
    assert server.sql(second.replace("CREATE", "CREATE OR REPLACE") + "SELECT * FROM t") == [(2, "x")]
    assert [row[0] for row in server.sql("DESCRIBE t")] == ["n", "s"]
    assert "t" in [row[0] for row in server.sql("SHOW TABLES")]
    written = server.sql("SHOW CREATE TABLE t")[0][-1]
    assert server.sql(f"DROP TABLE t; {written}; SELECT * FROM t") == [(2, "x")]
    server.sql(VIEW)
    with refused("2BP01", "v"):
        server.sql("DROP EXTERNAL TABLE t")
    server.sql("DROP EXTERNAL TABLE t CASCADE; DROP EXTERNAL TABLE IF EXISTS t")
    assert server.sql("SELECT name FROM information_schema.sources WHERE name = 't'") == []
    assert sorted(path.name for path in local.folder.iterdir()) == ["a", "b"]


def test_an_ordinary_table_is_not_taken_for_an_external_one(local, lake):
    local.put("a", parquet(n=[1]))
    server = lake("CREATE TABLE t (n BIGINT); INSERT INTO t VALUES (2)")
    for statement in "DROP EXTERNAL TABLE t", REFRESH, local.table("t", "PARQUET", "a").replace(" ", " OR REPLACE ", 1):
        with refused("42809", '"t"'):
            server.sql(statement)
    assert server.sql("SELECT * FROM t") == [(2,)]


def test_a_temporary_table_belongs_to_its_session(local, lake):
    local.put_all({"a": parquet(n=[1]), "b": parquet(n=[2])})
    server = lake(None, "--data-dir", "data")
    sessions = {"a": server.connect(), "b": server.connect()}
    for key, db in sessions.items():
        db.execute(local.table("t", "PARQUET", key).replace("CREATE", "CREATE TEMP"))
    assert [db.execute("SELECT n FROM t").fetchall() for db in sessions.values()] == [[(1,)], [(2,)]]
    for view in VIEW, VIEW.replace("MATERIALIZED", ""):
        with refused("", "temporary"):
            sessions["a"].execute(view)
    with refused("42P01"):
        server.sql("SELECT n FROM t")
    server.stop()
    with refused("42P01"):
        lake(None, "--data-dir", "data").sql("SELECT n FROM t")


def test_a_lake_table_is_only_read(local, lake):
    local.put("a", parquet(n=[1]))
    server = lake(local.table("t", "PARQUET", "a"))
    for statement in [
        "INSERT INTO t VALUES (2)",
        "UPDATE t SET n = 2",
        "DELETE FROM t",
        "TRUNCATE t",
        "MERGE INTO t USING (SELECT 1 AS n) s ON t.n = s.n WHEN MATCHED THEN DELETE",
        "COPY t FROM STDIN",
        "SUBSCRIBE t",
        "CREATE SINK s FROM t WITH (connector = 'null')",
    ]:
        with refused("", '"t"'):
            server.sql(statement)
    assert server.http("POST", "/v1/tables/t", '{"n": 2}', {"Content-Type": "application/x-ndjson"}).status == 400
    assert server.sql("SELECT * FROM t") == [(1,)]


def test_a_bad_definition_is_refused_by_name(local, lake):
    local.put("a", parquet(n=[1]))
    server, uris = lake(), f"uris = ['{local.uri('a')}']"
    good = f"format = 'PARQUET', {uris}"
    for head, options, word in [
        ("", uris, "format"),
        ("", "format = 'PARQUET'", "uris"),
        ("", "format = 'PARQUET', uris = []", "uris"),
        ("", f"format = 'EXCEL', {uris}", "EXCEL"),
        ("", f"format = 'PARQUET', uris = ['{local.uri('*/*')}']", "*"),
        ("", f"format = 'DELTA_LAKE', uris = ['{local.uri('a')}', '{local.uri('b')}']", "one"),
        ("", f"{good}, max_stalness = '1h'", "max_staleness"),
        ("", f"{good}, max_staleness = 'long', metadata_cache_mode = 'MANUAL'", "max_staleness"),
        ("", f"{good}, max_staleness = '1h'", "metadata_cache_mode"),
        ("", f"{good}, max_staleness = '1h', metadata_cache_mode = 'SOMETIMES'", "SOMETIMES"),
        ("", f"{good}, poll_interval = '0s'", "poll_interval"),
        ("", f"{good}, field_delimiter = ';'", "field_delimiter"),
        ("", f"{good}, require_hive_partition_filter = true", "partition"),
        ("", f"format = 'CSV', {uris}, max_bad_records = -1", "max_bad_records"),
        ("", f"format = 'CSV', {uris}, compression = 'RAR'", "compression"),
        ("(n BIGINT PRIMARY KEY)", good, "PRIMARY KEY"),
        ("(n BIGINT, _file_name TEXT)", good, "_file_name"),
        ("WITH CONNECTION nowhere", good, "nowhere"),
    ]:
        with refused("", word):
            server.sql(f"CREATE EXTERNAL TABLE t {head} OPTIONS ({options})")
    assert server.sql("SHOW TABLES") == []


def test_the_environments_keys_are_used_only_when_asked_for(s3, secrets):
    s3.put("a", parquet(n=[1]))
    env = {"AWS_ACCESS_KEY_ID": secrets["S3_KEY"], "AWS_SECRET_ACCESS_KEY": secrets["S3_SECRET"]}
    env |= {"AWS_ENDPOINT": s3.front.url, "AWS_METADATA_ENDPOINT": s3.front.url, "AWS_ALLOW_HTTP": "true"}
    keyless = re.sub(r", access_key_id.*\)", ")", s3.connection)
    fails(keyless, "ambient", env=env)
    for no in "false", "'FALSE'", "'off'", "0":
        fails(keyless.replace(");", f", skip_signature = {no});"), "ambient", env=env)
    fails(s3.table("t", "PARQUET", "a", columns="n BIGINT").replace(s3.clause, ""), "CONNECTION", env=env)
    assert s3.front.requests == []
    ambient = keyless.replace(");", ", credentials = 'ambient');")
    assert run(ambient + s3.table("t", "PARQUET", "a") + "SELECT * FROM t", env=env) == [{"n": 1}]


def test_a_public_bucket_needs_no_keys(gcs):
    gcs.put("a", parquet(n=[1]))
    public = gcs.connection.replace("service_account_key = env('GCS_SECRET')", "skip_signature = true")
    assert run(public + gcs.table("t", "PARQUET", "a") + "SELECT * FROM t") == [{"n": 1}]
    assert not any("authorization" in request.headers for request in gcs.front.requests)


def test_a_connection_must_fit_and_stays_while_it_is_used(s3, gcs, lake):
    s3.put("a", parquet(n=[1]))
    server = lake(s3.connection + gcs.connection + s3.table("t", "PARQUET", "a"))
    with refused("", "gcs_lake"):
        server.sql(s3.table("u", "PARQUET", "a").replace(s3.clause, gcs.clause))
    with refused("", '"region"'):
        server.sql(s3.connection.replace("region", "regoin"))
    with refused("", "UNSET"):
        server.sql(s3.connection.replace("S3_SECRET", "UNSET"))
    with refused("2BP01"):
        server.sql("DROP CONNECTION s3_lake")
    assert server.sql("SELECT * FROM t") == [(1,)]
    server.sql("DROP CONNECTION s3_lake CASCADE")
    assert server.sql("SHOW TABLES") == []


def test_replacing_a_connection_rebinds_its_tables(s3, lake):
    s3.put("d/a", parquet(n=[1]))
    server = lake(s3.connection + s3.table("t", "PARQUET", "d", "poll_interval = '100ms'") + VIEW + REFRESH)
    server.sql(s3.connection.replace("env('S3_SECRET')", "'out-of-date'"))
    has_status(server, "sources", "retrying", "403")
    text = shown(server)
    assert "'***'" in text and "out-of-date" not in text
    s3.put("d/b", parquet(n=[2]))
    server.sql(s3.connection)
    eventually(lambda: server.sql("SELECT n FROM v ORDER BY n"), [(1,), (2,)])


@pytest.mark.parametrize("store", ["s3", "azure", "gcs"], indirect=True)
def test_keys_show_nowhere(store, lake, secrets, tmp_path):
    store.put("d/a", parquet(n=[1]))
    table = store.table("t", "PARQUET", "d", "poll_interval = '100ms'")
    server = lake(store.connection + table + VIEW + REFRESH, "--data-dir", "data")
    text = shown(server)
    store.front.fault = lambda _: 403
    has_status(server, "sources", "retrying", "403")
    text += shown(server)
    assert server.stop() == 0

    variable = re.findall(r"env\('(\w+)'\)", store.connection)[-1]
    written = store.connection.replace(f"env('{variable}')", f"'{secrets[variable]}'")
    done = command("run", "--data-dir", tmp_path / "data", "-c", written, env=secrets)
    assert done.returncode == 1 and "env(" in done.stderr, done.stderr
    stored = b"".join(path.read_bytes() for path in (tmp_path / "data").rglob("*") if path.is_file())
    assert variable in text
    for secret in *secrets.values(), "dummy-gcs-secret":
        assert secret not in text + done.stderr and secret.encode() not in stored


def test_a_token_in_a_requests_url_is_in_no_error(azure):
    connection = azure.connection.replace("access_key = env('AZURE_SECRET')", "sas_key = env('TOKEN')")
    script = connection + azure.table("t", "PARQUET", "d/*") + "SELECT * FROM t"
    said = fails(script, azure.uri("d"), env={"TOKEN": "sv=2021-10-04&sp=rl&sr=c&sig=open%2Bsesame%3D"})
    assert "sesame" in azure.front.requests[0].target and "sesame" not in said
