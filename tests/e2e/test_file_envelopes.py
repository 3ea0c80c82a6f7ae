"""Records that say what to do with a row, and the signs that a table is declared for other records."""

import pytest

from file_bytes import WRITERS, contents, csv, jsonl, save
from product import command, run

pytest_plugins = "routes"

KEYED = "id BIGINT PRIMARY KEY, v TEXT"
ORDERS = "order_id BIGINT, total_amount BIGINT"
PUTS = ["", "c", "u", "r", "i", "insert", "update", "upsert", "create", "read", "replace", "+I", "+U"]
PUTS += ["update_postimage", "update_after"]
DELETES = ["d", "-D", "delete"]
PASSED_OVER = ["-U", "update_preimage", "update_before"]
MISFITS = {
    "a.jsonl": jsonl({"orderId": 1, "totalAmount": 10}, {"orderId": 2, "totalAmount": 20}),
    "b.json": jsonl({"data": [{"order_id": 1, "total_amount": 10}, {"order_id": 2, "total_amount": 20}]}),
}
KEYED_ROUTES = pytest.mark.parametrize("read", ["source", "upload"], indirect=True)


@KEYED_ROUTES
@pytest.mark.parametrize("ending", WRITERS)
def test_each_op_in_any_letter_case(read, ending):
    records, expected = [], []
    for ops, left in [(PUTS, "new"), (DELETES, None), (PASSED_OVER, "old")]:
        for op in [spell(op) for op in ops for spell in (str.lower, str.upper, str.title)]:
            key = len(records)
            records += [{"id": key, "v": "old", "_op": "c"}, {"id": key, "v": "new", "_op": op}]
            expected += [(key, left)] if left else []
    read(WRITERS[ending](*records), KEYED, f"a.{ending}").gives(*expected)


@KEYED_ROUTES
@pytest.mark.parametrize("op", ["REMOVE", "DELETED", "true"])
def test_an_unknown_op_is_a_bad_record(read, op):
    read(f"id,v,_op\n1,a,INSERT\n1,,{op}\n", KEYED).fails(op, line=3)


def test_unknown_ops_that_are_skipped_change_no_row(source):
    text = "id,v,op\n1,a,INSERT\n2,b,INSERT\n3,c,INSERT\n1,,REMOVE\n2,,DELETED\n3,,true\n"
    source(text, KEYED, op_column="op", skip=True).gives((1, "a"), (2, "b"), (3, "c")).warns("3 bad records")


def test_deltas_change_feed_may_have_the_old_image_last(source):
    text = "id,v,_change_type\n1,a,insert\n1,b,update_postimage\n1,a,update_preimage\n"
    source(text, KEYED, op_column="_change_type").gives((1, "b"))


@pytest.mark.parametrize("ending", WRITERS)
def test_the_deleted_flag_takes_true_and_false(source, ending):
    records = [{"id": key, "v": "a", "__deleted": flag} for key, flag in [(1, False), (2, False), (1, True)]]
    source(WRITERS[ending](*records), KEYED, f"a.{ending}", op_column="__deleted").gives((2, "a"))


def test_the_deleted_flag_takes_nothing_else(source):
    source(csv({"id": 1, "v": "a", "__deleted": "maybe"}), KEYED, op_column="__deleted").fails("maybe", line=2)


def test_an_op_under_another_name_stops_the_source(source):
    text = jsonl({"id": 1, "v": "a", "operation": "c"}, {"id": 1, "operation": "d"})
    source(text, KEYED, "a.jsonl", op_column="op", skip=True).fails("a.jsonl", "op_column")
    source(text, KEYED, "a.jsonl", op_column="operation").gives()


def test_records_may_lack_their_op(source):
    text = jsonl({"id": 1, "v": "a", "note": "first"}, {"id": 1, "op": "d"}, {"id": 2, "v": "b", "grade": "d"})
    source(text, KEYED, "a.jsonl", op_column="op").gives((2, "b"))


@pytest.fixture(scope="module", params=["json", "csv", "parquet"])
def sunk(request, tmp_path_factory):
    """The files of a sink that saw one row inserted as 10 and then updated to 20."""
    folder = tmp_path_factory.mktemp("sink")
    script = f"""
        CREATE TABLE a (id BIGINT PRIMARY KEY, v BIGINT);
        CREATE SINK s FROM a WITH (connector = 'file', path = 'out', format = '{request.param}');
        INSERT INTO a VALUES (1, 10);
        UPDATE a SET v = 20;
    """
    run(script, cwd=folder)
    return {name: data for name, data in contents(folder / "out").items() if not name.startswith((".", "_"))}


def test_diffs_are_not_read_as_rows(scan, sunk):
    scan(sunk, "id BIGINT, v BIGINT", query="SELECT SUM(v) FROM t").fails("_diff", "envelope")
    scan(sunk, "v BIGINT, _diff BIGINT", query="SELECT SUM(v * _diff) FROM t").gives((20,))


def test_only_the_diff_envelope_reads_diffs(source, sunk):
    source(sunk, "id BIGINT PRIMARY KEY, v BIGINT", skip=True).fails("_diff", "envelope")
    source(sunk, "id BIGINT, v BIGINT", envelope="diff").gives((1, 20))


@pytest.mark.parametrize("name", MISFITS)
def test_json_that_fits_no_column_stops_the_read(scan, name):
    scan(MISFITS[name], ORDERS, name, skip=True).fails(name, "fit none")


@pytest.mark.parametrize("name, field", [("a.jsonl", "orderid"), ("b.json", "data")])
def test_json_that_fits_no_column_fails_a_load(upload, name, field):
    assert field in (upload(MISFITS[name], ORDERS, name).error or "").lower()


def test_a_record_fits_a_column_that_the_query_does_not_read(scan):
    text = jsonl({"order_id": 1}, {"total_amount": 10, "note": "x"})
    scan(text, ORDERS, "a.jsonl", "SELECT COUNT(*), SUM(order_id) FROM t").gives((2, 1))


def snapshot(lsn, *ids):
    """Debezium's events for a whole snapshot of PostgreSQL, which is known by its place in the log."""
    marks = ["first", *["true"] * (len(ids) - 2), "last"]
    sources = [{"connector": "postgresql", "table": "t", "snapshot": mark, "lsn": lsn, "ts_ms": lsn} for mark in marks]
    return jsonl(*[{"op": "r", "after": {"id": n, "v": "a"}, "source": s} for n, s in zip(ids, sources, strict=True)])


def test_a_second_snapshot_in_files_drops_the_rows_that_it_lacks(source):
    source(snapshot(10, 1, 2, 3) + snapshot(20, 1, 3), KEYED, "a.jsonl", envelope="debezium").gives((1, "a"), (3, "a"))
    files = {"1.jsonl": snapshot(20, 1, 3), "2.jsonl": snapshot(10, 1, 2, 3)}
    source(files, KEYED, envelope="debezium", skip=True).fails("2.jsonl:1", "older snapshot")


def test_a_second_snapshot_in_files_is_noticed_after_a_restart_and_a_stop(tmp_path):
    table = f"CREATE TABLE t ({KEYED}) WITH (connector = 'file', path = 'in', envelope = 'debezium');"
    script, data = table + "SELECT id FROM t ORDER BY id", ("--data-dir", "data")
    save(tmp_path, {"in/1.jsonl": snapshot(10, 1, 2, 3)})
    assert run(script, *data, cwd=tmp_path) == [{"id": 1}, {"id": 2}, {"id": 3}]
    save(tmp_path, {"in/2.jsonl": "{bad\n" + snapshot(20, 1, 3)})
    assert command("run", *data, "-c", script, cwd=tmp_path).returncode == 1
    save(tmp_path, {"in/2.jsonl": snapshot(20, 1, 3)})
    assert run(script, *data, cwd=tmp_path) == [{"id": 1}, {"id": 3}]
