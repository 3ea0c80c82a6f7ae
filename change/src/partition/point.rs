//! One value of a partition's key, in a form that sorts and lasts.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Date32Type, Int64Type};
use serde::{Deserialize, Serialize};

use crate::{Result, cast_or_null, day_of, midnight, types};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Point {
    Null,
    /// An integer, a truth, or a date or time in microseconds.
    Number(i64),
    Text(String),
    /// `MAXVALUE`.
    Top,
}

/// With no points, it is below every other.
pub type Key = Vec<Point>;

impl Point {
    /// `values` as BIGINT or TEXT, which is what [`Self::at`] reads.
    pub(super) fn plain(values: &ArrayRef) -> Result<ArrayRef> {
        Ok(match values.data_type() {
            DataType::Utf8 => values.clone(),
            &types::UUID => crate::cast(values, &DataType::Utf8)?,
            DataType::Date32 => {
                let micros = |days: i32| midnight(days).unwrap_or(i64::MIN);
                Arc::new(values.as_primitive::<Date32Type>().unary::<_, Int64Type>(micros))
            }
            _ => cast(values, &DataType::Int64)?,
        })
    }

    pub(super) fn at(plain: &ArrayRef, row: usize) -> Self {
        match plain.as_string_opt::<i32>() {
            _ if plain.is_null(row) => Self::Null,
            Some(texts) => Self::Text(texts.value(row).into()),
            None => Self::Number(plain.as_primitive::<Int64Type>().value(row)),
        }
    }

    /// `points` as values of a type. One that it cannot hold is NULL.
    pub(super) fn values<'a>(
        points: impl Iterator<Item = &'a Self>,
        data_type: &DataType,
    ) -> Result<ArrayRef> {
        if matches!(*data_type, DataType::Utf8 | types::UUID) {
            let text =
                |point: &'a Self| if let Self::Text(text) = point { Some(text) } else { None };
            return cast_or_null(
                &(Arc::new(points.map(text).collect::<StringArray>()) as ArrayRef),
                data_type,
            );
        }
        let stored = |number: i64| {
            if *data_type == DataType::Date32 { day_of(number).into() } else { number }
        };
        let numbers = points.map(|point| point.number().map(stored));
        Ok(cast(&numbers.collect::<Int64Array>(), data_type)?)
    }

    pub fn number(&self) -> Option<i64> {
        if let Self::Number(number) = self { Some(*number) } else { None }
    }

    /// The least point above it. NULL is above nothing, so that it never grows old.
    pub(super) fn successor(&self) -> Self {
        match self {
            Self::Number(number) => number.checked_add(1).map_or(Self::Top, Self::Number),
            Self::Text(text) => Self::Text(format!("{text}\0")),
            Self::Null | Self::Top => Self::Top,
        }
    }
}
