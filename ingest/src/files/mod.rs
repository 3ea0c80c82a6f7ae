//! A table's files, read in order and in bounded batches. Each record counts once, whether its file
//! is new, has grown, has been rotated or has been saved again.
//!
//! A look lists the files, has `rotation` match them with their `bookmarks`, and queues those that
//! have changed. Reads then work through the queue.

mod bookmark;
mod bookmarks;
mod contents;
mod doubts;
mod inference;
mod listing;
mod log_names;
mod queue;
mod rotation;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use viewmill_change::{BATCH_ROWS, Code, Column, Envelope, Error, OptionList, Result, cbor};
use viewmill_format::{DateOrders, Decoded, Findings, Habits, Reading, check_width};

use crate::bad_records::BadRecords;
use crate::shape::Decoding;
use crate::watermark::Watermark;
use crate::{Marks, Origin, Pace, Progress, Shape, Source, Taken};
use bookmark::{Bookmark, Opened};
use bookmarks::Bookmarks;
use doubts::Doubt;
use listing::{Files, Lister, Stamp, changing, format_of, root};
use log_names::{LogName, is_log};
use queue::{Queue, Waiting};

/// How long a file that is being saved again must stand still, or one that is gone stay away.
const QUIET: Duration = Duration::from_millis(300);
/// A file that cannot be read may only be half written, if it changed this recently.
const WRITING: Duration = Duration::from_secs(3);
/// How often a folder is listed again at once, because it changed while it was being looked at.
const MAX_LOOKS: usize = 100;
/// How many warnings are remembered, so that none is given twice.
const MAX_WARNINGS: usize = 1000;

const LEARNT_MARK: &str = "files";

/// What outlasts the files that showed it. This is part of the stored format.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Learnt {
    last_origin: Origin,
    habits: Habits,
    date_orders: DateOrders,
    #[serde(default)]
    is_rotating: bool,
}

pub struct FileSource {
    lister: Lister,
    /// The format was not given, so each file's extension must name it.
    by_extension: bool,
    reading: Reading,
    habits: Habits,
    /// As the marks have it.
    learnt: Learnt,
    bad: BadRecords,
    watermark: Option<Watermark>,
    can_replace: bool,
    /// With None, each file is judged by the signs of a log.
    on_rewrite: Option<Rewrite>,
    /// Its options say that no file is a log, so one that its path does not match is never read.
    is_of_exports: bool,
    pace: Pace,
    bookmarks: Bookmarks,
    copies: rotation::Copies,
    first_marks: Marks,
    /// How many bad records `RESUME SKIP` has passed in a file that was saved again.
    skips: usize,
    warnings: HashSet<String>,
    queue: Queue,
    /// The files that seemed to have been saved again, for each of which there has been another look.
    doubted: HashSet<PathBuf>,
    /// What it has stopped to ask, which `RESUME` answers.
    doubt: Option<Doubt>,
    /// `RESUME` has come after a restart, before the doubt that it answers has been met again.
    is_answered: bool,
    /// `RESUME` has said that its files with a date or a number in their names are rotated logs.
    is_rotating: bool,
    /// Why the source stops, once the records before the cause have been taken.
    failure: Option<Error>,
}

/// What becomes of a file's rows when it no longer starts with what was read of it.
#[derive(Clone, Copy, PartialEq)]
enum Rewrite {
    Replace,
    Keep,
}

/// What one read of a file gives.
enum Step {
    Batch(Box<Decoded>),
    /// The table must gain these before the batch can be taken.
    NewColumns(Vec<Column>),
    End,
}

impl FileSource {
    /// Takes its options, and finds the files. Each of `paths` comes with the folder that it is
    /// relative to, and the last is the one in the options.
    pub fn new(
        mut options: OptionList,
        paths: Vec<(PathBuf, String)>,
        shape: Shape,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let path = options.required("path")?;
        let decoding = Decoding::take(&mut options, &shape)?;
        let retracts_deleted =
            options.choice("on_delete", &[("keep", false), ("retract", true)])?.unwrap_or(false);
        let on_rewrite = options
            .choice("on_rewrite", &[("replace", Rewrite::Replace), ("keep", Rewrite::Keep)])?;
        let is_of_exports = on_rewrite == Some(Rewrite::Replace);
        let on_rewrite = on_rewrite.or(retracts_deleted.then_some(Rewrite::Replace));
        options.finish()?;
        if let Some((name, _)) = shape.metadata.first() {
            let message = format!("column \"{name}\": a file source has no METADATA columns");
            return Err(Code::Unsupported.error(message));
        }
        let can_replace =
            shape.envelope == Envelope::Append && shape.retains && shape.event_time.is_none();
        if retracts_deleted && !can_replace {
            return Err(Code::BadOption
                .error("on_delete = 'retract' needs the append envelope, the rows retained, and no WATERMARK"));
        }
        let mut files = Vec::new();
        if shape.marks.is_empty() {
            let base = &paths[paths.len() - 1].0;
            let can_wait = !shape.columns.is_empty();
            files = inference::find(base, &path, decoding.format, can_wait, shape.may_grow)?;
        }
        let by_extension = decoding.format.is_none();
        let format = match decoding.known_format() {
            Some(format) => format,
            None => inference::format_by_name(files.first().map_or(Path::new(&path), |file| file))?,
        };
        let learnt = shape.marks.get(LEARNT_MARK).map(|mark| cbor::decode(mark));
        let learnt: Learnt = learnt.transpose()?.unwrap_or_default();
        let root = root(&paths[0].0, &paths[0].1);
        let bookmarks = Bookmarks::new(root, retracts_deleted, shape.marks, learnt.last_origin)?;
        let marks = shape.marks;
        let (mut reading, first_marks) = decoding
            .reading(format, shape, |text| inference::columns(&files, format, text, progress))?;
        reading.text.date_orders = learnt.date_orders.clone();
        Ok(Self {
            lister: Lister::new(paths, format),
            by_extension,
            bad: BadRecords::new(reading.skips_bad),
            watermark: Watermark::of(&reading, marks)?,
            reading,
            habits: learnt.habits,
            is_rotating: learnt.is_rotating,
            learnt,
            can_replace,
            on_rewrite,
            is_of_exports,
            pace: Pace::Final,
            bookmarks,
            copies: Default::default(),
            first_marks,
            skips: 0,
            warnings: HashSet::new(),
            queue: Queue::default(),
            doubted: HashSet::new(),
            doubt: None,
            is_answered: false,
            failure: None,
        })
    }

    /// Fails if a source could not follow `path`.
    pub fn check_path(base: &Path, path: &str) -> Result<()> {
        inference::find(base, path, None, true, false).map(drop)
    }

    fn warn(&mut self, warning: String, progress: &dyn Progress) {
        if self.warnings.len() < MAX_WARNINGS && self.warnings.insert(warning.clone()) {
            progress.warn(warning);
        }
    }

    fn list(&mut self) -> Result<Files> {
        let mut files = self.lister.files(&self.bookmarks.paths())?;
        files.retain(|_, found| found.rank.is_some() || !self.is_of_exports);
        let format = self.reading.format;
        let is_odd = |_: &PathBuf, found: &mut listing::Found| {
            self.by_extension && format_of(&found.path) != Some(format)
        };
        for (_, found) in files.extract_if(.., is_odd) {
            // A writer's temporary file is soon renamed.
            if self.pace == Pace::Final || !found.stamp.is_younger_than(WRITING) {
                let message = format!("not a {} file, as the others are", format.name());
                let error = Code::BadData.error(message).at(found.path.display());
                return Err(error.with_hint("choose the files with a glob, or set format"));
            }
        }
        Ok(files)
    }

    /// The files, and those of them that have bookmarks in the order of reading.
    fn follow(&mut self) -> Result<(Files, Vec<PathBuf>)> {
        let mut files = self.list()?;
        if !self.bookmarks.are_in_place(&files) {
            // A listing is not of one moment, and can miss a file that is being renamed.
            let first = std::mem::replace(&mut files, self.list()?);
            let identity = |files: &Files, full: &PathBuf| Some(files.get(full)?.stamp.identity);
            let has_moved = |full: &&PathBuf| identity(&first, full) != identity(&files, full);
            if let Some(full) = first.keys().find(has_moved) {
                return Err(changing(full));
            }
        }
        let order = rotation::follow(&mut self.bookmarks, &files, &self.reading, &mut self.copies)?;
        Ok((files, order))
    }

    /// Stops for a `doubt` about the file at `path`, unless that has been answered already.
    fn ask(&mut self, doubt: Doubt, path: &Path) {
        if self.is_answered {
            return self.answer(doubt);
        }
        self.failure = Some(self.doubt.insert(doubt).error(path));
    }

    fn answer(&mut self, doubt: Doubt) {
        match doubt {
            Doubt::LostLog(full) => {
                if let Some(lost) = self.bookmarks.take(&full) {
                    self.bookmarks.end(lost);
                }
            }
            Doubt::LogOrExport(_) => self.is_rotating = true,
        }
    }

    /// Stops if a file in `order` is read only as a rotated log, and may as well be an old export.
    fn ask_about_exports(&mut self, files: &Files, order: &[PathBuf]) {
        if self.is_rotating || self.on_rewrite == Some(Rewrite::Keep) {
            return;
        }
        for full in order.iter().filter(|full| files[*full].rank.is_none()) {
            let name = LogName::of(full);
            if name.is_certain || is_log(&name.live) {
                continue;
            }
            self.is_rotating |= self.bookmarks.get(full).is_some_and(|it| it.log_head.is_some());
            if !self.is_rotating {
                self.ask(Doubt::LogOrExport(name.live), &files[full].path);
            }
            return;
        }
    }

    /// Opens a file where it was left, or reads all of it if it has been saved again.
    fn start(
        &mut self,
        next: Waiting,
        used: &[bool],
        progress: &dyn Progress,
    ) -> Result<Option<Taken>> {
        let path = &next.found.path;
        let file = match next.found.open() {
            Err(error) if error.is(Code::Stale) => {
                return self.look(self.pace, progress).map(|()| None);
            }
            file => file?,
        };
        let stamp = Stamp::of(&file.metadata()?);
        let may_grow = !next.is_final;
        let may_be_log = self.on_rewrite != Some(Rewrite::Replace);
        let is_lost =
            |bookmark| rotation::has_left_sight(&next.full, bookmark, stamp, &self.bookmarks);
        if may_be_log && self.bookmarks.get(&next.full).is_some_and(is_lost) {
            return self.lose_log(&next, progress);
        }
        let bookmark = self.bookmarks.begin(&next.full, Some(stamp));
        if !bookmark.is_stale(&file, path, &self.reading, self.pace != Pace::Following)? {
            let opened = bookmark.open(file, path, &self.reading, used, may_grow)?;
            self.doubted.remove(&next.full);
            self.queue.open = Some((next, bookmark.origin, opened));
            return Ok(None);
        }
        // It may have been rotated since the look.
        if stamp != next.found.stamp && self.doubted.insert(next.full.clone()) {
            return self.look(self.pace, progress).map(|()| None);
        } else if self.pace == Pace::Following && stamp.is_younger_than(QUIET) {
            return Ok(None);
        }
        self.doubted.remove(&next.full);
        let (origin, bookmark) = (bookmark.origin, bookmark.clone());
        if self.on_rewrite == Some(Rewrite::Keep)
            || may_be_log
                && rotation::may_be_lost(&next.full, &bookmark, &self.list()?, &self.reading)
        {
            return self.lose_log(&next, progress);
        } else if !self.can_replace {
            let error = Code::WrongState.error("the file has changed where it was already read");
            let hint = "put it back as it was, and further changes in a new file";
            return Err(error.at(path.display()).with_hint(hint));
        }
        if may_be_log && bookmark.starts_anew(&file) {
            self.warn(doubts::taken_for_export(path), progress);
        }
        let mut new = Bookmark::new(origin, Some(stamp));
        let opened = new.open(file, path, &self.reading, used, may_grow)?;
        self.replace(next.full, new, opened, progress).map(Some)
    }

    fn lose_log(&mut self, log: &Waiting, progress: &dyn Progress) -> Result<Option<Taken>> {
        let doubt = Doubt::LostLog(log.full.clone());
        match self.on_rewrite {
            Some(Rewrite::Keep) => self.answer(doubt),
            _ => self.ask(doubt, &log.found.path),
        }
        if self.failure.is_none() {
            self.look(self.pace, progress)?;
        }
        Ok(None)
    }

    /// Reads all of a file that has been saved again, from the `new` bookmark at its start.
    fn replace(
        &mut self,
        full: PathBuf,
        mut new: Bookmark,
        mut opened: Opened,
        progress: &dyn Progress,
    ) -> Result<Taken> {
        let mut rows = Vec::new();
        let mut rejected = Vec::new();
        let mut skipped = 0;
        self.skips += std::mem::take(&mut self.bad.skips);
        loop {
            let decoded = match self.step(&mut opened, BATCH_ROWS, progress)? {
                Step::Batch(decoded) => decoded,
                Step::NewColumns(columns) => return Ok(Taken::Wider(columns)),
                Step::End => break,
            };
            new.advance(&opened, Some(&decoded))?;
            rows.push(decoded.changes);
            for record in decoded.rejected {
                skipped += usize::from(!self.bad.tolerates(&record));
                if skipped > self.skips {
                    return Err(record.cause);
                }
                rejected.push(record);
            }
        }
        new.advance(&opened, None)?;
        rejected.into_iter().for_each(|record| progress.skipped(record));
        self.skips = 0;
        self.reading.text.date_orders.clone_from(opened.decoder.date_orders());
        let origin = new.origin;
        self.bookmarks.take(&full);
        self.bookmarks.put(full, new);
        Ok(Taken::Replacement(origin, rows))
    }

    fn step(&mut self, opened: &mut Opened, limit: usize, progress: &dyn Progress) -> Result<Step> {
        if let Some(habits) = opened.decoder.habits() {
            *habits = self.habits;
        }
        self.watermark.iter_mut().for_each(|watermark| watermark.prepare("", 1));
        let decoded = opened.decoder.read(limit)?;
        let Findings { warnings, new_columns } = opened.decoder.take_findings();
        if !new_columns.is_empty() {
            check_width(self.reading.columns.len() + new_columns.len())?;
            return Ok(Step::NewColumns(new_columns));
        }
        warnings.into_iter().for_each(|warning| self.warn(warning, progress));
        Ok(decoded.map_or(Step::End, |decoded| Step::Batch(decoded.into())))
    }

    /// Reads on in the file that is open.
    fn go_on(&mut self, limit: usize, progress: &dyn Progress) -> Result<Option<Taken>> {
        let (file, origin, mut opened) = self.queue.open.take().expect("a file is open");
        let decoded = match self.step(&mut opened, limit, progress)? {
            Step::Batch(decoded) => Some(*decoded),
            Step::NewColumns(columns) => return Ok(Some(Taken::Wider(columns))),
            Step::End => None,
        };
        self.bookmarks.note_change(&file.full);
        let bookmark = self.bookmarks.get_mut(&file.full).expect("an open file has one");
        bookmark.advance(&opened, decoded.as_ref())?;
        let Some(decoded) = decoded else {
            self.queue.read_bytes += file.bytes;
            return Ok(None);
        };
        let records = decoded.records;
        let snapshots = decoded.snapshots.clone();
        self.queue.read_records += records as u64;
        let mut sifted = self.bad.sift(decoded, &self.reading.key, progress)?;
        self.bad.skips = 0;
        if let Some(watermark) = &mut self.watermark {
            watermark.advance("", &sifted.advances, sifted.records);
            watermark.settle([("", vec![true])]);
        }
        if sifted.records > 0 {
            self.reading.text.date_orders.clone_from(opened.decoder.date_orders());
        }
        let snapshot_before = self.habits.snapshot;
        self.habits = opened.decoder.habits().map_or(self.habits, |habits| *habits);
        self.failure = sifted.stop.take();
        if self.failure.is_some() {
            let taken = snapshots.iter().rfind(|(record, _)| *record < sifted.records);
            self.habits.snapshot = taken.map(|(_, row)| row.id).or(snapshot_before);
            bookmark.step_back(records - sifted.records, opened, &file.found.path, &self.reading);
        } else {
            self.queue.open = Some((file, origin, opened));
        }
        Ok(Some(sifted.taken(origin)))
    }

    fn retract(&mut self) -> Result<Option<Taken>> {
        match self.bookmarks.next_retraction() {
            Some(_) if !self.can_replace => Err(Code::WrongState
                .error("a file that was read has been renamed over another")
                .with_hint("RESUME goes on, with the changes of both")),
            origin => Ok(origin.map(|origin| Taken::Replacement(origin, Vec::new()))),
        }
    }
}

impl Source for FileSource {
    fn columns(&self) -> &[Column] {
        &self.reading.columns
    }

    fn marks(&mut self) -> Result<Marks> {
        let mut marks = std::mem::take(&mut self.first_marks);
        marks.extend(self.bookmarks.marks()?);
        self.watermark.iter_mut().try_for_each(|watermark| watermark.mark(&mut marks))?;
        let learnt = Learnt {
            last_origin: self.bookmarks.last_origin,
            habits: self.habits,
            date_orders: self.reading.text.date_orders.clone(),
            is_rotating: self.is_rotating,
        };
        if learnt != self.learnt {
            marks.insert(LEARNT_MARK.into(), cbor::encode(&learnt)?.into());
            self.learnt = learnt;
        }
        Ok(marks)
    }

    fn look(&mut self, pace: Pace, progress: &dyn Progress) -> Result<()> {
        self.pace = pace;
        let mut looks = 0;
        let (files, order) = loop {
            looks += 1;
            match self.follow() {
                Err(error) if !error.is(Code::Stale) => return Err(error),
                Err(error) if looks == MAX_LOOKS => {
                    return Err(Code::Unreachable.error(error.message()));
                }
                Err(_) => {}
                Ok(found) => break found,
            }
        };
        self.bookmarks.note_missing(&files, pace);
        let bookmarks = &self.bookmarks;
        self.queue.open.take_if(|(file, origin, _)| {
            bookmarks.get(&file.full).is_none_or(|bookmark| bookmark.origin != *origin)
        });
        self.ask_about_exports(&files, &order);
        for (full, found) in &files {
            if rotation::is_lasting_copy(full, &self.copies, &files, pace) {
                self.warn(doubts::taken_for_copy(&found.path), progress);
            }
        }
        let mut waiting = Vec::new();
        let mut unfinished = None;
        for full in order {
            let found = files[&full].clone();
            let bookmark = self.bookmarks.get(&full).expect("each that is to be read has one");
            let is_final =
                pace == Pace::Final || bookmark.holds_back && rotation::is_left(&full, &files);
            if bookmark.stamp != Some(found.stamp)
                || bookmark.is_unchecked && bookmark.is_check_due()
                || bookmark.holds_back && is_final
            {
                let bytes = found.stamp.bytes.saturating_sub(bookmark.read_bytes());
                waiting.push(Waiting { full, found, bytes, is_final });
            } else if bookmark.holds_back && !found.stamp.is_younger_than(WRITING) {
                let path = found.path.display();
                unfinished = Some(path.to_string());
                self.warn(
                    format!("{path}: the last line is not read until it ends in a line break"),
                    progress,
                );
            }
        }
        progress.unfinished(unfinished);
        self.queue.set_waiting(waiting);
        self.queue.report(progress);
        Ok(())
    }

    fn read(
        &mut self,
        used: &[bool],
        limit: usize,
        progress: &dyn Progress,
    ) -> Result<Option<Taken>> {
        loop {
            self.failure.clone().map_or(Ok(()), Err)?;
            let (path, taken) = if let Some((file, ..)) = &self.queue.open {
                (file.found.path.clone(), self.go_on(limit, progress))
            } else if let Some(next) = self.queue.pop() {
                (next.found.path.clone(), self.start(next, used, progress))
            } else {
                self.is_answered = false;
                return self.retract();
            };
            let is_being_written = || {
                path.metadata().is_ok_and(|metadata| Stamp::of(&metadata).is_younger_than(WRITING))
            };
            if taken.is_err() && self.pace == Pace::Following && is_being_written() {
                self.queue.set_waiting(Vec::new());
                return Ok(None);
            }
            self.queue.report(progress);
            if let Some(taken) = taken? {
                return Ok(Some(taken));
            }
        }
    }

    fn watermark(&self) -> Option<i64> {
        self.watermark.as_ref()?.time()
    }

    fn resume(&mut self, skip: bool) {
        let was_stopped = self.failure.take().is_some();
        match self.doubt.take() {
            Some(doubt) => self.answer(doubt),
            None => self.is_answered = !was_stopped,
        }
        self.bad.skips = usize::from(skip);
        self.queue.set_waiting(Vec::new());
    }

    fn start_afresh(&mut self, progress: &dyn Progress) -> Result<()> {
        self.bookmarks.clear();
        self.habits = Habits::default();
        self.reading.text.date_orders.clear();
        self.queue.open = None;
        self.skips = 0;
        self.doubt = None;
        self.is_rotating = false;
        self.resume(false);
        self.is_answered = false;
        // An unfinished last line is held back, until a later look says that the file is final.
        self.look(Pace::Waited, progress)
    }
}
