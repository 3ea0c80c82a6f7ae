//! Rounding to a number of decimal places. That of decimals and integers is exact.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use viewmill_change::Result;
use viewmill_change::types::MAX_DIGITS;

use super::doubles::positive_nan;
use super::exact::Exact;
use crate::catalog::arguments::Arguments;
use crate::catalog::arithmetic::out_of_range;
use crate::catalog::decimal::{self, Size};
use crate::catalog::function::Given;

/// A result gets this many places if they are asked for, even at the cost of digits before the point.
const ASSURED_PLACES: i64 = 18;

/// More places than this, either way, give the same result as this many for any number.
const FAR_PLACES: i64 = 400;

/// From here on, a DOUBLE has no fraction.
const WHOLE_DOUBLES: f64 = (1_u64 << 52) as f64;

#[derive(Clone, Copy)]
pub(super) enum Rounding {
    /// To the nearest number, with a half going away from zero.
    Nearest,
    Truncate,
    Floor,
    Ceiling,
}

/// The type of a rounded decimal. Its scale is the number of places, if that is a constant.
pub(super) fn decimal_type(given: &[Given]) -> DataType {
    let size = Size::of(&given[0].data_type);
    let places = match given.get(1) {
        Some(places) => places.integer().unwrap_or(size.scale.into()),
        None => 0,
    };
    let room = i64::from(MAX_DIGITS) - size.whole_digits();
    let scale = places.clamp(0, room.max(size.scale.into()).max(ASSURED_PLACES));
    // Rounding up can carry into another digit.
    Size::new(size.whole_digits() + 1, scale as i8).data_type()
}

impl Rounding {
    pub fn decimals(self, call: &Arguments) -> Result<ArrayRef> {
        let from = i64::from(decimal::scale_of(call, 0));
        let to = i64::from(Size::of(call.returns).scale);
        let round = |digits: i128, places: i64| {
            self.digits(digits, from, places, to).ok_or_else(decimal::overflow)
        };
        match call.values.len() {
            1 => call.map1(|digits: i128| round(digits, 0)),
            _ => call.map2(round),
        }
    }

    pub fn integers<T: Exact>(self, call: &Arguments) -> Result<ArrayRef> {
        call.map2(|number: T, places: i64| {
            let rounded = self.digits(number.into(), 0, places, 0);
            rounded
                .and_then(|wide| T::try_from(wide).ok())
                .ok_or_else(|| out_of_range(call.returns))
        })
    }

    /// Rounds `digits` of scale `from` to `places`, and gives them at scale `to`, if they fit.
    fn digits(self, digits: i128, from: i64, places: i64, to: i64) -> Option<i128> {
        let places = places.clamp(-FAR_PLACES, from);
        let Some(unit) = decimal::power_of_ten(from - places) else {
            return Some(0);
        };
        let kept = digits / unit;
        let rest = digits - kept * unit;
        let goes_away = match self {
            Self::Nearest => rest.abs() >= unit - rest.abs(),
            Self::Truncate => false,
            Self::Floor => rest < 0,
            Self::Ceiling => rest > 0,
        };
        let kept = if goes_away { kept + rest.signum() } else { kept };
        if kept == 0 {
            return Some(0);
        }
        kept.checked_mul(decimal::power_of_ten(to - places)?).filter(|&all| decimal::fits(all))
    }
}

/// A half goes away from zero, as it does where PostgreSQL rounds to places, which is in decimals.
pub(super) fn round_double(x: f64, places: i64) -> Result<f64> {
    to_places(x, places, f64::round)
}

pub(super) fn trunc_double(x: f64, places: i64) -> Result<f64> {
    to_places(x, places, f64::trunc)
}

fn to_places(x: f64, places: i64, to_whole: impl Fn(f64) -> f64) -> Result<f64> {
    if !x.is_finite() || x == 0.0 {
        return Ok(positive_nan(x));
    }
    let unit = 10_f64.powi(places.clamp(-FAR_PLACES, FAR_PLACES).abs() as i32);
    let scaled = if places < 0 { x / unit } else { x * unit };
    if scaled.abs() >= WHOLE_DOUBLES {
        return Ok(x);
    }
    let whole = to_whole(scaled);
    if whole == 0.0 {
        return Ok(whole);
    }
    let result = if places < 0 { whole * unit } else { whole / unit };
    if result.is_infinite() {
        return Err(out_of_range(&DataType::Float64));
    }
    Ok(result)
}
