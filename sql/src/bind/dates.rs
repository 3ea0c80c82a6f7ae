//! The forms over dates and times whose arguments are not all values: BigQuery's, and `OVERLAPS`.

use arrow::datatypes::DataType;
use datafusion_expr::{Expr, Operator, lit};
use viewmill_change::zone::Zone;
use viewmill_change::{Code, DAY_MICROS, Result, types};
use viewmill_plan::catalog::Period;

use super::expression::{expression, expressions};
use super::literals::cast_to;
use super::typed::Typed;
use super::{Binder, at, calls, comparisons, items, operators};
use crate::algebra::{self, folded};
use crate::ast;

/// The value of the call, if it is of one of these forms.
pub(super) fn form(binder: &mut Binder, name: &str, args: &[&ast::Expr]) -> Result<Option<Typed>> {
    let (family, action) = name.split_once('_').unwrap_or((name, ""));
    let own_type = match family {
        "date" => DataType::Date32,
        "datetime" => types::TIMESTAMP,
        "timestamp" => types::timestamptz(),
        "time" => types::TIME,
        _ => return other_form(binder, name, args),
    };
    let typed = |binder: &mut Binder, value: Typed| match value.is_untyped() {
        true => cast_to(binder, value, &own_type),
        false if is_time(&value) => Ok(value),
        false => Err(calls::no_signature(name, &[value])),
    };
    let operand =
        |binder: &mut Binder, written| time(binder, written).and_then(|value| typed(binder, value));
    Ok(Some(match (action, args) {
        ("", _) => made(binder, name, &own_type, args)?,
        ("trunc", [value, unit, zone @ ..])
            if zone.len() < 2 && (family != "date" || period(unit).is_ok()) =>
        {
            let value = time(binder, value)?;
            // PostgreSQL's order, with a column that is called `day` or the like.
            let is_date =
                value.given().text().is_some_and(|text| text.starts_with(char::is_numeric));
            if family == "date" && !is_time(&value) && !is_date {
                let args = [vec![value], expressions(binder, args[1..].iter().copied())?].concat();
                return calls::function(binder, name, args).map(Some);
            }
            let (value, zone) =
                (typed(binder, value)?, expressions(binder, zone.iter().copied())?.pop());
            truncated(binder, value, period(unit)?, zone)?
        }
        ("add" | "sub", [value, by]) => {
            let (value, by) = (operand(binder, value)?, expression(binder, by)?);
            if !by.is_untyped() && by.data_type != types::INTERVAL {
                return Err(
                    calls::no_signature(name, &[value, by]).with_hint("write INTERVAL 1 DAY")
                );
            }
            let (symbol, entry) =
                if action == "add" { ("+", "__add") } else { ("-", "__subtract") };
            let (to, args) =
                (value.data_type.clone(), vec![value, cast_to(binder, by, &types::INTERVAL)?]);
            let keeps_date = family == "date" || to != DataType::Date32;
            let moved = binder
                .in_zone(Zone::UTC, |binder| operators::operator(binder, symbol, entry, args))?;
            cast_to(binder, moved, if keeps_date { &to } else { &own_type })?
        }
        ("diff", [end, start, unit]) => {
            let (end, start) = (operand(binder, end)?, operand(binder, start)?);
            let is_elapsed = family == "timestamp" && end.data_type != DataType::Date32
                || types::is_instant(&end.data_type)
                || types::is_instant(&start.data_type);
            let (unit, length) = period(unit)?;
            if (is_elapsed || family == "time") && !matches!(length, Period::Micros(_)) {
                let error = Code::BadOption
                    .error(format!("{name} cannot count in {}", unit.to_uppercase()));
                return Err(error.with_hint("use DAY or a shorter part, or cast to DATE first"));
            }
            let zone = if end.data_type == start.data_type { Zone::UTC } else { binder.zone };
            let args = vec![Typed::literal(unit), on_a_day(binder, end)?, on_a_day(binder, start)?];
            let entry = if is_elapsed { "__whole_periods" } else { "__periods_crossed" };
            binder.in_zone(zone, |binder| calls::function(binder, entry, args))?
        }
        _ => return Ok(None),
    }))
}

fn other_form(binder: &mut Binder, name: &str, args: &[&ast::Expr]) -> Result<Option<Typed>> {
    Ok(Some(match (name, args) {
        ("last_day", [value, unit @ ..]) if unit.len() < 2 => {
            let unit = unit
                .first()
                .map_or(Ok("month".into()), |unit| period(unit).map(|(unit, _)| unit))?;
            let value = time(binder, value)?;
            let args = vec![Typed::literal(unit), cast_to(binder, value, &types::TIMESTAMP)?];
            calls::function(binder, "__last_day", args)?
        }
        ("current_date" | "current_time" | "localtime" | "localtimestamp", [_])
        | ("current_datetime", [] | [_]) => {
            let to = match name {
                "current_date" => DataType::Date32,
                "current_time" | "localtime" => types::TIME,
                _ => types::TIMESTAMP,
            };
            let mut given = expressions(binder, args.iter().copied())?.pop();
            let digits =
                given.take_if(|given| given.data_type.is_integer() && to != DataType::Date32);
            let now = calls::function(binder, "now", Vec::new())?;
            let now = local(binder, now, given)?;
            match (cast_to(binder, now, &to)?, digits) {
                (now, Some(digits)) => calls::function(binder, "__round_time", vec![now, digits])?,
                (now, None) => now,
            }
        }
        ("generate_date_array" | "generate_timestamp_array", [first, last, step @ ..])
            if step.len() < 2 =>
        {
            let is_of_dates = name == "generate_date_array";
            let to = if is_of_dates { DataType::Date32 } else { types::timestamptz() };
            let mut args = Vec::new();
            for end in [first, last] {
                args.push(time(binder, end).and_then(|end| cast_to(binder, end, &to))?);
            }
            args.push(
                expressions(binder, step.iter().copied())?
                    .pop()
                    .unwrap_or(Typed::new(lit("1 day"), DataType::Null)),
            );
            binder.in_zone(Zone::UTC, |binder| {
                let series = calls::function(binder, "generate_series", args)?;
                cast_to(binder, series, &types::list(to))
            })?
        }
        _ => return Ok(None),
    }))
}

fn is_time(value: &Typed) -> bool {
    value.data_type.is_temporal() && value.data_type != types::INTERVAL
}

/// An argument of one of BigQuery's functions. There `TIMESTAMP '... +00'` is an instant, whose
/// offset PostgreSQL would drop.
pub(super) fn time(binder: &mut Binder, written: &ast::Expr) -> Result<Typed> {
    if let ast::Expr::TypedString(literal) = items::unbracketed(written)
        && matches!(literal.data_type, ast::DataType::Timestamp(None, ast::TimezoneInfo::None))
    {
        let text = expression(binder, &ast::Expr::Value(literal.value.clone()))?;
        if names_zone(binder, &text) {
            return cast_to(binder, text, &types::timestamptz());
        }
    }
    expression(binder, written)
}

/// Whether a constant text means the same instant in every zone.
fn names_zone(binder: &mut Binder, text: &Typed) -> bool {
    let mut read = |zone| {
        binder.in_zone(zone, |binder| cast_to(binder, text.clone(), &types::timestamptz()).ok())
    };
    text.given().text().is_some() && read(Zone::UTC) == Zone::named("+01:00").and_then(read)
}

/// The part of a date that is written as a word, such as `MONTH` or `WEEK(MONDAY)`.
fn period(written: &ast::Expr) -> Result<(String, Period)> {
    let name = match written {
        ast::Expr::Identifier(_) | ast::Expr::Function(_) => written.to_string().to_lowercase(),
        _ => String::new(),
    };
    let unknown = || {
        let shown = viewmill_change::text::shortened(written.to_string());
        let error = Code::BadOption.error(format!("{shown} is not a part of a date"));
        at(
            error.with_hint("write a word such as DAY, MONTH or WEEK(MONDAY), with no quotes"),
            written,
        )
    };
    Period::named(&name).map(|period| (name, period)).ok_or_else(unknown)
}

/// A time of day as one on some day, so that it can be counted with. Any other value stays.
fn on_a_day(binder: &mut Binder, value: Typed) -> Result<Typed> {
    if value.data_type != types::TIME {
        return Ok(value);
    }
    let day = Typed::literal(datafusion_common::ScalarValue::Date32(Some(0)));
    operators::operator(binder, "+", "__add", vec![day, value])
}

/// What the clocks of `zone`, or else the session's, show at `instant`.
fn local(binder: &mut Binder, instant: Typed, zone: Option<Typed>) -> Result<Typed> {
    match zone {
        Some(zone) => calls::function(binder, "__local_in", vec![zone, instant]),
        None => cast_to(binder, instant, &types::TIMESTAMP),
    }
}

fn truncated(
    binder: &mut Binder,
    value: Typed,
    (unit, length): (String, Period),
    zone: Option<Typed>,
) -> Result<Typed> {
    let to = if zone.is_some() { types::timestamptz() } else { value.data_type.clone() };
    let (unit, value) = (Typed::literal(unit), cast_to(binder, value, &to)?);
    if matches!(length, Period::Micros(length) if length <= DAY_MICROS) && to != DataType::Date32
        || to == types::TIME
    {
        return calls::function(
            binder,
            "date_trunc",
            [unit, value].into_iter().chain(zone).collect(),
        );
    }
    let args = vec![unit, local(binder, value, zone.clone())?];
    let start = calls::function(binder, "__period_start", args)?;
    match zone {
        Some(zone) => calls::function(binder, "__instant_in", vec![zone, start]),
        None => cast_to(binder, start, &to),
    }
}

/// `DATE(...)`, `DATETIME(...)`, `TIME(...)` or `TIMESTAMP(...)`, which gives a `to`.
fn made(binder: &mut Binder, name: &str, to: &DataType, written: &[&ast::Expr]) -> Result<Typed> {
    let args = written.iter().map(|arg| time(binder, arg)).collect::<Result<Vec<_>>>()?;
    let value = match (name, &args[..]) {
        (_, [value]) => value.clone(),
        ("datetime", [_, time]) if time.data_type == types::TIME => {
            operators::operator(binder, "+", "__add", args)?
        }
        ("timestamp", [value, zone]) if value.is_untyped() || value.data_type == DataType::Utf8 => {
            // A text may have an offset of its own, which goes before the zone.
            let Some(zone) = zone.given().text().map(Zone::of_java_name) else {
                return Err(crate::unsupported(
                    "TIMESTAMP(text, zone) with a zone that is not a constant",
                )
                .with_hint("cast the text to TIMESTAMP first"));
            };
            binder.in_zone(zone?, |binder| cast_to(binder, value.clone(), to))?
        }
        ("timestamp", [value, zone]) => {
            calls::function(binder, "__instant_in", vec![zone.clone(), value.clone()])?
        }
        (_, [instant, zone]) => local(binder, instant.clone(), Some(zone.clone()))?,
        ("date", [_, _, _]) => calls::function(binder, "make_date", args)?,
        ("time", [_, _, _]) => calls::function(binder, "make_time", args)?,
        ("datetime", [_, _, _, _, _, _]) => calls::function(binder, "make_timestamp", args)?,
        _ => return Err(calls::no_signature(name, &args)),
    };
    cast_to(binder, value, to)
}

/// `EXTRACT(field FROM written)`.
pub(super) fn extract(binder: &mut Binder, field: String, written: &ast::Expr) -> Result<Typed> {
    let to = match field.as_str() {
        "date" => DataType::Date32,
        "time" => types::TIME,
        "datetime" => types::TIMESTAMP,
        _ if field.starts_with("week(") => {
            let value = time(binder, written)?;
            let args = vec![Typed::literal(field), cast_to(binder, value, &types::TIMESTAMP)?];
            return calls::function(binder, "__week_number", args);
        }
        _ => {
            let args = vec![Typed::literal(field), expression(binder, written)?];
            return calls::function(binder, "extract", args);
        }
    };
    time(binder, written).and_then(|value| cast_to(binder, value, &to))
}

/// `(start, end) OVERLAPS (start, end)`. An end may be a length.
pub(super) fn overlaps(binder: &mut Binder, left: &ast::Expr, right: &ast::Expr) -> Result<Typed> {
    let mut ends = Vec::new();
    for side in [left, right] {
        let Some(pair) = comparisons::written_row(side).filter(|pair| pair.len() == 2) else {
            return Err(at(Code::Syntax.error("each side of OVERLAPS must be (start, end)"), side));
        };
        let (start, mut end) = (expression(binder, pair[0])?, expression(binder, pair[1])?);
        if end.data_type == types::INTERVAL {
            let start = binder.copy(&start)?;
            end = operators::arithmetic(binder, "+", "__add", start, end)?;
        }
        ends.extend([binder.copy(&start)?, binder.copy(&end)?]);
    }
    let mut to = comparisons::comparison_type(&ends, "OVERLAPS")?;
    if ends.iter().all(Typed::is_untyped) {
        to = types::timestamptz();
    } else if !to.is_temporal() {
        return Err(calls::no_signature("overlaps", &ends));
    }
    let ends = super::typed::all_converted(binder, ends, &to)?;
    // A period with one NULL starts at its other value, and its end is not known.
    let [first, second] = [&ends[..2], &ends[2..]].map(|pair| {
        let is_known =
            algebra::all_of(pair.iter().map(|end| folded(end.clone().is_not_null())).collect());
        let [start, end] =
            ["least", "greatest"].map(|name| algebra::call(name, pair.to_vec(), to.clone()));
        (start, algebra::case(vec![(is_known.clone(), end)], None), is_known)
    });
    let compared =
        |left: &Expr, op, right: &Expr| algebra::compared(left.clone(), op, right.clone());
    let are_known = first.2.clone().and(second.2.clone());
    let starts_inside = |start: &Expr, end: &Expr| {
        algebra::case(
            vec![(compared(start, Operator::Lt, end), lit(true)), (are_known.clone(), lit(false))],
            None,
        )
    };
    let arms = vec![
        (compared(&first.0, Operator::Gt, &second.0), starts_inside(&first.0, &second.1)),
        (compared(&first.0, Operator::Lt, &second.0), starts_inside(&second.0, &first.1)),
        (are_known.clone(), lit(true)),
    ];
    Ok(Typed::test(algebra::case(arms, None)))
}
