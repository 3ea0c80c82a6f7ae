//! The rows that a query is given, and the operator that reads them.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use futures::StreamExt;
use futures::stream::BoxStream;
use viewmill_change::{ChangeBatch, Result};
use viewmill_plan::to_datafusion;

/// Starts to read the rows of a relation that is not held in memory. Each has a count of one.
pub type Opener = Arc<dyn Fn() -> BoxStream<'static, Result<ChangeBatch>> + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Supply {
    open: Opener,
    /// It is known for rows that have been fetched already.
    bytes: Option<usize>,
}

impl From<Opener> for Supply {
    fn from(open: Opener) -> Self {
        Self { open, bytes: None }
    }
}

impl From<Vec<ChangeBatch>> for Supply {
    /// Each row as many times as its count, without ever holding all the copies.
    fn from(rows: Vec<ChangeBatch>) -> Self {
        let bytes = Some(rows.iter().map(ChangeBatch::bytes).sum());
        let open: Opener = Arc::new(move || {
            Box::pin(futures::stream::iter(
                rows.clone().into_iter().flat_map(ChangeBatch::repeated),
            ))
        });
        Self { open, bytes }
    }
}

impl fmt::Debug for Supply {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("rows")
    }
}

#[derive(Debug)]
pub(crate) struct Supplied {
    rows: Supply,
    properties: Arc<PlanProperties>,
}

impl Supplied {
    pub fn new(schema: SchemaRef, rows: Supply) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self { rows, properties: Arc::new(properties) }
    }

    pub fn bytes(&self) -> Option<usize> {
        self.rows.bytes
    }
}

impl DisplayAs for Supplied {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Supplied {
    fn name(&self) -> &str {
        "Supplied"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> datafusion::common::Result<TreeNodeRecursion>,
    ) -> datafusion::common::Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(
        &self,
        _: usize,
        _: Arc<TaskContext>,
    ) -> datafusion::common::Result<SendableRecordBatchStream> {
        let schema = self.schema();
        let batches = (self.rows.open)()
            .map(move |batch| batch.and_then(|batch| batch.rows(&schema)).map_err(to_datafusion));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
