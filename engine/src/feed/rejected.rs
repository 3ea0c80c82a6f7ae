//! All the records that a table's source has skipped. Only the last few are in memory, and the
//! others are in a file with no name.
//!
//! That file need not last. The log has each record with the epoch that skipped it, and a checkpoint
//! copies them all, a part at a time, so a recovery fills the file again.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::ByteBuf;
use viewmill_change::{Error, Result, cbor};

/// The records in memory go to the file once they take this much.
const PART_BYTES: usize = 256 << 10;

/// Why a record was skipped, and its bytes.
pub(crate) type Rejection = (Error, ByteBuf);

/// About the memory that it takes.
pub(super) fn rejection_bytes((cause, record): &Rejection) -> usize {
    size_of::<Rejection>() + cause.message().len() + record.len()
}

/// Some skipped records. They are stored as a list, wherever they are now.
#[derive(Clone)]
pub(crate) struct RejectedPart(Place);

#[derive(Clone)]
enum Place {
    Memory(Vec<Rejection>),
    Disk { file: Arc<File>, offset: u64, bytes: usize },
}

impl RejectedPart {
    pub fn load(&self) -> Result<Vec<Rejection>> {
        match &self.0 {
            Place::Memory(records) => Ok(records.clone()),
            Place::Disk { file, offset, bytes } => {
                let mut stored = vec![0; *bytes];
                file.read_exact_at(&mut stored, *offset)?;
                cbor::decode(&stored)
            }
        }
    }

    pub fn bytes(&self) -> usize {
        match &self.0 {
            Place::Memory(records) => records.iter().map(rejection_bytes).sum(),
            Place::Disk { bytes, .. } => *bytes,
        }
    }
}

impl Serialize for RejectedPart {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.load().map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for RejectedPart {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::deserialize(deserializer).map(|records| Self(Place::Memory(records)))
    }
}

#[derive(Default)]
pub(crate) struct RejectedRecords {
    earlier: Vec<RejectedPart>,
    latest: Vec<Rejection>,
    latest_bytes: usize,
    /// The file that is being added to, and where its last part ends.
    file: Option<(Arc<File>, u64)>,
}

impl RejectedRecords {
    /// The file is made in `folder`, or else among the temporary files.
    pub fn add(&mut self, records: impl IntoIterator<Item = Rejection>, folder: Option<&Path>) {
        for record in records {
            self.latest_bytes += rejection_bytes(&record);
            self.latest.push(record);
            if self.latest_bytes >= PART_BYTES {
                self.end_part(folder);
            }
        }
    }

    /// As [`Self::add`]. A part that is on disk already stays where it is.
    pub fn add_part(&mut self, part: RejectedPart, folder: Option<&Path>) {
        match part.0 {
            Place::Memory(records) => self.add(records, folder),
            on_disk => {
                self.end_part(folder);
                self.earlier.push(RejectedPart(on_disk));
            }
        }
    }

    /// All the records, the oldest first.
    pub fn parts(&self) -> Vec<RejectedPart> {
        let mut parts = self.earlier.clone();
        if !self.latest.is_empty() {
            parts.push(RejectedPart(Place::Memory(self.latest.clone())));
        }
        parts
    }

    fn end_part(&mut self, folder: Option<&Path>) {
        if self.latest.is_empty() {
            return;
        }
        let records = std::mem::take(&mut self.latest);
        self.latest_bytes = 0;
        // With no room on the disk, memory is the only place left.
        let place = self.write(&records, folder).unwrap_or(Place::Memory(records));
        self.earlier.push(RejectedPart(place));
    }

    fn write(&mut self, records: &[Rejection], folder: Option<&Path>) -> Result<Place> {
        let (file, offset) = match self.file.clone() {
            Some(open) => open,
            None => (Arc::new(folder.map_or_else(tempfile::tempfile, tempfile::tempfile_in)?), 0),
        };
        let stored = cbor::encode(&records)?;
        file.write_all_at(&stored, offset)?;
        self.file = Some((file.clone(), offset + stored.len() as u64));
        Ok(Place::Disk { file, offset, bytes: stored.len() })
    }
}
