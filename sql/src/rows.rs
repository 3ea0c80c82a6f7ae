//! The result of a query.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use viewmill_change::{Result, Showing};

/// The result of a query.
#[derive(Clone, Debug)]
pub struct Rows {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
}

impl Rows {
    #[doc(hidden)]
    pub fn new(schema: SchemaRef, batches: Vec<RecordBatch>) -> Self {
        Self { schema, batches }
    }

    /// The same rows, with their values in another layout.
    #[doc(hidden)]
    pub fn shown(self, showing: Showing) -> Result<Self> {
        let schema = showing.schema(&self.schema);
        if schema == self.schema {
            return Ok(self);
        }
        let batches = self.batches.iter().map(|batch| showing.batch(batch));
        Ok(Self { schema, batches: batches.collect::<Result<_>>()? })
    }

    /// The columns' names and types.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The rows, in order. There may be no batch at all.
    pub fn batches(&self) -> &[RecordBatch] {
        &self.batches
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}
