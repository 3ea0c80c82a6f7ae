//! Asks the statement's watch between any two batches that pass from one operator to the next.
//! DataFusion's operators never ask, and one that takes in a cross join gives nothing for a long time.
//! A hash join also asks before it hashes each of the batches that it has gathered.
//!
//! It also keeps from each operator what DataFusion has inferred of its input's order. That takes a
//! constant to be still one after an outer join, and would leave out a sort or split a group for it.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Schema};
use datafusion_common::Result;
use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_execution::{SendableRecordBatchStream, TaskContext};
use datafusion_expr::ColumnarValue;
use datafusion_physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion_physical_plan::joins::HashJoinExec;
use datafusion_physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::StreamExt;
use viewmill_plan::{check_watch, to_datafusion};

/// Puts each operator in a [`Watched`]. It must be the last change to a plan, as it hides them.
pub(super) fn watch_operators(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let watch = |mut step: Arc<dyn ExecutionPlan>| {
        if let Some(join) = step.downcast_ref::<HashJoinExec>() {
            let mut keys = join.on().to_vec();
            keys[0].0 = Arc::new(WatchedKey([keys[0].0.clone()]));
            step = join.builder().with_on(keys).build_exec()?;
        }
        Ok(Transformed::yes(Arc::new(Watched::new(step)) as Arc<dyn ExecutionPlan>))
    };
    Ok(plan.transform_up(watch)?.data)
}

/// Gives its operator's batches as they are, until the watch fails.
#[derive(Debug)]
struct Watched {
    operator: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl Watched {
    fn new(operator: Arc<dyn ExecutionPlan>) -> Self {
        let own = operator.properties();
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(operator.schema()),
            own.partitioning.clone(),
            own.emission_type,
            own.boundedness,
        ));
        Self { operator, properties }
    }
}

impl DisplayAs for Watched {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Watched {
    fn name(&self) -> &str {
        "Watched"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.operator]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(inputs.remove(0))))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let batches = self.operator.execute(partition, context)?;
        let schema = batches.schema();
        let batches = batches.map(|batch| check_watch().map_err(to_datafusion).and(batch));
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
    }
}

/// Gives a join's key as it is, until the watch fails.
#[derive(Debug, PartialEq, Eq, Hash)]
struct WatchedKey([Arc<dyn PhysicalExpr>; 1]);

impl fmt::Display for WatchedKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fmt_sql(f)
    }
}

impl PhysicalExpr for WatchedKey {
    fn return_field(&self, input: &Schema) -> Result<FieldRef> {
        self.0[0].return_field(input)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        check_watch().map_err(to_datafusion)?;
        self.0[0].evaluate(batch)
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        self.0.iter().collect()
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn PhysicalExpr>>,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        Ok(Arc::new(Self([children.remove(0)])))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0[0].fmt_sql(f)
    }
}
