//! What a table has taken in from its source. These types are part of the stored format.

use std::collections::BTreeMap;

use viewmill_change::Error;
use viewmill_change::partition::Key;
use viewmill_ingest::{Marks, Origin};

use super::rejected::{Rejection, rejection_bytes};

/// Each item is a file, and how many rows in a row came from it.
pub(crate) type Runs = Vec<(Origin, usize)>;

/// What a table has taken in, or a further part of that.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Intake {
    pub records: u64,
    /// Where the rows came from, as runs in their order, if a file's rows can be replaced.
    pub origins: Runs,
    /// The same for each partition, in a table that has them.
    #[serde(default)]
    pub partition_origins: BTreeMap<Key, Runs>,
    pub marks: Marks,
    pub rejected: Rejections,
    /// In a table with a `WATERMARK`, that watermark, and the earliest time that a row has had.
    #[serde(default)]
    pub watermark: Option<i64>,
    #[serde(default)]
    pub earliest: Option<i64>,
}

impl Intake {
    pub fn absorb(&mut self, later: Self) {
        self.records += later.records;
        self.watermark = self.watermark.max(later.watermark);
        let extend = |runs: &mut Runs, later: Runs| {
            for (origin, count) in later {
                match runs.last_mut() {
                    Some((last, rows)) if *last == origin => *rows += count,
                    _ => runs.push((origin, count)),
                }
            }
        };
        extend(&mut self.origins, later.origins);
        for (key, runs) in later.partition_origins {
            extend(self.partition_origins.entry(key).or_default(), runs);
        }
        for (name, mark) in later.marks {
            if mark.is_empty() {
                self.marks.remove(&name)
            } else {
                self.marks.insert(name, mark)
            };
        }
        self.rejected.absorb(later.rejected);
    }
}

/// How many records were skipped, and those of them that the table has yet to put away.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Rejections {
    pub count: u64,
    /// How many of them were only late.
    #[serde(default)]
    pub late: u64,
    latest: Vec<Rejection>,
    /// About the memory that `latest` takes.
    pub bytes: usize,
}

impl Rejections {
    pub fn one(cause: Error, record: Vec<u8>, is_late: bool) -> Self {
        let rejection: Rejection = (cause, record.into());
        Self {
            count: 1,
            late: is_late.into(),
            bytes: rejection_bytes(&rejection),
            latest: vec![rejection],
        }
    }

    pub fn absorb(&mut self, later: Self) {
        (self.count, self.bytes) = (self.count + later.count, self.bytes + later.bytes);
        self.late += later.late;
        self.latest.extend(later.latest);
    }

    /// Takes the records out, and leaves the count.
    pub fn take_latest(&mut self) -> Vec<Rejection> {
        self.bytes = 0;
        std::mem::take(&mut self.latest)
    }
}
