//! What never changes about a table, and is shared by all its versions.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use viewmill_change::{ChangeBatch, Code, Column, Envelope, Error, as_key, text};
use viewmill_spill::Memory;

pub(crate) struct Shape {
    pub columns: Vec<Column>,
    pub types: Vec<DataType>,
    /// The position of every column, for asking for whole rows.
    pub all: Vec<usize>,
    pub key: Vec<usize>,
    pub envelope: Envelope,
    pub memory: Memory,
}

impl Shape {
    pub fn new(columns: &[Column], key: &[usize], envelope: Envelope, memory: &Memory) -> Self {
        Self {
            columns: columns.to_vec(),
            types: columns.iter().map(|column| column.data_type.clone()).collect(),
            all: (0..columns.len()).collect(),
            key: key.to_vec(),
            envelope,
            memory: memory.clone(),
        }
    }

    pub fn key_types(&self) -> Vec<DataType> {
        self.key.iter().map(|&column| self.types[column].clone()).collect()
    }

    /// The key columns of `rows`, in the form in which keys are compared.
    pub fn key_of(&self, rows: &ChangeBatch) -> Vec<ArrayRef> {
        self.key.iter().map(|&column| as_key(&rows.columns()[column])).collect()
    }

    /// The error for the key of `row`, which another row has.
    pub fn duplicate(&self, rows: &ChangeBatch, row: usize) -> Error {
        let names: Vec<&str> =
            self.key.iter().map(|&column| self.columns[column].name.as_str()).collect();
        let values = self.key_of(&rows.slice(row, 1));
        Code::DuplicateKey.error(format!("duplicate key {}", text::describe(&names, &values, 0)))
    }
}
