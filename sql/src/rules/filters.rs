//! DataFusion's rule for moving filters down, kept from an aggregate that has a row even with no
//! input. It would move a test that names no column below one, where that removes nothing.

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

#[derive(Debug)]
pub(super) struct LowerFilters;

fn always_has_a_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Filter(filter) => always_has_a_row(&filter.input),
        LogicalPlan::Aggregate(node) => matches!(node.group_expr[..], [] | [Expr::GroupingSet(_)]),
        _ => false,
    }
}

impl OptimizerRule for LowerFilters {
    fn name(&self) -> &str {
        "push_down_filter"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        PushDownFilter::new().apply_order()
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        if always_has_a_row(&plan) {
            Ok(Transformed::no(plan))
        } else {
            PushDownFilter::new().rewrite(plan, config)
        }
    }
}
