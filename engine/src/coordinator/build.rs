//! Computes one view out of sight. Its inputs' rows are pinned at an epoch and taken in slices, while
//! their later changes queue behind them. With the queue empty, it is as fresh as any view.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use viewmill_catalog::Materialized;
use viewmill_change::{ChangeBatch, RelationId, Result};
use viewmill_dataflow::{Outputs, Round};

use super::budget::Budget;
use super::indexes::Indexes;
use super::slices::{Pinned, Slices, UNHURRIED_SLICE, take_rows};
use super::views::Views;
use crate::commands::Claim;

/// A slice is sized to take about this long, which is what a server's client waits for.
pub(super) const SERVING_SLICE: Duration = Duration::from_millis(1);
/// Longer slices make a build about a third faster.
pub(super) const SCRIPT_SLICE: Duration = Duration::from_millis(10);

pub(super) struct Build {
    /// The view whose place it is to take.
    pub view: RelationId,
    /// What the workers know it by until then.
    pub staged: RelationId,
    inputs: BTreeSet<RelationId>,
    /// It reads indexes, which have the pinned rows already and will not have the queued ones.
    is_filling: bool,
    pinned: VecDeque<Pinned>,
    queued: VecDeque<(RelationId, ChangeBatch)>,
    /// The rows that have queued since the last slice. The next takes as many more, so it always gains.
    arrived_rows: usize,
    slices: Slices,
    rereads: bool,
    done_rows: usize,
    total_rows: usize,
}

impl Build {
    pub fn start(
        id: RelationId,
        view: &Materialized,
        mut pinned: Vec<Pinned>,
        views: &mut Views,
        indexes: &Indexes,
    ) -> Result<Self> {
        let staged = views.stage(&view.kept.plan)?;
        let is_filling = indexes.attach_new(staged, &mut views.dataflow)?;
        if is_filling {
            views.dataflow.set_filling(staged, true)?;
        }
        // A join's small side goes first. Each of its rows would otherwise meet many of the other's.
        pinned.sort_by_key(|input| input.count);
        Ok(Self {
            view: id,
            staged,
            is_filling,
            inputs: view.inputs.clone(),
            total_rows: pinned.iter().map(|input| input.count).sum(),
            pinned: pinned.into(),
            queued: VecDeque::new(),
            arrived_rows: 0,
            slices: Slices::default(),
            rereads: view.kept.plan.rereads(),
            done_rows: 0,
        })
    }

    pub fn reads(&self, relation: RelationId) -> bool {
        self.inputs.contains(&relation)
    }

    /// Keeps those of an epoch's changes that it reads.
    pub fn queue(&mut self, changes: &Outputs) {
        for input in &self.inputs {
            for batch in changes.get(input).into_iter().flatten() {
                self.arrived_rows += batch.len();
                self.total_rows += batch.len();
                self.queued.push_back((*input, batch.clone()));
            }
        }
    }

    pub fn is_done(&self) -> bool {
        self.pinned.is_empty() && self.queued.is_empty()
    }

    pub fn progress(&self) -> f64 {
        self.done_rows as f64 / self.total_rows.max(self.done_rows).max(1) as f64
    }

    /// Runs one slice, which for a statement with a `claim` is to take the time given with that.
    /// An error is the failure of one of its operators, which are then gone.
    pub fn step(
        &mut self,
        views: &mut Views,
        budget: &Budget,
        now_micros: i64,
        claim: Option<(&Claim, Duration)>,
    ) -> Result<()> {
        let started = Instant::now();
        let cpu_before = views.dataflow.cpu(self.staged);
        let pinned_inputs = self.pinned.len();
        let room = self.slices.rows + std::mem::take(&mut self.arrived_rows);
        let (inputs, rows) = self.take(room)?;
        budget.begin_round(&inputs, claim.map(|(claim, _)| claim));
        let round = Round {
            now_micros,
            inputs,
            is_caught_up: self.is_done(),
            views: vec![self.staged],
            watched: Vec::new(),
        };
        if let Some(failure) = views.dataflow.run(round, &|_| false)?.failures.pop() {
            return Err(failure.cause);
        }
        if self.pinned.is_empty() && std::mem::take(&mut self.is_filling) {
            views.dataflow.set_filling(self.staged, false)?;
        }
        self.done_rows += rows;
        // Fewer rows would not shorten the wait for a busy core or a distant worker.
        let cost =
            started.elapsed().min(views.dataflow.cpu(self.staged).saturating_sub(cpu_before));
        if self.pinned.len() < pinned_inputs {
            // The next input's rows may make far more work.
            self.slices = Slices::default();
        } else {
            let time = claim.map_or(UNHURRIED_SLICE, |(_, time)| time);
            self.slices.adapt_to_views(rows, cost, time, self.rereads);
        }
        Ok(())
    }

    /// The next rows, of which there are at most `room`, and their number. It stops at the end of a pinned input.
    fn take(&mut self, room: usize) -> Result<(Outputs, usize)> {
        let Some(input) = self.pinned.front_mut() else {
            return Ok(take_rows(&mut self.queued, room));
        };
        let (relation, (batches, rows)) = (input.relation, input.take(room)?);
        if input.is_exhausted() {
            self.pinned.pop_front();
        }
        Ok(([(relation, batches)].into(), rows))
    }
}
