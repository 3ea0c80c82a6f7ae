//! The README's example on real data, against DuckDB's answers at both stages.

use serde_json::Value;

use crate::command::Folder;

fn objects(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn equals_duckdb_before_and_after_the_retractions() {
    let example = format!("{}/examples/flights", env!("CARGO_MANIFEST_DIR"));
    let read = |name: &str| std::fs::read_to_string(format!("{example}/{name}")).unwrap();
    let expected = objects(&(read("expected/before.jsonl") + &read("expected/after.jsonl")));
    let script = read("flights.sql")
        .replace("FROM busiest", "FROM carriers ORDER BY carrier")
        .replace("'changes", &format!("'{example}/changes"));
    for (workers, epoch_rows, epochs) in
        [("1", "500", 899), ("2", "500", 899), ("1", "400000", 2), ("2", "400000", 2)]
    {
        let flags =
            ["--format", "json", "--stats", "--workers", workers, "--epoch-rows", epoch_rows];
        let outcome = Folder::empty().command(&flags, &[], &script);
        assert_eq!(objects(outcome.printed()), expected, "{flags:?}");
        assert!(
            outcome.stderr.starts_with(&format!("records: 449034\nepochs: {epochs}\n")),
            "{}",
            outcome.stderr
        );
    }
    let flights = |stage: &[Value]| {
        stage.iter().map(|carrier| carrier["flights"].as_u64().unwrap()).sum::<u64>()
    };
    assert_eq!((flights(&expected[..16]), flights(&expected[16..])), (336_776, 224_518));
    for (before, after) in expected[..16].iter().zip(&expected[16..]) {
        let leaders = |carrier: &Value| carrier["worst"].as_array().unwrap().clone();
        assert!(leaders(before).iter().all(|leader| !leaders(after).contains(leader)));
    }
}
