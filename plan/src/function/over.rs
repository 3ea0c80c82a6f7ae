//! A window function as a call in a logical plan, and as DataFusion's executor runs it.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion_common::{Result, internal_err};
use datafusion_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion_expr::{PartitionEvaluator, Signature, WindowUDFImpl};

use crate::{CompiledWindow, Scalar, Windowing, to_datafusion};

#[derive(Clone, Debug)]
pub struct Over {
    pub name: String,
    pub returns: DataType,
    /// Set just before a one-off query runs. The call's arguments are then the columns that this
    /// reads, and it is given all partitions at once, in order.
    pub windowing: Option<Arc<Windowing>>,
}

impl PartialEq for Over {
    fn eq(&self, other: &Self) -> bool {
        let windowing = |over: &Self| over.windowing.as_ref().map(Arc::as_ptr);
        self.name == other.name
            && self.returns == other.returns
            && windowing(self) == windowing(other)
    }
}

impl Eq for Over {}

impl Hash for Over {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl WindowUDFImpl for Over {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        super::own_signature()
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        Ok(given.to_vec())
    }

    fn field(&self, args: WindowUDFFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(Field::new(args.name(), self.returns.clone(), true)))
    }

    fn partition_evaluator(
        &self,
        _: PartitionEvaluatorArgs,
    ) -> Result<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(self.clone()))
    }
}

impl PartitionEvaluator for Over {
    fn evaluate_all(&mut self, columns: &[ArrayRef], count: usize) -> Result<ArrayRef> {
        let Some(windowing) = &self.windowing else {
            return internal_err!("{} was not prepared to run", self.name);
        };
        let types = Vec::from_iter(columns.iter().map(|column| column.data_type().clone()));
        let schema = Scalar::schema(&types);
        let rows = RecordBatch::try_new_with_options(
            schema.clone(),
            columns.to_vec(),
            &RecordBatchOptions::new().with_row_count(Some(count)),
        )?;
        let results =
            CompiledWindow::new(windowing, &schema).and_then(|calls| calls.evaluate_sorted(&rows));
        Ok(results.map_err(to_datafusion)?.remove(0))
    }
}
