//! The files that a source's paths stand for, and the rotated forms of those that lie beside them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use viewmill_change::{Code, Error, Result};
use viewmill_format::Format;
use viewmill_listing::{Selection, refuse_local_tables, walk};

use super::log_names::{Age, LogName};

const WILDCARDS: [char; 3] = ['*', '?', '['];

/// What changes when a file is written.
#[derive(Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub(super) struct Stamp {
    pub bytes: u64,
    pub modified: Option<SystemTime>,
    pub identity: Identity,
}

/// Stays with a file when it is renamed: its inode, and when it was made, as inodes are used again.
pub(super) type Identity = (u64, Option<SystemTime>);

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

#[derive(Clone)]
pub(super) struct Found {
    /// As the source's path spells it.
    pub path: PathBuf,
    pub stamp: Stamp,
    /// Its place in the listing. One that no path matches, and is only named as a rotated file, has none.
    pub rank: Option<usize>,
}

impl Found {
    /// The error is `Code::Stale` if it is no longer the file that was listed.
    pub fn open(&self) -> Result<fs::File> {
        match fs::File::open(&self.path) {
            Ok(file) if Stamp::of(&file.metadata()?).identity == self.stamp.identity => Ok(file),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(io_error(&self.path, error)),
            _ => Err(changing(&self.path)),
        }
    }
}

/// By their full paths.
pub(super) type Files = BTreeMap<PathBuf, Found>;

pub(super) fn io_error(path: &Path, error: std::io::Error) -> Error {
    Error::from(error).at(path.display())
}

pub(super) fn changing(path: &Path) -> Error {
    Code::Stale.error("it keeps being renamed or replaced").at(path.display())
}

/// The format that a file's name stands for, also once it has been rotated.
pub(super) fn format_of(path: &Path) -> Option<Format> {
    Format::of(path).or_else(|| Format::of(&LogName::of(path).live).filter(|it| it.is_text()))
}

/// The part of `path` before its first wildcard, and the rest.
fn split(path: &str) -> (&str, &str) {
    let plain = &path[..path.find(WILDCARDS).unwrap_or(path.len())];
    path.split_at(plain.rfind('/').map_or(0, |slash| slash + 1))
}

/// The files at `path`, in order. None if neither a file nor its folder is there.
pub(super) fn list(
    base: &Path,
    path: &str,
    format: Option<Format>,
) -> Result<Option<Vec<(PathBuf, Stamp)>>> {
    let whole = base.join(path);
    let (root, selection) = match fs::metadata(&whole) {
        Ok(metadata) if metadata.is_file() => return Ok(Some(vec![(whole, Stamp::of(&metadata))])),
        Ok(metadata) if !metadata.is_dir() => {
            return Err(Code::Io.error("not a regular file, nor a folder").at(whole.display()));
        }
        Ok(_) => (whole, Selection::all()),
        Err(_) if path.contains(WILDCARDS) => {
            let (plain, glob) = split(path);
            (base.join(plain), Selection::glob(glob)?)
        }
        Err(error) if error.kind() == ErrorKind::NotFound && !whole.is_symlink() => {
            return Ok(None);
        }
        Err(error) => return Err(io_error(&whole, error)),
    };
    if !Path::new(".").join(&root).is_dir() {
        return Ok(None);
    }
    let files = walk(&root, &selection)?;
    let is_parquet = |file: &&Path| format.or_else(|| Format::of(file)) == Some(Format::Parquet);
    refuse_local_tables(&root, files.iter().map(|(file, _)| file.as_path()).filter(is_parquet))?;
    Ok(Some(files.into_iter().map(|(file, metadata)| (file, Stamp::of(&metadata))).collect()))
}

/// The full path of the deepest folder that holds all that `path` can stand for.
pub(super) fn root(base: &Path, path: &str) -> PathBuf {
    let is_glob = path.contains(WILDCARDS);
    let start = Path::new(".").join(base).join(if is_glob { split(path).0 } else { path });
    // Whether it is there yet must make no difference.
    let start = if is_glob { &start } else { start.parent().unwrap_or(&start) };
    start.canonicalize().or_else(|_| std::path::absolute(start)).unwrap_or_default()
}

/// Lists a source's files again and again.
pub(super) struct Lister {
    /// Each `path` that the source has had, with the folder that it is relative to.
    paths: Vec<(PathBuf, String)>,
    format: Format,
    /// The full path that each folder had when it was first seen. A link to a file is followed anew.
    folders: HashMap<PathBuf, PathBuf>,
}

impl Lister {
    pub fn new(paths: Vec<(PathBuf, String)>, format: Format) -> Self {
        Self { paths, format, folders: HashMap::new() }
    }

    fn full_path(&mut self, file: &Path) -> PathBuf {
        let folder = file.parent().unwrap_or(Path::new(""));
        if !self.folders.contains_key(folder)
            && let Ok(full) = Path::new(".").join(folder).canonicalize()
        {
            self.folders.insert(folder.into(), full);
        }
        let full = self.folders.get(folder).zip(file.file_name());
        full.map_or(file.into(), |(folder, name)| folder.join(name))
    }

    /// `known` are the full paths of the files that have bookmarks.
    pub fn files(&mut self, known: &HashSet<&Path>) -> Result<Files> {
        let mut files = Files::new();
        let mut identities = HashSet::new();
        for (at, (base, path)) in self.paths.clone().iter().enumerate() {
            let listed = list(base, path, Some(self.format))?;
            // A folder that the source has been moved away from may be removed.
            if listed.is_none() && at + 1 == self.paths.len() {
                self.check_missing(&base.join(path), known)?;
            }
            for (path, stamp) in listed.into_iter().flatten() {
                if identities.insert(stamp.identity) {
                    let rank = Some(files.len());
                    files.insert(self.full_path(&path), Found { path, stamp, rank });
                }
            }
        }
        if self.format.is_text() {
            for (full, found) in self.rotated(&files, known) {
                if identities.insert(found.stamp.identity) {
                    files.insert(full, found);
                }
            }
        }
        Ok(files)
    }

    /// Fails unless what is missing at `whole` is one file, which has been removed from its folder.
    fn check_missing(&mut self, whole: &Path, known: &HashSet<&Path>) -> Result<()> {
        let full = self.folders.get(whole).cloned().unwrap_or_else(|| self.full_path(whole));
        let has_folder = Path::new(".").join(whole).parent().is_some_and(Path::is_dir);
        let was_folder = known.iter().any(|file| file.starts_with(&full) && *file != full);
        if has_folder && !was_folder {
            return Ok(());
        }
        Err(Code::Unreachable.error("its folder is missing").at(whole.display()))
    }

    /// The files that no path matches, and that are named as rotated forms of those that are followed.
    fn rotated(&self, files: &Files, known: &HashSet<&Path>) -> Vec<(PathBuf, Found)> {
        let followed = files.keys().map(PathBuf::as_path).chain(known.iter().copied());
        // A live file may be missing for a while, and its rotated forms still move on.
        let names = known
            .iter()
            .map(|full| LogName::of(full))
            .filter(|name| name.is_certain && name.age != Age::Live);
        let lives = HashSet::<PathBuf>::from_iter(
            names.map(|name| name.live).chain(known.iter().map(PathBuf::from)),
        );
        let mut rotated = Vec::new();
        for folder in HashSet::<&Path>::from_iter(followed.filter_map(Path::parent)) {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                let full = entry.path();
                if files.contains_key(&full) {
                    continue;
                }
                let LogName { live, age, .. } = LogName::of(&full);
                let is_followed = files.contains_key(&live) || lives.contains(&live);
                // A link that is pointed at a newer export is a file that has been saved again.
                if age != Age::Live
                    && (is_followed && !live.is_symlink() || known.contains(full.as_path()))
                    && let Ok(metadata) = fs::metadata(&full)
                    && metadata.is_file()
                {
                    let path = match files.get(&live) {
                        Some(beside) => beside.path.with_file_name(entry.file_name()),
                        None => full.clone(),
                    };
                    rotated.push((full, Found { path, stamp: Stamp::of(&metadata), rank: None }));
                }
            }
        }
        rotated
    }
}
