//! Builds the results of `SHOW`, `DESCRIBE` and the system tables.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Float64Array, Int32Array, Int64Array, ListArray,
    RecordBatch, StringArray, TimestampMicrosecondArray,
};
use arrow::datatypes::Int64Type;
use viewmill_catalog::{Entry, Search};
use viewmill_change::types;
use viewmill_sql::Rows;

/// Builds a result with one row for each of some items, a column at a time.
pub(crate) struct Listing<T> {
    items: Vec<T>,
    columns: Vec<(String, ArrayRef)>,
}

impl<T> Listing<T> {
    pub fn of(items: impl IntoIterator<Item = T>) -> Self {
        Self { items: items.into_iter().collect(), columns: Vec::new() }
    }

    pub fn maybe(mut self, name: &str, value: impl Fn(&T) -> Option<String>) -> Self {
        self.columns
            .push((name.into(), Arc::new(self.items.iter().map(value).collect::<StringArray>())));
        self
    }

    pub fn text<S: ToString>(self, name: &str, value: impl Fn(&T) -> S) -> Self {
        self.maybe(name, |item| Some(value(item).to_string()))
    }

    pub fn flag(mut self, name: &str, value: impl Fn(&T) -> Option<bool>) -> Self {
        self.columns
            .push((name.into(), Arc::new(self.items.iter().map(value).collect::<BooleanArray>())));
        self
    }

    /// From microseconds since 1970.
    pub fn time(mut self, name: &str, value: impl Fn(&T) -> Option<i64>) -> Self {
        self.columns.push((
            name.into(),
            Arc::new(self.items.iter().map(value).collect::<TimestampMicrosecondArray>()),
        ));
        self
    }

    pub fn number(mut self, name: &str, value: impl Fn(&T) -> Option<i64>) -> Self {
        self.columns
            .push((name.into(), Arc::new(self.items.iter().map(value).collect::<Int64Array>())));
        self
    }

    pub fn numbers(mut self, name: &str, value: impl Fn(&T) -> Vec<i64>) -> Self {
        let lists = self.items.iter().map(|item| Some(value(item).into_iter().map(Some)));
        self.columns.push((
            name.into(),
            Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists)),
        ));
        self
    }

    /// As [`Self::time`], with a time zone.
    pub fn instant(mut self, name: &str, value: impl Fn(&T) -> Option<i64>) -> Self {
        let values = self.items.iter().map(value).collect::<TimestampMicrosecondArray>();
        self.columns.push((name.into(), Arc::new(values.with_timezone(types::UTC))));
        self
    }

    pub fn small_number(mut self, name: &str, value: impl Fn(&T) -> Option<i32>) -> Self {
        self.columns
            .push((name.into(), Arc::new(self.items.iter().map(value).collect::<Int32Array>())));
        self
    }

    pub fn fraction(mut self, name: &str, value: impl Fn(&T) -> Option<f64>) -> Self {
        self.columns
            .push((name.into(), Arc::new(self.items.iter().map(value).collect::<Float64Array>())));
        self
    }

    pub fn bytes(mut self, name: &str, value: impl Fn(&T) -> &[u8]) -> Self {
        self.columns.push((
            name.into(),
            Arc::new(BinaryArray::from_iter_values(self.items.iter().map(value))),
        ));
        self
    }

    /// The three parts of a name.
    pub fn named(self, search: &Search, entry: impl Fn(&T) -> &Entry) -> Self {
        self.text("table_catalog", |item| {
            search.shown_catalog(&entry(item).name.catalog).to_string()
        })
        .text("table_schema", |item| entry(item).name.schema.clone())
        .text("table_name", |item| entry(item).name.name.clone())
    }

    /// Has the columns from `first` on be NULL for the items that are not `shown`.
    pub fn only_for(mut self, first: &str, shown: impl Fn(&T) -> bool) -> Self {
        let hidden = BooleanArray::from_iter(self.items.iter().map(|item| Some(!shown(item))));
        for (_, values) in self.columns.iter_mut().skip_while(|(name, _)| name != first) {
            *values = arrow::compute::nullif(values, &hidden)
                .expect("each column has a value for each item");
        }
        self
    }

    pub fn rows(self) -> Rows {
        let batch = RecordBatch::try_from_iter_with_nullable(
            self.columns.into_iter().map(|(name, values)| (name, values, true)),
        );
        let batch = batch.expect("each column has a value for each item");
        Rows::new(batch.schema(), vec![batch])
    }
}
