//! A table's column, and the rules that its values keep however they arrive.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, SchemaRef, Time64MicrosecondType, TimestampMicrosecondType,
};

use crate::{Code, Error, Result, rounded_time, text, types};

/// A column as it was declared or inferred.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Column {
    pub name: String,
    pub data_type: DataType,
    pub not_null: bool,
    /// The `n` of `VARCHAR(n)`.
    pub max_chars: Option<usize>,
    /// The `p` of `TIMESTAMP(p)` and `TIME(p)`, if it is under 6.
    #[serde(default)]
    pub second_digits: Option<u8>,
}

impl Column {
    /// A column that takes every value of its type.
    pub fn new(name: impl Into<String>, data_type: DataType) -> Self {
        Self { name: name.into(), data_type, not_null: false, max_chars: None, second_digits: None }
    }

    pub fn of(schema: &SchemaRef) -> Vec<Column> {
        schema
            .fields()
            .iter()
            .map(|field| Self::new(field.name(), field.data_type().clone()))
            .collect()
    }

    pub fn schema(columns: &[Column]) -> SchemaRef {
        types::schema(columns.iter().map(|column| (&column.name, column.data_type.clone())))
    }

    /// The index of the column called `name`: exactly, or else in any letter case.
    pub fn position<S: AsRef<str>>(names: &[S], name: &str) -> Option<usize> {
        let exact = names.iter().position(|other| other.as_ref() == name);
        exact.or_else(|| {
            let name = name.to_lowercase();
            names.iter().position(|other| other.as_ref().to_lowercase() == name)
        })
    }

    /// The positions of a primary key's columns, which are made NOT NULL.
    pub fn make_key(columns: &mut [Column], key: &[String]) -> Result<Vec<usize>> {
        let names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
        let position = |name: &String| {
            let missing = || {
                Code::UndefinedColumn
                    .error(format!("key column \"{name}\" does not exist"))
                    .suggesting(name, &names)
            };
            let position = Self::position(&names, name).ok_or_else(missing)?;
            columns[position].not_null = true;
            Ok(position)
        };
        key.iter().map(position).collect()
    }

    /// Values of its type as it stores them, with no more digits of a second than it declares.
    pub fn rounded(&self, values: ArrayRef) -> ArrayRef {
        fn round<T: ArrowPrimitiveType<Native = i64>>(values: &ArrayRef, digits: u8) -> ArrayRef {
            let has_date = *values.data_type() != types::TIME;
            let times = values
                .as_primitive::<T>()
                .unary::<_, T>(|time| rounded_time(time, digits, has_date));
            Arc::new(times.with_data_type(values.data_type().clone()))
        }
        match self.second_digits {
            Some(digits) if self.data_type == types::TIME => {
                round::<Time64MicrosecondType>(&values, digits)
            }
            Some(digits) => round::<TimestampMicrosecondType>(&values, digits),
            None => values,
        }
    }

    /// Whether a value of its type can break a rule.
    pub fn has_rules(&self) -> bool {
        self.not_null || self.max_chars.is_some()
    }

    /// The rows of `values` that break a rule, each with the cause.
    pub fn violations(&self, values: &ArrayRef) -> Vec<(usize, Error)> {
        let mut found = Vec::new();
        if self.not_null && values.null_count() > 0 {
            let error = self.blame(Code::NotNull.error("NULL is not allowed"));
            let nulls = (0..values.len()).filter(|&row| values.is_null(row));
            found.extend(nulls.map(|row| (row, error.clone())));
        }
        if let Some(max) = self.max_chars {
            for (row, value) in values.as_string::<i32>().iter().enumerate() {
                if value.is_some_and(|value| value.len() > max && value.chars().count() > max) {
                    let value = text::excerpt(values, row);
                    let error =
                        Code::TooLong.error(format!("{value} is too long for VARCHAR({max})"));
                    found.push((row, self.blame(error)));
                }
            }
        }
        found
    }

    /// Names this column in `error`.
    pub fn check_distinct(columns: &[Column]) -> Result<()> {
        let repeats =
            |at: &usize| columns[..*at].iter().any(|other| other.name == columns[*at].name);
        let repeated = (0..columns.len()).find(repeats).map(|at| &columns[at].name);
        repeated.map_or(Ok(()), |name| {
            Err(Code::DuplicateColumn.error(format!("column \"{name}\" is given twice")))
        })
    }

    pub fn blame(&self, error: Error) -> Error {
        error.at(format_args!("column \"{}\"", self.name))
    }
}
