//! The files that a `path` stands for: a file, a folder with those below it, or a glob.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use viewmill_change::{Code, Error, Result};

/// What changes when a file is written.
#[derive(Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Stamp {
    pub bytes: u64,
    modified: Option<SystemTime>,
    pub identity: Identity,
}

/// Stays with a file when it is renamed: its inode, and when it was made, as inodes are used again.
pub(crate) type Identity = (u64, Option<SystemTime>);

impl Stamp {
    pub fn of(metadata: &fs::Metadata) -> Self {
        Self {
            bytes: metadata.len(),
            modified: metadata.modified().ok(),
            identity: (metadata.ino(), metadata.created().ok()),
        }
    }

    pub fn is_younger_than(&self, age: Duration) -> bool {
        self.modified
            .and_then(|modified| modified.elapsed().ok())
            .is_some_and(|elapsed| elapsed < age)
    }
}

pub(crate) fn io_error(path: &Path, error: std::io::Error) -> Error {
    Error::from(error).at(path.display())
}

/// The files in name order. Unless they are asked for, names that start with `.` or `_` or end in `.tmp` or the like are passed over, as
/// writers use them for files that are unfinished or are not data.
pub(crate) fn list(base: &Path, path: &str) -> Result<Vec<(PathBuf, Stamp)>> {
    let (whole, mut files) = (base.join(path), Vec::new());
    if whole.exists() || !path.contains(['*', '?', '[']) {
        add(whole, 0, &mut files)?;
    } else {
        let pattern = Path::new(&glob::Pattern::escape(&base.to_string_lossy())).join(path);
        // Alone, `**` matches only folders.
        let pattern = if path.ends_with("**") { pattern.join("*") } else { pattern };
        let options =
            glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let matches = glob::glob_with(&pattern.to_string_lossy(), options);
        for found in matches.map_err(|why| {
            Code::BadOption.error(format!("{path} is not a valid glob: {}", why.msg))
        })? {
            let found = found.map_err(|error| Code::Io.error(error.to_string()))?;
            if !is_hidden(&found) || is_hidden(&whole) {
                add(found, 0, &mut files)?;
            }
        }
    }
    files.sort_by(|a, b| a.0.cmp(&b.0));
    files.dedup_by(|a, b| a.0 == b.0);
    Ok(files)
}

/// The full path of the deepest folder that holds all that `path` can stand for.
pub(crate) fn root(base: &Path, path: &str) -> PathBuf {
    let plain =
        Path::new(path).iter().take_while(|part| !part.to_string_lossy().contains(['*', '?', '[']));
    let start = Path::new(".").join(base).join(plain.collect::<PathBuf>());
    // Whether it is there yet must make no difference.
    let start =
        if path.contains(['*', '?', '[']) { &start } else { start.parent().unwrap_or(&start) };
    start.canonicalize().or_else(|_| std::path::absolute(start)).unwrap_or_default()
}

fn is_hidden(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with(['.', '_'])
        || [".tmp", ".part", ".crdownload", "~"].iter().any(|end| name.ends_with(end))
}

fn add(path: PathBuf, depth: usize, files: &mut Vec<(PathBuf, Stamp)>) -> Result<()> {
    const MAX_DEPTH: usize = 32;
    let metadata = match fs::metadata(&path) {
        // It has just been removed, unless it is a broken link.
        Err(error) if error.kind() == std::io::ErrorKind::NotFound && !path.is_symlink() => {
            return Ok(());
        }
        found => found.map_err(|error| io_error(&path, error))?,
    };
    if metadata.is_file() {
        files.push((path, Stamp::of(&metadata)));
        return Ok(());
    }
    if !metadata.is_dir() || depth > MAX_DEPTH {
        return Err(Code::Io
            .error(format!("not a regular file, nor a folder within {MAX_DEPTH} levels"))
            .at(path.display()));
    }
    for entry in fs::read_dir(&path).map_err(|error| io_error(&path, error))? {
        let entry = entry.map_err(|error| io_error(&path, error))?;
        if !is_hidden(&entry.path()) {
            add(entry.path(), depth + 1, files)?;
        }
    }
    Ok(())
}
