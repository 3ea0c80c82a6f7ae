//! The log that is being written. Writing does not sync. Whoever needs that asks for it, and one
//! sync serves all who are waiting.
//!
//! A write that fails is taken back, and the next one simply tries again. Until the file has been
//! cut and the cut has been synced, nothing more is appended. Otherwise the end of a later group
//! could complete the first records of the refused one, at once or after a power cut.
//!
//! After a failed sync the log is lost: nothing that was not synced before ever counts as saved.
//!
//! The locks are taken in the order `tail`, `syncing`, `status`.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Mutex, ReentrantMutex};
use viewmill_change::{Code, Error, Result};

use crate::disk::{Disk, DiskFile};
use crate::frame::{Kind, Writer};

/// A disk that takes this much has room again.
const PROBE_BYTES: usize = 64 << 10;

pub struct Log {
    pub(crate) disk: Arc<dyn Disk>,
    /// It is held by the one who is writing.
    tail: Mutex<Tail>,
    /// It is held by the one who is syncing. The system reports a failure to only one of two syncs.
    syncing: ReentrantMutex<()>,
    /// It is never held while the disk is used.
    status: Mutex<Status>,
    /// Whether every group is synced and the log is not lost. It is changed only under `status`.
    is_saved: AtomicBool,
}

struct Tail {
    writer: Writer,
    /// Whether the file may have bytes after those that are kept.
    is_torn: bool,
}

struct Status {
    file: Arc<dyn DiskFile>,
    number: u64,
    /// The bytes of the file that will not be taken back, and those of them that are synced.
    kept: u64,
    synced: u64,
    /// The groups that this process has written, and those of them that are synced.
    groups: u64,
    saved: u64,
    /// The bytes that have been logged since the last checkpoint began.
    bytes: u64,
    refusal: Option<Error>,
    loss: Option<Error>,
}

impl Status {
    fn check(&self) -> Result<()> {
        self.loss.clone().map_or(Ok(()), Err)
    }
}

pub(crate) fn log_name(number: u64) -> String {
    format!("log-{number:010}")
}

impl Log {
    pub(crate) fn new(disk: Arc<dyn Disk>, writer: Writer, bytes: u64) -> Self {
        let status = Status {
            file: writer.file.clone(),
            number: writer.number,
            kept: writer.length,
            synced: writer.synced,
            groups: 0,
            saved: 0,
            bytes,
            refusal: None,
            loss: None,
        };
        Self {
            disk,
            tail: Mutex::new(Tail { writer, is_torn: false }),
            syncing: ReentrantMutex::new(()),
            status: Mutex::new(status),
            is_saved: AtomicBool::new(true),
        }
    }

    /// Fails once the log is lost. It waits for no write and no sync.
    pub fn check(&self) -> Result<()> {
        self.status.lock().check()
    }

    /// Why the log is lost, or else the disk's last refusal to write, until a group is written or
    /// [`Self::probe`] finds room. It waits for no write and no sync.
    pub fn refusal(&self) -> Option<Error> {
        let status = self.status.lock();
        status.loss.as_ref().or(status.refusal.as_ref()).cloned()
    }

    /// The bytes that have been logged since the last checkpoint began.
    pub fn bytes(&self) -> u64 {
        self.status.lock().bytes
    }

    pub(crate) fn number(&self) -> u64 {
        self.status.lock().number
    }

    /// Adds records that count all together or not at all. After an error, none of them ever does.
    pub fn write(&self, group: impl Iterator<Item = Result<Vec<u8>>>) -> Result<()> {
        let mut group = group.peekable();
        if group.peek().is_none() {
            return Ok(());
        }
        let mut tail = self.tail.lock();
        self.append(&mut tail, |writer| {
            while let Some(record) = group.next() {
                let kind = if group.peek().is_some() { Kind::Part } else { Kind::Last };
                writer.write(kind, &record?).map_err(|cause| self.refuse(&cause))?;
            }
            Ok(())
        })?;
        tail.is_torn = false;
        let mut status = self.status.lock();
        let added = tail.writer.length - status.kept;
        status.kept += added;
        status.bytes += added;
        status.groups += 1;
        status.refusal = None;
        self.is_saved.store(false, Ordering::Release);
        Ok(())
    }

    /// Returns once every group that has been written is on disk.
    pub fn save(&self) -> Result<()> {
        if self.is_saved.load(Ordering::Acquire) {
            return Ok(());
        }
        let wanted = self.status.lock().groups;
        let is_done = || {
            let status = self.status.lock();
            status.check().map(|()| status.saved >= wanted)
        };
        if is_done()? {
            return Ok(());
        }
        let _syncing = self.syncing.lock();
        if is_done()? {
            return Ok(());
        }
        self.sync()?;
        // A write that is under way is not waited for. The frame after its own sync tells of this one.
        if let Some(mut tail) = self.tail.try_lock() {
            // The groups are saved even if the disk has no room to say so.
            let _ = self.mark(&mut tail, Kind::Synced);
        }
        Ok(())
    }

    /// If the disk has refused a write, tries whether it has room now. That ends the refusal.
    pub fn probe(&self) -> Result<()> {
        if self.refusal().is_none() {
            return Ok(());
        }
        let mut tail = self.tail.lock();
        self.append(&mut tail, |writer| {
            writer.pad(PROBE_BYTES).map_err(|cause| self.refuse(&cause))
        })?;
        self.take_back(&mut tail)?;
        self.status.lock().refusal = None;
        Ok(())
    }

    /// Ends this log and goes on in `next`, which is on disk already. If the end cannot be written,
    /// this log goes on.
    pub(crate) fn turn(&self, next: Writer) -> Result<()> {
        let mut tail = self.tail.lock();
        assert_eq!(next.number, tail.writer.number + 1, "one checkpoint is under way at a time");
        let _syncing = self.syncing.lock();
        self.mark(&mut tail, Kind::End)?;
        self.sync()?;
        let mut status = self.status.lock();
        status.file = next.file.clone();
        status.number = next.number;
        status.kept = 0;
        status.synced = 0;
        status.bytes = 0;
        tail.writer = next;
        Ok(())
    }

    /// Gives `work` the number of the log, and keeps out writes and turns until it returns.
    pub(crate) fn while_paused(&self, work: impl FnOnce(u64) -> Result<()>) -> Result<()> {
        let tail = self.tail.lock();
        work(tail.writer.number)
    }

    /// Adds a frame that has no record.
    fn mark(&self, tail: &mut Tail, kind: Kind) -> Result<()> {
        self.append(tail, |writer| writer.write(kind, &[]).map_err(|cause| self.refuse(&cause)))?;
        tail.is_torn = false;
        self.status.lock().kept = tail.writer.length;
        Ok(())
    }

    /// Has `write` add frames, and takes them back if it fails. Otherwise the tail is left torn, for
    /// the caller to keep them or take them back. So a panic in `write` keeps nothing either.
    fn append(&self, tail: &mut Tail, write: impl FnOnce(&mut Writer) -> Result<()>) -> Result<()> {
        self.check()?;
        self.take_back(tail)?;
        tail.writer.synced = self.status.lock().synced;
        tail.is_torn = true;
        let outcome = write(&mut tail.writer);
        if outcome.is_err() {
            // If this fails too, the tail stays torn, and the next write begins by trying again.
            let _ = self.take_back(tail);
        }
        outcome
    }

    /// Cuts a torn tail off the file, for good.
    fn take_back(&self, tail: &mut Tail) -> Result<()> {
        if !tail.is_torn {
            return Ok(());
        }
        let _syncing = self.syncing.lock();
        // A log that is lost has been cut shorter already.
        self.check()?;
        let kept = self.status.lock().kept;
        tail.writer.file.truncate(kept).map_err(|cause| self.refuse(&cause))?;
        self.sync()?;
        tail.writer.length = kept;
        tail.is_torn = false;
        Ok(())
    }

    /// Syncs all that is kept, or else loses the log.
    fn sync(&self) -> Result<()> {
        let _syncing = self.syncing.lock();
        let status = self.status.lock();
        status.check()?;
        let file = status.file.clone();
        let kept = status.kept;
        let groups = status.groups;
        drop(status);

        let outcome = file.sync();
        let mut status = self.status.lock();
        let Err(cause) = outcome else {
            status.synced = kept;
            status.saved = groups;
            self.is_saved.store(status.groups == groups, Ordering::Release);
            return Ok(());
        };
        let error = Code::Io
            .error(format!("nothing more can be saved: {cause}"))
            .at(self.disk.path().join(log_name(status.number)).display())
            .with_hint("make room on the disk or mend it, and then restart");
        status.loss = Some(error.clone());
        self.is_saved.store(false, Ordering::Release);
        let synced = status.synced;
        drop(status);
        // The system may go on showing pages that it will never write.
        let _ = file.truncate(synced);
        Err(error)
    }

    /// Notes that the disk has refused a write, and returns the error for it.
    fn refuse(&self, cause: &io::Error) -> Error {
        let mut status = self.status.lock();
        let error = Code::of_disk(cause)
            .error(format!("the log cannot be written: {cause}"))
            .at(self.disk.path().join(log_name(status.number)).display())
            .with_hint("make room on the disk or mend it; writes are then taken again");
        status.refusal = Some(error.clone());
        error
    }
}
