//! Which records of a table with a watermark are late, or too far ahead of the clock.

use arrow::array::ArrayRef;
use viewmill_change::Error;
use viewmill_change::event_time::{EventTime, late_row, micros_of};

/// What the next batch of records is judged by.
#[derive(Clone, Debug)]
pub struct Lateness {
    pub event_time: EventTime,
    /// For each partition, the time that its next record must not be before.
    pub floors: Vec<i64>,
    pub now_micros: i64,
}

/// A record that moves its partition's watermark.
pub struct Advance {
    pub record: usize,
    pub partition: usize,
    pub watermark: i64,
}

#[derive(Default)]
pub(crate) struct Verdicts {
    /// The rows that are refused, and those among them that are only late.
    pub faults: Vec<(usize, Error)>,
    pub late: Vec<usize>,
    pub advances: Vec<Advance>,
}

impl Lateness {
    /// Judges some `rows` of `columns`, each of which comes with its partition.
    pub(crate) fn judge(
        &self,
        columns: &[ArrayRef],
        rows: impl Iterator<Item = (usize, usize)>,
    ) -> Verdicts {
        let times = micros_of(&columns[self.event_time.column]);
        let (mut floors, mut verdicts) = (self.floors.clone(), Verdicts::default());
        for (row, partition) in rows {
            let (time, floor) = (times[row], &mut floors[partition]);
            let watermark = self.event_time.watermark_of(time);
            if let Err(error) = self.event_time.check_not_ahead(time, self.now_micros) {
                verdicts.faults.push((row, error));
            } else if time < *floor {
                verdicts.faults.push((row, late_row(time, *floor)));
                verdicts.late.push(row);
            } else if watermark > *floor {
                *floor = watermark;
                verdicts.advances.push(Advance { record: row, partition, watermark });
            }
        }
        verdicts
    }
}
