//! Times and timestamps in milliseconds, which is all that Kafka Connect's own types hold.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StructArray};
use arrow::datatypes::{
    DataType, Field, Time32MillisecondType, Time64MicrosecondType, TimestampMicrosecondType,
    TimestampMillisecondType,
};
use viewmill_change::{Code, Result, is_infinite};

/// `values` with every time and timestamp in it rounded down. With `is_exact`, one that this would
/// change is an error.
pub(super) fn in_millis(values: &ArrayRef, is_exact: bool) -> Result<ArrayRef> {
    let round = |micros: i64| {
        if is_infinite(micros) {
            return Ok(micros);
        } else if is_exact && micros % 1000 != 0 {
            let error = Code::BadData
                .error("a key has microseconds, which timestamp_unit = 'ms' would drop from it");
            return Err(error.with_hint(
                "drop the sink, and create it with timestamp_unit = 'us' and an empty topic",
            ));
        }
        Ok(micros.div_euclid(1000))
    };
    Ok(match values.data_type() {
        DataType::Timestamp(..) => {
            let micros = values.as_primitive::<TimestampMicrosecondType>();
            Arc::new(micros.try_unary::<_, TimestampMillisecondType, _>(round)?)
        }
        DataType::Time64(_) => {
            let micros = values.as_primitive::<Time64MicrosecondType>();
            let narrow = |micros| round(micros).map(|millis| millis as i32);
            Arc::new(micros.try_unary::<_, Time32MillisecondType, _>(narrow)?)
        }
        DataType::List(_) => {
            let lists = values.as_list::<i32>();
            let items = in_millis(lists.values(), is_exact)?;
            let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
            Arc::new(ListArray::try_new(
                item,
                lists.offsets().clone(),
                items,
                lists.nulls().cloned(),
            )?)
        }
        DataType::Struct(fields) if !fields.is_empty() => {
            let structs = values.as_struct();
            let mut converted = Vec::new();
            let mut columns = Vec::new();
            for (field, column) in fields.iter().zip(structs.columns()) {
                let column = in_millis(column, is_exact)?;
                converted.push(Field::new(field.name(), column.data_type().clone(), true));
                columns.push(column);
            }
            Arc::new(StructArray::try_new(converted.into(), columns, structs.nulls().cloned())?)
        }
        _ => values.clone(),
    })
}
