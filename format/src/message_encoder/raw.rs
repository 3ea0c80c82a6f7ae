//! A key of one column, as Java's `StringSerializer`, `LongSerializer` and the like write it. It
//! then falls in the same partition as that key does in the topics of Java's applications.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{
    DataType, Field, Fields, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
};
use viewmill_change::{Code, Error, Result, Showing, types};

/// The bytes of one row's value, which is not NULL.
type Serializer = fn(&dyn Array, usize) -> Vec<u8>;

pub(super) fn check(fields: &Fields) -> Result<()> {
    serializer(fields).map(drop)
}

pub(super) fn encode(rows: &RecordBatch) -> Result<Vec<Vec<u8>>> {
    let fields = rows.schema_ref().fields();
    let serialize = serializer(fields)?;
    let values = rows.column(0).as_ref();
    if values.null_count() > 0 {
        let error = Code::NullValue.error(format!(
            "column \"{}\": a key is NULL, which key_format = 'raw' cannot write",
            fields[0].name()
        ));
        return Err(error.with_hint(
            "drop the sink, and create it without key_format or over a query that has no NULL key",
        ));
    }
    Ok((0..values.len()).map(|row| serialize(values, row)).collect())
}

fn serializer(fields: &Fields) -> Result<Serializer> {
    let [field] = &fields[..] else {
        let error = Code::BadOption.error(format!(
            "key_format = 'raw' needs a key of one column, and this one has {}",
            fields.len()
        ));
        return Err(error.with_hint("name one in the option key, or leave key_format out"));
    };
    let serializer: Serializer = match Showing::Plainly.data_type(field.data_type()) {
        DataType::Utf8 => |values, row| values.as_string::<i32>().value(row).as_bytes().to_vec(),
        DataType::Binary => |values, row| values.as_binary::<i32>().value(row).to_vec(),
        DataType::Boolean => |values, row| vec![u8::from(values.as_boolean().value(row))],
        DataType::Int16 => {
            |values, row| values.as_primitive::<Int16Type>().value(row).to_be_bytes().to_vec()
        }
        DataType::Int32 => {
            |values, row| values.as_primitive::<Int32Type>().value(row).to_be_bytes().to_vec()
        }
        DataType::Int64 => {
            |values, row| values.as_primitive::<Int64Type>().value(row).to_be_bytes().to_vec()
        }
        DataType::Float32 => {
            |values, row| values.as_primitive::<Float32Type>().value(row).to_be_bytes().to_vec()
        }
        DataType::Float64 => {
            |values, row| values.as_primitive::<Float64Type>().value(row).to_be_bytes().to_vec()
        }
        _ => return Err(no_serializer(field)),
    };
    Ok(serializer)
}

fn no_serializer(field: &Field) -> Error {
    let error = Code::Unsupported.error(format!(
        "column \"{}\": key_format = 'raw' cannot write a {}",
        field.name(),
        types::name(field.data_type())
    ));
    error.with_hint(
        "it takes TEXT, BYTEA, BOOLEAN, the integers and the floats: cast the key to one",
    )
}
