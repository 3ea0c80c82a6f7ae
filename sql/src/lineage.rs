//! Whether a restriction on what a view reads can be applied to the view's own rows instead, with
//! exactly the same result.
//!
//! A filter can move up through any step that keeps its columns and treats their groups apart. A
//! mask can move up only while its column is merely carried along.

use std::collections::BTreeSet;

use datafusion_common::DFSchema;
use datafusion_expr::{Expr, Join, JoinType, LogicalPlan};
use viewmill_change::{RelationId, Result, types};

use crate::relation::Provider;
use crate::{Definition, Views, rules};

/// A filter on some columns of a relation, or a mask on one.
#[derive(Clone)]
pub struct Restriction<T> {
    pub rule: T,
    pub is_mask: bool,
    /// Two that have the same give the same for the same values.
    pub meaning: String,
    pub columns: Vec<String>,
}

/// A restriction on the way up, with the places that hold the value of each of its columns.
#[derive(Clone)]
struct Traced<T>(Restriction<T>, Vec<BTreeSet<usize>>);

/// Gives a relation's restrictions, or None if they cannot be applied to its rows.
type Lookup<'a, T> = &'a dyn Fn(RelationId) -> Option<Vec<Restriction<T>>>;

impl Definition {
    /// The restrictions on what it reads as ones on its own columns, if that is exact.
    pub fn lift<T: Clone>(
        &self,
        views: &dyn Views,
        of: Lookup<T>,
    ) -> Result<Option<Vec<Restriction<T>>>> {
        let plan = rules::for_view(self, views)?;
        let named = |Traced(restriction, places): Traced<T>| {
            let name = |at: &usize| self.names[*at].clone();
            let columns = match restriction.is_mask {
                true => places[0].iter().map(|at| vec![name(at)]).collect(),
                false => vec![places.iter().filter_map(BTreeSet::first).map(name).collect()],
            };
            columns.into_iter().map(move |columns| Restriction { columns, ..restriction.clone() })
        };
        Ok(trace(&plan, of).map(|traced| traced.into_iter().flat_map(named).collect()))
    }
}

fn place(expr: &Expr, schema: &DFSchema) -> Option<usize> {
    match expr {
        Expr::Alias(alias) => place(&alias.expr, schema),
        other => schema.maybe_index_of_column(other.try_as_col()?),
    }
}

/// Whether one of `exprs` reads a value that is to be masked.
fn reads_masked<'a, T>(
    exprs: impl IntoIterator<Item = &'a Expr>,
    schema: &DFSchema,
    traced: &[Traced<T>],
) -> bool {
    let is_masked = |at: usize| {
        traced
            .iter()
            .any(|Traced(restriction, places)| restriction.is_mask && places[0].contains(&at))
    };
    exprs
        .into_iter()
        .flat_map(Expr::column_refs)
        .filter_map(|column| schema.maybe_index_of_column(column))
        .any(is_masked)
}

/// Moves them to `outputs`, each of which is a place in the input or something else.
fn carried<T>(traced: Vec<Traced<T>>, outputs: &[Option<usize>]) -> Option<Vec<Traced<T>>> {
    let moved = |places: &BTreeSet<usize>| {
        BTreeSet::from_iter(
            (0..outputs.len()).filter(|at| outputs[*at].is_some_and(|from| places.contains(&from))),
        )
    };
    let traced = traced
        .into_iter()
        .map(|Traced(restriction, places)| Traced(restriction, places.iter().map(moved).collect()));
    let is_lost = |traced: &Traced<T>| traced.1.iter().any(BTreeSet::is_empty);
    traced
        .filter(|traced| !traced.0.is_mask || !is_lost(traced))
        .map(|traced| Some(traced).filter(|traced| !is_lost(traced)))
        .collect()
}

fn trace<T: Clone>(plan: &LogicalPlan, of: Lookup<T>) -> Option<Vec<Traced<T>>> {
    let mut inputs =
        plan.inputs().into_iter().map(|input| trace(input, of)).collect::<Option<Vec<_>>>()?;
    if let LogicalPlan::TableScan(scan) = plan {
        let mut traced = Vec::new();
        for restriction in of(Provider::unread(scan)?.id)? {
            let place = |name: &String| {
                scan.projected_schema
                    .index_of_column_by_name(None, name)
                    .map(|at| BTreeSet::from([at]))
            };
            match restriction.columns.iter().map(place).collect::<Option<Vec<_>>>() {
                _ if restriction.is_mask && place(&restriction.columns[0]).is_none() => {}
                Some(places) if !restriction.is_mask || places.len() == 1 => {
                    traced.push(Traced(restriction, places))
                }
                _ => return None,
            }
        }
        return Some(traced);
    } else if inputs.iter().all(Vec::is_empty) {
        return Some(Vec::new());
    }
    let (traced, schema) = (inputs.remove(0), plan.inputs()[0].schema());
    let places = |exprs: &[Expr]| Vec::from_iter(exprs.iter().map(|expr| place(expr, schema)));
    match plan {
        LogicalPlan::Join(join) => joined(join, traced, inputs.remove(0)),
        LogicalPlan::Union(_) => inputs.into_iter().try_fold(traced, united),
        LogicalPlan::Projection(node) => {
            let computed = node.expr.iter().filter(|expr| place(expr, schema).is_none());
            (!reads_masked(computed, schema, &traced))
                .then(|| carried(traced, &places(&node.expr)))?
        }
        _ if reads_masked(&plan.expressions(), schema, &traced) => None,
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Filter(_) => Some(traced),
        LogicalPlan::Sort(sort) if sort.fetch.is_none() => Some(traced),
        // With no keys, or with grouping sets, there is a row even where no row passes.
        LogicalPlan::Aggregate(node)
            if matches!(node.group_expr[..], [] | [Expr::GroupingSet(_)]) =>
        {
            carried(traced, &[]).filter(Vec::is_empty)
        }
        LogicalPlan::Aggregate(node) => {
            let is_plain = |at: &usize| !types::has_equal_forms(schema.field(*at).data_type());
            carried(
                traced,
                &Vec::from_iter(places(&node.group_expr).into_iter().map(|at| at.filter(is_plain))),
            )
        }
        // Its ties are settled by all of a row's values, so a mask would change them.
        LogicalPlan::Window(node) => {
            let keeps_apart = |call: &Expr| match call.clone().unalias_nested().data {
                Expr::WindowFunction(call) => {
                    let mut keys = places(&call.params.partition_by);
                    keys.retain(|at| {
                        at.is_some_and(|at| !types::has_equal_forms(schema.field(at).data_type()))
                    });
                    traced.iter().all(|traced| !traced.0.is_mask)
                        && carried(traced.clone(), &keys).is_some()
                }
                _ => false,
            };
            node.window_expr.iter().all(keeps_apart).then_some(traced)
        }
        LogicalPlan::Unnest(node)
            if node.struct_type_columns.is_empty()
                && node.schema.fields().len() == schema.fields().len() =>
        {
            let is_unnested =
                |at: &usize| node.list_type_columns.iter().any(|(other, _)| other == at);
            (!traced.iter().flat_map(|traced| traced.1.iter().flatten()).any(is_unnested))
                .then_some(traced)
        }
        _ => None,
    }
}

fn joined<T: Clone>(
    join: &Join,
    left: Vec<Traced<T>>,
    right: Vec<Traced<T>>,
) -> Option<Vec<Traced<T>>> {
    let (sides, width) =
        ([join.left.schema(), join.right.schema()], join.left.schema().fields().len());
    let tests = || join.on.iter().flat_map(|(a, b)| [a, b]).chain(&join.filter);
    if reads_masked(tests(), sides[0], &left) || reads_masked(tests(), sides[1], &right) {
        return None;
    }
    let equal = Vec::from_iter(join.on.iter().filter_map(|(a, b)| {
        let (a, b) = (place(a, sides[0])?, place(b, sides[1])?);
        let data_type = sides[0].field(a).data_type();
        (data_type == sides[1].field(b).data_type() && !types::has_equal_forms(data_type))
            .then_some([(a, b + width), (b + width, a)])
    }));
    let partners = |places: &BTreeSet<usize>| {
        BTreeSet::from_iter(
            equal.iter().flatten().filter(|(own, _)| places.contains(own)).map(|(_, other)| *other),
        )
    };
    let shifted = |Traced(restriction, places): Traced<T>| {
        Traced(
            restriction,
            places.iter().map(|places| places.iter().map(|at| at + width).collect()).collect(),
        )
    };
    let right = Vec::from_iter(right.into_iter().map(shifted));
    let (kept, other) = match join.join_type {
        JoinType::Inner => {
            let mut all = [left, right].concat();
            all.iter_mut()
                .flat_map(|traced| &mut traced.1)
                .for_each(|places| places.extend(partners(places)));
            return Some(all);
        }
        JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => {
            (left, right)
        }
        JoinType::Right => (right, left),
        _ => return None,
    };
    // A row that passes matches only rows that pass, if both sides have one filter and are joined on its columns.
    let implies = |own: &Traced<T>, other: &Traced<T>| {
        !other.0.is_mask
            && own.0.meaning == other.0.meaning
            && own.1.iter().zip(&other.1).all(|(own, other)| !partners(own).is_disjoint(other))
    };
    other.iter().all(|other| kept.iter().any(|own| implies(own, other))).then_some(kept)
}

/// Both inputs of a union must have the same restrictions on the same columns.
fn united<T: Clone>(left: Vec<Traced<T>>, right: Vec<Traced<T>>) -> Option<Vec<Traced<T>>> {
    let shared = |own: &Traced<T>, other: &Traced<T>| {
        let places = Vec::from_iter(own.1.iter().zip(&other.1).map(|(a, b)| a & b));
        let fits =
            if own.0.is_mask { own.1 == other.1 } else { !places.iter().any(BTreeSet::is_empty) };
        (own.0.meaning == other.0.meaning && fits).then(|| Traced(own.0.clone(), places))
    };
    let matched = |own: &[Traced<T>], others: &[Traced<T>]| {
        own.iter()
            .map(|own| others.iter().find_map(|other| shared(own, other)))
            .collect::<Option<Vec<_>>>()
    };
    let (mut all, more) = (matched(&left, &right)?, matched(&right, &left)?);
    all.extend(Vec::from_iter(more.into_iter().filter(|more| {
        !more.0.is_mask && !all.iter().any(|own| own.0.meaning == more.0.meaning && own.1 == more.1)
    })));
    Some(all)
}
