//! The integration tests, as one binary because each would take long to link.

mod cases;
mod command;
mod crashes;
mod flights;
mod generated;
mod joins;
mod kafka;
mod library;
mod operators;
mod peer;
mod plain_texts;
mod refreshes;
mod results;
mod row_set;
mod run;
mod sinks;
mod sources;
mod spill;
mod statement_texts;
mod today;
mod tpch;
mod versions;

/// The seeds of a property test: the first `quick`, or those of `VIEWMILL_SEEDS=FIRST..END`.
fn seeds(quick: u64) -> std::ops::Range<u64> {
    let Ok(range) = std::env::var("VIEWMILL_SEEDS") else {
        return 0..quick;
    };
    let (first, end) = range.split_once("..").expect("VIEWMILL_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

/// The limits under which all state goes to disk at once.
fn on_disk() -> viewmill_spill::Limits {
    let folder = Some(env!("CARGO_TARGET_TMPDIR").into());
    viewmill_spill::Limits { spills_all: true, folder, ..Default::default() }
}
