//! Variance and standard deviation, from exact sums of the values and of their squares. With no
//! rounding before the end, the textbook formula loses nothing to cancellation.

use std::ops::Deref;

use arrow::datatypes::{DataType, Float64Type};
use num_bigint::{BigInt, Sign};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use viewmill_change::{ChangeBatch, Code, Error, Result};

use super::Accumulator;
use super::cells::{self, Cell};
use super::exact::{self, Exact};
use super::sums::{self, DecimalSum, FloatSum};

pub(super) fn new(sample: bool, root: bool, input: &DataType) -> Box<dyn Accumulator> {
    let scale = match input {
        DataType::Decimal128(_, scale) => *scale as u32,
        _ => 0,
    };
    let spread = move |count: i64, sum: &Exact, squares: &Exact| -> Result<f64> {
        let ((sum, sum_exponent), (squares, squares_exponent)) = (sum.parts(), squares.parts());
        let exponent = squares_exponent.min(2 * sum_exponent);
        let numerator = ((squares * count) << (squares_exponent - exponent))
            - (sum.pow(2) << (2 * sum_exponent - exponent));
        if numerator.sign() == Sign::Minus {
            return Err(Error::missing_row());
        }
        let denominator = BigInt::from(100).pow(scale) * count * (count - i64::from(sample));
        // A root is taken near 1 and scaled after, as the variance itself may not fit a float.
        let halved = if root { (exponent + numerator.bits() as i32) / 4 } else { 0 };
        let variance = exact::wide_ratio(&numerator, &denominator, exponent - 4 * halved);
        let result =
            if root { variance.sqrt() * 2f64.powi(halved) * 2f64.powi(halved) } else { variance };
        sums::finite(result, || Code::Overflow.error("a variance is out of range for DOUBLE"))
    };
    let least = 1 + i64::from(sample);
    match input.is_floating() {
        true => {
            cells::new::<Squared<FloatSum>, Float64Type>(DataType::Float64, None, move |cell| {
                match cell.values.not_finite()? {
                    _ if cell.count() < least => Ok(None),
                    Some(_) => Ok(Some(f64::NAN)),
                    None => spread(cell.count(), &cell.values.sum, &cell.squares).map(Some),
                }
            })
        }
        false => {
            cells::new::<Squared<DecimalSum>, Float64Type>(DataType::Float64, None, move |cell| {
                let enough = cell.count() >= least;
                enough.then(|| spread(cell.count(), &cell.values.sum, &cell.squares)).transpose()
            })
        }
    }
}

/// A value as an integer and a power of two.
trait Split: Copy {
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
struct Squared<C> {
    values: C,
    squares: Exact,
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
