//! The functions that PostgreSQL lacks and DataFusion lends. Each means what it means there.

mod borrowing;
mod distance;
mod limits;
mod maps;

pub(crate) use self::borrowing::stock;
use super::function::Function;

pub(super) static SECTIONS: &[(&str, &[Function])] = &[
    ("More functions of numbers and text", NUMBERS_AND_TEXT),
    ("More functions of time", TIME),
    ("More functions of arrays", ARRAYS),
    ("Arrays as vectors", VECTORS),
    ("Maps", MAPS),
    ("Types and the system", SYSTEM),
];

/// The entry for one of DataFusion's functions: its names, what it takes and gives, and its sentence.
macro_rules! lent {
    ($name:literal $(| $alias:literal)*, $takes:literal => $returns:literal, $doc:literal) => {
        Function::ruled($name, ($takes, $returns), |given| borrowing::typing($name, given), borrowing::kernel)
            .takes_nulls()
            .also(&[$($alias),*])
            .doc($doc)
    };
}

#[rustfmt::skip]
static NUMBERS_AND_TEXT: &[Function] = &[
    lent!("isnan", "number" => "boolean", "Whether the number is NaN."),
    lent!("iszero", "number" => "boolean", "Whether the number is 0 or -0."),
    lent!("nanvl", "double, double" => "double", "The first number, or the second if that is NaN."),
    lent!("log2", "double" => "double", "The logarithm to base 2."),
    lent!("signum", "double" => "double", "-1, 0 or 1 by the number's sign, and NaN for NaN."),
    lent!("contains", "text, text" => "boolean", "Whether the second text occurs in the first."),
    lent!("ends_with", "text, text" => "boolean", "Whether the first text ends with the second."),
    lent!("find_in_set", "text, text" => "integer", "The position of the first text among the comma-separated parts of the second, or 0."),
    Function::ruled("levenshtein", ("text, text", "integer"), |given| borrowing::typing("levenshtein", given), distance::levenshtein)
        .takes_nulls()
        .doc("How many characters must be added, dropped or changed to make one text of the other."),
    lent!("substr_index" | "substring_index", "text, text, bigint" => "text", "What precedes the n-th delimiter or, for a negative n, what follows the n-th from the end."),
    lent!("digest", "text or bytea, text" => "bytea", "The hash by `md5`, `sha224`, `sha256`, `sha384`, `sha512`, `blake2s`, `blake2b` or `blake3`."),
];

#[rustfmt::skip]
static TIME: &[Function] = &[
    lent!("from_unixtime", "bigint [, text]" => "timestamp", "The time that many seconds after 1970 began. Given a zone, it is a `TIMESTAMPTZ`."),
    lent!("to_unixtime", "any [, text, ...]" => "bigint", "The whole seconds since 1970 began. A text is read by the first `%` pattern that fits it."),
    lent!("to_local_time", "timestamptz" => "timestamp", "The same time in UTC, with no zone."),
    lent!("to_time", "any [, text, ...]" => "time", "The time of day of a timestamp, or of a text that is read by the first `%` pattern that fits it."),
    lent!("to_timestamp_seconds", "any [, text, ...]" => "timestamptz", "The time of a count of seconds since 1970, or of a text that is read by the first `%` pattern that fits it, to the second."),
    lent!("to_timestamp_millis", "any [, text, ...]" => "timestamptz", "As `to_timestamp_seconds`, in milliseconds."),
    lent!("to_timestamp_micros", "any [, text, ...]" => "timestamptz", "As `to_timestamp_seconds`, in microseconds."),
    lent!("to_timestamp_nanos", "any [, text, ...]" => "timestamptz", "As `to_timestamp_seconds`, in nanoseconds, of which whole microseconds are kept."),
    lent!("range", "date or timestamp, date or timestamp, interval" => "T[]", "An array of the dates or times from the first to just before the second, in steps of the interval."),
];

#[rustfmt::skip]
static ARRAYS: &[Function] = &[
    lent!("array_any_value" | "list_any_value", "T[]" => "T", "The first element that is not NULL."),
    lent!("array_element" | "array_extract" | "list_element" | "list_extract", "T[], bigint" => "T", "The element at that position. A negative one counts from the end."),
    lent!("array_slice" | "list_slice", "T[], bigint, bigint [, bigint]" => "T[]", "The elements from one position through another, in steps of the last argument. Negative positions count from the end."),
    lent!("array_pop_front" | "list_pop_front", "T[]" => "T[]", "The array without its first element."),
    lent!("array_pop_back" | "list_pop_back", "T[]" => "T[]", "The array without its last element."),
    lent!("array_compact" | "list_compact", "T[]" => "T[]", "The array without its NULLs."),
    lent!("array_distinct" | "list_distinct", "T[]" => "T[]", "The array with each value only once."),
    lent!("array_union" | "list_union", "T[], T[]" => "T[]", "The distinct values that are in either array."),
    lent!("array_intersect" | "list_intersect", "T[], T[]" => "T[]", "The distinct values that are in both arrays."),
    lent!("array_except" | "list_except", "T[], T[]" => "T[]", "The distinct values of the first array that the second lacks."),
    lent!("array_has" | "array_contains" | "list_has" | "list_contains", "T[], T" => "boolean", "Whether an element equals the value."),
    lent!("array_has_all" | "list_has_all", "T[], T[]" => "boolean", "Whether the first array has every element of the second."),
    lent!("array_has_any" | "list_has_any" | "arrays_overlap", "T[], T[]" => "boolean", "Whether the arrays have an element in common."),
    lent!("empty" | "array_empty" | "list_empty", "T[]" => "boolean", "Whether the array has no elements."),
    lent!("array_max" | "list_max", "T[]" => "T", "The greatest element."),
    lent!("array_min" | "list_min", "T[]" => "T", "The least element."),
    lent!("array_sort" | "list_sort", "T[] [, text [, text]]" => "T[]", "The array in order: `'ASC'` or `'DESC'`, then `'NULLS FIRST'` or `'NULLS LAST'`."),
    lent!("array_reverse" | "list_reverse", "T[]" => "T[]", "The array from its last element to its first."),
    lent!("array_repeat" | "list_repeat", "T, bigint" => "T[]", "An array of that many copies of the value."),
    lent!("array_resize" | "list_resize", "T[], bigint [, T]" => "T[]", "The array cut to that length, or filled up to it with the value or with NULLs."),
    lent!("array_concat" | "list_concat" | "list_cat", "T[], ..." => "T[]", "The arrays joined end to end."),
    lent!("flatten", "T[][]" => "T[]", "The elements of the inner arrays, as one array."),
    lent!("arrays_zip" | "list_zip", "any[], ..." => "struct[]", "A struct for each position, of the arrays' elements there."),
    lent!("list_append" | "array_push_back" | "list_push_back", "T[], T" => "T[]", "The array with the value added at its end."),
    lent!("list_prepend" | "array_push_front" | "list_push_front", "T, T[]" => "T[]", "The array with the value added at its start."),
    lent!("list_remove", "T[], T" => "T[]", "The array without the first element that equals the value."),
    lent!("array_remove_n" | "list_remove_n", "T[], T, bigint" => "T[]", "The array without the first n elements that equal the value."),
    lent!("array_remove_all" | "list_remove_all", "T[], T" => "T[]", "The array without the elements that equal the value, or NULL if the value is."),
    lent!("list_replace", "T[], T, T" => "T[]", "The array with the third argument in the place of the first element that equals the second."),
    lent!("array_replace_n" | "list_replace_n", "T[], T, T, bigint" => "T[]", "As `list_replace`, for the first n such elements."),
    lent!("array_replace_all" | "list_replace_all", "T[], T, T" => "T[]", "As `list_replace`, for all such elements."),
    lent!("list_position" | "array_indexof" | "list_indexof", "T[], T [, bigint]" => "bigint", "The first position, from the third argument on, whose element equals the value."),
    lent!("list_positions", "T[], T" => "bigint[]", "All the positions whose elements equal the value."),
    lent!("list_length", "T[] [, bigint]" => "bigint", "The length in that dimension, by default the first. It is 0 for an empty array."),
    lent!("list_dims", "T[]" => "bigint[]", "The length in each dimension."),
    lent!("list_ndims", "T[]" => "bigint", "The number of dimensions of the array's type."),
    lent!("array_join" | "list_join" | "list_to_string", "T[], text [, text]" => "text", "The elements as text, with the delimiter between them. NULLs are left out, or are spelt as the third argument."),
];

#[rustfmt::skip]
static VECTORS: &[Function] = &[
    lent!("array_sum" | "list_sum", "number[]" => "double", "The sum of the elements that are not NULL."),
    lent!("array_avg" | "list_avg", "number[]" => "double", "The mean of the elements that are not NULL."),
    lent!("array_product" | "list_product", "number[]" => "double", "The product of the elements that are not NULL."),
    lent!("array_add" | "list_add", "number[], number[]" => "double[]", "The sum at each position of two arrays of one length."),
    lent!("array_subtract" | "list_subtract", "number[], number[]" => "double[]", "The difference at each position of two arrays of one length."),
    lent!("array_scale" | "list_scale", "number[], number" => "double[]", "Each element times the number."),
    lent!("array_normalize" | "list_normalize", "number[]" => "double[]", "The vector of length 1 with the same direction."),
    lent!("array_distance" | "list_distance", "number[], number[]" => "double", "The straight-line distance between two points."),
    lent!("inner_product" | "dot_product", "number[], number[]" => "double", "The sum of the products at each position."),
    lent!("cosine_distance", "number[], number[]" => "double", "1 minus the cosine of the angle between two vectors."),
];

#[rustfmt::skip]
static MAPS: &[Function] = &[
    lent!("map", "K[], V[]" => "map", "A map from each key to the value at the same position, or from keys and values in turn. A map is an array of structs with the fields `key` and `value`."),
    lent!("make_map", "K, V, ..." => "map", "A map from keys and values in turn. The keys must differ, and none can be NULL."),
    lent!("map_keys", "map" => "K[]", "The keys."),
    lent!("map_values", "map" => "V[]", "The values."),
    lent!("map_entries", "map" => "struct[]", "The keys and values, as an array of structs."),
    lent!("map_extract" | "element_at", "map, K" => "V[]", "An array of one element: the key's value, or NULL if the map lacks the key."),
];

#[rustfmt::skip]
static SYSTEM: &[Function] = &[
    lent!("uuid", "" => "text", "A random UUID of version 4.").volatile(),
    lent!("version", "" => "text", "The version of PostgreSQL whose dialect this is, and Viewmill's own. In a view it is DataFusion's."),
    lent!("cast_to_type", "any, T" => "T", "The first argument, converted to the type of the second."),
    lent!("try_cast_to_type", "any, T" => "T", "As `cast_to_type`, but NULL where the value does not fit."),
    lent!("arrow_typeof", "any" => "text", "Arrow's name for the value's type."),
    lent!("arrow_cast", "any, text" => "any", "The value converted to the type that Arrow calls so, and held as the nearest SQL type."),
    lent!("arrow_try_cast", "any, text" => "any", "As `arrow_cast`, but NULL where the value does not fit."),
    lent!("arrow_field", "any" => "struct", "Arrow's description of a column of the value's type."),
    lent!("arrow_metadata", "any [, text]" => "map", "An empty map, or NULL for one key, since values carry no metadata."),
    lent!("with_metadata", "T, text, text, ..." => "T", "The first argument as it is, since values carry no metadata."),
];
