//! Asks the statement's watch between any two batches that pass from one operator to the next.
//! DataFusion's operators never ask, and one that takes in a cross join gives nothing for a long time.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::StreamExt;
use viewmill_plan::{check_watch, to_datafusion};

/// Puts each operator in a [`Watched`]. It must be the last rule, as it hides them from the others.
#[derive(Debug)]
pub(super) struct WatchOperators;

impl PhysicalOptimizerRule for WatchOperators {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let watch = |step: Arc<dyn ExecutionPlan>| {
            Ok(Transformed::yes(Arc::new(Watched(step)) as Arc<dyn ExecutionPlan>))
        };
        Ok(plan.transform_up(watch)?.data)
    }

    fn name(&self) -> &str {
        "WatchOperators"
    }

    fn schema_check(&self) -> bool {
        false
    }
}

/// Gives its operator's batches as they are, until the watch fails.
#[derive(Debug)]
struct Watched(Arc<dyn ExecutionPlan>);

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
        self.0.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.0]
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
        Ok(Arc::new(Self(inputs.remove(0))))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let batches = self.0.execute(partition, context)?;
        let schema = batches.schema();
        let batches = batches.map(|batch| check_watch().map_err(to_datafusion).and(batch));
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
    }
}
