//! Making and dropping functions and types.

use arrow::datatypes::DataType;
use viewmill_catalog::{Body, Catalog, Entry};
use viewmill_change::{Code, RelationId, Result, types};
use viewmill_sql::{CreateFunction, Kind, Name, Path, Routine, function_title, resolved_type};

use super::Context;
use super::drops::drop_all;
use super::redefine::redefine;
use super::views::check_lasting;
use crate::commands::Alteration;

fn function_name(context: &Context, path: &Path, parameters: &[DataType]) -> Name {
    let name = context.reader.name_of(path);
    Name { name: function_title(&name.name, parameters), ..name }
}

pub(super) fn create_function(context: &Context, create: &CreateFunction) -> Result<()> {
    let catalog = context.catalog();
    let routine = Routine::new(create, &context.reader)?;
    let name = function_name(context, &create.path, &routine.parameter_types());
    let old = catalog.taken(&name, Kind::Function, create.or_replace || create.if_not_exists)?;
    check_lasting(&context.reader, &routine.reads)?;
    let entry = Entry::of_function(name, context.sql, routine);
    match old {
        None => (context.submit)(context.alteration().put(context.new_id(), entry)),
        Some(_) if create.if_not_exists => Ok(()),
        Some(id) if catalog.upstream(entry.reads.keys().copied()).contains(&id) => {
            Err(Code::BadDefinition.error(format!("{} cannot call itself", entry.title())))
        }
        Some(id) => redefine(context, id, entry),
    }
}

pub(super) fn drop_functions(
    context: &Context,
    functions: &[(Path, Option<Vec<DataType>>)],
    if_exists: bool,
    cascade: bool,
) -> Result<()> {
    let catalog = context.catalog();
    let mut ids = Vec::new();
    for (path, written) in functions {
        let mut found = catalog.functions(path, context.reader.search);
        let mut shown = path.to_string();
        if let Some(written) = written {
            let parameters = written.iter().map(|it| resolved_type(it, &context.reader));
            let name = function_name(context, path, &parameters.collect::<Result<Vec<_>>>()?);
            found.retain(|id| catalog.entries[id].name == name);
            shown = name.to_string();
        }
        match found[..] {
            [] if if_exists => {}
            [] => {
                return Err(
                    Code::UndefinedFunction.error(format!("function \"{shown}\" does not exist"))
                );
            }
            [id] => ids.push(id),
            _ => {
                let error =
                    Code::AmbiguousFunction.error(format!("function \"{path}\" is not unique"));
                return Err(
                    error.with_hint("give its parameters' types, which SHOW FUNCTIONS lists")
                );
            }
        }
    }
    let named = ids.len();
    (context.submit)(Alteration {
        edits: drop_all(context, ids, named, cascade)?,
        ..context.alteration()
    })
}

pub(super) fn create_type(
    context: &Context,
    path: &Path,
    written: &DataType,
    if_not_exists: bool,
) -> Result<()> {
    let name = context.reader.name_of(path);
    if context.catalog().taken(&name, Kind::Type, if_not_exists)?.is_some() {
        return Ok(());
    }
    let data_type = if types::is_enum(written) {
        written.clone()
    } else {
        resolved_type(written, &context.reader)?
    };
    let entry = Entry::new(name, context.sql, Body::Type(data_type));
    (context.submit)(context.alteration().put(context.new_id(), entry))
}

/// Fails if `id` is an enum that something which is not among the `dropped` uses. `CASCADE` would
/// take a table's rows for one column's type. A struct is the same type under any name.
pub(super) fn check_unused(
    catalog: &Catalog,
    id: RelationId,
    dropped: &[RelationId],
) -> Result<()> {
    let Body::Type(data_type) = &catalog.entries[&id].body else { return Ok(()) };
    let others = catalog
        .names
        .values()
        .filter(|other| types::is_enum(data_type) && !dropped.contains(other));
    match others
        .map(|other| &catalog.entries[other])
        .find(|entry| entry.enums().contains(&data_type))
    {
        Some(user) => {
            let message = format!(
                "{} cannot be dropped, as {} uses it",
                catalog.entries[&id].title(),
                user.title()
            );
            Err(Code::HasDependants.error(message).with_hint("drop that first"))
        }
        None => Ok(()),
    }
}
