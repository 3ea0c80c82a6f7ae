//! How far one file has been read, and whether what was read is still what the file holds.
//!
//! A file that has grown may have been appended to or saved again, and only a checksum of the old
//! bytes tells which. For a long file that keeps growing, just their end is checked at once, and
//! all of them when that takes a small share of the time.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use viewmill_change::Result;
use viewmill_format::{Decoded, Decoder, Part, Reading};

use crate::Origin;
use crate::listing::{Identity, Stamp};

const END_BYTES: u64 = 4096;
const ALWAYS_CHECKED_BYTES: u64 = 1 << 20;
/// The wait between two checks of a long file, as a multiple of the time that one takes.
const CHECK_SPACING: u32 = 200;

/// A file's first bytes, as their number and checksum.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Prefix {
    bytes: u64,
    sum: u32,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Bookmark {
    pub origin: Origin,
    pub identity: Identity,
    /// The file as it was when it was last read to its end.
    pub stamp: Option<Stamp>,
    /// Reading starts again after these bytes and lines, and passes over `records` more.
    start: Prefix,
    lines: u64,
    records: u64,
    /// The bytes that must not change, and the checksum of their end.
    seen: Prefix,
    end_sum: Option<u32>,
    /// Stands for the `records` in place of their bytes, while the bad one after them may be mended.
    digest: Option<u32>,
    /// The last record was taken although its line had no end.
    ends_open: bool,
    /// An unfinished last record is held back.
    pub holds_back: bool,
    pub is_unchecked: bool,
    #[serde(skip)]
    next_check: Option<Instant>,
}

/// A range of a file, which is added to a prefix as it is read.
struct Summed {
    file: File,
    end: u64,
    prefix: Arc<Mutex<Prefix>>,
}

impl Read for Summed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut prefix = self.prefix.lock();
        self.file.seek(SeekFrom::Start(prefix.bytes))?;
        let count = (&self.file).take(self.end.saturating_sub(prefix.bytes)).read(buffer)?;
        let mut sum = crc32fast::Hasher::new_with_initial(prefix.sum);
        sum.update(&buffer[..count]);
        *prefix = Prefix { bytes: prefix.bytes + count as u64, sum: sum.finalize() };
        Ok(count)
    }
}

fn sum(file: &File, range: Range<u64>) -> io::Result<u32> {
    let prefix = Arc::new(Mutex::new(Prefix { bytes: range.start, sum: 0 }));
    let bytes = Summed { file: file.try_clone()?, end: range.end, prefix: prefix.clone() };
    io::copy(&mut io::BufReader::with_capacity(256 << 10, bytes), &mut io::sink())?;
    Ok(prefix.lock().sum)
}

fn bytes(mut file: &File, range: Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(range.start))?;
    file.take(range.end - range.start).read_to_end(&mut bytes).map(|_| bytes)
}

/// A file that is being read from its bookmark.
pub(crate) struct Opened {
    decoder: Decoder,
    file: File,
    pub stamp: Stamp,
    can_tail: bool,
    is_text: bool,
    /// Its lines end in its own bytes.
    has_lines: bool,
    prefix: Arc<Mutex<Prefix>>,
}

impl Bookmark {
    pub fn new(origin: Origin) -> Self {
        Self { origin, ..Self::default() }
    }

    pub fn is_at_start(&self) -> bool {
        self.start.bytes == 0 && self.records == 0
    }

    /// About how many of the file's bytes have been read.
    pub fn read_bytes(&self) -> u64 {
        self.seen.bytes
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
        let (stamp, seen) = (Stamp::of(&file.metadata()?), self.seen);
        let has_grown =
            self.stamp.is_some_and(|old| old.bytes < stamp.bytes && old.identity == stamp.identity);
        if self.is_at_start() || stamp.bytes < seen.bytes {
            return Ok(!self.is_at_start());
        }
        let next =
            if self.ends_open { bytes(file, seen.bytes..seen.bytes + 2)? } else { Vec::new() };
        if next.iter().find(|byte| **byte != 0).is_some_and(|byte| !b"\r\n".contains(byte)) {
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
        (self.is_unchecked, self.next_check) = (
            false,
            Some(started + (started.elapsed() * CHECK_SPACING).max(Duration::from_secs(1))),
        );
        Ok(differs
            || self.digest.is_some() && self.digest != self.digest_now(file, path, reading).ok())
    }

    /// A checksum of the records that reading would pass over.
    fn digest_now(&self, file: &File, path: &Path, reading: &Reading) -> Result<u32> {
        let (mut again, all) =
            (Self { records: 0, ..self.clone() }, vec![true; reading.columns.len()]);
        again
            .open(
                file.try_clone()?,
                path,
                &Reading { skips_bad: true, ..reading.clone() },
                &all,
                false,
            )?
            .decoder
            .digest(self.records as usize)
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
            let last = bytes(&file, from..end)?.iter().rposition(|byte| b"\r\n".contains(byte));
            end = last.map_or(from, |last| from + last as u64 + 1);
            if last.is_some() {
                break;
            }
        }
        (self.holds_back, self.identity) = (end < stamp.bytes, stamp.identity);
        let prefix = Arc::new(Mutex::new(self.start));
        let part = Part {
            bytes: Box::new(Summed { file: file.try_clone()?, end, prefix: prefix.clone() }),
            lines_before: (self.start.bytes > 0).then_some(self.lines),
            may_grow: may_grow && can_tail,
        };
        let mut decoder =
            Decoder::open(file.try_clone()?, part, path.display().to_string(), reading, used)?;
        let mut passed = 0;
        while passed < self.records
            && let Some(decoded) = decoder.read((self.records - passed) as usize)?
        {
            passed += decoded.records as u64;
        }
        let is_text = reading.format.is_text();
        if !is_text {
            // Its codec reads it out of order.
            *prefix.lock() =
                Prefix { bytes: stamp.bytes, sum: sum(&File::open(path)?, 0..stamp.bytes)? };
        }
        Ok(Opened {
            decoder,
            file,
            stamp,
            can_tail,
            is_text,
            has_lines: is_text && !viewmill_format::is_compressed(path),
            prefix,
        })
    }

    /// The next records, which count as read. At the end, the bookmark moves to where the file ends.
    pub fn read(&mut self, opened: &mut Opened, limit: usize) -> Result<Option<Decoded>> {
        let decoded = opened.decoder.read(limit)?;
        (self.seen, self.end_sum, self.digest) = (*opened.prefix.lock(), None, None);
        if let Some(decoded) = decoded {
            self.records += decoded.records as u64;
            return Ok(Some(decoded));
        }
        self.end_sum =
            Some(sum(&opened.file, self.seen.bytes.saturating_sub(END_BYTES)..self.seen.bytes)?);
        (self.stamp, self.holds_back) =
            (Some(opened.stamp), self.holds_back || opened.decoder.lines().is_none());
        let last = bytes(&opened.file, self.seen.bytes.saturating_sub(2)..self.seen.bytes)?;
        self.ends_open = opened.has_lines
            && last.iter().rfind(|byte| **byte != 0).is_some_and(|byte| !b"\r\n".contains(byte));
        // Until there is a record, the header may not be whole.
        if let Some(lines) =
            opened.decoder.lines().filter(|_| opened.can_tail && !self.is_at_start())
        {
            (self.start, self.lines, self.records) = (self.seen, lines, 0);
        }
        Ok(None)
    }

    /// Takes back the last `records`, of which the first is bad.
    pub fn step_back(&mut self, records: usize, opened: Opened, path: &Path, reading: &Reading) {
        (self.records, self.seen, self.stamp) = (self.records - records as u64, self.start, None);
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
