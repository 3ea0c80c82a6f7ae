//! One index on the workers, and the rows that it has yet to be given.

use std::time::{Duration, Instant};

use arrow::array::ArrayRef;
use viewmill_change::{ChangeBatch, KeyTable, RelationId, Result, as_key};
use viewmill_dataflow::{Dataflow, Outputs, Round, Shape};
use viewmill_spill::Memory;

use super::slices::{MAX_SLICE_ROWS, Pinned, Slices, take_rows};

pub(super) struct Index {
    /// What the workers know it by.
    pub id: RelationId,
    pub shape: Shape,
    /// What is left of the rows that its relation had when it was begun.
    pinned: Pinned,
    /// The relation's changes since, while it is being filled or a build relies on it as it is.
    waiting: Vec<ChangeBatch>,
    /// How many of those have been through [`Self::keep_waiting`].
    kept: usize,
    /// A restart has made it for a view that is not loaded, and nothing has wanted it since.
    pub is_dormant: bool,
    slices: Slices,
}

impl Index {
    pub fn new(id: RelationId, shape: Shape, pinned: Pinned) -> Self {
        let (waiting, slices) = Default::default();
        Self { id, shape, pinned, waiting, kept: 0, is_dormant: false, slices }
    }

    pub fn is_filled(&self) -> bool {
        self.pinned.is_exhausted()
    }

    /// Whether it has the rows that its relation has.
    pub fn is_level(&self) -> bool {
        self.is_filled() && self.waiting.is_empty()
    }

    pub fn waiting(&self) -> &[ChangeBatch] {
        &self.waiting
    }

    pub fn queue(&mut self, changes: impl IntoIterator<Item = ChangeBatch>) {
        self.waiting.extend(changes.into_iter().filter(|batch| !batch.is_empty()));
        self.is_dormant &= self.waiting.is_empty();
    }

    fn give(&self, batches: Vec<ChangeBatch>, dataflow: &mut Dataflow) -> Result<()> {
        let inputs = Outputs::from([(self.shape.relation, batches)]);
        let round = Round {
            now_micros: 0,
            inputs,
            is_caught_up: false,
            views: vec![self.id],
            watched: Vec::new(),
        };
        dataflow.run(round, &|_| false)?.failures.pop().map_or(Ok(()), |it| Err(it.cause))
    }

    /// Gives it a slice of its first rows, which is to take `time` if that matters.
    pub fn fill(&mut self, dataflow: &mut Dataflow, time: Option<Duration>) -> Result<()> {
        let started = Instant::now();
        let room = if time.is_some() { self.slices.rows } else { MAX_SLICE_ROWS };
        let (batches, rows) = self.pinned.take(room)?;
        self.give(batches, dataflow)?;
        time.into_iter().for_each(|time| self.slices.adapt(rows, started.elapsed(), time));
        Ok(())
    }

    /// Has the changes that could not be given to it wait on disk, as far as memory is pressed.
    pub fn keep_waiting(&mut self, memory: &Memory) {
        let new = self.waiting.split_off(self.kept);
        self.waiting.extend(memory.keep_all(new));
        self.kept = self.waiting.len();
    }

    /// Gives it the changes that wait. All its readers must have had them.
    pub fn catch_up(&mut self, dataflow: &mut Dataflow) -> Result<()> {
        if !self.is_filled() || self.waiting.is_empty() {
            return Ok(());
        }
        self.kept = 0;
        let relation = self.shape.relation;
        let mut waiting = self.waiting.drain(..).map(|changes| (relation, changes)).collect();
        while let Some(changes) = take_rows(&mut waiting, usize::MAX).0.remove(&relation) {
            self.give(changes, dataflow)?;
        }
        Ok(())
    }

    /// Some `columns` of the rows with `keys` that it has been given.
    pub fn look_up(
        &self,
        keys: &[ArrayRef],
        columns: &[usize],
        dataflow: &mut Dataflow,
    ) -> Result<Vec<ChangeBatch>> {
        let mut keys = Vec::from_iter(keys.iter().map(as_key));
        if keys[0].len() > 1 {
            let types = Vec::from_iter(keys.iter().map(|key| key.data_type().clone()));
            let mut distinct = KeyTable::new(&types)?;
            distinct.insert(&keys, keys[0].len());
            keys = distinct.keys(&distinct.slots());
        }
        let place = |column: &usize| self.shape.place_of(*column).expect("it has every column");
        let places = Vec::from_iter(columns.iter().map(place));
        let rows = dataflow.look_up(self.id, Some(&keys), None)?;
        Ok(rows.iter().map(|rows| rows.project(&places)).collect())
    }
}
