//! Reads the sources into epochs. Each decodes on its own thread, while the workers run its last epoch.

use std::sync::Arc;

use parking_lot::Mutex;
use viewmill_change::{BATCH_ROWS, ChangeBatch, Code, Error, RelationId, Result};
use viewmill_ingest::FileSource;

use crate::catalog::Entry;
use crate::engine::Shared;
use crate::epochs::State;
use crate::stats::SourceProgress;
use crate::views::used_columns;

/// By default an epoch doubles with the backlog, from one batch to this.
const MAX_ADAPTIVE_ROWS: usize = 16 * BATCH_ROWS;
/// An epoch ends once it holds this much, however few its records.
const MAX_EPOCH_BYTES: usize = 256 << 20;

impl Shared {
    /// Returns once every source has been read to where it ends now.
    pub fn catch_up(&self) -> Result<()> {
        let sources: Vec<(RelationId, Arc<Mutex<FileSource>>)> = {
            let state = self.state.lock();
            let tables =
                state.catalog.entries.iter().filter_map(|(id, entry)| Some((*id, entry.table()?)));
            tables
                .filter(|(_, table)| table.stopped.is_none())
                .filter_map(|(id, table)| Some((id, table.source.clone()?)))
                .collect()
        };
        if sources.is_empty() {
            return Ok(());
        }
        // No view can be added between choosing the columns to decode and the last record.
        let _writers = self.writers.lock();
        let threads =
            std::thread::available_parallelism().map_or(1, |cores| cores.get()).min(sources.len());
        let share = |first: usize| {
            sources
                .iter()
                .skip(first)
                .step_by(threads)
                .try_for_each(|(id, source)| self.read(*id, &mut source.lock()))
        };
        let outcome = std::thread::scope(|scope| {
            let others: Vec<_> =
                (1..threads).map(|first| scope.spawn(move || share(first))).collect();
            let lost = |_| Err(Code::Internal.error("a source's thread was lost"));
            others
                .into_iter()
                .fold(share(0), |outcome, other| outcome.and(other.join().unwrap_or_else(lost)))
        });
        let mut state = self.state.lock();
        outcome.and(state.settle()).and_then(|()| state.check_sinks())
    }

    fn read(&self, id: RelationId, source: &mut FileSource) -> Result<()> {
        let outcome = Error::catch(|| self.read_to_end(id, source));
        if let Err(error) = &outcome {
            let mut state = self.state.lock();
            state.settle()?;
            state.catalog.table_mut(id)?.stopped = Some(error.clone());
        }
        outcome
    }

    fn read_to_end(&self, id: RelationId, source: &mut FileSource) -> Result<()> {
        let progress = SourceProgress::new(&self.counters);
        if !source.look(&progress)? {
            return Ok(());
        }
        let used = self.state.lock().used_columns(id)?;
        let mut limit = self.epoch_rows.unwrap_or(BATCH_ROWS);
        let (mut epoch, mut rows, mut bytes) = (Vec::<ChangeBatch>::new(), 0, 0);
        let outcome = loop {
            let mut batch = match source.read(&used, &progress) {
                Ok(Some(batch)) => batch,
                end => break end.map(drop),
            };
            while !batch.is_empty() {
                let taken = batch.slice(0, batch.len().min(limit - rows));
                batch = batch.slice(taken.len(), batch.len() - taken.len());
                (rows, bytes) = (rows + taken.len(), bytes + taken.bytes());
                epoch.push(taken);
                if rows == limit || bytes >= MAX_EPOCH_BYTES {
                    self.state.lock().commit(vec![(id, std::mem::take(&mut epoch))])?;
                    (rows, bytes, limit) =
                        (0, 0, self.epoch_rows.unwrap_or(MAX_ADAPTIVE_ROWS.min(limit * 2)));
                }
            }
        };
        if rows > 0 {
            self.state.lock().commit(vec![(id, epoch)])?;
        }
        outcome
    }
}

impl State {
    /// For each column of a table, whether anything will look at it.
    fn used_columns(&self, id: RelationId) -> Result<Vec<bool>> {
        let entry = self.catalog.get(id)?;
        let keeps_all = entry.table().is_none_or(|table| table.rows.retains())
            || self.outlets.iter().any(|outlet| outlet.relation == id);
        let mut used = vec![keeps_all; entry.columns.len()];
        let views = self.catalog.entries.values().filter_map(Entry::materialized);
        views
            .flat_map(|view| used_columns(&view.kept.plan, id))
            .for_each(|column| used[column] = true);
        Ok(used)
    }
}
