//! A union that reads its inputs one after the other, so that `UNION ALL` gives rows in the order in
//! which it was written, and every step of a plan has one partition.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use futures::{StreamExt, TryStreamExt};

/// Puts a [`Chained`] in the place of each of DataFusion's unions.
#[derive(Debug)]
pub(super) struct ChainUnions;

impl PhysicalOptimizerRule for ChainUnions {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let chain =
            |step: Arc<dyn ExecutionPlan>| {
                if step.downcast_ref::<UnionExec>().is_none() {
                    return Ok(Transformed::no(step));
                }
                let properties = PlanProperties::new(
                    EquivalenceProperties::new(step.schema()),
                    Partitioning::UnknownPartitioning(1),
                    EmissionType::Incremental,
                    Boundedness::Bounded,
                );
                let inputs = step.children().into_iter().cloned().collect();
                Ok(Transformed::yes(
                    Arc::new(Chained { inputs, properties: Arc::new(properties) }) as _
                ))
            };
        Ok(plan.transform_up(chain)?.data)
    }

    fn name(&self) -> &str {
        "ChainUnions"
    }

    fn schema_check(&self) -> bool {
        false
    }
}

#[derive(Debug)]
struct Chained {
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    properties: Arc<PlanProperties>,
}

impl DisplayAs for Chained {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Chained {
    fn name(&self) -> &str {
        "Chained"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().collect()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { inputs, properties: self.properties.clone() }))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let schema = self.schema();
        let batches = futures::stream::iter(self.inputs.clone())
            .map(move |input| input.execute(0, context.clone()))
            .try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
    }
}
