//! COUNT, SUM, AVG and the boolean aggregates, as cells.

use std::ops::Deref;

use arrow::datatypes::{
    DataType, Decimal128Type, Float64Type, Int64Type, IntervalMonthDayNano,
    IntervalMonthDayNanoType, i256,
};
use serde::{Deserialize, Serialize};
use viewmill_change::{ChangeBatch, Code, Error, Result, types};

use super::Accumulator;
use super::cells::{self, Cell, widened};
use super::exact::{self, Exact};
use crate::Aggregate;
use crate::catalog::{decimal, interval};

pub(super) fn count() -> Box<dyn Accumulator> {
    cells::new::<Count, Int64Type>(DataType::Int64, Some(0), |count| Ok(Some(count.0)))
}

/// COUNTIF, BOOL_AND or BOOL_OR, from the number of true values.
pub(super) fn truths(aggregate: &Aggregate, result: DataType) -> Box<dyn Accumulator> {
    let empty = (*aggregate == Aggregate::CountIf).then_some(0);
    let aggregate = aggregate.clone();
    cells::new::<IntegerSum, Int64Type>(result, empty, move |cell| {
        let truths = cell.sum as i64;
        match aggregate {
            _ if !(0..=cell.count).contains(&truths) => Err(Error::missing_row()),
            Aggregate::BoolAnd => Ok(Some((truths == cell.count).into())),
            _ => Ok(Some(truths)),
        }
    })
}

/// SUM, or with `mean` AVG.
pub(super) fn total(mean: bool, input: &DataType, result: DataType) -> Box<dyn Accumulator> {
    let name = format!(
        "{} is out of range for {}",
        if mean { "AVG" } else { "SUM" },
        types::name(&result)
    );
    let code = if result == types::INTERVAL { Code::TimeOverflow } else { Code::Overflow };
    let overflow = move || code.error(&name);
    match (input, &result) {
        (DataType::Float32 | DataType::Float64, _) => {
            cells::new::<FloatSum, Float64Type>(result, None, move |cell| {
                let finite = || finite(cell.sum.over(if mean { cell.count } else { 1 }), &overflow);
                cell.not_finite()?.map_or_else(finite, Ok).map(Some)
            })
        }
        (&DataType::Decimal128(_, from), &DataType::Decimal128(_, to)) => {
            cells::new::<DecimalSum, Decimal128Type>(result, None, move |cell| {
                let sum = cell.sum.to_i128();
                let result = match mean {
                    true => sum.and_then(|sum| decimal::divide(sum, cell.count.into(), to - from)),
                    false => sum.map(i256::from_i128).and_then(decimal::within_digits),
                };
                result.map(Some).ok_or_else(&overflow)
            })
        }
        (DataType::Interval(_), _) => {
            cells::new::<IntervalSum, IntervalMonthDayNanoType>(result, None, move |cell| {
                let result = interval::divide(cell.parts, if mean { cell.count.into() } else { 1 });
                result.map(Some).ok_or_else(&overflow)
            })
        }
        (_, DataType::Float64) => cells::new::<IntegerSum, Float64Type>(result, None, |cell| {
            Ok(Some(exact::narrow_ratio(cell.sum, cell.count, 0)))
        }),
        (_, DataType::Int64) => cells::new::<IntegerSum, Int64Type>(result, None, move |cell| {
            i64::try_from(cell.sum).map(Some).map_err(|_| overflow())
        }),
        // At most 2^63 values of at most 2^63 each have under 38 digits.
        _ => cells::new::<IntegerSum, Decimal128Type>(result, None, |cell| Ok(Some(cell.sum))),
    }
}

pub(super) fn finite(value: f64, overflow: impl Fn() -> Error) -> Result<f64> {
    if value.is_finite() { Ok(value) } else { Err(overflow()) }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Count(i64);

impl Cell for Count {
    type Value = ();

    fn values(changes: &ChangeBatch) -> impl Deref<Target = [()]> {
        vec![(); changes.len()]
    }

    fn add(&mut self, (): (), diff: i64) {
        self.0 += diff;
    }

    fn merge(&mut self, other: Self) {
        self.0 += other.0;
    }

    fn count(&self) -> i64 {
        self.0
    }

    fn is_blank(&self) -> bool {
        self.0 == 0
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[repr(C, packed(8))]
struct IntegerSum {
    sum: i128,
    count: i64,
}

impl Cell for IntegerSum {
    type Value = i64;

    fn values(changes: &ChangeBatch) -> impl Deref<Target = [i64]> {
        widened::<Int64Type>(changes)
    }

    fn add(&mut self, value: i64, diff: i64) {
        self.merge(Self { sum: i128::from(value) * i128::from(diff), count: diff });
    }

    fn merge(&mut self, other: Self) {
        *self = Self { sum: self.sum + other.sum, count: self.count + other.count };
    }

    fn count(&self) -> i64 {
        self.count
    }

    fn is_blank(&self) -> bool {
        self.count == 0 && self.sum == 0
    }
}

/// The sum of decimals' digits, whatever their scale.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct DecimalSum {
    pub sum: Exact,
    pub count: i64,
}

impl Cell for DecimalSum {
    type Value = i128;

    fn values(changes: &ChangeBatch) -> impl Deref<Target = [i128]> {
        match changes.columns()[0].data_type() {
            DataType::Decimal128(..) => widened::<Decimal128Type>(changes),
            _ => widened::<Int64Type>(changes).iter().map(|&value| i128::from(value)).collect(),
        }
    }

    fn add(&mut self, value: i128, diff: i64) {
        self.sum.add_product(value, diff, 0);
        self.count += diff;
    }

    fn merge(&mut self, other: Self) {
        self.sum.merge(other.sum);
        self.count += other.count;
    }

    fn count(&self) -> i64 {
        self.count
    }

    fn is_blank(&self) -> bool {
        self.count == 0 && self.sum.is_zero()
    }
}

/// The sum of the finite values. The others are only counted, so that they can be retracted.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct FloatSum {
    pub sum: Exact,
    pub count: i64,
    /// How many are NaN, infinity and minus infinity.
    others: [i64; 3],
}

impl FloatSum {
    /// The sum, if a value that is not finite decides it.
    pub fn not_finite(&self) -> Result<Option<f64>> {
        match self.others {
            [0, 0, 0] => Ok(None),
            others if others.iter().any(|&count| count < 0) => Err(Error::missing_row()),
            [0, _, 0] => Ok(Some(f64::INFINITY)),
            [0, 0, _] => Ok(Some(f64::NEG_INFINITY)),
            _ => Ok(Some(f64::NAN)),
        }
    }
}

impl Cell for FloatSum {
    type Value = f64;

    fn values(changes: &ChangeBatch) -> impl Deref<Target = [f64]> {
        widened::<Float64Type>(changes)
    }

    fn add(&mut self, value: f64, diff: i64) {
        self.count += diff;
        if value.is_finite() {
            let (mantissa, exponent) = exact::split(value);
            self.sum.add_product(mantissa.into(), diff, exponent);
        } else {
            self.others[usize::from(value > 0.0) + 2 * usize::from(value < 0.0)] += diff;
        }
    }

    fn merge(&mut self, other: Self) {
        self.sum.merge(other.sum);
        self.count += other.count;
        self.others = std::array::from_fn(|kind| self.others[kind] + other.others[kind]);
    }

    fn count(&self) -> i64 {
        self.count
    }

    fn is_blank(&self) -> bool {
        self.count == 0 && self.others == [0; 3] && self.sum.is_zero()
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct IntervalSum {
    parts: interval::Parts,
    count: i64,
}

impl Cell for IntervalSum {
    type Value = IntervalMonthDayNano;

    fn values(changes: &ChangeBatch) -> impl Deref<Target = [IntervalMonthDayNano]> {
        widened::<IntervalMonthDayNanoType>(changes)
    }

    fn add(&mut self, value: IntervalMonthDayNano, diff: i64) {
        let parts = interval::parts(value).map(|part| part * i128::from(diff));
        self.merge(Self { parts, count: diff });
    }

    fn merge(&mut self, other: Self) {
        self.parts = std::array::from_fn(|unit| self.parts[unit] + other.parts[unit]);
        self.count += other.count;
    }

    fn count(&self) -> i64 {
        self.count
    }

    fn is_blank(&self) -> bool {
        self.count == 0 && self.parts == [0; 3]
    }
}
