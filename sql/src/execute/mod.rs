//! Runs a query once. All its rows are fetched in one call, so that they are of one epoch, and
//! DataFusion's operators then work on them, on the caller's thread.

mod adapter;
mod chained;
mod direct;
mod driven;
mod hashed_side;
mod pool;
mod scan;
mod series;
mod threads;
mod watching;

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use arrow::array::ArrayRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_optimizer::combine_partial_final_agg::CombinePartialFinalAggregate;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::SessionConfig;
use futures::TryStreamExt;
use viewmill_change::{
    BATCH_BYTES, BATCH_ROWS, ChangeBatch, Code, Error, RelationId, Result, rows_that_fit,
};
use viewmill_plan::{Backends, Room, from_datafusion, watched};
use viewmill_spill::Memory;

use crate::relation::Provider;
use crate::supply::{Opener, Supply};
pub(crate) use direct::Direct;
pub(crate) use scan::scans;
pub use scan::{Fetch, Scan};
use threads::{SortThreads, block_on};

/// What one running of a query is given.
pub struct Run<'a> {
    /// Each is an array of one value.
    pub parameters: &'a [ArrayRef],
    /// A table that cannot change meanwhile, so a join may look rows up in it late.
    pub written: Option<RelationId>,
    /// Is asked of each scan before any is fetched. Where it answers, what is fetched is not used.
    pub open: &'a dyn Fn(&Scan) -> Result<Option<Opener>>,
    /// Is called every few milliseconds, on the caller's thread. Its error ends the query.
    pub watch: &'a dyn Fn() -> Result<()>,
    pub room: Room<'a>,
    /// The sessions that `pg_cancel_backend` and the like act on.
    pub backends: &'a dyn Backends,
    /// The result goes to disk as far as this is pressed.
    pub memory: &'a Memory,
    /// The most that the result may have.
    pub max_result_bytes: usize,
}

impl Run<'_> {
    /// Runs `work`, whose operators and kernels can then reach the watch and the sessions.
    fn compute<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        watched(self.watch, self.room, Some(self.backends), work)
    }

    /// Adds `rows` to a result that has so many `bytes`.
    fn gather(
        &self,
        rows: ChangeBatch,
        result: &mut Vec<ChangeBatch>,
        bytes: &mut usize,
    ) -> Result<()> {
        // The first batch is often the only one.
        if !result.is_empty() {
            *bytes += rows.bytes();
        }
        if *bytes > self.max_result_bytes {
            let message = format!("the result is over {} MiB", self.max_result_bytes >> 20);
            return Err(Code::OutOfMemory
                .error(message)
                .with_hint("ask for less, or raise --memory-limit"));
        }
        result.push(if result.is_empty() { rows } else { self.memory.keep(rows) });
        Ok(())
    }
}

static STATE: LazyLock<SessionState> = LazyLock::new(|| {
    // One partition keeps rows in their stored order, and a short query cheap to plan.
    let config =
        SessionConfig::from(viewmill_plan::settings().as_ref().clone()).with_target_partitions(1);
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(pool::Pool::default()))
        .with_disk_manager_builder(
            DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled),
        );
    // The first of DataFusion's rules settles how a join is run, and the second makes
    // one step of an aggregate's two. Neither moves or changes an expression.
    SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(runtime.build_arc().expect("it opens nothing"))
        .with_physical_optimizer_rules(vec![
            Arc::new(chained::ChainUnions),
            Arc::new(JoinSelection::new()),
            Arc::new(hashed_side::HashSmallerSide),
            Arc::new(CombinePartialFinalAggregate::new()),
            Arc::new(watching::WatchOperators),
        ])
        .build()
});

/// DataFusion cuts batches only by rows, so it is told fewer where the `fetched` rows are wide.
fn state_for(fetched: &[Vec<ChangeBatch>]) -> Cow<'static, SessionState> {
    let row_bytes = |batches: &Vec<ChangeBatch>| {
        let rows: usize = batches.iter().map(ChangeBatch::len).sum();
        let bytes: usize = batches.iter().map(ChangeBatch::bytes).sum();
        if bytes > BATCH_BYTES { bytes / rows } else { 0 }
    };
    let rows = rows_that_fit(fetched.iter().map(row_bytes).sum());
    if rows == BATCH_ROWS {
        return Cow::Borrowed(&STATE);
    }
    let mut state = STATE.clone();
    *state.config_mut() = STATE.config().clone().with_batch_size(rows);
    Cow::Owned(state)
}

/// Runs one-off queries, each on its caller's thread, whose stack must have room to plan it.
pub struct Executor(SortThreads);

impl Executor {
    /// A large sort is helped by up to `workers` threads.
    pub fn new(workers: usize) -> Result<Self> {
        SortThreads::new(workers).map(Self)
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
        let fetched = fetch(&scans)?;
        let state = state_for(&fetched);
        let mut fetched = fetched
            .into_iter()
            .zip(opened)
            .map(|(rows, opener)| opener.map_or_else(|| rows.into(), Supply::from));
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
        let sorts = plan.exists(|step| Ok(matches!(step, LogicalPlan::Sort(_))));
        let compute = || Error::catch(|| run.compute(|| block_on(batches(plan, &state, run))?));
        if sorts.map_err(from_datafusion)? { self.0.lend(compute) } else { compute() }
    }
}

async fn batches(
    plan: LogicalPlan,
    state: &SessionState,
    run: &Run<'_>,
) -> Result<Vec<ChangeBatch>> {
    let physical = DefaultPhysicalPlanner::default().create_physical_plan(&plan, state).await;
    let batches = physical.and_then(|physical| execute_stream(physical, state.task_ctx()));
    let mut batches = batches.map_err(from_datafusion)?;
    let (mut result, mut bytes) = (Vec::new(), 0);
    while let Some(rows) = batches.try_next().await.map_err(from_datafusion)? {
        run.gather(ChangeBatch::inserts(&rows), &mut result, &mut bytes)?;
    }
    Ok(result)
}
