//! DuckDB in a child process. The first test that needs it installs it beside the build.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::LazyLock;

use serde_json::Value;

static PYTHON: LazyLock<PathBuf> = LazyLock::new(|| {
    let run = |command: &mut Command| {
        let output = command.output().expect("the tests need python3");
        assert!(
            output.status.success(),
            "{command:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
    };
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("peer");
    let lock = std::fs::File::create(folder.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    if !folder.join("bin/pip").exists() {
        run(Command::new("python3").args(["-m", "venv"]).arg(&folder));
    }
    run(Command::new(folder.join("bin/pip")).args([
        "install",
        "-r",
        "tests/peer/requirements.txt",
    ]));
    folder.join("bin/python")
});

pub struct DuckDb {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl DuckDb {
    pub fn start() -> Self {
        let mut command = Command::new(&*PYTHON);
        let mut child = command
            .arg("tests/peer/answer.py")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        Self { answers: BufReader::new(child.stdout.take().unwrap()), child }
    }

    /// The rows of the last statement, as text.
    pub fn query(&mut self, sql: &str) -> Result<Vec<Vec<String>>, String> {
        writeln!(self.child.stdin.as_ref().unwrap(), "{}", Value::from(sql)).unwrap();
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        let answer: Value = serde_json::from_str(&line).unwrap();
        let text = |value: &Value| match value {
            Value::Null => "NULL".into(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        let rows = answer["rows"].as_array().ok_or(answer["error"].to_string())?;
        Ok(rows.iter().map(|row| row.as_array().unwrap().iter().map(text).collect()).collect())
    }
}

impl Drop for DuckDb {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        self.child.wait().unwrap();
    }
}

/// Sorted rows whose numbers have twelve digits, as the two engines differ in the types of some.
pub fn comparable(mut rows: Vec<Vec<String>>) -> Vec<Vec<String>> {
    for cell in rows.iter_mut().flatten() {
        if let Ok(number) = cell.parse::<f64>() {
            *cell = format!("{:.11e}", number + 0.0);
        }
    }
    rows.sort();
    rows
}
