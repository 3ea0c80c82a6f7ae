//! Gives values another layout on their way out, also inside arrays and structs.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, RecordBatch, RecordBatchOptions, StructArray,
};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit, TimestampMicrosecondType};

use crate::convert::compact;
use crate::zone::Zone;
use crate::{Result, cast, types};

/// A way to show values.
#[derive(Clone, Copy)]
pub enum Showing {
    /// An instant has the zone in its type, and so is printed by that zone's clocks.
    InZone(Zone),
    /// `JSONB`, `UUID` and enums are text, which every reader of Arrow knows.
    Plainly,
}

impl Showing {
    /// The type that values of `data_type` are shown in.
    pub fn data_type(self, data_type: &DataType) -> DataType {
        let field = |field: &Field| field.clone().with_data_type(self.data_type(field.data_type()));
        match (self, data_type) {
            (Self::InZone(zone), DataType::Timestamp(TimeUnit::Microsecond, Some(_))) => {
                DataType::Timestamp(TimeUnit::Microsecond, Some(zone.arrow_name().into()))
            }
            (Self::Plainly, _) if types::is_shown_as_text(data_type) => DataType::Utf8,
            (_, DataType::List(item)) => DataType::List(Arc::new(field(item))),
            (_, DataType::Struct(fields)) => {
                DataType::Struct(fields.iter().map(|own| field(own)).collect())
            }
            _ => data_type.clone(),
        }
    }

    pub fn column(self, values: &ArrayRef) -> Result<ArrayRef> {
        Ok(match self.data_type(values.data_type()) {
            same if same == *values.data_type() => values.clone(),
            DataType::List(item) => {
                let (_, offsets, elements, nulls) = compact(values.as_list()).into_parts();
                Arc::new(ListArray::try_new(item, offsets, self.column(&elements)?, nulls)?)
            }
            DataType::Struct(fields) => {
                let columns = values.as_struct().columns().iter().map(|part| self.column(part));
                let columns = columns.collect::<Result<_>>()?;
                Arc::new(StructArray::try_new(fields, columns, values.nulls().cloned())?)
            }
            DataType::Utf8 => cast(values, &DataType::Utf8)?,
            zoned => Arc::new(
                values.as_primitive::<TimestampMicrosecondType>().clone().with_data_type(zoned),
            ),
        })
    }

    pub fn schema(self, schema: &Schema) -> SchemaRef {
        let field = |field: &Arc<Field>| {
            field.as_ref().clone().with_data_type(self.data_type(field.data_type()))
        };
        Arc::new(Schema::new(Vec::from_iter(schema.fields().iter().map(field))))
    }

    pub fn batch(self, rows: &RecordBatch) -> Result<RecordBatch> {
        let columns = rows.columns().iter().map(|values| self.column(values));
        let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
        let schema = self.schema(rows.schema_ref());
        Ok(RecordBatch::try_new_with_options(schema, columns.collect::<Result<_>>()?, &options)?)
    }
}
