//! Follows event time from the tables' watermarks up through a view's plan, and tells each operator what
//! it may let go of.
//!
//! A column has a [`Limit`] if no later change can have a value in it that is before some horizon.
//! `expressions` finds the limits of what is computed from such columns, and `joins` those of a join.
//! `closing` adds the operators for `EMIT ON WINDOW CLOSE` and for a view's `retain`.

mod closing;
mod expressions;
mod joins;
mod limit;

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use viewmill_change::{RelationId, Result};
use viewmill_plan::{Horizon, Node, Plan, Step, TimeStep, Windowing};

use crate::keeping::Keeping;
use crate::relation::Relations;
pub(crate) use expressions::TimeCall;
use limit::{Families, Form, Limit};

/// The limit of each column of some rows. This is part of the stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress(Vec<Option<Limit>>);

impl Progress {
    /// That of a table with a watermark for this column.
    pub fn of_table(table: RelationId, column: usize) -> Self {
        let mut columns = vec![None; column];
        columns.push(Some(Limit::new(Horizon::of(table), &mut Families::default())));
        Self(columns)
    }

    /// That of other columns, each of which may be one of its own.
    pub fn arranged(&self, columns: impl Iterator<Item = Option<usize>>) -> Self {
        Self(columns.map(|column| self.plain(column?).cloned()).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(Option::is_none)
    }

    /// The limit of a column, if every row has a time in it that is within that.
    fn plain(&self, column: usize) -> Option<&Limit> {
        self.0.get(column)?.as_ref().filter(|limit| limit.form == Form::Plain)
    }

    fn all_plain(&self) -> impl Iterator<Item = (usize, &Limit)> {
        (0..self.0.len()).filter_map(|column| Some((column, self.plain(column)?)))
    }

    /// What holds of the changes to come if all that is known is that they are within `known`.
    fn under(&self, known: &[Limit]) -> Self {
        Self((0..self.0.len()).map(|column| self.plain(column)?.under(known)).collect())
    }
}

/// `plan` with what its operators may let go of, and as `keeping` asks for it.
pub(crate) fn follow(
    mut plan: Plan,
    keeping: Keeping,
    catalog: &dyn Relations,
) -> Result<(Plan, Progress)> {
    let mut follower = Follower { catalog, families: Families::default(), loss: None };
    let mut stages = follower.stages(&mut plan)?;
    if keeping.emits_on_close {
        let progress;
        (plan, progress) = closing::closed(plan, &stages, &mut follower.families)?
            .ok_or_else(|| closing::refusal("EMIT ON WINDOW CLOSE", follower.loss))?;
        stages.push(progress);
    }
    let progress = stages.pop().expect("the last stage is the result");
    if let Some(micros) = keeping.retain_micros {
        plan = closing::retained(plan, &progress, micros).ok_or_else(|| {
            closing::refusal(
                "retain",
                follower
                    .loss
                    .or(stages.iter().any(|it| !it.is_empty()).then_some(closing::NOT_SHOWN)),
            )
        })?;
    }
    Ok((plan, progress))
}

/// The relations whose promises `plan` depends on.
pub(crate) fn relied_on(plan: &Plan, catalog: &dyn Relations) -> Vec<RelationId> {
    let mut relied = match &plan.node {
        Node::Scan { relation, columns, .. } => {
            let progress = catalog.progress(*relation);
            let has_limit = columns.iter().any(|&column| progress.plain(column).is_some());
            Vec::from_iter((plan.append_only || has_limit).then_some(*relation))
        }
        _ => plan.inputs().into_iter().flat_map(|input| relied_on(input, catalog)).collect(),
    };
    relied.sort_unstable();
    relied.dedup();
    relied
}

struct Follower<'a> {
    catalog: &'a dyn Relations,
    families: Families,
    /// Why the last operator that had a limit in its input had none in its output.
    loss: Option<&'static str>,
}

impl Follower<'_> {
    fn output(&mut self, plan: &mut Plan) -> Result<Progress> {
        Ok(self.stages(plan)?.pop().expect("the last stage is the result"))
    }

    /// The progress before each of the steps that `plan` ends with, and then that of its result.
    fn stages(&mut self, plan: &mut Plan) -> Result<Vec<Progress>> {
        let Node::Map { input, steps } = &mut plan.node else {
            return Ok(vec![self.operator(plan, &[])?.0]);
        };
        let (first, holds_from) = self.operator(input, steps)?;
        let mut stages = vec![first];
        let mut types = input.types.clone();
        for step in steps.iter() {
            stages.push(expressions::after(
                step,
                &stages[stages.len() - 1],
                &types,
                &mut self.families,
            ));
            types = step.types(&types)?;
        }
        stages[..holds_from].fill(Progress::default());
        Ok(stages)
    }

    /// The progress of an operator's output, and how many of the steps that come `next` must have
    /// passed a row for that to hold.
    fn operator(&mut self, plan: &mut Plan, next: &[Step]) -> Result<(Progress, usize)> {
        let inputs = plan.inputs_mut().into_iter().map(|input| self.output(input));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let mut holds_from = 0;
        let mut progress = match &plan.node {
            Node::Scan { relation, columns, .. } => {
                let own = self.families.imported(self.catalog.progress(*relation));
                Progress(columns.iter().map(|&column| own.plain(column).cloned()).collect())
            }
            Node::Aggregate { grouping, .. } => {
                let keys = Progress(inputs[0].0[..grouping.keys.len()].to_vec());
                let limits = Vec::from_iter(keys.all_plain().map(|(_, limit)| limit.clone()));
                plan.expiries = limit::expiries(0, keys.all_plain());
                keys.under(&limits)
            }
            Node::Join { .. } => {
                let progress;
                (progress, holds_from) =
                    joins::follow(plan, [&inputs[0], &inputs[1]], next, &mut self.families);
                progress
            }
            Node::Union { .. } => self.union(&inputs),
            Node::Window { windowing, .. }
            | Node::Sequence { windowing, .. }
            | Node::AsOf { windowing, .. } => {
                let windowing = windowing.clone();
                self.window(plan, &windowing, &inputs[0])
            }
            _ => Progress::default(),
        };
        progress.0.resize(plan.types.len(), None);
        if progress.is_empty() && !inputs.iter().all(Progress::is_empty) {
            self.loss = Some(closing::loss_at(plan));
        }
        Ok((progress, holds_from))
    }

    fn union(&mut self, inputs: &[Progress]) -> Progress {
        // Columns keep their distance from each other if they have the same in every input.
        let mut firsts = HashMap::<Vec<(usize, i64)>, (Limit, i64)>::new();
        let column = |column: usize| {
            let limits =
                inputs.iter().map(|input| input.plain(column)).collect::<Option<Vec<_>>>()?;
            let offset = limits[0].offset;
            let kin =
                limits.iter().map(|it| (it.family(), it.offset.wrapping_sub(offset))).collect();
            let (first, its_offset) = firsts
                .entry(kin)
                .or_insert_with(|| (Limit::least(&limits, &mut self.families), offset));
            first.clone().shifted(offset.checked_sub(*its_offset)?)
        };
        Progress((0..inputs[0].0.len()).map(column).collect())
    }

    fn window(&mut self, plan: &mut Plan, windowing: &Windowing, input: &Progress) -> Progress {
        let keys = || input.all_plain().filter(|(column, _)| *column < windowing.partition_keys);
        let mut known = Vec::from_iter(keys().map(|(_, limit)| limit.clone()));
        let first = windowing.order.first();
        let time = first.and_then(|key| Some((key.column, input.plain(key.column)?)));
        let is_rising = first.is_some_and(|key| !key.descending);
        if let Node::AsOf { .. } = plan.node {
            known.clear();
            if let Some(time) = time.filter(|_| !is_rising) {
                plan.expiries = limit::expiries(0, [time]);
                known.push(time.1.clone());
            }
        } else if windowing.session_gap().is_some() {
            let mut progress = input.under(&known);
            let Some((column, time)) = time else { return progress };
            // A row joins no session that ends at its own time.
            let mut end =
                Limit::new(time.horizon.clone().then(TimeStep::Add(1)), &mut self.families);
            end.grain_micros = windowing.session_gap();
            plan.expiries = limit::expiries(0, [(column, &end)]);
            let is_end = |name: &str| name == viewmill_plan::SESSION_END;
            progress
                .0
                .extend(windowing.calls.iter().map(|call| is_end(&call.name).then(|| end.clone())));
            return progress;
        } else {
            plan.expiries = limit::expiries(0, keys());
            let is_settled = is_rising && windowing.only_looks_back();
            known.extend(time.filter(|_| is_settled).map(|(_, limit)| limit.clone()));
        }
        input.under(&known)
    }
}
