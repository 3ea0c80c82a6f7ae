//! The rows that a query is given, and the operator that reads them.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion_common::tree_node::TreeNodeRecursion;
use datafusion_execution::{SendableRecordBatchStream, TaskContext};
use datafusion_physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion_physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion_physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use futures::StreamExt;
use futures::lock::Mutex;
use futures::stream::{self, BoxStream, Fuse};
use viewmill_change::{BATCH_ROWS, ChangeBatch, Result};
use viewmill_plan::to_datafusion;

/// Starts to read the rows of a relation that is not held in memory. Each has a count of one.
pub type Opener = Arc<dyn Fn() -> BoxStream<'static, Result<ChangeBatch>> + Send + Sync>;

/// Fewer rows than this are not worth a thread.
const MIN_PART_ROWS: usize = 4 * BATCH_ROWS;

#[derive(Clone)]
pub(crate) enum Supply {
    /// Each row stands for as many as its count.
    Fetched(Arc<[ChangeBatch]>),
    Streamed(Opener),
}

impl From<Opener> for Supply {
    fn from(open: Opener) -> Self {
        Self::Streamed(open)
    }
}

impl From<Vec<ChangeBatch>> for Supply {
    fn from(rows: Vec<ChangeBatch>) -> Self {
        Self::Fetched(rows.into())
    }
}

impl Supply {
    fn open(&self) -> BoxStream<'static, Result<ChangeBatch>> {
        match self.clone() {
            Self::Fetched(rows) => {
                stream::iter((0..rows.len()).flat_map(move |at| rows[at].clone().repeated()))
                    .boxed()
            }
            Self::Streamed(open) => open(),
        }
    }
}

/// `rows` in up to `most` stretches of about one length, which follow each other.
fn stretches(rows: &[ChangeBatch], most: usize) -> Vec<Supply> {
    let total: usize = rows.iter().map(ChangeBatch::len).sum();
    let count = (total / MIN_PART_ROWS).clamp(1, most);
    let (mut parts, mut before) = (vec![Vec::new(); count], 0);
    for batch in rows.iter().filter(|batch| !batch.is_empty()) {
        parts[before * count / total].push(batch.clone());
        before += batch.len();
    }
    parts.into_iter().map(Supply::from).collect()
}

/// A supply whose readers all take their batches from one reading of `open`.
fn taken_in_turns(open: Opener) -> Supply {
    let reading =
        Arc::new(Mutex::new(stream::once(async move { open() }).flatten().boxed().fuse()));
    let next = async |reading: Arc<Mutex<Fuse<BoxStream<'static, _>>>>| {
        let batch = reading.lock().await.next().await?;
        Some((batch, reading))
    };
    Supply::Streamed(Arc::new(move || stream::unfold(reading.clone(), next).boxed()))
}

impl fmt::Debug for Supply {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("rows")
    }
}

/// Those of an operator with so many `partitions`, of whose order nothing is to be inferred.
pub(crate) fn plain_properties(schema: SchemaRef, partitions: usize) -> Arc<PlanProperties> {
    Arc::new(PlanProperties::new(
        EquivalenceProperties::new(schema),
        Partitioning::UnknownPartitioning(partitions),
        EmissionType::Incremental,
        Boundedness::Bounded,
    ))
}

#[derive(Debug)]
pub(crate) struct Supplied {
    /// The rows of each partition.
    parts: Vec<Supply>,
    properties: Arc<PlanProperties>,
}

impl Supplied {
    pub fn new(schema: SchemaRef, parts: Vec<Supply>) -> Self {
        Self { properties: plain_properties(schema, parts.len()), parts }
    }

    /// They are known for rows that have been fetched.
    pub fn bytes(&self) -> Option<usize> {
        let bytes = |part: &Supply| match part {
            Supply::Fetched(rows) => Some(rows.iter().map(ChangeBatch::bytes).sum::<usize>()),
            Supply::Streamed(_) => None,
        };
        self.parts.iter().map(bytes).sum()
    }

    /// The same rows in two to `most` partitions, each of which is to be read once. One after the other,
    /// those have the rows in their order, unless `any_order` will do.
    pub fn in_parts(&self, most: usize, any_order: bool) -> Option<Self> {
        let parts = match &self.parts[..] {
            [Supply::Fetched(rows)] => stretches(rows, most),
            [Supply::Streamed(open)] if any_order => vec![taken_in_turns(open.clone()); most],
            _ => return None,
        };
        (parts.len() > 1).then(|| Self::new(self.schema(), parts))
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
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> datafusion_common::Result<TreeNodeRecursion>,
    ) -> datafusion_common::Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> datafusion_common::Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(
        &self,
        partition: usize,
        _: Arc<TaskContext>,
    ) -> datafusion_common::Result<SendableRecordBatchStream> {
        let schema = self.schema();
        let batches = self.parts[partition]
            .open()
            .map(move |batch| batch.and_then(|batch| batch.rows(&schema)).map_err(to_datafusion));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
