//! The changes of type that Delta Lake and Iceberg allow without writing any file again.

use arrow::datatypes::DataType;
use viewmill_change::Column;

use crate::{FieldId, Listing};

/// Whether each value of the type `from` is exactly one of the type `to`.
pub fn is_held_by(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        (Int16, Int32 | Int64) | (Int32, Int64) | (Int16 | Int32 | Float32, Float64) => true,
        (Date32, Timestamp(_, None)) => true,
        (Int16, Decimal128(..)) => is_held_by(&Decimal128(5, 0), to),
        (Int32, Decimal128(..)) => is_held_by(&Decimal128(10, 0), to),
        (Int64, Decimal128(..)) => is_held_by(&Decimal128(19, 0), to),
        (&Decimal128(own_digits, own_scale), &Decimal128(digits, scale)) => {
            own_scale <= scale && own_digits as i8 - own_scale <= digits as i8 - scale
        }
        (List(own), List(item)) => is_held_by(own.data_type(), item.data_type()),
        (Struct(own), Struct(fields)) => {
            own.len() == fields.len()
                && own.iter().zip(fields).all(|(own, field)| {
                    own.name() == field.name() && is_held_by(own.data_type(), field.data_type())
                })
        }
        _ => from == to,
    }
}

/// The type that the writer has widened `column` to, if it has. One that has been renamed is among
/// the `former` fields.
pub fn widened_type(listing: &Listing, column: &Column, former: &[FieldId]) -> Option<DataType> {
    let name = listing.wanted(column, former).ok()?.listed_name;
    let now = &listing.columns().iter().find(|now| now.name == name)?.data_type;
    (*now != column.data_type && is_held_by(&column.data_type, now)).then(|| now.clone())
}
