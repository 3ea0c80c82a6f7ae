//! Drops the columns and calls that nothing reads. A step with state is given just the columns that
//! it needs, since it stores them all and settles ties by them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion_common::Column;
use datafusion_expr::{Expr, Limit, LogicalPlan, Projection, TableScan, Values};

use crate::algebra::{
    self, Groups, Output, has_effect, is_trivial, reads, size, substituted, with_inputs,
};
use crate::relation::Provider;

/// Projections are not merged into an expression of more parts than this.
const MAX_MERGED_PARTS: usize = 200;

type Wanted = HashSet<Column>;

pub(super) fn prune(plan: LogicalPlan) -> LogicalPlan {
    let all = plan.schema().columns().into_iter().collect();
    exactly(plan, &all)
}

fn read_by<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> Wanted {
    exprs.into_iter().flat_map(reads).cloned().collect()
}

fn values(outputs: &[Output]) -> impl Iterator<Item = &Expr> {
    outputs.iter().map(|(value, _)| value)
}

/// `plan` with those of its columns that are `wanted`, and no others.
fn exactly(plan: LogicalPlan, wanted: &Wanted) -> LogicalPlan {
    let mut shown = plan.schema().columns();
    shown.retain(|column| wanted.contains(column));
    merged(at_least(plan, wanted), shown.into_iter().map(algebra::kept).collect())
}

/// `plan` with those of its columns that are `wanted`, and perhaps some others.
fn at_least(plan: LogicalPlan, wanted: &Wanted) -> LogicalPlan {
    let only = |mut outputs: Vec<Output>| {
        outputs.retain(|(value, column)| wanted.contains(column) || has_effect(value));
        outputs
    };
    let mut places = Vec::new();
    let mut shown = algebra::typed_columns(plan.schema());
    places.extend((0..shown.len()).filter(|&at| wanted.contains(&shown[at].0)));
    shown.retain(|(column, _)| wanted.contains(column));
    let owned = Arc::unwrap_or_clone;
    match plan {
        LogicalPlan::TableScan(scan) if Provider::unread(&scan).is_some() => {
            let projected_schema = algebra::schema(shown);
            LogicalPlan::TableScan(TableScan { projection: Some(places), projected_schema, ..scan })
        }
        LogicalPlan::EmptyRelation(step) if !step.produce_one_row => {
            algebra::no_rows(algebra::schema(shown))
        }
        LogicalPlan::Values(step) if !places.is_empty() => {
            let row = |cells: Vec<Expr>| places.iter().map(|&at| cells[at].clone()).collect();
            let values = step.values.into_iter().map(row).collect();
            LogicalPlan::Values(Values { schema: algebra::schema(shown), values })
        }
        LogicalPlan::Projection(step) => {
            let outputs = only(algebra::outputs(&step));
            merged(at_least(owned(step.input), &read_by(values(&outputs))), outputs)
        }
        LogicalPlan::Filter(step) => {
            let input = at_least(owned(step.input), &(wanted | &read_by([&step.predicate])));
            algebra::filter(input, vec![step.predicate])
        }
        LogicalPlan::Aggregate(step) => {
            let mut groups = Groups::of(&step);
            groups.calls = only(groups.calls);
            let read = read_by(values(&groups.keys).chain(values(&groups.calls)));
            groups.over(at_least(owned(step.input), &read))
        }
        LogicalPlan::Window(step) => {
            let calls = only(algebra::window_calls(&step));
            algebra::window(exactly(owned(step.input), &(wanted | &read_by(values(&calls)))), calls)
        }
        LogicalPlan::Sort(step) => {
            let read = wanted | &read_by(step.expr.iter().map(|key| &key.expr));
            algebra::sort(exactly(owned(step.input), &read), step.expr)
        }
        LogicalPlan::Limit(step) => {
            // A limit stays right above its sort, with which it is a top-N.
            let input = match owned(step.input) {
                sorted @ LogicalPlan::Sort(_) => at_least(sorted, wanted),
                other => exactly(other, wanted),
            };
            LogicalPlan::Limit(Limit { input: Arc::new(input), ..step })
        }
        LogicalPlan::Unnest(step) => {
            let read = wanted | &step.exec_columns.iter().cloned().collect();
            algebra::unnest(exactly(owned(step.input), &read), step.exec_columns)
        }
        LogicalPlan::Join(step) => {
            let kind = algebra::join_kind(&step);
            let keys = step.on.iter().flat_map(|(left, right)| [left, right]);
            let read = wanted | &read_by(keys.chain(&step.filter));
            let [left, right] = [step.left, step.right].map(|side| exactly(owned(side), &read));
            algebra::join_with(left, right, kind, step.on, step.filter.into_iter().collect())
        }
        LogicalPlan::Union(step) => {
            let names = Vec::from_iter(shown.into_iter().map(|(column, _)| column));
            let inputs = step.inputs.into_iter().map(|input| exactly(owned(input), wanted));
            algebra::union(inputs.collect(), &names)
        }
        other => with_inputs(other, prune),
    }
}

/// A projection of `input`, as one step with the projection that `input` may be.
fn merged(input: LogicalPlan, outputs: Vec<Output>) -> LogicalPlan {
    if outputs == algebra::carried(input.schema()) {
        return input;
    }
    match input {
        LogicalPlan::Projection(inner) if let Some(outputs) = written_out(&outputs, &inner) => {
            merged(Arc::unwrap_or_clone(inner.input), outputs)
        }
        other => algebra::project(other, outputs),
    }
}

/// `outputs` over the input of `inner`, unless one of its values has an effect or would then be
/// computed twice.
fn written_out(outputs: &[Output], inner: &Projection) -> Option<Vec<Output>> {
    if inner.expr.iter().any(has_effect) {
        return None;
    }
    let given = HashMap::<_, _>::from_iter(inner.schema.columns().into_iter().zip(&inner.expr));
    let mut used = HashSet::new();
    for (value, _) in outputs {
        let mut parts = size(value);
        for column in reads(value).into_iter().filter(|column| !is_trivial(given[column])) {
            parts += size(given[column]);
            if !used.insert(column) || parts > MAX_MERGED_PARTS && !is_trivial(value) {
                return None;
            }
        }
    }
    let value = |column: &Column| Some(algebra::bare(given[column]).clone());
    Some(
        outputs
            .iter()
            .map(|(expr, column)| (substituted(expr.clone(), value), column.clone()))
            .collect(),
    )
}
