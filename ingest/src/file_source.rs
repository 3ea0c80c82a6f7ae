//! A table's files, read in name order and in bounded batches. Each record counts once, whether
//! its file is new, has grown or has been saved again.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_bytes::ByteBuf;
use viewmill_change::{BATCH_ROWS, Code, Column, Envelope, Error, OptionList, Result, cbor};
use viewmill_format::{Format, Inference, Reading, TextOptions};

use crate::bad_records::BadRecords;
use crate::bookmark::{Bookmark, Opened};
use crate::listing::{Stamp, io_error, list, root};
use crate::shape::Decoding;
use crate::{Marks, Origin, Pace, Progress, Shape, Source, Taken};

/// How long a file that is being saved again must stand still, or one that is gone stay away.
const QUIET: Duration = Duration::from_millis(300);
/// A file that cannot be read may only be half written, if it changed this recently.
const WRITING: Duration = Duration::from_secs(3);

/// What the name of a bookmark's mark starts with.
const FILE_MARK: &str = "file:";

pub struct FileSource {
    /// Each `path` that it has had, with the folder that it is relative to.
    paths: Vec<(PathBuf, String)>,
    /// The format was not given, so each file's extension must name it.
    by_extension: bool,
    reading: Reading,
    bad: BadRecords,
    can_replace: bool,
    retracts_deleted: bool,
    pace: Pace,
    full_paths: HashMap<PathBuf, PathBuf>,
    /// By the files' full paths.
    bookmarks: BTreeMap<PathBuf, Bookmark>,
    last_origin: Origin,
    /// The marks name files from here, so that they may be moved together.
    root: PathBuf,
    first_marks: Marks,
    /// Since the marks were taken, the files whose bookmarks have changed, and the origins that have gone.
    moved: HashSet<PathBuf>,
    ended: Vec<Origin>,
    /// Those whose files have had others renamed over them.
    displaced: Vec<Origin>,
    /// How many bad records `RESUME SKIP` has passed in a file that was saved again.
    skips: usize,
    missing: HashMap<PathBuf, Instant>,
    warned: HashSet<PathBuf>,
    /// Each with the bytes that are left of it.
    waiting: VecDeque<(PathBuf, u64)>,
    waiting_bytes: u64,
    open: Option<(PathBuf, Opened, u64)>,
    read_bytes: u64,
    read_records: u64,
    /// Why the source stops, once the records before the cause have been taken.
    failure: Option<Error>,
}

fn not_found(base: &Path, path: &str) -> Error {
    Code::Io.error(format!("{}: no file was found", base.join(path).display()))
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
        let (path, decoding) = (options.required("path")?, Decoding::take(&mut options, &shape)?);
        let (base, root) = (&paths[paths.len() - 1].0, root(&paths[0].0, &paths[0].1));
        let retracts_deleted =
            options.choice("on_delete", &[("keep", false), ("retract", true)])?.unwrap_or(false);
        options.finish()?;
        if let Some((name, _)) = shape.metadata.first() {
            let message = format!("column \"{name}\": a file source has no METADATA columns");
            return Err(Code::Unsupported.error(message));
        }
        let can_replace = shape.envelope == Envelope::Append && shape.retains;
        if retracts_deleted && !can_replace {
            return Err(Code::BadOption
                .error("on_delete = 'retract' needs the append envelope, and the rows retained"));
        }
        let files = if shape.marks.is_empty() {
            Self::find(base, &path, !shape.columns.is_empty(), shape.may_grow)?
        } else {
            Vec::new()
        };
        let example = files.first().map_or(Path::new(&path), |(file, _)| file);
        let (by_extension, format) = (
            decoding.format.is_none(),
            decoding.known_format().or(Format::of(example)).ok_or_else(|| no_format(example))?,
        );
        let (mut bookmarks, mut displaced) = (BTreeMap::new(), Vec::new());
        for (_, mark) in shape.marks.iter().filter(|(name, _)| name.starts_with(FILE_MARK)) {
            match cbor::decode::<(Option<ByteBuf>, Bookmark)>(mark)? {
                (Some(name), bookmark) => {
                    bookmarks.insert(root.join(OsStr::from_bytes(&name)), bookmark);
                }
                (None, bookmark) => displaced.push(bookmark.origin),
            }
        }
        let last_origin = bookmarks
            .values()
            .map(|bookmark| bookmark.origin)
            .chain(displaced.clone())
            .max()
            .unwrap_or(0);
        let (reading, first_marks) =
            decoding.reading(format, shape, |text| infer(&files, format, text, progress))?;
        Ok(Self {
            paths,
            root,
            first_marks,
            moved: HashSet::new(),
            ended: Vec::new(),
            displaced,
            skips: 0,
            by_extension,
            bad: BadRecords::new(reading.skips_bad),
            reading,
            can_replace,
            retracts_deleted,
            pace: Pace::Final,
            full_paths: HashMap::new(),
            last_origin,
            bookmarks,
            missing: HashMap::new(),
            warned: HashSet::new(),
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            open: None,
            read_bytes: 0,
            read_records: 0,
            failure: None,
        })
    }

    /// The files at `path`. There must be some, unless it is a place where they may yet come.
    fn find(
        base: &Path,
        path: &str,
        can_wait: bool,
        may_grow: bool,
    ) -> Result<Vec<(PathBuf, Stamp)>> {
        let (files, whole) = (list(base, path)?, base.join(path));
        let awaits_files = whole.is_dir()
            || path.contains('*') && whole.parent().is_some_and(Path::is_dir) && may_grow;
        if files.is_empty() && !(can_wait && awaits_files) {
            Err(not_found(base, path))
        } else {
            Ok(files)
        }
    }

    /// Fails if a source could not follow `path`.
    pub fn check_path(base: &Path, path: &str) -> Result<()> {
        Self::find(base, path, true, false).map(drop)
    }

    /// Has each bookmark go where its file has gone.
    fn follow_renames(&mut self, files: &[(PathBuf, Stamp)]) {
        let places = HashMap::<_, _>::from_iter(
            files
                .iter()
                .filter(|(_, stamp)| stamp.identity.1.is_some())
                .map(|(file, stamp)| (stamp.identity, &self.full_paths[file])),
        );
        let renamed = Vec::from_iter(self.bookmarks.extract_if(.., |full, bookmark| {
            places.get(&bookmark.identity).is_some_and(|place| *place != full)
        }));
        for (_, bookmark) in renamed {
            let place = places[&bookmark.identity].clone();
            self.moved.insert(place.clone());
            self.displaced.extend(self.bookmarks.insert(place, bookmark).map(|old| old.origin));
        }
    }

    fn report(&mut self, progress: &dyn Progress) {
        let (done, left) = self.open.as_mut().map_or((0, 0), |(_, opened, bytes)| {
            let left = opened.stamp.bytes.saturating_sub(opened.read_bytes()).min(*bytes);
            (*bytes - left, left.max(1))
        });
        let (read, left) = (self.read_bytes + done, left + self.waiting_bytes);
        progress.bytes(read, read + left);
        // The records that are left are taken to be as long as those so far.
        progress
            .lag((left as f64 * self.read_records.max(1) as f64 / read.max(100) as f64).ceil()
                as u64);
    }

    /// Opens a file where it was left, or reads all of it if it has been saved again.
    fn start(
        &mut self,
        path: &Path,
        bytes: u64,
        used: &[bool],
        progress: &dyn Progress,
    ) -> Result<Option<Taken>> {
        let full = &self.full_paths[path];
        let file = match File::open(path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            file => file.map_err(|error| io_error(path, error))?,
        };
        let bookmark = self.bookmarks.entry(full.clone()).or_insert_with(|| {
            self.last_origin += 1;
            Bookmark::new(self.last_origin)
        });
        let may_grow = self.pace != Pace::Final;
        if !bookmark.is_stale(&file, path, &self.reading, self.pace != Pace::Following)? {
            self.open = Some((
                path.into(),
                bookmark.open(file, path, &self.reading, used, may_grow)?,
                bytes,
            ));
            return Ok(None);
        }
        if self.pace == Pace::Following && Stamp::of(&file.metadata()?).is_younger_than(QUIET) {
            return Ok(None);
        }
        if !self.can_replace {
            let error = Code::WrongState
                .error("the file has changed where it was already read")
                .at(path.display());
            return Err(error.with_hint("put it back as it was, and further changes in a new file"));
        }
        let (mut new, mut rows) = (Bookmark::new(bookmark.origin), Vec::new());
        let (mut opened, mut rejected) =
            (new.open(file, path, &self.reading, used, may_grow)?, Vec::new());
        self.skips += std::mem::take(&mut self.bad.skips);
        while let Some(decoded) = new.read(&mut opened, BATCH_ROWS)? {
            rows.push(decoded.changes);
            for record in decoded.rejected {
                if self.bad.tolerates(&record) {
                    progress.skipped(record);
                } else if rejected.len() < self.skips {
                    rejected.push(record);
                } else {
                    return Err(record.cause);
                }
            }
        }
        rejected.into_iter().for_each(|record| progress.skipped(record));
        self.skips = 0;
        self.moved.insert(full.clone());
        *bookmark = new;
        Ok(Some(Taken::Replacement(bookmark.origin, rows)))
    }

    fn go_on(&mut self, limit: usize, progress: &dyn Progress) -> Result<Option<Taken>> {
        let (path, mut opened, bytes) = self.open.take().expect("a file is open");
        let bookmark =
            self.bookmarks.get_mut(&self.full_paths[&path]).expect("an open file has one");
        self.moved.insert(self.full_paths[&path].clone());
        let Some(decoded) = bookmark.read(&mut opened, limit)? else {
            self.read_bytes += bytes;
            return Ok(None);
        };
        let records = decoded.records;
        self.read_records += records as u64;
        let mut sifted = self.bad.sift(decoded, &self.reading.key, progress)?;
        self.bad.skips = 0;
        self.failure = sifted.stop.take();
        match self.failure {
            Some(_) => bookmark.step_back(records - sifted.records, opened, &path, &self.reading),
            None => self.open = Some((path, opened, bytes)),
        }
        Ok(Some(sifted.taken(bookmark.origin)))
    }
}

impl Source for FileSource {
    fn columns(&self) -> &[Column] {
        &self.reading.columns
    }

    fn marks(&mut self) -> Result<Marks> {
        let mut marks = std::mem::take(&mut self.first_marks);
        let name = |origin: Origin| format!("{FILE_MARK}{origin}");
        for (full, bookmark) in
            self.moved.drain().filter_map(|full| self.bookmarks.get_key_value(&full))
        {
            let path =
                ByteBuf::from(full.strip_prefix(&self.root).unwrap_or(full).as_os_str().as_bytes());
            marks.insert(name(bookmark.origin), cbor::encode(&(Some(path), bookmark))?.into());
        }
        for &origin in &self.displaced {
            marks.insert(
                name(origin),
                cbor::encode(&(None::<ByteBuf>, Bookmark::new(origin)))?.into(),
            );
        }
        marks.extend(self.ended.drain(..).map(|origin| (name(origin), ByteBuf::new())));
        Ok(marks)
    }

    fn look(&mut self, pace: Pace, progress: &dyn Progress) -> Result<()> {
        let (mut files, mut identities) = (Vec::new(), HashSet::new());
        for (file, stamp) in self
            .paths
            .iter()
            .map(|(base, path)| list(base, path))
            .collect::<Result<Vec<_>>>()?
            .concat()
        {
            if self.by_extension && Format::of(&file) != Some(self.reading.format) {
                // A writer's temporary file is soon renamed.
                if pace != Pace::Final && stamp.is_younger_than(WRITING) {
                    continue;
                }
                let error = Code::BadData
                    .error(format!("not a {} file, as the others are", self.reading.format.name()));
                return Err(error
                    .at(file.display())
                    .with_hint("choose the files with a glob, or set format"));
            }
            // A link is followed anew each time.
            let whole = || {
                Some(
                    Path::new(".")
                        .join(file.parent()?)
                        .canonicalize()
                        .ok()?
                        .join(file.file_name()?),
                )
            };
            self.full_paths.entry(file.clone()).or_insert_with(|| whole().unwrap_or(file.clone()));
            files.extend(identities.insert(stamp.identity).then_some((file, stamp)));
        }
        self.follow_renames(&files);
        let (mut waiting, listed) = (
            VecDeque::new(),
            HashSet::<&PathBuf>::from_iter(files.iter().map(|(file, _)| &self.full_paths[file])),
        );
        for (file, stamp) in files {
            let full = &self.full_paths[&file];
            match self.bookmarks.get(full) {
                Some(bookmark)
                    if bookmark.stamp == Some(stamp)
                        && !(bookmark.is_unchecked && bookmark.is_check_due())
                        && !(bookmark.holds_back && pace == Pace::Final) =>
                {
                    if bookmark.holds_back
                        && !stamp.is_younger_than(WRITING)
                        && self.warned.insert(full.clone())
                    {
                        progress.warn(format!(
                            "{}: the last line is not read until it ends in a line break",
                            file.display()
                        ));
                    }
                }
                bookmark => waiting.push_back((
                    file,
                    stamp.bytes.saturating_sub(bookmark.map_or(0, Bookmark::read_bytes)),
                )),
            }
        }
        let gone =
            self.bookmarks.keys().filter(|full| self.retracts_deleted && !listed.contains(*full));
        self.missing = gone
            .map(|full| {
                (full.clone(), self.missing.get(full).copied().unwrap_or_else(Instant::now))
            })
            .collect();
        (self.pace, self.waiting_bytes, self.waiting) =
            (pace, waiting.iter().map(|(_, bytes)| bytes).sum(), waiting);
        self.report(progress);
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
            let (path, taken) = if let Some((path, ..)) = &self.open {
                (path.clone(), self.go_on(limit, progress))
            } else if let Some((path, bytes)) = self.waiting.pop_front() {
                self.waiting_bytes -= bytes;
                let taken = self.start(&path, bytes, used, progress);
                (path, taken)
            } else {
                let gone = self
                    .missing
                    .extract_if(|_, since| self.pace != Pace::Following || since.elapsed() > QUIET)
                    .next();
                let origin = gone
                    .and_then(|(full, _)| self.bookmarks.remove(&full))
                    .map(|bookmark| bookmark.origin)
                    .or_else(|| self.displaced.pop());
                self.ended.extend(origin);
                match origin {
                    Some(_) if !self.can_replace => {
                        return Err(Code::WrongState
                            .error("a file that was read has been renamed over another")
                            .with_hint("RESUME goes on, with the changes of both"));
                    }
                    origin => {
                        return Ok(origin.map(|origin| Taken::Replacement(origin, Vec::new())));
                    }
                }
            };
            let is_being_written = || {
                path.metadata().is_ok_and(|metadata| Stamp::of(&metadata).is_younger_than(WRITING))
            };
            if taken.is_err() && self.pace == Pace::Following && is_being_written() {
                self.waiting.clear();
                return Ok(None);
            }
            self.report(progress);
            if let Some(taken) = taken? {
                return Ok(Some(taken));
            }
        }
    }

    fn resume(&mut self, skip: bool) {
        self.failure = None;
        self.bad.skips = usize::from(skip);
        self.waiting.clear();
    }

    fn start_afresh(&mut self, progress: &dyn Progress) -> Result<()> {
        let bookmarks = std::mem::take(&mut self.bookmarks);
        self.ended.extend(bookmarks.values().map(|bookmark| bookmark.origin));
        self.ended.append(&mut self.displaced);
        self.moved.clear();
        self.open = None;
        self.skips = 0;
        self.resume(false);
        // An unfinished last line is held back, until a later look says that the file is final.
        self.look(Pace::Waited, progress)
    }
}

fn no_format(example: &Path) -> Error {
    let error =
        Code::BadOption.error("the format cannot be told from the name").at(example.display());
    error.with_hint("set format to 'csv', 'json', 'parquet', 'arrow' or 'avro'")
}

fn infer(
    files: &[(PathBuf, Stamp)],
    format: Format,
    text: &TextOptions,
    progress: &dyn Progress,
) -> Result<Vec<Column>> {
    let mut inference = Inference::default();
    for (path, _) in files {
        if inference.wants_more() {
            let file = File::open(path).map_err(|error| io_error(path, error))?;
            inference.sample(file, &path.display().to_string(), format, text)?;
        }
    }
    inference.warnings.drain(..).for_each(|warning| progress.warn(warning));
    let none = || {
        Code::BadData
            .error("no columns were found")
            .at(files[0].0.display())
            .with_hint("declare them")
    };
    Some(inference.columns()).filter(|columns| !columns.is_empty()).ok_or_else(none)
}
