//! Keeps the rows of a view whose last operator does not. A row that has been retracted more often
//! than added is an error until it arrives.
//!
//! State: the distinct rows. Work for one change: constant.

use arrow::datatypes::DataType;
use viewmill_change::{ChangeBatch, Result, StateSize};
use viewmill_spill::{Bag, Memory};

use super::{Operator, Output, Stateful, Visit};

pub(crate) struct StoredRows(Bag);

impl StoredRows {
    pub fn new(types: &[DataType], memory: &Memory) -> Result<Self> {
        Ok(Self(Bag::new(types, memory)?))
    }
}

impl Operator for StoredRows {
    fn receive(&mut self, _: u8, batch: ChangeBatch, out: &mut Output) -> Result<()> {
        self.0.update_checked(&batch, &mut out.errors);
        out.emit(batch);
        Ok(())
    }
}

impl Stateful for StoredRows {
    fn save(&mut self, visit: &mut dyn FnMut(u8, ChangeBatch)) {
        self.0.each_batch().for_each(|rows| visit(0, rows));
    }

    fn load(&mut self, _: u8, rows: &ChangeBatch) -> Result<()> {
        self.0.update(rows);
        Ok(())
    }

    fn replay(&mut self, port: u8, rows: ChangeBatch) -> Result<()> {
        self.load(port, &rows)
    }

    fn measure(&self) -> StateSize {
        self.0.size()
    }

    /// A bag decides for itself.
    fn spill(&mut self, _: &Memory, _: usize) -> Result<bool> {
        self.0.relieve();
        Ok(false)
    }

    fn rows(&mut self, _: Option<&ChangeBatch>, visit: Visit) -> Result<()> {
        self.0.each_batch().for_each(visit);
        Ok(())
    }

    fn rows_before(&mut self, emitted: &[ChangeBatch]) -> Result<Vec<ChangeBatch>> {
        self.0.take_back(emitted);
        Ok(self.0.batches())
    }
}
