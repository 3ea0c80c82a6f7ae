//! How one source is doing. Its thread writes this, and anyone may look.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::ArrayRef;
use bytesize::ByteSize;
use parking_lot::Mutex;
use viewmill_catalog::with_name;
use viewmill_change::{ChangeBatch, Code, Error, Result, Secrets};
use viewmill_format::Rejected;
use viewmill_sql::Name;

use super::Rejections;
use crate::condition::Condition;
use crate::stats::Counters;

/// How many of a table's skipped records are reported one by one.
const REPORTED_SKIPS: u64 = 5;
/// A source is behind once it has had records left to read for so long.
const MAX_LAG: Duration = Duration::from_secs(3);

/// One source's progress, as a part of the engine's.
pub(crate) struct Tally {
    counters: Arc<Counters>,
    pub table: Mutex<Name>,
    pub figures: Mutex<Figures>,
    pub fence: viewmill_format::Fence,
}

#[derive(Default)]
pub(crate) struct Figures {
    read_bytes: u64,
    found_bytes: u64,
    pub lag_records: u64,
    /// How much of its log the table's database keeps for the replication slot.
    pub slot_bytes: Option<u64>,
    skipped: u64,
    /// The records that were skipped since the table last took them.
    pub rejected: Rejections,
    pub secrets: Secrets,
    /// Why it has stopped, until it is resumed.
    pub stopped: Option<Error>,
    /// Why it is not being read for the moment.
    pub delay: Option<(Condition, Error)>,
    pub has_been_read: bool,
    /// It has given what its table never took, so it must be made again from the table's marks.
    pub is_ahead: bool,
    /// It has once been read to its end.
    pub has_caught_up: bool,
    /// Since when it has had records left to read.
    lagging_since: Option<Instant>,
    /// A file whose last line has long been unfinished.
    unfinished_file: Option<String>,
}

impl Figures {
    fn note_lag(&mut self) {
        if self.lag_records == 0 && self.read_bytes >= self.found_bytes {
            self.lagging_since = None;
        } else {
            self.lagging_since.get_or_insert_with(Instant::now);
        }
    }
}

pub(crate) type Stored<'a> = &'a dyn Fn(&[ArrayRef]) -> Result<Vec<ChangeBatch>>;

/// A source's tally, with a way to look its table's rows up.
pub(crate) struct Reporter<'a>(pub &'a Tally, pub Stored<'a>);

impl Tally {
    pub fn new(counters: &Arc<Counters>, table: Name) -> Self {
        Self {
            counters: counters.clone(),
            table: table.into(),
            figures: Mutex::default(),
            fence: Default::default(),
        }
    }

    pub fn rename(&self, table: &Name) {
        self.table.lock().clone_from(table);
    }

    /// Why the source is not being read, if it is not.
    pub fn trouble(&self) -> Option<(Condition, Error)> {
        let figures = self.figures.lock();
        match &figures.stopped {
            Some(cause) => Some((Condition::Stopped, cause.clone())),
            None => figures.delay.clone(),
        }
    }

    /// What a source that is being read has that its table lacks, beyond a moment's records.
    pub fn backlog(&self) -> Option<Error> {
        let figures = self.figures.lock();
        let is_lagging = figures.lagging_since.is_some_and(|since| since.elapsed() > MAX_LAG);
        let message = if is_lagging && figures.lag_records > 0 {
            format!("its source has {} records left to read", figures.lag_records)
        } else if is_lagging {
            let bytes = ByteSize(figures.found_bytes - figures.read_bytes);
            format!("its source has {bytes} left to read")
        } else if let Some(path) = &figures.unfinished_file {
            let message = format!("{path}: the last line is not read, as it has no end");
            let error = Code::WrongState.error(message).with_hint("add a line break to the file");
            return Some(figures.secrets.hide(error));
        } else if !figures.has_caught_up {
            "its source has not been read to its end yet".into()
        } else {
            return None;
        };
        Some(Code::WrongState.error(message))
    }

    /// For a source that is not reading records.
    pub fn reporter(&self) -> Reporter<'_> {
        Reporter(self, &|_| Ok(Vec::new()))
    }

    pub fn hide(&self, error: Error) -> Error {
        self.figures.lock().secrets.hide(error)
    }

    /// The error with no secrets, and with the table's name in the statements that it suggests.
    pub fn worded(&self, error: Error) -> Error {
        self.hide(error).reworded(|text| with_name(text, &self.table.lock()))
    }

    /// The records that were skipped since this was last called.
    pub fn take_rejected(&self) -> Rejections {
        std::mem::take(&mut self.figures.lock().rejected)
    }
}

impl viewmill_ingest::Progress for Reporter<'_> {
    fn bytes(&self, read: u64, found: u64) {
        let (mut own, mut stats) = (self.0.figures.lock(), self.0.counters.stats.lock());
        stats.read_bytes = stats.read_bytes + read - std::mem::replace(&mut own.read_bytes, read);
        stats.found_bytes =
            stats.found_bytes + found - std::mem::replace(&mut own.found_bytes, found);
        own.note_lag();
    }

    fn lag(&self, records: u64) {
        let mut own = self.0.figures.lock();
        own.lag_records = records;
        own.note_lag();
    }

    fn unfinished(&self, file: Option<String>) {
        self.0.figures.lock().unfinished_file = file;
    }

    fn skipped(&self, Rejected { cause, bytes, is_late, .. }: Rejected) {
        let (cause, mut own) = (self.0.worded(cause), self.0.figures.lock());
        self.0.counters.stats.lock().skipped_records += 1;
        own.skipped += 1;
        if own.skipped <= REPORTED_SKIPS {
            self.0.counters.warn(format!("skipped {cause}"));
        }
        own.rejected.absorb(Rejections::one(cause, bytes, is_late));
    }

    fn warn(&self, warning: String) {
        let warning = with_name(warning, &self.0.table.lock());
        self.0.counters.warn(self.0.figures.lock().secrets.hide_in(warning));
    }

    fn stored(&self, keys: &[ArrayRef]) -> Result<Vec<ChangeBatch>> {
        self.1(keys)
    }
}
