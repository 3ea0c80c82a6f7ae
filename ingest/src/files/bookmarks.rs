//! A source's bookmarks, and what becomes of one whose file is gone. Each is kept as one mark.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_bytes::ByteBuf;
use viewmill_change::{Result, cbor};

use super::QUIET;
use super::bookmark::Bookmark;
use super::listing::{Files, Stamp};
use crate::{Marks, Origin, Pace};

/// What the name of a bookmark's mark starts with.
const FILE_MARK: &str = "file:";
/// A file that takes the name of one that has been gone for longer is another file.
const GONE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Bookmarks {
    /// By the files' full paths.
    all: BTreeMap<PathBuf, Bookmark>,
    /// Those whose files are no longer where they were, each with that place, until a look settles them.
    pub strays: Vec<(PathBuf, Bookmark)>,
    pub last_origin: Origin,
    /// The marks name files from here, so that they may be moved together.
    root: PathBuf,
    retracts_deleted: bool,
    /// Since the marks were taken, the files whose bookmarks have changed, and the origins that have gone.
    changed: HashSet<PathBuf>,
    ended: Vec<Origin>,
    /// The origins whose rows are to be taken out.
    retracted: Vec<Origin>,
    /// Since when each file has been missing.
    missing: HashMap<PathBuf, Instant>,
}

impl Bookmarks {
    /// The `last_origin` may be one whose rows have outlasted its mark.
    pub fn new(
        root: PathBuf,
        retracts_deleted: bool,
        marks: &Marks,
        last_origin: Origin,
    ) -> Result<Self> {
        let mut bookmarks = Self { root, retracts_deleted, last_origin, ..Self::default() };
        for (_, mark) in marks.iter().filter(|(name, _)| name.starts_with(FILE_MARK)) {
            let (name, bookmark) = cbor::decode::<(Option<ByteBuf>, Bookmark)>(mark)?;
            bookmarks.last_origin = bookmarks.last_origin.max(bookmark.origin);
            match name {
                Some(name) => {
                    bookmarks.put(bookmarks.root.join(OsStr::from_bytes(&name)), bookmark)
                }
                None => bookmarks.retracted.push(bookmark.origin),
            }
        }
        bookmarks.changed.clear();
        Ok(bookmarks)
    }

    /// The marks that have changed since the last call.
    pub fn marks(&mut self) -> Result<Marks> {
        let mut marks = Marks::new();
        let name = |origin: Origin| format!("{FILE_MARK}{origin}");
        for (full, bookmark) in
            self.changed.drain().filter_map(|full| self.all.get_key_value(&full))
        {
            let path = full.strip_prefix(&self.root).unwrap_or(full).as_os_str().as_bytes();
            let mark = cbor::encode(&(Some(ByteBuf::from(path)), bookmark))?;
            marks.insert(name(bookmark.origin), mark.into());
        }
        for &origin in &self.retracted {
            let mark = cbor::encode(&(None::<ByteBuf>, Bookmark::new(origin, None)))?;
            marks.insert(name(origin), mark.into());
        }
        marks.extend(self.ended.drain(..).map(|origin| (name(origin), ByteBuf::new())));
        Ok(marks)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&PathBuf, &Bookmark)> {
        self.all.iter()
    }

    pub fn paths(&self) -> HashSet<&Path> {
        self.all
            .keys()
            .chain(self.strays.iter().map(|(full, _)| full))
            .map(PathBuf::as_path)
            .collect()
    }

    pub fn get(&self, full: &Path) -> Option<&Bookmark> {
        self.all.get(full)
    }

    /// A change to it reaches the marks only after [`Self::note_change`].
    pub fn get_mut(&mut self, full: &Path) -> Option<&mut Bookmark> {
        self.all.get_mut(full)
    }

    pub fn note_change(&mut self, full: &Path) {
        self.changed.insert(full.into());
    }

    /// The file's bookmark, which is at its start if it had none.
    pub fn begin(&mut self, full: &Path, stamp: Option<Stamp>) -> &mut Bookmark {
        if !self.all.contains_key(full) {
            self.last_origin += 1;
            self.put(full.into(), Bookmark::new(self.last_origin, stamp));
        }
        self.all.get_mut(full).expect("it has just been given one")
    }

    pub fn take(&mut self, full: &Path) -> Option<Bookmark> {
        self.all.remove(full)
    }

    /// Any that the file had becomes a stray.
    pub fn put(&mut self, full: PathBuf, bookmark: Bookmark) {
        self.note_change(&full);
        if let Some(old) = self.all.insert(full.clone(), bookmark) {
            self.strays.push((full, old));
        }
    }

    /// Lets go of one whose file has been removed. Its rows do as `on_delete` says.
    pub fn end(&mut self, bookmark: Bookmark) {
        if self.retracts_deleted {
            self.retract(bookmark)
        } else {
            self.ended.push(bookmark.origin)
        }
    }

    /// Lets go of one, and of its rows.
    pub fn retract(&mut self, bookmark: Bookmark) {
        if bookmark.is_at_start() { &mut self.ended } else { &mut self.retracted }
            .push(bookmark.origin);
    }

    /// An origin whose rows the caller must now take out.
    pub fn next_retraction(&mut self) -> Option<Origin> {
        let origin = self.retracted.pop();
        self.ended.extend(origin);
        origin
    }

    pub fn clear(&mut self) {
        let all = std::mem::take(&mut self.all).into_iter().chain(self.strays.drain(..));
        self.ended.extend(all.map(|(_, bookmark)| bookmark.origin));
        self.ended.append(&mut self.retracted);
        self.changed.clear();
    }

    /// Whether each file that was there is still there, and no shorter.
    pub fn are_in_place(&self, files: &Files) -> bool {
        self.all.iter().all(|(full, bookmark)| match files.get(full) {
            Some(found) => {
                found.stamp.identity == bookmark.identity
                    && found.stamp.bytes >= bookmark.read_bytes()
            }
            None => bookmark.is_gone,
        })
    }

    /// Notes which files are missing, and settles those that have stayed away for long enough.
    pub fn note_missing(&mut self, files: &Files, pace: Pace) {
        let is_missing = |(full, bookmark): &(&PathBuf, &Bookmark)| {
            !files.contains_key(*full) && (self.retracts_deleted || !bookmark.is_gone)
        };
        let since = |full: &PathBuf| self.missing.get(full).copied().unwrap_or_else(Instant::now);
        self.missing = self
            .all
            .iter()
            .filter(is_missing)
            .map(|(full, _)| (full.clone(), since(full)))
            .collect();
        let wait = match pace {
            Pace::Following if self.retracts_deleted => QUIET,
            Pace::Following | Pace::Waited if !self.retracts_deleted => GONE,
            _ => Duration::ZERO,
        };
        for (full, _) in Vec::from_iter(self.missing.extract_if(|_, since| since.elapsed() >= wait))
        {
            let mut bookmark = self.take(&full).expect("a missing file has one");
            if self.retracts_deleted {
                self.retract(bookmark);
            } else {
                bookmark.is_gone = true;
                self.put(full, bookmark);
            }
        }
    }
}
