//! The epochs that a sink has yet to commit. Past a few megabytes they wait in a file with no name.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use viewmill_change::{ChangeBatch, Epoch, Result, cbor};

/// With this much waiting, the sources wait too, unless the sink is failing.
const BEHIND_BYTES: usize = 4 << 20;
const MAX_MEMORY_BYTES: usize = 16 << 20;

pub type Delivery = (Epoch, Vec<ChangeBatch>);

/// Some epochs of a backlog.
#[derive(Clone)]
pub struct Waiting(Place);

#[derive(Clone)]
enum Place {
    Memory(Vec<Delivery>),
    Disk { file: Arc<Mutex<File>>, offset: u64, bytes: usize },
}

impl Waiting {
    pub fn load(&self) -> Result<Vec<Delivery>> {
        match &self.0 {
            Place::Memory(epochs) => Ok(epochs.clone()),
            Place::Disk { file, offset, bytes } => {
                let (mut file, mut stored) = (file.lock(), vec![0; *bytes]);
                file.seek(SeekFrom::Start(*offset))?;
                file.read_exact(&mut stored)?;
                drop(file);
                cbor::decode(&stored)
            }
        }
    }
}

impl serde::Serialize for Waiting {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.load().map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de> serde::Deserialize<'de> for Waiting {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::deserialize(deserializer).map(|epochs| Self(Place::Memory(epochs)))
    }
}

#[derive(Default)]
pub(crate) struct Backlog {
    /// The first is the one that is being delivered.
    closed: VecDeque<Waiting>,
    open: Vec<Delivery>,
    open_bytes: usize,
}

impl Backlog {
    /// The file is made in `folder`, or else among the temporary files.
    pub fn push(&mut self, delivery: Delivery, folder: Option<&Path>) {
        if self.open_bytes > MAX_MEMORY_BYTES {
            // With no room on the disk, memory is the only place left.
            let place = self.spill(folder).unwrap_or_else(|_| Place::Memory(self.open.clone()));
            self.close(place);
        }
        self.open_bytes += crate::bytes(&delivery.1);
        self.open.push(delivery);
    }

    fn close(&mut self, place: Place) {
        self.closed.push_back(Waiting(place));
        (self.open, self.open_bytes) = Default::default();
    }

    fn spill(&self, folder: Option<&Path>) -> Result<Place> {
        let file = match self.closed.back() {
            Some(Waiting(Place::Disk { file, .. })) => file.clone(),
            _ => {
                Arc::new(Mutex::new(folder.map_or_else(tempfile::tempfile, tempfile::tempfile_in)?))
            }
        };
        let (stored, mut locked) = (cbor::encode(&self.open)?, file.lock());
        let offset = locked.seek(SeekFrom::End(0))?;
        locked.write_all(&stored)?;
        Ok(Place::Disk { file: file.clone(), offset, bytes: stored.len() })
    }

    /// The earliest epochs, which stay until [`Self::pop`].
    pub fn first(&mut self) -> Option<Waiting> {
        if self.closed.is_empty() && !self.open.is_empty() {
            self.close(Place::Memory(self.open.clone()));
        }
        self.closed.front().cloned()
    }

    /// Has the next [`Self::first`] include the epochs that have come since the last, while all are in
    /// memory. A destination that adds them up may then be spared a row that it has refused.
    pub fn reopen(&mut self) {
        if let [Waiting(Place::Memory(epochs))] = self.closed.make_contiguous()
            && self.open_bytes <= MAX_MEMORY_BYTES
        {
            let bytes: usize = epochs.iter().map(|(_, changes)| crate::bytes(changes)).sum();
            if bytes <= MAX_MEMORY_BYTES {
                self.open_bytes += bytes;
                self.open.splice(..0, std::mem::take(epochs));
                self.closed.clear();
            }
        }
    }

    pub fn pop(&mut self) {
        self.closed.pop_front();
    }

    pub fn is_empty(&self) -> bool {
        self.closed.is_empty() && self.open.is_empty()
    }

    pub fn is_behind(&self) -> bool {
        self.closed.len() > 1 || self.open_bytes > BEHIND_BYTES
    }

    pub fn all(&self) -> Vec<Waiting> {
        self.closed.iter().cloned().chain([Waiting(Place::Memory(self.open.clone()))]).collect()
    }
}
