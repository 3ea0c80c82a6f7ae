//! The runs whose sum is some state that changes in place. Each checkpoint adds the changes since the
//! last. When half of the rows have cancelled, the checkpoint's own thread adds them up.

use std::sync::Arc;

use parking_lot::Mutex;
use viewmill_change::{BATCH_BYTES, BATCH_ROWS, ChangeBatch, Result, StateSize};
use viewmill_spill::{Bag, Memory};

use crate::gather::{MAX_SMALL_BATCHES, packed};
use crate::run::Run;

/// Its clones are the same chain.
#[derive(Clone, Default)]
pub struct Chain(Arc<Mutex<Vec<Run>>>);

/// A chain as it was at one moment.
pub struct Links {
    chain: Chain,
    pub(crate) runs: Vec<Run>,
    /// Equal rows may be added up, as changes may and an aggregate's saved groups may not.
    is_summable: bool,
}

impl Chain {
    pub fn extend(&self, runs: impl IntoIterator<Item = Run>) {
        self.0.lock().extend(runs);
    }

    pub fn runs(&self) -> Vec<Run> {
        self.0.lock().clone()
    }

    pub fn size(&self) -> StateSize {
        self.0.lock().iter().map(Run::size).sum()
    }

    pub fn links(&self, is_summable: bool) -> Links {
        Links { chain: self.clone(), runs: self.runs(), is_summable }
    }
}

impl Links {
    /// Makes the runs fewer, if that is due.
    pub(crate) fn shorten(
        &mut self,
        memory: &Memory,
        watch: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        let rows: usize = self.runs.iter().map(Run::len).sum();
        let retractions: usize = self.runs.iter().map(|run| run.tally().1).sum();
        let shorter = if self.is_summable && 4 * retractions > rows {
            summed(&self.runs, memory, watch)?
        } else if let Some(runs) = with_small_joined(&self.runs)? {
            runs
        } else {
            return Ok(());
        };
        self.replace(shorter);
        Ok(())
    }

    /// Lets go of the rows that the data folder now has.
    pub(crate) fn unload(&mut self) {
        self.replace(self.runs.iter().map(Run::unloaded).collect());
    }

    /// Only one checkpoint is under way at a time, so the chain has at most grown since.
    fn replace(&mut self, runs: Vec<Run>) {
        self.chain.0.lock().splice(..self.runs.len(), runs.iter().cloned());
        self.runs = runs;
    }
}

/// The same rows with the smallest runs joined, if those are many.
fn with_small_joined(runs: &[Run]) -> Result<Option<Vec<Run>>> {
    let (mut short, long): (Vec<Run>, Vec<Run>) =
        runs.iter().cloned().partition(|run| run.len() < BATCH_ROWS / MAX_SMALL_BATCHES);
    if short.len() <= MAX_SMALL_BATCHES {
        return Ok(None);
    }
    // A run of few rows may be wide, and only reading it tells, as its stored size is compressed.
    short.sort_by_cached_key(|run| run.size().all_bytes());
    let (mut small, mut bytes) = (Vec::new(), 0);
    for run in &short {
        let rows = run.read()?;
        bytes += rows.bytes();
        if bytes > BATCH_BYTES {
            break;
        }
        small.push(rows);
    }
    if small.len() <= MAX_SMALL_BATCHES {
        return Ok(None);
    }
    let joined = packed(&small)?.into_iter().map(Run::new);
    Ok(Some(long.into_iter().chain(short.split_off(small.len())).chain(joined).collect()))
}

fn summed(runs: &[Run], memory: &Memory, watch: &dyn Fn() -> Result<()>) -> Result<Vec<Run>> {
    let first = runs[0].read()?;
    let types = Vec::from_iter(first.columns().iter().map(|column| column.data_type().clone()));
    let mut sum = Bag::new(&types, memory)?;
    for run in runs {
        watch()?;
        sum.update_watched(&run.read()?, |_, _, _| {});
    }
    let rows = sum.batches().into_iter().filter(|rows| !rows.is_empty());
    Ok(rows.map(ChangeBatch::with_shared_diffs).map(Run::new).collect())
}
