//! Calls with `OVER`: their arguments, their windows and their frames.

use std::collections::HashMap;

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use datafusion_expr::expr::WindowFunctionParams;
use datafusion_expr::{Expr, LogicalPlan, WindowFrame, WindowFrameBound, WindowFrameUnits};
use viewmill_change::zone::Zone;
use viewmill_change::{Code, Result, types};
use viewmill_plan::catalog::{common_type, converts_implicitly, literal_type};
use viewmill_plan::function::Retractable;

use super::aggregates::{self, Parts};
use super::expression::{expression, expressions};
use super::typed::{Typed, converted, settled, whole_number};
use super::{Binder, Clause, at, at_word, calls};
use crate::algebra::{self, Output};
use crate::ast::{self, NamedWindowExpr, WindowSpec, WindowType};
use crate::name::folded;
use crate::{refuse, unsupported};

type NamedWindows = HashMap<String, WindowSpec>;

/// The windows of a `WINDOW` clause, each written out in full.
pub(super) fn named(defined: &[ast::NamedWindowDefinition]) -> Result<NamedWindows> {
    let mut windows = NamedWindows::new();
    for ast::NamedWindowDefinition(name, window) in defined {
        let spec = match window {
            NamedWindowExpr::NamedWindow(base) => find(&windows, base)?.clone(),
            NamedWindowExpr::WindowSpec(spec) => extended(&windows, spec)?,
        };
        if windows.insert(folded(name), spec).is_some() {
            let message = format!("window \"{}\" is defined twice", folded(name));
            return Err(at_word(Code::Windowing.error(message), name));
        }
    }
    Ok(windows)
}

fn find<'a>(windows: &'a NamedWindows, name: &ast::Ident) -> Result<&'a WindowSpec> {
    let unknown =
        || Code::UndefinedObject.error(format!("window \"{}\" does not exist", folded(name)));
    windows.get(&folded(name)).ok_or_else(|| at_word(unknown(), name))
}

/// `spec` with the clauses of the window that it is based on.
fn extended(windows: &NamedWindows, spec: &WindowSpec) -> Result<WindowSpec> {
    let WindowSpec { window_name, partition_by, order_by, window_frame } = spec;
    let Some(name) = window_name else { return Ok(spec.clone()) };
    let base = find(windows, name)?;
    let overrides = !partition_by.is_empty()
        || !order_by.is_empty() && !base.order_by.is_empty()
        || window_frame.is_some() && base.window_frame.is_some();
    if overrides {
        let message =
            format!("a window cannot override the clauses of window \"{}\"", folded(name));
        return Err(at_word(Code::Windowing.error(message), name));
    }
    Ok(WindowSpec {
        window_name: None,
        partition_by: base.partition_by.clone(),
        order_by: [&base.order_by[..], order_by].concat(),
        window_frame: window_frame.clone().or(base.window_frame.clone()),
    })
}

pub(super) fn call(binder: &mut Binder, name: &str, written: &ast::Function) -> Result<Typed> {
    let clause = binder.level().clause;
    if !clause.takes_windows {
        return Err(
            Code::Windowing.error(format!("a window function is not allowed in {}", clause.name))
        );
    }
    let spec = match written.over.as_ref().expect("it has OVER") {
        WindowType::NamedWindow(name) => find(&binder.level().named_windows, name)?.clone(),
        WindowType::WindowSpec(spec) => extended(&binder.level().named_windows, spec)?,
    };
    let inside =
        Clause { name: "a window function", takes_windows: false, takes_sets: false, ..clause };
    let call =
        binder.in_clause(inside, |binder| bound(binder, name, &Parts::of(written)?, &spec))?;
    let known = binder.level().windows.iter().find(|(other, _)| *other == call.expr);
    let column = known.map(|(_, column)| column.clone()).unwrap_or_else(|| {
        let column = binder.names.column(name);
        binder.level().windows.push((call.expr, column.clone()));
        column
    });
    Ok(Typed::new(column.into(), call.data_type))
}

fn bound(binder: &mut Binder, name: &str, parts: &Parts, spec: &WindowSpec) -> Result<Typed> {
    let is_aggregate = !calls::is_window_function(name);
    refuse(&[
        (!parts.order.is_empty(), "ORDER BY inside a window function"),
        (parts.limit.is_some(), "LIMIT inside a window function"),
        (!parts.within_group.is_empty(), "WITHIN GROUP with OVER"),
        (!is_aggregate && parts.distinct, "DISTINCT in this window function"),
        (!is_aggregate && parts.filter.is_some(), "FILTER on this window function"),
        (is_aggregate && Retractable::named(name).is_none(), "this aggregate with OVER"),
        (
            Retractable::named(name).is_some_and(|it| it.aggregate().is_sketch()),
            "a sketch with OVER",
        ),
    ])?;
    let args = expressions(binder, parts.args.iter().copied())?;
    let (args, returns) = match is_aggregate {
        true => aggregates::typed_arguments(binder, name, parts, args)?,
        false => typed_arguments(binder, name, args)?,
    };
    let mut partition_by = Vec::new();
    for key in expressions(binder, &spec.partition_by)? {
        partition_by.push(settled(binder, key)?.expr);
    }
    let (order_by, key_types): (Vec<_>, Vec<_>) =
        aggregates::sort_keys(binder, &spec.order_by)?.into_iter().unzip();
    let params = WindowFunctionParams {
        args,
        partition_by,
        order_by,
        window_frame: frame(binder, spec.window_frame.as_ref(), &key_types)?,
        filter: parts.filter(binder)?,
        null_treatment: parts.null_treatment(),
        distinct: parts.distinct,
    };
    Ok(Typed::new(algebra::window_call(name, returns.clone(), params), returns))
}

/// The arguments of a function that is not an aggregate as it takes them, and the type of its result.
fn typed_arguments(
    binder: &mut Binder,
    name: &str,
    args: Vec<Typed>,
) -> Result<(Vec<Expr>, DataType)> {
    use DataType::{Float64, Int64};
    let values = Vec::from_iter(args.iter().step_by(2).map(Typed::given));
    let typing = match (name, args.len(), common_type(&values)) {
        ("row_number" | "rank" | "dense_rank", 0, _) => Some((Vec::new(), Int64)),
        ("percent_rank" | "cume_dist", 0, _) => Some((Vec::new(), Float64)),
        ("ntile", 1, _) => Some((vec![Int64], Int64)),
        ("lag" | "lead", 1..=3, Some(value))
        | ("first_value" | "last_value", 1, Some(value))
        | ("nth_value", 2, Some(value)) => Some((vec![value.clone(), Int64, value.clone()], value)),
        _ => None,
    };
    let fits = |(takes, _): &(Vec<DataType>, DataType)| {
        args.iter().zip(takes).all(|(arg, to)| converts_implicitly(&arg.data_type, to))
    };
    let (takes, returns) = typing.filter(fits).ok_or_else(|| calls::no_signature(name, &args))?;
    Ok((calls::arguments(binder, args, &takes)?, returns))
}

fn frame(
    binder: &mut Binder,
    written: Option<&ast::WindowFrame>,
    key_types: &[DataType],
) -> Result<WindowFrame> {
    use ast::WindowFrameBound::{CurrentRow, Following, Preceding};
    let unbounded = || ScalarValue::Int64(None);
    let Some(ast::WindowFrame { units, start_bound, end_bound }) = written else {
        let start = WindowFrameBound::Preceding(unbounded());
        return Ok(WindowFrame::new_bounds(
            WindowFrameUnits::Range,
            start,
            WindowFrameBound::CurrentRow,
        ));
    };
    let units = match units {
        ast::WindowFrameUnits::Rows => WindowFrameUnits::Rows,
        ast::WindowFrameUnits::Range => WindowFrameUnits::Range,
        ast::WindowFrameUnits::Groups => WindowFrameUnits::Groups,
    };
    let end_bound = end_bound.as_ref().unwrap_or(&CurrentRow);
    let is_backward = matches!(
        (start_bound, end_bound),
        (Following(None), _)
            | (_, Preceding(None))
            | (CurrentRow | Following(_), Preceding(_))
            | (Following(_), CurrentRow)
    );
    if is_backward {
        return Err(
            Code::Windowing.error(format!("a frame cannot run from {start_bound} to {end_bound}"))
        );
    } else if units == WindowFrameUnits::Groups && key_types.is_empty() {
        return Err(Code::Windowing.error("a GROUPS frame needs an ORDER BY"));
    }
    let mut bound = |written: &ast::WindowFrameBound| {
        let mut distance = |by: &Option<Box<ast::Expr>>| match by {
            Some(by) => {
                offset(binder, by, units, key_types).map_err(|error| at(error, by.as_ref()))
            }
            None => Ok(unbounded()),
        };
        match written {
            CurrentRow => Ok(WindowFrameBound::CurrentRow),
            Preceding(by) => distance(by).map(WindowFrameBound::Preceding),
            Following(by) => distance(by).map(WindowFrameBound::Following),
        }
    };
    Ok(WindowFrame::new_bounds(units, bound(start_bound)?, bound(end_bound)?))
}

/// How far a frame's end is from its row. In a `RANGE`, it keeps a type of its own.
fn offset(
    binder: &mut Binder,
    written: &ast::Expr,
    units: WindowFrameUnits,
    key_types: &[DataType],
) -> Result<ScalarValue> {
    let by = binder
        .in_clause(Clause::of_rows("a window's frame"), |binder| expression(binder, written))?;
    let (by, data_type) = match (units, key_types) {
        (WindowFrameUnits::Range, [key]) => {
            let to = match &by.data_type {
                _ if key.is_temporal() => types::INTERVAL,
                _ if key.is_floating() => DataType::Float64,
                DataType::Null if key.is_decimal() => literal_type(&by.given(), key),
                own if own.is_decimal() => own.clone(),
                _ => DataType::Int64,
            };
            if !(key.is_temporal() || key.is_numeric()) || !converts_implicitly(&by.data_type, &to)
            {
                return Err(unsupported(format!(
                    "a RANGE of {} over {}",
                    by.type_name(),
                    types::name(key)
                )));
            }
            (converted(binder, by, &to)?, to)
        }
        (WindowFrameUnits::Range, _) => {
            return Err(
                Code::Windowing.error("a RANGE with an offset needs just one key in ORDER BY")
            );
        }
        _ => (whole_number(binder, by, "a frame's offset")?, DataType::Int64),
    };
    if by.any_column_refs() {
        return Err(Code::BadColumnReference.error("a frame's offset cannot read a column"));
    }
    refuse(&[(
        algebra::has(&by, |part| matches!(part, Expr::Placeholder(_)) || part.contains_outer()),
        "a frame's offset that is not a constant",
    )])?;
    let value = algebra::constant(&by)?;
    if let ScalarValue::IntervalMonthDayNano(Some(interval)) = value
        && key_types.iter().any(types::is_instant)
        && (interval.months != 0 && binder.zone != Zone::UTC
            || interval.days != 0 && !binder.zone.is_fixed())
    {
        let error = unsupported("a RANGE of days or months over instants, outside UTC,");
        return Err(
            error.with_hint("give it in hours, or order by the local time, as at::timestamp")
        );
    }
    let zero = ScalarValue::new_zero(&data_type).map_err(viewmill_plan::from_datafusion)?;
    let is_negative = algebra::constant(&by.lt(Expr::Literal(zero, None)))? == true.into();
    if value.is_null() {
        return Err(Code::NullValue.error("a frame's offset must not be NULL"));
    } else if is_negative || matches!(value, ScalarValue::Float64(Some(by)) if by.is_nan()) {
        return Err(Code::BadFrameSize.error("a frame's offset must not be negative"));
    }
    Ok(value)
}

/// The columns of `input` and then those of `calls`, with one step for each partitioning and order.
pub(super) fn planned(mut input: LogicalPlan, mut calls: Vec<Output>) -> LogicalPlan {
    let keys = |call: &Expr| match call {
        Expr::WindowFunction(call) => {
            Some((call.params.partition_by.clone(), call.params.order_by.clone()))
        }
        _ => None,
    };
    while let Some((first, _)) = calls.first() {
        let own = keys(first);
        input =
            algebra::window(input, calls.extract_if(.., |(call, _)| keys(call) == own).collect());
    }
    input
}
