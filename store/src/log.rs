//! The log that is being written. Writing does not sync. Whoever needs that asks for it, and one
//! sync serves all who are waiting.
//!
//! After a failed write nothing more is written, but what came before can still be synced. After a
//! failed sync, nothing that was not synced before ever counts as saved.

use std::sync::Arc;

use parking_lot::Mutex;
use viewmill_change::{Code, Error, Result};

use crate::Disk;
use crate::frame::{Kind, Writer};

pub struct Log {
    pub(crate) disk: Arc<dyn Disk>,
    tail: Mutex<Tail>,
    /// Held by the one who is syncing.
    syncing: Mutex<()>,
}

struct Tail {
    writer: Writer,
    /// The groups that this process has written, and those of them that are synced.
    groups: u64,
    saved: u64,
    /// The bytes that have been logged since the last checkpoint began.
    bytes: u64,
    refusal: Option<Error>,
    is_lost: bool,
}

pub(crate) fn log_name(number: u64) -> String {
    format!("log-{number:010}")
}

impl Log {
    pub(crate) fn new(disk: Arc<dyn Disk>, writer: Writer, bytes: u64) -> Self {
        Self {
            disk,
            tail: Mutex::new(Tail {
                writer,
                groups: 0,
                saved: 0,
                bytes,
                refusal: None,
                is_lost: false,
            }),
            syncing: Mutex::new(()),
        }
    }

    fn refuse(&self, tail: &mut Tail, cause: std::io::Error) -> Error {
        let error = Code::Io.error(format!("nothing more can be saved: {cause}")).at(self
            .disk
            .path()
            .join(log_name(tail.writer.number))
            .display());
        tail.refusal
            .get_or_insert(error.with_hint("make room on the disk or mend it, and then restart"))
            .clone()
    }

    /// Fails once a write or a sync has failed.
    pub fn check(&self) -> Result<()> {
        self.tail.lock().refusal.clone().map_or(Ok(()), Err)
    }

    /// Has every later write and [`Self::save`] fail, as memory holds what the log does not.
    pub fn abandon(&self, cause: Error) {
        let mut tail = self.tail.lock();
        tail.refusal.get_or_insert(cause);
        tail.is_lost = true;
    }

    /// Adds records that count all together or not at all.
    pub fn write(&self, group: impl Iterator<Item = Result<Vec<u8>>>) -> Result<()> {
        let mut group = group.peekable();
        while let Some(record) = group.next() {
            let is_last = group.peek().is_none();
            let mut tail = self.tail.lock();
            tail.refusal.clone().map_or(Ok(()), Err)?;
            let record = record.inspect_err(|error| tail.refusal = Some(error.clone()))?;
            if let Err(cause) =
                tail.writer.write(if is_last { Kind::Last } else { Kind::Part }, &record)
            {
                return Err(self.refuse(&mut tail, cause));
            }
            (tail.groups, tail.bytes) = (
                tail.groups + u64::from(is_last),
                tail.bytes + (crate::frame::HEADER_BYTES + record.len()) as u64,
            );
        }
        Ok(())
    }

    /// Returns once every group that has been written is on disk.
    pub fn save(&self) -> Result<()> {
        let wanted = self.tail.lock().groups;
        let is_settled = |tail: &Tail| match &tail.refusal {
            Some(refusal) if tail.is_lost => Err(refusal.clone()),
            _ => Ok(tail.saved >= wanted),
        };
        if is_settled(&self.tail.lock())? {
            return Ok(());
        }
        let _syncing = self.syncing.lock();
        let tail = self.tail.lock();
        if is_settled(&tail)? {
            return Ok(());
        }
        let (file, length, groups) = (tail.writer.file.clone(), tail.writer.length, tail.groups);
        drop(tail);
        let (outcome, mut tail) = (file.sync(), self.tail.lock());
        if let Err(cause) = outcome {
            // The system may go on showing pages that it will never write.
            let _ = file.truncate(tail.writer.synced);
            tail.is_lost = true;
            return Err(self.refuse(&mut tail, cause));
        }
        (tail.writer.synced, tail.saved) = (length, groups);
        if tail.refusal.is_none()
            && let Err(cause) = tail.writer.write(Kind::Synced, &[])
        {
            self.refuse(&mut tail, cause);
        }
        Ok(())
    }

    /// The bytes that have been logged since the last checkpoint began.
    pub fn bytes(&self) -> u64 {
        self.tail.lock().bytes
    }

    pub(crate) fn number(&self) -> u64 {
        self.tail.lock().writer.number
    }

    /// Ends this log and goes on in `next`, which is on disk already. No group may be half written.
    pub(crate) fn turn(&self, next: Writer) -> Result<()> {
        let (_syncing, mut tail) = (self.syncing.lock(), self.tail.lock());
        tail.refusal.clone().map_or(Ok(()), Err)?;
        if let Err(cause) = tail.writer.write(Kind::End, &[]) {
            return Err(self.refuse(&mut tail, cause));
        } else if let Err(cause) = tail.writer.file.sync() {
            let _ = tail.writer.file.truncate(tail.writer.synced);
            tail.is_lost = true;
            return Err(self.refuse(&mut tail, cause));
        }
        (tail.writer, tail.saved, tail.bytes) = (next, tail.groups, 0);
        Ok(())
    }
}
