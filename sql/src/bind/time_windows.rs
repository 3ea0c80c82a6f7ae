//! `TUMBLE`, `HOP` and `SESSION` in `FROM`. Each gives a table's rows once for each window that holds
//! them, with `window_start` and `window_end`.

use arrow::datatypes::DataType;
use datafusion_common::{Column, ScalarValue};
use datafusion_expr::{LogicalPlan, lit};
use viewmill_change::zone::Zone;
use viewmill_change::{Code, Error, Result, types};
use viewmill_plan::catalog::{converts_implicitly, interval};
use viewmill_plan::{SESSION_END, SESSION_START};

use super::expression::expressions;
use super::from::{self, Source};
use super::scope::Named;
use super::table_functions::ARGUMENTS;
use super::typed::{Typed, converted, settled};
use super::{Binder, calls, operators};
use crate::algebra;
use crate::ast::{self, TableAlias};

fn usage(kind: &str) -> Error {
    Code::UndefinedFunction.error(format!("{} cannot take these arguments", kind.to_uppercase())).with_hint(
        "write TUMBLE(table, time, size), HOP(table, time, slide, size) or SESSION(table, time, gap, key, ...)",
    )
}

pub(super) fn call(
    binder: &mut Binder,
    kind: &str,
    args: &[&ast::Expr],
    alias: Option<&TableAlias>,
) -> Result<Source> {
    let words = match args.first() {
        Some(ast::Expr::Identifier(word)) => vec![word.clone()],
        Some(ast::Expr::CompoundIdentifier(words)) => words.clone(),
        _ => return Err(usage(kind)),
    };
    let Source { plan, mut scope } = from::table(binder, &words.into())?;
    let names = ["window_start", "window_end"];
    let ends = names.map(|name| binder.names.column(name));
    let plan = binder.within(scope.clone(), ARGUMENTS, |binder| {
        let args = expressions(binder, args[1..].iter().copied())?;
        match (kind, &args[..]) {
            ("tumble", [time, size @ slide]) | ("hop", [time, slide, size]) => {
                hops(binder, plan, [time, slide, size].map(Typed::clone), &ends).map_err(|error| {
                    if error.is(Code::UndefinedFunction) { usage(kind) } else { error }
                })
            }
            ("session", [time, gap, keys @ ..]) => {
                sessions(binder, plan, [time, gap].map(Typed::clone), keys, &ends)
            }
            _ => Err(usage(kind)),
        }
    })?;
    let data_type = algebra::type_of(&ends[0].clone().into(), plan.schema());
    for column in &mut scope.columns {
        column.is_shadowed |= names.contains(&column.name.as_str());
    }
    for (name, column) in names.into_iter().zip(ends) {
        scope.columns.push(Named::new(name, (column, data_type.clone())));
    }
    // A row may now be in several windows, so its key no longer decides a row.
    scope.keys.clear();
    let path = scope.tables.remove(0).path;
    Source { plan, scope: scope.called(path) }.aliased(alias)
}

fn hops(
    binder: &mut Binder,
    plan: LogicalPlan,
    args: [Typed; 3],
    [start, end]: &[Column; 2],
) -> Result<LogicalPlan> {
    let size = args[2].clone();
    let starts = calls::function(binder, "hop_starts", args.into())?;
    let DataType::List(item) = &starts.data_type else { unreachable!("it gives an array") };
    let own = Typed::new(start.clone().into(), item.data_type().clone());
    // All windows are as long as each other, whatever the clocks do.
    let add = |binder: &mut Binder| operators::arithmetic(binder, "+", "__add", own, size);
    let ends = binder.in_zone(Zone::UTC, add)?;
    let listed = algebra::extend(plan, vec![(starts.expr, start.clone())]);
    Ok(algebra::extend(
        algebra::unnest(listed, vec![start.clone()]),
        vec![(ends.expr, end.clone())],
    ))
}

fn sessions(
    binder: &mut Binder,
    plan: LogicalPlan,
    [time, gap]: [Typed; 2],
    keys: &[Typed],
    ends: &[Column; 2],
) -> Result<LogicalPlan> {
    let data_type = match &time.data_type {
        DataType::Timestamp(..) => time.data_type.clone(),
        DataType::Date32 => types::TIMESTAMP,
        _ => return Err(usage("session")),
    };
    if !converts_implicitly(&gap.data_type, &types::INTERVAL) {
        return Err(usage("session"));
    }
    let micros = match converted(binder, gap, &types::INTERVAL)?.as_literal() {
        Some(ScalarValue::IntervalMonthDayNano(Some(gap))) => interval::micros(*gap),
        _ => None,
    };
    let Some(gap @ 1..) = micros else {
        return Err(
            Code::BadOption.error("a session's gap must be a constant above zero, with no months")
        );
    };
    let time = converted(binder, time, &data_type)?;
    let keys =
        keys.iter().map(|key| Ok(settled(binder, key.clone())?.expr)).collect::<Result<_>>()?;
    let mut params = algebra::over(keys, vec![time.clone().sort(true, false)]);
    params.args = vec![lit(gap)];
    let calls = [SESSION_START, SESSION_END]
        .map(|name| algebra::window_call(name, data_type.clone(), params.clone()));
    let timed = algebra::filter(plan, vec![time.is_not_null()]);
    Ok(algebra::window(timed, calls.into_iter().zip(ends.clone()).collect()))
}
