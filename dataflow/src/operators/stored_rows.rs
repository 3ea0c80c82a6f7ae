//! Keeps the rows of a view whose last operator does not. A row that has been retracted more often
//! than added is an error until it arrives.
//!
//! State: the distinct rows. Work for one change: constant.

use arrow::datatypes::DataType;
use viewmill_change::{Bag, ChangeBatch, Result};
use viewmill_plan::StateSize;

use super::{Operator, Output, Stateful};

pub(crate) struct StoredRows(Bag);

impl StoredRows {
    pub fn new(types: &[DataType]) -> Result<Self> {
        Ok(Self(Bag::new(types)?))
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
    fn save(&mut self) -> Vec<(u8, ChangeBatch)> {
        self.0.batches().into_iter().map(|rows| (0, rows)).collect()
    }

    fn load(&mut self, _: u8, rows: &ChangeBatch) -> Result<()> {
        self.0.update(rows, |_, _| {});
        Ok(())
    }

    fn measure(&self) -> StateSize {
        StateSize { rows: self.0.rows(), bytes: self.0.bytes() }
    }

    fn rows(&mut self, _: Option<&ChangeBatch>) -> Result<Vec<ChangeBatch>> {
        Ok(self.0.batches())
    }

    fn rows_before(&mut self, emitted: &[ChangeBatch]) -> Result<Vec<ChangeBatch>> {
        self.0.take_back(emitted);
        Ok(self.0.batches())
    }
}
