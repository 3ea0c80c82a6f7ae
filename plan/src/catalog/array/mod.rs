//! The functions and operators of arrays.
//!
//! An array of arrays is a list of lists. Its dimensions are those of its first elements, and what
//! ignores dimensions in PostgreSQL, such as `@>`, reads its innermost elements here.

mod building;
mod editing;
mod reading;
mod searching;
mod shape;

use arrow::datatypes::DataType;
use viewmill_change::types;

pub(super) use self::building::{Budget, bytes};
use super::function::{Function, Given, Kind::*, Typing};
use super::typing::common_type;

pub(super) static SECTIONS: &[(&str, &[Function])] = &[("Arrays", FUNCTIONS)];

static FUNCTIONS: &[Function] = &[
    Function::new("make_array", &[Element], Array, editing::make)
        .repeating()
        .takes_nulls()
        .also(&["make_list"])
        .doc("An array of the arguments; also written `[a, b]` or `ARRAY[a, b]`."),
    Function::new("make_array", &[], TextArray, editing::make).never_fails(),
    Function::new("__subscript", &[Array, Int8], Element, editing::subscript).never_fails(),
    Function::new("__slice", &[Array, Int8, Int8], Array, editing::slice),
    Function::new("__concat", &[Array, Array], Array, editing::concatenate).takes_nulls(),
    Function::new("__concat", &[Array, Element], Array, editing::concatenate).takes_nulls(),
    Function::new("__concat", &[Element, Array], Array, editing::concatenate).takes_nulls(),
    Function::new("__contains", &[Array, Array], Bool, searching::contains).never_fails(),
    Function::new("__overlaps", &[Array, Array], Bool, searching::overlaps).never_fails(),
    Function::new("__flatten", &[Array], Array, editing::flatten).returning(flat_type),
    Function::new("array_append", &[Array, Element], Array, editing::append)
        .takes_nulls()
        .doc("The array with the value added at its end. A NULL array counts as empty."),
    Function::new("array_prepend", &[Element, Array], Array, editing::append)
        .takes_nulls()
        .doc("The array with the value added at its start. A NULL array counts as empty."),
    Function::new("array_cat", &[Array], Array, editing::concatenate)
        .repeating()
        .takes_nulls()
        .doc("The arrays that are not NULL, joined end to end; also written `a || b`."),
    Function::ruled("array_cat", ("T[][], T[]", "T[][]"), uneven_typing, editing::concatenate)
        .takes_nulls(),
    Function::new("array_remove", &[Array, Element], Array, editing::remove)
        .takes_nulls()
        .doc("The array without the elements that equal the value, which may be NULL."),
    Function::new("array_replace", &[Array, Element, Element], Array, editing::replace)
        .takes_nulls()
        .doc("The array with the third argument in the place of each element that equals the second."),
    Function::new("trim_array", &[Array, Int8], Array, editing::trim)
        .doc("The array without that many of its last elements."),
    Function::ruled("array_fill", ("T, bigint[]", "T[]"), fill_typing, editing::fill)
        .takes_nulls()
        .doc("An array of copies of the value. The second argument holds one number, their count."),
    Function::new("array_position", &[Array, Element], Int4, searching::position)
        .takes_nulls()
        .never_fails()
        .doc("The first position, from the third argument on, whose element equals the value, which may be NULL."),
    Function::new("array_position", &[Array, Element, Int8], Int4, searching::position).takes_nulls(),
    Function::new("array_positions", &[Array, Element], Array, searching::positions)
        .returning(positions_type)
        .takes_nulls()
        .doc("All the positions whose elements equal the value, as an `INTEGER[]`."),
    Function::new("width_bucket", &[Element, Array], Int4, searching::bucket)
        .doc("How many of the bounds in a sorted array are not above the value."),
    Function::new("array_length", &[Array, Int8], Int4, shape::length).never_fails().doc(
        "The length in that dimension, or NULL if the array is empty. With one argument, the number of its elements, which may be 0.",
    ),
    Function::new("array_length", &[Array], Int4, shape::outer_length).never_fails(),
    Function::new("array_lower", &[Array, Int8], Int4, shape::lower)
        .never_fails()
        .doc("The first subscript in that dimension, which is 1, or NULL if the array is empty."),
    Function::new("array_upper", &[Array, Int8], Int4, shape::length)
        .never_fails()
        .doc("The last subscript in that dimension, or NULL if the array is empty."),
    Function::new("array_ndims", &[Array], Int4, shape::dimension_count)
        .never_fails()
        .doc("The number of dimensions, or NULL if the array is empty."),
    Function::new("array_dims", &[Array], Text, shape::dimensions)
        .never_fails()
        .doc("The subscripts of each dimension, such as `[1:2][1:3]`, or NULL if the array is empty."),
    Function::new("cardinality", &[Array], Int4, shape::cardinality)
        .never_fails()
        .doc("The number of elements in all dimensions."),
    Function::new("generate_subscripts", &[Array, Int8], Array, shape::subscripts)
        .returning(positions_type)
        .rows()
        .doc("The subscripts of that dimension, from the last down if the third argument is true."),
    Function::new("generate_subscripts", &[Array, Int8, Bool], Array, shape::subscripts)
        .returning(positions_type)
        .rows(),
    Function::new("array_to_string", &[Array, Text], Text, editing::join).showing_times()
        .doc("The elements as text, with the delimiter between them. NULLs are left out, or are spelt as the third argument."),
    Function::new("array_to_string", &[Array, Text, Text], Text, editing::join).takes_nulls().showing_times(),
];

fn positions_type(_: &[Given]) -> DataType {
    types::list(DataType::Int32)
}

fn flat_type(given: &[Given]) -> DataType {
    let mut innermost = &given[0].data_type;
    while let DataType::List(item) = innermost {
        innermost = item.data_type();
    }
    types::list(innermost.clone())
}

/// Takes two arrays, in either order, of which one can be an element of the other.
fn uneven_typing(given: &[Given]) -> Option<Typing> {
    let [first, second] = given else {
        return None;
    };
    let (DataType::List(a), DataType::List(b)) = (&first.data_type, &second.data_type) else {
        return None;
    };
    let known = |data_type: &DataType| Given { data_type: data_type.clone(), constant: None };
    if let Some(inner) = common_type(&[known(a.data_type()), known(&second.data_type)]) {
        let returns = types::list(inner.clone());
        return Some(Typing { takes: vec![returns.clone(), inner], returns });
    }
    let inner = common_type(&[known(&first.data_type), known(b.data_type())])?;
    let returns = types::list(inner.clone());
    Some(Typing { takes: vec![inner, returns.clone()], returns })
}

fn fill_typing(given: &[Given]) -> Option<Typing> {
    let [value, lengths] = given else {
        return None;
    };
    let is_integers = match &lengths.data_type {
        DataType::List(item) => item.data_type().is_integer(),
        other => other.is_null(),
    };
    let element = types::canonical(&value.data_type);
    let returns = types::list(element.clone());
    is_integers.then(|| Typing { takes: vec![element, types::list(DataType::Int64)], returns })
}
