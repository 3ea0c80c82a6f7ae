//! PostgreSQL's functions of the catalog and of settings. The session that runs the statement answers
//! them, with what its user may know.

use std::sync::Arc;

use arrow::array::{Array as _, ArrayRef, AsArray, Int32Array, ListArray, StructArray};
use arrow::datatypes::{DataType, Field};
use viewmill_change::{Result, cast, types};

use super::function::Kind::{self, Any, Array, Bool, Int8, Text, TextArray};
use super::{Arguments, Function, Given};
use crate::running::with_backends;

pub(super) static SECTIONS: &[(&str, &[Function])] =
    &[("The catalog and settings, outside views, defaults and policies", FUNCTIONS)];

const fn asked(name: &'static str, takes: &'static [Kind], returns: Kind) -> Function {
    Function::new(name, takes, returns, look_up).stable().of_session()
}

/// One that has an answer for every number.
const fn total(name: &'static str, takes: &'static [Kind], returns: Kind) -> Function {
    asked(name, takes, returns).never_fails()
}

#[rustfmt::skip]
static FUNCTIONS: &[Function] = &[
    asked("current_setting", &[Text], Text).doc("A [setting's](sql.md#settings) value. With `true`, an unknown one gives NULL."),
    asked("current_setting", &[Text, Bool], Text),
    asked("set_config", &[Text, Text, Bool], Text).volatile().doc("Does `SET`, or with `true` `SET LOCAL`, once the statement has ended, and gives the value."),
    total("current_schemas", &[Bool], TextArray).doc("The schemas of the `search_path` that exist. With `true`, also those that are always searched."),
    total("pg_my_temp_schema", &[], Int8).doc("The number of the schema of this session's temporary tables, or 0."),
    total("pg_is_other_temp_schema", &[Int8], Bool).doc("False, as other sessions' schemas are not listed."),
    total("pg_is_in_recovery", &[], Bool).doc("False."),
    total("pg_advisory_unlock_all", &[], Text).doc("Does nothing, as there are no advisory locks. Pools call it."),
    total("pg_encoding_to_char", &[Int8], Text).doc("`UTF8` for its number, 6."),
    total("pg_get_keywords", &[], TextArray).rows_of(&["word"]).doc("The keywords that PostgreSQL does not have."),
    asked("parse_ident", &[Text], TextArray).doc("The parts of a name."),
    asked("to_regclass", &[Text], Int8).doc("The relation with that name, or NULL. A cast to `regclass` fails instead."),
    asked("to_regtype", &[Text], Int8).doc("The same for a type."),
    asked("to_regnamespace", &[Text], Int8).doc("The same for a schema."),
    asked("to_regrole", &[Text], Int8).doc("The same for a user or a role."),
    total("format_type", &[Int8, Int8], Text).takes_nulls().doc("The name of a type with a modifier, as PostgreSQL spells it."),
    total("pg_table_is_visible", &[Int8], Bool).doc("Whether the relation's bare name finds it."),
    total("pg_type_is_visible", &[Int8], Bool).doc("The same for a type."),
    total("pg_function_is_visible", &[Int8], Bool).doc("The same for a function."),
    total("pg_collation_is_visible", &[Int8], Bool).doc("NULL, as there are no collations."),
    total("pg_get_userbyid", &[Int8], Text).doc("The name of a user or a role."),
    total("pg_get_expr", &[Text, Int8], Text).doc("An expression that the catalog holds, such as a default."),
    total("pg_get_expr", &[Text, Int8, Bool], Text),
    asked("pg_get_viewdef", &[Any], Text).doc("A view's query as it was written, for `admin` and its owner."),
    asked("pg_get_viewdef", &[Any, Any], Text),
    total("pg_get_indexdef", &[Int8], Text).doc("An index's definition, or the name of its column with that number."),
    total("pg_get_indexdef", &[Int8, Int8, Bool], Text),
    total("pg_get_constraintdef", &[Int8], Text).doc("A constraint's definition."),
    total("pg_get_constraintdef", &[Int8, Bool], Text),
    total("pg_get_function_arguments", &[Int8], Text).also(&["pg_get_function_identity_arguments"]).doc("The types that a function takes."),
    total("pg_get_function_result", &[Int8], Text).doc("The type that it gives."),
    total("pg_get_serial_sequence", &[Text, Text], Text).doc("NULL, as a `SERIAL` column's counter is no relation."),
    total("pg_get_triggerdef", &[Any], Text).repeating().also(&["pg_get_ruledef", "pg_get_partkeydef", "pg_get_statisticsobjdef_columns", "pg_tablespace_location", "shobj_description"]).doc("NULL, as there are no such things."),
    total("pg_partition_ancestors", &[Int8], Int8).returning(|_| types::list(DataType::Int64)).rows_of(&["relid"]).doc("No rows, as a partition is no relation."),
    total("pg_relation_is_publishable", &[Int8], Bool).doc("False."),
    total("obj_description", &[Int8], Text).doc("The `COMMENT` on something."),
    total("obj_description", &[Int8, Text], Text),
    total("col_description", &[Int8, Int8], Text).doc("That on a relation's column with that number."),
    asked("pg_table_size", &[Any], Int8).also(&["pg_relation_size", "pg_total_relation_size"]).doc("The bytes that a relation holds, for one who may read all of it."),
    asked("has_table_privilege", &[Any, Text], Bool).doc("Whether the user, or the one that is given first, has one of these privileges on the relation."),
    asked("has_table_privilege", &[Any, Any, Text], Bool),
    asked("has_any_column_privilege", &[Any, Text], Bool).doc("The same, on it or on some column."),
    asked("has_any_column_privilege", &[Any, Any, Text], Bool),
    asked("has_column_privilege", &[Any, Any, Text], Bool).doc("The same, on a relation's column."),
    asked("has_column_privilege", &[Any, Any, Any, Text], Bool),
    asked("has_schema_privilege", &[Any, Text], Bool).doc("The same for `USAGE` or `CREATE` on a schema."),
    asked("has_schema_privilege", &[Any, Any, Text], Bool),
    asked("has_database_privilege", &[Any, Text], Bool).doc("The same for `CONNECT`, `TEMP` or `CREATE`."),
    asked("has_database_privilege", &[Any, Any, Text], Bool),
    asked("pg_has_role", &[Any, Text], Bool).doc("Whether the user has a role."),
    asked("pg_has_role", &[Any, Any, Text], Bool),
    // `(type, value)`: the casts to and from `regclass` and its kin.
    asked("__number_of", &[Text, Text], Int8),
    total("__name_of", &[Text, Int8], Text),
    Function::new("__numbered_elements", &[Array], Array, numbered).returning(numbered_type).rows_of(&["x", "n"]),
];

fn look_up(call: &Arguments) -> Result<ArrayRef> {
    let texts = call.arrays()?.into_iter().map(|values| cast(&values, &DataType::Utf8));
    let texts = texts.collect::<Result<Vec<_>>>()?;
    let as_text = Arguments { returns: &DataType::Utf8, ..*call };
    let answers = as_text.each(|row| {
        let value = |at: usize| {
            let values = texts[at].as_string::<i32>();
            values.is_valid(row).then(|| values.value(row))
        };
        let arguments = Vec::from_iter((0..texts.len()).map(value));
        let needed = if call.name == "format_type" { &arguments[..1] } else { &arguments };
        if needed.contains(&None) {
            return Ok(None);
        }
        with_backends(|backends| backends.look_up(call.name, &arguments))
    })?;
    cast(&answers, call.returns)
}

fn pair_fields(element: &DataType) -> [Arc<Field>; 2] {
    [("x", element.clone()), ("n", DataType::Int32)]
        .map(|(name, data_type)| Arc::new(Field::new(name, data_type, true)))
}

fn numbered_type(given: &[Given]) -> DataType {
    let DataType::List(item) = &given[0].data_type else { unreachable!("it takes an array") };
    types::list(DataType::Struct(pair_fields(item.data_type()).into()))
}

/// Each element beside its position, as `information_schema._pg_expandarray` gives them.
fn numbered(call: &Arguments) -> Result<ArrayRef> {
    let arrays = call.array(0)?;
    let (_, offsets, elements, nulls) = arrays.as_list::<i32>().clone().into_parts();
    let mut positions = vec![0; elements.len()];
    for ends in offsets.windows(2) {
        let own = &mut positions[ends[0] as usize..ends[1] as usize];
        own.iter_mut().zip(1..).for_each(|(position, number)| *position = number);
    }
    let fields = pair_fields(elements.data_type()).into();
    let pairs =
        StructArray::try_new(fields, vec![elements, Arc::new(Int32Array::from(positions))], None)?;
    let item = Arc::new(Field::new_list_field(pairs.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(item, offsets, Arc::new(pairs), nulls)?))
}
