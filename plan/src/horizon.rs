//! How far event time has got in some column of a plan, as a function of its tables' watermarks.
//!
//! A column's *horizon* is a time that no later change has a value before. State whose time is before
//! it can never be touched again, and so is let go. These types are part of the stored format.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, TimestampMicrosecondArray};
use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};
use viewmill_change::event_time::{END_OF_TIME, Watermarks, micros_of};
use viewmill_change::{Error, RelationId, Result, convert};

use crate::Scalar;

/// The horizon before any row has come.
pub const NO_TIME: i64 = i64::MIN;

/// The earliest of some times, each of which is worked out from one table's watermark.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Horizon(Vec<(RelationId, Vec<TimeStep>)>);

/// A function of a time that never gives less for a later one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TimeStep {
    Add(i64),
    /// Back to a multiple of so many microseconds.
    Floor(i64),
    /// An expression over one column of this type.
    Apply(Scalar, DataType),
}

/// The rows of an operator's state that it may let go: those whose `column` is before the horizon.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Expiry {
    /// The side of a join whose rows are meant, and otherwise zero.
    pub side: u8,
    pub column: usize,
    pub horizon: Horizon,
}

impl TimeStep {
    fn apply(&self, time: i64) -> Option<i64> {
        match self {
            Self::Add(micros) => time.checked_add(*micros),
            Self::Floor(micros) => time.checked_sub(time.rem_euclid(*micros)),
            Self::Apply(scalar, from) => Error::catch(|| evaluate(scalar, from, time)).ok()?,
        }
    }
}

fn evaluate(scalar: &Scalar, from: &DataType, time: i64) -> Result<Option<i64>> {
    let times: ArrayRef = Arc::new(TimestampMicrosecondArray::from(vec![time]));
    let compiled = scalar.compile(&Scalar::schema(std::slice::from_ref(from)))?;
    let result = compiled.evaluate_columns(&[convert(&times, from)?], 1)?;
    Ok(result.is_valid(0).then(|| micros_of(&result)[0]))
}

impl Horizon {
    /// The watermark of a table.
    pub fn of(table: RelationId) -> Self {
        Self(vec![(table, Vec::new())])
    }

    pub fn then(mut self, step: TimeStep) -> Self {
        if step != TimeStep::Add(0) {
            self.0.iter_mut().for_each(|(_, steps)| steps.push(step.clone()));
        }
        self
    }

    /// What it was when the watermarks were so much earlier.
    pub fn earlier(mut self, micros: i64) -> Self {
        self.0.iter_mut().for_each(|(_, steps)| steps.insert(0, TimeStep::Add(-micros)));
        self
    }

    /// The earlier of the two.
    pub fn least(mut self, other: Self) -> Self {
        for term in other.0 {
            if !self.0.contains(&term) {
                self.0.push(term);
            }
        }
        self
    }

    pub fn tables(&self) -> impl Iterator<Item = RelationId> {
        self.0.iter().map(|(table, _)| *table)
    }

    /// Its time under some `watermarks`. It is [`NO_TIME`] where that cannot be worked out.
    pub fn at(&self, watermarks: &Watermarks) -> i64 {
        let term = |(table, steps): &(RelationId, Vec<TimeStep>)| match *watermarks.get(table)? {
            END_OF_TIME => Some(END_OF_TIME),
            watermark => steps.iter().try_fold(watermark, |time, step| step.apply(time)),
        };
        self.0.iter().map(|each| term(each).unwrap_or(NO_TIME)).min().unwrap_or(NO_TIME)
    }
}
