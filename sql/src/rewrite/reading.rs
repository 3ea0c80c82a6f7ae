//! Works a query's expressions and aggregates out of the columns that can be read of a view.

use arrow::datatypes::DataType;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_expr::expr::{AggregateFunction, NullTreatment};
use datafusion_expr::{AggregateUDF, Expr};
use viewmill_change::types;
use viewmill_plan::function::{Merging, Retractable};
use viewmill_plan::{Aggregate, GroupPart};

use super::implication::is_comparison;
use super::matching::shown;
use super::rollup::{Match, stored_column};
use super::{Reason, grain};
use crate::algebra::{self, aggregate_call, type_of};
use crate::relation::{Provider, Relation};

/// An aggregate call apart from its name's spelling.
#[derive(Clone, PartialEq)]
pub(super) struct Called<'a> {
    pub aggregate: Aggregate,
    pub distinct: bool,
    args: Vec<&'a Expr>,
    order: &'a [datafusion_expr::SortExpr],
    pub filter: Option<&'a Expr>,
}

pub(super) fn called(expr: &Expr) -> Option<Called<'_>> {
    let Expr::AggregateFunction(AggregateFunction { func, params }) = expr else { return None };
    let (function, constants) = (
        Retractable::named(func.name())?,
        Vec::from_iter(params.args.iter().map(|arg| arg.as_literal().cloned())),
    );
    let call = function
        .call(
            &constants,
            params.distinct,
            params.null_treatment == Some(NullTreatment::IgnoreNulls),
        )
        .ok()?;
    let order = if function.is_ordered() { &params.order_by[..] } else { &[] };
    Some(Called {
        aggregate: call.aggregate,
        distinct: call.distinct,
        args: call.args.iter().map(|&at| &params.args[at]).collect(),
        order,
        filter: params.filter.as_deref(),
    })
}

/// The leaves that are joined to the view, each with its `ON` if the join is outer.
pub(super) type Conditions = Vec<(usize, Option<Vec<Expr>>)>;

/// One way to read the view.
pub(super) struct Reading<'a> {
    pub found: &'a Match<'a>,
    /// What the columns that can be read are, apart from aggregates, and then the aggregates.
    pub plain: Vec<(Expr, Expr)>,
    pub values: Vec<(Expr, Expr)>,
    /// Where the groups themselves are read: the calls that their operator has, with its input.
    pub groups: Option<(&'a [viewmill_plan::Call], &'a viewmill_plan::Plan)>,
    /// The further columns that are to be read of them.
    pub states: Vec<(GroupPart, DataType)>,
}

/// What is worked out from the rows, once they are joined and filtered.
pub(super) struct Computed {
    pub grouping: Option<Regrouping>,
    pub having: Vec<Expr>,
    pub outputs: Vec<Expr>,
}

pub(super) struct Regrouping {
    pub keys: Vec<Expr>,
    /// Each call, and whether its NULL stands for a count of zero.
    pub calls: Vec<(Expr, bool)>,
}

impl Reading<'_> {
    /// `expr` over the columns that can be read, or else what is missing. Where it `is_blunt`,
    /// nothing tells equal values apart, so one form of a key may stand for the others.
    pub fn compute(&self, expr: &Expr, is_blunt: bool) -> Result<Expr, String> {
        let (found, schema) = (self.found, &self.found.query.schema);
        if let Some((_, stored)) = self.plain.iter().find(|(other, _)| other == expr)
            && (is_blunt || found.view.grouping.is_none() || !found.has_equal_forms(expr))
        {
            return Ok(stored.clone());
        }
        match expr {
            Expr::Column(column) if found.is_other(column) => return Ok(expr.clone()),
            Expr::Column(_) | Expr::AggregateFunction(_) => return Err(shown(expr)),
            _ => {}
        }
        let blunts = match expr {
            Expr::BinaryExpr(pair) => is_comparison(pair.op),
            Expr::ScalarFunction(call) => call.name() == "__key",
            other => matches!(other, Expr::IsNull(_) | Expr::IsNotNull(_)),
        };
        with_children(expr, |child| self.compute(child, blunts)).or_else(|missing| {
            let coarser = |(key, stored): &(Expr, Expr)| {
                let (time, grain) = grain::floor(key, schema);
                let operand = grain::blurred_operand(expr, grain?, schema)?;
                let is_same = |(other, own): (&Expr, Option<grain::Grain>)| {
                    other == time
                        && own.is_none_or(|own| grain.is_some_and(|grain| own.nests_in(grain)))
                };
                if !is_same(grain::floor(operand, schema)) {
                    return None;
                }
                let blurred =
                    algebra::cast(stored.clone(), &type_of(key, schema), &type_of(operand, schema));
                with_children(expr, |child| {
                    Ok(if child == operand { blurred.clone() } else { child.clone() })
                })
                .ok()
            };
            self.plain.iter().find_map(coarser).ok_or(missing)
        })
    }

    /// An expression over a group of the view, which is one of the query's.
    pub fn exactly(&self, expr: &Expr) -> Result<Expr, String> {
        let call = called(expr);
        match self
            .values
            .iter()
            .find(|(other, _)| other == expr || call.is_some() && called(other) == call)
        {
            Some((_, stored)) => Ok(stored.clone()),
            None if matches!(expr, Expr::AggregateFunction(_)) => Err(shown(expr)),
            None if self.plain.iter().any(|(other, _)| other == expr)
                || self
                    .found
                    .query
                    .grouping
                    .as_ref()
                    .is_none_or(|grouping| grouping.keys.contains(expr)) =>
            {
                self.compute(expr, true)
            }
            None if matches!(expr, Expr::Column(_)) => Err(shown(expr)),
            None => with_children(expr, |child| self.exactly(child)),
        }
    }

    /// The other leaves in the order in which they are joined, each with its condition.
    pub fn conditions(&self) -> Result<Conditions, Reason> {
        let mut others = self.found.others.clone();
        others.sort_by_key(|&at| self.found.query.leaves[at].on.is_some());
        let on = |tests: &Vec<Expr>| {
            tests
                .iter()
                .map(|test| {
                    self.compute(test, false).map_err(|missing| {
                        format!("it does not keep {missing}, on which the query joins")
                    })
                })
                .collect()
        };
        others
            .into_iter()
            .map(|at| Ok((at, self.found.query.leaves[at].on.as_ref().map(on).transpose()?)))
            .collect()
    }

    pub fn result(&mut self, is_exact: bool) -> Result<Computed, Reason> {
        let (query, lacks) =
            (&self.found.query, |missing: String| format!("it does not keep {missing}"));
        let all = |exprs: &[Expr]| {
            exprs
                .iter()
                .map(|expr| self.exactly(&query.inlined(expr)).map_err(lacks))
                .collect::<Result<Vec<_>, _>>()
        };
        let Some(grouping) = &query.grouping else {
            return Ok(Computed {
                grouping: None,
                having: Vec::new(),
                outputs: all(&query.outputs)?,
            });
        };
        if is_exact {
            match all(&grouping.having).and_then(|having| {
                Ok(Computed { grouping: None, having, outputs: all(&query.outputs)? })
            }) {
                Err(_) if self.groups.is_some() => {}
                outcome => return outcome,
            }
        }
        let keys = grouping
            .keys
            .iter()
            .map(|key| {
                self.compute(key, true).map_err(|missing| {
                    format!("it does not keep {missing} finely enough for the query's GROUP BY")
                })
            })
            .collect::<Result<_, _>>()?;
        let calls =
            grouping.calls.iter().map(|call| self.rolled_up(call)).collect::<Result<_, _>>()?;
        Ok(Computed {
            grouping: Some(Regrouping { keys, calls }),
            having: grouping.having.clone(),
            outputs: query.outputs.clone(),
        })
    }

    /// The call over the view's rows that gives `call`, and whether its NULL stands for a count of zero.
    fn rolled_up(&mut self, call: &Expr) -> Result<(Expr, bool), Reason> {
        use Aggregate::{
            Array, Avg, BitAnd, BitOr, BoolAnd, BoolOr, Count, CountIf, End, Max, MaxBy, Min,
            MinBy, Sum,
        };
        let over_rows = with_children(call, |child| self.compute(child, false));
        let Some(kept) = &self.found.view.grouping else {
            return over_rows
                .map(|call| (call, false))
                .map_err(|missing| format!("it does not keep {missing}"));
        };
        let wanted = called(call).ok_or_else(|| format!("{} cannot be rolled up", shown(call)))?;
        let ignores_repeats = wanted.distinct
            || matches!(
                wanted.aggregate,
                Min | Max | MinBy | MaxBy | End { .. } | BitAnd | BitOr | BoolAnd | BoolOr
            );
        if let Ok(call) = over_rows
            && ignores_repeats
            && !kept.keys.is_empty()
        {
            return Ok((call, false));
        }
        let filter = wanted.filter.and_then(|filter| self.compute(filter, false).ok());
        let unfiltered =
            filter.map(|filter| (Called { filter: None, ..wanted.clone() }, Some(filter)));
        let mut reason = format!("it does not keep {}", shown(call));
        for (wanted, filter) in [(wanted.clone(), None)].into_iter().chain(unfiltered) {
            let calls =
                kept.calls.iter().enumerate().filter_map(|(at, call)| Some((at, called(call)?)));
            let serving: Vec<_> =
                calls.filter(|(_, stored)| self.serves(stored, &wanted)).collect();
            for (at, stored) in serving {
                let value = self
                    .values
                    .iter()
                    .find(|(expr, _)| called(expr).as_ref() == Some(&stored))
                    .map(|(_, value)| value.clone());
                let is_float = wanted
                    .args
                    .first()
                    .is_some_and(|arg| type_of(arg, &self.found.query.schema).is_floating());
                let rolled = match (&wanted.aggregate, value, call) {
                    (
                        Array { limit: Some(_), .. } | Aggregate::String { limit: Some(_), .. },
                        ..,
                    ) => self.merged(at, &wanted),
                    (
                        Array { .. }
                        | Aggregate::String { .. }
                        | Aggregate::Percentile { .. }
                        | Aggregate::TopCount { .. }
                        | Aggregate::Mode,
                        ..,
                    ) => None,
                    _ if wanted.distinct && !matches!(wanted.aggregate, Min | Max) => None,
                    (Aggregate::Hll { gives_sketch: true, .. }, Some(value), _) => {
                        Some(aggregate_call("hll_count.merge_partial", value))
                    }
                    (sketch, ..) if sketch.is_sketch() => self.merged(at, &wanted),
                    (Count | CountIf, Some(value), _) => Some(aggregate_call("sum", value)),
                    (Sum, Some(value), _) if !is_float => Some(aggregate_call("sum", value)),
                    (
                        Sum
                        | Avg
                        | MinBy
                        | MaxBy
                        | End { .. }
                        | Aggregate::Variance { .. }
                        | Aggregate::Regression(_),
                        ..,
                    ) => self.merged(at, &wanted),
                    (_, Some(value), Expr::AggregateFunction(call)) => {
                        Some(call.func.call(vec![value]))
                    }
                    _ => None,
                };
                if let Some(Expr::AggregateFunction(mut rolled)) = rolled {
                    rolled.params.filter = filter.map(Box::new);
                    return Ok((
                        Expr::AggregateFunction(rolled),
                        matches!(wanted.aggregate, Count | CountIf),
                    ));
                }
                reason = format!(
                    "its {} cannot be rolled up; give a view just the query's GROUP BY",
                    shown(call)
                );
            }
        }
        Err(reason)
    }

    /// Whether what the view keeps for one call is enough for the other.
    fn serves(&self, stored: &Called, wanted: &Called) -> bool {
        use Aggregate::{Array, Avg, Count, Sum};
        let reaches = |kept: &Option<usize>, limit: &Option<usize>| {
            kept.unwrap_or(usize::MAX) >= limit.unwrap_or(usize::MAX)
        };
        let calls = || {
            self.found.view.grouping.iter().flat_map(|grouping| &grouping.calls).filter_map(called)
        };
        Called { aggregate: wanted.aggregate.clone(), ..stored.clone() } == *wanted
            && match (&stored.aggregate, &wanted.aggregate) {
                (Array { ignore_nulls: a, limit: kept }, Array { ignore_nulls: b, limit }) => {
                    a == b && reaches(kept, limit)
                }
                (Aggregate::String { limit: kept, .. }, Aggregate::String { limit, .. }) => {
                    reaches(kept, limit)
                }
                (Aggregate::Quantiles { .. }, Aggregate::Quantiles { .. }) => true,
                // The sum's own state has the right count, whichever one the view shows.
                (Sum, Avg) => calls().any(|other| other.aggregate == Count && !other.distinct),
                (a, b) => a == b,
            }
    }

    /// The call that merges the states of the view's call `at` into `wanted`.
    fn merged(&mut self, at: usize, wanted: &Called) -> Option<Expr> {
        // Over rows that can be retracted, a sketch's state is the values themselves.
        let (calls, input) =
            self.groups.filter(|(_, input)| input.append_only || !wanted.aggregate.is_sketch())?;
        let limit = if let Aggregate::Array { limit, .. } | Aggregate::String { limit, .. } =
            wanted.aggregate
        {
            limit?
        } else {
            1
        };
        let merging = Merging::new(
            viewmill_plan::Call {
                aggregate: wanted.aggregate.clone(),
                filter: None,
                ..calls[at].clone()
            },
            input.types.clone(),
        )
        .ok()?;
        let part = GroupPart::State(at, limit);
        let column = (part, merging.state_type().clone());
        if !self.states.contains(&column) {
            self.states.push(column);
        }
        Some(AggregateUDF::from(merging).call(vec![stored_column(part.name())]))
    }

    /// The view as it is to be scanned.
    pub fn provider(&self, relation: Relation) -> Provider {
        let (Some((calls, input)), Some(grouping)) = (self.groups, &self.found.view.grouping)
        else {
            return Provider { relation, parts: None, rows: None };
        };
        let mut columns = Vec::from_iter(
            (0..grouping.keys.len()).map(|at| (GroupPart::Key(at), input.types[at].clone())),
        );
        let key = Vec::from_iter(columns.iter().map(|(part, _)| part.name()));
        for (at, call) in calls.iter().enumerate() {
            let argument = call.args.first().map(|&arg| &input.types[arg]);
            if let Ok(data_type) = call.aggregate.result_type(argument) {
                columns.push((GroupPart::Value(at), data_type));
            }
        }
        columns.extend_from_slice(&self.states);
        let parts = Vec::from_iter(columns.iter().map(|(part, _)| *part));
        let schema =
            types::schema(columns.into_iter().map(|(part, data_type)| (part.name(), data_type)));
        let relation = Relation { schema, key, is_unique: false, ..relation };
        Provider { relation, parts: Some(parts), rows: None }
    }
}

fn with_children(
    expr: &Expr,
    change: impl Fn(&Expr) -> Result<Expr, String>,
) -> Result<Expr, String> {
    let mut missing = None;
    let changed = expr.clone().map_children(|child| {
        Ok(Transformed::yes(
            change(&child).map_err(|what| missing = missing.take().or(Some(what))).unwrap_or(child),
        ))
    });
    missing.map_or(Ok(changed.expect("nothing here fails").data), Err)
}
