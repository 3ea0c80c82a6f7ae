//! How far one file has been read, and whether what was read is still what the file holds.
//!
//! A file that has grown may have been appended to or saved again, and only a checksum of the old
//! bytes tells which. For a long file that keeps growing, just their end is checked at once, and
//! all of them when that takes a small share of the time.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use viewmill_change::Result;
use viewmill_format::{Before, Decoded, Decoder, Dialect, Input, Part, Reading};

use super::contents::{Prefix, Summed, bytes, sum, unpacked};
use super::listing::{Found, Identity, Stamp};
use crate::Origin;

const END_BYTES: u64 = 4096;
const ALWAYS_CHECKED_BYTES: u64 = 1 << 20;
/// The wait between two checks of a long file, as a multiple of the time that one takes.
const CHECK_SPACING: u32 = 200;
/// A file that is still growing so long after it was found is a log, and not an export being saved.
const LOG_AGE: Duration = Duration::from_secs(60);

/// It is part of the stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Bookmark {
    pub origin: Origin,
    pub identity: Identity,
    /// The file as it was when it was last read to its end.
    pub stamp: Option<Stamp>,
    /// When the file had last been written at the time that it was found.
    #[serde(default)]
    pub first_modified: Option<SystemTime>,
    /// Reading starts again after these bytes and lines, and passes over `records` more.
    start: Prefix,
    lines: u64,
    records: u64,
    /// Empty rows can be among the `records`. They are not in a file that format version 1 began.
    #[serde(default)]
    counts_empty_rows: bool,
    #[serde(default)]
    dialect: Option<Dialect>,
    /// The bytes that must not change, and the checksum of their end.
    seen: Prefix,
    end_sum: Option<u32>,
    /// Stands for the `records` in place of their bytes, while the bad one after them may be mended.
    digest: Option<u32>,
    /// What a copy of the file held. It may be all that is left after a rotation.
    #[serde(default)]
    pub copied: Option<Prefix>,
    /// Its first record and what comes before that, once it has grown for as long as only a log does.
    #[serde(default)]
    pub log_head: Option<Prefix>,
    /// The same for any file that can grow.
    #[serde(default)]
    head: Option<Prefix>,
    /// The last record was taken although its line had no end.
    ends_open: bool,
    /// An unfinished last record is held back.
    pub holds_back: bool,
    pub is_unchecked: bool,
    /// The file has been removed, and its rows stay.
    #[serde(default)]
    pub is_gone: bool,
    #[serde(skip)]
    next_check: Option<Instant>,
}

/// A file that is being read from its bookmark.
pub(super) struct Opened {
    pub decoder: Decoder,
    file: File,
    pub stamp: Stamp,
    can_tail: bool,
    may_grow: bool,
    is_text: bool,
    /// Its lines end in its own bytes.
    has_lines: bool,
    /// The reading stops short of an unfinished last line.
    is_cut: bool,
    prefix: Arc<Mutex<Prefix>>,
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

impl Bookmark {
    pub fn new(origin: Origin, stamp: Option<Stamp>) -> Self {
        Self {
            origin,
            identity: stamp.map(|stamp| stamp.identity).unwrap_or_default(),
            first_modified: stamp.and_then(|stamp| stamp.modified),
            counts_empty_rows: true,
            ..Self::default()
        }
    }

    /// The bookmark for a file that is known to be there.
    pub fn found(self) -> Self {
        Self { is_gone: false, ..self }
    }

    pub fn is_at_start(&self) -> bool {
        self.start.bytes == 0 && self.records == 0
    }

    /// About how many of the file's bytes have been read.
    pub fn read_bytes(&self) -> u64 {
        self.seen.bytes
    }

    /// When the file is last known to have been written.
    pub fn modified(&self) -> Option<SystemTime> {
        self.stamp.and_then(|stamp| stamp.modified).or(self.first_modified)
    }

    /// Whether the file has been appended to long after it was found, or since it was read as final.
    fn has_grown_late(&self, opened: &Opened) -> bool {
        let now = opened.stamp;
        let times = self.first_modified.zip(now.modified);
        let has_grown =
            |old: Stamp| old.identity == now.identity && (1..now.bytes).contains(&old.bytes);
        (!opened.may_grow || times.is_some_and(|(first, last)| first + LOG_AGE <= last))
            && self.stamp.is_some_and(has_grown)
    }

    /// Whether `file` starts with another record than the first that was read.
    pub fn starts_anew(&self, file: &File) -> bool {
        self.head.is_some_and(|head| sum(file, 0..head.bytes).ok() != Some(head.sum))
    }

    pub fn is_check_due(&self) -> bool {
        self.next_check.is_none_or(|due| due <= Instant::now())
    }

    /// Whether `file` no longer starts with what has been read of it.
    pub fn is_stale(
        &mut self,
        file: &File,
        path: &Path,
        reading: &Reading,
        thorough: bool,
    ) -> Result<bool> {
        let stamp = Stamp::of(&file.metadata()?);
        let seen = self.seen;
        let has_grown =
            self.stamp.is_some_and(|old| old.bytes < stamp.bytes && old.identity == stamp.identity);
        if self.is_at_start() || stamp.bytes < seen.bytes {
            return Ok(!self.is_at_start());
        }
        let next =
            if self.ends_open { bytes(file, seen.bytes..seen.bytes + 2)? } else { Vec::new() };
        if next.iter().find(|byte| **byte != 0).is_some_and(|byte| !is_line_end(byte)) {
            return Ok(true);
        }
        if has_grown
            && !thorough
            && seen.bytes > ALWAYS_CHECKED_BYTES
            && !self.is_check_due()
            && self.end_sum.is_some()
        {
            self.is_unchecked = true;
            return Ok(Some(sum(file, seen.bytes - END_BYTES..seen.bytes)?) != self.end_sum);
        }
        let started = Instant::now();
        let differs = sum(file, 0..seen.bytes)? != seen.sum;
        // One that differs is checked in full each time, so that no quick check can pass it.
        let spacing = (started.elapsed() * CHECK_SPACING).max(Duration::from_secs(1));
        self.next_check = (!differs).then_some(started + spacing);
        self.is_unchecked = differs;
        Ok(differs
            || self.digest.is_some() && self.digest != self.digest_now(file, path, reading).ok())
    }

    /// The bookmark for `found`, if that holds what this one has read of the file that was at `old`.
    /// If it `takes_copy`, it is enough that it holds what a copy of the file did.
    pub fn moved(
        &self,
        old: &Path,
        found: &Found,
        reading: &Reading,
        takes_copy: bool,
    ) -> Result<Option<Self>> {
        let file = Input::from(found.open()?);
        let packing = reading.text.packing(&found.path);
        let was_packed = reading.text.packing(old).is_some();
        let content = || unpacked(&file, packing.filter(|_| !was_packed));
        let moved = Self { identity: found.stamp.identity, stamp: None, ..self.clone() };
        let (is_successor, keeps_bytes) = if was_packed && packing.is_none() {
            // Nothing is kept of its unpacked bytes, but unpacking keeps a file's time.
            let seconds = |time: Option<SystemTime>| {
                Some(time?.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs())
            };
            (seconds(found.stamp.modified) == seconds(self.modified()), false)
        } else if self.seen.bytes == 0 && found.stamp.modified < self.modified() {
            (false, false)
        } else if self.seen.starts(content()?) {
            (true, was_packed || packing.is_none())
        } else {
            // Lines that were written between a copy and a truncation are in no file.
            let whole = || Prefix::of(content().ok()?.take(self.seen.bytes)).ok();
            (
                self.copied.is_some_and(|copied| {
                    takes_copy && copied.bytes > 0 && whole() == Some(copied)
                }),
                false,
            )
        };
        if !is_successor || keeps_bytes {
            return Ok(is_successor.then(|| Self { first_modified: self.modified(), ..moved }));
        }
        // Its place is now a count of records from the start, as in any compressed file.
        let mut records = self.records;
        if self.start.bytes > 0 {
            let start = Box::new(content()?.take(self.start.bytes));
            let part = Part { bytes: start, dialect: self.dialect, ..Part::whole(&file) };
            records += self
                .decoder(file, part, old, reading, &vec![false; reading.columns.len()])?
                .pass(u64::MAX)?;
        }
        Ok(Some(Self {
            records,
            dialect: self.dialect,
            counts_empty_rows: self.counts_empty_rows,
            ..Self::new(self.origin, Some(found.stamp))
        }))
    }

    /// A checksum of the records that reading would pass over.
    fn digest_now(&self, file: &File, path: &Path, reading: &Reading) -> Result<u32> {
        let mut again = Self { records: 0, ..self.clone() };
        let all = vec![true; reading.columns.len()];
        let reading = Reading { skips_bad: true, ..reading.clone() };
        again.open(file.try_clone()?, path, &reading, &all, false)?.decoder.digest(self.records)
    }

    fn decoder(
        &self,
        file: Input,
        part: Part,
        path: &Path,
        reading: &Reading,
        used: &[bool],
    ) -> Result<Decoder> {
        let mut reading = reading.clone();
        if !self.counts_empty_rows {
            reading.text.skip_empty_rows();
        }
        Decoder::open(file, part, path.display().to_string(), &reading, used)
    }

    pub fn open(
        &mut self,
        file: File,
        path: &Path,
        reading: &Reading,
        used: &[bool],
        may_grow: bool,
    ) -> Result<Opened> {
        let stamp = Stamp::of(&file.metadata()?);
        let can_tail = reading.text.can_tail(reading.format, path, &bytes(&file, 0..END_BYTES)?);
        let mut end = stamp.bytes;
        // Ending at a line break lets the next reading start there.
        while may_grow && can_tail && end > self.start.bytes {
            let from = end.saturating_sub(END_BYTES).max(self.start.bytes);
            let last = bytes(&file, from..end)?.iter().rposition(is_line_end);
            end = last.map_or(from, |last| from + last as u64 + 1);
            if last.is_some() {
                break;
            }
        }
        self.identity = stamp.identity;
        let prefix = Arc::new(Mutex::new(self.start));
        let last_byte = bytes(&file, self.start.bytes.saturating_sub(1)..self.start.bytes)?.pop();
        let part = Part {
            bytes: Box::new(Summed { file: file.try_clone()?, end, prefix: prefix.clone() }),
            before: last_byte.map(|last_byte| Before { lines: self.lines, last_byte }),
            may_grow: may_grow && can_tail,
            dialect: self.dialect.filter(|_| !self.is_at_start()),
        };
        let mut decoder = self.decoder(file.try_clone()?.into(), part, path, reading, used)?;
        decoder.pass(self.records)?;
        let is_text = reading.format.is_text();
        if !is_text {
            // Its codec reads it out of order.
            *prefix.lock() = Prefix::of(Input::from(file.try_clone()?).bytes().take(stamp.bytes))?;
        }
        let has_lines = is_text && reading.text.packing(path).is_none();
        let is_cut = end < stamp.bytes;
        Ok(Opened { decoder, file, stamp, can_tail, may_grow, is_text, has_lines, is_cut, prefix })
    }

    /// Counts what `opened` has just given as read. With nothing, the bookmark moves to where the
    /// file ends.
    pub fn advance(&mut self, opened: &Opened, decoded: Option<&Decoded>) -> Result<()> {
        self.seen = *opened.prefix.lock();
        self.end_sum = None;
        self.digest = None;
        self.dialect = opened.decoder.dialect();
        if let Some(decoded) = decoded {
            self.records += decoded.records as u64;
            return Ok(());
        }
        self.end_sum =
            Some(sum(&opened.file, self.seen.bytes.saturating_sub(END_BYTES)..self.seen.bytes)?);
        if self.log_head.is_none() && opened.can_tail && !self.is_at_start() {
            let start = bytes(&opened.file, 0..END_BYTES.min(self.seen.bytes))?;
            let lines = start.split_inclusive(|byte| *byte == b'\n');
            let length = lines.take(1 + usize::from(self.dialect.is_some())).map(<[u8]>::len).sum();
            self.head = Some(Prefix::of(&start[..length])?);
            self.log_head = self.head.filter(|_| self.has_grown_late(opened));
        }
        self.stamp = Some(opened.stamp);
        self.holds_back = opened.is_cut || opened.decoder.holds_back();
        let last = bytes(&opened.file, self.seen.bytes.saturating_sub(2)..self.seen.bytes)?;
        self.ends_open = opened.has_lines
            && last.iter().rfind(|byte| **byte != 0).is_some_and(|byte| !is_line_end(byte));
        // Until there is a record, the header may not be whole.
        if let Some(lines) =
            opened.decoder.lines().filter(|_| opened.can_tail && !self.is_at_start())
        {
            self.start = self.seen;
            self.lines = lines;
            self.records = 0;
        }
        Ok(())
    }

    /// Takes back the last `records`, of which the first is bad.
    pub fn step_back(&mut self, records: usize, opened: Opened, path: &Path, reading: &Reading) {
        self.records -= records as u64;
        self.seen = self.start;
        self.stamp = None;
        self.digest = self.digest_now(&opened.file, path, reading).ok();
    }
}

impl Opened {
    pub fn read_bytes(&mut self) -> u64 {
        if self.is_text {
            self.prefix.lock().bytes
        } else {
            self.file.stream_position().unwrap_or(0)
        }
    }
}
