//! Runs a query once. All its rows are fetched in one call, so that they are of one epoch, and
//! DataFusion's operators then work on them.

mod adapter;
mod chained;
mod direct;
mod driven;
mod gathered;
mod hashed_side;
mod operators;
mod pool;
mod scan;
mod series;
mod spread;
mod threads;
mod watching;
mod whole_rows;

use std::sync::{Arc, LazyLock};

use arrow::array::ArrayRef;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_execution::TaskContext;
use datafusion_execution::config::SessionConfig;
use datafusion_execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion_execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion_expr::LogicalPlan;
use datafusion_physical_plan::execute_stream;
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
use spread::Spreader;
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

/// What operators that make batches of so many `rows` run under.
fn context(rows: usize) -> Arc<TaskContext> {
    static RUNTIME: LazyLock<Arc<RuntimeEnv>> = LazyLock::new(|| {
        let no_disk = DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled);
        let runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(pool::Pool::default()));
        runtime.with_disk_manager_builder(no_disk).build_arc().expect("it opens nothing")
    });
    static USUAL: LazyLock<Arc<TaskContext>> = LazyLock::new(|| made(BATCH_ROWS));
    fn made(rows: usize) -> Arc<TaskContext> {
        let config = SessionConfig::from(viewmill_plan::settings().as_ref().clone());
        let context = TaskContext::default().with_session_config(config.with_batch_size(rows));
        Arc::new(context.with_runtime(RUNTIME.clone()))
    }
    if rows == BATCH_ROWS { USUAL.clone() } else { made(rows) }
}

/// DataFusion cuts batches only by rows, so it is told fewer where the `fetched` rows are wide.
fn batch_rows(fetched: &[Vec<ChangeBatch>]) -> usize {
    let row_bytes = |batches: &Vec<ChangeBatch>| {
        let rows: usize = batches.iter().map(ChangeBatch::len).sum();
        let bytes: usize = batches.iter().map(ChangeBatch::bytes).sum();
        if bytes > BATCH_BYTES { bytes / rows } else { 0 }
    };
    rows_that_fit(fetched.iter().map(row_bytes).sum())
}

/// Runs one-off queries. The caller's stack must have room to plan one.
pub struct Executor {
    sort_threads: SortThreads,
    threads: usize,
}

impl Executor {
    /// Work on many rows is spread over up to so many `threads`.
    pub fn new(threads: usize) -> Result<Self> {
        Ok(Self { sort_threads: SortThreads::new(threads)?, threads })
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
        let batch_rows = batch_rows(&fetched);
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
        let plan = plan.map_err(from_datafusion)?.data;
        let needs_session = spread::needs_session(&plan).map_err(from_datafusion)?;
        let threads = if needs_session { 1 } else { spread::affordable(self.threads, run.memory) };
        let plan = adapter::adapt(plan, run.watch)?;
        match self.compute(&plan, run, batch_rows, threads) {
            // Each thread has groups of its own, so one alone may still fit.
            Err(error) if error.is(Code::OutOfMemory) && threads > 1 => {
                run.memory.release();
                self.compute(&plan, run, batch_rows, 1)
            }
            outcome => outcome,
        }
    }

    fn compute(
        &self,
        plan: &LogicalPlan,
        run: &Run,
        batch_rows: usize,
        threads: usize,
    ) -> Result<Vec<ChangeBatch>> {
        let start = || {
            let mut operator = operators::operators(plan, batch_rows)?;
            if threads > 1 {
                operator = Spreader { threads, memory: run.memory }.spread(operator)?;
            }
            execute_stream(watching::watch_operators(operator)?, context(batch_rows))
        };
        let result = async {
            let mut batches = start().map_err(from_datafusion)?;
            let (mut result, mut bytes) = (Vec::new(), 0);
            while let Some(rows) = batches.try_next().await.map_err(from_datafusion)? {
                run.gather(ChangeBatch::inserts(&rows), &mut result, &mut bytes)?;
            }
            Ok(result)
        };
        let sorts = plan.exists(|step| Ok(matches!(step, LogicalPlan::Sort(_))));
        let compute = || Error::catch(|| run.compute(|| block_on(result)?));
        if sorts.map_err(from_datafusion)? { self.sort_threads.lend(compute) } else { compute() }
    }
}
