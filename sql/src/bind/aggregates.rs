//! Calls of aggregates. Each is noted in the query whose rows it runs over, and stands in its
//! expression as the column that the grouping will give.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion_common::{Column, ScalarValue};
use datafusion_expr::expr::{AggregateFunction, NullTreatment};
use datafusion_expr::{Expr, SortExpr};
use viewmill_change::{Code, Result};
use viewmill_plan::Aggregate;
use viewmill_plan::catalog::{Typing, converts_implicitly};
use viewmill_plan::function::{self, Retractable};

use super::expression::{expression, expressions, test};
use super::typed::{Typed, settled, whole_number};
use super::{Binder, Clause, calls, guises};
use crate::algebra::{self, has};
use crate::ast::{
    self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArguments,
};
use crate::{refuse, unsupported};

/// The parts of a call of an aggregate or a window function.
pub(super) struct Parts<'a> {
    pub args: Vec<&'a ast::Expr>,
    pub is_star: bool,
    pub distinct: bool,
    pub ignores_nulls: bool,
    pub order: &'a [ast::OrderByExpr],
    pub limit: Option<&'a ast::Expr>,
    pub filter: Option<&'a ast::Expr>,
    pub within_group: &'a [ast::OrderByExpr],
}

impl<'a> Parts<'a> {
    pub fn of(call: &'a ast::Function) -> Result<Self> {
        let ast::Function {
            name: _,
            uses_odbc_syntax: _,
            parameters: _,
            args,
            filter,
            null_treatment,
            over: _,
            within_group,
        } = call;
        let name = calls::name_of(call);
        let shown = name.to_uppercase();
        let FunctionArguments::List(ast::FunctionArgumentList {
            duplicate_treatment,
            args,
            clauses,
        }) = args
        else {
            return Err(unsupported(format!("{shown}(subquery)")));
        };
        let is_star = name == "count"
            && matches!(args[..], [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)]);
        let mut nulls = *null_treatment;
        let mut order = &[][..];
        let mut limit = None;
        for clause in clauses {
            match clause {
                FunctionArgumentClause::IgnoreOrRespectNulls(treatment) => nulls = Some(*treatment),
                FunctionArgumentClause::OrderBy(keys) => order = keys,
                FunctionArgumentClause::Limit(count) if collects(&name) => limit = Some(count),
                other => return Err(unsupported(format!("{other} inside {shown}"))),
            }
        }
        let sees_nulls = ["array_agg", "first_value", "last_value", "nth_value", "lag", "lead"]
            .contains(&name.as_str());
        if nulls.is_some() && !sees_nulls {
            return Err(unsupported(format!("IGNORE NULLS or RESPECT NULLS in {shown}")));
        }
        Ok(Self {
            args: if is_star { Vec::new() } else { calls::values_of(args)? },
            is_star,
            distinct: *duplicate_treatment == Some(DuplicateTreatment::Distinct),
            ignores_nulls: nulls == Some(ast::NullTreatment::IgnoreNulls),
            order,
            limit,
            filter: filter.as_deref(),
            within_group,
        })
    }

    pub fn null_treatment(&self) -> Option<NullTreatment> {
        self.ignores_nulls.then_some(NullTreatment::IgnoreNulls)
    }

    pub fn filter(&self, binder: &mut Binder) -> Result<Option<Box<Expr>>> {
        self.filter.map(|filter| test(binder, filter, "FILTER").map(Box::new)).transpose()
    }
}

fn collects(name: &str) -> bool {
    matches!(name, "array_agg" | "string_agg")
}

/// A key's direction, and its place for NULL, which by default is below every value.
pub(super) fn direction(key: &ast::OrderByExpr, value: Expr) -> Result<SortExpr> {
    let ast::OrderByExpr { expr: _, options, with_fill } = key;
    refuse(&[(with_fill.is_some(), "WITH FILL")])?;
    Ok(directed(options, value))
}

pub(super) fn directed(
    ast::OrderByOptions { asc, nulls_first }: &ast::OrderByOptions,
    value: Expr,
) -> SortExpr {
    let ascends = asc.unwrap_or(true);
    value.sort(ascends, nulls_first.unwrap_or(ascends))
}

/// The keys of an `ORDER BY` inside a call, with their types.
pub(super) fn sort_keys(
    binder: &mut Binder,
    keys: &[ast::OrderByExpr],
) -> Result<Vec<(SortExpr, DataType)>> {
    let mut bound = Vec::new();
    for key in keys {
        let value = expression(binder, &key.expr).and_then(|value| settled(binder, value))?;
        bound.push((direction(key, value.expr)?, value.data_type));
    }
    Ok(bound)
}

/// The arguments of the aggregate `name` as it takes them, and the type of its result.
pub(super) fn typed_arguments(
    binder: &mut Binder,
    name: &str,
    parts: &Parts,
    mut args: Vec<Typed>,
) -> Result<(Vec<Expr>, DataType)> {
    if parts.is_star {
        if parts.distinct {
            return Err(Code::Syntax.error("COUNT(DISTINCT *) needs the names of the columns"));
        }
        args.push(Typed::literal(1i64));
    } else if name == "string_agg" && args.len() == 1 {
        args.push(Typed::new(datafusion_expr::lit(","), DataType::Null));
    }
    let typing = match Retractable::named(name) {
        Some(aggregate) => aggregate.typing(&Vec::from_iter(args.iter().map(Typed::given))),
        None => {
            let are_numbers =
                args.iter().all(|arg| converts_implicitly(&arg.data_type, &DataType::Float64));
            (args.len() == 3 && are_numbers)
                .then(|| Typing { takes: vec![DataType::Float64; 3], returns: DataType::Float64 })
        }
    };
    let typing = typing.ok_or_else(|| calls::no_signature(name, &args))?;
    Ok((calls::arguments(binder, args, &typing.takes)?, typing.returns))
}

pub(super) fn call(binder: &mut Binder, name: &str, written: &ast::Function) -> Result<Typed> {
    let usual_order;
    let mut parts = Parts::of(written)?;
    if name == "array_agg"
        && parts.order.is_empty()
        && parts.within_group.is_empty()
        && !parts.distinct
    {
        usual_order = parts.args.first().and_then(|value| guises::usual_order(binder, value));
        parts.order = usual_order.as_slice();
    }
    let position = match (name, &parts.args[..]) {
        ("nth_value", &[_, position]) => Some(expression(binder, position)?),
        ("nth_value", _) => {
            return Err(Code::UndefinedFunction.error("nth_value takes a value and a position"));
        }
        _ => None,
    };
    let name = if position.is_some() { "array_agg" } else { name };
    parts.args.truncate(parts.args.len() - usize::from(position.is_some()));
    let shadowing = std::mem::take(&mut binder.level().shadowing);
    let call = binder.in_clause(Clause::of_rows("an aggregate's arguments"), |binder| {
        let args = expressions(binder, parts.args.iter().copied())?;
        let guise = guises::of_call(name, args.first().and_then(|first| first.guise));
        Ok(Typed { guise, ..bound(binder, name, &parts, args)? })
    });
    binder.level().shadowing = shadowing;
    let call = call?;
    let value = Typed { guise: call.guise, ..noted(binder, name, call)? };
    match position {
        Some(position) => calls::function(binder, "array_element", vec![value, position]),
        None => Ok(value),
    }
}

fn bound(binder: &mut Binder, name: &str, parts: &Parts, mut args: Vec<Typed>) -> Result<Typed> {
    let shown = name.to_uppercase();
    let ours = Retractable::named(name);
    let is_of_ordered_set = ours
        .as_ref()
        .is_none_or(|ours| ours.takes_fraction() || ours.aggregate() == Aggregate::Mode);
    let keys = match (parts.order, parts.within_group) {
        (keys, []) => keys,
        ([], keys) if collects(name) || is_of_ordered_set && keys.len() == 1 => keys,
        _ => return Err(Code::WrongKind.error(format!("{shown} does not take this WITHIN GROUP"))),
    };
    let order = sort_keys(binder, keys)?;
    if is_of_ordered_set && !parts.within_group.is_empty() {
        args.insert(0, binder.copy(&Typed::new(order[0].0.expr.clone(), order[0].1.clone()))?);
    }
    let (mut args, returns) = typed_arguments(binder, name, parts, args)?;
    if parts.distinct && order.iter().any(|(key, _)| key.expr != args[0]) {
        let message = format!("{shown} with DISTINCT can only be ordered by its own value");
        return Err(Code::BadColumnReference.error(message));
    }
    if name == "any_value" && !order.is_empty() {
        return Err(unsupported("ORDER BY inside ANY_VALUE").with_hint("use MIN_BY or MAX_BY"));
    }
    if let Some(limit) = parts.limit {
        let limit = expression(binder, limit)?;
        args.push(whole_number(binder, limit, "LIMIT")?);
    }
    if ours.is_none() && !matches!(args[2], Expr::Literal(ScalarValue::Float64(Some(0.0..=1.0)), _))
    {
        return Err(Code::BadOption.error(format!("{shown} needs a constant fraction from 0 to 1")));
    }
    // A parameter is a constant only once it has its value.
    if let Some(ours) = &ours
        && !args[1..].iter().any(|arg| has(arg, |part| matches!(part, Expr::Placeholder(_))))
    {
        ours.call(
            &Vec::from_iter(args.iter().map(|arg| arg.as_literal().cloned())),
            parts.distinct,
            false,
        )?;
    }
    let is_ordered = ours.is_none_or(|ours| ours.is_ordered());
    let order =
        if is_ordered { order.into_iter().map(|(key, _)| key).collect() } else { Vec::new() };
    let function = function::aggregate(name).expect("the name is an aggregate's");
    let call = AggregateFunction::new_udf(
        function,
        args,
        parts.distinct,
        parts.filter(binder)?,
        order,
        parts.null_treatment(),
    );
    Ok(Typed::new(Expr::AggregateFunction(call), returns))
}

/// How many levels out the query is that `call` belongs to: the innermost whose columns it reads.
fn depth_of(binder: &Binder, call: &Expr) -> Result<usize> {
    let level_of =
        |column: &Column| binder.levels.iter().rev().position(|level| level.scope.has(column));
    let mut depths = Vec::new();
    algebra::visit(call, |part| match part {
        Expr::OuterReferenceColumn(_, column) => depths.push(level_of(column)),
        _ if let Some(subquery) = algebra::subquery_of(part) => {
            algebra::visit_plan(subquery, |inner| {
                if let Expr::OuterReferenceColumn(_, column) = inner {
                    // With no level here, it is of a query inside the call.
                    depths.extend(level_of(column).map(Some));
                }
            })
        }
        _ => {}
    });
    if depths.is_empty() || depths.contains(&Some(0)) || call.any_column_refs() {
        return Ok(0);
    }
    let has_subquery = has(call, |part| algebra::subquery_of(part).is_some());
    refuse(&[(has_subquery, "a subquery in an aggregate of only an outer query's columns")])?;
    let depths = depths.into_iter().collect::<Option<Vec<_>>>();
    let nested = || Code::Grouping.error("an aggregate is not allowed in an aggregate's arguments");
    depths.and_then(|depths| depths.into_iter().min()).ok_or_else(nested)
}

/// Notes `call` in its query, and gives the column that will hold its value.
fn noted(binder: &mut Binder, name: &str, call: Typed) -> Result<Typed> {
    let depth = depth_of(binder, &call.expr)?;
    let at = binder.levels.len() - 1 - depth;
    let level = &mut binder.levels[at];
    let is_made = |part: &Expr| {
        level
            .aggregates
            .iter()
            .chain(&level.windows)
            .any(|(_, column)| part.try_as_col() == Some(column))
    };
    if !level.clause.takes_aggregates || has(&call.expr, is_made) {
        let place = if level.clause.takes_aggregates {
            "an aggregate's arguments"
        } else {
            level.clause.name
        };
        return Err(Code::Grouping.error(format!("an aggregate is not allowed in {place}")));
    }
    let own = algebra::rewritten(call.expr, |part| match part {
        Expr::OuterReferenceColumn(_, column) if level.scope.has(&column) => Expr::Column(column),
        other => other,
    });
    let column =
        match level.aggregates.iter().find(|(other, _)| *other == own && !own.is_volatile()) {
            Some((_, column)) => column.clone(),
            None => {
                let column = binder.names.column(name);
                level.aggregates.push((own, column.clone()));
                column
            }
        };
    let expr = match depth {
        0 => Expr::Column(column),
        _ => Expr::OuterReferenceColumn(
            Arc::new(Field::new("", call.data_type.clone(), true)),
            column,
        ),
    };
    Ok(Typed::new(expr, call.data_type))
}

/// `GROUPING(keys)`.
pub(super) fn grouping(binder: &mut Binder, keys: &[&ast::Expr]) -> Result<Typed> {
    let clause = binder.level().clause;
    if !clause.takes_aggregates {
        return Err(Code::Grouping.error(format!("GROUPING is not allowed in {}", clause.name)));
    } else if keys.len() > 31 {
        return Err(Code::Limit.error("GROUPING takes at most 31 keys"));
    }
    let keys = binder.in_clause(Clause::of_rows("GROUPING"), |binder| {
        expressions(binder, keys.iter().copied())
    })?;
    let keys = Vec::from_iter(keys.into_iter().map(|key| key.expr));
    refuse(&[(keys.iter().any(Expr::contains_outer), "GROUPING of an outer query's keys")])?;
    let known = binder.level().groupings.iter().find(|(other, _)| *other == keys);
    let column = known.map(|(_, column)| column.clone()).unwrap_or_else(|| {
        let column = binder.names.column("grouping");
        binder.level().groupings.push((keys, column.clone()));
        column
    });
    Ok(Typed::new(column.into(), DataType::Int32))
}
