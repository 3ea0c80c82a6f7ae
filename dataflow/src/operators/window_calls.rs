//! A window's functions, ready for rows in the plain layout and in the shared one.
//!
//! Partitions are evaluated together in the plain layout. If that fails, each is evaluated by itself
//! in the shared layout, in which no column is too large however often a wide value is repeated. So
//! whether a partition has an error depends on its own rows only.

use arrow::datatypes::{DataType, SchemaRef};
use viewmill_change::{ChangeBatch, Error, Result, shared};
use viewmill_plan::{CompiledWindow, Scalar, Windowing};

pub(super) struct WindowCalls {
    plain: CompiledWindow,
    plain_schema: SchemaRef,
    shared: CompiledWindow,
    shared_schema: SchemaRef,
}

impl WindowCalls {
    pub fn new(windowing: &Windowing, types: &[DataType]) -> Result<Self> {
        let plain_schema = Scalar::schema(types);
        let shared_schema = Scalar::schema(&Vec::from_iter(types.iter().map(shared::data_type)));
        Ok(Self {
            plain: CompiledWindow::new(windowing, &plain_schema)?,
            shared: CompiledWindow::new(&windowing.shared()?, &shared_schema)?,
            plain_schema,
            shared_schema,
        })
    }

    /// The sorted rows of whole partitions, with a column more for each call.
    pub fn over_partitions(&self, rows: &ChangeBatch) -> Result<ChangeBatch> {
        let results = Error::catch(|| self.plain.evaluate_sorted(&rows.rows(&self.plain_schema)?))?;
        Ok(rows.with_columns([rows.columns(), &results].concat()))
    }

    /// Likewise for one partition, in the shared layout.
    pub fn over_shared_partition(&self, rows: &ChangeBatch) -> Result<ChangeBatch> {
        let results = Error::catch(|| self.shared.evaluate(&rows.rows(&self.shared_schema)?))?;
        shared::check_fits(&results)?;
        Ok(rows.with_columns([rows.columns(), &results].concat()))
    }
}
