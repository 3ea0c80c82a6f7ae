//! The changes that wait for a join until its round's input is whole.
//!
//! The right side's are given out first, to meet the old left rows, and then the left side's, to
//! meet the new right rows. So each pair is counted once.

use std::collections::VecDeque;

use viewmill_change::{ChangeBatch, Result, consolidate};

#[derive(Default)]
pub(super) struct Arrivals {
    waiting: [Vec<ChangeBatch>; 2],
    /// The rest of the side that is being given out.
    ready: VecDeque<(usize, ChangeBatch)>,
}

impl Arrivals {
    pub fn add(&mut self, side: u8, batch: ChangeBatch) {
        self.waiting[usize::from(side)].push(batch);
    }

    /// The next batch and its side. `fans_out` says of each side whether its rows tend to have
    /// several matches.
    pub fn take(&mut self, fans_out: [bool; 2]) -> Result<Option<(usize, ChangeBatch)>> {
        for side in [1, 0] {
            if !self.ready.is_empty() {
                break;
            }
            let mut batches = std::mem::take(&mut self.waiting[side]);
            // A change and its opposite would each meet every match, for nothing. Finding them
            // costs about as much as one match each.
            let retracts = |batch: &ChangeBatch| batch.diffs().iter().any(|&diff| diff < 0);
            if fans_out[side] && batches.iter().any(retracts) {
                batches = consolidate(&batches)?;
            }
            batches.retain(|batch| !batch.is_empty());
            self.ready.extend(batches.into_iter().map(|batch| (side, batch)));
        }
        Ok(self.ready.pop_front())
    }

    pub fn is_empty(&self) -> bool {
        self.ready.is_empty() && self.waiting.iter().all(Vec::is_empty)
    }
}
