//! `viewmill run`: its scripts, flags, output and exit status.

use crate::command::Folder;

#[test]
fn files_then_the_command_are_one_script_with_paths_relative_to_each() {
    let folder = Folder::with(&[
        ("job/in.csv", "k,v\na,1\na,2\n"),
        (
            "job/tables.sql",
            "CREATE TABLE t WITH (connector = 'file', path = 'in.csv', retain = false);",
        ),
        ("views.sql", "CREATE MATERIALIZED VIEW v AS SELECT k, SUM(v) FROM t GROUP BY 1"),
    ]);
    let arguments = ["job/tables.sql", "views.sql", "-c", "SELECT * FROM v"];
    assert_eq!(
        folder.command(&arguments, &[("VIEWMILL_FORMAT", "csv")], "").printed(),
        "k,sum\na,3\n"
    );
}

#[test]
fn each_format_keeps_text_as_text() {
    let sql =
        r#"SELECT NULL AS n, '' AS e, 'a,"b"' AS q, [1, NULL] AS a; SELECT '=1' || chr(27) AS f"#;
    let printed = |flags: &[&str]| Folder::empty().command(flags, &[], sql).printed().to_string();
    assert_eq!(
        printed(&["--format", "csv"]),
        "n,e,q,a\n,\"\",\"a,\"\"b\"\"\",\"[1,null]\"\n\nf\n=1\u{1b}\n"
    );
    assert!(printed(&["--format", "csv", "--escape-formulas"]).ends_with("\n'=1\u{1b}\n"));
    assert_eq!(
        printed(&["--format", "json"]),
        "{\"n\":null,\"e\":\"\",\"q\":\"a,\\\"b\\\"\",\"a\":[1,null]}\n{\"f\":\"=1\\u001b\"}\n"
    );
    assert!(
        printed(&[]).contains("| NULL |   | a,\"b\" | [1,null] |")
            && printed(&[]).contains(r"| =1\u{1b} |")
    );
}

#[test]
fn wrong_usage_is_status_2() {
    for flags in [["--workers", "0"], ["--epoch-rows", "0"], ["--format", "xml"]] {
        assert_eq!(Folder::empty().command(&flags, &[], "").status, Some(2));
    }
}

#[test]
fn an_error_names_its_place_and_the_remedy() {
    let folder = Folder::with(&[
        ("a.sql", "CREATE TABLE t (amount INT);\n\nSELECT 1,\n   amuont FROM t"),
        ("b.sql", "-- ;\nSELECT 'é;' FORM t"),
    ]);
    folder.command(&["a.sql"], &[], "").failed_with(&[
        "a.sql:4:4: column \"amuont\" does not exist",
        "hint: did you mean \"amount\"?",
    ]);
    folder.command(&["b.sql"], &[], "").failed_with(&["b.sql:2:18: syntax error"]);
    folder.command(&["c.sql"], &[], "").failed_with(&["c.sql: No such file"]);
    folder
        .run("SELECT cuont(*)")
        .failed_with(&["stdin:1:8: function \"cuont\" does not exist", "\"count\""]);
    folder
        .run("CREATE TABLE t (a INT); BEGIN; INSERT INTO t VALUES (1)")
        .failed_with(&["transaction was left open"]);
}

#[test]
fn statements_past_the_limits_are_refused() {
    let doubling: String = (1..40)
        .map(|n| format!(", c{n} AS (SELECT * FROM c{0} UNION ALL SELECT * FROM c{0})", n - 1))
        .collect();
    for (sql, cause) in [
        (format!("SELECT {}1{}", "(".repeat(100_000), ")".repeat(100_000)), "nested too deeply"),
        (format!("SELECT 1{}", " + 1".repeat(100_000)), "nested too deeply"),
        (format!("SELECT {}true", "NOT ".repeat(100_000)), "nested too deeply"),
        (format!("SELECT true{}", " = true".repeat(100_000)), "nested too deeply"),
        (format!("SELECT NULL::INT{}", "[]".repeat(5000)), "nested too deeply"),
        (format!("SELECT 1, 2{}", " UNION SELECT 1, 2".repeat(5000)), "nested too deeply"),
        (format!("WITH c0 AS (SELECT 1){doubling} SELECT * FROM c39"), "written out"),
        (format!("SELECT 1 FROM t{}", ", t".repeat(100)), "at most 64 tables"),
        (format!("SELECT '{}'", "x".repeat(17 << 20)), "at most 16 MiB"),
    ] {
        Folder::empty().run(&sql).failed_with(&[cause]);
    }
}

#[test]
fn statements_just_within_the_limits_run_as_views() {
    let tests: String = (0..500).map(|n| format!(" OR a = {n}")).collect();
    let view = format!(
        "SELECT {}a{}{} AS b FROM t WHERE false{tests}",
        "abs(".repeat(60),
        ")".repeat(60),
        " + 1".repeat(100)
    );
    let sql = format!(
        "CREATE TABLE t AS SELECT -1 AS a UNION SELECT 7; CREATE MATERIALIZED VIEW v AS {view}; SELECT * FROM v"
    );
    assert_eq!(Folder::empty().run(&sql).printed(), "b\n107\n");
}
