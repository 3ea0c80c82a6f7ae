//! File sinks: what they write is a source's valid input, and they never write a wrong row.

use crate::command::Folder;

const COLUMNS: &str = "k INT, n BIGINT, d DECIMAL(20,3), f DOUBLE, s TEXT, b BOOLEAN, y BYTEA, day DATE, t TIME, ts TIMESTAMP,
    tz TIMESTAMPTZ, i INTERVAL, a TEXT[], r STRUCT<x DOUBLE, z INTERVAL[]>";

const CHANGES: &str = r#"
    INSERT INTO t VALUES
      (1, 9223372036854775807, -12345678901234567.891, 'NaN', '', true, '\x00ff', '0001-01-01', '23:59:59.000001', '9999-12-31 01:02:03.5',
       '2024-01-01 00:00:00+02', '-1 year 2 days -03:04:05.000006', ['', NULL, 'a,"b'], STRUCT(0.1 AS x, [INTERVAL '1 day'] AS z)),
      (2, 0, 0, '-Infinity', e'two\nlines, "quoted" ', false, '', NULL, NULL, NULL, NULL, '0 seconds', '{}', NULL);
    INSERT INTO t (k) VALUES (3), (4), (NULL);
    UPDATE t SET s = 'changed', f = 1e-300 WHERE k = 3;
    DELETE FROM t WHERE k = 4"#;

#[test]
fn each_format_and_envelope_reads_back_as_the_relation() {
    for format in ["json", "csv", "parquet", "arrow"] {
        for (envelope, key, primary_key) in
            [("diff", "", ""), ("upsert", ", key = 'k'", ", PRIMARY KEY (k)")]
        {
            let (folder, options) = (
                Folder::empty(),
                format!(
                    "connector = 'file', path = 'out', format = '{format}', envelope = '{envelope}'"
                ),
            );
            let read = "SELECT * FROM t ORDER BY k";
            let written = folder.run(&format!("CREATE TABLE t ({COLUMNS}); CREATE SINK s FROM t WITH ({options}{key}); {CHANGES}; {read}"));
            let read_back = folder
                .run(&format!("CREATE TABLE t ({COLUMNS}{primary_key}) WITH ({options}); {read}"));
            assert_eq!(written.printed().lines().count(), 6);
            assert_eq!(read_back.printed(), written.printed(), "{format}, {envelope}");
        }
    }
}

fn written(folder: &Folder) -> String {
    let mut files: Vec<_> = std::fs::read_dir(folder.path().join("out"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    files.sort();
    files.iter().map(|path| std::fs::read_to_string(path).unwrap()).collect()
}

const SUMS: &str = "CREATE TABLE t (k TEXT, v INT); INSERT INTO t VALUES ('a', 1);
    CREATE MATERIALIZED VIEW v AS SELECT k, SUM(DIV(6, v)) AS n FROM t GROUP BY k";

#[test]
fn the_current_rows_come_first_and_then_each_change() {
    let changes = "INSERT INTO t VALUES ('a', 2); UPDATE t SET v = v; DELETE FROM t";
    let folder = Folder::empty();
    folder
        .run(&format!(
            "{SUMS}; CREATE SINK s FROM v WITH (connector = 'file', path = 'out'); {changes}"
        ))
        .printed();
    let record =
        |n, epoch, diff| format!("{{\"k\":\"a\",\"n\":{n},\"_epoch\":{epoch},\"_diff\":{diff}}}\n");
    assert_eq!(
        written(&folder),
        [record(6, 2, 1), record(6, 3, -1), record(9, 3, 1), record(9, 4, -1)].concat()
    );
    let folder = Folder::empty();
    folder.run(&format!("{SUMS}; CREATE SINK s FROM v WITH (connector = 'file', path = 'out', envelope = 'upsert'); {changes}")).printed();
    assert_eq!(
        written(&folder),
        [(6, 'u'), (9, 'u'), (9, 'd')]
            .map(|(n, op)| format!("{{\"k\":\"a\",\"n\":{n},\"_op\":\"{op}\"}}\n"))
            .concat()
    );
}

#[test]
fn a_sink_waits_while_its_view_fails() {
    let failing = format!(
        "{SUMS}; CREATE SINK s FROM v WITH (connector = 'file', path = 'out'); INSERT INTO t VALUES ('a', 0), ('a', 3)"
    );
    let folder = Folder::empty();
    folder.run(&failing).failed_with(&["sink \"s\": materialized view \"v\": division by zero"]);
    assert_eq!(written(&folder).lines().count(), 1);
    let folder = Folder::empty();
    folder.run(&format!("{failing}; UPDATE t SET v = 6 WHERE v = 0")).printed();
    assert!(
        written(&folder).ends_with(
            "\"n\":6,\"_epoch\":4,\"_diff\":-1}\n{\"k\":\"a\",\"n\":9,\"_epoch\":4,\"_diff\":1}\n"
        ),
        "{}",
        written(&folder)
    );
}

#[test]
fn a_sink_that_would_be_wrong_is_refused() {
    let (folder, sink) =
        (Folder::empty(), "CREATE SINK s FROM t WITH (connector = 'file', path = 'out'");
    folder
        .run(&format!("{SUMS}; {sink}, envelope = 'upsert')"))
        .failed_with(&["option \"key\" is required"]);
    folder.run(&format!("CREATE TABLE t (a INT); {sink}); SELEC")).failed_with(&["syntax error"]);
    folder
        .run(&format!(
            "{SUMS}; {sink}, envelope = 'upsert', key = 'k'); INSERT INTO t VALUES ('a', 2)"
        ))
        .failed_with(&["several rows have the key (k = \"a\")"]);
    folder
        .run(&format!("{SUMS}; {sink})"))
        .failed_with(&["out: the folder holds another sink's files"]);
}
