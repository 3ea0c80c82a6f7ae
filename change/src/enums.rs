//! Enums. A column of one is a struct whose only field holds each value's place among the labels, so
//! it sorts as they were declared. That field's name holds the enum's name and its labels.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, StringArray, StructArray};
use arrow::datatypes::{DataType, Field, Fields, Int32Type};

/// No name in a statement can start so.
const MARK: &str = "\u{1}enum";

pub struct Enum {
    pub name: String,
    pub labels: Vec<String>,
}

/// The text that describes the enum, if the type is one.
pub(crate) fn description(data_type: &DataType) -> Option<&str> {
    let DataType::Struct(fields) = data_type else { return None };
    match &fields[..] {
        [field] if *field.data_type() == DataType::Int32 => field.name().strip_prefix(MARK),
        _ => None,
    }
}

impl Enum {
    pub fn of(data_type: &DataType) -> Option<Self> {
        let (name, labels) = serde_json::from_str(description(data_type)?).ok()?;
        Some(Self { name, labels })
    }

    fn fields(&self) -> Fields {
        let description = serde_json::json!([self.name, self.labels]);
        [Arc::new(Field::new(format!("{MARK}{description}"), DataType::Int32, true))].into()
    }

    pub fn data_type(&self) -> DataType {
        DataType::Struct(self.fields())
    }

    /// The values with these labels. A text that is no label gives NULL.
    pub fn read(&self, texts: &StringArray) -> ArrayRef {
        let places: HashMap<&str, i32> = self.labels.iter().map(String::as_str).zip(0..).collect();
        let places = Int32Array::from_iter(texts.iter().map(|text| places.get(text?).copied()));
        let nulls = places.nulls().cloned();
        Arc::new(StructArray::new(self.fields(), vec![Arc::new(places)], nulls))
    }

    /// The label of a value that is not NULL.
    pub fn label(&self, values: &dyn Array, row: usize) -> &str {
        let place = values.as_struct().column(0).as_primitive::<Int32Type>().value(row);
        &self.labels[place as usize]
    }
}
