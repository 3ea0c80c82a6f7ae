//! The values of a query on `pg_catalog`. Text takes the type of whatever it meets.

use std::cmp::Ordering;
use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::datatypes::DataType;
use viewmill_change::{Code, Result, convert, types};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Value {
    Bool(bool),
    Int(i64),
    Text(Rc<str>),
    /// A `regclass` or the like, which is compared as its number and shown as its name.
    Named(i64, Rc<str>),
    Array(Vec<Value>),
    /// An element and its place, as `_pg_expandarray` gives them.
    Placed(Box<Value>, i64),
    /// Last, as PostgreSQL sorts it.
    Null,
}

impl From<bool> for Value {
    fn from(truth: bool) -> Self {
        Self::Bool(truth)
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Int(number)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, T::into)
    }
}

impl Value {
    pub fn text(&self) -> Option<String> {
        Some(match self {
            Self::Null => return None,
            Self::Bool(truth) => truth.to_string(),
            Self::Int(number) => number.to_string(),
            Self::Text(text) | Self::Named(_, text) => text.to_string(),
            Self::Array(values) => format!(
                "{{{}}}",
                Vec::from_iter(values.iter().map(|value| value.text().unwrap_or("NULL".into())))
                    .join(",")
            ),
            Self::Placed(value, place) => format!("({},{place})", value.text().unwrap_or_default()),
        })
    }

    fn mismatch<T>(&self, wanted: &str) -> Result<T> {
        Err(Code::BadText
            .error(format!("\"{}\" is not a valid {wanted}", self.text().unwrap_or_default())))
    }

    pub fn int(&self) -> Result<Option<i64>> {
        match self {
            Self::Null => Ok(None),
            Self::Int(number) | Self::Named(number, _) => Ok(Some(*number)),
            Self::Bool(truth) => Ok(Some((*truth).into())),
            Self::Text(text) if let Ok(number) = text.trim().parse() => Ok(Some(number)),
            _ => self.mismatch("integer"),
        }
    }

    pub fn truth(&self) -> Result<Option<bool>> {
        match self {
            Self::Null => Ok(None),
            Self::Bool(truth) => Ok(Some(*truth)),
            Self::Text(text)
                if ["t", "true", "f", "false"].contains(&text.to_lowercase().as_str()) =>
            {
                Ok(Some(text.starts_with(['t', 'T'])))
            }
            _ => self.mismatch("boolean"),
        }
    }

    pub fn elements(&self) -> Result<Option<Vec<Value>>> {
        match self {
            Self::Null => Ok(None),
            Self::Array(values) => Ok(Some(values.clone())),
            Self::Text(text) => {
                let list = convert(
                    &(Arc::new(StringArray::from(vec![&**text])) as ArrayRef),
                    &types::list(DataType::Utf8),
                )?;
                Ok(Some(
                    list.as_list::<i32>()
                        .values()
                        .as_string::<i32>()
                        .iter()
                        .map(Value::from)
                        .collect(),
                ))
            }
            _ => self.mismatch("array"),
        }
    }

    /// None if either is NULL.
    pub fn compare(&self, other: &Self) -> Result<Option<Ordering>> {
        let either = |test: fn(&Self) -> bool| test(self) || test(other);
        Ok(Some(match () {
            _ if either(|value| *value == Self::Null) => return Ok(None),
            _ if either(|value| matches!(value, Self::Bool(_))) => {
                self.truth()?.cmp(&other.truth()?)
            }
            _ if either(|value| matches!(value, Self::Int(_))) => self.int()?.cmp(&other.int()?),
            _ if either(|value| matches!(value, Self::Named(..))) => self.text().cmp(&other.text()),
            _ => self.cmp(other),
        }))
    }
}
