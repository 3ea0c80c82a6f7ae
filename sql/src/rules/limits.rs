//! How a limit that is computed from `now()` moves with the clock, such as the start of today.

use arrow::datatypes::{DataType, IntervalMonthDayNano};
use datafusion_common::ScalarValue;
use datafusion_expr::{Expr, lit};
use viewmill_change::types;
use viewmill_plan::catalog::{ZONE_GRAIN_MICROS, with_signature};
use viewmill_plan::function::Applied;

use super::clock::has_now;
use crate::algebra::{self, is_call, rewritten};

#[derive(Clone, Copy, PartialEq)]
enum Course {
    /// It never goes back.
    Rising,
    /// It may go back within a day, as local time does in autumn, but its day never does.
    Wavering,
    /// It never goes back, and is always a midnight.
    Daily,
    /// It lies some hours from a limit that is `Daily`, so no change of the clocks can undo its steps.
    NearlyDaily,
}

/// One step from `now()` to a limit.
struct Step<'a> {
    name: &'static str,
    zone: Option<&'a str>,
    args: &'a [Expr],
    returns: &'a DataType,
}

impl<'a> Step<'a> {
    fn of(expr: &'a Expr) -> Option<Self> {
        let (call, args) = Applied::of(expr)?;
        let (name, returns) = (call.function.name, &call.returns);
        if name != "__zoned" {
            return Some(Self { name, zone: None, args, returns });
        }
        let name = with_signature(text(&args[0])?)?.name;
        Some(Self { name, zone: text(&args[1]), args: &args[2..], returns })
    }

    /// What it adds to its first argument, if it is an addition or a subtraction.
    fn shift(&self) -> Option<IntervalMonthDayNano> {
        let by = match self.args.get(1)?.as_literal()? {
            ScalarValue::IntervalMonthDayNano(interval) => (*interval)?,
            ScalarValue::Int64(days) => IntervalMonthDayNano::new(0, (*days)?.try_into().ok()?, 0),
            ScalarValue::Int32(days) => IntervalMonthDayNano::new(0, (*days)?, 0),
            _ => return None,
        };
        match self.name {
            "__add" => Some(by),
            "__subtract" => by.checked_neg(),
            _ => None,
        }
    }
}

fn text(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str()?
}

pub(crate) fn common_divisor(a: i64, b: i64) -> i64 {
    if b == 0 { a.abs() } else { common_divisor(b, a % b) }
}

/// If `limit` never goes back, a time at whose multiples alone it moves.
pub(super) fn grain(limit: &Expr) -> Option<i64> {
    let mut grain = ZONE_GRAIN_MICROS;
    let mut is_stepped = false;
    let course = course(limit, &mut grain, &mut is_stepped)?;
    (course != Course::Wavering).then_some(if is_stepped { grain } else { 1 })
}

fn course(limit: &Expr, grain: &mut i64, is_stepped: &mut bool) -> Option<Course> {
    use Course::{Daily, NearlyDaily, Rising, Wavering};
    if is_call(limit, "now") {
        return Some(Rising);
    }
    let step = Step::of(limit)?;
    let mut moving = step.args.iter().filter(|arg| arg.as_literal().is_none());
    let input = moving.next().filter(|input| has_now(input) && moving.next().is_none())?;
    let before = course(input, grain, is_stepped)?;
    let from_instant = types::is_instant(&algebra::type_of(input, &algebra::schema([])));
    let changes_zone = step.zone.is_some() || step.name != "__cast";
    Some(match step.name {
        "__cast" if *step.returns == DataType::Date32 => {
            *is_stepped = true;
            Daily
        }
        "__cast" | "timezone" | "__local_in" | "__instant_in"
            if matches!(step.returns, DataType::Timestamp(..)) =>
        {
            match (before, from_instant) {
                _ if !changes_zone => before,
                (Daily, false) => Daily,
                (Daily, true) | (NearlyDaily, _) => NearlyDaily,
                (Rising, true) => Wavering,
                _ => return None,
            }
        }
        // Under a third argument, the day that wavers may be that of another zone.
        "date_trunc" | "__period_start" if before != Wavering || step.args.len() == 2 => {
            *is_stepped = true;
            let unit = text(&step.args[0])?.to_lowercase();
            let length = match unit.trim_end_matches('s') {
                "day" | "month" | "quarter" | "year" | "isoweek" | "isoyear" => return Some(Daily),
                week if week.starts_with("week") => return Some(Daily),
                "hour" => ZONE_GRAIN_MICROS,
                "minute" => 60_000_000,
                "second" => 1_000_000,
                _ => return None,
            };
            *grain = common_divisor(*grain, length);
            Some(before).filter(|before| *before != Wavering)?
        }
        _ => {
            let by = step.shift()?;
            *grain = common_divisor(*grain, by.nanoseconds / 1000);
            let is_by_calendar = by.months != 0 || by.days != 0 && step.zone.is_some();
            match (before, by.nanoseconds != 0) {
                (Daily, true) => NearlyDaily,
                (Rising | NearlyDaily, _) if !is_by_calendar => before,
                (Rising | NearlyDaily | Wavering, false) => Wavering,
                (Daily, false) => Daily,
                _ => return None,
            }
        }
    })
}

/// If `limit` starts from some days before or after `now()` by a zone's clocks: that zone, the days,
/// and the limit as it would be without them.
pub(super) fn local_days(limit: &Expr) -> Option<(String, i64, Expr)> {
    let mut found = Vec::new();
    let rest = rewritten(limit.clone(), |part| {
        let Some(step) = Step::of(&part) else { return part };
        match (step.zone, step.shift()) {
            (Some(zone), Some(by)) if by.months == 0 && is_call(&step.args[0], "now") => {
                found.push((zone.to_string(), i64::from(by.days)));
                let hours = lit(ScalarValue::new_interval_mdn(0, 0, by.nanoseconds));
                algebra::resolved("__add", vec![step.args[0].clone(), hours], &algebra::schema([]))
                    .unwrap_or(part)
            }
            _ => part,
        }
    });
    let [(zone, days)] = found.try_into().ok()?;
    Some((zone, days, rest))
}
