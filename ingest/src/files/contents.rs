//! Checksums and comparisons of what files hold, by which a file is known under another name.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use viewmill_change::Result;
use viewmill_format::{Bytes, Input, Packing};

const BUFFER_BYTES: usize = 256 << 10;

/// A file's first bytes, as their number and checksum.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Prefix {
    pub bytes: u64,
    pub sum: u32,
}

impl Prefix {
    fn extend(&mut self, bytes: &[u8]) {
        let mut sum = crc32fast::Hasher::new_with_initial(self.sum);
        sum.update(bytes);
        *self = Self { bytes: self.bytes + bytes.len() as u64, sum: sum.finalize() };
    }

    /// All that `content` gives.
    pub fn of(mut content: impl Read) -> io::Result<Self> {
        let mut prefix = Self::default();
        let mut buffer = vec![0; BUFFER_BYTES];
        while let count @ 1.. = content.read(&mut buffer)? {
            prefix.extend(&buffer[..count]);
        }
        Ok(prefix)
    }

    pub fn starts(self, content: Bytes) -> bool {
        Self::of(content.take(self.bytes)).is_ok_and(|found| found == self)
    }
}

/// A range of a file, which is added to a prefix as it is read.
pub(super) struct Summed {
    pub file: File,
    pub end: u64,
    pub prefix: Arc<Mutex<Prefix>>,
}

impl Read for Summed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut prefix = self.prefix.lock();
        let count = range(&self.file, prefix.bytes..self.end)?.read(buffer)?;
        prefix.extend(&buffer[..count]);
        Ok(count)
    }
}

fn range(mut file: &File, range: Range<u64>) -> io::Result<impl Read> {
    file.seek(SeekFrom::Start(range.start))?;
    Ok(file.take(range.end.saturating_sub(range.start)))
}

pub(super) fn sum(file: &File, bytes: Range<u64>) -> io::Result<u32> {
    Ok(Prefix::of(range(file, bytes)?)?.sum)
}

pub(super) fn bytes(file: &File, wanted: Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    range(file, wanted)?.read_to_end(&mut bytes).map(|_| bytes)
}

pub(super) fn unpacked(file: &Input, packing: Option<Packing>) -> Result<Bytes> {
    match packing {
        Some(packing) => packing.unpack(file.bytes()),
        None => Ok(file.bytes()),
    }
}

/// All of `copy`, if `original` starts with that. A copy that is still being compressed counts as
/// far as it can be read.
pub(super) fn copied(mut copy: Bytes, mut original: Bytes) -> Option<Prefix> {
    let mut prefix = Prefix::default();
    let mut own = vec![0; BUFFER_BYTES];
    let mut other = vec![0; BUFFER_BYTES];
    while let Ok(count @ 1..) = copy.read(&mut own) {
        original.read_exact(&mut other[..count]).ok()?;
        if own[..count] != other[..count] {
            return None;
        }
        prefix.extend(&own[..count]);
    }
    Some(prefix)
}
