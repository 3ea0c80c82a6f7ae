//! A list of batches that only grows. Each link points to the one before it, so a clone is one
//! pointer, and adding to the list copies nothing and leaves its clones as they were.

use std::sync::Arc;

use viewmill_change::{ChangeBatch, Result, StateSize};
use viewmill_spill::Memory;

use crate::gather::{MAX_SMALL_BATCHES, is_small};
use crate::retention::Retention;
use crate::run::Run;

#[derive(Clone, Default)]
pub(crate) struct BatchList {
    last: Option<Arc<Link>>,
    count: usize,
    total: i64,
    /// Its counts may include rows that this hides.
    pub retention: Option<Retention>,
}

struct Link {
    run: Run,
    earlier: Option<Arc<Link>>,
    /// How many small batches in a row end with this one.
    small_run: usize,
}

impl Drop for Link {
    /// Dropping each link from inside the next would overflow the stack on a long list.
    fn drop(&mut self) {
        let mut earlier = self.earlier.take();
        while let Some(mut link) = earlier.and_then(Arc::into_inner) {
            earlier = link.earlier.take();
        }
    }
}

impl BatchList {
    /// The rows that it stores.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The sum of its diffs.
    pub fn total(&self) -> i64 {
        self.total
    }

    pub fn size(&self) -> StateSize {
        self.newest_first().map(|link| link.run.size()).sum()
    }

    /// Moves its rows to disk. After a failure it is as it was.
    pub fn park(&mut self, memory: &Memory) -> Result<()> {
        let mut earlier = None;
        for run in self.runs() {
            let run = if run.is_hot() { run.parked(memory)? } else { run };
            earlier = Some(Arc::new(Link { run, earlier, small_run: 0 }));
        }
        self.last = earlier;
        Ok(())
    }

    /// Lets go of the rows that its retention hides, as far as they are in its oldest runs.
    pub fn drop_hidden(&mut self) -> Result<()> {
        let Some(retention) = self.retention else { return Ok(()) };
        let mut runs = self.runs().into_iter();
        let mut kept = Self { retention: self.retention, ..Self::default() };
        for run in runs.by_ref() {
            let rows = retention.kept(&run.read()?);
            if rows.len() == run.len() {
                kept.restore(run);
                break;
            }
            kept.push(rows);
        }
        runs.for_each(|run| kept.restore(run));
        *self = kept;
        Ok(())
    }

    /// Adds a run of a checkpoint at the end.
    pub fn restore(&mut self, run: Run) {
        self.count += run.len();
        self.total = self.total.wrapping_add(run.tally().0);
        self.last = Some(Arc::new(Link { run, earlier: self.last.take(), small_run: 0 }));
    }

    /// Adds `rows` at the end. A long run of small batches there is joined into one.
    pub fn push(&mut self, rows: ChangeBatch) {
        if rows.is_empty() {
            return;
        }
        self.count += rows.len();
        self.total = rows.diffs().iter().fold(self.total, |sum, diff| sum.wrapping_add(*diff));
        self.link(rows.with_shared_diffs());
        let run = self.small_run();
        if run < MAX_SMALL_BATCHES {
            return;
        }
        let small = self.newest_first().take(run).map(|link| link.run.read());
        let Ok(mut small) = small.collect::<Result<Vec<_>>>() else { return };
        small.reverse();
        // Joining only saves time later, so the list is as good without it.
        if let Ok(joined) = ChangeBatch::concat(&small) {
            let before_run = self.newest_first().nth(run).cloned();
            self.last = before_run;
            self.link(joined);
        }
    }

    fn link(&mut self, rows: ChangeBatch) {
        let small_run = if is_small(&rows) { self.small_run() + 1 } else { 0 };
        let earlier = self.last.take();
        self.last = Some(Arc::new(Link { run: Run::new(rows), earlier, small_run }));
    }

    fn small_run(&self) -> usize {
        self.last.as_ref().map_or(0, |link| link.small_run)
    }

    fn newest_first(&self) -> impl Iterator<Item = &Arc<Link>> {
        std::iter::successors(self.last.as_ref(), |&link| link.earlier.as_ref())
    }

    /// Its runs, in the order in which they came.
    pub fn runs(&self) -> Vec<Run> {
        let mut runs = Vec::from_iter(self.newest_first().map(|link| link.run.clone()));
        runs.reverse();
        runs
    }

    /// Some `columns` of the rows, in that order. A run is read only when its batch is taken.
    pub fn scan(
        &self,
        columns: &[usize],
        memory: &Memory,
    ) -> impl Iterator<Item = ChangeBatch> + Send + use<> {
        let (columns, memory, retention) = (columns.to_vec(), memory.clone(), self.retention);
        self.runs().into_iter().map(move |run| {
            let rows = &run.block(&memory).rows;
            retention.map_or_else(|| rows.project(&columns), |it| it.kept(rows).project(&columns))
        })
    }

    /// The whole rows, in the same order.
    pub fn batches(&self) -> Result<Vec<ChangeBatch>> {
        self.runs().iter().map(Run::read).collect()
    }
}
