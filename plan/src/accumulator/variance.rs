//! Variance and standard deviation, from exact sums of the values and of their squares. With no
//! rounding before the end, the textbook formula loses nothing to cancellation.

use std::ops::Deref;

use arrow::datatypes::{DataType, Float64Type};
use num_bigint::BigInt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use viewmill_change::{ChangeBatch, Code, Error, Result};

use super::Accumulator;
use super::cells::{self, Cell};
use super::exact::{self, Dyadic, Exact};
use super::sums::{self, DecimalSum, FloatSum};

pub(super) fn new(sample: bool, root: bool, input: &DataType) -> Box<dyn Accumulator> {
    let scale = match input {
        DataType::Decimal128(_, scale) => *scale as u32,
        _ => 0,
    };
    let finish = move |count: i64, spread: Dyadic| -> Result<Option<f64>> {
        let pairs =
            Dyadic::whole(BigInt::from(100).pow(scale) * count * (count - i64::from(sample)));
        // A root is taken near 1 and scaled after, as the variance itself may not fit a float.
        let halved = if root { (spread.1 + spread.0.bits() as i32) / 4 } else { 0 };
        let rooted = |variance: f64| {
            if root { variance.sqrt() * 2f64.powi(halved) * 2f64.powi(halved) } else { variance }
        };
        let result = Dyadic(spread.0, spread.1 - 4 * halved).over(&pairs).map(rooted);
        result
            .map(|result| {
                sums::finite(result, || {
                    Code::Overflow.error("a variance is out of range for DOUBLE")
                })
            })
            .transpose()
    };
    match input.is_floating() {
        true => {
            cells::new::<Squared<FloatSum>, Float64Type>(DataType::Float64, None, move |cell| {
                match cell.values.not_finite()? {
                    Some(_) => Ok((cell.count() > i64::from(sample)).then_some(f64::NAN)),
                    None => finish(cell.count(), cell.spread(&cell.values.sum.value())?),
                }
            })
        }
        false => {
            cells::new::<Squared<DecimalSum>, Float64Type>(DataType::Float64, None, move |cell| {
                finish(cell.count(), cell.spread(&cell.values.sum.value())?)
            })
        }
    }
}

/// A value as an integer and a power of two.
pub(super) trait Split: Copy {
    fn split(self) -> (i128, i32);
}

impl Split for i128 {
    fn split(self) -> (i128, i32) {
        (self, 0)
    }
}

impl Split for f64 {
    fn split(self) -> (i128, i32) {
        let (mantissa, exponent) = exact::split(if self.is_finite() { self } else { 0.0 });
        (mantissa.into(), exponent)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(bound = "C: Serialize + DeserializeOwned")]
pub(super) struct Squared<C> {
    pub values: C,
    squares: Exact,
}

impl<C: Cell> Squared<C> {
    /// The count times the sum of the squared distances from the mean, given the values' `sum`.
    pub fn spread(&self, sum: &Dyadic) -> Result<Dyadic> {
        let spread =
            Dyadic::whole(self.values.count()).times(&self.squares.value()).minus(&sum.times(sum));
        if spread.is_negative() { Err(Error::missing_row()) } else { Ok(spread) }
    }
}

impl<C: Cell<Value: Split>> Cell for Squared<C> {
    type Value = C::Value;

    fn values(changes: &ChangeBatch) -> impl Deref<Target = [C::Value]> {
        C::values(changes)
    }

    fn add(&mut self, value: C::Value, diff: i64) {
        self.values.add(value, diff);
        let (mantissa, exponent) = value.split();
        match mantissa.checked_mul(mantissa) {
            Some(square) => self.squares.add_product(square, diff, 2 * exponent),
            None => self.squares.add_wide(BigInt::from(mantissa).pow(2) * diff, 2 * exponent),
        }
    }

    fn merge(&mut self, other: Self) {
        self.values.merge(other.values);
        self.squares.merge(other.squares);
    }

    fn count(&self) -> i64 {
        self.values.count()
    }

    fn is_blank(&self) -> bool {
        self.values.is_blank() && self.squares.is_zero()
    }
}
