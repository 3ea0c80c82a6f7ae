//! The scripts in `tests/cases`, under `sqllogictest`. `VIEWMILL_CASE=name` runs only those whose
//! names hold it. Those in the folder `protocol` spell values as a PostgreSQL client is sent them,
//! and the others as the command line prints them.

use std::io::Write;
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::sync::Arc;

use sqllogictest::{DB, DBOutput, DefaultColumnType, Runner};
use viewmill::{Engine, Options, Rows, Session};
use viewmill_engine::Cluster;

use crate::results;

struct Database {
    session: Session,
    table: fn(&Rows) -> Vec<Vec<String>>,
}

impl DB for Database {
    type Error = viewmill::Error;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Self::Error> {
        let Some(result) = self.session.execute(sql)?.pop() else {
            return Ok(DBOutput::StatementComplete(0));
        };
        let mut rows = (self.table)(&result);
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

fn run_all(with_engine: impl Fn(&mut dyn FnMut(&Engine))) {
    let wanted = std::env::var("VIEWMILL_CASE").unwrap_or_default();
    let in_folder = |folder: &str, table: fn(&Rows) -> _| {
        std::fs::read_dir(folder).unwrap().map(move |entry| (entry.unwrap().path(), table))
    };
    let files = in_folder("tests/cases", results::table)
        .chain(in_folder("tests/cases/protocol", results::as_sent));
    let files = Vec::from_iter(
        files.filter(|(path, _)| path.is_file() && path.to_string_lossy().contains(&wanted)),
    );
    assert!(!files.is_empty(), "no case matches");
    let mut failures = Vec::new();
    for (path, table) in files {
        with_engine(&mut |engine| {
            let mut runner = Runner::new(|| {
                std::future::ready(Ok(Database { session: engine.session(), table }))
            });
            failures.extend(
                runner.run_file(&path).err().map(|failure| failure.display(false).to_string()),
            );
        });
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn on_one_worker() {
    run_all(|case| case(&results::engine(1)));
}

#[test]
fn on_three_workers() {
    run_all(|case| case(&results::engine(3)));
}

#[test]
fn with_all_state_on_disk() {
    run_all(|case| {
        case(&Engine::open(Options::default().workers(2).limits(crate::on_disk())).unwrap())
    });
}

/// This process is the first, and `viewmill worker` the second.
#[test]
fn on_two_processes() {
    run_all(|case| {
        // Below the ports that the system hands out, so that no other test is given one meanwhile.
        let addresses = (20_000..30_000).map(|port| format!("127.0.0.1:{port}"));
        let peers =
            Vec::from_iter(addresses.filter(|address| TcpListener::bind(address).is_ok()).take(2));
        let worker = Command::new(env!("CARGO_BIN_EXE_viewmill"))
            .args(["worker", "--index", "1", "--workers", "2", "--peers", &peers.join(",")])
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let on_loss = Arc::new(|error| {
            _ = writeln!(std::io::stderr(), "{error}");
            std::process::exit(1)
        });
        let cluster = Cluster {
            peers,
            index: 0,
            on_wait: Arc::new(|_| {}),
            on_loss,
            secret: None,
            tls: None,
        };
        let engine = Engine::open(Options::default().workers(2).cluster(cluster)).unwrap();
        case(&engine);
        engine.dismiss_peers();
        let outcome = worker.wait_with_output().unwrap();
        assert!(outcome.status.success(), "{}", String::from_utf8_lossy(&outcome.stderr));
    });
}
