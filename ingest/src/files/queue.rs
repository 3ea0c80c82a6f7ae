//! The files that a source has yet to read, and how far it has got with them.

use std::collections::VecDeque;
use std::path::PathBuf;

use super::bookmark::Opened;
use super::listing::Found;
use crate::{Origin, Progress};

pub(super) struct Waiting {
    pub full: PathBuf,
    pub found: Found,
    /// How many of its bytes are left.
    pub bytes: u64,
    /// It will not grow, so a last line with no end is taken.
    pub is_final: bool,
}

#[derive(Default)]
pub(super) struct Queue {
    waiting: VecDeque<Waiting>,
    waiting_bytes: u64,
    /// The file that is being read, with the origin of its bookmark.
    pub open: Option<(Waiting, Origin, Opened)>,
    pub read_bytes: u64,
    pub read_records: u64,
}

impl Queue {
    pub fn set_waiting(&mut self, files: Vec<Waiting>) {
        self.waiting_bytes = files.iter().map(|file| file.bytes).sum();
        self.waiting = files.into();
    }

    pub fn pop(&mut self) -> Option<Waiting> {
        self.waiting.pop_front().inspect(|file| self.waiting_bytes -= file.bytes)
    }

    pub fn report(&mut self, progress: &dyn Progress) {
        let mut read = self.read_bytes;
        let mut left = self.waiting_bytes;
        if let Some((file, _, opened)) = &mut self.open {
            let unread = opened.stamp.bytes.saturating_sub(opened.read_bytes()).min(file.bytes);
            read += file.bytes - unread;
            left += unread.max(1);
        }
        progress.bytes(read, read + left);
        // The records that are left are taken to be as long as those so far.
        let records = left as f64 * self.read_records.max(1) as f64 / read.max(100) as f64;
        progress.lag(records.ceil() as u64);
    }
}
