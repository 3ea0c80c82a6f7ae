//! Runs a query once. All its rows are fetched in one call, so that they are of one epoch, and
//! DataFusion's operators then work on them away from the workers.

mod adapter;
mod chained;
mod direct;
mod driven;
mod scan;
mod series;

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch};
use crossbeam::channel::RecvTimeoutError;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_optimizer::combine_partial_final_agg::CombinePartialFinalAggregate;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::SessionConfig;
use futures::FutureExt;
use tokio::runtime::Runtime;
use viewmill_change::{ChangeBatch, Code, Error, RelationId, Result};
use viewmill_plan::from_datafusion;

use crate::STACK_BYTES;
use crate::relation::{Opener, Provider, Supply};
pub(crate) use direct::Direct;
pub(crate) use scan::scans;
pub use scan::{Fetch, Scan};

/// What one running of a query is given.
pub struct Run<'a> {
    /// Each is an array of one value.
    pub parameters: &'a [ArrayRef],
    /// A table that cannot change meanwhile, so a join may look rows up in it late.
    pub written: Option<RelationId>,
    /// Is asked of each scan before any is fetched. Where it answers, what is fetched is not used.
    pub open: &'a dyn Fn(&Scan) -> Result<Option<Opener>>,
    /// Called now and then. Its error ends the query.
    pub watch: &'a dyn Fn() -> Result<()>,
}

const WATCH_INTERVAL: Duration = Duration::from_millis(5);

static STATE: LazyLock<SessionState> = LazyLock::new(|| {
    // One partition keeps rows in their stored order, and a short query cheap to plan.
    let config =
        SessionConfig::from(viewmill_plan::settings().as_ref().clone()).with_target_partitions(1);
    // The first of DataFusion's rules picks the side of a join that is hashed, and the second makes
    // one step of an aggregate's two. Neither moves or changes an expression.
    SessionStateBuilder::new()
        .with_config(config)
        .with_physical_optimizer_rules(vec![
            Arc::new(chained::ChainUnions),
            Arc::new(JoinSelection::new()),
            Arc::new(CombinePartialFinalAggregate::new()),
        ])
        .build()
});

/// The threads that run one-off queries.
pub struct Executor(Option<Runtime>);

impl Executor {
    pub fn new(threads: usize) -> Result<Self> {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        runtime.worker_threads(threads).thread_stack_size(STACK_BYTES).thread_name("query");
        Ok(Self(Some(runtime.build()?)))
    }

    pub(crate) fn run(
        &self,
        mut plan: LogicalPlan,
        run: &Run,
        fetch: Fetch,
    ) -> Result<Vec<ChangeBatch>> {
        if let Some(table) = run.written {
            plan = driven::drive_joins(plan, table, (self, run), fetch)?;
        }
        self.collect(plan, run, fetch)
    }

    fn collect(&self, plan: LogicalPlan, run: &Run, fetch: Fetch) -> Result<Vec<ChangeBatch>> {
        let scans = scans(&plan);
        let opened = scans.iter().map(run.open).collect::<Result<Vec<_>>>()?;
        let mut fetched = fetch(&scans)?
            .into_iter()
            .zip(opened)
            .map(|(rows, opener)| opener.map_or_else(|| rows.into(), Supply));
        let plan = plan.transform_down(|node| {
            Ok(match node {
                LogicalPlan::TableScan(scan) if let Some(relation) = Provider::unread(&scan) => {
                    let rows = fetched.next().expect("each scan was fetched");
                    Transformed::yes(scan::filled(scan, relation, rows))
                }
                other => Transformed::no(other),
            })
        });
        let plan = adapter::adapt(plan.map_err(from_datafusion)?.data, run.watch)?;
        // A channel, as `block_on` panics where the caller is itself inside an executor.
        let (sender, result) = crossbeam::channel::bounded(1);
        let task = self.0.as_ref().expect("it is only taken when dropped").spawn(async move {
            let _ = sender.send(AssertUnwindSafe(batches(plan)).catch_unwind().await);
        });
        let outcome = loop {
            match result.recv_timeout(WATCH_INTERVAL) {
                Err(RecvTimeoutError::Timeout) => (run.watch)().inspect_err(|_| task.abort())?,
                done => {
                    break done.map_err(|_| Code::Internal.error("the query's thread was lost"))?;
                }
            }
        };
        let batches = Error::catch(|| Ok(outcome.unwrap_or_else(|panic| resume_unwind(panic))))?;
        Ok(batches.map_err(from_datafusion)?.iter().map(ChangeBatch::inserts).collect())
    }
}

async fn batches(plan: LogicalPlan) -> datafusion::common::Result<Vec<RecordBatch>> {
    let physical = DefaultPhysicalPlanner::default().create_physical_plan(&plan, &*STATE).await?;
    datafusion::physical_plan::collect(physical, STATE.task_ctx()).await
}

impl Drop for Executor {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
