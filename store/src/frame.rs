//! The frames that logs and checkpoints are made of. `docs/data-folder.md` gives the layout.
//!
//! Each frame says how much of its file had been synced when it was written. So a bad frame is a
//! torn tail only if no good one after it says that it was synced; otherwise it is damage.

use std::io::{self, Read};

use crate::DiskFile;

const MAGIC: [u8; 3] = *b"VMF";
const HEADER_BYTES: usize = 28;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// A record that counts only if the last of its group is there too.
    Part = 1,
    Last,
    /// It only tells of a sync.
    Synced,
    /// The file is whole. After a log, the next one exists.
    End,
}

struct Header {
    kind: Kind,
    bytes: u64,
    synced: u64,
    sum: u32,
}

/// A header is valid only at the place that it was written for.
fn header_sum(fields: &[u8], number: u64, offset: u64) -> [u8; 4] {
    crc32fast::hash(&[fields, &number.to_le_bytes(), &offset.to_le_bytes()].concat()).to_le_bytes()
}

impl Header {
    fn parse(bytes: &[u8], number: u64, offset: u64) -> Option<Self> {
        let (fields, sum) = bytes
            .get(..HEADER_BYTES)
            .filter(|bytes| bytes.starts_with(&MAGIC))?
            .split_last_chunk()?;
        let kind = [Kind::Part, Kind::Last, Kind::Synced, Kind::End]
            .into_iter()
            .find(|kind| *kind as u8 == fields[3])?;
        let word = |at: usize| Some(u64::from_le_bytes(*fields[at..].first_chunk()?));
        (header_sum(fields, number, offset) == *sum).then_some(Self {
            kind,
            bytes: word(4)?,
            synced: word(12)?,
            sum: u32::from_le_bytes(*fields.last_chunk()?),
        })
    }
}

/// Adds frames to the file with a `number`.
pub(crate) struct Writer {
    pub file: std::sync::Arc<dyn DiskFile>,
    pub number: u64,
    pub length: u64,
    pub synced: u64,
}

impl Writer {
    fn header(&self, kind: Kind, record: &[u8], offset: u64) -> Vec<u8> {
        let mut header = [
            &MAGIC[..],
            &[kind as u8],
            &(record.len() as u64).to_le_bytes(),
            &self.synced.to_le_bytes(),
            &crc32fast::hash(record).to_le_bytes(),
        ]
        .concat();
        header.extend(header_sum(&header, self.number, offset));
        header
    }

    /// Adds at least `bytes` of frames that hold no record, and that any reader passes over.
    pub fn pad(&mut self, bytes: usize) -> io::Result<()> {
        let mut frames = Vec::with_capacity(bytes + HEADER_BYTES);
        while frames.len() < bytes {
            let offset = self.length + frames.len() as u64;
            frames.extend_from_slice(&self.header(Kind::Synced, &[], offset));
        }
        self.file.write(&frames)?;
        self.length += frames.len() as u64;
        Ok(())
    }

    pub fn write(&mut self, kind: Kind, record: &[u8]) -> io::Result<()> {
        /// A longer record is not copied to save a system call.
        const MAX_JOINED_BYTES: usize = 64 << 10;
        let header = self.header(kind, record, self.length);
        if record.len() > MAX_JOINED_BYTES {
            self.file.write(&header).and_then(|()| self.file.write(record))?;
        } else {
            self.file.write(&[&header[..], record].concat())?;
        }
        self.length += (HEADER_BYTES + record.len()) as u64;
        Ok(())
    }
}

pub(crate) struct Reader {
    input: Box<dyn Read>,
    number: u64,
    pub length: u64,
    /// Where the next frame starts.
    pub offset: u64,
}

impl Reader {
    pub fn new((length, input): (u64, Box<dyn Read>), number: u64) -> Self {
        Self { input, number, length, offset: 0 }
    }

    /// None where the good frames end.
    pub fn next(&mut self) -> io::Result<Option<(Kind, Vec<u8>)>> {
        let (mut header, Some(left)) =
            ([0; HEADER_BYTES], (self.length - self.offset).checked_sub(HEADER_BYTES as u64))
        else {
            return Ok(None);
        };
        self.input.read_exact(&mut header)?;
        let Some(Header { kind, bytes, sum, .. }) =
            Header::parse(&header, self.number, self.offset).filter(|header| header.bytes <= left)
        else {
            return Ok(None);
        };
        let mut record = vec![0; bytes as usize];
        self.input.read_exact(&mut record)?;
        if crc32fast::hash(&record) != sum {
            return Ok(None);
        }
        self.offset += HEADER_BYTES as u64 + bytes;
        Ok(Some((kind, record)))
    }

    /// After the good frames, whether the bad one had been synced. `again` is the same file.
    pub fn is_damaged(&self, mut again: Box<dyn Read>) -> io::Result<bool> {
        const WINDOW_BYTES: u64 = 1 << 20;
        let (mut window, mut start) =
            (Vec::new(), io::copy(&mut again.by_ref().take(self.offset), &mut io::sink())?);
        while again.by_ref().take(WINDOW_BYTES).read_to_end(&mut window)? > 0 {
            let mut headers = window
                .windows(HEADER_BYTES)
                .zip(start..)
                .filter_map(|(bytes, offset)| Header::parse(bytes, self.number, offset));
            if headers.any(|header| header.synced > self.offset) {
                return Ok(true);
            }
            start += window.drain(..window.len().saturating_sub(HEADER_BYTES)).len() as u64;
        }
        Ok(false)
    }
}
