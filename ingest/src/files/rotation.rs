//! Has each bookmark go where its file has gone, so that no record is lost or read twice when a log
//! is renamed, copied and truncated, or compressed.
//!
//! A renamed file is known by its identity, and any other by its first bytes. Those are compared only
//! within a *family*: one live file, and the files that are named as its rotated or compressed forms.
//! An error with `Code::Stale` means that the folder changed meanwhile, and must be listed again.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use viewmill_change::Result;
use viewmill_format::{Bytes, Input, Reading};

use super::WRITING;
use super::bookmark::Bookmark;
use super::bookmarks::Bookmarks;
use super::contents::{Prefix, copied, unpacked};
use super::listing::{Files, Found, Stamp, changing};
use super::log_names::{Age, LogName, forms_out_of_sight, is_empty, is_log};
use crate::{Origin, Pace};

/// The files that were found to be only copies, as they then were, with their originals and the
/// origins that those had.
pub(super) type Copies = HashMap<PathBuf, (Stamp, PathBuf, Origin)>;

/// The full paths of a family's files and bookmarks, oldest first and each before its compressed form.
struct Family {
    live: PathBuf,
    members: Vec<(Age, PathBuf)>,
}

struct Look<'a> {
    bookmarks: &'a mut Bookmarks,
    files: &'a Files,
    reading: &'a Reading,
    copies: &'a mut Copies,
}

/// Gives each file that is to be read a bookmark, and returns those in the order of reading.
pub(super) fn follow(
    bookmarks: &mut Bookmarks,
    files: &Files,
    reading: &Reading,
    copies: &mut Copies,
) -> Result<Vec<PathBuf>> {
    let mut families = families(bookmarks, files, reading);
    let rank =
        |family: &Family| family.members.iter().filter_map(|(_, full)| files.get(full)?.rank).min();
    families.sort_by_cached_key(rank);
    copies.retain(|full, (stamp, ..)| files.get(full).is_some_and(|found| found.stamp == *stamp));
    let mut look = Look { bookmarks, files, reading, copies };
    look.follow_renames();
    let mut order = Vec::new();
    for family in families {
        let rotated_since = look.settle_strays(&family)?;
        look.admit(&family, rotated_since)?;
        let is_read =
            |full: &PathBuf| files.contains_key(full) && look.bookmarks.get(full).is_some();
        order.extend(family.members.into_iter().map(|(_, full)| full).filter(is_read));
    }
    Ok(order)
}

/// Whether the file at `full`, which no longer starts with what its `bookmark` has read, may be a
/// new log whose forerunner has been rotated to where it is not seen.
pub(super) fn may_be_lost(
    full: &Path,
    bookmark: &Bookmark,
    files: &Files,
    reading: &Reading,
) -> bool {
    let holds_it = |(other, found): (&PathBuf, &Found)| {
        other != full && matches!(bookmark.moved(full, found, reading, true), Ok(Some(_)))
    };
    let starts_anew = |head: Prefix| {
        let file = files.get(full).and_then(|found| found.open().ok());
        file.is_some_and(|file| !head.starts(Input::from(file).bytes()))
    };
    reading.format.is_text()
        && (is_log(full) || bookmark.log_head.is_some_and(starts_anew))
        && !files.iter().any(holds_it)
}

/// Whether the log at `full`, which is `now` so, has been rotated to where it is not seen, even if it
/// starts as its `bookmark` expects. Only a few lines can be the start of two logs.
pub(super) fn has_left_sight(
    full: &Path,
    bookmark: &Bookmark,
    now: Stamp,
    all: &Bookmarks,
) -> bool {
    const MAX_REPEATED_BYTES: u64 = 4096;
    let is_newer = |form: &PathBuf| {
        let modified = form.metadata().ok().and_then(|it| it.modified().ok());
        modified > bookmark.modified()
            || modified == bookmark.modified() && now.identity != bookmark.identity
    };
    let unread = || forms_out_of_sight(full).into_iter().filter(|form| all.get(form).is_none());
    if !bookmark.is_at_start() {
        return bookmark.read_bytes() <= MAX_REPEATED_BYTES && unread().any(|form| is_newer(&form));
    } else if bookmark.stamp.is_none() {
        return false;
    }
    // It was empty when it was last read, and may have been written to before it left.
    let modified = |form: &PathBuf| form.metadata().ok().and_then(|it| it.modified().ok());
    let forms = Vec::from_iter(unread());
    let is_in_sight =
        || all.paths().into_iter().any(|other| other != full && LogName::of(other).live == full);
    match &forms[..] {
        [] => now.identity != bookmark.identity && is_log(full) && !is_in_sight(),
        _ => forms.iter().any(|form| !is_empty(form) && modified(form) > bookmark.modified()),
    }
}

/// Whether the file at `full` has been rotated, and its writer has gone on to the next.
pub(super) fn is_left(full: &Path, files: &Files) -> bool {
    let (own, name) = (files[full].stamp, LogName::of(full));
    let is_next = |live: &Found| live.stamp.bytes > 0 && live.stamp.modified >= own.modified;
    let lives = [Some(name.live.clone()), name.above()];
    name.age != Age::Live
        && !own.is_younger_than(WRITING)
        && lives.iter().flatten().filter_map(|live| files.get(live)).any(is_next)
}

/// Whether the rotated file at `full` is passed over as a copy of the live one, which a rotation
/// would have truncated by now.
pub(super) fn is_lasting_copy(full: &Path, copies: &Copies, files: &Files, pace: Pace) -> bool {
    copies.get(full).is_some_and(|(stamp, original, _)| {
        let is_rotated = |path: &Path| LogName::of(path).age != Age::Live;
        let has_gone_on =
            || files.get(original).is_some_and(|live| live.stamp.modified > stamp.modified);
        is_rotated(full)
            && !is_rotated(original)
            && stamp.bytes > 0
            && (!stamp.is_younger_than(WRITING) || pace == Pace::Final && has_gone_on())
    })
}

fn families(bookmarks: &Bookmarks, files: &Files, reading: &Reading) -> Vec<Family> {
    let mut paths = bookmarks.paths();
    paths.extend(files.keys().map(PathBuf::as_path));
    let mut families = BTreeMap::<PathBuf, Vec<(Age, PathBuf)>>::new();
    for &full in &paths {
        let is_rotated = |name: &LogName| {
            reading.format.is_text() && (name.is_certain || paths.contains(name.live.as_path()))
        };
        let name =
            Some(LogName::of(full)).filter(is_rotated).unwrap_or_else(|| LogName::unrotated(full));
        // It may have been rotated into a folder below the live file's.
        let is_moved =
            name.is_certain && name.age != Age::Live && !paths.contains(name.live.as_path());
        let above = name.above().filter(|above| is_moved && paths.contains(above.as_path()));
        families.entry(above.unwrap_or(name.live)).or_default().push((name.age, full.into()));
    }
    let family = |(live, mut members): (PathBuf, Vec<_>)| {
        members.sort();
        Family { live, members }
    };
    families.into_iter().map(family).collect()
}

impl Look<'_> {
    fn follow_renames(&mut self) {
        let places = HashMap::<_, _>::from_iter(
            self.files.iter().map(|(full, found)| (found.stamp.identity, full)),
        );
        let mut moves = Vec::new();
        let mut reused = Vec::new();
        for (full, bookmark) in self.bookmarks.iter() {
            // With no time of birth, a new file may have an old one's identity.
            match places.get(&bookmark.identity).filter(|_| bookmark.identity.1.is_some()) {
                Some(place) if *place != full || bookmark.is_gone => {
                    moves.push((full.clone(), *place))
                }
                _ if bookmark.is_gone
                    && let Some(found) = self.files.get(full) =>
                {
                    reused.push((full.clone(), found.stamp))
                }
                _ => {}
            }
        }
        for (full, stamp) in reused {
            let bookmark = self.bookmarks.take(&full).expect("it was just seen");
            // One that is put back from a backup keeps its time.
            if bookmark.modified() == stamp.modified {
                self.bookmarks.put(full, bookmark.found());
            } else {
                self.bookmarks.end(bookmark);
            }
        }
        let taken = moves
            .into_iter()
            .filter_map(|(full, place)| Some((place, self.bookmarks.take(&full)?)));
        for (place, bookmark) in Vec::from_iter(taken) {
            self.bookmarks.put(place.clone(), bookmark.found());
        }
    }

    /// Whether the file at `full` still holds what its bookmark has read, if it has one.
    fn is_intact(&mut self, full: &Path, may_have_changed: bool) -> Result<bool> {
        let Some(bookmark) = self.bookmarks.get_mut(full) else { return Ok(true) };
        match self.files.get(full) {
            None => Ok(bookmark.is_gone),
            Some(found) if bookmark.stamp == Some(found.stamp) && !may_have_changed => Ok(true),
            Some(found) => {
                Ok(!bookmark.is_stale(&found.open()?, &found.path, self.reading, false)?)
            }
        }
    }

    /// Finds the files of the family's bookmarks that have lost theirs. If the live file has been
    /// rotated away, this says when it was last known to have been written.
    fn settle_strays(&mut self, family: &Family) -> Result<Option<SystemTime>> {
        if family.members.len() > 1 {
            for (_, full) in &family.members {
                if !self.is_intact(full, false)? {
                    let bookmark = self.bookmarks.take(full).expect("only a bookmark can be stale");
                    self.bookmarks.strays.push((full.clone(), bookmark));
                }
            }
        }
        let mut rotated_since = None;
        for (age, full) in &family.members {
            // The live file's bookmark has come here by a rename.
            if let Some(copy) = self.bookmarks.get(full).and_then(|it| it.copied)
                && *age != Age::Live
                && self.reading.text.packing(full).is_none()
            {
                self.admit_forerunner(family, full, copy)?;
            }
            if *full == family.live && self.has_lookalike(family)? {
                let bookmark = self.bookmarks.take(full).expect("it was compared");
                self.bookmarks.strays.push((full.clone(), bookmark));
            }
            while let Some(at) = self.bookmarks.strays.iter().position(|(other, _)| other == full) {
                let successor = self.successor(family, age, full, &self.bookmarks.strays[at].1)?;
                let (_, bookmark) = self.bookmarks.strays.swap_remove(at);
                let is_taken = self.bookmarks.get(full).is_some();
                let is_newer = |(age, other): &(Age, PathBuf)| {
                    matches!(age, Age::Number(_))
                        && self
                            .free(other)
                            .is_some_and(|found| found.stamp.modified > bookmark.modified())
                };
                if let Some((place, moved)) = successor {
                    if let Some(copy) = bookmark.copied.filter(|_| *full == family.live) {
                        self.admit_forerunner(family, &place, copy)?;
                    }
                    self.bookmarks.put(place, moved);
                } else if *full == family.live && family.members.iter().any(is_newer) {
                    // So many rotations have passed that its own file is gone.
                    rotated_since = bookmark.modified();
                    self.bookmarks.end(bookmark);
                } else if matches!(age, Age::Number(_)) && self.files.contains_key(full) {
                    self.bookmarks.end(bookmark);
                } else if is_taken || self.is_packed_twin(full)? {
                    self.bookmarks.retract(bookmark);
                } else {
                    // The file is missing, or has been saved again.
                    self.bookmarks.put(full.clone(), bookmark);
                }
            }
        }
        Ok(rotated_since)
    }

    /// Whether the live file has been rotated, although the new one starts with all that was read of it.
    fn has_lookalike(&self, family: &Family) -> Result<bool> {
        let live = &family.live;
        let Some((bookmark, now)) = self.bookmarks.get(live).zip(self.files.get(live)) else {
            return Ok(false);
        };
        if bookmark.is_at_start() || bookmark.stamp == Some(now.stamp) {
            return Ok(false);
        }
        for (age, full) in family.members.iter().filter(|(age, _)| *age != Age::Live) {
            let is_read =
                |(other, twin): &(Age, PathBuf)| other == age && self.bookmarks.get(twin).is_some();
            let Some(found) = self.files.get(full) else { continue };
            if family.members.iter().any(is_read)
                || found.stamp.modified < bookmark.modified()
                || bookmark.moved(live, found, self.reading, false)?.is_none()
            {
                continue;
            }
            // A copy is compressed only once its original has been truncated.
            let is_packed = self.reading.text.packing(full).is_some();
            // A log that had only been copied would have grown when it was next written.
            let is_rewritten =
                now.stamp.bytes == found.stamp.bytes && now.stamp.modified > found.stamp.modified;
            if is_packed
                || is_rewritten
                || copied(self.content(found)?, self.content(now)?).is_none()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn content(&self, found: &Found) -> Result<Bytes> {
        unpacked(&Input::from(found.open()?), self.reading.text.packing(&found.path))
    }

    /// The file at `full`, if there is one and it has no bookmark.
    fn free(&self, full: &Path) -> Option<&Found> {
        self.files.get(full).filter(|_| self.bookmarks.get(full).is_none())
    }

    /// The oldest free file that holds what the stray from `old` has read, and the bookmark for it.
    fn successor(
        &self,
        family: &Family,
        age: &Age,
        old: &Path,
        stray: &Bookmark,
    ) -> Result<Option<(PathBuf, Bookmark)>> {
        for takes_copy in [false, true] {
            for (_, full) in family.members.iter().filter(|(other, _)| other <= age) {
                if let Some(found) = self.free(full).filter(|_| full != old || *age != Age::Live)
                    && let Some(moved) = stray.moved(old, found, self.reading, takes_copy)?
                {
                    return Ok(Some((full.clone(), moved)));
                }
            }
        }
        Ok(None)
    }

    /// A log has been rotated to `place`. If a file that was taken for its `copy` is another, that was
    /// the log before it, and only had the same start. With a key, reading it now would undo later records.
    fn admit_forerunner(&mut self, family: &Family, place: &Path, copy: Prefix) -> Result<()> {
        let own = family.members.iter().find(|(_, full)| full == place).map(|(age, _)| age);
        if let Some((_, full)) = family.members.iter().rfind(|(age, _)| Some(age) < own)
            && let Some(found) = self.free(full).filter(|_| self.reading.key.is_empty())
            && Prefix::of(self.content(found)?).is_ok_and(|whole| whole == copy)
        {
            self.bookmarks.begin(full, Some(found.stamp));
        }
        Ok(())
    }

    /// Whether the file at `full` is a compressed copy of another that is read.
    fn is_packed_twin(&self, full: &Path) -> Result<bool> {
        let plain = full.with_extension("");
        let Some((found, twin)) = self.files.get(full).zip(self.files.get(&plain)) else {
            return Ok(false);
        };
        Ok(self.reading.text.packing(full).is_some()
            && self.bookmarks.get(&plain).is_some()
            && copied(self.content(found)?, self.content(twin)?).is_some())
    }

    /// Gives a bookmark to each free file of the family, unless it is only a copy or was rotated
    /// before the source began.
    fn admit(&mut self, family: &Family, mut rotated_since: Option<SystemTime>) -> Result<()> {
        let is_known = family.members.iter().any(|(_, full)| self.bookmarks.get(full).is_some());
        let has_bookmark =
            |full: &PathBuf| self.files.contains_key(full) && self.bookmarks.get(full).is_some();
        let oldest =
            family.members.iter().find(|(age, full)| *age != Age::Live && has_bookmark(full));
        // An empty file leaves no trace of a rotation but the time at which it was written.
        if let Some(empty) = self.bookmarks.get(&family.live).filter(|it| it.is_at_start())
            && self
                .files
                .get(&family.live)
                .is_none_or(|found| found.stamp.modified != empty.first_modified)
        {
            rotated_since = rotated_since.or(empty.first_modified);
        }
        let files = self.files;
        for (age, full) in &family.members {
            let Some(found) = files.get(full).filter(|_| self.free(full).is_some()) else {
                continue;
            };
            let is_wanted = match oldest {
                _ if found.rank.is_some() => true,
                Some((oldest, _)) => {
                    age >= oldest || rotated_since.is_some() && found.stamp.modified > rotated_since
                }
                None => rotated_since.is_some() && found.stamp.modified >= rotated_since,
            };
            let may_be_copy = || {
                let live = self.bookmarks.get(&family.live);
                live.is_some_and(|live| found.stamp.modified >= live.first_modified)
            };
            if !is_wanted && !may_be_copy() || self.is_known_copy(full) {
                continue;
            }
            let twins = family.members.iter().filter(|(other, twin)| other == age && twin != full);
            let mut originals = Vec::from_iter(
                twins.map(|(_, twin)| twin).filter(|twin| self.bookmarks.get(twin).is_some()),
            );
            // A rotation may have copied the live file, and be about to truncate it.
            if is_known && *age != Age::Live && self.reading.text.packing(full).is_none() {
                originals.push(&family.live);
            }
            if !self.is_copy(full, &originals)? && is_wanted {
                self.bookmarks.begin(full, Some(found.stamp));
            }
        }
        // It keeps the live name known between a rename and the making of the next file.
        if let Some(rotated) = oldest.and_then(|(_, full)| self.bookmarks.get(full))
            && family.members.iter().any(|(_, full)| *full == family.live)
            && self.bookmarks.get(&family.live).is_none()
        {
            let modified = rotated.modified();
            self.bookmarks.begin(&family.live, None).first_modified = modified;
        }
        Ok(())
    }

    fn is_known_copy(&self, full: &Path) -> bool {
        self.copies.get(full).is_some_and(|(_, original, origin)| {
            let bookmark = self.bookmarks.get(original).filter(|it| it.origin == *origin);
            self.files.contains_key(original) && bookmark.is_some_and(|it| it.copied.is_some())
        })
    }

    /// Whether the file at `full` holds only the start of one of the `originals`.
    fn is_copy(&mut self, full: &Path, originals: &[&PathBuf]) -> Result<bool> {
        let files = self.files;
        for (original, found) in originals.iter().filter_map(|it| files.get_key_value(*it)) {
            if let Some(prefix) = copied(self.content(&files[full])?, self.content(found)?) {
                let bookmark = self.bookmarks.begin(original, Some(found.stamp));
                bookmark.copied = Some(prefix);
                let origin = bookmark.origin;
                self.bookmarks.note_change(original);
                self.copies.insert(full.into(), (files[full].stamp, original.clone(), origin));
                return Ok(true);
            }
        }
        for original in originals {
            let has_changed =
                |found: &Found| Ok(Stamp::of(&found.open()?.metadata()?) != found.stamp);
            let has_changed: Result<bool> = files.get(*original).map_or(Ok(false), has_changed);
            if has_changed? && !self.is_intact(original, true)? {
                return Err(changing(original));
            }
        }
        Ok(false)
    }
}
