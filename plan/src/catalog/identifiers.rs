//! The functions of UUIDs and enums.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, StringArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field};
use viewmill_change::{Enum, Result, types, uuid};

use super::function::Kind::{Text, Uuid};
use super::{Arguments, Function, Given, Typing, spread};

pub(super) static SECTIONS: &[(&str, &[Function])] = &[(
    "UUIDs and enums",
    &[
        Function::new("gen_random_uuid", &[], Uuid, |call| {
            Ok(uuid::column((0..call.rows).map(|_| Some(random()))))
        })
        .volatile()
        .never_fails()
        .also(&["uuid_generate_v4", "uuidv4"])
        .doc("A random UUID of version 4."),
        Function::new("generate_uuid", &[], Text, |call| {
            call.each(|_| Ok(Some(uuid::text(&random()))))
        })
        .volatile()
        .never_fails()
        .doc("The same as text."),
        Function::ruled(
            "enum_first",
            ("enum", "enum"),
            |given| typing(given, |own| own),
            |call| end(call, false),
        )
        .takes_nulls()
        .doc("The first label of the value's type, as in `enum_first(NULL::mood)`."),
        Function::ruled(
            "enum_last",
            ("enum", "enum"),
            |given| typing(given, |own| own),
            |call| end(call, true),
        )
        .takes_nulls()
        .doc("Its last label."),
        Function::ruled(
            "enum_range",
            ("enum", "enum[]"),
            |given| typing(given, types::list),
            range,
        )
        .takes_nulls()
        .doc("All its labels, in order."),
    ],
)];

fn random() -> [u8; 16] {
    let mut bytes: [u8; 16] = rand::random();
    // Six bits give the version and the variant.
    bytes[6] = bytes[6] & 0x0f | 0x40;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    bytes
}

fn typing(given: &[Given], returns: fn(DataType) -> DataType) -> Option<Typing> {
    let [Given { data_type, .. }] = given else { return None };
    types::is_enum(data_type)
        .then(|| Typing { takes: vec![data_type.clone()], returns: returns(data_type.clone()) })
}

/// Every value of the argument's type.
fn all_values(call: &Arguments) -> ArrayRef {
    let own = Enum::of(call.values[0].data_type()).expect("it was typed as an enum");
    own.read(&StringArray::from_iter_values(&own.labels))
}

fn end(call: &Arguments, is_last: bool) -> Result<ArrayRef> {
    let values = all_values(call);
    spread(&values.slice(if is_last { values.len() - 1 } else { 0 }, 1), call.rows)
}

fn range(call: &Arguments) -> Result<ArrayRef> {
    let values = all_values(call);
    let item = Arc::new(Field::new_list_field(values.data_type().clone(), true));
    let list = ListArray::try_new(item, OffsetBuffer::from_lengths([values.len()]), values, None)?;
    spread(&(Arc::new(list) as ArrayRef), call.rows)
}
