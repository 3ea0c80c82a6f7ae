//! The scripts in `tests/cases`, under `sqllogictest`. `VIEWMILL_CASE=name` runs only those whose
//! names hold it.

use sqllogictest::{DB, DBOutput, DefaultColumnType, Runner};
use viewmill::Session;

use crate::results;

struct Database(Session);

impl DB for Database {
    type Error = viewmill::Error;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Self::Error> {
        let Some(result) = self.0.execute(sql)?.pop() else {
            return Ok(DBOutput::StatementComplete(0));
        };
        let mut rows = results::table(&result);
        rows.iter_mut()
            .flatten()
            .filter(|text| text.is_empty())
            .for_each(|text| *text = "(empty)".into());
        Ok(DBOutput::Rows {
            types: vec![DefaultColumnType::Any; result.schema().fields().len()],
            rows,
        })
    }

    fn error_sql_state(error: &Self::Error) -> Option<String> {
        Some(error.sqlstate().into())
    }
}

fn run_all(workers: usize) {
    let wanted = std::env::var("VIEWMILL_CASE").unwrap_or_default();
    let files = std::fs::read_dir("tests/cases").unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> = files.filter(|path| path.to_string_lossy().contains(&wanted)).collect();
    assert!(!files.is_empty(), "no case matches");
    let run = |path| {
        let engine = results::engine(workers);
        let mut runner = Runner::new(|| std::future::ready(Ok(Database(engine.session()))));
        runner.run_file(path).err().map(|failure| failure.display(false).to_string())
    };
    let failures: Vec<String> = files.iter().filter_map(run).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn on_one_worker() {
    run_all(1);
}

#[test]
fn on_three_workers() {
    run_all(3);
}
