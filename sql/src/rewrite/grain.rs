//! Grains of time. Where a view keeps only the day of a time, the day can stand in for the time in
//! its month or year, or in a comparison with a midnight; not in its hour, and a week in no month.

use arrow::datatypes::DataType;
use chrono::{DateTime, Datelike};
use datafusion_common::{DFSchema, ScalarValue};
use datafusion_expr::{Expr, Operator};
use viewmill_change::DAY_MICROS;

use crate::algebra::type_of;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Grain {
    /// Counted from 1970.
    Micros(i64),
    Week,
    Months(u32),
}

impl Grain {
    fn named(unit: &Expr) -> Option<Self> {
        Some(match unit.as_literal()?.try_as_str()??.to_lowercase().as_str() {
            "second" => Self::Micros(1_000_000),
            "minute" => Self::Micros(60_000_000),
            "hour" => Self::Micros(3_600_000_000),
            "day" => Self::Micros(DAY_MICROS),
            "week" => Self::Week,
            "month" => Self::Months(1),
            "quarter" => Self::Months(3),
            "year" => Self::Months(12),
            _ => return None,
        })
    }

    /// Whether each of its spans lies within one of `coarse`'s.
    pub fn nests_in(self, coarse: Self) -> bool {
        match (self, coarse) {
            (Self::Micros(fine), Self::Micros(coarse)) => coarse % fine == 0,
            (Self::Micros(fine), _) => DAY_MICROS % fine == 0,
            (Self::Months(fine), Self::Months(coarse)) => coarse % fine == 0,
            _ => self == coarse,
        }
    }

    fn starts_at(self, micros: i64) -> bool {
        let day = DateTime::from_timestamp_micros(micros).filter(|_| micros % DAY_MICROS == 0);
        match self {
            Self::Micros(length) => micros % length == 0,
            Self::Week => day.is_some_and(|day| day.weekday() == chrono::Weekday::Mon),
            Self::Months(count) => {
                day.is_some_and(|day| day.day() == 1 && day.month0() % count == 0)
            }
        }
    }
}

/// The time that `expr` is cast from, if the cast is from one kind of time to another.
fn cast_from<'a>(expr: &'a Expr, schema: &DFSchema) -> Option<&'a Expr> {
    let inner = match expr {
        Expr::ScalarFunction(call) if call.name() == "__cast" => &call.args[0],
        _ => return None,
    };
    let is_time =
        |expr: &Expr| matches!(type_of(expr, schema), DataType::Date32 | DataType::Timestamp(..));
    (is_time(expr) && is_time(inner)).then_some(inner)
}

/// The time that `expr` is the start of the span of, and the grain. None is the time itself.
pub(super) fn floor<'a>(expr: &'a Expr, schema: &DFSchema) -> (&'a Expr, Option<Grain>) {
    let (inner, grain) = match (expr, cast_from(expr, schema)) {
        (_, Some(inner)) if type_of(expr, schema) == DataType::Date32 => {
            (inner, Grain::Micros(DAY_MICROS))
        }
        (_, Some(inner)) => return floor(inner, schema),
        (Expr::ScalarFunction(call), _) => match (call.name(), &call.args[..]) {
            ("date_trunc", [unit, time]) if let Some(grain) = Grain::named(unit) => (time, grain),
            (
                "date_bin",
                [Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(length)), _), time],
            ) if length.months == 0
                && let Some(days) = i64::from(length.days).checked_mul(DAY_MICROS)
                && let Some(micros @ 1..) = days.checked_add(length.nanoseconds / 1000) =>
            {
                (time, Grain::Micros(micros))
            }
            _ => return (expr, None),
        },
        _ => return (expr, None),
    };
    match floor(inner, schema) {
        (time, None) => (time, Some(grain)),
        (time, Some(fine)) if fine.nests_in(grain) => (time, Some(grain)),
        (time, Some(coarse)) if grain.nests_in(coarse) => (time, Some(coarse)),
        _ => (inner, Some(grain)),
    }
}

/// The operand of `expr` for which the start of its span of `grain` could stand, if there is one.
pub(super) fn blurred_operand<'a>(
    expr: &'a Expr,
    grain: Grain,
    schema: &DFSchema,
) -> Option<&'a Expr> {
    let within = |coarse: Option<Grain>| coarse.is_some_and(|coarse| grain.nests_in(coarse));
    match expr {
        Expr::IsNull(time) | Expr::IsNotNull(time) => Some(time),
        Expr::BinaryExpr(pair) => {
            let (micros, is_date) = match *pair.right.as_literal()? {
                ScalarValue::TimestampMicrosecond(micros, _) => (micros?, false),
                ScalarValue::Date32(days) => (i64::from(days?).checked_mul(DAY_MICROS)?, true),
                _ => return None,
            };
            // To be after a date is to be at or after the next.
            let edge = match pair.op {
                Operator::GtEq | Operator::Lt => micros,
                Operator::Gt | Operator::LtEq if is_date => micros.checked_add(DAY_MICROS)?,
                _ => return None,
            };
            (grain.starts_at(edge)
                && (!is_date
                    || grain.nests_in(Grain::Micros(DAY_MICROS))
                    || !matches!(grain, Grain::Micros(_))))
            .then_some(&pair.left)
        }
        Expr::ScalarFunction(call) if ["date_part", "extract"].contains(&call.name()) => {
            let part = match call.args[0].as_literal()?.try_as_str()??.to_lowercase().as_str() {
                "dow" | "isodow" | "doy" => Some(Grain::Micros(DAY_MICROS)),
                // This field has the fraction too.
                "second" => None,
                _ => Grain::named(&call.args[0]),
            };
            within(part).then_some(&call.args[1])
        }
        Expr::ScalarFunction(call)
            if ["date_trunc", "date_bin"].contains(&call.name()) && call.args.len() == 2 =>
        {
            let bare = Expr::ScalarFunction(datafusion_expr::expr::ScalarFunction::new_udf(
                call.func.clone(),
                vec![call.args[0].clone(), Expr::default()],
            ));
            within(floor(&bare, schema).1).then_some(&call.args[1])
        }
        _ => cast_from(expr, schema).filter(|_| {
            type_of(expr, schema) == DataType::Date32 && within(Some(Grain::Micros(DAY_MICROS)))
        }),
    }
}
