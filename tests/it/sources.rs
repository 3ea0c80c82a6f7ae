//! File sources: envelopes, files as people save them, and bad input.

use std::collections::BTreeMap;

use rand::prelude::*;
use serde::de::IgnoredAny;

use crate::command::{Folder, Outcome};
use crate::peer::DuckDb;

const COLUMNS: &str = "(id INT, item TEXT, price DECIMAL(8,2), day DATE)";
const CLEAN: &str = "id,item,price,day\n1,\"tea, green\",1234.50,2024-01-31\n2,café,,2024-02-13\n";

fn read(name: &str, bytes: impl AsRef<[u8]>, columns: &str, options: &str) -> Outcome {
    let create =
        format!("CREATE TABLE t {columns} WITH (connector = 'file', path = '{name}'{options})");
    Folder::with(&[(name, bytes)]).run(&format!("{create}; SELECT * FROM t ORDER BY 1"))
}

#[test]
fn a_csv_file_as_people_save_it_gives_the_clean_rows() {
    let utf16: Vec<u8> =
        format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin: Vec<u8> = CLEAN.chars().map(|c| c as u8).collect();
    let semicolons = "id;item;price;day\n1;tea, green;1.234,50;31.01.2024\n2;café;;13.02.2024\n";
    let variants: [(Vec<u8>, &str); 13] = [
        (format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")).into(), ""),
        (CLEAN.replace('\n', "\r").trim_end().into(), ""),
        (format!("Prices\n\n{}\n,,,\n", CLEAN.replace("\n2", "\n\n2")).into(), ""),
        ("Day\tITEM\t Price \tID\textra\n31 Jan 2024\ttea, green\t1,234.50\t1\tx\n2/13/2024\tcafé\t\t2.0\ty\n".into(), ""),
        ("id, item, price, day\n1, \"tea, green\", 1.2345e3, 2024/01/31\n2, café, , 2024-02-13T00:00:00-05:00\n".into(), ""),
        (semicolons.into(), ", decimal_comma = true"),
        (CLEAN.replace("2024-01-31", "01/31/24").replace("2024-02-13", "02/13/24").into(), ", date_format = '%m/%d/%y'"),
        (CLEAN.replace(",,", ",NA,").into(), ", null_text = 'NA'"),
        (CLEAN.split_once('\n').unwrap().1.into(), ", header = false"),
        (format!("a,b,c,d\n{CLEAN}").into(), ", skip_rows = 1"),
        (CLEAN.replace(',', "~").replace("tea~", "tea,").into(), ", delimiter = '~'"),
        (utf16, ""),
        (latin, ", encoding = 'latin1'"),
    ];
    for (bytes, options) in variants {
        assert_eq!(
            read("t.csv", &bytes, COLUMNS, options).printed(),
            CLEAN,
            "{}",
            String::from_utf8_lossy(&bytes)
        );
    }
    assert_eq!(
        read("t.csv", format!("Prices,,,\n{}", CLEAN.replace("id,item", "ID,Item")), "", "")
            .printed(),
        CLEAN.replace(".50", ".5")
    );
}

#[test]
fn types_are_inferred() {
    let types = |name, text| {
        let sql = "SELECT string_agg(full_data_type, ' ' ORDER BY ordinal_position) AS t FROM information_schema.columns";
        Folder::with(&[(name, text)])
            .run(&format!("CREATE TABLE t WITH (connector = 'file', path = '{name}'); {sql}"))
            .printed()
            .to_string()
    };
    assert_eq!(
        types("t.csv", "a,b,c,d,e\n1,1,007,true,2024-01-01\n2,2.5,8,,2024-01-01 10:00\n"),
        "t\nBIGINT DOUBLE TEXT BOOLEAN TIMESTAMP\n"
    );
    assert_eq!(
        types("t.jsonl", "{\"a\":[1],\"b\":\"1\"}\n{\"A\":[0.5],\"c\":{\"X\":true}}\n"),
        "t\nDOUBLE[] TEXT STRUCT<x BOOLEAN>\n"
    );
    assert_eq!(read("t.csv", ",total\n0,5\n", "", "").printed(), "column1,total\n0,5\n");
    assert!(
        read("t.csv", "a\n9\nNA\n10\n", "", "")
            .stderr
            .contains("t.csv:3: column \"a\" is taken as TEXT")
    );
}

#[test]
fn a_bad_record_is_named_with_its_file_line_column_and_cause() {
    let after_two = |line: &str| {
        format!("id,item,price,day\r\n1,\"two\r\nlines\",1,2024-01-01\r\n\r\n{line}\r\n")
    };
    for (line, parts) in [
        ("x,a,1,", &["column \"id\": \"x\" is not a valid INTEGER"][..]),
        ("3000000000,a,1,", &["column \"id\""]),
        (
            "2,a,\"12,5\",",
            &["column \"price\": \"12,5\" is not a valid DECIMAL(8,2)", "decimal_comma"],
        ),
        ("2,a,1234567.5,", &["column \"price\""]),
        ("2,a,NA,", &["null_text"]),
        ("2,a,1,01/02/2024", &["column \"day\"", "date_format"]),
        ("2,a", &["2 fields, not 4"]),
        ("2,a,b,1,2024-01-01", &["5 fields, not 4"]),
        ("2,a,1,\"2024-01-01", &["quote is never closed"]),
        ("2,\"5\" nail,1,", &["text follows a closing quote"]),
    ] {
        read("t.csv", after_two(line), COLUMNS, "").failed_with(&[&["t.csv:5: "], parts].concat());
    }
    read("t.csv", b"id,item,price,day\n1,caf\xe9,,\n", COLUMNS, "")
        .failed_with(&["t.csv:2: column \"item\"", "encoding"]);
    read("t.json", "{\"id\":1}\n{\"id\":[]}\n", COLUMNS, "")
        .failed_with(&["t.json:2: column \"id\""]);
    read("t.json", "{\"id\":1}\n{\"id\":", COLUMNS, "").failed_with(&["t.json:2: invalid JSON"]);
    read("t.json", "{\"v\":1}\n", "(id INT PRIMARY KEY)", "")
        .failed_with(&["t.json:1: column \"id\": NULL is not allowed"]);
    read("t.json", "{\"id\":1}\n", COLUMNS, ", envelope = 'diff'")
        .failed_with(&["t.json:1: column \"_diff\""]);
    read("t.json", format!("{{\"item\":\"{}\"}}", "x".repeat(17 << 20)), COLUMNS, "")
        .failed_with(&["t.json", "16 MiB"]);
}

#[test]
fn a_table_that_cannot_be_read_as_declared_says_why() {
    read("t.csv", "id,item,prize,day\n", COLUMNS, "")
        .failed_with(&["t.csv: column \"price\" is not in the file"]);
    read("t.csv", "a,\"b\n1,2\n", "(a INT)", "").failed_with(&["t.csv", "quote is never closed"]);
    read("t.csv", "id,name\n1,a\n2\n3\n4\n", "", "").failed_with(&["t.csv:3"]);
    read("t.csv", CLEAN, "", ", delimeter = ';'")
        .failed_with(&["unknown option \"delimeter\"", "did you mean \"delimiter\""]);
    read("t.csv", CLEAN, "", ", envelope = 'upsert'").failed_with(&["PRIMARY KEY"]);
    read("t.csv", CLEAN, "", ", retain = false").failed_with(&["table \"t\" has retain = false"]);
    read("t.parquet", CLEAN, "", "")
        .failed_with(&["t.parquet: the file cannot be read as parquet"]);
    Folder::empty()
        .run("CREATE TABLE t (a INT) WITH (connector = 'file', path = 'no.csv')")
        .failed_with(&["no.csv: no file was found"]);
    Folder::empty()
        .run("CREATE TABLE t (a INT) WITH (connector = 'file', path = '*.csv')")
        .failed_with(&["*.csv: no file was found"]);
}

#[test]
fn skipping_keeps_the_other_rows_and_prints_the_count() {
    let outcome = read("t.csv", "a,b\n1,1\n2,x\n3\n4,4\n", "(a INT, b INT)", ", on_error = 'skip'");
    assert_eq!(outcome.printed(), "a,b\n1,1\n4,4\n");
    assert!(
        outcome.stderr.contains("t.csv:3: column \"b\"")
            && outcome.stderr.contains("skipped 2 bad records")
    );
}

#[test]
fn upserts_follow_the_files_in_name_order_whatever_the_epochs() {
    let files = [
        ("in/2.csv", "id,v,op\n1,,d\n2,old,-U\n3,c,D\n3,cc,+I\n"),
        ("in/1.csv", "id,v,op\n1,a,c\n2,b,c\n2,bb,u\n"),
        ("in/_SUCCESS", ""),
    ];
    for (path, epoch_rows) in [("in", "1"), ("in/*", "3"), ("in/*.csv", "100")] {
        let sql = format!(
            "CREATE TABLE t (id INT PRIMARY KEY, v TEXT) WITH (connector = 'file', path = '{path}', op_column = 'op');
             CREATE MATERIALIZED VIEW v AS SELECT string_agg(id || v, ' ') AS rows FROM t; SELECT * FROM v"
        );
        assert_eq!(
            Folder::with(&files)
                .command(&["--format", "csv", "--epoch-rows", epoch_rows], &[], &sql)
                .printed(),
            "rows\n2bb 3cc\n"
        );
    }
}

#[test]
fn retracting_a_row_that_is_not_there_is_an_error_and_never_a_result() {
    let folder = Folder::with(&[
        ("t.csv", "k,v,_diff\na,1,2\na,5,-1\n"),
        ("late.csv", "k,v,_diff\na,5,-1\na,5,2\n"),
    ]);
    let run = |file: &str, retain: bool, view: &str| {
        let table = format!(
            "CREATE TABLE t WITH (connector = 'file', path = '{file}', envelope = 'diff', retain = {retain})"
        );
        folder.command(
            &["--format", "csv", "--epoch-rows", "1"],
            &[],
            &format!("{table}; CREATE MATERIALIZED VIEW v AS {view}"),
        )
    };
    run("t.csv", true, "SELECT SUM(v) FROM t; SELECT * FROM v")
        .failed_with(&["table \"t\": row (\"a\", 5): retraction of a row that is not there"]);
    run("t.csv", false, "SELECT k, MAX(v) FROM t GROUP BY k; SELECT * FROM v")
        .failed_with(&["view \"v\": group (k = \"a\"): retraction"]);
    run("t.csv", false, "SELECT v, COUNT(*) FROM t GROUP BY v")
        .failed_with(&["group (v = 5): retraction"]);
    run("t.csv", false, "SELECT v FROM t; SELECT * FROM v").failed_with(&["row (5): retraction"]);
    assert_eq!(
        run("late.csv", true, "SELECT COUNT(*), MAX(v) FROM t; SELECT * FROM v").printed(),
        "count,max\n1,5\n"
    );
}

#[test]
fn with_no_rows_retained_a_later_view_is_refused() {
    let folder = Folder::with(&[("t.csv", "a,b\n1,2\n")]);
    let sql =
        "CREATE TABLE t (a INT, b INT) WITH (connector = 'file', path = 't.csv', retain = false);
               CREATE MATERIALIZED VIEW v AS SELECT SUM(a) FROM t; SELECT * FROM v";
    assert_eq!(folder.run(sql).printed(), "sum\n1\n");
    let later = folder.run(&format!("{sql}; CREATE MATERIALIZED VIEW w AS SELECT SUM(b) FROM t"));
    assert!(
        later.status == Some(1) && later.stderr.contains("its rows have already passed"),
        "{later:?}"
    );
}

#[test]
fn parquet_from_another_writer_is_read_and_checked() {
    let (folder, mut peer) = (Folder::empty(), DuckDb::start());
    let row = "SELECT 200::UTINYINT AS Small, 2.5 AS Part, {'Name': [1, NULL]} AS Nested, MAP {'k': 1} AS Pairs, TIMESTAMPTZ '9999-12-31 00:00:00+02' AS Far";
    peer.query(&format!("COPY ({row}) TO '{}/t.parquet'", folder.path().display())).unwrap();
    let read = |columns| {
        folder.run(&format!("CREATE TABLE t {columns} WITH (connector = 'file', path = 't.parquet'); SELECT * FROM t"))
    };
    let expected = r#"200,2.5,"{""name"":[1,null]}","[{""key"":""k"",""value"":1}]",9999-12-30 22:00:00+00:00"#;
    assert_eq!(read("").printed(), format!("small,part,nested,pairs,far\n{expected}\n"));
    read("(part INT)")
        .failed_with(&["t.parquet: row 1: column \"part\": 2.5 is not a valid INTEGER"]);
}

#[test]
fn damaged_text_is_read_or_refused_but_never_panics() {
    let json = "{\"id\":1,\"item\":\"a\\u00e9\",\"price\":1e2,\"day\":\"2024-01-31\",\"more\":[{\"x\":1}]}\n".repeat(2);
    let (folder, engine) = (Folder::empty(), crate::results::engine(1));
    for seed in crate::seeds(200) {
        let mut random = StdRng::seed_from_u64(seed);
        let (name, text) = *[("t.csv", CLEAN), ("t.json", &json)].choose(&mut random).unwrap();
        let mut bytes = text.as_bytes()[..random.random_range(1..=text.len())].to_vec();
        for _ in 0..3 {
            *bytes.choose_mut(&mut random).unwrap() =
                *b"\",;\n\r{[\\\xff\0 e-:".choose(&mut random).unwrap();
        }
        let (path, columns) =
            (folder.path().join(name), ["", COLUMNS].choose(&mut random).unwrap());
        std::fs::write(&path, bytes).unwrap();
        let create = format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t {columns} WITH (connector = 'file', path = '{}')",
            path.display()
        );
        if let Err(error) = engine.execute(&format!("{create}; SELECT * FROM t")) {
            assert!(
                error.sqlstate() != "XX000" && error.message().contains(name),
                "seed {seed}: {error}"
            );
        }
    }
}

#[test]
fn a_line_of_json_is_taken_just_if_serde_json_takes_it() {
    const MEMBERS: &str = r#""a":-10.25, "b" : "some wordé","c\n":"x\"y","d":[0,{"e":null}],"f":0,"g":true,"h":1e-3,"i":null"#;
    for seed in crate::seeds(2) {
        let mut random = StdRng::seed_from_u64(seed);
        let mut text = String::new();
        let mut expected = String::from("id\n");
        for id in 0..5000 {
            let mut members = Vec::from_iter(MEMBERS.chars());
            for _ in 0..id.min(random.random_range(1..3)) {
                let at = random.random_range(0..members.len());
                let other = "\",:{}[]\\01.-+eEn \t\x01".chars().choose(&mut random);
                let replaced = at..at + random.random_range(0..2);
                members.splice(replaced, other.filter(|_| random.random_bool(0.8)));
            }
            let line = format!("{{{},\"id\":{id}}}\n", String::from_iter(members));
            if serde_json::from_str::<BTreeMap<String, IgnoredAny>>(&line).is_ok() {
                expected += &format!("{id}\n");
            }
            text += &line;
        }
        assert!((500..4500).contains(&expected.lines().count()));
        let outcome = read("t.jsonl", text, "(id INT)", ", on_error = 'skip'");
        assert!(outcome.printed() == expected, "seed {seed}");
    }
}
