//! Aggregates a worker's own rows before the exchange, so that a key that repeats crosses it once
//! an epoch and a hot key does not load one worker. Where keys hardly repeat, it stands aside.
//!
//! State: none between epochs. Work for one change: as the aggregate's.

use viewmill_change::{ChangeBatch, Result};
use viewmill_plan::{Grouping, Plan};

use super::groups::Groups;
use super::{Aggregate, Operator, Output};

/// A smaller batch costs less to send than to combine.
const MIN_BATCH_ROWS: usize = 512;
/// Combining has paid if there were this many rows for each group.
const MIN_ROWS_PER_GROUP: usize = 8;
/// How long to stand aside before trying again.
const REST_EPOCHS: usize = 32;

pub(crate) struct Combine {
    grouping: Grouping,
    input: Plan,
    groups: Groups,
    rows: usize,
    resting_epochs: usize,
}

impl Combine {
    pub fn new(grouping: &Grouping, input: &Plan) -> Result<Self> {
        let groups = Groups::new(grouping, input)?;
        Ok(Self {
            grouping: grouping.clone(),
            input: input.outline(),
            groups,
            rows: 0,
            resting_epochs: 0,
        })
    }
}

impl Operator for Combine {
    fn receive(&mut self, _: u8, batch: ChangeBatch, out: &mut Output) -> Result<()> {
        if self.resting_epochs > 0 || batch.len() < MIN_BATCH_ROWS {
            out.emit_to(Aggregate::CHANGES, batch);
        } else {
            let slots = self.groups.slots(&batch);
            self.groups.update(&slots, &batch);
            self.rows += batch.len();
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut Output) -> Result<()> {
        self.resting_epochs = self.resting_epochs.saturating_sub(1);
        if self.rows > 0 {
            if std::mem::take(&mut self.rows) < MIN_ROWS_PER_GROUP * self.groups.keys.len() {
                self.resting_epochs = REST_EPOCHS;
            }
            self.groups.save(&mut |groups| out.emit_to(Aggregate::COMBINED, groups));
            self.groups = Groups::new(&self.grouping, &self.input)?;
        }
        Ok(())
    }
}
