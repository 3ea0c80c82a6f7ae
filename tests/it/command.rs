//! The real binary in a folder of its own.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

pub struct Folder(tempfile::TempDir);

#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Folder {
    pub fn with<B: AsRef<[u8]>>(files: &[(&str, B)]) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        for (name, bytes) in files {
            let path = folder.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, bytes).unwrap();
        }
        folder
    }

    pub fn empty() -> Self {
        Self::with::<&str>(&[])
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// `viewmill run` with these arguments, environment and standard input.
    pub fn command(
        &self,
        arguments: &[&str],
        environment: &[(&str, &str)],
        input: &str,
    ) -> Outcome {
        let mut command = Command::new(env!("CARGO_BIN_EXE_viewmill"));
        command
            .arg("run")
            .args(arguments)
            .env_clear()
            .envs(environment.iter().copied())
            .current_dir(self.path());
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Outcome {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    /// With results as CSV.
    pub fn run(&self, sql: &str) -> Outcome {
        self.command(&["--format", "csv", "--workers", "2"], &[], sql)
    }
}

impl Outcome {
    #[track_caller]
    pub fn printed(&self) -> &str {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        &self.stdout
    }

    /// Checks that it failed, with no result and a message that holds each of `parts`.
    #[track_caller]
    pub fn failed_with(&self, parts: &[&str]) {
        assert_eq!((self.status, self.stdout.as_str()), (Some(1), ""), "{}", self.stderr);
        assert!(
            parts.iter().all(|part| self.stderr.contains(part)),
            "{parts:?} in {}",
            self.stderr
        );
        assert!(!self.stderr.contains("internal error"), "{}", self.stderr);
    }
}
